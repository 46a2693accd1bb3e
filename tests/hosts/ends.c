/* The end of a job of the library: what was reported done is delivered, or there is an error. */
#include <stdlib.h>

#include "tests/hosts/ranks.h"
#include "tests/support/deadline.h"

#define LAST_CALLS 3

static void (*end_rank_0)(void);

/* Rank 0's broadcasts are small enough to be done at once. It exits with no destructors. */
static void end_with_broadcasts(void)
{
	join();
	broadcast(comm, 0, 1000, 0);
	all_reduce(comm, 2);
	pause_at(1);
	for (uint64_t seed = 1; seed <= LAST_CALLS; seed++)
		broadcast(comm, 0, 1000, seed);
	reach(2);
	if (rank)
		CALL(ncclCommDestroy(comm));
	else
		end_rank_0();
	reach(3);
	_exit(EXIT_SUCCESS);
}

static void broadcast_into_outage(void (*end)(void))
{
	end_rank_0 = end;
	lan_open_with(1);
	ranks_start(2, end_with_broadcasts);
	ranks_await(1);
	lan_shell(NULL, SWITCH, "ip link set f0 nomaster");
	ranks_release(1);
	rank_await(0, 2);
}

static void expect_end_only_after_outage(void)
{
	usleep(3000000);
	MUST(board->of[0].step == 2);
	lan_shell(NULL, SWITCH, "ip link set f0 master br0");
	ranks_finish();
}

static void finalize_only(void)
{
	CALL(ncclCommFinalize(comm));
}

static void destroy_only(void)
{
	CALL(ncclCommDestroy(comm));
}

Test(library_end, finalize_returns_once_the_peer_has_everything)
{
	broadcast_into_outage(finalize_only);
	expect_end_only_after_outage();
}

Test(library_end, destroy_returns_once_the_peer_has_everything)
{
	broadcast_into_outage(destroy_only);
	expect_end_only_after_outage();
}

Test(library_end, finalize_names_the_path_if_it_does_not_return)
{
	setenv("WEFT_RETRY_TIMEOUT", "2", 1);
	broadcast_into_outage(finalize_only);
	RANK_FAILS_WITH(0, "not delivered", "10.9.0.2", "WEFT_RETRY_TIMEOUT");
}

Test(library_end, destroy_names_the_path_if_it_does_not_return)
{
	setenv("WEFT_RETRY_TIMEOUT", "2", 1);
	broadcast_into_outage(destroy_only);
	RANK_FAILS_WITH(0, "not delivered", "10.9.0.2", "WEFT_RETRY_TIMEOUT");
}

static void abort_and_time_it(void)
{
	uint64_t start = weft_now();

	CALL(ncclCommAbort(comm));
	board->of[rank].figure = weft_now() - start;
}

Test(deadline_library_end, abort_returns_within_a_second_with_data_undelivered)
{
	broadcast_into_outage(abort_and_time_it);
	rank_finish(0);
	MUST_TAKE_AT_MOST(board->of[0].figure, WEFT_SEC);
}

static void abort_and_exit(void)
{
	CALL(ncclCommAbort(comm));
	exit(EXIT_SUCCESS);
}

Test(library_end, an_exit_after_an_abort_does_not_wait_for_the_peer)
{
	broadcast_into_outage(abort_and_exit);
	rank_finish(0);
}

static void exit_with_no_destroy(void)
{
	exit(EXIT_SUCCESS);
}

Test(library_end, an_exit_with_no_destroy_goes_on_delivering)
{
	broadcast_into_outage(exit_with_no_destroy);
	expect_end_only_after_outage();
}

static void await_result(ncclResult_t result)
{
	while (result == ncclInProgress) {
		usleep(1000);
		CALL(ncclCommGetAsyncError(comm, &result));
	}
	CALL(result);
}

static void end_without_blocking(void)
{
	ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
	char byte = (char)!rank;

	config.blocking = 0;
	await_result(ncclCommInitRankConfig(&comm, 2, share_id(), rank, &config));
	for (int step = 0; step < 2; step++) {
		if (step)
			pause_at(1);
		await_result(ncclBroadcast(&byte, &byte, 1, ncclChar, 0, comm, NULL));
		MUST(byte == 1);
		byte = (char)!rank;
	}
	if (!rank) {
		MUST(ncclCommFinalize(comm) == ncclInProgress);
		reach(2);
		await_result(ncclInProgress);
	}
	reach(3);
	_exit(EXIT_SUCCESS);
}

Test(library_end, a_finalize_that_does_not_block_is_in_progress_until_then)
{
	lan_open_with(1);
	ranks_start(2, end_without_blocking);
	ranks_await(1);
	lan_shell(NULL, SWITCH, "ip link set f0 nomaster");
	ranks_release(1);
	rank_await(0, 2);
	expect_end_only_after_outage();
}

/* Rank 1 closes just after rank 0, and so before its service thread has looked at the sockets. */
static void destroy_in_turn(void)
{
	uint64_t start;

	join();
	all_reduce(comm, 1000000);
	while (rank && !board->of[0].step)
		sched_yield();
	reach(1);
	if (rank)
		usleep(3000);
	start = weft_now();
	CALL(ncclCommDestroy(comm));
	board->of[rank].figure = weft_now() - start;
}

Test(deadline_library_end, destroy_does_not_linger_on_a_healthy_network)
{
	lan_open_with(1);
	ranks_start(2, destroy_in_turn);
	ranks_finish();
	MUST_TAKE_AT_MOST(largest_figure(), 150 * WEFT_MSEC);
}
