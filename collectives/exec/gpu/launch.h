/* What keeps a communicator's launches in order, whatever their streams. */
#ifndef WEFT_COLLECTIVES_EXEC_GPU_LAUNCH_H
#define WEFT_COLLECTIVES_EXEC_GPU_LAUNCH_H

#include <stdatomic.h>

#include "device/runtime.h"

/*
 * The running thread writes this part, under the run lock. Any thread may read the atomic fields.
 */
struct weft_launch_order {
	_Atomic uint64_t serial;    /* of the latest launch that was not captured */
	_Atomic bool ever_captured; /* A CUDA graph may replay one of its launches at any time. */
	struct weft_stream_state last_stream, last_captured_stream;
	void *join_event;    /* orders a group's other streams with its first */
	void *capture_event; /* follows the latest launch inside a capture */
	void *replay_event; /* follows the latest launch or replay, once there has been a capture */
};

/* Create the events, with the GPU current. */
int weft_launch_order_open(struct weft_launch_order *order, const struct weft_gpu_runtime *runtime);
void weft_launch_order_close(struct weft_launch_order *order,
			     const struct weft_gpu_runtime *runtime);

#endif
