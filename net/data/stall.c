#include "net/data/stall.h"

#include "net/conn/tx.h"

#define CHECKS_PER_STALL_TIME 8
/* A one-sided lane may be this many times slower than its port, and still count as working. */
#define SLOWEST 500
/* A close waits less than the usual stall time, so a dead path must be found sooner, once. */
#define CLOSING_STALL_NS (300 * WEFT_MSEC)
#define NS_PER_BYTE_AT_1_MBPS 8000

uint32_t weft_conn_deliveries(const struct weft_conn *conn)
{
	const struct weft_lane *lane;
	uint32_t total = 0;

	WEFT_FOR_EACH_LANE(lane, conn, WEFT_ALL_LANES)
		total += weft_lane_is_up(lane) ? atomic_load(&lane->ep->delivered) : lane->retired;
	return total;
}

/*
 * A socket sees an acknowledgement of every packet. A one-sided lane sees one only for a whole
 * fragment, so it also gets the time that its oldest fragment could take on a congested link.
 */
static uint64_t timeout_of(const struct weft_lane *lane, uint64_t now)
{
	uint64_t timeout = weft_conn_stall_ns(lane->conn);

	if (lane->conn->end.lingered_at > lane->history.since)
		timeout = WEFT_MIN(timeout, CLOSING_STALL_NS);
	if (weft_lane_is_one_sided(lane) && lane->conn->sender && lane->posted != lane->retired) {
		uint64_t bytes = lane->inflight[lane->retired & lane->inflight_mask].len;

		timeout += bytes * NS_PER_BYTE_AT_1_MBPS * SLOWEST /
			   (uint64_t)WEFT_MAX(lane->rail->mbps, 1);
	}
	return weft_backoff_is_steady(lane, now) ? timeout
						 : timeout << lane->history.stall_doublings;
}

static void check_lane(struct weft_lane *lane, uint64_t now)
{
	uint64_t unacked = lane->ep->ops->unacked_ns(lane->ep, now);

	if (unacked < timeout_of(lane, now))
		return;
	weft_lane_lose_path(lane,
			    "nothing was acknowledged for %llu ms. Check the links, switches and "
			    "firewalls on the way",
			    (unsigned long long)(unacked / WEFT_MSEC));
	lane->history.stalled = true;
}

void weft_stall_review_suspect(struct weft_lane *lane, uint64_t now)
{
	if (lane->ep->ops->get_acks(lane->ep).bytes != lane->acked_at_suspicion) {
		lane->suspect = false;
		lane->outages = lane->rail->outages;
		return;
	}
	/* This sends a keepalive if nothing is owed. */
	lane->ep->ops->unacked_ns(lane->ep, now);
	weft_conn_wake_by(lane->conn, now + weft_conn_stall_ns(lane->conn) / CHECKS_PER_STALL_TIME);
}

void weft_conn_check_stalls(struct weft_conn *conn, bool waiting)
{
	uint32_t deliveries = weft_conn_deliveries(conn);
	uint64_t now = weft_now();
	uint64_t awaited = 0; /* The lanes on which a credit or an answer is expected. */
	struct weft_lane *lane;

	WEFT_ASSERT_LOCKED(conn);
	if (waiting && deliveries == conn->deliveries_at_check)
		awaited = WEFT_CTRL_BIT | weft_lane_bit(conn->credits.lane);
	if (weft_conn_lanes_in(conn, WEFT_LANE_CONNECTING) ||
	    weft_conn_lanes_in(conn, WEFT_LANE_FENCED))
		awaited |= WEFT_CTRL_BIT;
	conn->deliveries_at_check = deliveries;
	conn->stall_check_due = now + weft_conn_stall_ns(conn) / CHECKS_PER_STALL_TIME;
	WEFT_FOR_EACH_LANE(lane, conn, conn->up) {
		uint32_t delivered = atomic_load(&lane->ep->delivered);
		bool in_flight = conn->sender && lane->posted != delivered;

		if (delivered == lane->delivered_at_check &&
		    (in_flight || awaited & weft_lane_bit(lane)))
			check_lane(lane, now);
		lane->delivered_at_check = delivered;
	}
}
