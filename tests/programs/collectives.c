/* Single collectives with odd arguments. */
#include "tests/programs/program.h"

/* Rank 0 counts floats, rank 1 bytes and rank 2 doubles. NCCL uses only the number of bytes. */
static void move_as_own_type(struct rank *self, ncclComm_t comm, size_t floats)
{
	const ncclDataType_t types[] = { ncclFloat, ncclUint8, ncclDouble };
	const size_t counts[] = { floats, floats * 4, floats / 2 };
	ncclDataType_t type = types[self->number];
	size_t count = counts[self->number], all = floats * self->ranks;
	int seed = (int)floats, next = (self->number + 1) % 3, previous = (self->number + 2) % 3;
	float *in = sequence(self, seed, self->number, all);
	float *received = zeros(self, floats), *broadcast = zeros(self, floats);
	float *scattered = zeros(self, floats), *gathered = zeros(self, all);
	float *all_gathered = zeros(self, all), *exchanged = zeros(self, all);

	NCCL(ncclGroupStart);
	NCCL(ncclSend, in, count, type, next, comm, self->stream);
	NCCL(ncclRecv, received, count, type, previous, comm, self->stream);
	NCCL(ncclGroupEnd);
	NCCL(ncclBroadcast, in, broadcast, count, type, 1, comm, self->stream);
	NCCL(ncclAllGather, in, all_gathered, count, type, comm, self->stream);
	NCCL(ncclAlltoAll, in, exchanged, count, type, comm, self->stream);
	NCCL(ncclGather, in, gathered, count, type, 2, comm, self->stream);
	NCCL(ncclScatter, in, scattered, count, type, 0, comm, self->stream);
	CUDA(cudaStreamSynchronize(self->stream));
	expect(self, received, seed, previous, 0, floats);
	expect(self, broadcast, seed, 1, 0, floats);
	expect(self, scattered, seed, 0, self->number * floats, floats);
	for (int peer = 0; peer < self->ranks; peer++) {
		expect(self, all_gathered + peer * floats, seed, peer, 0, floats);
		expect(self, exchanged + peer * floats, seed, peer, self->number * floats, floats);
		if (self->number == 2)
			expect(self, gathered + peer * floats, seed, peer, 0, floats);
	}
}

PROGRAM(same_bytes_under_three_types, .ranks = 3, .layouts = EVERY_LAYOUT)
{
	ncclComm_t comm = join(self, NULL);

	move_as_own_type(self, comm, 6);
	move_as_own_type(self, comm, self->large / 16 + 2);
}

/* A rank passes NULL for each buffer that the header says it does not use. */
PROGRAM(unused_buffers_are_null, .ranks = 3, .layouts = THREADS)
{
	const size_t count = 20001;
	ncclComm_t comm = join(self, NULL);
	bool root = self->number == 1;
	float *in = sequence(self, 1, self->number, 3 * count), *out = zeros(self, 6 * count);

	NCCL(ncclReduce, in, root ? out : NULL, count, ncclFloat, ncclSum, 1, comm, self->stream);
	NCCL(ncclBroadcast, root ? in : NULL, out + count, count, ncclFloat, 1, comm, self->stream);
	NCCL(ncclScatter, root ? in : NULL, out + 2 * count, count, ncclFloat, 1, comm,
	     self->stream);
	NCCL(ncclGather, in, root ? out + 3 * count : NULL, count, ncclFloat, 1, comm,
	     self->stream);
	CUDA(cudaStreamSynchronize(self->stream));
	expect_sum(self, out, 1, root ? 3 : 0, 0, count);
	expect(self, out + count, 1, 1, 0, count);
	expect(self, out + 2 * count, 1, 1, self->number * count, count);
	for (int peer = 0; root && peer < 3; peer++)
		expect(self, out + (3 + peer) * count, 1, peer, 0, count);
}

