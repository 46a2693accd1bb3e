#include "base/socket.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/tcp.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/descriptors.h"
#include "base/log.h"

/* netinet/tcp.h names the states, but cannot be included with linux/tcp.h. */
#define STATE_ESTABLISHED 1
#define STATE_CLOSE 7

/* The lock guards the table, which is indexed by descriptor. It is held across a fork. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct tracked_socket {
	bool open;
	uint64_t peer;
} *sockets;
static int socket_capacity;

static void lock_table(void)
{
	pthread_mutex_lock(&lock);
}

static void unlock_table(void)
{
	pthread_mutex_unlock(&lock);
}

static void close_all_and_unlock(void)
{
	for (int fd = 0; fd < socket_capacity; fd++) {
		if (sockets[fd].open)
			close(fd);
		sockets[fd] = (struct tracked_socket){ 0 };
	}
	unlock_table();
}

static void register_fork_handlers(void)
{
	pthread_atfork(lock_table, unlock_table, close_all_and_unlock);
}

static bool grow_table_for(int fd)
{
	int capacity = 2 * fd + 64;
	struct tracked_socket *grown = reallocarray(sockets, (size_t)capacity, sizeof(*grown));

	if (!grown)
		return false;
	memset(grown + socket_capacity, 0, (size_t)(capacity - socket_capacity) * sizeof(*grown));
	sockets = grown;
	socket_capacity = capacity;
	return true;
}

static int track(int fd)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	bool tracked;

	if (fd < 0)
		return -errno;
	pthread_once(&once, register_fork_handlers);
	lock_table();
	tracked = fd < socket_capacity || grow_table_for(fd);
	if (tracked)
		sockets[fd] = (struct tracked_socket){ .open = true };
	unlock_table();
	if (tracked)
		return fd;
	close(fd);
	return -ENOMEM;
}

void weft_socket_set_peer(int fd, uint64_t peer)
{
	lock_table();
	if (fd < socket_capacity && sockets[fd].open)
		sockets[fd].peer = peer;
	unlock_table();
}

void weft_sockets_visit(uint64_t peer, void (*visit)(int fd, void *arg), void *arg)
{
	lock_table();
	for (int fd = 0; peer && fd < socket_capacity; fd++)
		if (sockets[fd].peer == peer)
			visit(fd, arg);
	unlock_table();
}

static void set_option(int fd, int level, int name, int value)
{
	setsockopt(fd, level, name, &value, sizeof(value));
}

static void set_keepalive_times(int fd, int idle_s, int interval_s, int count)
{
	set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, interval_s);
	set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, count);
	set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, idle_s);
}

/* The peer's kernel answers the probes, so a stopped process is not taken for dead. */
void weft_socket_keep_alive(int fd, bool quick)
{
	if (quick)
		set_keepalive_times(fd, 1, 1, 2);
	else
		set_keepalive_times(fd, 15, 2, 4);
}

/*
 * Linux waits out the interval even after an answered keepalive, so that is shortened too. Each
 * setting sends a keepalive, and a few unanswered ones end the socket, so it is not repeated.
 */
void weft_socket_keep_alive_often(int fd)
{
	int idle_s = 0;

	getsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &idle_s, &(socklen_t){ sizeof(idle_s) });
	if (idle_s != 1)
		set_keepalive_times(fd, 1, 1, 8);
}

/* Accepted sockets inherit these options from their listener. */
int weft_socket_open(int family, const struct weft_config *config)
{
	int fd;

	/* If no descriptor was left, try again once the optional descriptors are closed. */
	do
		fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	while (weft_descriptors_reclaim(fd) && fd < 0);
	fd = track(fd);
	if (fd < 0)
		return fd;
	set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
	weft_socket_keep_alive(fd, false);
	if (config->socket_sndbuf > 0)
		set_option(fd, SOL_SOCKET, SO_SNDBUF, config->socket_sndbuf);
	if (config->socket_rcvbuf > 0)
		set_option(fd, SOL_SOCKET, SO_RCVBUF, config->socket_rcvbuf);
	return fd;
}

