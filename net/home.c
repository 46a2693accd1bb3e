/*
 * Making the home lane, at first and after each loss. The sender dials with HELLO. A receiver that
 * has lost it dials too, but only to KNOCK: that tells a sender which has noticed nothing, and a
 * refusal is the one way to know an exit from a reset.
 */
#include <string.h>

#include "base/socket.h"
#include "base/text.h"
#include "net/conn.h"

#define REDIAL_STAGGER_NS (20 * WEFT_MSEC)
#define REFUSED_NS (400 * WEFT_MSEC) /* a firewall may reject for less than this unharmed */

static bool same_door(const struct weft_listen_addr *a, const struct weft_listen_addr *b)
{
	return a->port == b->port && !memcmp(a->ip, b->ip, sizeof(a->ip));
}

/* The door that last worked comes first, unless the point is to get away from it. */
static void list_doors(const struct weft_mending *mending, struct weft_listen_addrs *doors)
{
	doors->count = 0;
	if (!mending->trying && mending->door.port)
		doors->at[doors->count++] = mending->door;
	for (uint32_t i = 0; i < mending->peer.doors.count && doors->count < WEFT_MAX_LISTEN_ADDRS;
	     i++) {
		const struct weft_listen_addr *door = &mending->peer.doors.at[i];

		if (mending->trying ? door->own : !same_door(door, &mending->door))
			doors->at[doors->count++] = *door;
	}
}

static void start_dial(struct weft_conn *conn, uint64_t now)
{
	struct weft_mending *mending = &conn->mending;
	struct weft_path *home = conn->paths;
	struct weft_route route = { .device = conn->device };
	struct weft_handshake greeting;

	mending->trying = weft_path_up(home);
	list_doors(mending, &route.doors);
	route.stagger = mending->met ? REDIAL_STAGGER_NS : weft_conn_stall_ns(conn) / 4;
	/* Where interfaces share a subnet, a silent one is left by taking them in turn. */
	if (!mending->trying) {
		route.net = mending->net + home->record.misses + home->record.stalled;
		route.mss = mending->mss;
	}
	route.pinned = route.net || conn->device->tcp_rails[0]->down || mending->trying;
	weft_conn_greeting(conn,
			   !conn->sender     ? WEFT_HS_PROBE
			   : mending->trying ? WEFT_HS_TEST_ROUTE
					     : WEFT_HS_CONNECT,
			   &greeting);
	greeting.epoch = home->epoch;
	if (conn->sender)
		greeting.count = weft_send_credits_heard(conn);
	else
		weft_text_copy(greeting.why, sizeof(greeting.why), home->why);
	mending->dialled_at = now;
	home->dial = weft_dial_start(&route, &greeting, &mending->bell);
	if (!home->dial) {
		weft_path_miss(home, now);
		weft_mend_poll(conn, 0, now);
	}
}

static void close_lane(struct weft_conn *conn)
{
	if (conn->task.events)
		weft_task_watch(&conn->task, -1, 0);
	weft_path_close(conn->paths);
	conn->paths[WEFT_CTRL_LANE].state = WEFT_IDLE;
}

int weft_home_replace(struct weft_conn *conn, const struct weft_caller *caller)
{
	struct weft_path *home = conn->paths;

	weft_dial_end(&home->dial);
	weft_path_fence(home);
	close_lane(conn);
	conn->mending.enclosed_len = 0;
	conn->mending.refused_since = 0;
	conn->mending.hung_up = false;
	conn->mending.asked_for_acks = false;
	weft_fence_retell(conn);
	weft_conn_stir(conn);
	return weft_path_open_socket(home, caller, caller->greeting.epoch);
}

static unsigned net_of(const struct weft_conn *conn, const struct weft_caller *answer)
{
	unsigned net = 0;

	while (conn->device->tcp_rails[net] != answer->rail)
		net++;
	return net;
}

static void remember_way(struct weft_conn *conn, const struct weft_caller *answer)
{
	conn->mending.door = answer->door;
	conn->mending.mss = answer->mss;
	conn->mending.net = net_of(conn, answer);
}

/* Our own interface is no better than another unless it is on the door's subnet. */
static bool is_detour(const struct weft_conn *conn, const struct weft_caller *answer)
{
	return !answer->door.own || ((int)net_of(conn, answer) >= conn->device->own_tcp_rails &&
				     weft_subnet_with(conn->device->tcp_rails[0], &answer->from));
}

/* Small segments may have been chosen for what was only a moment's loss. */
static void tried(struct weft_conn *conn, const struct weft_caller *answer, uint64_t now)
{
	if (is_detour(conn, answer) || (answer->mss && !conn->mending.detour)) {
		weft_path_miss(conn->paths, now);
		return;
	}
	remember_way(conn, answer);
	weft_path_leave(conn->paths);
}

