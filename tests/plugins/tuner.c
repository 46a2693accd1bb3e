/* The tuner tables, called through byte offsets as NCCL would, serving version-1.table. */
#include <stdlib.h>

#include "tests/support/pair.h"

#define OLDEST 2
#define NEWEST 6
#define OWN_CHOICE (-1)
#define CELL(algorithm, protocol) ((algorithm) * PROTOCOLS + (protocol))
#define CALL(tuner, offset, ...) NET_CALL(tuner, (enum entry)(offset), __VA_ARGS__)

/* clang-format off */
enum { BROADCAST, REDUCE, ALL_GATHER, REDUCE_SCATTER, ALL_REDUCE };
enum { TREE, RING, COLLNET_DIRECT, COLLNET_CHAIN, NVLS, NVLS_TREE, PAT, ALGORITHMS };
enum { LL, LL128, SIMPLE, PROTOCOLS };
/* clang-format on */

struct choice {
	int cell, channels;
};

/*
 * What the test, as NCCL, offers the tuner. Unless the tuner changes a cost, the last cell is the
 * cheapest.
 */
static struct {
	int algorithms;
	uint32_t unavailable; /* a bit for each cell */
} offer = { ALGORITHMS, 0 };

static int try_open(struct net *tuner, int version, size_t hosts, size_t ranks)
{
	char constants[1152] = { 0 };
	int domains[3] = { 1, 1, 1 }, result;

	*tuner = (struct net){ version, plugin_table("Tuner", version), .ctx = &offer };
	if (version < 5)
		return CALL(tuner, 8, size_t, size_t, void *, void **)(ranks, hosts, capture_log,
								       &tuner->ctx);
	result = CALL(tuner, 8, void **, uint64_t, size_t, size_t, void *, int *,
		      char *)(&tuner->ctx, 1, ranks, hosts, capture_log, domains, constants);
	MUST(all_bytes_are(constants, sizeof(constants), 0));
	return result;
}

static struct net open_tuner(int version, size_t hosts, size_t ranks)
{
	struct net tuner;

	setenv("WEFT_TUNING_TABLE", TEST_TABLE, 0);
	MUST(try_open(&tuner, version, hosts, ranks) == OK);
	return tuner;
}

static void close_tuner(const struct net *tuner)
{
	MUST(CALL(tuner, 24, void *)(tuner->ctx) == OK);
}

static struct choice query_v2(const struct net *tuner, int func, size_t bytes)
{
	int collnet = !(offer.unavailable >> CELL(COLLNET_CHAIN, SIMPLE) & 1);
	int algorithm = -1, protocol = -1, channels = 0;

	MUST(CALL(tuner, 16, void *, int, size_t, int, int, int, int *, int *,
		  int *)(tuner->ctx, func, bytes, collnet, 0, 1, &algorithm, &protocol,
			 &channels) == OK);
	MUST((algorithm < 0) == (protocol < 0));
	return (struct choice){ algorithm < 0 ? OWN_CHOICE : CELL(algorithm, protocol), channels };
}

static float cost_of(int cell)
{
	return offer.unavailable >> cell & 1 ? -1.0f : 100.0f - (float)cell;
}

/* The tuner may change at most one cost, and only to 0. */
static struct choice query(const struct net *tuner, int func, size_t bytes)
{
	struct choice choice = { OWN_CHOICE, 0 };
	float costs[ALGORITHMS * PROTOCOLS];

	if (tuner->version == 2)
		return query_v2(tuner, func, bytes);
	for (int cell = 0; cell < ALGORITHMS * PROTOCOLS; cell++)
		costs[cell] = cost_of(cell);
	if (tuner->version == 3)
		MUST(CALL(tuner, 16, void *, int, size_t, int, float *, int, int,
			  int *)(tuner->ctx, func, bytes, 1, costs, offer.algorithms, PROTOCOLS,
				 &choice.channels) == OK);
	else
		MUST(CALL(tuner, 16, void *, int, size_t, int, float *, int, int, int,
			  int *)(tuner->ctx, func, bytes, 1, costs, offer.algorithms, PROTOCOLS, 1,
				 &choice.channels) == OK);
	for (int cell = 0; cell < ALGORITHMS * PROTOCOLS; cell++) {
		if (costs[cell] == cost_of(cell))
			continue;
		MUST(choice.cell == OWN_CHOICE && costs[cell] == 0);
		choice.cell = cell;
	}
	return choice;
}

/* Under version 2 the tuner never sets the channels. */
static void check(const struct net *tuner, int func, size_t bytes, int cell, int channels)
{
	struct choice got = query(tuner, func, bytes);

	cr_assert(got.cell == cell && got.channels == (tuner->version == 2 ? 0 : channels),
		  "v%d, function %d, %zu bytes: cell %d on %d channels", tuner->version, func,
		  bytes, got.cell, got.channels);
}

