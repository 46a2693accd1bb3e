/* The CollNet tables, when the caller or another rank is at fault. */
#include <stdlib.h>

#include "tests/plugins/team.h"

/* Each rank makes its own call, and every call must fail. Returns how many gave INVALID_USAGE. */
static int fail_all(const struct team *team, struct call *calls)
{
	int results[MAX_RANKS] = { OK }, failed = 0, misused = 0;

	for (int rank = 0; rank < team->ranks; rank++) {
		call_prepare(team, &calls[rank]);
		if (!team->members[rank].comm)
			failed++;
	}
	UNTIL(failed == team->ranks) {
		for (int rank = 0; rank < team->ranks; rank++) {
			struct call *call = &calls[rank];

			if (results[rank] || !team->members[rank].comm)
				continue;
			results[rank] = call_post_or_test(team, call, rank);
			MUST(!call->done[rank]);
			MUST(!results[rank] || results[rank] == INVALID_USAGE ||
			     results[rank] == REMOTE_ERROR);
			if (results[rank] != OK)
				failed++;
			if (results[rank] == INVALID_USAGE)
				misused++;
		}
	}
	return misused;
}

Test(collnet_failures, mismatched_calls_are_named)
{
	const struct call usual = { REDUCE_SCATTER, WEFT_INT32, WEFT_SUM, 80, 0, 48, .at = 0 };
	const struct {
		struct call call;
		const char *text;
	} odd[] = {
		{ { ALL_GATHER, .bytes = 80, .share = 48 }, "all-gather of 80 bytes at 0" },
		{ { ALL_REDUCE, WEFT_INT32, WEFT_SUM, .bytes = MIB },
		  "all-reduce of 1048576 bytes" },
		{ { REDUCE_SCATTER, WEFT_UINT32, WEFT_SUM, 80, .share = 48 }, "(uint32, sum)" },
		{ { REDUCE_SCATTER, WEFT_INT32, WEFT_PROD, 80, .share = 48 }, "(int32, prod)" },
		{ { REDUCE_SCATTER, WEFT_INT32, WEFT_SUM, 80, 4, .share = 48 },
		  "at 4 in 2 shares" },
	};
	struct net table = coll_init(ABI_NEWEST);
	struct team team;

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(odd); i++) {
		struct call calls[] = { usual, odd[i].call };
		const char *warning;

		capture_clear();
		team_open(&team, &table, 2);
		call_run(&team, usual);
		cr_assert_gt(fail_all(&team, calls), 0);
		warning = capture_last(WEFT_WARN, "operation 1 is");
		cr_assert(strstr(warning, odd[i].text) && strstr(warning, "48 (int32, sum)"), "%s",
			  warning);
		cr_assert(call_post(&team, calls, 0) != OK && !calls->requests[0],
			  "it stays broken");
		team_close(&team);
	}
	coll_finalize(&table);
}

Test(collnet_failures, a_rank_that_leaves_fails_the_whole_ring)
{
	struct net table = coll_init(ABI_NEWEST);
	struct call calls[4];
	struct team team;

	team_open(&team, &table, 4);
	for (int rank = 0; rank < 4; rank++)
		calls[rank] = (struct call){ ALL_REDUCE, WEFT_INT8, WEFT_SUM, .bytes = 100 * KIB };
	MUST(call_post(&team, &calls[1], 1) == OK);
	team_leave(&team, 1);
	cr_assert_eq(fail_all(&team, calls), 0);
	team_close(&team);
	coll_finalize(&table);
}

