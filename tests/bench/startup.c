/*
 * How long init, split and the replacement of a rank take. Each test prints one line of JSON, for
 * tests/bench/startup.py. BENCH_RANKS is the number of ranks, BENCH_PER_HOST how many of them share
 * memory, and BENCH_VICTIM the rank that is replaced.
 */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/hosts/ranks.h"

#define SPLITS 21

static int ranks_per_host(void)
{
	return (int)number_from("BENCH_PER_HOST", 1);
}

static void name_host(void)
{
	char host[32];

	snprintf(host, sizeof(host), "host%d", rank / ranks_per_host());
	setenv("NCCL_HOSTID", host, 1);
}

/* Data must have crossed TCP if there are several hosts, and not otherwise. */
static void check_transport(void)
{
	MUST(rank ||
	     (lanes_on(SELF, ALL_CONNS, "tcp").bytes > 0) == (ranks_per_host() < board->count));
}

static void init_and_reduce(void)
{
	name_host();
	pause_at(1);
	join();
	all_reduce(comm, 2);
	board->of[rank].figure = weft_now() - board->marked_at;
	pause_at(2);
	board->of[rank].figure = setup_msgs_sent();
	check_transport();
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

static int victim(void)
{
	return (int)number_from("BENCH_VICTIM", 0);
}

/* Get the id for the grow from the survivor that makes it, or make it if this is that one. */
static ncclUniqueId share_grow_id(ncclComm_t survivors)
{
	struct rank_report *maker = &board->of[victim() ? 0 : 1];

	if (maker == &board->of[rank]) {
		CALL(ncclCommGetUniqueId(survivors, &maker->id));
		maker->has_handle = true;
	}
	while (!maker->has_handle)
		usleep(1000);
	return maker->id;
}

/* `survivors` is NULL in the replacement. */
static void grow_and_reduce(ncclComm_t survivors)
{
	ncclUniqueId id = share_grow_id(survivors);

	CALL(ncclCommGrow(survivors, board->count, &id, survivors ? -1 : board->count - 1, &comm,
			  NULL));
	all_reduce(comm, 1024);
	board->of[rank].figure = weft_now();
	pause_at(2);
	check_transport();
	CALL(ncclCommDestroy(comm));
}

/* The ranks learn of the kill from the library alone. */
static void reduce_until_a_rank_dies(void)
{
	static uint32_t zeros[1024];
	ncclComm_t survivors;
	ncclResult_t result;

	name_host();
	join();
	all_reduce(comm, WEFT_ARRAY_SIZE(zeros));
	reach(1);
	do
		result = ncclAllReduce(zeros, zeros, WEFT_ARRAY_SIZE(zeros), ncclUint32, ncclSum,
				       comm, NULL);
	while (result == ncclSuccess);
	MUST(result == ncclRemoteError);
	board->of[rank].failed_at = weft_now();
	CALL(ncclCommShrink(comm, (int[]){ victim() }, 1, &survivors, NULL, NCCL_SHRINK_ABORT));
	CALL(ncclCommAbort(comm));
	grow_and_reduce(survivors);
	CALL(ncclCommDestroy(survivors));
}

static void replace_victim(void)
{
	name_host();
	grow_and_reduce(NULL);
}

/*
 * The time runs from the kill until the last rank has its result from the communicator that has
 * shrunk and grown. The replacement is forked once the victim has ended.
 */
Test(startup, replace)
{
	uint64_t killed_at, noticed_at = 0;

	setenv("NCCL_SOCKET_IFNAME", "=lo", 1);
	ranks_prepare((int)number_from("BENCH_RANKS", 16));
	for (int number = 0; number < board->count; number++)
		ranks_fork(number, reduce_until_a_rank_dies);
	ranks_await(1);
	killed_at = weft_now();
	rank_kill(victim());
	ranks_fork(victim(), replace_victim);
	ranks_await(2);
	for (int number = 0; number < board->count; number++)
		noticed_at = WEFT_MAX(noticed_at, board->of[number].failed_at);
	ranks_release(2);
	ranks_finish();
	printf("{\"ms\": %f, \"noticed_ms\": %f}\n",
	       (double)(largest_figure() - killed_at) / WEFT_MSEC,
	       (double)(noticed_at - killed_at) / WEFT_MSEC);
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
