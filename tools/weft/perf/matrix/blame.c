/* Finding the widest part of the network that would explain some bad pairs. */
#include <stdlib.h>
#include <string.h>

#include "tools/weft/perf/matrix/matrix.h"

/*
 * The outliers are listed in this order. A warning names a cause, so it precedes the figures, which
 * busy cores can spoil too. Within a state, a pair is named only for the first reference it misses.
 */
static const enum matrix_state bad_states[] = {
	MATRIX_FAILED, MATRIX_NO_DEVICE, MATRIX_UNREACHABLE, MATRIX_TCP,
	MATRIX_DETOUR, MATRIX_WARNED,    MATRIX_SLOW,        MATRIX_HIGH_LATENCY,
};

/*
 * What the pairs of one rail, host, NIC or pair of hosts show about one fault. The pairs that
 * have it are the affected pairs.
 */
struct pair_group {
	struct matrix_outlier mildest; /* the least affected pair */
	double least;                  /* its severity */
	/* The lowest severity of an affected pair that is not yet explained, or 0. */
	double unexplained;
	long balance;                /* affected pairs minus other pairs */
	bool has_better;             /* some pair shows that it is free of the fault */
	bool many_hosts, many_rails; /* the affected pairs differ in their hosts, or rails */
};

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
			 double severity)
{
	const struct matrix_pair *pair = member->pair, *other = group->mildest.pair;

	group->balance += severity ? 1 : -1;
	if (!severity) {
		group->has_better |= matrix_has_figures(pair) || pair->state < member->fault.state;
		return;
	}
	if (!pair->explained && (!group->unexplained || severity < group->unexplained))
		group->unexplained = severity;
	group->many_hosts |= other && memcmp(pair->hosts, other->hosts, sizeof(pair->hosts)) != 0;
	group->many_rails |= other && memcmp(pair->rails, other->rails, sizeof(pair->rails)) != 0;
	if (!other || severity < group->least) {
		group->mildest = *member;
		group->least = severity;
	}
}

/* A pair that is far worse than the rest of its group has a fault of its own too. */
static bool accounts_for(const struct pair_group *group, double how_severe)
{
	return how_severe <= 2 * group->least;
}

/* A part of the network is blamed only on evidence that a narrower part would not give. */
static bool is_to_blame(const struct pair_group *group, enum matrix_scope scope)
{
	return group->unexplained && accounts_for(group, group->unexplained) &&
	       !group->has_better && group->balance >= 0 &&
	       (group->many_hosts || scope >= MATRIX_HOST_PAIR) &&
	       (group->many_rails || (scope != MATRIX_HOST && scope != MATRIX_HOST_PAIR));
}

static void blame_scope(struct matrix *matrix, struct matrix_fault fault, enum matrix_scope scope,
			struct pair_group *groups)
{
	for (size_t i = 0; i < 2 * matrix->pair_count; i++) {
		const struct matrix_outlier member = { fault, scope, &matrix->pairs[i / 2],
						       (int)(i % 2) };

		add_to_group(&groups[group_of(matrix, member.pair, scope, member.end)], &member,
			     matrix_severity(matrix, member.pair, fault));
	}
	for (size_t i = 0; i < 2 * matrix->pair_count; i++) {
		struct matrix_pair *pair = &matrix->pairs[i / 2];
		const struct pair_group *group =
			&groups[group_of(matrix, pair, scope, (int)(i % 2))];
		double severity = matrix_severity(matrix, pair, fault);

		if (!severity || !is_to_blame(group, scope))
			continue;
		if (pair == group->mildest.pair && (int)(i % 2) == group->mildest.end)
			matrix->outliers[matrix->outlier_count++] = group->mildest;
		pair->explained |= accounts_for(group, severity);
	}
}

/* Returns whether there was memory for its outliers. */
static bool blame_state(struct matrix *matrix, enum matrix_state state, struct pair_group *groups,
			size_t count)
{
	bool has_references = state == MATRIX_SLOW || state == MATRIX_HIGH_LATENCY;
	struct matrix_outlier *outliers;
	size_t affected = 0;

	for (size_t i = 0; i < matrix->pair_count; i++) {
		matrix->pairs[i].explained = false;
		affected += matrix_is_in(matrix, &matrix->pairs[i], state) ? 1 : 0;
	}
	if (!affected)
		return true;
	/* Each outlier explains a pair, at one of its ends. */
	outliers = reallocarray(matrix->outliers, matrix->outlier_count + 2 * affected,
				sizeof(*outliers));
	if (!outliers)
		return false;
	matrix->outliers = outliers;
	for (int reference = 0; reference < (has_references ? MATRIX_REFERENCES : 1); reference++) {
		for (int scope = 0; scope < MATRIX_SCOPES; scope++) {
			memset(groups, 0, count * sizeof(*groups));
			blame_scope(matrix, (struct matrix_fault){ state, reference }, scope,
				    groups);
		}
	}
	return true;
}

int matrix_blame(struct matrix *matrix)
{
	size_t side = (size_t)WEFT_MAX(matrix->host_count, MATRIX_RAILS);
	size_t count = WEFT_MAX(side * side, matrix->pair_count);
	struct pair_group *groups = malloc(count * sizeof(*groups));
	bool ok = groups;

	for (size_t i = 0; ok && i < WEFT_ARRAY_SIZE(bad_states); i++)
		ok = blame_state(matrix, bad_states[i], groups, count);
	free(groups);
	return ok ? CLI_OK : cli_error(CLI_FAILED, "%s", strerror(ENOMEM));
}
