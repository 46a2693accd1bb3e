/* Packing a group's calls into launches. */
#ifndef WEFT_COLLECTIVES_EXEC_GPU_LAUNCH_H
#define WEFT_COLLECTIVES_EXEC_GPU_LAUNCH_H

#include "collectives/comm/comm.h"
#include "device/runtime.h"

/* The launch that is being filled. Only the running thread uses this part, under the run lock. */
struct weft_launch_builder {
	size_t next_call;       /* the index in the group of the next one to look at */
	size_t p2p_calls;       /* the communicator's sends and receives among those before it */
	bool has_launched;      /* since the communicator's last turn */
	unsigned short_threads; /* that it has work for in the short kernel; 0 if that cannot run it
				 */
	unsigned blocks;        /* that its works need */
	unsigned next_ring;     /* for the next collective */
	void *begun_event;
	struct weft_launch launch;
};

/* What p2p.c keeps between groups. Only the running thread uses this part, under the run lock. */
struct weft_p2p_state {
	uint64_t groups;                /* that have had sends or receives */
	struct weft_p2p_message *table; /* in GPU memory */
	size_t table_capacity;
};

/* Launch the communicator's sends and receives, of which there are so many among the calls. */
int weft_p2p_launch(struct weft_comm *comm, struct weft_call *calls, size_t p2p_calls);

#endif
