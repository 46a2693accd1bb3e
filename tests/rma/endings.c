/* Bad ranges, regions that are deregistered, peers that die, aborts and closes. */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/rma/group.h"
#include "tests/support/deadline.h"

#define BYTES 70000

static void check_out_of_range(struct rank *origin, struct rma_op op, int rank, uint64_t offset,
			       size_t len)
{
	char rank_text[32], offset_text[32], len_text[32];

	snprintf(rank_text, sizeof(rank_text), "rank %d", rank);
	snprintf(offset_text, sizeof(offset_text), "offset %" PRIu64, offset);
	snprintf(len_text, sizeof(len_text), "%zu bytes", len);
	capture_clear();
	MUST(result_of_op(origin, op) == INVALID_USAGE);
	MUST(WARNINGS_WITH(rank_text, offset_text, len_text) == 1 && warning_count() == 1);
}

static void check_bad_ranges(struct rank *origin)
{
	const uint64_t wraps = UINT64_MAX - 7;
	struct rma_op signal = signal_op(origin, TARGET, SIGNAL_BYTES / 8, 1);

	check_out_of_range(origin,
			   with_signal(origin, put_op(origin, TARGET, 0, BYTES - 99, 100), 0, 1),
			   TARGET, BYTES - 99, 100);
	check_out_of_range(origin, signal, TARGET, SIGNAL_BYTES, 8);
	check_out_of_range(origin, get_op(origin, TARGET, BYTES, 0, 1), TARGET, BYTES, 1);
	check_out_of_range(origin, put_op(origin, TARGET, 0, wraps, 16), TARGET, wraps, 16);
	check_out_of_range(origin, get_op(origin, TARGET, wraps, 0, 16), TARGET, wraps, 16);
	check_out_of_range(origin,
			   with_signal(origin, put_op(origin, TARGET, 0, 0, 8), wraps / 8, 1),
			   TARGET, wraps, 8);
	signal.signal_offset = 12; /* not aligned */
	check_out_of_range(origin, signal, TARGET, 12, 8);
	check_out_of_range(origin, put_op(origin, TARGET, 1, 0, BYTES), ORIGIN, 1, BYTES);
	check_out_of_range(origin, put_op(origin, TARGET, 8, 8, SIZE_MAX), ORIGIN, 8, SIZE_MAX);
	check_out_of_range(origin, get_op(origin, TARGET, 0, wraps, 16), ORIGIN, wraps, 16);
}

/* The first operations fail before the origin knows the sizes of the target's regions. */
EACH_RMA_VERSION(bad_input, a_range_outside_its_region_is_named_and_has_no_effect)
{
	struct group group;
	struct rank *origin = &group.ranks[ORIGIN], *target = &group.ranks[TARGET];

	group_open(&group, rma, 2, BYTES);
	memset(origin->data.view, 1, BYTES);
	for (int pass = 0; pass < 2; pass++) {
		check_bad_ranges(origin);
		fence(origin, TARGET);
	}
	MUST(all_bytes_are(target->data.view, BYTES, 0) && !signal_at(target, 0));
	MUST(all_bytes_are(origin->data.view, BYTES, 1));
	check_round_trip(origin, TARGET, BYTES, 1);
	group_close(&group);
}

static void check_refused(struct rank *origin, struct rma_op op, const char *fact)
{
	void *request;

	capture_clear();
	MUST(rma_post(origin->group->rma, origin->block, &op, &request) == INVALID_ARGUMENT);
	MUST(!request && WARNINGS_WITH(fact) == 1);
}

EACH_RMA_VERSION(bad_input, a_wrong_rank_region_or_signal_is_refused)
{
	struct group group;
	struct rank *origin = &group.ranks[ORIGIN];
	struct rma_op op;

	group_open(&group, rma, 2, 4096);
	check_refused(origin, put_op(origin, 2, 0, 0, 8), "rank 2");
	check_refused(origin, get_op(origin, -1, 0, 0, 8), "rank -1");
	op = put_op(origin, TARGET, 0, 0, 8);
	op.dst = NULL;
	check_refused(origin, op, "region");
	op = signal_op(origin, TARGET, 0, 1);
	op.signal_op = 3;
	check_refused(origin, op, "operation 3");
	op = signal_op(origin, TARGET, 0, 1);
	op.signal = NULL;
	check_refused(origin, op, "no region");
	fence(origin, TARGET);
	MUST(all_bytes_are(group.ranks[TARGET].signals.view, 32, 0));
	group_close(&group);
}

