/* Ranks that disagree, exit, abort or are late. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/library/comm_trace.h"
#include "tests/library/resources.h"
#include "tests/library/world.h"
#include "tests/support/counters.h"
#include "tests/support/deadline.h"

/* docs/library.md promises these bounds. */
#define ABORT_RETURNS_NS WEFT_SEC
#define PEERS_LEARN_NS (5 * WEFT_SEC)

TestSuite(failures, .init = library_setup);
TestSuite(deadline_failures, .init = library_setup);

static void check_error_has(ncclComm_t comm, const char *fact)
{
	const char *text = ncclGetLastError(comm);

	if (!strstr(text, fact))
		fail_test(text, __FILE__, __LINE__);
}

/* A rank's call, and a fact about it that every rank's error must state. */
struct described_call {
	struct trial trial;
	const char *fact;
};

static struct described_call usual, odd; /* the last rank makes the odd call */

static void call_and_find_disagreement(struct world *world, int rank)
{
	const struct trial *trial = rank == world->ranks - 1 ? &odd.trial : &usual.trial;
	ncclComm_t comm = world->comms[rank];
	ncclResult_t result;
	struct part part;

	part_fill(&part, trial, world->ranks, rank);
	result = part_call(&part, trial, comm);
	UNTIL(result != ncclSuccess)
		OK_OR_WHY(ncclCommGetAsyncError(comm, &result));
	MUST(result == ncclInvalidUsage);
	check_error_has(comm, usual.fact);
	check_error_has(comm, odd.fact);
	MUST(part_call(&part, trial, comm) == ncclInvalidUsage);
	part_free(&part);
}

/* The ranks disagree in their first call, and then on a world whose FIFOs are connected already. */
static void check_disagreement(void)
{
	struct world world;

	world_open(&world, 4, SHARED);
	each_rank(&world, call_and_find_disagreement);
	world_close(&world);

	world_open(&world, 4, PAIRS);
	world_try(&world, &usual.trial, 1);
	world_try(&world, &odd.trial, 1);
	each_rank(&world, call_and_find_disagreement);
	world_close(&world);
}

