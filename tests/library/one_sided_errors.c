/* Puts, signals and waits that fail. These tests run on host memory, and also on the GPU. */
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/trace_format.h"
#include "tests/library/windows.h"
#include "tests/support/counters.h"
#include "tests/support/deadline.h"

TestSuite(one_sided_errors, .init = windows_setup);
TestSuite(deadline_one_sided, .init = windows_setup);

#define SYMMETRIC NCCL_WIN_COLL_SYMMETRIC

static void check_refusal(ncclResult_t result, ncclResult_t wanted, ncclComm_t comm,
			  const char *fact)
{
	check_error_has(comm, fact);
	MUST(result == wanted);
}

Test(one_sided_errors, bad_arguments_are_refused_as_in_nccl)
{
	ncclWaitSignalDesc_t waits[] = { { 1, 0, 0, 0 }, { 0, 0, 0, 0 } };
	const ncclResult_t bad = ncclInvalidArgument;
	struct window source, plain, foreign;
	struct world world;
	ncclComm_t comm;

	world_open(&world, 2, SHARED);
	comm = world.comms[0];
	check_refusal(signal_rank(comm, 0, 1), ncclInvalidUsage, comm, "rmaEagerInit");
	check_refusal(wait_for(comm, 0, 1, 1), ncclInvalidUsage, comm, "rmaEagerInit");
	source = window_open(comm, 100, 1, SYMMETRIC);
	plain = window_open(comm, 100, 0, NCCL_WIN_DEFAULT);
	foreign = window_open(world.comms[1], 100, 0, SYMMETRIC);
	check_refusal(signal_rank(comm, 0, 2), bad, comm, "no rank 2");
	check_refusal(wait_for(comm, 0, -1, 1), bad, comm, "no rank -1");
	check_refusal(ncclSignal(1, 1, 0, 0, comm, NULL), bad, comm, "numRmaSig");
	check_refusal(ncclSignal(1, 0, 1, 0, comm, NULL), bad, comm, "numRmaCtx");
	check_refusal(ncclSignal(1, 0, 0, 4, comm, NULL), bad, comm, "flags are 0x4");
	check_refusal(ncclWaitSignal(0, waits, comm, NULL), bad, comm, "one descriptor");
	check_refusal(ncclWaitSignal(1, NULL, comm, NULL), bad, comm, "one descriptor");
	check_refusal(ncclWaitSignal(2, waits, comm, NULL), bad, comm, "descriptor 1 is 0");
	check_refusal(put_bytes(comm, 0, NULL, 0, 1, source, 0), bad, comm, "source is NULL");
	check_refusal(put_bytes(comm, 0, source.memory, 1, 1, (struct window){ 0 }, 0), bad, comm,
		      "window is NULL");
	check_refusal(put_bytes(comm, 0, plain.memory, 1, 1, source, 0), bad, comm, "SYMMETRIC");
	check_refusal(ncclPutSignal(source.memory, 1, ncclNumTypes, 1, source.handle, 0, 0, 0, 0,
				    comm, NULL),
		      bad, comm, "not a type");
	check_refusal(put_bytes(comm, 0, source.memory, 1, 1, foreign, 0), ncclInvalidUsage, comm,
		      "no window of this communicator");
	OK_OR_WHY(ncclGroupStart());
	OK_OR_WHY(put_bytes(comm, 0, source.memory, 100, 1, source, 0));
	MUST(signal_rank(comm, 0, 2) == bad);
	MUST(ncclGroupEnd() == bad);
	finish_calls(comm, 0);
	MUST(has_pattern(foreign.memory, 100, 0, 0));
	world_close(&world);
}