EACH_VERSION_FROM(8, collnet_failures, bad_arguments_are_refused_and_break_nothing)
{
	struct call bad[] = {
		{ ALL_REDUCE, WEFT_TYPES, WEFT_SUM, .bytes = 8 },
		{ ALL_REDUCE, WEFT_INT8, WEFT_OPS, .bytes = 8 },
		{ ALL_REDUCE, WEFT_INT8, WEFT_SUM, .bytes = SIZE_MAX, .in_place = true },
		{ ALL_GATHER, .bytes = 8, .offset = 4, .share = 8 },
		{ ALL_GATHER, .bytes = 8, .offset = SIZE_MAX, .share = 8 },
		{ REDUCE_SCATTER, WEFT_INT32, WEFT_SUM, .bytes = 4, .offset = 2, .share = 8 },
	};
	struct net table = coll_init(net->version);
	struct team team;
	void *mhandle;

	team_open(&team, &table, 1);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(bad); i++) {
		cr_assert_eq(call_post(&team, &bad[i], 0), INVALID_ARGUMENT, "case %zu", i);
		MUST(!bad[i].requests[0] && capture_count(WEFT_WARN, "CollNet: ") == (int)i + 1);
	}
	cr_assert_neq(net_reg(&table, team.members->comm, bad, 8, GPU_MEMORY, &mhandle), OK);
	cr_assert(!mhandle && capture_count(WEFT_WARN, "no loaded GPU runtime"));
	team_exercise(&team, 1000);
	team_close(&team);
	coll_finalize(&table);
}

/* A plain connection of the net table stands in for rank 1. Both tables use the same handles. */
Test(collnet_failures, a_message_of_the_wrong_size_is_refused)
{
	struct call call = { ALL_REDUCE, WEFT_INT8, WEFT_SUM, .bytes = 8 };
	char handles[2][HANDLE_BYTES], memory[32] = { 0 };
	void *list[] = { handles[0], handles[1] }, *listens[2], *comm;
	struct net table = coll_init(ABI_NEWEST), *net = newest_net();
	struct team team = { &table, 2, { { .memory = memory } } };
	struct end end;
	int result;

	MUST(net_listen(&table, 0, handles[0], &listens[0]) == OK);
	MUST(net_listen(net, 0, handles[1], &listens[1]) == OK);
	UNTIL(net_connect(net, 0, handles[0], &comm) == OK && comm)
		;
	MUST(coll_connect(&table, list, 2, 0, listens[0], &team.members->comm) == OK);
	MUST(call_post(&team, &call, 0) == OK);
	end_init(&end, net, comm, true, KIB);
	start_send(&end, 0, 3, 0, 1);
	UNTIL((result = call_test(&team, &call, 0)) != OK)
		;
	cr_assert(result == REMOTE_ERROR && capture_count(WEFT_WARN, "sent 3 bytes where 40"));
	end_close(&end);
	team_leave(&team, 0);
	coll_finalize(&table);
	MUST(net_finalize(net) == OK);
}

/* NCCL closes no listen after a failed connect. */
Test(collnet_failures, finalize_closes_the_listens_of_its_own_communicator)
{
	struct net tables[] = { coll_init(ABI_NEWEST), coll_init(ABI_NEWEST) }, *net = newest_net();
	char handles[2][HANDLE_BYTES];
	void *listen_comm, *comm;
	int result;

	for (int i = 0; i < 2; i++)
		MUST(net_listen(&tables[i], 0, handles[i], &listen_comm) == OK);
	coll_finalize(&tables[0]);
	for (int i = 0; i < 2; i++) {
		UNTIL((result = net_connect(net, 0, handles[i], &comm)) != OK || comm)
			;
		cr_assert_eq(result, i ? OK : REMOTE_ERROR);
	}
	MUST(net_close(net, CLOSE_SEND, comm) == OK && net_finalize(net) == OK);
	coll_finalize(&tables[1]);
}

Test(collnet_failures, connect_names_the_rank_that_never_comes)
{
	char handles[2][HANDLE_BYTES];
	void *list[] = { handles[0], handles[1] }, *listens[2], *comm;
	struct net table;

	setenv("WEFT_CONNECT_TIMEOUT", "1", 1);
	table = coll_init(ABI_NEWEST);
	for (int rank = 0; rank < 2; rank++)
		MUST(net_listen(&table, 0, handles[rank], &listens[rank]) == OK);
	cr_assert_eq(coll_connect(&table, list, 2, 2, listens[0], &comm), INVALID_ARGUMENT);
	cr_assert_eq(coll_connect(&table, list, 2, 0, listens[0], &comm), REMOTE_ERROR);
	cr_assert(!comm && capture_count(WEFT_WARN, "rank 0 has waited 1 s for rank 1"));
	cr_assert_eq(coll_connect(&table, list, 2, 0, listens[0], &comm), INVALID_ARGUMENT);
	coll_finalize(&table);
}
