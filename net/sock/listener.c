#include "net/sock/listener.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/socket.h"
#include "base/trace.h"
#include "net/sock/thread.h"

/* A real peer that HANDSHAKE_NS or MAX_INCOMING drops dials again, so both can be strict. */
#define HANDSHAKE_NS (5 * WEFT_SEC)
#define MAX_INCOMING 256
#define ACCEPTS_PER_RUN 32
#define BACKOFF_NS (100 * WEFT_MSEC)

struct listener {
	struct weft_task task;
	LIST_ENTRY(listener) link;
	struct weft_rail *rail;
	const struct weft_subnet *subnet;
	union weft_addr addr;
	int fd;
	bool warned;
};

/* An accepted socket whose handshake is not yet whole. Only the service thread uses these. */
struct incoming {
	struct weft_task task;
	TAILQ_ENTRY(incoming) link;
	uint64_t deadline;
	size_t len;
	struct weft_sock sock;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* Guards listeners and acceptors. */
static LIST_HEAD(, listener) listeners;
static void *acceptors; /* A tsearch() tree, by secret. */
static TAILQ_HEAD(, incoming) incomings = TAILQ_HEAD_INITIALIZER(incomings); /* Oldest first. */
static int incoming_count;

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

void weft_listener_remove(struct weft_acceptor *acceptor)
{
	pthread_mutex_lock(&lock);
	tdelete(acceptor, &acceptors, compare_acceptors);
	pthread_mutex_unlock(&lock);
}

static bool give_to_acceptor(const struct weft_sock *sock)
{
	const struct weft_acceptor key = { .secret = sock->handshake.secret };
	struct weft_acceptor **found;
	bool taken;

	pthread_mutex_lock(&lock);
	found = tfind(&key, &acceptors, compare_acceptors);
	taken = found && (*found)->accept(*found, sock);
	pthread_mutex_unlock(&lock);
	return taken;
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
	struct weft_handshake rejection;

	if (err == -EAGAIN && weft_now() < incoming->deadline) {
		weft_task_wake_at(task, incoming->deadline);
		weft_task_watch(task, sock->fd, EPOLLIN);
		return;
	}
	weft_task_watch(task, -1, 0);
	if (err == -EAGAIN) {
		drop_stranger(incoming, WEFT_STRANGER_SILENT);
	} else if (err == -EPROTO || err == -EPROTONOSUPPORT) {
		drop_stranger(incoming, WEFT_STRANGER_FOREIGN);
	} else if (err) {
		drop_stranger(incoming, WEFT_STRANGER_CLOSED);
	} else if (give_to_acceptor(sock)) {
		free_incoming(incoming);
	} else {
		weft_handshake_init(&rejection, WEFT_HS_REJECT_STALE, &sock->handshake.secret,
				    NULL);
		weft_handshake_send(sock->fd, &rejection);
		drop_stranger(incoming, WEFT_STRANGER_STALE);
	}
}

static int accept_one(struct listener *listener)
{
	struct incoming *incoming = calloc(1, sizeof(*incoming));
	int fd;

	if (!incoming)
		return -ENOMEM;
	fd = weft_socket_accept(listener->fd, &incoming->sock.peer_addr);
	if (fd < 0) {
		free(incoming);
		return fd;
	}
	if (incoming_count == MAX_INCOMING)
		drop_stranger(TAILQ_FIRST(&incomings), WEFT_STRANGER_SILENT);
	incoming->sock.fd = fd;
	incoming->sock.rail = listener->rail;
	incoming->deadline = weft_now() + HANDSHAKE_NS;
	weft_task_init(&incoming->task, listener->task.loop, read_handshake);
	TAILQ_INSERT_TAIL(&incomings, incoming, link);
	incoming_count++;
	weft_task_kick(&incoming->task);
	return 0;
}

static void accept_some(struct weft_task *task)
{
	struct listener *listener = WEFT_CONTAINER_OF(task, struct listener, task);
	int err = 0;

	for (int i = 0; i < ACCEPTS_PER_RUN && !err; i++)
		err = accept_one(listener);
	if (err != -EMFILE && err != -ENFILE && err != -ENOMEM && err != -ENOBUFS) {
		weft_task_watch(task, listener->fd, EPOLLIN);
		return;
	}
	/* The socket stays in the kernel's queue, so watching the listener would spin. */
	weft_task_watch(task, -1, 0);
	weft_task_wake_at(task, weft_now() + BACKOFF_NS);
	if (!listener->warned)
		weft_log(WEFT_WARN, WEFT_LOG_ALL, -err,
			 "cannot accept on %s, and will keep trying%s",
			 weft_addr_format(&listener->addr).text, weft_socket_hint(-err));
	listener->warned = true;
}

static int open_listener(struct weft_rail *rail, const struct weft_subnet *subnet,
			 struct weft_loop *service, struct listener **out)
{
	union weft_addr addr = subnet->addr;
	int fd = weft_socket_listen(&addr, rail->config);
	struct listener *listener = fd < 0 ? NULL : malloc(sizeof(*listener));

