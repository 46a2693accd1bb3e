/*
 * The GPU executor, as the layers above see it. It puts calls on their streams as kernels, and
 * returns at once. A failure of the GPU's runtime is -ENOEXEC.
 */
#ifndef WEFT_COLLECTIVES_EXEC_GPU_EXECUTOR_H
#define WEFT_COLLECTIVES_EXEC_GPU_EXECUTOR_H

#include "collectives/comm/comm.h"
#include "collectives/exec/gpu/share.h"
#include "collectives/topo/topo.h"

/* What a rank tells all others of its GPU during set-up. It goes on the wire as it is. */
struct weft_gpu_proposal {
	uint32_t local_ranks; /* of its host */
	uint16_t blocks;      /* that its kernels can have */
	uint16_t ranks_on_gpu;
	uint16_t memory_gb_per_s;
	uint8_t reads_in_place;      /* as in struct weft_gpu_facts, for this rank */
	uint8_t preconnects;         /* It has NCCL_RUNTIME_CONNECT=0. */
	struct weft_gpu_share trial; /* its state, for the other ranks of its host to map */
};

/* Give the runtime and the thread's current GPU, or NULL and 0 if communicators use host memory. */
int weft_gpu_find(const struct weft_config *config, const struct weft_gpu_runtime **runtime,
		  int *device);
/* Give a new communicator the GPU executor, on the device of its options. */
int weft_gpu_open(struct weft_comm *comm, const struct weft_gpu_runtime *runtime);
/* Returns NULL for a communicator on host memory. */
const struct weft_gpu_runtime *weft_gpu_runtime(const struct weft_comm *comm);

/* The set-up thread calls the next five functions in turn. */
void weft_gpu_describe(const struct weft_comm *comm, struct weft_peer *self);
int weft_gpu_propose(struct weft_comm *comm, struct weft_gpu_proposal *own);
/*
 * Find with the other ranks which GPUs use each other's memory. *all_reach says whether all of each
 * host do. topo may be NULL for a single rank.
 */
int weft_gpu_find_reach(struct weft_comm *comm, const struct weft_gpu_proposal *all,
			const struct weft_topo *topo, bool *all_reach);
int weft_gpu_configure(struct weft_comm *comm, const struct weft_gpu_proposal *all);
/* This is only for NCCL_RUNTIME_CONNECT=0. It needs the run lock, and waits for all ranks. */
int weft_gpu_preconnect(struct weft_comm *comm);

/*
 * Put the calls on their streams. This waits only for their links to connect. comms lists their
 * communicators in the order of their ids, and the caller holds their run locks.
 */
int weft_gpu_run(struct weft_call *calls, size_t count, struct weft_comm *comms);
/* The same for one-sided calls that have been prepared and sorted. It waits for nothing. */
int weft_gpu_run_one_sided(struct weft_call *calls, size_t count, struct weft_comm *comms);
extern const struct weft_window_ops weft_gpu_window_ops;

/* Suspend or resume, as exec/exec.h describes. It needs the run lock. */
int weft_gpu_set_suspended(struct weft_comm *comm, bool suspended);
/* Count the bytes of GPU memory. Any thread may. */
void weft_gpu_count_memory(const struct weft_comm *comm, uint64_t *in_links, uint64_t *other);

/* Any thread may register or deregister. Registering waits a little for the host's other ranks. */
void weft_gpu_ipc_register(struct weft_comm *comm, const void *memory, size_t bytes);
void weft_gpu_deregister(struct weft_comm *comm, const void *memory, size_t bytes);

/* If a kernel has found a fault, wait until the proxy thread has failed the communicator for it. */
void weft_gpu_wait_for_fault_report(struct weft_comm *comm);
/*
 * Wait for the kernels that have been launched. Returns whether the communicator stopped meanwhile.
 */
bool weft_gpu_await_kernels(struct weft_comm *comm);
/* End the communicator's own threads. Call this before the FIFOs are closed. */
void weft_gpu_stop_threads(struct weft_comm *comm);
/* Free the executor. Call this after the FIFOs are closed. */
void weft_gpu_close(struct weft_comm *comm);

#endif
