/* The process's oob listeners, and the incoming connections that each bring one message. */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/socket.h"
#include "collectives/oob/internal.h"
#include "net/net.h"

#define INCOMING_TIMEOUT_NS (10 * WEFT_SEC)
#define MAX_INCOMING 256 /* More connections wait in the kernel's queue. */
#define ACCEPT_BACKOFF_NS (10 * WEFT_MSEC)

struct oob_listener {
	struct weft_task task;
	union weft_addr addr;
	int fd;
	SLIST_ENTRY(oob_listener) link;
};

struct oob_incoming {
	struct weft_task task;
	int fd;
	uint64_t deadline;
	size_t received; /* bytes, the header included */
	struct weft_oob_hdr hdr;
	struct weft_oob_msg *msg; /* NULL if the header names no mailbox, or once it is queued */
	bool acked;
};

static SLIST_HEAD(, oob_listener) listeners; /* under the oob lock */
static int incoming_count;                   /* Only the oob thread uses it. */

/* Returns false to drop the connection. A sender that cannot name a mailbox gets no memory. */
static bool accept_header(struct oob_incoming *incoming)
{
	const struct weft_oob_hdr *hdr = &incoming->hdr;

	if (hdr->magic != WEFT_OOB_MAGIC || hdr->version != WEFT_OOB_VERSION ||
	    hdr->len > WEFT_OOB_MAX_BYTES)
		return false;
	if (!weft_mailbox_exists(&hdr->name))
		return true;
	incoming->msg = malloc(sizeof(*incoming->msg) + hdr->len);
	if (!incoming->msg)
		return false;
	*incoming->msg =
		(struct weft_oob_msg){ .tag = hdr->tag, .from = hdr->from, .len = hdr->len };
	return true;
}

static void deliver_and_ack(struct oob_incoming *incoming)
{
	char ack = WEFT_OOB_NO_MAILBOX;

	if (incoming->msg)
		ack = (char)weft_mailbox_deliver(&incoming->hdr, &incoming->msg);
	incoming->acked = true;
	send(incoming->fd, &ack, 1, MSG_NOSIGNAL);
}

/* Read all that the socket has. Returns whether to keep the connection and wait for more. */
static bool read_incoming(struct oob_incoming *incoming)
{
	const size_t hdr_bytes = sizeof(incoming->hdr);

	for (;;) {
		size_t body_received = incoming->received - WEFT_MIN(incoming->received, hdr_bytes);
		char discarded[4096];
		ssize_t got;

		if (incoming->received < hdr_bytes)
			got = recv(incoming->fd, (char *)&incoming->hdr + incoming->received,
				   hdr_bytes - incoming->received, 0);
		else if (incoming->msg && !incoming->acked)
			got = recv(incoming->fd, incoming->msg->bytes + body_received,
				   incoming->hdr.len - body_received, 0);
		else
			got = recv(incoming->fd, discarded, sizeof(discarded), 0);
		if (got <= 0)
			return got < 0 && errno == EAGAIN;
		incoming->received += (size_t)got;
		if (incoming->received == hdr_bytes && !accept_header(incoming))
			return false;
		if (!incoming->acked && incoming->received >= hdr_bytes + incoming->hdr.len)
			deliver_and_ack(incoming);
	}
}

static void progress_incoming(struct weft_task *task)
{
	struct oob_incoming *incoming = WEFT_CONTAINER_OF(task, struct oob_incoming, task);

	if (read_incoming(incoming) && weft_now() < incoming->deadline) {
		weft_task_wake_at(task, incoming->deadline);
		weft_task_watch(task, incoming->fd, EPOLLIN);
		return;
	}
	weft_task_end(task);
	weft_socket_close(incoming->fd);
	free(incoming->msg);
	free(incoming);
	incoming_count--;
}

