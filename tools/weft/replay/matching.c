/*
 * Matching the calls of different ranks that belong together, and dropping those that lack a
 * partner or disagree with it.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "reduce/reduce.h"
#include "tools/weft/replay/script.h"

/* Sequences of calls. All ranks that take part in a sequence go through it in the same order. */
enum {
	CREATION,
	COLLECTIVES,
	SPLITS,
	EXCHANGES, /* the v-collectives, which also count as messages */
	MESSAGES,  /* plus sender << 32 | receiver, since each pair has a sequence of its own */
};

/* This is added to a receiver's rank, so that a message to oneself has two ends. */
#define RECEIVER (1 << 30)

/* Until form_matches() replaces it, the number only keeps the recorded order. */
static void add_participant(struct replay_script *script, struct replay_step *step,
			    const struct replay_member *member, struct replay_participant model)
{
	model.id = member->id;
	model.number = script->participant_count;
	model.rank += member->rank;
	model.step = step;
	if (script->participants)
		script->participants[script->participant_count] = model;
	script->participant_count++;
}

static void add_message_end(struct replay_script *script, struct replay_step *step, bool receives,
			    int64_t peer, uint64_t count)
{
	uint64_t own = (uint64_t)step->member->rank, other = (uint64_t)peer;
	uint64_t ends = receives ? other << 32 | own : own << 32 | other;

	add_participant(script, step, step->member,
			(struct replay_participant){ .sequence = MESSAGES + ends,
						     .rank = receives ? RECEIVER : 0,
						     .count = count });
}

static void add_step_participants(struct replay_script *script, struct replay_step *step)
{
	const size_t *recv_counts, *send_counts;
	struct weft_record call;

	weft_record_decode(step->hdr, &call);
	if (step->child)
		add_participant(script, step, step->child,
				(struct replay_participant){ .sequence = CREATION });
	if (!step->member)
		return;
	if (step->kind == WEFT_RECORD_SPLIT)
		add_participant(script, step, step->member,
				(struct replay_participant){ .sequence = SPLITS });
	if (replay_is_p2p(step->kind))
		add_message_end(script, step, step->kind == WEFT_RECORD_RECV, call.peer,
				(uint64_t)call.count);
	else if (call.count) /* an empty collective waits for nobody */
		add_participant(script, step, step->member,
				(struct replay_participant){ .sequence = COLLECTIVES,
							     .count = (uint64_t)call.count });
	if (!replay_moves_data(step->kind) || !call.items)
		return;
	add_participant(script, step, step->member,
			(struct replay_participant){ .sequence = EXCHANGES });
	recv_counts = call.lists[0];
	send_counts = call.lists[2];
	for (int peer = 0; peer < call.items; peer++) {
		add_message_end(script, step, true, peer, recv_counts[peer]);
		add_message_end(script, step, false, peer,
				send_counts ? send_counts[peer] : recv_counts[step->member->rank]);
	}
}

/* Before the array of participants is allocated, this only counts them. */
static void add_all_participants(struct replay_script *script)
{
	script->participant_count = 0;
	for (size_t i = 0; i < script->batch_count; i++)
		for (struct replay_step *step = script->batches[i].first; step; step = step->next)
			add_step_participants(script, step);
}

static int by_sequence(const struct replay_participant *a, const struct replay_participant *b)
{
	return a->id != b->id ? REPLAY_COMPARE(a->id, b->id)
			      : REPLAY_COMPARE(a->sequence, b->sequence);
}

static int by_rank(const void *left, const void *right)
{
	const struct replay_participant *a = left, *b = right;
	int order = by_sequence(a, b);

	if (order)
		return order;
	return a->rank != b->rank ? a->rank - b->rank : REPLAY_COMPARE(a->number, b->number);
}

static int by_match(const void *left, const void *right)
{
	const struct replay_participant *a = left, *b = right;
	int order = by_sequence(a, b);

	if (order)
		return order;
	return a->number != b->number ? REPLAY_COMPARE(a->number, b->number) : a->rank - b->rank;
}

/* Each rank's nth participant in a sequence matches the nth of the other ranks. */
static void form_matches(struct replay_participant *all, size_t count)
{
	qsort(all, count, sizeof(*all), by_rank);
	for (size_t i = 0; i < count; i++) {
		bool same_rank = i > 0 && !by_sequence(&all[i - 1], &all[i]) &&
				 all[i - 1].rank == all[i].rank;

		all[i].number = same_rank ? all[i - 1].number + 1 : 1;
	}
	qsort(all, count, sizeof(*all), by_match);
	for (size_t i = 0; i < count; i++) {
		struct replay_participant *own = &all[i];
		bool same_match =
			i > 0 && !by_sequence(&all[i - 1], own) && all[i - 1].number == own->number;

		own->match = same_match ? all[i - 1].match : own;
		own->match->size++;
		own->next = own->step->batch->participants;
		own->step->batch->participants = own;
	}
}

static void mark_dropped(struct replay_batch **stack, struct replay_batch *batch)
{
	if (batch->dropped)
		return;
	batch->dropped = true;
	batch->next_dropped = *stack;
	*stack = batch;
}

void replay_drop(struct replay_batch *batch)
{
	struct replay_batch *stack = NULL;

	mark_dropped(&stack, batch);
	while (stack) {
		batch = stack;
		stack = batch->next_dropped;
		/* Each match is emptied, so that it is visited only once. */
		for (struct replay_participant *own = batch->participants; own; own = own->next) {
			for (struct replay_participant *match = own->match; match->size;
			     match->size--)
				mark_dropped(&stack, match[match->size - 1].step->batch);
		}
		for (struct replay_step *step = batch->first; step; step = step->next)
			for (struct replay_step *use = step->child ? step->child->uses : NULL; use;
			     use = use->next_use)
				mark_dropped(&stack, use->batch);
	}
}

