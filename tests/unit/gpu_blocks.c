/* How many rings a GPU's links have and how many blocks a call gets, and the model's view of it. */
#include <criterion/criterion.h>

#include "collectives/plans/blocks.h"
#include "tests/unit/cluster.h"

/* `blocks` is the library's default limit on that GPU, and memory_rate is its published peak. */
static const struct machine {
	const char *file;
	int blocks;
	double memory_rate;
} h100 = { "nvswitch-8gpu.xml", 32, 3.35e6 }, mi300x = { "xgmi-mesh-8gpu.xml", 72, 5.3e6 };

TestSuite(gpu_blocks, .fini = free_cluster);

static void compute_cluster(const struct machine *machine, int hosts, int per_host)
{
	struct weft_graph_rules rules = usual;

	read_machine(machine->file);
	local_ranks = per_host;
	rules.blocks = rules.max_routes = machine->blocks;
	compute_graph(hosts, rules);
	graph.gpu.memory_rate = machine->memory_rate;
}

/* The bytes of the count of a call whose larger buffer has so many. */
static size_t count_bytes(enum weft_collective collective, size_t bytes)
{
	return weft_count_is_per_rank(collective) ? bytes / (size_t)graph.ranks : bytes;
}

/* The blocks that the executor gives the plan. */
static int blocks_of(const struct weft_plan *plan, enum weft_protocol protocol, size_t bytes)
{
	struct weft_slicing cut = weft_slice(&graph, weft_plan_outline(plan), protocol,
					     weft_link_size(&graph, protocol, plan->traffic),
					     graph.gpu.blocks, bytes);

	return cut.rings * plan->max_workers;
}

static int blocks_of_choice(enum weft_collective collective, size_t total_bytes)
{
	size_t bytes = count_bytes(collective, total_bytes);
	struct weft_plan *plan =
		weft_plan_make(collective, choice_for(collective, bytes), &graph, 0, 0);
	int blocks = blocks_of(plan, WEFT_SIMPLE, bytes);

	weft_plan_free(plan);
	return blocks;
}

Test(gpu_blocks, grow_with_the_size_of_a_call_across_hosts)
{
	for (int hosts = 2; hosts <= 16; hosts *= 8) {
		compute_cluster(&h100, hosts, 8);
		cr_expect_leq(blocks_of_choice(WEFT_ALL_REDUCE, 8), 2);
		for (size_t bytes = 16 * WEFT_MIB; bytes <= 1024 * WEFT_MIB; bytes *= 4) {
			int blocks = blocks_of_choice(WEFT_ALL_REDUCE, bytes);

			cr_expect(blocks >= 16 && blocks <= h100.blocks, "%d blocks", blocks);
		}
		/* However short it is, an all-to-all has a block for each worker. */
		cr_expect_eq(blocks_of_choice(WEFT_ALL_TO_ALL, 1024), 8 + 7);
		cr_expect_geq(blocks_of_choice(WEFT_ALL_TO_ALL, 256 * WEFT_MIB), 8 + 7);
	}
	compute_cluster(&h100, 2, 8);
	cr_expect_eq(blocks_of_choice(WEFT_ALL_TO_ALL, 256 * WEFT_MIB), 2 * (8 + 7));
}

static int rings_of(enum weft_traffic traffic)
{
	return weft_link_size(&graph, WEFT_SIMPLE, traffic).rings;
}

Test(gpu_blocks, are_counted_by_the_kind_of_link)
{
	int by_wire;

	compute_cluster(&h100, 1, 8);
	cr_expect_eq(rings_of(WEFT_TRAFFIC_NEIGHBOURS), h100.blocks);
	graph.gpu.through_host = true;
	cr_expect_lt(rings_of(WEFT_TRAFFIC_NEIGHBOURS), h100.blocks);

	compute_cluster(&h100, 2, 8);
	by_wire = rings_of(WEFT_TRAFFIC_NEIGHBOURS);
	cr_expect_eq(by_wire, h100.blocks);
	cr_expect_eq(rings_of(WEFT_TRAFFIC_ROUTES) * graph.routes, h100.blocks);
	cr_expect_lt(rings_of(WEFT_TRAFFIC_ALL_PAIRS), by_wire);
	cr_expect_lt(weft_p2p_link_size(&graph, true).rings,
		     weft_p2p_link_size(&graph, false).rings);
	graph.rules.wire_speed = false;
	cr_expect_lt(rings_of(WEFT_TRAFFIC_NEIGHBOURS), by_wire);

	/* With one rank on a host, there is only its NIC to fill. */
	compute_cluster(&h100, 2, 1);
	cr_expect_lt(rings_of(WEFT_TRAFFIC_NEIGHBOURS), by_wire);
}

