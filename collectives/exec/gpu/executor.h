/*
 * The GPU executor, as the layers above see it. It puts calls on their streams as kernels, and
 * returns at once. A failure of the GPU's runtime is -ENOEXEC.
 */
#ifndef WEFT_COLLECTIVES_EXEC_GPU_EXECUTOR_H
#define WEFT_COLLECTIVES_EXEC_GPU_EXECUTOR_H

#include "collectives/comm/comm.h"
#include "device/runtime.h"

/* What a rank tells all others of its GPU during set-up. It goes on the wire as it is. */
struct weft_gpu_proposal {
	uint8_t peer_access; /* the worst that it has to the other GPUs of its host */
	uint16_t blocks;     /* that its kernels can have */
};

/* Give the runtime and the thread's current GPU, or NULL and 0 if communicators use host memory. */
int weft_gpu_find(const struct weft_config *config, const struct weft_gpu_runtime **runtime,
		  int *device);
/* Give a new communicator the GPU executor, on the device of its options. */
int weft_gpu_open(struct weft_comm *comm, const struct weft_gpu_runtime *runtime);
/* Returns NULL for a communicator on host memory. */
const struct weft_gpu_runtime *weft_gpu_runtime(const struct weft_comm *comm);

/*
 * The set-up thread calls weft_gpu_describe(), weft_gpu_propose() and weft_gpu_configure() in turn.
 */
void weft_gpu_describe(const struct weft_comm *comm, struct weft_peer *self);
int weft_gpu_propose(struct weft_comm *comm, struct weft_gpu_proposal *own);
/* This takes over the array, which is from malloc() and has all ranks' proposals. */
int weft_gpu_configure(struct weft_comm *comm, struct weft_gpu_proposal *proposals);

/*
 * Put the calls on their streams. This waits only for their links to connect. comms lists their
 * communicators, whose run locks the caller holds.
 */
int weft_gpu_run(struct weft_call *calls, size_t count, struct weft_comm *comms);

/* Any thread may register or deregister. Both wait a little for the other ranks of the host. */
void weft_gpu_ipc_register(struct weft_comm *comm, const void *memory, size_t bytes);
void weft_gpu_ipc_deregister(struct weft_comm *comm, const void *memory, size_t bytes);

/* If a kernel has found a fault, wait until the proxy thread has failed the communicator for it. */
void weft_gpu_wait_for_fault_report(struct weft_comm *comm);
/*
 * Wait for the kernels that have been launched. Returns whether the communicator stopped meanwhile.
 */
bool weft_gpu_await_kernels(struct weft_comm *comm);
/* End the proxy thread and the weft-map threads. Call this before the FIFOs are closed. */
void weft_gpu_stop_threads(struct weft_comm *comm);
/* Free the executor. Call this after the FIFOs are closed. */
void weft_gpu_close(struct weft_comm *comm);

#endif
