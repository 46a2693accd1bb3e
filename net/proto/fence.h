/*
 * FENCE and FENCE_ACK, which make it safe to retransmit what a lost lane was carrying.
 *
 * A fragment that is not acknowledged may have arrived all the same, and its buffer may be in other
 * use by now. So nothing is sent again until both ends have killed the lane, and the receiver has
 * said how many fragments arrived. Either end may find the loss first. A sender then sends FENCE,
 * which the receiver answers, and a receiver sends FENCE_ACK unasked. Both messages name the lane's
 * epoch, so repeated and late ones do no harm. tests/model/failover.pml is a model of this.
 */
#ifndef WEFT_NET_PROTO_FENCE_H
#define WEFT_NET_PROTO_FENCE_H

#include "net/conn/conn.h"

/* Send the FENCE or FENCE_ACK that each lane owes. */
void weft_fence_send_pending(struct weft_conn *conn);

/* Receiver: FENCE has come by the lane `via`. Fence the lane that it names, and owe FENCE_ACK. */
int weft_fence_on_fence(struct weft_lane *via, const struct weft_ctrl_msg *msg);

/* Sender: FENCE_ACK has come by the lane `via`. Retire what arrived, and requeue the remainder. */
int weft_fence_on_ack(struct weft_lane *via, const struct weft_ctrl_msg *msg);

/* Owe again, on the new control lane, every FENCE or FENCE_ACK that the peer may have missed. */
void weft_fence_on_new_ctrl_lane(struct weft_conn *conn);

#endif
