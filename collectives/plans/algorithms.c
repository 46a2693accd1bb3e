/* The built-in algorithms, each written as what one rank does to one slice. */
#include <stdlib.h>

#include "base/util.h"
#include "collectives/plans/plan.h"

#define NOBODY (-1)

const char *const weft_collective_names[] = { "AllReduce",     "Broadcast", "Reduce", "AllGather",
					      "ReduceScatter", "AlltoAll",  "Gather", "Scatter",
					      "Send",          "Recv" };
const char *const weft_algorithm_names[] = { "Ring",    "Tree",     "Halving", "Doubling", "Direct",
					     "OneShot", "TwoLevel", "CollNet", "MSCCL" };

struct builder {
	struct weft_plan *plan;
	const struct weft_graph *graph;
	int rank, ranks, root;
	const int *order, *place; /* the shape's, or a route's */
};

/* The rank at a place in the order, which wraps. */
static int rank_at(const struct builder *b, int place)
{
	return b->order[(place % b->ranks + b->ranks) % b->ranks];
}

/* A step of one chunk with up to two sources and two destinations; NOBODY leaves one out. */
static void relay(const struct builder *b, int chunk, bool last, int from, int input, int output,
		  int to)
{
	weft_plan_add_step(b->plan, chunk, 1, last);
	weft_plan_add_source(b->plan, WEFT_PEER, from);
	weft_plan_add_source(b->plan, WEFT_INPUT, input);
	weft_plan_add_destination(b->plan, WEFT_OUTPUT, output);
	weft_plan_add_destination(b->plan, WEFT_PEER, to);
}

static void send_span(const struct builder *b, int kind, int chunk, int span, int to)
{
	weft_plan_add_step(b->plan, chunk, span, false);
	weft_plan_add_source(b->plan, kind, chunk);
	weft_plan_add_destination(b->plan, WEFT_PEER, to);
}

static void receive_span(const struct builder *b, int chunk, int span, int from)
{
	weft_plan_add_step(b->plan, chunk, span, false);
	weft_plan_add_source(b->plan, WEFT_PEER, from);
	weft_plan_add_destination(b->plan, WEFT_OUTPUT, chunk);
}

/* Broadcast and reduce go once round, from the root or to it. */
static void chain(const struct builder *b, int previous, int next)
{
	bool root = b->rank == b->root;

	if (b->plan->collective == WEFT_BROADCAST)
		relay(b, 0, false, root ? NOBODY : previous, root ? 0 : NOBODY, 0,
		      next == b->root ? NOBODY : next);
	else
		relay(b, 0, root, previous == b->root ? NOBODY : previous, 0, root ? 0 : NOBODY,
		      root ? NOBODY : next);
}

static void ring_lap(const struct builder *b)
{
	int place = b->place[b->rank], n = b->ranks, own = b->rank;
	int previous = rank_at(b, place - 1), next = rank_at(b, place + 1);
	enum weft_collective collective = b->plan->collective;

	if (collective == WEFT_BROADCAST || collective == WEFT_REDUCE) {
		chain(b, previous, next);
		return;
	}
	for (int i = 1; collective != WEFT_ALL_GATHER && i < n; i++)
		relay(b, rank_at(b, place - i), false, i > 1 ? previous : NOBODY,
		      rank_at(b, place - i), NOBODY, next);
	if (collective == WEFT_REDUCE_SCATTER) {
		relay(b, own, true, previous, own, 0, NOBODY);
		return;
	}
	if (collective == WEFT_ALL_GATHER)
		relay(b, own, false, NOBODY, 0, own, next);
	else
		relay(b, own, true, previous, own, own, next);
	for (int i = 1; i < n; i++)
		relay(b, rank_at(b, place - i), false, previous, NOBODY, rank_at(b, place - i),
		      i + 1 < n ? next : NOBODY);
}

