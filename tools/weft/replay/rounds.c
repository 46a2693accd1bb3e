/*
 * Forming rounds. On host memory a call waits for its partners, but the recorded call may have
 * returned at once: on a GPU, on a non-blocking communicator, or as a short send. Replaying such
 * calls one by one could deadlock, so the replay is first simulated. Whenever all threads would
 * wait, each adds its next batch to the round that it is in.
 */
#include "tools/weft/replay/script.h"

#define MAX_BUFFER_BYTES (UINT64_C(1) << 60)

struct replay_batch *replay_first_kept(struct replay_batch *batch)
{
	while (batch && batch->dropped)
		batch = batch->next;
	return batch;
}

/* A member's batches must keep their order, even if different threads run them. */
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

/*
 * All ranks must group their collectives alike, so a round may use a member twice only for sends
 * and receives.
 */
static bool can_join(const struct replay_batch *round, const struct replay_batch *batch)
{
	if (batch->first->kind == WEFT_RECORD_DESTROY ||
	    replay_moves_data(batch->first->kind) != replay_moves_data(round->first->kind))
		return false;
	for (const struct replay_step *step = batch->first; step; step = step->next) {
		const struct replay_member *member = step->member;

		if (step->after)
			return false;
		if (member &&
		    round == (replay_is_p2p(step->kind) ? member->last_collective : member->last))
			return false;
	}
	return true;
}

static void begin_batch(struct replay_thread *thread, struct replay_batch *batch)
{
	batch->round = thread->round;
	thread->round_end = batch;
	for (const struct replay_step *step = batch->first; step; step = step->next) {
		if (step->child)
			step->child->last = step->child->last_collective = thread->round;
		if (step->member)
			step->member->last = thread->round;
		if (step->member && !replay_is_p2p(step->kind))
			step->member->last_collective = thread->round;
	}
	for (const struct replay_participant *own = batch->participants; own; own = own->next) {
		thread->waits++;
		own->match->arrived++;
		if (own->match->arrived == own->match->size)
			for (size_t i = 0; i < own->match->size; i++)
				own->match[i].step->batch->thread->waits--;
	}
}

/*
 * End the thread's round or begin its next batch, if it can. With `stuck`, a batch may join an
 * unfinished round. Returns whether anything changed.
 */
static bool advance(struct replay_thread *thread, bool stuck)
{
	struct replay_batch *next =
		replay_first_kept(thread->round_end ? thread->round_end->next : thread->first);

	if (thread->round && !thread->waits) {
		for (; thread->round != next; thread->round = thread->round->next)
			thread->round->done = true;
		thread->round = NULL;
		return true;
	}
	if (!next)
		return false;
	if (thread->round) {
		if (!stuck || !can_join(thread->round, next))
			return false;
	} else {
		if (!can_begin(next))
			return false;
		thread->round = next;
	}
	begin_batch(thread, next);
	return true;
}

static bool advance_all(struct replay_script *script, bool stuck)
{
	bool moved = false;

	for (size_t i = 0; i < script->active_count; i++)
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

/* Give each step of a round its own range of its member's buffer. */
static void assign_offsets(struct replay_step *step)
{
	struct replay_member *member = step->member;

	if (member->used_by_round != step->batch->round)
		member->used = 0;
	member->used_by_round = step->batch->round;
	step->send_at += member->used;
	step->recv_at += member->used;
	step->bias_at += member->used;
	member->used = WEFT_MIN(member->used + step->buffer_bytes, MAX_BUFFER_BYTES);
	member->buffer_bytes = WEFT_MAX(member->buffer_bytes, member->used);
}

/* Find each process's peak of memory. A member holds its buffer from its creation to its end. */
static void add_up_buffers(struct replay_script *script)
{
	for (struct replay_step *step = script->steps; step < script->steps + script->step_count;
	     step++) {
		struct replay_member *member = step->child ? step->child : step->member;

		if (step->batch->dropped)
			continue;
		if (step->child)
			member->process->used += member->buffer_bytes;
		else if (step->kind == WEFT_RECORD_DESTROY)
			member->process->used -= member->buffer_bytes;
		member->process->buffer_bytes =
			WEFT_MAX(member->process->buffer_bytes, member->process->used);
	}
}

void replay_form_rounds(struct replay_script *script)
{
	link_threads(script);
	while (advance_all(script, false) || advance_all(script, true))
		continue;
	for (size_t i = 0; i < script->active_count; i++)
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
				assign_offsets(step);
	add_up_buffers(script);
}
