/* What puts, gets, signals and flushes do. */
#include <limits.h>
#include <stdlib.h>

#include "tests/rma/flow.h"

#define GUARD 0x77
#define RECORD_BYTES UINT64_C(40)

/* Check that the region holds the pattern in one range, and GUARD everywhere else. */
static void check_only_range(const struct region *region, size_t offset, size_t len, uint64_t seed)
{
	MUST(all_bytes_are(region->view, offset, GUARD));
	MUST(pattern_holds(region->view + offset, len, seed));
	MUST(all_bytes_are(region->view + offset + len, region->len - offset - len, GUARD));
}

static const size_t lens[] = { 0, 1, 8, 61, 4096, 70001, 300000 };

EACH_RMA_VERSION(operations, a_put_writes_its_range_and_no_other_over_the_transport_under_test)
{
	struct group group;
	struct rank *origin = &group.ranks[ORIGIN], *target = &group.ranks[TARGET];
	uint64_t bytes = 0;

	group_open(&group, rma, 2, 320 * KIB);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(lens); bytes += lens[i++]) {
		memset(target->data.view, GUARD, target->data.len);
		pattern_fill(origin->data.view + 3 * i, lens[i], i);
		perform(origin, put_op(origin, TARGET, 3 * i, 1001 * i, lens[i]));
		memset(origin->data.view, 0, origin->data.len);
		fence(origin, TARGET);
		check_only_range(&target->data, 1001 * i, lens[i], i);
	}
	MUST(lanes_on(SELF, NEWEST_RECEIVER, transport_under_test()).bytes >= bytes);
	MUST(counters_of(SELF, NEWEST_RECEIVER).bytes < bytes + 4096);
	group_close(&group);
	MUST(!warning_count());
}

/* NCCL's host RMA promises this. Large puts are striped, and small ones take a quicker way. */
EACH_RMA_VERSION(operations, the_last_of_several_puts_to_the_same_bytes_wins)
{
	const size_t large = 1024 * KIB, small = 64, tail = large - small;
	struct group group;
	struct rank *origin = &group.ranks[ORIGIN], *target = &group.ranks[TARGET];

	group_open(&group, rma, 2, 2 * large);
	for (uint64_t round = 0; round < 8; round++) {
		struct rma_op puts[2] = { put_op(origin, TARGET, 0, 0, large),
					  put_op(origin, TARGET, large + tail, tail, small) };
		size_t last = round % 2;
		void *requests[2];

		pattern_fill(origin->data.view, 2 * large, round);
		requests[0] = post(origin, with_signal(origin, puts[!last], 0, 1));
		requests[1] = post(origin, with_signal(origin, puts[last], 0, 1));
		await_request(origin, requests[0]);
		await_request(origin, requests[1]);
		GROUP_UNTIL(&group, signal_at(target, 0) == 2 * round + 2);
		MUST(!memcmp(target->data.view + tail, origin->data.view + last * large + tail,
			     small));
	}
	group_close(&group);
}

/* The third word shares the first one's template, and so must replace it. */
EACH_RMA_VERSION(operations, a_signal_that_repeats_travels_with_its_put)
{
	static const size_t words[] = { 0, 1, 255 };
	struct group group;
	struct rank *origin = &group.ranks[ORIGIN], *target = &group.ranks[TARGET];
	const uint64_t puts = 10;

	group_open(&group, rma, 2, 4096);
	for (size_t i = 0; i < 2 * WEFT_ARRAY_SIZE(words) * puts; i++) {
		size_t word = words[i / puts % WEFT_ARRAY_SIZE(words)];
		uint64_t old = signal_at(target, word);

		pattern_fill(origin->data.view, 8, i);
		perform(origin, with_signal(origin, put_op(origin, TARGET, 0, 0, 8), word, 1));
		MUST(await_signal(target, word, old) == old + 1);
		MUST(pattern_holds(target->data.view, 8, i));
	}
	/* The records are two BINDs, and a SIGNAL whenever a template is new or replaced. */
	MUST(counters_of(SELF, NEWEST_RECEIVER).bytes == 6 * puts * 8 + (2 + 5) * RECORD_BYTES);
	group_close(&group);
}

EACH_RMA_VERSION(operations, a_get_reads_its_range_and_leaves_a_flush_nothing_to_do)
{
	struct group group;
	struct rank *origin = &group.ranks[ORIGIN], *target = &group.ranks[TARGET];
	uint64_t bytes = 0;
	void *request;

	group_open(&group, rma, 2, 320 * KIB);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(lens); bytes += lens[i++]) {
		memset(origin->data.view, GUARD, origin->data.len);
		pattern_fill(target->data.view + 1001 * i, lens[i], i);
		perform(origin, get_op(origin, TARGET, 1001 * i, 3 * i, lens[i]));
		check_only_range(&origin->data, 3 * i, lens[i], i);
		/* The region is NULL if the block has no signals. */
		MUST(rma_iflush(rma, origin->block, i % 2 ? origin->signals.mhandle : NULL, TARGET,
				&request) == OK &&
		     !request);
	}
	/* The newest connection is the one on which the target answers. */
	MUST(lanes_on(SELF, NEWEST_RECEIVER, transport_under_test()).bytes >= bytes);
	group_close(&group);
	MUST(!warning_count());
}

