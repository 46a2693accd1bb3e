/*
 * Traffic from every other rank of a group to its target, which checks itself.
 *
 * In each round an origin fills a slot at the target with up to three puts, the last of which
 * signals, and sometimes gets the slot back. All origins add to one word, each in bits of its own.
 * The reader checks a slot the moment that it sees the round's signal. A source is overwritten the
 * moment that its put is done.
 */
#ifndef WEFT_TESTS_RMA_FLOW_H
#define WEFT_TESTS_RMA_FLOW_H

#include "tests/rma/group.h"

#define FLOW_SLOTS 8
#define FLOW_PUTS 3
/* The data that each rank needs for slots of this size. */
#define FLOW_BYTES(slot_bytes) ((size_t)(MAX_RANKS - 1) * FLOW_SLOTS * (slot_bytes))

/* Keep the flow moving until the condition holds. */
#define FLOW_UNTIL(flow, condition)                                                                \
	UNTIL(condition)                                                                           \
	flow_step(flow)

struct flow_round {
	uint64_t number;
	struct rma_op ops[FLOW_PUTS + 1];
	void *requests[FLOW_PUTS + 1];
	int open;
};

struct flow_origin {
	struct flow_round slots[FLOW_SLOTS];
	_Atomic uint64_t posted, seen; /* counts of rounds */
};

struct flow {
	struct group *group;
	size_t slot_bytes;
	bool is_ending;
	uint64_t bytes_seen;
	struct flow_origin origins[MAX_RANKS]; /* by rank */
};

/* The slots fill the ranks' data, and the word is the first of their signals, which must be 0. */
void flow_start(struct flow *flow, struct group *group);
/* Test an origin's requests, and post the rounds that have room. Each origin may have a thread. */
void flow_push(struct flow *flow, int origin);
/* Read the word, and check the rounds that it announces. This makes no call. */
void flow_read(struct flow *flow);
/* Push for every origin, make progress and read. */
void flow_step(struct flow *flow);
/* Step until this many more bytes have been seen. */
void flow_move(struct flow *flow, uint64_t bytes);
/* Step until several more slots' worth has left by a transport or a rail, as for lanes_on(). */
void flow_move_on(struct flow *flow, const char *where);
/* Finish the open rounds, and check that the word has counted each of them exactly once. */
void flow_end(struct flow *flow);

#endif
