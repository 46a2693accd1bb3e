/*
 * Putting a group's calls on their streams. A launch has all that it needs in its arguments, so a
 * graph that captures one holds nothing of ours, and its replay runs no host code.
 */
#include <stdlib.h>

#include "collectives/gpu/executor.h"
#include "collectives/gpu/gpu.h"

struct launcher {
	struct weft_gpu *gpu;
	void *stream;
	struct weft_stream_state state;
	unsigned blocks, next_ring;
	struct weft_launch launch;
};

static int flush(struct launcher *launcher)
{
	struct weft_gpu *gpu = launcher->gpu;
	struct weft_launch_hdr *head = &launcher->launch.hdr;
	int err;

	if (!head->count)
		return 0;
	head->serial = launcher->state.capture ? 0 : atomic_load(&gpu->launched) + 1;
	head->overlaps = head->tiny && gpu->info.can_overlap && !launcher->state.capture;
	err = gpu->runtime->launch(&launcher->launch, launcher->blocks, launcher->stream);
	if (!err && head->serial)
		atomic_store(&gpu->launched, head->serial);
	if (atomic_load(&gpu->asleep) && atomic_exchange(&gpu->asleep, false))
		sem_post(&gpu->bell);
	head->count = launcher->blocks = launcher->next_ring = head->tiny = 0;
	return err;
}

static void add(struct launcher *launcher, const struct weft_work *work)
{
	launcher->launch.hdr.tiny = 0;
	launcher->launch.works[launcher->launch.hdr.count++] = *work;
	launcher->blocks = WEFT_MAX(launcher->blocks,
				    work->first_block + (unsigned)work->rings * work->workers);
}

static bool is_tiny(const struct weft_call *call, const struct weft_work *work)
{
	const struct weft_plan *plan = call->program->plan;

	return plan->collective == WEFT_ALL_REDUCE && plan->algorithm == WEFT_ONE_SHOT &&
	       !call->comm->gpu->unpacks && call->comm->graph.ranks <= WEFT_TINY_RANKS &&
	       work->bytes && work->slices == work->rings &&
	       (work->protocol == WEFT_LL ||
		(work->protocol == WEFT_SIMPLE && work->chunk_bytes < WEFT_ZCOPY_MIN_GPU)) &&
	       !work->bias && !work->reduction.scales && !work->reduction.divisor;
}

/*
 * Small ones go side by side, on the next rings. A ring's FIFOs must all be one block's, in the
 * order of the works; so a plan of several workers on any rank has a launch to itself.
 */
static int add_collective(struct launcher *launcher, struct weft_call *call)
{
	struct weft_work work;
	int err = weft_program_work(call, &work);
	bool apart = !err && (call->program->plan->max_workers > 1 ||
			      call->program->plan->algorithm == WEFT_MSCCL);

	if (!err && (apart || launcher->launch.hdr.count == WEFT_LAUNCH_WORKS))
		err = flush(launcher);
	if (err)
		return err;
	if (!call->alone && !call->program->plan->has_scratch) {
		if (launcher->next_ring + work.rings >
		    (unsigned)weft_rings_of(call->comm, call->program->channel))
			launcher->next_ring = 0;
		work.first_block = work.first_ring = (uint16_t)launcher->next_ring;
		launcher->next_ring += work.rings;
	}
	add(launcher, &work);
	if (launcher->launch.hdr.count == 1 && is_tiny(call, &work))
		launcher->launch.hdr.tiny = (uint8_t)call->comm->graph.ranks;
	return apart ? flush(launcher) : 0;
}

/* A send and its receive are the same distance apart, and have the same place in their queues. */
struct exchange {
	struct weft_call *call;
	int distance;
	size_t place;
};

static int by_queue(const void *left, const void *right)
{
	const struct exchange *a = left, *b = right;

	if (a->distance != b->distance)
		return a->distance - b->distance;
	if (a->place != b->place)
		return a->place < b->place ? -1 : 1;
	if (a->call->signature.collective != b->call->signature.collective)
		return a->call->signature.collective - b->call->signature.collective;
	return a->call < b->call ? -1 : 1;
}