/* A test in which the odd call differs from the usual one in one field of its trial. */
#define DISAGREEMENT(name, usual_fact, odd_fact, usual_collective, field, odd_value)               \
	Test(failures, ranks_disagree_on_##name)                                                   \
	{                                                                                          \
		struct trial trial = { usual_collective, ncclFloat, .count = 100 };                \
                                                                                                   \
		usual = (struct described_call){ trial, usual_fact };                              \
		trial.field = odd_value;                                                           \
		odd = (struct described_call){ trial, odd_fact };                                  \
		check_disagreement();                                                              \
	}

DISAGREEMENT(the_count, "count 100,", "count 101,", WEFT_ALL_REDUCE, count, 101)
DISAGREEMENT(the_count_by_far, "count 100,", "count 900000,", WEFT_ALL_REDUCE, count, 900000)
DISAGREEMENT(the_type, "float", "int32", WEFT_REDUCE_SCATTER, type, ncclInt32)
DISAGREEMENT(the_operator, "sum", "max", WEFT_REDUCE_SCATTER, op, ncclMax)
DISAGREEMENT(the_operation, "AllReduce(", "Broadcast(", WEFT_ALL_REDUCE, collective, WEFT_BROADCAST)
DISAGREEMENT(the_root_of_a_broadcast, "root 0", "root 3", WEFT_BROADCAST, root, 3)
DISAGREEMENT(the_root_of_a_reduce, "root 0", "root 1", WEFT_REDUCE, root, 1)

Test(failures, ranks_disagree_on_the_count_of_a_zcopy_call)
{
	struct trial trial = { WEFT_ALL_GATHER, ncclDouble, .count = 40000, .allocated = true };

	usual = (struct described_call){ trial, "count 40000," };
	trial.count = 50000;
	odd = (struct described_call){ trial, "count 50000," };
	check_disagreement();
}

static void send_and_receive_differently(struct world *world, int rank)
{
	ncclComm_t comm = world->comms[rank];
	float data[8] = { 0 };

	if (rank == 0)
		ncclSend(data, 7, ncclFloat, 1, comm, NULL);
	else
		MUST(ncclRecv(data, 8, ncclInt32, 0, comm, NULL) == ncclInvalidUsage);
}

Test(failures, a_receive_that_does_not_match_its_send_names_both)
{
	struct world world;

	world_open(&world, 2, SHARED);
	each_rank(&world, send_and_receive_differently);
	check_error_has(world.comms[1], "rank 0 called Send with 28 bytes");
	check_error_has(world.comms[1], "rank 1 Recv with 32");
	world_close(&world);
}

static void receive_from_the_other(struct world *world, int rank)
{
	float data[8];

	MUST(ncclRecv(data, 8, ncclFloat, 1 - rank, world->comms[rank], NULL) == ncclInvalidUsage);
}

Test(failures, ranks_that_both_receive_are_told_of_the_deadlock)
{
	struct world world;

	world_open(&world, 2, NETWORK);
	each_rank(&world, receive_from_the_other);
	check_error_has(world.comms[0], "each waits for the other");
	world_close(&world);
}

#define ABORTED_RANK 1
#define ABORT_TEST_FLOATS 400000

struct aborted_world {
	struct world world;
	_Atomic uint64_t aborted_at;
	pthread_t thread;
};

static void reduce_until_stopped(struct world *world, int rank)
{
	const struct aborted_world *self = WEFT_CONTAINER_OF(world, struct aborted_world, world);
	const size_t bytes = ABORT_TEST_FLOATS * sizeof(float);
	ncclResult_t result = ncclSuccess;
	void *data;

	OK_OR_WHY(ncclMemAlloc(&data, bytes));
	UNTIL(result != ncclSuccess)
		result = ncclAllReduce(data, data, ABORT_TEST_FLOATS, ncclFloat, ncclSum,
				       world->comms[rank], NULL);
	MUST(self->aborted_at);
	MUST_BE_WITHIN(self->aborted_at, PEERS_LEARN_NS);
	/* An abort between two calls makes the handle an invalid argument. */
	if (rank == ABORTED_RANK)
		MUST(result == ncclInvalidUsage || result == ncclInvalidArgument);
	else
		MUST(result == ncclRemoteError);
	/* No zero-copy transfer may write to the buffer after the call has returned. */
	memset(data, 1, bytes);
	usleep(20000);
	MUST(all_bytes_are(data, bytes, 1));
	OK_OR_WHY(ncclMemFree(data));
}

static void *run_until_stopped(void *world)
{
	each_rank(world, reduce_until_stopped);
	return NULL;
}

/* Have the library make what it keeps for the life of the process: listeners, threads, its heap. */
static struct resources warm_up_and_count_resources(void)
{
	struct trial trial = { .type = ncclFloat, .count = ABORT_TEST_FLOATS, .allocated = true };
	struct world world;

	world_open(&world, 4, PAIRS);
	world_try(&world, &trial, 1);
	world_close(&world);
	return resources_baseline();
}

/*
 * The survivors of an abort sleep for a second or two before they give up on the aborted rank, so
 * each world starts as soon as the abort in the previous one has returned.
 */
Test(deadline_failures, an_abort_at_a_random_moment_ends_every_rank_and_leaks_nothing)
{
	static const enum layout layouts[] = { PAIRS, SHARED, NETWORK };
	static struct aborted_world rounds[2 * WEFT_ARRAY_SIZE(layouts)];
	struct resources baseline;
	uint64_t random = 0;

	setenv("WEFT_TCP_THREADS", "2", 1);
	baseline = warm_up_and_count_resources();
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(rounds); i++)
		world_open(&rounds[i].world, 4, layouts[i % WEFT_ARRAY_SIZE(layouts)]);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(rounds); i++) {
		struct aborted_world *round = &rounds[i];

		MUST(!pthread_create(&round->thread, NULL, run_until_stopped, &round->world));
		usleep(1u << random_below(&random, 17));
		round->aborted_at = weft_now();
		OK_OR_WHY(ncclCommAbort(round->world.comms[ABORTED_RANK]));
		MUST_BE_WITHIN(round->aborted_at, ABORT_RETURNS_NS);
	}
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(rounds); i++) {
		pthread_join(rounds[i].thread, NULL);
		for (int rank = 0; rank < 4; rank++)
			MUST(ncclCommAbort(rounds[i].world.comms[rank]) ==
			     (rank == ABORTED_RANK ? ncclInvalidArgument : ncclSuccess));
	}
	resources_check(&baseline);
}

#define KILL_TEST_RANKS 6
#define VICTIM_RANK 2

static struct {
	pid_t victim;
	ncclUniqueId id;
	_Atomic uint64_t killed_at;
} kill_test;

