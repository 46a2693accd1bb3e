/* Puts, signals and waits that succeed. These tests run on host memory, and also on the GPU. */
#include "tests/library/polling.h"
#include "tests/library/third_party.h"
#include "tests/library/windows.h"
#include "tests/support/counters.h"

TestSuite(one_sided, .init = windows_setup);

#define SYMMETRIC NCCL_WIN_COLL_SYMMETRIC
#define BYTES (300 * (size_t)1000)

/* Together they have each width of word that a kernel copies with, and a head and a tail. */
static const struct shape {
	size_t from, to, bytes;
} shapes[] = { { 0, 0, 1 },     { 16, 32, 4096 }, { 3, 19, 70001 },
	       { 5, 1, 20011 }, { 2, 7, 1027 },   { 0, 0, BYTES } };

static size_t bytes_of_shapes(void)
{
	size_t bytes = 0;

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(shapes); i++)
		bytes += shapes[i].bytes;
	return bytes;
}

/*
 * Rank 1 sends back what it has been put, without waiting on the host. The target is a default
 * window.
 */
static void ping_pong(struct world *world, int rank)
{
	ncclComm_t comm = world->comms[rank];
	struct window source = window_open(comm, BYTES, 0, SYMMETRIC);
	struct window back = window_open(comm, BYTES, 0, NCCL_WIN_DEFAULT);

	for (int i = 0; i < (int)WEFT_ARRAY_SIZE(shapes); i++) {
		struct shape s = shapes[i];

		if (rank == 1) {
			OK_OR_WHY(wait_for(comm, 1, 0, 1));
			OK_OR_WHY(put_bytes(comm, 1, source.memory + s.to, s.bytes, 0, back, s.to));
			continue;
		}
		write_pattern(source.memory, BYTES, i + 1);
		write_pattern(back.memory, BYTES, 0);
		OK_OR_WHY(put_bytes(comm, 0, source.memory + s.from, s.bytes, 1, source, s.to));
		OK_OR_WHY(wait_for(comm, 0, 1, 1));
		finish_calls(comm, 0);
		MUST(has_pattern(back.memory, s.to, 0, 0));
		MUST(has_pattern(back.memory + s.to, s.bytes, i + 1, s.from));
		MUST(has_pattern(back.memory + s.to + s.bytes, BYTES - s.to - s.bytes, 0, 0));
	}
	finish_calls(comm, rank);
	window_close(comm, source);
	window_close(comm, back);
}

static void run_ping_pong(enum layout layout)
{
	struct world world;

	world_open(&world, 2, layout);
	each_rank(&world, ping_pong);
	world_close(&world);
}

Test(one_sided, within_a_host_a_put_is_a_copy)
{
	run_ping_pong(SHARED);
	check_paths(2, bytes_of_shapes(), 0);
}

Test(one_sided, between_hosts_a_put_goes_through_the_table)
{
	run_ping_pong(NETWORK);
	check_paths(2, 0, bytes_of_shapes());
}

Test(one_sided, ranks_of_a_host_that_share_no_memory_use_the_table)
{
	setenv("NCCL_SHM_DISABLE", "1", 1);
	run_ping_pong(SHARED);
	check_paths(2, 0, bytes_of_shapes());
}

/* One thread has all ranks, so the waits of each come before the puts of the next. */
Test(one_sided, an_all_to_all_in_one_group_includes_each_rank_itself_and_a_collective)
{
	const size_t share = 5000;
	struct window from[4], to[4];
	ncclWaitSignalDesc_t waits[4];
	struct world world;

	world_open(&world, 4, PAIRS);
	for (int rank = 0; rank < 4; rank++) {
		from[rank] = window_open(world.comms[rank], 4 * share, rank + 1, SYMMETRIC);
		to[rank] = window_open(world.comms[rank], 8 * share, 0, SYMMETRIC);
		waits[rank] = (ncclWaitSignalDesc_t){ .opCnt = 1, .peer = rank };
	}
	OK_OR_WHY(ncclGroupStart());
	for (int rank = 0; rank < 4; rank++) {
		OK_OR_WHY(ncclBroadcast(to[rank].memory, to[rank].memory + 4 * share, 4 * share,
					ncclChar, 3, world.comms[rank], STREAM(rank)));
		for (int peer = 0; peer < 4; peer++)
			OK_OR_WHY(ncclPutSignal(from[rank].memory + (size_t)peer * share, share / 4,
						ncclFloat, peer, to[rank].handle,
						(size_t)rank * share, 0, 0, 0, world.comms[rank],
						STREAM(rank)));
		OK_OR_WHY(ncclWaitSignal(4, waits, world.comms[rank], STREAM(rank)));
	}
	OK_OR_WHY(ncclGroupEnd());
	for (int rank = 0; rank < 4; rank++) {
		finish_calls(world.comms[rank], rank);
		for (size_t peer = 0; peer < 4; peer++) {
			MUST(has_pattern(to[rank].memory + peer * share, share, (int)peer + 1,
					 (size_t)rank * share));
			MUST(has_pattern(to[rank].memory + (4 + peer) * share, share, (int)peer + 1,
					 3 * share));
		}
	}
	world_close(&world);
	check_paths(4, 2 * share, 2 * share);
}

