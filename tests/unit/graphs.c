/* Graphs of many kinds of machine, and the plans on them: their rings, rails and relays. */
#include <math.h>
#include <string.h>

#include "base/text.h"
#include "tests/support/data.h"
#include "tests/support/pattern.h"
#include "tests/unit/cluster.h"

#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
#define MANY_HOSTS 5 /* a sanitizer is too slow for the 64 of the plain build */
#else
#define MANY_HOSTS 64
#endif

static const char *const own_machines[] = { "nvswitch-8gpu.xml", "nvlink-cube-8gpu.xml",
					    "xgmi-mesh-8gpu.xml", "xgmi-hives-8gpu.xml",
					    "pcie-4gpu.xml" };
static const char *const public_machines[] = { "topo_8p_940.xml", "topo_16p1h.xml",
					       "topo_collnet_n4.xml", "ncv4-topo.xml" };

TestSuite(graphs, .fini = free_cluster);

static void check_every_plan(void)
{
	graph.collnet_heads =
		graph.hosts > 1
			? WEFT_MIN(graph.min_rails, WEFT_MIN(local_ranks, WEFT_MAX_COLLNET_HEADS))
			: 0;
	for (int i = 0; i < WEFT_COLLECTIVES * WEFT_ALGORITHMS; i++)
		if (weft_algorithm_supports(i / WEFT_COLLECTIVES, i % WEFT_COLLECTIVES, &graph))
			check_plans(i % WEFT_COLLECTIVES, i / WEFT_COLLECTIVES);
}

static void check_even_and_on_rails(enum weft_collective collective, enum weft_algorithm algorithm)
{
	struct weft_loads loads = check_plans(collective, algorithm);

	check_even(loads);
	cr_assert(!(loads.crossing > 0));
}

/* With more than three hosts, only the two plans that must load the rails evenly are checked. */
static void check_rails(int hosts)
{
	struct weft_graph_rules strict = usual;

	compute_graph(hosts, usual);
	check_even_and_on_rails(hosts > 3 ? WEFT_ALL_GATHER : WEFT_ALL_REDUCE, WEFT_RING);
	check_even_and_on_rails(WEFT_ALL_REDUCE, WEFT_TWO_LEVEL);
	if (hosts > 3)
		return;
	check_every_plan();
	strict.cross_nic = WEFT_CROSS_NIC_NEVER;
	compute_graph(hosts, strict);
	check_even_and_on_rails(WEFT_ALL_TO_ALL, WEFT_DIRECT);
	cr_assert(!(check_plans(WEFT_ALL_REDUCE, WEFT_RING).crossing > 0) &&
		  !(check_plans(WEFT_ALL_REDUCE, WEFT_TREE).crossing > 0));
}

static void check_few_hosts(const char *path)
{
	read_host(fopen(path, "r"));
	check_rails(2);
	check_rails(3);
	compute_graph(1, usual);
	check_every_plan();
}

Test(graphs, of_own_machines_are_right_and_even_and_cross_no_rail)
{
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(own_machines); i++)
		check_few_hosts(own_file("topo", own_machines[i]));
}

Test(graphs, of_public_machines_are_right_and_even_and_cross_no_rail)
{
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(public_machines); i++)
		check_few_hosts(public_file("topo", public_machines[i]));
}

static void check_many_hosts(const char *path)
{
	read_host(fopen(path, "r"));
	check_rails(MANY_HOSTS);
}

Test(graphs, of_own_machines_are_right_and_even_on_many_hosts)
{
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(own_machines); i++)
		check_many_hosts(own_file("topo", own_machines[i]));
}

Test(graphs, of_public_machines_are_right_and_even_on_many_hosts)
{
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(public_machines); i++)
		check_many_hosts(public_file("topo", public_machines[i]));
}

/* The routes, as the buses of their GPUs and the identities of their NICs. */
static void describe(char *text, size_t size)
{
	*text = 0;
	for (int i = 0; i < graph.routes * graph.ranks; i++)
		weft_text_append(text, size, "%x ",
				 (unsigned)graph.rank_topos[graph.route_order[i]].bus >> 12);
	for (int i = 0; i < graph.routes * graph.hosts; i++)
		weft_text_append(text, size, "%x %x ",
				 graph.rank_topos->nics[graph.route_nics[i].in].identity,
				 graph.rank_topos->nics[graph.route_nics[i].out].identity);
	for (int position = 0; position < graph.ranks; position++)
		weft_text_append(text, size, "%x ", graph.rails_of[graph.order[position]]);
}

static void shuffle_gpus(uint64_t *random)
{
	for (int i = 1; i < local_ranks; i++) {
		char *other = buses[random_below(random, (size_t)i + 1)];
		char saved[sizeof(buses[i])];

		memcpy(saved, buses[i], sizeof(saved));
		memmove(buses[i], other, sizeof(saved));
		memcpy(other, saved, sizeof(saved));
	}
}

static void check_shuffles(const char *path)
{
	char first[8192], again[8192];
	uint64_t random = 5;

	for (int hosts = 1; hosts <= 3; hosts += 2) {
		read_host(fopen(path, "r"));
		compute_graph(hosts, usual);
		describe(first, sizeof(first));
		for (int i = 0; i < 3; i++) {
			shuffle_gpus(&random);
			compute_graph(hosts, usual);
			describe(again, sizeof(again));
			cr_assert_str_eq(first, again, "%s on %d hosts", path, hosts);
		}
	}
}

Test(graphs, of_own_machines_do_not_depend_on_which_rank_has_which_gpu)
{
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(own_machines); i++)
		check_shuffles(own_file("topo", own_machines[i]));
}

Test(graphs, of_public_machines_do_not_depend_on_which_rank_has_which_gpu)
{
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(public_machines); i++)
		check_shuffles(public_file("topo", public_machines[i]));
}

