/*
 * Adding relays to a plan. A sender hands the messages that must be relayed to its relay. For each
 * of the sender's workers, the relay has a worker that forwards them in the same order. That only
 * adds buffering, so a plan that could not deadlock still cannot.
 */
#include "base/util.h"
#include "collectives/plans/plan.h"

/* The NICs, at the rank's host, of the route that a channel of WEFT_TRAFFIC_ROUTES follows. */
static const struct weft_route_nics *route_nics_of(const struct weft_graph *graph, int rank,
						   int channel)
{
	int route = channel % WEFT_MAX_ROUTES % graph->routes;

	return &graph->route_nics[route * graph->hosts + graph->host_of[rank]];
}

/* The rank that relays the plan's messages between two others, or -1. */
static int find_relay(const struct weft_plan *plan, const struct weft_graph *graph, int from,
		      int to, int channel)
{
	if (plan->traffic != WEFT_TRAFFIC_ROUTES)
		return weft_graph_relay(graph, from, to);
	if (graph->host_of[from] == graph->host_of[to])
		return -1;
	return route_nics_of(graph, from, channel)->relay;
}

/* The channel on which a relay forwards what `sender` would have sent on `channel`. */
static int channel_from_relay(const struct weft_plan *plan, const struct weft_graph *graph,
			      int sender, int channel)
{
	if (plan->traffic == WEFT_TRAFFIC_ROUTES)
		return WEFT_FROM_RELAY_CHANNEL + channel;
	return WEFT_FROM_RELAY_CHANNEL + graph->position[sender] -
	       graph->host_start[graph->host_of[sender]];
}

/* If the operand is a FIFO whose messages are relayed, returns the FIFO to or from the relay. */
static struct weft_operand via_relay(const struct weft_plan *plan, const struct weft_graph *graph,
				     int rank, struct weft_operand operand, bool is_source)
{
	int relay, channel;

	if (operand.kind != WEFT_PEER)
		return operand;
	if (is_source) {
		relay = find_relay(plan, graph, operand.index, rank, operand.channel);
		channel = channel_from_relay(plan, graph, operand.index, operand.channel);
	} else {
		relay = find_relay(plan, graph, rank, operand.index, operand.channel);
		channel = WEFT_TO_RELAY_CHANNEL + operand.channel;
	}
	return relay < 0 ? operand : (struct weft_operand){ WEFT_PEER, relay, channel };
}

/* Whether the operand goes to a relay that is among the step's destinations before index `end`. */
static bool repeats_relay(const struct weft_step *step, int end, struct weft_operand operand)
{
	if (operand.channel < WEFT_TO_RELAY_CHANNEL)
		return false;
	for (int i = step->sources; i < end; i++)
		if (step->operands[i].channel == operand.channel &&
		    step->operands[i].index == operand.index)
			return true;
	return false;
}

/* Point a step's FIFOs at their relays. A message for several ranks goes to their relay once. */
static void redirect_step(const struct weft_plan *plan, const struct weft_graph *graph, int rank,
			  struct weft_step *step)
{
	int kept = 0;

	for (int i = 0; i < step->sources + step->destinations; i++) {
		struct weft_operand operand =
			via_relay(plan, graph, rank, step->operands[i], i < step->sources);

		if (!repeats_relay(step, kept, operand))
			step->operands[kept++] = operand;
	}
	step->destinations = kept - step->sources;
}

/* If `rank` relays any message of a step of the sender's, add a step that forwards it. */
static void add_forwarding_step(struct weft_plan *plan, const struct weft_graph *graph, int rank,
				int sender, const struct weft_step *step)
{
	bool added = false;

	for (int i = step->sources; i < step->sources + step->destinations; i++) {
		struct weft_operand to = step->operands[i];

		if (to.kind != WEFT_PEER ||
		    find_relay(plan, graph, sender, to.index, to.channel) != rank)
			continue;
		if (!added) {
			weft_plan_add_step(plan, step->chunk, step->chunk_count, false);
			plan->build_channel = WEFT_TO_RELAY_CHANNEL + to.channel;
			weft_plan_add_source(plan, WEFT_PEER, sender);
			added = true;
		}
		plan->build_channel = channel_from_relay(plan, graph, sender, to.channel);
		weft_plan_add_destination(plan, WEFT_PEER, to.index);
	}
}