#define PUTS 70 /* more than two batches */

/* Each put covers the start of the one before it, which is longer and so may be slower. */
static void put_over_each_other(struct world *world, int rank)
{
	const size_t step = 1024;
	ncclWaitSignalDesc_t waits[] = { { 30, 0, 0, 0 }, { PUTS - 31, 0, 0, 0 } };
	ncclComm_t comm = world->comms[rank];
	struct window window = window_open(comm, 2 * step * PUTS, rank ? 0 : 1, SYMMETRIC);

	if (rank == 0) {
		OK_OR_WHY(ncclGroupStart());
		for (size_t i = 0; i < PUTS; i++)
			OK_OR_WHY(put_bytes(comm, 0, window.memory + i, (PUTS - i) * step, 1,
					    window, 0));
		OK_OR_WHY(ncclGroupEnd());
		finish_calls(comm, 0);
		return;
	}
	OK_OR_WHY(ncclWaitSignal(2, waits, comm, STREAM(1)));
	OK_OR_WHY(wait_for(comm, 1, 0, 1));
	finish_calls(comm, 1);
	for (size_t i = 0; i < PUTS; i++)
		MUST(has_pattern(window.memory + i * step, step, 1, i * step + PUTS - 1 - i));
}

Test(one_sided, puts_to_the_same_bytes_arrive_in_order_and_waits_add_up)
{
	for (enum layout layout = SHARED; layout <= NETWORK; layout++) {
		struct world world;

		world_open(&world, 2, layout);
		each_rank(&world, put_over_each_other);
		world_close(&world);
	}
}

static void open_with_config(struct world *world, enum layout layout, ncclConfig_t *config)
{
	ncclUniqueId id;

	world->ranks = 2;
	OK_OR_WHY(ncclGetUniqueId(&id));
	OK_OR_WHY(ncclGroupStart());
	for (int rank = 0; rank < 2; rank++) {
		setenv("NCCL_HOSTID", rank && layout == NETWORK ? "other" : "host", 1);
		OK_OR_WHY(ncclCommInitRankConfig(&world->comms[rank], 2, id, rank, config));
	}
	OK_OR_WHY(ncclGroupEnd());
}

/* Only the signal can go directly, and it must not overtake the put that goes through the table. */
static void put_then_signal(struct world *world, int rank)
{
	const size_t bytes = 2 * MIB;
	ncclComm_t comm = world->comms[rank];
	struct window window;

#ifdef ON_GPU
	OK_OR_WHY(ncclMemAlloc((void **)&window.memory, bytes));
#else
	window.memory = malloc(bytes);
#endif
	write_pattern(window.memory, bytes, 1 - rank);
	OK_OR_WHY(ncclCommWindowRegister(comm, window.memory, bytes, &window.handle, SYMMETRIC));
	if (rank == 0) {
		OK_OR_WHY(ncclGroupStart());
		OK_OR_WHY(put_bytes(comm, 0, window.memory, bytes, 1, window, 0));
		OK_OR_WHY(ncclSignal(1, 1, 0, 0, comm, STREAM(0)));
		OK_OR_WHY(signal_rank(comm, 0, 1));
		OK_OR_WHY(ncclGroupEnd());
	} else {
		OK_OR_WHY(
			ncclWaitSignal(1, &(ncclWaitSignalDesc_t){ 1, 0, 1, 0 }, comm, STREAM(1)));
		finish_calls(comm, 1);
		MUST(has_pattern(window.memory + bytes - 4096, 4096, 1, bytes - 4096));
		MUST(has_pattern(window.memory, bytes, 1, 0));
		OK_OR_WHY(wait_for(comm, 1, 0, 2));
	}
	finish_calls(comm, rank);
	OK_OR_WHY(ncclCommWindowDeregister(comm, window.handle));
#ifndef ON_GPU
	free(window.memory);
#endif
}

