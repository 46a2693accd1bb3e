/* Tuning tables and tuner plugins under the engine. */
#include "tests/library/planned.h"

/* As the tuner ABI numbers them. */
enum {
	TREE,
	RING,
	PAT = 6,
	SIMPLE = 2
};

TestSuite(tuning, .init = planned_setup);

static struct trial of_bytes(enum weft_collective collective, size_t bytes)
{
	return (struct trial){ collective, ncclInt8, .count = bytes };
}

Test(tuning, a_table_chooses_by_size_and_shape_but_within_nccl_algo)
{
	set_file("WEFT_TUNING_TABLE",
		 "weft-tuning 1\n"
		 "nccl AllReduce * * 8 Ring * 0\n" ENGINE " AllReduce 2 3 8 Halving * 0\n" ENGINE
		 " AllReduce 1 3 100 Tree LL128 2\n" ENGINE " AllReduce * * * Ring * 0\n" ENGINE
		 " AllGather * * 30 Ring * 0\n" ENGINE " Broadcast * * * OneShot * 0\n");
	cr_assert_eq(ranks_that_plan("Tree", 3, SHARED, of_bytes(WEFT_ALL_REDUCE, 8)), 3);
	cr_assert_eq(ranks_that_plan("Halving", 3, PAIRS, of_bytes(WEFT_ALL_REDUCE, 8)), 3);
	cr_assert_eq(ranks_that_plan("Ring", 3, SHARED, of_bytes(WEFT_ALL_REDUCE, 101)), 3);
	cr_assert_eq(ranks_that_plan("Ring", 3, SHARED, of_bytes(WEFT_ALL_GATHER, 10)), 3);
	cr_assert_eq(ranks_that_plan("Ring", 3, SHARED, of_bytes(WEFT_ALL_GATHER, 11)), 0);
	cr_assert_eq(ranks_that_plan("OneShot", 3, SHARED, of_bytes(WEFT_BROADCAST, 8)), 0);
	setenv("NCCL_ALGO", "Direct", 1);
	cr_assert_eq(ranks_that_plan("Direct", 3, SHARED, of_bytes(WEFT_ALL_REDUCE, 8)), 3);
}

#ifdef ON_GPU
/* The log has a line for each link, with its channel, whose band tells the protocol. */
Test(tuning, a_table_and_a_tuner_choose_the_protocol)
{
	struct other *other = use_other("NCCL_TUNER_PLUGIN", 9);
	struct world world;
	char line[32];

	set_file("WEFT_TUNING_TABLE", "weft-tuning 1\ngpu AllReduce * * 100 Ring LL128 1\n");
	*other = (struct other){ RING, SIMPLE, .channels = 3 };
	world_open(&world, 2, SHARED);
	for (int protocol = 1; protocol <= SIMPLE; protocol++) {
		world_try(&world,
			  (struct trial[]){ of_bytes(WEFT_ALL_REDUCE, 99 * (size_t)protocol) }, 1);
		snprintf(line, sizeof(line), "on channel %d ",
			 protocol * WEFT_TRAFFICS * WEFT_PLAN_CHANNELS);
		cr_assert_eq(log_count(line), 4);
	}
	world_try(&world, (struct trial[]){ of_bytes(WEFT_ALL_REDUCE, 400000) }, 1);
	world_close(&world);
}
#else
Test(tuning, a_bad_table_or_tuner_or_one_that_a_rank_lacks_stops_the_start)
{
	check_refusal("WEFT_TUNING_TABLE",
		      set_file("TEST_FILE", "weft-tuning 1\ncpu AllReduce 1\n"), ncclInvalidUsage,
		      "line 2");
	check_refusal("WEFT_TUNING_TABLE",
		      set_file("TEST_FILE", "weft-tuning 1\ncpu Reduce * * * Ring * 0\n"),
		      ncclInvalidUsage, "would choose differently");
	check_refusal("NCCL_TUNER_PLUGIN", "absent", ncclInvalidUsage, "libnccl-tuner-absent.so");
	check_refusal("NCCL_TUNER_PLUGIN", "libtest-net-v12.so", ncclInvalidUsage,
		      "no ncclTunerPlugin_v2 to v6");
	check_refusal("NCCL_TUNER_PLUGIN", "libtest-net-v9.so", ncclInvalidUsage,
		      "would choose differently");
}

Test(tuning, tuners_of_every_version_are_followed)
{
	for (int version = 6; version <= 10; version++) {
		struct other *other = use_other("NCCL_TUNER_PLUGIN", version);

		cr_assert_eq(ranks_that_plan("Tree", 2, SHARED, of_bytes(WEFT_ALL_REDUCE, 8)), 0);
		cr_assert_eq(other->questions, 2);
		other->algorithm = TREE;
		cr_assert_eq(ranks_that_plan("Tree", 2, SHARED, of_bytes(WEFT_ALL_REDUCE, 8)), 2);
		other->algorithm = PAT;
		cr_assert_eq(
			ranks_that_plan("Halving", 2, SHARED, of_bytes(WEFT_REDUCE_SCATTER, 9000)),
			2);
		cr_assert(other->last_bytes == 18000 && !other->tuners);
	}
}

Test(tuning, the_net_plugins_tuner_serves_unless_that_is_turned_off)
{
	use_other("NCCL_NET_PLUGIN", 8)->algorithm = TREE;
	cr_assert_eq(ranks_that_plan("Tree", 3, NETWORK, of_bytes(WEFT_ALL_REDUCE, 8)), 3);
	setenv("NCCL_TUNER_PLUGIN", " None", 1);
	cr_assert_eq(ranks_that_plan("Tree", 3, NETWORK, of_bytes(WEFT_ALL_REDUCE, 8)), 0);
}
#endif
