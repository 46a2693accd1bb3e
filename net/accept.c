/* The receiving end of set-up: a listen waits for one HELLO, and accept answers it. */
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "base/socket.h"
#include "net/scope.h"

struct weft_listen {
	struct weft_expected expected;
	struct weft_scope *scope;
	LIST_ENTRY(weft_listen) link;
	const struct weft_device *device;
	_Atomic enum {
		WAITING,
		CALLED,
		ANSWERED
	} state;
	struct weft_caller caller;
	struct weft_conn *conn; /* once ANSWERED, until its lanes are connected */
};

static bool greet(struct weft_expected *expected, const struct weft_caller *caller)
{
	struct weft_listen *listen = WEFT_OWNER(expected, struct weft_listen, expected);

	if (atomic_load(&listen->state) != WAITING)
		return false;
	listen->caller = *caller;
	atomic_store(&listen->state, CALLED);
	return true;
}

int weft_listen_open(struct weft_scope *scope, int device, void *handle, struct weft_listen **out)
{
	const struct weft_device *found = weft_device_get(scope->view, device);
	struct weft_listen *listen;
	struct weft_handle made;
	int err;

	if (!found)
		return -EINVAL;
	memset(&made, 0, sizeof(made));
	made.stamp = WEFT_STAMP;
	made.rails = (uint32_t)found->rail_count;
	if (getrandom(&made.secret, sizeof(made.secret), 0) != sizeof(made.secret))
		return weft_fail(errno, "cannot draw a secret for a handle");
	err = weft_door_list(found->home, &made.doors);
	if (err)
		return err;
	listen = calloc(1, sizeof(*listen));
	if (!listen)
		return weft_fail(ENOMEM, "%s: cannot allocate a listen", found->name);
	listen->expected = (struct weft_expected){ made.secret, WEFT_HELLO, greet };
	listen->scope = scope;
	listen->device = found;
	err = weft_door_expect(&listen->expected);
	if (err) {
		free(listen);
		return err;
	}
	pthread_mutex_lock(&scope->lock);
	LIST_INSERT_HEAD(&scope->listens, listen, link);
	pthread_mutex_unlock(&scope->lock);
	memset(handle, 0, WEFT_HANDLE_BYTES);
	memcpy(handle, &made, sizeof(made));
	*out = listen;
	return 0;
}

void weft_listen_close(struct weft_listen *listen)
{
	weft_door_forget(&listen->expected);
	if (atomic_load(&listen->state) == CALLED)
		weft_socket_close(listen->caller.fd);
	if (listen->conn)
		weft_conn_close(listen->conn);
	pthread_mutex_lock(&listen->scope->lock);
	LIST_REMOVE(listen, link);
	pthread_mutex_unlock(&listen->scope->lock);
	free(listen);
}

/* A fused TCP device lists its doors, and a fused end gets as many bulk lanes on each rail. */
static int answer_with_tcp(struct weft_conn *conn, const struct weft_greeting *hello,
			   struct weft_greeting *answer)
{
	unsigned own = answer->carrier == WEFT_TCP ? answer->rails : 1;
	unsigned rails = WEFT_MAX(own, hello->carrier == WEFT_TCP ? hello->rails : 1u);
	unsigned lanes = WEFT_MIN(answer->bulk_lanes, hello->bulk_lanes);
	int err = 0;

	if (rails > 1)
		lanes = rails * WEFT_MIN(WEFT_DIV_UP(WEFT_MAX(lanes, 1), rails),
					 (WEFT_MAX_LANES - 1) / rails);
	answer->carrier = WEFT_TCP;
	answer->bulk_lanes = (uint8_t)lanes;
	for (unsigned i = 0; own > 1 && i < own && !err; i++)
		err = weft_door_list(conn->device->rails[i],
				     &answer->offers[answer->offer_count++].doors);
	return err ? err : weft_conn_use_tcp(conn, hello, lanes);
}

/* The rail most likely to reach the offer and, among equals, the one with the fewest lanes. */
static enum weft_affinity best_rail(const struct weft_device *device,
				    const struct weft_offer *offer, const unsigned *lanes,
				    uint32_t *best)
{
	enum weft_affinity most = WEFT_UNREACHABLE;

	*best = 0;
	for (uint32_t i = 0; i < (uint32_t)device->rail_count; i++) {
		struct weft_rail *rail = device->rails[i];
		enum weft_affinity affinity = rail->transport->affinity(rail, &offer->endpoint);

		if (affinity > most || (affinity == most && lanes[i] < lanes[*best])) {
			most = affinity;
			*best = i;
		}
	}
	return most;
}

