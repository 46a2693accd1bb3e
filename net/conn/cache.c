/* Working out the cache from the credit lane and the lanes that are up. */
#include "net/conn/tx.h"

uint64_t weft_lane_class(const struct weft_lane *credit_lane)
{
	uint64_t bit = weft_lane_bit(credit_lane);

	if (bit & WEFT_PRIMARY_LANES)
		return WEFT_PRIMARY_LANES;
	return bit == WEFT_CTRL_BIT ? WEFT_WORKER_LANES : bit;
}

static bool has_fast_path(const struct weft_conn *conn)
{
	uint64_t credit_lane = weft_lane_bit(conn->credits.lane);

	if (conn->end.err || conn->credits.switching || !(credit_lane & WEFT_PRIMARY_LANES) ||
	    (conn->up & ~WEFT_CTRL_BIT) != credit_lane)
		return false;
	if (conn->sender)
		return !conn->tx->requeued;
	/* The fast path writes one key. A fused device's credits need keys for all of its rails. */
	return conn->device->rail_count == 1;
}

/*
 * Apply NCCL_IB_SPLIT_DATA_ON_QPS, if it is given. Clusters give a port several queue pairs so that
 * its traffic takes several routes. Consecutive lanes are on different ports, so taking the lanes
 * in turn also spreads each message over the ports.
 */
static void apply_split_setting(const struct weft_conn *conn, struct weft_conn_cache *cache)
{
	int split = weft_conn_config(conn)->ib_split_data;
	uint32_t rails = 0, peer_rails = 0;
	const struct weft_lane *lane;
	unsigned ports;

	if (split == WEFT_AUTO || cache->width == 1)
		return;
	WEFT_FOR_EACH_LANE(lane, conn, cache->active) {
		rails |= WEFT_BIT(lane->rail_index);
		peer_rails |= WEFT_BIT(lane->peer_rail_index);
	}
	ports = (unsigned)WEFT_MAX(__builtin_popcount(rails), __builtin_popcount(peer_rails));
	cache->round_robin = split || cache->width > ports;
	cache->paced = !cache->round_robin;
	if (split)
		cache->min_frag = WEFT_FRAG_ALIGN;
	else
		cache->width = ports;
}

static void compute(const struct weft_conn *conn, struct weft_conn_cache *cache)
{
	struct weft_lane *credit_lane = conn->credits.lane;
	bool switching = conn->credits.switching;
	const struct weft_lane *lane;
	unsigned lanes;

	cache->now_one_sided = weft_lane_bit(credit_lane) & WEFT_ONE_SIDED_LANES;
	cache->credit_source = conn->sender && !switching ? credit_lane : NULL;
	cache->active = switching ? 0 : conn->up & weft_lane_class(credit_lane) & ~conn->dismissed;
	lanes = (unsigned)WEFT_MAX(__builtin_popcountll(cache->active), 1);
	if (cache->now_one_sided) {
		cache->width = lanes;
		cache->paced = cache->width > 1;
	} else {
		cache->width = WEFT_MAX(conn->agreed.worker_lanes, lanes);
		cache->paced = conn->agreed.fused_tcp ||
			       (lanes > 1 && conn->sender && conn->tx->meter.wants_pacing);
	}
	cache->round_robin = false;
	cache->fast_ep = credit_lane && has_fast_path(conn) ? credit_lane->ep : NULL;
	if (!credit_lane || !weft_lane_is_up(credit_lane))
		return;
	cache->min_frag = credit_lane->ep->min_frag;
	cache->max_frag = credit_lane->ep->max_frag;
	WEFT_FOR_EACH_LANE(lane, conn, cache->active)
		cache->max_frag = WEFT_MIN(cache->max_frag, lane->ep->max_frag);
	if (conn->sender && credit_lane->rail->transport->bit == WEFT_IB)
		apply_split_setting(conn, cache);
	cache->fast_below = WEFT_MIN(cache->min_frag, cache->max_frag + 1);
}

void weft_conn_refresh(struct weft_conn *conn)
{
	WEFT_ASSERT_LOCKED(conn);
	compute(conn, &conn->cache);
}

bool weft_conn_cache_is_fresh(const struct weft_conn *conn)
{
	const struct weft_conn_cache *cache = &conn->cache;
	struct weft_conn_cache fresh = *cache;

	compute(conn, &fresh);
	return fresh.now_one_sided == cache->now_one_sided && fresh.paced == cache->paced &&
	       fresh.round_robin == cache->round_robin && fresh.fast_ep == cache->fast_ep &&
	       fresh.credit_source == cache->credit_source && fresh.active == cache->active &&
	       fresh.width == cache->width && fresh.min_frag == cache->min_frag &&
	       fresh.max_frag == cache->max_frag && fresh.fast_below == cache->fast_below;
}

void weft_conn_set_credit_lane(struct weft_conn *conn, struct weft_lane *lane, bool switching)
{
	conn->credits.lane = lane;
	conn->credits.switching = switching;
	weft_conn_refresh(conn);
}
