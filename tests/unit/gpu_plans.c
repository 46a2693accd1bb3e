/* The plans that only GPUs have: two levels between hosts, and peers dealt over workers. */
#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>

#include "tests/support/pattern.h"
#include "tests/unit/cluster.h"

#ifdef __SANITIZE_ADDRESS__
#define MAX_HOSTS 5 /* a sanitizer is too slow for the 9 of the plain build */
#else
#define MAX_HOSTS 9
#endif
#define MAX_PER_HOST 8

TestSuite(gpu_plans, .fini = free_cluster);

/* How ranks are given to hosts. */
enum layout {
	IN_BLOCKS,
	ROUND_ROBIN,
	SHUFFLED,
	UNEVEN, /* in blocks of different sizes */
	LAYOUTS
};

/* Set host_of, and return the number of ranks. */
static int lay_out(int *host_of, int hosts, int per_host, enum layout layout, uint64_t *random)
{
	int ranks = 0;

	for (int host = 0; host < hosts; host++) {
		bool is_full = layout != UNEVEN || host == hosts / 2;
		int count = is_full ? per_host : 1 + (int)random_below(random, (size_t)per_host);

		for (; count; count--, ranks++)
			host_of[ranks] = layout == ROUND_ROBIN ? ranks % hosts : host;
	}
	for (int rank = 1; layout == SHUFFLED && rank < ranks; rank++) {
		size_t other = random_below(random, (size_t)rank + 1);
		int saved = host_of[rank];

		host_of[rank] = host_of[other];
		host_of[other] = saved;
	}
	return ranks;
}

static void compute_shape(int hosts, int per_host, enum layout layout,
			  struct weft_graph_rules rules, uint64_t *random)
{
	int *host_of = calloc((size_t)hosts * (size_t)per_host, sizeof(int)), position = 0;
	int ranks = lay_out(host_of, hosts, per_host, layout, random);
	struct weft_rank_topo *all = calloc((size_t)ranks, sizeof(*all));

	weft_graph_free(&graph);
	graph = (struct weft_graph){ .ranks = ranks,
				     .hosts = hosts,
				     .per_host = ranks == hosts * per_host ? per_host : 0,
				     .on_gpu = true,
				     .order = calloc(2 * (size_t)ranks, sizeof(int)),
				     .host_of = host_of,
				     .gpu = { .blocks = rules.blocks, .uses_network = hosts > 1 } };
	graph.position = graph.order + ranks;
	for (int host = 0; host < hosts; host++) {
		int first = position;

		for (int rank = 0; rank < ranks; rank++)
			if (host_of[rank] == host)
				graph.order[position++] = rank;
		describe_ranks(position - first);
		for (int at = first; at < position; at++)
			all[graph.order[at]] = rank_topos[at - first];
	}
	cr_assert(weft_graph_compute(&graph, all, rules));
}

/* To bound the time, a large shape gets only a sample of the plans that have one level. */
static void check_shape(uint64_t *random)
{
	for (int i = 0; i < WEFT_COLLECTIVES * WEFT_ALGORITHMS; i++) {
		enum weft_collective collective = i % WEFT_COLLECTIVES;
		enum weft_algorithm algorithm = i / WEFT_COLLECTIVES;
		int root = (int)random_below(random, (size_t)graph.ranks);
		bool is_sampled =
			graph.ranks <= 16 || !random_below(random, (size_t)graph.ranks / 4);

		if (weft_algorithm_supports(algorithm, collective, &graph) &&
		    (is_sampled || weft_has_two_levels(algorithm, collective, &graph)))
			check_rooted_plans(collective, algorithm, root, random_below(random, 2));
	}
}