EACH_RMA_VERSION(operations, a_signal_increments_or_adds_with_or_without_data)
{
	const uint64_t large = UINT64_C(0xfffffffe00000001);
	struct group group;
	struct rank *origin = &group.ranks[ORIGIN], *target = &group.ranks[TARGET];
	struct rma_op op;

	group_open(&group, rma, 2, 4096);
	op = signal_op(origin, TARGET, 3, 1000);
	op.signal_op = SIGNAL_INC;
	perform(origin, op);
	MUST(await_signal(target, 3, 0) == 1);
	perform(origin, signal_op(origin, TARGET, 3, large));
	MUST(await_signal(target, 3, 1) == large + 1);

	memset(target->data.view, GUARD, 4096);
	pattern_fill(origin->data.view + 10, 3000, 1);
	op = with_signal(origin, put_op(origin, TARGET, 10, 20, 3000), 3, 5 - (large + 1));
	op.weak = true;
	perform(origin, op);
	MUST(await_signal(target, 3, large + 1) == 5);
	check_only_range(&target->data, 20, 3000, 1);
	MUST(!signal_at(target, 2) && !signal_at(target, 4) && !signal_at(origin, 3));
	group_close(&group);
}

/* GIN's signals by address lie in an ordinary window, and a kernel may reset them. */
EACH_RMA_VERSION(operations, a_signal_may_lie_in_the_data_and_be_reset_by_its_owner)
{
	struct group group;
	struct rank *origin = &group.ranks[ORIGIN];
	_Atomic uint64_t *word;
	struct rma_op op;

	group_open(&group, rma, 2, 4096);
	word = (_Atomic uint64_t *)(group.ranks[TARGET].data.view + 4088);
	op = signal_op(origin, TARGET, 4088 / 8, 7);
	op.signal = origin->data.mhandle;
	for (int i = 0; i < 2; i++) {
		perform(origin, op);
		GROUP_UNTIL(&group, *word);
		MUST(*word == 7);
		*word = 0;
	}
	group_close(&group);
}

EACH_RMA_VERSION(operations, a_rank_is_its_own_target)
{
	struct group group;

	group_open(&group, rma, 2, 400 * KIB);
	check_round_trip(&group.ranks[ORIGIN], ORIGIN, 8, 1);
	check_round_trip(&group.ranks[ORIGIN], ORIGIN, 200 * KIB, 2);
	MUST(all_bytes_are(group.ranks[TARGET].data.view, 400 * KIB, 0));
	group_close(&group);
}

EACH_RMA_VERSION(operations, each_ranks_region_has_its_own_size)
{
	struct group group;
	struct rank *small = &group.ranks[0], *large = &group.ranks[1];

	group_connect(&group, rma, 2, INT_MIN);
	for (int i = 0; i < 2; i++) {
		group.ranks[i].data = region_open(&group.ranks[i], i ? MIB : 5000, 0);
		group.ranks[i].signals = region_open(&group.ranks[i], SIGNAL_BYTES, STRICT_ORDER);
	}
	check_round_trip(small, large->number, 5000, 1);
	check_round_trip(large, small->number, 5000, 2);
	MUST(result_of_op(large, put_op(large, small->number, 0, 0, 5001)) == INVALID_USAGE);
	group_close(&group);
}

EACH_RMA_VERSION(regions, an_operation_waits_for_a_target_that_registers_late)
{
	struct group group;
	struct rank *origin = &group.ranks[ORIGIN], *target = &group.ranks[TARGET];
	void *put, *get;

	group_connect(&group, rma, 2, INT_MIN);
	for (int i = 0; i < 2; i++)
		group.ranks[i].signals = region_open(&group.ranks[i], SIGNAL_BYTES, STRICT_ORDER);
	fence(origin, TARGET);
	origin->data = region_open(origin, 8192, 0);
	pattern_fill(origin->data.view, 4096, 1);
	put = post(origin, with_signal(origin, put_op(origin, TARGET, 0, 100, 4096), 0, 1));
	get = post(origin, get_op(origin, TARGET, 100, 4096, 4096));
	DURING(10) {
		group_progress(&group);
		MUST(!request_is_done(origin, get) && !signal_at(target, 0));
	}
	target->data = region_open(target, 8192, 0);
	MUST(await_signal(target, 0, 0) == 1 && pattern_holds(target->data.view + 100, 4096, 1));
	await_request(origin, put);
	await_request(origin, get);
	MUST(pattern_holds(origin->data.view + 4096, 4096, 1));
	group_close(&group);
	MUST(!warning_count());
}

#define REGIONS 300

