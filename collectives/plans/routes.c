/*
 * Finding routes, the orders of rings along the fastest links. Between hosts there is a route for
 * each rail. A route's tour of a host is the order in which it visits that host's ranks. Each route
 * takes the tour whose worst link has the most bandwidth left, after the routes before it.
 */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "collectives/plans/graph.h"

#define SEARCH_STEPS 2000 /* from one first rank, before the search accepts worse links */
#define MAX_ROUTES_ON_ONE_HOST 8
#define SAME_GPU_SCORE (1u << 30)
#define RATE_SCALE 840u /* divisible by each number of routes up to 8 that may share a link */
#define UNLIMITED_RATE 1e9

/* Marks on the ranks of a host. */
enum {
	ENTRY = 1, /* the tour may begin here */
	EXIT = 2,  /* the tour may end here */
	VISITED = 4
};

/* The search of one host. It names the host's ranks by their local positions. */
struct route_search {
	const struct weft_graph *graph;
	const int *ranks; /* by local position */
	int count;        /* of the host's ranks */
	/* How many routes use each direct NVLink so far. */
	uint8_t uses[WEFT_MAX_LOCAL_RANKS][WEFT_MAX_LOCAL_RANKS];

	uint8_t *marks;     /* by local position, for the current route */
	int *tour;          /* the current route's local positions, in order */
	bool is_cycle;      /* the tour's last rank sends to its first */
	unsigned min_score; /* the tour may use no link with a lower score */
	int steps_left;
};

static void select_host(struct route_search *s, int host)
{
	s->ranks = s->graph->order + s->graph->host_start[host];
	s->count = weft_graph_local_ranks(s->graph, host);
}

static struct weft_topo_path path_between(const struct route_search *s, int from, int to)
{
	return weft_graph_path(s->graph, s->ranks[from], s->ranks[to]);
}

/* Whether the two GPUs have NVLinks or xGMI links of their own, with no NVSwitch. */
static bool is_direct_link(const struct route_search *s, int from, int to)
{
	return path_between(s, from, to).type == WEFT_PATH_NVL &&
	       !s->graph->rank_topos[s->ranks[from]].has_nvswitch;
}

/*
 * Higher is better. NVLink scores by the rate that is left for one more route, and above all other
 * links. PCIe scores by its type alone, since its speeds are often missing.
 */
static unsigned link_score(const struct route_search *s, int from, int to)
{
	struct weft_topo_path path = path_between(s, from, to);
	unsigned type = WEFT_MIN(path.type, WEFT_PATH_SYS);

	if (type == WEFT_PATH_LOC)
		return SAME_GPU_SCORE;
	if (type == WEFT_PATH_NVL) {
		unsigned sharers = is_direct_link(s, from, to) ? s->uses[from][to] + 1u : 1;

		return WEFT_PATH_NET + 1u + RATE_SCALE * path.rate / sharers;
	}
	/* A ring does not relay within a host, so instead of two NVLink hops it would use PCIe. */
	if (type == WEFT_PATH_NVB)
		type = WEFT_PATH_PHB;
	return WEFT_PATH_NET + 1u - type;
}

/*
 * The search tries links in falling order of this key. The score is in the high word, and among
 * equal scores the low word prefers the nearest following position. No link's low word is 0.
 */
static uint64_t link_key(const struct route_search *s, int from, int to)
{
	return (uint64_t)link_score(s, from, to) << 32 |
	       (unsigned)((from - to + s->count) % s->count);
}

/*
 * The best rank to add to a tour of `length` ranks, by a link whose key is below *key; or -1. *key
 * becomes that link's. `exits` ranks with EXIT are unvisited, and the last of them must come last.
 */
static int next_candidate(const struct route_search *s, int length, int exits, uint64_t *key)
{
	uint64_t best_key = (uint64_t)s->min_score << 32;
	bool ends_tour = length + 1 == s->count;
	int best = -1;

	for (int at = 0; at < s->count; at++) {
		bool is_last_exit = s->marks[at] & EXIT && exits == 1;
		uint64_t own_key;

		if (s->marks[at] & VISITED || is_last_exit != ends_tour)
			continue;
		own_key = link_key(s, s->tour[length - 1], at);
		if (own_key > best_key && own_key < *key) {
			best_key = own_key;
			best = at;
		}
	}
	*key = best_key;
	return best;
}

