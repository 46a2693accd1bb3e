/* Finding the pairs that stand out, and the widest part of the network that would explain them. */
#include <stdlib.h>
#include <string.h>

#include "tools/weft/perf/matrix/matrix.h"

/* A pair is slow below this share of the usual bandwidth. A slot or cable at half width is. */
#define SLOW_SHARE 0.6
#define TRANSPORT_MASKS 8 /* every enum weft_transport_bit is below this */
#define HIGH_LATENCY_FACTOR 3
#define HIGH_LATENCY_MARGIN_US 10 /* A few more switches add less than this. */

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

static int compare_reals(const void *left, const void *right)
{
	double a = *(const double *)left, b = *(const double *)right;

	return (a > b) - (a < b);
}

/*
 * The usual figure is the better quartile, not the median, since one slow host of four is in half
 * of all pairs.
 */
static void find_usual(struct matrix *matrix, int64_t kind, double *times)
{
	struct matrix_pair *pair, *end = matrix->pairs + matrix->pair_count;
	double *rates = times + matrix->pair_count;
	size_t count = 0;

	for (pair = matrix->pairs; pair < end; pair++) {
		if (matrix_has_figures(pair) && kind_of(matrix, pair) == kind) {
			memcpy(&rates[2 * count], pair->figures.gbyte_per_s, 2 * sizeof(*rates));
			times[count++] = pair->figures.one_way_us;
		}
	}
	qsort(times, count, sizeof(*times), compare_reals);
	qsort(rates, 2 * count, sizeof(*rates), compare_reals);
	for (pair = matrix->pairs; pair < end; pair++) {
		if (kind_of(matrix, pair) == kind) {
			pair->usual_us = times[count / 4];
			pair->usual_gbyte_per_s = rates[2 * count - 1 - count / 2];
		}
	}
}

bool matrix_is_slow(const struct matrix_pair *pair, int way)
{
	return pair->figures.gbyte_per_s[way] < SLOW_SHARE * pair->usual_gbyte_per_s;
}

static enum matrix_state grade(const struct matrix_pair *pair)
{
	if (matrix_is_slow(pair, matrix_slower_way(pair)))
		return MATRIX_SLOW;
	if (pair->figures.one_way_us >
	    WEFT_MAX(HIGH_LATENCY_FACTOR * pair->usual_us, pair->usual_us + HIGH_LATENCY_MARGIN_US))
		return MATRIX_HIGH_LATENCY;
	return pair->why ? MATRIX_WARNED : MATRIX_OK;
}

int matrix_compare(struct matrix *matrix)
{
	struct matrix_pair *pair, *end = matrix->pairs + matrix->pair_count;
	double *scratch = calloc(3 * matrix->pair_count, sizeof(*scratch));

	if (!scratch)
		return cli_error(CLI_FAILED, "%s", strerror(ENOMEM));
	for (pair = matrix->pairs; pair < end; pair++)
		pair->usual_us = 0;
	for (pair = matrix->pairs; pair < end; pair++) {
		if (!matrix_has_figures(pair))
			continue;
		if (!pair->usual_us)
			find_usual(matrix, kind_of(matrix, pair), scratch);
		pair->state = grade(pair);
	}
	free(scratch);
	return CLI_OK;
}

/*
 * What the pairs of one rail, host, NIC or pair of hosts show about one bad state. The pairs that
 * are in that state are the affected pairs.
 */
struct pair_group {
	struct matrix_outlier mildest; /* the least affected pair */
	/* The lowest severity of an affected pair that is not yet explained, or 0. */
	double unexplained;
	long balance;                /* affected pairs minus other pairs */
	bool has_better;             /* some pair is in a better state */
	bool many_hosts, many_rails; /* the affected pairs differ in their hosts, or rails */
};

static double severity(const struct matrix_pair *pair)
{
	if (pair->state == MATRIX_HIGH_LATENCY)
		return pair->figures.one_way_us / pair->usual_us;
	if (pair->state == MATRIX_SLOW)
		return pair->usual_gbyte_per_s / pair->figures.gbyte_per_s[matrix_slower_way(pair)];
	return 1;
}

