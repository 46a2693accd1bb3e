/* Matching NICs across hosts into rails, and choosing the rail and the relay between two ranks. */
#include "collectives/plans/graph.h"

#include <stdlib.h>
#include <string.h>

/* The identities of a host's NICs. */
struct nic_list {
	uint32_t identities[WEFT_MAX_HOST_RAILS];
	int count;
};

static int find_nic(const struct nic_list *list, uint32_t identity)
{
	for (int i = 0; i < list->count; i++)
		if (list->identities[i] == identity)
			return i;
	return -1;
}

/* List the NICs that any rank of the host sees. Each rank may have an NCCL_IB_HCA of its own. */
static struct nic_list list_nics(const struct weft_graph *graph, int host)
{
	struct nic_list list = { .count = 0 };

	for (int at = 0; at < weft_graph_local_ranks(graph, host); at++) {
		const struct weft_rank_topo *rank_topo =
			&graph->rank_topos[weft_graph_rank_at(graph, host, at)];

		for (int i = 0; i < rank_topo->nic_count && list.count < WEFT_MAX_HOST_RAILS; i++)
			if (find_nic(&list, rank_topo->nics[i].identity) < 0)
				list.identities[list.count++] = rank_topo->nics[i].identity;
	}
	return list;
}

/*
 * Reorder the NICs of a host's ranks by rail. A NIC takes the index that its identity has in the
 * reference, so a missing NIC does not shift the others. Unknown NICs fill the rails that are left.
 */
static void index_nics_by_rail(struct weft_graph *graph, int host, const struct nic_list *reference)
{
	struct nic_list own = list_nics(graph, host);
	int rails[WEFT_MAX_HOST_RAILS];
	uint32_t taken = 0;

	for (int i = 0; i < own.count; i++) {
		rails[i] = find_nic(reference, own.identities[i]);
		if (rails[i] >= 0)
			taken |= WEFT_BIT(rails[i]);
	}
	for (int i = 0; i < own.count; i++) {
		if (rails[i] < 0) {
			rails[i] = __builtin_ctz(~taken);
			taken |= WEFT_BIT(rails[i]);
		}
	}
	for (int at = 0; at < weft_graph_local_ranks(graph, host); at++) {
		struct weft_rank_topo *rank_topo =
			&graph->rank_topos[weft_graph_rank_at(graph, host, at)];
		struct weft_rank_topo before = *rank_topo;

		memset(rank_topo->nics, 0, sizeof(rank_topo->nics));
		rank_topo->nic_count = (uint8_t)reference->count;
		for (int i = 0; i < before.nic_count; i++) {
			int index = find_nic(&own, before.nics[i].identity);

			if (index >= 0)
				rank_topo->nics[rails[index]] = before.nics[i];
		}
	}
}

/* The first of the hosts with the most NICs defines the rails. Returns false without memory. */
static bool assign_rails(struct weft_graph *graph)
{
	size_t ranks = (unsigned)graph->ranks;
	const struct weft_rank_topo **rank_topos = calloc(ranks, sizeof(struct weft_rank_topo *));
	uint32_t *rails = calloc(ranks, sizeof(*rails));
	bool allocated = rank_topos && rails;
	struct nic_list reference = { .count = 0 };

	for (int host = 0; host < graph->hosts; host++) {
		struct nic_list list = list_nics(graph, host);

		if (list.count > reference.count)
			reference = list;
	}
	graph->min_rails = WEFT_MAX_HOST_RAILS;
	for (int host = 0; allocated && host < graph->hosts; host++) {
		int local_ranks = weft_graph_local_ranks(graph, host);

		index_nics_by_rail(graph, host, &reference);
		for (int at = 0; at < local_ranks; at++)
			rank_topos[at] = &graph->rank_topos[weft_graph_rank_at(graph, host, at)];
		weft_rank_topos_assign_nics(rank_topos, local_ranks, rails);
		for (int at = 0; at < local_ranks; at++)
			graph->rails_of[weft_graph_rank_at(graph, host, at)] = rails[at];
		graph->min_rails = WEFT_MIN(graph->min_rails,
					    __builtin_popcount(weft_graph_host_rails(graph, host)));
	}
	free(rank_topos);
	free(rails);
	return allocated;
}

uint32_t weft_graph_host_rails(const struct weft_graph *graph, int host)
{
	uint32_t rails = 0;

	for (int at = 0; at < weft_graph_local_ranks(graph, host); at++)
		rails |= graph->rails_of[weft_graph_rank_at(graph, host, at)];
	return rails;
}

int weft_rails_pick(uint32_t rails, int nth)
{
	if (!rails)
		return 0;
	for (nth %= __builtin_popcount(rails); nth; nth--)
		rails &= rails - 1;
	return __builtin_ctz(rails);
}

struct weft_topo_path weft_graph_path(const struct weft_graph *graph, int from, int to)
{
	if (graph->on_gpu &&
	    WEFT_MAX(graph->local_rank_of[from], graph->local_rank_of[to]) < WEFT_MAX_LOCAL_RANKS)
		return graph->rank_topos[from].peer_paths[graph->local_rank_of[to]];
	return (struct weft_topo_path){ .type = WEFT_PATH_SYS };
}