static void put_in_order(struct exchange *list, size_t count)
{
	qsort(list, count, sizeof(*list), by_queue);
	for (size_t i = 1; i < count; i++)
		if (list[i].distance == list[i - 1].distance &&
		    list[i].call->signature.collective == list[i - 1].call->signature.collective)
			list[i].place = list[i - 1].place + 1;
	qsort(list, count, sizeof(*list), by_queue);
}

/*
 * Each distance has blocks that send and blocks that receive. Where there are too few of them, or
 * too many calls for a launch, all ranks go on in the same order and so cannot wait for each other.
 */
static int add_exchanges(struct launcher *launcher, const struct exchange *list, size_t count)
{
	int rings = launcher->gpu->rings[WEFT_P2P_BAND], err = 0;
	int columns = WEFT_MAX(launcher->gpu->blocks / (2 * rings), 1);

	for (const struct exchange *at = list; !err && at < list + count; at++) {
		struct weft_work work;

		if (launcher->launch.hdr.count >= WEFT_LAUNCH_WORKS - 1 &&
		    (at == list || at->distance != at[-1].distance || at->place != at[-1].place))
			err = flush(launcher);
		if (err || (err = weft_program_work(at->call, &work)))
			break;
		work.first_block =
			(uint16_t)(rings * ((at->distance - 1) % columns * 2 +
					    (at->call->signature.collective == WEFT_SEND)));
		add(launcher, &work);
	}
	return err;
}

static int add_all(struct launcher *launcher, struct weft_comm *comm, struct weft_call *calls,
		   size_t count)
{
	struct exchange *list = NULL;
	int ranks = comm->graph.ranks, err = 0;
	size_t listed = 0;

	for (struct weft_call *call = calls; !err && call < calls + count; call++) {
		int ahead = call->signature.root - comm->rank;

		if (call->comm != comm)
			continue;
		if (!weft_call_is_p2p(call))
			err = add_collective(launcher, call);
		else if (!list && !(list = calloc(count, sizeof(*list))))
			err = weft_fail(ENOMEM, "cannot run a group of %zu calls", count);
		else
			list[listed++] = (struct exchange){
				call,
				(ranks +
				 (call->signature.collective == WEFT_SEND ? ahead : -ahead)) %
					ranks,
				0
			};
	}
	if (!err && list) {
		put_in_order(list, listed);
		err = add_exchanges(launcher, list, listed);
	}
	free(list);
	return err ? err : flush(launcher);
}

/* The group runs on its first stream, which waits for the others before and they for it after. */
static int join_streams(struct launcher *launcher, struct weft_comm *comm,
			const struct weft_call *calls, size_t count, bool before)
{
	const struct weft_gpu_runtime *runtime = launcher->gpu->runtime;
	void *event = launcher->gpu->joining, *last = launcher->stream;
	int err = 0;

	for (const struct weft_call *call = calls; !err && call < calls + count; call++) {
		struct weft_stream_state state;

		if (call->comm != comm || call->stream == last || call->stream == launcher->stream)
			continue;
		last = call->stream;
		if (!(err = runtime->stream_state(last, &state)) &&
		    state.capture != launcher->state.capture)
			err = weft_refuse(
				EPERM, "a group's streams must all be in one capture, or in none");
		if (!err &&
		    !(err = runtime->event_record(event, before ? last : launcher->stream, false)))
			err = runtime->stream_wait(before ? launcher->stream : last, event, false);
	}
	return err;
}

/*
 * A communicator's launches run in their order whatever their streams. The stream of the last may
 * be gone, and an event after each would slow them all; so on a change of stream, a kernel of one
 * block waits for the last one's serial. Graphs have no serials, and do use events.
 */
static int follow_the_last(struct launcher *launcher)
{
	struct weft_gpu *gpu = launcher->gpu;
	const struct weft_stream_state *state = &launcher->state;
	bool continues = state->capture && state->capture == gpu->last_captured.capture;
	int err = 0;

	if (continues)
		return state->id == gpu->last_captured.id
			       ? 0
			       : gpu->runtime->stream_wait(launcher->stream, gpu->in_graph, false);
	if (state->capture)
		atomic_store(&gpu->captured, true);
	if (gpu->captured)
		err = gpu->runtime->stream_wait(launcher->stream, gpu->between_graphs,
						state->capture);
	if (err || (!state->capture && state->id == gpu->last.id) || !weft_gpu_is_busy(gpu))
		return err;
	launcher->launch.hdr.after = atomic_load(&gpu->launched);
	err = gpu->runtime->launch(&launcher->launch, 1, launcher->stream);
	launcher->launch.hdr.after = 0;
	return err;
}

