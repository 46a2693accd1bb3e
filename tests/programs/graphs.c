/* Calls that are captured in CUDA graphs. */
#include "tests/programs/program.h"

/* The strictest mode is PyTorch's default, but it would forbid calls in other ranks' threads. */
void capture_begin(const struct rank *self)
{
	CUDA(cudaStreamBeginCapture(self->stream, self->layout == THREADS
							  ? cudaStreamCaptureModeThreadLocal
							  : cudaStreamCaptureModeGlobal));
}

struct graph capture_end(const struct rank *self)
{
	struct graph graph;

	CUDA(cudaStreamEndCapture(self->stream, &graph.graph));
	CUDA(cudaGraphInstantiate(&graph.exec, graph.graph, 0));
	return graph;
}

struct graph capture_sum(const struct rank *self, const struct sum *sum)
{
	capture_begin(self);
	sum_start(sum, self->stream);
	return capture_end(self);
}

void graph_destroy(struct graph graph)
{
	CUDA(cudaGraphExecDestroy(graph.exec));
	CUDA(cudaGraphDestroy(graph.graph));
}

static void replay(struct rank *self, struct graph graph, struct sum *sum)
{
	CUDA(cudaGraphLaunch(graph.exec, self->stream));
	sum_check(self, sum, self->stream);
}

/* The graph has the first collective and the first send, and those are on a forked stream. */
PROGRAM(first_calls_in_a_capture, .ranks = 2, .layouts = EVERY_LAYOUT)
{
	cudaStream_t side = stream_of(self, 1);
	cudaEvent_t forked = new_event(), joined = new_event();
	struct sum sum = sum_prepare(self, join(self, NULL), 1, self->large / 8);
	float *received = zeros(self, sum.count);
	struct graph graph;

	capture_begin(self);
	sum_start(&sum, self->stream);
	order_streams(self->stream, side, forked);
	NCCL(ncclGroupStart);
	NCCL(ncclSend, sum.out, sum.count, ncclFloat, !self->number, sum.comm, side);
	NCCL(ncclRecv, received, sum.count, ncclFloat, !self->number, sum.comm, side);
	NCCL(ncclGroupEnd);
	order_streams(side, self->stream, joined);
	graph = capture_end(self);
	expect_zeros(self, sum.out, sum.count);
	barrier();
	for (int i = 0; i < 3; i++) {
		int seed = sum.seed;

		replay(self, graph, &sum);
		expect_sum(self, received, seed, 2, 0, sum.count);
	}
	barrier();
	graph_destroy(graph);
	CUDA(cudaEventDestroy(forked));
	CUDA(cudaEventDestroy(joined));
}

/* The guide forbids it, but NCCL's kernel is the same in a graph. The ranks take turns. */
PROGRAM(replay_beside_an_eager_call, .ranks = 2, .layouts = EVERY_LAYOUT)
{
	struct sum sum = sum_prepare(self, join(self, NULL), 1, 10000);
	struct graph graph = capture_sum(self, &sum);

	barrier();
	for (int i = 0; i < 4; i++) {
		if (i % 2 == self->number)
			CUDA(cudaGraphLaunch(graph.exec, self->stream));
		else
			sum_start(&sum, self->stream);
		sum_check(self, &sum, self->stream);
	}
	barrier();
	graph_destroy(graph);
}

/* As torch.compile does when a shape changes on one rank. */
PROGRAM(one_rank_captures_again, .ranks = 2, .layouts = PROCESSES | HOSTS)
{
	struct sum sum = sum_prepare(self, join(self, NULL), 1, 10000);
	struct graph graph = capture_sum(self, &sum);

	replay(self, graph, &sum);
	if (self->number) {
		graph_destroy(graph);
		graph = capture_sum(self, &sum);
	}
	replay(self, graph, &sum);
	all_reduce(self, sum.comm, 2, 300);
	replay(self, graph, &sum);
	graph_destroy(graph);
}

/* Two graphs run in the reverse of their order of capture, round an eager call on another stream.
 */
PROGRAM(replays_mixed_with_eager_calls, .ranks = 2, .layouts = PROCESSES | HOSTS)
{
	cudaStream_t side = stream_of(self, 1);
	ncclComm_t comm = join(self, NULL);
	struct sum sums[3];
	struct graph graphs[2];

	for (int i = 0; i < 3; i++)
		sums[i] = sum_prepare(self, comm, i, 100000 + i);
	for (int i = 0; i < 2; i++)
		graphs[i] = capture_sum(self, &sums[i]);
	for (int late = 0; late < 2; late++) {
		be_late(self, late);
		CUDA(cudaGraphLaunch(graphs[1].exec, self->stream));
		sum_start(&sums[2], side);
		CUDA(cudaGraphLaunch(graphs[0].exec, self->stream));
		for (int i = 0; i < 3; i++)
			sum_check(self, &sums[i], i == 2 ? side : self->stream);
	}
	for (int i = 0; i < 2; i++)
		graph_destroy(graphs[i]);
}

