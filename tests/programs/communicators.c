/* The ways to make a communicator, and to end one that is well. */
#include <string.h>

#include "tests/programs/program.h"

static void expect_place(ncclComm_t comm, int expected_rank, int expected_ranks)
{
	int rank, ranks;

	NCCL(ncclCommUserRank, comm, &rank);
	NCCL(ncclCommCount, comm, &ranks);
	REQUIRE(rank == expected_rank && ranks == expected_ranks);
}

/* A second communicator comes from a split, and inherits the mode. */
PROGRAM(non_blocking, .ranks = 2, .layouts = EVERY_LAYOUT)
{
	ncclConfig_t config = shared_gpu_config();
	ncclComm_t comm, child = NULL;
	struct sum sum;
	ncclResult_t result;

	config.blocking = 0;
	comm = create(self, &config);
	sum = sum_prepare(self, comm, 1, 100000);
	/* The first call must connect, yet returns before the peer has called. */
	if (self->number)
		barrier();
	result = CALL(ncclAllReduce, sum.in, sum.out, sum.count, ncclFloat, ncclSum, comm,
		      self->stream);
	if (!self->number)
		barrier();
	note(self, "the first all-reduce returns %d", result);
	settle(comm, result);
	sum_check(self, &sum, self->stream);

	barrier();
	result = CALL(ncclCommSplit, comm, 0, self->number, &child, NULL);
	note(self, "split returns %d", result);
	settle(comm, result);
	REQUIRE(child);
	settle(child, ncclSuccess);
	sum.comm = child;
	for (int i = 0; i < 2; i++) {
		NCCL(ncclGroupStart);
		sum_start(&sum, self->stream);
		result = CALL(ncclGroupEnd);
		note(self, "group %d returns %d", i, result);
		settle(child, result);
		sum_check(self, &sum, self->stream);
	}

	barrier();
	for (int i = 0; i < 2; i++) {
		ncclComm_t ending = i ? child : comm;

		result = CALL(ncclCommFinalize, ending);
		note(self, "finalize returns %d", result);
		settle(ending, result);
		NCCL(ncclCommDestroy, ending);
	}
}

/* Rows with their keys reversed, columns with equal keys, and one rank by itself. */
static void split_into_a_grid(struct rank *self, ncclComm_t parent, ncclComm_t grid[2])
{
	ncclComm_t single;

	NCCL(ncclCommSplit, parent, self->number / 2, -self->number, &grid[0], NULL);
	NCCL(ncclCommSplit, parent, self->number % 2 * 1000000, 0, &grid[1], NULL);
	NCCL(ncclCommSplit, parent, self->number == 3 ? 0 : NCCL_SPLIT_NOCOLOR, 0, &single, NULL);
	expect_place(keep(self, grid[0]), 1 - self->number % 2, 2);
	expect_place(keep(self, grid[1]), self->number / 2, 2);
	REQUIRE(!single == (self->number != 3));
	if (single)
		all_reduce(self, keep(self, single), 1, 1000);
	barrier();
}

static void use_grid(struct rank *self, ncclComm_t grid[2])
{
	all_reduce(self, grid[0], 2 + self->number / 2, 10000);
	barrier();
	all_reduce(self, grid[1], 4 + self->number % 2, 10000);
	barrier();
	exchange(self, grid[1], 6 + self->number % 2, 10000);
}

PROGRAM(splits_outlive_their_parent, .ranks = 4, .layouts = THREADS | HOSTS)
{
	ncclComm_t parent = create(self, NULL), grid[2];

	split_into_a_grid(self, parent, grid);
	NCCL(ncclCommDestroy, parent);
	barrier();
	use_grid(self, grid);
}

PROGRAM(splits_share_resources, .ranks = 4, .layouts = HOSTS)
{
	ncclConfig_t config = shared_gpu_config();
	ncclComm_t parent, grid[2];

	config.splitShare = 1;
	parent = join(self, &config);
	split_into_a_grid(self, parent, grid);
	use_grid(self, grid);
	all_reduce(self, parent, 8, 10000);
}

/* Rank 0 is left out and makes no call. The parent stays usable. */
PROGRAM(shrink_without_rank_0, .ranks = 3, .layouts = THREADS | HOSTS)
{
	ncclComm_t parent = join(self, NULL), smaller;

	if (self->number) {
		NCCL(ncclCommShrink, parent, (int[]){ 0 }, 1, &smaller, NULL, NCCL_SHRINK_DEFAULT);
		expect_place(keep(self, smaller), self->number - 1, 2);
		all_reduce(self, smaller, 1, 10000);
	}
	barrier();
	all_reduce(self, parent, 2, 10000);
}

