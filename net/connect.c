/* The sending end of set-up: offer lanes in a HELLO, and finish when the WELCOME comes. */
#include <stdlib.h>
#include <string.h>

#include "net/scope.h"

/* A half-made connection. It is found by its handle, which we therefore never write to. */
struct weft_pending {
	TAILQ_ENTRY(weft_pending) link;
	const void *handle;
	struct weft_conn *conn;
	struct weft_dial *dial; /* until the answer has come */
	struct weft_caller answer;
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

/* A lane for each rail of the wider end, times what the rails ask for. */
static unsigned lanes_to_offer(const struct weft_device *device, const struct weft_handle *handle)
{
	unsigned rails = WEFT_MAX((unsigned)device->rail_count, handle->rails), each = 0;

	for (int i = 0; i < device->rail_count; i++)
		each = WEFT_MAX(each, (unsigned)device->rails[i]->lanes);
	return rails * WEFT_MIN(each, (WEFT_MAX_LANES - 1) / rails);
}

static int start(struct weft_pending *pending, const struct weft_device *device, int traffic_class,
		 const struct weft_handle *handle)
{
	int err = weft_conn_create(device, true, &handle->secret, &pending->conn);
	struct weft_conn *conn = pending->conn;
	struct weft_greeting hello;

	if (err)
		return err;
	conn->traffic_class = traffic_class;
	weft_greeting_init(&hello, WEFT_HELLO, &handle->secret, device);
	hello.offer_count = (uint16_t)lanes_to_offer(device, handle);
	for (unsigned i = 0; i < hello.offer_count; i++) {
		struct weft_offer *offer = &hello.offers[i];

		offer->rail = i % (unsigned)device->rail_count;
		err = weft_conn_open_placed(conn, i + 1, offer->rail);
		if (err)
			return err;
		conn->paths[i + 1].lane->transport->describe(conn->paths[i + 1].lane,
							     &offer->endpoint);
	}
	return weft_dial_start(&(struct weft_route){ device->home, false, handle->doors }, &hello,
			       NULL, &pending->dial);
}

/* Drop the lanes that the peer does not want. */
static int take_up_answer(struct weft_conn *conn, const struct weft_greeting *answer)
{
	bool tcp = answer->carrier == WEFT_TCP;

	if (answer->kind == WEFT_UNFIT)
		return weft_refuse(ENOTCONN,
				   "%s could not take a connection from %s: its log says why. "
				   "Compare `weft info` and WEFT_TRANSPORTS on both hosts",
				   conn->peer, conn->device->name);
	if (!tcp && answer->offer_count != conn->path_count - 1)
		return weft_refuse(ENOTCONN, "%s broke the protocol: it answered %u offers of %u",
				   conn->peer, answer->offer_count, conn->path_count - 1);
	for (unsigned i = 1; i < conn->path_count; i++)
		if (tcp || answer->offers[i - 1].declined)
			weft_path_drop(&conn->paths[i]);
	if (!tcp)
		return 0;
	conn->path_count = 1;
	conn->peer_rails = WEFT_MAX(answer->offer_count, 1u);
	for (unsigned i = 0; i < answer->offer_count; i++)
		conn->peer_doors[i] = answer->offers[i].doors;
	conn->paced = conn->peer_rails > 1 || conn->device->rail_count > 1;
	return weft_conn_use_tcp(conn, answer, answer->bulk_lanes);
}

static int hear_answer(struct weft_pending *pending)
{
	struct weft_conn *conn = pending->conn;
	char why[WEFT_WHY_BYTES];
	int err = weft_dial_result(pending->dial, &pending->answer, why);

	if (err == -EAGAIN)
		return err;
	if (err)
		return weft_refuse(-err, "cannot connect from %s: %s", conn->device->home->name,
				   why);
	weft_dial_end(pending->dial);
	pending->dial = NULL;
	weft_conn_meet(conn, &pending->answer);
	err = weft_conn_open_socket(conn, 0, &pending->answer);
	return err ? err : take_up_answer(conn, &pending->answer.greeting);
}

static int finish(struct weft_pending *pending)
{
	struct weft_conn *conn = pending->conn;
	int err = pending->dial ? hear_answer(pending) : 0;

	if (!err && pending->answer.greeting.carrier != WEFT_TCP)
		err = weft_conn_aim(conn, &pending->answer.greeting);
	if (err)
		return err;
	conn->ready = true;
	weft_conn_tell(conn->paths, &(struct weft_note){ .kind = WEFT_READY }, 1);
	weft_info(WEFT_LOG_NET, "sending to %s over %s %s", conn->peer,
		  conn->lead->lane->transport->name, conn->device->name);
	return weft_conn_start_care(conn);
}

int weft_conn_connect(struct weft_scope *scope, int device, int traffic_class, const void *handle,
		      struct weft_conn **out)
{
	const struct weft_device *found = weft_device_get(scope->view, device);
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
		err = start(pending, found,
			    traffic_class < 0 ? scope->traffic_class : traffic_class, &parsed);
	}
	if (!err)
		err = finish(pending);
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
