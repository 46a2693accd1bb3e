/* The built-in plans under the symbolic checker, and the checker under broken plans. */
#include <criterion/criterion.h>
#include <stdlib.h>

#include "collectives/plans/plan.h"

#define MAX_RANKS 1024

static int order[MAX_RANKS], position[MAX_RANKS];
static struct weft_plan *plans[MAX_RANKS];
static char why[200];

/* Ranks go round-robin over the hosts, so that a rank's position differs from its number. */
static struct weft_graph graph_of(int ranks, int per_host)
{
	int hosts = ranks / per_host;

	for (int rank = 0; rank < ranks; rank++) {
		position[rank] = rank % hosts * per_host + rank / hosts;
		order[position[rank]] = rank;
	}
	return (struct weft_graph){ .ranks = ranks,
				    .hosts = hosts,
				    .per_host = per_host,
				    .order = order,
				    .position = position };
}

static void make_plans(enum weft_collective collective, enum weft_algorithm algorithm,
		       const struct weft_graph *graph)
{
	for (int rank = 0; rank < graph->ranks; rank++)
		plans[rank] = weft_plan_make(collective, algorithm, graph, rank, graph->ranks / 2);
}

static void free_plans(int ranks)
{
	for (int rank = 0; rank < ranks; rank++)
		weft_plan_free(plans[rank]);
}

/* `algorithms` has a bit for each one to check. */
static void check_all(int ranks, int per_host, unsigned algorithms)
{
	struct weft_graph graph = graph_of(ranks, per_host);

	for (int i = 0; i < WEFT_COLLECTIVES * WEFT_ALGORITHMS; i++) {
		enum weft_collective collective = i % WEFT_COLLECTIVES;
		enum weft_algorithm algorithm = i / WEFT_COLLECTIVES;

		if (!(algorithms & WEFT_BIT(algorithm)) ||
		    !weft_algorithm_supports(algorithm, collective, &graph))
			continue;
		make_plans(collective, algorithm, &graph);
		/* To bound the time, the largest plans are checked only in place. */
		for (int in_place = ranks == MAX_RANKS ? 1 : 0; in_place < 2; in_place++)
			if (!weft_plans_check(plans, ranks, in_place, WEFT_FIFO_DEPTH, why,
					      sizeof(why)))
				cr_assert_fail("%s by %s, %d ranks, %d to a host, in place %d: %s",
					       weft_collective_names[collective],
					       weft_algorithm_names[algorithm], ranks, per_host,
					       in_place, why);
		free_plans(ranks);
	}
}

Test(plans, are_right_for_every_small_number_of_ranks)
{
	for (int ranks = 2; ranks <= 20; ranks++)
		for (int per_host = 1; per_host <= ranks; per_host++)
			if (ranks % per_host == 0)
				check_all(ranks, per_host, ~0u);
}

Test(plans, by_a_single_tree_are_right)
{
	for (int ranks = 2; ranks <= 20; ranks++) {
		struct weft_graph graph = graph_of(ranks, 1);

		graph.single_tree = true;
		make_plans(WEFT_ALL_REDUCE, WEFT_TREE, &graph);
		cr_assert_eq(plans[0]->chunks, 1);
		cr_assert(weft_plans_check(plans, ranks, true, WEFT_FIFO_DEPTH, why, sizeof(why)),
			  "%s", why);
		free_plans(ranks);
	}
}

/* This is slow, so it is split into two tests that can run side by side. */
static void check_1024_ranks(unsigned algorithms)
{
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
	cr_skip_test("it is too slow under a sanitizer; the plain build runs it");
#endif
	check_all(MAX_RANKS, 8, algorithms);
}

Test(plans, by_direct_are_right_for_1024_ranks)
{
	check_1024_ranks(WEFT_BIT(WEFT_DIRECT));
}

Test(plans, by_the_other_algorithms_are_right_for_1024_ranks)
{
	check_1024_ranks(~WEFT_BIT(WEFT_DIRECT));
}

static void check_blame(bool in_place, int slots, const char *blame)
{
	cr_assert(!weft_plans_check(plans, 4, in_place, slots, why, sizeof(why)));
	cr_assert(strstr(why, blame), "%s", why);
	free_plans(4);
}

