/*
 * How a message is spread over lanes. Each piece goes to the lane that will be through with it
 * first, judging by what is outstanding there and, where lanes may differ, by its measured pace.
 */
#include "net/conn.h"

#define LINE_BYTES 128   /* LL128's line, which no cut may split */
#define MEMORY_PIECES 32 /* a pace is averaged over about this many of the smallest pieces */
#define UNEVEN 1.25      /* a ratio of paces beyond which one piece per lane would waste time */
#define FINE_CUT 4       /* pieces per lane, then */

/* An idle lane's pace is forgotten, so that a bad moment is not held against it for good. */
#define FORGET_NS (10 * WEFT_MSEC)

static double ns_per_byte(const struct weft_pace *pace)
{
	return pace->bytes ? pace->ns / pace->bytes : 0;
}

/* Short bursts measure latency, not speed, so only a lane with a real backlog is timed. */
void weft_stripe_measure(struct weft_path *path, uint64_t before)
{
	double memory = (double)path->lane->min_frag * MEMORY_PIECES;
	struct weft_pace *pace = &path->pace;
	uint64_t now = weft_now();

	if (before >= path->lane->min_frag) {
		double keep = pace->bytes > memory ? memory / pace->bytes : 1;

		pace->bytes = pace->bytes * keep + (double)(before - path->outstanding);
		pace->ns = pace->ns * keep + (double)(now - pace->since);
	}
	pace->since = now;
}

/* A lane is idle long enough when the piece that tries it again costs little by comparison. */
static void forget_if_idle(struct weft_path *path, uint64_t now)
{
	struct weft_pace *pace = &path->pace;

	if (!path->outstanding &&
	    (double)(now - pace->since) >
		    FORGET_NS + ns_per_byte(pace) * path->lane->min_frag * MEMORY_PIECES)
		pace->bytes = pace->ns = 0;
}

static bool uneven(const struct weft_conn *conn)
{
	double fastest = 0, slowest = 0;
	const struct weft_path *path;

	WEFT_EACH_PATH(path, conn, conn->active) {
		double cost = ns_per_byte(&path->pace);

		fastest = cost && (!fastest || cost < fastest) ? cost : fastest;
		slowest = WEFT_MAX(slowest, cost);
	}
	return slowest > fastest * UNEVEN;
}

/*
 * Clusters give a port several queue pairs so that its traffic takes several routes. Consecutive
 * lanes are on different ports, so taking them in turn also spreads each message over the ports.
 */
void weft_stripe_follow_setting(struct weft_conn *conn)
{
	int split = weft_conn_config(conn)->ib_split_data;
	uint32_t rails = 0, peer_rails = 0;
	const struct weft_path *path;
	unsigned ports;

	if (split == WEFT_AUTO || conn->width == 1)
		return;
	WEFT_EACH_PATH(path, conn, conn->active) {
		rails |= 1u << path->rail;
		peer_rails |= 1u << path->peer_rail;
	}
	ports = (unsigned)WEFT_MAX(__builtin_popcount(rails), __builtin_popcount(peer_rails));
	conn->rotates = split || conn->width > ports;
	conn->paced = !conn->rotates;
	if (split)
		conn->min_frag = LINE_BYTES;
	else
		conn->width = ports;
}

uint32_t weft_stripe_length(const struct weft_conn *conn, size_t size)
{
	size_t lanes = conn->paced && uneven(conn) ? FINE_CUT * conn->width : conn->width;
	size_t pieces = WEFT_MAX(WEFT_MIN(lanes, size / conn->min_frag), 1);

	pieces = WEFT_MIN(WEFT_MAX(pieces, WEFT_DIV_UP(size, conn->max_frag)), WEFT_MAX_FRAGS);
	return (uint32_t)WEFT_ROUND_UP(WEFT_DIV_UP(size, pieces), LINE_BYTES);
}

/*
 * When the lane would be through with the piece; negative if it should get none now. A lane of
 * unknown pace comes first, so that it is measured, but holds little until then.
 */
static double finish_time(const struct weft_path *path, uint32_t len)
{
	double bytes = (double)(path->outstanding + len);

	if (!path->conn->paced)
		return weft_path_has_room(path) ? bytes : -1;
	if (!path->pace.bytes)
		return path->outstanding < path->lane->min_frag && weft_path_has_room(path)
			       ? bytes * 1e-9
			       : -1;
	return bytes * ns_per_byte(&path->pace);
}

static struct weft_path *next_in_turn(struct weft_conn *conn)
{
	uint64_t later = conn->active & ~(WEFT_LANE_BIT(conn->last_lane + 1) - 1);
	struct weft_path *path = &conn->paths[__builtin_ctzll(later ? later : conn->active)];

	if (weft_path_has_room(path))
		conn->last_lane = weft_path_number(path);
	return path;
}

/* A full lane may still be the best, if the others are slow. The home lane stands in for none. */
struct weft_path *weft_stripe_path(struct weft_conn *conn, uint32_t len)
{
	uint64_t now = conn->paced ? weft_now() : 0;
	struct weft_path *best = NULL, *path;
	double soonest = 0;

	if (weft_unlikely(conn->rotates))
		return next_in_turn(conn);
	WEFT_EACH_PATH(path, conn, conn->active) {
		double time;

		if (conn->paced)
			forget_if_idle(path, now);
		time = finish_time(path, len);
		if (time >= 0 && (!best || time < soonest)) {
			best = path;
			soonest = time;
		}
	}
	if (best && !best->outstanding)
		best->pace.since = now;
	return conn->active ? best : conn->crediting;
}