/* Between hosts a second worker has a slice on the wire meanwhile. A GPU has its rings for that. */
static void ring(const struct builder *b)
{
	const struct weft_graph *graph = b->graph;
	bool chained = b->plan->collective == WEFT_BROADCAST || b->plan->collective == WEFT_REDUCE;
	int stripes = graph->hosts > 1 && !chained && !graph->on_gpu ? 2 : 1;
	struct builder lap = *b;

	b->plan->chunks = chained ? 1 : b->ranks;
	b->plan->traffic = graph->routes ? WEFT_TRAFFIC_ROUTES : WEFT_TRAFFIC_NEIGHBOURS;
	for (int stripe = 0; stripe < WEFT_MAX(stripes, graph->routes); stripe++) {
		if (graph->routes) {
			size_t first = (size_t)(stripe % graph->routes) * (size_t)b->ranks;

			lap.order = graph->route_order + first;
			lap.place = graph->route_position + first;
		}
		weft_plan_add_worker(b->plan, stripe, stripe);
		ring_lap(&lap);
	}
}

/*
 * The family of a node in an in-order binary tree under node 0, whose leaves are the odd nodes:
 * parent, then children. Neighbours are mostly near each other, and so on one host.
 */
static void family_of(int node, int n, int family[3])
{
	int bit = 1;

	while (bit < n && !(node & bit))
		bit *= 2;
	family[0] = !node ? NOBODY : (node & 2 * bit) || node + bit >= n ? node - bit : node + bit;
	family[1] = node && bit > 1 ? node - bit / 2 : NOBODY;
	for (bit /= 2; bit && node + bit >= n;)
		bit /= 2;
	family[2] = bit ? node + bit : NOBODY;
}

/* The second tree has the first's leaves as its inner nodes, as far as a common root allows. */
static void tree_family(const struct builder *b, int tree, int family[3])
{
	bool rooted = b->plan->collective != WEFT_ALL_REDUCE;
	int origin = rooted ? b->place[b->root] : tree, n = b->ranks;
	int direction = rooted && tree ? -1 : 1;

	family_of(((b->place[b->rank] - origin) * direction % n + n) % n, n, family);
	for (int i = 0; i < 3; i++)
		family[i] =
			family[i] == NOBODY ? NOBODY : rank_at(b, origin + direction * family[i]);
}

/* Going up and coming down are workers of their own, so that slices follow each other closely. */
static void trees(const struct builder *b)
{
	enum weft_collective collective = b->plan->collective;
	struct weft_plan *plan = b->plan;

	plan->chunks = 2;
	plan->max_workers = collective == WEFT_ALL_REDUCE ? 4 : 2;
	for (int tree = 0; tree < 2; tree++) {
		int family[3];
		bool top;

		tree_family(b, tree, family);
		top = family[0] == NOBODY;
		weft_plan_add_worker(plan, tree, 0);
		weft_plan_add_step(plan, tree, 1, top && collective != WEFT_BROADCAST);
		for (int i = 1; i < 3 && collective != WEFT_BROADCAST; i++)
			weft_plan_add_source(plan, WEFT_PEER, family[i]);
		if (top || collective != WEFT_BROADCAST)
			weft_plan_add_source(plan, WEFT_INPUT, tree);
		if (!top && collective != WEFT_BROADCAST)
			weft_plan_add_destination(plan, WEFT_PEER, family[0]);
		if (!top && collective == WEFT_REDUCE)
			continue;
		if (!top && collective == WEFT_ALL_REDUCE) {
			weft_plan_add_worker(plan, tree, 0);
			weft_plan_add_step(plan, tree, 1, false);
		}
		weft_plan_add_source(plan, WEFT_PEER, family[0]);
		weft_plan_add_destination(plan, WEFT_OUTPUT, tree);
		for (int i = 1; i < 3 && collective != WEFT_REDUCE; i++)
			weft_plan_add_destination(plan, WEFT_PEER, family[i]);
	}
}

/* The lower rank's part comes first, so that both of a pair get the same bits. */
static void reduce_span(const struct builder *b, int kind, int chunk, int span, int from, bool last)
{
	weft_plan_add_step(b->plan, chunk, span, last);
	weft_plan_add_source(b->plan, WEFT_PEER, from < b->rank ? from : NOBODY);
	weft_plan_add_source(b->plan, kind, chunk);
	weft_plan_add_source(b->plan, WEFT_PEER, from > b->rank ? from : NOBODY);
	weft_plan_add_destination(b->plan, WEFT_OUTPUT, chunk);
}