static void check_reported_blocks(enum weft_collective collective, enum weft_algorithm algorithm)
{
	struct weft_plan *plan = weft_plan_make(collective, algorithm, &graph, 0, 0);

	for (size_t bytes = 8; bytes <= 1024 * WEFT_MIB; bytes *= 8) {
		struct weft_gpu_estimate estimate =
			weft_gpu_estimate(&graph, collective, algorithm, bytes);
		int blocks = blocks_of(plan, estimate.protocol, bytes);

		if (estimate.blocks != blocks) {
			cr_expect_fail("%s by %s, %zu bytes on %d hosts of %d: %d blocks, not %d",
				       weft_collective_names[collective],
				       weft_algorithm_names[algorithm], bytes, graph.hosts,
				       local_ranks, blocks, estimate.blocks);
			break;
		}
	}
	weft_plan_free(plan);
}

Test(gpu_blocks, that_the_model_reports_are_those_of_the_built_plan)
{
	static const struct {
		int hosts, per_host;
	} shapes[] = { { 1, 2 }, { 1, 5 }, { 1, 8 }, { 2, 1 }, { 6, 1 },
		       { 2, 8 }, { 3, 8 }, { 4, 2 }, { 5, 3 }, { 16, 8 } };

	for (size_t i = 0; i < 2 * WEFT_ARRAY_SIZE(shapes); i++) {
		compute_cluster(i % 2 ? &mi300x : &h100, shapes[i / 2].hosts,
				shapes[i / 2].per_host);
		for (int j = 0; j < WEFT_COLLECTIVES * WEFT_ALGORITHMS; j++)
			if (weft_algorithm_supports(j / WEFT_COLLECTIVES, j % WEFT_COLLECTIVES,
						    &graph))
				check_reported_blocks(j % WEFT_COLLECTIVES, j / WEFT_COLLECTIVES);
	}
}

static void check_not_bound(const struct machine *machine, enum weft_collective collective,
			    size_t total_bytes, double most)
{
	size_t bytes = count_bytes(collective, total_bytes);
	enum weft_algorithm algorithm = choice_for(collective, bytes);
	struct weft_gpu_estimate estimate = weft_gpu_estimate(&graph, collective, algorithm, bytes);

	cr_expect_leq(estimate.microseconds, most * estimate.microseconds_without_blocks,
		      "%s by %s of %zu MiB on %d of %s: %.0f us on %d blocks, and %.0f without",
		      weft_collective_names[collective], weft_algorithm_names[algorithm],
		      total_bytes / WEFT_MIB, graph.hosts, machine->file, estimate.microseconds,
		      estimate.blocks, estimate.microseconds_without_blocks);
}

static void check_large_calls(int hosts, const enum weft_collective *collectives, size_t count,
			      double most)
{
	static const struct machine *const machines[] = { &h100, &mi300x };

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(machines); i++) {
		compute_cluster(machines[i], hosts, 8);
		for (size_t j = 0; j < count; j++) {
			check_not_bound(machines[i], collectives[j], 256 * WEFT_MIB, most);
			check_not_bound(machines[i], collectives[j], 1024 * WEFT_MIB, most);
		}
	}
}

Test(gpu_blocks, bound_no_large_collective_on_one_host)
{
	static const enum weft_collective collectives[] = { WEFT_ALL_REDUCE, WEFT_ALL_GATHER,
							    WEFT_REDUCE_SCATTER, WEFT_BROADCAST,
							    WEFT_ALL_TO_ALL };

	check_large_calls(1, collectives, WEFT_ARRAY_SIZE(collectives), 1.15);
}

Test(gpu_blocks, bound_no_large_broadcast_or_all_to_all_across_hosts)
{
	static const enum weft_collective collectives[] = { WEFT_BROADCAST, WEFT_ALL_TO_ALL };

	check_large_calls(16, collectives, WEFT_ARRAY_SIZE(collectives), 1.15);
	check_large_calls(512, collectives, WEFT_ARRAY_SIZE(collectives), 1.15);
}

/* In these, the copying within a host comes partly before or after the NICs' work. */
Test(gpu_blocks, add_under_a_third_to_the_other_large_collectives_across_hosts)
{
	static const enum weft_collective collectives[] = { WEFT_ALL_REDUCE, WEFT_ALL_GATHER,
							    WEFT_REDUCE_SCATTER };

	check_large_calls(16, collectives, WEFT_ARRAY_SIZE(collectives), 4.0 / 3);
	check_large_calls(512, collectives, WEFT_ARRAY_SIZE(collectives), 4.0 / 3);
}
