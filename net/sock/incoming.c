/* Reading each accepted socket's handshake, and finding its acceptor by the secret in it. */
#include "net/sock/incoming.h"

#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/fork.h"
#include "base/trace.h"
#include "net/sock/listener.h"
#include "net/sock/local.h"
#include "net/sock/remote.h"

/* A real peer that HANDSHAKE_NS or MAX_INCOMING drops dials again, so both can be strict. */
#define HANDSHAKE_NS (5 * WEFT_SEC)
#define MAX_INCOMING 256

/* An accepted socket whose handshake is not yet whole. Only the service thread uses these. */
struct incoming {
	struct weft_task task;
	TAILQ_ENTRY(incoming) link;
	uint64_t deadline;
	size_t len;
	struct weft_sock sock;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* Guards the acceptors. */
static void *acceptors;                                  /* A tsearch() tree, by secret. */
static TAILQ_HEAD(, incoming) incomings = TAILQ_HEAD_INITIALIZER(incomings); /* Oldest first. */
static int incoming_count;
static void (*listen_on_demand)(const struct weft_secret *secret); /* Under the lock too. */

WEFT_IN_FORKED_CHILD(forget_acceptors)
{
	pthread_mutex_init(&lock, NULL);
	acceptors = NULL;
	TAILQ_INIT(&incomings);
	incoming_count = 0;
}

static int compare_acceptors(const void *left, const void *right)
{
	const struct weft_acceptor *a = left, *b = right;

	return memcmp(&a->secret, &b->secret, sizeof(a->secret));
}

int weft_listener_add(struct weft_acceptor *acceptor)
{
	bool added;

	pthread_mutex_lock(&lock);
	added = tsearch(acceptor, &acceptors, compare_acceptors) != NULL;
	pthread_mutex_unlock(&lock);
	return added ? 0 : weft_fail(ENOMEM, "cannot record a listen");
}

void weft_listener_on_demand(void (*listen)(const struct weft_secret *secret))
{
	pthread_mutex_lock(&lock);
	listen_on_demand = listen;
	pthread_mutex_unlock(&lock);
}

void weft_listener_remove(struct weft_acceptor *acceptor)
{
	pthread_mutex_lock(&lock);
	tdelete(acceptor, &acceptors, compare_acceptors);
	pthread_mutex_unlock(&lock);
}

static struct weft_acceptor *find_acceptor(const struct weft_sock *sock)
{
	const struct weft_acceptor key = { .secret = sock->handshake.secret };
	struct weft_acceptor **found = tfind(&key, &acceptors, compare_acceptors);