/* Whether the rail's NIC is as good for the rank as the NIC that is assigned to it. */
static bool is_near_rail(const struct weft_graph *graph, int rank, int rail)
{
	const struct weft_rank_nic *nics = graph->rank_topos[rank].nics;
	int own = weft_rails_pick(graph->rails_of[rank], 0);

	return nics[rail].rate &&
	       nics[rail].path.type <= WEFT_MAX(nics[own].path.type, WEFT_PATH_PXB);
}

struct weft_hop weft_graph_hop(const struct weft_graph *graph, int from, int to, int spread,
			       bool needs_crossing)
{
	int in = weft_rails_pick(graph->rails_of[to], spread);
	bool may_cross = graph->rules.cross_nic == WEFT_CROSS_NIC_FREELY ||
			 (graph->rules.cross_nic == WEFT_CROSS_NIC_IF_NEEDED && needs_crossing);
	bool has_rail = graph->rank_topos[from].nics[in].rate > 0;

	if (has_rail && (!may_cross || is_near_rail(graph, from, in)))
		return (struct weft_hop){ .out = in, .in = in };
	return (struct weft_hop){ .out = weft_rails_pick(graph->rails_of[from], spread), .in = in };
}

struct weft_hop weft_graph_p2p_hop(const struct weft_graph *graph, int from, int to, int ring)
{
	uint32_t common = weft_rank_topo_nearest_nics(&graph->rank_topos[from]) &
			  weft_rank_topo_nearest_nics(&graph->rank_topos[to]);
	int spread = graph->position[from] + graph->position[to] + ring;
	struct weft_hop hop = weft_graph_hop(graph, from, to, spread, true);

	/* The first ring keeps to the receiver's own rail. */
	if (graph->rules.wire_speed && !(graph->rails_of[to] & ~common)) {
		int first = weft_rails_pick(graph->rails_of[to], spread - ring);

		hop.in = hop.out = weft_rails_pick(
			common, __builtin_popcount(common & (WEFT_BIT(first) - 1)) + ring);
	}
	return hop;
}

static bool has_nvlink(const struct weft_graph *graph, int from, int to)
{
	return weft_graph_path(graph, from, to).type == WEFT_PATH_NVL;
}

/* The rank that is `distance` positions after another on the same host, wrapping round. */
static int local_successor(const struct weft_graph *graph, int rank, int distance)
{
	int host = graph->host_of[rank];
	int at = graph->position[rank] - graph->host_start[host];

	return weft_graph_rank_at(graph, host,
				  (at + distance) % weft_graph_local_ranks(graph, host));
}

/* A rank that has NVLink to both `from` and `to`, which are on one host; or -1. */
static int relay_to_rank(const struct weft_graph *graph, int from, int to)
{
	for (int i = 1; i < weft_graph_local_ranks(graph, graph->host_of[from]); i++) {
		int relay = local_successor(graph, from, i);

		if (has_nvlink(graph, from, relay) && has_nvlink(graph, relay, to))
			return relay;
	}
	return -1;
}

/* A rank next to the rail that has NVLink to `from`; or -1 if none is needed, allowed or there. */
static int relay_to_rail(const struct weft_graph *graph, int from, int rail)
{
	if (!graph->rules.pxn || is_near_rail(graph, from, rail))
		return -1;
	for (int i = 1; i < weft_graph_local_ranks(graph, graph->host_of[from]); i++) {
		int relay = local_successor(graph, from, i);

		if (has_nvlink(graph, from, relay) && graph->rails_of[relay] & WEFT_BIT(rail) &&
		    graph->rank_topos[relay].nics[rail].path.type <= WEFT_PATH_P2C)
			return relay;
	}
	return -1;
}

int weft_graph_relay(const struct weft_graph *graph, int from, int to)
{
	if (!graph->relays)
		return -1;
	if (graph->host_of[from] != graph->host_of[to]) {
		int spread = graph->position[from] + graph->position[to];

		return relay_to_rail(graph, from, weft_rails_pick(graph->rails_of[to], spread));
	}
	if (weft_graph_path(graph, from, to).type == WEFT_PATH_NVB)
		return relay_to_rank(graph, from, to);
	return -1;
}

static bool needs_relay_to_rank(const struct weft_graph *graph, int rank)
{
	for (int i = 0; i < weft_graph_local_ranks(graph, graph->host_of[rank]); i++) {
		int other = local_successor(graph, rank, i);

		if (weft_graph_path(graph, rank, other).type == WEFT_PATH_NVB &&
		    relay_to_rank(graph, rank, other) >= 0)
			return true;
	}
	return false;
}

static bool needs_relay_to_rail(const struct weft_graph *graph, int rank)
{
	for (int rail = 0; graph->hosts > 1 && rail < graph->rank_topos[rank].nic_count; rail++)
		if (relay_to_rail(graph, rank, rail) >= 0)
			return true;
	return false;
}

