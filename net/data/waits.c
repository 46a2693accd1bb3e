#include "net/data/waits.h"

#include "net/conn/tx.h"
#include "net/data/stall.h"

/*
 * Get the lanes on which the wire has work to do. If the far kernel has all of a socket's bytes, or
 * has closed its window, then it is the peer's process that is waited for.
 */
static uint64_t busy_lanes(struct weft_conn *conn)
{
	struct weft_lane *lane;
	uint64_t busy = 0;

	WEFT_FOR_EACH_LANE(lane, conn, conn->up) {
		if (conn->sender ? lane->outstanding && (weft_lane_is_one_sided(lane) ||
							 lane->ep->ops->get_progress(lane->ep).owed)
				 : atomic_load_explicit(&lane->arriving, memory_order_relaxed))
			busy |= weft_lane_bit(lane);
	}
	return busy;
}

/* An adapter does not show a fragment that is arriving, but only that others have just done so. */
static bool one_sided_data_flows(struct weft_conn *conn)
{
	uint32_t before = conn->waits.deliveries;

	if (conn->sender || !conn->cache.now_one_sided)
		return false;
	conn->waits.deliveries = weft_conn_deliveries(conn);
	return conn->waits.deliveries != before;
}

/* It is the same wait as at the last call if no request has finished in between. */
void weft_conn_sample_wait(struct weft_conn *conn, uint64_t now)
{
	struct weft_conn_waits *waits = &conn->waits;
	uint64_t from = waits->tick, busy;
	bool flows = one_sided_data_flows(conn);
	struct weft_lane *lane;

	waits->tick = now;
	if (!from || waits->finished != conn->trace->finished)
		return;
	if (!waits->began || waits->finished_at_start != waits->finished)
		waits->began = from;
	waits->finished_at_start = waits->finished;
	weft_trace_count_wait(WEFT_WAITS_ON_NETWORK, waits->began, from, now);
	busy = busy_lanes(conn);
	weft_trace_sum_add(busy || flows || !weft_conn_has_path(conn) ? &conn->trace->wire_ns
								      : &conn->trace->call_ns,
			   now - from);
	WEFT_FOR_EACH_LANE(lane, conn, busy) {
		struct weft_trace_link *link = lane->link.trace;

		weft_trace_sum_add(&link->wire_ns, weft_trace_claim(&link->counted_to, from, now));
	}
}
