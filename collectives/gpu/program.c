/* From a call to a work: its protocol, its plan as the kernel reads it, and its slices. */
#include <stdlib.h>

#include "collectives/gpu/gpu.h"

/* The largest buffers for which flags in the lines beat a fence. */
#define LL_BYTES (64 * WEFT_KIB)
#define LL128_BYTES WEFT_MIB

/* The proxy needs a fence anyway, and the flags would only lengthen its messages. */
static enum weft_protocol protocol_of(const struct weft_call *call)
{
	const struct weft_comm *comm = call->comm;
	unsigned allowed = comm->config.protocols ? (unsigned)comm->config.protocols : ~0u;
	size_t bytes =
		call->signature.count * weft_type_size(call->signature.type) *
		(weft_count_is_per_rank(call->signature.collective) ? (size_t)comm->graph.ranks
								    : 1);

	if (weft_algorithm_is_simple_only(call->signature.algorithm))
		return WEFT_SIMPLE;
	if (comm->last_advice.protocol >= 0 && allowed >> comm->last_advice.protocol & 1)
		return comm->last_advice.protocol;
	if (!comm->gpu->networked && bytes <= LL_BYTES && allowed >> WEFT_LL & 1)
		return WEFT_LL;
	if (!comm->gpu->networked && comm->gpu->peer_access == WEFT_PEER_ACCESS_WHOLE_LINES &&
	    bytes <= LL128_BYTES && allowed >> WEFT_LL128 & 1)
		return WEFT_LL128;
	return allowed >> WEFT_SIMPLE & 1  ? WEFT_SIMPLE
	       : allowed >> WEFT_LL128 & 1 ? WEFT_LL128
					   : WEFT_LL;
}

static int fill(struct weft_call *call, struct weft_program *program, enum weft_protocol protocol)
{
	struct weft_comm *comm = call->comm;

	call->program = program;
	if (program->plan)
		return 0;
	program->plan = call->alone ? weft_plan_make_single_rank()
				    : weft_call_make_plan(call, comm->gpu->blocks);
	if (!program->plan)
		return weft_comm_fail(comm, -ENOMEM, "there is no memory for a plan");
	program->protocol = protocol;
	program->channel = call->alone || weft_call_is_p2p(call)
				   ? WEFT_P2P_CHANNEL
				   : weft_channel(protocol, program->plan->traffic);
	if (program->plan->max_operands > WEFT_DEVICE_OPERANDS)
		return weft_comm_fail(
			comm, -EPERM,
			"a GPU cannot run %s by %s among %d ranks; unset NCCL_ALGO and "
			"WEFT_DETERMINISTIC",
			weft_collective_names[program->plan->collective],
			weft_algorithm_names[program->plan->algorithm], comm->graph.ranks);
	weft_fifos_get(comm, program->plan, program->channel);
	return 0;
}

static int find_for_collective(struct weft_call *call)
{
	struct weft_signature *own = &call->signature;
	struct weft_program **at =
		&call->comm->gpu->programs[((unsigned)own->root * 5 + own->collective) %
					   WEFT_PROGRAM_BUCKETS];

	weft_call_plan(call);
	own->protocol = protocol_of(call);
	/* Its rings depend on those before it, so ranks must also agree on where a group begins. */
	own->turn = WEFT_MIN(call->comm->turns, WEFT_TURNS - 1u);
	call->comm->turns++;
	weft_call_book(call);
	while (*at && !((*at)->protocol == own->protocol && (*at)->plan &&
			weft_plan_is_for((*at)->plan, own)))
		at = &(*at)->next;
	if (!*at && !(*at = calloc(1, sizeof(**at))))
		return weft_comm_fail(call->comm, -ENOMEM, "there is no memory for a plan");
	return fill(call, *at, own->protocol);
}

int weft_program_find(struct weft_call *call)
{
	struct weft_comm *comm = call->comm;

	if (call->alone)
		return fill(call, &comm->gpu->alone, WEFT_SIMPLE);
	if (!weft_call_is_p2p(call))
		return find_for_collective(call);
	weft_call_book(call);
	call->program = NULL; /* it is its link's */
	return weft_fifo_get(comm, WEFT_P2P_CHANNEL, call->signature.root,
			     call->signature.collective == WEFT_SEND)
		       ? 0
		       : atomic_load(&comm->err);
}

static struct weft_device_operand resolve(const struct weft_comm *comm, int channel,
					  struct weft_operand operand, bool outward)
{
	const struct weft_link *link;

