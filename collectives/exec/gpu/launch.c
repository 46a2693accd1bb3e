/*
 * Putting a group's calls on their streams. A launch has all that it needs in its arguments. So a
 * CUDA graph that captures one holds nothing that the library must free, and its replay runs no
 * host code.
 */
#include <stdlib.h>

#include "collectives/comm/error.h"
#include "collectives/exec/gpu/gpu.h"

/* The launch that is being filled with one communicator's works. */
struct launch_builder {
	struct weft_gpu_executor *gpu;
	void *stream;
	struct weft_stream_state stream_state;
	unsigned blocks;    /* that its works need */
	unsigned next_ring; /* for the next collective */
	struct weft_launch launch;
};

int weft_launch_order_open(struct weft_launch_order *order, const struct weft_gpu_runtime *runtime)
{
	int err = runtime->event_create(&order->join_event);

	if (!err)
		err = runtime->event_create(&order->capture_event);
	return err ? err : runtime->event_create(&order->replay_event);
}

void weft_launch_order_close(struct weft_launch_order *order,
			     const struct weft_gpu_runtime *runtime)
{
	void *events[] = { order->join_event, order->capture_event, order->replay_event };

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(events) && events[i]; i++)
		runtime->event_destroy(events[i]);
}

/* Launch the works that have been added, if there are any, and start a new launch. */
static int launch_works(struct launch_builder *builder)
{
	struct weft_gpu_executor *gpu = builder->gpu;
	struct weft_launch_hdr *hdr = &builder->launch.hdr;
	bool capturing = builder->stream_state.capture != 0;
	int err;

	if (!hdr->count)
		return 0;
	hdr->serial = capturing ? 0 : atomic_load(&gpu->launches.serial) + 1;
	hdr->overlaps = hdr->tiny && gpu->info.can_overlap && !capturing;
	err = gpu->runtime->launch(&builder->launch, builder->blocks, builder->stream);
	if (!err && !capturing)
		atomic_store(&gpu->launches.serial, hdr->serial);
	weft_proxy_kick(&gpu->proxy);
	hdr->count = 0;
	hdr->tiny = 0;
	builder->blocks = 0;
	builder->next_ring = 0;
	return err;
}

static void add_work(struct launch_builder *builder, const struct weft_work *work)
{
	builder->launch.hdr.tiny = 0;
	builder->launch.works[builder->launch.hdr.count++] = *work;
	builder->blocks = WEFT_MAX(builder->blocks,
				   work->first_block + (unsigned)work->rings * work->workers);
}

/* Whether the work can run in the kernel for tiny all-reduces, if it is alone in its launch. */
static bool is_tiny(const struct weft_call *call, const struct weft_work *work)
{
	const struct weft_plan *plan = call->program->plan;
	bool protocol_fits = work->protocol == WEFT_LL || (work->protocol == WEFT_SIMPLE &&
							   work->chunk_bytes < WEFT_ZCOPY_MIN_GPU);

	return plan->collective == WEFT_ALL_REDUCE && plan->algorithm == WEFT_ONE_SHOT &&
	       protocol_fits && !call->comm->gpu->has_unpacking_links &&
	       call->comm->graph.ranks <= WEFT_TINY_RANKS && work->bytes &&
	       work->slices == work->rings && !work->bias && !work->reduction.scales &&
	       !work->reduction.divisor;
}

/*
 * Small collectives run side by side, each on the next rings. Within a launch, one block must do
 * all that is done on a ring, in the order of the works. So a plan that has several workers on any
 * rank gets a launch to itself.
 */
