#include "net/data/stripe.h"

#include "net/data/buffer.h"
#include "net/data/stage.h"

/* A pace is averaged over about this many of the smallest fragments. */
#define PACE_FRAGS 32
/*
 * If paces differ by more than this ratio, one fragment for each lane would leave fast ones idle.
 */
#define UNEVEN_RATIO 1.25
#define FRAGS_PER_UNEVEN_LANE 4
/* An idle lane's pace is forgotten, so that one bad moment is not held against it for good. */
#define FORGET_NS (10 * WEFT_MSEC)
/* A lane whose pace is not known is taken to be faster than any, so that it gets measured. */
#define UNKNOWN_NS_PER_BYTE 1e-9
/* A fragment that goes again is late already, and takes such a lane only for want of another. */
#define UNKNOWN_NS_PER_LATE_BYTE 1e9
#define NOT_NOW (-1.0)

/* A short burst measures latency and not speed, so only a lane with a real backlog is timed. */
void weft_stripe_measure(struct weft_lane *lane, uint64_t outstanding_before)
{
	double averaged_bytes = (double)lane->ep->min_frag * PACE_FRAGS;
	struct weft_pace *pace = &lane->pace;
	uint64_t now = weft_now();

	if (pace->since && outstanding_before >= lane->ep->min_frag) {
		double decay = pace->bytes > averaged_bytes ? averaged_bytes / pace->bytes : 1;

		pace->bytes =
			pace->bytes * decay + (double)(outstanding_before - lane->outstanding);
		pace->ns = pace->ns * decay + (double)(now - pace->since);
	}
	pace->since = now;
}

/* A slower lane must be idle for longer, so that the fragment which measures it costs little. */
static void forget_pace_if_idle(struct weft_lane *lane, uint64_t now)
{
	struct weft_pace *pace = &lane->pace;

	if (!lane->outstanding &&
	    (double)(now - pace->since) >
		    FORGET_NS + weft_pace_ns_per_byte(pace) * lane->ep->min_frag * PACE_FRAGS)
		pace->bytes = pace->ns = 0;
}

static bool paces_are_uneven(const struct weft_conn *conn)
{
	double fastest = 0, slowest = 0;
	const struct weft_lane *lane;

	WEFT_FOR_EACH_LANE(lane, conn, conn->cache.active) {
		double cost = weft_pace_ns_per_byte(&lane->pace);

		if (cost && (!fastest || cost < fastest))
			fastest = cost;
		slowest = WEFT_MAX(slowest, cost);
	}
	return slowest > fastest * UNEVEN_RATIO;
}

/*
 * Each fragment on a socket costs system calls and an acknowledgement. So while earlier messages
 * keep some lanes busy, a message is cut for only its share of them.
 */
static size_t share_of_sockets(const struct weft_conn *conn, size_t size)
{
	const struct weft_lane *lane;
	size_t all = size;

	WEFT_FOR_EACH_LANE(lane, conn, conn->cache.active)
		all += lane->outstanding;
	return WEFT_DIV_UP(size * conn->cache.width, all);
}

uint32_t weft_stripe_frag_len(const struct weft_conn *conn, size_t size)
{
	const struct weft_conn_cache *cache = &conn->cache;
	size_t frags = cache->width;

	if (cache->paced && paces_are_uneven(conn))
		frags *= FRAGS_PER_UNEVEN_LANE;
	else if (!cache->paced && !cache->now_one_sided)
		frags = share_of_sockets(conn, size);
	frags = WEFT_MAX(WEFT_MIN(frags, size / cache->min_frag), 1);
	frags = WEFT_MIN(WEFT_MAX(frags, WEFT_DIV_UP(size, cache->max_frag)), WEFT_MAX_FRAGS);
	return (uint32_t)WEFT_ROUND_UP(WEFT_DIV_UP(size, frags), WEFT_FRAG_ALIGN);
}

/*
 * Estimate when the lane would finish the fragment, or return NOT_NOW. A full lane of known pace
 * still has an estimate, since waiting for it may beat using a slow one. Until its pace is settled,
 * a lane holds no more than it has delivered.
 */
static double finish_time(const struct weft_lane *lane, uint32_t len)
{
	double bytes = (double)(lane->outstanding + len);

	if (!lane->conn->cache.paced)
		return weft_lane_can_post(lane) ? bytes : NOT_NOW;
	if (!weft_pace_is_settled(lane) &&
	    ((double)lane->outstanding >= WEFT_MAX(lane->pace.bytes, lane->ep->min_frag) ||
	     !weft_lane_can_post(lane)))
		return NOT_NOW;
	if (lane->pace.bytes)
		return bytes * weft_pace_ns_per_byte(&lane->pace);
	return bytes * (lane->conn->tx->requeued ? UNKNOWN_NS_PER_LATE_BYTE : UNKNOWN_NS_PER_BYTE);
}

static struct weft_lane *next_in_turn(struct weft_conn *conn)
{
	uint64_t active = conn->cache.active;
	uint64_t later = active & ~(WEFT_LANE_BIT(conn->tx->last_lane + 1) - 1);
	struct weft_lane *lane = &conn->lanes[__builtin_ctzll(later ? later : active)];

	if (weft_lane_can_post(lane))
		conn->tx->last_lane = weft_lane_number(lane);
	return lane;
}

static struct weft_lane *soonest_lane(struct weft_conn *conn, uint32_t len)
{
	uint64_t now = conn->cache.paced ? weft_now() : 0;
	struct weft_lane *best = NULL, *lane;
	double soonest = 0;

	WEFT_FOR_EACH_LANE(lane, conn, conn->cache.active) {
		double time;

		if (conn->cache.paced)
			forget_pace_if_idle(lane, now);
		time = finish_time(lane, len);
		if (time >= 0 && (!best || time < soonest)) {
			best = lane;
			soonest = time;
		}
	}
	if (best && !best->outstanding)
		best->pace.since = now;
	return best;
}

/*
 * Memory is registered in advance only on the primary lanes' ports. The backup lane needs it
 * registered now, and a socket needs a host copy of GPU memory.
 */
WEFT_NOINLINE static bool prepare_memory(struct weft_conn *conn, struct weft_send *send)
{
	if (!send->size)
		return true;
	if (!conn->cache.now_one_sided)
		return weft_stage_send(conn, send);
	return weft_buffer_is_on_backup(conn, send->mr);
}

struct weft_lane *weft_stripe_pick_lane(struct weft_conn *conn, struct weft_send *send,
					uint32_t len)
{
	struct weft_lane *lane;
	bool memory_is_ready;

	if (weft_unlikely(conn->cache.round_robin))
		lane = next_in_turn(conn);
	else if (conn->cache.active)
		lane = soonest_lane(conn, len);
	else
		lane = conn->cache.credit_source; /* The control lane, or NULL in a failover. */
	/*
	 * This comes before any use of send->mr, which may be gone once the connection is aborted.
	 */
	if (!lane || !weft_lane_can_post(lane))
		return NULL;
	if (conn->agreed.has_one_sided)
		memory_is_ready = conn->cache.active & WEFT_PRIMARY_LANES;
	else
		memory_is_ready = !weft_mr_in_gpu(send->mr);
	return memory_is_ready || prepare_memory(conn, send) ? lane : NULL;
}
