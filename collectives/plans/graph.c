/* Matching NICs across hosts into rails, and choosing the rail and the relay between two ranks. */
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "collectives/plans/graph.h"

struct roll {
	uint32_t identities[WEFT_MAX_HOST_RAILS];
	int count;
};

static int index_in(const struct roll *roll, uint32_t identity)
{
	for (int i = 0; i < roll->count; i++)
		if (roll->identities[i] == identity)
			return i;
	return -1;
}

/* Ranks need not see the same NICs, as when each has its own NCCL_IB_HCA. */
static struct roll nics_of(const struct weft_graph *graph, int host)
{
	struct roll roll = { .count = 0 };

	for (int seat = 0; seat < weft_graph_local_ranks(graph, host); seat++) {
		const struct weft_rank_topo *rank_topo =
			&graph->rank_topos[weft_graph_rank_at(graph, host, seat)];

		for (int i = 0; i < rank_topo->nic_count && roll.count < WEFT_MAX_HOST_RAILS; i++)
			if (index_in(&roll, rank_topo->nics[i].identity) < 0)
				roll.identities[roll.count++] = rank_topo->nics[i].identity;
	}
	return roll;
}

/* A NIC is on the rail of its like in the model, so that one missing does not shift the rest. */
static void match(struct weft_graph *graph, int host, const struct roll *model)
{
	struct roll own = nics_of(graph, host);
	int rails[WEFT_MAX_HOST_RAILS];
	uint32_t taken = 0;

	for (int i = 0; i < own.count; i++)
		if ((rails[i] = index_in(model, own.identities[i])) >= 0)
			taken |= 1u << rails[i];
	for (int i = 0; i < own.count; i++)
		if (rails[i] < 0)
			taken |= 1u << (rails[i] = __builtin_ctz(~taken));
	for (int seat = 0; seat < weft_graph_local_ranks(graph, host); seat++) {
		struct weft_rank_topo *rank_topo =
			&graph->rank_topos[weft_graph_rank_at(graph, host, seat)];
		struct weft_rank_topo before = *rank_topo;

		memset(rank_topo->nics, 0, sizeof(rank_topo->nics));
		rank_topo->nic_count = (uint8_t)model->count;
		for (int i = 0, at; i < before.nic_count; i++)
			if ((at = index_in(&own, before.nics[i].identity)) >= 0)
				rank_topo->nics[rails[at]] = before.nics[i];
	}
}

static bool deal(struct weft_graph *graph)
{
	size_t ranks = (unsigned)graph->ranks;
	const struct weft_rank_topo **rank_topos = calloc(ranks, sizeof(struct weft_rank_topo *));
	uint32_t *rails = calloc(ranks, sizeof(*rails));
	struct roll model = { .count = 0 };

	for (int host = 0; host < graph->hosts; host++) {
		struct roll roll = nics_of(graph, host);

		model = roll.count > model.count ? roll : model;
	}
	graph->min_rails = WEFT_MAX_HOST_RAILS;
	for (int host = 0; rank_topos && rails && host < graph->hosts; host++) {
		int seats = weft_graph_local_ranks(graph, host);

		match(graph, host, &model);
		for (int seat = 0; seat < seats; seat++)
			rank_topos[seat] =
				&graph->rank_topos[weft_graph_rank_at(graph, host, seat)];
		weft_rank_topos_assign_nics(rank_topos, seats, rails);
		for (int seat = 0; seat < seats; seat++)
			graph->rails_of[weft_graph_rank_at(graph, host, seat)] = rails[seat];
		graph->min_rails = WEFT_MIN(graph->min_rails,
					    __builtin_popcount(weft_graph_host_rails(graph, host)));
	}
	free(rank_topos);
	free(rails);
	return rank_topos && rails;
}

uint32_t weft_graph_host_rails(const struct weft_graph *graph, int host)
{
	uint32_t rails = 0;

	for (int seat = 0; seat < weft_graph_local_ranks(graph, host); seat++)
		rails |= graph->rails_of[weft_graph_rank_at(graph, host, seat)];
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
	struct weft_topo_path way = { .type = WEFT_PATH_SYS };

	if (graph->on_gpu &&
	    WEFT_MAX(graph->local_rank_of[from], graph->local_rank_of[to]) < WEFT_MAX_LOCAL_RANKS)
		way = graph->rank_topos[from].peer_paths[graph->local_rank_of[to]];
	return way;
}

/* Whether the rail's NIC is as good for the rank as its own. */
static bool is_handy(const struct weft_graph *graph, int rank, int rail)
{
	const struct weft_rank_nic *nics = graph->rank_topos[rank].nics;
	int own = weft_rails_pick(graph->rails_of[rank], 0);

	return nics[rail].rate &&
	       nics[rail].path.type <= WEFT_MAX(nics[own].path.type, WEFT_PATH_PXB);
}

struct weft_hop weft_graph_hop(const struct weft_graph *graph, int from, int to, int turn,
			       bool needy)
{
	int in = weft_rails_pick(graph->rails_of[to], turn);
	bool crosses = graph->rules.cross_nic == WEFT_CROSS_NIC_FREELY ||
		       (graph->rules.cross_nic == WEFT_CROSS_NIC_IF_NEEDED && needy);

	if (crosses ? is_handy(graph, from, in) : graph->rank_topos[from].nics[in].rate)
		return (struct weft_hop){ in, in };
	return (struct weft_hop){ weft_rails_pick(graph->rails_of[from], turn), in };
}

