/* The sending end of set-up: offer lanes in a HELLO, and finish when the WELCOME comes. */
#include <stdlib.h>
#include <string.h>

#include "net/scope.h"

/* A half-made connection. It is found by its handle, which we therefore never write to. */
struct weft_pending {
	TAILQ_ENTRY(weft_pending) link;
	const void *handle;
	struct weft_conn *conn;
	struct weft_dial *dial;
};

static void free_pending(struct weft_pending *pending)
{
	if (pending->dial)
		weft_dial_end(pending->dial);
	if (pending->conn)
		weft_conn_destroy(pending->conn);
	free(pending);
}

void weft_pending_drop_all(struct weft_scope *scope)
{
	struct weft_pending *next;

	for (struct weft_pending *pending = TAILQ_FIRST(&scope->pendings); pending;
	     pending = next) {
		next = TAILQ_NEXT(pending, link);
		free_pending(pending);
	}
	TAILQ_INIT(&scope->pendings);
}

/* NCCL retries in rotation and each goes back at the tail, so the first is usually the one. */
static struct weft_pending *take_pending(struct weft_scope *scope, const void *handle,
					 const struct weft_secret *secret)
{
	struct weft_pending *pending;

	pthread_mutex_lock(&scope->lock);
	TAILQ_FOREACH(pending, &scope->pendings, link)
		if (pending->handle == handle &&
		    !memcmp(&pending->conn->joins.secret, secret, sizeof(*secret)))
			break;
	if (pending)
		TAILQ_REMOVE(&scope->pendings, pending, link);
	pthread_mutex_unlock(&scope->lock);
	return pending;
}

static int start(struct weft_pending *pending, const struct weft_device *device,
		 const struct weft_handle *handle)
{
	struct weft_greeting hello;
	int err = weft_conn_create(device, true, &handle->secret, &pending->conn);

	weft_greeting_init(&hello, WEFT_HELLO, &handle->secret, device);
	if (device->rails[0]->transport->places)
		hello.offer_count = (uint32_t)device->rail_count;
	for (unsigned i = 0; i < hello.offer_count && !err; i++)
		err = weft_conn_open_placed(pending->conn, i + 1, i, &hello.offers[i]);
	if (err)
		return err;
	return weft_dial_start(device->home, handle->doors, handle->door_count, &hello, NULL,
			       &pending->dial);
}

static int take_up_answer(struct weft_conn *conn, const struct weft_greeting *answer)
{
	if (answer->kind == WEFT_UNFIT)
		return weft_refuse(ENOTCONN,
				   "%s could not take a connection from %s: its log says why. "
				   "Compare `weft info` and WEFT_TRANSPORTS on both hosts",
				   conn->peer, conn->device->name);
	if (!answer->offer_count) {
		weft_conn_drop_lanes(conn, 1);
		return weft_conn_use_tcp(conn, answer);
	}
	if (answer->offer_count != conn->path_count - 1)
		return weft_refuse(ENOTCONN, "%s broke the protocol: it answered %u offers of %u",
				   conn->peer, answer->offer_count, conn->path_count - 1);
	return weft_conn_aim(conn, answer);
}

static int finish(struct weft_conn *conn, struct weft_dial *dial)
{
	char why[WEFT_WHY_BYTES];
	struct weft_caller answer;
	int err = weft_dial_result(dial, &answer, why);

	if (err == -EAGAIN)
		return err;
	if (err)
		return weft_refuse(-err, "cannot connect from %s: %s", conn->device->home->name,
				   why);
	weft_conn_meet(conn, &answer);
	err = weft_conn_open_socket(conn, 0, answer.fd);
	if (!err)
		err = take_up_answer(conn, &answer.greeting);
	if (err)
		return err;
	conn->ready = true;
	weft_conn_tell(conn->paths, &(struct weft_note){ .kind = WEFT_READY }, 1);
	weft_info(WEFT_LOG_NET, "sending to %s over %s %s", conn->peer,
		  conn->lead->lane->transport->name, conn->device->name);
	return weft_conn_start_care(conn);
}

int weft_conn_connect(struct weft_scope *scope, int device, const void *handle,
		      struct weft_conn **out)
{
	const struct weft_device *found = weft_device_get(device);
	struct weft_pending *pending;
	struct weft_handle parsed;
	int err = found ? weft_handle_parse(&parsed, handle) : -EINVAL;

	if (err)
		return err;
	pending = take_pending(scope, handle, &parsed.secret);
	if (!pending) {
		pending = calloc(1, sizeof(*pending));
		if (!pending)
			return weft_fail(ENOMEM, "%s: cannot allocate a connection", found->name);
		pending->handle = handle;
		err = start(pending, found, &parsed);
	}
	if (!err)
		err = finish(pending->conn, pending->dial);
	if (err == -EAGAIN) {
		pthread_mutex_lock(&scope->lock);
		TAILQ_INSERT_TAIL(&scope->pendings, pending, link);
		pthread_mutex_unlock(&scope->lock);
		return err;
	}
	if (!err) {
		*out = pending->conn;
		pending->conn = NULL;
	}
	free_pending(pending);
	return err;
}
