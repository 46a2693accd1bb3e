/* Finding out, at a put's origin, where its target is and which path leads there. */
#include <stdlib.h>
#include <sys/mman.h>

#include "collectives/comm/error.h"
#include "collectives/window/state.h"

#define WARNING_NS (10 * WEFT_SEC)

/* A wait of the running thread for a rank, which may be this one. */
struct rank_wait {
	int rank;
	uint32_t window;
	struct weft_wait wait;
	bool has_probed, has_warned;
};

static int pause_for(struct weft_comm *comm, struct rank_wait *waiting)
{
	if (!weft_wait_pause(&waiting->wait, true))
		return weft_comm_error(comm);
	if (waiting->rank != comm->rank) {
		weft_comm_probe(comm, waiting->rank, WEFT_WAITS_IN_KERNEL, &waiting->wait);
		waiting->has_probed = true;
	}
	if (!waiting->has_warned && weft_now() - waiting->wait.since > WARNING_NS) {
		weft_warn("rank %d has waited 10 s for %s to have %u windows ready for puts. All "
			  "ranks must register the same windows, in the same order",
			  comm->rank, weft_comm_rank_name(comm, waiting->rank).text,
			  waiting->window);
		waiting->has_warned = true;
	}
	return weft_comm_error(comm);
}

static int refuse_for(const struct weft_comm *comm, int rank, uint32_t window,
		      const struct weft_window_reply *reply)
{
	const struct weft_comm_options *options = &comm->options;

	if (reply->contexts != options->rma_contexts || reply->signals != options->rma_signals)
		return weft_refuse(EPERM,
				   "the ranks disagree: rank %d has numRmaCtx %d and numRmaSig %d, "
				   "and rank %d has %d and %d",
				   comm->rank, options->rma_contexts, options->rma_signals, rank,
				   reply->contexts, reply->signals);
	switch (reply->answer) {
	case WEFT_WINDOW_FOUND:
		return 0;
	case WEFT_WINDOW_GONE:
		return weft_refuse(EPERM, "ncclPutSignal: rank %d has deregistered its window %u",
				   rank, window);
	case WEFT_WINDOW_OUT_OF_ORDER:
		return weft_refuse(
			EPERM,
			"ncclPutSignal: ranks %d and %d differ in their first %u windows. "
			"For puts, all ranks must register the same windows, in the same "
			"order and with the same flags",
			comm->rank, rank, window);
	default:
		return weft_refuse(EIO,
				   "rank %d could not register its %s with the RMA table; look at "
				   "its log first",
				   rank, window ? "window" : "signals");
	}
}

static int ask(struct weft_comm *comm, int rank, const struct weft_window *window,
	       bool through_table, struct weft_window_reply *reply)
{
	const struct weft_window_query query = { window ? window->number : 0,
						 window ? window->symmetric : 0, through_table };
	struct rank_wait waiting = { .rank = rank, .window = query.number };
	uint64_t serial = ++comm->windows->queries;
	struct weft_oob_msg *msg = NULL;
	int err = weft_comm_oob_send(comm, rank, weft_oob_tag(WEFT_OOB_WINDOW_QUERY, serial),
				     &query, sizeof(query));

	while (!err && !(msg = weft_mailbox_take(&comm->oob.mailbox, rank,
						 weft_oob_tag(WEFT_OOB_WINDOW_REPLY, serial))))
		err = pause_for(comm, &waiting);
	if (err)
		return err;
	if (waiting.has_probed)
		weft_comm_wait_over(comm);
	memcpy(reply, msg->bytes, sizeof(*reply));
	free(msg);
	return refuse_for(comm, rank, query.number, reply);
}

static int want_regions(struct weft_comm *comm, uint32_t last)
{
	int err;

	pthread_mutex_lock(&comm->windows->lock);
	err = weft_windows_want(comm, last + 1);
	pthread_mutex_unlock(&comm->windows->lock);
	return err ? weft_fail(-err, "cannot start the thread for windows") : 0;
}

