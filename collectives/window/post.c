/* Puts through the RMA table. As NCCL does, they rely on it for the order of those that overlap. */
#include "collectives/comm/error.h"
#include "collectives/window/state.h"

void weft_windows_fail_gone(struct weft_comm *comm, int rank)
{
	weft_comm_fail(comm, -EPERM,
		       "a put has found that %s has deregistered its window, or destroyed its "
		       "communicator. Keep a window until all puts to it and from it have ended",
		       weft_comm_rank_name(comm, rank).text);
}

/* Weft's table has warned of the cause on this thread, or on one of its own. */
static void fail_put(struct weft_comm *comm, int rank, int err)
{
	if (err == -ESTALE)
		weft_windows_fail_gone(comm, comm->rank);
	else if (err == -ENOTCONN)
		weft_comm_fail_rank_lost(comm, rank, "a put to %s has failed: %s",
					 weft_comm_rank_name(comm, rank).text,
					 weft_thread_cause(err));
	else
		weft_comm_fail(comm, err, "a put to %s has failed: %s",
			       weft_comm_rank_name(comm, rank).text, weft_thread_cause(err));
}

static void *region_of(struct weft_windows *windows, uint32_t number)
{
	const struct weft_window *window = weft_windows_find(windows, number);

	return window ? window->region : NULL;
}

/* The data lock keeps the regions registered. */
static int post(struct weft_windows *windows, const struct weft_window_op *op, bool more,
		void **request)
{
	struct weft_rmadev_put put = { .rank = op->peer, .bytes = op->amount, .more = more };
	int err;

	if (op->amount) {
		pthread_mutex_lock(&windows->lock);
		put.from = region_of(windows, op->post.from_window);
		put.to = region_of(windows, op->to_window);
		pthread_mutex_unlock(&windows->lock);
		put.from_offset = op->post.from_offset;
		put.to_offset = op->post.to_offset;
		if (!put.from || !put.to)
			return -ESTALE;
	}
	if (op->post.word != WEFT_NO_SIGNAL) {
		put.signal = windows->table.signal_region;
		put.signal_offset = op->post.word * sizeof(uint64_t);
	}
	err = weft_rmadev_put(windows->table.rmadev, &put, request);
	if (!err)
		windows->table_bytes += op->amount;
	return err;
}

/* Returns the first error, and then *rank is that of its put. */
static int advance_locked(struct weft_windows *windows, struct weft_window_posts *posts, int *rank)
{
	int err = 0;

	while (!err && posts->posted < posts->count) {
		const struct weft_window_op *op = &posts->ops[posts->posted];
		bool more = posts->posted + 1 < posts->count && op[1].kind == WEFT_WINDOW_POST &&
			    op[1].peer == op->peer;

		*rank = op->peer;
		posts->requests[posts->posted] = NULL;
		if (op->kind == WEFT_WINDOW_POST)
			err = post(windows, op, more, &posts->requests[posts->posted]);
		if (!err)
			posts->posted++;
	}
	for (unsigned i = posts->finished; !err && i < posts->posted; i++) {
		*rank = posts->ops[i].peer;
		if (posts->requests[i])
			err = weft_rmadev_test(windows->table.rmadev, &posts->requests[i]);
		if (i == posts->finished && !posts->requests[i])
			posts->finished++;
	}
	return err;
}

bool weft_windows_advance(struct weft_comm *comm, struct weft_window_posts *posts)
{
	struct weft_windows *windows = comm->windows;
	unsigned before = posts->posted + posts->finished;
	int rank = 0, err;

	pthread_mutex_lock(&windows->data_lock);
	err = advance_locked(windows, posts, &rank);
	pthread_mutex_unlock(&windows->data_lock);
	if (err)
		fail_put(comm, rank, err);
	return posts->posted + posts->finished != before;
}

bool weft_windows_progress(struct weft_comm *comm)
{
	struct weft_windows *windows = comm->windows;

	if (!atomic_load(&windows->table.regions))
		return false;
	if (!pthread_mutex_trylock(&windows->data_lock)) {
		weft_rmadev_progress(windows->table.rmadev);
		pthread_mutex_unlock(&windows->data_lock);
	}
	return true;
}
