/*
 * Plans of two levels. Within a host, ranks exchange directly. Between hosts, the ranks of each
 * local position form a rail, which carries its own share of the data, so every NIC is used and no
 * message changes rails.
 */
#include "collectives/plans/builder.h"

struct levels {
	struct builder rail; /* this rank's, which has a rank on each host */
	const int *local;    /* this host's ranks, by local position */
	int per_host, own;   /* `own` is this rank's local position */
	int hosts, host;
};

static int local_peer(const struct levels *l, int distance)
{
	return (l->own + l->per_host + distance) % l->per_host;
}

/* Position `at` of this host owns `count` chunks, from first + at * spacing on. */
struct ranges {
	int first, spacing, count;
};

/*
 * Without a spacing, those are the chunks that have the numbers of the ranks of the host `first`,
 * as in an all-gather.
 */
static int range_of(const struct levels *l, struct ranges ranges, int at)
{
	if (ranges.spacing)
		return ranges.first + at * ranges.spacing;
	// NOLINTNEXTLINE(clang-analyzer-core.DivideZero): there are at least two hosts
	return l->rail.graph->order[(ranges.first + 2 * l->hosts) % l->hosts * l->per_host + at];
}

static void send_to_owners(const struct levels *l, struct ranges ranges)
{
	for (int i = 1; i < l->per_host; i++)
		add_send(&l->rail, WEFT_INPUT, range_of(l, ranges, local_peer(l, i)), ranges.count,
			 l->local[local_peer(l, i)]);
}

static void receive_from_owners(const struct levels *l, struct ranges ranges)
{
	for (int i = 1; i < l->per_host; i++)
		add_receive(&l->rail, range_of(l, ranges, local_peer(l, -i)), ranges.count,
			    l->local[local_peer(l, -i)]);
}

static void add_local_contributions(const struct levels *l, int chunk)
{
	for (int at = 0; at < l->per_host; at++)
		add_contribution(&l->rail, l->local[at], chunk);
}

/* All the host's other ranks become destinations, except `omitted`. */
static void add_local_destinations(const struct levels *l, int omitted)
{
	for (int i = 1; i < l->per_host; i++)
		if (l->local[local_peer(l, i)] != omitted)
			weft_plan_add_destination(l->rail.plan, WEFT_PEER,
						  l->local[local_peer(l, i)]);
}

static void share_own_range(const struct levels *l, struct ranges ranges)
{
	weft_plan_add_step(l->rail.plan, range_of(l, ranges, l->own), ranges.count, false);
	weft_plan_add_source(l->rail.plan, WEFT_OUTPUT, range_of(l, ranges, l->own));
	add_local_destinations(l, NONE);
	receive_from_owners(l, ranges);
}

/* Add a ring all-reduce of a chunk for each host, starting at the output's chunk `first`. */
static void add_ring_all_reduce(const struct levels *l, int first)
{
	struct weft_plan *plan = l->rail.plan;
	int previous = rank_at(&l->rail, l->host - 1), next = rank_at(&l->rail, l->host + 1);

	for (int i = 1; i < 2 * l->hosts; i++) {
		int chunk = first + (l->host + 2 * l->hosts - i) % l->hosts;

		weft_plan_add_step(plan, chunk, 1, i == l->hosts);
		if (i > 1)
			weft_plan_add_source(plan, WEFT_PEER, previous);
		if (i <= l->hosts)
			weft_plan_add_source(plan, WEFT_OUTPUT, chunk);
		if (i >= l->hosts)
			weft_plan_add_destination(plan, WEFT_OUTPUT, chunk);
		if (i + 1 < 2 * l->hosts)
			weft_plan_add_destination(plan, WEFT_PEER, next);
	}
}

/*
 * A host's ranks reduce each range into its owner, the rail all-reduces it, and each owner sends it
 * round its host. That takes the fewest messages.
 */
