/*
 * Measuring for how long a connection's owner waits, and for what. A waiting call reads only the
 * coarse clock, so waits are sampled: one that lasts across a tick of that clock counts for the
 * whole tick. A shorter wait does so with a chance in proportion to its length.
 */
#ifndef WEFT_NET_DATA_WAITS_H
#define WEFT_NET_DATA_WAITS_H

#include "net/conn/conn.h"

WEFT_COLD void weft_conn_sample_wait(struct weft_conn *conn, uint64_t now);

/* For each call that waits. `now` is from weft_now_coarse(). */
static inline void weft_conn_note_wait(struct weft_conn *conn, uint64_t now)
{
	if (weft_unlikely(now != conn->waits.tick))
		weft_conn_sample_wait(conn, now);
	conn->waits.finished = conn->trace->finished;
}

#endif
