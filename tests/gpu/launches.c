/* What goes on a stream and in which order, and the options that change it. */
#include <semaphore.h>
#include <unistd.h>

#include "device/work.h"
#include "tests/gpu/adapter.h"
#include "tests/gpu/topology.h"
#include "tests/sim/gpu.h"

static sem_t gate;

static void setup(void)
{
	library_setup_with_log();
	gpu_setup();
	sem_init(&gate, 0, 0);
}

TestSuite(launches, .init = setup);

static void wait_at_gate(void *unused)
{
	(void)unused;
	while (sem_wait(&gate))
		;
}

static float *new_floats(void)
{
	return gpu_upload((float[2]){ 1, 0 }, 2 * sizeof(float));
}

/* The ranks are on the first GPU, or else each on its own. */
static void open_with(struct world *world, int ranks, ncclConfig_t config, bool own_gpus)
{
	ncclUniqueId id;

	world->ranks = ranks;
	OK_OR_WHY(ncclGetUniqueId(&id));
	OK_OR_WHY(ncclGroupStart());
	for (int rank = ranks - 1; rank >= 0; rank--) {
		CUDA(cudaSetDevice(own_gpus ? rank : 0));
		OK_OR_WHY(ncclCommInitRankConfig(&world->comms[rank], ranks, id, rank, &config));
	}
	OK_OR_WHY(ncclGroupEnd());
}

static cudaGraph_t capture_sum(ncclComm_t comm, float *data, cudaStream_t stream)
{
	cudaGraph_t graph;

	CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
	OK_OR_WHY(ncclAllReduce(data, data + 1, 1, ncclFloat, ncclSum, comm, stream));
	CUDA(cudaStreamEndCapture(stream, &graph));
	return graph;
}

/* Each rank has more launches than its stream can hold. */
Test(launches, the_ranks_of_one_thread_take_turns)
{
	static struct trial trials[6 * WEFT_LAUNCH_WORKS];
	struct world world;

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(trials); i++)
		trials[i] = (struct trial){ .type = ncclInt, .count = 1, .seed = i };
	setenv("SIM_STREAM_DEPTH", "4", 1);
	setenv("NCCL_MAX_CTAS", "1", 1);
	world_open(&world, 2, SHARED);
	world_try(&world, trials, WEFT_ARRAY_SIZE(trials));
	world_close(&world);
}

/* The peer makes no call meanwhile, so it makes its end of the link only if it is asked to. */
Test(launches, a_first_send_needs_no_call_of_its_peer)
{
	float *data = new_floats(), received;
	struct world world;

	gpu_world_open(&world, 2, PEER_MEMORY);
	OK_OR_WHY(ncclSend(data, 1, ncclFloat, 1, world.comms[0], gpu_stream(0)));
	OK_OR_WHY(ncclRecv(data + 1, 1, ncclFloat, 0, world.comms[1], gpu_stream(1)));
	gpu_download(world.comms[1], &received, data + 1, sizeof(received));
	cr_assert(received == 1);
	world_close(&world);
}

Test(launches, a_first_ring_over_rails_needs_no_call_of_its_peer)
{
	const struct trial trial = { WEFT_ALL_GATHER, ncclFloat, .count = 1000 };
	struct part parts[2];
	struct world world;

	adapters_add(ON_GPUS_SWITCH);
	adapters[1]->ports[0].network = 1;
	set_file("NCCL_TOPO_FILE", HOST("", NET("a", "02") NET("b", "03")));
	setenv("NCCL_ALGO", "Ring", 1);
	gpu_world_open(&world, 2, VIA_NETWORK);
	for (int rank = 0; rank < 2; rank++) {
		part_fill(&parts[rank], &trial, 2, rank);
		OK_OR_WHY(part_call(&parts[rank], &trial, world.comms[rank]));
	}
	for (int rank = 0; rank < 2; rank++)
		part_check(&parts[rank], &trial, 2, rank);
	world_close(&world);
}