	return found ? *found : NULL;
}

static bool give_to_acceptor(const struct weft_sock *sock)
{
	struct weft_acceptor *acceptor;
	bool taken;

	weft_socket_set_peer(sock->fd, sock->handshake.addrs.process);
	pthread_mutex_lock(&lock);
	acceptor = find_acceptor(sock);
	if (!acceptor && listen_on_demand && sock->handshake.kind == WEFT_HS_CONNECT) {
		void (*listen)(const struct weft_secret *secret) = listen_on_demand;

		pthread_mutex_unlock(&lock);
		listen(&sock->handshake.secret);
		pthread_mutex_lock(&lock);
		acceptor = find_acceptor(sock);
	}
	taken = acceptor && acceptor->accept(acceptor, sock);
	pthread_mutex_unlock(&lock);
	return taken;
}

static void answer(const struct weft_sock *sock, enum weft_handshake_kind kind)
{
	struct weft_handshake reply;

	weft_handshake_init(&reply, kind, &sock->handshake.secret, NULL);
	if (kind == WEFT_HS_ACCEPT)
		weft_local_list(NULL, &reply.addrs);
	weft_handshake_send(sock->fd, &reply);
}

/* The dialler learns this end's version from the preamble of any answer. */
static void reject_version(const struct weft_sock *sock)
{
	union weft_addr from = sock->peer_addr;
	struct weft_acceptor *acceptor;
	char text[WEFT_WHY_BYTES];

	weft_addr_set_port(&from, 0);
	snprintf(text, sizeof(text), "a caller at %s " WEFT_OTHER_VERSION,
		 weft_addr_format(&from).text, sock->handshake.preamble.version, WEFT_WIRE_VERSION);
	pthread_mutex_lock(&lock);
	acceptor = find_acceptor(sock);
	if (acceptor && acceptor->on_other_version)
		acceptor->on_other_version(acceptor, text);
	pthread_mutex_unlock(&lock);
	if (acceptor)
		answer(sock, WEFT_HS_REJECT_PROCESS);
}

/* Returns whether the socket has been taken or closed. Otherwise it has been told why not. */
static bool dispatch(struct weft_sock *sock)
{
	const struct weft_handshake *request = &sock->handshake;
	bool is_for_us = !request->dialled_process || request->dialled_process == weft_local_id();

	getsockname(sock->fd, &sock->own_addr.any, &(socklen_t){ sizeof(sock->own_addr) });
	weft_addr_unmap(&sock->own_addr);
	sock->rail = weft_local_rail(0, &sock->own_addr);
	if (is_for_us && request->kind == WEFT_HS_ANNOUNCE && request->dialled_process) {
		answer(sock, WEFT_HS_ACCEPT);
		weft_socket_close(sock->fd);
	} else if (!is_for_us || !sock->rail || !give_to_acceptor(sock)) {
		answer(sock, is_for_us ? WEFT_HS_REJECT_STALE : WEFT_HS_REJECT_PROCESS);
		return false;
	}
	weft_remote_learn(sock, false);
	return true;
}

static void free_incoming(struct incoming *incoming)
{
	weft_task_end(&incoming->task);
	TAILQ_REMOVE(&incomings, incoming, link);
	incoming_count--;
	free(incoming);
}

static void drop_stranger(struct incoming *incoming, enum weft_stranger kind)
{
	static const char *const behaviours[] = {
		[WEFT_STRANGER_SILENT] = "said too little",
		[WEFT_STRANGER_CLOSED] = "hung up",
		[WEFT_STRANGER_FOREIGN] = "spoke another protocol",
		[WEFT_STRANGER_STALE] = "held an old handle",
	};
	uint64_t count = weft_trace_count_stranger(kind);
	int fd = incoming->sock.fd;

	/* Log only at powers of two, so that a port scanner cannot flood the log. */
	if (!(count & (count - 1)))
		weft_info(WEFT_LOG_NET, "dropped a stranger at %s, who %s (%llu such so far)",
			  weft_addr_format(&incoming->sock.peer_addr).text, behaviours[kind],
			  (unsigned long long)count);
	free_incoming(incoming);
	weft_socket_close(fd);
}

static void read_handshake(struct weft_task *task)
{
	struct incoming *incoming = WEFT_CONTAINER_OF(task, struct incoming, task);
	struct weft_sock *sock = &incoming->sock;
	int err = weft_handshake_read(sock->fd, &sock->handshake, &incoming->len);

	if (err == -EAGAIN && weft_now() < incoming->deadline) {
		weft_task_wake_at(task, incoming->deadline);
		weft_task_watch(task, sock->fd, EPOLLIN);
		return;
	}
	weft_task_watch(task, -1, 0);
	if (err == -EPROTONOSUPPORT)
		reject_version(sock);
	if (err == -EAGAIN)
		drop_stranger(incoming, WEFT_STRANGER_SILENT);
	else if (err == -EPROTO || err == -EPROTONOSUPPORT || err == -EBADMSG)
		drop_stranger(incoming, WEFT_STRANGER_FOREIGN);
	else if (err)
		drop_stranger(incoming, WEFT_STRANGER_CLOSED);
	else if (dispatch(sock))
		free_incoming(incoming);
	else
		drop_stranger(incoming, WEFT_STRANGER_STALE);
}

int weft_incoming_accept(struct weft_loop *service, int listener)
{
	union weft_addr from;
	struct incoming *incoming;
	int fd = weft_socket_accept(listener, &from);

	if (fd < 0)
		return fd;
	incoming = malloc(sizeof(*incoming));
	if (!incoming) {
		weft_socket_close(fd);
		return -ENOMEM;
	}
	if (incoming_count == MAX_INCOMING)
		drop_stranger(TAILQ_FIRST(&incomings), WEFT_STRANGER_SILENT);
	weft_addr_unmap(&from);
	*incoming = (struct incoming){ .sock = { .fd = fd, .peer_addr = from },
				       .deadline = weft_now() + HANDSHAKE_NS };
	weft_task_init(&incoming->task, service, read_handshake);
	TAILQ_INSERT_TAIL(&incomings, incoming, link);
	incoming_count++;
	weft_task_kick(&incoming->task);
	return 0;
}
