/*
 * Carrying GPU memory over a socket. The sender copies a message to the host once, for all of its
 * fragments. The receiver reads each fragment into a host buffer, and copies it to the GPU once it
 * is whole and checked. A receive is done when its copies are, even if the connection has ended
 * since. Nothing here waits for a copy; see net/mem/gpu_copy.h.
 */
#ifndef WEFT_NET_DATA_STAGE_H
#define WEFT_NET_DATA_STAGE_H

#include "net/conn/tx.h"
#include "net/data/rx.h"

/*
 * Start to make a send that is not empty ready for a socket, and return whether it is. It never is
 * if either end has GPU memory that cannot be copied, and then must wait for RDMA.
 */
bool weft_stage_send(struct weft_conn *conn, struct weft_send *send);

/* Test a copy. Returns 0, -EAGAIN, or another negative errno after failing the connection. */
int weft_stage_review(struct weft_conn *conn, struct weft_gpu_copy *copy);

/* A copy thread may call these three, without the lock. */

/* Give a socket a host buffer for a fragment that has no destination. A packet needs none. */
int weft_stage_discard(struct weft_lane *lane, uint32_t len, struct weft_frag_dest *dest);
/* Give the lane a host buffer for a fragment that is to arrive for the slot. */
int weft_stage_get_dest(struct weft_lane *lane, const struct weft_rx_slot *slot, uint32_t len,
			struct weft_frag_dest *dest);
/* Start to copy the lane's buffer, which is full, to the slot's GPU memory. */
void weft_stage_to_gpu(struct weft_lane *lane, struct weft_rx_slot *slot, size_t offset);

/* Start to copy a whole message to the slot's GPU memory. A failure ends the connection. */
int weft_stage_bytes_to_gpu(struct weft_conn *conn, struct weft_rx_slot *slot, const char *bytes,
			    uint32_t len);

/* For a receive whose bytes have all arrived. Returns 0, -EAGAIN, or the connection's error. */
int weft_stage_test_recv(struct weft_conn *conn, struct weft_recv *recv);

/* Give up the connection's copies, so that their memory can be deregistered. */
void weft_stage_cancel(struct weft_conn *conn);
/* Free them, when the connection is destroyed. */
void weft_stage_free(struct weft_conn *conn);

#endif
