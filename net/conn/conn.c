/* The connection's state machine, and what follows from the states of its lanes. */
#include "net/conn/conn.h"

#define FAILING_OR_ENDED (WEFT_BIT(WEFT_CONN_FAILING) | WEFT_BIT(WEFT_CONN_ENDED))

static const unsigned allowed_next[] = {
	[WEFT_CONN_HANDSHAKING] = WEFT_BIT(WEFT_CONN_CONNECTING) | FAILING_OR_ENDED,
	[WEFT_CONN_CONNECTING] = WEFT_BIT(WEFT_CONN_ESTABLISHED) | FAILING_OR_ENDED,
	[WEFT_CONN_ESTABLISHED] = FAILING_OR_ENDED,
	[WEFT_CONN_FAILING] = WEFT_BIT(WEFT_CONN_ENDED),
	[WEFT_CONN_ENDED] = 0,
};

void weft_conn_set_state(struct weft_conn *conn, enum weft_conn_state next)
{
	WEFT_ASSERT_LOCKED(conn);
	WEFT_ASSERT(allowed_next[conn->state] & WEFT_BIT(next));
	conn->state = next;
	if (!weft_conn_is_ending(conn))
		conn->reached = next;
}

uint64_t weft_conn_lanes_in(const struct weft_conn *conn, enum weft_lane_state state)
{
	uint64_t lanes = 0;

	for (unsigned i = 0; i < WEFT_MAX_LANES; i++)
		if (conn->lanes[i].state == state)
			lanes |= WEFT_LANE_BIT(i);
	return lanes;
}

uint64_t weft_conn_working_lanes(const struct weft_conn *conn)
{
	const struct weft_lane *lane;
	uint64_t lanes = 0;

	WEFT_FOR_EACH_LANE(lane, conn, conn->up)
		if (!lane->suspect)
			lanes |= weft_lane_bit(lane);
	return lanes;
}

bool weft_conn_has_path(const struct weft_conn *conn)
{
	const struct weft_credits *credits = &conn->credits;
	uint64_t working = weft_conn_working_lanes(conn);

	if (conn->sender)
		return working & weft_lane_bit(credits->lane) && !credits->cannot_stage;
	return working & (WEFT_CTRL_BIT | weft_lane_bit(credits->lane));
}

void weft_conn_check_invariants(const struct weft_conn *conn)
{
	const struct weft_lane *lane;

	WEFT_ASSERT(conn->up == weft_conn_lanes_in(conn, WEFT_LANE_UP));
	WEFT_FOR_EACH_LANE(lane, conn, conn->up)
		WEFT_ASSERT(lane->ep);
	WEFT_ASSERT(conn->state != WEFT_CONN_FAILING || conn->end.err);
	WEFT_ASSERT(!conn->end.err || weft_conn_is_ending(conn));
	WEFT_ASSERT(conn->state != WEFT_CONN_ENDED || !conn->up);
	WEFT_ASSERT(!conn->agreed.has_one_sided || !conn->credits.lane ||
		    weft_lane_is_up(conn->credits.lane));
	WEFT_ASSERT(weft_conn_cache_is_fresh(conn));
}