/* Every shape takes one layout, and its other settings at random. */
static void sweep(const char *machine, int first_layout, uint64_t random)
{
	static const int block_limits[] = { 32, 72, 16, 8, 3 };
	int relayed = 0, strided = 0, uneven = 0;

	read_machine(machine);
	for (int shape = 1; shape < MAX_HOSTS * MAX_PER_HOST; shape++) {
		int hosts = 1 + shape / MAX_PER_HOST, per_host = 1 + shape % MAX_PER_HOST;
		struct weft_graph_rules rules = usual;

		rules.pxn = random_below(&random, 3);
		rules.blocks = block_limits[random_below(&random, WEFT_ARRAY_SIZE(block_limits))];
		rules.max_routes = rules.blocks;
		compute_shape(hosts, per_host, (first_layout + hosts + per_host) % LAYOUTS, rules,
			      &random);
		graph.single_tree = !random_below(&random, 4);
		relayed += graph.relays;
		strided += graph.rail_stride > 0;
		uneven += !graph.per_host;
		check_shape(&random);
	}
	cr_assert(relayed > 5 && strided > 5 && uneven > 5, "the sweep misses a kind of shape");
}

Test(gpu_plans, are_right_for_every_small_shape_with_a_switch)
{
	sweep("nvswitch-8gpu.xml", 0, 1);
}

Test(gpu_plans, are_right_for_every_small_shape_with_relays_within_hosts)
{
	sweep("nvlink-cube-8gpu.xml", 1, 2);
}

Test(gpu_plans, are_right_for_every_small_shape_with_a_mesh)
{
	sweep("xgmi-mesh-8gpu.xml", 2, 3);
}

Test(gpu_plans, by_trees_are_right_for_every_root)
{
	read_machine("nvswitch-8gpu.xml");
	local_ranks = 3;
	compute_graph(5, usual);
	for (int i = 0; i < 2 * graph.ranks; i++) {
		check_rooted_plans(WEFT_BROADCAST, WEFT_TREE, i / 2, i % 2);
		check_rooted_plans(WEFT_REDUCE, WEFT_TREE, i / 2, i % 2);
	}
}

static struct weft_loads loads_of_ranks(enum weft_collective collective,
					enum weft_algorithm algorithm, int first, int count)
{
	struct weft_loads loads = { .crossing = 0 };

	for (int rank = first; rank < first + count; rank++) {
		struct weft_plan *plan = weft_plan_make(collective, algorithm, &graph, rank, 1);

		weft_plan_add_loads(plan, &graph, rank, &loads);
		weft_plan_free(plan);
	}
	return loads;
}

static void check_every_nic_is_used(enum weft_collective collective, enum weft_algorithm algorithm)
{
	struct weft_loads loads;

	cr_assert(weft_algorithm_supports(algorithm, collective, &graph));
	loads = check_plans(collective, algorithm);
	check_even(loads);
	cr_assert(!(loads.crossing > 0) && !(loads.relayed > 0));
	/* The rails are even on each host, and not only in sum. */
	for (int first = 0; first < graph.ranks; first += local_ranks) {
		loads = loads_of_ranks(collective, algorithm, first, local_ranks);
		cr_assert_gt(loads.sent[0] + loads.received[0], 0);
		for (int rail = 1; rail < rank_topos->nic_count; rail++)
			cr_assert(fabs(loads.sent[rail] - loads.sent[0]) < 1e-6 &&
				  fabs(loads.received[rail] - loads.received[0]) < 1e-6);
	}
}

Test(gpu_plans, by_trees_make_no_host_send_a_broadcast_twice)
{
	read_machine("nvswitch-8gpu.xml");
	for (int hosts = 2; hosts <= 9; hosts++) {
		double once;

		compute_graph(hosts, usual);
		once = loads_of_ranks(WEFT_BROADCAST, WEFT_TREE, 0, local_ranks).sent[0];
		for (int first = local_ranks; first < graph.ranks; first += local_ranks) {
			struct weft_loads loads =
				loads_of_ranks(WEFT_BROADCAST, WEFT_TREE, first, local_ranks);

			cr_assert_float_eq(loads.received[0], once, 1e-6);
			cr_assert_leq(loads.sent[0], once + 1e-6);
		}
	}
}

Test(gpu_plans, by_trees_and_recursion_load_every_nic_evenly)
{
	read_machine("nvswitch-8gpu.xml");
	for (int hosts = 2; hosts <= 5; hosts++) {
		compute_graph(hosts, usual);
		check_every_nic_is_used(WEFT_ALL_REDUCE, WEFT_TREE);
		check_every_nic_is_used(WEFT_BROADCAST, WEFT_TREE);
		check_every_nic_is_used(WEFT_REDUCE, WEFT_TREE);
		check_every_nic_is_used(WEFT_ALL_REDUCE, WEFT_HALVING);
		check_every_nic_is_used(WEFT_REDUCE_SCATTER, WEFT_HALVING);
		check_every_nic_is_used(WEFT_ALL_REDUCE, WEFT_DOUBLING);
		check_every_nic_is_used(WEFT_ALL_GATHER, WEFT_DOUBLING);
	}
}

