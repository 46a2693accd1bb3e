/* Ranks that disagree, exit, abort or stop. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/library/world.h"
#include "tests/support/job.h"

TestSuite(failures, .init = library_setup);

static struct trial usual, odd; /* the last rank makes the odd call */
static const char *clues[2];

static void disagree(struct world *world, int rank)
{
	struct trial *trial = rank == world->ranks - 1 ? &odd : &usual;
	ncclResult_t result;
	struct part part;

	part_fill(&part, trial, world->ranks, rank);
	result = part_call(&part, trial, world->comms[rank]);
	UNTIL(result != ncclSuccess)
		OK_OR_WHY(ncclCommGetAsyncError(world->comms[rank], &result));
	MUST(result == ncclInvalidUsage);
	if (!strstr(ncclGetLastError(NULL), clues[0]) || !strstr(ncclGetLastError(NULL), clues[1]))
		fail_test(ncclGetLastError(NULL), __FILE__, __LINE__);
	MUST(part_call(&part, trial, world->comms[rank]) == ncclInvalidUsage);
	part_free(&part);
}

/* With connections that are there already, and without. */
static void check_disagreement(const char *usual_clue, const char *odd_clue)
{
	clues[0] = usual_clue;
	clues[1] = odd_clue;
	for (int warm = 0; warm < 2; warm++) {
		struct world world;

		world_open(&world, 4, warm ? PAIRS : SHARED);
		for (int i = 0; i < 2 * warm; i++)
			world_try(&world, i ? &odd : &usual, 1);
		each_rank(&world, disagree);
		world_close(&world);
	}
}

