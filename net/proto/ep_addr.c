#include "net/proto/ep_addr.h"

#include <stdio.h>
#include <string.h>

#include "net/conn/extra.h"
#include "net/proto/proto.h"

void weft_lane_set_name(struct weft_lane *lane, const char *peer_port)
{
	const struct weft_rail *rail = lane->conn->device->rails[lane->rail_index];

	snprintf(lane->name, sizeof(lane->name), "%s from %s to %s", rail->transport->title,
		 rail->name, peer_port);
}

void weft_ep_addr_send(struct weft_lane *lane)
{
	struct weft_ctrl_msg msg = { .kind = WEFT_CTRL_EP_ADDR };
	struct weft_ep_addr own = { 0 };

	if (lane->setup.sent_own_addr || !lane->ep->ops->get_address(lane->ep, &own))
		return;
	msg.lane = weft_lane_number(lane);
	msg.epoch = lane->epoch;
	msg.rail = lane->peer_rail_index;
	msg.extra = (lane->conn->extra & weft_lane_bit(lane)) != 0;
	if (!weft_lane_send_with_payload(weft_ctrl_lane(lane->conn), &msg, &own, sizeof(own)))
		lane->setup.sent_own_addr = true;
}

/* A message is stale if the fence of its epoch has overtaken it on another lane. */
static bool is_stale(const struct weft_lane *lane, const struct weft_ctrl_msg *msg)
{
	if (lane->conn->sender)
		return lane->state != WEFT_LANE_CONNECTING || msg->epoch != lane->epoch ||
		       lane->setup.has_peer_addr;
	return lane->epoch && (int32_t)(msg->epoch - lane->epoch) <= 0;
}

static int start_at_receiver(struct weft_lane *lane, const struct weft_ctrl_msg *msg)
{
	const struct weft_device *device = lane->conn->device;
	int rails = weft_lane_number(lane) == WEFT_BACKUP_LANE ? device->usable_rails
							       : device->rail_count;

	/* A sender starts no epoch before it has the FENCE_ACK of the last, so the lane is idle. */
	if (lane->state != WEFT_LANE_IDLE || msg->rail >= (uint32_t)rails)
		return -EPROTO;
	weft_lane_start_connecting(lane, msg->rail, msg->rail, msg->epoch);
	weft_lane_set_name(lane, "the peer");
	*lane->why = '\0';
	lane->history.keeps_corrupting = false;
	if (msg->extra && !weft_lane_make_extra(lane))
		weft_lane_fail(lane, "WEFT_MULTIPATH_LANES allows no more lanes");
	return 0;
}

int weft_ep_addr_on_msg(struct weft_conn *conn, const struct weft_ctrl_msg *msg)
{
	struct weft_lane *lane;

	if (!conn->agreed.has_one_sided || msg->lane == WEFT_CTRL_LANE ||
	    msg->lane > WEFT_BACKUP_LANE || conn->proto->payload_len < sizeof(struct weft_ep_addr))
		return -EPROTO;
	lane = &conn->lanes[msg->lane];
	if (conn->end.err || is_stale(lane, msg))
		return 0;
	if (!conn->sender && start_at_receiver(lane, msg))
		return -EPROTO;
	memcpy(&lane->setup.peer_addr, conn->proto->payload, sizeof(struct weft_ep_addr));
	lane->setup.has_peer_addr = true;
	lane->history.since = weft_now();
	weft_conn_kick(conn);
	return 0;
}
