/* Ports with several queues, on the stand-in for a NIC's driver. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/dpdk/cable.h"

#define QUEUES 4

static void ask_for_queues(void)
{
	setenv("WEFT_DPDK_QUEUES", "4", 1);
}

TestSuite(queues, .init = ask_for_queues);

/* Each of the first `used` queues has had its part of the bytes, and no other has had any. */
static void check_shares(const _Atomic uint64_t *bytes, int used, size_t each)
{
	for (int i = 0; i < DRIVER_QUEUES; i++)
		cr_assert(i < used ? bytes[i] >= each : !bytes[i], "queue %d had %zu bytes", i,
			  (size_t)bytes[i]);
}

/* Until the receiver has told which source ports stray, three frames in four do. */
Test(queues, share_a_message_and_learn_the_hash_of_the_nic)
{
	send_messages(2);
	check_shares(drivers[0].sent_on, QUEUES, 2 * MESSAGE / QUEUES);
	check_shares(drivers[1].received_on, QUEUES, MESSAGE / QUEUES);
	cr_assert_lt(drivers[1].strayed, drivers[1].received / 4);
	cr_assert_eq(drivers[0].badly_prepared + drivers[1].badly_prepared, 0);
}

Test(queues, take_frames_that_come_on_any_of_them)
{
	drivers[0].spreading = drivers[1].spreading = SPREAD_IN_TURN;
	send_messages(2);
	check_shares(drivers[0].sent_on, QUEUES, 2 * MESSAGE / QUEUES);
	cr_assert_gt(drivers[1].strayed, drivers[1].received / 2);
}

Test(queues, together_do_not_overrun_the_one_ring_that_gets_every_frame)
{
	drivers[1].spreading = SPREAD_NOT;
	drivers[1].max_ring = 512;
	drivers[1].empty_polls = 15;
	send_messages(2);
	check_shares(drivers[0].sent_on, QUEUES, 2 * MESSAGE / QUEUES);
	check_shares(drivers[1].received_on, 1, 2 * MESSAGE);
	cr_assert_eq(drivers[1].missed, 0, "%u were missed", drivers[1].missed);
}

Test(queues, are_no_more_than_the_receiver_has)
{
	drivers[1].max_queues = 3;
	send_messages(1);
	check_shares(drivers[0].sent_on, 3, MESSAGE / 3);
}

Test(queues, are_one_if_the_driver_does_not_grant_what_it_offered)
{
	drivers[0].granted_queues = 2;
	send_messages(1);
	check_shares(drivers[0].sent_on, 1, MESSAGE);
	cr_assert_eq(drivers[1].queues, QUEUES);
}

Test(queues, are_fewer_if_dpdk_lacks_the_memory)
{
	setenv("WEFT_DPDK_ARGS", "--no-huge -m 88 --no-pci --vdev=net_null0 --vdev=net_null1", 1);
	send_messages(1);
	check_shares(drivers[0].sent_on, 2, MESSAGE / 2);
}

struct naps {
	int asleep; /* How many of the queues' threads are asleep. */
	long total, fewest;
};

/* A thread that polls yields, and only one that goes to sleep counts a voluntary switch. */
static struct naps count_naps(void)
{
	struct naps naps = { .fewest = INT32_MAX };
	glob_t threads;

	MUST(!glob("/proc/self/task/*/status", 0, NULL, &threads));
	for (size_t i = 0; i < threads.gl_pathc; i++) {
		FILE *file = fopen(threads.gl_pathv[i], "re");
		char status[4096] = "";
		long count;

		if (!file)
			continue;
		status[fread(status, 1, sizeof(status) - 1, file)] = '\0';
		fclose(file);
		if (!strstr(status, "weft-queue"))
			continue;
		count = strtol(strchr(strstr(status, "\nvoluntary_ctxt"), ':') + 1, NULL, 10);
		naps.asleep += strstr(status, "(sleeping)") != NULL;
		naps.total += count;
		naps.fewest = WEFT_MIN(naps.fewest, count);
	}
	globfree(&threads);
	return naps;
}

Test(queues, wake_their_threads_only_for_large_messages)
{
	const int threads = 2 * (QUEUES - 1);
	struct naps before;
	struct pair pair;

	open_across_cable(&pair);
	for (uint64_t i = 0; i < 4; i++) /* These drain what the test of the path has left. */
		transfer(&pair, 8, i);
	COUNTERS_AWAIT(count_naps().asleep == threads);
	before = count_naps();
	for (uint64_t i = 0; i < 50; i++)
		transfer(&pair, i * KIB, i);
	cr_assert_eq(count_naps().total, before.total);
	MUST(drivers[0].sent_on[0] > MIB && drivers[0].sent_on[1] < 16 * KIB);
	transfer(&pair, MESSAGE, 0);
	COUNTERS_AWAIT(count_naps().asleep == threads && count_naps().fewest > before.fewest);
	pair_close(&pair);
}

Test(queues, that_fall_silent_end_the_lane_and_are_left_out_of_the_next)
{
	struct pair pair;

	setenv("WEFT_STALL_MS", "300", 1);
	setenv("WEFT_TRANSPORTS", "dpdk", 1);
	open_across_cable(&pair);
	drivers[1].deaf_to_flow = 2;
	transfer(&pair, MIB / 4, 1);
	MUST(capture_count(WEFT_WARN, "nothing was acknowledged"));
	MUST(capture_count(WEFT_WARN, "so the lane uses fewer queues"));
	pair_close(&pair);
}
