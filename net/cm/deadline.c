#include "net/cm/cm.h"
#include "net/data/send.h"
#include "net/data/stall.h"
#include "net/proto/proto.h"

void weft_deadline_restart(struct weft_conn *conn)
{
	conn->cm->deadline.no_path_since = 0;
}

/* Whether a sender expects an EP_ADDR or a FENCE_ACK over a control lane that works. */
static bool expects_reply(const struct weft_conn *conn)
{
	const struct weft_lane *lane;

	if (!conn->sender || !(weft_conn_working_lanes(conn) & WEFT_CTRL_BIT))
		return false;
	WEFT_FOR_EACH_LANE(lane, conn, WEFT_ONE_SIDED_LANES)
		if (lane->state == WEFT_LANE_FENCED ||
		    (lane->state == WEFT_LANE_CONNECTING && !lane->setup.has_peer_addr))
			return true;
	return false;
}

/* Time the peer's replies. Returns whether the peer's process, and not the network, holds us up. */
static bool follow_replies(struct weft_conn *conn, uint64_t now)
{
	struct weft_cm_deadline *deadline = &conn->cm->deadline;
	bool replied = conn->proto->replies != deadline->replies_seen;
	bool expecting = expects_reply(conn);

	deadline->replies_seen = conn->proto->replies;
	if (replied && deadline->asked_at && now - deadline->asked_at > WEFT_PEER_SUSPENDED_NS)
		weft_deadline_restart(conn);
	if (!expecting)
		deadline->asked_at = 0;
	else if (replied || !deadline->asked_at)
		deadline->asked_at = now;
	return expecting && !replied;
}

static uint64_t last_failure_at(const struct weft_conn *conn)
{
	const struct weft_lane *lane;
	uint64_t last = 0;

	WEFT_FOR_EACH_LANE(lane, conn, WEFT_ALL_LANES)
		last = WEFT_MAX(last, lane->history.failed_at);
	return last;
}

void weft_deadline_step(struct weft_conn *conn, uint64_t now)
{
	const struct weft_config *config = weft_conn_config(conn);
	int seconds =
		weft_conn_was_established(conn) ? config->retry_timeout : config->connect_timeout;
	struct weft_cm_deadline *deadline = &conn->cm->deadline;
	uint32_t deliveries = weft_conn_deliveries(conn);
	bool has_path = weft_conn_has_path(conn);
	bool held_up_by_peer = follow_replies(conn, now);
	uint64_t failed_at;

	/*
	 * A path stops the clock once it has delivered something, or if it has nothing to deliver.
	 */
	if (deliveries != deadline->deliveries ||
	    (has_path && !conn->credits.switching && !(conn->sender && weft_send_uses(conn, NULL))))
		deadline->no_path_since = 0;
	deadline->deliveries = deliveries;
	if (has_path)
		return;
	if (!deadline->no_path_since)
		deadline->no_path_since = now;
	if (held_up_by_peer)
		return;
	failed_at = last_failure_at(conn);
	if (failed_at >= deadline->no_path_since + (uint64_t)seconds * WEFT_SEC)
		weft_report_deadline_passed(conn, seconds);
	else if (failed_at >= deadline->no_path_since + 2 * weft_conn_stall_ns(conn))
		weft_report_no_path(conn, seconds);
}
