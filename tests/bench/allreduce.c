/*
 * Times an all-reduce between ranks that share one GPU, and checks the sums.
 *
 *   allreduce-bench hosts|host LIBRARY0 PLUGIN0 LIBRARY1 PLUGIN1...      (a plugin may be "none")
 *
 * Each rank is a thread with its own copy of the library and of the plugin, so that the kernels
 * overlap, which those of several processes cannot. With "hosts" each has its own NCCL_HOSTID, and
 * all traffic crosses the network. Each input line, "BYTES REPEATS [bf16|copy]", is answered with
 * the microseconds and the CPU microseconds of one operation. With "copy" every rank only copies
 * its input to its output, which is the bound. compare.py and gpu.py drive it.
 */
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <nccl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"

#define MAX_RANKS 8
#define MAX_BYTES ((size_t)256 << 20)
#define MUST(call) must((int)(call), #call)
#define NCCL(rank, name) ((__typeof__(&name))dlsym((rank)->library, #name))

struct rank {
	int number;
	void *library;
	ncclComm_t comm;
	cudaStream_t stream;
	void *in, *out;
	uint16_t *host;
	size_t filled; /* bytes of `in` that hold the input */
	bool filled_bf16;
};

static struct {
	pthread_barrier_t barrier;
	ncclUniqueId id;
	size_t bytes;
	long repeats;
	int ranks;
	bool one_host, bf16, copy;
} job;

static void must(int status, const char *call)
{
	if (!status)
		return;
	fprintf(stderr, "allreduce-bench: %s gave %d\n", call, status);
	_exit(1);
}

/*
 * Returns the upper 16 bits of a float: the sum of the inputs of `ranks` ranks, starting at rank
 * `first`.
 */
static uint16_t sum_at(size_t index, int first, int ranks)
{
	int whole = (int)((index * 2654435761u >> 7 & 15) + (size_t)first) * ranks +
		    ranks * (ranks - 1) / 2;
	float sum = (float)whole;
	uint32_t bits;

	memcpy(&bits, &sum, sizeof(bits));
	return (uint16_t)(bits >> 16);
}

static uint16_t half_word(size_t at, int first, int ranks)
{
	if (job.bf16)
		return sum_at(at, first, ranks);
	return at % 2 ? sum_at(at / 2, first, ranks) : 0;
}

static void set_host_id(const struct rank *rank)
{
	setenv("NCCL_HOSTID", (char[]){ 'h', (char)(job.one_host ? '0' : '0' + rank->number), 0 },
	       1);
}

/* A communicator of one rank makes this copy of NCCL read and keep its host id and its plugin. */
static void load(struct rank *rank, const char *library, const char *plugin)
{
	ncclUniqueId id;
	ncclComm_t alone;

	set_host_id(rank);
	setenv("NCCL_NET_PLUGIN", plugin, 1);
	setenv("NCCL_NET", strcmp(plugin, "none") ? "Weft" : "Socket", 1);
	rank->library = dlopen(library, RTLD_NOW | RTLD_LOCAL);
	must(!rank->library, library);
	MUST(NCCL(rank, ncclGetUniqueId)(&id));
	MUST(NCCL(rank, ncclCommInitRank)(&alone, 1, id, 0));
	MUST(!(rank->host = malloc(MAX_BYTES)));
	MUST(cudaMalloc(&rank->in, MAX_BYTES));
	MUST(cudaMalloc(&rank->out, MAX_BYTES));
	MUST(cudaStreamCreateWithFlags(&rank->stream, cudaStreamNonBlocking));
}

static void fill(struct rank *rank)
{
	if (rank->filled >= job.bytes && rank->filled_bf16 == job.bf16)
		return;
	for (size_t i = 0; i < job.bytes / 2; i++)
		rank->host[i] = half_word(i, rank->number, 1);
	MUST(cudaMemcpyAsync(rank->in, rank->host, job.bytes, cudaMemcpyHostToDevice,
			     rank->stream));
	rank->filled = job.bytes;
	rank->filled_bf16 = job.bf16;
}

static void reduce(struct rank *rank, long repeats)
{
	__typeof__(&ncclAllReduce) all_reduce = NCCL(rank, ncclAllReduce);

	for (long i = 0; job.copy && i < repeats; i++)
		MUST(cudaMemcpyAsync(rank->out, rank->in, job.bytes, cudaMemcpyDeviceToDevice,
				     rank->stream));
	for (long i = 0; !job.copy && i < repeats; i++)
		MUST(all_reduce(rank->in, rank->out, job.bytes / (job.bf16 ? 2 : 4),
				job.bf16 ? ncclBfloat16 : ncclFloat, ncclSum, rank->comm,
				rank->stream));
	MUST(cudaStreamSynchronize(rank->stream));
	pthread_barrier_wait(&job.barrier);
}

static void measure(struct rank *rank)
{
	uint64_t wall, cpu;

	fill(rank);
	reduce(rank, 0);
	reduce(rank, 1 + job.repeats / 8);
	MUST(cudaMemsetAsync(rank->out, 0xff, job.bytes, rank->stream));
	reduce(rank, 0);
	cpu = weft_clock_read(CLOCK_PROCESS_CPUTIME_ID);
	wall = weft_now();
	reduce(rank, job.repeats);
	wall = weft_now() - wall;
	cpu = weft_clock_read(CLOCK_PROCESS_CPUTIME_ID) - cpu;
	MUST(cudaMemcpy(rank->host, rank->out, job.bytes, cudaMemcpyDeviceToHost));
	for (size_t i = 0; i < job.bytes / 2; i++)
		MUST(rank->host[i] !=
		     half_word(i, job.copy ? rank->number : 0, job.copy ? 1 : job.ranks));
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
	job.repeats = strtol(rest, &rest, 10);
	job.bf16 = strstr(rest, "bf16");
	job.copy = strstr(rest, "copy");
	MUST(job.bytes > MAX_BYTES || job.repeats < 1);
}

static void *run_rank(void *arg)
{
	struct rank *rank = arg;

	/* Weft's library reads the host id at each init. */
	MUST(NCCL(rank, ncclGroupStart)());
	for (int turn = 0; turn < job.ranks; turn++) {
		if (turn == rank->number) {
			set_host_id(rank);
			MUST(NCCL(rank, ncclCommInitRank)(&rank->comm, job.ranks, job.id,
							  rank->number));
		}
		pthread_barrier_wait(&job.barrier);
	}
	MUST(NCCL(rank, ncclGroupEnd)());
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
	static struct rank ranks[MAX_RANKS];
	pthread_t thread;

	job.ranks = (argc - 2) / 2;
	must(argc % 2 || job.ranks < 2 || job.ranks > MAX_RANKS,
	     "usage: hosts|host LIBRARY PLUGIN...");
	job.one_host = !strcmp(argv[1], "host");
	setvbuf(stdout, NULL, _IOLBF, 0);
	/* Anything done lazily could wait for the whole GPU, and so for the other rank's kernel. */
	setenv("CUDA_MODULE_LOADING", "EAGER", 1);
	setenv("NCCL_RUNTIME_CONNECT", "0", 1);
	setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);
	for (int i = 0; i < job.ranks; i++) {
		ranks[i].number = i;
		load(&ranks[i], argv[2 + 2 * i], argv[3 + 2 * i]);
	}
	MUST(NCCL(ranks, ncclGetUniqueId)(&job.id));
	MUST(pthread_barrier_init(&job.barrier, NULL, (unsigned)job.ranks));
	for (int i = 1; i < job.ranks; i++)
		MUST(pthread_create(&thread, NULL, run_rank, &ranks[i]));
	run_rank(ranks);
}