static int add_collective(struct launch_builder *builder, struct weft_call *call)
{
	const struct weft_plan *plan = call->program->plan;
	bool needs_own_launch = plan->max_workers > 1 || plan->algorithm == WEFT_MSCCL;
	struct weft_work work;
	int err = weft_program_make_work(call, &work);

	if (!err && (needs_own_launch || builder->launch.hdr.count == WEFT_LAUNCH_WORKS))
		err = launch_works(builder);
	if (err)
		return err;
	if (!call->is_local && !plan->has_scratch) {
		int rings = weft_channel_rings(call->comm, call->program->first_channel);

		if (builder->next_ring + work.rings > (unsigned)rings)
			builder->next_ring = 0;
		work.first_block = work.first_ring = (uint16_t)builder->next_ring;
		builder->next_ring += work.rings;
	}
	add_work(builder, &work);
	if (builder->launch.hdr.count == 1 && is_tiny(call, &work))
		builder->launch.hdr.tiny = (uint8_t)call->comm->graph.ranks;
	return needs_own_launch ? launch_works(builder) : 0;
}

/* A send or a receive. A send and the receive that matches it have the same distance and index. */
struct p2p_entry {
	struct weft_call *call;
	int distance; /* from the sender's rank up to the receiver's, modulo the ranks */
	size_t index; /* among the group's sends, or its receives, at that distance */
};

static int p2p_distance(const struct weft_call *call)
{
	const struct weft_comm *comm = call->comm;
	int difference =
		weft_call_is_send(call) ? call->peer - comm->rank : comm->rank - call->peer;

	return (difference + comm->graph.ranks) % comm->graph.ranks;
}

static int compare_p2p(const void *left, const void *right)
{
	const struct p2p_entry *a = left, *b = right;

	if (a->distance != b->distance)
		return a->distance - b->distance;
	if (a->index != b->index)
		return a->index < b->index ? -1 : 1;
	if (a->call->signature.collective != b->call->signature.collective)
		return a->call->signature.collective - b->call->signature.collective;
	return a->call < b->call ? -1 : 1;
}

/* The first sort, with every index 0, brings each FIFO's calls together so they can be numbered. */
static void sort_p2p(struct p2p_entry *list, size_t count)
{
	qsort(list, count, sizeof(*list), compare_p2p);
	for (size_t i = 1; i < count; i++)
		if (list[i].distance == list[i - 1].distance &&
		    list[i].call->signature.collective == list[i - 1].call->signature.collective)
			list[i].index = list[i - 1].index + 1;
	qsort(list, count, sizeof(*list), compare_p2p);
}

/*
 * Each distance has blocks that receive and blocks that send. Where there are too few blocks, or
 * too many calls for one launch, calls run one after another. All ranks then use the same order,
 * and never split a send from the receive of its distance and index, so they cannot deadlock.
 */
static int add_p2p(struct launch_builder *builder, const struct p2p_entry *list, size_t count)
{
	int rings = builder->gpu->rings[WEFT_P2P_CHAN_GROUP];
	int parallel_distances = WEFT_MAX(builder->gpu->blocks / (2 * rings), 1);

	for (size_t i = 0; i < count; i++) {
		const struct p2p_entry *entry = &list[i];
		bool starts_pair = i == 0 || entry->distance != list[i - 1].distance ||
				   entry->index != list[i - 1].index;
		int first_block = (entry->distance - 1) % parallel_distances * 2 * rings, err = 0;
		struct weft_work work;

		if (starts_pair && builder->launch.hdr.count >= WEFT_LAUNCH_WORKS - 1)
			err = launch_works(builder);
		if (!err)
			err = weft_program_make_work(entry->call, &work);
		if (err)
			return err;
		if (weft_call_is_send(entry->call))
			first_block += rings;
		work.first_block = (uint16_t)first_block;
		add_work(builder, &work);
	}
	return 0;
}

/*
 * Launch the communicator's calls: its collectives in their order, and then its sends and receives.
 */
static int launch_calls(struct launch_builder *builder, struct weft_comm *comm,
			struct weft_call *calls, size_t count)
{
	struct p2p_entry *p2p = NULL;
	size_t p2p_count = 0;
	int err = 0;

