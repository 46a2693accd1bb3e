/* Predicting the load on each rail of a cluster of identical hosts, without that cluster. */
#include <stdlib.h>

#include "base/util.h"
#include "collectives/plans/plan.h"

bool weft_graph_init_uniform(struct weft_graph *graph, const struct weft_rank_topo *rank_topos,
			     int local_ranks, int hosts, struct weft_graph_rules rules)
{
	size_t ranks = (size_t)local_ranks * (size_t)hosts;
	struct weft_rank_topo *all = calloc(ranks, sizeof(*all));

	*graph = (struct weft_graph){ .ranks = local_ranks * hosts,
				      .hosts = hosts,
				      .per_host = local_ranks,
				      .on_gpu = rank_topos->bus != 0,
				      .order = calloc(2 * ranks, sizeof(int)),
				      .host_of = calloc(ranks, sizeof(int)) };
	if (!all || !graph->order || !graph->host_of) {
		free(all);
		return false;
	}
	graph->position = graph->order + ranks;
	graph->gpu = (struct weft_gpu_facts){ .blocks = rules.blocks,
					      .ranks_per_gpu = 1,
					      .uses_network = hosts > 1 };
	for (int rank = 0; rank < graph->ranks; rank++) {
		graph->order[rank] = graph->position[rank] = rank;
		graph->host_of[rank] = rank / local_ranks;
		all[rank] = rank_topos[rank % local_ranks];
	}
	return weft_graph_compute(graph, all, rules);
}

static void add_sent(const struct weft_graph *graph, const struct weft_plan *plan, int rank,
		     struct weft_operand to, double volume, struct weft_loads *loads)
{
	struct weft_hop hop;

	if (graph->host_of[to.index] == graph->host_of[rank]) {
		if (to.channel >= WEFT_TO_RELAY_CHANNEL && to.channel < WEFT_FROM_RELAY_CHANNEL)
			loads->relayed += volume;
		return;
	}
	hop = weft_plan_hop(graph, plan->traffic, to.channel, 0, rank, to.index);
	loads->sent[hop.out] += volume;
	if (hop.out != hop.in)
		loads->crossing += volume;
}

static void add_received(const struct weft_graph *graph, const struct weft_plan *plan, int rank,
			 struct weft_operand from, double volume, struct weft_loads *loads)
{
	struct weft_hop hop;

	if (graph->host_of[from.index] == graph->host_of[rank])
		return;
	hop = weft_plan_hop(graph, plan->traffic, from.channel, 0, from.index, rank);
	loads->received[hop.in] += volume;
}

static void add_step_loads(const struct weft_graph *graph, const struct weft_plan *plan, int rank,
			   const struct weft_step *step, struct weft_loads *loads)
{
	int chunks = plan->chunks_per_count ? plan->chunks_per_count : plan->chunks;
	double volume = (double)step->chunk_count / chunks / plan->stripes;

	for (int i = 0; i < step->sources + step->destinations; i++) {
		if (step->operands[i].kind != WEFT_PEER)
			continue;
		if (i < step->sources)
			add_received(graph, plan, rank, step->operands[i], volume, loads);
		else
			add_sent(graph, plan, rank, step->operands[i], volume, loads);
	}
}

void weft_plan_add_loads(const struct weft_plan *plan, const struct weft_graph *graph, int rank,
			 struct weft_loads *loads)
{
	for (int i = 0; i < plan->worker_count; i++)
		for (int j = 0; j < plan->workers[i].count; j++)
			add_step_loads(graph, plan, rank, &plan->workers[i].steps[j], loads);
}
