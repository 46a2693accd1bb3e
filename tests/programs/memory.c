/* Registered buffers and windows, and the GPU memory that a communicator holds. */
#include <inttypes.h>
#include <stdint.h>
#include <unistd.h>

#include "tests/programs/program.h"

/* Every rank calls, so that none is allocating at the time. */
static int64_t free_bytes(void)
{
	size_t bytes, total;

	barrier();
	CUDA(cudaMemGetInfo(&bytes, &total));
	barrier();
	return (int64_t)bytes;
}

static uint64_t statistic(ncclComm_t comm, ncclCommMemStat_t which)
{
	uint64_t value;

	NCCL(ncclCommMemStats, comm, which, &value);
	return value;
}

static void sum_in_place(struct rank *self, ncclComm_t comm, float *buffer, int seed, size_t count)
{
	fill(self, buffer, seed, self->number, count);
	NCCL(ncclAllReduce, buffer, buffer, count, ncclFloat, ncclSum, comm, self->stream);
	CUDA(cudaStreamSynchronize(self->stream));
	expect_sum(self, buffer, seed, self->ranks, 0, count);
}

PROGRAM(suspend_frees_memory, .ranks = 2, .layouts = THREADS | PROCESSES, .alone = true)
{
	ncclComm_t comm = join(self, NULL);

	for (int round = 0; round < 2; round++) {
		uint64_t suspendable;
		int64_t before, freed;

		all_reduce(self, comm, round, self->large / 4);
		exchange(self, comm, round, self->large / 8);
		suspendable = statistic(comm, ncclStatGpuMemSuspend);
		before = free_bytes();
		NCCL(ncclCommSuspend, comm, NCCL_SUSPEND_MEM);
		freed = free_bytes() - before;
		note(self, "%" PRIu64 " bytes can be suspended on a rank; all ranks freed %" PRId64,
		     suspendable, freed);
		REQUIRE(suspendable && freed >= (int64_t)suspendable);
		NCCL(ncclCommResume, comm);
		barrier();
	}
	all_reduce(self, comm, 2, self->large / 4);
	exchange(self, comm, 2, self->large / 8);
}

static void expect_statistics(struct rank *self, ncclComm_t comm, bool suspended)
{
	uint64_t suspendable = statistic(comm, ncclStatGpuMemSuspend);
	uint64_t persistent = statistic(comm, ncclStatGpuMemPersist);

	note(self, "suspended %d: %" PRIu64 " bytes can be suspended and %" PRIu64 " cannot",
	     suspended, suspendable, persistent);
	REQUIRE(statistic(comm, ncclStatGpuMemSuspended) == suspended);
	REQUIRE(statistic(comm, ncclStatGpuMemTotal) == suspendable + persistent);
}

/* The first suspension comes before any collective. */
PROGRAM(memory_statistics, .ranks = 2, .layouts = PROCESSES | HOSTS)
{
	ncclComm_t comm = join(self, NULL);
	uint64_t value;

	for (int round = 0; round < 2; round++) {
		expect_statistics(self, comm, false);
		NCCL(ncclCommSuspend, comm, NCCL_SUSPEND_MEM);
		expect_statistics(self, comm, true);
		NCCL(ncclCommResume, comm);
		all_reduce(self, comm, round, 100000);
	}
	RETURNS(ncclInvalidArgument, ncclCommMemStats, comm, (ncclCommMemStat_t)99, &value);
	RETURNS(ncclInvalidArgument, ncclCommMemStats, comm, ncclStatGpuMemTotal, NULL);
	RETURNS(ncclInvalidUsage, ncclCommResume, comm);
}

PROGRAM(destroy_while_suspended, .ranks = 2, .layouts = PROCESSES)
{
	ncclComm_t comm = create(self, NULL);

	all_reduce(self, comm, 1, 100000);
	NCCL(ncclCommSuspend, comm, NCCL_SUSPEND_MEM);
	RETURNS(ncclInvalidUsage, ncclCommSuspend, comm, NCCL_SUSPEND_MEM);
	NCCL(ncclCommDestroy, comm);
	all_reduce(self, join(self, NULL), 2, 100000);
}

/* A job restarts in its processes, while another communicator lives on. */
PROGRAM(aborted_memory_is_reused, .ranks = 2, .layouts = THREADS | PROCESSES, .alone = true)
{
	ncclComm_t other = join(self, NULL);
	int64_t left[3], start, taken = 0;

	all_reduce(self, other, 9, 100);
	start = free_bytes();
	for (int round = 0; round < 3; round++) {
		struct sum sum = sum_prepare(self, create(self, NULL), round, self->large / 4);

		sum_start(&sum, self->stream);
		sum_check(self, &sum, self->stream);
		if (!round)
			taken = start - free_bytes();
		barrier();
		if (!self->number)
			sum_start(&sum, self->stream);
		barrier();
		NCCL(ncclCommAbort, sum.comm);
		CUDA(cudaStreamSynchronize(self->stream));
		left[round] = free_bytes();
	}
	note(self, "a communicator takes %" PRId64 " bytes; the last restart lost %" PRId64, taken,
	     left[1] - left[2]);
	REQUIRE(left[1] - left[2] <= taken / 2);
	all_reduce(self, other, 10, 100);
}

