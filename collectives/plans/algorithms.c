/* The built-in algorithms. Each is written as the steps that one rank takes on one slice. */
#include <stdlib.h>

#include "base/util.h"
#include "collectives/plans/blocks.h"
#include "collectives/plans/builder.h"

const char *const weft_collective_names[] = { "AllReduce",     "Broadcast", "Reduce", "AllGather",
					      "ReduceScatter", "AlltoAll",  "Gather", "Scatter",
					      "Send",          "Recv" };
const char *const weft_algorithm_names[] = { "Ring",    "Tree",     "Halving", "Doubling", "Direct",
					     "OneShot", "TwoLevel", "CollNet", "MSCCL" };

static bool is_power_of_two(int n)
{
	return !(n & (n - 1));
}

/*
 * Add a step of one chunk. It reduces a message from the rank `from` with the chunk `input`, writes
 * the chunk `output`, and sends to the rank `to`. Any of those four may be NONE.
 */
static void add_simple_step(const struct builder *b, int chunk, bool ends_reduction, int from,
			    int input, int output, int to)
{
	weft_plan_add_step(b->plan, chunk, 1, ends_reduction);
	weft_plan_add_source(b->plan, WEFT_PEER, from);
	weft_plan_add_source(b->plan, WEFT_INPUT, input);
	weft_plan_add_destination(b->plan, WEFT_OUTPUT, output);
	weft_plan_add_destination(b->plan, WEFT_PEER, to);
}

/* A broadcast goes once round the ring from the root, and a reduce once round to the root. */
static void add_chain_step(const struct builder *b, int previous, int next)
{
	if (b->plan->collective == WEFT_BROADCAST) {
		int to = next == b->root ? NONE : next;

		if (b->rank == b->root)
			add_simple_step(b, 0, false, NONE, 0, 0, to);
		else
			add_simple_step(b, 0, false, previous, NONE, 0, to);
	} else {
		int from = previous == b->root ? NONE : previous;

		if (b->rank == b->root)
			add_simple_step(b, 0, true, from, 0, 0, NONE);
		else
			add_simple_step(b, 0, false, from, 0, NONE, next);
	}
}

/* An all-reduce is a reduce-scatter and then an all-gather. Chunk r is reduced last by rank r. */
static void add_ring_steps(const struct builder *b)
{
	int position = position_of(b, b->rank), own = b->rank;
	int previous = rank_at(b, position - 1), next = rank_at(b, position + 1);
	enum weft_collective collective = b->plan->collective;

	if (weft_collective_has_root(collective)) {
		add_chain_step(b, previous, next);
		return;
	}
	for (int i = 1; collective != WEFT_ALL_GATHER && i < b->ranks; i++) {
		int chunk = rank_at(b, position - i);

		add_simple_step(b, chunk, false, i > 1 ? previous : NONE, chunk, NONE, next);
	}
	if (collective == WEFT_REDUCE_SCATTER) {
		add_simple_step(b, own, true, previous, own, 0, NONE);
		return;
	}
	if (collective == WEFT_ALL_GATHER)
		add_simple_step(b, own, false, NONE, 0, own, next);
	else
		add_simple_step(b, own, true, previous, own, own, next);
	for (int i = 1; i < b->ranks; i++) {
		int chunk = rank_at(b, position - i);

		add_simple_step(b, chunk, false, previous, NONE, chunk,
				i + 1 < b->ranks ? next : NONE);
	}
}

/*
 * Each route gets a worker. Between hosts the CPU uses at least two, so that one has a slice on the
 * wire while the other reduces. A GPU gets that overlap from its several ring buffers.
 */
static void build_ring(const struct builder *b)
{
	const struct weft_graph *graph = b->graph;
	bool is_chain = weft_collective_has_root(b->plan->collective);
	int min_stripes = graph->hosts > 1 && !is_chain && !graph->on_gpu ? 2 : 1;
	struct builder on_route = *b;

	b->plan->chunks = is_chain ? 1 : b->ranks;
	b->plan->traffic = graph->routes ? WEFT_TRAFFIC_ROUTES : WEFT_TRAFFIC_NEIGHBOURS;
	for (int stripe = 0; stripe < WEFT_MAX(min_stripes, graph->routes); stripe++) {
		if (graph->routes) {
			size_t first = (size_t)(stripe % graph->routes) * (size_t)b->ranks;

			on_route.order = graph->route_order + first;
			on_route.position = graph->route_position + first;
		}
		weft_plan_add_worker(b->plan, stripe, stripe);
		add_ring_steps(&on_route);
	}
}

