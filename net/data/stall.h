/*
 * Judging lanes by what is acknowledged on them. The check runs in calls that have to wait, and on
 * the service thread while no call would. So a message that moves pays for no timer.
 *
 * Silence alone proves little, since a queue or a pause looks the same as a dead path. So a lane is
 * given up soon only if a sibling has been acknowledged meanwhile. Otherwise it becomes suspect: it
 * stays up, and is cleared by its next acknowledgement, while the manager looks for a replacement.
 */
#ifndef WEFT_NET_DATA_STALL_H
#define WEFT_NET_DATA_STALL_H

#include "net/conn/conn.h"

/*
 * Judge each lane that owes an acknowledgement. If `waiting` for the peer, the control lane and the
 * credit lane are tested with keepalives even when they are idle.
 */
WEFT_COLD void weft_conn_check_stalls(struct weft_conn *conn, bool waiting);

/* Whether lanes have lately fallen silent again and again, on paths that are not dead. */
bool weft_conn_is_lossy(const struct weft_conn *conn, uint64_t now);

/* Get a number that changes whenever a fragment is delivered on any lane. */
uint32_t weft_conn_deliveries(const struct weft_conn *conn);

/*
 * Return for how long a lane that is up has owed an acknowledgement, as far as calls of this
 * function have seen. If it owes none, send it a keepalive. `now` may be earlier than that of the
 * last call, since a round reads the clock once, before it takes the lock.
 */
uint64_t weft_lane_measure_silence(struct weft_lane *lane, uint64_t now);

#endif