/* Wait up to a second, since the driver takes memory back in its own time. */
static bool memory_returns_to(int64_t wanted)
{
	size_t bytes, total;

	for (int i = 0; i < 100; i++) {
		CUDA(cudaMemGetInfo(&bytes, &total));
		if ((int64_t)bytes >= wanted)
			return true;
		usleep(10 * 1000);
	}
	return false;
}

/*
 * As PyTorch's allocator does when memory is short: rank 0 deregisters a segment while a collective
 * is queued, and frees it. The memory must come back though the peer makes no further call.
 */
PROGRAM(free_right_after_deregistering, .ranks = 2, .layouts = PROCESSES, .alone = true)
{
	ncclComm_t comm = join(self, NULL);
	size_t count = self->large / 2, bytes = self->number ? count * sizeof(float) : 4096 * MIB;
	float *out = zeros(self, count), *in;
	void *handle;

	all_reduce(self, comm, 9, count);
	for (int round = 0; round < 2; round++) {
		int64_t before;

		CUDA(cudaMalloc((void **)&in, bytes));
		NCCL(ncclCommRegister, comm, in, bytes, &handle);
		fill(self, in, round, self->number, count);
		before = free_bytes();
		be_late(self, 1);
		NCCL(ncclAllReduce, in, out, count, ncclFloat, ncclSum, comm, self->stream);
		NCCL(ncclCommDeregister, comm, handle);
		CUDA(cudaFree(in));
		CUDA(cudaStreamSynchronize(self->stream));
		expect_sum(self, out, round, 2, 0, count);
		if (!self->number)
			REQUIRE(memory_returns_to(before + (int64_t)bytes / 4 * 3));
		barrier();
	}
}

/* A new buffer is likely to get the address of the last, whose mappings must not serve it. */
PROGRAM(registered_buffers_come_and_go, .ranks = 2, .layouts = PROCESSES | HOSTS)
{
	ncclComm_t comm = join(self, NULL);
	size_t count = self->large / 4;

	for (int round = 0; round < 3; round++) {
		float *buffer;
		void *handle;

		NCCL(ncclMemAlloc, (void **)&buffer, 2 * count * sizeof(float));
		NCCL(ncclCommRegister, comm, buffer, 2 * count * sizeof(float), &handle);
		sum_in_place(self, comm, buffer, round, count);
		NCCL(ncclGroupStart);
		NCCL(ncclSend, buffer, count, ncclFloat, !self->number, comm, self->stream);
		NCCL(ncclRecv, buffer + count, count, ncclFloat, !self->number, comm, self->stream);
		NCCL(ncclGroupEnd);
		CUDA(cudaStreamSynchronize(self->stream));
		expect_sum(self, buffer + count, round, 2, 0, count);
		NCCL(ncclCommDeregister, comm, handle);
		NCCL(ncclMemFree, buffer);
	}
}

/* Registering is local. One rank does it, twice and in part, and leaves a handle to the destroy. */
PROGRAM(one_rank_registers, .ranks = 2, .layouts = THREADS | PROCESSES)
{
	ncclComm_t comm = join(self, NULL);
	size_t count = self->large / 8, bytes = count * sizeof(float);
	float *buffer = zeros(self, count);
	void *handles[3] = { NULL };

	if (self->number) {
		NCCL(ncclCommRegister, comm, buffer, bytes, &handles[0]);
		NCCL(ncclCommRegister, comm, buffer, bytes, &handles[1]);
		NCCL(ncclCommRegister, comm, buffer + 3, bytes / 2, &handles[2]);
	}
	barrier();
	sum_in_place(self, comm, buffer, 1, count);
	for (int i = 0; self->number && i < 2; i++)
		NCCL(ncclCommDeregister, comm, handles[i]);
	barrier();
	sum_in_place(self, comm, buffer, 2, count);
}

/* A symmetric window that is not null is of use to the device API, or to puts. */
PROGRAM(windows, .ranks = 2, .layouts = PROCESSES | HOSTS)
{
	const size_t bytes = 2 * MIB;
	ncclComm_t comm = join(self, NULL);
	ncclCommProperties_t properties = NCCL_COMM_PROPERTIES_INITIALIZER;

	NCCL(ncclCommQueryProperties, comm, &properties);
	for (int flags = NCCL_WIN_DEFAULT; flags <= NCCL_WIN_COLL_SYMMETRIC; flags++) {
		ncclWindow_t window;
		void *buffer, *address = &window;

		NCCL(ncclMemAlloc, &buffer, bytes);
		NCCL(ncclCommWindowRegister, comm, buffer, bytes, &window, flags);
		note(self, "flags %d, deviceApiSupport %d: the window is %s", flags,
		     properties.deviceApiSupport, window ? "not null" : "null");
		if (flags == NCCL_WIN_COLL_SYMMETRIC)
			REQUIRE(!window || properties.deviceApiSupport ||
				properties.hostRmaSupport);
		NCCL(ncclWinGetUserPtr, comm, window, &address);
		REQUIRE(address == (window ? buffer : NULL));
		sum_in_place(self, comm, buffer, flags, bytes / sizeof(float));
		barrier();
		NCCL(ncclCommWindowDeregister, comm, window);
		NCCL(ncclMemFree, buffer);
	}
}
