/*
 * Plans through a network switch that reduces. Each host has a few heads, the ranks that talk to
 * the switch, and each head has a channel of its own. A host's ranks send up to a head, which sends
 * on to the switch. The reply comes down the same way.
 *
 * The switch answers each message with exactly one. An all-gather or a reduce-scatter has a message
 * for each rank's share, and the step's `chunk` is the host of the rank that owns the share. In an
 * all-gather the other hosts send filler, and in a reduce-scatter they drop the reply.
 */
#include "collectives/plans/plan.h"

#define NO_OWNER (-1) /* of an all-reduce's message */

/* One rank's part in the traffic of one head. */
struct collnet_builder {
	struct weft_plan *plan;
	const struct weft_graph *graph;
	int rank, host;
	int number; /* of the head on its host, and of its channel */
	int head;   /* the head's rank */
};

/* A FIFO needs a rank as its peer, so the switch goes by the matching head of the next host. */
static void add_switch_operand(const struct collnet_builder *b,
			       void (*add)(struct weft_plan *plan, int kind, int index))
{
	b->plan->build_channel = WEFT_COLLNET_CHANNEL + b->number;
	add(b->plan, WEFT_PEER,
	    weft_graph_collnet_head(b->graph, (b->host + 1) % b->graph->hosts, b->number));
	b->plan->build_channel = b->number;
}

/* Where a message lies in a buffer that holds all of the data. */
static int chunk_in_whole(int chunk, int owner)
{
	return owner == NO_OWNER ? chunk : owner;
}

static void add_step_up(const struct collnet_builder *b, int chunk, int owner)
{
	bool gathers = b->plan->collective == WEFT_ALL_GATHER;
	int input = gathers ? 0 : chunk_in_whole(chunk, owner);
	/* In an all-gather of another host's share, the head's own input is the filler. */
	int only_sender = chunk == b->host ? owner : b->head;

	if (b->rank != b->head && gathers && b->rank != owner)
		return;
	weft_plan_add_step(b->plan, chunk, 1, false);
	if (b->rank != b->head) {
		weft_plan_add_source(b->plan, WEFT_INPUT, input);
		weft_plan_add_destination(b->plan, WEFT_PEER, b->head);
		return;
	}
	for (int at = 0; at < weft_graph_local_ranks(b->graph, b->host); at++) {
		int rank = weft_graph_rank_at(b->graph, b->host, at);

		if (gathers && rank != only_sender)
			continue;
		if (rank == b->head)
			weft_plan_add_source(b->plan, WEFT_INPUT, input);
		else
			weft_plan_add_source(b->plan, WEFT_PEER, rank);
	}
	add_switch_operand(b, weft_plan_add_destination);
}

static void add_step_down(const struct collnet_builder *b, int chunk, int owner)
{
	bool scatters = b->plan->collective == WEFT_REDUCE_SCATTER, is_head = b->rank == b->head;

	if (!is_head && scatters && b->rank != owner)
		return;
	weft_plan_add_step(b->plan, chunk, 1,
			   is_head && weft_collective_reduces(b->plan->collective));
	if (is_head)
		add_switch_operand(b, weft_plan_add_source);
	else
		weft_plan_add_source(b->plan, WEFT_PEER, b->head);
	if (!scatters)
		weft_plan_add_destination(b->plan, WEFT_OUTPUT, chunk_in_whole(chunk, owner));
	else if (b->rank == owner)
		weft_plan_add_destination(b->plan, WEFT_OUTPUT, 0);
	for (int at = 0; is_head && at < weft_graph_local_ranks(b->graph, b->host); at++) {
		int rank = weft_graph_rank_at(b->graph, b->host, at);

		if (rank != b->head && (!scatters || rank == owner))
			weft_plan_add_destination(b->plan, WEFT_PEER, rank);
	}
}

/* Model the switch itself, for the checker. In an all-gather it first discards the filler. */
static void add_switch_steps(const struct collnet_builder *b, int chunk, int owner)
{
	const struct weft_graph *graph = b->graph;
	bool gathers = b->plan->collective == WEFT_ALL_GATHER;

	(void)owner;
	b->plan->build_channel = WEFT_COLLNET_CHANNEL + b->number;
	if (gathers) {
		weft_plan_add_step(b->plan, chunk, 1, false);
		for (int host = 0; host < graph->hosts; host++)
			if (host != chunk)
				weft_plan_add_source(
					b->plan, WEFT_PEER,
					weft_graph_collnet_head(graph, host, b->number));
	}
	weft_plan_add_step(b->plan, chunk, 1, false);
	for (int host = 0; host < graph->hosts; host++)
		if (!gathers || host == chunk)
			weft_plan_add_source(b->plan, WEFT_PEER,
					     weft_graph_collnet_head(graph, host, b->number));
	for (int host = 0; host < graph->hosts; host++)
		weft_plan_add_destination(b->plan, WEFT_PEER,
					  weft_graph_collnet_head(graph, host, b->number));
}

/*
 * Add a worker, and call add_steps for each message that goes through the head. `owner` is the rank
 * whose share the message is.
 */
static void add_worker(const struct collnet_builder *b,
		       void (*add_steps)(const struct collnet_builder *b, int chunk, int owner))
{
	const struct weft_graph *graph = b->graph;

	weft_plan_add_worker(b->plan, b->number, 0);
	if (b->plan->collective == WEFT_ALL_REDUCE) {
		add_steps(b, b->number, NO_OWNER);
		return;
	}
	for (int at = b->number; at < graph->max_local_ranks; at += graph->collnet_heads)
		for (int host = 0; host < graph->hosts; host++)
			if (at < weft_graph_local_ranks(graph, host))
				add_steps(b, host, weft_graph_rank_at(graph, host, at));
}

void weft_plan_collnet(struct weft_plan *plan, const struct weft_graph *graph, int rank)
{
	plan->chunks = plan->collective == WEFT_ALL_REDUCE ? graph->collnet_heads : graph->ranks;
	plan->max_workers = 2 * graph->collnet_heads;
	for (int number = 0; number < graph->collnet_heads; number++) {
		struct collnet_builder b = { plan, graph, rank, .number = number };

		if (rank == graph->ranks) {
			add_worker(&b, add_switch_steps);
			continue;
		}
		b.host = graph->host_of[rank];
		b.head = weft_graph_collnet_head(graph, b.host, number);
		add_worker(&b, add_step_up);
		add_worker(&b, add_step_down);
	}
}
