/* The matrix, as tables or as JSON. docs/perf.md describes the JSON. */
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "tools/weft/perf/matrix/matrix.h"

#define TABLE_HOSTS 16 /* More hosts do not fit on a screen. */
#define LINE_BYTES 1500

static const char *const state_names[MATRIX_STATES] = { "ok",          "warned",    "high_latency",
							"slow",        "detour",    "tcp",
							"unreachable", "no_device", "failed" };
static const char *const scope_names[MATRIX_SCOPES] = { "rail", "host", "nic", "host_pair",
							"link" };

static const char *transport_of(const struct matrix_device *rail)
{
	if (rail->transport == WEFT_IB)
		return "ib";
	return rail->transport == WEFT_DPDK ? "dpdk" : "tcp";
}

static const char *host_name(const struct matrix *matrix, const struct matrix_pair *pair, int end)
{
	return matrix->hosts[pair->hosts[end]].hello.host;
}

static const char *device_name(const struct matrix *matrix, const struct matrix_pair *pair, int end)
{
	const struct matrix_device *device =
		matrix->hosts[pair->hosts[end]].rails[pair->rails[end]];

	return device ? device->name : matrix->rails[pair->rails[end]].name;
}

static void name_culprit(const struct matrix *matrix, const struct matrix_outlier *outlier,
			 char *line)
{
	const struct matrix_pair *pair = outlier->pair;
	const char *host = host_name(matrix, pair, outlier->end),
		   *peer = host_name(matrix, pair, !outlier->end);
	const char *device = device_name(matrix, pair, outlier->end);
	bool crosses = pair->rails[0] != pair->rails[1];

	if (outlier->scope == MATRIX_RAIL)
		weft_text_append(line, LINE_BYTES, "rail %s%s%s, between all hosts",
				 matrix->rails[pair->rails[0]].name, crosses ? " to " : "",
				 crosses ? matrix->rails[pair->rails[1]].name : "");
	else if (outlier->scope == MATRIX_HOST)
		weft_text_append(line, LINE_BYTES, "host %s, with every peer", host);
	else if (outlier->scope == MATRIX_NIC)
		weft_text_append(line, LINE_BYTES, "NIC %s of %s, with every peer", device, host);
	else if (outlier->scope == MATRIX_HOST_PAIR)
		weft_text_append(line, LINE_BYTES, "hosts %s and %s, on every rail", host, peer);
	else
		weft_text_append(line, LINE_BYTES, "link between %s %s and %s %s", host, device,
				 peer, device_name(matrix, pair, 1));
}

static const char *describe(const struct matrix *matrix, const struct matrix_outlier *outlier,
			    char line[LINE_BYTES])
{
	const struct matrix_pair *pair = outlier->pair;
	int way = matrix_slower_way(pair);

	snprintf(line, LINE_BYTES, "%s: ", state_names[pair->state]);
	name_culprit(matrix, outlier, line);
	if (pair->state == MATRIX_SLOW)
		weft_text_append(line, LINE_BYTES, ": %.3g GB/s from %s to %s, where %.3g is usual",
				 pair->figures.gbyte_per_s[way], host_name(matrix, pair, way),
				 host_name(matrix, pair, !way), pair->usual_gbyte_per_s);
	else if (pair->state == MATRIX_HIGH_LATENCY)
		weft_text_append(line, LINE_BYTES,
				 ": %.1f us between %s and %s, where %.1f is usual",
				 pair->figures.one_way_us, host_name(matrix, pair, 0),
				 host_name(matrix, pair, 1), pair->usual_us);
	if (pair->why)
		weft_text_append(line, LINE_BYTES, ": %s", pair->why);
	return line;
}

static void add_numbers(json_object *object, const char *key, const int *numbers, int count)
{
	json_object *array = cli_json_array(object, key);

	for (int i = 0; i < count; i++)
		cli_json_int(array, NULL, numbers[i]);
}

