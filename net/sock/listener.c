/*
 * The listening sockets. With no NCCL_SOCKET_IFNAME one wildcard socket serves every address.
 * Otherwise each permitted address has a socket, which comes and goes with it.
 */
#include "net/sock/listener.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/fork.h"
#include "net/dev/device.h"
#include "net/sock/announce.h"
#include "net/sock/incoming.h"
#include "net/sock/local.h"
#include "net/sock/thread.h"

#define ACCEPTS_PER_RUN 32
#define BACKOFF_NS (100 * WEFT_MSEC)
/* A port that the kernel picks for one address may be taken on another. */
#define KERNEL_PICKS 16
/* Beyond this, an interface that is down gets no sockets. Kubernetes keeps thousands on one. */
#define MAX_STANDBY_SOCKETS 64

struct listener {
	struct weft_task task;
	LIST_ENTRY(listener) link;
	union weft_addr addr;
	int fd;
	bool follows_addr; /* It is closed when the host loses its address. */
	bool warned;
};

LIST_HEAD(listener_list, listener);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* Guards the variables of this file. */
static struct listener_list listeners;
static uint16_t port;
static struct weft_task follower;

/*
 * Since when a caller has been left in the kernel's queue, or 0; and the errno that keeps it there.
 */
static _Atomic uint64_t starved_since;
static _Atomic int starved_by;

WEFT_IN_FORKED_CHILD(forget_listeners)
{
	starved_since = 0;
	pthread_mutex_init(&lock, NULL);
	LIST_INIT(&listeners);
	port = 0;
}

static void accept_some(struct weft_task *task)
{
	struct listener *listener = WEFT_CONTAINER_OF(task, struct listener, task);
	int err = 0;

	for (int i = 0; i < ACCEPTS_PER_RUN && !err; i++)
		err = weft_incoming_accept(task->loop, listener->fd);
	if (err != -EMFILE && err != -ENFILE && err != -ENOMEM && err != -ENOBUFS) {
		atomic_store(&starved_since, 0);
		weft_task_watch(task, listener->fd, EPOLLIN);
		return;
	}
	atomic_store(&starved_by, -err);
	if (!atomic_load(&starved_since))
		atomic_store(&starved_since, weft_now());
	/* The socket stays in the kernel's queue, so watching the listener would spin. */
	weft_task_watch(task, -1, 0);
	weft_task_wake_at(task, weft_now() + BACKOFF_NS);
	if (!listener->warned)
		weft_log(WEFT_WARN, WEFT_LOG_ALL, -err,
			 "cannot accept on %s, and will keep trying%s",
			 weft_addr_format(&listener->addr).text, weft_socket_hint(-err));
	listener->warned = true;
}

int weft_listener_check(void)
{
	uint64_t since = atomic_load(&starved_since);
	int seconds, err;

	if (!since)
		return 0;
	seconds = weft_net_config()->connect_timeout;
	err = atomic_load(&starved_by);
	if (weft_now() < since + (uint64_t)seconds * WEFT_SEC)
		return 0;
	return weft_fail(err, "no caller could be accepted for %d s%s", seconds,
			 weft_socket_hint(err));
}

/* Open a socket on *on_port, or on a port that the kernel picks and that is stored there. */
static int bind_one(struct listener_list *list, union weft_addr addr, uint16_t *on_port,
		    bool follows_addr)
{
	struct listener *listener;
	int fd;

	weft_addr_set_port(&addr, *on_port);
	fd = weft_socket_listen(&addr, weft_net_config());
	listener = fd < 0 ? NULL : malloc(sizeof(*listener));
	if (!listener) {
		weft_socket_close(fd);
		return fd < 0 ? fd : -ENOMEM;
	}
	*listener = (struct listener){ .addr = addr, .fd = fd, .follows_addr = follows_addr };
	LIST_INSERT_HEAD(list, listener, link);
	*on_port = weft_addr_port(&addr);
	return 0;
}

static int bind_wildcard(struct listener_list *list, uint16_t *on_port)
{
	int err = -EAFNOSUPPORT;

	if (weft_net_config()->socket_family != AF_INET)
		err = bind_one(list, weft_addr_any(AF_INET6, 0), on_port, false);
	return err == -EAFNOSUPPORT ? bind_one(list, weft_addr_any(AF_INET, 0), on_port, false)
				    : err;
}

static bool is_same_address(const union weft_addr *a, const union weft_addr *b)
{
	return weft_addr_same_ip(a, b) &&
	       (!weft_addr_is_link_local(a) || a->v6.sin6_scope_id == b->v6.sin6_scope_id);
}

static bool has_socket(const struct listener_list *list, const union weft_addr *addr,
		       uint16_t on_port)
{
	const struct listener *listener;

	LIST_FOREACH(listener, list, link)
		if (is_same_address(&listener->addr, addr) &&
		    weft_addr_port(&listener->addr) == on_port)
			return true;
	return false;
}

/*
 * Open the sockets that the addresses lack. One that cannot be used yet, such as an IPv6 address
 * that is still tentative, is passed over. Returns the error of a limit or of a taken port, or else
 * 0.
 */
static int bind_addrs(struct listener_list *list, const struct weft_host_addrs *addrs,
		      uint16_t *on_port)
{
	int standby = 0, result = 0;

	WEFT_FOR_EACH_HOST_ADDR(own, addrs) {
		int err;

		if (!own->permitted || (own->down && standby++ >= MAX_STANDBY_SOCKETS) ||
		    has_socket(list, &own->subnet.addr, *on_port) ||
		    has_socket(&listeners, &own->subnet.addr, *on_port))
			continue;
		err = bind_one(list, own->subnet.addr, on_port, true);
		if (*weft_socket_hint(-err))
			result = err;
		if (result && !port)
			break;
	}
	return result;
}

