/* The configs of a communicator and of a single collective. */
#include "collectives/api/config.h"
#include "device/work.h"
#include "tests/library/comm_trace.h"
#include "tests/library/world.h"

TestSuite(configs, .init = library_setup_with_log);

/* Make a communicator, split it with no config, and destroy both. */
static ncclResult_t init_with(ncclConfig_t config)
{
	ncclComm_t comm, child = NULL;
	ncclResult_t result;
	ncclUniqueId id;

	OK_OR_WHY(ncclGetUniqueId(&id));
	result = ncclCommInitRankConfig(&comm, 1, id, 0, &config);
	if (!result)
		OK_OR_WHY(ncclCommSplit(comm, 0, 0, &child, NULL));
	OK_OR_WHY(ncclCommDestroy(child));
	OK_OR_WHY(ncclCommDestroy(comm));
	return result;
}

Test(configs, a_config_is_read_as_far_as_its_size_and_version_go)
{
	ncclConfig_t config = NCCL_CONFIG_INITIALIZER;

	config.nvlsHostMode = 4;
	cr_assert_eq(init_with(config), ncclInvalidArgument);
	cr_assert(strstr(ncclGetLastError(NULL), "nvlsHostMode is 4"));
	config.version = NCCL_VERSION(2, 31, 2);
	cr_assert_eq(init_with(config), ncclSuccess);
	config.CTAPolicy = 9;
	cr_assert_eq(init_with(config), ncclInvalidArgument);
	config.version = NCCL_VERSION(2, 26, 0);
	cr_assert_eq(init_with(config), ncclSuccess);
	config.version = NCCL_VERSION(2, 30, 0);
	config.size = 48; /* it ends before CTAPolicy */
	cr_assert_eq(init_with(config), ncclSuccess);
	config.blocking = 0;
	setenv("NCCL_COMM_BLOCKING", "1", 1);
	cr_assert_eq(init_with(config), ncclSuccess);
	config.minCTAs = 5;
	config.maxCTAs = 4;
	cr_assert_eq(init_with(config), ncclInvalidArgument);
	cr_assert_eq(init_with((ncclConfig_t){ 0 }), ncclInvalidArgument);
}

Test(configs, fields_without_effect_are_accepted_and_logged)
{
	ncclConfig_t config = NCCL_CONFIG_INITIALIZER;

	config.CTAPolicy = NCCL_CTA_POLICY_EFFICIENCY | NCCL_CTA_POLICY_ZERO;
	config.nvlsHostMode = ncclNvlsHostModeDisable;
	config.netName = "Socket";
	config.maxCTAs = 8;
	cr_assert_eq(init_with(config), ncclSuccess);
	cr_assert_eq(log_count("no effect in Weft: CTAPolicy nvlsHostMode netName"), 1);
}

Test(configs, a_child_inherits_the_options_and_settings_override_them)
{
	ncclConfig_t config = NCCL_CONFIG_INITIALIZER;

	config.minCTAs = 6;
	config.graphUsageMode = 1;
	config.launchOrderImplicit = 1;
	cr_assert_eq(init_with(config), ncclSuccess);
	cr_assert_eq(log_count("minCTAs 6, maxCTAs 0, graph mixing 0, launch order 1"), 2);
	setenv("NCCL_MAX_CTAS", "4", 1);
	setenv("NCCL_GRAPH_MIXING_SUPPORT", "1", 1);
	setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "0", 1);
	cr_assert_eq(init_with(config), ncclSuccess);
	cr_assert_eq(log_count("minCTAs 4, maxCTAs 4, graph mixing 1, launch order 0"), 2);
}

static const ncclCollConfig_t *given;

static void call_every_form(struct world *world, int rank)
{
	const int in[2] = { 1 + rank, 10 + rank };
	ncclComm_t comm = world->comms[rank];
	int out[2];

	OK_OR_WHY(ncclBroadcastConfig(in, out, 1, ncclInt, 1, comm, NULL, given));
	MUST(out[0] == 2);
	OK_OR_WHY(ncclReduceConfig(in, out, 1, ncclInt, ncclMin, 1, comm, NULL, given));
	MUST(out[0] == (rank ? 1 : 2));
	OK_OR_WHY(ncclReduceScatterConfig(in, out, 1, ncclInt, ncclMax, comm, NULL, given));
	MUST(out[0] == (rank ? 11 : 2));
	OK_OR_WHY(ncclAlltoAllConfig(in, out, 1, ncclInt, comm, NULL, given));
	MUST(out[0] == (rank ? 10 : 1) && out[1] == (rank ? 11 : 2));
	OK_OR_WHY(ncclGatherConfig(in, out, 1, ncclInt, 1, comm, NULL, given));
	MUST(out[0] == 1 && out[1] == 2);
	OK_OR_WHY(ncclScatterConfig(in, out, 1, ncclInt, 1, comm, NULL, given));
	MUST(out[0] == (rank ? 11 : 2));
	OK_OR_WHY(ncclAllGatherConfig(in + 1, out, 1, ncclInt, comm, NULL, given));
	MUST(out[0] == 10 && out[1] == 11);
	OK_OR_WHY(ncclAllReduceConfig(in, out, 2, ncclInt, ncclProd, comm, NULL, given));
	MUST(out[0] == 2 && out[1] == 110);
}