	for (struct weft_call *call = calls; !err && call < calls + count; call++) {
		if (call->comm != comm)
			continue;
		if (!weft_call_is_p2p(call)) {
			err = add_collective(builder, call);
			continue;
		}
		if (!p2p)
			p2p = calloc(count, sizeof(*p2p));
		if (p2p)
			p2p[p2p_count++] = (struct p2p_entry){ call, p2p_distance(call), 0 };
		else
			err = weft_fail(ENOMEM, "cannot run a group of %zu calls", count);
	}
	if (!err && p2p) {
		sort_p2p(p2p, p2p_count);
		err = add_p2p(builder, p2p, p2p_count);
	}
	free(p2p);
	return err ? err : launch_works(builder);
}

/* Make the group's first stream wait for the other stream, or else the reverse. */
static int join_stream(struct launch_builder *builder, void *other, bool first_waits)
{
	const struct weft_gpu_runtime *runtime = builder->gpu->runtime;
	void *event = builder->gpu->launches.join_event;
	struct weft_stream_state state;
	int err = runtime->stream_state(other, &state);

	if (err)
		return err;
	if (state.capture != builder->stream_state.capture)
		return weft_refuse(EPERM,
				   "a group's streams must all be in one capture, or in none");
	err = runtime->event_record(event, first_waits ? other : builder->stream, false);
	return err ? err
		   : runtime->stream_wait(first_waits ? builder->stream : other, event, false);
}

/*
 * A group runs on its first stream. That waits for the other streams before, and they for it after.
 */
static int join_streams(struct launch_builder *builder, struct weft_comm *comm,
			const struct weft_call *calls, size_t count, bool first_waits)
{
	void *last_joined = builder->stream;
	int err = 0;

	for (const struct weft_call *call = calls; !err && call < calls + count; call++) {
		if (call->comm != comm || call->stream == last_joined ||
		    call->stream == builder->stream)
			continue;
		last_joined = call->stream;
		err = join_stream(builder, call->stream, first_waits);
	}
	return err;
}

/*
 * A communicator's launches run in their order, whatever their streams. The previous launch's
 * stream may be gone, and an event after every launch would slow them all. So on a change of
 * stream, a kernel of one block waits for the previous launch's serial. Captured launches have no
 * serials, and do use events.
 */
static int wait_for_previous_launch(struct launch_builder *builder)
{
	struct weft_gpu_executor *gpu = builder->gpu;
	struct weft_launch_order *order = &gpu->launches;
	const struct weft_stream_state *state = &builder->stream_state;
	bool capturing = state->capture != 0;
	int err = 0;

	if (capturing && state->capture == order->last_captured_stream.capture) {
		if (state->id == order->last_captured_stream.id)
			return 0;
		return gpu->runtime->stream_wait(builder->stream, order->capture_event, false);
	}
	if (capturing)
		atomic_store(&order->ever_captured, true);
	if (atomic_load(&order->ever_captured))
		err = gpu->runtime->stream_wait(builder->stream, order->replay_event, capturing);
	if (err || (!capturing && state->id == order->last_stream.id) || !weft_gpu_is_busy(gpu))
		return err;
	builder->launch.hdr.after = atomic_load(&order->serial);
	err = gpu->runtime->launch(&builder->launch, 1, builder->stream);
	builder->launch.hdr.after = 0;
	return err;
}

/* Leave what the next wait_for_previous_launch() needs. */
static int mark_latest_launch(struct launch_builder *builder)
{
	const struct weft_gpu_runtime *runtime = builder->gpu->runtime;
	struct weft_launch_order *order = &builder->gpu->launches;
	bool capturing = builder->stream_state.capture != 0;
	int err = 0;

	if (capturing) {
		err = runtime->event_record(order->capture_event, builder->stream, false);
		order->last_captured_stream = builder->stream_state;
	} else {
		order->last_stream = builder->stream_state;
	}
	if (err || !atomic_load(&order->ever_captured))
		return err;
	return runtime->event_record(order->replay_event, builder->stream, capturing);
}

static void *first_stream(const struct weft_comm *comm, const struct weft_call *calls)
{
	while (calls->comm != comm)
		calls++;
	return calls->stream;
}