/* One rank grows to two, and those to four. The last member makes the id each time. */
PROGRAM(grow_twice, .ranks = 4, .layouts = THREADS | HOSTS)
{
	ncclConfig_t config = shared_gpu_config();
	ncclUniqueId id = new_id(self);
	ncclComm_t comm = NULL, larger;

	if (!self->number)
		NCCL(ncclCommInitRankConfig, &comm, 1, id, 0, &config);
	for (int members = 1; members < 4; members *= 2) {
		bool maker = self->number == members - 1;

		if (maker)
			NCCL(ncclCommGetUniqueId, comm, &id);
		id = share_id(self, members - 1, id);
		if (comm)
			NCCL(ncclCommGrow, comm, 2 * members, maker ? &id : NULL, -1, &larger,
			     NULL);
		else if (self->number < 2 * members)
			NCCL(ncclCommGrow, NULL, 2 * members, &id, self->number, &larger, &config);
		else
			larger = NULL;
		if (comm)
			NCCL(ncclCommDestroy, comm);
		comm = larger;
		barrier();
		if (comm) {
			expect_place(comm, self->number, 2 * members);
			all_reduce(self, comm, members, 10000);
		}
	}
	exchange(self, keep(self, comm), 5, 1000);
}

PROGRAM(init_with_two_ids, .ranks = 3, .layouts = HOSTS)
{
	ncclConfig_t config = shared_gpu_config();
	ncclUniqueId ids[2] = { 0 };
	ncclComm_t comm;

	for (int i = 0; i < 2; i++) {
		if (self->number == 2 * i)
			NCCL(ncclGetUniqueId, &ids[i]);
		ids[i] = share_id(self, 2 * i, ids[i]);
	}
	NCCL(ncclCommInitRankScalable, &comm, 3, self->number, 2, ids, &config);
	all_reduce(self, keep(self, comm), 1, 10000);
}

/* The ranks list the two inits in their own order, and one rank is late. */
PROGRAM(two_inits_in_a_group, .ranks = 2, .layouts = PROCESSES)
{
	ncclUniqueId first = new_id(self), ids[2] = { first, new_id(self) };
	ncclComm_t comms[2];

	be_late(self, 0);
	NCCL(ncclGroupStart);
	NCCL(ncclCommInitRank, &comms[self->number], 2, ids[self->number], self->number);
	NCCL(ncclCommInitRank, &comms[!self->number], 2, ids[!self->number], self->number);
	NCCL(ncclGroupEnd);
	for (int i = 0; i < 2; i++)
		all_reduce(self, keep(self, comms[i]), i, 10000);
}

/* Destroying completes what was queued, though the peer is late and the sender is gone first. */
PROGRAM(destroy_with_calls_queued, .ranks = 2, .layouts = PROCESSES | HOSTS)
{
	ncclComm_t comm = create(self, NULL);
	struct sum sum = sum_prepare(self, comm, 1, 10000);
	float *data = sequence(self, 2, self->number, 1000);

	all_reduce(self, comm, 3, 10000);
	exchange(self, comm, 4, 1000);
	be_late(self, 1);
	sum_start(&sum, self->stream);
	be_late(self, 1);
	if (self->number)
		NCCL(ncclRecv, data, 1000, ncclFloat, 0, comm, self->stream);
	else
		NCCL(ncclSend, data, 1000, ncclFloat, 1, comm, self->stream);
	NCCL(ncclCommDestroy, comm);
	sum_check(self, &sum, self->stream);
	expect(self, data, 2, 0, 0, 1000);
}

PROGRAM(every_config_field_set, .ranks = 2, .layouts = THREADS | HOSTS)
{
	ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
	ncclComm_t comm;

	config.blocking = 1;
	config.cgaClusterSize = 2;
	config.minCTAs = 3;
	config.maxCTAs = 7;
	config.netName = "Socket";
	config.splitShare = 1;
	config.trafficClass = 1;
	config.commName = "a name with spaces";
	config.collnetEnable = 0;
	config.CTAPolicy = NCCL_CTA_POLICY_EFFICIENCY | NCCL_CTA_POLICY_ZERO;
	config.shrinkShare = 1;
	config.nvlsCTAs = 4;
	config.nChannelsPerNetPeer = 2;
	config.nvlinkCentricSched = 1;
	config.graphUsageMode = 0;
	config.numRmaCtx = 1;
	config.maxP2pPeers = 1;
	config.graphStreamOrdering = 1;
	config.launchOrderImplicit = 0;
	config.numRmaSig = 1;
	config.rmaEagerInit = 0;
	config.hostCftMode = ncclHostCftDisable;
	config.nvlsHostMode = ncclNvlsHostModeDisable;
	comm = join(self, &config);
	all_reduce(self, comm, 1, 300000);
	exchange(self, comm, 2, 100000);
}

/* A program built for 2.17 passes a short structure, and one for a later release a longer one. */
PROGRAM(configs_of_other_releases, .ranks = 2, .layouts = THREADS)
{
	const size_t old_size = offsetof(ncclConfig_t, splitShare);
	struct {
		ncclConfig_t known;
		int later[8];
	} newer = { shared_gpu_config(), { 1, 2, 3, 4, 5, 6, 7, 8 } };
	ncclConfig_t older = shared_gpu_config();

	older.size = old_size;
	older.version = NCCL_VERSION(2, 17, 1);
	memset((char *)&older + old_size, 0x55, sizeof(older) - old_size);
	all_reduce(self, join(self, &older), 1, 1000);
	newer.known.size = sizeof(newer);
	newer.known.version = NCCL_VERSION(2, 40, 0);
	all_reduce(self, join(self, &newer.known), 2, 1000);
}
