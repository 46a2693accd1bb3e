/* Tuning tables and tuner plugins under the library. */
#include "tests/library/algo_choice.h"

/* These are the tuner ABI's numbers for algorithms and protocols. */
enum {
	TUNER_TREE = 0,
	TUNER_RING = 1,
	TUNER_PAT = 6,
};

enum {
	TUNER_LL128 = 1,
	TUNER_SIMPLE = 2,
};

TestSuite(tuning, .init = algo_choice_setup);

static struct trial byte_trial(enum weft_collective collective, size_t bytes)
{
	return (struct trial){ collective, ncclInt8, .count = bytes };
}

Test(tuning, a_table_chooses_by_size_hosts_and_ranks_but_within_nccl_algo)
{
	/* clang-format off */
	set_file("WEFT_TUNING_TABLE", "weft-tuning 1\n"
		 "nccl    AllReduce * * 8   Ring    *     0\n"
		 ENGINE " AllReduce 2 3 8   Halving *     0\n"
		 ENGINE " AllReduce 1 3 100 Tree    LL128 2\n"
		 ENGINE " AllReduce * * *   Ring    *     0\n"
		 ENGINE " AllGather * * 30  Ring    *     0\n"
		 ENGINE " Broadcast * * *   OneShot *     0\n");
	/* clang-format on */
	cr_assert_eq(ranks_choosing(WEFT_TREE, 3, SHARED, byte_trial(WEFT_ALL_REDUCE, 8)), 3);
	cr_assert_eq(ranks_choosing(WEFT_HALVING, 3, PAIRS, byte_trial(WEFT_ALL_REDUCE, 8)), 3);
	cr_assert_eq(ranks_choosing(WEFT_RING, 3, SHARED, byte_trial(WEFT_ALL_REDUCE, 101)), 3);
	cr_assert_eq(ranks_choosing(WEFT_RING, 3, SHARED, byte_trial(WEFT_ALL_GATHER, 10)), 3);
	cr_assert_eq(ranks_choosing(WEFT_RING, 3, SHARED, byte_trial(WEFT_ALL_GATHER, 11)), 0);
	cr_assert_eq(ranks_choosing(WEFT_ONE_SHOT, 3, SHARED, byte_trial(WEFT_BROADCAST, 8)), 0);
	setenv("NCCL_ALGO", "Direct", 1);
	cr_assert_eq(ranks_choosing(WEFT_DIRECT, 3, SHARED, byte_trial(WEFT_ALL_REDUCE, 8)), 3);
}

#ifdef ON_GPU
/*
 * On a GPU each protocol has a set of channels of its own. The trace does not record the protocol,
 * but the log has a line with the channel for each end of each new link.
 */
static int new_link_ends_of(int protocol)
{
	char fact[32];

	snprintf(fact, sizeof(fact), " channel %d ", protocol * WEFT_TRAFFICS * WEFT_PLAN_CHANNELS);
	return log_count(fact);
}

Test(tuning, a_table_and_a_tuner_choose_the_protocol)
{
	struct third_party *plugin = use_third_party("NCCL_TUNER_PLUGIN", 9);
	struct world world;

	set_file("WEFT_TUNING_TABLE", "weft-tuning 1\ngpu AllReduce * * 100 Ring LL128 1\n");
	*plugin = (struct third_party){ TUNER_RING, TUNER_SIMPLE, .channels = 3 };
	world_open(&world, 2, SHARED);
	world_try(&world, (struct trial[]){ byte_trial(WEFT_ALL_REDUCE, 99) }, 1);
	cr_assert_eq(new_link_ends_of(TUNER_LL128), 4);
	/* The table has no row for these sizes, so the tuner decides. */
	world_try(&world, (struct trial[]){ byte_trial(WEFT_ALL_REDUCE, 198) }, 1);
	cr_assert_eq(new_link_ends_of(TUNER_SIMPLE), 4);
	world_try(&world, (struct trial[]){ byte_trial(WEFT_ALL_REDUCE, 400000) }, 1);
	world_close(&world);
}
#else
Test(tuning, a_bad_table_or_tuner_or_one_that_a_rank_lacks_fails_the_init)
{
	check_init_fails("WEFT_TUNING_TABLE",
			 set_file("TEST_FILE", "weft-tuning 1\ncpu AllReduce 1\n"), "line 2");
	check_init_fails("WEFT_TUNING_TABLE",
			 set_file("TEST_FILE", "weft-tuning 1\ncpu Reduce * * * Ring * 0\n"),
			 "would choose differently");
	check_init_fails("NCCL_TUNER_PLUGIN", "absent", "libnccl-tuner-absent.so");
	check_init_fails("NCCL_TUNER_PLUGIN", "libtest-net-v12.so", "no ncclTunerPlugin_v2 to v6");
	check_init_fails("NCCL_TUNER_PLUGIN", "libtest-net-v9.so", "would choose differently");
}

Test(tuning, tuners_of_every_version_are_followed)
{
	for (int version = 6; version <= 10; version++) {
		struct third_party *plugin = use_third_party("NCCL_TUNER_PLUGIN", version);

		cr_assert_eq(ranks_choosing(WEFT_TREE, 2, SHARED, byte_trial(WEFT_ALL_REDUCE, 8)),
			     0);
		cr_assert_eq(plugin->tuner_queries, 2);
		plugin->algorithm = TUNER_TREE;
		cr_assert_eq(ranks_choosing(WEFT_TREE, 2, SHARED, byte_trial(WEFT_ALL_REDUCE, 8)),
			     2);
		plugin->algorithm = TUNER_PAT;
		cr_assert_eq(ranks_choosing(WEFT_HALVING, 2, SHARED,
					    byte_trial(WEFT_REDUCE_SCATTER, 9000)),
			     2);
		cr_assert(plugin->last_query_bytes == 18000 && !plugin->open_tuners);
	}
}

Test(tuning, the_net_plugins_tuner_serves_unless_the_setting_says_none)
{
	use_third_party("NCCL_NET_PLUGIN", 8)->algorithm = TUNER_TREE;
	cr_assert_eq(ranks_choosing(WEFT_TREE, 3, NETWORK, byte_trial(WEFT_ALL_REDUCE, 8)), 3);
	setenv("NCCL_TUNER_PLUGIN", " None", 1);
	cr_assert_eq(ranks_choosing(WEFT_TREE, 3, NETWORK, byte_trial(WEFT_ALL_REDUCE, 8)), 0);
}
#endif
