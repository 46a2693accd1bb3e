/* Timing and checking one size. As in nccl-tests, a size is that of the larger buffer. */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "tools/weft/bench/bench.h"

#define PERIOD 251  /* the data repeats after this many elements, so expected results are cheap */
#define POISON 0x7e /* fills the output before a call that is checked */

struct bench_trial {
	const struct bench_options *options;
	const struct bench_rank *self;
	size_t count;
	size_t size;            /* of an element */
	size_t inputs, outputs; /* the buffers' lengths, in multiples of the count */
	char *input, *output;
	char *staging; /* host memory through which GPU buffers are checked, or NULL */
};

static ncclResult_t call_once(const struct bench_trial *t)
{
	ncclDataType_t type = (ncclDataType_t)t->options->type;
	ncclRedOp_t op = (ncclRedOp_t)t->options->op;
	int root = (int)t->options->root, rank = t->self->rank, ranks = t->self->ranks;
	ncclComm_t comm = t->self->comm;
	void *stream = t->self->stream;

	switch (t->options->collective) {
	case WEFT_ALL_REDUCE:
		return ncclAllReduce(t->input, t->output, t->count, type, op, comm, stream);
	case WEFT_BROADCAST:
		return ncclBroadcast(t->input, t->output, t->count, type, root, comm, stream);
	case WEFT_REDUCE:
		return ncclReduce(t->input, t->output, t->count, type, op, root, comm, stream);
	case WEFT_ALL_GATHER:
		return ncclAllGather(t->input, t->output, t->count, type, comm, stream);
	case WEFT_REDUCE_SCATTER:
		return ncclReduceScatter(t->input, t->output, t->count, type, op, comm, stream);
	case WEFT_ALL_TO_ALL:
		return ncclAlltoAll(t->input, t->output, t->count, type, comm, stream);
	case WEFT_GATHER:
		return ncclGather(t->input, t->output, t->count, type, root, comm, stream);
	case WEFT_SCATTER:
		return ncclScatter(t->input, t->output, t->count, type, root, comm, stream);
	default:
		ncclGroupStart();
		ncclSend(t->input, t->count, type, (rank + 1) % ranks, comm, stream);
		ncclRecv(t->output, t->count, type, (rank + ranks - 1) % ranks, comm, stream);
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

static void fill_input(const struct bench_trial *t, char *input)
{
	size_t total = t->inputs * t->count, period = PERIOD * t->size;

	for (size_t i = 0; i < WEFT_MIN(total, PERIOD); i++)
		weft_element_write(t->options->type, input + i * t->size,
				   value_of(t, t->self->rank, i));
	for (size_t at = period; at < total * t->size; at += period)
		memcpy(input + at, input, WEFT_MIN(period, total * t->size - at));
}

static uint64_t count_wrong(const struct bench_trial *t, const char *output)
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
	return result;
}

static ncclResult_t gpu_result(int err)
{
	return err ? ncclUnhandledCudaError : ncclSuccess;
}

/* A kernel ends early if its communicator fails, which only the asynchronous error shows. */
static ncclResult_t wait_for_calls(const struct bench_rank *self)
{
	ncclResult_t result, error = ncclSuccess;

	if (!self->gpu)
		return ncclSuccess;
	result = gpu_result(self->gpu->stream_synchronize(self->stream));
	if (!result)
		result = ncclCommGetAsyncError(self->comm, &error);
	return result ? result : error;
}

/* With --cudagraph, capture so many calls in *graph, which the caller destroys if it is set. */
static ncclResult_t capture(const struct bench_trial *t, size_t times, void **graph)
{
	const struct bench_rank *self = t->self;
	ncclResult_t result, ended;

	if (!self->gpu || !t->options->graph_launches)
		return ncclSuccess;
	result = gpu_result(self->gpu->capture_begin(self->stream));
	if (result)
		return result;
	result = call_repeatedly(t, times);
	ended = gpu_result(self->gpu->capture_end(self->stream, graph));
	return result ? result : ended;
}

/* Launch the graph, or without one make the calls, so many times. Then wait for them. */
static ncclResult_t run(const struct bench_trial *t, void *graph, size_t times)
{
	ncclResult_t result = graph ? ncclSuccess : call_repeatedly(t, times);

	for (size_t i = 0; graph && !result && i < times; i++)
		result = gpu_result(t->self->gpu->graph_launch(graph, t->self->stream));
	return result ? result : wait_for_calls(t->self);
}

/* In place the buffers overlap, so the input is written last. */
static ncclResult_t prepare_buffers(const struct bench_trial *t)
{
	const struct weft_gpu_runtime *gpu = t->self->gpu;
	size_t share = t->count * t->size;

	if (!gpu) {
		if (t->options->check)
			memset(t->output, POISON, t->outputs * share);
		fill_input(t, t->input);
		return ncclSuccess;
	}
	if (!t->staging)
		return ncclSuccess;
	memset(t->staging, POISON, t->outputs * share);
	if (gpu->upload(t->output, t->staging, t->outputs * share))
		return ncclUnhandledCudaError;
	fill_input(t, t->staging);
	return gpu_result(gpu->upload(t->input, t->staging, t->inputs * share));
}

/* This makes one call and no group of them, since a second in place would change the result. */
static ncclResult_t check_once(const struct bench_trial *t, uint64_t *wrong)
{
	const struct weft_gpu_runtime *gpu = t->self->gpu;
	struct bench_options options = *t->options;
	struct bench_trial single = *t;
	void *graph = NULL;
	ncclResult_t result;

	options.calls_per_group = 1;
	single.options = &options;
	result = capture(&single, 1, &graph);
	if (!result)
		result = run(&single, graph, 1);
	if (graph)
		gpu->graph_destroy(graph);
	if (!result && t->staging)
		result = gpu_result(
			gpu->download(t->staging, t->output, t->outputs * t->count * t->size));
	if (!result)
		*wrong = count_wrong(t, t->staging ? t->staging : t->output);
	return result;
}

static ncclResult_t time_calls(const struct bench_trial *t, void *graph, double *microseconds)
{
	const struct bench_options *options = t->options;
	size_t launches = graph ? options->graph_launches : 1;
	ncclComm_t control = t->self->control;
	uint64_t start, barrier = 0;
	/* A graph's first launch also uploads it to the GPU. */
	ncclResult_t result = graph ? run(t, graph, 1) : ncclSuccess;

	if (!result)
		result = ncclAllReduce(&barrier, &barrier, 1, ncclUint64, ncclSum, control, NULL);
	if (result)
		return result;
	start = weft_now();
	result = run(t, graph, graph ? launches : options->iterations);
	*microseconds = (double)(weft_now() - start) / 1e3 / (double)launches /
			(double)(options->iterations * options->calls_per_group);
	return result ? result
		      : ncclAllReduce(microseconds, microseconds, 1, ncclDouble, ncclMax, control,
				      NULL);
}

static ncclResult_t check_and_time(const struct bench_trial *t, struct bench_timing *timing)
{
	ncclResult_t result = prepare_buffers(t);
	void *graph = NULL;

	if (!result && t->options->check)
		result = check_once(t, &timing->wrong);
	if (!result)
		result = run(t, NULL, t->options->warmups);
	if (!result)
		result = ncclAllReduce(&timing->wrong, &timing->wrong, 1, ncclUint64, ncclSum,
				       t->self->control, NULL);
	if (!result)
		result = capture(t, t->options->iterations, &graph);
	if (!result)
		result = time_calls(t, graph, &timing->microseconds);
	if (graph)
		t->self->gpu->graph_destroy(graph);
	return result;
}

ncclResult_t bench_measure(const struct bench_options *options, const struct bench_rank *self,
			   char *const memory[BENCH_BUFFERS], size_t bytes, struct bench_row *row)
{
	enum weft_collective collective = options->collective;
	struct bench_trial t = { options, self, .size = weft_type_size(options->type),
				 .input = memory[0], .output = memory[1] };
	ncclResult_t result;
	size_t shares;

	t.inputs = weft_input_has_all_shares(collective) ? (size_t)self->ranks : 1;
	t.outputs = weft_output_has_all_shares(collective) ? (size_t)self->ranks : 1;
	shares = WEFT_MAX(t.inputs, t.outputs);
	t.count = bytes / t.size / shares;
	*row = (struct bench_row){ .bytes = t.count * t.size * shares, .count = t.count };
	if (self->gpu && options->check && row->bytes)
		t.staging = memory[2];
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

int bench_allocate(const struct bench_options *options, char *memory[BENCH_BUFFERS])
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
	if (!options->on_gpu)
		return CLI_OK;
	memory[2] = malloc(options->max_bytes);
	return memory[2] ? CLI_OK
			 : cli_error(CLI_FAILED,
				     "cannot allocate %zu bytes of host memory; lower --maxbytes",
				     options->max_bytes);
}

void bench_free(const struct bench_options *options, char *const memory[BENCH_BUFFERS])
{
	for (int i = 0; i < 2; i++) {
		if (options->mallocs)
			free(memory[i]);
		else
			ncclMemFree(memory[i]);
	}
	free(memory[2]);
}