/* Complete a tour of `length` ranks by depth-first search. Returns whether that succeeded. */
/* NOLINTNEXTLINE(misc-no-recursion): it is only as deep as the host has ranks */
static bool extend_tour(struct route_search *s, int length, int exits)
{
	uint64_t key = UINT64_MAX;

	if (length == s->count)
		return !s->is_cycle || length == 1 ||
		       link_score(s, s->tour[length - 1], s->tour[0]) >= s->min_score;
	while (s->steps_left > 0) {
		int next = next_candidate(s, length, exits, &key);

		s->steps_left--;
		if (next < 0)
			break;
		s->tour[length] = next;
		s->marks[next] |= VISITED;
		if (extend_tour(s, length + 1, s->marks[next] & EXIT ? exits - 1 : exits))
			return true;
		s->marks[next] &= (uint8_t)~VISITED;
	}
	return false;
}

/* The highest score of any link that is below min_score, or 0. */
static unsigned next_lower_score(const struct route_search *s)
{
	int known = WEFT_MIN(s->count, WEFT_MAX_LOCAL_RANKS);
	unsigned best = 0;

	for (int from = 0; from < known; from++) {
		for (int to = 0; to < known; to++) {
			unsigned score = from == to ? 0 : link_score(s, from, to);

			if (score < s->min_score)
				best = WEFT_MAX(best, score);
		}
	}
	return best;
}

static const struct weft_rank_nic *nic_of(const struct route_search *s, int at, int rail)
{
	return &s->graph->rank_topos[s->ranks[at]].nics[rail];
}

static unsigned distance_to_rail(const struct route_search *s, int at, int rail)
{
	const struct weft_rank_nic *nic = nic_of(s, at, rail);

	return nic->rate ? weft_topo_path_distance(nic->path) : UINT_MAX;
}

/* Put `mark` on the ranks that are nearest to the rail. Returns how many they are. */
static int mark_nearest(struct route_search *s, int rail, uint8_t mark)
{
	unsigned nearest = UINT_MAX;
	int count = 0;

	for (int at = 0; at < s->count; at++)
		nearest = WEFT_MIN(nearest, distance_to_rail(s, at, rail));
	for (int at = 0; at < s->count; at++) {
		if (distance_to_rail(s, at, rail) == nearest) {
			s->marks[at] |= mark;
			count++;
		}
	}
	return count;
}

/*
 * Search for a tour that begins at `first`. If that rank is the only exit, the tour is a cycle: it
 * may end at any rank that has a good link back to the first.
 */
static bool search_from(struct route_search *s, int first)
{
	int exits = 0;

	for (int at = 0; at < s->count; at++) {
		s->marks[at] &= (uint8_t)~VISITED;
		if (at != first && s->marks[at] & EXIT)
			exits++;
	}
	s->is_cycle = !exits;
	for (int at = 0; s->is_cycle && at < s->count; at++)
		s->marks[at] |= EXIT;
	s->tour[0] = first;
	s->marks[first] |= VISITED;
	s->steps_left = SEARCH_STEPS + s->count;
	if (extend_tour(s, 1, s->is_cycle ? s->count - 1 : exits))
		return true;
	for (int at = 0; s->is_cycle && at < s->count; at++)
		if (at != first)
			s->marks[at] &= (uint8_t)~EXIT;
	return false;
}

/* Accept ever worse links until there is a tour. At a score of 0 any tour will do, so this ends. */
static void find_tour(struct route_search *s, int route, const struct weft_route_nics *nics)
{
	int offset = 0; /* spreads the routes over the ranks that they may enter by */

	memset(s->marks, 0, (size_t)s->count);
	if (s->graph->hosts > 1) {
		mark_nearest(s, nics->in, ENTRY);
		mark_nearest(s, nics->out, EXIT);
		offset = route * s->count / s->graph->routes;
	} else {
		s->marks[0] = ENTRY | EXIT;
	}
	s->min_score = UINT_MAX;
	for (;;) {
		s->min_score = next_lower_score(s);
		for (int i = 0; i < s->count; i++) {
			int first = (offset + i) % s->count;

			if (s->marks[first] & ENTRY && search_from(s, first))
				return;
		}
	}
}

