/*
 * What the files of `weft bench` share. `weft tune` and `weft replay` also use its launcher and its
 * measurements.
 */
#ifndef WEFT_TOOLS_BENCH_H
#define WEFT_TOOLS_BENCH_H

#include <nccl.h>

#include "collectives/plans/plan.h"
#include "device/runtime.h"
#include "reduce/reduce.h"
#include "tools/weft/cli.h"

#define BENCH_SENDRECV WEFT_SEND /* each rank sends to the next, and receives from the previous */
#define BENCH_BUFFERS 3

struct bench_options {
	enum weft_collective collective;
	size_t min_bytes, max_bytes;
	size_t step, factor; /* between sizes; `factor` applies if `step` is 0 */
	size_t iterations, warmups, calls_per_group, root;
	size_t local_ranks;      /* the value of --ranks, or 0 */
	size_t check, registers; /* nonzero to check results, and to register the buffers */
	size_t default_ranks;    /* how many to fork with no launcher and no --ranks; 0 means two */
	size_t graph_launches;   /* of a graph that holds all iterations; 0 for no graph */
	int type, op;
	bool json, mallocs, on_gpu;
};

struct bench_rank {
	ncclComm_t comm;
	int rank, ranks;
	ncclComm_t control; /* a communicator on host memory, for the timings; it may be `comm` */
	const struct weft_gpu_runtime *gpu; /* NULL on host memory */
	void *stream;                       /* of the calls on `comm` */
};

struct bench_timing {
	double microseconds; /* the slowest rank's mean */
	uint64_t wrong;      /* elements, over all ranks */
};

struct bench_row {
	size_t bytes, count;
	struct bench_timing out_of_place, in_place;
};

extern const char *const bench_collectives[BENCH_SENDRECV + 1], *const bench_ops[ncclNumOps];

/* command.c: the ratio of bus bandwidth to algorithm bandwidth, as nccl-tests defines it. */
double bench_bus_factor(enum weft_collective collective, double ranks);

/* options.c. Returns an exit status, or -1 after --help. */
int bench_parse(int argc, char **argv, struct bench_options *options);
/* Set max_bytes unless it was given, and refuse options that conflict. Returns an exit status. */
int bench_finish_options(struct bench_options *options, size_t default_max_bytes);

/*
 * launch.c: run `body` as this process's rank, forking the other ranks if there is no launcher.
 * Returns an exit status.
 */
int bench_launch(const struct bench_options *options,
		 int (*body)(const struct bench_options *options, const struct bench_rank *self));
/*
 * All ranks call the next three together, and each returns an exit status.
 *
 * Group the ranks into hosts as the library does, in a zeroed graph that the caller frees.
 * With counts_p2p, ranks also belong together if only their GPUs may share memory.
 * *local_rank is the rank's index on its machine.
 */
int bench_locate(const struct bench_rank *self, bool counts_p2p, struct weft_graph *graph,
		 int *local_rank);
/*
 * Give the rank a GPU and a stream. The ranks of a machine take its GPUs in turn. Communicators and
 * buffers that are made afterwards are on that GPU.
 */
int bench_open_gpu(struct bench_rank *self, int local_rank);
/* Set self->comm to a new communicator of all ranks, which the caller destroys. */
int bench_new_comm(struct bench_rank *self);
/* Print why a call of the library failed, and return CLI_FAILED. */
int bench_report_failure(const struct bench_rank *self);

/* measure.c. `memory` is two buffers of max_bytes each, and for a GPU a third on the host. */
int bench_allocate(const struct bench_options *options, char *memory[BENCH_BUFFERS]);
void bench_free(const struct bench_options *options, char *const memory[BENCH_BUFFERS]);
ncclResult_t bench_measure(const struct bench_options *options, const struct bench_rank *self,
			   char *const memory[BENCH_BUFFERS], size_t bytes, struct bench_row *row);

#endif
