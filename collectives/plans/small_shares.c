/*
 * The all-to-all and the scatter for small shares between hosts. Shares travel together and by way
 * of other ranks, so a rank sends log2 N messages in place of N - 1.
 */
#include "base/util.h"
#include "collectives/plans/builder.h"

static void begin(const struct builder *b)
{
	b->plan->chunks = b->ranks;
	b->plan->max_step_chunks = b->ranks / 2;
	b->plan->zcopy_safe = b->plan->zcopy_safe_in_place = false;
	weft_plan_add_worker(b->plan, 0, 0);
}

static void add_move(const struct builder *b, int count, int from_kind, int from, int to_kind,
		     int to)
{
	weft_plan_add_step(b->plan, 0, count, false);
	weft_plan_add_source(b->plan, from_kind, from);
	weft_plan_add_destination(b->plan, to_kind, to);
}

/* A rank's scratch has the shares of its subtree, which are those of the ranks from it onward. */
void weft_builder_build_binomial_scatter(const struct builder *b)
{
	int place = (b->rank + b->ranks - b->root) % b->ranks;
	int span = place ? place & -place : 1 << weft_ceil_log2(b->ranks);
	int shares = WEFT_MIN(span, b->ranks - place);

	begin(b);
	b->plan->scratch_chunks = b->ranks;
	if (place)
		add_move(b, shares, WEFT_PEER, (b->rank + b->ranks - span) % b->ranks, WEFT_SCRATCH,
			 0);
	for (int i = 0; !place && i < shares; i++)
		add_move(b, 1, WEFT_INPUT, (b->root + i) % b->ranks, WEFT_SCRATCH, i);
	for (int child = span / 2; child; child /= 2)
		if (child < shares)
			add_send(b, WEFT_SCRATCH, child, WEFT_MIN(child, shares - child),
				 (b->rank + child) % b->ranks);
	add_move(b, 1, WEFT_SCRATCH, 0, WEFT_OUTPUT, 0);
}

/*
 * In Bruck's all-to-all, a share has to go some distance round the ranks, and moves by 2^k ranks in
 * round k if that bit of the distance is set. A rank always holds one share of each distance. Those
 * that move in a round are packed at the start of the scratch, and each round receives into a range
 * of its own there.
 */

/* How many of the distances below `limit` have the bit. */
static int count_with_bit(int limit, int bit)
{
	return limit / (2 * bit) * bit + WEFT_MAX(limit % (2 * bit) - bit, 0);
}

/* Where the round of a bit receives. No round has more shares than half of the ranks. */
static int range_of_round(const struct builder *b, int bit)
{
	return (weft_floor_log2(bit) + 1) * (b->ranks / 2);
}

/* Copy the share of a distance, from where the rounds of the bits below `bit` have left it. */
static void add_copy(const struct builder *b, int distance, int bit, int buffer, int chunk)
{
	int moved = distance & (bit - 1), last_bit = moved ? 1 << weft_floor_log2(moved) : 0;

	if (moved)
		add_move(b, 1, WEFT_SCRATCH,
			 range_of_round(b, last_bit) + count_with_bit(distance, last_bit), buffer,
			 chunk);
	else
		add_move(b, 1, WEFT_INPUT, (b->rank + distance) % b->ranks, buffer, chunk);
}

static void add_round(const struct builder *b, int bit)
{
	int count = 0;

	for (int distance = bit; distance < b->ranks; distance++)
		if (distance & bit)
			add_copy(b, distance, bit, WEFT_SCRATCH, count++);
	add_send(b, WEFT_SCRATCH, 0, count, (b->rank + bit) % b->ranks);
	add_move(b, count, WEFT_PEER, (b->rank + b->ranks - bit) % b->ranks, WEFT_SCRATCH,
		 range_of_round(b, bit));
}

void weft_builder_build_bruck(const struct builder *b)
{
	int bit;

	begin(b);
	for (bit = 1; bit < b->ranks; bit *= 2)
		add_round(b, bit);
	b->plan->scratch_chunks = range_of_round(b, bit);
	for (int distance = 0; distance < b->ranks; distance++)
		add_copy(b, distance, bit, WEFT_OUTPUT, (b->rank + b->ranks - distance) % b->ranks);
}
