/* Which calls of different ranks belong together, and what becomes of those that lack a partner. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "reduce/reduce.h"
#include "tools/weft/replay/script.h"

/* Each is a sequence that a communicator's ranks go through alike. */
enum {
	MAKING,
	COLLECTIVES,
	SPLITS,
	EXCHANGES, /* the v-collectives, which are also messages */
	MESSAGES,  /* and one more for each sender and receiver */
};

#define RECEIVER (1 << 30) /* added to a rank, so that a message to oneself has two ends */

static void tie(struct replay_script *script, struct replay_step *step,
		const struct replay_member *member, struct replay_tie model)
{
	model.id = member->id;
	model.number = script->tie_count;
	model.rank += member->rank;
	model.step = step;
	if (script->ties)
		script->ties[script->tie_count] = model;
	script->tie_count++;
}

static void tie_message(struct replay_script *script, struct replay_step *step, bool receives,
			int64_t peer, uint64_t count)
{
	uint64_t own = (uint64_t)step->member->rank, other = (uint64_t)peer;
	uint64_t ends = receives ? other << 32 | own : own << 32 | other;

	tie(script, step, step->member,
	    (struct replay_tie){
		    .channel = MESSAGES + ends, .rank = receives ? RECEIVER : 0, .count = count });
}

static void tie_step(struct replay_script *script, struct replay_step *step)
{
	const size_t *recv_counts, *send_counts;
	struct weft_record call;

	weft_record_decode(step->head, &call);
	if (step->child)
		tie(script, step, step->child, (struct replay_tie){ .channel = MAKING });
	if (!step->member)
		return;
	if (step->kind == WEFT_RECORD_SPLIT)
		tie(script, step, step->member, (struct replay_tie){ .channel = SPLITS });
	if (replay_is_message(step->kind))
		tie_message(script, step, step->kind == WEFT_RECORD_RECV, call.peer,
			    (uint64_t)call.count);
	else if (call.count) /* an empty collective waits for nobody */
		tie(script, step, step->member,
		    (struct replay_tie){ .channel = COLLECTIVES, .count = (uint64_t)call.count });
	if (!replay_moves_data(step->kind) || !call.items)
		return;
	tie(script, step, step->member, (struct replay_tie){ .channel = EXCHANGES });
	recv_counts = call.lists[0];
	send_counts = call.lists[2];
	for (int peer = 0; peer < call.items; peer++) {
		tie_message(script, step, true, peer, recv_counts[peer]);
		tie_message(script, step, false, peer,
			    send_counts ? send_counts[peer] : recv_counts[step->member->rank]);
	}
}

/* Without room for them, it only counts. */
static void tie_all(struct replay_script *script)
{
	script->tie_count = 0;
	for (size_t i = 0; i < script->batch_count; i++)
		for (struct replay_step *step = script->batches[i].first; step; step = step->next)
			tie_step(script, step);
}

static int by_channel(const struct replay_tie *a, const struct replay_tie *b)
{
	return a->id != b->id ? REPLAY_ORDER(a->id, b->id) : REPLAY_ORDER(a->channel, b->channel);
}

static int by_rank(const void *left, const void *right)
{
	const struct replay_tie *a = left, *b = right;
	int order = by_channel(a, b);

	return order                ? order
	       : a->rank != b->rank ? a->rank - b->rank
				    : REPLAY_ORDER(a->number, b->number);
}

static int by_meeting(const void *left, const void *right)
{
	const struct replay_tie *a = left, *b = right;
	int order = by_channel(a, b);

	return order                    ? order
	       : a->number != b->number ? REPLAY_ORDER(a->number, b->number)
					: a->rank - b->rank;
}

/* Each rank's nth tie in a channel meets the others' nth. */
static void gather(struct replay_tie *ties, size_t count)
{
	qsort(ties, count, sizeof(*ties), by_rank);
	for (struct replay_tie *own = ties; own < ties + count; own++)
		own->number = own > ties && !by_channel(own - 1, own) && own[-1].rank == own->rank
				      ? own[-1].number + 1
				      : 1;
	qsort(ties, count, sizeof(*ties), by_meeting);
	for (struct replay_tie *own = ties; own < ties + count; own++) {
		own->meeting =
			own > ties && !by_channel(own - 1, own) && own[-1].number == own->number
				? own[-1].meeting
				: own;
		own->meeting->size++;
		own->next = own->step->batch->ties;
		own->step->batch->ties = own;
	}
}

static void push(struct replay_batch **stack, struct replay_batch *batch)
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

	for (push(&stack, batch); (batch = stack);) {
		stack = batch->next_dropped;
		/* A meeting is emptied, so that it is gone through once. */
		for (struct replay_tie *own = batch->ties; own; own = own->next)
			while (own->meeting->size)
				push(&stack, own->meeting[--own->meeting->size].step->batch);
		for (struct replay_step *step = batch->first; step; step = step->next)
			for (struct replay_step *use = step->child ? step->child->uses : NULL; use;
			     use = use->next_use)
				push(&stack, use->batch);
	}
}

