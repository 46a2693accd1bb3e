/* Putting a plan together, a worker, a step and an operand at a time. */
#include <stdlib.h>

#include "base/util.h"
#include "collectives/plans/plan.h"

/*
 * Returns an array with space for one more element than `count`. Capacities are powers of two, so
 * the count tells when an array is full. On failure this sets out_of_memory and keeps the array.
 */
static void *grow(struct weft_plan *plan, void *array, int count, size_t size)
{
	bool is_full = !(count & (count - 1));
	void *larger;

	if (plan->out_of_memory || !is_full)
		return array;
	larger = realloc(array, (size_t)WEFT_MAX(2 * count, 1) * size);
	plan->out_of_memory = !larger;
	return larger ? larger : array;
}

struct weft_plan *weft_plan_begin(enum weft_collective collective, enum weft_algorithm algorithm,
				  int root)
{
	struct weft_plan *plan = malloc(sizeof(*plan));

	if (!plan)
		return NULL;
	*plan = (struct weft_plan){
		.collective = collective,
		.algorithm = algorithm,
		.root = root,
		.chunks = 1,
		.max_step_chunks = 1,
		.chunk_stride = 1,
		.stripes = 1,
		.chunks_per_count = weft_count_is_per_rank(collective) ? 1 : 0,
	};
	return plan;
}

void weft_plan_add_worker(struct weft_plan *plan, int channel, int stripe)
{
	plan->build_worker = plan->worker_count;
	plan->build_channel = channel;
	plan->workers[plan->build_worker].stripe = stripe;
	plan->stripes = WEFT_MAX(plan->stripes, stripe + 1);
}

struct weft_step *weft_plan_add_step(struct weft_plan *plan, int chunk, int chunk_count,
				     bool ends_reduction)
{
	struct weft_worker *worker = &plan->workers[plan->build_worker];

	worker->steps = grow(plan, worker->steps, worker->count, sizeof(*worker->steps));
	if (plan->out_of_memory)
		return NULL;
	plan->worker_count = WEFT_MAX(plan->worker_count, plan->build_worker + 1);
	plan->max_workers = WEFT_MAX(plan->max_workers, plan->worker_count);
	worker->steps[worker->count] = (struct weft_step){ .chunk = chunk,
							   .chunk_count = chunk_count,
							   .ends_reduction = ends_reduction,
							   .after_worker = -1,
							   .xml_id = worker->count };
	return &worker->steps[worker->count++];
}

static void add_operand(struct weft_plan *plan, int kind, int index, bool is_source)
{
	struct weft_worker *worker = &plan->workers[plan->build_worker];
	struct weft_step *step;
	int count;

	if (index < 0 || plan->out_of_memory)
		return;
	step = &worker->steps[worker->count - 1];
	count = step->sources + step->destinations;
	step->operands = grow(plan, step->operands, count, sizeof(*step->operands));
	if (plan->out_of_memory)
		return;
	step->operands[count] =
		(struct weft_operand){ kind, index, kind == WEFT_PEER ? plan->build_channel : 0 };
	if (is_source)
		step->sources++;
	else
		step->destinations++;
	plan->max_operands = WEFT_MAX(plan->max_operands, count + 1);
}

void weft_plan_add_source(struct weft_plan *plan, int kind, int index)
{
	add_operand(plan, kind, index, true);
}

void weft_plan_add_destination(struct weft_plan *plan, int kind, int index)
{
	add_operand(plan, kind, index, false);
}

struct weft_plan *weft_plan_finish(struct weft_plan *plan)
{
	if (!plan->out_of_memory)
		return plan;
	weft_plan_free(plan);
	return NULL;
}

void weft_plan_free(struct weft_plan *plan)
{
	for (int i = 0; plan && i < plan->worker_count; i++) {
		for (int j = 0; j < plan->workers[i].count; j++)
			free(plan->workers[i].steps[j].operands);
		free(plan->workers[i].steps);
	}
	free(plan);
}