static void add_forwarding_workers(struct weft_plan *plan, const struct weft_graph *graph, int rank,
				   int sender)
{
	struct weft_plan *senders_plan = weft_plan_make_unrelayed(plan->collective, plan->algorithm,
								  graph, sender, plan->root);

	if (!senders_plan) {
		plan->out_of_memory = true;
		return;
	}
	for (int i = 0; i < senders_plan->worker_count; i++) {
		const struct weft_worker *worker = &senders_plan->workers[i];

		weft_plan_add_worker(plan, 0, worker->stripe);
		for (int j = 0; j < worker->count; j++)
			add_forwarding_step(plan, graph, rank, sender, &worker->steps[j]);
	}
	weft_plan_free(senders_plan);
}

/* A plan of two levels stays on its rails, so only the links within a host can need a relay. */
int weft_forwarding_workers(enum weft_collective collective, enum weft_algorithm algorithm,
			    const struct weft_graph *graph)
{
	bool relays = algorithm == WEFT_DIRECT && !weft_collective_is_p2p(collective);

	if (algorithm == WEFT_RING)
		return graph->routes ? graph->max_relayed_routes : 0;
	if (algorithm != WEFT_TREE && weft_has_two_levels(algorithm, collective, graph))
		relays = graph->relays_within_hosts;
	return relays && graph->relays ? graph->max_local_ranks - 1 : 0;
}

struct weft_plan *weft_plan_make(enum weft_collective collective, enum weft_algorithm algorithm,
				 const struct weft_graph *graph, int rank, int root)
{
	struct weft_plan *plan = weft_plan_make_unrelayed(collective, algorithm, graph, rank, root);
	int forwarders = plan ? weft_forwarding_workers(collective, algorithm, graph) : 0;
	int host;

	if (!forwarders)
		return plan;
	plan->max_workers += forwarders;
	for (int i = 0; i < plan->worker_count; i++)
		for (int j = 0; j < plan->workers[i].count; j++)
			redirect_step(plan, graph, rank, &plan->workers[i].steps[j]);
	host = graph->host_of[rank];
	for (int at = 0; at < weft_graph_local_ranks(graph, host); at++) {
		int sender = weft_graph_rank_at(graph, host, at);

		if (weft_graph_path(graph, sender, rank).type == WEFT_PATH_NVL)
			add_forwarding_workers(plan, graph, rank, sender);
	}
	return weft_plan_finish(plan);
}

struct weft_hop weft_plan_hop(const struct weft_graph *graph, enum weft_traffic traffic,
			      int channel, int ring, int from, int to)
{
	int spread = graph->position[to];
	struct weft_hop hop;

	if (traffic == WEFT_TRAFFIC_COLLNET)
		return (struct weft_hop){ .out = weft_rails_pick(graph->rails_of[from], 0),
					  .in = weft_rails_pick(graph->rails_of[to], 0) };
	if (channel < WEFT_FROM_RELAY_CHANNEL) {
		spread += graph->position[from] + channel + ring;
	} else {
		/* The original sender's position gives the rail for which this relay was chosen. */
		spread +=
			graph->host_start[graph->host_of[from]] + channel - WEFT_FROM_RELAY_CHANNEL;
	}
	hop = weft_graph_hop(graph, from, to, spread,
			     traffic == WEFT_TRAFFIC_ALL_PAIRS || traffic == WEFT_TRAFFIC_MSCCL);
	if (traffic == WEFT_TRAFFIC_ROUTES) {
		int out = route_nics_of(graph, from, channel)->out;
		int in = route_nics_of(graph, to, channel)->in;

		/* A rank that does not see its route's NIC keeps the rail of the ordinary hop. */
		if (graph->rank_topos[from].nics[out].rate)
			hop.out = out;
		if (graph->rank_topos[to].nics[in].rate)
			hop.in = in;
	}
	return hop;
}
