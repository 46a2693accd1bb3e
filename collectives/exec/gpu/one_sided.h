/*
 * Puts, signals and waits on a GPU. Each batch is one kernel (device/window.h). That copies to the
 * windows which are mapped, and hands the other puts to the proxy thread.
 */
#ifndef WEFT_COLLECTIVES_EXEC_GPU_ONE_SIDED_H
#define WEFT_COLLECTIVES_EXEC_GPU_ONE_SIDED_H

#include "collectives/window/windows.h"

struct weft_gpu_one_sided {
	/* The running thread writes these fields, under the run lock. */
	struct weft_window_cursor cursor;
	struct weft_window_queue *_Atomic queue; /* NULL until a put needs the RMA table */
	struct weft_window_queue *queue_on_gpu;

	/* Only the proxy thread uses these fields. */
	uint32_t taken; /* the queue's batches that it has begun */
	struct weft_window_posts posts;
};

/* Launch the cursor's next batch. The communicator's GPU must be current. */
int weft_one_sided_launch(struct weft_comm *comm);
/*
 * On the proxy thread: advance the batch that a kernel has queued. Returns whether it got further.
 */
bool weft_one_sided_progress(struct weft_comm *comm, bool *has_unsent);

#endif
