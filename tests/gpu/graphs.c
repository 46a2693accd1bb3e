/* The order of calls across CUDA streams, CUDA graphs, and the ranges that profilers see. */
#include "tests/gpu/harness.h"

TestSuite(graphs, .init = gpu_setup);

#define COUNT 70001

static float *upload_filled(float value)
{
	float *host = malloc(COUNT * sizeof(*host)), *copy;

	MUST(host);
	for (int i = 0; i < COUNT; i++)
		host[i] = value;
	copy = gpu_upload(host, COUNT * sizeof(*host));
	free(host);
	return copy;
}

static void check_all_equal(cudaStream_t stream, const float *data, size_t count, float wanted)
{
	float *host = malloc(count * sizeof(*host));

	MUST(host);
	CUDA(cudaStreamSynchronize(stream));
	gpu_copy(host, data, count * sizeof(*host));
	for (size_t i = 0; i < count; i++)
		MUST(host[i] == wanted);
	free(host);
}

/* Each call doubles the result of the previous one, and only the library orders their streams. */
static void double_on_changing_streams(struct world *world, int rank)
{
	float *data = upload_filled(1), *other = upload_filled(1);
	ncclComm_t comm = world->comms[rank];

	for (int i = 0; i < 20; i++)
		OK_OR_WHY(ncclAllReduce(data, data, COUNT, ncclFloat, ncclSum, comm,
					gpu_stream(rank + i % 3 * 2)));
	OK_OR_WHY(ncclGroupStart());
	OK_OR_WHY(ncclAllReduce(other, other, COUNT, ncclFloat, ncclSum, comm, gpu_stream(rank)));
	OK_OR_WHY(ncclAllReduce(data, data, COUNT, ncclFloat, ncclSum, comm, gpu_stream(rank + 6)));
	OK_OR_WHY(ncclGroupEnd());
	check_all_equal(gpu_stream(rank + 6), data, COUNT, 1 << 21);
}

Test(graphs, calls_keep_their_order_across_streams)
{
	struct world world;

	gpu_world_open(&world, 2, PEER_MEMORY);
	each_rank(&world, double_on_changing_streams);
	world_close(&world);
}

/*
 * The CUDA graph scales `data` by a scalar that changes between replays, sums it over four ranks,
 * and passes it to the next rank. Ordinary calls on another stream come before and after replays.
 */
static void capture_and_replay(struct world *world, int rank)
{
	float *data = upload_filled(1), *scalar = upload_filled(1), *received = upload_filled(0),
	      wanted = 1;
	cudaStream_t stream = gpu_stream(rank), other_stream = gpu_stream(rank + 4);
	ncclComm_t comm = world->comms[rank];
	cudaGraphExec_t replay;
	cudaGraph_t graph;
	ncclRedOp_t op;

	OK_OR_WHY(ncclRedOpCreatePreMulSum(&op, scalar, ncclFloat, ncclScalarDevice, comm));
	CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
	OK_OR_WHY(ncclAllReduce(data, data, COUNT, ncclFloat, op, comm, stream));
	OK_OR_WHY(ncclAllReduce(data, data, 3, ncclFloat, ncclMax, comm, stream));
	OK_OR_WHY(ncclGroupStart());
	OK_OR_WHY(ncclSend(data, COUNT, ncclFloat, (rank + 1) % 4, comm, stream));
	OK_OR_WHY(ncclRecv(received, COUNT, ncclFloat, (rank + 3) % 4, comm, stream));
	OK_OR_WHY(ncclGroupEnd());
	CUDA(cudaStreamEndCapture(stream, &graph));
	OK_OR_WHY(ncclRedOpDestroy(op, comm));
	CUDA(cudaGraphInstantiate(&replay, graph, 0));
	for (int i = 0; i < 8; i++) {
		float factor = i % 2 ? 0.5f : 0.125f;

		gpu_copy(scalar, &factor, sizeof(factor));
		if (i % 3 != 0) {
			OK_OR_WHY(ncclAllReduce(data, data, COUNT, ncclFloat, ncclSum, comm,
						other_stream));
			wanted *= 4;
		}
		CUDA(cudaGraphLaunch(replay, stream));
		wanted *= 4 * factor;
		OK_OR_WHY(ncclAllReduce(received, received, COUNT, ncclFloat, ncclSum, comm,
					other_stream));
		check_all_equal(other_stream, received, COUNT, 4 * wanted);
	}
	CUDA(cudaStreamSynchronize(stream));
	CUDA(cudaGraphExecDestroy(replay));
	CUDA(cudaGraphDestroy(graph));
}

/* The first round of each path may allocate for good, so free memory is compared from then on. */
Test(graphs, replay_among_ordinary_calls_and_leak_no_gpu_memory)
{
	size_t free_after[4], total;

	for (int round = 0; round < 4; round++) {
		struct world world;

		gpu_world_open(&world, 4, round % 2 ? MIXED : PEER_MEMORY);
		each_rank(&world, capture_and_replay);
		world_close(&world);
		CUDA(cudaMemGetInfo(&free_after[round], &total));
	}
	cr_assert_geq(free_after[3], free_after[1]);
}

Test(graphs, ranks_on_one_gpu_cannot_share_a_stream)
{
	struct world world;
	float *data;

	gpu_world_open(&world, 2, PEER_MEMORY);
	OK_OR_WHY(ncclMemAlloc((void **)&data, 8));
	OK_OR_WHY(ncclGroupStart());
	for (int rank = 0; rank < 2; rank++)
		OK_OR_WHY(ncclAllReduce(data + rank, data + rank, 1, ncclFloat, ncclSum,
					world.comms[rank], NULL));
	cr_assert_eq(ncclGroupEnd(), ncclInvalidUsage);
	cr_assert(strstr(ncclGetLastError(NULL), "share a GPU and a stream"));
	OK_OR_WHY(ncclMemFree(data));
	world_close(&world);
}

Test(graphs, a_profiler_sees_a_range_round_each_call)
{
	struct trial trial = { .collective = WEFT_ALL_GATHER, .type = ncclFloat, .count = 10 };

	setenv("NVTX_INJECTION64_PATH", TEST_PROFILER, 1);
	setenv("TEST_RANGES", "", 1);
	/* The second pass, with NVTX disabled, must add no range to those of the first. */
	for (int disabled = 0; disabled < 2; disabled++) {
		struct world world;

		setenv("NCCL_NVTX_DISABLE", disabled ? "1" : "0", 1);
		gpu_world_open(&world, 2, PEER_MEMORY);
		world_try(&world, &trial, 1);
		world_close(&world);
		cr_assert_str_eq(getenv("TEST_RANGES"), "AllGather()AllGather()");
	}
}
