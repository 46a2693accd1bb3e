#include "net/proto/rtu.h"

#include "net/conn/tx.h"
#include "net/proto/proto.h"

/* A credit shows that accept has returned, and so that an RTU has arrived. */
void weft_rtu_queue(struct weft_conn *conn, uint64_t lanes)
{
	if (conn->sender && conn->holder != WEFT_HELD_BY_SCOPE && !conn->tx->credits_received)
		conn->proto->rtu_unsent_on |= lanes;
}

void weft_rtu_send_pending(struct weft_conn *conn)
{
	const struct weft_ctrl_msg rtu = { .kind = WEFT_CTRL_RTU };

	weft_lanes_send_ctrl(conn, &conn->proto->rtu_unsent_on, &rtu);
}
