/*
 * Sending again what a fenced lane had not delivered. Call these functions only once the receiver
 * has said how many of the lane's fragments arrived, and those have been retired.
 */
#ifndef WEFT_NET_DATA_RETRANSMIT_H
#define WEFT_NET_DATA_RETRANSMIT_H

#include "net/conn/conn.h"

/* Move the lane's undelivered fragments to the connection's queue, for any lane to take. */
void weft_retransmit_requeue(struct weft_lane *lane);

/* Post the requeued fragments. Returns false if some must still wait for a lane. */
bool weft_retransmit_requeued(struct weft_conn *conn);

/* Post the undelivered fragments of the control lane again, on its new socket. */
void weft_retransmit_ctrl_lane(struct weft_conn *conn);

#endif
