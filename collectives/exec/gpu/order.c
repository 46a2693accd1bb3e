#include <stdlib.h>

#include "collectives/exec/gpu/gpu.h"

/*
 * What begins the kernels of a GPU's communicators in the order of their calls. Without that, the
 * ranks' GPUs may fill up with the kernels of different communicators. It lasts as long as the
 * process.
 */
struct weft_gpu_order {
	struct weft_gpu_order *next;
	int device;
	pthread_mutex_t lock;
	/* The latest kernel has begun, of those that were not captured and of those that were. */
	void *begun_event, *captured_event;
	uint64_t capture; /* in which captured_event was recorded */
};

int weft_order_open(struct weft_comm *comm)
{
	const struct weft_gpu_runtime *runtime = comm->gpu->runtime;
	const struct weft_gpu_info *info = &comm->gpu->info;
	struct weft_launch_order *order = &comm->gpu->order;
	int err = runtime->event_create(&order->join_event);

	if (!err)
		err = runtime->event_create(&order->capture_event);
	if (!err && !info->can_wait_value)
		err = runtime->event_create(&order->launch_event);
	if (!err && info->has_external_events && comm->options.mixes_graphs)
		err = runtime->event_create(&order->replay_event);
	return err;
}

void weft_order_close(struct weft_comm *comm)
{
	const struct weft_launch_order *order = &comm->gpu->order;
	void *events[] = { order->join_event, order->capture_event, order->launch_event };

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(events) && events[i]; i++)
		comm->gpu->runtime->event_destroy(events[i]);
}

static int create_gpu_order(const struct weft_comm *comm, struct weft_gpu_order **out)
{
	const struct weft_gpu_runtime *runtime = comm->gpu->runtime;
	struct weft_gpu_order *order = calloc(1, sizeof(*order));
	int err;

	if (!order)
		return weft_fail(ENOMEM, "cannot allocate a communicator");
	err = runtime->event_create(&order->begun_event);
	if (!err)
		err = runtime->event_create(&order->captured_event);
	if (err) {
		free(order);
		return err;
	}
	order->device = comm->options.device;
	pthread_mutex_init(&order->lock, NULL);
	*out = order;
	return 0;
}

/* If two ranks of a process share a GPU, one's second kernel would hold back the other's first. */
int weft_order_configure(struct weft_comm *comm)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static struct weft_gpu_order *orders;
	struct weft_gpu_order **link = &orders;
	int err = 0;

	if (!comm->options.orders_launches)
		return 0;
	for (int rank = 0; rank < comm->graph.ranks; rank++)
		if (rank != comm->rank && weft_comm_shares_process(comm, rank) &&
		    weft_peers_share_gpu(&comm->peers[rank], &comm->peers[comm->rank]))
			return 0;
	pthread_mutex_lock(&lock);
	while (*link && (*link)->device != comm->options.device)
		link = &(*link)->next;
	if (!*link)
		err = create_gpu_order(comm, link);
	comm->gpu->order.gpu_order = *link;
	pthread_mutex_unlock(&lock);
	return err;
}

int weft_order_find_stream(struct weft_comm *comm, const struct weft_call *calls)
{
	struct weft_launch_order *order = &comm->gpu->order;
	int err;

	while (calls->comm != comm)
		calls++;
	order->stream = calls->stream;
	err = comm->gpu->runtime->stream_state(order->stream, &order->stream_state);
	if (!err && order->stream_state.capture)
		weft_call_log_note_capture(&comm->call_log);
	return err;
}

/* Make the group's first stream wait for the other stream, or else the reverse. */
static int join_stream(const struct weft_gpu_executor *gpu, void *other, bool first_waits)
{
	const struct weft_launch_order *order = &gpu->order;
	struct weft_stream_state state;
	int err = gpu->runtime->stream_state(other, &state);

	if (err)
		return err;
	if (state.capture != order->stream_state.capture)
		return weft_refuse(EPERM,
				   "a group's streams must all be in one capture, or in none");
	err = gpu->runtime->event_record(order->join_event, first_waits ? other : order->stream,
					 false);
	return err ? err
		   : gpu->runtime->stream_wait(first_waits ? order->stream : other,
					       order->join_event, false);
}

static int join_streams(const struct weft_comm *comm, const struct weft_call *calls, size_t count,
			bool first_waits)
{
	void *first = comm->gpu->order.stream, *last_joined = first;
	int err = 0;

	for (const struct weft_call *call = calls; !err && call < calls + count; call++) {
		if (call->comm != comm || call->stream == last_joined || call->stream == first)
			continue;
		last_joined = call->stream;
		err = join_stream(comm->gpu, call->stream, first_waits);
	}
	return err;
}