/* TSan cannot follow a fork of a process that has threads, so the id is made afterwards. */
static _Noreturn void run_victim(int id_pipe)
{
	ncclUniqueId id;
	ncclComm_t comm;
	float one = 1;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (read(id_pipe, &id, sizeof(id)) != sizeof(id) ||
	    ncclCommInitRank(&comm, KILL_TEST_RANKS, id, VICTIM_RANK) != ncclSuccess ||
	    ncclAllReduce(&one, &one, 1, ncclFloat, ncclSum, comm, NULL) != ncclSuccess)
		_exit(1);
	for (;;)
		pause();
}

/* The victim dies when all other ranks but the killer are in the call that it will never make. */
static void kill_victim(void)
{
	COUNTERS_AWAIT(traced_ranks_in_collective(2) == KILL_TEST_RANKS - 2);
	kill_test.killed_at = weft_now();
	kill(kill_test.victim, SIGKILL);
}

static void outlive_victim(struct world *world, int rank)
{
	ncclComm_t comm, survivors;
	float sum = 1;

	if (rank == VICTIM_RANK)
		return;
	OK_OR_WHY(ncclCommInitRank(&comm, world->ranks, kill_test.id, rank));
	OK_OR_WHY(ncclAllReduce(&sum, &sum, 1, ncclFloat, ncclSum, comm, NULL));
	MUST(sum == KILL_TEST_RANKS);
	if (rank == 0)
		kill_victim();
	MUST(ncclAllReduce(&sum, &sum, 1, ncclFloat, ncclSum, comm, NULL) == ncclRemoteError);
	MUST(kill_test.killed_at);
	MUST_BE_WITHIN(kill_test.killed_at, PEERS_LEARN_NS);
	check_error_has(comm, "rank 2 on ");
	OK_OR_WHY(ncclCommShrink(comm, (int[]){ VICTIM_RANK }, 1, &survivors, NULL,
				 NCCL_SHRINK_ABORT));
	OK_OR_WHY(ncclCommAbort(comm));
	sum = (float)rank;
	OK_OR_WHY(ncclAllReduce(&sum, &sum, 1, ncclFloat, ncclSum, survivors, NULL));
	MUST(sum == 0 + 1 + 3 + 4 + 5);
	OK_OR_WHY(ncclCommDestroy(survivors));
}

/* In a ring most ranks wait for a live neighbour, and must hear of the death from others. */
static void check_killed_rank(void)
{
	struct world world = { .ranks = KILL_TEST_RANKS };
	int id_pipe[2];

#ifdef __SANITIZE_THREAD__
	cr_skip_test("this sanitizer does not let a forked child start threads");
#endif
	setenv("NCCL_ALGO", "Ring", 1);
	MUST(!pipe(id_pipe));
	kill_test.victim = fork();
	MUST(kill_test.victim >= 0);
	if (kill_test.victim == 0)
		run_victim(id_pipe[0]);
	OK_OR_WHY(ncclGetUniqueId(&kill_test.id));
	MUST(write(id_pipe[1], &kill_test.id, sizeof(kill_test.id)) == sizeof(kill_test.id));
	each_rank(&world, outlive_victim);
	waitpid(kill_test.victim, NULL, 0);
}

Test(deadline_failures, a_rank_killed_on_shared_memory_is_named_and_the_survivors_shrink)
{
	setenv("NCCL_SHM_DISABLE", "0", 1);
	check_killed_rank();
}

Test(deadline_failures, a_rank_killed_on_the_network_is_named_and_the_survivors_shrink)
{
	setenv("NCCL_SHM_DISABLE", "1", 1);
	check_killed_rank();
}

static int leaving_rank;

static void reduce_without_leaving_rank(struct world *world, int rank)
{
	const struct trial *trial = &usual.trial;
	uint64_t start = weft_now();
	struct part part;

	if (rank == leaving_rank)
		return;
	part_fill(&part, trial, world->ranks, rank);
	MUST(part_call(&part, trial, world->comms[rank]) == ncclRemoteError);
	MUST_BE_WITHIN(start, PEERS_LEARN_NS);
	part_free(&part);
}

