/* Running puts, signals and waits on host memory. Each communicator has one batch at a time. */
#include <stdlib.h>
#include <sys/mman.h>

#include "collectives/comm/error.h"
#include "collectives/exec/cpu/executor.h"
#include "collectives/fifo/heap.h"
#include "collectives/window/windows.h"

/* A rank that deregisters a window waits for one such piece of a copy. */
#define PIECE_BYTES (256 * WEFT_MIB)

struct comm_run {
	struct weft_comm *comm;
	struct weft_window_cursor cursor;
	struct weft_window_op ops[WEFT_WINDOW_OPS];
	struct weft_window_posts posts;
	unsigned count, ended; /* of the batch's operations */
};

static_assert(sizeof(struct weft_heap_place) <= sizeof(struct weft_window_share),
	      "it is the share");

static bool share(struct weft_comm *comm, void *memory, size_t bytes, struct weft_window_share *out)
{
	struct weft_heap_place place;

	(void)comm;
	if (!weft_heap_find(memory, bytes, &place))
		return false;
	memcpy(out, &place, sizeof(place));
	return true;
}

static bool map(struct weft_comm *comm, int rank, const struct weft_window_share *shared,
		size_t bytes, struct weft_window_mapping *mapping)
{
	struct weft_heap_place place;

	memcpy(&place, shared, sizeof(place));
	return weft_windows_map_file(comm, rank, &place, bytes, mapping);
}

static void unmap(struct weft_comm *comm, const struct weft_window_mapping *mapping)
{
	(void)comm;
	munmap(mapping->base, mapping->bytes);
}

const struct weft_window_ops weft_cpu_window_ops = { .share = share, .map = map, .unmap = unmap };

/* Returns false if the window is gone. A rank's put to itself may overlap its source. */
static bool copy(const struct weft_window_op *op, bool to_self)
{
	struct weft_window_guard *guard = op->copy.guard;
	uint64_t piece = to_self ? op->amount : PIECE_BYTES;
	bool is_there = true;

	for (uint64_t done = 0; is_there && done < op->amount; done += piece) {
		__atomic_fetch_add(&guard->writers, 1, __ATOMIC_SEQ_CST);
		is_there = __atomic_load_n(&guard->window, __ATOMIC_SEQ_CST) == op->to_window;
		if (is_there)
			memmove(op->copy.to + done, op->copy.from + done,
				WEFT_MIN(op->amount - done, piece));
		__atomic_fetch_sub(&guard->writers, 1, __ATOMIC_SEQ_CST);
	}
	return is_there;
}

/* Posts go first, so that the network works during the copies. */
static void begin_batch(struct comm_run *run)
{
	bool has_posts = false;

	run->count = weft_windows_next_batch(&run->cursor, run->ops);
	run->ended = 0;
	for (unsigned i = 0; i < run->count; i++)
		has_posts |= run->ops[i].kind == WEFT_WINDOW_POST;
	run->posts.ops = run->ops;
	run->posts.count = has_posts ? run->count : 0;
	run->posts.posted = run->posts.finished = 0;
	if (has_posts)
		weft_windows_advance(run->comm, &run->posts);
	for (const struct weft_window_op *op = run->ops; op < run->ops + run->count; op++) {
		if (op->kind != WEFT_WINDOW_COPY || weft_comm_has_error(run->comm))
			continue;
		if (copy(op, op->peer == run->comm->rank))
			__atomic_store_n(op->word, ++*op->count, __ATOMIC_RELEASE);
		else
			weft_windows_fail_gone(run->comm, op->peer);
	}
}

/* How many signals an operation waits to see in its word, beyond its count. */
static uint64_t awaited_signals(const struct weft_window_op *op)
{
	if (op->kind == WEFT_WINDOW_WAIT)
		return op->amount;
	return op->kind == WEFT_WINDOW_POST && op->word;
}

static bool has_ended(const struct comm_run *run, unsigned index)
{
	const struct weft_window_op *op = &run->ops[index];

	if (op->kind == WEFT_WINDOW_POST && index >= run->posts.finished)
		return false;
	return !awaited_signals(op) ||
	       __atomic_load_n(op->word, __ATOMIC_ACQUIRE) >= *op->count + awaited_signals(op);
}

/* Returns whether anything was done. */
static bool advance(struct comm_run *run)
{
	bool progressed = false;

	if (run->ended == run->count && run->cursor.next < run->cursor.end) {
		begin_batch(run);
		progressed = true;
	}
	if (run->posts.finished < run->posts.count && !weft_comm_has_error(run->comm))
		progressed |= weft_windows_advance(run->comm, &run->posts);
	for (; run->ended < run->count && has_ended(run, run->ended); run->ended++) {
		const struct weft_window_op *op = &run->ops[run->ended];

		if (awaited_signals(op))
			*op->count += awaited_signals(op);
		progressed = true;
	}
	if (!progressed)
		weft_windows_progress(run->comm);
	return progressed;
}

static bool is_done(const struct comm_run *run)
{
	return run->ended == run->count && run->cursor.next == run->cursor.end &&
	       run->posts.finished == run->posts.count;
}

static void probe_awaited_ranks(const struct comm_run *run, const struct weft_wait *wait)
{
	if (run->ended == run->count)
		return;
	for (unsigned i = run->ended; i < run->count; i++)
		if (!has_ended(run, i))
			weft_comm_note_awaited(run->comm, run->ops[i].peer);
	weft_comm_probe(run->comm, run->ops[run->ended].peer, WEFT_WAITS_IN_KERNEL, wait);
	weft_comm_probe_others(run->comm, wait);
}

static int run_to_end(struct comm_run *runs, const struct comm_run *end)
{
	struct weft_wait wait = { 0 };

	for (;;) {
		bool progressed = false, all_done = true, oversubscribed = false;

		for (struct comm_run *run = runs; run < end; run++) {
			progressed |= advance(run);
			if (weft_comm_has_error(run->comm))
				return weft_comm_error(run->comm);
			all_done &= is_done(run);
			oversubscribed |= run->comm->options.oversubscribed;
		}
		for (struct comm_run *run = runs; progressed && wait.since && run < end; run++)
			weft_comm_wait_over(run->comm);
		if (all_done)
			return 0;
		if (progressed)
			wait = (struct weft_wait){ 0 };
		else if (weft_wait_pause(&wait, oversubscribed))
			for (const struct comm_run *run = runs; run < end; run++)
				probe_awaited_ranks(run, &wait);
	}
}

int weft_cpu_run_one_sided(const struct weft_call *calls, size_t count, struct weft_comm *comms)
{
	struct comm_run single, *runs = &single, *end;
	size_t comm_count = 0;
	int err;

	for (const struct weft_comm *comm = comms; comm; comm = comm->run.next_in_group)
		comm_count++;
	if (comm_count > 1)
		runs = malloc(comm_count * sizeof(*runs));
	if (!runs)
		return weft_fail(ENOMEM, "cannot run a group of %zu calls", count);
	end = runs;
	for (struct weft_comm *comm = comms; comm; comm = comm->run.next_in_group, end++) {
		end->comm = comm;
		end->cursor = weft_windows_first(comm, calls, count);
		end->count = end->ended = end->posts.count = end->posts.finished = 0;
	}
	err = run_to_end(runs, end);
	if (runs != &single)
		free(runs);
	return err;
}
