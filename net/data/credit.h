/* The receiver's credits: their keys, sending them, and sending them again after a failover. */
#ifndef WEFT_NET_DATA_CREDIT_H
#define WEFT_NET_DATA_CREDIT_H

#include "net/data/rx.h"

/* On a one-sided connection: add the address and keys by which the primary lanes reach the slot. */
void weft_credit_add_keys(struct weft_conn *conn, const struct weft_rx_slot *slot,
			  struct weft_ctrl_msg *msg);

/* Write the whole credit of an open slot. */
void weft_credit_describe(struct weft_conn *conn, const struct weft_rx_slot *slot,
			  struct weft_ctrl_msg *msg);

/* Send the credits and acknowledgements that are due. In a switch, regrant the open ones first. */
void weft_credit_advance(struct weft_conn *conn);

/* The sender has sent CREDIT_REQ. */
void weft_credit_on_request(struct weft_conn *conn);

/*
 * On a TCP connection with a new control lane: go on from the first credit that the sender has not
 * received. Returns false if the count cannot be right.
 */
bool weft_credit_rewind(struct weft_conn *conn, uint32_t received);

#endif