/* A rank sends and receives one share for each other host, and all on its own rail. */
static void check_crosses_once(enum weft_collective collective, enum weft_algorithm algorithm)
{
	cr_assert(weft_algorithm_supports(algorithm, collective, &graph));
	for (int rank = 0; rank < graph.ranks; rank++) {
		struct weft_loads loads = loads_of_ranks(collective, algorithm, rank, 1);

		for (int rail = 0; rail < rank_topos->nic_count; rail++) {
			int shares = graph.rails_of[rank] == WEFT_BIT(rail) ? graph.hosts - 1 : 0;

			if (fabs(loads.sent[rail] - shares) + fabs(loads.received[rail] - shares) >
			    1e-6)
				cr_assert_fail("%s by %s: rank %d has %g and %g on rail %d, not %d",
					       weft_collective_names[collective],
					       weft_algorithm_names[algorithm], rank,
					       loads.sent[rail], loads.received[rail], rail,
					       shares);
		}
	}
}

Test(gpu_plans, of_two_levels_carry_a_share_to_each_host_once)
{
	read_machine("nvswitch-8gpu.xml");
	for (int hosts = 2; hosts <= 7; hosts++) {
		compute_graph(hosts, usual);
		check_crosses_once(WEFT_ALL_GATHER, WEFT_TWO_LEVEL);
		check_crosses_once(WEFT_REDUCE_SCATTER, WEFT_TWO_LEVEL);
		check_crosses_once(WEFT_ALL_GATHER, WEFT_DOUBLING);
		check_crosses_once(WEFT_REDUCE_SCATTER, WEFT_HALVING);
	}
}

struct messages {
	int sent, received;
};

static struct messages count_messages(const struct weft_worker *worker, int rank, bool only_remote)
{
	struct messages count = { 0, 0 };

	for (const struct weft_step *s = worker->steps; s < worker->steps + worker->count; s++) {
		for (int i = 0; i < s->sources + s->destinations; i++) {
			struct weft_operand operand = s->operands[i];

			if (operand.kind != WEFT_PEER ||
			    (only_remote && graph.host_of[operand.index] == graph.host_of[rank]))
				continue;
			count.received += i < s->sources;
			count.sent += i >= s->sources;
		}
	}
	return count;
}

/* The most messages from other hosts that any rank waits for in a slice. */
static int count_network_steps(enum weft_collective collective, enum weft_algorithm algorithm)
{
	int most = 0;

	for (int rank = 0; rank < graph.ranks; rank++) {
		struct weft_plan *plan = weft_plan_make(collective, algorithm, &graph, rank, 0);
		int steps = 0;

		for (int i = 0; i < plan->worker_count; i++)
			steps += count_messages(&plan->workers[i], rank, true).received;
		most = WEFT_MAX(most, steps);
		weft_plan_free(plan);
	}
	return most;
}

Test(gpu_plans, gather_and_scatter_in_logarithmically_many_network_steps)
{
	read_machine("nvswitch-8gpu.xml");
	for (int log = 1; log <= 6; log++) {
		compute_graph(1 << log, usual);
		cr_assert_eq(count_network_steps(WEFT_ALL_GATHER, WEFT_DOUBLING), log);
		cr_assert_eq(count_network_steps(WEFT_REDUCE_SCATTER, WEFT_HALVING), log);
	}
	cr_assert_eq(choice_for(WEFT_ALL_GATHER, WEFT_KIB), WEFT_DOUBLING);
	cr_assert_eq(choice_for(WEFT_REDUCE_SCATTER, WEFT_KIB), WEFT_HALVING);
	local_ranks = 2;
	compute_graph(45, usual);
	check_plans(WEFT_ALL_GATHER, WEFT_DOUBLING);
	check_plans(WEFT_REDUCE_SCATTER, WEFT_HALVING);
	/* A range of hosts that wraps round goes as two messages. */
	cr_assert_leq(count_network_steps(WEFT_ALL_GATHER, WEFT_DOUBLING), 2 * 6);
	cr_assert_eq(count_network_steps(WEFT_REDUCE_SCATTER, WEFT_HALVING), 6);
}

