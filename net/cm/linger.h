/*
 * What a connection still owes its peer when its owner is done with it, and the waits for that.
 *
 * A sender owes the copied sends that it has reported done, until they are acknowledged. A receiver
 * that has taken rendezvous sends over TCP owes its final counts, since those sends are not done
 * without them. The service thread delivers both, but only while the process lives.
 */
#ifndef WEFT_NET_CM_LINGER_H
#define WEFT_NET_CM_LINGER_H

#include "net/conn/conn.h"

enum weft_seal {
	WEFT_UNSEALED,
	/*
	 * The socket drops what the peer sends, so its kernel would deliver even after an _exit().
	 */
	WEFT_SEALED,
	/* The peer's kernel has it all, and the socket is open again for the acknowledgement. */
	WEFT_SEAL_LIFTED,
};

struct weft_cm_linger {
	bool draining; /* Sender: somebody waits for its acknowledgements, so they are asked for. */
	bool abandoned; /* Nobody waits for what it owes, not even at exit. */
	enum weft_seal seal;
	uint32_t sealed_epoch; /* The epoch of the control lane that `seal` speaks of. */
	uint64_t closed_at;
	uint64_t close_due; /* Receiver: until when its CLOSE is waited for to arrive, or 0. */
};

/* Call this before the owner ends a connection. A sender that has closed is owed no counts. */
void weft_linger_look_for_close(struct weft_conn *conn);
/* The owner has closed the connection, which is shut down unless it has unacknowledged copies. */
void weft_linger_begin(struct weft_conn *conn);
/* On the service thread: follow what a closed connection owes. */
void weft_linger_step(struct weft_conn *conn, uint64_t now);

/* As weft_scope_drain() in net/net.h, for the scope with that serial. Hold no connection's lock. */
int weft_linger_drain(uint64_t scope, char text[WEFT_LINE_BYTES]);
/* As weft_scope_abandon(). */
void weft_linger_abandon(uint64_t scope);

/*
 * Whether a sender has reported something done that has yet to be acknowledged. That is a copied
 * send, or the connect itself, without which the peer's accept would fail. Needs the lock.
 */
bool weft_linger_has_unacked(struct weft_conn *conn);

#endif
