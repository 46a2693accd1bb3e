/*
 * What becomes of a communicator's memory. It must outlast the communicator's kernels, which after
 * an abort may still be queued. Once those have ended:
 *
 * - CUDA's GPU memory is released at once. A peer that still maps it keeps it alive.
 * - Releasing pinned memory, or HIP's, waits for every kernel on the GPU, and such a kernel may be
 *   waiting for the very thread that releases. Where that could happen, the memory becomes spare:
 * the next communicator that needs the same takes it. What a peer could still write to is released
 *   instead, once a new communicator finds that no other has a kernel. The process's last
 *   communicator releases all that is spare.
 *
 * All functions are thread-safe.
 */
#ifndef WEFT_COLLECTIVES_EXEC_GPU_RECLAIM_H
#define WEFT_COLLECTIVES_EXEC_GPU_RECLAIM_H

#include "collectives/comm/comm.h"
#include "device/runtime.h"

/* This is from malloc(). */
struct weft_gpu_alloc {
	struct weft_gpu_alloc *next;
	void *memory;
	void *gpu_address; /* of host memory */
	size_t bytes;      /* 0 for another rank's GPU memory */
	int device;
	enum weft_memory_kind kind; /* of GPU memory */
	bool is_on_host, is_shared, release_waits;
	bool is_lent; /* Another rank of the process may be using it, with no mapping of its own. */
};

/* A destroyed communicator's memory, and how to tell that its kernels have ended. */
struct weft_gpu_remains {
	struct weft_gpu_remains *next;
	struct weft_gpu_alloc *allocs;
	int device;
	const struct weft_kernel_status
		*status;    /* in one of those, or NULL if it launched nothing */
	uint64_t serial;    /* of its last launch */
	void *replay_event; /* follows its last replay of a CUDA graph, or is NULL; it is destroyed
			     */
	bool has_unseen_replays; /* Only waiting for the whole GPU tells that they have ended. */
};

/* Note a new communicator's executor, which has its runtime and must later be reclaimed. */
void weft_gpu_reclaim_open(struct weft_gpu_executor *gpu);
/*
 * Take over what a communicator leaves. may_wait says that no kernel on its GPU can be waiting for
 * this thread, and that no rank of the process uses its memory.
 */
void weft_gpu_reclaim(struct weft_gpu_executor *gpu, struct weft_gpu_remains remains,
		      bool may_wait);

/* Release the memory and its record now. */
void weft_gpu_release(const struct weft_gpu_runtime *runtime, struct weft_gpu_alloc *alloc);
void weft_gpu_add_spare(struct weft_gpu_alloc *alloc);
/* Release what has become free to. Then return spare memory of the wanted sort and size, or NULL.
 */
struct weft_gpu_alloc *weft_gpu_take_spare(const struct weft_gpu_runtime *runtime,
					   const struct weft_gpu_alloc *wanted);

#endif
