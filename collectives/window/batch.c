/* Putting a group's one-sided calls in order, and cutting them into batches. */
#include <stdlib.h>

#include "collectives/window/state.h"

#define MAX_POST_BYTES (1024 * WEFT_MIB) /* that a table takes in one request */

/* A call's `hash` serves as its key, and its `number` as its place in the group. */
static int compare_calls(const void *left, const void *right)
{
	const struct weft_call *a = left, *b = right;

	if (a->comm != b->comm)
		return (uintptr_t)a->comm < (uintptr_t)b->comm ? -1 : 1;
	if (a->hash != b->hash)
		return a->hash < b->hash ? -1 : 1;
	return a->number < b->number ? -1 : 1;
}

/*
 * As in NCCL, the contexts run one after the other, except that a put which follows no wait of its
 * own context is not held up by another's.
 */
void weft_windows_sort(struct weft_call *calls, size_t count)
{
	bool follows_wait = false, has_contexts = false;
	uint64_t context = 0;

	for (size_t i = 0; i < count; i++) {
		calls[i].number = i;
		calls[i].hash =
			calls[i].one_sided.signal / (uint32_t)calls[i].comm->options.rma_signals;
		has_contexts |= calls[i].hash != 0;
	}
	if (count > 1)
		qsort(calls, count, sizeof(*calls), compare_calls);
	if (!has_contexts)
		return;
	for (size_t i = 0; i < count; i++) {
		if (i && (calls[i].comm != calls[i - 1].comm || calls[i].hash != context))
			follows_wait = false;
		context = calls[i].hash;
		follows_wait |= calls[i].one_sided.is_wait;
		calls[i].hash = follows_wait ? 1 + context : 0;
	}
	qsort(calls, count, sizeof(*calls), compare_calls);
}

struct weft_window_cursor weft_windows_first(const struct weft_comm *comm,
					     const struct weft_call *calls, size_t count)
{
	struct weft_window_cursor cursor = { .next = calls };

	while (cursor.next->comm != comm)
		cursor.next++;
	cursor.end = cursor.next;
	while (cursor.end < calls + count && cursor.end->comm == comm)
		cursor.end++;
	return cursor;
}

static size_t word_of(const struct weft_call *call, int rank)
{
	return (size_t)call->one_sided.signal * (size_t)call->comm->graph.ranks + (size_t)rank;
}

/* The operation for a call's bytes from `done` on. */
static struct weft_window_op make_op(const struct weft_call *call, uint64_t done)
{
	const struct weft_comm *comm = call->comm;
	const struct weft_windows *windows = comm->windows;
	const struct weft_one_sided *args = &call->one_sided;
	struct weft_signal_page *page = windows->peers[call->peer].page;
	struct weft_window_op op = { .amount = args->amount - done,
				     .to_window = args->to_window,
				     .peer = (uint16_t)call->peer };

	if (args->is_wait) {
		op.kind = WEFT_WINDOW_WAIT;
		op.word = &windows->own_page->words[word_of(call, call->peer)];
		op.count = &windows->awaited[word_of(call, call->peer)];
		return op;
	}
	if (page && (args->guard || !args->amount)) {
		op.kind = WEFT_WINDOW_COPY;
		op.copy.from = call->input;
		op.copy.to = call->output;
		op.copy.guard = args->guard;
	} else {
		op.kind = WEFT_WINDOW_POST;
		op.post.from_offset = args->from_offset + done;
		op.post.to_offset = args->to_offset + done;
		op.post.from_window = args->from_window;
		op.post.word = (uint32_t)word_of(call, comm->rank);
		if (op.amount > MAX_POST_BYTES) {
			op.amount = MAX_POST_BYTES;
			op.post.word = WEFT_NO_SIGNAL;
			return op;
		}
	}
	if (page) {
		op.word = &page->words[word_of(call, comm->rank)];
		op.count = &windows->sent[word_of(call, call->peer)];
	}
	return op;
}

static bool overlap(const char *a, uint64_t a_bytes, const char *b, uint64_t b_bytes)
{
	return (uintptr_t)a < (uintptr_t)b + b_bytes && (uintptr_t)b < (uintptr_t)a + a_bytes;
}

/*
 * Whether a put may run beside an earlier one. Windows may overlap at their rank, where two
 * mappings do not show it, so a rank's copies run side by side only within one window. A copy to
 * this rank itself may be the source of any other put.
 */
static bool are_independent(const struct weft_window_op *a, const struct weft_window_op *b,
			    int rank)
{
	if (a->kind != b->kind)
		return a->peer != b->peer && (a->peer != rank || !a->amount) &&
		       (b->peer != rank || !b->amount);
	if (a->kind == WEFT_WINDOW_POST || !a->amount || !b->amount)
		return true;
	return (a->peer != b->peer || a->to_window == b->to_window) &&
	       !overlap(a->copy.to, a->amount, b->copy.to, b->amount) &&
	       !overlap(a->copy.to, a->amount, b->copy.from, b->amount) &&
	       !overlap(a->copy.from, a->amount, b->copy.to, b->amount);
}

/* Returns false if the operation must go into the next batch. Waits for one word become one. */
static bool add_op(struct weft_window_op *ops, unsigned *count, const struct weft_window_op *op,
		   int rank)
{
	bool is_wait = op->kind == WEFT_WINDOW_WAIT;

	for (struct weft_window_op *earlier = ops; earlier < ops + *count; earlier++) {
		if (is_wait != (earlier->kind == WEFT_WINDOW_WAIT) ||
		    (!is_wait && !are_independent(earlier, op, rank)))
			return false;
		if (is_wait && earlier->word == op->word) {
			earlier->amount += op->amount;
			return true;
		}
	}
	ops[(*count)++] = *op;
	return true;
}

unsigned weft_windows_next_batch(struct weft_window_cursor *cursor,
				 struct weft_window_op ops[WEFT_WINDOW_OPS])
{
	unsigned count = 0;

	while (cursor->next < cursor->end && count < WEFT_WINDOW_OPS) {
		const struct weft_call *call = cursor->next;
		struct weft_window_op op = make_op(call, cursor->offset);

		if (!add_op(ops, &count, &op, call->comm->rank))
			break;
		if (op.kind == WEFT_WINDOW_COPY)
			call->comm->windows->copied_bytes += op.amount;
		cursor->offset += op.amount;
		if (cursor->offset == call->one_sided.amount) {
			cursor->next++;
			cursor->offset = 0;
		}
	}
	return count;
}