Test(plans, that_are_broken_are_blamed)
{
	struct weft_graph graph = graph_of(4, 4);
	struct weft_step *steps, first;

	make_plans(WEFT_ALL_REDUCE, WEFT_RING, &graph);
	plans[2]->workers[0].steps[1].operands[1].index ^= 1;
	check_blame(false, 8, "ends with a wrong chunk");
	make_plans(WEFT_ALL_REDUCE, WEFT_RING, &graph);
	plans[2]->workers[0].steps[1].operands[1].index = 4;
	check_blame(false, 8, "rank 2, worker 0, step 1 goes past the end");
	make_plans(WEFT_ALL_REDUCE, WEFT_RING, &graph);
	check_blame(false, 0, "waits for ever");
	make_plans(WEFT_ALL_REDUCE, WEFT_DOUBLING, &graph);
	for (int rank = 0; rank < 4; rank++)
		plans[rank]->zcopy_safe = true;
	check_blame(false, 8, "shared and overwritten");
	/* Reducing before sending is a fault only where that overwrites the input. */
	make_plans(WEFT_ALL_REDUCE, WEFT_ONE_SHOT, &graph);
	steps = plans[0]->workers[0].steps;
	first = steps[0];
	steps[0] = steps[1];
	steps[1] = first;
	cr_assert(weft_plans_check(plans, 4, false, 8, why, sizeof(why)));
	check_blame(true, 8, "ends with a wrong chunk");
}

Test(plans, are_chosen_by_size_and_graph_unless_told)
{
	struct weft_graph wide = graph_of(64, 1), few = graph_of(8, 1), nested = graph_of(64, 8);
	struct weft_algo_query tiny = { WEFT_ALL_REDUCE, 8, .allowed = 0 }, huge = tiny;
	struct weft_algo_query middling = { WEFT_ALL_REDUCE, 1 << 20, .allowed = 0 };
	double time[WEFT_ALGORITHMS];

	huge.bytes = 1 << 28;
	cr_assert_eq(weft_plan_choose(&wide, &tiny, time), WEFT_DOUBLING);
	cr_assert_eq(weft_plan_choose(&wide, &huge, time), WEFT_RING);

	cr_assert_eq(weft_plan_choose(&few, &middling, time), WEFT_HALVING);
	middling.bytes = 4 << 20;
	cr_assert_eq(weft_plan_choose(&few, &middling, time), WEFT_DIRECT);
	few.min_rails = 2;
	cr_assert_eq(weft_plan_choose(&few, &middling, time), WEFT_RING);

	cr_assert_eq(weft_plan_choose(&nested, &huge, time), WEFT_TWO_LEVEL);
	huge.allowed = 1 << WEFT_TREE;
	cr_assert_eq(weft_plan_choose(&nested, &huge, time), WEFT_TREE);
	huge.deterministic = true;
	cr_assert_eq(weft_plan_choose(&nested, &huge, time), WEFT_DIRECT);
}

Test(plans, are_chosen_among_those_that_the_call_asks_for_if_the_setting_allows_one)
{
	struct weft_graph graph = graph_of(64, 1);
	struct weft_algo_query tiny = { WEFT_ALL_REDUCE, 8, .requested = WEFT_BIT(WEFT_RING) };
	double time[WEFT_ALGORITHMS];

	cr_assert_eq(weft_plan_choose(&graph, &tiny, time), WEFT_RING);
	tiny.allowed = WEFT_BIT(WEFT_RING) | WEFT_BIT(WEFT_DOUBLING);
	cr_assert_eq(weft_plan_choose(&graph, &tiny, time), WEFT_RING);
	tiny.allowed = WEFT_BIT(WEFT_TREE);
	cr_assert_eq(weft_plan_choose(&graph, &tiny, time), WEFT_TREE);
}

Test(plans, pass_over_the_algorithms_that_only_nccl_has)
{
	static const struct {
		char *entry;
		unsigned allowed;
		bool single_tree;
	} cases[] = {
		{ "NCCL_ALGO=NVLS", 0, false },
		{ "NCCL_ALGO=^NVLS,NVLSTree,PAT", 0, false },
		{ "NCCL_ALGO=NVLS,Ring", WEFT_BIT(WEFT_RING), false },
		{ "NCCL_ALGO=Tree,NVLSTree", WEFT_BIT(WEFT_TREE), true },
		{ "NCCL_ALGO=DoubleTree", WEFT_BIT(WEFT_TREE), false },
		{ "NCCL_ALGO=ring,tree;reduce:tree", WEFT_BIT(WEFT_RING) | WEFT_BIT(WEFT_TREE),
		  false },
	};
	static struct weft_config config;

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(cases); i++) {
		weft_config_read(&config, (char *[]){ cases[i].entry, NULL });
		cr_expect_eq(weft_allowed_algorithms(&config, WEFT_ALL_REDUCE), cases[i].allowed,
			     "%s", cases[i].entry);
		cr_expect_eq(weft_wants_single_tree(&config), cases[i].single_tree, "%s",
			     cases[i].entry);
	}
}
