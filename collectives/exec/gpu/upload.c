/* Translating a plan into the steps that a kernel reads, and copying those to the GPU. */
#include <stdlib.h>

#include "collectives/exec/gpu/link.h"

static_assert((int)WEFT_BUFFER_SCRATCH == WEFT_SCRATCH, "plans and kernels number buffers alike");

static struct weft_device_operand translate_operand(const struct weft_comm *comm, int first_channel,
						    const struct weft_operand *operand,
						    bool is_destination)
{
	struct weft_device_operand out = { .index = operand->index };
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
	out.link_flags = (uint16_t)link->flags;
	if (link->flags & WEFT_LINK_IPC_REG)
		out.local_rank = (uint8_t)weft_comm_local_rank(comm, operand->index);
	return out;
}

/* gpu_operands is where the step's operands will be in GPU memory. */
static struct weft_device_step translate_step(const struct weft_worker *worker,
					      const struct weft_step *step,
					      const void *gpu_operands)
{
	const struct weft_operand *local = weft_step_local_result(step);
	struct weft_device_step out = {
		.operands = gpu_operands,
		.chunk = step->chunk,
		.chunk_count = step->chunk_count,
		.sources = (int16_t)step->sources,
		.destinations = (int16_t)step->destinations,
		.input = -1,
		.zcopy_operand = (int16_t)(local ? local - step->operands : -1),
		.ends_reduction = step->ends_reduction,
		.ends_worker = step == &worker->steps[worker->count - 1],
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

/* The image has each worker's steps, a stride apart, and then the operands of all the steps. */
static void fill_image(const struct weft_comm *comm, const struct weft_program *program,
		       char *image, const char *gpu_address)
{
	const struct weft_plan *plan = program->plan;
	struct weft_device_step *steps = (struct weft_device_step *)image;
	struct weft_device_operand *operand =
		(void *)(steps + (size_t)plan->worker_count * program->stride);

	for (int w = 0; w < plan->worker_count; w++) {
		const struct weft_worker *worker = &plan->workers[w];

		for (int s = 0; s < worker->count; s++) {
			const struct weft_step *step = &worker->steps[s];
			struct weft_device_step *out = &steps[(size_t)w * program->stride + s];

			*out = translate_step(worker, step,
					      gpu_address + ((char *)operand - image));
			for (int i = 0; i < step->sources + step->destinations; i++, operand++) {
				*operand =
					translate_operand(comm, program->first_channel,
							  &step->operands[i], i >= step->sources);
				if (operand->link_flags & WEFT_LINK_UNPACKS)
					out->unpacks = true;
			}
		}
	}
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
	size_t workers = (size_t)plan->worker_count, bytes = 0;
	void *gpu_address;
	int err;

	for (size_t i = 0; i < workers; i++) {
		program->stride = WEFT_MAX(program->stride, (uint32_t)plan->workers[i].count);
		bytes += count_operands(&plan->workers[i]) * sizeof(struct weft_device_operand);
	}
	bytes += workers * program->stride * sizeof(struct weft_device_step);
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
	fill_image(comm, program, program->image, gpu_address);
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
	fill_image(comm, program, program->image, (const char *)program->steps);
	return comm->gpu->runtime->upload((void *)program->steps, program->image,
					  program->image_bytes);
}