/*
 * The links of one of n nodes in an in-order binary tree under node 0, whose leaves are the odd
 * nodes. Linked nodes mostly have close numbers, and so are on one host.
 */
static struct tree_links links_of_node(int node, int n)
{
	struct tree_links links = { NONE, NONE, NONE };
	int bit = 1; /* becomes the node's lowest set bit, which gives its height */

	while (bit < n && !(node & bit))
		bit *= 2;
	if (node) {
		bool is_right_child = node & 2 * bit || node + bit >= n;

		links.parent = is_right_child ? node - bit : node + bit;
		if (bit > 1)
			links.left = node - bit / 2;
	}
	bit /= 2;
	while (bit && node + bit >= n)
		bit /= 2;
	if (bit)
		links.right = node + bit;
	return links;
}

/* In a tree, the nodes from `first` on are turned by `shift` places among themselves. */
struct tree_layout {
	int origin, first, shift;
};

static int turn(const struct builder *b, int place, int first, int shift)
{
	int count = b->ranks - first;

	return place < first ? place : first + (place - first + shift + count) % count;
}

static int rank_of_node(const struct builder *b, struct tree_layout layout, int node)
{
	return node == NONE ? NONE
			    : rank_at(b, layout.origin + turn(b, node, layout.first, layout.shift));
}

struct tree_links weft_builder_tree_links(const struct builder *b, int tree)
{
	bool rooted = weft_collective_has_root(b->plan->collective);
	struct tree_layout layout = { rooted ? position_of(b, b->root) : 0, rooted, tree };
	int place = (position_of(b, b->rank) - layout.origin + b->ranks) % b->ranks;
	struct tree_links nodes = links_of_node(turn(b, place, layout.first, -tree), b->ranks);

	return (struct tree_links){ rank_of_node(b, layout, nodes.parent),
				    rank_of_node(b, layout, nodes.left),
				    rank_of_node(b, layout, nodes.right) };
}

/*
 * Each tree carries one chunk, on a channel of its own. Going up and coming down are separate
 * workers, so that slices follow each other closely. At the top, one step does both.
 */
static void add_tree_workers(const struct builder *b, int tree)
{
	struct weft_plan *plan = b->plan;
	struct tree_links links = weft_builder_tree_links(b, tree);
	bool goes_up = plan->collective != WEFT_BROADCAST;
	bool comes_down = plan->collective != WEFT_REDUCE;
	bool is_top = links.parent == NONE;

	if (goes_up || is_top) {
		weft_plan_add_worker(plan, tree, 0);
		weft_plan_add_step(plan, tree, 1, goes_up && is_top);
		if (goes_up) {
			weft_plan_add_source(plan, WEFT_PEER, links.left);
			weft_plan_add_source(plan, WEFT_PEER, links.right);
		}
		weft_plan_add_source(plan, WEFT_INPUT, tree);
		weft_plan_add_destination(plan, WEFT_PEER, links.parent);
	}
	if (!is_top) {
		if (!comes_down)
			return;
		weft_plan_add_worker(plan, tree, 0);
		weft_plan_add_step(plan, tree, 1, false);
		weft_plan_add_source(plan, WEFT_PEER, links.parent);
	}
	weft_plan_add_destination(plan, WEFT_OUTPUT, tree);
	if (comes_down) {
		weft_plan_add_destination(plan, WEFT_PEER, links.left);
		weft_plan_add_destination(plan, WEFT_PEER, links.right);
	}
}

/*
 * Two trees load the ranks evenly, but add in different orders, and the size of the call decides
 * which of them an element takes.
 */
static void build_trees(const struct builder *b)
{
	bool is_all_reduce = b->plan->collective == WEFT_ALL_REDUCE;
	int trees = is_all_reduce && b->graph->single_tree ? 1 : 2;

	b->plan->chunks = trees;
	b->plan->max_workers = is_all_reduce ? 2 * trees : trees;
	for (int tree = 0; tree < trees; tree++)
		add_tree_workers(b, tree);
}

