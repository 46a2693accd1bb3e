/*
 * How a sender spreads a message over lanes. Each fragment goes to the lane that will finish it
 * first, judging by the bytes outstanding there and, where lanes may differ, by the lane's pace.
 */
#ifndef WEFT_NET_DATA_STRIPE_H
#define WEFT_NET_DATA_STRIPE_H

#include "net/conn/tx.h"

/* Choose the length of the fragments of a message. */
uint32_t weft_stripe_frag_len(const struct weft_conn *conn, size_t size);

/* Choose a lane for a fragment, and make the send's memory usable there. NULL means wait. */
struct weft_lane *weft_stripe_pick_lane(struct weft_conn *conn, struct weft_send *send,
					uint32_t len);

/* On a paced connection: update the pace of a lane that has just delivered some fragments. */
void weft_stripe_measure(struct weft_lane *lane, uint64_t outstanding_before);

#endif
