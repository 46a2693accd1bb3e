/* What the files that write the built-in algorithms share. */
#ifndef WEFT_COLLECTIVES_PLANS_BUILDER_H
#define WEFT_COLLECTIVES_PLANS_BUILDER_H

#include "collectives/plans/plan.h"

#define NONE (-1) /* as a rank or a chunk, it leaves the operand out */

/* The ranks that take part: all, in the graph's order or a route's, or else one of each host. */
struct builder {
	struct weft_plan *plan;
	const struct weft_graph *graph;
	int rank, ranks, root;
	const int *order, *position;
	int stride; /* in `order`, from one rank that takes part to the next */
};

/* The rank at a position among those that take part. The position wraps round in both directions.
 */
static inline int rank_at(const struct builder *b, int position)
{
	int index = (position % b->ranks + b->ranks) % b->ranks * b->stride;

	return b->order[index];
}

static inline int position_of(const struct builder *b, int rank)
{
	return b->position[rank] / b->stride;
}

static inline void add_send(const struct builder *b, int buffer, int chunk, int count, int to)
{
	weft_plan_add_step(b->plan, chunk, count, false);
	weft_plan_add_source(b->plan, buffer, chunk);
	weft_plan_add_destination(b->plan, WEFT_PEER, to);
}

static inline void add_receive(const struct builder *b, int chunk, int count, int from)
{
	weft_plan_add_step(b->plan, chunk, count, false);
	weft_plan_add_source(b->plan, WEFT_PEER, from);
	weft_plan_add_destination(b->plan, WEFT_OUTPUT, chunk);
}

/* Add a source that is `rank`'s contribution: a message, or this rank's own chunk of input. */
static inline void add_contribution(const struct builder *b, int rank, int chunk)
{
	if (rank == b->rank)
		weft_plan_add_source(b->plan, WEFT_INPUT, chunk);
	else
		weft_plan_add_source(b->plan, WEFT_PEER, rank);
}

/* The neighbours of a node or a rank in a tree. Any of them may be NONE. */
struct tree_links {
	int parent, left, right;
};

/* algorithms.c */

/*
 * The rank's links in tree 0 or 1. Tree 1 has the leaves of tree 0 as its inner nodes, because it
 * is shifted by one position. The root of a broadcast or a reduce stays where it is.
 */
struct tree_links weft_builder_tree_links(const struct builder *b, int tree);
/* How many chunks the plan's recursive all-reduce needs. */
int weft_builder_recursive_chunks(const struct builder *b);
/* Add that all-reduce, of the chunks from `first` on, out of `buffer` into the output. */
void weft_builder_add_recursive_all_reduce(const struct builder *b, int first, int buffer);
/*
 * Add a recursive all-gather in the output. The member with the number `own` has the chunk
 * first + own * chunk_stride, and is the rank with that number too.
 */
void weft_builder_add_doubling_all_gather(const struct builder *b, int first, int own);

/* small_shares.c: the scatter and the all-to-all of the Doubling algorithm. */
void weft_builder_build_binomial_scatter(const struct builder *b);
void weft_builder_build_bruck(const struct builder *b);

/* two_levels.c: for an algorithm that weft_has_two_levels(). */
void weft_builder_build_two_levels(const struct builder *b);

#endif
