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
#define BENCH_MULSUM                                                                               \
	ncclNumOps /* nccl-tests' name for an operator from ncclRedOpCreatePreMulSum               \
		    */
#define BENCH_OPS (BENCH_MULSUM + 1)
#define BENCH_ALL (-1) /* as a type, an operator or a root: each of them in turn */

/* What follows each timed call or group. The numbers are those of nccl-tests' -z. */
enum bench_blocking {
	BENCH_NOT_BLOCKING,
	BENCH_BARRIER,        /* wait for the call, and then for all ranks */
	BENCH_WAIT,           /* wait for the call */
	BENCH_UNTIMED_BARRIER /* as BENCH_BARRIER, but the barrier's time is left out */
};

/* Whose time is reported. */
enum bench_average {
	BENCH_SLOWEST,
	BENCH_FASTEST,
	BENCH_MEAN,
	BENCH_RANK_0,
};

struct bench_options {
	enum weft_collective collective;
	size_t min_bytes, max_bytes;
	size_t step, factor; /* between sizes; `factor` applies if `step` is 0 */
	size_t iterations, warmups, calls_per_group;
	size_t cycles;                   /* sweeps over the sizes; 0 is without end */
	size_t local_ranks;              /* how many ranks to fork even under a launcher, or 0 */
	size_t gpus_per_thread, threads; /* the values of -g and -t */
	size_t check;                    /* how many calls are checked */
	size_t registers, timestamps;    /* nonzero to register the buffers, and to date each row */
	size_t default_ranks;  /* how many to fork with no launcher and no --ranks; 0 means two */
	size_t graph_launches; /* of a graph that holds all iterations; 0 for no graph */
	size_t blocking;       /* an enum bench_blocking */
	size_t timeout;        /* in seconds; 0 for none */
	enum bench_average average;
	int type, op, root; /* each may be BENCH_ALL, except for bench_measure() */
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
	double microseconds; /* of one call, for the ranks that --average chooses */
	uint64_t wrong;      /* elements, over all ranks */
};

struct bench_row {
	size_t bytes, count;
	struct bench_timing out_of_place, in_place;
};

extern const char *const bench_collectives[BENCH_SENDRECV + 1], *const bench_ops[BENCH_OPS];

static inline bool bench_has_root(enum weft_collective collective)
{
	return weft_collective_has_root(collective) && collective != BENCH_SENDRECV;
}

/* report.c: the ratio of bus bandwidth to algorithm bandwidth, as nccl-tests defines it. */
double bench_bus_factor(enum weft_collective collective, double ranks);

/* options.c. Returns an exit status, or -1 after --help. */
int bench_parse(int argc, char **argv, struct bench_options *options);
/* Set max_bytes unless it was given, and refuse options that conflict. Returns an exit status. */
int bench_finish_options(struct bench_options *options, size_t default_max_bytes);

/*
 * launch.c: run `body` as this process's rank or, if there is no launcher, in a child process
 * for each rank. Returns an exit status.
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

/*
 * timeout.c: with --timeout, end this process with a message if the step, such as "the start",
 * lasts longer. A step lasts until the next one starts, or until bench_timeout_stop().
 */
void bench_timeout_start(const struct bench_options *options, int rank, const char *step);
void bench_timeout_stop(void);

/* measure.c. `memory` is two buffers of max_bytes each, and for a GPU a third on the host. */
int bench_allocate(const struct bench_options *options, char *memory[BENCH_BUFFERS]);
void bench_free(const struct bench_options *options, char *const memory[BENCH_BUFFERS]);
ncclResult_t bench_measure(const struct bench_options *options, const struct bench_rank *self,
			   char *const memory[BENCH_BUFFERS], size_t bytes, struct bench_row *row);
/* Wait until all ranks have called this. */
ncclResult_t bench_barrier(const struct bench_rank *self);

#endif
