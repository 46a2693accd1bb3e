/*
 * Connecting a primary lane or the backup lane.
 *
 * The sender makes its endpoint and sends EP_ADDR on the control lane. The receiver makes and
 * connects its own, and sends its EP_ADDR back. The sender then connects, which also tests the path
 * with full-size packets. An end at which a step fails fences the lane, as after any other loss.
 */
#ifndef WEFT_NET_CM_ONE_SIDED_LANE_H
#define WEFT_NET_CM_ONE_SIDED_LANE_H

#include "net/conn/conn.h"

/* Sender: start a try between two ports, given by their indices in each end's device. */
void weft_one_sided_lane_start(struct weft_lane *lane, unsigned rail_index,
			       unsigned peer_rail_index, uint64_t now);

/* Take a CONNECTING lane as far as it will go. It may unlock the connection for a while. */
void weft_one_sided_lane_step(struct weft_lane *lane, uint64_t now);

#endif