/* The builder's fields are set one by one, since its launch has 4 KiB that need no clearing. */
static int launch_on_comm(struct weft_comm *comm, struct weft_call *calls, size_t count)
{
	const struct weft_gpu_runtime *runtime = comm->gpu->runtime;
	struct weft_gpu_guard guard;
	struct launch_builder builder;
	int err = runtime->enter(comm->options.device, &guard);

	WEFT_ASSERT(weft_lock_is_mine(&comm->run.lock));
	if (err)
		return err;
	builder.gpu = comm->gpu;
	builder.stream = first_stream(comm, calls);
	builder.blocks = 0;
	builder.next_ring = 0;
	builder.launch.hdr = comm->gpu->launch_hdr;
	err = runtime->stream_state(builder.stream, &builder.stream_state);
	if (!err)
		err = join_streams(&builder, comm, calls, count, true);
	if (!err)
		err = wait_for_previous_launch(&builder);
	if (!err)
		err = launch_calls(&builder, comm, calls, count);
	if (!err)
		err = mark_latest_launch(&builder);
	if (!err)
		err = join_streams(&builder, comm, calls, count, false);
	runtime->leave(&guard);
	return err;
}

static bool are_ranks_on_one_gpu(const struct weft_comm *a, const struct weft_comm *b)
{
	return a->options.device == b->options.device && a->oob.id == b->oob.id;
}

static int check_streams(const struct weft_call *calls, const struct weft_comm *comms)
{
	for (const struct weft_comm *a = comms; a; a = a->run.next_in_group)
		for (const struct weft_comm *b = a->run.next_in_group; b; b = b->run.next_in_group)
			if (are_ranks_on_one_gpu(a, b) &&
			    first_stream(a, calls) == first_stream(b, calls))
				return weft_refuse(EPERM,
						   "ranks %d and %d share a GPU and a stream, and "
						   "so would wait for each other; give each a "
						   "stream of its own",
						   b->rank, a->rank);
	return 0;
}

static bool progress_connecting(struct weft_comm *comm)
{
	struct weft_gpu_guard guard;
	bool progressed;

	if (comm->gpu->runtime->enter(comm->options.device, &guard)) {
		weft_comm_fail(comm, -ENOEXEC, "its GPU has failed");
		return false;
	}
	progressed = weft_fifos_progress(comm);
	comm->gpu->runtime->leave(&guard);
	return progressed;
}

static void probe_connecting_peers(struct weft_comm *comms, const struct weft_wait *wait)
{
	for (struct weft_comm *comm = comms; comm; comm = comm->run.next_in_group) {
		const struct weft_fifo *fifo = weft_fifos_first_busy(comm);

		if (fifo)
			weft_fifo_probe_peer(fifo, wait);
	}
}

/* This is the only place in which a call on a GPU makes its thread wait for other ranks. */
static int connect_links(struct weft_comm *comms)
{
	struct weft_wait wait = { 0 };

	for (;;) {
		bool progressed = false, busy = false;

		for (struct weft_comm *comm = comms; comm; comm = comm->run.next_in_group) {
			if (weft_fifos_are_busy(comm))
				progressed |= progress_connecting(comm);
			busy |= weft_fifos_are_busy(comm);
			if (weft_comm_error(comm))
				return weft_comm_error(comm);
			if (progressed && wait.since)
				weft_comm_wait_over(comm);
		}
		if (!busy)
			return 0;
		if (progressed)
			wait = (struct weft_wait){ 0 };
		else if (weft_wait_pause(&wait, true))
			probe_connecting_peers(comms, &wait);
	}
}

int weft_gpu_run(struct weft_call *calls, size_t count, struct weft_comm *comms)
{
	int err = check_streams(calls, comms);

	for (size_t i = 0; !err && i < count; i++)
		err = weft_program_select(&calls[i]);
	if (!err)
		err = connect_links(comms);
	for (struct weft_comm *comm = comms; !err && comm; comm = comm->run.next_in_group)
		err = launch_on_comm(comm, calls, count);
	return err;
}
