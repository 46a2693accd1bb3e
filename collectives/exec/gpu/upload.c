/* Translating a plan into the steps that a kernel reads, and copying those to the GPU. */
#include <stdlib.h>

#include "collectives/exec/gpu/link.h"

static_assert((int)WEFT_BUFFER_SCRATCH == WEFT_SCRATCH, "plans and kernels number buffers alike");

static struct weft_device_operand translate_operand(const struct weft_comm *comm, int first_channel,
						    const struct weft_operand *operand,
						    bool is_destination)
{
	struct weft_device_operand out = { .index = operand->index,
					   .role = is_destination ? WEFT_DESTINATION
								  : WEFT_SOURCE };
	const struct weft_link *link;

	if (operand->kind != WEFT_PEER) {
		out.buffer = (uint8_t)operand->kind;
		return out;
	}
	link = weft_fifo_at(comm->fifos, first_channel + operand->channel, operand->index,
			    is_destination)
		       ->link;
	out.rings = link->rings;
	out.slots = link->gpu_slots ? link->gpu_slots : link->rings;
	out.counts = link->counts;
	out.credits = link->credits;
	out.link_flags = (uint16_t)link->flags;
	if (link->flags & WEFT_LINK_IPC_REG)
		out.local_rank = (uint8_t)weft_comm_local_rank(comm, operand->index);
	return out;
}

static struct weft_device_step translate_step(const struct weft_worker *worker,
					      const struct weft_step *step, uint32_t first_operand)
{
	const struct weft_operand *local = weft_step_local_result(step);
	struct weft_device_step out = {
		.first_operand = first_operand,
		.chunk = step->chunk,
		.chunk_count = step->chunk_count,
		.sources = (int16_t)step->sources,
		.destinations = (int16_t)step->destinations,
		.input = -1,
		.zcopy_operand = (int16_t)(local ? local - step->operands : -1),
		.ends_reduction = step->ends_reduction,
		.awaited = step->awaited,
		.stripe = (uint8_t)worker->stripe,
		.after_worker = (int16_t)step->after_worker,
		.after_step = (uint32_t)step->after_step,
	};

	for (int i = 0; i < step->sources; i++)
		if (step->operands[i].kind == WEFT_INPUT)
			out.input = (int16_t)i;
	return out;
}

static bool is_same_link(const struct weft_operand *a, const struct weft_operand *b)
{
	return a->kind == WEFT_PEER && b->kind == WEFT_PEER && a->index == b->index &&
	       a->channel == b->channel;
}

/* Whether two steps have a link in common. */
static bool share_a_link(const struct weft_step *a, const struct weft_step *b)
{
	for (int i = 0; i < a->sources + a->destinations; i++)
		for (int j = 0; j < b->sources + b->destinations; j++)
			if ((i < a->sources) == (j < b->sources) &&
			    is_same_link(&a->operands[i], &b->operands[j]))
				return true;
	return false;
}

static bool has_link(const struct weft_operand *operands, int count)
{
	for (int i = 0; i < count; i++)
		if (operands[i].kind == WEFT_PEER)
			return true;
	return false;
}

static bool receives(const struct weft_step *step)
{
	return has_link(step->operands, step->sources);
}

static bool sends(const struct weft_step *step)
{
	return has_link(step->operands + step->sources, step->destinations);
}

static bool only_sends_or_receives(const struct weft_step *step)
{
	return step->sources == 1 && step->destinations == 1 && sends(step) != receives(step);
}

/* An imported plan's steps may depend on each other in any way, so they run one by one. */
static int count_batch(const struct weft_plan *plan, const struct weft_worker *worker, int first)
{
	const struct weft_step *steps = worker->steps + first;
	int count = 1;

	if (plan->algorithm == WEFT_MSCCL || plan->algorithm == WEFT_COLLNET ||
	    !only_sends_or_receives(steps))
		return 1;
	for (; count < WEFT_MIN(WEFT_BATCH_STEPS, worker->count - first); count++) {
		if (!only_sends_or_receives(&steps[count]) || sends(&steps[count]) != sends(steps))
			break;
		for (int i = 0; i < count; i++)
			if (share_a_link(&steps[i], &steps[count]))
				return count;
	}
	return count;
}

/* The steps that come before the worker receives, if the short kernel can run it; or else -1. */
static int count_short_sends(const struct weft_worker *worker)
{
	int before = 0;

	while (before < worker->count && !receives(&worker->steps[before]))
		before++;
	for (int s = 0; s < worker->count; s++) {
		const struct weft_step *step = &worker->steps[s];

		if (s >= before && sends(step))
			return -1;
		for (int i = 0; i < step->sources; i++)
			if (step->operands[i].kind == WEFT_OUTPUT)
				return -1;
		for (int earlier = 0; earlier < s; earlier++)
			if (share_a_link(&worker->steps[earlier], step))
				return -1;
	}
	return before;
}

