/* One round of mending, and the deadline that ends it. */
#include "net/conn.h"

void weft_mend_at(struct weft_conn *conn, uint64_t when)
{
	conn->mending.next_at = WEFT_MIN(conn->mending.next_at, when);
}

void weft_mend_poll(struct weft_conn *conn, uint64_t since, uint64_t now)
{
	uint64_t age = now - WEFT_MIN(since, now);

	weft_mend_at(conn, now + WEFT_MAX(WEFT_MIN(age, weft_conn_stall_ns(conn)) / 8, WEFT_USEC));
}

uint64_t weft_conn_lanes_in(const struct weft_conn *conn, enum weft_path_state state)
{
	uint64_t lanes = 0;

	for (unsigned i = 0; i < WEFT_MAX_LANES; i++)
		lanes |= conn->paths[i].state == state ? WEFT_LANE_BIT(i) : 0;
	return lanes;
}

/* A receiver has done its part while the sender can reach it. */
bool weft_conn_has_way(const struct weft_conn *conn)
{
	if (conn->sender)
		return conn->lead && weft_path_up(conn->lead) && !conn->mending.stuck;
	return conn->up & (WEFT_LANE_BIT(WEFT_CTRL_LANE) | weft_path_bit(conn->lead));
}

static void follow_ports(struct weft_conn *conn)
{
	struct weft_path *path;

	WEFT_EACH_PATH(path, conn, conn->up | weft_conn_lanes_in(conn, WEFT_MAKING))
		if (path->lane && path->outages != path->on->outages)
			weft_path_fail(
				path, "%s %s", path->on->name,
				path->on->down
					? "went down. Check its cable and switch port"
					: "lost its link or its address. Check `ip monitor`");
}

/* Whether a sender is held up by the peer's process, and not by the network. */
static bool awaits_peer(struct weft_conn *conn, uint64_t now)
{
	struct weft_mending *mending = &conn->mending;
	bool answered = mending->answered, awaiting = false;
	const struct weft_path *path;

	WEFT_EACH_PATH(path, conn,
		       conn->sender && weft_path_up(conn->paths) ? WEFT_ONE_SIDED_LANES : 0)
		awaiting |= path->state == WEFT_FENCED ||
			    (path->state == WEFT_MAKING && !path->has_peer_end);
	if (answered && mending->asked_at && now - mending->asked_at > WEFT_STOPPED_NS)
		mending->stranded = 0;
	if (answered || !awaiting || !mending->asked_at)
		mending->asked_at = awaiting ? now : 0;
	mending->answered = false;
	return awaiting && !answered;
}

/*
 * The clock runs from when the last way was lost, and a way that delivers nothing does not stop it.
 * Only a failure past the deadline ends the connection, so a stopped peer, whose tries neither fail
 * nor succeed, is waited for. The clock starts again when it wakes.
 */
static void keep_deadline(struct weft_conn *conn, uint64_t now)
{
	const struct weft_config *config = weft_conn_config(conn);
	int seconds = conn->ready ? config->retry_timeout : config->connect_timeout;
	struct weft_mending *mending = &conn->mending;
	uint32_t progress = weft_conn_deliveries(conn);
	bool way = weft_conn_has_way(conn), held_up = awaits_peer(conn, now);

	if (progress != mending->progress ||
	    (way && !conn->switching && !(conn->sender && weft_send_uses(conn, NULL))))
		mending->stranded = 0;
	mending->progress = progress;
	if (way)
		return;
	if (!mending->stranded)
		mending->stranded = now;
	if (held_up)
		return;
	if (mending->failed_at >= mending->stranded + (uint64_t)seconds * WEFT_SEC)
		weft_report_outage(conn, seconds, true);
	else if (mending->failed_at >= mending->stranded + weft_conn_stall_ns(conn) * 2)
		weft_report_outage(conn, seconds, false);
}

/* Placing lanes raise no event, and the owner may be away when the home lane fails too. */
static void keep_looking(struct weft_conn *conn, uint64_t now)
{
	uint64_t unsettled =
		weft_conn_lanes_in(conn, WEFT_MAKING) | weft_conn_lanes_in(conn, WEFT_FENCED);
	bool waiting = conn->sender && (unsettled || conn->switching);
	bool homeless = !weft_path_up(conn->paths) && conn->up;
	struct weft_path *path;
	uint64_t untold = conn->mending.lead_on | conn->mending.claim_on;

	WEFT_EACH_PATH(path, conn, WEFT_ALL_LANES)
		untold |= path->tell_on;
	if (waiting && now >= conn->look_at)
		weft_conn_look(conn, conn->switching);
	if (waiting || homeless || untold)
		weft_mend_poll(conn, conn->mending.upset_at, now);
}

void weft_conn_mend(struct weft_conn *conn, uint64_t now)
{
	struct weft_path *path;

	if (!conn->sender && !conn->mending.met)
		return;
	follow_ports(conn);
	weft_home_mend(conn, now);
	WEFT_EACH_PATH(path, conn, weft_conn_lanes_in(conn, WEFT_MAKING) & WEFT_ONE_SIDED_LANES)
		weft_offer_step(path, now);
	if (conn->fault.err || conn->fault.settled)
		return;
	if (conn->sender && conn->rdma)
		weft_choose(conn, now);
	if (conn->sender) {
		weft_bulk_mend(conn, now);
		weft_report(conn);
	}
	weft_fence_tell(conn);
	weft_lead_tell(conn);
	weft_claim_tell(conn);
	keep_deadline(conn, now);
	keep_looking(conn, now);
}
