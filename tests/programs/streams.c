/* Calls on several streams, from several threads, and far ahead of the peers. */
#include "tests/programs/program.h"

/* After a small call on each, the ranks make large calls on two communicators in their own order.
 */
static void first_large_calls_cross(struct rank *self)
{
	cudaStream_t streams[2] = { self->stream, stream_of(self, 1) };
	struct sum sums[2];

	for (int i = 0; i < 2; i++) {
		sums[i] = sum_prepare(self, join(self, NULL), i, self->large);
		all_reduce(self, sums[i].comm, 2, 1);
	}
	barrier();
	sum_start(&sums[self->number], streams[self->number]);
	sum_start(&sums[!self->number], streams[!self->number]);
	for (int i = 0; i < 2; i++)
		sum_check(self, &sums[i], streams[i]);
}

/* NCCL connects once for each algorithm, and not for each size. */
PROGRAM(large_calls_cross, .ranks = 2, .layouts = EVERY_LAYOUT)
{
	first_large_calls_cross(self);
}

PROGRAM(large_calls_cross_connected, .ranks = 2, .layouts = EVERY_LAYOUT,
	.setting = "NCCL_RUNTIME_CONNECT=0")
{
	first_large_calls_cross(self);
}

/* With every connection made at init, not even the first collective of a kind waits for a peer. */
PROGRAM(first_calls_return_at_once, .ranks = 2, .layouts = EVERY_LAYOUT,
	.setting = "NCCL_RUNTIME_CONNECT=0")
{
	ncclComm_t comm = join(self, NULL);
	size_t count = self->large / 4;
	struct sum small = sum_prepare(self, comm, 1, 1), large = sum_prepare(self, comm, 2, count);
	float *shard = zeros(self, count / 2), *gathered = zeros(self, count);

	barrier();
	if (self->number)
		barrier();
	sum_start(&small, self->stream);
	sum_start(&large, self->stream);
	NCCL(ncclReduceScatter, large.in, shard, count / 2, ncclFloat, ncclSum, comm, self->stream);
	NCCL(ncclAllGather, shard, gathered, count / 2, ncclFloat, comm, self->stream);
	/* In a process, which loads kernels lazily, NCCL's first broadcast does wait. */
	if (self->layout == THREADS)
		NCCL(ncclBcast, gathered, count, ncclFloat, 1, comm, self->stream);
	if (!self->number)
		barrier();
	sum_check(self, &small, self->stream);
	sum_check(self, &large, self->stream);
	expect_sum(self, gathered, 2, 2, 0, count);
}

/* Rank 0 has made all its calls before rank 1 makes the first. */
PROGRAM(one_rank_far_ahead, .ranks = 2, .layouts = THREADS | HOSTS)
{
	const size_t count = 50;
	ncclComm_t comm = join(self, NULL);
	struct sum sum = sum_prepare(self, comm, 1, count * (self->many / 32));

	all_reduce(self, comm, 2, count);
	barrier();
	if (self->number)
		barrier();
	for (size_t at = 0; at < sum.count; at += count)
		NCCL(ncclAllReduce, sum.in + at, sum.out + at, count, ncclFloat, ncclSum, comm,
		     self->stream);
	if (!self->number)
		barrier();
	sum_check(self, &sum, self->stream);
}

/* Calls of growing sizes are queued with no wait. The ranks change streams at different calls. */
static void queue_on_changing_streams(struct rank *self, ncclComm_t even, ncclComm_t odd)
{
	cudaStream_t streams[2] = { self->stream, stream_of(self, 1) };
	struct sum sums[8];

	for (int i = 0; i < 8; i++)
		sums[i] =
			sum_prepare(self, i % 2 ? odd : even, i, (self->large >> 2 * (8 - i)) + 1);
	barrier();
	be_late(self, 1);
	for (int i = 0; i < 8; i++)
		sum_start(&sums[i], streams[i >> self->number & 1]);
	for (int i = 0; i < 8; i++)
		sum_check(self, &sums[i], streams[i >> self->number & 1]);
}

PROGRAM(changing_streams, .ranks = 2, .layouts = EVERY_LAYOUT)
{
	ncclComm_t comm = join(self, NULL);

	queue_on_changing_streams(self, comm, comm);
}

PROGRAM(implicit_launch_order, .ranks = 2, .layouts = PROCESSES | HOSTS)
{
	ncclConfig_t config = shared_gpu_config();
	ncclComm_t first;

	config.launchOrderImplicit = 1;
	first = join(self, &config);
	queue_on_changing_streams(self, first, join(self, &config));
}

/* Megatron sets this. All streams then share one queue, the library's own streams too. */
PROGRAM(one_hardware_queue, .ranks = 2, .layouts = PROCESSES | HOSTS,
	.setting = "CUDA_DEVICE_MAX_CONNECTIONS=1")
{
	ncclComm_t first = join(self, NULL);

	queue_on_changing_streams(self, first, join(self, NULL));
	exchange(self, first, 9, 100000);
}

/* Threads would share the null stream, and so wait for each other. */
PROGRAM(null_stream, .ranks = 2, .layouts = PROCESSES)
{
	struct sum sum = sum_prepare(self, join(self, NULL), 1, 100000);

	for (int i = 0; i < 3; i++) {
		cudaStream_t stream = i % 2 == self->number ? NULL : self->stream;

		sum_start(&sum, stream);
		sum_check(self, &sum, stream);
	}
}

struct turn {
	struct rank *self;
	struct sum sum;
};

static void create_in_turn(void *arg)
{
	struct turn *turn = arg;

	CUDA(cudaSetDevice(turn->self->device));
	turn->sum = sum_prepare(turn->self, join(turn->self, NULL), 1, 10000);
}

static void call_in_turn(void *arg)
{
	struct turn *turn = arg;

	sum_start(&turn->sum, turn->self->stream);
}

/* The thread that made the communicator is gone, and those that call it never chose a GPU. */
PROGRAM(a_new_thread_for_each_call, .ranks = 2, .layouts = THREADS | HOSTS)
{
	struct turn turn = { .self = self };

	on_new_thread(create_in_turn, &turn);
	for (int i = 0; i < 3; i++) {
		on_new_thread(call_in_turn, &turn);
		sum_check(self, &turn.sum, self->stream);
	}
}