Test(configs, every_form_gives_its_result_by_the_algorithm_that_is_selected)
{
	ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
	struct world world;
	int rings;

	world_open(&world, 2, SHARED);
	each_rank(&world, call_every_form);
	rings = traced_calls_by(WEFT_RING);
	cr_assert_lt(rings, 2 * 5);
	given = &config;
	config.algSelection = "nvls, ring";
	each_rank(&world, call_every_form);
	cr_assert_eq(traced_calls_by(WEFT_RING), rings + 2 * 5);
	config.algSelection = "no such thing";
	config.forceAlgSelection = 0;
	each_rank(&world, call_every_form);
	cr_assert_eq(traced_calls_by(WEFT_RING), 2 * rings + 2 * 5);
	world_close(&world);
}

static ncclResult_t gather_nothing(ncclComm_t comm, ncclCollConfig_t config)
{
	return ncclAllGatherConfig(NULL, NULL, 0, ncclInt, comm, NULL, &config);
}

Test(configs, a_bad_config_of_a_collective_is_an_invalid_argument)
{
	ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
	struct world world;

	world_open(&world, 2, SHARED);
	cr_assert_eq(gather_nothing(world.comms[0], (ncclCollConfig_t){ 0 }), ncclInvalidArgument);
	config.algSelection = "tree";
	cr_assert_eq(gather_nothing(world.comms[0], config), ncclInvalidArgument);
	cr_assert(strstr(ncclGetLastError(NULL), "\"tree\" names no algorithm that can run this"));
	config.algSelection = "pat";
	config.CTAPolicy = 3;
	cr_assert_eq(gather_nothing(world.comms[0], config), ncclSuccess);
	config.CTAPolicy = 4;
	cr_assert_eq(gather_nothing(world.comms[0], config), ncclInvalidArgument);
	config.size = offsetof(ncclCollConfig_t, CTAPolicy);
	cr_assert_eq(gather_nothing(world.comms[0], config), ncclSuccess);
	config.forceAlgSelection = 2;
	cr_assert_eq(gather_nothing(world.comms[0], config), ncclInvalidArgument);
	world_close(&world);
}

#define RING WEFT_BIT(WEFT_RING)
#define TREE WEFT_BIT(WEFT_TREE)
#define LL128 WEFT_BIT(WEFT_LL128)
#define SIMPLE WEFT_BIT(WEFT_SIMPLE)
#define ANY (WEFT_BIT(WEFT_PROTOCOLS) - 1)

/* NCCL 2.32.7's parser accepts and refuses the same texts. */
Test(configs, a_selection_is_read_as_nccl_reads_it)
{
	static const struct {
		const char *text;
		unsigned algorithms, protocols;
	} accepted[] = {
		{ "ring", RING, ANY },
		{ " Tree ,, r i n ,", RING | TREE, ANY },
		{ "RING_LL", RING, ANY & ~SIMPLE },
		{ "ring+^ring_ll", RING, SIMPLE },
		{ "+tree_ll128+,ring_ll128", RING | TREE, LL128 },
		{ "ring_ll128,tree", TREE, ANY },
		{ "nvls,collnet,symk_AGxLL,genk_ring", 0, 0 },
		{ "^ring", (WEFT_BIT(WEFT_TWO_LEVEL) - 1) & ~RING, ANY },
	};
	static const char *const refused[] = { "ll",     "ring|tree",    "ring+tree", "^",
					       "^^ring", "ring_simpler", "nvls_tree", "pat",
					       "nvls",   "symk",         " ",         "," };
	static struct weft_peer peers[4] = { { .gpu = "0" }, { .gpu = "1" } };
	static struct weft_rank_topo topos[4];
	static struct weft_comm_api api;
	static struct weft_comm comm = { .graph = { .ranks = 4, .hosts = 1, .rank_topos = topos },
					 .peers = peers,
					 .api = &api };

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(accepted); i++) {
		struct weft_call call = { .comm = &comm, .signature.collective = WEFT_ALL_REDUCE };

		cr_assert_null(weft_alg_selection_apply(accepted[i].text, &call), "%s",
			       accepted[i].text);
		cr_assert(call.limits.algorithms == accepted[i].algorithms &&
				  call.limits.protocols == accepted[i].protocols,
			  "%s", accepted[i].text);
	}
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(refused); i++) {
		struct weft_call call = { .comm = &comm, .signature.collective = WEFT_ALL_REDUCE };

		cr_assert(weft_alg_selection_apply(refused[i], &call), "%s", refused[i]);
	}
	topos[0].has_nvswitch = true;
	api.wants_symmetric_memory = true;
	cr_assert_null(weft_alg_selection_apply("nvls", &(struct weft_call){ .comm = &comm }));
	cr_assert_null(weft_alg_selection_apply("symk", &(struct weft_call){ .comm = &comm }));
}
