/* Suspending a communicator that has work or links under way, and what it says of its memory. */
#include <unistd.h>

#include "tests/gpu/harness.h"

TestSuite(suspension, .init = gpu_setup);

static void suspend(struct world *world, int rank)
{
	OK_OR_WHY(ncclCommSuspend(world->comms[rank], NCCL_SUSPEND_MEM));
}

static void resume(struct world *world, int rank)
{
	OK_OR_WHY(ncclCommResume(world->comms[rank]));
}

static void delay(void *unused)
{
	(void)unused;
	usleep(50000);
}

Test(suspension, waits_for_the_calls_that_are_queued)
{
	const struct trial trial = { .type = ncclFloat, .count = 1000 };
	struct part parts[2];
	struct world world;
	char *outputs;

	gpu_world_open(&world, 2, PEER_MEMORY);
	world_try(&world, &trial, 1);
	CUDA(cudaLaunchHostFunc(gpu_stream(1), delay, NULL));
	for (int rank = 0; rank < 2; rank++) {
		part_fill(&parts[rank], &trial, 2, rank);
		OK_OR_WHY(part_call(&parts[rank], &trial, world.comms[rank]));
	}
	each_rank(&world, suspend);
	/* The kernel has done its work by now, though its stream may not yet have retired it. */
	MUST((outputs = malloc(2 * parts[1].bytes)));
	gpu_copy(outputs, parts[1].gpu_copies[OUTPUT_MEMORY], parts[1].bytes);
	CUDA(cudaStreamSynchronize(gpu_stream(1)));
	gpu_copy(outputs + parts[1].bytes, parts[1].gpu_copies[OUTPUT_MEMORY], parts[1].bytes);
	cr_assert_arr_eq(outputs, outputs + parts[1].bytes, parts[1].bytes);
	free(outputs);
	each_rank(&world, resume);
	for (int rank = 0; rank < 2; rank++)
		part_check(&parts[rank], &trial, 2, rank);
	world_close(&world);
}

/* A captured receive offers its ring to a writer that has yet to call. That ring is then freed. */
Test(suspension, voids_an_offer_that_has_not_been_taken)
{
	float *data = gpu_upload((float[2]){ 7, 0 }, 2 * sizeof(float)), received;
	cudaGraphExec_t replay;
	struct world world;
	cudaGraph_t graph;

	gpu_world_open(&world, 2, PEER_MEMORY);
	CUDA(cudaStreamBeginCapture(gpu_stream(1), cudaStreamCaptureModeThreadLocal));
	OK_OR_WHY(ncclRecv(data + 1, 1, ncclFloat, 0, world.comms[1], gpu_stream(1)));
	CUDA(cudaStreamEndCapture(gpu_stream(1), &graph));
	CUDA(cudaGraphInstantiate(&replay, graph, 0));
	each_rank(&world, suspend);
	each_rank(&world, resume);
	OK_OR_WHY(ncclSend(data, 1, ncclFloat, 1, world.comms[0], gpu_stream(0)));
	CUDA(cudaGraphLaunch(replay, gpu_stream(1)));
	gpu_download(world.comms[1], &received, data + 1, sizeof(received));
	cr_assert(received == 7);
	CUDA(cudaGraphExecDestroy(replay));
	CUDA(cudaGraphDestroy(graph));
	world_close(&world);
}

static size_t free_bytes(void)
{
	size_t bytes, total;

	CUDA(cudaMemGetInfo(&bytes, &total));
	return bytes;
}

static uint64_t total_of(const struct world *world)
{
	uint64_t total = 0, bytes;

	for (int rank = 0; rank < world->ranks; rank++) {
		OK_OR_WHY(ncclCommMemStats(world->comms[rank], ncclStatGpuMemTotal, &bytes));
		total += bytes;
	}
	return total;
}

Test(suspension, the_statistics_add_up_to_the_memory_that_is_taken)
{
	struct world world;
	size_t before;

	gpu_stream(0); /* This allocates the trials' buffers. */
	before = free_bytes();
	gpu_world_open(&world, 2, PEER_MEMORY);
	world_try(&world, &(struct trial){ .type = ncclFloat, .count = 10 }, 1);
	cr_assert_eq(total_of(&world), before - free_bytes());
	each_rank(&world, suspend);
	each_rank(&world, resume);
	world_try(&world, &(struct trial){ .type = ncclFloat, .count = 30000 }, 1);
	cr_assert_eq(total_of(&world), before - free_bytes());
	world_close(&world);
}
