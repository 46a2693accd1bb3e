/*
 * Which lane carries a connection's credits. That choice also decides which lanes carry the data:
 *
 *   credit lane        data goes by
 *   a primary lane     all primary lanes that are up
 *   the backup lane    the backup lane
 *   the control lane   the worker lanes that are up, or else the control lane
 *
 * proto/credit_lane.c runs the exchange that moves the credits, and owns this struct.
 */
#ifndef WEFT_NET_CONN_CREDITS_H
#define WEFT_NET_CONN_CREDITS_H

#include "net/conn/lane.h"

struct weft_credits {
	/*
	 * On a TCP connection this is always the control lane, up or not. On a one-sided connection
	 * it is a lane that is up, or NULL from that lane's loss until the sender picks another.
	 */
	struct weft_lane *lane;
	bool switching; /* The open credits have yet to be granted again on the lane. */
	/* Sender: the lane is TCP, and a send is from or to GPU memory that TCP cannot reach. */
	bool cannot_stage;
	bool awaits_keys;       /* Receiver: credits wait for a registration on the backup port. */
	uint32_t switch_number; /* It counts the switches, so that a late message is ignored. */
	uint32_t regrants_left; /* Sender: the credits that are still to come after the REGRANT. */
	uint64_t unsent_on;     /* Sender: the lanes on which CREDIT_LANE has yet to be sent. */
};

/* The only function that changes `lane` and `switching`. It refreshes the cache. */
void weft_conn_set_credit_lane(struct weft_conn *conn, struct weft_lane *lane, bool switching);

/* Get a credit lane's class: the set of lanes that may carry data beside it. It may be NULL. */
uint64_t weft_lane_class(const struct weft_lane *credit_lane);

#endif