static void build_all_reduce_in_phases(const struct levels *l)
{
	struct weft_plan *plan = l->rail.plan;
	bool by_ring = plan->algorithm == WEFT_TWO_LEVEL;
	int count = by_ring ? l->hosts : weft_builder_recursive_chunks(&l->rail);
	const struct ranges ranges = { 0, count, count };

	plan->chunks = l->per_host * count;
	plan->max_step_chunks = count;
	plan->zcopy_safe = plan->zcopy_safe_in_place = plan->algorithm != WEFT_DOUBLING;
	weft_plan_add_worker(plan, 0, 0);
	send_to_owners(l, ranges);
	weft_plan_add_step(plan, l->own * count, count, false);
	add_local_contributions(l, l->own * count);
	weft_plan_add_destination(plan, WEFT_OUTPUT, l->own * count);
	if (by_ring)
		add_ring_all_reduce(l, l->own * count);
	else
		weft_builder_add_recursive_all_reduce(&l->rail, l->own * count, WEFT_OUTPUT);
	share_own_range(l, ranges);
}

/* The chunks of the ranks of the host that is so far before this one. */
static struct ranges chunks_of_host(const struct levels *l, int distance)
{
	return (struct ranges){ .first = l->host - distance, .count = 1 };
}

/* The last step still needs its destinations. */
static void add_ring_reduce_scatter(const struct levels *l)
{
	for (int i = 1; i <= l->hosts; i++) {
		int chunk = range_of(l, chunks_of_host(l, i), l->own);

		send_to_owners(l, chunks_of_host(l, i));
		weft_plan_add_step(l->rail.plan, chunk, 1, i == l->hosts);
		if (i > 1)
			weft_plan_add_source(l->rail.plan, WEFT_PEER,
					     rank_at(&l->rail, l->host - 1));
		add_local_contributions(l, chunk);
		if (i < l->hosts)
			weft_plan_add_destination(l->rail.plan, WEFT_PEER,
						  rank_at(&l->rail, l->host + 1));
	}
}

/* The newest step has the sources of the rank's own chunk. */
static void add_ring_all_gather(const struct levels *l)
{
	for (int i = 0; i < l->hosts; i++) {
		int chunk = range_of(l, chunks_of_host(l, i), l->own);

		if (i > 0) {
			weft_plan_add_step(l->rail.plan, chunk, 1, false);
			weft_plan_add_source(l->rail.plan, WEFT_PEER,
					     rank_at(&l->rail, l->host - 1));
		}
		weft_plan_add_destination(l->rail.plan, WEFT_OUTPUT, chunk);
		if (i + 1 < l->hosts)
			weft_plan_add_destination(l->rail.plan, WEFT_PEER,
						  rank_at(&l->rail, l->host + 1));
		add_local_destinations(l, NONE);
		receive_from_owners(l, chunks_of_host(l, i));
	}
}

/*
 * Each rail is a ring, and every hop has its own exchange within the host, which runs while the hop
 * before is on the wire. Messages are one chunk, so they stay long however many the hosts are.
 */
static void build_overlapped_rings(const struct levels *l)
{
	struct weft_plan *plan = l->rail.plan;

	plan->chunks = l->hosts * l->per_host;
	weft_plan_add_worker(plan, 0, 0);
	if (plan->collective == WEFT_ALL_GATHER) {
		weft_plan_add_step(plan, l->rail.rank, 1, false);
		weft_plan_add_source(plan, WEFT_INPUT, 0);
	} else {
		add_ring_reduce_scatter(l);
	}
	if (plan->collective == WEFT_REDUCE_SCATTER)
		weft_plan_add_destination(plan, WEFT_OUTPUT, 0);
	else
		add_ring_all_gather(l);
}

static void build_doubling_all_gather(const struct levels *l)
{
	const struct ranges all_hosts = { .first = 0, .count = l->hosts };

	weft_plan_add_worker(l->rail.plan, 0, 0);
	weft_builder_add_doubling_all_gather(&l->rail, range_of(l, all_hosts, l->own), l->host);
	if (l->per_host > 1)
		share_own_range(l, all_hosts);
}

