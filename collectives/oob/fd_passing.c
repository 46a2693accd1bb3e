#include "collectives/oob/fd_passing.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/log.h"
#include "base/loop.h"

struct offer {
	struct offer *next;
	struct weft_fd_ticket ticket;
	unsigned times;
	int fd;
};

/* The lock guards the other variables. The server lasts as long as the process. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct offer *offers;
static uint64_t server_name; /* 0 until the server has started */
static int server_socket;

/* An answer is one byte. It comes without a descriptor if there is no such offer. */
struct answer {
	struct msghdr message;
	struct iovec vector;
	char byte;
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static void init_answer(struct answer *answer)
{
	memset(answer, 0, sizeof(*answer));
	answer->vector = (struct iovec){ &answer->byte, 1 };
	answer->message = (struct msghdr){ .msg_iov = &answer->vector,
					   .msg_iovlen = 1,
					   .msg_control = answer->control,
					   .msg_controllen = sizeof(answer->control) };
}

static socklen_t server_address(uint64_t name, struct sockaddr_un *address)
{
	int len;

	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	len = snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1, "weft-%" PRIx64, name);
	return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)len);
}

static struct offer **find_offer(const struct weft_fd_ticket *ticket)
{
	struct offer **link = &offers;

	while (*link && memcmp(&(*link)->ticket, ticket, sizeof(*ticket)) != 0)
		link = &(*link)->next;
	return link;
}

static void remove_offer(struct offer **link)
{
	struct offer *offer = *link;

	*link = offer->next;
	close(offer->fd);
	free(offer);
}

/*
 * Answers that have not been read count against the socket's buffer and the limit on descriptors.
 * So this fails while too many are, and the caller tries again.
 */
static bool try_to_answer(const struct weft_fd_ticket *ticket, struct sockaddr_un *client,
			  socklen_t len)
{
	struct answer answer;
	struct offer **link;
	struct cmsghdr *control;
	int err;

	init_answer(&answer);
	answer.message.msg_name = client;
	answer.message.msg_namelen = len;
	control = CMSG_FIRSTHDR(&answer.message);
	pthread_mutex_lock(&lock);
	link = find_offer(ticket);
	if (*link) {
		control->cmsg_len = CMSG_LEN(sizeof(int));
		control->cmsg_level = SOL_SOCKET;
		control->cmsg_type = SCM_RIGHTS;
		memcpy(CMSG_DATA(control), &(*link)->fd, sizeof(int));
	} else {
		answer.message.msg_controllen = 0;
	}
	err = sendmsg(server_socket, &answer.message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? errno : 0;
	if (!*link)
		err = 0;
	else if (!err && !--(*link)->times)
		remove_offer(link);
	pthread_mutex_unlock(&lock);
	return err != EAGAIN && err != ETOOMANYREFS && err != ENOBUFS;
}

static void *serve(void *arg)
{
	for (;;) {
		struct weft_fd_ticket ticket;
		struct sockaddr_un client;
		socklen_t len = sizeof(client);
		ssize_t got = recvfrom(server_socket, &ticket, sizeof(ticket), 0,
				       (struct sockaddr *)&client, &len);

		if (got < 0 && errno != EINTR)
			return arg;
		while (got == sizeof(ticket) && !try_to_answer(&ticket, &client, len))
			usleep(1000);
	}
}

/* Returns 0 or a positive errno. */
static int start_server(void)
{
	struct sockaddr_un address;
	uint64_t name;
	int err;

	if (getrandom(&name, sizeof(name), 0) < 0)
		return errno;
	name |= 1;
	server_socket = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (server_socket < 0)
		return errno;
	if (bind(server_socket, (struct sockaddr *)&address, server_address(name, &address)))
		err = errno;
	else
		err = weft_thread_start("weft-fds", serve, NULL);
	if (err)
		close(server_socket);
	else
		server_name = name;
	return err;
}

int weft_fd_offer(int fd, unsigned times, struct weft_fd_ticket *ticket)
{
	struct offer *offer = malloc(sizeof(*offer));
	int err = offer ? 0 : ENOMEM;

	if (!err && getrandom(ticket->secret, sizeof(ticket->secret), 0) < 0)
		err = errno;
	pthread_mutex_lock(&lock);
	if (!err && !server_name)
		err = start_server();
	if (offer && !err) {
		ticket->server = server_name;
		*offer = (struct offer){ offers, *ticket, times, fd };
		offers = offer;
		offer = NULL;
	}
	pthread_mutex_unlock(&lock);
	if (!err)
		return 0;
	free(offer);
	close(fd);
	return weft_fail(err, "cannot offer GPU memory to another process");
}

void weft_fd_withdraw(const struct weft_fd_ticket *ticket)
{
	struct offer **link;

	pthread_mutex_lock(&lock);
	link = find_offer(ticket);
	if (*link)
		remove_offer(link);
	pthread_mutex_unlock(&lock);
}

/* Binding to no name gives the socket one, to which the server can answer. */
static int ask(struct weft_fd_fetch *fetch, const struct weft_fd_ticket *ticket)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	if (!fetch->has_socket) {
		fetch->socket = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
		if (fetch->socket < 0)
			return -errno;
		fetch->has_socket = true;
		if (bind(fetch->socket, (struct sockaddr *)&address, sizeof(sa_family_t)) ||
		    connect(fetch->socket, (struct sockaddr *)&address,
			    server_address(ticket->server, &address)))
			return -errno;
	}
	fetch->has_asked = send(fetch->socket, ticket, sizeof(*ticket), MSG_NOSIGNAL) >= 0;
	return fetch->has_asked ? 0 : -errno;
}

static int take_answer(const struct weft_fd_fetch *fetch)
{
	const struct cmsghdr *control;
	struct answer answer;
	int fd;

	init_answer(&answer);
	if (recvmsg(fetch->socket, &answer.message, MSG_CMSG_CLOEXEC) < 0)
		return -errno;
	control = CMSG_FIRSTHDR(&answer.message);
	if (!control || control->cmsg_type != SCM_RIGHTS ||
	    control->cmsg_len != CMSG_LEN(sizeof(int)))
		return answer.message.msg_flags & MSG_CTRUNC ? -EMFILE : -ENOTCONN;
	memcpy(&fd, CMSG_DATA(control), sizeof(fd));
	return fd;
}

int weft_fd_fetch(struct weft_fd_fetch *fetch, const struct weft_fd_ticket *ticket)
{
	int result = fetch->has_asked ? 0 : ask(fetch, ticket);

	if (!result)
		result = take_answer(fetch);
	if (result != -EAGAIN)
		weft_fd_fetch_cancel(fetch);
	return result == -ECONNREFUSED ? -ENOTCONN : result;
}

void weft_fd_fetch_cancel(struct weft_fd_fetch *fetch)
{
	if (fetch->has_socket)
		close(fetch->socket);
	*fetch = (struct weft_fd_fetch){ 0 };
}