/* Bruck's all-gather, with no rotating. A stretch that wraps round the ranks goes as two. */
static void gather_by_doubling(const struct builder *b)
{
	int n = b->ranks;

	b->plan->chunks = n;
	b->plan->max_step_chunks = n / 2;
	weft_plan_add_worker(b->plan, 0, 0);
	relay(b, 0, false, NOBODY, 0, b->rank, NOBODY);
	for (int have = 1; have < n; have *= 2) {
		bool pairs = !(n & (n - 1)); /* then nothing need wrap */
		int to = pairs ? b->rank ^ have : (b->rank + n - have) % n;
		int from = pairs ? to : (b->rank + have) % n, span = WEFT_MIN(have, n - have);
		int own = pairs ? b->rank & -have : b->rank, theirs = pairs ? own ^ have : from;

		send_span(b, WEFT_OUTPUT, own, WEFT_MIN(span, n - own), to);
		if (own + span > n)
			send_span(b, WEFT_OUTPUT, 0, own + span - n, to);
		receive_span(b, theirs, WEFT_MIN(span, n - theirs), from);
		if (theirs + span > n)
			receive_span(b, 0, theirs + span - n, from);
	}
}

/* For a power of two. Each round hands half of what is left to the rank that is nearer to it. */
static void scatter_by_halving(const struct builder *b)
{
	b->plan->chunks = b->ranks;
	b->plan->max_step_chunks = b->ranks / 2;
	b->plan->scratch_chunks = b->ranks;
	b->plan->zcopy_safe = b->plan->zcopy_safe_in_place = false;
	weft_plan_add_worker(b->plan, 0, 0);
	for (int span = b->ranks / 2, kind = WEFT_INPUT; span; span /= 2, kind = WEFT_SCRATCH) {
		int own = b->rank & -span;

		send_span(b, kind, own ^ span, span, b->rank ^ span);
		weft_plan_add_step(b->plan, own, span, span == 1);
		weft_plan_add_source(b->plan, kind, own);
		weft_plan_add_source(b->plan, WEFT_PEER, b->rank ^ span);
		weft_plan_add_destination(b->plan, span == 1 ? WEFT_OUTPUT : WEFT_SCRATCH,
					  span == 1 ? 0 : own);
	}
}

/* Ranks beyond a power of two hand their data to a neighbour, and get the result from it. */
static void recursive_all_reduce(const struct builder *b)
{
	int core = 1 << (31 - __builtin_clz((unsigned)b->ranks)), extra = b->ranks - core;
	int place = b->place[b->rank], node = place < 2 * extra ? place / 2 : place - extra;
	bool halves = b->plan->algorithm == WEFT_HALVING, paired = place < 2 * extra;
	int chunk = 0, span = halves ? core : 1, kind = WEFT_INPUT, partners[32], rounds = 0;

	b->plan->chunks = span;
	b->plan->zcopy_safe = b->plan->zcopy_safe_in_place = halves;
	b->plan->max_step_chunks = halves && !extra ? span / 2 : span;
	weft_plan_add_worker(b->plan, 0, 0);
	if (paired && place % 2) {
		send_span(b, WEFT_INPUT, 0, span, rank_at(b, place - 1));
		receive_span(b, 0, span, rank_at(b, place - 1));
		return;
	}
	if (paired) {
		reduce_span(b, kind, 0, span, rank_at(b, place + 1), false);
		kind = WEFT_OUTPUT;
	}
	for (int bit = 1; bit < core; bit *= 2, kind = WEFT_OUTPUT) {
		int other = node ^ bit,
		    partner = rank_at(b, other < extra ? 2 * other : other + extra);

		partners[rounds++] = partner;
		span /= 1 + halves;
		send_span(b, kind, chunk + (halves && !(node & bit) ? span : 0), span, partner);
		chunk += halves && node & bit ? span : 0;
		reduce_span(b, kind, chunk, span, partner, 2 * bit == core);
	}
	for (; halves && rounds--; chunk &= ~span, span *= 2) {
		send_span(b, WEFT_OUTPUT, chunk, span, partners[rounds]);
		receive_span(b, chunk ^ span, span, partners[rounds]);
	}
	if (paired)
		send_span(b, WEFT_OUTPUT, 0, span, rank_at(b, place + 1));
}

static void recursive(const struct builder *b)
{
	if (b->plan->collective == WEFT_ALL_GATHER)
		gather_by_doubling(b);
	else if (b->plan->collective == WEFT_REDUCE_SCATTER)
		scatter_by_halving(b);
	else
		recursive_all_reduce(b);
}

