/* Timing and checking one size. As in nccl-tests, a size is that of the larger buffer. */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "tools/weft/bench/bench.h"

#define PERIOD 251 /* the data repeats after this many elements, so expected results are cheap */

struct bench_trial {
	const struct bench_options *options;
	const struct bench_rank *self;
	size_t count;
	size_t size;            /* of an element */
	size_t inputs, outputs; /* the buffers' lengths, in multiples of the count */
	char *input, *output;
};

static ncclResult_t call_once(const struct bench_trial *t)
{
	ncclDataType_t type = (ncclDataType_t)t->options->type;
	ncclRedOp_t op = (ncclRedOp_t)t->options->op;
	int root = (int)t->options->root, rank = t->self->rank, ranks = t->self->ranks;
	ncclComm_t comm = t->self->comm;

	switch (t->options->collective) {
	case WEFT_ALL_REDUCE:
		return ncclAllReduce(t->input, t->output, t->count, type, op, comm, NULL);
	case WEFT_BROADCAST:
		return ncclBroadcast(t->input, t->output, t->count, type, root, comm, NULL);
	case WEFT_REDUCE:
		return ncclReduce(t->input, t->output, t->count, type, op, root, comm, NULL);
	case WEFT_ALL_GATHER:
		return ncclAllGather(t->input, t->output, t->count, type, comm, NULL);
	case WEFT_REDUCE_SCATTER:
		return ncclReduceScatter(t->input, t->output, t->count, type, op, comm, NULL);
	case WEFT_ALL_TO_ALL:
		return ncclAlltoAll(t->input, t->output, t->count, type, comm, NULL);
	case WEFT_GATHER:
		return ncclGather(t->input, t->output, t->count, type, root, comm, NULL);
	case WEFT_SCATTER:
		return ncclScatter(t->input, t->output, t->count, type, root, comm, NULL);
	default:
		ncclGroupStart();
		ncclSend(t->input, t->count, type, (rank + 1) % ranks, comm, NULL);
		ncclRecv(t->output, t->count, type, (rank + ranks - 1) % ranks, comm, NULL);
		return ncclGroupEnd();
	}
}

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

static double reduced(const struct bench_trial *t, size_t index)
{
	int op = t->options->op, ranks = t->self->ranks;
	double result = value_of(t, 0, index);
	uint64_t scalar;

	for (int rank = 1; rank < ranks; rank++)
		result = combine(op, result, value_of(t, rank, index));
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
	int rank = t->self->rank, root = (int)t->options->root;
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

static void fill_input(const struct bench_trial *t)
{
	size_t total = t->inputs * t->count, period = PERIOD * t->size;

	for (size_t i = 0; i < WEFT_MIN(total, PERIOD); i++)
		weft_element_write(t->options->type, t->input + i * t->size,
				   value_of(t, t->self->rank, i));
	for (size_t at = period; at < total * t->size; at += period)
		memcpy(t->input + at, t->input, WEFT_MIN(period, total * t->size - at));
}

static uint64_t count_wrong(const struct bench_trial *t)
{
	enum weft_collective collective = t->options->collective;
	char right[PERIOD * sizeof(double)];
	uint64_t wrong = 0;

	if ((collective == WEFT_REDUCE || collective == WEFT_GATHER) &&
	    t->self->rank != (int)t->options->root)
		return 0;
	for (size_t share = 0; share < t->outputs; share++) {
		for (size_t i = 0; i < WEFT_MIN(t->count, PERIOD); i++)
			weft_element_write(t->options->type, right + i * t->size,
					   expected(t, share, i));
		for (size_t at = 0; at < t->count; at += PERIOD) {
			const char *got = t->output + (share * t->count + at) * t->size;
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

static ncclResult_t call_repeatedly(const struct bench_trial *t, size_t times)
{
	ncclResult_t result = ncclSuccess;

	for (; times && !result; times--) {
		if (t->options->calls_per_group == 1) {
			result = call_once(t);
			continue;
		}
		ncclGroupStart();
		for (size_t i = 0; i < t->options->calls_per_group; i++)
			call_once(t);
		result = ncclGroupEnd();
	}
	if (t->self->wait_for_gpu)
		t->self->wait_for_gpu();
	return result;
}

static ncclResult_t check_and_time(const struct bench_trial *t, struct bench_timing *timing)
{
	const struct bench_options *options = t->options;
	ncclComm_t comm = t->self->control;
	ncclResult_t result;
	uint64_t start, barrier = 0;

	if (options->check)
		memset(t->output, 0x7e, t->outputs * t->count * t->size);
	if (!t->self->wait_for_gpu)
		fill_input(t);
	if (options->check) {
		result = call_once(t);
		if (result)
			return result;
		timing->wrong = count_wrong(t);
	}
	result = call_repeatedly(t, options->warmups);
	if (!result)
		result = ncclAllReduce(&timing->wrong, &timing->wrong, 1, ncclUint64, ncclSum, comm,
				       NULL);
	if (!result)
		result = ncclAllReduce(&barrier, &barrier, 1, ncclUint64, ncclSum, comm, NULL);
	if (result)
		return result;
	start = weft_now();
	result = call_repeatedly(t, options->iterations);
	timing->microseconds = (double)(weft_now() - start) / 1e3 /
			       (double)(options->iterations * options->calls_per_group);
	return result ? result
		      : ncclAllReduce(&timing->microseconds, &timing->microseconds, 1, ncclDouble,
				      ncclMax, comm, NULL);
}

ncclResult_t bench_measure(const struct bench_options *options, const struct bench_rank *self,
			   char *const memory[2], size_t bytes, struct bench_row *row)
{
	enum weft_collective collective = options->collective;
	size_t shares = weft_count_is_per_rank(collective) && collective != BENCH_SENDRECV
				? (size_t)self->ranks
				: 1;
	struct bench_trial t = { options, self, .size = weft_type_size(options->type),
				 .input = memory[0], .output = memory[1] };
	ncclResult_t result;

	t.count = bytes / t.size / shares;
	t.inputs = collective == WEFT_ALL_GATHER || collective == WEFT_GATHER ? 1 : shares;
	t.outputs = collective == WEFT_REDUCE_SCATTER || collective == WEFT_SCATTER ? 1 : shares;
	*row = (struct bench_row){ .bytes = t.count * t.size * shares, .count = t.count };
	result = check_and_time(&t, &row->out_of_place);
	/* A rank cannot receive into what it is still sending. */
	t.output = collective == BENCH_SENDRECV ? memory[1] : memory[0];
	/* In place, the shorter buffer is the rank's own share of the longer. */
	if (t.inputs < t.outputs)
		t.input += (size_t)self->rank * t.count * t.size;
	if (t.outputs < t.inputs)
		t.output += (size_t)self->rank * t.count * t.size;
	return result ? result : check_and_time(&t, &row->in_place);
}

int bench_allocate(const struct bench_options *options, char *memory[2])
{
	for (int i = 0; i < 2; i++) {
		if (options->mallocs)
			memory[i] = malloc(options->max_bytes);
		else if (ncclMemAlloc((void **)&memory[i], options->max_bytes))
			memory[i] = NULL;
		if (!memory[i])
			return cli_error(CLI_FAILED, "cannot allocate %zu bytes; lower --maxbytes",
					 options->max_bytes);
	}
	return CLI_OK;
}

void bench_free(const struct bench_options *options, char *const memory[2])
{
	for (int i = 0; i < 2; i++) {
		if (options->mallocs)
			free(memory[i]);
		else
			ncclMemFree(memory[i]);
	}
}
