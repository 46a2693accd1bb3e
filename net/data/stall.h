/*
 * Finding lanes that have gone silent. The check runs in calls that have to wait, and on the
 * service thread while no call would, at most eight times in a stall time. So a message that moves
 * pays for no timer. A false alarm costs one failover and nothing more.
 */
#ifndef WEFT_NET_DATA_STALL_H
#define WEFT_NET_DATA_STALL_H

#include "net/conn/conn.h"

/*
 * Fail each lane that has owed an acknowledgement for the stall time. If `waiting` for the peer,
 * the control lane and the credit lane are checked with keepalives even when they are idle.
 */
WEFT_COLD void weft_conn_check_stalls(struct weft_conn *conn, bool waiting);

/* Get a number that changes whenever a fragment is delivered on any lane. */
uint32_t weft_conn_deliveries(const struct weft_conn *conn);

/* On the service thread: clear a lane of suspicion if the peer's kernel has acknowledged more. */
void weft_stall_review_suspect(struct weft_lane *lane, uint64_t now);

#endif
