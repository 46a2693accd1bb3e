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

/* A set of transports has a bit for each of these. */
static const char *const transport_names[] = { "ib", "dpdk", "tcp" };

static unsigned transport_bit(const char *name)
{
	for (unsigned i = 0; i < WEFT_ARRAY_SIZE(transport_names); i++)
		if (!strcmp(name, transport_names[i]))
			return 1u << i;
	return 0;
}

/* Another plugin does not say what carried its bytes, so its device's transport is assumed. */
static unsigned transports_of(const struct perf_link *link, const struct perf_result *result)
{
	unsigned transports = link->is_weft ? 0 : transport_bit(link->own.transport);

	for (int end = 0; end < PERF_ENDS; end++)
		for (uint64_t i = 0; i < result->paths[end].count; i++)
			transports |= transport_bit(result->paths[end].rails[i].transport);
	return transports;
}

struct perf_label {
	char text[16];
};

/* Name a set of transports, as in "ib" or "ib+tcp". */
static struct perf_label name_transports(unsigned transports)
{
	struct perf_label label = { "" };

	for (unsigned i = 0; i < WEFT_ARRAY_SIZE(transport_names); i++)
		if (transports & WEFT_BIT(i))
			weft_text_append(label.text, sizeof(label.text), *label.text ? "+%s" : "%s",
					 transport_names[i]);
	return label;
}

void perf_report_begin(struct perf_report *report)
{
	static const char *const memories[PERF_MEMORIES] = { "host memory", "GPU memory",
							     "GPU memory as a dma-buf" };
	const struct perf_link *link = report->link;

	report->last_test = -1;
	if (!report->options->json) {
		printf("%s from %s to %s, %u in flight, %s\n", link->net->name, link->own.host,
		       link->peer.host, report->options->window, memories[link->memory]);
		return;
	}
	report->document = cli_json_document("weft-perf", 1);
	cli_json_date(report->document);
	cli_json_text(report->document, "plugin", link->net->name);
	cli_json_text(report->document, "transport", ""); /* It is known only at the end. */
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

static void add_one_sided(json_object *item, const struct perf_result *result)
{
	const struct perf_path *path = &result->paths[PERF_CLIENT];
	uint32_t test = result->trial.test;
	enum perf_way way =
		test == PERF_GET || test == PERF_GET_LATENCY ? PERF_RECEIVED : PERF_SENT;

	if (!perf_tests[test].latency)
		cli_json_int(item, "batch", (int64_t)result->trial.batch);
	item = cli_json_object(item, "lane_bytes");
	for (const struct perf_rail *rail = path->rails; rail < path->rails + path->count; rail++)
		if (rail->bytes[way])
			cli_json_int(item, rail->transport,
				     json_object_get_int64(
					     json_object_object_get(item, rail->transport)) +
					     (int64_t)rail->bytes[way]);
}

static void add_rails(json_object *list, const struct perf_path *path)
{
	for (const struct perf_rail *rail = path->rails; rail < path->rails + path->count; rail++) {
		json_object *item = cli_json_append(list);

		cli_json_text(item, "transport", rail->transport);
		cli_json_text(item, "name", rail->name);
		cli_json_int(item, "sent_bytes", (int64_t)rail->bytes[PERF_SENT]);
		cli_json_int(item, "received_bytes", (int64_t)rail->bytes[PERF_RECEIVED]);
	}
}

static void add_result(json_object *item, const struct perf_link *link,
		       const struct perf_result *result)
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
	cli_json_text(item, "transport", name_transports(transports_of(link, result)).text);
	if (link->is_weft) {
		add_rails(cli_json_array(item, "client_rails"), &result->paths[PERF_CLIENT]);
		add_rails(cli_json_array(item, "server_rails"), &result->paths[PERF_SERVER]);
	}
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
	puts("  carried by");
}

/* Print a label such as "ib: mlx5_0 <-> mlx5_1", which has the client's rails first. */
static void print_path(const struct perf_link *link, const struct perf_result *result)
{
	printf("  %s", name_transports(transports_of(link, result)).text);
	for (int end = 0; end < PERF_ENDS; end++) {
		const struct perf_path *path = &result->paths[end];
		const char *lead = end == PERF_CLIENT ? ": " : " <-> ";

		for (uint64_t i = 0; i < path->count; i++)
			printf("%s%s", i ? "+" : lead, path->rails[i].name);
	}
	putchar('\n');
}

static void keep_detour(struct perf_report *report, const struct perf_result *result, int end)
{
	const struct perf_rail *detour = perf_path_detour(&result->paths[end]);
	const struct perf_end *at = perf_end_of(report->link, end);

	if (detour && !*report->detour)
		perf_path_explain(detour, at, at->host, report->detour, sizeof(report->detour));
}

void perf_report_off_device(struct perf_report *report, const struct perf_result *result, int end)
{
	const struct perf_link *link = report->link;

	perf_report_clear();
	report->transports |= transports_of(link, result);
	*report->detour = '\0';
	keep_detour(report, result, end);
	cli_fail("%s did not carry the %s test of %s: %s. `weft doctor HOST` looks for the cause",
		 perf_end_of(link, end)->device, perf_tests[result->trial.test].name,
		 cli_format_size(result->trial.size).text, report->detour);
	if (!link->named[!end])
		cli_fail("the %s used its first device, %s; %s names another",
			 end == PERF_CLIENT ? "server" : "client", perf_end_of(link, !end)->device,
			 end == PERF_CLIENT ? "-D" : "-d");
}

void perf_report_result(struct perf_report *report, const struct perf_result *result)
{
	const struct perf_rates rates = rates_of(result);

	perf_report_clear();
	report->transports |= transports_of(report->link, result);
	for (int end = 0; end < PERF_ENDS; end++)
		keep_detour(report, result, end);
	if (report->results) {
		add_result(cli_json_append(report->results), report->link, result);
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
	print_path(report->link, result);
}

/* A run that failed midway still prints what it measured. */
void perf_report_end(struct perf_report *report, bool complete)
{
	perf_report_clear();
	if (complete && *report->detour)
		cli_error(CLI_OK, "%s. With -d and -D, that fails the run", report->detour);
	if (report->document) {
		cli_json_text(report->document, "transport",
			      name_transports(report->transports).text);
		cli_json_bool(report->document, "complete", complete);
		cli_json_print(report->document);
		return;
	}
	if (report->link->gpu && report->transports & transport_bit("tcp"))
		puts("\nOver TCP, GPU memory is copied through the host.");
	if (complete)
		puts("\nData checked: all correct. CPU is that of both ends.");
}
