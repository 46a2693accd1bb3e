/*
 * The library's harness (tests/library/world.h) on GPU memory, for a real GPU and, with SIMULATED,
 * for the simulated one. Each rank uses the stream whose number is the rank's.
 */
#ifndef WEFT_TESTS_GPU_HARNESS_H
#define WEFT_TESTS_GPU_HARNESS_H

#include <cuda_runtime_api.h>

#include "tests/library/world.h"

#define MAX_GPUS 16

/* Fail the test with CUDA's error text unless the call succeeds. */
#define CUDA(call)                                                                                 \
	do {                                                                                       \
		cudaError_t error = (call);                                                        \
		if (error)                                                                         \
			fail_test(cudaGetErrorString(error), __FILE__, __LINE__);                  \
	} while (0)

/* How data gets from one rank to another. */
enum data_path {
	PEER_MEMORY,  /* through the reader's GPU memory */
	THROUGH_HOST, /* through shared host memory */
	VIA_NETWORK,  /* through the proxy: by TCP, unless the test has added adapters */
	MIXED,        /* by peer memory within pairs of ranks, and by the network between pairs */
	DATA_PATHS
};

/* The long sweeps run one in so many of their cases. TEST_SAMPLE overrides the build's value. */
int gpu_sample(void);
/* Make trials run on the GPU. This makes no call to CUDA, so that a test can still fork. */
void gpu_setup(void);
/* Set the settings that make new communicators take the path. Returns the layout that it needs. */
enum layout gpu_select_path(enum data_path path);
void gpu_world_open(struct world *world, int ranks, enum data_path path);

/* Returns a stream of the calling thread's current GPU. */
cudaStream_t gpu_stream(int number);
/*
 * Returns a copy of the bytes on the GPU. It is never freed, because freeing would wait for other
 * ranks' kernels. Its memory is reused after 256 MiB of further uploads.
 */
void *gpu_upload(const void *host, size_t bytes);
/* Wait for the communicator's calls, which must succeed, and then copy to the host. */
void gpu_download(ncclComm_t comm, void *host, const void *copy, size_t bytes);
/* Copy in any direction, and wait for the copy but for no kernel. */
void gpu_copy(void *to, const void *from, size_t bytes);

/*
 * On every rank, capture the trial in a CUDA graph and replay that on new data, with ordinary calls
 * before and between the replays. Each rank calls the library GPU_REPLAY_CALLS times.
 */
#define GPU_REPLAY_CALLS 3
void gpu_replay(struct world *world, struct trial trial);

/* As a body for each_rank(): run gpu_trial_count random trials, several on the stream at a time. */
extern int gpu_trial_count;
void gpu_run_trials(struct world *world, int rank);
/* Run trials over each path, as one of GPU_PROCESS_RANKS processes that meet at NCCL_COMM_ID. */
#define GPU_PROCESS_RANKS 3
void gpu_run_process_rank(int rank);

/* processes.c */

/* Set NCCL_COMM_ID for the processes that the test will fork. Skips if it cannot fork. */
void gpu_prepare_to_fork(void);
/* Run body for each rank in a process of its own. Rank 0 runs in this process. */
void gpu_in_processes(int ranks, void (*body)(int rank));

#endif
