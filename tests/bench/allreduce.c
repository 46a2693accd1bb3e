/*
 * Times real NCCL's all-reduce between two "hosts" that share one GPU, and checks the sums.
 *
 *   allreduce-bench LIBNCCL0 LIBNCCL1 [PLUGIN0 PLUGIN1]
 *
 * Each rank is a thread with its own copy of NCCL, and of the plugin, under its own NCCL_HOSTID:
 * all traffic then crosses the network transport, and the kernels overlap, which those of two
 * processes cannot. Each input line, "BYTES REPEATS", is answered with the microseconds and the
 * CPU microseconds of one operation. compare.py drives it.
 */
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <nccl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"

#define RANKS 2
#define MOST_BYTES ((size_t)64 << 20)
#define MUST(call) must((int)(call), #call)
#define NCCL(rank, name) ((__typeof__(&name))dlsym((rank)->library, #name))

struct rank {
	int number;
	void *library;
	ncclComm_t comm;
	cudaStream_t stream;
	void *in, *out;
	float *host;
};

static struct {
	pthread_barrier_t barrier;
	ncclUniqueId id;
	size_t bytes;
	long repeats;
} job;

static void must(int status, const char *call)
{
	if (!status)
		return;
	fprintf(stderr, "allreduce-bench: %s gave %d\n", call, status);
	_exit(1);
}

static float input(size_t index, int rank)
{
	return (float)((index * 2654435761u >> 7) % 1021 + (size_t)rank);
}

/* A communicator of one makes this copy of NCCL read and keep its host id and its plugin. */
static void load(struct rank *rank, const char *library, const char *plugin)
{
	ncclUniqueId id;
	ncclComm_t alone;

	setenv("NCCL_HOSTID", rank->number ? "host1" : "host0", 1);
	setenv("NCCL_NET_PLUGIN", plugin ? plugin : "none", 1);
	setenv("NCCL_NET", plugin ? "Weft" : "Socket", 1);
	rank->library = dlopen(library, RTLD_NOW | RTLD_LOCAL);
	must(!rank->library, library);
	MUST(NCCL(rank, ncclGetUniqueId)(&id));
	MUST(NCCL(rank, ncclCommInitRank)(&alone, 1, id, 0));
	rank->host = malloc(MOST_BYTES);
	MUST(!rank->host);
	for (size_t i = 0; i < MOST_BYTES / sizeof(float); i++)
		rank->host[i] = input(i, rank->number);
	MUST(cudaMalloc(&rank->in, MOST_BYTES));
	MUST(cudaMalloc(&rank->out, MOST_BYTES));
	MUST(cudaMemcpy(rank->in, rank->host, MOST_BYTES, cudaMemcpyHostToDevice));
	MUST(cudaStreamCreateWithFlags(&rank->stream, cudaStreamNonBlocking));
}

static void reduce(struct rank *rank, long repeats)
{
	__typeof__(&ncclAllReduce) all_reduce = NCCL(rank, ncclAllReduce);

	for (long i = 0; i < repeats; i++)
		MUST(all_reduce(rank->in, rank->out, job.bytes / sizeof(float), ncclFloat, ncclSum,
				rank->comm, rank->stream));
	MUST(cudaStreamSynchronize(rank->stream));
	pthread_barrier_wait(&job.barrier);
}

static void measure(struct rank *rank)
{
	uint64_t wall, cpu;

	reduce(rank, 1 + job.repeats / 8);
	MUST(cudaMemsetAsync(rank->out, 0xff, job.bytes, rank->stream));
	reduce(rank, 0);
	cpu = weft_clock_read(CLOCK_PROCESS_CPUTIME_ID);
	wall = weft_now();
	reduce(rank, job.repeats);
	wall = weft_now() - wall;
	cpu = weft_clock_read(CLOCK_PROCESS_CPUTIME_ID) - cpu;
	MUST(cudaMemcpy(rank->host, rank->out, job.bytes, cudaMemcpyDeviceToHost));
	for (size_t i = 0; i < job.bytes / sizeof(float); i++)
		MUST(rank->host[i] != input(i, 0) + input(i, 1));
	pthread_barrier_wait(&job.barrier);
	if (!rank->number)
		printf("%.2f %.2f\n", (double)wall / 1e3 / (double)job.repeats,
		       (double)cpu / 1e3 / (double)job.repeats);
}

static void read_job(void)
{
	char line[64], *rest;

	if (!fgets(line, sizeof(line), stdin))
		_exit(0);
	job.bytes = strtoul(line, &rest, 10);
	job.repeats = strtol(rest, NULL, 10);
	MUST(job.bytes > MOST_BYTES || job.repeats < 1);
}

static void *run_rank(void *arg)
{
	struct rank *rank = arg;

	MUST(NCCL(rank, ncclCommInitRank)(&rank->comm, RANKS, job.id, rank->number));
	for (;;) {
		if (!rank->number)
			read_job();
		pthread_barrier_wait(&job.barrier);
		measure(rank);
	}
	return NULL;
}

int main(int argc, char **argv)
{
	static struct rank ranks[RANKS] = { { .number = 0 }, { .number = 1 } };
	pthread_t thread;

	must(argc != 3 && argc != 5, "usage: LIBNCCL0 LIBNCCL1 [PLUGIN0 PLUGIN1]");
	setvbuf(stdout, NULL, _IOLBF, 0);
	/* Anything done lazily could wait for the whole GPU, and so for the other rank's kernel. */
	setenv("CUDA_MODULE_LOADING", "EAGER", 1);
	setenv("NCCL_RUNTIME_CONNECT", "0", 1);
	setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);
	for (int i = 0; i < RANKS; i++)
		load(&ranks[i], argv[1 + i], argc == 5 ? argv[3 + i] : NULL);
	MUST(NCCL(ranks, ncclGetUniqueId)(&job.id));
	MUST(pthread_barrier_init(&job.barrier, NULL, RANKS));
	MUST(pthread_create(&thread, NULL, run_rank, &ranks[1]));
	run_rank(ranks);
}
