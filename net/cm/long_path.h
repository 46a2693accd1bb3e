/*
 * Long paths. A rendezvous keeps the caller's buffers for a round trip, so where that is long,
 * those few buffers limit the rate. NCCL's Socket transport has the kernel's buffers besides. A TCP
 * sender on such a path therefore copies large messages too, and sends them eagerly.
 */
#ifndef WEFT_NET_CM_LONG_PATH_H
#define WEFT_NET_CM_LONG_PATH_H

#include "net/conn/conn.h"

/* One step of a sender's round: decide whether its path is long. */
void weft_long_path_step(struct weft_conn *conn);

#endif
