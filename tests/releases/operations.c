/*
 * The operations, and what each must give. Elements are bytes, so any length can be tried, and sums
 * wrap, so every bit of every input shows in the result. NCCL's symmetric kernels reduce only
 * floating-point numbers, so two operations have floats, which are whole so that sums are exact.
 */
#include <string.h>
#include <unistd.h>

#include "tests/releases/job.h"
#include "tests/support/pattern.h"

#define GUARD_BYTES 256 /* these follow a result, and must not change */
#define GUARD 0xa5

struct operation {
	const char *name;
	bool block_per_rank; /* its input has a block for each rank, and not just one */
	void (*enqueue)(struct rank *rank);
	/* Puts the right result in rank->expected, and returns its length. May use rank->host. */
	size_t (*expect)(struct rank *rank);
	bool floats;
};

static struct {
	const struct operation *operation;
	size_t bytes; /* of a block */
	uint64_t serial;
} trial;

/* No two blocks of a job are alike, so a stale or misplaced one is seen. */
static void fill_block(char *to, int rank, int block)
{
	pattern_fill(to, trial.bytes,
		     (trial.serial * MAX_RANKS + (uint64_t)rank) * MAX_RANKS + (uint64_t)block);
	for (size_t i = 0; trial.operation->floats && i < trial.bytes / sizeof(float); i++) {
		uint16_t whole;

		memcpy(&whole, to + i * sizeof(float), sizeof(whole));
		((float *)to)[i] = whole;
	}
}

static char *block_at(char *buffer, int block)
{
	return buffer + (size_t)block * trial.bytes;
}

static int neighbour(const struct rank *rank, int step)
{
	return (rank->number + job.rank_count + step) % job.rank_count;
}

static void all_reduce(struct rank *rank)
{
	NCCL(rank, ncclAllReduce, rank->in, rank->out, trial.bytes, ncclUint8, ncclSum, rank->comm,
	     rank->stream);
}

static size_t expect_sum(struct rank *rank)
{
	unsigned char *sum = (unsigned char *)rank->expected, *term = (unsigned char *)rank->host;
	const size_t bytes = trial.bytes;

	memset(sum, 0, bytes);
	for (int from = 0; from < job.rank_count; from++) {
		fill_block(rank->host, from, 0);
		for (size_t i = 0; i < bytes; i++)
			sum[i] += term[i];
	}
	return bytes;
}

static void float_all_reduce(struct rank *rank)
{
	NCCL(rank, ncclAllReduce, rank->in, rank->out, trial.bytes / sizeof(float), ncclFloat,
	     ncclSum, rank->comm, rank->stream);
}

static void float_reduce_scatter(struct rank *rank)
{
	NCCL(rank, ncclReduceScatter, rank->in, rank->out, trial.bytes / sizeof(float), ncclFloat,
	     ncclSum, rank->comm, rank->stream);
}

static size_t expect_float_sum(struct rank *rank)
{
	float *sum = (float *)rank->expected, *term = (float *)rank->host;

	MUST(trial.bytes % sizeof(float) == 0);
	memset(sum, 0, trial.bytes);
	for (int from = 0; from < job.rank_count; from++) {
		fill_block(rank->host, from, trial.operation->block_per_rank ? rank->number : 0);
		for (size_t i = 0; i < trial.bytes / sizeof(float); i++)
			sum[i] += term[i];
	}
	return trial.bytes;
}

static void all_gather(struct rank *rank)
{
	NCCL(rank, ncclAllGather, rank->in, rank->out, trial.bytes, ncclUint8, rank->comm,
	     rank->stream);
}

static size_t expect_from_all(struct rank *rank)
{
	for (int from = 0; from < job.rank_count; from++)
		fill_block(block_at(rank->expected, from), from,
			   trial.operation->block_per_rank ? rank->number : 0);
	return (size_t)job.rank_count * trial.bytes;
}

static void exchange(struct rank *rank, const char *in, int to, char *out, int from)
{
	NCCL(rank, ncclSend, in, trial.bytes, ncclUint8, to, rank->comm, rank->stream);
	NCCL(rank, ncclRecv, out, trial.bytes, ncclUint8, from, rank->comm, rank->stream);
}