static void close_listener(struct listener *listener)
{
	LIST_REMOVE(listener, link);
	weft_socket_close(listener->fd);
	free(listener);
}

static void start_accepting(struct listener_list *list, struct weft_loop *service)
{
	struct listener *listener;

	while ((listener = LIST_FIRST(list))) {
		LIST_REMOVE(listener, link);
		LIST_INSERT_HEAD(&listeners, listener, link);
		weft_info(WEFT_LOG_NET, "listening on %s", weft_addr_format(&listener->addr).text);
		weft_task_init(&listener->task, service, accept_some);
		weft_task_kick(&listener->task);
	}
}

static bool host_still_has(const union weft_addr *addr)
{
	WEFT_FOR_EACH_HOST_ADDR(own, weft_local_addrs())
		if (own->permitted && is_same_address(&own->subnet.addr, addr))
			return true;
	return false;
}

static void follow_addrs(struct weft_task *task)
{
	struct listener_list fresh = LIST_HEAD_INITIALIZER(fresh);
	int err;

	pthread_mutex_lock(&lock);
	for (struct listener *listener = LIST_FIRST(&listeners), *next; listener; listener = next) {
		next = LIST_NEXT(listener, link);
		if (listener->follows_addr && !host_still_has(&listener->addr)) {
			weft_task_end(&listener->task);
			close_listener(listener);
		}
	}
	err = bind_addrs(&fresh, weft_local_addrs(), &port);
	start_accepting(&fresh, task->loop);
	pthread_mutex_unlock(&lock);
	if (err)
		weft_log(WEFT_INFO, WEFT_LOG_NET, -err, "cannot listen on port %u of a new address",
			 port);
}

/* Take the first port that is free on all addresses. */
static int choose_port(struct weft_loop *service, const struct weft_host_addrs *addrs)
{
	const struct weft_config *config = weft_net_config();
	const struct weft_ports range = config->port_range;
	int tries = range.first ? range.last - range.first + 1 : KERNEL_PICKS, err = -EADDRINUSE;

	for (int i = 0; i < tries && err == -EADDRINUSE; i++) {
		struct listener_list fresh = LIST_HEAD_INITIALIZER(fresh);
		uint16_t tried = (uint16_t)(range.first ? range.first + i : 0);

		err = config->socket_ifname.count ? bind_addrs(&fresh, addrs, &tried)
						  : bind_wildcard(&fresh, &tried);
		if (!err && LIST_EMPTY(&fresh))
			err = -EADDRNOTAVAIL;
		for (struct listener *at = LIST_FIRST(&fresh), *next; err && at; at = next) {
			next = LIST_NEXT(at, link);
			close_listener(at);
		}
		start_accepting(&fresh, service);
		port = err ? 0 : tried;
	}
	return err;
}

static int explain_no_port(int err)
{
	const struct weft_ports range = weft_net_config()->port_range;

	if (err == -EADDRINUSE && range.first)
		return weft_refuse(
			EADDRINUSE,
			"cannot listen: every port of WEFT_PORT_RANGE=%d-%d is taken. Allow one "
			"for each process of the host",
			range.first, range.last);
	if (err == -EADDRNOTAVAIL)
		return weft_refuse(ENODEV, "no interface that NCCL_SOCKET_IFNAME permits has an "
					   "address to listen on; run `weft info`");
	return weft_fail(-err, "cannot listen%s", weft_socket_hint(-err));
}

static int open_locked(struct weft_loop *service)
{
	struct weft_host_addrs *addrs;
	int err = weft_local_open(service);

	if (err)
		return err;
	addrs = weft_local_copy_addrs();
	err = addrs ? choose_port(service, addrs) : -ENOMEM;
	free(addrs);
	if (err)
		return explain_no_port(err);
	weft_local_set_port(port);
	if (weft_net_config()->socket_ifname.count) {
		weft_task_init(&follower, service, follow_addrs);
		weft_local_subscribe(&follower);
		weft_task_kick(&follower);
	}
	weft_announce_start(service);
	return 0;
}

int weft_listener_open(void)
{
	struct weft_loop *service = weft_service_loop();
	int err;

	if (!service)
		return -ENOMEM;
	pthread_mutex_lock(&lock);
	err = port ? 0 : open_locked(service);
	pthread_mutex_unlock(&lock);
	return err;
}

/* The process's own port may be that very port, if WEFT_PORT_RANGE includes it. */
int weft_listener_open_at(const union weft_addr *addr)
{
	struct listener_list fresh = LIST_HEAD_INITIALIZER(fresh);
	const union weft_addr any_v4 = weft_addr_any(AF_INET, 0),
			      any_v6 = weft_addr_any(AF_INET6, 0);
	uint16_t wanted = weft_addr_port(addr);
	int err = 0;

	pthread_mutex_lock(&lock);
	if (!has_socket(&listeners, addr, wanted) && !has_socket(&listeners, &any_v4, wanted) &&
	    !has_socket(&listeners, &any_v6, wanted))
		err = weft_addr_same_ip(addr, &any_v6) ? bind_wildcard(&fresh, &wanted)
						       : bind_one(&fresh, *addr, &wanted, false);
	start_accepting(&fresh, weft_service_loop());
	err = err == -EADDRINUSE && wanted == port ? 0 : err;
	pthread_mutex_unlock(&lock);
	return err;
}