#define DISAGREEMENT(name, usual_clue, odd_clue, kind, field, value)                               \
	Test(failures, ranks_disagree_on_##name)                                                   \
	{                                                                                          \
		usual = odd =                                                                      \
			(struct trial){ .collective = (kind), .type = ncclFloat, .count = 100 };   \
		odd.field = value;                                                                 \
		check_disagreement(usual_clue, odd_clue);                                          \
	}

DISAGREEMENT(the_count, "count 100,", "count 101,", WEFT_ALL_REDUCE, count, 101)
DISAGREEMENT(the_count_by_far, "count 100,", "count 900000,", WEFT_ALL_REDUCE, count, 900000)
Test(failures, ranks_disagree_on_the_count_of_what_moves_in_place)
{
	usual = odd = (struct trial){
		.collective = WEFT_ALL_GATHER, .type = ncclDouble, .count = 40000, .allocated = true
	};
	odd.count = 50000;
	check_disagreement("count 40000,", "count 50000,");
}

DISAGREEMENT(the_type, "float", "int32", WEFT_ALL_GATHER, type, ncclInt32)
DISAGREEMENT(the_operator, "sum", "max", WEFT_REDUCE_SCATTER, op, ncclMax)
DISAGREEMENT(the_operation, "AllReduce(", "Broadcast(", WEFT_ALL_REDUCE, collective, WEFT_BROADCAST)
DISAGREEMENT(the_root, "root 0", "root 3", WEFT_BROADCAST, root, 3)
DISAGREEMENT(the_root_to_reduce_to, "root 0", "root 1", WEFT_REDUCE, root, 1)

static void send_and_receive_differently(struct world *world, int rank)
{
	float data[8] = { 0 };

	if (rank)
		MUST(ncclRecv(data, 8, ncclInt32, 0, world->comms[1], NULL) == ncclInvalidUsage);
	else
		ncclSend(data, 7, ncclFloat, 1, world->comms[0], NULL);
}

static void both_receive(struct world *world, int rank)
{
	float data[8];

	MUST(ncclRecv(data, 8, ncclFloat, !rank, world->comms[rank], NULL) == ncclInvalidUsage);
}

Test(failures, sends_and_receives_that_do_not_pair)
{
	struct world world;

	world_open(&world, 2, SHARED);
	each_rank(&world, send_and_receive_differently);
	cr_assert(strstr(ncclGetLastError(NULL),
			 "rank 0 called Send(count 7, float), and rank 1 Recv(count 8, int32)"));
	world_close(&world);
	world_open(&world, 2, NETWORK);
	each_rank(&world, both_receive);
	cr_assert(strstr(ncclGetLastError(NULL), "each waits for the other"));
	world_close(&world);
}

static _Atomic uint64_t aborted_at;

static void reduce_until_stopped(struct world *world, int rank)
{
	size_t count = 400000;
	ncclResult_t result = ncclSuccess;
	float *data;

	OK_OR_WHY(ncclMemAlloc((void **)&data, count * sizeof(*data)));
	UNTIL(result != ncclSuccess)
		result = ncclAllReduce(data, data, count, ncclFloat, ncclSum, world->comms[rank],
				       NULL);
	MUST(aborted_at && weft_now() - aborted_at < 5 * WEFT_SEC);
	MUST(rank == 1 ? result == ncclInvalidUsage || result == ncclInvalidArgument
		       : result == ncclRemoteError);
	/* Whatever was under way in place has stopped. */
	memset(data, 1, count * sizeof(*data));
	usleep(20000);
	MUST(all_bytes_are((char *)data, count * sizeof(*data), 1));
	OK_OR_WHY(ncclMemFree(data));
}

static void *abort_soon(void *arg)
{
	static uint64_t random;
	struct world *world = arg;

	usleep((useconds_t)(1 << random_below(&random, 17)));
	aborted_at = weft_now();
	OK_OR_WHY(ncclCommAbort(world->comms[1]));
	MUST(weft_now() - aborted_at < WEFT_SEC);
	return NULL;
}

Test(failures, an_abort_at_a_random_moment_ends_every_rank_and_leaves_nothing)
{
	int descriptors = 0;

	setenv("WEFT_TCP_THREADS", "2", 1);

	for (int round = 0; round < 6; round++) {
		struct world world;
		pthread_t thread;

		aborted_at = 0;
		world_open(&world, 4, (enum layout)(round % 3 ? round % 3 - 1 : PAIRS));
		MUST(!pthread_create(&thread, NULL, abort_soon, &world));
		each_rank(&world, reduce_until_stopped);
		pthread_join(thread, NULL);
		for (int rank = 0; rank < 4; rank++)
			MUST(ncclCommAbort(world.comms[rank]) ==
			     (rank == 1 ? ncclInvalidArgument : ncclSuccess));
		usleep(round ? 0 : 500000);
		descriptors = round ? descriptors : open_descriptors();
	}
	/* The network's own door and threads may have come later. */
	UNTIL(open_descriptors() <= descriptors + 8)
		usleep(1000);
}

static _Noreturn void be_rank_two(int from)
{
	ncclUniqueId id;
	ncclComm_t comm;
	float one = 1;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (read(from, &id, sizeof(id)) != sizeof(id) || ncclCommInitRank(&comm, 6, id, 2) ||
	    ncclAllReduce(&one, &one, 1, ncclFloat, ncclSum, comm, NULL))
		_exit(1);
	for (;;)
		pause();
}

static pid_t victim;
static ncclUniqueId shared_id;

static void outlive_rank_two(struct world *world, int rank)
{
	ncclComm_t *comm = &world->comms[rank], smaller;
	uint64_t start;
	float sum = 1;

	if (rank == 2)
		return;
	OK_OR_WHY(ncclCommInitRank(comm, 6, shared_id, rank));
	OK_OR_WHY(ncclAllReduce(&sum, &sum, 1, ncclFloat, ncclSum, *comm, NULL));
	MUST(sum == 6);
	if (!rank) {
		usleep(200000);
		kill(victim, SIGKILL);
	}
	start = weft_now();
	MUST(ncclAllReduce(&sum, &sum, 1, ncclFloat, ncclSum, *comm, NULL) == ncclRemoteError);
	MUST(weft_now() - start < 5 * WEFT_SEC && strstr(ncclGetLastError(NULL), "rank 2 on "));
	OK_OR_WHY(ncclCommShrink(*comm, (int[]){ 2 }, 1, &smaller, NULL, NCCL_SHRINK_ABORT));
	OK_OR_WHY(ncclCommAbort(*comm));
	sum = (float)rank;
	OK_OR_WHY(ncclAllReduce(&sum, &sum, 1, ncclFloat, ncclSum, smaller, NULL));
	MUST(sum == 13);
	OK_OR_WHY(ncclCommDestroy(smaller));
}

/* In a ring most ranks do not wait for the dead one itself. */
static void check_death(const char *shm_disable)
{
	struct world world = { .ranks = 6 };
	int pipe_fds[2];

#ifdef __SANITIZE_THREAD__
	cr_skip_test("this sanitizer does not let a forked child start threads");
#endif
	setenv("NCCL_ALGO", "Ring", 1);
	setenv("NCCL_SHM_DISABLE", shm_disable, 1);
	MUST(!pipe(pipe_fds) && (victim = fork()) >= 0);
	if (!victim)
		be_rank_two(pipe_fds[0]);
	OK_OR_WHY(ncclGetUniqueId(&shared_id));
	MUST(write(pipe_fds[1], &shared_id, sizeof(shared_id)) == sizeof(shared_id));
	each_rank(&world, outlive_rank_two);
	waitpid(victim, NULL, 0);
}

Test(failures, a_killed_rank_is_named_to_all_and_the_rest_shrink_and_go_on)
{
	check_death("0");
}

Test(failures, also_over_the_network)
{
	check_death("1");
}

static void come_late(struct world *world, int rank)
{
	float sum = 1;

	usleep(rank == 1 ? 2500000 : 0);
	OK_OR_WHY(ncclAllReduce(&sum, &sum, 1, ncclFloat, ncclSum, world->comms[rank], NULL));
	MUST(sum == 3);
}

Test(failures, a_late_rank_is_none_and_shows_in_the_report_of_progress)
{
	char report[512] = "";
	struct world world;

	MUST(dup2(memfd_create("out", 0), 1) == 1);
	setenv("NCCL_REPORT_CONNECT_PROGRESS", "1", 1);
	world_open(&world, 3, PAIRS);
	each_rank(&world, come_late);
	world_close(&world);
	MUST(pread(1, report, sizeof(report) - 1, 0) > 0);
	cr_assert(strstr(report, "Weft: connecting, 100% done after"), "%s", report);
}

Test(failures, forbidding_both_shared_memory_and_the_network_names_the_ranks)
{
	struct world world;
	float data = 0;

	setenv("NCCL_SHM_DISABLE", "1", 1);
	setenv("NCCL_NET_DISABLE_INTRA", "1", 1);
	world_open(&world, 2, SHARED);
	cr_assert_eq(ncclSend(&data, 1, ncclFloat, 1, world.comms[0], NULL), ncclSystemError);
	cr_assert(strstr(ncclGetLastError(NULL), "ranks 0 and 1 are on one host"));
	world_close(&world);
}

Test(failures, ranks_that_count_differently_or_share_a_number_are_told)
{
	static const int cases[][4] = { { 2, 0, 3, 1 }, { 2, 1, 2, 1 } };

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(cases); i++) {
		ncclComm_t comms[2];
		ncclUniqueId id;

		OK_OR_WHY(ncclGetUniqueId(&id));
		OK_OR_WHY(ncclGroupStart());
		OK_OR_WHY(ncclCommInitRank(&comms[0], cases[i][0], id, cases[i][1]));
		OK_OR_WHY(ncclCommInitRank(&comms[1], cases[i][2], id, cases[i][3]));
		cr_assert_eq(ncclGroupEnd(), ncclInvalidUsage);
		cr_assert(strstr(ncclGetLastError(NULL),
				 i ? "they are rank 1" : "ranks, and another rank"));
	}
}

Test(failures, an_id_without_its_secret_is_refused)
{
	ncclUniqueId id, zeros = { { 0 } };
	ncclComm_t comm;

	cr_assert_eq(ncclCommInitRank(&comm, 1, zeros, 0), ncclInvalidArgument);
	OK_OR_WHY(ncclGetUniqueId(&id));
	id.internal[12] ^= 1;
	cr_assert_eq(ncclCommInitRank(&comm, 1, id, 0), ncclRemoteError);
	cr_assert(
		strstr(ncclGetLastError(NULL), "the process that made the unique id is not there"));
}
