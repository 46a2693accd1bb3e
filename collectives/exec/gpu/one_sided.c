#include <unistd.h>

#include "collectives/exec/gpu/gpu.h"

#define BLOCK_BYTES (64 * WEFT_KIB) /* A copy of so many bytes is worth a block. */

/* Memory that is not the runtime's can be used only where it is, by ranks on the same GPU. */
struct gpu_window_share {
	struct weft_gpu_share share;
	char *memory;
	bool is_exported;
};

static_assert(sizeof(struct gpu_window_share) <= sizeof(struct weft_window_share), "it fits");

static int on_device(struct weft_comm *comm, int (*step)(struct weft_comm *comm))
{
	const struct weft_gpu_runtime *runtime = comm->gpu->runtime;
	struct weft_gpu_guard guard;
	int err = runtime->enter(comm->options.device, &guard);

	if (err)
		return err;
	err = step(comm);
	runtime->leave(&guard);
	return err;
}

static bool needs_flush(const struct weft_comm *comm)
{
	return comm->gpu->info.needs_flush || comm->gpu->has_c2c ||
	       comm->options.config.force_flush;
}

static bool share(struct weft_comm *comm, void *memory, size_t bytes, struct weft_window_share *out)
{
	struct gpu_window_share shared = { .memory = memory };

	shared.is_exported =
		!weft_gpu_share(comm, memory, bytes, (unsigned)comm->graph.ranks, &shared.share);
	memcpy(out, &shared, sizeof(shared));
	return true;
}

static void unshare_memory(const struct weft_window_share *from)
{
	struct gpu_window_share shared;

	memcpy(&shared, from, sizeof(shared));
	if (shared.is_exported)
		weft_fd_withdraw(&shared.share.ticket);
}

static bool can_map(const struct weft_comm *comm, int rank)
{
	return comm->gpu->reach.with_rank[rank] != WEFT_PEER_ACCESS_NONE;
}

static bool map(struct weft_comm *comm, int rank, const struct weft_window_share *from,
		size_t bytes, struct weft_window_mapping *mapping)
{
	const struct weft_gpu_runtime *runtime = comm->gpu->runtime;
	const struct weft_gpu_handle *handle;
	struct gpu_window_share shared;
	struct weft_gpu_import import;
	struct weft_gpu_guard guard;
	int err;

	memcpy(&shared, from, sizeof(shared));
	handle = &shared.share.handle;
	if (!shared.is_exported) {
		if (weft_comm_shares_process(comm, rank) &&
		    weft_peers_share_gpu(&comm->peers[rank], &comm->peers[comm->rank]))
			mapping->memory = shared.memory;
		return mapping->memory != NULL;
	}
	if (bytes > handle->bytes - handle->offset || runtime->enter(comm->options.device, &guard))
		return false;
	err = weft_gpu_import(comm, rank, &shared.share, WEFT_IPC_MAP_TIMEOUT_NS, &import);
	runtime->leave(&guard);
	if (!err)
		*mapping = (struct weft_window_mapping){ import.memory, import.mapping, 0 };
	return !err;
}

static void unmap(struct weft_comm *comm, const struct weft_window_mapping *mapping)
{
	comm->gpu->runtime->release(mapping->base);
}

/* After an abort, kernels may still be queued. */
static void keep_mapping(struct weft_comm *comm, const struct weft_window_mapping *mapping)
{
	weft_gpu_adopt_import(comm, mapping->base);
}

/* Releasing under HIP would wait for every kernel, and a replay has no serial. */
static void count_launches(const struct weft_comm *comm, uint64_t *begun, uint64_t *ended)
{
	const struct weft_gpu_runtime *runtime = comm->gpu->runtime;
	struct weft_gpu_guard guard;

	*begun = atomic_load(&comm->gpu->order.serial) + 1;
	*ended = 0;
	if (runtime->enter(comm->options.device, &guard))
		return;
	if (!weft_order_has_pending_replay(comm) &&
	    !(comm->gpu->info.release_waits && weft_gpu_is_busy(comm->gpu)))
		*ended = weft_gpu_finished(comm->gpu) + 1;
	runtime->leave(&guard);
}