/* Returns the first rank that is not at the meeting, or -1. */
static int find_absent(const struct replay_tie *meeting)
{
	const struct replay_step *step = meeting->step;
	uint64_t ends = meeting->channel - MESSAGES;
	int rank = 0;

	if (meeting->channel >= MESSAGES)
		return meeting->size == 2
			       ? -1
			       : (int)(meeting->rank >= RECEIVER ? ends >> 32 : ends & UINT32_MAX);
	while ((size_t)rank < meeting->size && meeting[rank].rank == rank)
		rank++;
	return rank < (meeting->channel == MAKING ? step->child : step->member)->ranks ? rank : -1;
}

static bool agree(const struct replay_tie *a, const struct replay_tie *b)
{
	struct weft_record x, y;

	if (a->count != b->count || a->step->type != b->step->type)
		return false;
	if (a->channel >= MESSAGES)
		return a->step->member != b->step->member || a->step->batch == b->step->batch;
	weft_record_decode(a->step->head, &x);
	weft_record_decode(b->step->head, &y);
	return a->step->kind == b->step->kind && x.root == y.root &&
	       WEFT_MIN(x.op, ncclNumOps) == WEFT_MIN(y.op, ncclNumOps);
}

static const char *describe(const struct replay_tie *own, char text[REPLAY_TEXT])
{
	const struct weft_record_layout *form = &weft_record_layouts[own->step->kind];
	struct weft_record call;

	weft_record_decode(own->step->head, &call);
	snprintf(text, REPLAY_TEXT, "rank %d's %s", own->rank % RECEIVER, form->name);
	if (own->channel == COLLECTIVES || own->channel >= MESSAGES)
		weft_text_append(text, REPLAY_TEXT, " of %" PRIu64 " %s", own->count,
				 weft_type_names[own->step->type]);
	if (form->fields & WEFT_FIELD(op))
		weft_text_append(text, REPLAY_TEXT, " by %s", replay_op_name(call.op));
	if (form->fields & WEFT_FIELD(root))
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

static void explain(struct replay_script *script, const struct replay_tie *meeting, int absent,
		    const struct replay_tie *other)
{
	static const char *const nouns[] = { "set-up", "collective", "split", "v-collective",
					     "message" };
	char where[100], own[REPLAY_TEXT], theirs[REPLAY_TEXT];

	snprintf(where, sizeof(where), "%s %" PRIu64 " of communicator 0x%" PRIx64,
		 nouns[WEFT_MIN(meeting->channel, MESSAGES)], meeting->number, meeting->id);
	if (absent >= 0)
		replay_note(script, "rank %d (%s) does not get as far as %s, %s", absent,
			    path_of(script, meeting->id, absent), where, describe(meeting, own));
	else
		replay_note(script, "%s does not fit %s, in %s", describe(meeting, own),
			    describe(other, theirs), where);
}

/* Ranks may differ in these, and yet the call is one row of the report. */
static void unify(struct replay_tie *meeting)
{
	for (size_t i = 1; i < meeting->size; i++) {
		meeting->step->bytes = WEFT_MAX(meeting->step->bytes, meeting[i].step->bytes);
		meeting->step->in_place |= meeting[i].step->in_place;
		meeting->step->biased |= meeting[i].step->biased;
	}
	for (size_t i = 1; i < meeting->size; i++) {
		meeting[i].step->bytes = meeting->step->bytes;
		meeting[i].step->in_place = meeting->step->in_place;
		meeting[i].step->biased = meeting->step->biased;
	}
}

/* Of a communicator's meetings that fail, the first is explained: the rest follow from it. */
void replay_meet(struct replay_script *script)
{
	const struct replay_tie *explained = NULL;

	tie_all(script);
	script->ties = replay_allocate(script->tie_count, sizeof(*script->ties));
	tie_all(script);
	gather(script->ties, script->tie_count);
	for (struct replay_tie *own = script->ties; own < script->ties + script->tie_count; own++) {
		const struct replay_tie *other = own + 1, *end = own + own->size;
		int absent;

		if (!own->size)
			continue;
		while (other < end && agree(own, other))
			other++;
		if ((absent = find_absent(own)) < 0 && other == end) {
			if (own->channel == COLLECTIVES || own->channel == EXCHANGES)
				unify(own);
			continue;
		}
		if (!explained || explained->id != own->id)
			explain(script, explained = own, other < end ? -1 : absent, other);
		replay_drop(own->step->batch);
	}
}
