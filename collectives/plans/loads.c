/* What plans would do on a cluster of like hosts, without that cluster. */
#include <stdlib.h>

#include "base/util.h"
#include "collectives/plans/plan.h"

bool weft_graph_init_uniform(struct weft_graph *graph, const struct weft_rank_topo *rank_topos,
			     int seats, int hosts, struct weft_graph_rules rules)
{
	size_t ranks = (size_t)seats * (size_t)hosts;
	struct weft_rank_topo *all = calloc(ranks, sizeof(*all));

	*graph = (struct weft_graph){ seats * hosts,
				      hosts,
				      seats,
				      rank_topos->bus,
				      .order = calloc(2 * ranks, sizeof(int)),
				      .host_of = calloc(ranks, sizeof(int)) };
	if (!all || !graph->order || !graph->host_of) {
		free(all);
		return false;
	}
	graph->position = graph->order + ranks;
	for (int rank = 0; rank < graph->ranks; rank++) {
		graph->order[rank] = graph->position[rank] = rank;
		graph->host_of[rank] = rank / seats;
		all[rank] = rank_topos[rank % seats];
	}
	return weft_graph_compute(graph, all, rules);
}

static void add_step(const struct weft_graph *graph, const struct weft_plan *plan, int rank,
		     const struct weft_step *step, struct weft_loads *loads)
{
	double share = (double)step->chunk_count /
		       (plan->chunks_per_count ? plan->chunks_per_count : plan->chunks) /
		       plan->stripes;

	for (int i = 0; i < step->sources + step->destinations; i++) {
		struct weft_operand operand = step->operands[i];
		bool outward = i >= step->sources;
		struct weft_hop hop;

		if (operand.kind != WEFT_PEER)
			continue;
		if (graph->host_of[operand.index] == graph->host_of[rank]) {
			loads->relayed +=
				outward && operand.channel / WEFT_MAX_ROUTES == 1 ? share : 0;
			continue;
		}
		hop = weft_plan_hop(graph, plan->traffic, operand.channel, 0,
				    outward ? rank : operand.index, outward ? operand.index : rank);
		*(outward ? &loads->sent[hop.out] : &loads->received[hop.in]) += share;
		loads->crossing += outward && hop.out != hop.in ? share : 0;
	}
}

void weft_plan_add_loads(const struct weft_plan *plan, const struct weft_graph *graph, int rank,
			 struct weft_loads *loads)
{
	for (int i = 0; i < plan->worker_count; i++)
		for (int j = 0; j < plan->workers[i].count; j++)
			add_step(graph, plan, rank, &plan->workers[i].steps[j], loads);
}
