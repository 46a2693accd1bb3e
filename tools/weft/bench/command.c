/* `weft bench`: the sweep over types, operators, roots and sizes. */
#include <stdio.h>
#include <stdlib.h>

#include "tools/weft/bench/report.h"

/* The state of one rank's run over all types, operators, roots and sizes. */
struct sweep {
	const struct bench_rank *self;
	char *const *memory;
	struct bench_report report; /* only on rank 0 */
	uint64_t wrong;
};

static int sweep_sizes(struct sweep *sweep, const struct bench_options *options, size_t cycle)
{
	const struct bench_rank *self = sweep->self;

	for (size_t bytes = options->min_bytes; bytes <= options->max_bytes;
	     bytes = options->step ? bytes + options->step : bytes * options->factor) {
		struct bench_row row;
		char step[64];

		snprintf(step, sizeof(step), "%s of %zu bytes",
			 bench_collectives[options->collective], bytes);
		bench_timeout_start(options, self->rank, step);
		if (bench_measure(options, self, sweep->memory, bytes, &row))
			return bench_report_failure(self);
		bench_timeout_stop();
		sweep->wrong += row.out_of_place.wrong + row.in_place.wrong;
		if (!self->rank)
			bench_report_row(&sweep->report, options, cycle, &row);
		if (ferror(stdout))
			return CLI_FAILED;
	}
	return CLI_OK;
}

/* How many of the `count` values a choice stands for. */
static int values_in(int choice, int count)
{
	return choice == BENCH_ALL ? count : 1;
}

/* As in nccl-tests, the type changes most slowly, then the operator, the root and the cycle. */
static int sweep_choices(struct sweep *sweep, const struct bench_options *options)
{
	int types = values_in(options->type, WEFT_TYPES), ops = values_in(options->op, BENCH_OPS);
	int roots = values_in(options->root, sweep->self->ranks), status = CLI_OK;
	struct bench_options one = *options;

	for (int i = 0; !status && i < types * ops * roots; i++) {
		if (options->type == BENCH_ALL)
			one.type = i / roots / ops;
		if (options->op == BENCH_ALL)
			one.op = i / roots % ops;
		if (options->root == BENCH_ALL)
			one.root = i % roots;
		for (size_t cycle = 0; !status && (!one.cycles || cycle < one.cycles); cycle++)
			status = sweep_sizes(sweep, &one, cycle);
	}
	return status;
}

static int run_sweep(const struct bench_options *options, const struct bench_rank *self,
		     const struct weft_graph *graph, char *const memory[BENCH_BUFFERS])
{
	struct sweep sweep = { .self = self, .memory = memory };
	int status;

	if (!self->rank)
		bench_report_start(&sweep.report, options, graph);
	status = sweep_choices(&sweep, options);
	if (!self->rank)
		bench_report_end(&sweep.report, !status, sweep.wrong);
	bench_timeout_start(options, self->rank, "the end");
	if (status || !sweep.wrong)
		return status;
	/* A launcher ends the job when one rank fails, so none may until the report is out. */
	bench_barrier(self);
	return CLI_FAILED;
}

static int run_with_buffers(const struct bench_options *options, const struct bench_rank *self,
			    const struct weft_graph *graph)
{
	char *memory[BENCH_BUFFERS] = { NULL };
	void *handles[2] = { NULL, NULL };
	int status = bench_allocate(options, memory);

	for (int i = 0; i < 2 && !status && options->registers; i++)
		if (ncclCommRegister(self->comm, memory[i], options->max_bytes, &handles[i]))
			status = cli_error(CLI_FAILED, "%s", ncclGetLastError(NULL));
	if (!status)
		status = run_sweep(options, self, graph, memory);
	for (int i = 0; i < 2; i++)
		ncclCommDeregister(self->comm, handles[i]);
	bench_free(options, memory);
	return status;
}

static int run_on_gpu(const struct bench_options *options, struct bench_rank self,
		      const struct weft_graph *graph, int local_rank)
{
	int status = bench_open_gpu(&self, local_rank);

	if (!status)
		status = bench_new_comm(&self);
	if (status)
		return status;
	status = run_with_buffers(options, &self, graph);
	ncclCommDestroy(self.comm);
	return status;
}

static int run_rank(const struct bench_options *options, const struct bench_rank *self)
{
	struct weft_graph graph = { 0 };
	int local_rank, status = bench_locate(self, options->on_gpu, &graph, &local_rank);

	if (!status)
		status = options->on_gpu ? run_on_gpu(options, *self, &graph, local_rank)
					 : run_with_buffers(options, self, &graph);
	weft_graph_free(&graph);
	return status;
}

int cli_bench(int argc, char **argv)
{
	struct bench_options options;
	int status = bench_parse(argc, argv, &options);

	setenv("WEFT_DEVICE", "cpu", 1);
	return status ? WEFT_MAX(status, CLI_OK) : bench_launch(&options, run_rank);
}