/* Returns the first rank that is missing from the match, or -1. */
static int find_absent(const struct replay_participant *match)
{
	const struct replay_member *member =
		match->sequence == CREATION ? match->step->child : match->step->member;
	uint64_t ends = match->sequence - MESSAGES;
	int rank = 0;

	if (match->sequence >= MESSAGES) {
		if (match->size == 2)
			return -1;
		return (int)(match->rank >= RECEIVER ? ends >> 32 : ends & UINT32_MAX);
	}
	while ((size_t)rank < match->size && match[rank].rank == rank)
		rank++;
	return rank < member->ranks ? rank : -1;
}

/* As in the library, a call that reduces nothing may have the same bytes under another type. */
static bool agree_on_data(const struct replay_participant *a, const struct replay_participant *b)
{
	if (weft_record_layouts[a->step->kind].fields & WEFT_FIELD(op))
		return a->count == b->count && a->step->type == b->step->type;
	return a->count * weft_type_size(a->step->type) == b->count * weft_type_size(b->step->type);
}

static bool agree(const struct replay_participant *a, const struct replay_participant *b)
{
	struct weft_record x, y;

	if (!agree_on_data(a, b))
		return false;
	/* A message to oneself needs both its ends in one group. */
	if (a->sequence >= MESSAGES)
		return a->step->member != b->step->member || a->step->batch == b->step->batch;
	weft_record_decode(a->step->hdr, &x);
	weft_record_decode(b->step->hdr, &y);
	return a->step->kind == b->step->kind && x.root == y.root &&
	       WEFT_MIN(x.op, ncclNumOps) == WEFT_MIN(y.op, ncclNumOps);
}

static const char *describe(const struct replay_participant *own, char text[REPLAY_TEXT])
{
	const struct weft_record_layout *layout = &weft_record_layouts[own->step->kind];
	struct weft_record call;

	weft_record_decode(own->step->hdr, &call);
	snprintf(text, REPLAY_TEXT, "rank %d's %s", own->rank % RECEIVER, layout->name);
	if (own->sequence == COLLECTIVES || own->sequence >= MESSAGES)
		weft_text_append(text, REPLAY_TEXT, " of %" PRIu64 " %s", own->count,
				 weft_type_names[own->step->type]);
	if (layout->fields & WEFT_FIELD(op))
		weft_text_append(text, REPLAY_TEXT, " by %s", replay_op_name(call.op));
	if (layout->fields & WEFT_FIELD(root))
		weft_text_append(text, REPLAY_TEXT, " with root %" PRId64, call.root);
	return text;
}

static const char *path_of(const struct replay_script *script, uint64_t id, int rank)
{
	for (size_t i = 0; i < script->member_count; i++)
		if (script->members[i].id == id && script->members[i].rank == rank)
			return script->members[i].process->path;
	return "cut off or failed in set-up";
}

static void note_failure(struct replay_script *script, const struct replay_participant *match,
			 int absent, const struct replay_participant *other)
{
	static const char *const nouns[] = { "set-up", "collective", "split", "v-collective",
					     "message" };
	char where[100], own[REPLAY_TEXT], theirs[REPLAY_TEXT];

	snprintf(where, sizeof(where), "%s %" PRIu64 " of communicator 0x%" PRIx64,
		 nouns[WEFT_MIN(match->sequence, MESSAGES)], match->number, match->id);
	if (absent >= 0)
		replay_note(script, "rank %d (%s) does not get as far as %s, %s", absent,
			    path_of(script, match->id, absent), where, describe(match, own));
	else
		replay_note(script, "%s does not fit %s, in %s", describe(match, own),
			    describe(other, theirs), where);
}

/* Ranks may differ in size, type, placement and bias, but a call is one row of the report. */
static void unify_steps(struct replay_participant *match)
{
	for (size_t i = 1; i < match->size; i++) {
		match->step->bytes = WEFT_MAX(match->step->bytes, match[i].step->bytes);
		match->step->in_place |= match[i].step->in_place;
		match->step->biased |= match[i].step->biased;
	}
	for (size_t i = 1; i < match->size; i++) {
		match[i].step->bytes = match->step->bytes;
		match[i].step->type = match->step->type;
		match[i].step->in_place = match->step->in_place;
		match[i].step->biased = match->step->biased;
	}
}

/* Only a communicator's first failed match gets a note, since its later failures follow from it. */
void replay_match_calls(struct replay_script *script)
{
	const struct replay_participant *explained = NULL;

	add_all_participants(script);
	script->participants =
		replay_allocate(script->participant_count, sizeof(*script->participants));
	add_all_participants(script);
	form_matches(script->participants, script->participant_count);
	for (struct replay_participant *own = script->participants;
	     own < script->participants + script->participant_count; own++) {
		const struct replay_participant *other = own + 1, *end = own + own->size;
		int absent;

		if (!own->size)
			continue;
		while (other < end && agree(own, other))
			other++;
		absent = find_absent(own);
		if (absent < 0 && other == end) {
			if (own->sequence == COLLECTIVES || own->sequence == EXCHANGES)
				unify_steps(own);
			continue;
		}
		if (!explained || explained->id != own->id) {
			explained = own;
			note_failure(script, own, other < end ? -1 : absent, other);
		}
		replay_drop(own->step->batch);
	}
}