static void add_host(json_object *item, const struct matrix *matrix, const struct matrix_host *host)
{
	json_object *devices;

	cli_json_text(item, "name", host->hello.host);
	cli_json_int(item, "rank", host->hello.rank);
	devices = cli_json_array(item, "devices");
	for (int rail = 0; rail < matrix->rail_count; rail++)
		cli_json_text(devices, NULL, host->rails[rail] ? host->rails[rail]->name : NULL);
}

static void add_pair(json_object *item, const struct matrix_pair *pair)
{
	json_object *rates;

	add_numbers(item, "hosts", pair->hosts, 2);
	add_numbers(item, "rails", pair->rails, 2);
	cli_json_int(item, "round", pair->round);
	cli_json_text(item, "state", state_names[pair->state]);
	if (pair->why)
		cli_json_text(item, "why", pair->why);
	if (!matrix_has_figures(pair))
		return;
	cli_json_real(item, "one_way_us", pair->figures.one_way_us);
	rates = cli_json_array(item, "gbyte_per_s");
	for (int way = 0; way < 2; way++)
		cli_json_real(rates, NULL, pair->figures.gbyte_per_s[way]);
}

static void add_outlier(json_object *item, const struct matrix *matrix,
			const struct matrix_outlier *outlier)
{
	/* How many hosts and rails each scope names. */
	static const struct {
		int hosts, rails;
	} named[MATRIX_SCOPES] = { { 0, 2 }, { 1, 0 }, { 1, 1 }, { 2, 0 }, { 2, 2 } };
	const struct matrix_pair *pair = outlier->pair;
	char line[LINE_BYTES];

	cli_json_text(item, "state", state_names[pair->state]);
	cli_json_text(item, "scope", scope_names[outlier->scope]);
	add_numbers(item, "hosts", pair->hosts + outlier->end, named[outlier->scope].hosts);
	add_numbers(item, "rails", pair->rails + outlier->end, named[outlier->scope].rails);
	cli_json_text(item, "text", describe(matrix, outlier, line));
}

static void print_json(const struct matrix *matrix)
{
	json_object *document = cli_json_document("weft-matrix", 1), *list;

	cli_json_date(document);
	cli_json_int(document, "bytes", (int64_t)matrix->options->sizes[0]);
	cli_json_int(document, "window", matrix->options->window);
	list = cli_json_array(document, "outliers");
	for (size_t i = 0; i < matrix->outlier_count; i++)
		add_outlier(cli_json_append(list), matrix, &matrix->outliers[i]);
	list = cli_json_array(document, "absent_ranks");
	for (int rank = 0; rank < matrix->job->ranks; rank++)
		if (!matrix->joined[rank])
			cli_json_int(list, NULL, rank);
	list = cli_json_array(document, "rails");
	for (int rail = 0; rail < matrix->rail_count; rail++) {
		json_object *item = cli_json_append(list);

		cli_json_text(item, "name", matrix->rails[rail].name);
		cli_json_text(item, "transport", transport_of(&matrix->rails[rail]));
	}
	list = cli_json_array(document, "hosts");
	for (int i = 0; i < matrix->host_count; i++)
		add_host(cli_json_append(list), matrix, &matrix->hosts[i]);
	list = cli_json_array(document, "pairs");
	for (size_t i = 0; i < matrix->pair_count; i++)
		add_pair(cli_json_append(list), &matrix->pairs[i]);
	cli_json_print(document);
}

/* The pair that joins a row's host on one rail to a column's on another, if it was tried. */
typedef const struct matrix_pair *pair_table[TABLE_HOSTS][TABLE_HOSTS];

static void print_cell(const struct matrix_pair *pair, int way, bool latency)
{
	static const char *const words[MATRIX_STATES] = {
		[MATRIX_DETOUR] = "detour",       [MATRIX_TCP] = "tcp",
		[MATRIX_UNREACHABLE] = "no path", [MATRIX_NO_DEVICE] = "no NIC",
		[MATRIX_FAILED] = "failed",
	};

	if (!pair || !matrix_has_figures(pair))
		printf("%8s ", pair ? words[pair->state] : "-");
	else if (latency)
		printf("%8.1f%c", pair->figures.one_way_us,
		       pair->state == MATRIX_HIGH_LATENCY ? '*' : ' ');
	else
		printf("%8.3f%c", pair->figures.gbyte_per_s[way],
		       matrix_is_slow(pair, way) ? '*' : ' ');
}

