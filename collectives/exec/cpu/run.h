/* The CPU executor's part of a communicator, and a run: one call while the CPU runs it. */
#ifndef WEFT_COLLECTIVES_EXEC_CPU_RUN_H
#define WEFT_COLLECTIVES_EXEC_CPU_RUN_H

#include "collectives/fifo/fifo.h"

#define WEFT_PLAN_CACHE_ENTRIES 256

struct weft_cached_plan {
	struct weft_plan *plan;
	unsigned chan_sets; /* a bit for each set in which the plan's FIFOs exist */
	unsigned runs;      /* that are using the plan */
};

struct weft_zcopy_vote {
	uint64_t long_calls;   /* that could have opened a vote */
	bool open;             /* Its call is to run with the group that is starting or running. */
	bool all_capable;      /* the outcome of the last vote */
	uint8_t value;         /* the buffer of its call */
	struct weft_call call; /* It is not the application's, so it is not in the call log. */
};

/* A worker's place in its steps. */
struct weft_cpu_cursor {
	size_t slice;
	int step, operand;
};

struct weft_cpu_worker {
	struct weft_cpu_cursor next;      /* the step to do next */
	struct weft_cpu_cursor ahead;     /* the message to tell the network of next */
	const struct weft_fifo *stuck_on; /* the FIFO that held up its last step, or NULL */
};

/* Only the running thread uses this part, under the run lock. */
struct weft_cpu_executor {
	uint64_t runs;                      /* how many have begun */
	uint64_t copied_bytes, zcopy_bytes; /* moved through slots, and without a copy */
	void **step_pointers;               /* working space for the operands of the widest step */
	struct weft_zcopy_vote zcopy_vote;
	struct weft_cpu_chan_set {
		struct weft_cpu_run *last_run; /* of the running group; NULL outside one */
		struct weft_cpu_worker workers[WEFT_PLAN_WORKERS]; /* of the set's active run */
		char *scratch;
		size_t scratch_bytes;
	} chan_sets[WEFT_CHAN_SETS];
	struct weft_cached_plan plans[WEFT_PLAN_CACHE_ENTRIES];
};

/*
 * The runs of a group that use the same FIFOs form a queue, and only the first of each queue is
 * active. The others cost no time while they wait, however many they are.
 */
struct weft_cpu_run {
	struct weft_call *call;
	struct weft_cpu_run *successor;   /* the next in its queue, or NULL */
	struct weft_cpu_run *next_active; /* in the group's list of active runs */
	int unfinished_workers;           /* once it is active */
	/* A run that is stuck waits at least for this FIFO, unless it is NULL. */
	struct weft_fifo *last_tried;
	uint64_t serial; /* among its communicator's runs, from 1 */

	/*
	 * The plan belongs to p2p_fifo if there is one, else to `cached` if set, else to the run.
	 */
	const struct weft_plan *plan;
	struct weft_cached_plan *cached;
	struct weft_fifo *p2p_fifo; /* of a send or a receive */

	int first_channel;
	bool zcopy;          /* FIFOs may use the application's buffers. */
	bool streams_output; /* The output is too large for the caches, and is written past them. */
	size_t element_bytes;
	/*
	 * The elements that slices cover: the call's count, or one fixed chunk's if the plan has
	 * those.
	 */
	size_t count;
	size_t chunk_elements; /* of a chunk in one slice */
	size_t slices;
	struct weft_cpu_worker *workers; /* its channel set's, or p2p_worker */
	struct weft_cpu_worker p2p_worker;
};

/* Open a vote for a long call, if one is due. Returns whether it did; its call must then run. */
bool weft_zcopy_vote_open_if_due(const struct weft_call *call);
/* Take the outcome of a vote whose call has run. */
void weft_zcopy_vote_close(struct weft_zcopy_vote *vote);

/* Do the steps that can be done without waiting. Returns whether there were any. */
bool weft_cpu_run_advance(struct weft_cpu_run *run);

#endif