/* One graph, whose order the program keeps itself. An eager call comes only when it has ended. */
PROGRAM(single_graph_mode, .ranks = 2, .layouts = PROCESSES | HOSTS)
{
	ncclConfig_t config = shared_gpu_config();
	struct sum sum;
	struct graph graph;

	config.graphUsageMode = 1;
	config.graphStreamOrdering = 0;
	sum = sum_prepare(self, join(self, &config), 1, 10000);
	graph = capture_sum(self, &sum);
	for (int i = 0; i < 3; i++)
		replay(self, graph, &sum);
	graph_destroy(graph);
	all_reduce(self, sum.comm, 2, 10000);
}

/* vLLM keeps its graphs while it sleeps, and its allocator takes the memory in the meantime. */
PROGRAM(replay_after_resume, .ranks = 2, .layouts = EVERY_LAYOUT)
{
	struct sum sum = sum_prepare(self, join(self, NULL), 1, self->large / 8);
	struct graph graph = capture_sum(self, &sum);
	void *meanwhile;

	barrier();
	replay(self, graph, &sum);
	barrier();
	NCCL(ncclCommSuspend, sum.comm, NCCL_SUSPEND_MEM);
	CUDA(cudaMalloc(&meanwhile, 64 * MIB));
	NCCL(ncclCommResume, sum.comm);
	barrier();
	replay(self, graph, &sum);
	all_reduce(self, sum.comm, 2, 100);
	replay(self, graph, &sum);
	barrier();
	graph_destroy(graph);
	CUDA(cudaFree(meanwhile));
}

/* Rank 0 sends its floats one by one, in a group. */
static void pass_singly(struct rank *self, ncclComm_t comm, float *data, int count)
{
	NCCL(ncclGroupStart);
	for (int i = 0; i < count; i++) {
		if (self->number)
			NCCL(ncclRecv, data + i, 1, ncclFloat, 0, comm, self->stream);
		else
			NCCL(ncclSend, data + i, 1, ncclFloat, 1, comm, self->stream);
	}
	NCCL(ncclGroupEnd);
}

static struct graph capture_passing(struct rank *self, ncclComm_t comm, float *data, int count)
{
	capture_begin(self);
	pass_singly(self, comm, data, count);
	return capture_end(self);
}

static void replay_passing(struct rank *self, struct graph graph, float *data, int seed, int count)
{
	fill(self, data, seed, self->number, count);
	CUDA(cudaGraphLaunch(graph.exec, self->stream));
	CUDA(cudaStreamSynchronize(self->stream));
	expect(self, data, seed, 0, 0, count);
}

/* Between the replays come a first collective, and groups that are as long and longer. */
PROGRAM(long_group_in_a_graph, .ranks = 2, .layouts = PROCESSES)
{
	const int counts[] = { 120, 121, 300 }, captured = 130;
	ncclComm_t comm = join(self, NULL);
	float *data = zeros(self, captured);
	struct graph graph = capture_passing(self, comm, data, captured);

	for (int i = 0; i < 3; i++) {
		float *other = sequence(self, 10 + i, self->number, counts[i]);

		pass_singly(self, comm, other, counts[i]);
		all_reduce(self, comm, 20 + i, 100);
		expect(self, other, 10 + i, 0, 0, counts[i]);
		replay_passing(self, graph, data, i, captured);
	}
	graph_destroy(graph);
}

PROGRAM(sends_replayed_after_resume, .ranks = 2, .layouts = PROCESSES | HOSTS)
{
	ncclComm_t comm = join(self, NULL);
	float *data = zeros(self, 3);
	struct graph graph = capture_passing(self, comm, data, 3);
	void *meanwhile;

	replay_passing(self, graph, data, 1, 3);
	NCCL(ncclCommSuspend, comm, NCCL_SUSPEND_MEM);
	CUDA(cudaMalloc(&meanwhile, 2 * MIB));
	NCCL(ncclCommResume, comm);
	replay_passing(self, graph, data, 2, 3);
	graph_destroy(graph);
	CUDA(cudaFree(meanwhile));
}
