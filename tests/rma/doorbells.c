/*
 * What a put with a signal costs the adapters. NCCL's IB table rings one doorbell for it, or for a
 * batch of them; tests/bench/one_sided.py measures that.
 */
#include "tests/rdma/simulated.h"
#include "tests/rma/group.h"
#include "tests/support/pattern.h"

#define PUTS 1024
#define BATCH 32

struct doorbells {
	uint64_t origin, target;
};

static void put_batch(struct group *group, size_t len, size_t batch, uint64_t seed)
{
	struct rank *origin = &group->ranks[ORIGIN], *target = &group->ranks[TARGET];
	uint64_t sum = signal_at(target, 0) + batch;
	void *requests[BATCH];

	pattern_fill(origin->data.view, len * batch, seed);
	for (size_t i = 0; i < batch; i++) {
		struct rma_op put = put_op(origin, TARGET, i * len, i * len, len);

		put.aggregate = i + 1 < batch;
		requests[i] = post(origin, with_signal(origin, put, 0, 1));
	}
	for (size_t i = 0; i < batch; i++)
		await_request(origin, requests[i]);
	GROUP_UNTIL(group, signal_at(target, 0) == sum);
	MUST(pattern_holds(target->data.view, len * batch, seed));
}

static struct doorbells count_doorbells(bool infiniband, size_t len, size_t batch)
{
	struct sim_device *a = sim_add_device("a", infiniband, 1);
	struct sim_device *b = sim_add_device("b", infiniband, 1);
	struct doorbells doorbells;
	struct group group;

	setenv("TEST_SEND_DEVICE", "a", 1);
	setenv("TEST_RECV_DEVICE", "b", 1);
	/* A slow build would try further lanes, and send keepalives. */
	setenv("WEFT_MULTIPATH_LANES", "0", 1);
	setenv("WEFT_STALL_MS", "600000", 1);
	group_open(&group, newest_rma(), 2, len * batch);
	put_batch(&group, len, batch, PUTS);
	SIM_SET(a->counts, b->counts = (struct sim_counts){ 0 });
	for (uint64_t i = 0; i < PUTS / batch; i++)
		put_batch(&group, len, batch, i);
	SIM_SET(doorbells, ((struct doorbells){ a->counts.doorbells, b->counts.doorbells }));
	MUST(a->counts.bytes >= PUTS * len);
	group_close(&group);
	return doorbells;
}

/* The target posts receives 128 to a call, and answers a REPORT after every 160 writes. */
#define TARGET_DOORBELLS (PUTS / 128 + PUTS / 160 + 1)

Test(doorbells, a_put_with_a_signal_rings_one)
{
	struct doorbells doorbells = count_doorbells(ROCE, 8, 1);

	cr_assert_eq(doorbells.origin, PUTS);
	cr_assert_leq(doorbells.target, TARGET_DOORBELLS + 1);
}

Test(doorbells, so_does_one_that_is_split_for_adaptive_routing)
{
	cr_assert_eq(count_doorbells(INFINIBAND, 16 * KIB, 1).origin, PUTS);
}

/* If the caller is descheduled in a batch, Weft's thread posts what it has queued so far. */
Test(doorbells, a_batch_shares_one)
{
	struct doorbells doorbells = count_doorbells(ROCE, 4 * KIB, BATCH);

	cr_assert_leq(doorbells.origin, PUTS / 4);
	cr_assert_leq(doorbells.target, TARGET_DOORBELLS + 1);
}