static bool is_linked(const struct weft_graph *graph, int from, int to)
{
	return weft_graph_path(graph, from, to).type == WEFT_PATH_NVL;
}

/* A rank one NVLink away that has another to `to`; or if that is -1, that is next to the rail. */
static int go_between(const struct weft_graph *graph, int from, int to, int rail)
{
	int host = graph->host_of[from], seats = weft_graph_local_ranks(graph, host);
	int first = graph->position[from] - graph->host_start[host];

	for (int i = 1; i < seats; i++) {
		int rank = weft_graph_rank_at(graph, host, (first + i) % seats);

		if (is_linked(graph, from, rank) &&
		    (to >= 0 ? is_linked(graph, rank, to)
			     : graph->rails_of[rank] >> rail & 1 &&
				       graph->rank_topos[rank].nics[rail].path.type <=
					       WEFT_PATH_P2C))
			return rank;
	}
	return -1;
}

static int relay_to_rail(const struct weft_graph *graph, int from, int rail)
{
	return graph->rules.pxn && !is_handy(graph, from, rail) ? go_between(graph, from, -1, rail)
								: -1;
}

int weft_graph_relay(const struct weft_graph *graph, int from, int to)
{
	if (!graph->relays)
		return -1;
	if (graph->host_of[from] == graph->host_of[to])
		return weft_graph_path(graph, from, to).type == WEFT_PATH_NVB
			       ? go_between(graph, from, to, 0)
			       : -1;
	return relay_to_rail(
		graph, from,
		weft_rails_pick(graph->rails_of[to], graph->position[from] + graph->position[to]));
}

static void keep_least(double *least, double rate)
{
	*least = *least > 0 && *least < rate ? *least : rate;
}

/* Whether the rank needs a relay anywhere, and how fast it can send. */
static bool survey(struct weft_graph *graph, int rank)
{
	const struct weft_rank_topo *rank_topo = &graph->rank_topos[rank];
	int host = graph->host_of[rank], seats = weft_graph_local_ranks(graph, host);
	bool relayed = false;

	for (int seat = 0; seat < seats; seat++) {
		int other = weft_graph_rank_at(graph, host, seat);
		struct weft_topo_path way = weft_graph_path(graph, rank, other);

		relayed |= way.type == WEFT_PATH_NVB && go_between(graph, rank, other, 0) >= 0;
		if (way.type != WEFT_PATH_LOC && way.rate)
			keep_least(&graph->mesh_rate,
				   100.0 * way.rate *
					   (way.type == WEFT_PATH_NVL && !rank_topo->has_nvswitch
						    ? seats - 1
						    : 1));
	}
	for (int rail = 0; graph->hosts > 1 && rail < rank_topo->nic_count; rail++) {
		const struct weft_rank_nic *nic = &rank_topo->nics[rail];

		relayed |= relay_to_rail(graph, rank, rail) >= 0;
		if (graph->rails_of[rank] >> rail & 1 && graph->rules.wire_speed)
			keep_least(&graph->nic_rate,
				   100.0 * (nic->path.rate ? WEFT_MIN(nic->rate, nic->path.rate)
							   : nic->rate));
	}
	return relayed;
}

static int by_bus(const void *left, const void *right, void *rank_topos)
{
	int a = *(const int *)left, b = *(const int *)right;
	uint64_t x = ((struct weft_rank_topo *)rank_topos)[a].bus,
		 y = ((struct weft_rank_topo *)rank_topos)[b].bus;

	return x != y ? (x < y ? -1 : 1) : a - b;
}

static void seat(struct weft_graph *graph)
{
	for (int place = 0; place < graph->ranks; place++) {
		int rank = graph->order[place], host = graph->host_of[rank];

		graph->host_start[host + 1] = place + 1;
		graph->local_rank_of[rank] = place - graph->host_start[host];
		graph->max_local_ranks =
			WEFT_MAX(graph->max_local_ranks, graph->local_rank_of[rank] + 1);
	}
	for (int host = 0; host < graph->hosts; host++)
		qsort_r(graph->order + graph->host_start[host],
			(size_t)weft_graph_local_ranks(graph, host), sizeof(int), by_bus,
			graph->rank_topos);
	for (int place = 0; place < graph->ranks; place++)
		graph->position[graph->order[place]] = place;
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
	for (int rank = 0; rank < graph->ranks; rank++) /* they came over the wire */
		rank_topos[rank].nic_count =
			WEFT_MIN(rank_topos[rank].nic_count, WEFT_MAX_HOST_RAILS);
	seat(graph);
	if (!deal(graph))
		return false;
	for (int rank = 0; graph->on_gpu && rank < graph->ranks; rank++)
		graph->relays |= survey(graph, rank);
	graph->relays &= graph->max_local_ranks <= WEFT_MIN(rules.blocks, WEFT_MAX_LOCAL_RANKS);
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
