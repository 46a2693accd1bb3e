/* Kernels whose ranks disagree, abort or exit. */
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/gpu/harness.h"
#include "tests/support/deadline.h"
#include "tests/support/job.h"

/* docs/library.md promises these bounds. */
#define ABORT_RETURNS_NS WEFT_SEC
#define PEERS_LEARN_NS (5 * WEFT_SEC)

TestSuite(failures, .init = gpu_setup);
TestSuite(deadline_failures, .init = gpu_setup);

static struct trial usual, odd; /* the last rank makes the odd call */
static const char *odd_fact;    /* which every rank's error must state */

static void check_error_has(ncclComm_t comm, const char *fact)
{
	const char *text = ncclGetLastError(comm);

	if (!strstr(text, fact))
		fail_test(text, __FILE__, __LINE__);
}

static ncclResult_t await_comm_error(ncclComm_t comm, int rank)
{
	ncclResult_t state = ncclSuccess;

	CUDA(cudaStreamSynchronize(gpu_stream(rank)));
	UNTIL(state != ncclSuccess)
		OK_OR_WHY(ncclCommGetAsyncError(comm, &state));
	return state;
}

/* The host queues a hundred more calls before the GPU finds the one that is wrong. */
static void disagree(struct world *world, int rank)
{
	struct trial *trial = rank == world->ranks - 1 ? &odd : &usual;
	float *data = gpu_upload(&(float){ 0 }, sizeof(float));
	struct part part;

	part_fill(&part, trial, world->ranks, rank);
	part_call(&part, trial, world->comms[rank]);
	for (int i = 0; i < 100; i++)
		ncclAllReduce(data, data, 1, ncclFloat, ncclSum, world->comms[rank],
			      gpu_stream(rank));
	MUST(await_comm_error(world->comms[rank], rank) == ncclInvalidUsage);
	check_error_has(world->comms[rank], "count 100,");
	check_error_has(world->comms[rank], odd_fact);
	part_free(&part);
}

static void group_on_one_rank(struct world *world, int rank)
{
	float *data = gpu_upload((float[2]){ 0 }, 2 * sizeof(float));

	if (rank == 1)
		ncclGroupStart();
	for (int i = 0; i < 2; i++)
		ncclAllReduce(data + i, data + i, 1, ncclFloat, ncclSum, world->comms[rank],
			      gpu_stream(rank));
	if (rank == 1)
		ncclGroupEnd();
	MUST(await_comm_error(world->comms[rank], rank) == ncclInvalidUsage);
	check_error_has(world->comms[rank], "with LL, in turn 1");
}

Test(failures, ranks_group_their_collectives_differently)
{
	struct world world;

	gpu_world_open(&world, 2, PEER_MEMORY);
	each_rank(&world, group_on_one_rank);
	world_close(&world);
}

Test(failures, ranks_disagree_on_count_type_operator_or_operation)
{
	static const struct {
		struct trial trial;
		const char *fact;
	} cases[] = {
		{ { .type = ncclFloat, .count = 101 }, "count 101," },
		{ { .type = ncclFloat, .count = 300000 }, "count 300000," },
		{ { .type = ncclInt32, .count = 100 }, "int32" },
		{ { .type = ncclFloat, .count = 100, .op = ncclMax }, "max" },
		{ { .collective = WEFT_BROADCAST, .type = ncclFloat, .count = 100, .root = 2 },
		  "Broadcast(" },
	};

	usual = (struct trial){ .type = ncclFloat, .count = 100 };
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(cases); i++) {
		struct world world;

		odd = cases[i].trial;
		odd_fact = cases[i].fact;
		gpu_world_open(&world, 3, i == 2 ? VIA_NETWORK : PEER_MEMORY);
		world_try(&world, &usual, 1);
		world_try(&world, &odd, 1);
		each_rank(&world, disagree);
		world_close(&world);
	}
}

/* The hosts' logs differ from the first capture on, so only the GPUs can tell which calls meet. */
static void disagree_after_replays(struct world *world, int rank)
{
	float *data = gpu_upload((float[100]){ 0 }, 100 * sizeof(float));
	ncclComm_t comm = world->comms[rank];
	cudaStream_t stream = gpu_stream(rank);
	struct part part;

	if (rank == 0) {
		cudaGraphExec_t replay;
		cudaGraph_t graph;

		CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
		OK_OR_WHY(ncclAllReduce(data, data, 1, ncclFloat, ncclSum, comm, stream));
		CUDA(cudaStreamEndCapture(stream, &graph));
		CUDA(cudaGraphInstantiate(&replay, graph, 0));
		for (int i = 0; i < 3; i++)
			CUDA(cudaGraphLaunch(replay, stream));
		CUDA(cudaStreamSynchronize(stream));
		CUDA(cudaGraphExecDestroy(replay));
		CUDA(cudaGraphDestroy(graph));
	}
	for (int i = 0; rank == 1 && i < 3; i++)
		OK_OR_WHY(ncclAllReduce(data, data, 1, ncclFloat, ncclSum, comm, stream));
	CUDA(cudaStreamSynchronize(stream));
	part_fill(&part, rank ? &odd : &usual, 2, rank);
	part_call(&part, rank ? &odd : &usual, comm);
	MUST(await_comm_error(comm, rank) == ncclInvalidUsage);
	check_error_has(comm, "collective 4:");
	check_error_has(comm, "count 100,");
	check_error_has(comm, odd_fact);
	part_free(&part);
}