/*
 * Count the tour's links as used. Returns the rate that its worst link has for each route that uses
 * it, or 0 if no rate is known. All `routes` share any link that is not direct.
 */
static double claim_links(struct route_search *s, int routes)
{
	int links = s->is_cycle ? s->count : s->count - 1;
	double worst = 0;

	for (int i = 0; i < links; i++) {
		int from = s->tour[i], to = s->tour[(i + 1) % s->count];
		struct weft_topo_path path = path_between(s, from, to);
		int sharers = routes;
		double rate;

		if (is_direct_link(s, from, to)) {
			s->uses[from][to]++;
			sharers = s->uses[from][to];
		}
		rate = 100.0 * path.rate / sharers;
		if (path.type != WEFT_PATH_LOC && path.rate)
			worst = worst > 0 ? WEFT_MIN(worst, rate) : rate;
	}
	return worst;
}

/* Whether the tour's last rank should send through its first, which is next to the outgoing NIC. */
static bool leaves_by_relay(const struct route_search *s, int rail)
{
	const struct weft_graph *graph = s->graph;
	const struct weft_rank_nic *nic = nic_of(s, s->tour[0], rail);

	return graph->hosts > 1 && s->is_cycle && graph->rules.pxn &&
	       graph->rules.blocks >= 2 * graph->routes &&
	       path_between(s, s->tour[s->count - 1], s->tour[0]).type == WEFT_PATH_NVL &&
	       nic->rate && nic->path.type <= WEFT_PATH_P2C;
}

/* Find every route's tour of the host. A lone host keeps the number of routes that carry most. */
static void route_host(struct weft_graph *graph, struct route_search *s, int host)
{
	double route_rate = UNLIMITED_RATE, total = 0;
	int kept = 1;

	memset(s->uses, 0, sizeof(s->uses));
	for (int route = 0; route < graph->routes; route++) {
		struct weft_route_nics *nics = &graph->route_nics[route * graph->hosts + host];
		int *order = graph->route_order + (size_t)route * (size_t)graph->ranks;
		double rate;

		find_tour(s, route, nics);
		rate = claim_links(s, graph->hosts > 1 ? graph->routes : route + 1);
		if (rate > 0)
			route_rate = WEFT_MIN(route_rate, rate);
		if (graph->hosts > 1 || route < graph->rules.min_routes ||
		    route_rate * (route + 1) > total * 1.01) {
			kept = route + 1;
			total = route_rate * kept;
		}
		for (int i = 0; i < s->count; i++)
			order[graph->host_start[host] + i] = s->ranks[s->tour[i]];
		if (leaves_by_relay(s, nics->out))
			nics->relay = s->ranks[s->tour[0]];
	}
	graph->routes = kept;
	if (route_rate < UNLIMITED_RATE)
		graph->ring_rate = graph->ring_rate > 0 ? WEFT_MIN(graph->ring_rate, total) : total;
}

/* Give a host the tours and relays of an identical host, `model`, that already has them. */
static void copy_host(struct weft_graph *graph, int host, int model)
{
	int shift = graph->host_start[host] - graph->host_start[model];

	for (int route = 0; route < graph->routes; route++) {
		int *order = graph->route_order + (size_t)route * (size_t)graph->ranks;
		int relay = graph->route_nics[route * graph->hosts + model].relay;

		for (int at = graph->host_start[model]; at < graph->host_start[model + 1]; at++)
			order[at + shift] = graph->order[graph->position[order[at]] + shift];
		graph->route_nics[route * graph->hosts + host].relay =
			relay < 0 ? -1 : graph->order[graph->position[relay] + shift];
	}
}

/* A hash of everything that a host's tours depend on. */
static uint64_t hash_host(const struct weft_graph *graph, int host)
{
	uint64_t hash = 0;

	for (int at = 0; at < weft_graph_local_ranks(graph, host); at++) {
		int rank = weft_graph_rank_at(graph, host, at);

		hash = weft_hash(hash + (uint64_t)graph->local_rank_of[rank],
				 &graph->rank_topos[rank], sizeof(*graph->rank_topos));
	}
	for (int route = 0; route < graph->routes; route++) {
		const struct weft_route_nics *nics =
			&graph->route_nics[route * graph->hosts + host];

		hash = weft_hash(hash, (uint8_t[]){ nics->in, nics->out }, 2);
	}
	return hash;
}