/* The lower rank's data is the first source, so that both ranks of a pair get the same bits. */
static void add_pair_reduction(const struct builder *b, int buffer, int chunk, int count, int from,
			       bool ends_reduction)
{
	weft_plan_add_step(b->plan, chunk, count, ends_reduction);
	if (from < b->rank)
		weft_plan_add_source(b->plan, WEFT_PEER, from);
	weft_plan_add_source(b->plan, buffer, chunk);
	if (from > b->rank)
		weft_plan_add_source(b->plan, WEFT_PEER, from);
	weft_plan_add_destination(b->plan, WEFT_OUTPUT, chunk);
}

/*
 * Bruck's all-gather, with each share kept at its final place. A range of shares that wraps round
 * the ranks goes as two messages. With a power of two, ranks exchange in pairs and nothing wraps.
 */
void weft_builder_add_doubling_all_gather(const struct builder *b, int first, int own)
{
	int n = b->ranks, stride = b->plan->chunk_stride;

	add_simple_step(b, 0, false, NONE, 0, b->rank, NONE);
	for (int have = 1; have < n; have *= 2) {
		int count = WEFT_MIN(have, n - have);
		int to, from, sent, received; /* members, of which the last two begin the ranges */

		if (is_power_of_two(n)) {
			to = from = own ^ have;
			sent = own / have * have;
			received = sent ^ have;
		} else {
			to = (own + n - have) % n;
			from = received = (own + have) % n;
			sent = own;
		}
		to = first + to * stride;
		from = first + from * stride;
		add_send(b, WEFT_OUTPUT, first + sent * stride, WEFT_MIN(count, n - sent), to);
		if (sent + count > n)
			add_send(b, WEFT_OUTPUT, first, sent + count - n, to);
		add_receive(b, first + received * stride, WEFT_MIN(count, n - received), from);
		if (received + count > n)
			add_receive(b, first, received + count - n, from);
	}
}

static void build_doubling_all_gather(const struct builder *b)
{
	b->plan->chunks = b->ranks;
	b->plan->max_step_chunks = b->ranks / 2;
	weft_plan_add_worker(b->plan, 0, 0);
	weft_builder_add_doubling_all_gather(b, 0, b->rank);
}

/*
 * The number of ranks is a power of two. In each round a rank keeps the half of its chunks that has
 * its own share, and sends the other half to its partner.
 */
static void build_halving_reduce_scatter(const struct builder *b)
{
	int buffer = WEFT_INPUT;

	b->plan->chunks = b->ranks;
	b->plan->max_step_chunks = b->ranks / 2;
	b->plan->scratch_chunks = b->ranks;
	b->plan->zcopy_safe = b->plan->zcopy_safe_in_place = false;
	weft_plan_add_worker(b->plan, 0, 0);
	for (int count = b->ranks / 2; count; count /= 2) {
		int kept = b->rank / count * count, partner = b->rank ^ count;

		add_send(b, buffer, kept ^ count, count, partner);
		weft_plan_add_step(b->plan, kept, count, count == 1);
		weft_plan_add_source(b->plan, buffer, kept);
		weft_plan_add_source(b->plan, WEFT_PEER, partner);
		if (count == 1)
			weft_plan_add_destination(b->plan, WEFT_OUTPUT, 0);
		else
			weft_plan_add_destination(b->plan, WEFT_SCRATCH, kept);
		buffer = WEFT_SCRATCH;
	}
}

/*
 * The ranks that take part in the rounds of a recursive all-reduce, whose number must be a power of
 * two. Each of the first `extra` nodes is an even position that also stands for the next position.
 */
struct hypercube {
	int nodes, extra;
	int own;   /* this rank's node */
	int first; /* chunk */
};

static int partner_across(const struct builder *b, struct hypercube cube, int bit)
{
	int node = cube.own ^ bit;

	return rank_at(b, node < cube.extra ? 2 * node : node + cube.extra);
}

/* `buffer` holds the rank's data before the first round. */
static void add_doubling_rounds(const struct builder *b, struct hypercube cube, int buffer)
{
	for (int bit = 1; bit < cube.nodes; bit *= 2) {
		int partner = partner_across(b, cube, bit);

		add_send(b, buffer, cube.first, 1, partner);
		add_pair_reduction(b, buffer, cube.first, 1, partner, 2 * bit == cube.nodes);
		buffer = WEFT_OUTPUT;
	}
}