Test(one_sided, a_window_that_cannot_be_mapped_keeps_its_order_with_direct_signals)
{
	ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
	struct world world;

	config.numRmaSig = 2;
	setenv("NCCL_P2P_DISABLE", "1", 1);
	open_with_config(&world, SHARED, &config);
	each_rank(&world, put_then_signal);
	world_close(&world);
	check_paths(1, 0, 2 * MIB);
}

/*
 * Each word gets a different number of signals, so a wait that looked at another word would leave
 * some wait short. Rank 0's first wait must not hold up its signal in the other context.
 */
static void use_every_signal(struct world *world, int rank)
{
	ncclWaitSignalDesc_t waits[6];
	ncclComm_t comm;

	OK_OR_WHY(ncclCommSplit(world->comms[rank], 0, rank, &comm, NULL));
	if (rank == 0) {
		OK_OR_WHY(ncclGroupStart());
		OK_OR_WHY(wait_for(comm, 0, 1, 1));
		OK_OR_WHY(ncclSignal(1, 0, 1, 0, comm, STREAM(0)));
		OK_OR_WHY(ncclGroupEnd());
	} else {
		OK_OR_WHY(
			ncclWaitSignal(1, &(ncclWaitSignalDesc_t){ 1, 0, 0, 1 }, comm, STREAM(1)));
		OK_OR_WHY(signal_rank(comm, 1, 0));
	}
	for (int word = 0; word < 6; word++) {
		waits[word] = (ncclWaitSignalDesc_t){ word + 1, 1 - rank, word % 3, word / 3 };
		for (int i = 0; i <= word; i++)
			OK_OR_WHY(ncclSignal(1 - rank, word % 3, word / 3, 0, comm, STREAM(rank)));
	}
	OK_OR_WHY(ncclWaitSignal(6, waits, comm, STREAM(rank)));
	finish_calls(comm, rank);
	OK_OR_WHY(ncclCommDestroy(comm));
}

Test(one_sided, contexts_and_signals_count_apart_with_no_window_and_a_child_inherits_them)
{
	ncclConfig_t config = NCCL_CONFIG_INITIALIZER;

	config.numRmaCtx = 2;
	config.numRmaSig = 3;
	config.rmaEagerInit = 1;
	for (enum layout layout = SHARED; layout <= NETWORK; layout++) {
		struct world world;

		open_with_config(&world, layout, &config);
		each_rank(&world, use_every_signal);
		world_close(&world);
	}
}

Test(one_sided, settings_give_contexts_and_signals_without_a_window_to_a_single_rank)
{
	struct world world;

	setenv("NCCL_NUM_RMA_CTX", "2", 1);
	setenv("NCCL_RMA_EAGER_INIT", "1", 1);
	world_open(&world, 1, SHARED);
	OK_OR_WHY(ncclSignal(0, 0, 1, 0, world.comms[0], STREAM(0)));
	OK_OR_WHY(ncclWaitSignal(1, &(ncclWaitSignalDesc_t){ 1, 0, 0, 1 }, world.comms[0],
				 STREAM(0)));
	finish_calls(world.comms[0], 0);
	world_close(&world);
}

/*
 * A put from rank 0 to rank 1, on one thread, after which rank 1's window has the seed's pattern.
 */
static void put_and_check(ncclComm_t comms[2], const struct window windows[2], int seed)
{
	write_pattern(windows[0].memory, BYTES, seed);
	OK_OR_WHY(put_bytes(comms[0], 0, windows[0].memory, BYTES, 1, windows[0], 0));
	OK_OR_WHY(wait_for(comms[1], 1, 0, 1));
	for (int rank = 0; rank < 2; rank++)
		finish_calls(comms[rank], rank);
	MUST(has_pattern(windows[1].memory, BYTES, seed, 0));
}

static void open_windows(ncclComm_t *comms, struct window *windows, int ranks)
{
	for (int rank = 0; rank < ranks; rank++)
		windows[rank] = window_open(comms[rank], BYTES, 0, SYMMETRIC);
}