static int pin(struct weft_comm *comm, void *host, size_t bytes, void **address)
{
	const struct weft_gpu_runtime *runtime = comm->gpu->runtime;
	struct weft_gpu_guard guard;
	int err = runtime->enter(comm->options.device, &guard);

	if (err)
		return err;
	err = weft_gpu_pin_host(comm, host, bytes, address);
	runtime->leave(&guard);
	return err;
}

static int allocate(struct weft_comm *comm, size_t bytes, void **memory)
{
	const struct weft_gpu_runtime *runtime = comm->gpu->runtime;
	struct weft_gpu_guard guard;
	int err = runtime->enter(comm->options.device, &guard);

	if (err)
		return err;
	err = weft_gpu_alloc_small(comm, WEFT_POOL_POLLED, bytes, memory);
	if (!err && bytes > WEFT_POOL_OBJECT_BYTES)
		err = runtime->upload(*memory, NULL, bytes);
	runtime->leave(&guard);
	return err;
}

const struct weft_window_ops weft_gpu_window_ops = {
	.share = share,
	.map = map,
	.unmap = unmap,
	.on_device = on_device,
	.needs_flush = needs_flush,
	.unshare = unshare_memory,
	.can_map = can_map,
	.keep_mapping = keep_mapping,
	.count_launches = count_launches,
	.pin = pin,
	.allocate = allocate,
};

/* On one host the proxy has had no reason to watch for launches, so it is woken. */
static int open_queue(struct weft_comm *comm)
{
	struct weft_gpu_one_sided *state = &comm->gpu->one_sided;
	void *queue;
	int err = weft_gpu_alloc_host(
		comm, WEFT_ROUND_UP(sizeof(struct weft_window_queue), (size_t)getpagesize()),
		&queue, (void **)&state->queue_on_gpu);

	if (err)
		return err;
	((struct weft_window_queue *)queue)->awaited_peer = -1;
	atomic_store(&state->queue, queue);
	weft_sem_post(&comm->gpu->proxy.wakeup);
	return 0;
}

int weft_one_sided_launch(struct weft_comm *comm)
{
	struct weft_gpu_one_sided *state = &comm->gpu->one_sided;
	struct weft_window_launch launch = { .hdr = comm->gpu->launch_hdr };
	struct weft_kernel_call call = { .kernel = WEFT_KERNEL_WINDOW, .arguments = &launch };
	unsigned count = weft_windows_next_batch(&state->cursor, launch.ops);
	uint64_t copied = 0;

	launch.hdr.count = (uint8_t)count;
	for (const struct weft_window_op *op = launch.ops; op < launch.ops + count; op++) {
		if (op->kind == WEFT_WINDOW_COPY)
			copied += op->amount;
		if (op->kind != WEFT_WINDOW_POST)
			continue;
		if (!atomic_load(&state->queue)) {
			int err = open_queue(comm);

			if (err)
				return err;
		}
		launch.queue = state->queue_on_gpu;
	}
	call.blocks =
		(unsigned)WEFT_MIN(copied / BLOCK_BYTES + 1, (uint64_t)comm->graph.gpu.blocks);
	call.threads =
		(unsigned)WEFT_MIN(WEFT_MAX(copied / 16, WEFT_WINDOW_OPS), WEFT_BLOCK_THREADS);
	return weft_order_launch(comm, &launch.hdr, &call);
}

bool weft_one_sided_progress(struct weft_comm *comm, bool *has_unsent)
{
	struct weft_gpu_one_sided *state = &comm->gpu->one_sided;
	struct weft_window_queue *queue = atomic_load(&state->queue);
	struct weft_window_posts *posts = &state->posts;
	bool progressed;

	if (!queue)
		return false;
	if (posts->finished == posts->count) {
		if (__atomic_load_n(&queue->queued, __ATOMIC_ACQUIRE) == state->taken)
			return false;
		state->taken++;
		posts->ops = queue->ops;
		posts->count = WEFT_MIN(queue->count, WEFT_WINDOW_OPS);
		posts->posted = posts->finished = 0;
	}
	progressed = weft_windows_advance(comm, posts);
	if (posts->finished == posts->count) {
		__atomic_store_n(&queue->awaited_peer, -1, __ATOMIC_RELAXED);
		__atomic_store_n(&queue->done, state->taken, __ATOMIC_RELEASE);
	} else {
		__atomic_store_n(&queue->awaited_peer, posts->ops[posts->finished].peer,
				 __ATOMIC_RELAXED);
		*has_unsent = true;
	}
	return progressed;
}