Test(one_sided_errors, a_range_outside_its_window_is_named_and_harms_nothing)
{
	for (enum layout layout = SHARED; layout <= NETWORK; layout++) {
		struct window large, small;
		struct world world;
		ncclComm_t comm;

		world_open(&world, 2, layout);
		comm = world.comms[0];
		large = window_open(comm, 2000, 1, SYMMETRIC);
		small = window_open(world.comms[1], 1000, 0, SYMMETRIC);
		check_refusal(put_bytes(comm, 0, large.memory, 600, 1, large, 401),
			      ncclInvalidUsage, comm,
			      "600 bytes at offset 401 are outside the window on rank 1");
		check_refusal(put_bytes(comm, 0, large.memory, 2, 1, large, SIZE_MAX),
			      ncclInvalidUsage, comm, "which has 1000 bytes");
		check_refusal(put_bytes(comm, 0, large.memory + 1999, 2, 1, large, 0),
			      ncclInvalidUsage, comm,
			      "2 bytes at offset 1999 are outside the source's window on rank 0");
		OK_OR_WHY(ncclGroupStart());
		OK_OR_WHY(put_bytes(comm, 0, large.memory, 10, 1, large, 0));
		OK_OR_WHY(put_bytes(comm, 0, large.memory, 1, 0, large, 2000));
		check_refusal(ncclGroupEnd(), ncclInvalidUsage, comm, "window on rank 0");
		OK_OR_WHY(put_bytes(comm, 0, large.memory, 600, 1, large, 400));
		OK_OR_WHY(wait_for(world.comms[1], 1, 0, 1));
		finish_calls(world.comms[1], 1);
		MUST(has_pattern(small.memory, 400, 0, 0) &&
		     has_pattern(small.memory + 400, 600, 1, 0));
		world_close(&world);
	}
}

Test(one_sided_errors, ranks_that_differ_in_their_windows_are_told_so_at_a_put)
{
	struct window windows[2];
	struct world world;

	world_open(&world, 2, SHARED);
	window_open(world.comms[0], 100, 0, NCCL_WIN_DEFAULT);
	for (int rank = 0; rank < 2; rank++)
		windows[rank] = window_open(world.comms[rank], 100, 0, SYMMETRIC);
	for (int rank = 0; rank < 2; rank++)
		check_refusal(put_bytes(world.comms[rank], rank, windows[rank].memory, 1, 1 - rank,
					windows[rank], 0),
			      ncclInvalidUsage, world.comms[rank], "in the same order");
	world_close(&world);
}

Test(one_sided_errors, ranks_that_differ_in_their_contexts_are_told_so_and_none_means_no_support)
{
	ncclCommProperties_t properties = NCCL_COMM_PROPERTIES_INITIALIZER;
	struct world world = { .ranks = 2 };
	ncclUniqueId id;

	setenv("NCCL_RMA_EAGER_INIT", "1", 1);
	OK_OR_WHY(ncclGetUniqueId(&id));
	OK_OR_WHY(ncclGroupStart());
	for (int rank = 0; rank < 2; rank++) {
		setenv("NCCL_NUM_RMA_CTX", rank ? "0" : "3", 1);
		OK_OR_WHY(ncclCommInitRank(&world.comms[rank], 2, id, rank));
	}
	OK_OR_WHY(ncclGroupEnd());
	check_refusal(signal_rank(world.comms[0], 0, 1), ncclInvalidUsage, world.comms[0],
		      "rank 0 has numRmaCtx 3 and numRmaSig 1, and rank 1 has 0 and 1");
	OK_OR_WHY(ncclCommQueryProperties(world.comms[1], &properties));
	MUST(!properties.hostRmaSupport);
	world_close(&world);
}

Test(one_sided_errors, a_window_that_the_table_does_not_have_is_an_error_only_for_its_puts)
{
	struct window empty[2], full[2];
	struct world world;

	world_open(&world, 2, NETWORK);
	for (int rank = 0; rank < 2; rank++) {
		full[rank] = window_open(world.comms[rank], 100, 1 - rank, SYMMETRIC);
		OK_OR_WHY(ncclCommWindowRegister(world.comms[rank], full[rank].memory,
						 rank ? 100 : 0, &empty[rank].handle, SYMMETRIC));
	}
	check_refusal(put_bytes(world.comms[0], 0, full[0].memory, 100, 1, empty[0], 0),
		      ncclSystemError, world.comms[0], "a window of rank 0 is empty");
	OK_OR_WHY(put_bytes(world.comms[0], 0, full[0].memory, 100, 1, full[0], 0));
	OK_OR_WHY(wait_for(world.comms[1], 1, 0, 1));
	finish_calls(world.comms[1], 1);
	MUST(has_pattern(full[1].memory, 100, 1, 0));
	world_close(&world);
}