/* The first odd call has the links of the usual one, and the second has others. */
Test(failures, ranks_disagree_after_one_has_replayed_a_graph)
{
	usual = (struct trial){ .type = ncclFloat, .count = 100 };
	for (int far = 0; far < 2; far++) {
		struct world world;

		odd = (struct trial){ .type = ncclFloat, .count = far ? 300000 : 101 };
		odd_fact = far ? "count 300000," : "count 101,";
		gpu_world_open(&world, 2, PEER_MEMORY);
		each_rank(&world, disagree_after_replays);
		world_close(&world);
	}
}

Test(failures, a_receive_that_does_not_match_its_send_names_both)
{
	float *data = gpu_upload((float[16]){ 0 }, 16 * sizeof(float));
	struct world world;

	gpu_world_open(&world, 2, PEER_MEMORY);
	OK_OR_WHY(ncclGroupStart());
	OK_OR_WHY(ncclSend(data, 7, ncclFloat, 1, world.comms[0], gpu_stream(0)));
	OK_OR_WHY(ncclRecv(data + 8, 8, ncclInt32, 0, world.comms[1], gpu_stream(1)));
	OK_OR_WHY(ncclGroupEnd());
	cr_assert_eq(await_comm_error(world.comms[1], 1), ncclInvalidUsage);
	check_error_has(world.comms[1], "Send with 28 bytes");
	check_error_has(world.comms[1], "rank 1 Recv with 32");
	world_close(&world);
}

/* Rank 2 never calls, and rank 0 aborts. The survivors must find their streams and GPU usable. */
Test(deadline_failures, an_abort_ends_a_waiting_kernel_and_the_survivors_shrink)
{
	struct trial trial = { .type = ncclFloat, .count = 200000 };

	for (int round = 0; round < 3; round++) {
		struct world world, survivors = { .ranks = 2 };
		struct part parts[2];
		uint64_t start;

		setenv("NCCL_PROTO", round == 0 ? "LL" : "Simple", 1);
		gpu_world_open(&world, 3, round == 2 ? VIA_NETWORK : PEER_MEMORY);
		world_try(&world, &trial, 1);
		for (int rank = 0; rank < 2; rank++) {
			part_fill(&parts[rank], &trial, 3, rank);
			OK_OR_WHY(part_call(&parts[rank], &trial, world.comms[rank]));
		}
		usleep(50000); /* The abort is to find the kernels spinning, and not queued. */
		start = weft_now();
		OK_OR_WHY(ncclCommAbort(world.comms[0]));
		CUDA(cudaStreamSynchronize(gpu_stream(0)));
		MUST_BE_WITHIN(start, ABORT_RETURNS_NS);
		OK_OR_WHY(ncclGroupStart());
		for (int rank = 0; rank < 2; rank++)
			OK_OR_WHY(ncclCommShrink(world.comms[rank + 1], (int[]){ 0 }, 1,
						 &survivors.comms[rank], NULL, NCCL_SHRINK_ABORT));
		OK_OR_WHY(ncclGroupEnd());
		world_try(&survivors, &trial, 1);
		world_close(&survivors);
		for (int rank = 0; rank < 2; rank++) {
			OK_OR_WHY(ncclCommAbort(world.comms[rank + 1]));
			part_free(&parts[rank]);
		}
	}
}

