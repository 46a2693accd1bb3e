/* What keeps a communicator's launches in order, whatever their streams. */
#ifndef WEFT_COLLECTIVES_EXEC_GPU_ORDER_H
#define WEFT_COLLECTIVES_EXEC_GPU_ORDER_H

#include <stdatomic.h>

#include "collectives/comm/comm.h"
#include "device/runtime.h"

/*
 * The running thread writes this part, under the run lock. Any thread may read the atomic fields.
 */
struct weft_launch_order {
	_Atomic uint64_t serial;    /* of the latest launch that was not captured */
	_Atomic bool ever_captured; /* A CUDA graph may replay one of its launches at any time. */
	void *stream;               /* the running group's first, on which it runs */
	struct weft_stream_state stream_state, last_stream, last_captured_stream;
	void *join_event;   /* orders a group's other streams with its first */
	void *launch_event; /* follows the latest launch outside a capture; NULL with can_wait_value
			     */
	void *capture_event; /* follows the latest launch inside a capture */
	/* This follows the latest launch or replay, once there has been a capture. See
	 * mixes_graphs. */
	void *replay_event;
	struct weft_gpu_order *gpu_order; /* with orders_launches; otherwise NULL */
};

/* All these functions need the communicator's GPU to be current. */
int weft_order_open(struct weft_comm *comm);
/* Once the ranks are known: follow the communicator's orders_launches. */
int weft_order_configure(struct weft_comm *comm);
/* This leaves the replay event to the caller. */
void weft_order_close(struct weft_comm *comm);

/* Find the group's stream for this communicator, and whether that is being captured. */
int weft_order_find_stream(struct weft_comm *comm, const struct weft_call *calls);
/* Make that stream wait for the group's other streams, and for the communicator's last launch. */
int weft_order_begin_group(struct weft_comm *comm, const struct weft_call *calls, size_t count);
/* Launch a kernel on that stream. hdr is the one in its arguments, and gets its serial. */
int weft_order_launch(struct weft_comm *comm, struct weft_launch_hdr *hdr,
		      struct weft_kernel_call *call);
/* Make the group's other streams wait for that one. */
int weft_order_end_group(struct weft_comm *comm, const struct weft_call *calls, size_t count);

/* Whether a replay is known to be unfinished. Any thread may ask. */
bool weft_order_has_pending_replay(const struct weft_comm *comm);

#endif