/* The first workers are the rank's own, and any others relay. */
static void check_dealt(int workers)
{
	int most = WEFT_DIV_UP(graph.ranks, workers) + (graph.relays ? 1 : 0);

	cr_assert_eq(weft_all_to_all_workers(&graph), workers);
	for (int rank = 0; rank < graph.ranks; rank++) {
		struct weft_plan *plan =
			weft_plan_make(WEFT_ALL_TO_ALL, WEFT_DIRECT, &graph, rank, 0);
		int busy = 0, sent = 0;

		cr_assert(plan->worker_count >= workers && plan->max_workers <= graph.gpu.blocks);
		for (int i = 0; i < workers; i++) {
			struct messages count = count_messages(&plan->workers[i], rank, false);

			if (count.sent != count.received || count.sent > most)
				cr_assert_fail("worker %d of rank %d sends %d and receives %d", i,
					       rank, count.sent, count.received);
			busy += count.sent > 0;
			sent += count.sent;
		}
		cr_assert(sent == graph.ranks - 1 && busy == WEFT_MIN(workers, sent));
		weft_plan_free(plan);
	}
	check_rooted_plans(WEFT_ALL_TO_ALL, WEFT_DIRECT, 0, false);
	check_rooted_plans(WEFT_ALL_TO_ALL, WEFT_DIRECT, 0, true);
}

Test(gpu_plans, deal_the_peers_of_an_all_to_all_over_workers_that_send_and_receive)
{
	struct weft_graph_rules rules = usual;

	read_machine("nvswitch-8gpu.xml");
	compute_graph(1, rules);
	check_dealt(8);
	compute_graph(5, rules);
	cr_assert(graph.relays);
	check_dealt(8);
	rules.pxn = false;
	compute_graph(2, rules);
	check_dealt(8); /* with 4 rings each */
	compute_graph(5, rules);
	check_dealt(32);
}

static uint32_t rails_of_send(int from, int to, int rings)
{
	uint32_t rails = 0;

	for (int ring = 0; ring < rings; ring++) {
		struct weft_hop hop = weft_graph_p2p_hop(&graph, from, to, ring);

		cr_assert_eq(hop.in, hop.out);
		rails |= WEFT_BIT(hop.in);
	}
	return rails;
}

/* Each GPU of this host has one NIC assigned, but is as near to the other three. */
static void make_host_with_shared_nics(void)
{
	FILE *file = tmpfile();

	fputs("<system version='1'><cpu numaid='0'><pci busid='0:10:0.0'>", file);
	for (int i = 0; i < 4; i++)
		fprintf(file,
			"<pci busid='0:2%d:0.0'><gpu rank='0' sm='90'/></pci>"
			"<pci busid='0:3%d:0.0'><nic><net name='n%d' dev='%d' "
			"speed='100000'/></nic>"
			"</pci>",
			i, i, i, i);
	fputs("</pci></cpu></system>", file);
	rewind(file);
	read_host(file);
}

Test(gpu_plans, spread_the_rings_of_a_send_over_all_the_nearest_rails)
{
	struct weft_graph_rules over_tcp = usual;

	make_host_with_shared_nics();
	compute_graph(2, usual);
	for (int i = 0; i < 4 * 4; i++) {
		int from = i / 4, to = 4 + i % 4;

		cr_assert_eq(__builtin_popcount(graph.rails_of[to]), 1);
		cr_assert_eq(rails_of_send(from, to, 1), graph.rails_of[to]);
		cr_assert_eq(rails_of_send(from, to, 4), 0xf);
	}
	over_tcp.wire_speed = false;
	compute_graph(2, over_tcp);
	cr_assert_eq(rails_of_send(0, 5, 4), graph.rails_of[5]);
	/* A send does not take the NICs of another GPU's switch. */
	make_host(2, 2, NULL);
	compute_graph(2, usual);
	cr_assert_eq(rails_of_send(0, 2, 4), 0x3);
	cr_assert_eq(rails_of_send(1, 3, 4), 0xc);
}