/* Halve the range of chunks until one fully reduced chunk is left, and then gather in reverse. */
static void add_halving_rounds(const struct builder *b, struct hypercube cube, int buffer)
{
	int chunk = 0, count = cube.nodes;

	for (int bit = 1; bit < cube.nodes; bit *= 2) {
		int partner = partner_across(b, cube, bit);

		count /= 2;
		if (cube.own & bit)
			chunk += count;
		add_send(b, buffer, cube.first + (chunk ^ count), count, partner);
		add_pair_reduction(b, buffer, cube.first + chunk, count, partner, count == 1);
		buffer = WEFT_OUTPUT;
	}
	for (int bit = cube.nodes / 2; bit; bit /= 2) {
		int partner = partner_across(b, cube, bit);

		add_send(b, WEFT_OUTPUT, cube.first + chunk, count, partner);
		add_receive(b, cube.first + (chunk ^ count), count, partner);
		chunk &= ~count;
		count *= 2;
	}
}

int weft_builder_recursive_chunks(const struct builder *b)
{
	return b->plan->algorithm == WEFT_HALVING ? 1 << weft_floor_log2(b->ranks) : 1;
}

/* Ranks beyond a power of two hand their data to a neighbour, and get the result from it. */
void weft_builder_add_recursive_all_reduce(const struct builder *b, int first, int buffer)
{
	int nodes = 1 << weft_floor_log2(b->ranks), extra = b->ranks - nodes;
	int position = position_of(b, b->rank), chunks = weft_builder_recursive_chunks(b);
	bool paired = position < 2 * extra;
	struct hypercube cube = { nodes, extra, paired ? position / 2 : position - extra, first };

	if (paired && position % 2) {
		add_send(b, buffer, first, chunks, rank_at(b, position - 1));
		add_receive(b, first, chunks, rank_at(b, position - 1));
		return;
	}
	if (paired) {
		add_pair_reduction(b, buffer, first, chunks, rank_at(b, position + 1), false);
		buffer = WEFT_OUTPUT;
	}
	if (b->plan->algorithm == WEFT_HALVING)
		add_halving_rounds(b, cube, buffer);
	else
		add_doubling_rounds(b, cube, buffer);
	if (paired)
		add_send(b, WEFT_OUTPUT, first, chunks, rank_at(b, position + 1));
}

static void build_recursive_all_reduce(const struct builder *b)
{
	int chunks = weft_builder_recursive_chunks(b);
	bool halves = b->plan->algorithm == WEFT_HALVING;

	b->plan->chunks = chunks;
	b->plan->zcopy_safe = b->plan->zcopy_safe_in_place = halves;
	b->plan->max_step_chunks = halves && chunks == b->ranks ? chunks / 2 : chunks;
	weft_plan_add_worker(b->plan, 0, 0);
	weft_builder_add_recursive_all_reduce(b, 0, WEFT_INPUT);
}

static void build_recursive(const struct builder *b)
{
	if (b->plan->collective == WEFT_ALL_GATHER)
		build_doubling_all_gather(b);
	else if (b->plan->collective == WEFT_REDUCE_SCATTER)
		build_halving_reduce_scatter(b);
	else if (b->plan->collective == WEFT_ALL_TO_ALL)
		weft_builder_build_bruck(b);
	else if (b->plan->collective == WEFT_SCATTER)
		weft_builder_build_binomial_scatter(b);
	else
		build_recursive_all_reduce(b);
}

static void add_all_contributions(const struct builder *b, int chunk)
{
	for (int rank = 0; rank < b->ranks; rank++)
		add_contribution(b, rank, chunk);
}

/* Ranks list their peers by distance, so that they do not all start with the same peer. */
static int peer_at(const struct builder *b, int distance)
{
	return (b->rank + distance + b->ranks) % b->ranks;
}

static void add_all_peers_as_destinations(const struct builder *b)
{
	for (int i = 1; i < b->ranks; i++)
		weft_plan_add_destination(b->plan, WEFT_PEER, peer_at(b, i));
}

