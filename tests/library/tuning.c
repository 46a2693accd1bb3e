/* Steering the choice of algorithm: NCCL_ALGO, NCCL_PROTO, tuning tables and tuner plugins. */
#include <math.h>

#include "reduce/reduce.h"
#include "tests/library/algo_choice.h"

/* These are the tuner ABI's numbers for algorithms and protocols. */
enum {
	TUNER_TREE = 0,
	TUNER_RING = 1,
	TUNER_PAT = 6,
};

enum {
	TUNER_LL = 0,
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

Test(tuning, nccl_algo_chooses_for_each_collective)
{
	setenv("NCCL_ALGO", "nvls,ring;allreduce:tree,nvlstree;allgather:^ring,doubling", 1);
	cr_assert_eq(ranks_choosing(WEFT_TREE, 3, SHARED, byte_trial(WEFT_ALL_REDUCE, 8)), 3);
	cr_assert_eq(ranks_choosing(WEFT_DIRECT, 3, SHARED, byte_trial(WEFT_ALL_GATHER, 8)), 3);
	cr_assert_eq(ranks_choosing(WEFT_RING, 3, SHARED, byte_trial(WEFT_REDUCE, 8)), 3);
}

/* Start an all-reduce on two ranks, with the selection and with each rank's limit on blocks. */
static void start_limited(struct world *world, const char *selection, const int max_ctas[2])
{
	static int zeros[2];

	OK_OR_WHY(ncclGroupStart());
	for (int rank = 0; rank < 2; rank++) {
		ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
		void *buffer = gpu_hooks ? gpu_hooks->upload(zeros, sizeof(int)) : &zeros[rank];
		ncclComm_t comm = world->comms[rank];

		config.algSelection = selection;
		config.maxCTAs = max_ctas[rank];
		OK_OR_WHY(ncclAllReduceConfig(buffer, buffer, 1, ncclInt, ncclSum, comm,
					      gpu_hooks ? gpu_hooks->stream_of(comm) : NULL,
					      &config));
	}
	OK_OR_WHY(ncclGroupEnd());
}

static void run_selecting(struct world *world, const char *selection)
{
	start_limited(world, selection, (int[]){ 8, 8 });
#ifdef ON_GPU
	for (int rank = 0; rank < 2; rank++)
		CUDA(cudaStreamSynchronize(gpu_stream(rank)));
#endif
}

/* The calls are alike in all else, so the last call's choice must not be reused. */
Test(tuning, a_calls_selection_narrows_nccl_algo_for_that_call_alone)
{
	struct world world;

	setenv("NCCL_ALGO", "Ring,Tree,OneShot", 1);
	world_open(&world, 2, SHARED);
	run_selecting(&world, "tree");
	cr_assert_eq(traced_ranks_last_by(WEFT_TREE), 2);
	run_selecting(&world, "ring,doubling");
	cr_assert_eq(traced_ranks_last_by(WEFT_RING), 2);
	run_selecting(&world, NULL);
	cr_assert_eq(traced_ranks_last_by(WEFT_ONE_SHOT), 2);
	run_selecting(&world, "halving");
	cr_assert_eq(traced_ranks_last_by(WEFT_ONE_SHOT), 2);
	world_close(&world);
}

#define SUM_RANKS 5
/* On a GPU, the longest sum of floats takes another protocol than the shorter ones. */
#define SUM_COUNT 20011

static char values[SUM_RANKS][SUM_COUNT * sizeof(float)];

/* The values have full mantissas and several exponents, so the order of adding shows in a sum. */
static void make_values(enum weft_type type)
{
	uint64_t random = 5;

	for (int rank = 0; rank < SUM_RANKS; rank++) {
		for (size_t i = 0; i < SUM_COUNT; i++) {
			double mantissa = (double)random_below(&random, 1 << 24) - 8e6;

			weft_element_write(type, values[rank] + i * weft_type_size(type),
					   ldexp(mantissa, -20 - (int)random_below(&random, 6)));
		}
	}
}

/* Sum a range of each rank's values, and get the last rank's result. */
static void sum_range(struct world *world, enum weft_type type, size_t first, size_t count,
		      char *result)
{
	size_t offset = first * weft_type_size(type), bytes = count * weft_type_size(type);
	char *buffers[SUM_RANKS];

	for (int rank = 0; rank < SUM_RANKS; rank++)
		buffers[rank] = gpu_hooks ? gpu_hooks->upload(values[rank] + offset, bytes)
					  : memcpy(malloc(bytes), values[rank] + offset, bytes);
	OK_OR_WHY(ncclGroupStart());
	for (int rank = 0; rank < SUM_RANKS; rank++)
		OK_OR_WHY(
			ncclAllReduce(buffers[rank], buffers[rank], count, (ncclDataType_t)type,
				      ncclSum, world->comms[rank],
				      gpu_hooks ? gpu_hooks->stream_of(world->comms[rank]) : NULL));
	OK_OR_WHY(ncclGroupEnd());
	for (int rank = 0; rank < SUM_RANKS; rank++) {
		if (gpu_hooks) {
			gpu_hooks->download(world->comms[rank], result, buffers[rank], bytes);
		} else {
			memcpy(result, buffers[rank], bytes);
			free(buffers[rank]);
		}
	}
}

/* Whether values that are summed in short calls get the bits that they got in one long call. */
static bool sums_are_invariant(struct world *world, enum weft_type type)
{
	static const struct {
		size_t first, count;
	} ranges[] = { { 15000, 1 }, { 9, 61 }, { 12001, 1024 }, { 5000, 15011 } };
	static char whole[sizeof(values[0])], part[sizeof(values[0])];
	size_t size = weft_type_size(type);
	bool same = true;

	make_values(type);
	sum_range(world, type, 0, SUM_COUNT, whole);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(ranges); i++) {
		sum_range(world, type, ranges[i].first, ranges[i].count, part);
		if (memcmp(part, whole + ranges[i].first * size, ranges[i].count * size) != 0)
			same = false;
	}
	return same;
}

