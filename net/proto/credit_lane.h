/*
 * CREDIT_LANE and REGRANT, which move a one-sided connection's credits, and with them its data, to
 * another lane.
 *
 * Credits may have been lost with the old lane, and their keys may not fit the new lane's port. So
 * the receiver grants every open credit again, in order. Until the sender has them all, it takes no
 * other credit and posts no fragment.
 */
#ifndef WEFT_NET_PROTO_CREDIT_LANE_H
#define WEFT_NET_PROTO_CREDIT_LANE_H

#include "net/conn/conn.h"

/* Sender: make a lane that is up the credit lane, unless it is that already. */
void weft_credit_lane_switch_to(struct weft_lane *lane);

/* Sender: send CREDIT_LANE on the lanes on which it is owed. */
void weft_credit_lane_send_pending(struct weft_conn *conn);

/* Receiver: CREDIT_LANE has come. The next weft_credit_advance() regrants the credits. */
int weft_credit_lane_on_switch(struct weft_conn *conn, const struct weft_ctrl_msg *msg);

/* Sender: a REGRANT has come, or a credit that is not an ordinary one on the credit lane. */
int weft_credit_lane_on_regrant(struct weft_lane *via, const struct weft_ctrl_msg *msg);

#endif