/* NCCL keeps a request until it is done, so it may test one again that has failed. */
EACH_RMA_VERSION(bad_input, a_failed_request_fails_again_and_is_the_last_error)
{
	struct group group;
	struct rank *origin = &group.ranks[ORIGIN];
	void *request;

	group_open(&group, rma, 2, 4096);
	MUST(rma_last_error(rma, origin->block) == 0);
	request = post(origin, put_op(origin, TARGET, 0, 4096, 8));
	MUST(result_of_request(origin, request) == INVALID_USAGE);
	check_round_trip(origin, TARGET, 100, 1);
	MUST(result_of_request(origin, request) == INVALID_USAGE && warning_count() == 1);
	MUST(rma_last_error(rma, origin->block) == 1);
	MUST(rma_last_error(rma, group.ranks[TARGET].block) == 0);
	group_close(&group);
}

static bool is_done_or_refused(int result)
{
	return result == OK || result == INVALID_USAGE;
}

enum other_use {
	NO_OTHER_USE,
	IN_ANOTHER_REGION,
	IN_THE_NET_TABLE,
};

/*
 * One put is on its way when the target deregisters the region, and another follows. Either may be
 * reported done, since that says only that its source is free.
 */
static void check_late_write(struct rma *rma, size_t len, enum other_use use)
{
	struct group group;
	struct rank *origin = &group.ranks[ORIGIN], *target = &group.ranks[TARGET];
	struct region again = { 0 }, counterpart;
	struct pair pair = { 0 };
	void *in_net = NULL, *request;
	struct rma_op put;

	group_open(&group, rma, 2, len);
	again.view = target->data.view;
	if (use == IN_THE_NET_TABLE) {
		pair_open(&pair, newest_net(), 4096);
		note_version(rma->version);
		MUST(net_reg(pair.rx.net, pair.rx.comm, again.view, len, HOST_MEMORY, &in_net) ==
		     OK);
	}
	check_round_trip(origin, TARGET, len, 1);
	counterpart = region_open(origin, len, 0);
	if (use == IN_ANOTHER_REGION)
		MUST(rma_reg(rma, target->comm, again.view, len, HOST_MEMORY, 0, &again.mhandle) ==
		     OK);
	put = put_op(origin, TARGET, 0, 0, len);
	request = post(origin, with_signal(origin, put, 0, 1));

	region_deregister(target, &target->data);
	memset(again.view, 0x77, len);
	MUST(is_done_or_refused(result_of_op(origin, put)));
	MUST(is_done_or_refused(result_of_request(origin, request)));
	fence(origin, TARGET);
	MUST(all_bytes_are(again.view, len, 0x77));
	MUST(result_of_op(origin, get_op(origin, TARGET, 0, 0, len)) == INVALID_USAGE);
	MUST(WARNINGS_WITH("rank 0", "deregistered"));

	if (use == IN_ANOTHER_REGION) {
		put.dst = counterpart.mhandle;
		perform(origin, put);
		fence(origin, TARGET);
		MUST(pattern_holds(again.view, len, 1));
	}
	if (use == IN_THE_NET_TABLE)
		MUST(net_dereg(pair.rx.net, pair.rx.comm, in_net) == OK);
	pair_close(&pair);
	region_close(origin, &counterpart);
	region_close(target, &again);
	group_close(&group);
}

EACH_RMA_VERSION(deregistration, a_late_write_touches_nothing_and_the_group_lives_on)
{
	check_late_write(rma, 64, NO_OTHER_USE);
	check_late_write(rma, 300000, NO_OTHER_USE);
}

EACH_RMA_VERSION(deregistration, a_late_write_touches_nothing_though_the_pages_stay_registered)
{
	check_late_write(rma, BYTES, IN_ANOTHER_REGION);
	check_late_write(rma, BYTES, IN_THE_NET_TABLE);
}

