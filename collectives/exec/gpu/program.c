/* Choosing a call's protocol and program, and cutting the call into slices. */
#include <stdlib.h>

#include "collectives/comm/error.h"
#include "collectives/exec/gpu/link.h"
#include "collectives/tuning/tuning.h"

/* The largest buffers for which flags in the lines beat a memory fence. */
#define LL_MAX_BYTES (64 * WEFT_KIB)
#define LL128_MAX_BYTES WEFT_MIB

#define LINE_BYTES 128
#define LL128_DATA_BYTES 120 /* of a line */
#define WORD_BYTES 8
/* How many slices each ring gets where the data flows through a pipeline. */
#define PIPELINE_DEPTH 4

/*
 * Over a network Simple is best: the proxy needs a memory fence anyway, and the flags would only
 * lengthen its messages.
 */
static enum weft_protocol choose_protocol(const struct weft_call *call,
					  const struct weft_algo_choice *choice)
{
	const struct weft_comm *comm = call->comm;
	const struct weft_gpu_executor *gpu = comm->gpu;
	unsigned allowed = choice->allowed_protocols;
	size_t bytes = weft_call_count_bytes(call);

	if (weft_count_is_per_rank(call->signature.collective))
		bytes *= (size_t)comm->graph.ranks;
	if (weft_algorithm_is_simple_only(call->signature.algorithm))
		return WEFT_SIMPLE;
	if (choice->protocol >= 0 && (allowed & WEFT_BIT(choice->protocol)))
		return choice->protocol;
	if (!gpu->uses_network && bytes <= LL_MAX_BYTES && (allowed & WEFT_BIT(WEFT_LL)))
		return WEFT_LL;
	if (!gpu->uses_network && gpu->reach.worst == WEFT_PEER_ACCESS_WHOLE_LINES &&
	    bytes <= LL128_MAX_BYTES && (allowed & WEFT_BIT(WEFT_LL128)))
		return WEFT_LL128;
	if (allowed & WEFT_BIT(WEFT_SIMPLE))
		return WEFT_SIMPLE;
	return allowed & WEFT_BIT(WEFT_LL128) ? WEFT_LL128 : WEFT_LL;
}

/* Make this the call's program. If the program is new, it gets its plan, and its links start. */
static int use_program(struct weft_call *call, struct weft_program *program,
		       enum weft_protocol protocol)
{
	struct weft_comm *comm = call->comm;
	struct weft_plan *plan;

	call->program = program;
	if (program->plan)
		return 0;
	plan = call->is_local ? weft_plan_make_single_rank()
			      : weft_make_call_plan(call, comm->gpu->blocks);
	if (!plan)
		return weft_comm_fail(comm, -ENOMEM, "there is no memory for a plan");
	program->plan = plan;
	program->protocol = protocol;
	if (call->is_local || weft_call_is_p2p(call))
		program->first_channel = WEFT_P2P_CHANNEL;
	else
		program->first_channel = weft_first_channel(protocol, plan->traffic);
	if (plan->max_operands > WEFT_DEVICE_OPERANDS)
		return weft_comm_fail(
			comm, -EPERM,
			"a GPU cannot run %s by %s among %d ranks; unset NCCL_ALGO and "
			"WEFT_DETERMINISTIC",
			weft_collective_names[plan->collective],
			weft_algorithm_names[plan->algorithm], comm->graph.ranks);
	weft_fifos_get_for_plan(comm, plan, program->first_channel);
	return 0;
}

static bool program_matches(const struct weft_program *program,
			    const struct weft_signature *signature)
{
	return program->plan && program->protocol == signature->protocol &&
	       weft_signature_matches_plan(signature, program->plan);
}

void weft_program_choose(struct weft_call *call, bool asks_tuner)
{
	struct weft_algo_choice choice =
		asks_tuner ? weft_select_algorithm(call, false) : weft_foresee_algorithm(call);

	call->signature.protocol = choose_protocol(call, &choice);
}

static int select_for_collective(struct weft_call *call)
{
	struct weft_comm *comm = call->comm;
	struct weft_signature *signature = &call->signature;
	unsigned bucket =
		((unsigned)signature->root * 5 + signature->collective) % WEFT_PROGRAM_BUCKETS;
	struct weft_program **link = &comm->gpu->programs.buckets[bucket];

	weft_program_choose(call, true);
	/*
	 * A call's rings depend on the calls before it, so ranks must agree on where groups begin.
	 */
	signature->group_slot = WEFT_MIN(comm->run.chan_sets_taken, WEFT_CHAN_SETS - 1u);
	comm->run.chan_sets_taken++;
	weft_call_log_append(call);
	while (*link && !program_matches(*link, signature))
		link = &(*link)->next;
	if (!*link)
		*link = calloc(1, sizeof(**link));
	if (!*link)
		return weft_comm_fail(comm, -ENOMEM, "there is no memory for a plan");
	return use_program(call, *link, signature->protocol);
}