Test(tuner, without_a_table_nccl_chooses)
{
	setenv("WEFT_TUNING_TABLE", "", 1);
	for (int version = OLDEST; version <= NEWEST; version++) {
		struct net tuner = open_tuner(version, 2, 16);

		cr_assert_str_eq(net_entry(&tuner, NAME), "Weft");
		cr_assert(version < 6 || !net_entry(&tuner, (enum entry)32), "chunks are NCCL's");
		for (int func = BROADCAST; func <= ALL_REDUCE; func++)
			check(&tuner, func, KIB, OWN_CHOICE, 0);
		close_tuner(&tuner);
	}
	cr_assert_eq(capture_count(WEFT_INFO, ""), 0);
}

Test(tuner, the_first_row_with_the_lowest_limit_wins)
{
	for (int version = OLDEST; version <= NEWEST; version++) {
		struct net tuner = open_tuner(version, 2, 16);

		capture_clear();
		check(&tuner, ALL_REDUCE, 0, CELL(TREE, LL), 2);
		check(&tuner, ALL_REDUCE, 64 * KIB, CELL(TREE, LL), 2);
		cr_assert_eq(capture_count(WEFT_INFO, "follows the row: nccl     AllReduce"), 1);
		check(&tuner, ALL_REDUCE, 64 * KIB + 1, CELL(RING, SIMPLE), 4);
		/* NCCL would launch CollNet on channels that it does not have. */
		check(&tuner, ALL_REDUCE, 1024 * MIB, CELL(COLLNET_CHAIN, SIMPLE), 0);
		check(&tuner, ALL_REDUCE, 1024 * MIB + 1, OWN_CHOICE, 0);
		/* The table's Broadcast row is for another engine. */
		check(&tuner, BROADCAST, KIB, OWN_CHOICE, 0);
		close_tuner(&tuner);
	}
}

Test(tuner, each_communicator_has_its_own_rows)
{
	for (int version = OLDEST; version <= NEWEST; version++) {
		struct net tuners[] = { open_tuner(version, 2, 4), open_tuner(version, 3, 6),
					open_tuner(version, 1, 4) };

		check(&tuners[0], ALL_REDUCE, KIB, CELL(TREE, LL), 2);
		check(&tuners[0], ALL_REDUCE, 9 * MIB, OWN_CHOICE, 0);
		close_tuner(&tuners[0]);
		check(&tuners[1], ALL_REDUCE, SIZE_MAX, CELL(RING, LL), 0);
		check(&tuners[2], ALL_REDUCE, KIB, OWN_CHOICE, 0);
		close_tuner(&tuners[1]);
		close_tuner(&tuners[2]);
	}
}

Test(tuner, what_is_unavailable_is_never_picked)
{
	for (int version = 3; version <= NEWEST; version++) {
		struct net tuner = open_tuner(version, 2, 16);

		offer.unavailable = 0;
		check(&tuner, REDUCE_SCATTER, KIB, CELL(RING, SIMPLE), 0);
		offer.unavailable = 1 << CELL(TREE, LL) | 1 << CELL(RING, SIMPLE);
		check(&tuner, REDUCE_SCATTER, KIB, CELL(RING, LL128), 0);
		check(&tuner, ALL_REDUCE, KIB, OWN_CHOICE, 0);
		offer.algorithms = PAT; /* as in NCCL 2.22 */
		check(&tuner, ALL_GATHER, KIB, OWN_CHOICE, 0);
		offer.algorithms = ALGORITHMS;
		check(&tuner, ALL_GATHER, KIB, CELL(PAT, SIMPLE), 0);
		close_tuner(&tuner);
	}
	cr_assert_eq(capture_count(WEFT_INFO, "1024 bytes is left to NCCL"), 2 * 4);
}

Test(tuner, version_2_has_no_costs_and_takes_no_chances)
{
	struct net tuner = open_tuner(2, 2, 16);

	offer.unavailable = 1 << CELL(COLLNET_CHAIN, SIMPLE);
	check(&tuner, ALL_REDUCE, 9 * MIB, OWN_CHOICE, 0);
	for (int func = REDUCE; func <= REDUCE_SCATTER; func++)
		check(&tuner, func, KIB, OWN_CHOICE, 0);
	close_tuner(&tuner);
}

Test(tuner, a_bad_table_fails_the_communicator)
{
	setenv("WEFT_TUNING_TABLE", "/dev/null", 1);
	for (int version = OLDEST; version <= NEWEST; version++) {
		struct net tuner;

		capture_clear();
		cr_assert_eq(try_open(&tuner, version, 2, 2), INVALID_USAGE);
		cr_assert_eq(capture_count(WEFT_WARN, "/dev/null is unusable: line 1"), 1);
		close_tuner(&tuner);
	}
}
