#include "net/cm/round.h"

#include "net/cm/cm.h"
#include "net/cm/faults.h"
#include "net/cm/long_path.h"
#include "net/cm/one_sided_lane.h"
#include "net/conn/extra.h"
#include "net/data/stall.h"
#include "net/proto/proto.h"
#include "net/sock/local.h"

/* An endpoint is dead if its port has been down since it was made, even if the port is up again. */
static void fail_lanes_of_lost_ports(struct weft_conn *conn)
{
	struct weft_lane *lane;

	WEFT_FOR_EACH_LANE(lane, conn, conn->up | weft_conn_lanes_in(conn, WEFT_LANE_CONNECTING)) {
		if (!lane->ep)
			continue;
		if (lane->outages != lane->rail->outages)
			weft_lane_lose_path(
				lane, "%s %s", lane->rail->name,
				lane->rail->down
					? "went down. Check its cable and switch port"
					: "lost its link or its address. Check `ip monitor`");
		else if (!weft_lane_is_one_sided(lane) && !weft_local_has(&lane->own_addr))
			weft_lane_lose_path(lane,
					    "this host has lost its address %s. Check `ip monitor`",
					    weft_addr_format(&lane->own_addr).text);
	}
}

/* Whether a sender has a working credit lane, and no switch or fence is under way. */
static bool path_is_settled(const struct weft_conn *conn)
{
	return weft_conn_working_lanes(conn) & weft_lane_bit(conn->credits.lane) &&
	       !conn->credits.switching && !weft_conn_lanes_in(conn, WEFT_LANE_FENCED);
}

static void run_sender_steps(struct weft_conn *conn, uint64_t now)
{
	weft_multipath_step(conn, now);
	weft_long_path_step(conn);
	if (conn->agreed.has_one_sided)
		weft_select_lanes(conn, now);
	weft_conn_finish_dismissals(conn, now);
	weft_worker_lanes_step(conn, now);
	if (!path_is_settled(conn))
		return;
	weft_faults_trace(conn);
	weft_report_changes(conn);
	if (conn->state == WEFT_CONN_CONNECTING)
		weft_conn_set_state(conn, WEFT_CONN_ESTABLISHED);
}

/*
 * The service thread sleeps on the control socket, but one-sided lanes raise no event. So it polls
 * while an answer may come by one of those, or while a message could not be sent.
 */
static void poll_while_unsettled(struct weft_conn *conn, uint64_t now)
{
	bool awaits_answer = conn->sender && (conn->credits.switching ||
					      weft_conn_lanes_in(conn, WEFT_LANE_CONNECTING) ||
					      weft_conn_lanes_in(conn, WEFT_LANE_FENCED));
	bool lacks_ctrl_lane = conn->up && !weft_ctrl_lane_is_up(conn);
	bool has_pending = weft_proto_has_pending(conn) || conn->credits.awaits_keys;

	if (awaits_answer && now >= conn->stall.due)
		weft_conn_check_stalls(conn, conn->credits.switching);
	if (awaits_answer || lacks_ctrl_lane || has_pending)
		weft_conn_wake_to_poll(conn, conn->cm->service.kicked_at, now);
}

/* No call of the owner's need come to clear a lane of suspicion, or to give it up. */
static void review_suspects(struct weft_conn *conn, uint64_t now)
{
	if (conn->up == weft_conn_working_lanes(conn))
		return;
	if (now >= conn->stall.due)
		weft_conn_check_stalls(conn, false);
	weft_conn_wake_by(conn, conn->stall.due);
}

void weft_cm_run_round(struct weft_conn *conn, uint64_t now)
{
	struct weft_lane *lane;

	WEFT_ASSERT_LOCKED(conn);
	/* A receiver has nothing to do until its sender dials. */
	if (!conn->sender && conn->state == WEFT_CONN_HANDSHAKING)
		return;
	fail_lanes_of_lost_ports(conn);
	review_suspects(conn, now);
	weft_ctrl_lane_step(conn, now);
	WEFT_FOR_EACH_LANE(lane, conn, weft_conn_lanes_in(conn, WEFT_LANE_CONNECTING))
		weft_one_sided_lane_step(lane, now);
	if (weft_conn_is_ending(conn))
		return;
	if (conn->sender)
		run_sender_steps(conn, now);
	weft_proto_send_pending(conn);
	weft_deadline_step(conn, now);
	poll_while_unsettled(conn, now);
}
