#include "net/proto/fence.h"

#include <string.h>

#include "base/text.h"
#include "net/conn/corruption.h"
#include "net/conn/tx.h"
#include "net/data/retransmit.h"
#include "net/proto/proto.h"

/* Returns NULL for a lane that no fence may name: the control lane, or the one that it came by. */
static struct weft_lane *lane_named(struct weft_lane *via, const struct weft_ctrl_msg *msg)
{
	if (msg->lane == WEFT_CTRL_LANE || msg->lane >= WEFT_MAX_LANES ||
	    msg->lane == weft_lane_number(via))
		return NULL;
	return &via->conn->lanes[msg->lane];
}

/*
 * An earlier epoch than ours is a late repeat. A later one belongs to a try whose EP_ADDR never
 * came, and is acknowledged like any other.
 */
int weft_fence_on_fence(struct weft_lane *via, const struct weft_ctrl_msg *msg)
{
	struct weft_lane *lane = lane_named(via, msg);

	if (!lane)
		return -EPROTO;
	if (lane->epoch && (int32_t)(msg->epoch - lane->epoch) < 0)
		return 0;
	weft_lane_fence(lane);
	weft_lane_reset(lane);
	lane->epoch = msg->epoch;
	lane->fence_unsent_on |= weft_lane_bit(via);
	weft_conn_kick(via->conn);
	return 0;
}

/* Only the control lane carries payloads, so a FENCE_ACK on another lane gives no cause. */
static const char *cause_at_peer(struct weft_lane *via)
{
	struct weft_proto *proto = via->conn->proto;

	if (!weft_lane_is_ctrl(via) || !proto->payload_len)
		return "it was lost; that rank's log says more with NCCL_DEBUG=INFO";
	weft_text_sanitize((char *)proto->payload, proto->payload_len);
	return (const char *)proto->payload;
}

int weft_fence_on_ack(struct weft_lane *via, const struct weft_ctrl_msg *msg)
{
	struct weft_lane *lane = lane_named(via, msg);

	if (!lane)
		return -EPROTO;
	if (lane->state == WEFT_LANE_IDLE || lane->setup.dial || msg->epoch != lane->epoch)
		return 0;
	/* If the receiver found the loss first, this end fences its endpoint now. */
	if (lane->state != WEFT_LANE_FENCED)
		weft_lane_fail(lane, "at the peer, %s", cause_at_peer(via));
	if (msg->facts & WEFT_PORT_IS_DOWN)
		lane->history.peer_port_down = true;
	if (msg->facts & WEFT_KEEPS_CORRUPTING)
		weft_lane_shun(lane, weft_now());
	if (msg->facts & WEFT_HAS_GPU_MEMORY)
		via->conn->has_gpu_memory = true;
	/*
	 * A count below `retired` need not be corrupt: the peer's adapter may have acknowledged a
	 * fragment and died before it wrote the completion. That fragment cannot be sent again.
	 */
	if (!weft_tx_retire_checked(lane, msg->count))
		return -EPROTO;
	weft_lane_reset(lane);
	lane->fence_unsent_on = 0;
	weft_retransmit_requeue(lane);
	weft_conn_kick(via->conn);
	return 0;
}

static int send_fence_or_ack(struct weft_lane *lane, struct weft_lane *via)
{
	struct weft_conn *conn = lane->conn;
	struct weft_ctrl_msg msg = { .kind = conn->sender ? WEFT_CTRL_FENCE : WEFT_CTRL_FENCE_ACK };

	msg.lane = weft_lane_number(lane);
	msg.epoch = lane->epoch;
	if (conn->sender)
		return weft_lane_send_ctrl(via, &msg, 1);
	msg.count = lane->retired;
	if (weft_lane_is_one_sided(lane) && conn->device->rails[lane->rail_index]->down)
		msg.facts |= WEFT_PORT_IS_DOWN;
	if (lane->history.keeps_corrupting)
		msg.facts |= WEFT_KEEPS_CORRUPTING;
	if (conn->has_gpu_memory)
		msg.facts |= WEFT_HAS_GPU_MEMORY;
	if (weft_lane_is_ctrl(via) && *lane->why)
		return weft_lane_send_with_payload(via, &msg, lane->why, strlen(lane->why) + 1);
	return weft_lane_send_ctrl(via, &msg, 1);
}

void weft_fence_send_pending(struct weft_conn *conn)
{
	struct weft_lane *via;

	for (struct weft_lane *lane = conn->lanes; lane < conn->lanes + WEFT_MAX_LANES; lane++)
		WEFT_FOR_EACH_LANE(via, conn, lane->fence_unsent_on)
			if (send_fence_or_ack(lane, via) != -EAGAIN)
				lane->fence_unsent_on &= ~weft_lane_bit(via);
}

/*
 * A receiver cannot tell which FENCE_ACKs arrived, so it repeats one for every lane that is down.
 */
static bool peer_may_have_missed(const struct weft_lane *lane)
{
	if (lane->conn->sender)
		return lane->state == WEFT_LANE_FENCED;
	return lane->state == WEFT_LANE_IDLE && lane->epoch;
}

void weft_fence_on_new_ctrl_lane(struct weft_conn *conn)
{
	struct weft_lane *lane;

	WEFT_FOR_EACH_LANE(lane, conn, WEFT_ALL_LANES & ~WEFT_CTRL_BIT) {
		/* Our EP_ADDR or the answer to it may be lost, so the lane starts again. */
		if (conn->sender && lane->state == WEFT_LANE_CONNECTING &&
		    !lane->setup.has_peer_addr)
			weft_lane_abandon(lane);
		if (peer_may_have_missed(lane))
			lane->fence_unsent_on |= WEFT_CTRL_BIT;
	}
}