/* Reduce within the host the chunks of so many hosts from `first` on, into scratch. */
static void reduce_into_scratch(const struct levels *l, int first, int count, int scratch)
{
	const struct ranges ranges = { .first = first, .count = count };

	send_to_owners(l, ranges);
	weft_plan_add_step(l->rail.plan, 0, count, false);
	add_local_contributions(l, range_of(l, ranges, l->own));
	weft_plan_add_destination(l->rail.plan, WEFT_SCRATCH, scratch);
}

/*
 * Bruck's all-gather in reverse, which serves any number of hosts. Chunk i of scratch has the sum
 * so far for the rail's rank that is i hosts on.
 */
static void build_halving_reduce_scatter(const struct levels *l)
{
	struct weft_plan *plan = l->rail.plan;

	plan->scratch_chunks = l->hosts;
	plan->zcopy_safe = plan->zcopy_safe_in_place = false;
	weft_plan_add_worker(plan, 0, 0);
	reduce_into_scratch(l, l->host, l->hosts - l->host, 0);
	if (l->host)
		reduce_into_scratch(l, 0, l->host, l->hosts - l->host);
	for (int kept = 1 << weft_floor_log2(l->hosts - 1); kept; kept /= 2) {
		int count = WEFT_MIN(kept, l->hosts - kept);

		add_send(&l->rail, WEFT_SCRATCH, kept, count, rank_at(&l->rail, l->host + kept));
		weft_plan_add_step(plan, 0, count, kept == 1);
		weft_plan_add_source(plan, WEFT_SCRATCH, 0);
		weft_plan_add_source(plan, WEFT_PEER, rank_at(&l->rail, l->host - kept));
		weft_plan_add_destination(plan, kept == 1 ? WEFT_OUTPUT : WEFT_SCRATCH, 0);
	}
}

/* In a tree, each local position owns the chunk of that number. */
static const struct ranges one_chunk_each = { 0, 1, 1 };

/* At the top of the tree, the last step still needs its destinations. */
static void add_way_up(const struct levels *l, struct tree_links links)
{
	struct weft_plan *plan = l->rail.plan;

	send_to_owners(l, one_chunk_each);
	weft_plan_add_step(plan, l->own, 1, links.parent == NONE);
	weft_plan_add_source(plan, WEFT_PEER, links.left);
	weft_plan_add_source(plan, WEFT_PEER, links.right);
	add_local_contributions(l, l->own);
	weft_plan_add_destination(plan, WEFT_PEER, links.parent);
}

/* At the top of the tree, the newest step has the sources. The root of a broadcast gets nothing. */
static void add_way_down(const struct levels *l, struct tree_links links, int root)
{
	struct weft_plan *plan = l->rail.plan;

	if (links.parent != NONE) {
		weft_plan_add_step(plan, l->own, 1, false);
		weft_plan_add_source(plan, WEFT_PEER, links.parent);
	}
	weft_plan_add_destination(plan, WEFT_OUTPUT, l->own);
	weft_plan_add_destination(plan, WEFT_PEER, links.left);
	weft_plan_add_destination(plan, WEFT_PEER, links.right);
	add_local_destinations(l, root);
	if (l->rail.rank != root)
		receive_from_owners(l, one_chunk_each);
}

static void add_broadcast(const struct levels *l, struct tree_links links)
{
	const struct builder *b = &l->rail;

	for (int i = 1; b->rank == b->root && i < l->per_host; i++) {
		weft_plan_add_step(b->plan, local_peer(l, i), 1, false);
		weft_plan_add_source(b->plan, WEFT_INPUT, local_peer(l, i));
		weft_plan_add_destination(b->plan, WEFT_OUTPUT, local_peer(l, i));
		weft_plan_add_destination(b->plan, WEFT_PEER, l->local[local_peer(l, i)]);
	}
	if (links.parent == NONE) {
		weft_plan_add_step(b->plan, l->own, 1, false);
		add_contribution(b, b->root, l->own);
	}
	add_way_down(l, links, b->root);
}

static void add_reduce(const struct levels *l, struct tree_links links)
{
	const struct builder *b = &l->rail;

	add_way_up(l, links);
	if (b->rank == b->root) {
		weft_plan_add_destination(b->plan, WEFT_OUTPUT, l->own);
		receive_from_owners(l, one_chunk_each);
	} else if (links.parent == NONE) {
		weft_plan_add_destination(b->plan, WEFT_PEER, b->root);
	}
}