static void accept_incoming(struct weft_task *task)
{
	struct oob_listener *listener = WEFT_CONTAINER_OF(task, struct oob_listener, task);
	struct oob_incoming *incoming =
		incoming_count < MAX_INCOMING ? calloc(1, sizeof(*incoming)) : NULL;
	union weft_addr from;
	int fd = incoming ? weft_socket_accept(listener->fd, &from) : -ENOMEM;
	bool overloaded = fd < 0 && fd != -EAGAIN && fd != -ECONNABORTED;

	weft_task_watch(task, listener->fd, overloaded ? 0 : EPOLLIN);
	if (overloaded)
		weft_task_wake_at(task, weft_now() + ACCEPT_BACKOFF_NS);
	if (fd < 0) {
		free(incoming);
		return;
	}
	incoming_count++;
	incoming->fd = fd;
	incoming->deadline = weft_now() + INCOMING_TIMEOUT_NS;
	weft_task_init(&incoming->task, task->loop, progress_incoming);
	weft_task_kick(&incoming->task);
}

/* If the address has port 0, it gets the port that was chosen. */
static int open_listener(union weft_addr *addr)
{
	struct oob_listener *listener;
	int fd;

	WEFT_ASSERT(weft_oob_is_locked());
	fd = weft_socket_listen(addr, weft_oob.config);
	if (fd < 0)
		return fd;
	listener = malloc(sizeof(*listener));
	if (!listener) {
		weft_socket_close(fd);
		return -ENOMEM;
	}
	*listener = (struct oob_listener){ .addr = *addr, .fd = fd };
	SLIST_INSERT_HEAD(&listeners, listener, link);
	weft_task_init(&listener->task, weft_oob.loop, accept_incoming);
	weft_task_kick(&listener->task);
	return 0;
}

void weft_oob_addr_append(struct weft_oob_addr *oob_addr, const union weft_addr *addr)
{
	for (int i = 0; i < WEFT_OOB_LISTENERS; i++) {
		if (oob_addr->listeners[i].port)
			continue;
		weft_addr_pack(addr, oob_addr->listeners[i].ip);
		oob_addr->listeners[i].port = weft_addr_port(addr);
		return;
	}
}

/* The listeners go on the interfaces over which net/ sets up its own connections. */
static int start_listeners(struct weft_oob_addr *own)
{
	const struct weft_device *device =
		weft_device_count(WEFT_PORTS) ? weft_device_get(WEFT_PORTS, 0) : NULL;
	int err = 0;

	WEFT_ASSERT(weft_oob_is_locked());
	if (!device)
		return weft_refuse(
			ENODEV,
			"there is no interface to find the other ranks over; run `weft info`");
	weft_oob.config = device->tcp_rails[0]->config;
	if (!weft_oob.loop)
		err = weft_loop_start("weft-post", 0, &weft_oob.loop);
	for (int i = 0; weft_oob.loop && i < WEFT_MIN(device->tcp_rail_count, WEFT_OOB_LISTENERS);
	     i++) {
		union weft_addr addr = device->tcp_rails[i]->subnets[0].addr;

		if (weft_addr_is_link_local(&addr) && !weft_oob.link_scope)
			weft_oob.link_scope = addr.v6.sin6_scope_id;
		err = open_listener(&addr);
		if (!err)
			weft_oob_addr_append(own, &addr);
	}
	if (!own->listeners[0].port)
		return weft_socket_cannot_listen(device->tcp_rails[0]->name, weft_oob.config, err);
	return 0;
}

int weft_oob_open(struct weft_oob_addr *own)
{
	static struct weft_oob_addr process_addr;
	int err = 0;

	weft_oob_lock();
	if (!process_addr.listeners[0].port)
		err = start_listeners(&process_addr);
	*own = process_addr;
	weft_oob_unlock();
	return err;
}

int weft_oob_listen_at(const union weft_addr *addr)
{
	union weft_addr wanted = *addr;
	struct oob_listener *listener;
	int err = 0;

	weft_oob_lock();
	SLIST_FOREACH(listener, &listeners, link)
		if (!memcmp(&listener->addr, addr, weft_addr_len(addr)))
			break;
	if (!listener)
		err = open_listener(&wanted);
	weft_oob_unlock();
	return err;
}
