/*
 * Putting a group's calls on their streams. A launch has all that it needs in its arguments. So a
 * CUDA graph that captures one holds nothing that the library must free, and its replay runs no
 * host code.
 */
#include "collectives/exec/gpu/gpu.h"

struct group {
	struct weft_call *calls;
	size_t count;
	int device; /* that is current */
};

/* Launch the works that have been added, if there are any, and start a new launch. */
static int launch_works(struct weft_comm *comm)
{
	struct weft_launch_builder *builder = &comm->gpu->builder;
	struct weft_launch_hdr *hdr = &builder->launch.hdr;
	struct weft_kernel_call call = { .kernel = hdr->count > 1 ? WEFT_KERNEL_MANY
								  : WEFT_KERNEL_ONE,
					 .arguments = &builder->launch,
					 .blocks = builder->blocks,
					 .threads = builder->short_threads,
					 .begun_event = builder->begun_event };
	int err;

	if (!hdr->count)
		return 0;
	if (builder->short_threads)
		call.kernel = builder->launch.works->protocol == WEFT_LL ? WEFT_KERNEL_SHORT_LL
									 : WEFT_KERNEL_SHORT_SIMPLE;
	err = weft_order_launch(comm, hdr, &call);
	*hdr = comm->gpu->launch_hdr;
	builder->has_launched = true;
	builder->blocks = 0;
	builder->next_ring = 0;
	builder->begun_event = NULL;
	return err;
}

static void add_work(struct weft_launch_builder *builder, struct weft_work *work)
{
	struct weft_launch_hdr *hdr = &builder->launch.hdr;

	if (work->number)
		work->turn = hdr->collectives++;
	builder->launch.works[hdr->count++] = *work;
	builder->blocks = WEFT_MAX(builder->blocks,
				   work->first_block + (unsigned)work->rings * work->workers);
}

/* Whether the work can run in the short kernel, if it is alone in its launch. */
static bool is_short(const struct weft_call *call, const struct weft_work *work)
{
	return call->program->may_be_short && !call->comm->gpu->has_unpacking_links &&
	       weft_slice_is_short(work->protocol, work->chunk_bytes, call->program->phase_steps) &&
	       work->bytes && work->slices == work->rings && !work->bias && !work->scalar &&
	       !work->reduction.divisor;
}

/* A thread for each unit of each step in a phase, and warps of their own for the operands. */
static unsigned count_short_threads(const struct weft_program *program,
				    const struct weft_work *work)
{
	unsigned units = 1;

	while (units * 16 < WEFT_MIN(work->chunk_bytes, work->bytes))
		units *= 2;
	return WEFT_ROUND_UP(units * program->phase_steps, WEFT_CUDA_WARP) + work->worker_operands;
}

/*
 * Small collectives run side by side, each on the next rings. Within a launch, one block must do
 * all that is done on a ring, in the order of the works. So a plan that has several workers on any
 * rank gets a launch to itself, and so does one that uses the scratch.
 */
static int add_collective(struct weft_call *call)
{
	struct weft_launch_builder *builder = &call->comm->gpu->builder;
	const struct weft_plan *plan = call->program->plan;
	bool needs_own_launch =
		plan->max_workers > 1 || plan->algorithm == WEFT_MSCCL || plan->scratch_chunks;
	struct weft_work work;
	int err = weft_program_make_work(call, &work);

	if (!err && (needs_own_launch || builder->launch.hdr.count == WEFT_LAUNCH_WORKS))
		err = launch_works(call->comm);
	if (err)
		return err;
	if (!call->is_local) {
		int rings = weft_channel_rings(call->comm, call->program->first_channel);

		if (builder->next_ring + work.rings > (unsigned)rings)
			builder->next_ring = 0;
		work.first_block = work.first_ring = (uint16_t)builder->next_ring;
		builder->next_ring += work.rings;
	}
	add_work(builder, &work);
	if (call->launch_event)
		builder->begun_event = call->launch_event;
	builder->short_threads = builder->launch.hdr.count == 1 && is_short(call, &work)
					 ? count_short_threads(call->program, &work)
					 : 0;
	return needs_own_launch ? launch_works(call->comm) : 0;
}

static int find_stream(struct weft_comm *comm, const struct group *group)
{
	WEFT_ASSERT(weft_lock_is_mine(&comm->run.lock));
	return weft_order_find_stream(comm, group->calls);
}

static int begin_group(struct weft_comm *comm, const struct group *group)
{
	struct weft_launch_builder *builder = &comm->gpu->builder;

	builder->next_call = 0;
	builder->p2p_calls = 0;
	builder->launch.hdr = comm->gpu->launch_hdr;
	return weft_order_begin_group(comm, group->calls, group->count);
}

/* Go on with the communicator's collectives, until there has been a launch or none is left. */
static int take_turn(struct weft_comm *comm, const struct group *group)
{
	struct weft_launch_builder *builder = &comm->gpu->builder;
	int err = 0;

	builder->has_launched = false;
	while (!err && !builder->has_launched && builder->next_call < group->count) {
		struct weft_call *call = &group->calls[builder->next_call++];

		if (call->comm == comm && weft_call_is_p2p(call))
			builder->p2p_calls++;
		else if (call->comm == comm)
			err = add_collective(call);
	}
	return err || builder->next_call < group->count ? err : launch_works(comm);
}

static int end_group(struct weft_comm *comm, const struct group *group)
{
	size_t p2p_calls = comm->gpu->builder.p2p_calls;
	int err = p2p_calls ? weft_p2p_launch(comm, group->calls, p2p_calls) : 0;

	return err ? err : weft_order_end_group(comm, group->calls, group->count);
}

