/* Holding each pair's figures to its references. */
#include <stdlib.h>
#include <string.h>

#include "tools/weft/perf/matrix/matrix.h"

#define TRANSPORT_MASKS 8 /* every enum weft_transport_bit is below this */

/* A latency is high if it is over both the reference times `factor`, and that plus `margin_us`. */
static const struct {
	double factor, margin_us;
} latency_allowances[MATRIX_REFERENCES] = {
	[MATRIX_USUAL] = { 3, 10 },   /* A few more switches add less than this. */
	[MATRIX_BASELINE] = { 2, 1 }, /* The pair had the same switches then. */
	[MATRIX_LIMIT] = { 1, 0 },
};

/*
 * Returns a key that similar pairs share. Pairs are similar if they have the same speed and
 * transport, and both or neither cross from one rail to another.
 */
static int64_t kind_of(const struct matrix *matrix, const struct matrix_pair *pair)
{
	const struct matrix_device *a = &matrix->rails[pair->rails[0]],
				   *b = &matrix->rails[pair->rails[1]];
	int64_t key = WEFT_MIN(a->mbps, b->mbps);

	key = key * TRANSPORT_MASKS + a->transport % TRANSPORT_MASKS;
	return key * 2 + (a != b ? 1 : 0);
}

/*
 * The usual figure is the better quartile, not the median, since one slow host of four is in half
 * of all pairs.
 */
static void find_usual_of_kind(const struct matrix *matrix, struct matrix_pair *pairs, size_t total,
			       int64_t kind, double *times)
{
	struct matrix_pair *pair, *end = pairs + total;
	double *rates = times + total, rate;
	size_t count = 0;

	for (pair = pairs; pair < end; pair++) {
		if (matrix_has_figures(pair) && kind_of(matrix, pair) == kind) {
			memcpy(&rates[2 * count], pair->figures.gbyte_per_s, 2 * sizeof(*rates));
			times[count++] = pair->figures.one_way_us;
		}
	}
	cli_sort_reals(times, count);
	cli_sort_reals(rates, 2 * count);
	rate = rates[2 * count - 1 - count / 2];
	for (pair = pairs; pair < end; pair++)
		if (kind_of(matrix, pair) == kind)
			pair->references[MATRIX_USUAL] =
				(struct matrix_figures){ times[count / 4], { rate, rate } };
}

int matrix_find_usual(const struct matrix *matrix, struct matrix_pair *pairs, size_t count)
{
	double *scratch = calloc(3 * count, sizeof(*scratch));

	if (!scratch)
		return cli_error(CLI_FAILED, "%s", strerror(ENOMEM));
	for (size_t i = 0; i < count; i++)
		pairs[i].references[MATRIX_USUAL].one_way_us = -1;
	for (size_t i = 0; i < count; i++)
		if (matrix_has_figures(&pairs[i]) &&
		    pairs[i].references[MATRIX_USUAL].one_way_us < 0)
			find_usual_of_kind(matrix, pairs, count, kind_of(matrix, &pairs[i]),
					   scratch);
	free(scratch);
	return CLI_OK;
}

/* Returns how many times faster the reference is in that direction. */
static double shortfall(const struct matrix_pair *pair, enum matrix_reference reference, int way)
{
	return pair->references[reference].gbyte_per_s[way] / pair->figures.gbyte_per_s[way];
}

static bool falls_short(const struct matrix *matrix, const struct matrix_pair *pair,
			enum matrix_reference reference, int way)
{
	double tolerance = reference == MATRIX_LIMIT ? 0 : matrix->options->marks.tolerance;

	return shortfall(pair, reference, way) * (1 - tolerance) > 1;
}

int matrix_slower_way(const struct matrix_pair *pair, enum matrix_reference reference)
{
	return shortfall(pair, reference, 1) > shortfall(pair, reference, 0) ? 1 : 0;
}

bool matrix_is_slow(const struct matrix *matrix, const struct matrix_pair *pair, int way)
{
	for (int reference = 0; reference < MATRIX_REFERENCES; reference++)
		if (falls_short(matrix, pair, reference, way))
			return true;
	return false;
}

static double latency_severity(const struct matrix_pair *pair, enum matrix_reference reference)
{
	double us = pair->figures.one_way_us, wanted = pair->references[reference].one_way_us;

	if (wanted > 0 && us > wanted * latency_allowances[reference].factor &&
	    us > wanted + latency_allowances[reference].margin_us)
		return us / wanted;
	return 0;
}

double matrix_severity(const struct matrix *matrix, const struct matrix_pair *pair,
		       struct matrix_fault fault)
{
	int way;

	if (fault.state > MATRIX_SLOW || !matrix_has_figures(pair))
		return pair->state == fault.state ? 1 : 0;
	if (fault.state == MATRIX_WARNED)
		return pair->why ? 1 : 0;
	if (fault.state == MATRIX_HIGH_LATENCY)
		return latency_severity(pair, fault.reference);
	way = matrix_slower_way(pair, fault.reference);
	return falls_short(matrix, pair, fault.reference, way)
		       ? shortfall(pair, fault.reference, way)
		       : 0;
}

bool matrix_is_in(const struct matrix *matrix, const struct matrix_pair *pair,
		  enum matrix_state state)
{
	for (int reference = 0; reference < MATRIX_REFERENCES; reference++)
		if (matrix_severity(matrix, pair, (struct matrix_fault){ state, reference }))
			return true;
	return false;
}

int matrix_judge(struct matrix *matrix)
{
	if (matrix_find_usual(matrix, matrix->pairs, matrix->pair_count))
		return CLI_FAILED;
	for (size_t i = 0; i < matrix->pair_count; i++) {
		struct matrix_pair *pair = &matrix->pairs[i];
		enum matrix_state state = MATRIX_SLOW;

		if (!matrix_has_figures(pair))
			continue;
		while (state > MATRIX_OK && !matrix_is_in(matrix, pair, state))
			state--;
		pair->state = state;
	}
	return CLI_OK;
}
