/*
 * A straggler is a lane that has taken longer over one fragment than its siblings between the same
 * ports would take over all open messages. It is abandoned, so that its fragments go again.
 * Striping avoids lanes that are known to be slow, so this catches a new lane, or one whose path
 * has just changed.
 */
#ifndef WEFT_NET_DATA_STRAGGLER_H
#define WEFT_NET_DATA_STRAGGLER_H

#include "net/conn/conn.h"

/* Whether the lane's pace is known, and is much slower than that of a lane between the same ports.
 */
bool weft_lane_is_slow(const struct weft_lane *lane);

/* Abandon the lane if it is a straggler. An extra lane is not made again. */
void weft_lane_drop_if_straggler(struct weft_lane *lane, uint64_t now);

#endif
