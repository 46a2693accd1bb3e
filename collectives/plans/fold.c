/*
 * Fitting a schedule to a call and to an executor. Workers that wait for each other must all run at
 * once, and a file may have more workers than a GPU has blocks. Folding gives the steps of several
 * workers to one. It keeps the order in which the checker ran them, so a schedule that could not
 * deadlock still cannot.
 */
#include <stdlib.h>

#include "base/util.h"
#include "collectives/plans/schedule.h"

bool weft_schedule_matches(const struct weft_schedule *schedule, enum weft_collective collective,
			   uint64_t count, size_t element_size, bool in_place)
{
	uint64_t shares = collective == WEFT_ALL_REDUCE ? 1 : (uint64_t)schedule->ranks;

	return collective == schedule->collective && schedule->supports[in_place] &&
	       count * shares % (uint64_t)schedule->chunks == 0 &&
	       count * shares * element_size >= schedule->min_bytes &&
	       count * shares * element_size <= schedule->max_bytes;
}

/*
 * Of the plan's workers that fold into `worker`, the one whose next step is earliest in the
 * sequence; or -1 if they have none left. `done` counts each worker's steps that have been copied.
 */
static int next_in_sequence(const struct weft_plan *plan, const int *done, int worker, int workers)
{
	int best = -1;

	for (int i = worker; i < plan->worker_count; i += workers)
		if (done[i] < plan->workers[i].count &&
		    (best < 0 || plan->workers[i].steps[done[i]].sequence <
					 plan->workers[best].steps[done[best]].sequence))
			best = i;
	return best;
}

/* The copy's after_step is the sequence of the awaited step, until resolve_dependency() runs. */
static void copy_step(struct weft_plan *folded, const struct weft_plan *plan,
		      const struct weft_step *step, int workers)
{
	bool waits =
		step->after_worker >= 0 && step->after_worker % workers != folded->build_worker;
	bool has_effect = step->sources || waits || (step->awaited && workers > 1);
	struct weft_step *copy;

	/* A nop is dropped, unless it is the first step of its worker, which may not be empty. */
	if (!has_effect && folded->workers[folded->build_worker].count)
		return;
	copy = weft_plan_add_step(folded, step->chunk, step->chunk_count, false);
	if (!copy)
		return;
	copy->sequence = step->sequence;
	if (waits) {
		copy->after_worker = step->after_worker % workers;
		copy->after_step =
			plan->workers[step->after_worker].steps[step->after_step].sequence;
	}
	for (int i = 0; i < step->sources + step->destinations; i++) {
		struct weft_operand operand = step->operands[i];

		folded->build_channel = operand.channel;
		if (i < step->sources)
			weft_plan_add_source(folded, operand.kind, operand.index);
		else
			weft_plan_add_destination(folded, operand.kind, operand.index);
	}
}

static int compare_sequence(const void *sequence, const void *step)
{
	return *(const int *)sequence - ((const struct weft_step *)step)->sequence;
}

/* Turn the step's after_step from a sequence into an index in the awaited worker's steps. */
static void resolve_dependency(struct weft_plan *folded, struct weft_step *step)
{
	const struct weft_worker *other = &folded->workers[step->after_worker];
	struct weft_step *awaited = bsearch(&step->after_step, other->steps, (size_t)other->count,
					    sizeof(*awaited), compare_sequence);

	awaited->awaited = true;
	step->after_step = (int)(awaited - other->steps);
}

struct weft_plan *weft_plan_fold(const struct weft_plan *plan, int number, int workers)
{
	struct weft_plan *folded = weft_plan_begin(plan->collective, WEFT_MSCCL, number);
	int done[WEFT_PLAN_WORKERS] = { 0 };

	if (!folded)
		return NULL;
	folded->traffic = plan->traffic;
	folded->chunks = plan->chunks;
	folded->chunks_per_count = plan->chunks_per_count;
	folded->scratch_chunks = plan->scratch_chunks;
	workers = WEFT_MIN(workers, plan->worker_count);
	for (int worker = 0; worker < workers; worker++) {
		int from;

		weft_plan_add_worker(folded, 0, 0);
		while ((from = next_in_sequence(plan, done, worker, workers)) >= 0) {
			copy_step(folded, plan, &plan->workers[from].steps[done[from]], workers);
			done[from]++;
		}
	}
	for (int i = 0; i < workers && !folded->out_of_memory; i++)
		for (int j = 0; j < folded->workers[i].count; j++)
			if (folded->workers[i].steps[j].after_worker >= 0)
				resolve_dependency(folded, &folded->workers[i].steps[j]);
	return weft_plan_finish(folded);
}
