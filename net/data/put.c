#include "net/data/put.h"

int weft_put_on_credit(struct weft_conn *conn, const struct weft_ctrl_msg *msg)
{
	WEFT_ASSERT_LOCKED(conn);
	if (msg->slot >= WEFT_SLOTS)
		return -EPROTO;
	conn->tx->credits_received++;
	conn->tx->credit_of_slot[msg->slot].msg = *msg;
	if (msg->memory & WEFT_REVOKED)
		conn->memory_faults = 0;
	return 0;
}

static void set_corks(struct weft_conn *conn, uint64_t lanes, bool corked)
{
	struct weft_lane *lane;

	WEFT_FOR_EACH_LANE(lane, conn, lanes & conn->up)
		if (lane->ep->ops->cork && lane->ep->ops->cork(lane->ep, corked))
			conn->tx->post_failed = true;
}

uint64_t weft_conn_cork(struct weft_conn *conn)
{
	uint64_t lanes = conn->cache.active | (conn->cache.now_one_sided ? 0 : WEFT_CTRL_BIT);

	set_corks(conn, lanes, true);
	return lanes;
}

void weft_conn_uncork(struct weft_conn *conn, uint64_t lanes)
{
	set_corks(conn, lanes, false);
}
