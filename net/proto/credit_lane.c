#include "net/proto/credit_lane.h"

#include "net/data/put.h"
#include "net/data/send.h"
#include "net/proto/rtu.h"

/*
 * Data lanes of other classes are abandoned, even with fragments in flight. Those are requeued when
 * each lane's FENCE_ACK comes. CREDIT_LANE goes on the control lane, which wakes the receiver's
 * service thread, and also on the new lane, in case the control lane is down.
 */
void weft_credit_lane_switch_to(struct weft_lane *lane)
{
	struct weft_conn *conn = lane->conn;
	struct weft_credits *credits = &conn->credits;
	struct weft_lane *other;

	if (credits->lane == lane)
		return;
	WEFT_FOR_EACH_LANE(other, conn, conn->up & ~weft_lane_class(lane) & ~WEFT_CTRL_BIT)
		weft_lane_abandon(other);
	credits->switch_number++;
	credits->regrants_left = 0;
	credits->cannot_stage = false;
	credits->unsent_on = WEFT_CTRL_BIT | weft_lane_bit(lane);
	weft_conn_set_credit_lane(conn, lane, true);
	weft_rtu_queue(conn, weft_lane_bit(lane));
	weft_conn_kick(conn);
}

void weft_credit_lane_send_pending(struct weft_conn *conn)
{
	struct weft_ctrl_msg msg = { .kind = WEFT_CTRL_CREDIT_LANE };
	struct weft_credits *credits = &conn->credits;

	if (!credits->lane) {
		credits->unsent_on = 0;
		return;
	}
	msg.lane = weft_lane_number(credits->lane);
	msg.epoch = credits->lane->epoch;
	msg.switch_number = credits->switch_number;
	weft_lanes_send_ctrl(conn, &credits->unsent_on, &msg);
}

/* If this end has lost that lane, its FENCE_ACK is on the way, and the sender will choose again. */
int weft_credit_lane_on_switch(struct weft_conn *conn, const struct weft_ctrl_msg *msg)
{
	struct weft_lane *lane;

	if (!conn->agreed.has_one_sided || msg->lane >= WEFT_FIRST_WORKER_LANE ||
	    (msg->lane == WEFT_CTRL_LANE && !conn->agreed.tcp_allowed))
		return -EPROTO;
	if ((int32_t)(msg->switch_number - conn->credits.switch_number) <= 0)
		return 0;
	lane = &conn->lanes[msg->lane];
	conn->credits.switch_number = msg->switch_number;
	if (lane->state == WEFT_LANE_CONNECTING && lane->epoch == msg->epoch)
		weft_lane_fail(lane, "it was not ready when it was needed");
	if (weft_lane_is_up(lane) && lane->epoch == msg->epoch) {
		weft_conn_set_credit_lane(conn, lane, true);
		if (conn->state == WEFT_CONN_CONNECTING)
			weft_conn_set_state(conn, WEFT_CONN_ESTABLISHED);
	} else {
		weft_conn_set_credit_lane(conn, NULL, false);
	}
	weft_conn_kick(conn);
	return 0;
}

/* A message on another lane, or of an earlier switch, is stale. The regrant repeats its credit. */
int weft_credit_lane_on_regrant(struct weft_lane *via, const struct weft_ctrl_msg *msg)
{
	struct weft_conn *conn = via->conn;
	struct weft_credits *credits = &conn->credits;
	int err = 0;

	if (!conn->agreed.has_one_sided ||
	    (msg->kind == WEFT_CTRL_REGRANT && msg->count > WEFT_SLOTS))
		return -EPROTO;
	if (via != credits->lane || !credits->switching)
		return 0;
	if (msg->kind == WEFT_CTRL_REGRANT && msg->switch_number == credits->switch_number) {
		credits->regrants_left = msg->count;
	} else if (msg->kind == WEFT_CTRL_CREDIT && credits->regrants_left) {
		credits->regrants_left--;
		err = conn->rma ? weft_put_on_credit(conn, msg)
				: weft_send_on_regranted_credit(conn, msg);
	} else {
		return 0;
	}
	if (!err && !credits->regrants_left) {
		weft_conn_set_credit_lane(conn, via, false);
		weft_conn_kick(conn);
	}
	return err;
}