/* Rank 0 works in place and the others do not. No two ranks' buffers are aligned alike. */
PROGRAM(in_place_on_one_rank, .ranks = 3, .layouts = THREADS | PROCESSES)
{
	ncclComm_t comm = join(self, NULL);

	for (size_t count = 7; count < self->large / 2; count *= 151) {
		size_t all = 3 * count, own = self->number * count;
		float *in = zeros(self, all + 3) + self->number;
		float *out = self->number ? zeros(self, all + 3) + 3 - self->number : in;

		fill(self, in, 1, self->number, all);
		NCCL(ncclAllReduce, in, out, all, ncclFloat, ncclSum, comm, self->stream);
		CUDA(cudaStreamSynchronize(self->stream));
		expect_sum(self, out, 1, 3, 0, all);

		fill(self, in, 2, self->number, all);
		NCCL(ncclReduceScatter, in, out + own, count, ncclFloat, ncclSum, comm,
		     self->stream);
		NCCL(ncclAllGather, out + own, in, count, ncclFloat, comm, self->stream);
		CUDA(cudaStreamSynchronize(self->stream));
		expect_sum(self, in, 2, 3, 0, all);
	}
}

/* NCCL drops a collective of no elements at once, so the other ranks need not make it. */
PROGRAM(empty_collective_on_one_rank, .ranks = 2, .layouts = THREADS | HOSTS)
{
	ncclComm_t comm = join(self, NULL);

	if (self->number)
		NCCL(ncclAllReduce, NULL, NULL, 0, ncclFloat, ncclSum, comm, self->stream);
	CUDA(cudaStreamSynchronize(self->stream));
	all_reduce(self, comm, 1, 100);
}

/*
 * Each rank has its own factor, 1 or 0: one passes it by value, and one in GPU memory, where it
 * arrives in stream order. The operator is destroyed before the kernel runs.
 */
PROGRAM(operator_destroyed_at_once, .ranks = 2, .layouts = THREADS)
{
	ncclComm_t comm = join(self, NULL);
	struct sum sum = sum_prepare(self, comm, 1, 30000);
	float factor = (float)self->number, *staged = zeros(self, 1), *scalar = zeros(self, 1);
	ncclRedOp_t op;

	copy(self, staged, &factor, sizeof(factor));
	NCCL(ncclRedOpCreatePreMulSum, &op, self->number ? scalar : &factor, ncclFloat,
	     self->number ? ncclScalarDevice : ncclScalarHostImmediate, comm);
	factor = 7;
	CUDA(cudaMemcpyAsync(scalar, staged, sizeof(factor), cudaMemcpyDefault, self->stream));
	NCCL(ncclGroupStart);
	NCCL(ncclAllReduce, sum.in, sum.out, sum.count, ncclFloat, op, comm, self->stream);
	NCCL(ncclRedOpDestroy, op, comm);
	NCCL(ncclGroupEnd);
	CUDA(cudaStreamSynchronize(self->stream));
	expect(self, sum.out, 1, 1, 0, sum.count);
}

/* The guide says that a call with an invalid argument has no effect. Only rank 0 makes them. */
PROGRAM(refused_calls_change_nothing, .ranks = 2, .layouts = THREADS)
{
	ncclComm_t comm = join(self, NULL);
	cudaStream_t stream = self->stream;
	float *data = zeros(self, 8);
	ncclResult_t state;

	if (!self->number) {
		RETURNS(ncclInvalidArgument, ncclBcast, data, 8, ncclFloat, 2, comm, stream);
		RETURNS(ncclInvalidArgument, ncclSend, data, 8, ncclFloat, -1, comm, stream);
		RETURNS(ncclInvalidArgument, ncclBcast, data, 8, ncclNumTypes, 0, comm, stream);
		RETURNS(ncclInvalidArgument, ncclAllReduce, data, data, 8, ncclFloat, ncclNumOps,
			comm, stream);
		RETURNS(ncclInvalidArgument, ncclBcast, data, 8, ncclFloat, 0, NULL, stream);
		RETURNS(ncclInvalidUsage, ncclGroupEnd);
	}
	NCCL(ncclCommGetAsyncError, comm, &state);
	REQUIRE(state == ncclSuccess);
	all_reduce(self, comm, 1, 100);
}
