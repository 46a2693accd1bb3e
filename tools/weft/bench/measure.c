/* Timing and checking one size. As in nccl-tests, a size is that of the larger buffer. */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "tools/weft/bench/bench.h"

#define PERIOD 251 /* of the data, so that a reference for any size is quick */

struct trial {
	const struct bench_options *options;
	const struct bench_rank *self;
	size_t count, size;
	size_t inputs, outputs; /* in units of count */
	char *input, *output;
};

static ncclResult_t call(const struct trial *t)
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

/* In a reduction two ranks matter at each element, or one, so that no order of it rounds. */
static double value_of(const struct trial *t, int rank, size_t index)
{
	int phase = (int)(index % PERIOD), op = t->options->op;
	bool floats = t->options->type >= WEFT_FLOAT16;

	if (!weft_collective_reduces(t->options->collective))
		return (rank * 37 + phase) % (t->size > 1 ? 101 : 7);
	if ((rank + phase) % t->self->ranks >= (op == ncclAvg && floats ? 1 : 2))
		return op == ncclProd ? 1 : op == ncclMin ? 4 : 0;
	return op == ncclAvg && !floats ? 20 * (1 + phase % 3)
					: 1 + (phase + rank) % (op == ncclProd ? 2 : 3);
}

static double reduced(const struct trial *t, size_t index)
{
	int op = t->options->op, ranks = t->self->ranks;
	double result = value_of(t, 0, index);
	uint64_t share;

	for (int rank = 1; rank < ranks; rank++) {
		double value = value_of(t, rank, index);

		result = op == ncclProd  ? result * value
			 : op == ncclMax ? WEFT_MAX(result, value)
			 : op == ncclMin ? WEFT_MIN(result, value)
					 : result + value;
	}
	if (op != ncclAvg || t->options->type < WEFT_FLOAT16)
		return op == ncclAvg ? result / ranks : result;
	weft_element_write(t->options->type, &share, 1.0 / ranks);
	return result * weft_element_read(t->options->type, &share);
}

static double expected(const struct trial *t, size_t block, size_t i)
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
		return value_of(t, (int)block, t->inputs > 1 ? own : i);
	case BENCH_SENDRECV:
		return value_of(t, (rank + t->self->ranks - 1) % t->self->ranks, i);
	default:
		return reduced(t, t->inputs > 1 ? own : i);
	}
}

static void fill(const struct trial *t)
{
	size_t total = t->inputs * t->count, period = PERIOD * t->size;

	for (size_t i = 0; i < WEFT_MIN(total, PERIOD); i++)
		weft_element_write(t->options->type, t->input + i * t->size,
				   value_of(t, t->self->rank, i));
	for (size_t at = period; at < total * t->size; at += period)
		memcpy(t->input + at, t->input, WEFT_MIN(period, total * t->size - at));
}

static uint64_t count_wrong(const struct trial *t)
{
	enum weft_collective collective = t->options->collective;
	char right[PERIOD * sizeof(double)];
	uint64_t wrong = 0;

	if ((collective == WEFT_REDUCE || collective == WEFT_GATHER) &&
	    t->self->rank != (int)t->options->root)
		return 0;
	for (size_t block = 0; block < t->outputs; block++) {
		for (size_t i = 0; i < WEFT_MIN(t->count, PERIOD); i++)
			weft_element_write(t->options->type, right + i * t->size,
					   expected(t, block, i));
		for (size_t at = 0; at < t->count; at += PERIOD) {
			const char *got = t->output + (block * t->count + at) * t->size;
			size_t len = WEFT_MIN(PERIOD, t->count - at) * t->size;

			for (size_t i = memcmp(got, right, len) ? 0 : len; i < len; i += t->size)
				wrong += memcmp(got + i, right + i, t->size) != 0;
		}
	}
	return wrong;
}

static ncclResult_t repeat(const struct trial *t, size_t times)
{
	ncclResult_t result = ncclSuccess;

	for (; times && !result; times--) {
		if (t->options->grouped == 1) {
			result = call(t);
			continue;
		}
		ncclGroupStart();
		for (size_t i = 0; i < t->options->grouped; i++)
			call(t);
		result = ncclGroupEnd();
	}
	if (t->self->await)
		t->self->await();
	return result;
}

static ncclResult_t measure(const struct trial *t, struct bench_timing *timing)
{
	const struct bench_options *options = t->options;
	ncclComm_t comm = t->self->control;
	ncclResult_t result = ncclSuccess;
	uint64_t start, barrier = 0;

	if (options->check)
		memset(t->output, 0x7e, t->outputs * t->count * t->size);
	if (!t->self->await)
		fill(t);
	if (options->check && !(result = call(t)))
		timing->wrong = count_wrong(t);
	if (result || (result = repeat(t, options->warmups)) ||
	    (result = ncclAllReduce(&timing->wrong, &timing->wrong, 1, ncclUint64, ncclSum, comm,
				    NULL)) ||
	    (result = ncclAllReduce(&barrier, &barrier, 1, ncclUint64, ncclSum, comm, NULL)))
		return result;
	start = weft_now();
	result = repeat(t, options->iterations);
	timing->microseconds = (double)(weft_now() - start) / 1e3 /
			       (double)(options->iterations * options->grouped);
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
	struct trial t = { options, self, .size = weft_type_size(options->type), .input = memory[0],
			   .output = memory[1] };
	ncclResult_t result;

	t.count = bytes / t.size / shares;
	t.inputs = collective == WEFT_ALL_GATHER || collective == WEFT_GATHER ? 1 : shares;
	t.outputs = collective == WEFT_REDUCE_SCATTER || collective == WEFT_SCATTER ? 1 : shares;
	*row = (struct bench_row){ .bytes = t.count * t.size * shares, .count = t.count };
	result = measure(&t, &row->out_of_place);
	/* A rank cannot receive into what it is still sending. */
	t.output = collective == BENCH_SENDRECV ? memory[1] : memory[0];
	if (t.inputs != t.outputs)
		*(t.inputs < t.outputs ? &t.input : &t.output) +=
			(size_t)self->rank * t.count * t.size;
	return result ? result : measure(&t, &row->in_place);
}

int bench_allocate(const struct bench_options *options, char *memory[2])
{
	for (int i = 0; i < 2; i++)
		if (options->mallocs ? !(memory[i] = malloc(options->most))
				     : ncclMemAlloc((void **)&memory[i], options->most))
			return cli_error(CLI_FAILED, "cannot allocate %zu bytes; lower --maxbytes",
					 options->most);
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