static void print_table(const struct matrix *matrix, pair_table cells, bool latency)
{
	int width = 12;

	for (int i = 0; i < matrix->host_count; i++)
		width = WEFT_MAX(width, (int)strlen(matrix->hosts[i].hello.host));
	printf("%-*s", width + 4, latency ? "One way, us" : "GB/s, to");
	for (int column = 0; column < matrix->host_count; column++)
		printf("%8d ", column);
	for (int row = 0; row < matrix->host_count; row++) {
		printf("\n%3d %-*s", row, width, matrix->hosts[row].hello.host);
		for (int column = 0; column < matrix->host_count; column++)
			print_cell(cells[row][column], row > column ? 1 : 0, latency);
	}
	putchar('\n');
}

static void print_rails(const struct matrix *matrix, int from, int to)
{
	const struct matrix_pair *sample = NULL;
	bool fits = matrix->host_count <= TABLE_HOSTS;
	pair_table cells = { 0 };

	for (size_t i = 0; i < 2 * matrix->pair_count; i++) {
		const struct matrix_pair *pair = &matrix->pairs[i / 2];
		size_t end = i % 2;

		if (pair->rails[end] != from || pair->rails[!end] != to)
			continue;
		if (matrix_has_figures(pair))
			sample = pair;
		if (fits)
			cells[pair->hosts[end]][pair->hosts[!end]] = pair;
	}
	printf("\nRail %s%s%s (%s)", matrix->rails[from].name, from == to ? "" : " to ",
	       from == to ? "" : matrix->rails[to].name, transport_of(&matrix->rails[from]));
	if (sample)
		printf(": %.3g GB/s and %.1f us are usual", sample->usual_gbyte_per_s,
		       sample->usual_us);
	putchar('\n');
	for (int latency = 0; fits && latency < 2; latency++)
		print_table(matrix, cells, latency);
}

static void print_absent(const struct matrix *matrix)
{
	fputs("  absent: ranks", stdout);
	for (int rank = 0; rank < matrix->job->ranks; rank++)
		if (!matrix->joined[rank])
			printf(" %d", rank);
	printf(" never reached rank 0 at %s; their own output may say why\n",
	       matrix->job->rendezvous);
}

static void print_text(const struct matrix *matrix, bool absences)
{
	char line[LINE_BYTES];

	printf("%d hosts, %zu pair%s in %d round%s; %s messages, %u in flight\n",
	       matrix->host_count, matrix->pair_count, matrix->pair_count > 1 ? "s" : "",
	       matrix->round_count, matrix->round_count > 1 ? "s" : "",
	       cli_format_size(matrix->options->sizes[0]).text, matrix->options->window);
	for (int from = 0; from < matrix->rail_count; from++)
		for (int to = 0; to < matrix->rail_count; to++)
			if (from == to || matrix->options->cross)
				print_rails(matrix, from, to);
	if (matrix->host_count > TABLE_HOSTS)
		puts("\nFor every pair's figures, use --json and `weft plot`.");
	puts(matrix->outlier_count || absences ? "\nOutliers:"
					       : "\nNo outliers. Data checked: all correct.");
	if (absences)
		print_absent(matrix);
	for (size_t i = 0; i < matrix->outlier_count; i++)
		printf("  %s\n", describe(matrix, &matrix->outliers[i], line));
}

int matrix_report(const struct matrix *matrix)
{
	bool absences = memchr(matrix->joined, false, (size_t)matrix->job->ranks);

	if (matrix->options->json)
		print_json(matrix);
	else
		print_text(matrix, absences);
	return matrix->outlier_count || absences ? CLI_FAILED : CLI_OK;
}
