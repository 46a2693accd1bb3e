/* Programs that need kernels of their own, or streams and graphs that only a real GPU has. */
#include "tests/programs/kernels.h"
#include "tests/programs/program.h"

/* The call on the idle stream must wait for the other without holding a multiprocessor. */
static void change_stream_behind_whole_gpu(struct rank *self)
{
	cudaStream_t idle = stream_of(self, 1);
	ncclComm_t comm = join(self, NULL);
	struct sum first = sum_prepare(self, comm, 1, 1024);
	struct sum second = sum_prepare(self, comm, 2, 1024);

	/* The first round loads the kernels, which would wait for the nap. */
	for (int nap_ms = 0; nap_ms <= 200; nap_ms += 200) {
		CUDA(launch_nap(nap_ms, self->stream));
		CUDA(launch_on_whole_gpu(self->stream));
		sum_start(&first, self->stream);
		sum_start(&second, nap_ms ? idle : self->stream);
		CUDA(cudaDeviceSynchronize());
		sum_check(self, &first, self->stream);
		sum_check(self, &second, idle);
	}
}

PROGRAM(cooperative_kernel_one_rank, .ranks = 1, .layouts = THREADS)
{
	change_stream_behind_whole_gpu(self);
}

PROGRAM(cooperative_kernel, .ranks = 2, .layouts = PROCESSES)
{
	change_stream_behind_whole_gpu(self);
}

/* Each stream is destroyed with its call queued, and the next may get the same handle. */
PROGRAM(destroyed_streams, .ranks = 2, .layouts = PROCESSES | HOSTS)
{
	ncclComm_t comm = join(self, NULL);
	struct sum sums[4];

	for (int i = 0; i < 4; i++)
		sums[i] = sum_prepare(self, comm, i, 100000);
	for (int i = 0; i < 4; i++) {
		cudaStream_t stream;

		CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
		if (i % 2 == self->number)
			CUDA(launch_nap(20, stream));
		sum_start(&sums[i], stream);
		CUDA(cudaStreamDestroy(stream));
		if (i == 2)
			CUDA(cudaDeviceSynchronize());
	}
	CUDA(cudaDeviceSynchronize());
	for (int i = 0; i < 4; i++)
		sum_check(self, &sums[i], self->stream);
}

struct turn {
	struct rank *self;
	struct sum sum;
	bool delayed;
};

static void call_on_own_stream(void *arg)
{
	struct turn *turn = arg;

	CUDA(cudaSetDevice(turn->self->device));
	if (turn->delayed)
		CUDA(launch_nap(50, cudaStreamPerThread));
	sum_start(&turn->sum, cudaStreamPerThread);
}

/* The handle is the same in each thread, but the stream is not. The other thread's ends with it. */
PROGRAM(per_thread_streams, .ranks = 2, .layouts = PROCESSES)
{
	ncclComm_t comm = join(self, NULL);
	struct turn own = { self, sum_prepare(self, comm, 1, 100000), self->number };
	struct turn other = { self, sum_prepare(self, comm, 2, 100000), false };
	struct sum legacy = sum_prepare(self, comm, 3, 100000);

	all_reduce(self, comm, 4, 100000);
	call_on_own_stream(&own);
	on_new_thread(call_on_own_stream, &other);
	sum_start(&legacy, cudaStreamLegacy);
	sum_check(self, &own.sum, cudaStreamPerThread);
	CUDA(cudaDeviceSynchronize());
	sum_check(self, &other.sum, self->stream);
	sum_check(self, &legacy, cudaStreamLegacy);
}

static int event_nodes_in_a_capture(struct rank *self, ncclConfig_t *config)
{
	struct sum sum = sum_prepare(self, join(self, config), 1, 10000);
	struct graph graph = capture_sum(self, &sum);
	cudaGraphNode_t nodes[32];
	size_t count = 32;
	int events = 0;

	CUDA(cudaGraphGetNodes(graph.graph, nodes, &count));
	for (size_t i = 0; i < count; i++) {
		enum cudaGraphNodeType type;

		CUDA(cudaGraphNodeGetType(nodes[i], &type));
		events +=
			type == cudaGraphNodeTypeEventRecord || type == cudaGraphNodeTypeWaitEvent;
	}
	note(self, "the graph has %zu nodes, %d of them for events", count, events);
	CUDA(cudaGraphLaunch(graph.exec, self->stream));
	sum_check(self, &sum, self->stream);
	graph_destroy(graph);
	return events;
}

/* Event nodes order a replay with eager calls. They cost time, and some graphs may have none. */
PROGRAM(no_event_nodes_by_config, .ranks = 2, .layouts = PROCESSES)
{
	ncclConfig_t config = shared_gpu_config();

	config.graphUsageMode = 1;
	REQUIRE(!event_nodes_in_a_capture(self, &config));
}

PROGRAM(no_event_nodes_by_setting, .ranks = 2, .layouts = PROCESSES,
	.setting = "NCCL_GRAPH_MIXING_SUPPORT=0")
{
	REQUIRE(!event_nodes_in_a_capture(self, NULL));
}