/* The memory is unmapped at once, so that any later access by the CPU would be a crash. */
EACH_RMA_VERSION(deregistration, may_come_under_a_peers_puts_gets_and_signals)
{
	struct group group;
	struct rank *origin = &group.ranks[ORIGIN], *target = &group.ranks[TARGET];
	void *requests[12];

	group_open(&group, rma, 2, MIB);
	check_round_trip(origin, TARGET, 4096, 1);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(requests); i++) {
		struct rma_op op = put_op(origin, TARGET, i * 64 * KIB, i * 64 * KIB, 60 * KIB);

		op.is_get = i % 3 == 1;
		if (i % 3 == 2) {
			op = with_signal(origin, op, MIB / 8 - 1, 1);
			op.signal = origin->data.mhandle;
		}
		requests[i] = post(origin, op);
	}
	region_close(target, &target->data);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(requests); i++)
		MUST(is_done_or_refused(result_of_request(origin, requests[i])));
	fence(origin, TARGET);
	group_close(&group);
}

/*
 * Kill the target, and return how long it then takes for a get to fail. NCCL's host RMA drops the
 * error, so the log must have the cause by then.
 */
static uint64_t check_death(struct rma *rma, bool after_contact)
{
	struct group group;
	struct rank *origin = &group.ranks[ORIGIN];
	uint64_t killed_at, took;
	struct peer peer;

	group_open_with_peer(&group, rma, &peer, "pause");
	peer_await_pause(&peer);
	if (after_contact)
		perform(origin, get_op(origin, TARGET, 0, 0, 8));
	capture_clear();
	killed_at = weft_now();
	peer_end(&peer, true);
	MUST(result_of_op(origin, get_op(origin, TARGET, 0, 0, 8)) == REMOTE_ERROR);
	took = weft_now() - killed_at;
	MUST(WARNINGS_WITH("rank 0"));
	MUST(result_of_op(origin, signal_op(origin, TARGET, 0, 1)) == REMOTE_ERROR);
	MUST(rma_last_error(rma, origin->block) == 1);
	check_round_trip(origin, ORIGIN, 1000, 1);
	group_close(&group);
	return took;
}

static void check_death_after_contact(struct rma *rma)
{
	check_death(rma, true);
}

/* The failure must not be that of a timeout. */
static void wait_for_ever(void)
{
	setenv("WEFT_CONNECT_TIMEOUT", "86400", 1);
	setenv("WEFT_RETRY_TIMEOUT", "86400", 1);
}

Test(endings, a_dead_peer_is_logged_and_then_an_error)
{
	wait_for_ever();
	run_rma_versions(check_death_after_contact);
}

Test(endings, so_is_one_that_was_never_reached)
{
	wait_for_ever();
	check_death(newest_rma(), false);
}

Test(deadline_endings, a_dead_peer_is_an_error_within_a_second)
{
	wait_for_ever();
	MUST_TAKE_AT_MOST(check_death(newest_rma(), true), WEFT_SEC);
	MUST_TAKE_AT_MOST(check_death(newest_rma(), false), WEFT_SEC);
}

/* A write that finds no receive at the target is not acknowledged, as if its link were dead. */
Test(endings, a_stopped_target_is_waited_for_and_no_lane_is_blamed)
{
	const size_t len = 64;
	struct group group;
	struct rank *origin = &group.ranks[ORIGIN];
	void *requests[1500];
	struct peer peer;

	if (over_dpdk())
		cr_skip_test("over DPDK only a running process acknowledges");
	setenv("WEFT_STALL_MS", "200", 1);
	group_open_with_peer(&group, newest_rma(), &peer, "await");
	perform(origin, get_op(origin, TARGET, 0, 0, 8));
	pattern_fill(origin->data.view, WEFT_ARRAY_SIZE(requests) * len, 0);
	peer_stop(&peer);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(requests); i++)
		requests[i] = post(origin, put_op(origin, TARGET, i * len, i * len, len));
	DURING(1000) {
		group_progress(&group);
		usleep(1000);
	}
	MUST(!counters_of(SELF, SENDERS).failovers);
	kill(peer.pid, SIGCONT);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(requests); i++)
		await_request(origin, requests[i]);
	post(origin, signal_op(origin, TARGET, 0, WEFT_ARRAY_SIZE(requests) * len));
	MUST(!peer_end(&peer, false));
	group_close(&group);
}

