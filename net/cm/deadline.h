/*
 * The deadline of a connection that has no path: WEFT_CONNECT_TIMEOUT before its first path, and
 * WEFT_RETRY_TIMEOUT afterwards.
 *
 * The clock runs from when the last path was lost, and a path that delivers nothing does not stop
 * it. Only a try that fails after the deadline ends the connection. So a peer that is suspended, as
 * in a debugger, is waited for, because its tries neither fail nor succeed. The clock starts again
 * when that peer wakes.
 */
#ifndef WEFT_NET_CM_DEADLINE_H
#define WEFT_NET_CM_DEADLINE_H

#include "net/conn/conn.h"

/* A peer that took longer to answer was suspended. ARP can delay an answer by 2 s at most. */
#define WEFT_PEER_SUSPENDED_NS (3 * WEFT_SEC)

struct weft_cm_deadline {
	uint64_t no_path_since; /* When the clock started, or 0 while it is not running. */
	uint64_t asked_at;      /* Since when a reply on the control lane has been awaited, or 0. */
	uint32_t replies_seen;  /* The count of replies in struct weft_proto at the last round. */
	uint32_t deliveries;    /* The value of weft_conn_deliveries() at the last round. */
};

/* Warn once the connection has had no path for two stall times, and fail it at the deadline. */
void weft_deadline_step(struct weft_conn *conn, uint64_t now);

/* Start the clock again, since the time so far was spent waiting for the peer's process. */
void weft_deadline_restart(struct weft_conn *conn);

#endif
