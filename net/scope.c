/*
 * Listen, accept and connect. The service thread makes each connection; these calls start that and
 * collect the result, and the scope keeps what has not been collected.
 */
#include <stdlib.h>
#include <string.h>

#include "net/conn.h"

/* A listen, or a connect that has said "not yet". */
struct weft_listen {
	TAILQ_ENTRY(weft_listen) link;
	struct weft_scope *scope;
	struct weft_conn *conn; /* NULL once collected */
	const void *handle;     /* by which a connect is found; we therefore never write to it */
};

TAILQ_HEAD(waiting, weft_listen);

struct weft_scope {
	enum weft_view view;
	int traffic_class;
	pthread_mutex_t lock; /* guards the lists; nothing is locked inside it */
	struct waiting listens, connects;
};

int weft_scope_open(enum weft_view view, int traffic_class, struct weft_scope **out)
{
	struct weft_scope *scope = calloc(1, sizeof(*scope));

	if (!scope)
		return weft_fail(ENOMEM, "cannot allocate a context");
	pthread_mutex_init(&scope->lock, NULL);
	TAILQ_INIT(&scope->listens);
	TAILQ_INIT(&scope->connects);
	scope->view = view;
	scope->traffic_class = traffic_class;
	*out = scope;
	return 0;
}

static void abandon(struct weft_listen *entry)
{
	if (entry->conn)
		weft_conn_close(entry->conn);
	free(entry);
}

static void abandon_all(struct waiting *list)
{
	struct weft_listen *next;

	for (struct weft_listen *entry = TAILQ_FIRST(list); entry; entry = next) {
		next = TAILQ_NEXT(entry, link);
		abandon(entry);
	}
}

void weft_scope_close(struct weft_scope *scope)
{
	if (!scope)
		return;
	abandon_all(&scope->listens);
	abandon_all(&scope->connects);
	pthread_mutex_destroy(&scope->lock);
	free(scope);
}

static void enlist(struct waiting *list, struct weft_listen *entry)
{
	pthread_mutex_lock(&entry->scope->lock);
	TAILQ_INSERT_TAIL(list, entry, link);
	pthread_mutex_unlock(&entry->scope->lock);
}

/* Start the sending end of a handle, or with NULL a receiving end. */
static int start(struct weft_scope *scope, const struct weft_device *device, int traffic_class,
		 const struct weft_handle *handle, struct weft_listen **out)
{
	struct weft_listen *entry = calloc(1, sizeof(*entry));
	int err;

	if (!entry)
		return weft_fail(ENOMEM, "%s: cannot allocate a connection", device->name);
	entry->scope = scope;
	err = weft_conn_create(device, handle != NULL, &entry->conn);
	if (!err && handle) {
		entry->conn->traffic_class =
			traffic_class < 0 ? scope->traffic_class : traffic_class;
		entry->conn->mending.peer_secret = handle->secret;
		entry->conn->mending.peer.doors = handle->doors;
	}
	if (!err)
		err = weft_conn_start_care(entry->conn);
	if (err)
		free(entry);
	else
		*out = entry;
	return err;
}

static int collect(struct weft_listen *entry, struct weft_conn **out)
{
	int err = entry->conn ? weft_conn_hand_over(entry->conn) : -EAGAIN;

	if (err)
		return err;
	*out = entry->conn;
	entry->conn = NULL;
	return 0;
}

int weft_listen_open(struct weft_scope *scope, int device, void *handle, struct weft_listen **out)
{
	const struct weft_device *found = weft_device_get(scope->view, device);
	const struct weft_mending *own;
	int err = found ? start(scope, found, -1, NULL, out) : -EINVAL;

	if (err)
		return err;
	own = &(*out)->conn->mending;
	weft_handle_pack(&(struct weft_handle){ own->expected.secret, own->doors }, handle);
	enlist(&scope->listens, *out);
	return 0;
}

int weft_listen_accept(struct weft_listen *listen, struct weft_conn **out)
{
	return collect(listen, out);
}

void weft_listen_close(struct weft_listen *listen)
{
	pthread_mutex_lock(&listen->scope->lock);
	TAILQ_REMOVE(&listen->scope->listens, listen, link);
	pthread_mutex_unlock(&listen->scope->lock);
	abandon(listen);
}

/* NCCL retries in rotation and each goes back at the tail, so the first is usually the one. */
static struct weft_listen *take_connect(struct weft_scope *scope, const void *handle,
					const struct weft_secret *secret)
{
	struct weft_listen *entry;

	pthread_mutex_lock(&scope->lock);
	TAILQ_FOREACH(entry, &scope->connects, link)
		if (entry->handle == handle &&
		    !memcmp(&entry->conn->mending.peer_secret, secret, sizeof(*secret)))
			break;
	if (entry)
		TAILQ_REMOVE(&scope->connects, entry, link);
	pthread_mutex_unlock(&scope->lock);
	return entry;
}

int weft_conn_connect(struct weft_scope *scope, int device, int traffic_class, const void *handle,
		      struct weft_conn **out)
{
	const struct weft_device *found = weft_device_get(scope->view, device);
	struct weft_listen *entry;
	struct weft_handle parsed;
	bool started;
	int err = found ? weft_handle_parse(&parsed, handle) : -EINVAL;

	if (err)
		return err;
	entry = take_connect(scope, handle, &parsed.secret);
	started = entry;
	if (!started && (err = start(scope, found, traffic_class, &parsed, &entry)))
		return err;
	entry->handle = handle;
	err = started ? collect(entry, out) : -EAGAIN;
	if (err == -EAGAIN)
		enlist(&scope->connects, entry);
	else
		abandon(entry);
	return err;
}
