/*
 * How long init and split take. Each test prints one line of JSON, for tests/bench/startup.py.
 * BENCH_RANKS is the number of ranks, and BENCH_PER_HOST how many of them share memory.
 */
#include <stdio.h>
#include <stdlib.h>

#include "tests/hosts/ranks.h"

#define SPLITS 21

static void init_and_reduce(void)
{
	uint64_t per_host = number_from("BENCH_PER_HOST", 1);
	char host[32];

	snprintf(host, sizeof(host), "host%d", rank / (int)per_host);
	setenv("NCCL_HOSTID", host, 1);
	pause_at(1);
	join();
	all_reduce(comm, 2);
	board->of[rank].figure = weft_now() - board->marked_at;
	pause_at(2);
	board->of[rank].figure = setup_msgs_sent();
	MUST(rank ||
	     (lanes_on(SELF, ALL_CONNS, "tcp").bytes > 0) == ((int)per_host < board->count));
	CALL(ncclCommDestroy(comm));
}

/* The time runs from when all processes exist until the last has its result. */
Test(startup, init)
{
	uint64_t ns;

	setenv("NCCL_SOCKET_IFNAME", "=lo", 1);
	ranks_prepare((int)number_from("BENCH_RANKS", 16));
	for (int number = 0; number < board->count; number++)
		ranks_fork(number, init_and_reduce);
	ranks_await(1);
	board->marked_at = weft_now();
	ranks_release(1);
	ranks_await(2);
	ns = largest_figure();
	ranks_release(2);
	ranks_finish();
	printf("{\"ms\": %f, \"messages\": %d}\n", (double)ns / WEFT_MSEC, (int)largest_figure());
}

/* Each split is followed by the child's first all-reduce, which makes its connections. */
static void split_repeatedly(void)
{
	join();
	all_reduce(comm, 2);
	pause_at(1);
	for (int i = 0; i < SPLITS; i++) {
		uint64_t start = weft_now(), split_at;
		ncclComm_t child;

		CALL(ncclCommSplit(comm, 0, rank, &child, NULL));
		split_at = weft_now();
		all_reduce(child, 2);
		if (!rank)
			printf("\nsplit %f %f\n", (double)(split_at - start) / WEFT_MSEC,
			       (double)(weft_now() - start) / WEFT_MSEC);
		CALL(ncclCommDestroy(child));
		all_reduce(comm, 2);
	}
	CALL(ncclCommDestroy(comm));
}

static void time_splits(bool rail_is_dead)
{
	const char *separator = "";
	uint64_t on_second_rail;

	lan_open_with(2);
	ranks_start((int)number_from("BENCH_RANKS", 2), split_repeatedly);
	ranks_await(1);
	if (rail_is_dead)
		lan_shell(NULL, SWITCH, "ip link set f0 nomaster");
	on_second_rail = lan_bytes(1);
	ranks_release(1);
	ranks_finish();
	MUST(!rail_is_dead || lan_bytes(1) > on_second_rail);
	printf("{\"ms\": [");
	for (char *at = (char *)rank_log(0); (at = strstr(at, "\nsplit ")); separator = ", ") {
		double alone = strtod(at + strlen("\nsplit "), &at);

		printf("%s[%f, %f]", separator, alone, strtod(at, &at));
	}
	printf("]}\n");
}

Test(startup, split_healthy)
{
	time_splits(false);
}

Test(startup, split_with_a_dead_rail)
{
	time_splits(true);
}
