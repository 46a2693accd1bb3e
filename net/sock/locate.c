#include "net/sock/locate.h"

#include <string.h>

#include "base/clock.h"
#include "base/fork.h"
#include "net/sock/local.h"
#include "net/sock/remote.h"
#include "net/sock/thread.h"

#define ASK_INTERVAL_NS (250 * WEFT_MSEC) /* It doubles with each question, up to 32 s. */
#define MAX_DOUBLINGS 7
#define READS_PER_RUN 64

struct locate_msg {
	struct weft_preamble preamble;
	uint32_t process; /* Only half of the id, since the whole of it opens an oob link. */
	uint32_t is_answer;
};

/* One socket for IPv4 and one for IPv6. Each is open once its task has a loop. */
static struct locate_socket {
	struct weft_task task;
	int fd;
} sockets[2];

WEFT_IN_FORKED_CHILD(forget_sockets)
{
	memset(sockets, 0, sizeof(sockets));
}

static bool is_on_permitted_link(const union weft_addr *addr)
{
	WEFT_FOR_EACH_HOST_ADDR(own, weft_local_addrs())
		if (own->permitted && weft_subnet_holds(&own->subnet, addr) &&
		    (!weft_addr_is_link_local(addr) || addr->v6.sin6_scope_id == own->ifindex))
			return true;
	return false;
}

struct locate_answer {
	uint32_t process;
	union weft_addr from;
};

/* The first answer to a question is kept, since it came by the quickest link. */
static bool record_answer(struct weft_remote *remote, void *arg)
{
	const struct locate_answer *answer = arg;

	if ((uint32_t)remote->addrs.process != answer->process || !remote->questions)
		return true;
	remote->located = answer->from;
	remote->questions = 0;
	return false;
}

static void handle_msg(int fd, struct locate_msg *msg, const union weft_addr *from)
{
	if (memcmp(&msg->preamble, &WEFT_PREAMBLE, sizeof(msg->preamble)) != 0 ||
	    !is_on_permitted_link(from))
		return;
	if (msg->is_answer) {
		weft_remotes_visit(record_answer, &(struct locate_answer){ msg->process, *from });
	} else if (msg->process == (uint32_t)weft_local_id()) {
		msg->is_answer = true;
		sendto(fd, msg, sizeof(*msg), 0, &from->any, weft_addr_len(from));
	}
}

static void read_msgs(struct weft_task *task)
{
	int fd = WEFT_CONTAINER_OF(task, struct locate_socket, task)->fd;

	for (int i = 0; i < READS_PER_RUN; i++) {
		union weft_addr from = { 0 };
		struct locate_msg msg;
		ssize_t got = recvfrom(fd, &msg, sizeof(msg), MSG_TRUNC, &from.any,
				       &(socklen_t){ sizeof(from) });

		if (got < 0)
			break;
		if (got == sizeof(msg))
			handle_msg(fd, &msg, &from);
	}
	weft_task_watch(task, fd, EPOLLIN);
}

/* If another program has the UDP port, this process can still ask from any other. */
void weft_locate_serve(void)
{
	struct weft_listen_addrs own;

	weft_local_list(NULL, &own);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(sockets); i++) {
		int family = i ? AF_INET6 : AF_INET;

		if (sockets[i].task.loop)
			continue;
		sockets[i].fd = weft_socket_open_udp(family, own.port);
		if (sockets[i].fd == -EADDRINUSE)
			sockets[i].fd = weft_socket_open_udp(family, 0);
		if (sockets[i].fd < 0)
			continue;
		weft_task_init(&sockets[i].task, weft_service_loop(), read_msgs);
		weft_task_watch(&sockets[i].task, sockets[i].fd, EPOLLIN);
	}
}

static void set_control(struct msghdr *message, int level, int type, const void *data, size_t len)
{
	struct cmsghdr *header = message->msg_control;

	*header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(len),
				    .cmsg_level = level,
				    .cmsg_type = type };
	memcpy(CMSG_DATA(header), data, len);
	message->msg_controllen = CMSG_SPACE(len);
}

/* The question goes to all hosts of the address's link, from that address. */
static void broadcast_from(const struct weft_host_addr *own, uint16_t port, struct locate_msg *msg)
{
	const union weft_addr *from = &own->subnet.addr;
	const struct locate_socket *socket = &sockets[from->any.sa_family == AF_INET6];
	union weft_addr to = weft_addr_any(from->any.sa_family, port);
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(struct in6_pktinfo))];
	} control = { 0 };
	struct msghdr message = { .msg_name = &to,
				  .msg_namelen = weft_addr_len(&to),
				  .msg_iov = &(struct iovec){ msg, sizeof(*msg) },
				  .msg_iovlen = 1,
				  .msg_control = &control };

	if (from->any.sa_family == AF_INET) {
		const struct in_pktinfo info = { .ipi_ifindex = (int)own->ifindex,
						 .ipi_spec_dst = from->v4.sin_addr };

		to.v4.sin_addr.s_addr = INADDR_BROADCAST;
		set_control(&message, IPPROTO_IP, IP_PKTINFO, &info, sizeof(info));
	} else {
		const struct in6_pktinfo info = { from->v6.sin6_addr, own->ifindex };

		to.v6.sin6_addr = (struct in6_addr){ .s6_addr = { 0xff, 0x02, [15] = 1 } };
		set_control(&message, IPPROTO_IPV6, IPV6_PKTINFO, &info, sizeof(info));
	}
	if (socket->task.loop)
		sendmsg(socket->fd, &message, 0);
}

bool weft_locate_ask(const struct weft_listen_addrs *peer)
{
	struct locate_msg question = { WEFT_PREAMBLE, (uint32_t)peer->process, false };
	struct weft_remote *remote = weft_remote_get(peer->process);
	uint64_t now = weft_now();

	/* A peer that a listed address has reached is not searched for in every outage. */
	if (!remote || (remote->reached && !remote->located.any.sa_family))
		return false;
	if (now - remote->asked_at < ASK_INTERVAL_NS << WEFT_MIN(remote->questions, MAX_DOUBLINGS))
		return true;
	remote->asked_at = now;
	remote->questions++;
	weft_locate_serve();
	WEFT_FOR_EACH_HOST_ADDR(own, weft_local_addrs())
		if (own->permitted && !own->down && !weft_addr_is_loopback(&own->subnet.addr))
			broadcast_from(own, peer->port, &question);
	return true;
}
