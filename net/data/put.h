/* The origin's end of an RMA connection: its standing credits, and posting puts in batches. */
#ifndef WEFT_NET_DATA_PUT_H
#define WEFT_NET_DATA_PUT_H

#include "net/conn/tx.h"

/* Take a slot's credit, new or regranted, in place of its last. Returns 0 or -EPROTO. */
int weft_put_on_credit(struct weft_conn *conn, const struct weft_ctrl_msg *msg);

/* Get a slot's latest credit. Its kind is 0 until one has come. */
static inline const struct weft_ctrl_msg *weft_put_credit(const struct weft_conn *conn,
							  unsigned slot)
{
	return &conn->tx->credit_of_slot[slot].msg;
}

/*
 * Have the lanes hold what is posted from now on, so that each needs only one doorbell or system
 * call. Returns the lanes, which must be uncorked before the connection is driven or unlocked.
 */
uint64_t weft_conn_cork(struct weft_conn *conn);
void weft_conn_uncork(struct weft_conn *conn, uint64_t lanes);

#endif
