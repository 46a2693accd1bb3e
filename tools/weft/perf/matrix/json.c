/* The matrix as JSON, which docs/perf.md describes. */
#include "tools/weft/perf/matrix/matrix.h"

static const char *const scope_names[MATRIX_SCOPES] = { "rail", "host", "nic", "host_pair",
							"link" };

static const char *const reference_names[MATRIX_REFERENCES] = { "usual", "baseline", "limit" };

/* A figure of 0 is one that does not exist. */
static void add_if_any(json_object *object, const char *key, double value)
{
	if (value)
		cli_json_real(object, key, value);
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

static void add_faults(json_object *item, const struct matrix *matrix,
		       const struct matrix_pair *pair)
{
	json_object *list = cli_json_array(item, "states");

	for (int state = MATRIX_SLOW; state > MATRIX_OK; state--)
		if (matrix_is_in(matrix, pair, state))
			cli_json_text(list, NULL, matrix_state_names[state]);
	list = cli_json_array(item, "slow");
	for (int way = 0; way < 2; way++)
		cli_json_bool(list, NULL, matrix_is_slow(matrix, pair, way));
}

static void add_pair(json_object *item, const struct matrix *matrix, const struct matrix_pair *pair)
{
	json_object *rates;

	add_numbers(item, "hosts", pair->hosts, 2);
	add_numbers(item, "rails", pair->rails, 2);
	cli_json_int(item, "round", pair->round);
	cli_json_text(item, "state", matrix_state_names[pair->state]);
	if (pair->why)
		cli_json_text(item, "why", pair->why);
	if (!matrix_has_figures(pair))
		return;
	cli_json_real(item, "one_way_us", pair->figures.one_way_us);
	rates = cli_json_array(item, "gbyte_per_s");
	for (int way = 0; way < 2; way++)
		cli_json_real(rates, NULL, pair->figures.gbyte_per_s[way]);
	if (pair->state != MATRIX_OK)
		add_faults(item, matrix, pair);
}

static void add_outlier(json_object *item, const struct matrix *matrix,
			const struct matrix_outlier *outlier)
{
	/* How many hosts and rails each scope names. */
	static const struct {
		int hosts, rails;
	} named[MATRIX_SCOPES] = { { 0, 2 }, { 1, 0 }, { 1, 1 }, { 2, 0 }, { 2, 2 } };
	const struct matrix_pair *pair = outlier->pair;
	enum matrix_state state = outlier->fault.state;
	char line[MATRIX_LINE_BYTES];

	cli_json_text(item, "state", matrix_state_names[state]);
	cli_json_text(item, "scope", scope_names[outlier->scope]);
	add_numbers(item, "hosts", pair->hosts + outlier->end, named[outlier->scope].hosts);
	add_numbers(item, "rails", pair->rails + outlier->end, named[outlier->scope].rails);
	cli_json_text(item, "text", matrix_describe(matrix, outlier, line));
	if (state == MATRIX_SLOW || state == MATRIX_HIGH_LATENCY)
		cli_json_text(item, "against", reference_names[outlier->fault.reference]);
}

static void add_marks(json_object *item, const struct matrix *matrix)
{
	const struct matrix_baseline *baseline = &matrix->baseline;
	const struct perf_marks *marks = &matrix->options->marks;
	json_object *missing;

	cli_json_real(item, "tolerance", marks->tolerance);
	add_if_any(item, "max_one_way_us", marks->max_us);
	if (!baseline->file.path)
		return;
	item = cli_json_object(item, "baseline");
	cli_json_text(item, "file", baseline->file.path);
	cli_json_int(item, "compared_pairs", (int64_t)baseline->compared);
	cli_json_int(item, "matched_pairs", (int64_t)baseline->matched);
	missing = cli_json_array(item, "missing_rails");
	for (int i = 0; i < baseline->missing_count; i++)
		cli_json_text(missing, NULL, baseline->missing_rails[i]);
}

void matrix_print_json(const struct matrix *matrix)
{
	json_object *document = cli_json_document("weft-matrix", 1), *list;

	cli_json_date(document);
	cli_json_int(document, "bytes", (int64_t)matrix->options->sizes[0]);
	cli_json_int(document, "window", matrix->options->window);
	cli_json_bool(document, "passed", matrix_has_passed(matrix));
	add_marks(cli_json_object(document, "marks"), matrix);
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
		cli_json_text(item, "transport", matrix_transport_name(&matrix->rails[rail]));
		add_if_any(item, "line_gbyte_per_s", matrix_line_rate(&matrix->rails[rail]));
		add_if_any(item, "min_gbyte_per_s",
			   matrix_min_rate(matrix->options, &matrix->rails[rail]));
	}
	list = cli_json_array(document, "hosts");
	for (int i = 0; i < matrix->host_count; i++)
		add_host(cli_json_append(list), matrix, &matrix->hosts[i]);
	list = cli_json_array(document, "pairs");
	for (size_t i = 0; i < matrix->pair_count; i++)
		add_pair(cli_json_append(list), matrix, &matrix->pairs[i]);
	cli_json_print(document);
}