/* Rank 0's kernel is held at a gate, and then waits for the other ranks, if there are any. */
static void check_launch_event(int ranks, int implicit_order)
{
	ncclCollConfig_t with_event = NCCL_COLLCONFIG_INITIALIZER;
	ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
	float *data = new_floats();
	struct world world;
	cudaEvent_t event;

	config.launchOrderImplicit = implicit_order;
	open_with(&world, ranks, config, true);
	CUDA(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
	with_event.launchCompletionEvent = event;
	CUDA(cudaLaunchHostFunc(gpu_stream(0), wait_at_gate, NULL));
	OK_OR_WHY(ncclAllReduceConfig(data, data, 1, ncclFloat, ncclSum, world.comms[0],
				      gpu_stream(0), &with_event));
	cr_assert_eq(cudaEventQuery(event), cudaErrorNotReady);
	sem_post(&gate);
	UNTIL(cudaEventQuery(event) == cudaSuccess)
		;
	for (int rank = 1; rank < ranks; rank++) {
		CUDA(cudaSetDevice(rank));
		data = new_floats();
		OK_OR_WHY(ncclAllReduce(data, data, 1, ncclFloat, ncclSum, world.comms[rank],
					gpu_stream(rank)));
	}
	CUDA(cudaSetDevice(0));
	world_close(&world);
}

Test(launches, the_launch_event_comes_as_the_kernel_begins)
{
	check_launch_event(1, 0); /* which has nothing else to do */
	check_launch_event(2, 0);
	check_launch_event(2, 1);
}

Test(launches, min_ctas_raises_the_blocks_above_the_default)
{
	ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
	struct world world;

	setenv("SIM_GPU_UNITS", "132", 1);
	open_with(&world, 2, config, true);
	world_close(&world);
	cr_assert_eq(log_count("with 32 blocks"), 2);
	config.minCTAs = 40;
	open_with(&world, 2, config, true);
	world_close(&world);
	cr_assert_eq(log_count("with 40 blocks"), 2);
}

static void replay_late(void *replayed)
{
	usleep(50000);
	*(_Atomic bool *)replayed = true;
}

/* With or without those events, the communicator must outlast a replay. */
Test(launches, a_graph_has_events_only_if_graphs_may_be_mixed)
{
	for (int mode = 1; mode <= 2; mode++) {
		ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
		_Atomic bool replayed = false;
		cudaGraphExec_t replay;
		struct world world;
		cudaGraph_t graph;

		config.graphUsageMode = mode;
		open_with(&world, 1, config, false);
		graph = capture_sum(world.comms[0], new_floats(), gpu_stream(0));
		cr_assert_eq(sim_graph_event_nodes(graph), mode == 2 ? 2 : 0);
		CUDA(cudaGraphInstantiate(&replay, graph, 0));
		CUDA(cudaLaunchHostFunc(gpu_stream(0), replay_late, (void *)&replayed));
		CUDA(cudaGraphLaunch(replay, gpu_stream(0)));
		OK_OR_WHY(ncclCommFinalize(world.comms[0]));
		cr_assert(replayed);
		world_close(&world);
		CUDA(cudaGraphExecDestroy(replay));
		CUDA(cudaGraphDestroy(graph));
	}
}

/* Polling for errors makes the ranks compare their logs. */
static void poll_for_errors(struct world *world)
{
	ncclResult_t state;

	DURING(150) {
		for (int rank = 0; rank < world->ranks; rank++) {
			OK_OR_WHY(ncclCommGetAsyncError(world->comms[rank], &state));
			OK_OR_WHY(state);
		}
	}
}

Test(launches, a_capture_on_one_rank_is_no_disagreement_to_a_probe)
{
	struct world world;

	gpu_world_open(&world, 2, PEER_MEMORY);
	CUDA(cudaGraphDestroy(capture_sum(world.comms[0], new_floats(), gpu_stream(0))));
	world_try(&world, &(struct trial){ .type = ncclInt, .count = 5 }, 1);
	poll_for_errors(&world);
	world_close(&world);
}
