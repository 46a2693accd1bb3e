/*
 * What follows from a wrong checksum. A socket is given up, and what it had not delivered goes
 * again as after any loss. A packet transport retransmits by itself. Either way the fault is
 * counted against the rail and warned of, and a rail that keeps corrupting is shunned.
 */
#ifndef WEFT_NET_CONN_CORRUPTION_H
#define WEFT_NET_CONN_CORRUPTION_H

#include "net/conn/conn.h"

/* A socket's poll() has returned -EBADMSG. This fails the lane. */
void weft_lane_on_corrupt_socket(struct weft_lane *lane);

/* Take note of the packets that the lane's endpoint has dropped. This may fail the lane. */
void weft_lane_review_corrupt_packets(struct weft_lane *lane);

/* Keep the lane out of use for long, unless data has no other. */
void weft_lane_shun(struct weft_lane *lane, uint64_t now);

#endif
