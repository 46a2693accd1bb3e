/*
 * Puts through the RMA table.
 *
 * Weft's table keeps no order among puts, while NCCL promises that those to one rank arrive in
 * theirs. That shows only where they overlap, so such a put waits for a flush of the earlier ones.
 */
#include "collectives/comm/error.h"
#include "collectives/window/state.h"

#define WINDOW_SHIFT 44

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

/* Windows whose numbers are far apart may seem to overlap, which costs only a flush. */
static struct weft_window_span span_of(const struct weft_window_op *op)
{
	uint64_t start = ((uint64_t)(uint16_t)op->to_window << WINDOW_SHIFT) + op->post.to_offset;

	return (struct weft_window_span){ start, start + op->amount };
}

static bool spans_overlap(struct weft_window_span a, struct weft_window_span b)
{
	return a.start < b.end && b.start < a.end;
}

static int begin_flush(struct weft_windows *windows, int rank)
{
	struct weft_window_peer *peer = &windows->peers[rank];

	peer->flushing = peer->unflushed;
	peer->unflushed = (struct weft_window_span){ 0 };
	return weft_rmadev_flush(windows->table.rmadev, rank, &peer->flush);
}

static int test_flush(struct weft_windows *windows, struct weft_window_peer *peer)
{
	int err = peer->flush ? weft_rmadev_test(windows->table.rmadev, &peer->flush) : 0;

	if (!peer->flush)
		peer->flushing = (struct weft_window_span){ 0 };
	return err;
}

/* Returns -EAGAIN while an earlier put to the same bytes may be on its way. */
static int await_overlapped(struct weft_windows *windows, const struct weft_window_op *op)
{
	struct weft_window_peer *peer = &windows->peers[op->peer];
	struct weft_window_span span = span_of(op), *unflushed = &peer->unflushed;
	int err = test_flush(windows, peer);

	if (err || !op->amount)
		return err;
	if (spans_overlap(span, *unflushed) || spans_overlap(span, peer->flushing)) {
		peer->rewrites = true;
		err = peer->flush ? 0 : begin_flush(windows, op->peer);
		return err ? err : -EAGAIN;
	}
	unflushed->start = unflushed->end ? WEFT_MIN(unflushed->start, span.start) : span.start;
	unflushed->end = WEFT_MAX(unflushed->end, span.end);
	return 0;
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
	struct weft_window_peer *peer = &windows->peers[op->peer];
	struct weft_rmadev_put put = { .rank = op->peer, .bytes = op->amount };
	int err = weft_rmadev_is_own(windows->table.rmadev) ? await_overlapped(windows, op) : 0;
	bool flushes;

	if (err)
		return err;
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
	/* A program that has rewritten will again, and then finds this flush done. */
	flushes = !more && peer->rewrites && !peer->flush && peer->unflushed.end;
	put.more = more || flushes;
	err = weft_rmadev_put(windows->table.rmadev, &put, request);
	if (err)
		return err;
	windows->table_bytes += op->amount;
	return flushes ? begin_flush(windows, op->peer) : 0;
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
	if (err == -EAGAIN)
		err = 0;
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