static bool tracks_replays(const struct weft_launch_order *order)
{
	return order->replay_event && atomic_load(&order->ever_captured);
}

/*
 * The previous launch's stream may be gone, and an event after every launch would slow them all. So
 * where it can, a new stream waits for that launch's serial to appear in the status. Captured
 * launches have no serials, and do use events.
 */
static int wait_for_previous_launch(struct weft_gpu_executor *gpu)
{
	struct weft_launch_order *order = &gpu->order;
	const struct weft_stream_state *state = &order->stream_state;
	bool capturing = state->capture != 0;
	int err = 0;

	if (capturing && state->capture == order->last_captured_stream.capture) {
		if (state->id == order->last_captured_stream.id)
			return 0;
		return gpu->runtime->stream_wait(order->stream, order->capture_event, false);
	}
	if (capturing)
		atomic_store(&order->ever_captured, true);
	if (tracks_replays(order))
		err = gpu->runtime->stream_wait(order->stream, order->replay_event, capturing);
	if (err || (capturing ? !order->replay_event : state->id == order->last_stream.id) ||
	    !weft_gpu_is_busy(gpu))
		return err;
	if (order->launch_event)
		return gpu->runtime->stream_wait(order->stream, order->launch_event, capturing);
	return gpu->runtime->stream_wait_value(order->stream, &gpu->launch_hdr.status->finished,
					       atomic_load(&order->serial));
}

int weft_order_begin_group(struct weft_comm *comm, const struct weft_call *calls, size_t count)
{
	int err = join_streams(comm, calls, count, true);

	return err ? err : wait_for_previous_launch(comm->gpu);
}

/* A kernel records only one event as it begins, so the GPU's gives way to the application's. */
static int launch_in_gpu_order(const struct weft_gpu_executor *gpu, struct weft_kernel_call *call)
{
	struct weft_gpu_order *order = gpu->order.gpu_order;
	uint64_t capture = gpu->order.stream_state.capture;
	void *event = capture ? order->captured_event : order->begun_event;
	int err = 0;

	pthread_mutex_lock(&order->lock);
	if (!capture || capture == order->capture)
		err = gpu->runtime->stream_wait(call->stream, event, false);
	if (capture)
		order->capture = capture;
	if (!call->begun_event)
		call->begun_event = event;
	else if (!err)
		err = gpu->runtime->event_record(event, call->stream, false);
	if (!err)
		err = gpu->runtime->launch(call);
	pthread_mutex_unlock(&order->lock);
	return err;
}

int weft_order_launch(struct weft_comm *comm, struct weft_launch_hdr *hdr,
		      struct weft_kernel_call *call)
{
	struct weft_gpu_executor *gpu = comm->gpu;
	struct weft_launch_order *order = &gpu->order;
	bool capturing = order->stream_state.capture != 0;
	int err;

	hdr->serial = capturing ? 0 : atomic_load(&order->serial) + 1;
	call->stream = order->stream;
	call->overlaps =
		gpu->info.can_overlap && !capturing && !call->begun_event && !order->gpu_order;
	err = order->gpu_order ? launch_in_gpu_order(gpu, call) : gpu->runtime->launch(call);
	if (!err && !capturing)
		atomic_store(&order->serial, hdr->serial);
	weft_proxy_kick(&gpu->proxy);
	return err;
}

int weft_order_end_group(struct weft_comm *comm, const struct weft_call *calls, size_t count)
{
	const struct weft_gpu_runtime *runtime = comm->gpu->runtime;
	struct weft_launch_order *order = &comm->gpu->order;
	bool capturing = order->stream_state.capture != 0;
	int err = 0;

	if (capturing) {
		err = runtime->event_record(order->capture_event, order->stream, false);
		order->last_captured_stream = order->stream_state;
	} else {
		if (order->launch_event)
			err = runtime->event_record(order->launch_event, order->stream, false);
		order->last_stream = order->stream_state;
	}
	if (!err && tracks_replays(order))
		err = runtime->event_record(order->replay_event, order->stream, capturing);
	return err ? err : join_streams(comm, calls, count, false);
}

bool weft_order_has_pending_replay(const struct weft_comm *comm)
{
	const struct weft_launch_order *order = &comm->gpu->order;

	return tracks_replays(order) && comm->gpu->runtime->event_is_pending(order->replay_event);
}
