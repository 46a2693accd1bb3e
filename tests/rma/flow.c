#include "tests/rma/flow.h"

#define COUNT_BITS 21
#define MAX_ROUNDS ((UINT64_C(1) << COUNT_BITS) - 1)

static uint64_t unit_of(int origin)
{
	return UINT64_C(1) << COUNT_BITS * (origin - 1);
}

static uint64_t seed_of(int origin, uint64_t round)
{
	return round * MAX_RANKS + (uint64_t)origin;
}

/* Half the rounds are short enough to be sent inline or eagerly. */
static size_t len_of(const struct flow *flow, int origin, uint64_t round)
{
	uint64_t state = seed_of(origin, round);
	const size_t limits[] = { 100, 5000, flow->slot_bytes, flow->slot_bytes };

	return 1 +
	       random_below(&state, WEFT_MIN(limits[random_below(&state, 4)], flow->slot_bytes));
}

/* A rank's data is a row of parts. An origin puts from its part 0, and gets into its part 1. */
static size_t offset_of(const struct flow *flow, int part, uint64_t round)
{
	return ((size_t)part * FLOW_SLOTS + round % FLOW_SLOTS) * flow->slot_bytes;
}

void flow_start(struct flow *flow, struct group *group)
{
	*flow = (struct flow){ .group = group,
			       .slot_bytes = group->ranks[TARGET].data.len / FLOW_BYTES(1) };
	MUST(!signal_at(&group->ranks[TARGET], 0));
}

static void add_op(struct flow_round *round, struct rank *rank, struct rma_op op)
{
	op.context = rank->number;
	round->ops[round->open] = op;
	round->requests[round->open++] = post(rank, op);
}

static void post_round(struct flow *flow, struct rank *rank, struct flow_round *round)
{
	uint64_t number = round->number, seed = seed_of(rank->number, number);
	size_t len = len_of(flow, rank->number, number), puts = 1 + number % FLOW_PUTS;
	size_t src = offset_of(flow, 0, number), dst = offset_of(flow, rank->number - 1, number);

	pattern_fill(rank->data.view + src, len, seed);
	for (size_t i = 0; i < puts; i++) {
		size_t from = len * i / puts, to = len * (i + 1) / puts;
		struct rma_op put = put_op(rank, TARGET, src + from, dst + from, to - from);

		put.aggregate = i + 1 < puts;
		add_op(round, rank,
		       put.aggregate ? put : with_signal(rank, put, 0, unit_of(rank->number)));
	}
	if (number % 5 == 0)
		add_op(round, rank, get_op(rank, TARGET, dst, offset_of(flow, 1, number), len));
}

static void test_round(struct rank *rank, struct flow_round *round)
{
	for (int i = 0; i <= FLOW_PUTS; i++) {
		const struct rma_op *op = &round->ops[i];

		if (!round->requests[i] || !request_is_done(rank, round->requests[i]))
			continue;
		round->requests[i] = NULL;
		round->open--;
		if (op->is_get)
			MUST(pattern_holds(rank->data.view + op->dst_offset, op->len,
					   seed_of(rank->number, round->number)));
		else
			memset(rank->data.view + op->src_offset, 0xdd, op->len);
	}
}

void flow_push(struct flow *flow, int origin)
{
	struct flow_origin *state = &flow->origins[origin];
	struct rank *rank = &flow->group->ranks[origin];

	for (int i = 0; i < FLOW_SLOTS; i++)
		test_round(rank, &state->slots[i]);
	while (!flow->is_ending && state->posted < WEFT_MIN(state->seen + FLOW_SLOTS, MAX_ROUNDS)) {
		struct flow_round *round = &state->slots[state->posted % FLOW_SLOTS];

		if (round->open)
			break;
		round->number = state->posted++;
		post_round(flow, rank, round);
	}
}

void flow_read(struct flow *flow)
{
	const struct rank *target = &flow->group->ranks[TARGET];
	uint64_t word = signal_at(target, 0);

	for (int origin = ORIGIN; origin < flow->group->size; origin++) {
		struct flow_origin *state = &flow->origins[origin];
		uint64_t count = word / unit_of(origin) & MAX_ROUNDS;

		MUST(count >= state->seen && count <= state->posted);
		/* The newest round is the likeliest to have overtaken its data. */
		for (uint64_t round = count; round-- > state->seen;) {
			size_t len = len_of(flow, origin, round);

			MUST(pattern_holds(target->data.view + offset_of(flow, origin - 1, round),
					   len, seed_of(origin, round)));
			flow->bytes_seen += len;
			note_request_done();
		}
		state->seen = count;
	}
}

void flow_step(struct flow *flow)
{
	for (int origin = ORIGIN; origin < flow->group->size; origin++) {
		flow_push(flow, origin);
		flow_read(flow);
	}
	group_progress(flow->group);
	flow_read(flow);
}

void flow_move(struct flow *flow, uint64_t bytes)
{
	uint64_t goal = flow->bytes_seen + bytes;

	FLOW_UNTIL(flow, flow->bytes_seen >= goal);
}

void flow_move_on(struct flow *flow, const char *where)
{
	uint64_t goal = lanes_on(SELF, SENDERS, where).bytes + FLOW_SLOTS * flow->slot_bytes;

	UNTIL(lanes_on(SELF, SENDERS, where).bytes >= goal)
		flow_move(flow, flow->slot_bytes);
}

void flow_end(struct flow *flow)
{
	uint64_t sum = 0;

	flow->is_ending = true;
	for (int origin = ORIGIN; origin < flow->group->size; origin++) {
		const struct flow_origin *state = &flow->origins[origin];

		for (int i = 0; i < FLOW_SLOTS; i++)
			FLOW_UNTIL(flow, !state->slots[i].open);
		fence(&flow->group->ranks[origin], TARGET);
		MUST(state->posted);
		sum += state->posted * unit_of(origin);
	}
	flow_read(flow);
	MUST(signal_at(&flow->group->ranks[TARGET], 0) == sum);
	for (int i = 0; i < flow->group->size; i++)
		MUST(rma_last_error(flow->group->rma, flow->group->ranks[i].block) == 0);
}
