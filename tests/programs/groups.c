/* Groups of collectives, on one communicator or several. */
#include "tests/programs/program.h"

/* Each rank lists the two communicators in another order, and has one stream for both. */
static void group_in_own_order(struct rank *self, struct sum sums[2])
{
	NCCL(ncclGroupStart);
	sum_start(&sums[self->number], self->stream);
	sum_start(&sums[!self->number], self->stream);
	NCCL(ncclGroupEnd);
	sum_check(self, &sums[0], self->stream);
	sum_check(self, &sums[1], self->stream);
}

/* NCCL launches a group's communicators in the order of their hashes. */
PROGRAM(communicators_listed_in_any_order, .ranks = 2, .layouts = EVERY_LAYOUT)
{
	struct sum sums[2];

	for (int i = 0; i < 2; i++)
		sums[i] = sum_prepare(self, join(self, NULL), i, 10000);
	group_in_own_order(self, sums); /* while connecting */
	group_in_own_order(self, sums);
}

/* One thread makes three ranks in a group, and then a collective for each layer on each rank. */
PROGRAM(one_thread_drives_three_ranks, .ranks = 1, .layouts = THREADS)
{
	const size_t count = 33;
	ncclConfig_t config = shared_gpu_config();
	ncclUniqueId id = new_id(self);
	ncclComm_t comms[3];
	cudaStream_t streams[3];
	struct sum sums[3];

	NCCL(ncclGroupStart);
	for (int rank = 0; rank < 3; rank++) {
		streams[rank] = stream_of(self, rank);
		NCCL(ncclCommInitRankConfig, &comms[rank], 3, id, rank, &config);
	}
	NCCL(ncclGroupEnd);
	for (int rank = 0; rank < 3; rank++)
		sums[rank] = sum_prepare(self, keep(self, comms[rank]), 1, count * self->many);
	NCCL(ncclGroupStart);
	for (size_t at = 0; at < count * self->many; at += count) {
		NCCL(ncclGroupStart);
		for (int rank = 0; rank < 3; rank++)
			NCCL(ncclAllReduce, sums[rank].in + at, sums[rank].out + at, count,
			     ncclFloat, ncclSum, comms[rank], streams[rank]);
		NCCL(ncclGroupEnd);
	}
	NCCL(ncclGroupEnd);
	for (int rank = 0; rank < 3; rank++)
		sum_check(self, &sums[rank], streams[rank]);
}

/* With no configuration at all. Once connected, the thread calls the ranks without a group. */
PROGRAM(init_all_on_one_gpu, .ranks = 1, .layouts = THREADS)
{
	ncclComm_t comms[2];
	cudaStream_t streams[2] = { self->stream, stream_of(self, 1) };
	struct sum sums[2];

	NCCL(ncclCommInitAll, comms, 2, (int[]){ self->device, self->device });
	for (int rank = 0; rank < 2; rank++)
		sums[rank] = sum_prepare(self, keep(self, comms[rank]), 1, self->large / 4);
	for (int grouped = 1; grouped >= 0; grouped--) {
		if (grouped)
			NCCL(ncclGroupStart);
		for (int rank = 0; rank < 2; rank++)
			sum_start(&sums[rank], streams[rank]);
		if (grouped)
			NCCL(ncclGroupEnd);
		for (int rank = 0; rank < 2; rank++)
			sum_check(self, &sums[rank], streams[rank]);
	}
}

/* Only the outermost end starts anything, so the ranks may nest to different depths. */
PROGRAM(nested_and_empty_groups, .ranks = 2, .layouts = THREADS)
{
	ncclComm_t comm = join(self, NULL);
	struct sum first = sum_prepare(self, comm, 1, 100);
	struct sum second = sum_prepare(self, comm, 2, 50000);
	int depth = self->number ? 100 : 0;

	for (int i = 0; i < depth; i++) {
		NCCL(ncclGroupStart);
		NCCL(ncclGroupEnd);
	}
	NCCL(ncclGroupStart);
	for (int i = 0; i < depth; i++)
		NCCL(ncclGroupStart);
	sum_start(&first, self->stream);
	for (int i = 0; i < depth; i++)
		NCCL(ncclGroupEnd);
	CUDA(cudaStreamSynchronize(self->stream));
	expect_zeros(self, first.out, first.count);
	sum_start(&second, self->stream);
	NCCL(ncclGroupEnd);
	sum_check(self, &first, self->stream);
	sum_check(self, &second, self->stream);
}

/*
 * A group is as if posted on each of its streams. So the call on one stream may read what is made
 * on the other, and either stream shows both results. A late peer holds the maker up.
 */
