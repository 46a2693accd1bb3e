#include "net/cm/one_sided_lane.h"

#include <stdio.h>

#include "net/cm/endpoint.h"
#include "net/conn/flusher.h"
#include "net/proto/ep_addr.h"
#include "net/sock/dial.h"

#define LONGEST_TRY_STALL_TIMES 16 /* Without this limit, rdma_cm may go on for minutes. */
#define MAX_TRY_DOUBLINGS 3

void weft_one_sided_lane_start(struct weft_lane *lane, unsigned rail_index,
			       unsigned peer_rail_index, uint64_t now)
{
	const struct weft_rail *rail = lane->conn->device->rails[rail_index];

	lane->rail_index = (uint8_t)rail_index;
	lane->peer_rail_index = (uint8_t)peer_rail_index;
	weft_lane_set_name(lane, lane->conn->peer.handshake.ports[peer_rail_index].name);
	lane->history.port_was_down = rail->down;
	if (rail->down) {
		weft_lane_fail(lane, "%s is down. Check its cable and switch port", rail->name);
		weft_conn_wake_by(lane->conn, now);
		return;
	}
	weft_lane_start_connecting(lane, rail_index, peer_rail_index, weft_epoch_next());
}

/*
 * Most tries are short, so that a path is found soon after its return. Every second one is twice as
 * long, every fourth four times, and so on, so that a path with any round trip connects in the end.
 * The control lane's round trip is the best guess of a new lane's.
 */
static uint64_t patience_of_try(const struct weft_lane *lane)
{
	unsigned sweeps = lane->history.failed_tries / WEFT_MAX(lane->history.candidates, 1);
	unsigned doublings = (unsigned)__builtin_ctz((sweeps + 1) | WEFT_BIT(MAX_TRY_DOUBLINGS));
	struct weft_lane *ctrl = weft_ctrl_lane(lane->conn);
	uint64_t rtt = weft_lane_is_up(ctrl) ? ctrl->ep->ops->get_acks(ctrl->ep).min_rtt_ns : 0;

	return (weft_conn_stall_ns(lane->conn) << doublings) + 2 * WEFT_MAX(rtt, lane->silence.rtt);
}

/*
 * An adapter takes milliseconds to make a queue pair, while the owner may have data moving on other
 * lanes. So the lock is dropped, and the lane may have been fenced by the time it is taken again.
 * Returns whether the lane is still connecting, and now has its endpoint.
 */
static bool create_ep(struct weft_lane *lane)
{
	struct weft_conn *conn = lane->conn;
	struct weft_rail *rail = conn->device->rails[lane->rail_index];
	struct weft_ep_args args = weft_lane_ep_args(lane);
	uint32_t epoch = lane->epoch;
	char why[WEFT_WHY_BYTES];
	struct weft_ep *ep = NULL;

	if (conn->refused_rails & WEFT_BIT(lane->rail_index)) {
		weft_lane_fail(lane, "%s may not take this GPU's memory", rail->name);
		return false;
	}
	args.patience = patience_of_try(lane);
	snprintf(why, sizeof(why), "%s is down. Check its cable and switch port", rail->name);
	weft_conn_unlock(conn);
	if (!rail->down)
		rail->transport->rail_ops->create_ep(rail, &args, &ep, why);
	weft_conn_lock(conn);
	if (lane->state != WEFT_LANE_CONNECTING || lane->epoch != epoch) {
		if (ep) {
			ep->ops->fence(ep);
			ep->ops->close(ep);
		}
		return false;
	}
	lane->outages = rail->outages;
	if (!ep)
		weft_lane_fail(lane, "%s", why);
	else if (weft_lane_attach_ep(lane, ep) || (!conn->sender && weft_flusher_add_lane(lane)))
		weft_lane_give_up(lane);
	return lane->state == WEFT_LANE_CONNECTING;
}

/*
 * The best addresses may have failed only because the link was down, or ARP was lost, for that
 * moment. Others may lead over a network that is not meant for RDMA, such as a VLAN's untagged
 * parent. So once those have shown that the link works, the best get a second try.
 */
static bool should_retry_best_addresses(const struct weft_lane *lane)
{
	return lane->address_pair && !lane->history.has_worked && !lane->history.retried_best &&
	       weft_lane_number(lane) != WEFT_BACKUP_LANE;
}

static void on_connected(struct weft_lane *lane)
{
	struct weft_lane_history *history = &lane->history;

	if (should_retry_best_addresses(lane)) {
		history->retried_best = true;
		history->failed_tries = 0;
		lane->setup.mtu = 0;
		weft_lane_abandon(lane);
		return;
	}
	if (lane->setup.mtu != history->working_mtu)
		history->working_mtu = 0;
	lane->setup.mtu = 0;
	weft_lane_bring_up(lane);
}

/*
 * If only small packets got through, the lane is tried again at once, with no backoff. The MTU is
 * lowered only when two tries in a row find the same size, since one may have met a moment's loss.
 */
static void on_connect_failed(struct weft_lane *lane)
{
	uint32_t working_mtu = lane->ep->working_mtu;

	if (!working_mtu) {
		weft_lane_fail(lane, "%s", lane->ep->why);
		return;
	}
	if (working_mtu == lane->history.working_mtu) {
		lane->setup.mtu = working_mtu;
		weft_lane_log_failure(lane, lane->ep->why);
	} else {
		lane->setup.mtu = UINT32_MAX;
		lane->history.working_mtu = working_mtu;
	}
	weft_lane_abandon(lane);
}

void weft_one_sided_lane_step(struct weft_lane *lane, uint64_t now)
{
	struct weft_conn *conn = lane->conn;
	int err = -EAGAIN;

	if (lane->state != WEFT_LANE_CONNECTING || (!lane->ep && !create_ep(lane)))
		return;
	if (lane->setup.has_peer_addr)
		err = lane->ep->ops->connect(lane->ep, &lane->setup.peer_addr);
	if (err && err != -EAGAIN) {
		on_connect_failed(lane);
		return;
	}
	weft_ep_addr_send(lane);
	if (!err && lane->setup.sent_own_addr)
		on_connected(lane);
	else if (conn->sender && lane->setup.has_peer_addr &&
		 now > lane->history.since + LONGEST_TRY_STALL_TIMES * weft_conn_stall_ns(conn))
		weft_lane_fail(lane, "connecting it took too long; see whether ping crosses it");
	else
		weft_conn_wake_to_poll(conn, lane->history.since, now);
}