static void resume(struct weft_conn *conn, const struct weft_caller *answer,
		   const char *passed_over)
{
	struct weft_mending *mending = &conn->mending;
	struct weft_path *home = conn->paths, *bulk;
	bool narrower = answer->mss != mending->mss, first = !mending->met;

	if (!weft_replay_tally(home, answer->greeting.count))
		weft_conn_fail(conn, -ENOTCONN, "the peer broke the protocol (its count is wrong)");
	if (conn->fault.err || (first && weft_conn_meet(conn, answer))) {
		weft_socket_close(answer->fd);
		return;
	}
	if (first || weft_now() - mending->dialled_at > WEFT_STOPPED_NS)
		mending->stranded = 0;
	remember_way(conn, answer);
	mending->detour = is_detour(conn, answer);
	if (weft_home_replace(conn, answer)) {
		weft_path_miss(home, weft_now());
		return;
	}
	home->record.proven |= !mending->detour && !mending->mss;
	home->record.stalled = false;
	if (first && mending->detour)
		weft_report_failure(home, *passed_over ? passed_over : "its own interface is down");
	if (narrower)
		weft_report_failure(home, "full-size packets vanish, so smaller ones are used. "
					  "Raise the MTU of the switches on the way");
	/* They shared its way, unless that is a fused device's, and so its fate. */
	WEFT_EACH_PATH(bulk, conn, conn->up & WEFT_WORKER_LANES)
		if (!mending->fused_tcp || !mending->detour)
			weft_path_leave(bulk);
	weft_replay_home(conn);
}

/*
 * A firewall resets a socket, and an exit mostly closes it. After a reset, a placing lane that is
 * still acknowledged speaks for the peer; but not for ever, as a forked child may be what holds it.
 */
static void refused(struct weft_conn *conn, const char *why, uint64_t now)
{
	struct weft_mending *mending = &conn->mending;
	uint64_t patience = REFUSED_NS;

	if (!mending->refused_since)
		mending->refused_since = now;
	if (conn->placed && !mending->hung_up &&
	    conn->lead->lane->ops->unacked_ns(conn->lead->lane, now) < REFUSED_NS)
		patience = (uint64_t)weft_conn_config(conn)->retry_timeout * WEFT_SEC;
	if (now - mending->refused_since >= patience)
		weft_conn_fail(conn, -ENOTCONN,
			       "the peer has exited; look at that rank's log first. %s", why);
}

static void failed(struct weft_conn *conn, int err, const char *why, uint64_t now)
{
	struct weft_mending *mending = &conn->mending;
	struct weft_path *home = conn->paths;

	weft_path_miss(home, now);
	if (mending->trying)
		return;
	weft_text_copy(home->why, sizeof(home->why), why);
	if (!mending->met && (err == -ECONNREFUSED || err == -EMFILE))
		weft_conn_fail(conn, err == -EMFILE ? err : -ENOTCONN, "cannot connect from %s: %s",
			       conn->device->tcp_rails[0]->name, why);
	else if (err == -ECONNREFUSED || (err == -ECONNRESET && mending->door.port))
		refused(conn, why, now);
	else
		mending->refused_since = 0;
}

static void answered(struct weft_conn *conn, const struct weft_caller *answer, const char *why,
		     uint64_t now)
{
	struct weft_mending *mending = &conn->mending;
	struct weft_path *home = conn->paths;
	int kind = answer->greeting.kind;

	if (kind == WEFT_HS_ACCEPT && conn->sender && !mending->trying) {
		resume(conn, answer, why);
		return;
	}
	weft_socket_close(answer->fd);
	mending->refused_since = 0;
	if (kind == WEFT_HS_REJECT_CLOSED) /* its last acknowledgements may never come */
		weft_path_fence(home);
	if (kind == WEFT_HS_REJECT_TRANSPORT && !mending->met && weft_conn_meet(conn, answer))
		return;
	if (kind == WEFT_HS_REJECT_TRANSPORT ||
	    (kind == WEFT_HS_REJECT_CLOSED &&
	     weft_conn_heard_ending(conn, &answer->greeting.ending))) {
		weft_conn_fail(conn, -ENOTCONN, "the peer broke the protocol (in its greeting)");
	} else if (kind == WEFT_HS_ACCEPT && conn->sender) {
		tried(conn, answer, now);
	} else {
		/* The sender knows now. If its HELLO does not come, knock again. */
		home->record.misses = 0;
		home->record.held_until = now + weft_conn_stall_ns(conn);
		mending->knocked = true;
	}
}

static void finish_dial(struct weft_conn *conn, uint64_t now)
{
	struct weft_path *home = conn->paths;
	char why[WEFT_WHY_BYTES];
	struct weft_caller answer;
	int err = weft_dial_result(home->dial, &answer, why);

	if (err == -EAGAIN)
		return;
	weft_dial_end(&home->dial);
	if (err)
		failed(conn, err, why, now);
	else
		answered(conn, &answer, why, now);
}

/* Without the home lane, an RDMA connection can neither mend itself nor know of an exit. */
static bool is_urgent(const struct weft_conn *conn)
{
	const struct weft_path *home = conn->paths;

	if (weft_path_up(home) || (conn->mending.knocked && !home->record.misses))
		return false;
	return !conn->placed || !home->record.misses || conn->mending.refused_since;
}

void weft_home_mend(struct weft_conn *conn, uint64_t now)
{
	struct weft_path *home = conn->paths;

	if (home->dial && weft_path_up(home) == conn->mending.trying)
		finish_dial(conn, now);
	if (home->state == WEFT_FENCED) {
		weft_dial_end(&home->dial);
		close_lane(conn);
		home->record.misses = 0;
		conn->mending.knocked = false;
	}
	if (!home->dial && !conn->fault.err &&
	    (!weft_path_up(home) || conn->mending.detour || conn->mending.mss) &&
	    weft_path_due(home, is_urgent(conn), now))
		start_dial(conn, now);
}
