/*
 * Listen, accept and connect. The service thread makes each connection; these calls start that and
 * collect the result. The scope holds the connections that have not been collected.
 */
#include <stdlib.h>
#include <string.h>

#include "base/fork.h"
#include "base/text.h"
#include "net/api/holder.h"
#include "net/cm/cm.h"
#include "net/sock/local.h"

/* An entry of a scope: a listen, or a connect that has so far returned -EAGAIN. */
struct weft_listen {
	TAILQ_ENTRY(weft_listen) link;
	struct weft_scope *scope;
	struct weft_conn *conn; /* It is NULL once it is collected or reclaimed. */
	/* A connect is found by its handle's address and secret, so nothing is written there. */
	const void *handle;
	struct weft_secret secret;
	/* A reclaimed connect keeps its error and warning for a while, in case NCCL asks. */
	int err;
	char *warning;
	uint64_t kept_until;
};

TAILQ_HEAD(entry_list, weft_listen);

struct weft_scope {
	uint64_t serial; /* Its connections know it by this, since they may outlast it. */
	enum weft_view view;
	int traffic_class;
	struct entry_list listens, connects, reclaimed;
};

/* Guards the lists of every scope, and each connection's scope_entry. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

WEFT_IN_FORKED_CHILD(reset_lock)
{
	pthread_mutex_init(&lock, NULL);
}

int weft_scope_open(enum weft_view view, int traffic_class, struct weft_scope **out)
{
	static _Atomic uint64_t serials;
	struct weft_scope *scope = calloc(1, sizeof(*scope));

	if (!scope)
		return weft_fail(ENOMEM, "cannot allocate a context");
	TAILQ_INIT(&scope->listens);
	TAILQ_INIT(&scope->connects);
	TAILQ_INIT(&scope->reclaimed);
	scope->serial = ++serials;
	scope->view = view;
	scope->traffic_class = traffic_class;
	*out = scope;
	return 0;
}

static void free_entry(struct weft_listen *entry)
{
	if (entry->conn)
		weft_conn_close(entry->conn);
	free(entry->warning);
	free(entry);
}

static void free_entries(struct entry_list *list)
{
	struct weft_listen *next;

	for (struct weft_listen *entry = TAILQ_FIRST(list); entry; entry = next) {
		next = TAILQ_NEXT(entry, link);
		free_entry(entry);
	}
}

void weft_scope_close(struct weft_scope *scope)
{
	struct weft_listen *entry;

	if (!scope)
		return;
	pthread_mutex_lock(&lock);
	TAILQ_FOREACH(entry, &scope->connects, link)
		entry->conn->cm->scope_entry = NULL;
	pthread_mutex_unlock(&lock);
	free_entries(&scope->listens);
	free_entries(&scope->connects);
	free_entries(&scope->reclaimed);
	free(scope);
}

uint64_t weft_scope_serial(const struct weft_scope *scope)
{
	return scope->serial;
}

int weft_scope_drain(struct weft_scope *scope, char text[WEFT_LINE_BYTES])
{
	return weft_linger_drain(scope->serial, text);
}

void weft_scope_abandon(struct weft_scope *scope)
{
	weft_linger_abandon(scope->serial);
}

static void add_entry(struct entry_list *list, struct weft_listen *entry)
{
	pthread_mutex_lock(&lock);
	TAILQ_INSERT_TAIL(list, entry, link);
	if (entry->conn->sender)
		entry->conn->cm->scope_entry = entry;
	pthread_mutex_unlock(&lock);
}

static void forget_old_errors(struct weft_scope *scope, uint64_t now)
{
	struct weft_listen *next;

	for (struct weft_listen *entry = TAILQ_FIRST(&scope->reclaimed);
	     entry && entry->kept_until <= now; entry = next) {
		next = TAILQ_NEXT(entry, link);
		TAILQ_REMOVE(&scope->reclaimed, entry, link);
		free_entry(entry);
	}
}

/*
 * Close a failed connection that connect has not asked about, and keep its error in case it does.
 * During a call of connect the connection has no scope_entry, and is left alone.
 */
