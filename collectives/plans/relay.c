/*
 * Relaying, as a rewriting of plans. A sender hands what is to be relayed to its relay, which has a
 * worker for each of the sender's that forwards it in the same order. That only adds buffering, so
 * a plan that could not deadlock still cannot.
 */
#include "base/util.h"
#include "collectives/plans/plan.h"

#define FIRST_LEG WEFT_MAX_ROUTES        /* plus the plan's lane */
#define SECOND_LEG (2 * WEFT_MAX_ROUTES) /* plus that of a route, or else the sender's seat */

static const struct weft_route_nics *gate_of(const struct weft_graph *graph, int rank, int lane)
{
	return &graph->route_nics[lane % WEFT_MAX_ROUTES % graph->routes * graph->hosts +
				  graph->host_of[rank]];
}

static int relay_of(const struct weft_plan *plan, const struct weft_graph *graph, int from, int to,
		    int lane)
{
	if (plan->traffic != WEFT_TRAFFIC_ROUTES)
		return weft_graph_relay(graph, from, to);
	return graph->host_of[from] == graph->host_of[to] ? -1 : gate_of(graph, from, lane)->relay;
}

static int second_leg(const struct weft_plan *plan, const struct weft_graph *graph, int from,
		      int lane)
{
	return SECOND_LEG +
	       (plan->traffic == WEFT_TRAFFIC_ROUTES
			? lane
			: graph->position[from] - graph->host_start[graph->host_of[from]]);
}

static bool is_listed(const struct weft_step *step, int end, struct weft_operand operand)
{
	for (int i = step->sources; operand.channel >= FIRST_LEG && i < end; i++)
		if (step->operands[i].channel == operand.channel &&
		    step->operands[i].index == operand.index)
			return true;
	return false;
}

/* What goes to several ranks through one relay goes there once. */
static void divert(const struct weft_plan *plan, const struct weft_graph *graph, int rank,
		   struct weft_step *step)
{
	int kept = 0;

	for (int i = 0; i < step->sources + step->destinations; i++) {
		struct weft_operand operand = step->operands[i];
		bool inward = i < step->sources;
		int relay = operand.kind != WEFT_PEER
				    ? -1
				    : relay_of(plan, graph, inward ? operand.index : rank,
					       inward ? rank : operand.index, operand.channel);

		if (relay >= 0)
			operand = (struct weft_operand){
				WEFT_PEER, relay,
				inward ? second_leg(plan, graph, operand.index, operand.channel)
				       : FIRST_LEG + operand.channel
			};
		if (!is_listed(step, kept, operand))
			step->operands[kept++] = operand;
	}
	step->destinations = kept - step->sources;
}

static void forward(struct weft_plan *plan, const struct weft_graph *graph, int rank, int sender,
		    const struct weft_step *step)
{
	bool begun = false;

	for (int i = step->sources; i < step->sources + step->destinations; i++) {
		struct weft_operand to = step->operands[i];

		if (to.kind != WEFT_PEER ||
		    relay_of(plan, graph, sender, to.index, to.channel) != rank)
			continue;
		if (!begun) {
			weft_plan_add_step(plan, step->chunk, step->chunk_count, false);
			plan->build_channel = FIRST_LEG + to.channel;
			weft_plan_add_source(plan, WEFT_PEER, sender);
		}
		begun = true;
		plan->build_channel = second_leg(plan, graph, sender, to.channel);
		weft_plan_add_destination(plan, WEFT_PEER, to.index);
	}
}

static void serve(struct weft_plan *plan, const struct weft_graph *graph, int rank, int sender)
{
	struct weft_plan *theirs = weft_plan_make_unrelayed(plan->collective, plan->algorithm,
							    graph, sender, plan->root);

	plan->out_of_memory |= !theirs;
	for (int i = 0; theirs && i < theirs->worker_count; i++) {
		weft_plan_add_worker(plan, 0, theirs->workers[i].stripe);
		for (int j = 0; j < theirs->workers[i].count; j++)
			forward(plan, graph, rank, sender, &theirs->workers[i].steps[j]);
	}
	weft_plan_free(theirs);
}

struct weft_plan *weft_plan_make(enum weft_collective collective, enum weft_algorithm algorithm,
				 const struct weft_graph *graph, int rank, int root)
{
	struct weft_plan *plan = weft_plan_make_unrelayed(collective, algorithm, graph, rank, root);
	int relays = 0, host;

	if (plan && plan->traffic == WEFT_TRAFFIC_ROUTES)
		relays = graph->max_relayed_routes;
	else if (graph->relays && !weft_collective_is_p2p(collective) &&
		 (algorithm == WEFT_DIRECT || algorithm == WEFT_TWO_LEVEL))
		relays = graph->max_local_ranks - 1;
	if (!plan || !relays)
		return plan;
	plan->max_workers += relays;
	for (int i = 0; i < plan->worker_count; i++)
		for (int j = 0; j < plan->workers[i].count; j++)
			divert(plan, graph, rank, &plan->workers[i].steps[j]);
	host = graph->host_of[rank];
	for (int place = graph->host_start[host]; place < graph->host_start[host + 1]; place++)
		if (weft_graph_path(graph, graph->order[place], rank).type == WEFT_PATH_NVL)
			serve(plan, graph, rank, graph->order[place]);
	return weft_plan_finish(plan);
}

struct weft_hop weft_plan_hop(const struct weft_graph *graph, enum weft_traffic traffic, int lane,
			      int ring, int from, int to)
{
	int turn = graph->position[to];
	struct weft_hop hop;

	if (traffic == WEFT_TRAFFIC_COLLNET)
		return (struct weft_hop){ weft_rails_pick(graph->rails_of[from], 0),
					  weft_rails_pick(graph->rails_of[to], 0) };
	turn += lane < SECOND_LEG ? graph->position[from] + lane + ring
				  : graph->host_start[graph->host_of[from]] + lane - SECOND_LEG;
	hop = weft_graph_hop(graph, from, to, turn,
			     traffic == WEFT_TRAFFIC_ALL_PAIRS || traffic == WEFT_TRAFFIC_MSCCL);
	if (traffic == WEFT_TRAFFIC_ROUTES &&
	    graph->rank_topos[from].nics[gate_of(graph, from, lane)->out].rate)
		hop.out = gate_of(graph, from, lane)->out;
	if (traffic == WEFT_TRAFFIC_ROUTES &&
	    graph->rank_topos[to].nics[gate_of(graph, to, lane)->in].rate)
		hop.in = gate_of(graph, to, lane)->in;
	return hop;
}
