#include "net/proto/rtu.h"

#include "net/conn/tx.h"
#include "net/proto/proto.h"

/* A credit shows that accept has returned, and so that an RTU has arrived. */
void weft_rtu_queue(struct weft_conn *conn, uint64_t lanes)
{
	if (!conn->sender || conn->holder == WEFT_HELD_BY_SCOPE || conn->tx->credits_received)
		return;
	conn->proto->rtu_queued = true;
	conn->proto->rtu_unsent_on |= lanes;
}

void weft_rtu_send_pending(struct weft_conn *conn)
{
	const struct weft_ctrl_msg rtu = { .kind = WEFT_CTRL_RTU };

	weft_lanes_send_ctrl(conn, &conn->proto->rtu_unsent_on, &rtu);
}

/* A connection with one-sided lanes has sent its RTU by two paths, and is not followed. */
bool weft_rtu_is_unacked(struct weft_conn *conn)
{
	const struct weft_lane *ctrl = weft_ctrl_lane(conn);
	struct weft_proto *proto = conn->proto;

	if (!conn->sender || !proto->rtu_queued || proto->rtu_acked || conn->agreed.has_one_sided)
		return false;
	proto->rtu_acked = conn->tx->credits_received != 0;
	if (!proto->rtu_acked && weft_lane_is_up(ctrl) && !proto->rtu_unsent_on) {
		struct weft_acks acks = ctrl->ep->ops->get_acks(ctrl->ep);

		/* A socket that had been reset took nothing, and so holds nothing. */
		proto->rtu_acked = acks.established && !acks.unacked;
	}
	return !proto->rtu_acked;
}
