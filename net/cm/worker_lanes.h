/*
 * Making a sender's worker lanes. Most connections of a large job never carry a large message over
 * TCP, so these are dialled on first use, and the control lane carries the data meanwhile.
 */
#ifndef WEFT_NET_CM_WORKER_LANES_H
#define WEFT_NET_CM_WORKER_LANES_H

#include "net/conn/conn.h"
#include "net/sock/paths.h"

/* Get the worker lanes that a sender makes once it has a large message, with the extra ones. */
uint64_t weft_worker_lanes_wanted(const struct weft_conn *conn);
/* Choose the interfaces of a fused device's worker lane. paths must have the peer's addresses. */
void weft_worker_lanes_spread(const struct weft_lane *lane, struct weft_path_query *paths);

/*
 * One step of a round: finish the dials of worker lanes, and start those that are wanted and due.
 */
void weft_worker_lanes_step(struct weft_conn *conn, uint64_t now);

#endif
