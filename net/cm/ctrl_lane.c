#include "base/socket.h"
#include "base/text.h"
#include "net/cm/cm.h"
#include "net/cm/handshake.h"
#include "net/conn/tx.h"
#include "net/data/retransmit.h"
#include "net/data/stall.h"
#include "net/proto/close.h"
#include "net/proto/proto.h"
#include "net/sock/dial.h"
#include "net/sock/remote.h"

#define REDIAL_STAGGER_NS (20 * WEFT_MSEC)
#define SMALL_MTU                                                                                  \
	"full-size packets vanish, so smaller ones are used. Raise the MTU of the switches on "    \
	"the way"

static bool lane_works(const struct weft_lane *lane)
{
	return weft_lane_is_up(lane) && !lane->suspect;
}

/*
 * An exit closes the socket, or resets it if it has unread data. A firewall resets it too. After a
 * reset, any one-sided lane that is still acknowledged suggests that the peer is alive. All are
 * measured each time, so that their silences run side by side.
 */
static bool peer_adapter_answers(struct weft_conn *conn, uint64_t now)
{
	struct weft_lane *lane;
	bool answers = false;

	if (weft_ctrl_lane(conn)->hung_up)
		return false;
	WEFT_FOR_EACH_LANE(lane, conn, conn->up & WEFT_ONE_SIDED_LANES)
		answers |= weft_lane_measure_silence(lane, now) < WEFT_REFUSED_NS;
	return answers;
}

static void make_request(struct weft_conn *conn, struct weft_handshake *request)
{
	const struct weft_lane *lane = weft_ctrl_lane(conn);

	if (conn->sender) {
		weft_cm_make_request(conn,
				     conn->cm->ctrl_lane.purpose == WEFT_REPLACE_LANE
					     ? WEFT_HS_CONNECT
					     : WEFT_HS_TEST_ROUTE,
				     request);
		request->count = conn->tx->credits_received;
	} else {
		weft_cm_make_request(conn, WEFT_HS_PROBE, request);
		request->count = lane->suspect && !conn->cm->ctrl_lane.probe_answered;
		weft_text_copy(request->why, sizeof(request->why), lane->why);
	}
	request->epoch = lane->epoch;
}

static void start_dial(struct weft_conn *conn, enum weft_dial_purpose purpose, uint64_t now)
{
	struct weft_cm_ctrl_lane *state = &conn->cm->ctrl_lane;
	struct weft_lane *lane = weft_ctrl_lane(conn);
	struct weft_dial_args args = { .paths = { .device = conn->device,
						  .tcp_rail = WEFT_ANY_RAIL,
						  .peer_tcp_rail = WEFT_ANY_RAIL,
						  .addrs = conn->peer.handshake.addrs },
				       .peer_hung_up = lane->hung_up };
	struct weft_handshake request;

	state->purpose = purpose;
	/* A lane that has left one of several paths has no need of another interface. */
	args.stagger = weft_conn_knows_peer(conn) && !lane->history.left_path
			       ? REDIAL_STAGGER_NS
			       : weft_conn_stall_ns(conn) / 4;
	if (purpose == WEFT_FIND_BETTER_ROUTE) {
		args.paths.scope = WEFT_OWN_PATHS;
		args.full_segments = true;
	} else if (purpose == WEFT_FIND_OTHER_ROUTE) {
		args.shunned_peer = state->taken.peer;
		args.shunned_ifindex = state->ifindex;
		lane->history.keeps_corrupting = false;
	} else {
		args.paths.first = state->path;
		if (weft_conn_knows_peer(conn))
			args.hedges = lane->history.left_path ? WEFT_MANY_HEDGES : WEFT_FEW_HEDGES;
		if (peer_adapter_answers(conn, now))
			weft_remote_vouch(args.paths.addrs.process);
	}
	make_request(conn, &request);
	state->dialled_at = now;
	lane->setup.dial = weft_dial_start(&args, &request, &conn->cm->service.dial_done);
	if (!lane->setup.dial) {
		weft_backoff_on_failed_try(lane, now);
		weft_conn_wake_to_poll(conn, 0, now);
	}
}

/* The service thread may be sleeping on the socket, and must stop before that is closed. */
static void close_socket(struct weft_conn *conn)
{
	if (conn->wakeup.task.events)
		weft_task_watch(&conn->wakeup.task, -1, 0);
	weft_lane_reset(weft_ctrl_lane(conn));
}

