/* Letting another rank of the host map GPU memory. The communicator's GPU must be current. */
#ifndef WEFT_COLLECTIVES_EXEC_GPU_SHARE_H
#define WEFT_COLLECTIVES_EXEC_GPU_SHARE_H

#include "collectives/comm/comm.h"
#include "collectives/oob/fd_passing.h"
#include "device/runtime.h"

/* This goes on the wire. */
struct weft_gpu_share {
	struct weft_gpu_handle handle;
	struct weft_fd_ticket ticket;
};

struct weft_gpu_import {
	char *memory;  /* the shared range, as this GPU sees it */
	void *mapping; /* to release, or NULL if the memory is used where its owner has it */
};

/*
 * Share memory with so many ranks, until its ticket is withdrawn. Returns -ENOENT, and logs
 * nothing, unless the runtime has allocated it.
 */
int weft_gpu_share(struct weft_comm *comm, const void *memory, size_t bytes, unsigned ranks,
		   struct weft_gpu_share *share);
/* Map what the rank has shared. It logs nothing. After -EAGAIN, call it again or cancel the fetch.
 */
int weft_gpu_try_import(struct weft_comm *comm, int rank, const struct weft_gpu_share *share,
			struct weft_fd_fetch *fetch, struct weft_gpu_import *out);
/* The same, but it waits. It gives up with -EAGAIN after timeout_ns, or if the communicator stops.
 */
int weft_gpu_import(struct weft_comm *comm, int rank, const struct weft_gpu_share *share,
		    uint64_t timeout_ns, struct weft_gpu_import *out);

#endif