static void reclaim(struct weft_conn *conn)
{
	char warning[WEFT_LINE_BYTES] = "";
	struct weft_listen *entry;
	uint64_t now = weft_now();

	weft_conn_describe(conn, warning, sizeof(warning));
	weft_text_append(warning, sizeof(warning), "%s", conn->end.text);
	pthread_mutex_lock(&lock);
	entry = conn->cm->scope_entry;
	if (entry) {
		forget_old_errors(entry->scope, now);
		TAILQ_REMOVE(&entry->scope->connects, entry, link);
		TAILQ_INSERT_TAIL(&entry->scope->reclaimed, entry, link);
		conn->cm->scope_entry = NULL;
		entry->conn = NULL;
		entry->err = conn->end.err;
		entry->warning = strdup(warning);
		entry->kept_until =
			now + (uint64_t)weft_conn_config(conn)->retry_timeout * WEFT_SEC;
	}
	pthread_mutex_unlock(&lock);
	if (entry)
		weft_conn_close(conn);
}

static const struct weft_scope_ops scope_ops = { .reclaim = reclaim };

/* Start the sending end for a handle, or with NULL a receiving end. */
static int start(struct weft_scope *scope, const struct weft_device *device, int traffic_class,
		 const struct weft_handle *handle, struct weft_listen **out)
{
	struct weft_listen *entry = calloc(1, sizeof(*entry));
	int err;

	if (!entry)
		return weft_fail(ENOMEM, "%s: cannot allocate a connection", device->name);
	entry->scope = scope;
	err = weft_conn_create(device, handle != NULL, &entry->conn);
	if (!err)
		entry->conn->cm->scope = scope->serial;
	if (!err && handle) {
		entry->conn->cm->traffic_class =
			traffic_class < 0 ? scope->traffic_class : traffic_class;
		entry->conn->peer.secret = handle->secret;
		entry->conn->peer.handshake.addrs = handle->addrs;
	}
	if (!err)
		err = weft_cm_start(entry->conn, &scope_ops);
	if (err)
		free(entry);
	else
		*out = entry;
	return err;
}

static int collect(struct weft_listen *entry, struct weft_conn **out)
{
	int err;

	if (entry->err)
		return weft_refuse(-entry->err, "%s",
				   entry->warning ? entry->warning : "cannot connect");
	err = entry->conn ? weft_conn_hand_over(entry->conn) : -EAGAIN;
	if (err)
		return err;
	*out = entry->conn;
	entry->conn = NULL;
	return 0;
}

int weft_listen_open(struct weft_scope *scope, int device, void *handle, struct weft_listen **out)
{
	const struct weft_device *found = weft_device_get(scope->view, device);
	struct weft_handle own;
	int err = found ? start(scope, found, -1, NULL, out) : -EINVAL;

	if (err)
		return err;
	own.secret = (*out)->conn->cm->acceptor.secret;
	weft_local_list(found, &own.addrs);
	weft_handle_pack(&own, handle);
	add_entry(&scope->listens, *out);
	return 0;
}

int weft_listen_accept(struct weft_listen *listen, struct weft_conn **out)
{
	int err = collect(listen, out), listener_err = err == -EAGAIN ? weft_listener_check() : 0;

	return listener_err ? listener_err : err;
}

void weft_listen_close(struct weft_listen *listen)
{
	pthread_mutex_lock(&lock);
	TAILQ_REMOVE(&listen->scope->listens, listen, link);
	pthread_mutex_unlock(&lock);
	free_entry(listen);
}

/* NCCL retries its connects in rotation, and each goes back at the tail, so the first matches. */
static struct weft_listen *take_from(struct entry_list *list, const void *handle,
				     const struct weft_secret *secret)
{
	struct weft_listen *entry;

	TAILQ_FOREACH(entry, list, link)
		if (entry->handle == handle && !memcmp(&entry->secret, secret, sizeof(*secret)))
			break;
	if (entry)
		TAILQ_REMOVE(list, entry, link);
	return entry;
}

static struct weft_listen *take_connect(struct weft_scope *scope, const void *handle,
					const struct weft_secret *secret)
{
	struct weft_listen *entry;

	pthread_mutex_lock(&lock);
	entry = take_from(&scope->connects, handle, secret);
	if (entry)
		entry->conn->cm->scope_entry = NULL;
	else
		entry = take_from(&scope->reclaimed, handle, secret);
	pthread_mutex_unlock(&lock);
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
	started = entry != NULL;
	if (!started)
		err = start(scope, found, traffic_class, &parsed, &entry);
	if (err)
		return err;
	entry->handle = handle;
	entry->secret = parsed.secret;
	err = started ? collect(entry, out) : -EAGAIN;
	if (err == -EAGAIN)
		add_entry(&scope->connects, entry);
	else
		free_entry(entry);
	return err;
}
