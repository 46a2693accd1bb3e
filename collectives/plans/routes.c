/*
 * Rings along the fastest links. Between hosts there is a route for each rail. Within a host each
 * route takes the path whose worst link has most left for it, after the routes before it.
 */
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "collectives/plans/graph.h"

#define PATIENCE 2000 /* steps of search before it settles for worse links */
#define MOST_ON_ONE_HOST 8

enum {
	ENTRY = 1,
	EXIT = 2,
	VISITED = 4
};

/* One host. Its seats are counted in the order of their buses. */
struct search {
	const struct weft_graph *graph;
	const int *ranks;
	int seats;
	uint8_t uses[WEFT_MAX_LOCAL_RANKS][WEFT_MAX_LOCAL_RANKS];
	/* The route in hand. */
	uint8_t *marks;
	int *path;
	bool closes; /* its last seat sends to its first */
	unsigned floor;
	int patience;
};

static struct weft_topo_path way_of(const struct search *s, int from, int to)
{
	return weft_graph_path(s->graph, s->ranks[from], s->ranks[to]);
}

static bool is_cable(const struct search *s, int from, int to)
{
	return way_of(s, from, to).type == WEFT_PATH_NVL &&
	       !s->graph->rank_topos[s->ranks[from]].has_nvswitch;
}

/* PCIe counts by its class alone, since its speeds are often missing. Rings do not relay. */
static unsigned worth(const struct search *s, int from, int to)
{
	struct weft_topo_path way = way_of(s, from, to);

	if (way.type > WEFT_PATH_NVL)
		return WEFT_PATH_NET -
		       (way.type == WEFT_PATH_NVB ? WEFT_PATH_PHB
						  : WEFT_MIN(way.type, WEFT_PATH_SYS)) +
		       1u;
	return way.type == WEFT_PATH_LOC
		       ? 1u << 30
		       : WEFT_PATH_NET + 1u +
				 840u * way.rate /
					 (is_cable(s, from, to) ? s->uses[from][to] + 1u : 1);
}

