/*
 * The memory registrations (MRs) of an application's buffers on the connection of a WEFT_FIFO_NET.
 * A buffer from fifo/user_reg.h gets an MR when the connection first carries it.
 */
#ifndef WEFT_COLLECTIVES_FIFO_USER_MR_H
#define WEFT_COLLECTIVES_FIFO_USER_MR_H

#include "collectives/fifo/fifo.h"

/* Whether the connection can use the bytes where they are. If so, *mr is what to post them with. */
bool weft_fifo_get_user_mr(struct weft_fifo *fifo, const void *memory, size_t bytes, void **mr);
/* Deregister all of the FIFO's MRs, before its connection closes. */
void weft_fifo_dereg_user_mrs(struct weft_fifo *fifo);
/*
 * Deregister, on all FIFOs, the MRs of buffers that are no longer registered. Needs the run lock.
 */
void weft_fifos_dereg_stale_mrs(struct weft_comm *comm);

#endif
