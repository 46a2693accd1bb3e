/*
 * On host memory a call waits for its partners, where the recorded one may have returned at once:
 * on a GPU, on a non-blocking communicator, or as a short send. So the replay is first played on
 * paper. Where all threads would wait, each joins its next batch to the round that it is in.
 */
#include "tools/weft/replay/script.h"

#define MOST_ROOM (UINT64_C(1) << 60)

struct replay_batch *replay_kept(struct replay_batch *batch)
{
	while (batch && batch->dropped)
		batch = batch->next;
	return batch;
}

/* A member's batches keep their order, whichever threads they are of. */
static void link_threads(struct replay_script *script)
{
	for (struct replay_batch *batch = script->batches;
	     batch < script->batches + script->batch_count; batch++) {
		for (struct replay_step *step = batch->first; step && !batch->dropped;
		     step = step->next) {
			struct replay_batch *last = step->member ? step->member->last : NULL;

			step->after = last && last->thread != batch->thread ? last : NULL;
			if (step->member)
				step->member->last = batch;
			if (step->child)
				step->child->last = batch;
		}
	}
}

static bool can_begin(const struct replay_batch *batch)
{
	for (const struct replay_step *step = batch->first; step; step = step->next)
		if (step->after && !step->after->done)
			return false;
	return true;
}

/* Ranks must group their collectives alike, so of one member only messages are ever joined. */
static bool can_join(const struct replay_batch *round, const struct replay_batch *batch)
{
	if (batch->first->kind == WEFT_RECORD_DESTROY ||
	    replay_moves_data(batch->first->kind) != replay_moves_data(round->first->kind))
		return false;
	for (const struct replay_step *step = batch->first; step; step = step->next) {
		const struct replay_member *member = step->member;

		if (step->after ||
		    (member && (replay_is_message(step->kind) ? member->last_in_step
							      : member->last) == round))
			return false;
	}
	return true;
}

static void begin(struct replay_thread *thread, struct replay_batch *batch)
{
	batch->round = thread->round;
	thread->tip = batch;
	for (const struct replay_step *step = batch->first; step; step = step->next) {
		if (step->child)
			step->child->last = step->child->last_in_step = thread->round;
		if (step->member)
			step->member->last = thread->round;
		if (step->member && !replay_is_message(step->kind))
			step->member->last_in_step = thread->round;
	}
	for (const struct replay_tie *own = batch->ties; own; own = own->next) {
		thread->waits++;
		if (++own->meeting->arrived == own->meeting->size)
			for (size_t i = 0; i < own->meeting->size; i++)
				own->meeting[i].step->batch->thread->waits--;
	}
}

/* Returns whether the thread has got any further. */
static bool advance(struct replay_thread *thread, bool stuck)
{
	struct replay_batch *next = replay_kept(thread->tip ? thread->tip->next : thread->first);

	if (thread->round && !thread->waits) {
		for (; thread->round != next; thread->round = thread->round->next)
			thread->round->done = true;
		thread->round = NULL;
		return true;
	}
	if (!next || !(thread->round ? stuck && can_join(thread->round, next) : can_begin(next)))
		return false;
	if (!thread->round)
		thread->round = next;
	begin(thread, next);
	return true;
}

static bool advance_all(struct replay_script *script, bool stuck)
{
	bool moved = false;

	for (size_t i = 0; i < script->acting; i++)
		for (size_t j = 0; j < script->processes[i].thread_count; j++)
			moved |= advance(&script->processes[i].threads[j], stuck);
	return moved;
}

static void note_deadlock(struct replay_script *script, const struct replay_process *process)
{
	for (const struct replay_thread *thread = process->threads;
	     thread < process->threads + process->thread_count; thread++)
		if (thread->round)
			replay_note(script,
				    "%s stops at a call of %s whose partners wait in other calls",
				    process->path,
				    weft_record_layouts[thread->round->first->kind].name);
}

/* Give each step of a round a stretch of its member's buffer. */
static void share_out(struct replay_step *step)
{
	struct replay_member *member = step->member;

	if (member->user != step->batch->round)
		member->used = 0;
	member->user = step->batch->round;
	step->send_at += member->used;
	step->recv_at += member->used;
	step->bias_at += member->used;
	member->used = WEFT_MIN(member->used + step->room, MOST_ROOM);
	member->room = WEFT_MAX(member->room, member->used);
}

/* A member has its buffer from its making to its end. */
static void add_up_buffers(struct replay_script *script)
{
	for (struct replay_step *step = script->steps; step < script->steps + script->step_count;
	     step++) {
		struct replay_member *member = step->child ? step->child : step->member;

		if (step->batch->dropped)
			continue;
		if (step->child)
			member->process->used += member->room;
		else if (step->kind == WEFT_RECORD_DESTROY)
			member->process->used -= member->room;
		member->process->room = WEFT_MAX(member->process->room, member->process->used);
	}
}

void replay_form_rounds(struct replay_script *script)
{
	link_threads(script);
	while (advance_all(script, false) || advance_all(script, true))
		;
	for (size_t i = 0; i < script->acting; i++)
		note_deadlock(script, &script->processes[i]);
	for (size_t i = 0; i < script->batch_count; i++) {
		if (!script->batches[i].done)
			replay_drop(&script->batches[i]);
		script->batches[i].done = false;
	}
	link_threads(script);
	for (size_t i = 0; i < script->batch_count; i++)
		for (struct replay_step *step = script->batches[i].first; step; step = step->next)
			if (!step->batch->dropped && replay_moves_data(step->kind))
				share_out(step);
	add_up_buffers(script);
}
