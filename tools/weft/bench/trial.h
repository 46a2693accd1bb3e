/* One collective at one size, with its buffers. measure.c times it, and pattern.c has its data. */
#ifndef WEFT_TOOLS_BENCH_TRIAL_H
#define WEFT_TOOLS_BENCH_TRIAL_H

#include "tools/weft/bench/bench.h"

struct bench_trial {
	const struct bench_options *options;
	const struct bench_rank *self;
	size_t count;
	size_t size;            /* of an element */
	size_t inputs, outputs; /* the buffers' lengths, in multiples of the count */
	char *input, *output;
	char *staging;  /* host memory through which GPU buffers are checked, or NULL */
	ncclRedOp_t op; /* for mulsum, one that was made for the trial */
};

/* What the operator mulsum multiplies a rank's input by. */
double bench_mulsum_factor(int rank);
/* Write this rank's input to host memory. */
void bench_fill_input(const struct bench_trial *t, char *input);
/* Count the elements of this rank's output, in host memory, that are not what they should be. */
uint64_t bench_count_wrong(const struct bench_trial *t, const char *output);

#endif