/* A connection has 255 slots for regions, so the second pass needs slots that the first reused. */
EACH_RMA_VERSION(regions, may_outnumber_a_connections_slots)
{
	struct region sources[REGIONS], sinks[REGIONS];
	struct group group;
	struct rank *origin = &group.ranks[ORIGIN], *target = &group.ranks[TARGET];
	void *requests[REGIONS];

	group_open(&group, rma, 2, 4096);
	for (int i = 0; i < REGIONS; i++) {
		sources[i] = region_open(origin, 256, 0);
		sinks[i] = region_open(target, 256, 0);
	}
	for (uint64_t pass = 0; pass < 2; pass++) {
		for (size_t i = 0; i < REGIONS; i++) {
			struct rma_op put = put_op(origin, TARGET, 0, 0, 256);

			put.src = put.dst = sources[i].mhandle;
			pattern_fill(sources[i].view, 256, pass * REGIONS + i);
			requests[i] = post(origin, with_signal(origin, put, 0, 1));
		}
		GROUP_UNTIL(&group, signal_at(target, 0) == (pass + 1) * REGIONS);
		for (size_t i = 0; i < REGIONS; i++) {
			MUST(pattern_holds(sinks[i].view, 256, pass * REGIONS + i));
			await_request(origin, requests[i]);
		}
	}
	for (int i = 0; i < REGIONS; i++) {
		region_close(origin, &sources[i]);
		region_close(target, &sinks[i]);
	}
	group_close(&group);
	MUST(!warning_count());
}

#define OPEN_REQUESTS ((size_t)3600)
#define PIECE ((size_t)24)

/* No call may decline. There are more signals than a ring has records, and as many gets. */
EACH_RMA_VERSION(load, thousands_of_requests_may_be_open_and_be_tested_newest_first)
{
	static void *requests[OPEN_REQUESTS];
	struct group group;
	struct rank *origin = &group.ranks[ORIGIN], *target = &group.ranks[TARGET];

	group_open(&group, rma, 2, OPEN_REQUESTS * PIECE);
	for (size_t i = 0; i < OPEN_REQUESTS; i++) {
		struct rma_op op = put_op(origin, TARGET, i * PIECE, i * PIECE, PIECE);

		op.is_get = i % 3 == 0;
		pattern_fill((op.is_get ? target : origin)->data.view + i * PIECE, PIECE, i);
		requests[i] = post(origin, i % 3 == 2 ? with_signal(origin, op, 0, 1) : op);
	}
	for (size_t i = OPEN_REQUESTS; i--;)
		await_request(origin, requests[i]);
	fence(origin, TARGET);
	MUST(signal_at(target, 0) == OPEN_REQUESTS / 3);
	for (size_t i = 0; i < OPEN_REQUESTS; i++)
		MUST(pattern_holds((i % 3 ? target : origin)->data.view + i * PIECE, PIECE, i));
	group_close(&group);
	MUST(!warning_count());
}

#define SHARE (40 * KIB)

/*
 * As in an all-to-all of experts, every rank is origin and target at once, from its first operation
 * on. Its data has a share of its own, one that each rank puts to, and one for each of its gets.
 */
EACH_RMA_VERSION(load, all_ranks_put_to_and_get_from_all_at_once)
{
	void *requests[MAX_RANKS * MAX_RANKS][2];
	struct group group;

	group_open(&group, rma, MAX_RANKS, (1 + 2 * MAX_RANKS) * SHARE);
	for (size_t i = 0; i < MAX_RANKS; i++)
		pattern_fill(group.ranks[i].data.view, SHARE, i);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(requests); i++) {
		size_t from = i % MAX_RANKS, to = i / MAX_RANKS;
		struct rank *rank = &group.ranks[from];
		struct rma_op put = put_op(rank, (int)to, 0, (1 + from) * SHARE, SHARE);

		requests[i][0] =
			post(rank, get_op(rank, (int)to, 0, (1 + MAX_RANKS + to) * SHARE, SHARE));
		requests[i][1] = post(rank, with_signal(rank, put, 0, 1));
	}
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(requests); i++) {
		struct rank *rank = &group.ranks[i % MAX_RANKS];
		size_t other = i / MAX_RANKS;

		GROUP_UNTIL(&group, signal_at(rank, 0) == MAX_RANKS);
		MUST(pattern_holds(rank->data.view + (1 + other) * SHARE, SHARE, other));
		await_request(rank, requests[i][0]);
		MUST(pattern_holds(rank->data.view + (1 + MAX_RANKS + other) * SHARE, SHARE,
				   other));
		await_request(rank, requests[i][1]);
	}
	group_close(&group);
	MUST(!warning_count());
}

EACH_RMA_VERSION(load, a_signal_that_several_ranks_share_never_overtakes_its_data)
{
	struct group group;
	struct flow flow;

	group_open(&group, rma, MAX_RANKS, FLOW_BYTES(100 * KIB));
	flow_start(&flow, &group);
	flow_move(&flow, 3 * MIB);
	flow_end(&flow);
	group_close(&group);
	MUST(!warning_count());
}
