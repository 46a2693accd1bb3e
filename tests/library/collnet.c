/* CollNet under the library, through Weft's software CollNet and through a third party's. */
#include "tests/library/algo_choice.h"

static const enum weft_collective collnet_collectives[] = { WEFT_ALL_REDUCE, WEFT_ALL_GATHER,
							    WEFT_REDUCE_SCATTER };

static void setup(void)
{
	algo_choice_setup();
	setenv("WEFT_COLLNET", "1", 1);
	setenv("NCCL_COLLNET_ENABLE", "1", 1);
	setenv("NCCL_ALGO", "CollNet", 1);
}

TestSuite(collnet, .init = setup);

#define COLLNET_COLLECTIVES ((int)WEFT_ARRAY_SIZE(collnet_collectives))

/*
 * Each collective comes three times: in bfloat16, as an average in bfloat16, and with a random type
 * and operator. One trial, which depends on the layout, is made large.
 */
static struct trial make_trial(uint64_t *random, int ranks, enum layout layout, int number)
{
	struct trial trial = random_trial(random, ranks, 3000);
	int pass = number / COLLNET_COLLECTIVES;

	trial.collective = collnet_collectives[number % COLLNET_COLLECTIVES];
	trial.registered = number % 2 == 1;
	trial.biased = false;
	if (pass < 2)
		trial.type = ncclBfloat16;
	if (pass == 1)
		trial.op = ncclAvg;
	if (number == (int)layout) {
		trial.type = ncclDouble;
		trial.count += 300000;
	} else {
		trial.count++;
	}
	return trial;
}

/* Under PAIRS and UNEVEN a host has more ranks than NICs. Under UNEVEN the hosts differ too. */
Test(collnet, gives_right_results_in_every_layout)
{
	uint64_t random = 3;

	for (enum layout layout = NETWORK; layout < LAYOUTS; layout++) {
		int ranks = layout == NETWORK ? 3 : 4;
		struct trial trials[3 * COLLNET_COLLECTIVES];
		const int count = WEFT_ARRAY_SIZE(trials);
		struct world world;

		for (int i = 0; i < count; i++)
			trials[i] = make_trial(&random, ranks, layout, i);
		world_open(&world, ranks, layout);
		world_try(&world, trials, 1);
		world_try(&world, trials + 1, count - 1);
		cr_assert_eq(traced_calls_by(WEFT_COLLNET), count * ranks);
		world_close(&world);
	}
}

static struct world halves[2] = { { .ranks = 2 }, { .ranks = 2 } };

static void split_with_collnet(struct world *world, int rank)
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
	cr_assert_eq(traced_calls_by(WEFT_COLLNET), 0);
	cr_assert_eq(log_count("CollNet"), 0); /* it was neither set up nor warned of */
	each_rank(&world, split_with_collnet);
	for (int i = 0; i < 2; i++)
		world_try(&halves[i], &trial, 1);
	cr_assert_eq(traced_calls_by(WEFT_COLLNET), 4);
	for (int i = 0; i < 2; i++)
		world_close(&halves[i]);
	world_close(&world);
}

#ifndef ON_GPU
/* The plugin does not support ncclProd, and before version 8 the ABI has only all-reduce. */
Test(collnet, of_every_version_serves_only_the_calls_that_it_supports)
{
	const int ranks = 3;

	for (int version = 6; version <= 12; version++) {
		int supported = version < 8 ? 1 : COLLNET_COLLECTIVES;
		struct trial trials[COLLNET_COLLECTIVES];
		struct world world;

		use_third_party("NCCL_NET_PLUGIN", version);
		for (int i = 0; i < COLLNET_COLLECTIVES; i++)
			trials[i] =
				(struct trial){ collnet_collectives[i], ncclFloat, .count = 1000 };
		world_open(&world, ranks, PAIRS);
		world_try(&world, &(struct trial){ .op = ncclProd, .count = 9 }, 1);
		cr_assert_eq(traced_calls_by(WEFT_COLLNET), 0);
		world_try(&world, trials, COLLNET_COLLECTIVES);
		cr_assert_eq(traced_calls_by(WEFT_COLLNET), supported * ranks);
		world_close(&world);
	}
}

static struct third_party *plugin;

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

Test(collnet, gets_each_hosts_bytes_once_and_registered_buffers_in_place)
{
	struct world world;

	plugin = use_third_party("NCCL_NET_PLUGIN", 11);
	cr_assert_eq(ranks_choosing(WEFT_COLLNET, 4, PAIRS,
				    (struct trial){ .type = ncclFloat, .count = 1000 }),
		     4);
	cr_assert(plugin->reduced_bytes == 8000 && plugin->collnet_connects == 2);
	world_open(&world, 2, NETWORK);
	each_rank(&world, reduce_registered);
	world_close(&world);
}

Test(collnet, stays_off_with_too_few_hosts_or_if_it_cannot_connect)
{
	struct trial trial = { .count = 10 };

	setenv("NCCL_COLLNET_NODE_THRESHOLD", "3", 1);
	cr_assert_eq(ranks_choosing(WEFT_COLLNET, 4, PAIRS, trial), 0);
	use_third_party("NCCL_NET_PLUGIN", 10)->cannot_connect = true;
	cr_assert_eq(ranks_choosing(WEFT_COLLNET, 3, NETWORK, trial), 0);
}

Test(collnet, in_software_stays_off_without_its_setting_and_the_warning_names_that)
{
	unsetenv("WEFT_COLLNET");
	cr_assert_eq(ranks_choosing(WEFT_COLLNET, 2, NETWORK, (struct trial){ .count = 10 }), 0);
	cr_assert_eq(log_count("CollNet is off", "WEFT_COLLNET=1"), 2);
}
#else
Test(collnet, replays_in_cuda_graphs_and_flushes_slots_on_the_gpu)
{
	struct third_party *plugin = use_third_party("NCCL_NET_PLUGIN", 11);
	struct world world;

#ifdef SIMULATED
	plugin->gpu_is_simulated = true;
#endif
	plugin->takes_gpu_memory = true;
	setenv("NCCL_NET_GDR_LEVEL", "SYS", 1);
	world_open(&world, 4, PAIRS);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(collnet_collectives); i++)
		gpu_replay(&world, (struct trial){ collnet_collectives[i], ncclBfloat16, ncclAvg,
						   .count = 5001 });
	cr_assert_eq(traced_calls_by(WEFT_COLLNET), COLLNET_COLLECTIVES * GPU_REPLAY_CALLS * 4);
	world_close(&world);
	cr_assert(plugin->reduced_bytes && plugin->flushes_posted &&
		  plugin->flushes_done == plugin->flushes_posted);
}
#endif