static void check_invariant_sums(enum layout layout)
{
	struct world world;

	world_open(&world, SUM_RANKS, layout);
	world_try(&world, &(struct trial){ WEFT_ALL_REDUCE, ncclInt, .count = 70001 }, 1);
	cr_assert(sums_are_invariant(&world, WEFT_FLOAT32));
	cr_assert(sums_are_invariant(&world, WEFT_FLOAT16));
	cr_assert(sums_are_invariant(&world, WEFT_BFLOAT16));
	world_close(&world);
}

Test(tuning, a_tree_alone_gives_sums_that_depend_on_neither_size_nor_position)
{
	setenv("NCCL_ALGO", "allreduce:tree", 1);
	check_invariant_sums(SHARED);
	check_invariant_sums(PAIRS);
}

Test(tuning, the_settings_of_vllms_batch_invariant_mode_give_such_sums)
{
	static const char *const settings[][2] = {
		{ "NCCL_ALGO", "ring,tree;allreduce:tree" },
		{ "NCCL_PROTO", "Simple" },
		{ "NCCL_LAUNCH_MODE", "GROUP" },
		{ "NCCL_COLLNET_ENABLE", "0" },
		{ "NCCL_NVLS_ENABLE", "0" },
		{ "NCCL_P2P_NET_DISABLE", "1" },
		{ "NCCL_MIN_NCHANNELS", "1" },
		{ "NCCL_MAX_NCHANNELS", "1" },
		{ "NCCL_NTHREADS", "1" },
		{ "NCCL_SOCKET_NTHREADS", "1" },
	};

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(settings); i++)
		setenv(settings[i][0], settings[i][1], 1);
	check_invariant_sums(SHARED);
	check_invariant_sums(UNEVEN);
	cr_assert_eq(ranks_choosing(WEFT_RING, 3, SHARED, byte_trial(WEFT_ALL_GATHER, 8)), 3);
}

Test(tuning, two_trees_are_right_but_add_in_different_orders)
{
	setenv("NCCL_ALGO", "DoubleTree", 1);
	for (enum layout layout = SHARED; layout <= PAIRS; layout += PAIRS) {
		struct world world;

		world_open(&world, SUM_RANKS, layout);
		world_try(&world, &(struct trial){ WEFT_ALL_REDUCE, ncclInt, .count = 300007 }, 1);
		cr_assert_eq(traced_ranks_last_by(WEFT_TREE), SUM_RANKS);
		cr_assert(!sums_are_invariant(&world, WEFT_FLOAT32));
		world_close(&world);
	}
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

Test(tuning, nccl_proto_chooses_for_each_collective)
{
	struct world world;

	setenv("NCCL_ALGO", "Ring", 1);
	setenv("NCCL_PROTO", "LL,Simple;allreduce:^LL,LL128", 1);
	world_open(&world, 2, SHARED);
	world_try(&world, (struct trial[]){ byte_trial(WEFT_ALL_REDUCE, 8) }, 1);
	cr_assert_eq(new_link_ends_of(TUNER_SIMPLE), 4);
	world_try(&world, (struct trial[]){ byte_trial(WEFT_ALL_GATHER, 8) }, 1);
	cr_assert_eq(new_link_ends_of(TUNER_LL), 4);
	world_close(&world);
}

Test(tuning, a_call_limits_its_protocol_and_its_blocks)
{
	struct world world;
	ncclResult_t state = ncclSuccess;

	world_open(&world, 2, SHARED);
	run_selecting(&world, "ring_simple");
	cr_assert_eq(new_link_ends_of(TUNER_SIMPLE), 4);
	/* The limit decides how the data is cut, so ranks that differ in it are told. */
	start_limited(&world, "ring_simple", (int[]){ 1, 2 });
	for (int rank = 0; rank < 2; rank++)
		CUDA(cudaStreamSynchronize(gpu_stream(rank)));
	UNTIL(state != ncclSuccess)
		OK_OR_WHY(ncclCommGetAsyncError(world.comms[0], &state));
	cr_assert_eq(state, ncclInvalidUsage);
	for (int rank = 0; rank < 2; rank++)
		OK_OR_WHY(ncclCommAbort(world.comms[rank]));
}

/* The size of a call chooses its protocol. */
Test(tuning, a_tree_alone_gives_the_same_sums_under_every_protocol)
{
	static const char *const protocols[] = { "Simple", "LL", "LL128" };
	static const enum weft_type types[] = { WEFT_FLOAT32, WEFT_FLOAT16, WEFT_BFLOAT16 };
	static char sums[WEFT_ARRAY_SIZE(protocols)][WEFT_ARRAY_SIZE(types)][sizeof(values[0])];

	setenv("NCCL_ALGO", "allreduce:tree", 1);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(protocols); i++) {
		struct world world;

		setenv("NCCL_PROTO", protocols[i], 1);
		world_open(&world, SUM_RANKS, SHARED);
		for (size_t j = 0; j < WEFT_ARRAY_SIZE(types); j++) {
			make_values(types[j]);
			sum_range(&world, types[j], 0, 1001, sums[i][j]);
		}
		world_close(&world);
		cr_assert(!memcmp(sums[0], sums[i], sizeof(sums[0])), "%s", protocols[i]);
	}
}

