#include "plugin-api/collnet/listen.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/settings.h"
#include "plugin-api/collnet/ring.h"

#define POLL_INTERVAL_USEC 200

struct weft_collnet_listen {
	LIST_ENTRY(weft_collnet_listen) link;
	const struct weft_collnet_host_ops *host;
	const void *owner;
	/* The scope owns net_listen and the half-made connections. It is NULL after the connect. */
	struct weft_scope *scope;
	struct weft_listen *net_listen;
	int device;
	int timeout; /* seconds */
};

static pthread_mutex_t listens_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, weft_collnet_listen) listens;

static void destroy(struct weft_collnet_listen *listen)
{
	listen->host->scope_close(listen->scope);
	free(listen);
}

int weft_collnet_listen_open(const struct weft_collnet_host_ops *host, const void *owner,
			     enum weft_view view, int device, void *handle,
			     struct weft_collnet_listen **out)
{
	struct weft_collnet_listen *listen = calloc(1, sizeof(*listen));
	int err;

	if (!listen)
		return weft_fail(ENOMEM, "CollNet: cannot allocate a listen");
	listen->host = host;
	err = host->scope_open(view, -1, &listen->scope);
	if (!err)
		err = host->listen_open(listen->scope, device, handle, &listen->net_listen);
	if (err) {
		destroy(listen);
		return err;
	}
	listen->owner = owner;
	listen->device = device;
	listen->timeout = host->device_get(view, device)->tcp_rails[0]->config->connect_timeout;
	pthread_mutex_lock(&listens_lock);
	LIST_INSERT_HEAD(&listens, listen, link);
	pthread_mutex_unlock(&listens_lock);
	*out = listen;
	return 0;
}

/* Advance whichever of the two connections is not made yet. A failure outranks -EAGAIN. */
static int connect_and_accept(struct weft_collnet_listen *listen, const void *next_handle,
			      struct weft_conn **from_prev, struct weft_conn **to_next)
{
	int connect_err = 0, accept_err = 0;

	if (!*to_next)
		connect_err = listen->host->conn_connect(listen->scope, listen->device, -1,
							 next_handle, to_next);
	if (!*from_prev)
		accept_err = listen->host->listen_accept(listen->net_listen, from_prev);
	if (connect_err && connect_err != -EAGAIN)
		return connect_err;
	return accept_err ? accept_err : connect_err;
}

int weft_collnet_listen_connect(struct weft_collnet_listen *listen, void *const *handles, int ranks,
				int rank, struct weft_collnet_ring **out)
{
	uint64_t deadline = weft_now() + (uint64_t)listen->timeout * WEFT_SEC;
	const struct weft_collnet_host_ops *host = listen->host;
	struct weft_conn *from_prev = NULL, *to_next = NULL;
	int prev, next, err;

	if (rank < 0 || rank >= ranks)
		return weft_refuse(EINVAL, "CollNet: there is no rank %d among %d", rank, ranks);
	if (!listen->scope)
		return weft_refuse(EINVAL, "CollNet: a listen serves one connect; listen again");
	prev = (rank + ranks - 1) % ranks;
	next = (rank + 1) % ranks;
	for (;;) {
		err = connect_and_accept(listen, handles[next], &from_prev, &to_next);
		if (err != -EAGAIN || weft_now() >= deadline)
			break;
		usleep(POLL_INTERVAL_USEC);
	}
	host->scope_close(listen->scope);
	listen->scope = NULL;
	if (!err)
		return weft_collnet_ring_open(host, from_prev, to_next, ranks, rank, out);
	if (err == -EAGAIN)
		err = weft_refuse(
			ENOTCONN,
			"CollNet: rank %d has waited %d s for rank %d; look at that rank's "
			"log, or raise WEFT_CONNECT_TIMEOUT",
			rank, listen->timeout, from_prev ? next : prev);
	if (to_next)
		host->conn_close(to_next);
	if (from_prev)
		host->conn_close(from_prev);
	return err;
}

void weft_collnet_listen_close(struct weft_collnet_listen *listen)
{
	pthread_mutex_lock(&listens_lock);
	LIST_REMOVE(listen, link);
	pthread_mutex_unlock(&listens_lock);
	destroy(listen);
}

void weft_collnet_listen_close_owned(const void *owner)
{
	struct weft_collnet_listen *next;

	pthread_mutex_lock(&listens_lock);
	for (struct weft_collnet_listen *listen = LIST_FIRST(&listens); listen; listen = next) {
		next = LIST_NEXT(listen, link);
		if (listen->owner == owner) {
			LIST_REMOVE(listen, link);
			destroy(listen);
		}
	}
	pthread_mutex_unlock(&listens_lock);
}
