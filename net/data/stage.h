/*
 * Carrying GPU memory over a socket. The sender copies a message to the host once, for all of its
 * fragments. The receiver reads each fragment into its lane's host buffer, and copies it to the GPU
 * only when it is whole.
 */
#ifndef WEFT_NET_DATA_STAGE_H
#define WEFT_NET_DATA_STAGE_H

#include "net/conn/tx.h"
#include "net/data/rx.h"

/*
 * Make a send that is not empty ready for a socket. Returns false if the connection has failed, or
 * if either end has GPU memory that cannot be copied, so that the send must wait for RDMA.
 */
bool weft_stage_send(struct weft_conn *conn, struct weft_send *send);

/* Get the lane's host buffer for a fragment. A copy thread may call it, without the lock. */
int weft_stage_get_dest(struct weft_lane *lane, const struct weft_rx_slot *slot, uint32_t len,
			struct weft_frag_dest *dest);

/* Copy bytes to the slot's GPU memory. A copy thread may call it, without the lock. */
int weft_stage_to_gpu(const struct weft_rx_slot *slot, size_t offset, const char *bytes,
		      uint32_t len);

#endif
