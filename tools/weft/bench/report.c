#include "tools/weft/bench/report.h"

#include <stdio.h>
#include <time.h>

static const char *const average_names[] = {
	[BENCH_SLOWEST] = "slowest",
	[BENCH_FASTEST] = "fastest",
	[BENCH_MEAN] = "mean",
	[BENCH_RANK_0] = "rank0",
};

/* In GB/s. */
static double algorithm_rate(const struct bench_row *row, const struct bench_timing *timing)
{
	return timing->microseconds > 0 ? (double)row->bytes / 1e3 / timing->microseconds : 0;
}

double bench_bus_factor(enum weft_collective collective, double ranks)
{
	if (weft_collective_is_one_way(collective) || collective == BENCH_SENDRECV)
		return 1;
	return (collective == WEFT_ALL_REDUCE ? 2 : 1) * (ranks - 1) / ranks;
}

static double bus_rate(const struct bench_report *report, const struct bench_options *options,
		       const struct bench_row *row, const struct bench_timing *timing)
{
	return algorithm_rate(row, timing) * bench_bus_factor(options->collective, report->ranks);
}

static const char *type_name(const struct bench_options *options)
{
	return options->type == BENCH_ALL ? "all" : weft_type_names[options->type];
}

/* Returns NULL if the collective has no operator. */
static const char *op_name(const struct bench_options *options)
{
	if (!weft_collective_reduces(options->collective))
		return NULL;
	return options->op == BENCH_ALL ? "all" : bench_ops[options->op];
}

static int root_of(const struct bench_options *options)
{
	return bench_has_root(options->collective) ? options->root : -1;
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
	if (options->timestamps)
		printf("%21s", "timestamp");
	printf("\n#%11s%14s%26s", "(B)", "(elements)", "");
	for (int i = 0; i < 2; i++)
		printf("%10s%8s%8s%s", "(us)", "(GB/s)", "(GB/s)", i ? "\n" : "       ");
}

static void print_timestamp(void)
{
	time_t now = time(NULL);
	struct tm local;
	char text[32];

	if (localtime_r(&now, &local) && strftime(text, sizeof(text), "%F %T", &local))
		printf("  %s", text);
}

static void print_row(const struct bench_report *report, const struct bench_options *options,
		      const struct bench_row *row)
{
	const char *op = op_name(options);

	printf("%12zu%14zu%10s%8s%8d", row->bytes, row->count, type_name(options), op ? op : "none",
	       root_of(options));
	for (int i = 0; i < 2; i++) {
		const struct bench_timing *timing = i ? &row->in_place : &row->out_of_place;

		printf(" %9.2f %7.2f %7.2f", timing->microseconds, algorithm_rate(row, timing),
		       bus_rate(report, options, row, timing));
		if (options->check)
			printf(" %6llu", (unsigned long long)timing->wrong);
		else
			printf("%7s", "N/A");
	}
	if (options->timestamps)
		print_timestamp();
	printf("\n");
	fflush(stdout);
}

static json_object *start_document(const struct bench_options *options,
				   const struct weft_graph *graph)
{
	json_object *document = cli_json_document("weft-bench", 1);

	cli_json_text(document, "collective", bench_collectives[options->collective]);
	cli_json_int(document, "ranks", graph->ranks);
	cli_json_text(document, "type", type_name(options));
	cli_json_text(document, "op", op_name(options));
	cli_json_text(document, "memory", options->on_gpu ? "gpu" : "host");
	cli_json_text(document, "transport", transport_of(graph));
	cli_json_int(document, "graph_launches", (int64_t)options->graph_launches);
	cli_json_int(document, "blocking", (int64_t)options->blocking);
	cli_json_text(document, "average", average_names[options->average]);
	cli_json_array(document, "results");
	return document;
}

static void add_row(const struct bench_report *report, const struct bench_options *options,
		    size_t cycle, const struct bench_row *row)
{
	json_object *item = cli_json_append(json_object_object_get(report->document, "results"));

	cli_json_int(item, "bytes", (int64_t)row->bytes);
	cli_json_int(item, "count", (int64_t)row->count);
	cli_json_text(item, "type", type_name(options));
	cli_json_text(item, "op", op_name(options));
	cli_json_int(item, "root", root_of(options));
	cli_json_int(item, "cycle", (int64_t)cycle);
	cli_json_real(item, "microseconds", row->out_of_place.microseconds);
	cli_json_real(item, "algbw", algorithm_rate(row, &row->out_of_place));
	cli_json_real(item, "busbw", bus_rate(report, options, row, &row->out_of_place));
	cli_json_real(item, "in_place_microseconds", row->in_place.microseconds);
	cli_json_real(item, "in_place_algbw", algorithm_rate(row, &row->in_place));
	cli_json_real(item, "in_place_busbw", bus_rate(report, options, row, &row->in_place));
	if (options->check)
		cli_json_int(item, "wrong",
			     (int64_t)(row->out_of_place.wrong + row->in_place.wrong));
}

void bench_report_start(struct bench_report *report, const struct bench_options *options,
			const struct weft_graph *graph)
{
	*report = (struct bench_report){ .ranks = graph->ranks };
	if (options->json)
		report->document = start_document(options, graph);
	else
		print_header(options, graph);
	fflush(stdout);
}

void bench_report_row(struct bench_report *report, const struct bench_options *options,
		      size_t cycle, const struct bench_row *row)
{
	report->bus_rate_sum += bus_rate(report, options, row, &row->out_of_place) +
				bus_rate(report, options, row, &row->in_place);
	report->timings += 2;
	if (report->document)
		add_row(report, options, cycle, row);
	else
		print_row(report, options, row);
}

/* Scripts match the closing lines of nccl-tests, so these have the same spaces. */
void bench_report_end(struct bench_report *report, bool complete, uint64_t wrong)
{
	double mean = complete ? report->bus_rate_sum / (double)report->timings : 0;

	if (report->document) {
		if (complete)
			cli_json_real(report->document, "average_busbw", mean);
		cli_json_print(report->document);
	} else if (complete) {
		printf("# Out of bounds values : %llu %s\n", (unsigned long long)wrong,
		       wrong ? "FAILED" : "OK");
		printf("# Avg bus bandwidth    : %g \n#\n", mean);
	}
	fflush(stdout);
}
