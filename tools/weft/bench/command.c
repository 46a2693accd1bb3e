/* `weft bench`: the sweep over sizes, and its report in nccl-tests' columns. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tools/weft/bench/bench.h"

static double algorithm_rate(const struct bench_row *row, const struct bench_timing *timing)
{
	return (double)row->bytes / 1e3 / timing->microseconds;
}

double bench_bus_factor(enum weft_collective collective, double ranks)
{
	if (weft_collective_is_one_way(collective) || collective == BENCH_SENDRECV)
		return 1;
	return (collective == WEFT_ALL_REDUCE ? 2 : 1) * (ranks - 1) / ranks;
}

/* Whether the ranks reach each other within a host, over the network, or in both ways. */
static const char *transport_of(const struct weft_graph *graph)
{
	if (graph->hosts == 1)
		return "local";
	return graph->hosts == graph->ranks ? "network" : "mixed";
}

static void print_header(const struct bench_options *options, const struct weft_graph *graph)
{
	printf("# weft bench %s: %d ranks, %s memory, %s transport, %zu iterations",
	       bench_collectives[options->collective], graph->ranks,
	       options->on_gpu ? "GPU" : "host", transport_of(graph), options->iterations);
	if (options->graph_launches)
		printf(" in a graph, %zu launches", options->graph_launches);
	printf("\n#\n");
	printf("#%70s%33s\n", "out-of-place", "in-place");
	printf("#%11s%14s%10s%8s%8s", "size", "count", "type", "redop", "root");
	for (int i = 0; i < 2; i++)
		printf("%10s%8s%8s%7s", "time", "algbw", "busbw", "#wrong");
	printf("\n#%11s%14s%26s", "(B)", "(elements)", "");
	for (int i = 0; i < 2; i++)
		printf("%10s%8s%8s%s", "(us)", "(GB/s)", "(GB/s)", i ? "\n" : "       ");
}

static void print_row(const struct bench_options *options, int ranks, const struct bench_row *row)
{
	enum weft_collective collective = options->collective;
	bool rooted = weft_collective_has_root(collective) && collective != BENCH_SENDRECV;

	printf("%12zu%14zu%10s%8s%8d", row->bytes, row->count, weft_type_names[options->type],
	       weft_collective_reduces(collective) ? bench_ops[options->op] : "none",
	       rooted ? (int)options->root : -1);
	for (int i = 0; i < 2; i++) {
		const struct bench_timing *timing = i ? &row->in_place : &row->out_of_place;

		printf("%10.2f%8.2f%8.2f", timing->microseconds, algorithm_rate(row, timing),
		       algorithm_rate(row, timing) * bench_bus_factor(collective, ranks));
		if (options->check)
			printf("%7llu", (unsigned long long)timing->wrong);
		else
			printf("%7s", "N/A");
	}
	printf("\n");
	fflush(stdout);
}

static json_object *start_document(const struct bench_options *options,
				   const struct weft_graph *graph)
{
	json_object *document = cli_json_document("weft-bench", 1);

	cli_json_text(document, "collective", bench_collectives[options->collective]);
	cli_json_int(document, "ranks", graph->ranks);
	cli_json_text(document, "type", weft_type_names[options->type]);
	cli_json_text(document, "op",
		      weft_collective_reduces(options->collective) ? bench_ops[options->op] : NULL);
	cli_json_text(document, "memory", options->on_gpu ? "gpu" : "host");
	cli_json_text(document, "transport", transport_of(graph));
	cli_json_int(document, "graph_launches", (int64_t)options->graph_launches);
	cli_json_array(document, "results");
	return document;
}

static void add_row(json_object *document, const struct bench_options *options,
		    const struct bench_row *row)
{
	json_object *item = cli_json_append(json_object_object_get(document, "results"));

	cli_json_int(item, "bytes", (int64_t)row->bytes);
	cli_json_int(item, "count", (int64_t)row->count);
	cli_json_real(item, "microseconds", row->out_of_place.microseconds);
	cli_json_real(item, "in_place_microseconds", row->in_place.microseconds);
	if (options->check)
		cli_json_int(item, "wrong",
			     (int64_t)(row->out_of_place.wrong + row->in_place.wrong));
}

static int sweep(const struct bench_options *options, const struct bench_rank *self,
		 const struct weft_graph *graph, char *const memory[BENCH_BUFFERS])
{
	json_object *document =
		options->json && !self->rank ? start_document(options, graph) : NULL;
	bool prints = !options->json && !self->rank;
	ncclResult_t result = ncclSuccess;
	uint64_t wrong = 0;

	if (prints)
		print_header(options, graph);
	for (size_t bytes = options->min_bytes; bytes <= options->max_bytes;
	     bytes = options->step ? bytes + options->step : bytes * options->factor) {
		struct bench_row row;

		result = bench_measure(options, self, memory, bytes, &row);
		if (result)
			break;
		wrong += row.out_of_place.wrong + row.in_place.wrong;
		if (prints)
			print_row(options, self->ranks, &row);
		if (document)
			add_row(document, options, &row);
	}
	if (document)
		cli_json_print(document);
	if (result)
		return bench_report_failure(self);
	if (prints && options->check)
		printf("# Out of bounds values : %llu %s\n", (unsigned long long)wrong,
		       wrong ? "FAILED" : "OK");
	return wrong ? CLI_FAILED : CLI_OK;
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
		status = sweep(options, self, graph, memory);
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