/* Whether every rank that sends to another host, or receives from one, is next to its NIC. */
static bool uses_only_near_nics(enum weft_collective collective, enum weft_algorithm algorithm)
{
	bool near = true;

	for (int rank = 0; rank < graph.ranks; rank++) {
		struct weft_plan *plan = weft_plan_make(collective, algorithm, &graph, rank, 0);
		struct weft_loads loads = { .crossing = 0 };

		weft_plan_add_loads(plan, &graph, rank, &loads);
		for (int rail = 0; rail < rank_topos->nic_count; rail++)
			near &= !(loads.sent[rail] + loads.received[rail] > 0) ||
				graph.rank_topos[rank].nics[rail].path.type == WEFT_PATH_PIX;
		weft_plan_free(plan);
	}
	return near;
}

Test(graphs, with_a_nic_for_each_gpu_alternate_or_relay_or_cross_as_told)
{
	struct weft_graph_rules rules = usual;
	struct weft_loads loads;

	make_host(4, 1, NULL);
	for (int hosts = 2; hosts < 6; hosts++) {
		check_rails(hosts);
		compute_graph(hosts, usual);
		cr_assert(uses_only_near_nics(WEFT_ALL_REDUCE, WEFT_RING) &&
			  uses_only_near_nics(WEFT_ALL_TO_ALL, WEFT_DIRECT));
		cr_assert_eq(check_plans(WEFT_ALL_REDUCE, WEFT_RING).relayed > 0, hosts % 2);
		loads = check_plans(WEFT_ALL_TO_ALL, WEFT_DIRECT);
		cr_assert(loads.relayed > 0 && !(loads.crossing > 0));
	}
	rules.pxn = false;
	compute_graph(3, rules);
	loads = check_plans(WEFT_ALL_TO_ALL, WEFT_DIRECT);
	cr_assert(!(loads.relayed > 0) && loads.crossing > 0 &&
		  uses_only_near_nics(WEFT_ALL_TO_ALL, WEFT_DIRECT));
	cr_assert(!(check_plans(WEFT_ALL_REDUCE, WEFT_RING).crossing > 0) &&
		  !uses_only_near_nics(WEFT_ALL_REDUCE, WEFT_RING));
	rules.cross_nic = WEFT_CROSS_NIC_FREELY;
	compute_graph(3, rules);
	loads = check_plans(WEFT_ALL_REDUCE, WEFT_RING);
	check_even(loads);
	cr_assert(loads.crossing > 0 && uses_only_near_nics(WEFT_ALL_REDUCE, WEFT_RING));
}

Test(graphs, use_all_of_a_gpus_nics_and_keep_rails_where_a_host_lacks_one)
{
	struct weft_rank_topo *all = calloc(4, sizeof(*all));
	struct weft_loads loads;

	make_host(2, 2, NULL);
	compute_graph(2, usual);
	check_even(check_plans(WEFT_ALL_TO_ALL, WEFT_DIRECT));
	check_even(check_plans(WEFT_ALL_REDUCE, WEFT_RING));
	for (int rank = 0; rank < 4; rank++) {
		all[rank] = rank_topos[rank % 2];
		/* The second host lacks the first NIC. */
		if (rank >= 2) {
			all[rank].nic_count--;
			memmove(all[rank].nics, all[rank].nics + 1,
				all[rank].nic_count * sizeof(*all->nics));
		}
	}
	weft_graph_free(&graph);
	graph = (struct weft_graph){
		.ranks = 4,
		.hosts = 2,
		.per_host = 2,
		.on_gpu = true,
		.order = memcpy(malloc(8 * sizeof(int)), (int[]){ 0, 1, 2, 3 }, 4 * sizeof(int)),
		.host_of = memcpy(malloc(4 * sizeof(int)), (int[]){ 0, 0, 1, 1 }, 4 * sizeof(int))
	};
	graph.position = graph.order + 4;
	cr_assert(weft_graph_compute(&graph, all, usual));
	cr_assert(!graph.rank_topos[2].nics[0].rate &&
		  graph.rank_topos[2].nics[3].identity == rank_topos->nics[3].identity);
	loads = check_plans(WEFT_ALL_REDUCE, WEFT_RING);
	cr_assert(fabs(loads.crossing - loads.sent[0] - loads.received[0]) < 1e-6,
		  "%g cross, and not just the lacking rail's", loads.crossing);
}

/* Six GPUs in a ring of double NVLinks, whose order is not that of their bus ids. */
static int sparse(int from, int to)
{
	static const int positions[] = { 0, 2, 4, 1, 3, 5 };
	int distance = (positions[from] - positions[to] + 6) % 6;

	return distance == 1 || distance == 5 ? 2 : 0;
}

Test(graphs, have_rings_along_the_fastest_links_and_relay_over_two)
{
	struct weft_graph_rules rules = usual;

	make_host(6, 0, sparse);
	compute_graph(1, usual);
	cr_assert_eq(graph.routes, 2);
	for (int i = 0; i < 2 * 6; i++)
		cr_assert(sparse(graph.route_order[i], graph.route_order[i / 6 * 6 + (i + 1) % 6]));
	cr_assert_neq(graph.route_order[1], graph.route_order[7], "one goes each way");
	cr_assert(fabs(check_plans(WEFT_ALL_TO_ALL, WEFT_DIRECT).relayed - 6 * 2) < 1e-6);
	check_every_plan();
	rules.min_routes = 5;
	compute_graph(1, rules);
	cr_assert_geq(graph.routes, 5);
	rules.max_routes = 3;
	compute_graph(1, rules);
	cr_assert_eq(graph.routes, 3);
	check_plans(WEFT_ALL_REDUCE, WEFT_RING);
}