/* Search only the first of each set of identical hosts. `hashes` has an element for each host. */
static void route_hosts(struct weft_graph *graph, struct route_search *s, uint64_t *hashes)
{
	for (int host = 0; host < graph->hosts; host++) {
		int model = 0;

		hashes[host] = hash_host(graph, host);
		while (hashes[model] != hashes[host])
			model++;
		select_host(s, host);
		if (model < host)
			copy_host(graph, host, model);
		else
			route_host(graph, s, host);
	}
}

/*
 * The rail that a host uses for the nth of `rails`. A host that does not use that rail substitutes
 * one that is outside `rails`, or failing that, shares one of its others.
 */
static uint8_t rail_on_host(const struct weft_graph *graph, int host, uint32_t rails, int nth)
{
	const struct weft_rank_topo *first = &graph->rank_topos[weft_graph_rank_at(graph, host, 0)];
	uint32_t own = weft_graph_host_rails(graph, host), outside = own & ~rails;
	int rail = weft_rails_pick(rails, nth);
	int earlier_missing = __builtin_popcount(rails & ~own & (WEFT_BIT(rail) - 1));

	if (own & WEFT_BIT(rail) ||
	    (graph->rules.cross_nic == WEFT_CROSS_NIC_NEVER && first->nics[rail].rate))
		return (uint8_t)rail;
	if (earlier_missing < __builtin_popcount(outside))
		return (uint8_t)weft_rails_pick(outside, earlier_missing);
	return (uint8_t)weft_rails_pick(own, nth);
}

/* Whether some NIC has only one GPU next to it. That GPU cannot both begin and end a tour. */
static bool has_nic_with_one_gpu(struct route_search *s)
{
	for (int host = 0; host < s->graph->hosts; host++) {
		uint32_t rails = weft_graph_host_rails(s->graph, host);

		select_host(s, host);
		for (int rail = 0; s->count > 1 && rail < WEFT_MAX_HOST_RAILS; rail++)
			if (rails & WEFT_BIT(rail) && mark_nearest(s, rail, 0) == 1)
				return true;
	}
	return false;
}

/*
 * Choose the rails by which each route enters and leaves each host. Where a NIC has only one GPU,
 * routes come in pairs, and each leaves a host on its partner's rail. Under
 * WEFT_CROSS_NIC_IF_NEEDED the pair swaps rails again at the next host, so that no hop between
 * hosts crosses rails. The last of an odd number of hosts, or of routes, has to stay on its rail.
 */
static void choose_route_nics(struct weft_graph *graph, struct route_search *s, uint32_t rails)
{
	int rail_count = WEFT_MAX(WEFT_MIN(__builtin_popcount(rails), graph->routes), 1);
	bool alternates = graph->rules.cross_nic == WEFT_CROSS_NIC_IF_NEEDED;
	int pairs = 0;

	if (graph->rules.cross_nic != WEFT_CROSS_NIC_NEVER && has_nic_with_one_gpu(s))
		pairs = rail_count / 2;
	for (int route = 0; route < graph->routes; route++) {
		int own = route % rail_count;
		int partner = pairs && own < 2 * pairs ? (own + pairs) % (2 * pairs) : own;

		for (int host = 0; host < graph->hosts; host++) {
			bool swapped = alternates && host % 2;
			bool closes_ring = alternates && host + 1 == graph->hosts;
			int in = swapped ? partner : own;
			int out = swapped || closes_ring ? own : partner;

			graph->route_nics[route * graph->hosts + host] = (struct weft_route_nics){
				.in = rail_on_host(graph, host, rails, in),
				.out = rail_on_host(graph, host, rails, out),
				.relay = -1,
			};
		}
	}
}

/*
 * The first GPU's direct links, counted in units of the slowest. A lone host has a route for each.
 */
