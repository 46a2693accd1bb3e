/* CollNet under the engine, through Weft's table and through somebody else's. */
#include "tests/library/planned.h"

static const enum weft_collective switched[] = { WEFT_ALL_REDUCE, WEFT_ALL_GATHER,
						 WEFT_REDUCE_SCATTER };

static void setup(void)
{
	planned_setup();
	setenv("WEFT_COLLNET", "1", 1);
	setenv("NCCL_COLLNET_ENABLE", "1", 1);
	setenv("NCCL_ALGO", "CollNet", 1);
}

TestSuite(collnet, .init = setup);

/* Hosts have more ranks than NICs, and in the last layout not the same number. */
Test(collnet, gives_right_results_in_every_layout)
{
	uint64_t random = 3;

	for (enum layout layout = NETWORK; layout < LAYOUTS; layout++) {
		int ranks = layout == NETWORK ? 3 : 4;
		struct trial trials[9];
		struct world world;

		world_open(&world, ranks, layout);
		for (size_t i = 0; i < WEFT_ARRAY_SIZE(trials); i++) {
			trials[i] = random_trial(&random, ranks, 3000);
			trials[i].collective = switched[i % 3];
			trials[i].count += i == layout ? 300000 : 1;
			trials[i].type = i == layout ? ncclDouble
					 : i < 6     ? ncclBfloat16
						     : trials[i].type;
			trials[i].op = i / 3 == 1 ? ncclAvg : trials[i].op;
			trials[i].registered = i % 2;
			trials[i].biased = false;
		}
		world_try(&world, trials, 1);
		world_try(&world, trials + 1, WEFT_ARRAY_SIZE(trials) - 1);
		world_close(&world);
		cr_assert_eq(log_count("by CollNet"), 3 * ranks);
	}
}

static struct world halves[2] = { { .ranks = 2 }, { .ranks = 2 } };

static void split(struct world *world, int rank)
{
	ncclConfig_t config = NCCL_CONFIG_INITIALIZER;

	config.collnetEnable = 1;
	OK_OR_WHY(ncclCommSplit(world->comms[rank], rank % 2, 0, &halves[rank % 2].comms[rank / 2],
				&config));
}

Test(collnet, is_off_by_default_and_can_be_on_in_a_split)
{
	struct trial trial = { .type = ncclFloat, .count = 100 };
	struct world world;

	unsetenv("NCCL_COLLNET_ENABLE");
	world_open(&world, 4, NETWORK);
	world_try(&world, &trial, 1);
	cr_assert_eq(log_count("CollNet"), 0);
	each_rank(&world, split);
	for (int i = 0; i < 2; i++) {
		world_try(&halves[i], &trial, 1);
		world_close(&halves[i]);
	}
	world_close(&world);
	cr_assert_eq(log_count("by CollNet"), 4);
}

#ifndef ON_GPU
Test(collnet, of_every_version_does_what_it_can_and_leaves_the_rest)
{
	for (int version = 6; version <= 12; version++) {
		struct trial trials[4] = { { .op = ncclProd, .count = 9 } };
		struct world world;

		use_other("NCCL_NET_PLUGIN", version);
		for (int i = 1; i < 4; i++)
			trials[i] = (struct trial){ switched[i - 1], ncclFloat, .count = 1000 };
		world_open(&world, 3, PAIRS);
		world_try(&world, trials, 1);
		cr_assert_eq(log_count("by CollNet"), 0);
		world_try(&world, trials + 1, 3);
		cr_assert_eq(log_count("by CollNet"), version < 8 ? 3 : 9);
		world_close(&world);
	}
}

static struct other *plugin;

static void reduce_registered(struct world *world, int rank)
{
	static float data[2][20000];
	void *handle;

	OK_OR_WHY(ncclCommRegister(world->comms[rank], data[rank], sizeof(*data), &handle));
	OK_OR_WHY(ncclAllReduce(data[rank], data[rank], 20000, ncclFloat, ncclSum,
				world->comms[rank], NULL));
	MUST(weft_covers(data, sizeof(data), plugin->last_input, 1));
	OK_OR_WHY(ncclCommDeregister(world->comms[rank], handle));
}

Test(collnet, gets_each_hosts_bytes_once_and_registered_buffers_as_they_are)
{
	struct world world;

	plugin = use_other("NCCL_NET_PLUGIN", 11);
	cr_assert_eq(ranks_that_plan("CollNet", 4, PAIRS,
				     (struct trial){ .type = ncclFloat, .count = 1000 }),
		     4);
	cr_assert(plugin->reduced_bytes == 8000 && plugin->connections == 2);
	world_open(&world, 2, NETWORK);
	each_rank(&world, reduce_registered);
	world_close(&world);
}

Test(collnet, stays_off_with_a_warning_where_it_cannot_be_had)
{
	struct trial trial = { .count = 10 };

	setenv("NCCL_COLLNET_NODE_THRESHOLD", "3", 1);
	cr_assert_eq(ranks_that_plan("CollNet", 4, PAIRS, trial), 0);
	use_other("NCCL_NET_PLUGIN", 10)->cannot_connect = true;
	cr_assert_eq(ranks_that_plan("CollNet", 3, NETWORK, trial), 0);
}

Test(collnet, needs_weft_collnet_for_wefts_own)
{
	struct world world;

	unsetenv("WEFT_COLLNET");
	world_open(&world, 2, NETWORK);
	world_try(&world, &(struct trial){ .count = 10 }, 1);
	world_close(&world);
	cr_assert_eq(
		log_count("CollNet is off, since Weft's own, in software, needs WEFT_COLLNET=1"),
		2);
}
#else
Test(collnet, replays_in_graphs_and_flushes_slots_on_the_gpu)
{
	struct other *other = use_other("NCCL_NET_PLUGIN", 11);
	struct world world;

#ifdef SIMULATED
	other->gpu_is_simulated = true;
#endif
	other->takes_gpu_memory = true;
	setenv("NCCL_NET_GDR_LEVEL", "SYS", 1);
	world_open(&world, 4, PAIRS);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(switched); i++)
		gpu_replay(&world,
			   (struct trial){ switched[i], ncclBfloat16, ncclAvg, .count = 5001 });
	world_close(&world);
	cr_assert_eq(log_count("by CollNet"), 3 * 4);
	cr_assert(other->reduced_bytes && other->flushes && other->flushed == other->flushes);
}
#endif