	_Static_assert((int)WEFT_BUFFER_SCRATCH == WEFT_SCRATCH, "buffers are numbered alike");
	if (operand.kind != WEFT_PEER)
		return (struct weft_device_operand){ .index = operand.index,
						     .buffer = (uint8_t)operand.kind };
	link = comm->fifos[channel + operand.channel][2 * operand.index + outward]->gpu;
	return (struct weft_device_operand){
		link->rings,
		link->slots ? link->slots : link->rings,
		link->counts,
		operand.index,
		(uint16_t)link->flags,
		0,
		(uint8_t)(link->flags & WEFT_LINK_IPC_REG ? weft_comm_seat_of(comm, operand.index)
							  : 0)
	};
}

static size_t operands_in(const struct weft_worker *worker)
{
	size_t count = 0;

	for (int i = 0; i < worker->count; i++)
		count += (size_t)(worker->steps[i].sources + worker->steps[i].destinations);
	return count;
}

static struct weft_device_step translate(const struct weft_worker *worker,
					 const struct weft_step *step, const void *operands)
{
	const struct weft_operand *home = weft_step_local_result(step);
	struct weft_device_step out = {
		operands,
		step->chunk,
		step->chunk_count,
		(int16_t)step->sources,
		(int16_t)step->destinations,
		.input = -1,
		.zcopy_operand = (int16_t)(home ? home - step->operands : -1),
		.ends_reduction = step->ends_reduction,
		.ends_worker = step + 1 == worker->steps + worker->count,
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

/* The steps come first in the image, and the operands after them. */
static void lay_out(const struct weft_comm *comm, const struct weft_program *program, char *image,
		    const char *address)
{
	const struct weft_plan *plan = program->plan;
	struct weft_device_step *out = (struct weft_device_step *)image;
	struct weft_device_operand *operand =
		(void *)(out + (size_t)plan->worker_count * program->stride);

	for (const struct weft_worker *worker = plan->workers;
	     worker < plan->workers + plan->worker_count; worker++, out += program->stride) {
		for (int at = 0; at < worker->count; at++) {
			const struct weft_step *step = &worker->steps[at];

			out[at] = translate(worker, step, address + ((char *)operand - image));
			for (int i = 0; i < step->sources + step->destinations; i++) {
				*operand = resolve(comm, program->channel, step->operands[i],
						   i >= step->sources);
				out[at].unpacks |= !!(operand++->link_flags & WEFT_LINK_UNPACKS);
			}
		}
	}
}

static int upload(struct weft_comm *comm, struct weft_program *program)
{
	const struct weft_plan *plan = program->plan;
	size_t workers = (size_t)plan->worker_count, bytes = 0;
	void *image, *address;
	int err;

	for (const struct weft_worker *worker = plan->workers; worker < plan->workers + workers;
	     worker++) {
		program->stride = WEFT_MAX(program->stride, (uint32_t)worker->count);
		bytes += operands_in(worker) * sizeof(struct weft_device_operand);
	}
	bytes += workers * program->stride * sizeof(struct weft_device_step);
	err = weft_gpu_carve(comm, bytes, &address);
	if (!err && plan->algorithm == WEFT_MSCCL)
		err = weft_gpu_carve(comm, workers * sizeof(uint64_t), (void **)&program->progress);
	if (err || !(image = calloc(1, bytes + 1)))
		return err ? err : weft_fail(ENOMEM, "cannot lay out a plan");
	lay_out(comm, program, image, address);
	err = comm->gpu->runtime->upload(address, image, bytes);
	program->steps = err ? NULL : address;
	free(image);
	return err;
}

/* A graph may have the old one, which so stays. Doubling keeps them all to the size of the last. */
static int make_room(struct weft_comm *comm, size_t bytes)
{
	struct weft_gpu *gpu = comm->gpu;
	size_t larger = WEFT_MAX(WEFT_MAX(bytes, 2 * gpu->scratch_bytes), WEFT_PLAN_SLOT);
	int err;

	if (bytes <= gpu->scratch_bytes)
		return 0;
	err = weft_gpu_carve(comm, larger, (void **)&gpu->scratch);
	gpu->scratch_bytes = err ? 0 : larger;
	return err;
}

/*
 * The data is spread over the rings, in pieces that are worth a block and fit a slot. A chain and a
 * network are pipelines, and so get several slices for each ring.
 */
static void cut(const struct weft_call *call, const struct weft_program *program,
		struct weft_work *work)
{
	const struct weft_gpu *gpu = call->comm->gpu;
	const struct weft_plan *plan = program->plan;
	bool lines = work->protocol != WEFT_SIMPLE, far = gpu->networked && !call->alone;
	int blocks = call->signature.channels ? WEFT_MIN(gpu->blocks, (int)call->signature.channels)
					      : gpu->blocks;
	size_t rings =
		(size_t)(call->alone
				 ? blocks
				 : WEFT_MAX(WEFT_MIN(weft_rings_of(call->comm, program->channel),
						     blocks / plan->max_workers),
					    1));
	size_t room = work->protocol == WEFT_LL      ? work->slot_bytes / 2
		      : work->protocol == WEFT_LL128 ? work->slot_bytes / 128 * 120
						     : work->slot_bytes;
	size_t chunks = WEFT_MAX(work->chunks, 1), bytes = WEFT_MAX(work->bytes, 1);
	size_t depth = far || plan->collective == WEFT_BROADCAST || plan->collective == WEFT_REDUCE
			       ? 4
			       : 1;
	size_t least = far ? 128 * WEFT_KIB : lines ? 8 * WEFT_KIB : 32 * WEFT_KIB;
	size_t share = WEFT_DIV_UP(bytes, chunks), most = room / (size_t)plan->max_step_chunks,
	       piece;

	piece = WEFT_MIN(WEFT_MAX(WEFT_DIV_UP(share, rings * work->stripes * depth), least), share);
	piece = WEFT_MIN(WEFT_ROUND_UP(piece, 128), most & -(size_t)(most < 128 ? 8 : 128));
	if (!work->chunks && plan->algorithm != WEFT_MSCCL &&
	    (plan->max_step_chunks > 1 || plan->has_scratch))
		piece = bytes;
	work->chunk_bytes = (uint32_t)piece;
	work->slices = WEFT_DIV_UP(bytes, chunks * piece);
	work->rings = (uint16_t)WEFT_MIN(rings, WEFT_DIV_UP(work->slices, work->stripes));
}

static uint8_t lendable(const struct weft_call *call, const struct weft_work *work)
{
	const struct weft_plan *plan = call->program->plan;

	if (!call->comm->gpu->lends || work->protocol != WEFT_SIMPLE ||
	    (size_t)work->chunk_bytes * (size_t)plan->max_step_chunks < WEFT_ZCOPY_MIN_GPU ||
	    !(call->input == call->output ? plan->zcopy_safe_in_place : plan->zcopy_safe))
		return 0;
	return (uint8_t)(!call->reduction.scales << WEFT_BUFFER_INPUT |
			 !call->bias << WEFT_BUFFER_OUTPUT);
}

int weft_program_work(struct weft_call *call, struct weft_work *work)
{
	struct weft_comm *comm = call->comm;
	const struct weft_signature *own = &call->signature;
	const struct weft_program *program;
	int err = call->program ? 0
				: fill(call,
				       &comm->fifos[WEFT_P2P_CHANNEL]
						   [2 * own->root + (own->collective == WEFT_SEND)]
							   ->gpu->program,
				       WEFT_SIMPLE);

	if (err || (!call->program->steps && (err = upload(comm, call->program))))
		return err;
	program = call->program;
	*work = (struct weft_work){
		.steps = program->steps,
		.progress = program->progress,
		.stride = program->stride,
		.collnet_op =
			(uint16_t)WEFT_COLLNET_OP(own->collective, own->type, call->reduction.op),
		.stripes = (uint8_t)program->plan->stripes,
		.slots = (uint8_t)weft_slots_of(program->channel),
		.buffers = { (char *)call->input, call->output },
		.bias = call->bias,
		.scalar = call->scalar,
		.reduction = call->reduction,
		.bytes = own->count * weft_type_size(own->type) /
			 (size_t)WEFT_MAX(program->plan->chunks_per_count, 1),
		.call_hash = call->stamp,
		.number = call->number,
		.slot_bytes = (uint32_t)comm->slot_bytes[weft_band_of(program->channel)],
		.chunks = program->plan->chunks_per_count ? 0 : (uint32_t)program->plan->chunks,
		.workers = (uint8_t)program->plan->worker_count,
		.protocol = (uint8_t)program->protocol,
	};
	if ((err = make_room(comm, (size_t)program->plan->scratch_chunks * work->bytes)))
		return err;
	work->buffers[WEFT_BUFFER_SCRATCH] = comm->gpu->scratch;
	cut(call, program, work);
	work->zcopy_buffers = lendable(call, work);
	for (int i = WEFT_BUFFER_INPUT; i <= WEFT_BUFFER_OUTPUT; i++)
		if (work->zcopy_buffers >> i & 1 && comm->gpu->windows.wanted)
			work->ipc_regs[i] = weft_window_of(comm->gpu, work->buffers[i]);
	return 0;
}

void weft_programs_free(struct weft_gpu *gpu)
{
	for (size_t i = 0; i < WEFT_PROGRAM_BUCKETS; i++) {
		for (struct weft_program *program = gpu->programs[i], *next; program;
		     program = next) {
			next = program->next;
			weft_plan_free(program->plan);
			free(program);
		}
	}
	weft_plan_free(gpu->alone.plan);
}
