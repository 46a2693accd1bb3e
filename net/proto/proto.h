/*
 * The control protocol's state in a connection, and its entry point. Each kind of control message
 * has a file in this folder with both its sender and its handler. Handlers run inside a lane's
 * poll(), on whichever thread is driving the connection. They change state and kick the service
 * thread, and return 0, or -EPROTO if the peer has broken the protocol.
 */
#ifndef WEFT_NET_PROTO_PROTO_H
#define WEFT_NET_PROTO_PROTO_H

#include "net/conn/conn.h"

struct weft_proto {
	bool rtu_received;      /* Receiver: the sender's connect has returned the connection. */
	uint64_t rtu_unsent_on; /* Sender: the lanes on which RTU has yet to be sent. */
	bool rtu_queued;        /* Sender: connect has returned the connection. */
	bool rtu_acked;         /* Sender: the peer's host is known to have it. */
	/* Sender: how many EP_ADDR and FENCE_ACK messages have come on the control lane. */
	uint32_t replies;
	/* The PAYLOAD chunks that have come on the control lane since its last other message. */
	size_t payload_len;
	uint8_t payload[WEFT_MAX_PAYLOAD_BYTES];
};

/*
 * The upcalls of a connection's endpoints, for messages and for one-sided operations. An endpoint's
 * `user` is its struct weft_lane.
 */
extern const struct weft_ep_upcalls weft_conn_upcalls, weft_rma_upcalls;

/* On the service thread: send the FENCE, FENCE_ACK, CREDIT_LANE and RTU messages that are owed. */
void weft_proto_send_pending(struct weft_conn *conn);

/* Whether any of those messages is still owed, because its lane was full. */
bool weft_proto_has_pending(const struct weft_conn *conn);

/* The control lane is getting a new socket. What was sent on the old one may be lost, so owe it. */
void weft_proto_on_new_ctrl_lane(struct weft_conn *conn);

#endif