/* A send or a receive is planned as the part of a rank that is not the root. */
static void add_direct_rooted_steps(const struct builder *b)
{
	enum weft_collective collective = b->plan->collective;
	bool from_root = collective == WEFT_BROADCAST || collective == WEFT_SCATTER ||
			 collective == WEFT_RECEIVE;

	if (b->rank != b->root && from_root) {
		add_simple_step(b, 0, false, b->root, NONE, 0, NONE);
	} else if (b->rank != b->root) {
		add_simple_step(b, 0, false, NONE, 0, NONE, b->root);
	} else if (collective == WEFT_BROADCAST) {
		add_simple_step(b, 0, false, NONE, 0, 0, NONE);
		add_all_peers_as_destinations(b);
	} else if (collective == WEFT_REDUCE) {
		weft_plan_add_step(b->plan, 0, 1, true);
		add_all_contributions(b, 0);
		weft_plan_add_destination(b->plan, WEFT_OUTPUT, 0);
	} else if (from_root) {
		for (int i = 1; i < b->ranks; i++)
			add_send(b, WEFT_INPUT, peer_at(b, i), 1, peer_at(b, i));
		add_simple_step(b, 0, false, NONE, b->rank, 0, NONE);
	} else {
		for (int i = 1; i < b->ranks; i++)
			add_receive(b, peer_at(b, i), 1, peer_at(b, i));
		add_simple_step(b, 0, false, NONE, 0, b->rank, NONE);
	}
}

/* Send each peer its share, produce the rank's own share of the output, and receive the others. */
static void add_direct_all_pairs_steps(const struct builder *b)
{
	struct weft_plan *plan = b->plan;
	enum weft_collective collective = plan->collective;
	bool reduces = weft_collective_reduces(collective);

	for (int i = 1; i < b->ranks && collective != WEFT_ALL_GATHER; i++)
		add_send(b, WEFT_INPUT, peer_at(b, i), 1, peer_at(b, i));
	weft_plan_add_step(plan, b->rank, 1, reduces);
	if (reduces)
		add_all_contributions(b, b->rank);
	else
		weft_plan_add_source(plan, WEFT_INPUT, collective == WEFT_ALL_GATHER ? 0 : b->rank);
	weft_plan_add_destination(plan, WEFT_OUTPUT,
				  collective == WEFT_REDUCE_SCATTER ? 0 : b->rank);
	if (collective == WEFT_ALL_REDUCE || collective == WEFT_ALL_GATHER)
		add_all_peers_as_destinations(b);
	for (int i = 1; i < b->ranks && collective != WEFT_REDUCE_SCATTER; i++)
		add_receive(b, peer_at(b, -i), 1, peer_at(b, -i));
}

int weft_all_to_all_workers(const struct weft_graph *graph)
{
	int blocks = WEFT_MIN(graph->gpu.blocks, WEFT_PLAN_WORKERS / 2);

	/* A NIC is kept busy by many messages at once, so each ring of a link needs its blocks. */
	if (!graph->relays && graph->hosts > 1)
		blocks /= weft_link_size(graph, WEFT_SIMPLE, WEFT_TRAFFIC_ALL_PAIRS).rings;
	if (!graph->relays)
		return WEFT_MAX(WEFT_MIN(graph->ranks, blocks), 1);
	return 2 * graph->max_local_ranks - 1 <= blocks ? graph->max_local_ranks : 1;
}

/*
 * The worker that exchanges with the peer at a distance. A FIFO has only one writer, so where there
 * are relays, all that one relay forwards must come from one worker.
 */
static int worker_for(const struct builder *b, int distance, int workers)
{
	const struct weft_graph *graph = b->graph;
	int peer = peer_at(b, distance), next;

	if (!graph->relays || workers == 1)
		return distance % workers;
	next = weft_graph_relay(graph, b->rank, peer);
	if (next < 0)
		next = graph->host_of[peer] == graph->host_of[b->rank] ? peer : b->rank;
	return graph->position[next] - graph->host_start[graph->host_of[next]];
}

/*
 * On a GPU the peers are dealt over the workers, so that all links are busy at once. A worker both
 * sends to its peers and receives from them, because in place one overwrites the other.
 */
static void add_all_to_all_workers(const struct builder *b)
{
	int workers = weft_all_to_all_workers(b->graph);

	for (int worker = 0; worker < workers; worker++) {
		weft_plan_add_worker(b->plan, 0, 0);
		for (int i = 1; i < b->ranks; i++)
			if (worker_for(b, i, workers) == worker)
				add_send(b, WEFT_INPUT, peer_at(b, i), 1, peer_at(b, i));
		if (worker_for(b, 0, workers) == worker)
			add_simple_step(b, b->rank, false, NONE, b->rank, b->rank, NONE);
		for (int i = b->ranks - 1; i > 0; i--)
			if (worker_for(b, i, workers) == worker)
				add_receive(b, peer_at(b, i), 1, peer_at(b, i));
	}
	b->plan->max_workers = workers;
}

