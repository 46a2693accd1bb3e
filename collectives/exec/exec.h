/*
 * Running calls on a communicator's executor: the CPU's, which returns when the calls are done, or
 * the GPU's, which returns when they are on their streams. Everything that takes a communicator's
 * run lock (comm/run_state.h) for the application is here. Any thread may call these functions.
 */
#ifndef WEFT_COLLECTIVES_EXEC_EXEC_H
#define WEFT_COLLECTIVES_EXEC_EXEC_H

#include "collectives/comm/comm.h"

/*
 * Run one or more calls side by side. They are all on host memory or all on GPUs. After an error
 * every communicator of the calls has stopped, and on host memory their buffers are no longer used.
 */
int weft_exec_run(struct weft_call *calls, size_t count);
/*
 * The same for puts, signals and waits, which this reorders. If one is refused before any has
 * begun, as for a range outside its window, the communicators go on.
 */
int weft_exec_run_one_sided(struct weft_call *calls, size_t count);
/* Estimate a call's time in microseconds. No call of its communicator may be running. */
double weft_exec_estimate(struct weft_call *call);

/*
 * Have this rank's latest collectives compared with those of its two neighbours, unless a call is
 * running. It does not wait: a disagreement fails the communicator a moment later.
 */
void weft_exec_audit(struct weft_comm *comm);

/* Register or deregister an application's buffer. Neither function waits for a running call. */
int weft_exec_register(struct weft_comm *comm, const void *memory, size_t bytes, void **handle);
int weft_exec_deregister(struct weft_comm *comm, const void *handle);
/* Deregister a window, and its buffer if it has registered that. */
int weft_exec_deregister_window(struct weft_comm *comm, const void *handle);

/* On a GPU, during set-up: connect all that collectives need. It waits for all ranks. */
int weft_exec_preconnect(struct weft_comm *comm);

/*
 * Free the GPU memory of the communicator's links, once its calls have ended; and make the links
 * again. All ranks call these functions together, with no call in between, and each may wait for
 * the other ranks. CUDA graphs that were captured before can be replayed after. On host memory
 * there is nothing to free.
 */
int weft_exec_suspend(struct weft_comm *comm);
int weft_exec_resume(struct weft_comm *comm);

/* The bytes of GPU memory that a communicator has allocated. */
struct weft_memory_use {
	uint64_t suspendable; /* While it is suspended, this is what resuming will allocate. */
	uint64_t persistent;
};

struct weft_memory_use weft_exec_memory_use(struct weft_comm *comm);

#endif
