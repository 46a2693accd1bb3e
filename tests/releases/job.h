/*
 * A job of real NCCL on one GPU. Each rank is a thread with its own copies of libnccl and of the
 * plugin, and takes the others for other hosts, so that all traffic crosses the plugin.
 *
 * Every failure ends the process, with its cause on standard error.
 */
#ifndef WEFT_TESTS_RELEASES_JOB_H
#define WEFT_TESTS_RELEASES_JOB_H

#include <cuda_runtime_api.h>
#include <limits.h>
#include <stdio.h>

#include "base/util.h"
#include "collectives/nccl.h"

#define MAX_RANKS 8
#define MAX_BLOCK_BYTES (16 * WEFT_MIB) /* a block is what one rank gives one other */

#define MUST(condition) ((condition) ? (void)0 : fail("%s:%d: %s", __FILE__, __LINE__, #condition))
#define CUDA(call) check_cuda(call, #call)
/* Each rank calls its own copy of NCCL, so functions are looked up by name. */
#define HAS(rank, name) (find_call(rank, #name) != NULL)
#define NCCL(rank, name, ...)                                                                      \
	check_nccl(rank, ((__typeof__(&name))find_call(rank, #name))(__VA_ARGS__), #name)

struct rank {
	int number;
	char library_path[PATH_MAX];
	void *library;
	ncclComm_t comm;
	cudaStream_t stream;
	char *in, *out; /* on the GPU: the halves of one allocation */
	char *host, *expected;
	void *registration;
	ncclWindow_t window;
};

struct job {
	int rank_count;
	size_t buffer_bytes; /* of each of a rank's four buffers */
	size_t repeats;      /* of each operation, in a row */
	uint64_t busy_ns;    /* how long the ranks' threads last ran, in a timed step */
	struct rank ranks[MAX_RANKS];
};

extern struct job job;

/* main.c */
_Noreturn WEFT_PRINTF(1, 2) void fail(const char *fmt, ...);
void check_cuda(cudaError_t status, const char *call);

/* ranks.c */
/* Returns NULL if the rank's release lacks the call. */
void *find_call(const struct rank *rank, const char *name);
void check_nccl(const struct rank *rank, ncclResult_t result, const char *call);
/* Run `work` for all ranks at once, each on a thread, and wait for them. */
void on_each_rank(void (*work)(struct rank *rank));
/* The same, and set job.busy_ns. */
void time_each_rank(void (*work)(struct rank *rank));
/* Load FOLDER/rankN/libnccl.so for each rank N, in order, and allocate its buffers. */
void ranks_load(const char *folder);
void ranks_open(void);
void ranks_close(void);
void ranks_register(void);
void ranks_register_window(void);
/* Undo ranks_register() or ranks_register_window(). */
void ranks_deregister(void);

/* operations.c */
/* Run an operation on blocks of this size and check every byte. Returns false for a wrong name. */
bool operation_run(const char *name, size_t bytes);

/* adapters.c */
/* Give each rank a card of so many ports. `gpu` is "none", "peermem" or "dmabuf". */
void adapters_add(int ports, const char *gpu);
/* Make the next copy of the plugin that starts see only this rank's card. */
void adapters_show(int rank);
/* Take the last rank's first port down or up, once the ports have carried so many more bytes. */
void adapters_switch_port(bool up, uint64_t after);
/* Print the simulator's counts as members of a JSON object. */
void adapters_print(FILE *to);

/* lanes.c */
/* Print, as a member of a JSON object, the bytes that Weft's traces say each lane has received. */
void lanes_print(FILE *to);

#endif
