/* Results, as a table or as JSON. docs/perf.md describes the JSON. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "tools/weft/perf/perf.h"

static void add_end(json_object *object, const struct perf_end *end)
{
	cli_json_text(object, "host", end->host);
	cli_json_text(object, "device", end->device);
}

static const char *describe_memory(enum perf_memory memory, const char *transport)
{
	if (memory == PERF_HOST)
		return "host memory";
	if (!strcmp(transport, "tcp"))
		return "GPU memory, copied through the host";
	return memory == PERF_GPU ? "GPU memory" : "GPU memory as a dma-buf";
}

void perf_report_begin(struct perf_report *report, const struct perf_link *link)
{
	/* Ends with different transports can only have connected over TCP. */
	bool same = !strcmp(link->own.transport, link->peer.transport);
	const char *transport = same ? link->own.transport : "tcp";

	report->last_test = -1;
	if (!report->options->json) {
		printf("%s over %s: %s on %s to %s on %s, %u in flight, %s\n", link->net->name,
		       transport, link->own.device, link->own.host, link->peer.device,
		       link->peer.host, report->options->window,
		       describe_memory(link->memory, transport));
		return;
	}
	report->document = cli_json_document("weft-perf", 1);
	cli_json_date(report->document);
	cli_json_text(report->document, "plugin", link->net->name);
	cli_json_text(report->document, "transport", transport);
	add_end(cli_json_object(report->document, "client"), &link->own);
	add_end(cli_json_object(report->document, "server"), &link->peer);
	cli_json_int(report->document, "window", report->options->window);
	cli_json_text(report->document, "memory", perf_memory_names[link->memory]);
	report->results = cli_json_array(report->document, "results");
}

void perf_report_clear(void)
{
	if (isatty(STDERR_FILENO))
		fputs("\r\033[K", stderr);
}

void perf_report_progress(const struct perf_trial *next, int done, int total)
{
	fflush(stdout);
	if (isatty(STDERR_FILENO))
		fprintf(stderr, "\r\033[K[%d/%d] %s, %s ", done + 1, total,
			perf_tests[next->test].name, cli_format_size(next->size).text);
}

struct perf_rates {
	double messages_per_s, gbyte_per_s, cores;
};

static struct perf_rates rates_of(const struct perf_result *result)
{
	const struct perf_trial *trial = &result->trial;
	double ways = perf_tests[trial->test].ways;
	double elapsed = (double)result->outcome.elapsed_ns;
	double messages = ways * (double)trial->count / elapsed;

	return (struct perf_rates){ messages * (double)WEFT_SEC, messages * (double)trial->size,
				    (double)result->outcome.cpu_ns / elapsed };
}

struct perf_label {
	char text[32];
};

/* Name the transports whose lanes carried a one-sided test, as in "ib" or "ib+tcp". */
static struct perf_label carriers_of(const struct perf_result *result)
{
	struct perf_label label = { "" };

	for (int i = 0; i < PERF_TRANSPORTS; i++)
		if (result->carried[i].bytes > 0)
			weft_text_append(label.text, sizeof(label.text), *label.text ? "+%s" : "%s",
					 result->carried[i].transport);
	return label;
}

static void add_one_sided(json_object *item, const struct perf_result *result)
{
	if (!perf_tests[result->trial.test].latency)
		cli_json_int(item, "batch", (int64_t)result->trial.batch);
	cli_json_text(item, "transport", carriers_of(result).text);
	item = cli_json_object(item, "lane_bytes");
	for (int i = 0; i < PERF_TRANSPORTS; i++)
		if (result->carried[i].bytes > 0)
			cli_json_int(item, result->carried[i].transport, result->carried[i].bytes);
}

static void add_result(json_object *item, const struct perf_result *result)
{
	const struct perf_rates rates = rates_of(result);
	json_object *latency;

	cli_json_text(item, "test", perf_tests[result->trial.test].name);
	cli_json_int(item, "bytes", (int64_t)result->trial.size);
	cli_json_int(item, "count", (int64_t)result->trial.count);
	cli_json_real(item, "seconds", (double)result->outcome.elapsed_ns / (double)WEFT_SEC);
	cli_json_real(item, "messages_per_s", rates.messages_per_s);
	cli_json_real(item, "gbyte_per_s", rates.gbyte_per_s);
	cli_json_real(item, "cpu_cores", rates.cores);
	if (result->trial.size)
		cli_json_real(item, "cpu_s_per_gbyte", rates.cores / rates.gbyte_per_s);
	if (result->trial.test >= PERF_PUT)
		add_one_sided(item, result);
	if (!perf_tests[result->trial.test].latency)
		return;
	latency = cli_json_object(item, result->trial.test == PERF_GET_LATENCY ? "round_trip_us"
									       : "one_way_us");
	cli_json_real(latency, "min", result->min_us);
	cli_json_real(latency, "p50", result->p50_us);
	cli_json_real(latency, "p99", result->p99_us);
	cli_json_real(latency, "p999", result->p999_us);
	cli_json_real(latency, "max", result->max_us);
}

static void print_heading(const struct perf_trial *trial)
{
	const struct perf_test_info *test = &perf_tests[trial->test];

	printf("\n%s", test->title);
	if (trial->test >= PERF_PUT && !test->latency && trial->batch > 1)
		printf(", in batches of %u", (unsigned)trial->batch);
	printf("\n%10s", "size");
	if (test->latency)
		printf("%10s%10s%10s%10s%10s", "min", "median", "99%", "99.9%", "max");
	else
		printf("%10s%10s%12s%8s%10s", "GB/s", "Gbit/s", "messages/s", "cores", "CPU s/GB");
	puts(trial->test >= PERF_PUT ? "  carried by" : "");
}

void perf_report_result(struct perf_report *report, const struct perf_result *result)
{
	const struct perf_rates rates = rates_of(result);

	perf_report_clear();
	if (report->results) {
		add_result(cli_json_append(report->results), result);
		return;
	}
	if (report->last_test != (int)result->trial.test)
		print_heading(&result->trial);
	report->last_test = (int)result->trial.test;
	printf("%10s", cli_format_size(result->trial.size).text);
	if (perf_tests[result->trial.test].latency)
		printf(" %9.2f %9.2f %9.2f %9.2f %9.2f", result->min_us, result->p50_us,
		       result->p99_us, result->p999_us, result->max_us);
	else
		printf(" %9.3f %9.2f %11.0f %7.1f %9.2f", rates.gbyte_per_s, 8 * rates.gbyte_per_s,
		       rates.messages_per_s, rates.cores,
		       result->trial.size ? rates.cores / rates.gbyte_per_s : 0);
	printf(result->trial.test >= PERF_PUT ? "  %s\n" : "%s\n", carriers_of(result).text);
}

/* A run that failed midway still prints what it measured. */
void perf_report_end(struct perf_report *report, bool complete)
{
	perf_report_clear();
	if (report->document) {
		json_object_object_add(report->document, "complete",
				       json_object_new_boolean(complete));
		cli_json_print(report->document);
	} else if (complete) {
		puts("\nData checked: all correct. CPU is that of both ends.");
	}
}
