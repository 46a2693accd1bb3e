/* The sums of a trace, and the counting of the process's waits. */
#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "base/trace.h"

#define LN_2 0.693147f
/* The unit of a recent value's time. With it, 32 bits last for two years. */
#define STAMP_NS (16 * WEFT_MSEC)

/* The two halves of `recent` in struct weft_trace_sum. */
struct decaying {
	float value;
	uint32_t stamp;
};

/* Until when the process's waits of each kind have been counted. */
static _Atomic uint64_t counted_to[WEFT_WAIT_KINDS];

/* A clock that is set back makes nothing grow. */
static struct decaying decay(uint64_t recent, uint32_t half_life_ms, int64_t now)
{
	uint32_t stamp = (uint32_t)((uint64_t)now / STAMP_NS);
	struct decaying old;
	float half_lives;

	memcpy(&old, &recent, sizeof(old));
	if (stamp == old.stamp)
		return old;
	half_lives = fabsf((float)(int32_t)(stamp - old.stamp)) * ((float)STAMP_NS / WEFT_MSEC) /
		     (float)WEFT_MAX(half_life_ms, 1);
	return (struct decaying){ old.value * expf(-LN_2 * WEFT_MIN(half_lives, 64)), stamp };
}

/* Add the amount to a recent value, or with keep_larger take the larger of the two. */
static void update(_Atomic uint64_t *recent, uint64_t amount, bool keep_larger)
{
	struct weft_trace_header *header = weft_trace_header();
	int64_t now = (int64_t)weft_clock_read(CLOCK_REALTIME_COARSE), never = 0;
	uint64_t before = atomic_load(recent), after;

	do {
		struct decaying next = decay(before, header->half_life_ms, now);

		next.value = keep_larger ? WEFT_MAX(next.value, (float)amount)
					 : next.value + (float)amount;
		memcpy(&after, &next, sizeof(after));
	} while (!atomic_compare_exchange_weak(recent, &before, after));
	if (!atomic_load(&header->active_at))
		atomic_compare_exchange_strong(&header->active_at, &never, now);
	atomic_store_explicit(&header->seen_at, now, memory_order_relaxed);
}

void weft_trace_sum_add(struct weft_trace_sum *sum, uint64_t amount)
{
	if (!amount)
		return;
	atomic_fetch_add(&sum->total, amount);
	update(&sum->recent, amount, false);
}

double weft_trace_recent(const struct weft_trace_header *header, uint64_t recent, int64_t now)
{
	float value = decay(recent, header->half_life_ms, now).value;

	return isfinite(value) && value > 0 ? value : 0;
}

double weft_trace_window_ns(const struct weft_trace_header *header, int64_t now)
{
	double mean_life = (double)header->half_life_ms * WEFT_MSEC / LN_2;

	if (!header->active_at || header->active_at >= now || !header->half_life_ms)
		return 0;
	return mean_life *
	       (1 - expf((float)(((double)header->active_at - (double)now) / mean_life)));
}

uint64_t weft_trace_claim(_Atomic uint64_t *claimed_to, uint64_t from, uint64_t to)
{
	uint64_t before = atomic_load(claimed_to);

	while (before < to && !atomic_compare_exchange_weak(claimed_to, &before, to))
		;
	from = WEFT_MAX(from, before);
	return from < to ? to - from : 0;
}

void weft_trace_count_wait(enum weft_wait_kind kind, uint64_t began, uint64_t from, uint64_t to)
{
	struct weft_trace_header *header = weft_trace_header();
	uint64_t fresh = weft_trace_claim(&counted_to[kind], from, to);

	if (!fresh)
		return;
	weft_trace_sum_add(&header->waited[kind], fresh);
	update(&header->longest_wait, to - began, true);
}