static int replace_socket(struct weft_conn *conn, const struct weft_sock *sock)
{
	struct weft_lane *lane = weft_ctrl_lane(conn);

	weft_dial_end(&lane->setup.dial);
	if (lane->suspect)
		weft_backoff_on_loss(lane, weft_now());
	weft_lane_fence(lane);
	close_socket(conn);
	lane->hung_up = lane->ended_by_peer = false;
	conn->cm->ctrl_lane.refused_since = 0;
	conn->cm->ctrl_lane.same_host = weft_addr_same_ip(&sock->own_addr, &sock->peer_addr);
	conn->cm->service.requested_acks = false;
	weft_proto_on_new_ctrl_lane(conn);
	weft_conn_kick(conn);
	return weft_lane_open_socket(lane, sock);
}

/* A later PROBE goes first to the sender's listener at the address that this socket came from. */
int weft_ctrl_lane_take_incoming(struct weft_conn *conn, const struct weft_sock *sock)
{
	struct weft_path *path = &conn->cm->ctrl_lane.path;

	*path = (struct weft_path){ 0 };
	if (weft_listen_addrs_find(&sock->handshake.addrs, &sock->peer_addr)) {
		path->peer = sock->peer_addr;
		weft_addr_set_port(&path->peer, sock->handshake.addrs.port);
	}
	return replace_socket(conn, sock);
}

/* Give the lane up, for the reason in its `why` unless the next path needs smaller segments. */
static void leave_for(struct weft_conn *conn, const struct weft_path *path)
{
	struct weft_cm_ctrl_lane *state = &conn->cm->ctrl_lane;
	struct weft_lane *lane = weft_ctrl_lane(conn);

	if (path->mss && path->mss != state->taken.mss)
		weft_lane_set_why(lane, SMALL_MTU);
	state->path = *path;
	weft_lane_give_up(lane);
}

/*
 * A probe that comes by the lane's own route, while the lane is being acknowledged, was held up by
 * a pause that is now over. But large packets may vanish only on their way from the receiver, and
 * then only it finds that.
 */
void weft_ctrl_lane_on_probe(struct weft_conn *conn, const struct weft_sock *sock)
{
	const struct weft_handshake *probe = &sock->handshake;
	struct weft_lane *lane = weft_ctrl_lane(conn);
	struct weft_path path = conn->cm->ctrl_lane.path;

	if (probe->count && !probe->mss && weft_addr_same_ip(&sock->peer_addr, &lane->peer_addr) &&
	    lane->ep->ops->get_acks(lane->ep).age_ms * WEFT_MSEC < weft_conn_stall_ns(conn) / 2)
		return;
	if (probe->mss)
		path.mss = probe->mss;
	weft_lane_set_why(lane, "at the peer, %s", probe->why);
	leave_for(conn, &path);
}

/*
 * A route is better if it ends a detour, or if it passes full-size segments. Small segments may
 * have been chosen for what was only a moment's loss.
 */
static void on_route_tested(struct weft_conn *conn, const struct weft_sock *sock, uint64_t now)
{
	struct weft_cm_ctrl_lane *state = &conn->cm->ctrl_lane;
	struct weft_lane *lane = weft_ctrl_lane(conn);

	/* If it was a pause, the lane has resumed together with the dial. */
	if (state->purpose == WEFT_FIND_ANY_ROUTE) {
		weft_lane_measure_silence(lane, now);
		if (!lane->suspect)
			return;
	}
	if (state->purpose == WEFT_FIND_OTHER_ROUTE)
		weft_lane_set_why(lane, "checksums keep being wrong. " WEFT_CORRUPTION_ADVICE);
	if (state->purpose != WEFT_FIND_BETTER_ROUTE) {
		leave_for(conn, &sock->path);
	} else if (sock->detour || (sock->path.mss && !state->detour)) {
		weft_backoff_on_failed_try(lane, now);
	} else {
		state->path = sock->path;
		weft_lane_abandon(lane);
	}
}

/*
 * Worker lanes took the route of the old control lane, so they are replaced when that changes.
 * Those of a fused device have routes of their own, and are kept while it is on a detour.
 */