/* In a tree the survivors' kernels wait for each other, as well as for the rank that has left. */
Test(deadline_failures, a_rank_that_leaves_a_tree_is_named)
{
	struct trial trial = { .type = ncclFloat, .count = 256 * 1024 };
	struct part parts[2];
	struct world world;
	uint64_t start;

	setenv("NCCL_ALGO", "Tree", 1);
	gpu_world_open(&world, 3, PEER_MEMORY);
	world_try(&world, &trial, 1);
	OK_OR_WHY(ncclCommDestroy(world.comms[2]));
	OK_OR_WHY(ncclGroupStart());
	for (int rank = 0; rank < 2; rank++) {
		part_fill(&parts[rank], &trial, 3, rank);
		OK_OR_WHY(part_call(&parts[rank], &trial, world.comms[rank]));
	}
	start = weft_now();
	OK_OR_WHY(ncclGroupEnd());
	for (int rank = 0; rank < 2; rank++) {
		cr_assert_eq(await_comm_error(world.comms[rank], rank), ncclRemoteError);
		check_error_has(world.comms[rank], "rank 2 ");
	}
	MUST_BE_WITHIN(start, PEERS_LEARN_NS);
	for (int rank = 0; rank < 2; rank++) {
		OK_OR_WHY(ncclCommAbort(world.comms[rank]));
		part_free(&parts[rank]);
	}
}

static ncclComm_t join_and_sum(int rank, float **data)
{
	ncclUniqueId id;
	ncclComm_t comm;

	*data = gpu_upload(&(float){ 1 }, sizeof(float));
	OK_OR_WHY(ncclGetUniqueId(&id));
	OK_OR_WHY(ncclCommInitRank(&comm, 2, id, rank));
	OK_OR_WHY(ncclAllReduce(*data, *data, 1, ncclFloat, ncclSum, comm, gpu_stream(rank)));
	CUDA(cudaStreamSynchronize(gpu_stream(rank)));
	return comm;
}

Test(deadline_failures, a_kernel_that_waits_for_a_killed_rank_ends_and_names_it)
{
	ncclComm_t comm;
	uint64_t start;
	float *data;
	pid_t victim;

	gpu_prepare_to_fork();
	victim = fork();
	MUST(victim >= 0);
	if (victim == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		join_and_sum(1, &data);
		pause();
	}
	comm = join_and_sum(0, &data);
	OK_OR_WHY(ncclAllReduce(data, data, 1, ncclFloat, ncclSum, comm, gpu_stream(0)));
	kill(victim, SIGKILL);
	start = weft_now();
	cr_assert_eq(await_comm_error(comm, 0), ncclRemoteError);
	MUST_BE_WITHIN(start, PEERS_LEARN_NS);
	check_error_has(comm, "rank 1 on ");
	OK_OR_WHY(ncclCommAbort(comm));
	waitpid(victim, NULL, 0);
}

Test(failures, ranks_on_a_gpu_and_on_host_memory_are_refused)
{
	ncclComm_t comms[2];
	ncclUniqueId id;

	OK_OR_WHY(ncclGetUniqueId(&id));
	OK_OR_WHY(ncclGroupStart());
	for (int rank = 0; rank < 2; rank++) {
		setenv("WEFT_DEVICE", rank == 1 ? "cpu" : "auto", 1);
		OK_OR_WHY(ncclCommInitRank(&comms[rank], 2, id, rank));
	}
	cr_assert_eq(ncclGroupEnd(), ncclInvalidUsage);
	check_error_has(NULL, "same WEFT_DEVICE");
}

/* The message fits in the ring, so the root's kernel ends whether or not the proxy can send it. */
static void broadcast_from_rank_0(struct world *world, int rank)
{
	static const char bytes[100000];
	void *data = gpu_upload(bytes, sizeof(bytes));

	OK_OR_WHY(
		ncclBcast(data, sizeof(bytes), ncclChar, 0, world->comms[rank], gpu_stream(rank)));
	CUDA(cudaStreamSynchronize(gpu_stream(rank)));
}

static void broadcast_into_outage(struct world *world)
{
	enter_new_namespace();
	setenv("WEFT_RETRY_TIMEOUT", "1", 1);
	gpu_world_open(world, 2, VIA_NETWORK);
	each_rank(world, broadcast_from_rank_0);
	set_link("lo", false);
	broadcast_from_rank_0(world, 0);
}

static void expect_destroy_to_fail(struct world *world)
{
	cr_assert_eq(ncclCommDestroy(world->comms[0]), ncclRemoteError);
	cr_assert(strstr(ncclGetLastError(NULL), "no path"), "%s", ncclGetLastError(NULL));
	OK_OR_WHY(ncclCommAbort(world->comms[1]));
}

Test(failures, destroy_waits_for_what_a_kernel_has_left_for_the_proxy)
{
	struct world world;

	broadcast_into_outage(&world);
	expect_destroy_to_fail(&world);
}

Test(failures, destroy_reports_what_the_proxy_had_not_sent_when_its_path_was_given_up)
{
	struct world world;

	broadcast_into_outage(&world);
	cr_assert_eq(await_comm_error(world.comms[0], 0), ncclRemoteError);
	expect_destroy_to_fail(&world);
}