int weft_socket_listen(union weft_addr *addr, const struct weft_config *config)
{
	int fd = weft_socket_open(addr->any.sa_family, config), err;
	socklen_t len = weft_addr_len(addr);

	if (fd < 0)
		return fd;
	/* A fixed port can be bound even if an earlier job left connections on it in TIME_WAIT. */
	set_option(fd, SOL_SOCKET, SO_REUSEADDR, weft_addr_port(addr) != 0);
	if (addr->any.sa_family == AF_INET6)
		set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, config->socket_family == AF_INET6);
	if (!bind(fd, &addr->any, len) && !listen(fd, 65535) && !getsockname(fd, &addr->any, &len))
		return fd;
	err = weft_negated(errno);
	weft_socket_close(fd);
	return err;
}

int weft_socket_open_udp(int family, uint16_t port)
{
	int fd = track(socket(family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)), err;
	union weft_addr addr = weft_addr_any(family, port);

	if (fd < 0)
		return fd;
	set_option(fd, SOL_SOCKET, SO_BROADCAST, 1);
	if (family == AF_INET6)
		set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1);
	if (!bind(fd, &addr.any, weft_addr_len(&addr)))
		return fd;
	err = weft_negated(errno);
	weft_socket_close(fd);
	return err;
}

int weft_socket_accept(int listener, union weft_addr *from)
{
	socklen_t len = sizeof(*from);
	int fd;

	do
		fd = accept4(listener, &from->any, &len, SOCK_NONBLOCK | SOCK_CLOEXEC);
	while (weft_descriptors_reclaim(fd) && fd < 0);
	return track(fd);
}

void weft_socket_close(int fd)
{
	if (fd < 0)
		return;
	lock_table();
	if (fd < socket_capacity)
		sockets[fd] = (struct tracked_socket){ 0 };
	unlock_table();
	close(fd);
}

/* A filter returns how many bytes to keep, and the kernel always keeps a segment's header. */
void weft_socket_seal(int fd, bool sealed)
{
	struct sock_filter keep_header = BPF_STMT(BPF_RET | BPF_K, 1);
	const struct sock_fprog filter = { 1, &keep_header };

	if (sealed)
		setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter));
	else
		set_option(fd, SOL_SOCKET, SO_DETACH_FILTER, 0);
}

static struct tcp_info info_of(int fd)
{
	struct tcp_info info = { 0 };

	getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) });
	return info;
}

/* A kernel that counts no segments, such as gVisor, cannot tell. */
bool weft_socket_was_refused_by_icmp(int fd)
{
	struct tcp_info info = info_of(fd);

	return info.tcpi_segs_out && !info.tcpi_segs_in;
}

/*
 * No acknowledgement is owed for data that the peer's closed receive window holds back, but one is
 * owed for data that this host drops. One window probe may go unanswered, since Linux answers at
 * most two a second.
 */
struct weft_acks weft_socket_acks(int fd)
{
	struct tcp_info info = info_of(fd);

	return (struct weft_acks){
		.established = info.tcpi_state == STATE_ESTABLISHED,
		.unacked = info.tcpi_unacked ||
			   (info.tcpi_notsent_bytes && info.tcpi_state != STATE_CLOSE),
		.dropped =
			info.tcpi_state == STATE_CLOSE &&
			info.tcpi_bytes_sent - info.tcpi_bytes_retrans + info.tcpi_notsent_bytes >
				info.tcpi_bytes_acked,
		.owed = info.tcpi_unacked || info.tcpi_probes > 1 ||
			(info.tcpi_notsent_bytes && info.tcpi_snd_wnd >= info.tcpi_snd_mss),
		.progress = info.tcpi_bytes_acked +
			    (info.tcpi_snd_wnd < info.tcpi_snd_mss ? info.tcpi_segs_in : 0),
		.rtt_ns = info.tcpi_rtt * WEFT_USEC,
		.min_rtt_ns = WEFT_MIN(info.tcpi_min_rtt, info.tcpi_rtt) * WEFT_USEC,
		.age_ms = info.tcpi_last_ack_recv,
		.bytes = info.tcpi_bytes_acked,
		.packets = info.tcpi_data_segs_out,
		.lost = info.tcpi_total_retrans - info.tcpi_dsack_dups,
	};
}

const char *weft_socket_hint(int err)
{
	switch (err) {
	case EMFILE:
		return " (raise the descriptor limit, 'ulimit -n')";
	case ENFILE:
		return " (raise the host's limit on open files, fs.file-max)";
	case EFBIG:
		return " (raise the limit on file size, 'ulimit -f')";
	case EADDRINUSE:
		return " (no port is free: widen net.ipv4.ip_local_port_range)";
	default:
		return "";
	}
}