static size_t group_of(const struct matrix *matrix, const struct matrix_pair *pair,
		       enum matrix_scope scope, int end)
{
	const int *hosts = pair->hosts, *rails = pair->rails;

	switch (scope) {
	case MATRIX_RAIL:
		return (size_t)WEFT_MIN(rails[0], rails[1]) * MATRIX_RAILS +
		       (size_t)WEFT_MAX(rails[0], rails[1]);
	case MATRIX_HOST:
		return (size_t)hosts[end];
	case MATRIX_NIC:
		return (size_t)hosts[end] * MATRIX_RAILS + (size_t)rails[end];
	case MATRIX_HOST_PAIR:
		return (size_t)hosts[0] * (size_t)matrix->host_count + (size_t)hosts[1];
	default:
		return (size_t)(pair - matrix->pairs);
	}
}

static void add_to_group(struct pair_group *group, const struct matrix_outlier *member,
			 enum matrix_state state)
{
	const struct matrix_pair *pair = member->pair, *other = group->mildest.pair;

	group->has_better |= pair->state < state;
	group->balance += pair->state == state ? 1 : -1;
	if (pair->state != state)
		return;
	if (!pair->explained && (!group->unexplained || severity(pair) < group->unexplained))
		group->unexplained = severity(pair);
	group->many_hosts |= other && memcmp(pair->hosts, other->hosts, sizeof(pair->hosts)) != 0;
	group->many_rails |= other && memcmp(pair->rails, other->rails, sizeof(pair->rails)) != 0;
	if (!other || severity(pair) < severity(other))
		group->mildest = *member;
}

/* A pair that is far worse than the rest of its group has a fault of its own too. */
static bool accounts_for(const struct pair_group *group, double how_severe)
{
	return how_severe <= 2 * severity(group->mildest.pair);
}

/* A part of the network is blamed only on evidence that a narrower part would not give. */
static bool is_to_blame(const struct pair_group *group, enum matrix_scope scope)
{
	return group->unexplained && accounts_for(group, group->unexplained) &&
	       !group->has_better && group->balance >= 0 &&
	       (group->many_hosts || scope >= MATRIX_HOST_PAIR) &&
	       (group->many_rails || (scope != MATRIX_HOST && scope != MATRIX_HOST_PAIR));
}

static void blame_scope(struct matrix *matrix, enum matrix_state state, enum matrix_scope scope,
			struct pair_group *groups)
{
	for (size_t i = 0; i < 2 * matrix->pair_count; i++) {
		const struct matrix_outlier member = { scope, &matrix->pairs[i / 2], (int)(i % 2) };

		add_to_group(&groups[group_of(matrix, member.pair, scope, member.end)], &member,
			     state);
	}
	for (size_t i = 0; i < 2 * matrix->pair_count; i++) {
		struct matrix_pair *pair = &matrix->pairs[i / 2];
		const struct pair_group *group =
			&groups[group_of(matrix, pair, scope, (int)(i % 2))];

		if (pair->state != state || !is_to_blame(group, scope))
			continue;
		if (pair == group->mildest.pair && (int)(i % 2) == group->mildest.end)
			matrix->outliers[matrix->outlier_count++] = group->mildest;
		pair->explained |= accounts_for(group, severity(pair));
	}
}

int matrix_blame(struct matrix *matrix)
{
	size_t side = (size_t)WEFT_MAX(matrix->host_count, MATRIX_RAILS);
	size_t count = WEFT_MAX(side * side, matrix->pair_count);
	struct pair_group *groups = malloc(count * sizeof(*groups));
	bool ok;

	/* Each outlier explains a pair, at one of its ends. */
	matrix->outliers = calloc(2 * matrix->pair_count, sizeof(*matrix->outliers));
	ok = groups && matrix->outliers;
	for (int state = MATRIX_FAILED; ok && state > MATRIX_OK; state--) {
		for (int scope = 0; scope < MATRIX_SCOPES; scope++) {
			memset(groups, 0, count * sizeof(*groups));
			blame_scope(matrix, state, scope, groups);
		}
	}
	free(groups);
	return ok ? CLI_OK : cli_error(CLI_FAILED, "%s", strerror(ENOMEM));
}
