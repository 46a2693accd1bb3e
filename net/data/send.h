/* What the other files of net/ need of the sending end. weft_conn_send() is in net/net.h. */
#ifndef WEFT_NET_DATA_SEND_H
#define WEFT_NET_DATA_SEND_H

#include "net/conn/tx.h"

/* Creating and destroying need no lock. */
struct weft_tx *weft_tx_create(struct weft_conn *conn);
void weft_tx_destroy(struct weft_tx *tx);

/* Take a new credit. Returns 0 or -EPROTO. */
int weft_send_on_credit(struct weft_conn *conn, const struct weft_ctrl_msg *msg);
/* Take a credit of a regrant, which may have come before with other keys. Returns 0 or -EPROTO. */
int weft_send_on_regranted_credit(struct weft_conn *conn, const struct weft_ctrl_msg *msg);
/* Send CREDIT_REQ, for the credits and acknowledgements that are held back. Returns if it went. */
bool weft_send_request_credits(struct weft_conn *conn);

/* Bytes for a slot of an RMA connection's target. */
struct weft_put {
	const void *data;
	size_t len;
	const struct weft_mr *mr;
	unsigned slot;
	uint64_t offset;
	uint32_t record;     /* The number of the record that follows them, or that they are. */
	uint8_t template_id; /* If it is not 0, they must be fewer than the cache's fast_below. */
};

/*
 * Start a put, as a send whose credit is the slot's, and add to *frags how many fragments it has.
 * Fewer than WEFT_MAX_SENDS sends must be open.
 */
struct weft_send *weft_send_start_put(struct weft_conn *conn, const struct weft_put *put,
				      uint32_t *frags);
/* Whether such a put would now be copied, and so follow all earlier copies on their lane. */
bool weft_send_would_copy(const struct weft_conn *conn, size_t len, const struct weft_mr *mr);
/* Free the send if it is done, and return whether it was. This polls nothing. */
bool weft_send_finish(struct weft_conn *conn, struct weft_send *send);
/* As weft_conn_drive(), but on the fast path poll only its lane. */
void weft_send_drive(struct weft_conn *conn);
/* After copied sends: read the acknowledgements now and then. */
void weft_send_poll_if_due(struct weft_conn *conn);

/* Retire the fragments that were delivered, and post those that were waiting for a lane. */
void weft_send_advance(struct weft_conn *conn);

/* Whether an unfinished rendezvous send uses mr, or with NULL whether there is any. */
bool weft_send_uses(const struct weft_conn *conn, const struct weft_mr *mr);
/* Whether this is a sender with no error whose peer has yet to acknowledge a copied send. */
bool weft_send_has_unacked_copies(const struct weft_conn *conn);
/* Whether this is a sender whose error has left a copied send unacknowledged. */
bool weft_send_has_lost_copies(const struct weft_conn *conn);

#endif
