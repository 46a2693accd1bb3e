/* Passing each control message to its handler, and sending those that are owed. */
#include <string.h>

#include "net/data/credit.h"
#include "net/data/put.h"
#include "net/data/recv.h"
#include "net/data/send.h"
#include "net/data/target.h"
#include "net/proto/close.h"
#include "net/proto/credit_lane.h"
#include "net/proto/ep_addr.h"
#include "net/proto/fence.h"
#include "net/proto/proto.h"
#include "net/proto/rtu.h"

static int on_payload(struct weft_proto *proto, const struct weft_ctrl_msg *msg)
{
	if (proto->payload_len == sizeof(proto->payload))
		return -EPROTO;
	memcpy(proto->payload + proto->payload_len, msg->chunk, WEFT_PAYLOAD_CHUNK_BYTES);
	proto->payload_len += WEFT_PAYLOAD_CHUNK_BYTES;
	return 0;
}

static int dispatch_at_sender(struct weft_lane *via, const struct weft_ctrl_msg *msg)
{
	switch (msg->kind) {
	case WEFT_CTRL_CREDIT:
	case WEFT_CTRL_REGRANT:
		return weft_credit_lane_on_regrant(via, msg);
	case WEFT_CTRL_FENCE_ACK:
		return weft_fence_on_ack(via, msg);
	default:
		return -EPROTO;
	}
}

static int dispatch_at_receiver(struct weft_lane *via, const struct weft_ctrl_msg *msg)
{
	switch (msg->kind) {
	case WEFT_CTRL_FENCE:
		return weft_fence_on_fence(via, msg);
	case WEFT_CTRL_CREDIT_LANE:
		return weft_credit_lane_on_switch(via->conn, msg);
	case WEFT_CTRL_RTU:
		via->conn->proto->rtu_received = true;
		return 0;
	default:
		return -EPROTO;
	}
}

/* Handle the kinds of message that may come by a one-sided lane as well as by the control lane. */
static int dispatch_any_lane(struct weft_lane *via, const struct weft_ctrl_msg *msg)
{
	return via->conn->sender ? dispatch_at_sender(via, msg) : dispatch_at_receiver(via, msg);
}

WEFT_COLD WEFT_NOINLINE static int dispatch(struct weft_lane *via, const struct weft_ctrl_msg *msg)
{
	struct weft_conn *conn = via->conn;
	int err = 0;

	WEFT_ASSERT_LOCKED(conn);
	if (!weft_lane_is_ctrl(via))
		return dispatch_any_lane(via, msg);
	if (msg->kind == WEFT_CTRL_PAYLOAD)
		return on_payload(conn->proto, msg);
	if (msg->kind == WEFT_CTRL_CLOSE)
		err = weft_close_on_msg(conn, msg);
	else if (msg->kind == WEFT_CTRL_EP_ADDR)
		err = weft_ep_addr_on_msg(conn, msg);
	else if (msg->kind == WEFT_CTRL_CREDIT_REQ && !conn->sender)
		weft_credit_on_request(conn);
	else
		err = dispatch_any_lane(via, msg);
	if (msg->kind == WEFT_CTRL_EP_ADDR || msg->kind == WEFT_CTRL_FENCE_ACK)
		conn->proto->replies++;
	conn->proto->payload_len = 0;
	return err;
}

/* An ordinary credit is on the data path, and goes straight to the sender. */
WEFT_INLINE int on_ctrl(struct weft_ep *ep, const struct weft_ctrl_msg *msg, bool rma)
{
	struct weft_lane *lane = ep->user;

	if (weft_unlikely(lane >= lane->conn->lanes + WEFT_FIRST_WORKER_LANE))
		return -EPROTO;
	if (msg->kind == WEFT_CTRL_CREDIT && lane == lane->conn->cache.credit_source)
		return rma ? weft_put_on_credit(lane->conn, msg)
			   : weft_send_on_credit(lane->conn, msg);
	return dispatch(lane, msg);
}

static int on_message_ctrl(struct weft_ep *ep, const void *msg)
{
	return on_ctrl(ep, msg, false);
}

static int on_rma_ctrl(struct weft_ep *ep, const void *msg)
{
	return on_ctrl(ep, msg, true);
}

const struct weft_ep_upcalls weft_conn_upcalls = {
	.get_dest = weft_recv_get_dest,
	.on_frag = weft_recv_on_frag,
	.on_ctrl = on_message_ctrl,
	.keep_packet = weft_recv_keep_packet,
};

const struct weft_ep_upcalls weft_rma_upcalls = {
	.get_dest = weft_target_get_dest,
	.on_frag = weft_target_on_frag,
	.on_ctrl = on_rma_ctrl,
};

void weft_proto_send_pending(struct weft_conn *conn)
{
	weft_fence_send_pending(conn);
	weft_credit_lane_send_pending(conn);
	weft_rtu_send_pending(conn);
}

bool weft_proto_has_pending(const struct weft_conn *conn)
{
	const struct weft_lane *lane;

	WEFT_FOR_EACH_LANE(lane, conn, WEFT_ALL_LANES)
		if (lane->fence_unsent_on)
			return true;
	return conn->credits.unsent_on || conn->proto->rtu_unsent_on;
}

void weft_proto_on_new_ctrl_lane(struct weft_conn *conn)
{
	conn->proto->payload_len = 0;
	weft_fence_on_new_ctrl_lane(conn);
	if (conn->sender && conn->credits.switching && conn->credits.lane)
		conn->credits.unsent_on |= WEFT_CTRL_BIT;
	weft_rtu_queue(conn, WEFT_CTRL_BIT);
}
