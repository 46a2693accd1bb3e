/* An earlier run's figures, as a reference for each pair. Hosts and rails are matched by name. */
#include <stdlib.h>
#include <string.h>

#include "tools/weft/perf/matrix/matrix.h"

#define LIMIT 1e15

int matrix_baseline_read(struct matrix *matrix)
{
	const struct perf_options *options = matrix->options;
	struct results_file *file = &matrix->baseline.file;
	double bytes, window;

	file->path = options->marks.baseline;
	if (!file->path)
		return CLI_OK;
	if (results_read(file))
		return CLI_FAILED;
	if (file->kind != RESULTS_MATRIX)
		results_reject(file, "it is not a matrix; save `weft perf --matrix --json`");
	bytes = results_number(file, file->document, "bytes", RESULTS_WHOLE, LIMIT);
	window = results_number(file, file->document, "window", RESULTS_WHOLE, LIMIT);
	if (bytes != (double)options->sizes[0] || window != options->window)
		results_reject(file, "it was measured with -s %.0f -w %.0f, so give those again",
			       bytes, window);
	return file->bad ? CLI_FAILED : CLI_OK;
}

static int compare_pairs(const void *left, const void *right)
{
	const struct matrix_pair *a = left, *b = right;
	int order = memcmp(a->hosts, b->hosts, sizeof(a->hosts));

	return order ? order : memcmp(a->rails, b->rails, sizeof(a->rails));
}

/* The numbers that the baseline's hosts and rails have in this run, or -1 for those it lacks. */
struct renumbering {
	int *hosts, rails[MATRIX_RAILS];
	size_t host_count, rail_count;
};

static void renumber(struct matrix *matrix, struct renumbering *map)
{
	struct matrix_baseline *baseline = &matrix->baseline;

	for (size_t i = 0; i < map->host_count; i++) {
		const char *name = results_name(&baseline->file, "hosts", i);
		int host = matrix->host_count - 1;

		while (host >= 0 && strcmp(name, matrix->hosts[host].hello.host) != 0)
			host--;
		map->hosts[i] = host;
	}
	for (size_t i = 0; i < map->rail_count; i++) {
		const char *name = results_name(&baseline->file, "rails", i);
		int rail = matrix->rail_count - 1;

		while (rail >= 0 && strcmp(name, matrix->rails[rail].name) != 0)
			rail--;
		map->rails[i] = rail;
		if (rail < 0 && !matrix->options->device)
			baseline->missing_rails[baseline->missing_count++] = name;
	}
}

/* Returns whether the pair has figures, and is on rails of this run. The lower host comes first. */
static bool read_pair(struct results_file *file, json_object *item, const struct renumbering *map,
		      struct matrix_pair *pair)
{
	int hosts[2];

	for (size_t end = 0; end < 2; end++)
		hosts[end] = map->hosts[(size_t)results_number(file, item, "hosts", end,
							       (double)map->host_count)];
	if (!results_item(item, "gbyte_per_s", RESULTS_WHOLE) &&
	    strcmp(results_text(file, item, "state"), "ok") != 0)
		return false;
	pair->figures.one_way_us = results_number(file, item, "one_way_us", RESULTS_WHOLE, LIMIT);
	for (size_t end = 0; end < 2; end++) {
		size_t from = hosts[0] > hosts[1] ? 1 - end : end;

		pair->hosts[end] = hosts[from];
		pair->rails[end] = map->rails[(size_t)results_number(file, item, "rails", from,
								     (double)map->rail_count)];
		pair->figures.gbyte_per_s[end] =
			results_number(file, item, "gbyte_per_s", from, LIMIT);
	}
	return pair->rails[0] >= 0 && pair->rails[1] >= 0;
}

/* A pair that had no figures, as with a new host, is held to what was usual on its rails. */
static void give_references(struct matrix *matrix, struct matrix_pair *old, size_t count)
{
	const struct matrix_figures *usual[MATRIX_RAILS][MATRIX_RAILS] = { 0 };

	qsort(old, count, sizeof(*old), compare_pairs);
	for (const struct matrix_pair *pair = old; pair < old + count; pair++) {
		usual[pair->rails[0]][pair->rails[1]] = &pair->references[MATRIX_USUAL];
		usual[pair->rails[1]][pair->rails[0]] = &pair->references[MATRIX_USUAL];
	}
	for (size_t i = 0; i < matrix->pair_count; i++) {
		struct matrix_pair *pair = &matrix->pairs[i];
		const struct matrix_pair *same =
			bsearch(pair, old, count, sizeof(*old), compare_pairs);
		const struct matrix_figures *figures =
			same ? &same->figures : usual[pair->rails[0]][pair->rails[1]];

		if (!figures)
			continue;
		pair->references[MATRIX_BASELINE] = *figures;
		matrix->baseline.compared++;
		matrix->baseline.matched += same ? 1 : 0;
	}
}

int matrix_baseline_match(struct matrix *matrix)
{
	struct results_file *file = &matrix->baseline.file;
	struct renumbering map = { 0 };
	struct matrix_pair *old;
	size_t listed, count = 0;

	if (!file->path)
		return CLI_OK;
	map.host_count = results_length(file, file->document, "hosts");
	map.rail_count = results_length(file, file->document, "rails");
	listed = results_length(file, file->document, "pairs");
	map.hosts = calloc(map.host_count + 1, sizeof(*map.hosts));
	old = calloc(listed + 1, sizeof(*old));
	if (map.rail_count > MATRIX_RAILS)
		results_reject(file, "it has over %d rails, which Weft never writes", MATRIX_RAILS);
	else if (!map.hosts || !old)
		results_reject(file, "%s", strerror(ENOMEM));
	else
		renumber(matrix, &map);
	for (size_t i = 0; map.hosts && old && i < listed && !file->bad; i++)
		if (read_pair(file, results_item(file->document, "pairs", i), &map, &old[count]))
			count++;
	if (count && !file->bad && !matrix_find_usual(matrix, old, count))
		give_references(matrix, old, count);
	if (!matrix->baseline.compared)
		results_reject(file,
			       "it has no figures for a rail of this run, such as %s; see whether "
			       "`weft info` still lists its rails",
			       matrix->rails->name);
	free(old);
	free(map.hosts);
	return file->bad ? CLI_FAILED : CLI_OK;
}