/* Call a function for each communicator from `first` up to `end`, with its GPU current. */
static int for_each_comm(struct weft_comm *first, const struct weft_comm *end,
			 const struct group *group,
			 int (*function)(struct weft_comm *comm, const struct group *group))
{
	int err = 0;

	for (struct weft_comm *comm = first; !err && comm != end; comm = comm->run.next_in_group) {
		const struct weft_gpu_runtime *runtime = comm->gpu->runtime;
		struct weft_gpu_guard guard;

		if (comm->options.device == group->device) {
			err = function(comm, group);
		} else if (!(err = runtime->enter(comm->options.device, &guard))) {
			err = function(comm, group);
			runtime->leave(&guard);
		}
	}
	return err;
}

static bool has_calls_left(const struct weft_comm *first, const struct weft_comm *end,
			   const struct group *group)
{
	while (first != end && first->gpu->builder.next_call == group->count)
		first = first->run.next_in_group;
	return first != end;
}

/*
 * Launch the calls of those ranks of one communicator that the group has: the collectives, and then
 * the sends and receives. The ranks take turns, because a launch blocks once its stream's queue is
 * full, and the kernels there may be waiting for the other ranks' kernels.
 */
static int launch_ranks(struct weft_comm *first, const struct weft_comm *end,
			const struct group *group)
{
	int err = for_each_comm(first, end, group, begin_group);

	while (!err && has_calls_left(first, end, group))
		err = for_each_comm(first, end, group, take_turn);
	return err ? err : for_each_comm(first, end, group, end_group);
}

static int check_streams(const struct weft_comm *comms)
{
	for (const struct weft_comm *a = comms; a; a = a->run.next_in_group)
		for (const struct weft_comm *b = a->run.next_in_group; b && b->oob.id == a->oob.id;
		     b = b->run.next_in_group)
			if (a->options.device == b->options.device &&
			    a->gpu->order.stream == b->gpu->order.stream)
				return weft_refuse(EPERM,
						   "ranks %d and %d share a GPU and a stream, and "
						   "so would wait for each other; give each a "
						   "stream of its own",
						   WEFT_MIN(a->rank, b->rank),
						   WEFT_MAX(a->rank, b->rank));
	return 0;
}

/* Call `launch` for the group's ranks of each communicator. */
static inline int launch_comms(struct weft_comm *comms, const struct group *group,
			       int (*launch)(struct weft_comm *first, const struct weft_comm *end,
					     const struct group *group))
{
	int err = 0;

	for (struct weft_comm *first = comms, *end = comms; !err && first; first = end) {
		while (end && end->oob.id == first->oob.id)
			end = end->run.next_in_group;
		err = launch(first, end, group);
	}
	return err;
}

static int run_group(struct weft_comm *comms, const struct group *group)
{
	int err = for_each_comm(comms, NULL, group, find_stream);
	bool detaches = false;

	if (!err)
		err = check_streams(comms);
	for (size_t i = 0; !err && i < group->count; i++)
		err = weft_program_select(&group->calls[i]);
	if (!err)
		err = weft_links_connect(comms);
	for (size_t i = 0; !err && i < group->count; i++) {
		err = weft_program_prepare(&group->calls[i]);
		detaches |= group->calls[i].nic_buffers != 0;
	}
	if (!err && detaches)
		err = weft_links_connect(comms);
	return err ? err : launch_comms(comms, group, launch_ranks);
}

static int begin_one_sided(struct weft_comm *comm, const struct group *group)
{
	comm->gpu->one_sided.cursor = weft_windows_first(comm, group->calls, group->count);
	return weft_order_begin_group(comm, group->calls, group->count);
}

static bool has_batches_left(const struct weft_comm *comm)
{
	return comm->gpu->one_sided.cursor.next < comm->gpu->one_sided.cursor.end;
}

/* After its last batch, the group is over for the communicator. */
static int launch_batch(struct weft_comm *comm, const struct group *group)
{
	int err;

	if (!has_batches_left(comm))
		return 0;
	err = weft_one_sided_launch(comm);
	return err || has_batches_left(comm)
		       ? err
		       : weft_order_end_group(comm, group->calls, group->count);
}

/* The ranks of one communicator take turns, as in launch_ranks(). */
static int launch_batches(struct weft_comm *first, const struct weft_comm *end,
			  const struct group *group)
{
	int err = for_each_comm(first, end, group, begin_one_sided);

	for (const struct weft_comm *comm = first; comm != end; comm = comm->run.next_in_group)
		while (!err && has_batches_left(comm))
			err = for_each_comm(first, end, group, launch_batch);
	return err;
}

static int run_one_sided(struct weft_comm *comms, const struct group *group)
{
	int err = for_each_comm(comms, NULL, group, find_stream);

	if (!err)
		err = check_streams(comms);
	return err ? err : launch_comms(comms, group, launch_batches);
}

static inline int run_on_gpu(struct weft_call *calls, size_t count, struct weft_comm *comms,
			     int (*run)(struct weft_comm *comms, const struct group *group))
{
	const struct weft_gpu_runtime *runtime = comms->gpu->runtime;
	const struct group group = { calls, count, comms->options.device };
	struct weft_gpu_guard guard;
	int err = runtime->enter(group.device, &guard);

	if (err)
		return err;
	err = run(comms, &group);
	runtime->leave(&guard);
	return err;
}

int weft_gpu_run(struct weft_call *calls, size_t count, struct weft_comm *comms)
{
	return run_on_gpu(calls, count, comms, run_group);
}

int weft_gpu_run_one_sided(struct weft_call *calls, size_t count, struct weft_comm *comms)
{
	return run_on_gpu(calls, count, comms, run_one_sided);
}