static void from_everyone(const struct builder *b, int input)
{
	for (int rank = 0; rank < b->ranks; rank++)
		weft_plan_add_source(b->plan, rank == b->rank ? WEFT_INPUT : WEFT_PEER,
				     rank == b->rank ? input : rank);
}

/* Each rank starts with its next, so that they do not all call on the same one. */
static int other(const struct builder *b, int distance)
{
	return (b->rank + distance + b->ranks) % b->ranks;
}

static void to_the_others(const struct builder *b)
{
	for (int i = 1; i < b->ranks; i++)
		weft_plan_add_destination(b->plan, WEFT_PEER, other(b, i));
}

static void direct_rooted(const struct builder *b)
{
	enum weft_collective collective = b->plan->collective;
	bool outward = collective == WEFT_BROADCAST || collective == WEFT_SCATTER ||
		       collective == WEFT_RECEIVE;

	if (b->rank != b->root && outward) {
		relay(b, 0, false, b->root, NOBODY, 0, NOBODY);
	} else if (b->rank != b->root) {
		relay(b, 0, false, NOBODY, 0, NOBODY, b->root);
	} else if (collective == WEFT_BROADCAST) {
		relay(b, 0, false, NOBODY, 0, 0, NOBODY);
		to_the_others(b);
	} else if (collective == WEFT_REDUCE) {
		weft_plan_add_step(b->plan, 0, 1, true);
		from_everyone(b, 0);
		weft_plan_add_destination(b->plan, WEFT_OUTPUT, 0);
	} else {
		for (int i = 1; i < b->ranks; i++)
			if (outward)
				send_span(b, WEFT_INPUT, other(b, i), 1, other(b, i));
			else
				receive_span(b, other(b, i), 1, other(b, i));
		relay(b, 0, false, NOBODY, outward ? b->rank : 0, outward ? 0 : b->rank, NOBODY);
	}
}

static void direct(const struct builder *b)
{
	enum weft_collective collective = b->plan->collective;
	struct weft_plan *plan = b->plan;

	plan->chunks = collective == WEFT_BROADCAST || collective == WEFT_REDUCE ||
				       weft_collective_is_p2p(collective)
			       ? 1
			       : b->ranks;
	plan->zcopy_safe_in_place = collective != WEFT_ALL_TO_ALL;
	plan->traffic = WEFT_TRAFFIC_ALL_PAIRS;
	weft_plan_add_worker(plan, 0, 0);
	if (plan->chunks == 1 || collective >= WEFT_GATHER) {
		direct_rooted(b);
		return;
	}
	for (int i = 1; i < b->ranks && collective != WEFT_ALL_GATHER; i++)
		send_span(b, WEFT_INPUT, other(b, i), 1, other(b, i));
	weft_plan_add_step(plan, b->rank, 1,
			   collective == WEFT_ALL_REDUCE || collective == WEFT_REDUCE_SCATTER);
	if (collective == WEFT_ALL_GATHER || collective == WEFT_ALL_TO_ALL)
		weft_plan_add_source(plan, WEFT_INPUT, collective == WEFT_ALL_GATHER ? 0 : b->rank);
	else
		from_everyone(b, b->rank);
	weft_plan_add_destination(plan, WEFT_OUTPUT,
				  collective == WEFT_REDUCE_SCATTER ? 0 : b->rank);
	if (collective == WEFT_ALL_REDUCE || collective == WEFT_ALL_GATHER)
		to_the_others(b);
	for (int i = 1; i < b->ranks && collective != WEFT_REDUCE_SCATTER; i++)
		receive_span(b, other(b, -i), 1, other(b, -i));
}

static void one_shot(const struct builder *b)
{
	b->plan->zcopy_safe_in_place = false;
	b->plan->traffic = WEFT_TRAFFIC_ALL_PAIRS;
	weft_plan_add_worker(b->plan, 0, 0);
	relay(b, 0, false, NOBODY, 0, NOBODY, NOBODY);
	to_the_others(b);
	weft_plan_add_step(b->plan, 0, 1, true);
	from_everyone(b, 0);
	weft_plan_add_destination(b->plan, WEFT_OUTPUT, 0);
}

