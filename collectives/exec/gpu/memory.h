/*
 * A communicator's memory on its GPU, and the host memory that it has pinned for the GPU.
 *
 * Freeing either kind waits for every kernel on the GPU, and such a kernel may be waiting for the
 * very thread that frees. Where that could happen, or a peer could still write, the memory stays
 * until the process has no communicator left.
 */
#ifndef WEFT_COLLECTIVES_EXEC_GPU_MEMORY_H
#define WEFT_COLLECTIVES_EXEC_GPU_MEMORY_H

#include "collectives/comm/comm.h"

/* The set-up thread writes this part at first, and then the running thread, under the run lock. */
struct weft_gpu_memory {
	struct weft_gpu_alloc *allocs;
	char *pool; /* what weft_gpu_alloc_small() has left of its last allocation */
	size_t pool_bytes;
};

/* Count a new communicator of the process. */
void weft_gpu_memory_open(void);
/* Free the communicator's memory now, or else together with the process's last communicator. */
void weft_gpu_memory_close(struct weft_comm *comm, bool now);

/*
 * The allocating functions need the communicator's GPU to be current. New memory is zeroed, and all
 * memory lasts as long as the communicator.
 */
int weft_gpu_alloc(struct weft_comm *comm, size_t bytes, void **out);
/* Small objects share an allocation. */
int weft_gpu_alloc_small(struct weft_comm *comm, size_t bytes, void **out);
/* Map host memory and pin it. Gives its address on the host, and as the GPU sees it. */
int weft_gpu_alloc_host(struct weft_comm *comm, size_t bytes, void **host, void **gpu_address);
/* Take over a mapping of host memory, and pin it. */
int weft_gpu_adopt_host(struct weft_comm *comm, void *host, size_t bytes, void **gpu_address);
/* Take over memory that has been imported from another process. */
int weft_gpu_adopt_import(struct weft_comm *comm, void *memory);

#endif