int weft_program_select(struct weft_call *call)
{
	struct weft_comm *comm = call->comm;

	WEFT_ASSERT(weft_lock_is_mine(&comm->run.lock));
	if (call->is_local)
		return use_program(call, &comm->gpu->programs.local, WEFT_SIMPLE);
	if (!weft_call_is_p2p(call))
		return select_for_collective(call);
	/* The program of a send or a receive is in its link, which may not exist yet. */
	weft_call_log_append(call);
	if (!weft_fifo_get(comm, WEFT_P2P_CHANNEL, call->peer, weft_call_is_send(call)))
		return weft_comm_error(comm);
	return 0;
}

/*
 * A CUDA graph may still use the old scratch, so that is never freed. Doubling the size keeps all
 * the old ones together no larger than the newest.
 */
static int reserve_scratch(struct weft_comm *comm, size_t bytes)
{
	struct weft_programs *programs = &comm->gpu->programs;
	size_t larger = WEFT_MAX(WEFT_MAX(bytes, 2 * programs->scratch_bytes), WEFT_PLAN_SLOT);
	int err;

	if (bytes <= programs->scratch_bytes)
		return 0;
	err = weft_gpu_alloc_small(comm, WEFT_POOL_CACHED, larger, (void **)&programs->scratch);
	programs->scratch_bytes = err ? 0 : larger;
	return err;
}

/* How many rings the call can use. Each of the plan's workers needs a block on each of them. */
static size_t usable_rings(const struct weft_call *call)
{
	const struct weft_program *program = call->program;
	int blocks = call->comm->gpu->blocks, rings;

	if (call->signature.max_blocks)
		blocks = WEFT_MIN(blocks, (int)call->signature.max_blocks);
	if (call->is_local)
		return (size_t)blocks;
	rings = WEFT_MIN(weft_channel_rings(call->comm, program->first_channel),
			 blocks / program->plan->max_workers);
	return (size_t)WEFT_MAX(rings, 1);
}

/* How much data a slot holds besides the protocol's flags. */
static size_t slot_capacity(const struct weft_work *work)
{
	if (work->protocol == WEFT_LL)
		return work->slot_bytes / 2;
	if (work->protocol == WEFT_LL128)
		return work->slot_bytes / LINE_BYTES * LL128_DATA_BYTES;
	return work->slot_bytes;
}

/* The least of a chunk that is worth a block, or over a network a message. */
static size_t min_chunk_bytes(const struct weft_work *work, bool over_network)
{
	if (over_network)
		return 128 * WEFT_KIB;
	return work->protocol == WEFT_SIMPLE ? 32 * WEFT_KIB : 8 * WEFT_KIB;
}

/* Spread the data over the rings, in slices that are worth a block and that fit a slot. */
static void cut_into_slices(const struct weft_call *call, struct weft_work *work)
{
	const struct weft_plan *plan = call->program->plan;
	bool over_network = call->comm->gpu->uses_network && !call->is_local;
	bool is_pipeline = over_network || plan->collective == WEFT_BROADCAST ||
			   plan->collective == WEFT_REDUCE;
	size_t rings = usable_rings(call);
	size_t wanted_slices = rings * work->stripes * (is_pipeline ? PIPELINE_DEPTH : 1);
	size_t chunks = WEFT_MAX(work->chunks, 1), bytes = WEFT_MAX(work->bytes, 1);
	size_t whole_chunk = WEFT_DIV_UP(bytes, chunks);
	size_t limit = slot_capacity(work) / (size_t)plan->max_step_chunks;
	size_t unit = limit < LINE_BYTES ? WORD_BYTES : LINE_BYTES;
	size_t chunk_bytes = WEFT_DIV_UP(whole_chunk, wanted_slices);

	chunk_bytes = WEFT_MAX(chunk_bytes, min_chunk_bytes(work, over_network));
	chunk_bytes = WEFT_MIN(chunk_bytes, whole_chunk);
	chunk_bytes = WEFT_MIN(WEFT_ROUND_UP(chunk_bytes, LINE_BYTES), limit & ~(unit - 1));
	/* With fixed chunks, a step can span chunks or use scratch only if one slice is all. */
	if (!work->chunks && plan->algorithm != WEFT_MSCCL &&
	    (plan->max_step_chunks > 1 || plan->has_scratch))
		chunk_bytes = bytes;
	work->chunk_bytes = (uint32_t)chunk_bytes;
	work->slices = WEFT_DIV_UP(bytes, chunks * chunk_bytes);
	work->rings = (uint16_t)WEFT_MIN(rings, WEFT_DIV_UP(work->slices, work->stripes));
}