/* The best links first, and among equals the next seat. */
static uint64_t appeal(const struct search *s, int from, int to)
{
	return (uint64_t)worth(s, from, to) << 32 | (unsigned)((from - to + s->seats) % s->seats);
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the host has ranks */
static bool extend(struct search *s, int length, int exits)
{
	int last = s->path[length - 1];

	if (length == s->seats)
		return !s->closes || length == 1 || worth(s, last, s->path[0]) >= s->floor;
	for (uint64_t tried = UINT64_MAX, best; s->patience-- > 0; tried = best) {
		int next = -1;

		best = (uint64_t)s->floor << 32;
		for (int seat = 0; seat < s->seats; seat++) {
			bool is_last_exit = s->marks[seat] & EXIT && exits == 1;
			uint64_t own = s->marks[seat] & VISITED ? 0 : appeal(s, last, seat);

			if (own > best && own < tried && is_last_exit == (length + 1 == s->seats)) {
				best = own;
				next = seat;
			}
		}
		if (next < 0)
			break;
		s->path[length] = next;
		s->marks[next] |= VISITED;
		if (extend(s, length + 1, exits - !!(s->marks[next] & EXIT)))
			return true;
		s->marks[next] &= (uint8_t)~VISITED;
	}
	return false;
}

/* The best worth of any link that is below the floor. */
static unsigned lower_floor(const struct search *s)
{
	int known = WEFT_MIN(s->seats, WEFT_MAX_LOCAL_RANKS);
	unsigned best = 0;

	for (int i = 0; i < known * known; i++) {
		unsigned own = i / known == i % known ? 0 : worth(s, i / known, i % known);

		best = own < s->floor ? WEFT_MAX(best, own) : best;
	}
	return best;
}

static unsigned distance_to(const struct search *s, int seat, int rail)
{
	const struct weft_rank_nic *nic = &s->graph->rank_topos[s->ranks[seat]].nics[rail];

	return nic->rate ? weft_topo_path_distance(nic->path) : ~0u;
}

/* Mark the seats that are nearest to the rail. Returns how many. */
static int mark_nearest(struct search *s, int rail, uint8_t mark)
{
	unsigned least = ~0u;
	int count = 0;

	for (int seat = 0; seat < s->seats; seat++)
		least = WEFT_MIN(least, distance_to(s, seat, rail));
	for (int seat = 0; seat < s->seats; seat++) {
		count += distance_to(s, seat, rail) == least;
		s->marks[seat] |= distance_to(s, seat, rail) == least ? mark : 0;
	}
	return count;
}

/* A route that must leave by the GPU that it entered by goes round the host, and back to that. */
static bool start_at(struct search *s, int first)
{
	int exits = 0;

	for (int seat = 0; seat < s->seats; seat++) {
		s->marks[seat] &= (uint8_t)~VISITED;
		exits += seat != first && s->marks[seat] & EXIT;
	}
	s->closes = !exits;
	for (int seat = 0; s->closes && seat < s->seats; seat++)
		s->marks[seat] |= EXIT;
	s->marks[s->path[0] = first] |= VISITED;
	s->patience = PATIENCE + s->seats;
	if (extend(s, 1, s->closes ? s->seats - 1 : exits))
		return true;
	for (int seat = 0; s->closes && seat < s->seats; seat++)
		s->marks[seat] &= seat == first ? 0xff : (uint8_t)~EXIT;
	return false;
}

/* At the lowest floor any path will do, and so this ends. */
static void find_path(struct search *s, int route, const struct weft_route_nics *gate)
{
	int turn = 0;

	memset(s->marks, 0, (size_t)s->seats);
	if (s->graph->hosts > 1) {
		mark_nearest(s, gate->in, ENTRY);
		mark_nearest(s, gate->out, EXIT);
		turn = route * s->seats / s->graph->routes;
	} else {
		s->marks[0] = ENTRY | EXIT;
	}
	for (s->floor = ~0u;;) {
		s->floor = lower_floor(s);
		for (int i = 0, first; i < s->seats; i++)
			if (s->marks[first = (turn + i) % s->seats] & ENTRY && start_at(s, first))
				return;
	}
}

/* Count the path's links as used. Returns what the worst has for each of its routes, or 0. */
static double use_path(struct search *s, int routes)
{
	double least = 0;

	for (int i = 0; i + !s->closes < s->seats; i++) {
		int from = s->path[i], to = s->path[(i + 1) % s->seats];
		struct weft_topo_path way = way_of(s, from, to);
		double rate =
			100.0 * way.rate / (is_cable(s, from, to) ? ++s->uses[from][to] : routes);

		if (way.type != WEFT_PATH_LOC && way.rate)
			least = least > 0 ? WEFT_MIN(least, rate) : rate;
	}
	return least;
}

/* A host by itself keeps as many of its routes as carry most. */
static void route_host(struct weft_graph *graph, struct search *s, int host)
{
	double least = 1e9, total = 0;
	int kept = 1;

	memset(s->uses, 0, sizeof(s->uses));
	for (int route = 0; route < graph->routes; route++) {
		struct weft_route_nics *gate = &graph->route_nics[route * graph->hosts + host];
		int *order = graph->route_order + (size_t)route * (size_t)graph->ranks;
		double rate;

		find_path(s, route, gate);
		rate = use_path(s, graph->hosts > 1 ? graph->routes : route + 1);
		least = rate > 0 ? WEFT_MIN(least, rate) : least;
		if (graph->hosts > 1 || route < graph->rules.min_routes ||
		    least * (route + 1) > total * 1.01) {
			kept = route + 1;
			total = least * kept;
		}
		for (int i = 0; i < s->seats; i++)
			order[graph->host_start[host] + i] = s->ranks[s->path[i]];
		if (graph->hosts > 1 && s->closes && graph->rules.pxn &&
		    graph->rules.blocks >= 2 * graph->routes &&
		    way_of(s, s->path[s->seats - 1], s->path[0]).type == WEFT_PATH_NVL &&
		    distance_to(s, s->path[0], gate->out) >> 8 <= WEFT_PATH_P2C)
			gate->relay = s->ranks[s->path[0]];
	}
	graph->routes = kept;
	if (least < 1e9)
		graph->ring_rate = graph->ring_rate > 0 ? WEFT_MIN(graph->ring_rate, total) : total;
}

static void copy_host(struct weft_graph *graph, int host, int model)
{
	int shift = graph->host_start[host] - graph->host_start[model];

	for (int route = 0; route < graph->routes; route++) {
		int *order = graph->route_order + (size_t)route * (size_t)graph->ranks;
		int relay = graph->route_nics[route * graph->hosts + model].relay;

		for (int place = graph->host_start[model]; place < graph->host_start[model + 1];
		     place++)
			order[place + shift] = graph->order[graph->position[order[place]] + shift];
		graph->route_nics[route * graph->hosts + host].relay =
			relay < 0 ? -1 : graph->order[graph->position[relay] + shift];
	}
}

/* Of all that a host's paths depend on. */
static uint64_t likeness(const struct weft_graph *graph, int host)
{
	uint64_t hash = 0;

	for (int place = graph->host_start[host]; place < graph->host_start[host + 1]; place++) {
		int rank = graph->order[place];

		hash = weft_hash(hash + (uint64_t)graph->local_rank_of[rank],
				 &graph->rank_topos[rank], sizeof(*graph->rank_topos));
	}
	for (int route = 0; route < graph->routes; route++) {
		const struct weft_route_nics *gate =
			&graph->route_nics[route * graph->hosts + host];

		hash = weft_hash(hash, (uint8_t[]){ gate->in, gate->out }, 2);
	}
	return hash;
}

static void sit_at(struct search *s, int host)
{
	s->ranks = s->graph->order + s->graph->host_start[host];
	s->seats = weft_graph_local_ranks(s->graph, host);
}

/* The nth of the rails, or where the host does not use that, one that it has to spare. */
static uint8_t rail_at(const struct weft_graph *graph, int host, uint32_t rails, int nth)
{
	uint32_t own = weft_graph_host_rails(graph, host), spare = own & ~rails;
	int rail = weft_rails_pick(rails, nth);
	int lacking = __builtin_popcount(rails & ~own & ((1u << rail) - 1));

	if (own >> rail & 1 ||
	    (graph->rules.cross_nic == WEFT_CROSS_NIC_NEVER &&
	     graph->rank_topos[weft_graph_rank_at(graph, host, 0)].nics[rail].rate))
		return (uint8_t)rail;
	return (uint8_t)(lacking < __builtin_popcount(spare) ? weft_rails_pick(spare, lacking)
							     : weft_rails_pick(own, nth));
}

/* Whether some NIC has only one GPU next to it, which cannot both begin and end a route. */
static bool has_lone_nic(struct search *s)
{
	for (int host = 0; host < s->graph->hosts; host++) {
		sit_at(s, host);
		for (uint32_t rest = weft_graph_host_rails(s->graph, host); rest && s->seats > 1;
		     rest &= rest - 1)
			if (mark_nearest(s, __builtin_ctz(rest), 0) == 1)
				return true;
	}
	return false;
}

/*
 * Then routes come in pairs, which swap their two rails at each host, so that no hop crosses. The
 * last of an odd number of hosts, or of routes, has to stay on its rail.
 */
static void open_gates(struct weft_graph *graph, struct search *s, uint32_t rails)
{
	int count = WEFT_MAX(WEFT_MIN(__builtin_popcount(rails), graph->routes), 1);
	int paired =
		graph->rules.cross_nic != WEFT_CROSS_NIC_NEVER && has_lone_nic(s) ? count & ~1 : 0;
	bool alternates = graph->rules.cross_nic == WEFT_CROSS_NIC_IF_NEEDED;

	for (int i = 0; i < graph->routes * graph->hosts; i++) {
		int own = i / graph->hosts % count, host = i % graph->hosts;
		int other = paired && own < paired ? (own + paired / 2) % paired : own;
		bool odd = alternates && host % 2, stays = alternates && host + 1 == graph->hosts;

		graph->route_nics[i] = (struct weft_route_nics){
			rail_at(graph, host, rails, odd ? other : own),
			rail_at(graph, host, rails, odd || stays ? own : other), -1
		};
	}
}

/* A host by itself could have a route for each of a GPU's cables. */
static int count_cables(struct search *s)
{
	unsigned sum = 0, least = ~0u;

	sit_at(s, 0);
	for (int seat = 1; seat < s->seats; seat++) {
		if (is_cable(s, 0, seat) && way_of(s, 0, seat).rate) {
			sum += way_of(s, 0, seat).rate;
			least = WEFT_MIN(least, way_of(s, 0, seat).rate);
		}
	}
	return (int)WEFT_MIN(sum / least, MOST_ON_ONE_HOST);
}

static uint32_t count_routes(struct weft_graph *graph, struct search *s)
{
	const struct weft_graph_rules *rules = &graph->rules;
	uint32_t rails = 0;
	int count;

	for (int host = 0; graph->hosts > 1 && host < graph->hosts; host++)
		if (__builtin_popcount(weft_graph_host_rails(graph, host)) >
		    __builtin_popcount(rails))
			rails = weft_graph_host_rails(graph, host);
	count = graph->hosts > 1 ? __builtin_popcount(rails) : count_cables(s);
	count = WEFT_MAX(count, 1);
	count *= WEFT_MAX(WEFT_DIV_UP(WEFT_MIN(rules->min_routes, WEFT_MAX_ROUTES), count), 1);
	graph->routes = WEFT_MIN(WEFT_MIN(count, WEFT_MAX_ROUTES),
				 rules->max_routes ? rules->max_routes : WEFT_MAX_ROUTES);
	return rails;
}

static void sum_up(struct weft_graph *graph)
{
	size_t ranks = (size_t)graph->ranks;

	for (size_t i = 0; i < (size_t)graph->routes * ranks; i++)
		graph->route_position[i - i % ranks + (size_t)graph->route_order[i]] =
			(int)(i % ranks);
	for (int i = 0; i < graph->routes * graph->hosts; i++) {
		int relayed = 0;

		for (int j = i; j >= 0 && graph->route_nics[i].relay >= 0; j -= graph->hosts)
			relayed += graph->route_nics[j].relay == graph->route_nics[i].relay;
		graph->max_relayed_routes = WEFT_MAX(graph->max_relayed_routes, relayed);
	}
	if (graph->hosts > 1) {
		double wires = graph->nic_rate * WEFT_MIN(graph->min_rails, graph->routes);

		graph->ring_rate = graph->ring_rate > 0 ? WEFT_MIN(graph->ring_rate, wires) : wires;
	}
	/* Then a ring can share its FIFOs with other plans. */
	if (graph->routes == 1 && !graph->max_relayed_routes && graph->min_rails <= 1 &&
	    !memcmp(graph->route_order, graph->order, ranks * sizeof(int)))
		graph->routes = 0;
}

bool weft_routes_find(struct weft_graph *graph)
{
	struct search s = { .graph = graph,
			    .marks = calloc((size_t)graph->max_local_ranks, 1),
			    .path = calloc((size_t)graph->max_local_ranks, sizeof(int)) };
	uint64_t *likes = calloc((size_t)graph->hosts, sizeof(*likes));
	uint32_t rails = count_routes(graph, &s);
	size_t places = (size_t)graph->routes * (size_t)graph->ranks;
	bool good;

	graph->route_order = calloc(2 * places, sizeof(int));
	graph->route_nics =
		calloc((size_t)graph->routes * (size_t)graph->hosts, sizeof(*graph->route_nics));
	good = s.marks && s.path && likes && graph->route_order && graph->route_nics;
	if (good)
		open_gates(graph, &s, rails);
	for (int host = 0, model = 0; good && host < graph->hosts; host++, model = 0) {
		for (likes[host] = likeness(graph, host); likes[model] != likes[host];)
			model++;
		sit_at(&s, host);
		if (model < host)
			copy_host(graph, host, model);
		else
			route_host(graph, &s, host);
	}
	if (good) {
		graph->route_position = graph->route_order + places;
		sum_up(graph);
	}
	free(likes);
	free(s.path);
	free(s.marks);
	return good;
}
