/* Registering and deregistering windows, and the life of a communicator's part for them. */
#include <stdlib.h>

#include "collectives/comm/error.h"
#include "collectives/window/state.h"

/* If some rank has gone, the handles that others may want are never all gathered. */
#define GATHER_WAIT_NS WEFT_SEC

struct weft_windows *weft_windows_create(const struct weft_window_ops *ops)
{
	struct weft_windows *windows = calloc(1, sizeof(*windows));
	pthread_condattr_t monotonic;

	if (!windows)
		return NULL;
	windows->ops = ops;
	pthread_mutex_init(&windows->data_lock, NULL);
	pthread_mutex_init(&windows->lock, NULL);
	pthread_condattr_init(&monotonic);
	pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
	pthread_cond_init(&windows->returned, &monotonic);
	TAILQ_INIT(&windows->inbox);
	return windows;
}

/*
 * The handles of the RMA table are gathered as soon as puts are likely, because a rank that takes
 * no part in them may have gone by the first. If the thread cannot start, that put tries again.
 */
static void gather_early(struct weft_comm *comm)
{
	struct weft_windows *windows = comm->windows;

	if (!comm->netdevs || windows->gathers || !weft_windows_word_count(comm))
		return;
	windows->gathers = true;
	weft_windows_wake(comm);
}

void weft_windows_configure(struct weft_comm *comm)
{
	pthread_mutex_lock(&comm->windows->lock);
	if (comm->options.rma_eager || comm->windows->symmetric_count)
		gather_early(comm);
	pthread_mutex_unlock(&comm->windows->lock);
	weft_sem_post(&comm->windows->wakeup);
}

void weft_windows_await_gathering(struct weft_comm *comm)
{
	struct weft_windows *windows = comm->windows;
	uint64_t start = weft_now();
	struct weft_wait wait = { 0 };
	bool gathers;

	pthread_mutex_lock(&windows->lock);
	gathers = windows->gathers && windows->has_thread;
	pthread_mutex_unlock(&windows->lock);
	while (gathers && !atomic_load(&windows->table.has_handles) && !weft_comm_error(comm) &&
	       weft_now() - start < GATHER_WAIT_NS)
		weft_wait_pause(&wait, true);
}

int weft_window_register(struct weft_comm *comm, void *memory, size_t bytes, bool is_symmetric,
			 void *registration, struct weft_window **out)
{
	struct weft_windows *windows = comm->windows;
	struct weft_window *window = malloc(sizeof(*window));

	if (!window)
		return weft_fail(ENOMEM, "cannot allocate a window");
	pthread_mutex_lock(&windows->lock);
	*window = (struct weft_window){ .next = windows->list,
					.memory = memory,
					.bytes = bytes,
					.number = ++windows->count,
					.symmetric = is_symmetric ? ++windows->symmetric_count : 0,
					.registration = registration,
					.guard = -1 };
	windows->list = window;
	if (is_symmetric && atomic_load(&comm->liveness.set_up_at))
		gather_early(comm);
	if (windows->has_thread)
		weft_sem_post(&windows->wakeup);
	pthread_mutex_unlock(&windows->lock);
	*out = window;
	return 0;
}

/* Needs the lock. */
static struct weft_window *find_handle(const struct weft_windows *windows, const void *handle)
{
	struct weft_window *window = windows->list;

	while (window && window != handle)
		window = window->next;
	return window && !window->is_gone ? window : NULL;
}

static int refuse_handle(const void *handle)
{
	return weft_refuse(EPERM, "%p is no window of this communicator", handle);
}

/* Take a window that is gone, and not borrowed, from all that could write to it. */
static void withdraw(struct weft_comm *comm, struct weft_window *window)
{
	struct weft_windows *windows = comm->windows;

	if (window->guard >= 0)
		weft_window_drop_guard(windows, window->guard);
	if (window->is_shared && windows->ops->unshare)
		windows->ops->unshare(&window->share);
	if (!window->region)
		return;
	if (weft_comm_error(comm))
		weft_windows_abort_table(windows);
	pthread_mutex_lock(&windows->data_lock);
	weft_rmadev_deregister(windows->table.rmadev, window->region);
	pthread_mutex_unlock(&windows->data_lock);
}

/*
 * A plugin's table may keep the thread waiting for a rank that has failed. The window then stays
 * with the thread until the communicator ends.
 */
int weft_window_deregister(struct weft_comm *comm, const void *handle, void **registration)
{
	struct weft_windows *windows = comm->windows;
	struct weft_window *window;
	bool is_borrowed = false;

	pthread_mutex_lock(&windows->lock);
	window = find_handle(windows, handle);
	if (window) {
		*registration = window->registration;
		window->is_gone = true;
		while ((is_borrowed = windows->borrowed == window) &&
		       !(weft_comm_error(comm) && windows->is_in_plugin))
			weft_windows_await_return(windows);
	}
	pthread_mutex_unlock(&windows->lock);
	if (!window)
		return refuse_handle(handle);
	if (is_borrowed) {
		weft_windows_abort_table(windows);
		return 0;
	}
	withdraw(comm, window);
	pthread_mutex_lock(&windows->lock);
	window->is_unused = true;
	pthread_mutex_unlock(&windows->lock);
	return 0;
}

