/*
 * Changing the lead of an RDMA connection. Credits may have been lost with the old one, and their
 * keys may not fit the new one's port. So the receiver grants every open credit again, in order,
 * and until the sender has them all it takes no other credit and puts no piece.
 */
#include "net/conn.h"

uint64_t weft_lead_tier(const struct weft_path *lead)
{
	uint64_t lane = weft_path_bit(lead);

	if (lane & WEFT_PRIMARY_LANES)
		return WEFT_PRIMARY_LANES;
	return lane == WEFT_LANE_BIT(WEFT_CTRL_LANE) ? WEFT_WORKER_LANES : lane;
}

/* The lanes of other tiers are given up, which also brings their pieces back. */
void weft_lead_by(struct weft_path *path)
{
	struct weft_conn *conn = path->conn;
	struct weft_path *other;

	if (conn->lead == path)
		return;
	WEFT_EACH_PATH(other, conn,
		       conn->up & ~weft_lead_tier(path) & ~WEFT_LANE_BIT(WEFT_CTRL_LANE))
		weft_path_leave(other);
	conn->lead = path;
	conn->switching = true;
	conn->mending.round++;
	conn->mending.repeats = 0;
	conn->mending.stuck = false;
	conn->mending.lead_on = WEFT_LANE_BIT(WEFT_CTRL_LANE) | weft_path_bit(path);
	weft_claim_on(conn, weft_path_bit(path));
	weft_conn_review(conn);
	weft_conn_stir(conn);
}

/* The home lane wakes a receiver whose owner is away, and the lead itself serves if that is down.
 */
void weft_lead_tell(struct weft_conn *conn)
{
	struct weft_ctrl_msg note = { .kind = WEFT_CTRL_CREDIT_LANE };
	struct weft_path *on;

	if (!conn->lead) {
		conn->mending.lead_on = 0;
		return;
	}
	note.lane = weft_path_number(conn->lead);
	note.epoch = conn->lead->epoch;
	note.round = conn->mending.round;
	WEFT_EACH_PATH(on, conn, conn->mending.lead_on)
		if (weft_path_tell(on, &note, 1) != -EAGAIN)
			conn->mending.lead_on &= ~weft_path_bit(on);
}

/* If that lane is lost here, its tally is on the way and the sender will choose again. */
int weft_lead_heard(struct weft_conn *conn, const struct weft_ctrl_msg *note)
{
	struct weft_path *path;

	if (!conn->rdma || note->lane >= WEFT_FIRST_WORKER_LANE ||
	    (note->lane == WEFT_CTRL_LANE && !conn->mending.tcp_allowed))
		return -EPROTO;
	if ((int32_t)(note->round - conn->mending.round) <= 0)
		return 0;
	path = &conn->paths[note->lane];
	conn->mending.round = note->round;
	if (path->state == WEFT_MAKING && path->epoch == note->epoch)
		weft_path_fail(path, "it was not ready when it was needed");
	conn->lead = weft_path_up(path) && path->epoch == note->epoch ? path : NULL;
	conn->switching = conn->lead != NULL;
	conn->ready |= conn->switching;
	weft_conn_review(conn);
	weft_conn_stir(conn);
	return 0;
}

int weft_lead_heard_grant(struct weft_path *on, const struct weft_ctrl_msg *note)
{
	struct weft_conn *conn = on->conn;
	struct weft_mending *mending = &conn->mending;
	int err = 0;

	if (!conn->rdma || (note->kind == WEFT_CTRL_REGRANT && note->count > WEFT_SLOTS))
		return -EPROTO;
	if (on != conn->lead || !conn->switching)
		return 0;
	if (note->kind == WEFT_CTRL_REGRANT && note->round == mending->round) {
		mending->repeats = note->count;
	} else if (note->kind == WEFT_CTRL_CREDIT && mending->repeats) {
		mending->repeats--;
		err = weft_replay_heard_credit(conn, note);
	} else {
		return 0;
	}
	if (!err && !mending->repeats) {
		conn->switching = false;
		weft_conn_review(conn);
		weft_conn_stir(conn);
	}
	return err;
}