/* Over TCP a short put takes another socket than a long one, and would arrive before its end. */
Test(one_sided, a_short_put_does_not_overtake_a_long_one_to_the_same_bytes)
{
	const size_t bytes = 4 * MIB;
	struct window windows[2];
	struct world world;
	ncclComm_t comm;

	setenv("WEFT_TCP_THREADS", "2", 1);
	world_open(&world, 2, NETWORK);
	comm = world.comms[0];
	for (int rank = 0; rank < 2; rank++)
		windows[rank] = window_open(world.comms[rank], bytes, 1 - rank, SYMMETRIC);
	for (size_t round = 0; round < 4; round++) {
		OK_OR_WHY(ncclGroupStart());
		OK_OR_WHY(put_bytes(comm, 0, windows[0].memory, bytes, 1, windows[0], 0));
		OK_OR_WHY(put_bytes(comm, 0, windows[0].memory + round, 64, 1, windows[0],
				    bytes - 64));
		OK_OR_WHY(wait_for(world.comms[1], 1, 0, 2));
		OK_OR_WHY(ncclGroupEnd());
		finish_calls(world.comms[1], 1);
		MUST(has_pattern(windows[1].memory + bytes - 64, 64, 1, round));
	}
	world_close(&world);
}

static void in_group(struct world *world, bool suspends)
{
	OK_OR_WHY(ncclGroupStart());
	for (int rank = 0; rank < world->ranks; rank++)
		OK_OR_WHY(suspends ? ncclCommSuspend(world->comms[rank], NCCL_SUSPEND_MEM)
				   : ncclCommResume(world->comms[rank]));
	OK_OR_WHY(ncclGroupEnd());
}

Test(one_sided, windows_come_and_go_and_last_through_a_suspension)
{
	for (enum layout layout = SHARED; layout <= NETWORK; layout++) {
		struct window windows[2];
		struct world world;

		world_open(&world, 2, layout);
		for (int round = 0; round < 4; round++) {
			open_windows(world.comms, windows, 2);
			if (round % 2) /* The others only use up their numbers. */
				put_and_check(world.comms, windows, round);
			for (int rank = 0; round < 3 && rank < 2; rank++)
				window_close(world.comms[rank], windows[rank]);
		}
		in_group(&world, true);
		MUST(signal_rank(world.comms[0], 0, 1) == ncclInvalidArgument);
		in_group(&world, false);
		OK_OR_WHY(put_bytes(world.comms[0], 0, windows[0].memory + 1, 0, 1, windows[0], 0));
		OK_OR_WHY(wait_for(world.comms[1], 1, 0, 1));
		finish_calls(world.comms[1], 1);
		MUST(has_pattern(windows[1].memory, BYTES, 3, 0));
		put_and_check(world.comms, windows, 5);
		world_close(&world);
	}
}

Test(one_sided, a_rank_that_has_left_is_not_needed_by_those_that_put)
{
	struct window windows[2], left;
	struct world world;

	world_open(&world, 3, NETWORK);
	left = window_open(world.comms[2], BYTES, 0, SYMMETRIC);
	window_close(world.comms[2], left);
	OK_OR_WHY(ncclCommDestroy(world.comms[--world.ranks]));
	open_windows(world.comms, windows, 2);
	put_and_check(world.comms, windows, 1);
	world_close(&world);
}

Test(one_sided, a_put_is_delivered_although_its_rank_is_destroyed_at_once)
{
	struct window windows[2];
	struct world world;

	world_open(&world, 2, NETWORK);
	open_windows(world.comms, windows, 2);
	write_pattern(windows[0].memory, BYTES, 1);
	OK_OR_WHY(put_bytes(world.comms[0], 0, windows[0].memory, 100, 1, windows[0], 0));
	OK_OR_WHY(ncclCommDestroy(world.comms[0]));
	OK_OR_WHY(wait_for(world.comms[1], 1, 0, 1));
	finish_calls(world.comms[1], 1);
	MUST(has_pattern(windows[1].memory, 100, 1, 0));
	OK_OR_WHY(ncclCommDestroy(world.comms[1]));
}

Test(one_sided, a_target_that_ends_first_is_no_cause_for_a_warning)
{
	struct window windows[2];
	struct world world;

	world_open(&world, 2, NETWORK);
	open_windows(world.comms, windows, 2);
	put_and_check(world.comms, windows, 1);
	log_count("WARN"); /* A real GPU may draw one while its first copy is prepared. */
	OK_OR_WHY(ncclCommDestroy(world.comms[1]));
	OK_OR_WHY(ncclCommDestroy(world.comms[0]));
	if (log_count("WARN"))
		fail_test(ncclGetLastError(NULL), __FILE__, __LINE__);
}

