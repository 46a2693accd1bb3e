/* Monotonic time in nanoseconds. */
#ifndef WEFT_BASE_CLOCK_H
#define WEFT_BASE_CLOCK_H

#include <stdint.h>
#include <time.h>

#define WEFT_USEC UINT64_C(1000)
#define WEFT_MSEC UINT64_C(1000000)
#define WEFT_SEC UINT64_C(1000000000)

static inline uint64_t weft_clock_read(clockid_t clock)
{
	struct timespec ts;

	clock_gettime(clock, &ts);
	return (uint64_t)ts.tv_sec * WEFT_SEC + (uint64_t)ts.tv_nsec;
}

static inline uint64_t weft_now(void)
{
	return weft_clock_read(CLOCK_MONOTONIC);
}

/* The time on the monotonic clock that is this far ahead. */
static inline struct timespec weft_deadline(uint64_t ns)
{
	uint64_t until = weft_now() + ns;

	return (struct timespec){ (time_t)(until / WEFT_SEC), (long)(until % WEFT_SEC) };
}

/* This is cheaper than weft_now(), but may lag it by a scheduler tick. */
static inline uint64_t weft_now_coarse(void)
{
	return weft_clock_read(CLOCK_MONOTONIC_COARSE);
}

#endif
