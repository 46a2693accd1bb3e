/* The matrix as tables, with its pass marks and its verdict. */
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "tools/weft/perf/matrix/matrix.h"

#define TABLE_HOSTS 16 /* More hosts do not fit on a screen. */

/* The pair that joins a row's host on one rail to a column's on another, if it was tried. */
typedef const struct matrix_pair *pair_table[TABLE_HOSTS][TABLE_HOSTS];

static char flag_of(const struct matrix_pair *pair, bool misses_mark)
{
	if (misses_mark)
		return '*';
	return pair->why ? '!' : ' ';
}

static void print_cell(const struct matrix *matrix, const struct matrix_pair *pair, int way,
		       bool latency)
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
		       flag_of(pair, matrix_is_in(matrix, pair, MATRIX_HIGH_LATENCY)));
	else
		printf("%8.3f%c", pair->figures.gbyte_per_s[way],
		       flag_of(pair, matrix_is_slow(matrix, pair, way)));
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
			print_cell(matrix, cells[row][column], row > column ? 1 : 0, latency);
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
	       from == to ? "" : matrix->rails[to].name,
	       matrix_transport_name(&matrix->rails[from]));
	if (sample)
		printf(": %.3g GB/s and %.1f us are usual",
		       sample->references[MATRIX_USUAL].gbyte_per_s[0],
		       sample->references[MATRIX_USUAL].one_way_us);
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

static void print_rail_mark(const struct perf_options *options, const struct matrix_device *rail)
{
	double mark = matrix_min_rate(options, rail), line_rate = matrix_line_rate(rail);

	printf("  %s: ", rail->name);
	if (mark && line_rate)
		printf("at least %.3g GB/s, %.0f%% of its line rate of %g Gbit/s\n", mark,
		       100 * mark / line_rate, 8 * line_rate);
	else if (mark)
		printf("at least %.3g GB/s\n", mark);
	else if (options->marks.bandwidth_given)
		puts("no least bandwidth");
	else
		printf("not held to its line rate, %s; --min-bandwidth sets a mark\n",
		       line_rate ? "which this size and window cannot reach"
				 : "which its driver does not say");
}

static void print_marks(const struct matrix *matrix)
{
	const struct matrix_baseline *baseline = &matrix->baseline;
	const struct perf_marks *marks = &matrix->options->marks;

	puts("\nPass marks (in the tables, * misses one and ! has a warning):");
	for (int rail = 0; rail < matrix->rail_count; rail++)
		print_rail_mark(matrix->options, &matrix->rails[rail]);
	printf("  bandwidth at most %g%% below the usual%s\n", 100 * marks->tolerance,
	       baseline->file.path ? ", and the baseline" : "");
	if (marks->max_us)
		printf("  latency at most %g us\n", marks->max_us);
	if (baseline->file.path)
		printf("  baseline %s: it has %zu of these pairs, and %zu are held to what was "
		       "usual "
		       "in it\n",
		       baseline->file.path, baseline->matched,
		       baseline->compared - baseline->matched);
}

static void print_verdict(const struct matrix *matrix)
{
	char line[MATRIX_LINE_BYTES];

	if (matrix_has_passed(matrix)) {
		puts("\nNo outliers. Data checked: all correct.\nPASS");
		return;
	}
	puts("\nOutliers:");
	if (matrix_has_absent_ranks(matrix))
		print_absent(matrix);
	for (int i = 0; i < matrix->baseline.missing_count; i++)
		printf("  missing: the baseline has rail %s, which most hosts now lack\n",
		       weft_text_printable(line, sizeof(line), matrix->baseline.missing_rails[i]));
	for (size_t i = 0; i < matrix->outlier_count; i++)
		printf("  %s\n", matrix_describe(matrix, &matrix->outliers[i], line));
	puts("FAIL");
}

void matrix_print_tables(const struct matrix *matrix)
{
	printf("%d hosts, %zu pair%s in %d round%s; %s messages, %u in flight\n",
	       matrix->host_count, matrix->pair_count, cli_plural((long long)matrix->pair_count),
	       matrix->round_count, cli_plural(matrix->round_count),
	       cli_format_size(matrix->options->sizes[0]).text, matrix->options->window);
	for (int from = 0; from < matrix->rail_count; from++)
		for (int to = 0; to < matrix->rail_count; to++)
			if (from == to || matrix->options->cross)
				print_rails(matrix, from, to);
	if (matrix->host_count > TABLE_HOSTS)
		puts("\nFor every pair's figures, use --json and `weft plot`.");
	print_marks(matrix);
	print_verdict(matrix);
}