/* Keep the lower of two rates, where a *rate of 0 is not yet known. */
static void lower_rate(double *rate, double limit)
{
	*rate = *rate > 0 ? WEFT_MIN(*rate, limit) : limit;
}

/* Lower the graph's mesh_rate and nic_rate to what this rank can reach. */
static void limit_rates(struct weft_graph *graph, int rank)
{
	const struct weft_rank_topo *rank_topo = &graph->rank_topos[rank];
	int host = graph->host_of[rank], local_ranks = weft_graph_local_ranks(graph, host);

	for (int at = 0; at < local_ranks; at++) {
		struct weft_topo_path path =
			weft_graph_path(graph, rank, weft_graph_rank_at(graph, host, at));
		/* Direct NVLinks to different peers add up. Any other link is shared by all. */
		bool adds_up = path.type == WEFT_PATH_NVL && !rank_topo->has_nvswitch;

		if (path.type != WEFT_PATH_LOC && path.rate)
			lower_rate(&graph->mesh_rate,
				   100.0 * path.rate * (adds_up ? local_ranks - 1 : 1));
	}
	if (graph->hosts == 1 || !graph->rules.wire_speed)
		return;
	for (int rail = 0; rail < rank_topo->nic_count; rail++) {
		const struct weft_rank_nic *nic = &rank_topo->nics[rail];
		int rate = nic->path.rate ? WEFT_MIN(nic->rate, nic->path.rate) : nic->rate;

		if (graph->rails_of[rank] & WEFT_BIT(rail))
			lower_rate(&graph->nic_rate, 100.0 * rate);
	}
}

static int compare_by_bus(const void *left, const void *right, void *context)
{
	const struct weft_rank_topo *rank_topos = context;
	int a = *(const int *)left, b = *(const int *)right;

	if (rank_topos[a].bus != rank_topos[b].bus)
		return rank_topos[a].bus < rank_topos[b].bus ? -1 : 1;
	return a - b;
}

/* Number each host's ranks while they are still in rising order, and then sort them by bus id. */
static void order_ranks(struct weft_graph *graph)
{
	for (int position = 0; position < graph->ranks; position++) {
		int rank = graph->order[position], host = graph->host_of[rank];

		graph->host_start[host + 1] = position + 1;
		graph->local_rank_of[rank] = position - graph->host_start[host];
		graph->max_local_ranks =
			WEFT_MAX(graph->max_local_ranks, graph->local_rank_of[rank] + 1);
	}
	for (int host = 0; host < graph->hosts; host++)
		qsort_r(graph->order + graph->host_start[host],
			(size_t)weft_graph_local_ranks(graph, host), sizeof(int), compare_by_bus,
			graph->rank_topos);
	for (int position = 0; position < graph->ranks; position++)
		graph->position[graph->order[position]] = position;
}

int weft_graph_rail_stride(const struct weft_graph *graph)
{
	int per_host = graph->per_host, stride;

	if (graph->hosts < 2 || !per_host)
		return 0;
	stride = graph->order[per_host] - graph->order[0];
	for (int position = per_host; position < graph->ranks; position++)
		if (graph->order[position] - graph->order[position - per_host] != stride)
			return 0;
	return WEFT_MAX(stride, 0);
}

bool weft_graph_compute(struct weft_graph *graph, struct weft_rank_topo *rank_topos,
			struct weft_graph_rules rules)
{
	graph->rank_topos = rank_topos;
	graph->rules = rules;
	graph->local_rank_of = calloc((size_t)graph->ranks, sizeof(int));
	graph->host_start = calloc((size_t)graph->hosts + 1, sizeof(int));
	graph->rails_of = calloc((size_t)graph->ranks, sizeof(uint32_t));
	if (!rank_topos || !graph->local_rank_of || !graph->host_start || !graph->rails_of)
		return false;
	/* The counts came from peers, so they are bounded before use. */
	for (int rank = 0; rank < graph->ranks; rank++)
		rank_topos[rank].nic_count =
			WEFT_MIN(rank_topos[rank].nic_count, WEFT_MAX_HOST_RAILS);
	order_ranks(graph);
	graph->rail_stride = weft_graph_rail_stride(graph);
	if (!assign_rails(graph))
		return false;
	for (int rank = 0; graph->on_gpu && rank < graph->ranks; rank++) {
		graph->relays_within_hosts |= needs_relay_to_rank(graph, rank);
		graph->relays |= graph->relays_within_hosts || needs_relay_to_rail(graph, rank);
		limit_rates(graph, rank);
	}
	/* A relay needs a block for each other rank of its host, besides its own. */
	if (graph->max_local_ranks > WEFT_MIN(rules.blocks, WEFT_MAX_LOCAL_RANKS))
		graph->relays = false;
	return weft_routes_find(graph);
}

void weft_graph_free(struct weft_graph *graph)
{
	free(graph->order);
	free(graph->host_of);
	free(graph->rank_topos);
	free(graph->local_rank_of);
	free(graph->host_start);
	free(graph->rails_of);
	free(graph->route_order);
	free(graph->route_nics);
}