/* Over the network a put may be reported done before its rank has heard of the deregistration. */
Test(one_sided_errors, a_put_to_a_deregistered_window_fails_and_touches_nothing)
{
	const size_t bytes = 200000; /* for several blocks of a kernel */

	for (enum layout layout = SHARED; layout <= NETWORK; layout++) {
		struct window used[2], unused[2];
		ncclResult_t result = ncclSuccess;
		struct world world;
		ncclComm_t comm;

		world_open(&world, 2, layout);
		comm = world.comms[0];
		for (int rank = 0; rank < 2; rank++) {
			used[rank] = window_open(world.comms[rank], bytes, 1 - rank, SYMMETRIC);
			unused[rank] = window_open(world.comms[rank], 1000, 0, SYMMETRIC);
		}
		OK_OR_WHY(put_bytes(comm, 0, used[0].memory, 1, 1, used[0], 0));
		OK_OR_WHY(wait_for(world.comms[1], 1, 0, 1));
		finish_calls(world.comms[1], 1);
		window_close(world.comms[1], unused[1]);
		check_refusal(put_bytes(comm, 0, used[0].memory, 1, 1, unused[0], 0),
			      ncclInvalidUsage, comm, "rank 1 has deregistered its window 2");
		OK_OR_WHY(ncclCommWindowDeregister(world.comms[1], used[1].handle));
		UNTIL(result != ncclSuccess)
			result = outcome(
				put_bytes(comm, 0, used[0].memory, bytes - 1, 1, used[0], 1), comm,
				0);
		check_refusal(result, ncclInvalidUsage, comm, "deregistered");
		MUST(has_pattern(used[1].memory + 1, bytes - 1, 0, 0));
		for (int rank = 0; rank < 2; rank++)
			OK_OR_WHY(ncclCommAbort(world.comms[rank]));
	}
}

static int awaits_rank(const struct weft_trace_comm *comm, uint64_t rank)
{
	return comm->awaited == (int)rank;
}

/* One signal has come, and the wait is for two. */
static void wait_until_revoked(struct world *world, int rank)
{
	ncclComm_t comm = world->comms[rank];

	window_open(comm, 100, 0, SYMMETRIC);
	if (rank == 0) {
		ncclResult_t result = outcome(wait_for(comm, 0, 2, 2), comm, 0);

		MUST(result == (gpu_hooks ? ncclSuccess : ncclInvalidUsage));
		MUST(wait_for(comm, 0, 2, 1) == ncclInvalidUsage);
	} else if (rank == 2) {
		OK_OR_WHY(signal_rank(comm, 2, 0));
		COUNTERS_AWAIT(sum_over_comms(SELF, awaits_rank, 2) == 1);
		OK_OR_WHY(ncclCommRevoke(world->comms[0], NCCL_REVOKE_DEFAULT));
	}
}

Test(one_sided_errors, a_long_wait_names_its_rank_in_the_trace_and_ends_with_a_revoke)
{
	struct world world;

	world_open(&world, 3, NETWORK);
	each_rank(&world, wait_until_revoked);
	for (int rank = 0; rank < 3; rank++)
		OK_OR_WHY(ncclCommAbort(world.comms[rank]));
}

static void put_until_aborted(struct world *world, int rank)
{
	ncclComm_t comm = world->comms[0];
	struct window window;

	if (rank == 1) {
		COUNTERS_AWAIT(sum_over_comms(SELF, awaits_rank, 1) == 1);
		OK_OR_WHY(ncclCommAbort(comm));
		return;
	}
	window = window_open(comm, 100, 0, SYMMETRIC);
	MUST(put_bytes(comm, 0, window.memory, 100, 1, window, 0) == ncclInvalidUsage);
}