/* Each of a host's ranks owns a stretch, and rings it with the ranks in its seat on other hosts. */
static void two_level(const struct builder *b)
{
	int seats = b->graph->per_host, hosts = b->graph->hosts, place = b->place[b->rank];
	int seat = place % seats, host = place / seats, first = place - seat, base = seat * hosts;
	int previous = rank_at(b, place - seats), next = rank_at(b, place + seats);
	struct weft_plan *plan = b->plan;

	plan->chunks = b->ranks;
	plan->max_step_chunks = hosts;
	weft_plan_add_worker(plan, 0, 0);
	for (int i = 1; i < seats; i++)
		send_span(b, WEFT_INPUT, (seat + i) % seats * hosts, hosts,
			  rank_at(b, first + (seat + i) % seats));
	weft_plan_add_step(plan, base, hosts, false);
	for (int i = 0; i < seats; i++)
		weft_plan_add_source(plan, i == seat ? WEFT_INPUT : WEFT_PEER,
				     i == seat ? base : rank_at(b, first + i));
	weft_plan_add_destination(plan, WEFT_OUTPUT, base);
	for (int i = 1; i < 2 * hosts; i++) {
		int chunk = base + (host + 2 * hosts - i) % hosts;

		weft_plan_add_step(plan, chunk, 1, i == hosts);
		weft_plan_add_source(plan, WEFT_PEER, i > 1 ? previous : NOBODY);
		weft_plan_add_source(plan, WEFT_OUTPUT, i <= hosts ? chunk : NOBODY);
		weft_plan_add_destination(plan, WEFT_OUTPUT, i >= hosts ? chunk : NOBODY);
		weft_plan_add_destination(plan, WEFT_PEER, i + 1 < 2 * hosts ? next : NOBODY);
	}
	weft_plan_add_step(plan, base, hosts, false);
	weft_plan_add_source(plan, WEFT_OUTPUT, base);
	for (int i = 1; i < seats; i++)
		weft_plan_add_destination(plan, WEFT_PEER, rank_at(b, first + (seat + i) % seats));
	for (int i = seats - 1; i; i--)
		receive_span(b, (seat + i) % seats * hosts, hosts,
			     rank_at(b, first + (seat + i) % seats));
}

static void collnet(const struct builder *b)
{
	b->plan->traffic = WEFT_TRAFFIC_COLLNET;
	weft_plan_collnet(b->plan, b->graph, b->rank);
}

bool weft_algorithm_supports(enum weft_algorithm algorithm, enum weft_collective collective,
			     const struct weft_graph *graph)
{
	switch (algorithm) {
	case WEFT_DIRECT:
		return true;
	case WEFT_RING:
		return collective <= WEFT_REDUCE_SCATTER;
	case WEFT_TREE:
		return !weft_count_is_per_rank(collective);
	case WEFT_HALVING:
		return collective == WEFT_ALL_REDUCE ||
		       (collective == WEFT_REDUCE_SCATTER && !(graph->ranks & (graph->ranks - 1)));
	case WEFT_DOUBLING:
		return collective == WEFT_ALL_REDUCE || collective == WEFT_ALL_GATHER;
	case WEFT_TWO_LEVEL:
		return collective == WEFT_ALL_REDUCE && graph->hosts > 1 && graph->per_host > 1;
	case WEFT_COLLNET:
		return graph->collnet_heads &&
		       (collective == WEFT_ALL_REDUCE || collective == WEFT_ALL_GATHER ||
			collective == WEFT_REDUCE_SCATTER);
	default:
		return collective == WEFT_ALL_REDUCE;
	}
}

struct weft_plan *weft_plan_make_unrelayed(enum weft_collective collective,
					   enum weft_algorithm algorithm,
					   const struct weft_graph *graph, int rank, int root)
{
	static void (*const algorithms[])(const struct builder *b) = {
		ring, trees, recursive, recursive, direct, one_shot, two_level, collnet,
	};
	struct weft_plan *plan = weft_plan_begin(collective, algorithm, root);

	if (!plan)
		return NULL;
	plan->zcopy_safe = plan->zcopy_safe_in_place = true;
	algorithms[algorithm](&(struct builder){ plan, graph, rank, graph->ranks, root,
						 graph->order, graph->position });
	return weft_plan_finish(plan);
}

struct weft_plan *weft_plan_make_single_rank(void)
{
	return weft_plan_make_unrelayed(WEFT_REDUCE, WEFT_DIRECT,
					&(struct weft_graph){ .ranks = 1 }, 0, 0);
}
