/* Timing and checking one size. As in nccl-tests, a size is that of the larger buffer. */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "tools/weft/bench/trial.h"

#define POISON 0x7e /* fills the output before a call that is checked */

static ncclResult_t call_once(const struct bench_trial *t)
{
	ncclDataType_t type = (ncclDataType_t)t->options->type;
	ncclRedOp_t op = t->op;
	int root = t->options->root, rank = t->self->rank, ranks = t->self->ranks;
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
		bench_fill_input(t, t->input);
		return ncclSuccess;
	}
	if (!t->staging)
		return ncclSuccess;
	memset(t->staging, POISON, t->outputs * share);
	if (gpu->upload(t->output, t->staging, t->outputs * share))
		return ncclUnhandledCudaError;
	bench_fill_input(t, t->staging);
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
		*wrong += bench_count_wrong(t, t->staging ? t->staging : t->output);
	return result;
}

ncclResult_t bench_barrier(const struct bench_rank *self)
{
	uint64_t nothing = 0;

	return ncclAllReduce(&nothing, &nothing, 1, ncclUint64, ncclSum, self->control, NULL);
}

/* The timed calls under --blocking. The time that does not count is added to *untimed. */
static ncclResult_t run_blocking(const struct bench_trial *t, uint64_t *untimed)
{
	ncclResult_t result = ncclSuccess;

	for (size_t i = 0; !result && i < t->options->iterations; i++) {
		uint64_t ended;

		result = run(t, NULL, 1);
		if (result || t->options->blocking == BENCH_WAIT)
			continue;
		ended = weft_now();
		result = bench_barrier(t->self);
		if (t->options->blocking == BENCH_UNTIMED_BARRIER)
			*untimed += weft_now() - ended;
	}
	return result;
}

/* Replace each rank's own time by the one that is reported. */
static ncclResult_t average_over_ranks(const struct bench_trial *t, double *time)
{
	static const ncclRedOp_t ops[] = {
		[BENCH_SLOWEST] = ncclMax, [BENCH_FASTEST] = ncclMin, [BENCH_MEAN] = ncclAvg
	};
	ncclComm_t control = t->self->control;

	if (t->options->average == BENCH_RANK_0)
		return ncclBcast(time, 1, ncclDouble, 0, control, NULL);
	return ncclAllReduce(time, time, 1, ncclDouble, ops[t->options->average], control, NULL);
}

static ncclResult_t time_calls(const struct bench_trial *t, void *graph, double *microseconds)
{
	const struct bench_options *options = t->options;
	size_t launches = graph ? options->graph_launches : 1;
	uint64_t start, untimed = 0;
	/* A graph's first launch also uploads it to the GPU. */
	ncclResult_t result = graph ? run(t, graph, 1) : ncclSuccess;

	if (!result)
		result = bench_barrier(t->self);
	if (result)
		return result;
	start = weft_now();
	result = options->blocking ? run_blocking(t, &untimed)
				   : run(t, graph, graph ? launches : options->iterations);
	*microseconds = (double)(weft_now() - start - untimed) / 1e3 / (double)launches /
			(double)(options->iterations * options->calls_per_group);
	return result ? result : average_over_ranks(t, microseconds);
}

static ncclResult_t check_and_time(const struct bench_trial *t, struct bench_timing *timing)
{
	ncclResult_t result = t->options->check ? ncclSuccess : prepare_buffers(t);
	void *graph = NULL;

	for (size_t i = 0; !result && i < t->options->check; i++) {
		result = prepare_buffers(t);
		if (!result)
			result = check_once(t, &timing->wrong);
	}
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

/* The caller destroys the operator if it is mulsum. */
static ncclResult_t make_operator(struct bench_trial *t)
{
	uint64_t factor;

	t->op = (ncclRedOp_t)t->options->op;
	if (t->options->op != BENCH_MULSUM)
		return ncclSuccess;
	weft_element_write(t->options->type, &factor, bench_mulsum_factor(t->self->rank));
	return ncclRedOpCreatePreMulSum(&t->op, &factor, (ncclDataType_t)t->options->type,
					ncclScalarHostImmediate, t->self->comm);
}

ncclResult_t bench_measure(const struct bench_options *options, const struct bench_rank *self,
			   char *const memory[BENCH_BUFFERS], size_t bytes, struct bench_row *row)
{
	enum weft_collective collective = options->collective;
	struct bench_trial t = { options, self, .size = weft_type_size(options->type),
				 .input = memory[0], .output = memory[1] };
	ncclResult_t result = make_operator(&t);
	size_t shares;

	if (result)
		return result;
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
	if (!result)
		result = check_and_time(&t, &row->in_place);
	/* After a failure the communicator frees the operator, and the last error is kept. */
	if (!result && options->op == BENCH_MULSUM)
		result = ncclRedOpDestroy(t.op, self->comm);
	return result;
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
