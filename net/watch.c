/*
 * Finding lanes that have gone silent. Only a call that has to wait looks, and only eight times in
 * a stall time, so a message that moves pays nothing. A false alarm costs a failover and no more.
 */
#include "net/conn.h"
#include "net/tx.h"

#define LOOKS 8
#define SLOWEST 500 /* a placing lane may be this many times slower than its port */

uint32_t weft_conn_deliveries(const struct weft_conn *conn)
{
	const struct weft_path *path;
	uint32_t total = 0;

	WEFT_EACH_PATH(path, conn, WEFT_ALL_LANES)
		total += weft_path_up(path) ? atomic_load(&path->lane->delivered) : path->retired;
	return total;
}

/* A socket's every packet is acknowledged, but a placing lane's oldest piece only as a whole. */
static uint64_t patience(const struct weft_path *path, uint64_t now)
{
	uint64_t time = weft_conn_stall_ns(path->conn);

	if (path->rail_bit && path->conn->sender && path->put != path->retired)
		time += (uint64_t)path->flights[path->retired & path->mask].len * 8000 * SLOWEST /
			(uint64_t)WEFT_MAX(path->on->mbps, 1);
	return weft_path_is_steady(path, now) ? time : time << path->record.patience;
}

static void check(struct weft_path *path, uint64_t now)
{
	uint64_t silence = path->lane->ops->unacked_ns(path->lane, now);

	if (silence < patience(path, now))
		return;
	weft_path_fail(path,
		       "nothing was acknowledged for %llu ms. Check the links, switches and "
		       "firewalls on the way",
		       (unsigned long long)(silence / WEFT_MSEC));
	path->record.stalled = true;
}

/* With nothing outstanding, what is awaited is a credit on the lead or an answer at home. */
void weft_conn_look(struct weft_conn *conn, bool waiting)
{
	uint32_t deliveries = weft_conn_deliveries(conn);
	uint64_t now = weft_now(), awaited = 0;
	struct weft_path *path;

	if (waiting && deliveries == conn->mending.progress_seen)
		awaited = WEFT_LANE_BIT(WEFT_CTRL_LANE) | weft_path_bit(conn->lead);
	if (weft_conn_lanes_in(conn, WEFT_MAKING) | weft_conn_lanes_in(conn, WEFT_FENCED))
		awaited |= WEFT_LANE_BIT(WEFT_CTRL_LANE);
	conn->mending.progress_seen = deliveries;
	conn->look_at = now + weft_conn_stall_ns(conn) / LOOKS;
	WEFT_EACH_PATH(path, conn, conn->up) {
		uint32_t delivered = atomic_load(&path->lane->delivered);
		bool owed = conn->sender && path->put != delivered;

		if (delivered == path->seen && (owed || awaited & weft_path_bit(path)))
			check(path, now);
		path->seen = delivered;
	}
}
