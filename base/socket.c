#include "base/socket.h"

#include <errno.h>
#include <linux/tcp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/descriptors.h"
#include "base/log.h"

#define TRACKED_FDS (1 << 20) /* the kernel's default ceiling, fs.nr_open */

static _Atomic uint64_t tracked[TRACKED_FDS / 64];

static void close_in_child(void)
{
	for (int word = 0; word < (int)WEFT_ARRAY_SIZE(tracked); word++)
		for (uint64_t bits = atomic_load(&tracked[word]); bits; bits &= bits - 1)
			weft_socket_close(word * 64 + __builtin_ctzll(bits));
}

static void register_fork_handler(void)
{
	pthread_atfork(NULL, NULL, close_in_child);
}

static int track(int fd)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	if (fd < 0)
		return -errno;
	pthread_once(&once, register_fork_handler);
	if (fd < TRACKED_FDS)
		atomic_fetch_or(&tracked[fd / 64], UINT64_C(1) << fd % 64);
	return fd;
}

static void set_option(int fd, int level, int name, int value)
{
	setsockopt(fd, level, name, &value, sizeof(value));
}

/* The peer's kernel answers the probes, so a stopped process is not taken for dead. */
void weft_socket_keep_alive(int fd, bool quick)
{
	set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, quick ? 1 : 15);
	set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, quick ? 1 : 2);
	set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, quick ? 2 : 4);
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

static int listen_at(union weft_addr *addr, const struct weft_config *config)
{
	int fd = weft_socket_open(addr->any.sa_family, config), err;
	socklen_t len = weft_addr_len(addr);

	if (fd < 0)
		return fd;
	/* A fixed port can be bound even if an earlier job left connections on it in TIME_WAIT. */
	set_option(fd, SOL_SOCKET, SO_REUSEADDR, weft_addr_port(addr) != 0);
	if (!bind(fd, &addr->any, len) && !listen(fd, 65535) && !getsockname(fd, &addr->any, &len))
		return fd;
	err = weft_negated(errno);
	weft_socket_close(fd);
	return err;
}

int weft_socket_listen(union weft_addr *addr, const struct weft_config *config)
{
	int fixed = weft_addr_port(addr), fd = -EADDRINUSE;
	struct weft_ports ports = fixed ? (struct weft_ports){ fixed, fixed } : config->port_range;

	for (int port = ports.first; port <= ports.last && fd == -EADDRINUSE; port++) {
		weft_addr_set_port(addr, (uint16_t)port);
		fd = listen_at(addr, config);
	}
	return fd;
}

int weft_socket_cannot_listen(const char *interface, const struct weft_config *config, int err)
{
	if (err == -EADDRINUSE && config->port_range.first)
		return weft_refuse(EADDRINUSE,
				   "cannot listen on %s: every port of WEFT_PORT_RANGE=%d-%d is "
				   "taken. Allow two for each process of the host",
				   interface, config->port_range.first, config->port_range.last);
	return weft_fail(-err, "cannot listen on %s%s", interface, weft_socket_hint(-err));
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
	if (fd < TRACKED_FDS)
		atomic_fetch_and(&tracked[fd / 64], ~(UINT64_C(1) << fd % 64));
	close(fd);
}

/*
 * No acknowledgement is owed for data that the peer's closed receive window holds back, but one is
 * owed for data that this host drops. One window probe may go unanswered, since Linux answers at
 * most two a second.
 */
struct weft_acks weft_socket_acks(int fd)
{
	struct tcp_info info = { 0 };
	socklen_t len = sizeof(info);

	getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &len);
	return (struct weft_acks){
		.owed = info.tcpi_unacked || info.tcpi_probes > 1 ||
			(info.tcpi_notsent_bytes && info.tcpi_snd_wnd >= info.tcpi_snd_mss),
		.segments = info.tcpi_segs_in,
	};
}

const char *weft_socket_hint(int err)
{
	switch (err) {
	case EMFILE:
		return " (raise the descriptor limit, 'ulimit -n')";
	case ENFILE:
		return " (raise the host's limit on open files, fs.file-max)";
	case EADDRINUSE:
		return " (no port is free: widen net.ipv4.ip_local_port_range)";
	default:
		return "";
	}
}