/* Wait until this rank has registered its regions up to the given one. */
static int await_regions(struct weft_comm *comm, uint32_t last)
{
	struct weft_window_table *table = &comm->windows->table;
	struct rank_wait waiting = { .rank = comm->rank, .window = last };
	int err;

	if (atomic_load(&table->regions) > last)
		return 0;
	err = want_regions(comm, last);
	while (!err && atomic_load(&table->regions) <= last) {
		if (atomic_load(&table->has_failed))
			return weft_refuse(EIO, "this put or signal needs the RMA table, but %s",
					   table->why);
		err = pause_for(comm, &waiting);
	}
	return err;
}

/* This rank registers first, since it knows best why the table has failed. */
static int ask_through_table(struct weft_comm *comm, int rank, const struct weft_window *window,
			     struct weft_window_reply *reply)
{
	int err = await_regions(comm, window ? window->number : 0);

	return err ? err : ask(comm, rank, window, true, reply);
}

static int open_own_page(struct weft_comm *comm)
{
	struct weft_windows *windows = comm->windows;
	const struct weft_window_ops *ops = windows->ops;
	size_t words = weft_windows_word_count(comm);
	void *page;
	int err = weft_windows_open_signals(comm);

	if (err)
		return err;
	page = windows->page;
	if (ops->allocate)
		err = ops->allocate(comm, 2 * words * sizeof(uint64_t), (void **)&windows->awaited);
	else if (!(windows->awaited = calloc(2 * words, sizeof(uint64_t))))
		err = weft_fail(ENOMEM, "cannot allocate a communicator's signals");
	if (!err && ops->pin)
		err = ops->pin(comm, windows->page, windows->page_bytes, &page);
	if (err)
		return weft_comm_fail(comm, err, "it has no signals: %s", weft_thread_cause(err));
	windows->gave_page = ops->pin != NULL;
	windows->sent = windows->awaited + words;
	windows->own_page = page;
	windows->peers[comm->rank].page = page;
	windows->peers[comm->rank].is_known = true;
	return 0;
}

static void map_page(struct weft_comm *comm, int rank, const struct weft_heap_place *place)
{
	struct weft_windows *windows = comm->windows;
	struct weft_window_peer *peer = &windows->peers[rank];
	struct weft_window_mapping mapping;

	if (place->fd < 0 ||
	    !weft_windows_map_file(comm, rank, place, windows->page_bytes, &mapping))
		return;
	if (!windows->ops->pin) {
		peer->page_mapping = mapping;
		peer->page = mapping.base;
	} else if (windows->ops->pin(comm, mapping.base, mapping.bytes, (void **)&peer->page)) {
		peer->page = NULL;
		munmap(mapping.base, mapping.bytes);
	}
}

static int find_peer(struct weft_comm *comm, int rank)
{
	struct weft_window_peer *peer = &comm->windows->peers[rank];
	struct weft_window_reply reply;
	int err = 0;

	if (weft_comm_shares_memory(comm, rank)) {
		err = ask(comm, rank, NULL, false, &reply);
		if (!err)
			map_page(comm, rank, &reply.page);
	}
	if (!err && !peer->page)
		err = ask_through_table(comm, rank, NULL, &reply);
	peer->is_known = !err;
	return err;
}

static int map_window(struct weft_comm *comm, int rank, const struct weft_window *window,
		      struct weft_remote_window *remote)
{
	struct weft_windows *windows = comm->windows;
	struct weft_window_reply reply;
	int err = ask(comm, rank, window, false, &reply);

	if (err)
		return err;
	remote->bytes = reply.bytes;
	if (reply.guard >= 0 && reply.guard < WEFT_WINDOW_GUARDS &&
	    windows->ops->map(comm, rank, &reply.share, reply.bytes, &remote->mapping))
		remote->guard = &windows->peers[rank].page->guards[reply.guard];
	return 0;
}

static void map_own_window(struct weft_windows *windows, struct weft_window *window,
			   struct weft_remote_window *remote)
{
	pthread_mutex_lock(&windows->lock);
	if (!window->is_gone && weft_window_take_guard(windows, window)) {
		remote->bytes = window->bytes;
		remote->mapping.memory = window->memory;
		remote->guard = &windows->own_page->guards[window->guard];
	}
	pthread_mutex_unlock(&windows->lock);
}