PROGRAM(group_joins_its_streams, .ranks = 2, .layouts = THREADS | PROCESSES)
{
	cudaStream_t streams[2] = { self->stream, stream_of(self, 1) };
	ncclComm_t comm = join(self, NULL), other = join(self, NULL);
	struct sum delay = sum_prepare(self, other, 1, 100), sums[2];
	size_t count = self->large / 8;
	float *made = zeros(self, count);

	for (int i = 0; i < 2; i++)
		sums[i] = sum_prepare(self, comm, 2 + i, count);
	all_reduce(self, other, 4, 100);
	for (int round = 0; round < 3; round++) {
		int maker = round % 2, reader = !maker;
		struct sum reading = sums[reader];

		reading.in = made;
		barrier();
		be_late(self, 1);
		sum_start(&delay, streams[maker]);
		CUDA(cudaMemcpyAsync(made, sums[reader].in, count * sizeof(float),
				     cudaMemcpyDefault, streams[maker]));
		NCCL(ncclGroupStart);
		for (int i = 0; i < 2; i++)
			sum_start(i == reader ? &reading : &sums[i], streams[i]);
		NCCL(ncclGroupEnd);
		sum_check(self, &sums[maker], streams[reader]);
		sum_check(self, &sums[reader], streams[reader]);
		sum_check(self, &delay, streams[reader]);
	}
}

/* Each rank puts its send and its receive at other places among the collectives. */
PROGRAM(collectives_mixed_with_sends, .ranks = 4, .layouts = THREADS | HOSTS)
{
	ncclComm_t comm = join(self, NULL);
	int next = (self->number + 1) % 4, previous = (self->number + 3) % 4;
	size_t count = self->large / 8;
	float *in = sequence(self, 1, self->number, count), *received = zeros(self, count);
	float *broadcast = zeros(self, 1000), *gathered = zeros(self, 4000);
	struct sum sum = sum_prepare(self, comm, 2, count);

	NCCL(ncclGroupStart);
	for (int place = 0; place < 4; place++) {
		if (place == self->number)
			NCCL(ncclSend, in, count, ncclFloat, next, comm, self->stream);
		if (place == 3 - self->number)
			NCCL(ncclRecv, received, count, ncclFloat, previous, comm, self->stream);
		if (place == 0)
			NCCL(ncclBroadcast, in, broadcast, 1000, ncclFloat, 3, comm, self->stream);
		if (place == 1)
			sum_start(&sum, self->stream);
		if (place == 2)
			NCCL(ncclAllGather, in, gathered, 1000, ncclFloat, comm, self->stream);
	}
	NCCL(ncclGroupEnd);
	sum_check(self, &sum, self->stream);
	expect(self, received, 1, previous, 0, count);
	expect(self, broadcast, 1, 3, 0, 1000);
	for (int peer = 0; peer < 4; peer++)
		expect(self, gathered + peer * 1000, 1, peer, 0, 1000);
}

/* This is how frameworks gather and scatter shards of unequal sizes, one of which is empty. */
PROGRAM(a_root_for_each_shard, .ranks = 4, .layouts = THREADS | HOSTS)
{
	const size_t starts[] = { 0, 5, 5, 70005, 71000 };
	ncclComm_t comm = join(self, NULL);
	size_t own = starts[self->number], total = starts[4];
	float *in = sequence(self, 1, self->number, total), *sums = zeros(self, total);

	NCCL(ncclGroupStart);
	for (int root = 0; root < 4; root++)
		NCCL(ncclReduce, in + starts[root], sums + own, starts[root + 1] - starts[root],
		     ncclFloat, ncclSum, root, comm, self->stream);
	NCCL(ncclGroupEnd);
	NCCL(ncclGroupStart);
	for (int root = 0; root < 4; root++)
		NCCL(ncclBcast, sums + starts[root], starts[root + 1] - starts[root], ncclFloat,
		     root, comm, self->stream);
	NCCL(ncclGroupEnd);
	CUDA(cudaStreamSynchronize(self->stream));
	expect_sum(self, sums, 1, 4, 0, total);
}

PROGRAM(simulated_group_moves_nothing, .ranks = 2, .layouts = THREADS)
{
	ncclComm_t comm = join(self, NULL);
	struct sum sum = sum_prepare(self, comm, 1, 100000);
	ncclSimInfo_t info = NCCL_SIM_INFO_INITIALIZER;

	NCCL(ncclGroupStart);
	sum_start(&sum, self->stream);
	NCCL(ncclGroupSimulateEnd, &info);
	note(self, "estimatedTime %g", info.estimatedTime);
	REQUIRE(info.estimatedTime > 0);
	CUDA(cudaStreamSynchronize(self->stream));
	expect_zeros(self, sum.out, sum.count);
	all_reduce(self, comm, 2, 100000);
}