static void check_leaving_a_tree(int rank)
{
	struct world world;
	char fact[32];

	setenv("NCCL_ALGO", "Tree", 1);
	usual.trial = (struct trial){ WEFT_ALL_REDUCE, ncclFloat, .count = 256 * 1024 };
	leaving_rank = rank;
	world_open(&world, 3, SHARED);
	world_try(&world, &usual.trial, 1);
	OK_OR_WHY(ncclCommDestroy(world.comms[rank]));
	each_rank(&world, reduce_without_leaving_rank);
	snprintf(fact, sizeof(fact), "rank %d on ", rank);
	for (int survivor = 0; survivor < 3; survivor++) {
		if (survivor == rank)
			continue;
		check_error_has(world.comms[survivor], fact);
		OK_OR_WHY(ncclCommAbort(world.comms[survivor]));
	}
}

/* In a tree a rank waits for its parent and its children at once, and they wait for it. */
Test(deadline_failures, the_last_rank_that_leaves_a_tree_is_named)
{
	check_leaving_a_tree(2);
}

Test(deadline_failures, the_middle_rank_that_leaves_a_tree_is_named)
{
	check_leaving_a_tree(1);
}

/* Rank 1 is later than the 1.4 s after which the others would give up on a rank that had gone. */
static void call_with_rank_one_late(struct world *world, int rank)
{
	float sum = 1;

	if (rank == 1)
		UNTIL(traced_ranks_waiting(2000) == world->ranks - 1)
			usleep(20000);
	OK_OR_WHY(ncclAllReduce(&sum, &sum, 1, ncclFloat, ncclSum, world->comms[rank], NULL));
	MUST(sum == 3);
}

Test(failures, a_late_rank_is_no_failure_and_shows_in_the_report_of_progress)
{
	char report[512] = "";
	struct world world;

	MUST(dup2(memfd_create("out", 0), STDOUT_FILENO) == STDOUT_FILENO);
	setenv("NCCL_REPORT_CONNECT_PROGRESS", "1", 1);
	world_open(&world, 3, PAIRS);
	each_rank(&world, call_with_rank_one_late);
	world_close(&world);
	MUST(pread(STDOUT_FILENO, report, sizeof(report) - 1, 0) > 0);
	cr_assert(strstr(report, "connecting") && strstr(report, "100%"), "%s", report);
}

Test(failures, forbidding_both_shared_memory_and_the_network_names_the_ranks)
{
	struct world world;
	float data = 0;

	setenv("NCCL_SHM_DISABLE", "1", 1);
	setenv("NCCL_NET_DISABLE_INTRA", "1", 1);
	world_open(&world, 2, SHARED);
	cr_assert_eq(ncclSend(&data, 1, ncclFloat, 1, world.comms[0], NULL), ncclSystemError);
	check_error_has(world.comms[0], "ranks 0 and 1");
	check_error_has(world.comms[0], "NCCL_NET_DISABLE_INTRA");
	world_close(&world);
}

struct rank_claim {
	int rank, ranks;
};

static void check_claims_conflict(struct rank_claim first, struct rank_claim second,
				  const char *fact)
{
	ncclComm_t comms[2];
	ncclUniqueId id;

	OK_OR_WHY(ncclGetUniqueId(&id));
	OK_OR_WHY(ncclGroupStart());
	OK_OR_WHY(ncclCommInitRank(&comms[0], first.ranks, id, first.rank));
	OK_OR_WHY(ncclCommInitRank(&comms[1], second.ranks, id, second.rank));
	cr_assert_eq(ncclGroupEnd(), ncclInvalidUsage);
	check_error_has(NULL, fact);
}

Test(failures, ranks_that_count_differently_or_share_a_number_are_told)
{
	check_claims_conflict((struct rank_claim){ .rank = 0, .ranks = 2 },
			      (struct rank_claim){ .rank = 1, .ranks = 3 },
			      "ranks, and another rank");
	check_claims_conflict((struct rank_claim){ .rank = 1, .ranks = 2 },
			      (struct rank_claim){ .rank = 1, .ranks = 2 }, "they are rank 1");
}

Test(failures, an_id_without_its_secret_is_refused)
{
	const size_t byte_of_the_secret = 12;
	ncclUniqueId id, zeros = { { 0 } };
	ncclComm_t comm;

	cr_assert_eq(ncclCommInitRank(&comm, 1, zeros, 0), ncclInvalidArgument);
	OK_OR_WHY(ncclGetUniqueId(&id));
	id.internal[byte_of_the_secret] ^= 1;
	cr_assert_eq(ncclCommInitRank(&comm, 1, id, 0), ncclRemoteError);
	check_error_has(NULL, "unique id is not there");
}
