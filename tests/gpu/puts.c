/* What puts and signals need only on a GPU: CUDA graphs, streams, and a single hardware queue. */
#include "tests/gpu/adapter.h"
#include "tests/library/windows.h"
#include "tests/support/counters.h"

TestSuite(puts, .init = windows_setup);

#define BYTES (200 * (size_t)1000)
#define ROUNDS 4

/*
 * Each rank waits before the other's data can have come, so its stream is held while that is
 * copied.
 */
static void exchange(ncclComm_t comm, int rank, struct window from, struct window to)
{
	OK_OR_WHY(signal_rank(comm, rank, 1 - rank));
	OK_OR_WHY(wait_for(comm, rank, 1 - rank, 1));
	if (rank == 1)
		OK_OR_WHY(wait_for(comm, 1, 0, 1));
	OK_OR_WHY(put_bytes(comm, rank, from.memory, BYTES, 1 - rank, to, 0));
	if (rank == 0)
		OK_OR_WHY(wait_for(comm, 0, 1, 1));
}

/* The first use is captured. Then a replay meets a replay, or a call that is made anew. */
static void replay_exchanges(ncclComm_t comm, int rank)
{
	struct window from = window_open(comm, BYTES, 0, NCCL_WIN_COLL_SYMMETRIC);
	struct window to = window_open(comm, BYTES, 0, NCCL_WIN_COLL_SYMMETRIC);
	cudaGraphExec_t executable;
	cudaGraph_t graph;

	CUDA(cudaStreamBeginCapture(STREAM(rank), cudaStreamCaptureModeThreadLocal));
	exchange(comm, rank, from, to);
	CUDA(cudaStreamEndCapture(STREAM(rank), &graph));
	CUDA(cudaGraphInstantiate(&executable, graph, 0));
	for (int round = 0; round < ROUNDS; round++) {
		write_pattern(from.memory, BYTES, 2 * round + rank + 1);
		if (round == 1 + rank)
			exchange(comm, rank, from, to);
		else
			CUDA(cudaGraphLaunch(executable, STREAM(rank)));
		finish_calls(comm, rank);
		MUST(has_pattern(to.memory, BYTES, 2 * round + 2 - rank, 0));
	}
	CUDA(cudaGraphExecDestroy(executable));
	CUDA(cudaGraphDestroy(graph));
	window_close(comm, from);
	window_close(comm, to);
}

static void replay_as_thread(struct world *world, int rank)
{
	replay_exchanges(world->comms[rank], rank);
}

Test(puts, are_replayed_from_a_graph_between_ordinary_calls)
{
	for (enum data_path path = PEER_MEMORY; path <= VIA_NETWORK; path++) {
		struct world world;

		gpu_world_open(&world, 2, path);
		each_rank(&world, replay_as_thread);
		world_close(&world);
		/* A copy is counted when it is launched or captured, and a post when it is made. */
		check_paths(2, path == PEER_MEMORY ? 2 * BYTES : 0,
			    path == PEER_MEMORY ? 0 : ROUNDS * BYTES);
	}
}

Test(puts, are_written_in_place_by_an_adapter_that_reaches_the_gpu)
{
	struct world world;

#ifdef __SANITIZE_THREAD__
	cr_skip_test("this sanitizer does not see the kernel that orders the adapter's read");
#endif
	adapters_add(ON_GPUS_SWITCH);
	gpu_world_open(&world, 2, VIA_NETWORK);
	each_rank(&world, replay_as_thread);
	world_close(&world);
	MUST(lanes_on(SELF, SENDERS, "ib/a").bytes >= 2 * BYTES * ROUNDS);
}

static void replay_as_process(int rank)
{
	for (int hosts = 1; hosts <= 2; hosts++) {
		ncclUniqueId id;
		ncclComm_t comm;

		setenv("NCCL_HOSTID", rank && hosts == 2 ? "other" : "host", 1);
		OK_OR_WHY(ncclGetUniqueId(&id));
		OK_OR_WHY(ncclCommInitRank(&comm, 2, id, rank));
		replay_exchanges(comm, rank);
		OK_OR_WHY(ncclCommDestroy(comm));
	}
}

Test(puts, between_processes_need_only_one_hardware_queue)
{
	setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1", 1);
	gpu_in_processes(2, replay_as_process);
	check_paths(2, 2 * BYTES, 0);
}

/* The second put reads what the first has written, and only the library orders their streams. */
Test(puts, follow_each_other_across_streams)
{
	struct window window;
	struct world world;

	gpu_world_open(&world, 1, PEER_MEMORY);
	window = window_open(world.comms[0], 6 * BYTES, 0, NCCL_WIN_COLL_SYMMETRIC);
	write_pattern(window.memory, BYTES, 1);
	for (size_t i = 0; i < 5; i++)
		OK_OR_WHY(put_bytes(world.comms[0], (int)i, window.memory + i * BYTES, BYTES, 0,
				    window, (i + 1) * BYTES));
	OK_OR_WHY(wait_for(world.comms[0], 5, 0, 5));
	finish_calls(world.comms[0], 5);
	MUST(has_pattern(window.memory + 5 * BYTES, BYTES, 1, 0));
	world_close(&world);
}
