/* Choosing a call's protocol and program, and cutting the call into slices. */
#include <stdlib.h>

#include "collectives/comm/error.h"
#include "collectives/exec/gpu/link.h"
#include "collectives/tuning/tuning.h"

static enum weft_protocol choose_protocol(const struct weft_call *call,
					  const struct weft_algo_choice *choice)
{
	const struct weft_signature *signature = &call->signature;
	unsigned allowed = choice->allowed_protocols;

	if (weft_algorithm_is_simple_only(signature->algorithm) ||
	    (weft_count_is_per_rank(signature->collective) &&
	     signature->algorithm != WEFT_TWO_LEVEL &&
	     weft_has_two_levels(signature->algorithm, signature->collective, &call->comm->graph)))
		return WEFT_SIMPLE;
	if (choice->protocol >= 0 && (allowed & WEFT_BIT(choice->protocol)))
		return choice->protocol;
	if (allowed & WEFT_BIT(choice->quickest_protocol))
		return choice->quickest_protocol;
	if (allowed & WEFT_BIT(WEFT_SIMPLE))
		return WEFT_SIMPLE;
	return allowed & WEFT_BIT(WEFT_LL128) ? WEFT_LL128 : WEFT_LL;
}

static int usable_blocks(const struct weft_call *call)
{
	int blocks = call->comm->graph.gpu.blocks, limit = call->signature.max_blocks;

	return limit ? WEFT_MIN(blocks, limit) : blocks;
}