static void allow_zcopy_from(struct weft_gpu_executor *gpu, struct weft_work *work,
			     enum weft_buffer buffer)
{
	work->zcopy_buffers |= WEFT_BIT(buffer);
	if (gpu->ipc.enabled)
		work->ipc_regs[buffer] = weft_ipc_reg_find(&gpu->ipc, work->buffers[buffer]);
}

/* A message differs from an input that is scaled, and from an output that gets a bias. */
static void choose_zcopy_buffers(const struct weft_call *call, struct weft_work *work)
{
	struct weft_gpu_executor *gpu = call->comm->gpu;
	const struct weft_plan *plan = call->program->plan;
	bool is_safe = call->input == call->output ? plan->zcopy_safe_in_place : plan->zcopy_safe;

	if (!gpu->has_zcopy_links || work->protocol != WEFT_SIMPLE || !is_safe ||
	    (size_t)work->chunk_bytes * (size_t)plan->max_step_chunks < WEFT_ZCOPY_MIN_GPU)
		return;
	if (!call->reduction.scales)
		allow_zcopy_from(gpu, work, WEFT_BUFFER_INPUT);
	if (!call->bias)
		allow_zcopy_from(gpu, work, WEFT_BUFFER_OUTPUT);
	/* As in NCCL, a send that fits the slots ends without its receive, unless it is registered.
	 */
	if (weft_call_is_send(call) && !work->ipc_regs[WEFT_BUFFER_INPUT] &&
	    work->slices <= (uint64_t)work->rings * work->slots)
		work->zcopy_buffers = 0;
}

static struct weft_work describe_work(const struct weft_call *call)
{
	const struct weft_signature *signature = &call->signature;
	const struct weft_program *program = call->program;
	const struct weft_plan *plan = program->plan;

	return (struct weft_work){
		.steps = program->steps,
		.progress = program->progress,
		.stride = program->stride,
		.collnet_op = (uint16_t)WEFT_COLLNET_OP(signature->collective, signature->type,
							call->reduction.op),
		.stripes = (uint8_t)plan->stripes,
		.slots = (uint8_t)weft_channel_ring_slots(program->first_channel),
		.buffers = { (char *)call->input, call->output },
		.bias = call->bias,
		.scalar = call->scalar,
		.reduction = call->reduction,
		.bytes = weft_call_count_bytes(call) / (size_t)WEFT_MAX(plan->chunks_per_count, 1),
		.call_hash = call->hash,
		.number = call->number,
		.slot_bytes = (uint32_t)weft_channel_slot_bytes(call->comm, program->first_channel),
		.chunks = plan->chunks_per_count ? 0 : (uint32_t)plan->chunks,
		.workers = (uint8_t)plan->worker_count,
		.protocol = (uint8_t)program->protocol,
	};
}

int weft_program_make_work(struct weft_call *call, struct weft_work *work)
{
	struct weft_comm *comm = call->comm;
	int err = 0;

	WEFT_ASSERT(weft_lock_is_mine(&comm->run.lock));
	if (weft_call_is_p2p(call)) {
		struct weft_fifo *fifo = weft_fifo_at(comm->fifos, WEFT_P2P_CHANNEL, call->peer,
						      weft_call_is_send(call));

		err = use_program(call, &fifo->link->p2p_program, WEFT_SIMPLE);
	}
	if (!err && !call->program->is_loaded)
		err = weft_program_load(comm, call->program);
	if (err)
		return err;
	*work = describe_work(call);
	err = reserve_scratch(comm, (size_t)call->program->plan->scratch_chunks * work->bytes);
	if (err)
		return err;
	work->buffers[WEFT_BUFFER_SCRATCH] = comm->gpu->programs.scratch;
	cut_into_slices(call, work);
	choose_zcopy_buffers(call, work);
	return 0;
}

void weft_programs_free(struct weft_programs *programs)
{
	for (size_t i = 0; i < WEFT_PROGRAM_BUCKETS; i++) {
		for (struct weft_program *program = programs->buckets[i], *next; program;
		     program = next) {
			next = program->next;
			weft_plan_free(program->plan);
			free(program);
		}
	}
	weft_plan_free(programs->local.plan);
}
