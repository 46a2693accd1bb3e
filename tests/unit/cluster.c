#include "tests/unit/cluster.h"

#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>

#include "collectives/topo/topo.h"
#include "tests/support/data.h"

const struct weft_graph_rules usual = { WEFT_CROSS_NIC_IF_NEEDED, .blocks = 32, .pxn = true,
					.wire_speed = true };
char buses[WEFT_MAX_LOCAL_RANKS][16];
int local_ranks;
struct weft_rank_topo rank_topos[WEFT_MAX_LOCAL_RANKS];
struct weft_graph graph;

static struct weft_topo *topo;

void free_cluster(void)
{
	weft_graph_free(&graph);
	weft_topo_free(topo);
}

void read_host(FILE *file)
{
	char why[320];

	weft_topo_free(topo);
	topo = weft_topo_create();
	cr_assert(weft_topo_read(topo, file, why, sizeof(why)), "%s", why);
	fclose(file);
	local_ranks = weft_topo_gpus(topo, buses, WEFT_MAX_LOCAL_RANKS);
}

void read_machine(const char *name)
{
	read_host(fopen(own_file("topo", name), "r"));
}

void make_host(int gpus, int nics, int (*links)(int from, int to))
{
	FILE *file = tmpfile();

	fputs("<system version='1'><cpu numaid='0'>", file);
	for (int gpu = 0; gpu < gpus; gpu++) {
		fprintf(file,
			"<pci busid='0:%d0:0.0'><pci busid='0:%d1:0.0'><gpu rank='0' sm='90'>",
			gpu + 1, gpu + 1);
		for (int to = 0; links && to < gpus; to++)
			if (to != gpu && links(gpu, to))
				fprintf(file,
					"<nvlink target='0:%d1:0.0' count='%d' tclass='0x030200'/>",
					to + 1, links(gpu, to));
		fputs(links ? "</gpu></pci>"
			    : "<nvlink target='0:ff:0.0' count='18' "
			      "tclass='0x068000'/></gpu></pci>",
		      file);
		for (int i = 0; i < nics; i++)
			fprintf(file,
				"<pci busid='0:%d%d:0.0'><nic><net name='n%d' dev='%d' "
				"speed='100000'/></nic></pci>",
				gpu + 1, i + 2, gpu * nics + i, gpu * nics + i);
		fputs("</pci>", file);
	}
	fputs("</cpu></system>", file);
	rewind(file);
	read_host(file);
}

void describe_ranks(int count)
{
	for (int local_rank = 0; local_rank < count; local_rank++)
		weft_topo_describe_rank(topo, (const char (*)[16])buses, count, local_rank, NULL,
					&rank_topos[local_rank]);
}

void compute_graph(int hosts, struct weft_graph_rules rules)
{
	describe_ranks(local_ranks);
	weft_graph_free(&graph);
	cr_assert(weft_graph_init_uniform(&graph, rank_topos, local_ranks, hosts, rules));
}

enum weft_algorithm choice_for(enum weft_collective collective, size_t bytes)
{
	double times[WEFT_ALGORITHMS];

	return weft_plan_choose(
		&graph, &(struct weft_algo_query){ collective, bytes, .allowed = 0 }, times);
}

struct weft_loads check_rooted_plans(enum weft_collective collective, enum weft_algorithm algorithm,
				     int root, bool in_place)
{
	int members = algorithm == WEFT_COLLNET ? graph.ranks + 1 : graph.ranks;
	struct weft_plan **plans = calloc((size_t)members, sizeof(struct weft_plan *));
	struct weft_loads loads = { .crossing = 0 };
	char why[320];

	for (int rank = 0; rank < members; rank++) {
		plans[rank] = rank < graph.ranks
				      ? weft_plan_make(collective, algorithm, &graph, rank, root)
				      : weft_plan_make_unrelayed(collective, algorithm, &graph,
								 rank, root);
		if (plans[rank]->max_workers != plans[0]->max_workers ||
		    plans[rank]->worker_count > plans[0]->max_workers)
			cr_assert_fail(
				"%s by %s: rank %d has %d workers of %d, and rank 0 allows %d",
				weft_collective_names[collective], weft_algorithm_names[algorithm],
				rank, plans[rank]->worker_count, plans[rank]->max_workers,
				plans[0]->max_workers);
		if (rank < graph.ranks)
			weft_plan_add_loads(plans[rank], &graph, rank, &loads);
	}
	if (!weft_plans_check(plans, graph.ranks, in_place, WEFT_FIFO_DEPTH, why, sizeof(why)))
		cr_assert_fail(
			"%s by %s, %d ranks on %d hosts, %d blocks, root %d, in place %d: %s",
			weft_collective_names[collective], weft_algorithm_names[algorithm],
			graph.ranks, graph.hosts, graph.gpu.blocks, root, in_place, why);
	for (int rank = 0; rank < members; rank++)
		weft_plan_free(plans[rank]);
	free((void *)plans);
	return loads;
}

struct weft_loads check_plans(enum weft_collective collective, enum weft_algorithm algorithm)
{
	return check_rooted_plans(collective, algorithm, 1, collective != WEFT_ALL_TO_ALL);
}

void check_even(struct weft_loads loads)
{
	cr_assert_gt(loads.sent[0], 0);
	for (int rail = 0; rail < rank_topos->nic_count; rail++)
		cr_assert(fabs(loads.sent[rail] / loads.sent[0] - 1) < 1e-6 &&
				  fabs(loads.received[rail] / loads.sent[0] - 1) < 1e-6,
			  "of %d hosts of %d, rail %d has %g and %g, not %g", graph.hosts,
			  local_ranks, rail, loads.sent[rail], loads.received[rail], loads.sent[0]);
}