static int become_the_last(struct launcher *launcher)
{
	struct weft_gpu *gpu = launcher->gpu;
	bool captured = launcher->state.capture;
	int err = captured ? gpu->runtime->event_record(gpu->in_graph, launcher->stream, false) : 0;

	*(captured ? &gpu->last_captured : &gpu->last) = launcher->state;
	return err || !gpu->captured ? err
				     : gpu->runtime->event_record(gpu->between_graphs,
								  launcher->stream, captured);
}

static void *first_stream(const struct weft_comm *comm, const struct weft_call *calls)
{
	while (calls->comm != comm)
		calls++;
	return calls->stream;
}

static int launch_all(struct weft_comm *comm, struct weft_call *calls, size_t count)
{
	const struct weft_gpu_runtime *runtime = comm->gpu->runtime;
	struct weft_gpu_guard guard;
	struct launcher launcher;
	int err = runtime->enter(comm->device, &guard);

	if (err)
		return err;
	launcher.gpu = comm->gpu;
	launcher.stream = first_stream(comm, calls);
	launcher.blocks = launcher.next_ring = 0;
	launcher.launch.hdr = comm->gpu->launch_hdr;
	if (!(err = runtime->stream_state(launcher.stream, &launcher.state)) &&
	    !(err = join_streams(&launcher, comm, calls, count, true)) &&
	    !(err = follow_the_last(&launcher)) &&
	    !(err = add_all(&launcher, comm, calls, count)) && !(err = become_the_last(&launcher)))
		err = join_streams(&launcher, comm, calls, count, false);
	runtime->leave(&guard);
	return err;
}

static int check_streams(const struct weft_call *calls, const struct weft_comm *comms)
{
	for (const struct weft_comm *a = comms; a; a = a->next_running)
		for (const struct weft_comm *b = a->next_running; b; b = b->next_running)
			if (a->device == b->device &&
			    a->box.name.secret[0] == b->box.name.secret[0] &&
			    first_stream(a, calls) == first_stream(b, calls))
				return weft_refuse(EPERM,
						   "ranks %d and %d share a GPU and a stream, and "
						   "so would wait "
						   "for each other; give each a stream of its own",
						   b->rank, a->rank);
	return 0;
}

static bool connect_some(struct weft_comm *comm)
{
	struct weft_gpu_guard guard;
	bool moved;

	if (comm->gpu->runtime->enter(comm->device, &guard))
		return weft_comm_fail(comm, -ENOEXEC, "its GPU has failed");
	moved = weft_fifos_progress(comm);
	comm->gpu->runtime->leave(&guard);
	return moved;
}

static int connect_all(struct weft_comm *comms)
{
	for (struct weft_wait wait = { 0 };;) {
		bool moved = false, busy = false;

		for (struct weft_comm *comm = comms; comm; comm = comm->next_running) {
			moved |= !TAILQ_EMPTY(&comm->busy) && connect_some(comm);
			busy |= !TAILQ_EMPTY(&comm->busy);
			if (atomic_load(&comm->err))
				return atomic_load(&comm->err);
			if (moved && wait.since)
				weft_comm_end_wait(comm);
		}
		if (!busy)
			return 0;
		if (moved)
			wait = (struct weft_wait){ 0 };
		else if (weft_wait_pause(&wait, true))
			for (struct weft_comm *comm = comms; comm; comm = comm->next_running)
				weft_fifo_ask_after(weft_fifos_first(comm), &wait);
	}
}

int weft_gpu_run(struct weft_call *calls, size_t count, struct weft_comm *comms)
{
	int err = check_streams(calls, comms);

	for (size_t i = 0; !err && i < count; i++)
		err = weft_program_find(&calls[i]);
	if (!err)
		err = connect_all(comms);
	for (struct weft_comm *comm = comms; !err && comm; comm = comm->next_running)
		err = launch_all(comm, calls, count);
	return err;
}
