/* Results, as a table or as JSON. docs/perf.md describes the JSON. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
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
			perf_test_names[next->test], cli_format_size(next->size).text);
}

struct perf_rates {
	double messages_per_s, gbyte_per_s, cores;
};

static struct perf_rates rates_of(const struct perf_result *result)
{
	const struct perf_trial *trial = &result->trial;
	double ways = trial->test == PERF_BOTH || trial->test == PERF_LATENCY ? 2 : 1;
	double elapsed = (double)result->outcome.elapsed_ns;
	double messages = ways * (double)trial->count / elapsed;

	return (struct perf_rates){ messages * (double)WEFT_SEC, messages * (double)trial->size,
				    (double)result->outcome.cpu_ns / elapsed };
}

static void add_result(json_object *item, const struct perf_result *result)
{
	const struct perf_rates rates = rates_of(result);
	json_object *latency;

	cli_json_text(item, "test", perf_test_names[result->trial.test]);
	cli_json_int(item, "bytes", (int64_t)result->trial.size);
	cli_json_int(item, "count", (int64_t)result->trial.count);
	cli_json_real(item, "seconds", (double)result->outcome.elapsed_ns / (double)WEFT_SEC);
	cli_json_real(item, "messages_per_s", rates.messages_per_s);
	cli_json_real(item, "gbyte_per_s", rates.gbyte_per_s);
	cli_json_real(item, "cpu_cores", rates.cores);
	if (result->trial.size)
		cli_json_real(item, "cpu_s_per_gbyte", rates.cores / rates.gbyte_per_s);
	if (result->trial.test != PERF_LATENCY)
		return;
	latency = cli_json_object(item, "one_way_us");
	cli_json_real(latency, "min", result->min_us);
	cli_json_real(latency, "p50", result->p50_us);
	cli_json_real(latency, "p99", result->p99_us);
	cli_json_real(latency, "p999", result->p999_us);
	cli_json_real(latency, "max", result->max_us);
}

static void print_heading(uint32_t test)
{
	static const char *const titles[PERF_TESTS] = { "Latency, one way, in microseconds",
							"Send: client to server",
							"Receive: server to client",
							"Both ways at once, summed" };

	printf("\n%s\n%10s", titles[test], "size");
	if (test == PERF_LATENCY)
		printf("%10s%10s%10s%10s%10s\n", "min", "median", "99%", "99.9%", "max");
	else
		printf("%10s%10s%12s%8s%10s\n", "GB/s", "Gbit/s", "messages/s", "cores",
		       "CPU s/GB");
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
		print_heading(result->trial.test);
	report->last_test = (int)result->trial.test;
	printf("%10s", cli_format_size(result->trial.size).text);
	if (result->trial.test == PERF_LATENCY)
		printf(" %9.2f %9.2f %9.2f %9.2f %9.2f\n", result->min_us, result->p50_us,
		       result->p99_us, result->p999_us, result->max_us);
	else
		printf(" %9.3f %9.2f %11.0f %7.1f %9.2f\n", rates.gbyte_per_s,
		       8 * rates.gbyte_per_s, rates.messages_per_s, rates.cores,
		       result->trial.size ? rates.cores / rates.gbyte_per_s : 0);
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
