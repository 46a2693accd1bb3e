/* The data path: its cost, and out-of-order placement. */
#include "tests/rdma/simulated.h"

static struct sim_counts counts_of(const struct sim_device *device)
{
	struct sim_counts counts;

	sim_lock();
	counts = device->counts;
	sim_unlock();
	return counts;
}

Test(cost, a_message_is_one_write_each_way_and_one_completion_at_each_end)
{
	struct sim_device *a = sim_add_device("a", ROCE, 1), *b = sim_add_device("b", ROCE, 1);
	struct pair pair;

	setenv("WEFT_MULTIPATH_LANES", "0", 1); /* A slow build would try further lanes. */
	connect_named(&pair, newest_net(), "a", "b", MIB);
	a->counts = b->counts = (struct sim_counts){ 0 };
	for (uint64_t i = 0; i < 1024; i++)
		transfer(&pair, i % 64 ? i : MIB, i);
	cr_assert(a->counts.work_requests == 1024 && a->counts.doorbells == 1024 &&
		  a->counts.completions == 1024);
	/* Receives are posted 128 to a call, and every 256th credit is signalled. */
	cr_assert_eq(b->counts.work_requests, 2 * 1024);
	cr_assert_eq(b->counts.doorbells, 1024 + 8);
	cr_assert_eq(b->counts.completions, 1024 + 4);
}

static void check_plain_writes(bool infiniband, uint64_t expected)
{
	struct sim_device *a = sim_add_device("a", infiniband, 1);
	struct pair pair;

	sim_add_device("b", infiniband, 1);
	connect_named(&pair, newest_net(), "a", "b", MIB);
	a->counts = (struct sim_counts){ 0 };
	transfer(&pair, 100, 1);
	transfer(&pair, 8192, 2);
	transfer(&pair, 8193, 3);
	cr_assert_eq(a->counts.plain_writes, expected);
	cr_assert_eq(a->counts.doorbells, 3);
}

Test(adaptive_routing, large_fragments_go_as_plain_writes_on_infiniband)
{
	check_plain_writes(INFINIBAND, 1);
}

Test(adaptive_routing, is_off_on_roce)
{
	check_plain_writes(ROCE, 0);
}

Test(adaptive_routing, is_on_for_roce_if_the_settings_say_so)
{
	setenv("NCCL_IB_ADAPTIVE_ROUTING", "1", 1);
	setenv("NCCL_IB_AR_THRESHOLD", "100", 1);
	check_plain_writes(ROCE, 2);
}

/* The traffic checks every byte at the moment of completion, and credits arrive torn. */
Test(reordering, a_receive_ends_only_when_every_byte_has_landed)
{
	struct pair pair;

	setenv("SIM_INFINIBAND", "1", 1);
	setenv("SIM_SCATTER", "1", 1);
	setenv("WEFT_FUSE", "sim0,sim1;sim2,sim3", 1);
	setenv("NCCL_IB_QPS_PER_CONNECTION", "2", 1);
	pair_open_on(&pair, newest_net(), 0, 1, TRAFFIC_SLOTS * 600 * KIB);
	random_traffic(&pair, 3, 2000);
	pair_close(&pair);
	cr_assert_eq(lanes_on(SELF, RECEIVERS, "ib").used, 4);
	for (int i = 0; i < 3; i++)
		cr_assert_gt(counts_of(&sim_fabric()->devices[i]).reordered, 50);
}

Test(limits, an_adapter_with_no_inline_data_and_short_messages_is_respected)
{
	struct pair pair;

	for (int i = 0; i < 2; i++) {
		struct sim_device *device = sim_add_device(i ? "a" : "b", INFINIBAND, 1);

		device->max_inline = 0;
		device->ports[0].attr.max_msg_sz = 128 * KIB;
	}
	/* The long message has more fragments than either queue holds. */
	connect_named(&pair, newest_net(), "a", "b", 100 * MIB);
	transfer(&pair, 8, 1);
	transfer(&pair, 100 * MIB, 2);
	pair_close(&pair);
}
