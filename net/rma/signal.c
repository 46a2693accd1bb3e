#include "net/rma/signal.h"

#include <string.h>

#include "net/data/stage.h"
#include "net/mem/gpu_copy.h"
#include "net/mem/mr.h"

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

void weft_signal_cancel(struct weft_signal *signal)
{
	if (signal->copy) {
		weft_gpu_copy_free(signal->copy);
		atomic_store(claim_of(signal), false);
	}
	*signal = (struct weft_signal){ 0 };
}

/* Start to write the sum, or with NULL to read the word. The word must be claimed. */
static void start_copy(struct weft_signal *signal, struct weft_conn *conn, const uint64_t *sum)
{
	weft_gpu_copy_free(signal->copy);
	signal->copy = weft_gpu_copy_create(sizeof(*sum));
	if (!signal->copy) {
		atomic_store(claim_of(signal), false);
		weft_conn_fail(conn, -ENOMEM, "there is no memory to apply a signal");
		return;
	}
	if (sum)
		memcpy(signal->copy->bytes, sum, sizeof(*sum));
	weft_gpu_copy_start(signal->copy, signal->region->mr->region, word_of(signal), sum != NULL);
}

static void step_on_gpu(struct weft_signal *signal, struct weft_conn *conn)
{
	uint64_t *sums = signal->region->sums, sum;

	if (!signal->copy) {
		if (atomic_exchange(claim_of(signal), true))
			return;
		if (sums) {
			sums += signal->offset / sizeof(*sums);
			*sums += signal->value;
		}
		start_copy(signal, conn, sums);
	} else if (weft_stage_review(conn, signal->copy)) {
		return;
	} else if (signal->copy->to_gpu) {
		weft_signal_cancel(signal);
	} else {
		memcpy(&sum, signal->copy->bytes, sizeof(sum));
		sum += signal->value;
		start_copy(signal, conn, &sum);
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