/* If so, this also sets the program's phase_steps. */
static bool may_be_short(struct weft_program *program)
{
	const struct weft_plan *plan = program->plan;

	if (plan->algorithm == WEFT_MSCCL || plan->algorithm == WEFT_COLLNET ||
	    plan->scratch_chunks || plan->stripes > 1 || plan->max_step_chunks > 1 ||
	    weft_plan_outline(plan).chunks > 1 || program->protocol == WEFT_LL128 ||
	    program->worker_operands > WEFT_SHORT_OPERANDS)
		return false;
	for (const struct weft_worker *w = plan->workers; w < plan->workers + plan->worker_count;
	     w++) {
		int before = count_short_sends(w);

		if (before < 0)
			return false;
		program->phase_steps = WEFT_MAX(program->phase_steps,
						(unsigned)WEFT_MAX(before, w->count - before));
	}
	return true;
}

static void fill_worker(const struct weft_comm *comm, const struct weft_program *program,
			const struct weft_worker *worker, struct weft_device_step *steps,
			struct weft_device_operand *operands)
{
	uint32_t used = 0;

	for (int s = 0; s < worker->count; s++) {
		const struct weft_step *step = &worker->steps[s];

		steps[s] = translate_step(worker, step, used);
		for (int i = 0; i < step->sources + step->destinations; i++)
			operands[used++] =
				translate_operand(comm, program->first_channel, &step->operands[i],
						  i >= step->sources);
	}
	for (int s = 0; s < worker->count; s += steps[s].batch_steps) {
		steps[s].batch_steps = (uint8_t)count_batch(program->plan, worker, s);
		steps[s].ends_worker = s + steps[s].batch_steps == worker->count;
	}
	if (program->may_be_short) {
		steps->short_steps = (uint8_t)worker->count;
		steps->short_sends = (uint8_t)count_short_sends(worker);
	}
}

static size_t count_steps(const struct weft_program *program)
{
	return (size_t)program->plan->worker_count * program->worker_steps;
}

/* The image has all workers' steps, and then all their operands. Its padding is zeros. */
static void fill_image(const struct weft_comm *comm, const struct weft_program *program)
{
	struct weft_device_step *steps = (struct weft_device_step *)program->image;
	struct weft_device_operand *operands = (void *)(steps + count_steps(program));

	memset(program->image, 0, program->image_bytes);
	for (size_t w = 0; w < (size_t)program->plan->worker_count; w++)
		fill_worker(comm, program, &program->plan->workers[w],
			    steps + w * program->worker_steps,
			    operands + w * program->worker_operands);
}

static size_t count_operands(const struct weft_worker *worker)
{
	size_t count = 0;

	for (int i = 0; i < worker->count; i++)
		count += (size_t)(worker->steps[i].sources + worker->steps[i].destinations);
	return count;
}

static int lay_out(struct weft_comm *comm, struct weft_program *program)
{
	const struct weft_plan *plan = program->plan;
	size_t workers = (size_t)plan->worker_count, bytes;
	void *gpu_address;
	int err;

	for (size_t i = 0; i < workers; i++) {
		const struct weft_worker *worker = &plan->workers[i];

		program->worker_steps = WEFT_MAX(program->worker_steps, (uint32_t)worker->count);
		program->worker_operands =
			WEFT_MAX(program->worker_operands, (uint32_t)count_operands(worker));
	}
	bytes = count_steps(program) * sizeof(struct weft_device_step) +
		workers * program->worker_operands * sizeof(struct weft_device_operand);
	err = weft_gpu_alloc_small(comm, WEFT_POOL_CACHED, bytes, &gpu_address);
	if (!err)
		err = weft_gpu_alloc_small(comm, WEFT_POOL_PINNED, bytes, (void **)&program->image);
	if (!err && plan->algorithm == WEFT_MSCCL)
		err = weft_gpu_alloc_small(comm, WEFT_POOL_POLLED, workers * sizeof(uint64_t),
					   (void **)&program->progress);
	if (err)
		return err;
	program->image_bytes = bytes;
	program->steps = gpu_address;
	program->operands = (const void *)(program->steps + count_steps(program));
	program->may_be_short = may_be_short(program);
	fill_image(comm, program);
	return 0;
}

/*
 * The copy goes on the caller's stream, and nobody waits for it. Any other stream may share a
 * hardware queue with a kernel that waits for a peer. A captured copy may never run, so it counts
 * only for the rest of its capture.
 */
int weft_program_load(struct weft_comm *comm, struct weft_program *program)
{
	const struct weft_launch_order *order = &comm->gpu->order;
	uint64_t capture = order->stream_state.capture;
	int err;

	if (program->is_loaded || (capture && capture == program->capture))
		return 0;
	err = program->steps ? 0 : lay_out(comm, program);
	if (!err && program->image_bytes)
		err = comm->gpu->runtime->upload_on(order->stream, (void *)program->steps,
						    program->image, program->image_bytes);
	program->is_loaded = !err && !capture;
	program->capture = capture;
	return err;
}

int weft_program_reload(struct weft_comm *comm, struct weft_program *program)
{
	if (!program->image_bytes)
		return 0;
	fill_image(comm, program);
	return comm->gpu->runtime->upload((void *)program->steps, program->image,
					  program->image_bytes);
}