/* Only an all-to-all's plan depends on the call's own limit. */
static int max_workers_for(const struct weft_call *call)
{
	return call->signature.collective == WEFT_ALL_TO_ALL ? usable_blocks(call)
							     : call->comm->graph.gpu.blocks;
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
			      : weft_make_call_plan(call, max_workers_for(call));
	if (!plan)
		return weft_comm_fail(comm, -ENOMEM, "there is no memory for a plan");
	program->plan = plan;
	program->protocol = protocol;
	program->max_workers = max_workers_for(call);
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

static bool program_matches(const struct weft_program *program, const struct weft_call *call)
{
	return program->plan && program->protocol == call->signature.protocol &&
	       program->max_workers == max_workers_for(call) &&
	       weft_signature_matches_plan(&call->signature, program->plan);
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
	while (*link && !program_matches(*link, call))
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

static struct weft_link *p2p_link_of(const struct weft_call *call)
{
	return weft_fifo_at(call->comm->fifos, WEFT_P2P_CHANNEL, call->peer,
			    weft_call_is_send(call))
		->link;
}

/* All the data, or with fixed chunks one of them. */
static size_t work_bytes(const struct weft_call *call)
{
	return weft_call_count_bytes(call) /
	       (size_t)WEFT_MAX(call->program->plan->chunks_per_count, 1);
}

static struct weft_slicing slice_call(const struct weft_call *call)
{
	const struct weft_comm *comm = call->comm;
	const struct weft_program *program = call->program;
	struct weft_link_size link = { usable_blocks(call),
				       weft_channel_slot_bytes(comm, program->first_channel) };

	if (!call->is_local)
		link.rings = weft_call_is_p2p(call)
				     ? p2p_link_of(call)->ring_count
				     : weft_channel_rings(comm, program->first_channel);
	return weft_slice(&comm->graph, weft_plan_outline(program->plan), program->protocol, link,
			  usable_blocks(call), work_bytes(call));
}

static bool is_zcopy_safe(const struct weft_call *call)
{
	const struct weft_plan *plan = call->program->plan;

	return call->program->protocol == WEFT_SIMPLE &&
	       (call->input == call->output ? plan->zcopy_safe_in_place : plan->zcopy_safe);
}

/* A message differs from an input that is scaled, and from an output that gets a bias. */
static bool holds_messages(const struct weft_call *call, enum weft_buffer buffer)
{
	return buffer == WEFT_BUFFER_INPUT ? !call->reduction.scales : !call->bias;
}

/*
 * Whether the call has messages that are worth detaching, and has some for every link of its plan.
 * A peer that is sent nothing could end its call and exit before its data link is made.
 */
static bool may_detach(const struct weft_call *call)
{
	const struct weft_plan *plan = call->program->plan;
	const struct weft_slicing cut = call->slicing;
	size_t chunks;

	if (call->is_local || !is_zcopy_safe(call))
		return false;
	chunks = (size_t)plan->stripes * (size_t)WEFT_MAX(weft_plan_outline(plan).chunks, 1);
	return cut.chunk_bytes * (size_t)plan->max_step_chunks >= WEFT_DETACHED_MIN &&
	       work_bytes(call) > (chunks - 1) * cut.chunk_bytes;
}

/* The registration that has all of one of the call's buffers, if its messages can lie there. */
static struct weft_user_buffer find_registration(const struct weft_call *call,
						 enum weft_buffer buffer)
{
	enum weft_collective collective = call->signature.collective;
	bool is_input = buffer == WEFT_BUFFER_INPUT;
	bool has_all_shares = is_input ? weft_input_has_all_shares(collective)
				       : weft_output_has_all_shares(collective);
	size_t shares = has_all_shares ? (size_t)call->comm->graph.ranks : 1;

	if (!holds_messages(call, buffer))
		return (struct weft_user_buffer){ 0 };
	return weft_user_reg_find(call->comm->user_regs, is_input ? call->input : call->output,
				  shares * weft_call_count_bytes(call));
}

static int list_net_links(struct weft_comm *comm, struct weft_program *program)
{
	const struct weft_plan *plan = program->plan;
	size_t most = 1;

	for (const struct weft_link *link = comm->gpu->proxy.links; link; link = link->next_proxied)
		most++;
	program->net_links = (struct weft_link **)calloc(most, sizeof(struct weft_link *));
	if (!program->net_links)
		return weft_comm_fail(comm, -ENOMEM, "there is no memory for a plan");
	for (const struct weft_worker *w = plan->workers; w < plan->workers + plan->worker_count;
	     w++) {
		for (const struct weft_step *step = w->steps; step < w->steps + w->count; step++) {
			for (int i = step->sources; i < step->sources + step->destinations; i++) {
				const struct weft_operand *to = &step->operands[i];
				struct weft_link *link;

				if (to->kind != WEFT_PEER || !weft_step_local_result(step))
					continue;
				link = weft_fifo_at(comm->fifos,
						    program->first_channel + to->channel, to->index,
						    true)
					       ->link;
				if (link->flags & WEFT_LINK_DETACHES && link->listed_by != program)
					program->net_links[program->net_link_count++] = link;
				link->listed_by = program;
			}
		}
	}
	return 0;
}

/* The program of a send or a receive is in its link, and so can be found only now. */
int weft_program_prepare(struct weft_call *call)
{
	struct weft_comm *comm = call->comm;
	int err = weft_call_is_p2p(call)
			  ? use_program(call, &p2p_link_of(call)->p2p_program, WEFT_SIMPLE)
			  : 0;

	call->nic_buffers = 0;
	if (err)
		return err;
	call->slicing = slice_call(call);
	if (!comm->gpu->has_detaching_links || !may_detach(call))
		return 0;
	for (enum weft_buffer buffer = 0; buffer < WEFT_BUFFER_SCRATCH; buffer++)
		if (find_registration(call, buffer).serial)
			call->nic_buffers |= WEFT_BIT(buffer);
	if (call->nic_buffers && !call->program->net_links)
		err = list_net_links(comm, call->program);
	for (size_t i = 0; call->nic_buffers && i < call->program->net_link_count; i++)
		weft_detached_connect(call->program->net_links[i]);
	return err ? err : weft_comm_error(comm);
}

static bool nics_can_send(const struct weft_call *call, enum weft_buffer buffer)
{
	const struct weft_program *program = call->program;
	struct weft_user_buffer registration = find_registration(call, buffer);
	bool can = registration.serial != 0;

	for (size_t i = 0; can && i < program->net_link_count; i++)
		can = weft_detached_can_send(program->net_links[i], &registration);
	return can;
}

static void allow_zcopy_from(struct weft_gpu_executor *gpu, struct weft_work *work,
			     enum weft_buffer buffer)
{
	work->zcopy_buffers |= WEFT_BIT(buffer);
	if (gpu->ipc.enabled)
		work->ipc_regs[buffer] = weft_ipc_reg_find(&gpu->ipc, work->buffers[buffer]);
}

static void choose_zcopy_buffers(const struct weft_call *call, struct weft_work *work)
{
	struct weft_gpu_executor *gpu = call->comm->gpu;
	bool may_lend = gpu->has_zcopy_links && is_zcopy_safe(call) &&
			(size_t)work->chunk_bytes * (size_t)call->program->plan->max_step_chunks >=
				WEFT_ZCOPY_MIN_GPU;

	for (enum weft_buffer buffer = 0; buffer < WEFT_BUFFER_SCRATCH; buffer++) {
		if (may_lend && holds_messages(call, buffer))
			allow_zcopy_from(gpu, work, buffer);
		if (call->nic_buffers & WEFT_BIT(buffer) && nics_can_send(call, buffer))
			work->nic_buffers |= WEFT_BIT(buffer);
	}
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
	const struct weft_slicing cut = call->slicing;

	return (struct weft_work){
		.steps = program->steps,
		.progress = program->progress,
		.operands = program->operands,
		.worker_steps = program->worker_steps,
		.worker_operands = program->worker_operands,
		.chunk_stride = (uint16_t)plan->chunk_stride,
		.has_wide_steps = plan->max_operands > WEFT_DEVICE_OPERANDS / 4,
		.ring_scratch_chunks =
			plan->algorithm == WEFT_MSCCL ? 0 : (uint16_t)plan->scratch_chunks,
		.collnet_op = (uint16_t)WEFT_COLLNET_OP(signature->collective, signature->type,
							call->reduction.op),
		.stripes = (uint8_t)plan->stripes,
		.slots = (uint8_t)weft_channel_ring_slots(program->first_channel),
		.buffers = { (char *)call->input, call->output },
		.bias = call->bias,
		.scalar = call->scalar,
		.reduction = call->reduction,
		.bytes = work_bytes(call),
		.slices = cut.slices,
		.chunk_bytes = (uint32_t)cut.chunk_bytes,
		.rings = (uint16_t)cut.rings,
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
	size_t scratch_chunk_bytes;
	int err;

	WEFT_ASSERT(weft_lock_is_mine(&comm->run.lock));
	err = weft_program_load(comm, call->program);
	if (err)
		return err;
	*work = describe_work(call);
	scratch_chunk_bytes =
		work->ring_scratch_chunks ? (size_t)work->rings * work->chunk_bytes : work->bytes;
	err = reserve_scratch(comm,
			      (size_t)call->program->plan->scratch_chunks * scratch_chunk_bytes);
	if (err)
		return err;
	work->buffers[WEFT_BUFFER_SCRATCH] = comm->gpu->programs.scratch;
	choose_zcopy_buffers(call, work);
	return 0;
}

void weft_program_free(struct weft_program *program)
{
	weft_plan_free(program->plan);
	free((void *)program->net_links);
}

void weft_programs_free(struct weft_programs *programs)
{
	for (size_t i = 0; i < WEFT_PROGRAM_BUCKETS; i++) {
		for (struct weft_program *program = programs->buckets[i], *next; program;
		     program = next) {
			next = program->next;
			weft_program_free(program);
			free(program);
		}
	}
	weft_program_free(&programs->local);
}