/*
 * Give each offer a rail, surest first. A less sure one is taken only to put an idle rail to work:
 * where each rail is a network of its own, it would lead nowhere. If none is any good the first is
 * taken, so that connecting it says why.
 */
static void pair_offers(const struct weft_device *device, const struct weft_greeting *hello,
			struct weft_greeting *answer)
{
	unsigned lanes[WEFT_MAX_RAILS] = { 0 }, taken = 0;

	answer->offer_count = hello->offer_count;
	for (unsigned i = 0; i < hello->offer_count; i++)
		answer->offers[i].declined = true;
	for (enum weft_affinity level = WEFT_SAME_SUBNET; level >= WEFT_ROUTED; level--) {
		bool only_idle = taken > 0;

		for (unsigned i = 0; i < hello->offer_count; i++) {
			struct weft_offer *own = &answer->offers[i];

			if (!own->declined ||
			    best_rail(device, &hello->offers[i], lanes, &own->rail) != level ||
			    (only_idle && lanes[own->rail]))
				continue;
			own->declined = false;
			lanes[own->rail]++;
			taken++;
		}
	}
	answer->offers[0].declined &= taken > 0;
}

/* -EAGAIN if the answer is good, but the lanes need more calls of weft_conn_aim(). */
static int answer_with_lanes(struct weft_conn *conn, const struct weft_greeting *hello,
			     struct weft_greeting *answer)
{
	int err = 0;

	pair_offers(conn->device, hello, answer);
	for (unsigned i = 0; i < answer->offer_count && !err; i++)
		if (!answer->offers[i].declined)
			err = weft_conn_open_placed(conn, i + 1, answer->offers[i].rail);
	if (!err)
		err = weft_flusher_open(conn);
	if (!err)
		err = weft_conn_aim(conn, hello);
	for (unsigned i = 0; i < answer->offer_count; i++) {
		struct weft_lane *lane = conn->paths[i + 1].lane;

		if (lane)
			lane->transport->describe(lane, &answer->offers[i].endpoint);
	}
	return err;
}

static int answer_hello(struct weft_listen *listen)
{
	const struct weft_caller *caller = &listen->caller;
	const struct weft_greeting *hello = &caller->greeting;
	struct weft_greeting answer;
	struct weft_conn *conn;
	int err = weft_conn_create(listen->device, false, &listen->expected.secret, &conn);

	if (err)
		return err;
	atomic_store(&listen->state, ANSWERED);
	weft_conn_meet(conn, caller);
	weft_greeting_init(&answer, WEFT_WELCOME, &listen->expected.secret, listen->device);
	err = weft_conn_open_socket(conn, 0, caller);
	if (err)
		goto destroy;
	if (answer.carrier != WEFT_TCP && answer.carrier == hello->carrier && hello->offer_count)
		err = answer_with_lanes(conn, hello, &answer);
	else
		err = answer_with_tcp(conn, hello, &answer);
	if (!err || err == -EAGAIN)
		err = weft_conn_start_care(conn);
	if (err) {
		answer.kind = WEFT_UNFIT;
		answer.offer_count = 0;
	}
	/*
	 * Nothing else writes to the socket before the peer is READY. If the peer has gone, the
	 * home lane says so.
	 */
	weft_greeting_send(caller->fd, &answer);
	if (err)
		goto destroy;
	listen->conn = conn;
	return 0;
destroy:
	weft_conn_destroy(conn);
	return err;
}

int weft_listen_accept(struct weft_listen *listen, struct weft_conn **out)
{
	int err = atomic_load(&listen->state) == CALLED ? answer_hello(listen) : 0;
	struct weft_conn *conn = listen->conn;

	if (!conn)
		return err ? err : -EAGAIN;
	weft_conn_lock(conn);
	if (conn->placed && !conn->ready)
		err = conn->fault.err ? weft_conn_verdict(conn)
				      : weft_conn_aim(conn, &listen->caller.greeting);
	weft_conn_unlock(conn);
	if (err)
		return err;
	weft_info(WEFT_LOG_NET, "receiving from %s over %s %s", conn->peer,
		  conn->lead->lane->transport->name, conn->device->name);
	*out = conn;
	listen->conn = NULL;
	return 0;
}