static int count_direct_links(struct route_search *s)
{
	unsigned total = 0, slowest = UINT_MAX;

	select_host(s, 0);
	for (int at = 1; at < s->count; at++) {
		unsigned rate = path_between(s, 0, at).rate;

		if (is_direct_link(s, 0, at) && rate) {
			total += rate;
			slowest = WEFT_MIN(slowest, rate);
		}
	}
	return (int)WEFT_MIN(total / slowest, MAX_ROUTES_ON_ONE_HOST);
}

/* The rails of the first host that uses the most. A lone host needs none. */
static uint32_t rails_for_routes(const struct weft_graph *graph)
{
	uint32_t rails = 0;

	for (int host = 0; graph->hosts > 1 && host < graph->hosts; host++) {
		uint32_t own = weft_graph_host_rails(graph, host);

		if (__builtin_popcount(own) > __builtin_popcount(rails))
			rails = own;
	}
	return rails;
}

/* To reach min_routes, the natural number of routes is multiplied, which keeps the loads even. */
static int count_routes(struct route_search *s, uint32_t rails)
{
	const struct weft_graph_rules *rules = &s->graph->rules;
	int count = s->graph->hosts > 1 ? __builtin_popcount(rails) : count_direct_links(s);

	count = WEFT_MAX(count, 1);
	count *= WEFT_MAX(WEFT_DIV_UP(WEFT_MIN(rules->min_routes, WEFT_MAX_ROUTES), count), 1);
	count = WEFT_MIN(count, WEFT_MAX_ROUTES);
	return rules->max_routes ? WEFT_MIN(count, rules->max_routes) : count;
}

static int count_routes_relayed_by(const struct weft_graph *graph, int rank)
{
	int count = 0;

	for (int route = 0; route < graph->routes; route++)
		if (graph->route_nics[route * graph->hosts + graph->host_of[rank]].relay == rank)
			count++;
	return count;
}

/* Fill in the fields of the graph that follow from the tours. */
static void finish_routes(struct weft_graph *graph)
{
	size_t ranks = (size_t)graph->ranks;

	for (size_t route = 0; route < (size_t)graph->routes; route++) {
		const int *order = graph->route_order + route * ranks;
		int *position = graph->route_position + route * ranks;

		for (int at = 0; at < graph->ranks; at++)
			position[order[at]] = at;
	}
	for (int rank = 0; rank < graph->ranks; rank++) {
		int relayed = count_routes_relayed_by(graph, rank);

		graph->max_relayed_routes = WEFT_MAX(graph->max_relayed_routes, relayed);
	}
	if (graph->hosts > 1) {
		double wires = graph->nic_rate * WEFT_MIN(graph->min_rails, graph->routes);

		graph->ring_rate = graph->ring_rate > 0 ? WEFT_MIN(graph->ring_rate, wires) : wires;
	}
	/*
	 * A single route that only repeats `order` is dropped, so the ring shares other plans'
	 * FIFOs.
	 */
	if (graph->routes == 1 && !graph->max_relayed_routes && graph->min_rails <= 1 &&
	    !memcmp(graph->route_order, graph->order, ranks * sizeof(int)))
		graph->routes = 0;
}

bool weft_routes_find(struct weft_graph *graph)
{
	struct route_search s = { .graph = graph,
				  .marks = calloc((size_t)graph->max_local_ranks, 1),
				  .tour = calloc((size_t)graph->max_local_ranks, sizeof(int)) };
	uint64_t *hashes = calloc((size_t)graph->hosts, sizeof(*hashes));
	uint32_t rails = rails_for_routes(graph);
	size_t positions;
	bool allocated;

	graph->routes = count_routes(&s, rails);
	positions = (size_t)graph->routes * (size_t)graph->ranks;
	graph->route_order = calloc(2 * positions, sizeof(int));
	graph->route_nics =
		calloc((size_t)graph->routes * (size_t)graph->hosts, sizeof(*graph->route_nics));
	allocated = s.marks && s.tour && hashes && graph->route_order && graph->route_nics;
	if (allocated) {
		graph->route_position = graph->route_order + positions;
		choose_route_nics(graph, &s, rails);
		route_hosts(graph, &s, hashes);
		finish_routes(graph);
	}
	free(hashes);
	free(s.tour);
	free(s.marks);
	return allocated;
}
