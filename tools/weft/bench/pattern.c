/* The data of a trial: what each rank puts in, and what must come out. */
#include <string.h>

#include "tools/weft/bench/trial.h"

#define PERIOD 251 /* the data repeats after this many elements, so expected results are cheap */

/* A value that leaves the result of the operator unchanged. */
static double neutral_value(int op)
{
	if (op == ncclProd)
		return 1;
	return op == ncclMin ? 4 : 0;
}

/*
 * An element of a rank's input. In a reduction, at most two ranks have a value that is not neutral
 * at each index, so that the result is exact in any order.
 */
static double value_of(const struct bench_trial *t, int rank, size_t index)
{
	int phase = (int)(index % PERIOD), op = t->options->op;
	bool floats = t->options->type >= WEFT_FLOAT16;
	int contributors = op == ncclAvg && floats ? 1 : 2;

	if (!weft_collective_reduces(t->options->collective))
		return (rank * 37 + phase) % (t->size > 1 ? 101 : 7);
	if ((rank + phase) % t->self->ranks >= contributors)
		return neutral_value(op);
	if (op == ncclAvg && !floats)
		return 20 * (1 + phase % 3);
	return 1 + (phase + rank) % (op == ncclProd ? 2 : 3);
}

static double combine(int op, double a, double b)
{
	switch (op) {
	case ncclProd:
		return a * b;
	case ncclMax:
		return WEFT_MAX(a, b);
	case ncclMin:
		return WEFT_MIN(a, b);
	default:
		return a + b;
	}
}

double bench_mulsum_factor(int rank)
{
	return 1 + rank % 2;
}

static double operand(const struct bench_trial *t, int rank, size_t index)
{
	return value_of(t, rank, index) *
	       (t->options->op == BENCH_MULSUM ? bench_mulsum_factor(rank) : 1);
}

static double reduced(const struct bench_trial *t, size_t index)
{
	int op = t->options->op, ranks = t->self->ranks;
	double result = operand(t, 0, index);
	uint64_t scalar;

	for (int rank = 1; rank < ranks; rank++)
		result = combine(op, result, operand(t, rank, index));
	if (op != ncclAvg)
		return result;
	if (t->options->type < WEFT_FLOAT16)
		return result / ranks;
	/* The library multiplies floats by 1 / ranks, rounded to their own type. */
	weft_element_write(t->options->type, &scalar, 1.0 / ranks);
	return result * weft_element_read(t->options->type, &scalar);
}

static double expected(const struct bench_trial *t, size_t share, size_t i)
{
	int rank = t->self->rank, root = t->options->root;
	size_t own = (size_t)rank * t->count + i;

	switch (t->options->collective) {
	case WEFT_BROADCAST:
	case WEFT_SCATTER:
		return value_of(t, root, t->inputs > 1 ? own : i);
	case WEFT_ALL_GATHER:
	case WEFT_GATHER:
	case WEFT_ALL_TO_ALL:
		return value_of(t, (int)share, t->inputs > 1 ? own : i);
	case BENCH_SENDRECV:
		return value_of(t, (rank + t->self->ranks - 1) % t->self->ranks, i);
	default:
		return reduced(t, t->inputs > 1 ? own : i);
	}
}

void bench_fill_input(const struct bench_trial *t, char *input)
{
	size_t total = t->inputs * t->count, period = PERIOD * t->size;

	for (size_t i = 0; i < WEFT_MIN(total, PERIOD); i++)
		weft_element_write(t->options->type, input + i * t->size,
				   value_of(t, t->self->rank, i));
	for (size_t at = period; at < total * t->size; at += period)
		memcpy(input + at, input, WEFT_MIN(period, total * t->size - at));
}

uint64_t bench_count_wrong(const struct bench_trial *t, const char *output)
{
	enum weft_collective collective = t->options->collective;
	char right[PERIOD * sizeof(double)];
	uint64_t wrong = 0;

	if ((collective == WEFT_REDUCE || collective == WEFT_GATHER) &&
	    t->self->rank != t->options->root)
		return 0;
	for (size_t share = 0; share < t->outputs; share++) {
		for (size_t i = 0; i < WEFT_MIN(t->count, PERIOD); i++)
			weft_element_write(t->options->type, right + i * t->size,
					   expected(t, share, i));
		for (size_t at = 0; at < t->count; at += PERIOD) {
			const char *got = output + (share * t->count + at) * t->size;
			size_t len = WEFT_MIN(PERIOD, t->count - at) * t->size;

			if (!memcmp(got, right, len))
				continue;
			for (size_t i = 0; i < len; i += t->size)
				if (memcmp(got + i, right + i, t->size) != 0)
					wrong++;
		}
	}
	return wrong;
}