/* Post operations that stay open, since the target never registers the region that they need. */
static struct region post_in_vain(struct rank *origin, void *requests[2])
{
	struct region region = region_open(origin, BYTES, 0);
	struct rma_op op = put_op(origin, TARGET, 0, 0, BYTES);

	fence(origin, TARGET);
	op.src = op.dst = region.mhandle;
	requests[0] = post(origin, with_signal(origin, op, 0, 1));
	op.is_get = true;
	requests[1] = post(origin, op);
	MUST(!request_is_done(origin, requests[0]) && !request_is_done(origin, requests[1]));
	return region;
}

/* Returns how long the origin took to close. */
static uint64_t check_abort(void)
{
	struct group group;
	struct rank *origin = &group.ranks[ORIGIN];
	uint64_t start, took;
	struct region region;
	void *requests[2];

	group_open(&group, newest_rma(), 2, 4096);
	region = post_in_vain(origin, requests);
	start = weft_now();
	origin->abort_flag = 1;
	MUST(result_of_request(origin, requests[0]) != OK);
	MUST(result_of_request(origin, requests[1]) != OK);
	region_close(origin, &region);
	rank_close(origin);
	took = weft_now() - start;
	MUST(!signal_at(&group.ranks[TARGET], 0));
	group_close(&group);
	return took;
}

Test(endings, v17s_abort_flag_fails_the_requests_that_wait)
{
	check_abort();
}

/* Without the flag, a close gives open operations a second. */
Test(deadline_endings, v17s_abort_flag_leaves_a_close_nothing_to_wait_for)
{
	MUST_TAKE_AT_MOST(check_abort(), 500 * WEFT_MSEC);
}

EACH_RMA_VERSION(endings, an_origin_may_close_with_requests_open_and_what_was_done_arrives)
{
	struct group group;
	struct rank *origin = &group.ranks[ORIGIN], *target = &group.ranks[TARGET];

	group_open(&group, rma, 2, MIB);
	pattern_fill(origin->data.view, 1000, 1);
	perform(origin, with_signal(origin, put_op(origin, TARGET, 0, 0, 1000), 0, 1));
	for (size_t i = 1; i < 8; i++) {
		struct rma_op op = put_op(origin, TARGET, i * 128 * KIB, i * 128 * KIB, 100 * KIB);

		op.is_get = i % 2;
		post(origin, op);
	}
	rank_close(origin);
	MUST(await_signal(target, 0, 0) == 1 && pattern_holds(target->data.view, 1000, 1));
	check_round_trip(target, TARGET, 1000, 2);
	group_close(&group);
}

Test(endings, an_origin_may_close_with_requests_that_cannot_finish)
{
	struct group group;
	struct region region;
	void *requests[2];

	group_open(&group, newest_rma(), 2, 4096);
	region = post_in_vain(&group.ranks[ORIGIN], requests);
	region_close(&group.ranks[ORIGIN], &region);
	rank_close(&group.ranks[ORIGIN]);
	MUST(!signal_at(&group.ranks[TARGET], 0));
	check_round_trip(&group.ranks[TARGET], TARGET, 1000, 1);
	group_close(&group);
}

EACH_RMA_VERSION(endings, a_target_that_closes_fails_the_requests_that_wait_for_it)
{
	struct group group;
	struct rank *origin = &group.ranks[ORIGIN];
	struct region region;
	void *requests[2];

	group_open(&group, rma, 2, 4096);
	region = post_in_vain(origin, requests);
	rank_close(&group.ranks[TARGET]);
	MUST(result_of_request(origin, requests[1]) == REMOTE_ERROR && WARNINGS_WITH("rank 0"));
	MUST(result_of_request(origin, requests[0]) == REMOTE_ERROR);
	region_close(origin, &region);
	group_close(&group);
}