static void all_to_all(struct rank *rank)
{
	if (HAS(rank, ncclAlltoAll)) {
		NCCL(rank, ncclAlltoAll, rank->in, rank->out, trial.bytes, ncclUint8, rank->comm,
		     rank->stream);
		return;
	}
	NCCL(rank, ncclGroupStart, );
	for (int peer = 0; peer < job.rank_count; peer++)
		exchange(rank, block_at(rank->in, peer), peer, block_at(rank->out, peer), peer);
	NCCL(rank, ncclGroupEnd, );
}

static void send_to_next(struct rank *rank)
{
	NCCL(rank, ncclGroupStart, );
	exchange(rank, rank->in, neighbour(rank, 1), rank->out, neighbour(rank, -1));
	NCCL(rank, ncclGroupEnd, );
}

/* It needs the window. */
static void put_to_next(struct rank *rank)
{
	ncclWaitSignalDesc_t wait = { .opCnt = 1, .peer = neighbour(rank, -1) };

	NCCL(rank, ncclPutSignal, rank->in, trial.bytes, ncclUint8, neighbour(rank, 1),
	     rank->window, job.buffer_bytes, 0, 0, 0, rank->comm, rank->stream);
	NCCL(rank, ncclWaitSignal, 1, &wait, rank->comm, rank->stream);
}

static size_t expect_from_previous(struct rank *rank)
{
	fill_block(rank->expected, neighbour(rank, -1), 0);
	return trial.bytes;
}

static const struct operation operations[] = {
	{ "all-reduce", false, all_reduce, expect_sum, false },
	{ "all-gather", false, all_gather, expect_from_all, false },
	{ "all-to-all", true, all_to_all, expect_from_all, false },
	{ "send", false, send_to_next, expect_from_previous, false },
	{ "put", false, put_to_next, expect_from_previous, false },
	{ "float-all-reduce", false, float_all_reduce, expect_float_sum, true },
	{ "float-reduce-scatter", true, float_reduce_scatter, expect_float_sum, true },
};

static void prepare(struct rank *rank)
{
	int blocks = trial.operation->block_per_rank ? job.rank_count : 1;

	for (int i = 0; i < blocks; i++)
		fill_block(block_at(rank->host, i), rank->number, i);
	CUDA(cudaMemcpyAsync(rank->in, rank->host, (size_t)blocks * trial.bytes,
			     cudaMemcpyHostToDevice, rank->stream));
	CUDA(cudaMemsetAsync(rank->out, GUARD, (size_t)job.rank_count * trial.bytes + GUARD_BYTES,
			     rank->stream));
	CUDA(cudaStreamSynchronize(rank->stream));
}

/* This polls for errors, because after one of the network NCCL's kernel would wait for ever. */
static void perform(struct rank *rank)
{
	ncclResult_t result;
	cudaError_t status;

	for (size_t i = 0; i < job.repeats; i++)
		trial.operation->enqueue(rank);
	while ((status = cudaStreamQuery(rank->stream)) == cudaErrorNotReady) {
		NCCL(rank, ncclCommGetAsyncError, rank->comm, &result);
		check_nccl(rank, result, trial.operation->name);
		usleep(200);
	}
	check_cuda(status, trial.operation->name);
}

static void verify(struct rank *rank)
{
	size_t len = trial.operation->expect(rank), first = 0, wrong = 0;

	memset(rank->expected + len, GUARD, GUARD_BYTES);
	CUDA(cudaMemcpyAsync(rank->host, rank->out, len + GUARD_BYTES, cudaMemcpyDeviceToHost,
			     rank->stream));
	CUDA(cudaStreamSynchronize(rank->stream));
	if (!memcmp(rank->host, rank->expected, len + GUARD_BYTES))
		return;
	for (size_t at = 0; at < len + GUARD_BYTES; at++) {
		if (rank->host[at] == rank->expected[at])
			continue;
		if (wrong == 0)
			first = at;
		wrong++;
	}
	fail("rank %d: %zu bytes of a result of %zu are wrong, the first at %zu", rank->number,
	     wrong, len, first);
}

/* The phases are kept apart, since a call that waits for the whole GPU would wait for a peer. */
bool operation_run(const char *name, size_t bytes)
{
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(operations); i++) {
		if (strcmp(operations[i].name, name) != 0)
			continue;
		trial.operation = &operations[i];
		trial.bytes = bytes;
		trial.serial++;
		on_each_rank(prepare);
		time_each_rank(perform);
		on_each_rank(verify);
		return true;
	}
	return false;
}
