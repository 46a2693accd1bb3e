/* How a communicator has been configured, and which cores it runs on. */
#ifndef WEFT_COLLECTIVES_COMM_OPTIONS_H
#define WEFT_COLLECTIVES_COMM_OPTIONS_H

#include <sched.h>

#include "base/settings.h"

/* Only init/ writes these fields, before the communicator is ready. They are then constant. */
struct weft_comm_options {
	/* These come from ncclConfig_t, the parent and the settings, before the handle exists. */
	bool blocking;
	bool wants_collnet;
	bool mixes_graphs; /* Replays of CUDA graphs are ordered with each other and with calls. */
	bool orders_launches; /* Its kernels begin in order with those of others that have this. */
	int device;           /* the GPU's number in this process */
	int traffic_class;    /* -1 for the default */
	int min_blocks;       /* that a large collective may use, if the GPU has them; or 0 */
	int max_blocks;       /* of a kernel; 0 for no limit */
	int rma_contexts, rma_signals; /* The signals are each context's. */
	bool rma_eager;                /* Signals need no window. */

	/* The set-up thread finds these out. */
	bool oversubscribed; /* More ranks than cores share its cores, so a wait must not spin. */
	cpu_set_t nic_cores; /* those of its cores that are next to its NIC; may be empty */

	struct weft_config config; /* the settings when it, or its first ancestor, was made */
};

#endif
