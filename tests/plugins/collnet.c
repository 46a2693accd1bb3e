/* The CollNet tables, when all goes well. */
#include <stdlib.h>
#include <unistd.h>

#include "tests/plugins/team.h"

#define DEPTH 256

static struct net table;
static struct team team;

static void open_newest(int ranks)
{
	table = coll_init(ABI_NEWEST);
	team_open(&team, &table, ranks);
}

static void close_all(void)
{
	team_close(&team);
	coll_finalize(&table);
	MUST(!capture_count(WEFT_WARN, ""));
}

static bool supports(int type, int op)
{
	int supported = -1;

	MUST(NET_CALL(&table, COLL_REDUCE_SUPPORT, int, int, int *)(type, op, &supported) == OK);
	return supported;
}

EACH_VERSION(collnet, has_no_device_unless_asked_and_then_the_net_tables)
{
	struct props ours = { 0 }, theirs = { 0 };
	char handle[HANDLE_BYTES];
	void *listen_comm;

	setenv("WEFT_COLLNET", "", 1);
	table = coll_init(net->version);
	cr_assert_str_eq(net_entry(&table, NAME), "Weft");
	cr_assert(net_devices(&table) == 0 && (net->version < 11 || !table.ctx));
	cr_assert_eq(net_listen(&table, 0, handle, &listen_comm), INVALID_ARGUMENT);
	cr_assert(!listen_comm && capture_count(WEFT_WARN, "unless WEFT_COLLNET is 1"));
	setenv("WEFT_COLLNET", "1", 1);
	table = coll_init(net->version);
	cr_assert_eq(net_devices(&table), net_devices(net));
	MUST(net_properties(&table, 0, &ours) == OK && net_properties(net, 0, &theirs) == OK);
	cr_assert_arr_eq(&ours, &theirs, sizeof(ours));
	coll_finalize(&table);
}

EACH_VERSION(collnet, every_version_reduces_and_gathers)
{
	table = coll_init(net->version);
	team_open(&team, &table, 2);
	team_exercise(&team, 1000);
	close_all();
	/* The line that a ring logs when it closes is the user's evidence that CollNet was used. */
	cr_assert_eq(capture_count(WEFT_INFO, net->version < 8 ? "closes after 2 operations"
							       : "closes after 6 operations"),
		     team.ranks);
}

Test(collnet, every_type_and_operator_that_it_admits)
{
	open_newest(3);
	cr_assert(!supports(WEFT_TYPES, 0) && !supports(0, WEFT_OPS) && !supports(-1, 0));
	for (enum weft_type type = 0; type < WEFT_TYPES; type++) {
		for (enum weft_op op = 0; op < WEFT_OPS; op++) {
			MUST(supports(type, op));
			call_run(&team, (struct call){ ALL_REDUCE, type, op, .bytes = 1000 });
			call_run(&team,
				 (struct call){ REDUCE_SCATTER, type, op, 1200, .share = 400 });
		}
	}
	close_all();
}

Test(collnet, windows_start_and_end_anywhere)
{
	static const size_t share = 70 * KIB + 2;
	const size_t windows[][2] = {
		{ 0, 0 },         { 0, 2 },         { 3 * share - 2, 2 },     { share, share },
		{ share - 2, 4 }, { 3 * share, 0 }, { 100, 3 * share - 200 },
	};

	open_newest(3);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(windows); i++) {
		struct call call = {
			REDUCE_SCATTER, WEFT_BFLOAT16,           WEFT_SUM,
			.share = share, .offset = windows[i][0], .bytes = windows[i][1]
		};

		call_run(&team, call);
		call.kind = ALL_GATHER;
		call_run(&team, call);
	}
	close_all();
}

/* Rank 0 posts as many operations as it may, rank 1 keeps five open, and rank 2 waits for each. */
Test(collnet, ranks_may_have_different_numbers_in_flight)
{
	static struct call calls[DEPTH + 40];
	const int count = WEFT_ARRAY_SIZE(calls), depths[] = { count, 5, 1 };
	int posted[3] = { 0 }, done[3] = { 0 }, max_in_flight = 0;
	size_t at = 0;

	open_newest(3);
	for (int i = 0; i < count; i++) {
		size_t share = i == 3 ? 200 * KIB : 8 * (size_t)(i % 50);

		calls[i] = (struct call){ (enum kind)(i % KINDS), WEFT_INT32, WEFT_SUM, 3 * share,
					  .share = share,         .at = at };
		call_prepare(&team, &calls[i]);
		at += 6 * share + 16;
	}
	UNTIL(done[0] + done[1] + done[2] == 3 * count) {
		for (int rank = 0; rank < 3; rank++) {
			while (posted[rank] < WEFT_MIN(count, done[rank] + depths[rank]) &&
			       !call_advance(&team, &calls[posted[rank]], rank) &&
			       calls[posted[rank]].requests[rank])
				posted[rank]++;
			max_in_flight = WEFT_MAX(max_in_flight, posted[rank] - done[rank]);
			if (done[rank] < posted[rank] &&
			    call_advance(&team, &calls[done[rank]], rank))
				done[rank]++;
		}
	}
	cr_assert_eq(max_in_flight, DEPTH);
	for (int i = 0; i < count; i++)
		call_check(&team, &calls[i]);
	close_all();
}

Test(collnet, testing_a_later_request_moves_the_earlier)
{
	struct call first = { ALL_REDUCE, WEFT_INT8, WEFT_SUM, .bytes = 600 * KIB };
	struct call second = { ALL_REDUCE, WEFT_INT8, WEFT_MAXIMUM, .bytes = 8, .at = 2 * MIB };

	open_newest(2);
	call_prepare(&team, &first);
	MUST(!call_advance(&team, &first, 0) && !call_advance(&team, &first, 1));
	call_run(&team, second);
	cr_assert(call_advance(&team, &first, 0) && call_advance(&team, &first, 1));
	call_check(&team, &first);
	close_all();
}

Test(collnet, communicators_do_not_wait_for_each_other)
{
	struct call held = { ALL_REDUCE, WEFT_FLOAT64, WEFT_MINIMUM, .bytes = 200 * KIB };
	struct net other_table;
	struct team other;

	open_newest(2);
	other_table = coll_init(ABI_NEWEST);
	team_open(&other, &other_table, MAX_RANKS);
	call_prepare(&team, &held);
	MUST(!call_advance(&team, &held, 0));
	team_exercise(&other, 1000);
	team_close(&other);
	coll_finalize(&other_table);
	call_finish(&team, &held);
	call_check(&team, &held);
	close_all();
}

/* Rank 0 only starts the chain, and closes well before rank 1 begins. */
Test(collnet, a_rank_may_close_as_soon_as_its_part_is_over)
{
	struct call call = { REDUCE_SCATTER, WEFT_INT32, WEFT_SUM, 64, .offset = 128, .share = 64 };

	open_newest(3);
	call_prepare(&team, &call);
	UNTIL(call_advance(&team, &call, 0))
		MUST(!call_advance(&team, &call, 2));
	team_leave(&team, 0);
	/* The result is the same after any pause. This one lets rank 1 learn of the close first. */
	usleep(150 * 1000);
	call_finish(&team, &call);
	call_check(&team, &call);
	close_all();
}
