/* The ranks: their libraries, buffers, communicators and registrations. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "tests/releases/job.h"

static ncclUniqueId id;
static void (*current_work)(struct rank *rank);

void *find_call(const struct rank *rank, const char *name)
{
	return dlsym(rank->library, name);
}

void check_nccl(const struct rank *rank, ncclResult_t result, const char *call)
{
	__typeof__(&ncclGetErrorString) text = find_call(rank, "ncclGetErrorString");

	if (result != ncclSuccess)
		fail("rank %d: %s: %s", rank->number, call, text(result));
}

static void *do_work(void *rank)
{
	CUDA(cudaSetDevice(0));
	current_work(rank);
	return NULL;
}

void on_each_rank(void (*work)(struct rank *rank))
{
	const int count = job.rank_count;
	pthread_t threads[MAX_RANKS];

	current_work = work;
	for (int i = 0; i < count; i++)
		MUST(!pthread_create(&threads[i], NULL, do_work, &job.ranks[i]));
	for (int i = 0; i < count; i++)
		MUST(!pthread_join(threads[i], NULL));
}

void time_each_rank(void (*work)(struct rank *rank))
{
	uint64_t start = weft_clock_read(CLOCK_MONOTONIC);

	on_each_rank(work);
	job.busy_ns = weft_clock_read(CLOCK_MONOTONIC) - start;
}

static void allocate(struct rank *rank)
{
	void *memory;

	if (HAS(rank, ncclMemAlloc)) /* an ncclWindow needs memory from ncclMemAlloc */
		NCCL(rank, ncclMemAlloc, &memory, 2 * job.buffer_bytes);
	else
		CUDA(cudaMalloc(&memory, 2 * job.buffer_bytes));
	rank->in = memory;
	rank->out = rank->in + job.buffer_bytes;
	rank->host = malloc(job.buffer_bytes);
	rank->expected = malloc(job.buffer_bytes);
	MUST(rank->host && rank->expected);
	CUDA(cudaStreamCreateWithFlags(&rank->stream, cudaStreamNonBlocking));
}

/* A communicator of one rank starts this rank's copy of the plugin, which sees only its card. */
static void load(struct rank *rank)
{
	rank->library = dlopen(rank->library_path, RTLD_NOW | RTLD_LOCAL);
	if (!rank->library)
		fail("%s", dlerror());
	adapters_show(rank->number);
	NCCL(rank, ncclGetUniqueId, &id);
	NCCL(rank, ncclCommInitRank, &rank->comm, 1, id, 0);
	allocate(rank);
}

void ranks_load(const char *folder)
{
	/* The extra 2 MiB hold the bytes past a result, which are checked too. */
	job.buffer_bytes = (size_t)job.rank_count * MAX_BLOCK_BYTES + 2 * WEFT_MIB;
	for (int i = 0; i < job.rank_count; i++) {
		job.ranks[i].number = i;
		snprintf(job.ranks[i].library_path, PATH_MAX, "%s/rank%d/libnccl.so", folder, i);
	}
	CUDA(cudaSetDevice(0));
	for (int i = 0; i < job.rank_count; i++)
		load(&job.ranks[i]);
}

static void close_comm(struct rank *rank)
{
	if (rank->comm)
		NCCL(rank, ncclCommDestroy, rank->comm);
	rank->comm = NULL;
}

/* The old communicator outlasts the opening of the new one, or NCCL would unload the plugin. */
static void open_comm(struct rank *rank)
{
	ncclComm_t comm;

	NCCL(rank, ncclCommInitRank, &comm, job.rank_count, id, rank->number);
	close_comm(rank);
	rank->comm = comm;
}

void ranks_open(void)
{
	NCCL(job.ranks, ncclGetUniqueId, &id);
	time_each_rank(open_comm);
}

void ranks_close(void)
{
	on_each_rank(close_comm);
}

static void register_buffers(struct rank *rank)
{
	MUST(HAS(rank, ncclCommRegister));
	NCCL(rank, ncclCommRegister, rank->comm, rank->in, 2 * job.buffer_bytes,
	     &rank->registration);
}

void ranks_register(void)
{
	on_each_rank(register_buffers);
}

static void register_window(struct rank *rank)
{
	MUST(HAS(rank, ncclCommWindowRegister));
	NCCL(rank, ncclCommWindowRegister, rank->comm, rank->in, 2 * job.buffer_bytes,
	     &rank->window, NCCL_WIN_COLL_SYMMETRIC);
}

void ranks_register_window(void)
{
	time_each_rank(register_window);
}

static void deregister(struct rank *rank)
{
	if (rank->registration)
		NCCL(rank, ncclCommDeregister, rank->comm, rank->registration);
	if (rank->window)
		NCCL(rank, ncclCommWindowDeregister, rank->comm, rank->window);
	rank->registration = NULL;
	rank->window = NULL;
}

void ranks_deregister(void)
{
	on_each_rank(deregister);
}
