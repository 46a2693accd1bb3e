/* Buffers with known contents, their checks, and the two exchanges that most programs make. */
#include <stdint.h>
#include <stdlib.h>

#include "tests/programs/program.h"

#define ALIGNMENT 256

static float value(int seed, int rank, size_t index)
{
	uint32_t start = (uint32_t)(seed * MAX_RANKS + rank) * 0x9e3779b9U;

	return (float)((((uint32_t)index + start) * 0x85ebca6bU >> 16) + 1);
}

static float *take(struct rank *self, size_t count)
{
	char *buffer = self->arena + self->arena_used;

	self->arena_used += (count * sizeof(float) / ALIGNMENT + 1) * ALIGNMENT;
	if (self->arena_used > ARENA_BYTES)
		fail("the program's buffers exceed ARENA_BYTES");
	return (float *)buffer;
}

static float *host_buffer(size_t count)
{
	float *host = malloc(count * sizeof(float) + 1);

	if (!host)
		fail("out of host memory");
	return host;
}

/* These leave the rank's place as it is, so that a wrong value is reported at the program's line.
 */
void copy(struct rank *self, void *to, const void *from, size_t bytes)
{
	require_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, self->copies));
	require_cuda(cudaStreamSynchronize(self->copies));
}

void clear(struct rank *self, float *buffer, size_t count)
{
	require_cuda(cudaMemsetAsync(buffer, 0, count * sizeof(float), self->copies));
	require_cuda(cudaStreamSynchronize(self->copies));
}

void fill(struct rank *self, float *buffer, int seed, int rank, size_t count)
{
	float *host = host_buffer(count);

	for (size_t i = 0; i < count; i++)
		host[i] = value(seed, rank, i);
	copy(self, buffer, host, count * sizeof(float));
	free(host);
}

float *zeros(struct rank *self, size_t count)
{
	float *buffer = take(self, count);

	clear(self, buffer, count);
	return buffer;
}

float *sequence(struct rank *self, int seed, int rank, size_t count)
{
	float *buffer = take(self, count);

	fill(self, buffer, seed, rank, count);
	return buffer;
}

static void expect_ranks(struct rank *self, const float *buffer, int seed, int from, int to,
			 size_t first, size_t count)
{
	float *host = host_buffer(count);

	copy(self, host, buffer, count * sizeof(float));
	for (size_t i = 0; i < count; i++) {
		float sum = 0;

		for (int rank = from; rank < to; rank++)
			sum += value(seed, rank, first + i);
		if (host[i] != sum)
			fail("afterwards, element %zu of %zu with seed %d is %g, not %g", i, count,
			     seed, host[i], sum);
	}
	free(host);
}

void expect(struct rank *self, const float *buffer, int seed, int rank, size_t first, size_t count)
{
	expect_ranks(self, buffer, seed, rank, rank + 1, first, count);
}

void expect_sum(struct rank *self, const float *buffer, int seed, int ranks, size_t first,
		size_t count)
{
	expect_ranks(self, buffer, seed, 0, ranks, first, count);
}

void expect_zeros(struct rank *self, const float *buffer, size_t count)
{
	expect_ranks(self, buffer, 0, 0, 0, 0, count);
}

struct sum sum_prepare(struct rank *self, ncclComm_t comm, int seed, size_t count)
{
	struct sum sum = { .comm = comm, .count = count, .seed = seed };

	NCCL(ncclCommUserRank, comm, &sum.rank);
	NCCL(ncclCommCount, comm, &sum.ranks);
	sum.in = sequence(self, seed, sum.rank, count);
	sum.out = zeros(self, count);
	return sum;
}

void sum_start(const struct sum *sum, cudaStream_t stream)
{
	NCCL(ncclAllReduce, sum->in, sum->out, sum->count, ncclFloat, ncclSum, sum->comm, stream);
}

static void wait_and_check(struct rank *self, const struct sum *sum, cudaStream_t stream)
{
	CUDA(cudaStreamSynchronize(stream));
	expect_sum(self, sum->out, sum->seed, sum->ranks, 0, sum->count);
}

void sum_check(struct rank *self, struct sum *sum, cudaStream_t stream)
{
	wait_and_check(self, sum, stream);
	sum->seed += 1000;
	fill(self, sum->in, sum->seed, sum->rank, sum->count);
}

void all_reduce(struct rank *self, ncclComm_t comm, int seed, size_t count)
{
	size_t used = self->arena_used;
	struct sum sum = sum_prepare(self, comm, seed, count);

	sum_start(&sum, self->stream);
	wait_and_check(self, &sum, self->stream);
	self->arena_used = used;
}

void exchange(struct rank *self, ncclComm_t comm, int seed, size_t count)
{
	size_t used = self->arena_used;
	float *in, *out;
	int rank, ranks;

	NCCL(ncclCommUserRank, comm, &rank);
	NCCL(ncclCommCount, comm, &ranks);
	in = sequence(self, seed, rank, count * ranks);
	out = zeros(self, count * ranks);
	NCCL(ncclGroupStart);
	for (int peer = 0; peer < ranks; peer++) {
		NCCL(ncclSend, in + peer * count, count, ncclFloat, peer, comm, self->stream);
		NCCL(ncclRecv, out + peer * count, count, ncclFloat, peer, comm, self->stream);
	}
	NCCL(ncclGroupEnd);
	CUDA(cudaStreamSynchronize(self->stream));
	for (int peer = 0; peer < ranks; peer++)
		expect(self, out + peer * count, seed, peer, rank * count, count);
	self->arena_used = used;
}