#define NVLINK_GPU(n)                                                                              \
	"<pci busid='0000:0" #n ":00.0'><gpu sm='90' multicast='1' fabric='1' clique='7'>"         \
	"<nvlink target='fffffff:ffff:ff' count='18' tclass='0x068000'/></gpu></pci>"

/*
 * Open and close a world on GPUs that share an NVSwitch. `gpus` and `hosts` have a character for
 * each rank. Returns how many notices name the feature.
 */
static int notices_for(const char *gpus, const char *hosts, const char *feature)
{
	struct world world = { .ranks = (int)strlen(gpus) };
	ncclUniqueId id;

#ifndef SIMULATED
	cr_skip_test("it needs the simulator's several GPUs");
#endif
	set_file("NCCL_TOPO_FILE", "<system version='1'><cpu numaid='0'>" NVLINK_GPU(0)
					   NVLINK_GPU(1) NVLINK_GPU(2) "</cpu></system>");
	OK_OR_WHY(ncclGetUniqueId(&id));
	OK_OR_WHY(ncclGroupStart());
	for (int rank = 0; rank < world.ranks; rank++) {
		setenv("NCCL_HOSTID", (char[]){ hosts[rank], 0 }, 1);
		CUDA(cudaSetDevice(gpus[rank] - '0'));
		OK_OR_WHY(ncclCommInitRank(&world.comms[rank], world.ranks, id, rank));
	}
	OK_OR_WHY(ncclGroupEnd());
	world_close(&world);
	return log_count(" WARN ", feature, "NCCL_NET_PLUGIN=weft");
}

Test(tuning, unused_multicast_is_noticed_once_where_nccl_would_use_it)
{
	static const char *const refusals[][2] = { { "NCCL_NVLS_ENABLE", "0" },
						   { "NCCL_ALGO", "allreduce:^NVLS,NVLSTree" },
						   { "NCCL_P2P_DISABLE", "1" } };

	unsetenv("NCCL_DEBUG");
	cr_assert_eq(notices_for("0", "a", ""), 0);
	cr_assert_eq(notices_for("01", "aa", ""), 0);
	cr_assert_eq(notices_for("0122", "aaaa", ""), 0);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(refusals); i++) {
		setenv(refusals[i][0], refusals[i][1], 1);
		cr_assert_eq(notices_for("012", "aaa", ""), 0, "%s", refusals[i][0]);
		unsetenv(refusals[i][0]);
	}
	cr_assert_eq(notices_for("012", "aaa", "multicast"), 1);
	cr_assert_eq(notices_for("012", "aaa", ""), 0);
}

Test(tuning, unused_nvlink_between_hosts_is_noticed)
{
	unsetenv("NCCL_DEBUG");
	cr_assert_eq(notices_for("00", "ab", ""), 0);
	setenv("NCCL_MNNVL_ENABLE", "0", 1);
	cr_assert_eq(notices_for("01", "ab", ""), 0);
	unsetenv("NCCL_MNNVL_ENABLE");
	cr_assert_eq(notices_for("01", "ab", "between hosts"), 1);
}
#else
Test(tuning, ranks_that_would_build_different_trees_fail_the_init)
{
	check_init_fails("NCCL_ALGO", "allreduce:tree", "would choose differently");
}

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