int weft_window_get_memory(struct weft_comm *comm, const void *handle, void **memory)
{
	const struct weft_window *window;

	pthread_mutex_lock(&comm->windows->lock);
	window = find_handle(comm->windows, handle);
	if (window)
		*memory = window->memory;
	pthread_mutex_unlock(&comm->windows->lock);
	return window ? 0 : refuse_handle(handle);
}

bool weft_windows_have_signals(struct weft_comm *comm)
{
	bool has_window;

	pthread_mutex_lock(&comm->windows->lock);
	has_window = comm->windows->count;
	pthread_mutex_unlock(&comm->windows->lock);
	return has_window || comm->options.rma_eager;
}

/* Of the symmetric windows that have the first byte, prefer one that has all. Needs the lock. */
static const struct weft_window *find_source(const struct weft_windows *windows, const char *memory,
					     size_t bytes)
{
	const struct weft_window *partial = NULL;

	for (const struct weft_window *window = windows->list; window; window = window->next) {
		if (window->is_gone || !window->symmetric)
			continue;
		if (weft_covers(window->memory, window->bytes, memory, bytes))
			return window;
		if (weft_covers(window->memory, window->bytes, memory, 1))
			partial = window;
	}
	return partial;
}

int weft_windows_locate(struct weft_call *call, const void *handle)
{
	struct weft_windows *windows = call->comm->windows;
	struct weft_one_sided *put = &call->one_sided;
	const struct weft_window *target, *source;
	size_t source_bytes = 0;

	pthread_mutex_lock(&windows->lock);
	target = find_handle(windows, handle);
	source = find_source(windows, call->input, put->amount);
	if (target && source) {
		put->to_window = target->number;
		put->from_window = source->number;
		put->from_offset = (uint64_t)(call->input - source->memory);
		source_bytes = source->bytes;
	}
	pthread_mutex_unlock(&windows->lock);
	if (!target)
		return refuse_handle(handle);
	if (!source)
		return weft_refuse(EINVAL,
				   "ncclPutSignal: the source, %p, must be in a window that is "
				   "registered with NCCL_WIN_COLL_SYMMETRIC",
				   (const void *)call->input);
	if (put->amount > source_bytes - put->from_offset)
		return weft_refuse(
			EPERM,
			"ncclPutSignal: %llu bytes at offset %llu are outside the source's "
			"window on rank %d, which has %zu bytes",
			(unsigned long long)put->amount, (unsigned long long)put->from_offset,
			call->comm->rank, source_bytes);
	return 0;
}

static void free_window(struct weft_comm *comm, struct weft_window *window,
			void (*unmap)(struct weft_comm *comm,
				      const struct weft_window_mapping *mapping))
{
	for (int rank = 0; window->remotes && rank < comm->graph.ranks; rank++)
		if (window->remotes[rank].mapping.base)
			unmap(comm, &window->remotes[rank].mapping);
	free(window->remotes);
	free(window);
}

void weft_windows_sweep(struct weft_comm *comm)
{
	struct weft_windows *windows = comm->windows;
	struct weft_window **link = &windows->list, *window, *swept = NULL;
	uint64_t begun = 0, ended = 0;

	if (windows->own_page && windows->ops->count_launches)
		windows->ops->count_launches(comm, &begun, &ended);
	pthread_mutex_lock(&windows->lock);
	while ((window = *link)) {
		if (window->is_unused && !window->is_retired) {
			window->is_retired = true;
			window->last_launch = window->remotes ? begun : 0;
		}
		if (window->is_retired && window->last_launch <= ended) {
			*link = window->next;
			window->next = swept;
			swept = window;
		} else {
			link = &window->next;
		}
	}
	pthread_mutex_unlock(&windows->lock);
	while ((window = swept)) {
		swept = window->next;
		free_window(comm, window, windows->ops->unmap);
	}
}

static void close_table(struct weft_comm *comm)
{
	struct weft_window_table *table = &comm->windows->table;

	if (weft_comm_error(comm))
		weft_windows_abort_table(comm->windows);
	if (table->signal_region)
		weft_rmadev_deregister(table->rmadev, table->signal_region);
	weft_rmadev_close(table->rmadev);
	free(table->handles);
}

void weft_windows_destroy(struct weft_comm *comm)
{
	struct weft_windows *windows = comm->windows;
	struct weft_window *window;
	struct weft_oob_msg *msg;

	if (!windows || windows->is_abandoned)
		return;
	if (windows->own_page)
		weft_info(WEFT_LOG_NET,
			  "rank %d put %llu bytes by copying, and %llu through the RMA table",
			  comm->rank, (unsigned long long)windows->copied_bytes,
			  (unsigned long long)windows->table_bytes);
	while ((window = windows->list)) {
		windows->list = window->next;
		if (!window->is_unused)
			withdraw(comm, window);
		free_window(comm, window,
			    windows->ops->keep_mapping ? windows->ops->keep_mapping
						       : windows->ops->unmap);
	}
	close_table(comm);
	for (int rank = 0; windows->peers && rank < comm->graph.ranks; rank++)
		if (windows->peers[rank].page_mapping.base)
			windows->ops->unmap(comm, &windows->peers[rank].page_mapping);
	if (!windows->ops->allocate)
		free(windows->awaited);
	weft_windows_close_signals(windows);
	while ((msg = TAILQ_FIRST(&windows->inbox))) {
		TAILQ_REMOVE(&windows->inbox, msg, link);
		free(msg);
	}
	free(windows);
}