/* Each rail has the same two trees of hosts, which take the slices in turn. */
static void build_trees(const struct levels *l)
{
	struct weft_plan *plan = l->rail.plan;
	bool is_all_reduce = plan->collective == WEFT_ALL_REDUCE;

	plan->chunks = l->per_host;
	for (int tree = 0; tree < (is_all_reduce && l->rail.graph->single_tree ? 1 : 2); tree++) {
		struct tree_links links = weft_builder_tree_links(&l->rail, tree);

		weft_plan_add_worker(plan, tree, tree);
		if (is_all_reduce) {
			add_way_up(l, links);
			add_way_down(l, links, NONE);
		} else if (plan->collective == WEFT_BROADCAST) {
			add_broadcast(l, links);
		} else {
			add_reduce(l, links);
		}
	}
}

/* Each rail has a chain of the hosts, from the root's on. */
static void build_chains(const struct levels *l)
{
	const struct builder *b = &l->rail;
	int place = (l->host - position_of(b, b->root) + l->hosts) % l->hosts;
	struct tree_links links = { place ? rank_at(b, l->host - 1) : NONE, NONE,
				    place + 1 < l->hosts ? rank_at(b, l->host + 1) : NONE };

	b->plan->chunks = l->per_host;
	weft_plan_add_worker(b->plan, 0, 0);
	if (b->plan->collective == WEFT_BROADCAST)
		add_broadcast(l, links);
	else
		add_reduce(l, links);
}

static void build_recursive_shares(const struct levels *l)
{
	struct weft_plan *plan = l->rail.plan;

	plan->chunks = l->hosts * l->per_host;
	plan->max_step_chunks = l->hosts;
	plan->chunk_stride = l->rail.graph->rail_stride;
	if (plan->collective == WEFT_ALL_GATHER)
		build_doubling_all_gather(l);
	else
		build_halving_reduce_scatter(l);
}

void weft_builder_build_two_levels(const struct builder *b)
{
	const struct weft_graph *graph = b->graph;
	int position = b->position[b->rank], own = position % graph->per_host;
	struct levels l = { .rail = *b,
			    .local = b->order + (position - own),
			    .per_host = graph->per_host,
			    .own = own,
			    .hosts = graph->hosts,
			    .host = position / graph->per_host };

	l.rail.ranks = graph->hosts;
	l.rail.order += own;
	l.rail.stride = graph->per_host;
	if (b->plan->algorithm == WEFT_TREE)
		build_trees(&l);
	else if (weft_collective_has_root(b->plan->collective))
		build_chains(&l);
	else if (b->plan->algorithm == WEFT_TWO_LEVEL && graph->on_gpu)
		build_overlapped_rings(&l);
	else if (b->plan->collective == WEFT_ALL_REDUCE)
		build_all_reduce_in_phases(&l);
	else
		build_recursive_shares(&l);
}

bool weft_has_two_levels(enum weft_algorithm algorithm, enum weft_collective collective,
			 const struct weft_graph *graph)
{
	bool is_all_reduce = collective == WEFT_ALL_REDUCE, has_peers = graph->per_host > 1;
	bool gathers = collective == WEFT_ALL_GATHER, scatters = collective == WEFT_REDUCE_SCATTER;
	bool is_one_way = weft_collective_is_one_way(collective);

	if (graph->hosts < 2)
		return false;
	if (algorithm == WEFT_TWO_LEVEL)
		return has_peers &&
		       (is_all_reduce || (graph->on_gpu && (gathers || scatters || is_one_way)));
	if (!graph->on_gpu || graph->hosts > WEFT_MAX_RAIL_HOSTS)
		return false;
	if (algorithm == WEFT_TREE)
		return has_peers && !weft_count_is_per_rank(collective);
	if (algorithm != WEFT_HALVING && algorithm != WEFT_DOUBLING)
		return false;
	if (is_all_reduce)
		return has_peers;
	return graph->rail_stride && (algorithm == WEFT_DOUBLING ? gathers : scatters);
}
