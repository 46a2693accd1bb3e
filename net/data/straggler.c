#include "net/data/straggler.h"

#include "net/conn/extra.h"
#include "net/conn/tx.h"

#define LEAST_NS (10 * WEFT_MSEC) /* A busy host may keep a thread waiting for a time slice. */
/* How many times slower than a sibling a lane must be, for its path to be left. */
#define MUCH_SLOWER 4

bool weft_lane_is_slow(const struct weft_lane *lane)
{
	double cost = weft_pace_ns_per_byte(&lane->pace);
	const struct weft_lane *other;

	WEFT_FOR_EACH_LANE(other, lane->conn, lane->conn->cache.active)
		if (other->pace.bytes && weft_lanes_share_ports(lane, other) &&
		    cost > MUCH_SLOWER * weft_pace_ns_per_byte(&other->pace))
			return true;
	return false;
}

/* What the lane's siblings between the same ports can do. */
struct siblings {
	unsigned count;
	double rate;           /* Together, in bytes per nanosecond. */
	uint64_t delivered_at; /* When one was last seen to deliver, or to take work while idle. */
};

static struct siblings siblings_of(const struct weft_lane *lane)
{
	struct siblings found = { 0 };
	const struct weft_lane *other;

	WEFT_FOR_EACH_LANE(other, lane->conn, lane->conn->cache.active & ~weft_lane_bit(lane)) {
		if (!weft_pace_is_settled(other) || !weft_lanes_share_ports(lane, other))
			continue;
		found.count++;
		found.rate += other->pace.bytes / other->pace.ns;
		found.delivered_at = WEFT_MAX(found.delivered_at, other->pace.since);
	}
	return found;
}

/* A sibling must have delivered meanwhile, since a pause holds all lanes up alike. */
static bool is_straggler(const struct weft_lane *lane, uint64_t now)
{
	const struct weft_inflight *oldest = &lane->inflight[lane->retired & lane->inflight_mask];
	struct siblings siblings;
	uint64_t bytes, limit;

	if (!oldest->send || !lane->pace.since || now < lane->pace.since + LEAST_NS)
		return false;
	siblings = siblings_of(lane);
	if (!siblings.count)
		return false;
	bytes = (uint64_t)MUCH_SLOWER * oldest->len *
		(weft_lane_is_ctrl(lane) ? 1 : siblings.count);
	limit = (uint64_t)((double)WEFT_MAX(bytes, lane->conn->tx->meter.open_bytes) /
			   siblings.rate);
	limit = WEFT_MAX(limit, LEAST_NS);
	return now >= lane->pace.since + limit &&
	       siblings.delivered_at >= lane->pace.since + limit / 2;
}

/*
 * If the far kernel has all its bytes, it is the receiving process that is slow, and not the path.
 */
void weft_lane_drop_if_straggler(struct weft_lane *lane, uint64_t now)
{
	struct weft_conn *conn = lane->conn;

	if (!conn->sender || !conn->tx->meter.wants_pacing || !conn->cache.paced ||
	    !lane->outstanding || !is_straggler(lane, now) ||
	    !lane->ep->ops->get_progress(lane->ep).owed)
		return;
	weft_info(WEFT_LOG_NET, "to %s: %s: lane %u has held a message up for %llu ms, and is left",
		  conn->peer.name, lane->name, weft_lane_number(lane),
		  (unsigned long long)((now - lane->pace.since) / WEFT_MSEC));
	weft_conn_forget_extra(conn, weft_lane_bit(lane));
	lane->history.left_path = true;
	weft_lane_abandon(lane);
}