static void build_direct(const struct builder *b)
{
	struct weft_plan *plan = b->plan;
	enum weft_collective collective = plan->collective;
	bool is_whole =
		weft_collective_is_one_way(collective) || weft_collective_is_p2p(collective);

	plan->chunks = is_whole ? 1 : b->ranks;
	plan->zcopy_safe_in_place = collective != WEFT_ALL_TO_ALL;
	plan->traffic = WEFT_TRAFFIC_ALL_PAIRS;
	weft_plan_add_worker(plan, 0, 0);
	if (b->ranks == 1 || weft_collective_has_root(collective))
		add_direct_rooted_steps(b);
	else if (collective == WEFT_ALL_TO_ALL && b->graph->on_gpu)
		add_all_to_all_workers(b);
	else
		add_direct_all_pairs_steps(b);
}

static void build_one_shot(const struct builder *b)
{
	b->plan->zcopy_safe_in_place = false;
	b->plan->traffic = WEFT_TRAFFIC_ALL_PAIRS;
	weft_plan_add_worker(b->plan, 0, 0);
	add_simple_step(b, 0, false, NONE, 0, NONE, NONE);
	add_all_peers_as_destinations(b);
	weft_plan_add_step(b->plan, 0, 1, true);
	add_all_contributions(b, 0);
	weft_plan_add_destination(b->plan, WEFT_OUTPUT, 0);
}

static void build_collnet(const struct builder *b)
{
	b->plan->traffic = WEFT_TRAFFIC_COLLNET;
	weft_plan_collnet(b->plan, b->graph, b->rank);
}

bool weft_algorithm_supports(enum weft_algorithm algorithm, enum weft_collective collective,
			     const struct weft_graph *graph)
{
	bool all_reduce = collective == WEFT_ALL_REDUCE, all_gather = collective == WEFT_ALL_GATHER;
	bool reduce_scatter = collective == WEFT_REDUCE_SCATTER;
	bool is_one_way = weft_collective_is_one_way(collective);

	if (weft_has_two_levels(algorithm, collective, graph))
		return true;
	switch (algorithm) {
	case WEFT_DIRECT:
		return true;
	case WEFT_RING:
		return all_reduce || all_gather || reduce_scatter || is_one_way;
	case WEFT_TREE:
		return all_reduce || is_one_way;
	case WEFT_HALVING:
		return all_reduce || (reduce_scatter && is_power_of_two(graph->ranks));
	case WEFT_DOUBLING:
		if (collective == WEFT_ALL_TO_ALL || collective == WEFT_SCATTER)
			return graph->hosts > 1 && !graph->on_gpu && !graph->relays;
		return all_reduce || all_gather;
	case WEFT_TWO_LEVEL:
		return false;
	case WEFT_COLLNET:
		return graph->collnet_heads && (all_reduce || all_gather || reduce_scatter);
	default:
		return all_reduce;
	}
}

struct weft_plan *weft_plan_make_unrelayed(enum weft_collective collective,
					   enum weft_algorithm algorithm,
					   const struct weft_graph *graph, int rank, int root)
{
	static void (*const builders[WEFT_ALGORITHMS])(const struct builder *b) = {
		[WEFT_RING] = build_ring,         [WEFT_TREE] = build_trees,
		[WEFT_HALVING] = build_recursive, [WEFT_DOUBLING] = build_recursive,
		[WEFT_DIRECT] = build_direct,     [WEFT_ONE_SHOT] = build_one_shot,
		[WEFT_COLLNET] = build_collnet,
	};
	struct weft_plan *plan = weft_plan_begin(collective, algorithm, root);
	const struct builder b = { plan,         graph,           rank, graph->ranks, root,
				   graph->order, graph->position, 1 };

	if (!plan)
		return NULL;
	plan->zcopy_safe = plan->zcopy_safe_in_place = true;
	if (weft_has_two_levels(algorithm, collective, graph))
		weft_builder_build_two_levels(&b);
	else
		builders[algorithm](&b);
	return weft_plan_finish(plan);
}

struct weft_plan *weft_plan_make_single_rank(void)
{
	return weft_plan_make_unrelayed(WEFT_REDUCE, WEFT_DIRECT,
					&(struct weft_graph){ .ranks = 1 }, 0, 0);
}