static void abandon_worker_lanes(struct weft_conn *conn)
{
	const struct weft_cm_ctrl_lane *state = &conn->cm->ctrl_lane;
	struct weft_lane *worker;

	if ((conn->agreed.fused_tcp && state->detour) ||
	    (weft_addr_same_ip(&state->path.peer, &state->taken.peer) &&
	     state->path.ifindex == state->taken.ifindex && state->path.mss == state->taken.mss))
		return;
	WEFT_FOR_EACH_LANE(worker, conn, conn->up & WEFT_WORKER_LANES)
		weft_lane_abandon(worker);
}

/* A CONNECT was accepted. first_failure says how the first address fared, if another answered. */
static void on_connected(struct weft_conn *conn, const struct weft_sock *sock,
			 const char *first_failure)
{
	struct weft_cm_ctrl_lane *state = &conn->cm->ctrl_lane;
	struct weft_lane *lane = weft_ctrl_lane(conn);
	bool first = conn->state == WEFT_CONN_HANDSHAKING;

	/* The count in the ACCEPT is the FENCE_ACK of the old socket. */
	if (!weft_tx_retire_checked(lane, sock->handshake.count))
		weft_conn_fail(conn, -ENOTCONN, "the peer broke the protocol (its count is wrong)");
	if (conn->end.err || (first && weft_cm_negotiate(conn, sock))) {
		weft_socket_close(sock->fd);
		return;
	}
	if (first || weft_now() - state->dialled_at > WEFT_PEER_SUSPENDED_NS)
		weft_deadline_restart(conn);
	state->path = sock->path;
	state->detour = sock->detour;
	if (replace_socket(conn, sock)) {
		weft_backoff_on_failed_try(lane, weft_now());
		return;
	}
	if (!state->detour && !state->path.mss)
		lane->history.has_worked = true;
	lane->history.stalled = false;
	if (first && state->detour)
		weft_lane_log_failure(lane,
				      *first_failure ? first_failure : "its own interface is down");
	if (state->path.mss && state->path.mss != state->taken.mss)
		weft_lane_log_failure(lane, SMALL_MTU);
	abandon_worker_lanes(conn);
	state->taken = sock->path;
	state->ifindex = sock->ifindex;
	weft_retransmit_ctrl_lane(conn);
}

/*
 * The dialler has seen the port refuse for long enough. The peer's adapter is believed instead, but
 * only until the retry deadline, since a child that was made without the handlers of fork() may be
 * what keeps the queue pair open. A peer that denies the connection may only have seen two dials in
 * the wrong order, so it is asked again.
 */
static void on_refused(struct weft_conn *conn, int err, const char *why, uint64_t now)
{
	struct weft_cm_ctrl_lane *state = &conn->cm->ctrl_lane;
	uint64_t limit = err == -ESTALE ? WEFT_REFUSED_NS : 0;

	if (!state->refused_since)
		state->refused_since = now;
	if (peer_adapter_answers(conn, now))
		limit = (uint64_t)weft_conn_config(conn)->retry_timeout * WEFT_SEC;
	if (now - state->refused_since < limit)
		return;
	weft_close_on_peer_exit(conn);
	weft_conn_fail(conn, -ENOTCONN, "the peer has exited; look at that rank's log first. %s",
		       why);
}

static void on_dial_failed(struct weft_conn *conn, int err, const char *why, uint64_t now)
{
	struct weft_cm_ctrl_lane *state = &conn->cm->ctrl_lane;
	struct weft_lane *lane = weft_ctrl_lane(conn);

	weft_backoff_on_failed_try(lane, now);
	if (lane_works(lane))
		return;
	weft_text_copy(lane->why, sizeof(lane->why), why);
	if (conn->state == WEFT_CONN_HANDSHAKING && err != -ENOTCONN)
		weft_conn_fail(conn, err == -EMFILE ? err : -ENOTCONN, "cannot connect from %s: %s",
			       conn->device->tcp_rails[0]->name, why);
	else if (err == -ECONNREFUSED || err == -ESTALE)
		on_refused(conn, err, why, now);
	else
		state->refused_since = 0;
}

static void fail_bad_handshake(struct weft_conn *conn)
{
	weft_conn_fail(conn, -ENOTCONN, "the peer broke the protocol (in its handshake)");
}

/* After an answer that makes no lane, wait a stall time. If no CONNECT comes, probe again. */
static void hold_off(struct weft_conn *conn, uint64_t now)
{
	struct weft_lane_history *history = &weft_ctrl_lane(conn)->history;

	history->failed_tries = 0;
	history->held_until = now + weft_conn_stall_ns(conn);
	conn->cm->ctrl_lane.probe_answered = true;
}