Test(one_sided_errors, a_put_that_waits_for_a_window_names_its_rank_and_ends_with_an_abort)
{
	struct world world;

	world_open(&world, 2, NETWORK);
	each_rank(&world, put_until_aborted);
	OK_OR_WHY(ncclCommDestroy(world.comms[1]));
}

static struct window join_as(int rank, const char *host, ncclComm_t *comm)
{
	ncclUniqueId id;

	setenv("NCCL_HOSTID", host, 1);
	OK_OR_WHY(ncclGetUniqueId(&id));
	OK_OR_WHY(ncclCommInitRank(comm, 2, id, rank));
	return window_open(*comm, 100, 0, SYMMETRIC);
}

/* Start rank 1 in a process of its own, and have it answer a put. This process is rank 0. */
static pid_t start_victim(const char *host, ncclComm_t *comm, struct window *window)
{
	pid_t victim;

#ifdef __SANITIZE_THREAD__
	cr_skip_test("this sanitizer does not let a forked child start threads");
#endif
	set_loopback_comm_id();
	victim = fork();
	MUST(victim >= 0);
	if (!victim) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		join_as(1, host, comm);
		OK_OR_WHY(wait_for(*comm, 1, 0, 1));
		OK_OR_WHY(signal_rank(*comm, 1, 0));
		for (;;)
			pause();
	}
	*window = join_as(0, "host", comm);
	OK_OR_WHY(put_bytes(*comm, 0, window->memory, 100, 1, *window, 0));
	OK_OR_WHY(outcome(wait_for(*comm, 0, 1, 1), *comm, 0));
	return victim;
}

/* Rank 0 waits for the killed rank, or goes on putting to it. */
static void outlive(const char *victims_host, bool puts, uint64_t limit_ns)
{
	ncclResult_t result = ncclSuccess;
	struct window window;
	uint64_t killed_at;
	ncclComm_t comm;
	pid_t victim = start_victim(victims_host, &comm, &window);

	kill(victim, SIGKILL);
	waitpid(victim, NULL, 0);
	killed_at = weft_now();
	UNTIL(result != ncclSuccess)
		result = outcome(puts ? put_bytes(comm, 0, window.memory, 100, 1, window, 0)
				      : wait_for(comm, 0, 1, 1),
				 comm, 0);
	MUST_BE_WITHIN(killed_at, limit_ns);
	check_refusal(result, ncclRemoteError, comm, "rank 1 on ");
	OK_OR_WHY(ncclCommAbort(comm));
}

Test(deadline_one_sided, a_put_to_a_killed_rank_fails_within_a_second)
{
	outlive("other", true, WEFT_SEC);
}

Test(deadline_one_sided, a_wait_for_a_killed_rank_fails_as_soon_as_a_collective_would)
{
	outlive("host", false, 5 * WEFT_SEC);
}

#ifndef ON_GPU
static _Atomic bool has_ended;

static void *finalize(void *comm)
{
	ncclCommFinalize(comm);
	has_ended = true;
	return NULL;
}

/* A signal is done once it is copied, so the stopped rank is still owed it. */
Test(deadline_one_sided, a_finalize_waits_for_a_signal_to_arrive_and_an_abort_does_not)
{
	struct window window;
	uint64_t aborted_at;
	pthread_t thread;
	ncclComm_t comm;
	pid_t victim = start_victim("other", &comm, &window);

	kill(victim, SIGSTOP);
	waitpid(victim, NULL, WUNTRACED);
	OK_OR_WHY(signal_rank(comm, 0, 1));
	MUST(!pthread_create(&thread, NULL, finalize, comm));
	DURING(200)
		MUST(!has_ended);
	aborted_at = weft_now();
	OK_OR_WHY(ncclCommAbort(comm));
	pthread_join(thread, NULL);
	MUST_BE_WITHIN(aborted_at, 800 * WEFT_MSEC);
	kill(victim, SIGKILL);
	waitpid(victim, NULL, 0);
}
#endif
