/*
 * Copies between GPU memory and the host, for sockets. They run in the background, because a call
 * of the GPU's runtime may wait for the program while the program waits for the copy. An adapter
 * makes a copy if any can, since that needs no such call. It also takes over the copies for which
 * the runtime is not ready. The functions are thread-safe, and only the last one waits.
 */
#ifndef WEFT_NET_MEM_GPU_COPY_H
#define WEFT_NET_MEM_GPU_COPY_H

#include "base/pool.h"
#include "net/mem/region.h"

struct weft_gpu_copy {
	/* These two are for the holder's use. */
	struct weft_gpu_copy *next;
	uint32_t imm;
	size_t len;
	uint64_t started_at;

	/* The others, up to `bytes`, are mem/gpu_copy.c's. */
	struct weft_region *region;
	struct weft_stager *stager;
	char *gpu;
	bool to_gpu;
	_Atomic int result;
	unsigned refs;
	bool claimed;                    /* A thread is copying, so no other may. */
	bool with_adapter, with_runtime; /* That job is queued or running. */
	uint64_t offered_at;             /* When an adapter was last looked for. */
	struct weft_pool_job adapter_job, runtime_job;

	_Alignas(16) char bytes[]; /* The host's side. */
};

/* Returns NULL without memory. */
struct weft_gpu_copy *weft_gpu_copy_create(size_t len);
/*
 * The region must have a stager, and be held until the copy is done or cancelled. A write keeps the
 * order that weft_gdr_write() does.
 */
void weft_gpu_copy_start(struct weft_gpu_copy *copy, struct weft_region *region, char *gpu,
			 bool to_gpu);
/* Returns 0 if a copy that was started is done, -EAGAIN, -ECANCELED or -EFAULT. */
int weft_gpu_copy_test(struct weft_gpu_copy *copy);
/* Give a copy up unless it is done. One that is under way cannot be stopped, and is abandoned. */
void weft_gpu_copy_cancel(struct weft_gpu_copy *copy);
/* Cancel the copy and let go of it. It may be NULL. */
void weft_gpu_copy_free(struct weft_gpu_copy *copy);

/*
 * Wait until abandoned copies are done with their memory, but give up on one that is held up for a
 * second. Call it without a connection's lock.
 */
void weft_gpu_copies_await_abandoned(void);

#endif
