/* The inner loops, which loops.c provides once for each instruction set. */
#ifndef WEFT_REDUCE_LOOPS_H
#define WEFT_REDUCE_LOOPS_H

#include "reduce/reduce.h"

/* `out` may be the same buffer as `a` or `b`. */
typedef void weft_combine(void *out, const void *a, const void *b, size_t count);

struct weft_loops {
	/*
	 * Floats of 8 and 16 bits have fp32's functions here, which work on the output of `widen`.
	 */
	weft_combine *combine[WEFT_TYPES][WEFT_OPS];
	/* `widen` and `narrow` are NULL for types that are combined as they are. */
	void (*widen[WEFT_TYPES])(float *out, const void *in, size_t count);
	void (*narrow[WEFT_TYPES])(void *out, const float *in, size_t count);
	/* `divide` is NULL for floats. */
	void (*divide[WEFT_TYPES])(void *out, const void *in, int divisor, size_t count);
	/* This is like memcpy(), but quicker when other cores have the lines. */
	void (*copy)(char *out, const char *in, size_t bytes);
	/* This is like memcpy(), but bypasses the caches. A store fence must follow it. */
	void (*stream)(char *out, const char *in, size_t bytes);
};

extern const struct weft_loops weft_loops_portable, weft_loops_avx2, weft_loops_avx512;

/* The loops for the widest instruction set that this processor has. */
const struct weft_loops *weft_loops_best(void);

#endif
