/*
 * A communicator's memory on its GPU, and the host memory that it has pinned for the GPU. reclaim.h
 * says what becomes of both in the end.
 */
#ifndef WEFT_COLLECTIVES_EXEC_GPU_MEMORY_H
#define WEFT_COLLECTIVES_EXEC_GPU_MEMORY_H

#include "collectives/exec/gpu/reclaim.h"

#define WEFT_POOL_OBJECT_BYTES (512 * WEFT_KIB)

/* The pools that small objects come from. */
enum weft_gpu_pool {
	WEFT_POOL_CACHED, /* GPU memory that only one block uses at a time */
	WEFT_POOL_POLLED, /* GPU memory that blocks or the host change under running kernels */
	WEFT_POOL_PINNED, /* host memory */
	WEFT_POOLS
};

/*
 * The set-up thread writes this part at first, and then the running thread, under the run lock. Any
 * thread may read the counts.
 */
struct weft_gpu_memory {
	struct weft_gpu_alloc *allocs;
	struct {
		char *next;
		size_t bytes_left;
	} pools[WEFT_POOLS];
	_Atomic uint64_t link_bytes, pool_bytes; /* of GPU memory */
	_Atomic uint64_t suspended_bytes; /* that its links had when it was suspended, or 0 */
};

/*
 * These functions need the communicator's GPU to be current. New memory is zeroed, and lasts as
 * long as the communicator unless it is freed.
 */

/* Allocate GPU memory for a link's rings, which is not zeroed. A peer is to map it if is_shared is
 * set. */
int weft_gpu_alloc_rings(struct weft_comm *comm, size_t bytes, bool is_shared, void **out);
/* An object of over WEFT_POOL_OBJECT_BYTES is not zeroed. It waits for the GPU to refill a pool. */
int weft_gpu_alloc_small(struct weft_comm *comm, enum weft_gpu_pool pool, size_t bytes, void **out);
/* Map host memory and pin it. Gives its address on the host, and as the GPU sees it. */
int weft_gpu_alloc_host(struct weft_comm *comm, size_t bytes, void **host, void **gpu_address);
/* Take over a mapping of host memory that another rank has too, and pin it. */
int weft_gpu_adopt_host(struct weft_comm *comm, void *host, size_t bytes, void **gpu_address);
/* The same, but after a failure the mapping is still the caller's. */
int weft_gpu_pin_host(struct weft_comm *comm, void *host, size_t bytes, void **gpu_address);
/* Take over a mapping of another rank's GPU memory. It may be NULL. */
int weft_gpu_adopt_import(struct weft_comm *comm, void *mapping);
/*
 * Free rings, host memory or an import that no kernel uses any more. It does nothing for any other
 * pointer. Where the GPU has release_waits, it waits for kernels.
 */
void weft_gpu_free(struct weft_comm *comm, const void *memory);

#endif
