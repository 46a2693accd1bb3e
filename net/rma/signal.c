#include "net/rma/signal.h"

#include <string.h>

#include "net/conn/flusher.h"
#include "net/data/target.h"
#include "net/mem/gpu_copy.h"
#include "net/mem/loopback.h"
#include "net/mem/mr.h"

/* After so long a loopback is waited for, which finds out whether its port has died. */
#define LOOPBACK_PATIENCE_NS (10 * WEFT_MSEC)

/* One word may be in regions of several groups, so claims are the process's, by its address. */
static _Atomic bool claims[1021];

static char *word_of(const struct weft_signal *signal)
{
	return signal->region->data + signal->offset;
}

static _Atomic bool *claim_of(const struct weft_signal *signal)
{
	return &claims[(uintptr_t)word_of(signal) / sizeof(uint64_t) % WEFT_ARRAY_SIZE(claims)];
}

static void end_transfer(struct weft_signal *signal)
{
	weft_gpu_copy_free(signal->copy);
	signal->copy = NULL;
	if (signal->loopback)
		weft_loopback_put(signal->loopback);
	signal->loopback = NULL;
}

void weft_signal_cancel(struct weft_signal *signal)
{
	if (signal->loopback)
		weft_loopback_await(signal->loopback, signal->seq);
	end_transfer(signal);
	if (signal->state != WEFT_SIGNAL_UNCLAIMED)
		atomic_store(claim_of(signal), false);
	*signal = (struct weft_signal){ 0 };
}

/*
 * Only the device's own ports are sure to have keys. A region with a scratch page is left to the
 * copies, since the loopback's read would not show that its write has landed; see net/data/flush.c.
 */
static bool post_on_loopback(struct weft_signal *signal, struct weft_conn *conn)
{
	const struct weft_region *region = signal->region->mr->region;
	const struct weft_mr *host = weft_slot_at(conn->rx, WEFT_RING_SLOT)->mr;
	bool writes = signal->state == WEFT_SIGNAL_WRITING;

	for (int rail = 0; conn->flusher && !region->scratch && rail < conn->device->rail_count;
	     rail++) {
		struct weft_loopback *loopback = conn->flusher->loopbacks[rail];
		const struct weft_frag frag = {
			.data = &conn->target->ring->word,
			.len = sizeof(conn->target->ring->word),
			.lkey = host->region->rail_mrs[rail].lkey,
			.remote_addr = (uintptr_t)word_of(signal),
			.rkey = region->rail_mrs[rail].rkey,
			.loopback_op = writes ? WEFT_LOOPBACK_WRITE : WEFT_LOOPBACK_READ,
		};

		if (loopback && !weft_loopback_post(loopback, &frag, &signal->seq)) {
			signal->loopback = weft_loopback_hold(loopback);
			signal->posted_at = weft_now();
			return true;
		}
	}
	return false;
}

static void start_copy(struct weft_signal *signal, struct weft_conn *conn)
{
	signal->copy = weft_gpu_copy_create(sizeof(uint64_t));
	if (!signal->copy) {
		conn->target->copy_failed = true;
		weft_conn_fail(conn, -ENOMEM, "there is no memory to apply a signal");
		return;
	}
	memcpy(signal->copy->bytes, &conn->target->ring->word, sizeof(uint64_t));
	weft_gpu_copy_start(signal->copy, signal->region->mr->region, word_of(signal),
			    signal->state == WEFT_SIGNAL_WRITING);
}

/* Start to read the GPU's word into the target's, or to write it from there. */
static void start_transfer(struct weft_signal *signal, struct weft_conn *conn,
			   enum weft_signal_state state)
{
	end_transfer(signal);
	signal->state = state;
	if (!post_on_loopback(signal, conn))
		start_copy(signal, conn);
}

static bool transfer_is_done(struct weft_signal *signal, struct weft_conn *conn)
{
	int err;

	if (!signal->loopback) {
		if (!signal->copy || !weft_target_copy_is_done(conn, signal->copy))
			return false;
		memcpy(&conn->target->ring->word, signal->copy->bytes, sizeof(uint64_t));
		return true;
	}
	err = weft_loopback_test(signal->loopback, signal->seq);
	if (err == -EAGAIN && weft_now() - signal->posted_at > LOOPBACK_PATIENCE_NS)
		err = weft_loopback_await(signal->loopback, signal->seq);
	if (err && err != -EAGAIN) {
		end_transfer(signal);
		start_copy(signal, conn);
	}
	return !err;
}

static void step_on_gpu(struct weft_signal *signal, struct weft_conn *conn)
{
	uint64_t *sums = signal->region->sums, *word = &conn->target->ring->word;

	if (signal->state == WEFT_SIGNAL_UNCLAIMED) {
		if (atomic_exchange(claim_of(signal), true))
			return;
		if (sums)
			*word = sums[signal->offset / sizeof(*sums)] += signal->value;
		start_transfer(signal, conn, sums ? WEFT_SIGNAL_WRITING : WEFT_SIGNAL_READING);
	} else if (!transfer_is_done(signal, conn)) {
		return;
	} else if (signal->state == WEFT_SIGNAL_READING) {
		*word += signal->value;
		start_transfer(signal, conn, WEFT_SIGNAL_WRITING);
	} else {
		end_transfer(signal);
		weft_signal_cancel(signal);
	}
}

void weft_signal_step(struct weft_signal *signal, struct weft_conn *conn)
{
	if (weft_mr_in_gpu(signal->region->mr)) {
		step_on_gpu(signal, conn);
		return;
	}
	__atomic_fetch_add((uint64_t *)(void *)word_of(signal), signal->value, __ATOMIC_RELEASE);
	signal->region = NULL;
}
