/*
 * Plans through a switch that reduces. A host has a few heads, each with a lane of its own. The
 * host's ranks send up to a head, which sends on to the switch; the answer comes down the same way.
 *
 * The switch answers each message with one. An all-gather or a reduce-scatter is a message for each
 * rank's share, whose host is the step's chunk: the other hosts send filler, or drop the answer.
 */
#include "collectives/plans/plan.h"

struct lane {
	struct weft_plan *plan;
	const struct weft_graph *graph;
	int rank, host;
	int number, head;
};

/* The FIFOs to and from the switch are named for the like head of the next host. */
static void use_switch(const struct lane *l, void (*add)(struct weft_plan *plan, int kind, int at))
{
	l->plan->build_channel = WEFT_COLLNET_CHANNEL + l->number;
	add(l->plan, WEFT_PEER,
	    weft_graph_collnet_head(l->graph, (l->host + 1) % l->graph->hosts, l->number));
	l->plan->build_channel = l->number;
}

/* `owner` is the rank whose share this is, or -1 for an all-reduce. */
static void go_up(const struct lane *l, int chunk, int owner)
{
	const struct weft_graph *graph = l->graph;
	bool gathers = l->plan->collective == WEFT_ALL_GATHER;
	int input = gathers ? 0 : owner < 0 ? chunk : owner;

	if (l->rank != l->head && gathers && l->rank != owner)
		return;
	weft_plan_add_step(l->plan, chunk, 1, false);
	if (l->rank != l->head) {
		weft_plan_add_source(l->plan, WEFT_INPUT, input);
		weft_plan_add_destination(l->plan, WEFT_PEER, l->head);
		return;
	}
	for (int place = graph->host_start[l->host]; place < graph->host_start[l->host + 1];
	     place++) {
		int rank = graph->order[place];

		if (!gathers || rank == (chunk == l->host ? owner : l->head))
			weft_plan_add_source(l->plan, rank == l->head ? WEFT_INPUT : WEFT_PEER,
					     rank == l->head ? input : rank);
	}
	use_switch(l, weft_plan_add_destination);
}

static void come_down(const struct lane *l, int chunk, int owner)
{
	const struct weft_graph *graph = l->graph;
	bool scatters = l->plan->collective == WEFT_REDUCE_SCATTER, heads = l->rank == l->head;

	if (!heads && scatters && l->rank != owner)
		return;
	weft_plan_add_step(l->plan, chunk, 1, heads && l->plan->collective != WEFT_ALL_GATHER);
	if (heads)
		use_switch(l, weft_plan_add_source);
	else
		weft_plan_add_source(l->plan, WEFT_PEER, l->head);
	if (!scatters || l->rank == owner)
		weft_plan_add_destination(l->plan, WEFT_OUTPUT,
					  scatters    ? 0
					  : owner < 0 ? chunk
						      : owner);
	for (int place = graph->host_start[l->host];
	     heads && place < graph->host_start[l->host + 1]; place++)
		if (graph->order[place] != l->head && (!scatters || graph->order[place] == owner))
			weft_plan_add_destination(l->plan, WEFT_PEER, graph->order[place]);
}

/* What the switch itself does, for the checker. */
static void be_switch(const struct lane *l, int chunk, int owner)
{
	bool gathers = l->plan->collective == WEFT_ALL_GATHER;

	(void)owner;
	l->plan->build_channel = WEFT_COLLNET_CHANNEL + l->number;
	for (int pass = 0; pass < 1 + gathers; pass++) {
		bool drops = gathers && !pass;

		weft_plan_add_step(l->plan, chunk, 1, false);
		for (int host = 0; host < l->graph->hosts; host++)
			if (!gathers || (host != chunk) == drops)
				weft_plan_add_source(
					l->plan, WEFT_PEER,
					weft_graph_collnet_head(l->graph, host, l->number));
		for (int host = 0; !drops && host < l->graph->hosts; host++)
			weft_plan_add_destination(
				l->plan, WEFT_PEER,
				weft_graph_collnet_head(l->graph, host, l->number));
	}
}

static void each_message(const struct lane *l,
			 void (*add)(const struct lane *l, int chunk, int owner))
{
	const struct weft_graph *graph = l->graph;

	weft_plan_add_worker(l->plan, l->number, 0);
	if (l->plan->collective == WEFT_ALL_REDUCE) {
		add(l, l->number, -1);
		return;
	}
	for (int seat = l->number; seat < graph->max_local_ranks; seat += graph->collnet_heads)
		for (int host = 0; host < graph->hosts; host++)
			if (seat < weft_graph_local_ranks(graph, host))
				add(l, host, weft_graph_rank_at(graph, host, seat));
}

void weft_plan_collnet(struct weft_plan *plan, const struct weft_graph *graph, int rank)
{
	plan->chunks = plan->collective == WEFT_ALL_REDUCE ? graph->collnet_heads : graph->ranks;
	plan->max_workers = 2 * graph->collnet_heads;
	for (int number = 0; number < graph->collnet_heads; number++) {
		struct lane l = { plan, graph, rank, .number = number };

		if (rank == graph->ranks) {
			each_message(&l, be_switch);
			continue;
		}
		l.host = graph->host_of[rank];
		l.head = weft_graph_collnet_head(graph, l.host, number);
		each_message(&l, go_up);
		each_message(&l, come_down);
	}
}
