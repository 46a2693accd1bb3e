/* What the benchmarks of stalls share. */
#ifndef WEFT_TESTS_BENCH_STALLS_H
#define WEFT_TESTS_BENCH_STALLS_H

#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"

#define ROUNDS 50

static inline int ascending(const void *left, const void *right)
{
	const uint64_t *a = left, *b = right;

	return (*a > *b) - (*a < *b);
}

/* Print a row with the median and the worst round. */
static inline void report(const char *title, const char *outcome, uint64_t *stalls, size_t rounds)
{
	qsort(stalls, rounds, sizeof(stalls[0]), ascending);
	printf("| %s | %s | %d ms | %d ms |\n", title, outcome ? outcome : "",
	       (int)(stalls[rounds / 2] / WEFT_MSEC), (int)(stalls[rounds - 1] / WEFT_MSEC));
	fflush(stdout);
}

#endif