Test(one_sided, a_program_that_never_puts_may_register_as_it_likes_and_connects_nothing)
{
	const struct trial trial = { WEFT_ALL_REDUCE, ncclFloat, .count = 100 };
	struct window windows[3];
	struct world world;

	world_open(&world, 3, NETWORK);
	windows[0] = window_open(world.comms[0], 100, 0, NCCL_WIN_DEFAULT);
	windows[1] = window_open(world.comms[0], 100, 0, SYMMETRIC);
	windows[2] = window_open(world.comms[1], 100, 0, NCCL_WIN_STRICT_ORDERING);
	world_try(&world, &trial, 1);
	window_close(world.comms[0], windows[0]);
	world_close(&world);
	MUST(!log_count("RMA table"));
}

Test(one_sided, a_non_blocking_put_waits_in_the_background_for_its_target_to_register)
{
	struct window windows[2];
	ncclResult_t state;
	ncclComm_t comms[2];

	open_non_blocking_pair(comms);
	windows[0] = window_open(comms[0], BYTES, 1, SYMMETRIC);
	MUST(put_bytes(comms[0], 0, windows[0].memory, BYTES, 1, windows[0], 0) == ncclInProgress);
	DURING(20) {
		OK_OR_WHY(ncclCommGetAsyncError(comms[0], &state));
		MUST(state == ncclInProgress);
	}
	windows[1] = window_open(comms[1], BYTES, 0, SYMMETRIC);
	MUST(wait_for(comms[1], 1, 0, 1) == ncclInProgress);
	for (int rank = 0; rank < 2; rank++) {
		await_success(comms[rank]);
		finish_calls(comms[rank], rank);
	}
	MUST(has_pattern(windows[1].memory, BYTES, 1, 0));
	for (int rank = 0; rank < 2; rank++)
		OK_OR_WHY(ncclCommDestroy(comms[rank]));
}

#ifndef ON_GPU
static struct third_party *use_plugin(int net_version, int ranks)
{
	struct third_party *plugin;
	char name[32];

	snprintf(name, sizeof(name), "libtest-net-v%d.so", net_version);
	setenv("NCCL_NET_PLUGIN", name, 1);
	setenv("WEFT_RMA", "on", 0);
	plugin = dlsym(dlopen(name, RTLD_NOW), "third_party");
	MUST(plugin);
	plugin->rma_ranks = ranks;
	return plugin;
}

/* Rank 2 makes no call, and has to register all the same. */
Test(one_sided, a_plugins_table_of_any_version_carries_puts_and_otherwise_wefts_own_does)
{
	for (int version = 7; version <= 12; version++) {
		struct third_party *plugin = use_plugin(version, 3);
		struct window windows[3];
		struct world world;

		world_open(&world, 3, NETWORK);
		open_windows(world.comms, windows, 3);
		put_and_check(world.comms, windows, 1);
		MUST(plugin->rma_registrations == (version >= 8 ? 6 : 0));
		world_close(&world);
		MUST(log_count("rank 0 connects to the RMA table of",
			       version >= 8 ? "Other" : "Weft") == 1);
	}
}

Test(one_sided, a_plugins_table_that_declines_gives_way_to_wefts_own)
{
	struct third_party *plugin;
	struct window windows[2];
	struct world world;

	setenv("WEFT_RMA", "off", 1);
	plugin = use_plugin(12, 2);
	world_open(&world, 2, NETWORK);
	open_windows(world.comms, windows, 2);
	put_and_check(world.comms, windows, 1);
	MUST(!plugin->rma_registrations);
	world_close(&world);
}

static struct third_party *stuck_plugin;

/* Rank 1 registers no window, so the table does not give rank 0's thread back. */
static void abort_in_plugin(struct world *world, int rank)
{
	ncclComm_t comm = world->comms[0];
	struct window window;

	if (rank == 1) {
		COUNTERS_AWAIT(stuck_plugin->rma_registrations == 3);
		OK_OR_WHY(ncclCommAbort(comm));
		return;
	}
	window = window_open(comm, 100, 0, SYMMETRIC);
	MUST(put_bytes(comm, 0, window.memory, 100, 1, window, 0) == ncclInvalidUsage);
}

Test(one_sided, an_abort_does_not_wait_for_a_plugins_table)
{
	struct world world;

	stuck_plugin = use_plugin(9, 2);
	world_open(&world, 2, NETWORK);
	each_rank(&world, abort_in_plugin);
	MUST(log_count("still waits for other ranks") == 1);
	OK_OR_WHY(ncclCommAbort(world.comms[1]));
}
#endif