static void on_answer(struct weft_conn *conn, const struct weft_sock *sock, const char *why,
		      uint64_t now)
{
	int kind = sock->handshake.kind;

	if (kind == WEFT_HS_ACCEPT && conn->sender &&
	    conn->cm->ctrl_lane.purpose == WEFT_REPLACE_LANE) {
		on_connected(conn, sock, why);
		return;
	}
	weft_socket_close(sock->fd);
	conn->cm->ctrl_lane.refused_since = 0;
	if (kind == WEFT_HS_REJECT_TRANSPORT) {
		/* Negotiating fails here too, and says why. Otherwise the rejection was wrong. */
		if (conn->state != WEFT_CONN_HANDSHAKING || !weft_cm_negotiate(conn, sock))
			fail_bad_handshake(conn);
	} else if (kind == WEFT_HS_REJECT_CLOSED) {
		/* The lane's last acknowledgements may never come, so the counts must retire it. */
		weft_lane_fence(weft_ctrl_lane(conn));
		if (weft_close_on_info(conn, &sock->handshake.close_info))
			fail_bad_handshake(conn);
	} else if (conn->sender) {
		on_route_tested(conn, sock, now);
	} else {
		hold_off(conn, now);
	}
}

static void finish_dial(struct weft_conn *conn, uint64_t now)
{
	struct weft_lane *lane = weft_ctrl_lane(conn);
	char why[WEFT_WHY_BYTES];
	struct weft_sock sock;
	int err = weft_dial_result(lane->setup.dial, &sock, why);

	if (err == -EAGAIN)
		return;
	weft_dial_end(&lane->setup.dial);
	if (err)
		on_dial_failed(conn, err, why, now);
	else
		on_answer(conn, &sock, why, now);
}

/*
 * Data on one-sided lanes does not wait for the control lane. But without it a connection can
 * neither make lanes nor learn of an exit, so the first try is urgent, as are tries while refused.
 */
static bool is_urgent(const struct weft_conn *conn)
{
	const struct weft_lane *lane = &conn->lanes[WEFT_CTRL_LANE];
	const struct weft_cm_ctrl_lane *state = &conn->cm->ctrl_lane;

	if (lane_works(lane) || (state->probe_answered && !lane->history.failed_tries))
		return false;
	return !conn->cache.now_one_sided || !lane->history.failed_tries || state->refused_since;
}

static enum weft_dial_purpose purpose_now(struct weft_conn *conn)
{
	const struct weft_cm_ctrl_lane *state = &conn->cm->ctrl_lane;
	const struct weft_lane *lane = weft_ctrl_lane(conn);

	if (!lane_works(lane))
		return conn->sender && lane->suspect ? WEFT_FIND_ANY_ROUTE : WEFT_REPLACE_LANE;
	if (lane->history.keeps_corrupting ||
	    (lane->setup.dial && state->purpose == WEFT_FIND_OTHER_ROUTE))
		return WEFT_FIND_OTHER_ROUTE;
	return state->detour || state->path.mss ? WEFT_FIND_BETTER_ROUTE : WEFT_NO_DIAL;
}

void weft_ctrl_lane_step(struct weft_conn *conn, uint64_t now)
{
	struct weft_cm_ctrl_lane *state = &conn->cm->ctrl_lane;
	struct weft_lane *lane = weft_ctrl_lane(conn);
	enum weft_dial_purpose purpose;

	/* A dial is dropped if the lane has been lost meanwhile, or has come back by itself. */
	if (purpose_now(conn) != state->purpose)
		weft_dial_end(&lane->setup.dial);
	if (lane->setup.dial)
		finish_dial(conn, now);
	if (lane_works(lane))
		state->probe_answered = false;
	if (lane->state == WEFT_LANE_FENCED) {
		weft_dial_end(&lane->setup.dial);
		close_socket(conn);
		lane->history.failed_tries = 0;
		state->probe_answered = false;
	}
	purpose = purpose_now(conn);
	if (purpose && !lane->setup.dial && !conn->end.err &&
	    (purpose == WEFT_FIND_OTHER_ROUTE || weft_backoff_is_due(lane, is_urgent(conn), now)))
		start_dial(conn, purpose, now);
}
