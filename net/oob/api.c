/*
 * The oob functions of net/net.h. Any thread may call them, and they hand over to the service
 * thread.
 */
#include <stdlib.h>

#include "base/fork.h"
#include "net/dev/device.h"
#include "net/oob/channel.h"
#include "net/sock/listener.h"
#include "net/sock/local.h"
#include "net/sock/thread.h"

#define MAX_RESOLVED 8

/*
 * What makes a process answer to its port, as well as to its id. It lasts as long as the process.
 */
struct port_acceptor {
	struct weft_acceptor acceptor;
	uint16_t port;
	SLIST_ENTRY(port_acceptor) link;
};

static pthread_mutex_t open_lock = PTHREAD_MUTEX_INITIALIZER; /* Guards the acceptors. */
static struct weft_acceptor id_acceptor;
static SLIST_HEAD(, port_acceptor) port_acceptors;

static pthread_mutex_t outbox_lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_oob_queue outbox = STAILQ_HEAD_INITIALIZER(outbox);
static struct weft_task outbox_task;

WEFT_IN_FORKED_CHILD(forget_oob)
{
	pthread_mutex_init(&open_lock, NULL);
	pthread_mutex_init(&outbox_lock, NULL);
	id_acceptor.accept = NULL;
	SLIST_INIT(&port_acceptors);
	STAILQ_INIT(&outbox);
}

static bool accept_link(struct weft_acceptor *acceptor, const struct weft_sock *sock)
{
	struct weft_handshake reply;

	if (sock->handshake.kind != WEFT_HS_OOB)
		return false;
	weft_handshake_init(&reply, WEFT_HS_ACCEPT, &acceptor->secret, NULL);
	weft_local_list(NULL, &reply.addrs);
	weft_handshake_send(sock->fd, &reply);
	weft_oob_channel_add_link(sock);
	return true;
}

static void on_other_version(struct weft_acceptor *acceptor, const char *text)
{
	(void)acceptor;
	weft_oob_upcalls->on_other_version(text);
}

static int add_acceptor(struct weft_acceptor *acceptor, uint64_t process, uint16_t port)
{
	int err;

	*acceptor = (struct weft_acceptor){ weft_oob_secret(process, port), accept_link,
					    on_other_version };
	err = weft_listener_add(acceptor);
	if (err)
		acceptor->accept = NULL;
	return err;
}

static void empty_outbox(struct weft_task *task)
{
	struct weft_oob_queue taken = STAILQ_HEAD_INITIALIZER(taken);
	struct weft_oob_out *out;

	(void)task;
	pthread_mutex_lock(&outbox_lock);
	STAILQ_CONCAT(&taken, &outbox);
	pthread_mutex_unlock(&outbox_lock);
	while ((out = STAILQ_FIRST(&taken))) {
		STAILQ_REMOVE_HEAD(&taken, link);
		weft_oob_channel_send(out);
	}
}

int weft_oob_open(const struct weft_oob_ops *ops, struct weft_oob_addr *own)
{
	int listen_err = weft_listener_open(), err = 0;
	struct weft_listen_addrs addrs;

	if (listen_err && listen_err != -EADDRINUSE)
		return listen_err;
	weft_local_list(NULL, &addrs);
	weft_listen_addrs_pack(&addrs, own);
	pthread_mutex_lock(&open_lock);
	if (!id_acceptor.accept) {
		weft_oob_upcalls = ops;
		weft_task_init(&outbox_task, weft_service_loop(), empty_outbox);
		err = add_acceptor(&id_acceptor, addrs.process, 0);
	}
	pthread_mutex_unlock(&open_lock);
	return err ? err : listen_err;
}

const char *weft_oob_resolve(const char *text, struct weft_oob_addr *addr, uint16_t *port)
{
	union weft_addr found[MAX_RESOLVED];
	const char *why = "it has no port";
	struct weft_listen_addrs addrs = { 0 };

	addrs.count = (uint16_t)weft_addr_resolve(text, 0, found, MAX_RESOLVED, &why);
	if (!addrs.count || !weft_addr_port(found))
		return why;
	addrs.port = *port = weft_addr_port(found);
	for (unsigned i = 0; i < addrs.count; i++)
		weft_addr_pack(&found[i], addrs.at[i].ip);
	weft_listen_addrs_pack(&addrs, addr);
	return NULL;
}

static int answer_to_port(uint16_t port)
{
	struct port_acceptor *entry;
	int err;

	SLIST_FOREACH(entry, &port_acceptors, link)
		if (entry->port == port)
			return 0;
	entry = malloc(sizeof(*entry));
	err = entry ? add_acceptor(&entry->acceptor, 0, port) : -ENOMEM;
	if (err) {
		free(entry);
		return err;
	}
	entry->port = port;
	SLIST_INSERT_HEAD(&port_acceptors, entry, link);
	return 0;
}

/* Other hosts resolve this host's own name to some real address, which may be any. */
int weft_oob_listen_at(const char *text)
{
	union weft_addr found[MAX_RESOLVED];
	const char *why;
	int count = weft_addr_resolve(text, 0, found, MAX_RESOLVED, &why), err = -EADDRNOTAVAIL;

	if (!count)
		return err;
	pthread_mutex_lock(&open_lock);
	err = answer_to_port(weft_addr_port(found));
	pthread_mutex_unlock(&open_lock);
	if (err)
		return err;
	for (int i = 0; i < count; i++) {
		if (weft_addr_is_own_name(text, &found[i])) {
			found[0] = weft_addr_any(AF_INET6, weft_addr_port(found));
			return weft_listener_open_at(found);
		}
	}
	err = weft_listener_open_at(found);
	for (int i = 1; i < count; i++)
		if (!weft_listener_open_at(&found[i]))
			err = 0;
	return err;
}

int weft_oob_send(const struct weft_oob_addr *to, void *bytes, size_t len)
{
	struct weft_oob_out *out = len && len <= WEFT_OOB_MAX_BYTES ? malloc(sizeof(*out)) : NULL;

	if (!out) {
		free(bytes);
		return weft_fail(ENOMEM, "cannot send %zu bytes out of band", len);
	}
	*out = (struct weft_oob_out){ .to = *to, .bytes = bytes, .len = len };
	pthread_mutex_lock(&outbox_lock);
	STAILQ_INSERT_TAIL(&outbox, out, link);
	pthread_mutex_unlock(&outbox_lock);
	weft_task_kick(&outbox_task);
	return 0;
}
