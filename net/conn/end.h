/*
 * How a connection ends, in two steps. An error is first only recorded, which makes the connection
 * FAILING. Shutting down then fences every lane, which makes it ENDED. Only then do requests return
 * the error, since until then an adapter may still write to their buffers.
 *
 * The error is not logged when it is recorded, because a peer that closes after its last message is
 * normal. It is logged if and when it stops one of the owner's calls. conn/end.c owns the struct.
 */
#ifndef WEFT_NET_CONN_END_H
#define WEFT_NET_CONN_END_H

#include "net/wire/msg.h"

struct weft_conn_end {
	int err;              /* The first error, as a negative errno, or 0. */
	uint64_t shutdown_at; /* When a FAILING connection is to be shut down. */
	bool logged;
	bool peer_closed; /* The peer has sent its CLOSE, so it needs none. */
	bool peer_exited;
	/* Receiver: a socket has brought sends that are done only once acknowledged. */
	bool owes_counts;
	bool saw_corruption;               /* A socket was lost to a wrong checksum. */
	uint64_t lingered_at;              /* When weft_conn_linger() began to wait, or 0. */
	struct weft_close_info close_info; /* What this end tells the peer. */
	char text[2 * WEFT_WHY_BYTES];     /* The error, for the user. */
};

/* Record an error, unless there is one already. Returns the connection's error. */
WEFT_COLD WEFT_PRINTF(3, 4) int weft_conn_fail(struct weft_conn *conn, int err, const char *fmt,
					       ...);
/* Record that a send was larger than its receive. Returns the connection's error. */
WEFT_COLD int weft_conn_fail_oversize(struct weft_conn *conn, uint64_t sent, uint64_t capacity,
				      int tag);
/* An adapter could not reach a buffer, as `why` says. The second time is an error. */
WEFT_COLD void weft_conn_on_memory_fault(struct weft_conn *conn, const char *why);
/* Record that the peer has ended, as its CLOSE message says. The reason must be valid. */
void weft_conn_fail_peer_closed(struct weft_conn *conn, const struct weft_ctrl_msg *msg);

/* Fence every lane, and send CLOSE with the final counts. Does nothing if it has ENDED. */
void weft_conn_shut_down(struct weft_conn *conn);
/* Shut a FAILING connection down if its time has come. */
void weft_conn_shut_down_if_due(struct weft_conn *conn);
/* Fail it with -ECANCELED and shut it down at once, so that no buffer is touched again. */
void weft_conn_abort(struct weft_conn *conn);

/* For a call that cannot go on: -EAGAIN until the connection has ENDED, and then its error. */
WEFT_COLD int weft_conn_result(struct weft_conn *conn);

#endif
