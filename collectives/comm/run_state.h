/* The part of a communicator that both executors use while they run a group of calls. */
#ifndef WEFT_COLLECTIVES_COMM_RUN_STATE_H
#define WEFT_COLLECTIVES_COMM_RUN_STATE_H

#include "base/lock.h"

/* exec/ owns this part, and writes it only under its lock. */
struct weft_comm_run_state {
	/*
	 * The run lock. Its holder is the running thread, and may use the communicator's executor
	 * and FIFOs. Only exec/exec.c and a GPU's weft-link thread take it. On the CPU it is
	 * held while a call waits for other ranks, so a thread that has no call to run only ever
	 * tries it.
	 */
	struct weft_lock lock;
	struct weft_comm *next_in_group; /* the next communicator of the running group, or NULL */
	unsigned chan_sets_taken;        /* by the running group's collectives so far */
	uint64_t audited_collectives;    /* how many had begun at the last weft_exec_audit() */
	uint64_t audited_at;
};

#endif