static int find_remote(struct weft_comm *comm, int rank, struct weft_window *window)
{
	struct weft_windows *windows = comm->windows;
	struct weft_remote_window *remote = &window->remotes[rank];
	struct weft_window_reply reply;
	int err = 0;

	if (rank == comm->rank)
		map_own_window(windows, window, remote);
	else if (windows->peers[rank].page &&
		 (!windows->ops->can_map || windows->ops->can_map(comm, rank)))
		err = map_window(comm, rank, window, remote);
	if (!err && !remote->guard) {
		err = ask_through_table(comm, rank, window, &reply);
		remote->bytes = err ? 0 : reply.bytes;
	}
	remote->is_known = !err;
	return err;
}

/* A window's record lasts while the run lock is held, even if it is deregistered. */
static int get_remote(struct weft_call *call, const struct weft_remote_window **out)
{
	struct weft_comm *comm = call->comm;
	struct weft_window *window;
	bool has_source;

	pthread_mutex_lock(&comm->windows->lock);
	window = weft_windows_find(comm->windows, call->one_sided.to_window);
	has_source = weft_windows_find(comm->windows, call->one_sided.from_window) != NULL;
	pthread_mutex_unlock(&comm->windows->lock);
	if (!window || !has_source)
		return weft_refuse(EPERM, "ncclPutSignal: a window was deregistered before the "
					  "put's group ended");
	if (!window->remotes)
		window->remotes = calloc((size_t)comm->graph.ranks, sizeof(*window->remotes));
	if (!window->remotes)
		return weft_fail(ENOMEM, "cannot allocate a window");
	*out = &window->remotes[call->peer];
	return (*out)->is_known ? 0 : find_remote(comm, call->peer, window);
}

static bool lacks_region(const struct weft_windows *windows, uint32_t number)
{
	const struct weft_window *window = weft_windows_find(windows, number);

	return window && !window->region;
}

/* The table names the target's window by this rank's region of the same number. */
static int await_own_regions(const struct weft_call *call)
{
	struct weft_windows *windows = call->comm->windows;
	int err = await_regions(call->comm, call->one_sided.from_window);
	bool is_refused;

	pthread_mutex_lock(&windows->lock);
	is_refused = lacks_region(windows, call->one_sided.from_window) ||
		     lacks_region(windows, call->one_sided.to_window);
	pthread_mutex_unlock(&windows->lock);
	if (err || !is_refused)
		return err;
	return weft_refuse(
		EIO,
		"ncclPutSignal: a window of rank %d is empty, or the RMA table has refused "
		"it; look at the warnings before this",
		call->comm->rank);
}

static int prepare_put(struct weft_call *call)
{
	struct weft_one_sided *put = &call->one_sided;
	const struct weft_remote_window *remote = NULL;
	int err = get_remote(call, &remote);

	if (err)
		return err;
	if (put->to_offset > remote->bytes || put->amount > remote->bytes - put->to_offset)
		return weft_refuse(
			EPERM,
			"ncclPutSignal: %llu bytes at offset %llu are outside the window "
			"on rank %d, which has %llu bytes",
			(unsigned long long)put->amount, (unsigned long long)put->to_offset,
			call->peer, (unsigned long long)remote->bytes);
	put->guard = remote->guard;
	if (!remote->guard)
		return await_own_regions(call);
	call->output = remote->mapping.memory + put->to_offset;
	return 0;
}

int weft_windows_prepare(struct weft_call *call)
{
	struct weft_comm *comm = call->comm;
	struct weft_windows *windows = comm->windows;
	int err = weft_comm_error(comm);

	WEFT_ASSERT(weft_lock_is_mine(&comm->run.lock));
	if (!err && !windows->own_page)
		err = open_own_page(comm);
	if (err || call->one_sided.is_wait)
		return err;
	if (!windows->peers[call->peer].is_known)
		err = find_peer(comm, call->peer);
	return err || !call->one_sided.amount ? err : prepare_put(call);
}