	if (!listener) {
		weft_socket_close(fd);
		return fd < 0 ? fd : -ENOMEM;
	}
	*listener = (struct listener){ .rail = rail, .subnet = subnet, .addr = addr, .fd = fd };
	LIST_INSERT_HEAD(&listeners, listener, link);
	weft_info(WEFT_LOG_NET, "listening on %s", weft_addr_format(&listener->addr).text);
	weft_task_init(&listener->task, service, accept_some);
	weft_task_kick(&listener->task);
	*out = listener;
	return 0;
}

static struct listener *find_listener(const struct weft_subnet *subnet)
{
	struct listener *listener;

	LIST_FOREACH(listener, &listeners, link)
		if (listener->subnet == subnet)
			break;
	return listener;
}

static int add_addr(const struct weft_device *device, int tcp_rail, int address,
		    struct weft_loop *service, struct weft_listen_addrs *addrs)
{
	struct weft_rail *rail = device->tcp_rails[tcp_rail];
	struct weft_listen_addr *entry = &addrs->at[addrs->count];
	struct listener *listener = find_listener(&rail->subnets[address]);
	int err = listener ? 0 : open_listener(rail, &rail->subnets[address], service, &listener);

	if (!listener)
		return err;
	*entry = (struct weft_listen_addr){ .port = weft_addr_port(&listener->addr),
					    .tcp_rail = (uint8_t)tcp_rail,
					    .own = tcp_rail < device->own_tcp_rails };
	weft_addr_pack(&listener->addr, entry->ip);
	addrs->count++;
	return 0;
}

/*
 * Every interface's best address comes before any second one, since a handle holds only a few. An
 * unusable address, such as an IPv6 one that is still tentative, is left out. If a limit of the
 * process is hit before any address works, that limit is reported.
 */
int weft_listener_get_addrs(const struct weft_device *device, struct weft_listen_addrs *addrs)
{
	struct weft_loop *service = weft_service_loop();
	int err = -EADDRNOTAVAIL;

	if (!service)
		return -ENOMEM;
	addrs->count = 0;
	pthread_mutex_lock(&lock);
	for (int i = 0; i < WEFT_RAIL_SUBNETS * device->tcp_rail_count; i++) {
		int tcp_rail = i % device->tcp_rail_count, address = i / device->tcp_rail_count;

		if (address < device->tcp_rails[tcp_rail]->subnet_count &&
		    addrs->count < WEFT_MAX_LISTEN_ADDRS)
			err = add_addr(device, tcp_rail, address, service, addrs);
		if (!addrs->count && *weft_socket_hint(-err))
			break;
	}
	pthread_mutex_unlock(&lock);
	return addrs->count ? 0
			    : weft_socket_cannot_listen(device->tcp_rails[0]->name,
							device->tcp_rails[0]->config, err);
}
