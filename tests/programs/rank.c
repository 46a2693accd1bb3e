/* A rank's GPU, streams and communicators. */
#include <unistd.h>

#include "tests/programs/program.h"

void rank_open(struct rank *self)
{
	int devices;

	CUDA(cudaGetDeviceCount(&devices));
	self->device = self->layout == THREADS ? 0 : self->number % devices;
	CUDA(cudaSetDevice(self->device));
	CUDA(cudaMalloc((void **)&self->arena, ARENA_BYTES));
	CUDA(cudaStreamCreateWithFlags(&self->copies, cudaStreamNonBlocking));
	self->stream = stream_of(self, 0);
#ifdef SIMULATED
	self->large = 2 * MIB / sizeof(float);
	self->many = self->layout == THREADS ? 512 : 64;
#else
	self->large = (self->layout == THREADS ? 64 : 16) * MIB / sizeof(float);
	self->many = self->layout == THREADS ? 4096 : 128;
#endif
}

void rank_reset(struct rank *self)
{
	barrier();
	CUDA(cudaDeviceSynchronize());
	while (self->comm_count)
		NCCL(ncclCommDestroy, self->comms[--self->comm_count]);
	self->arena_used = 0;
}

/* Streams are made on demand, since ranks of one process must not share a hardware queue. */
cudaStream_t stream_of(struct rank *self, int number)
{
	REQUIRE(number < MAX_STREAMS);
	if (!self->streams[number])
		CUDA(cudaStreamCreateWithFlags(&self->streams[number], cudaStreamNonBlocking));
	return self->streams[number];
}

cudaEvent_t new_event(void)
{
	cudaEvent_t event;

	CUDA(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
	return event;
}

void order_streams(cudaStream_t stream, cudaStream_t waiter, cudaEvent_t event)
{
	CUDA(cudaEventRecordWithFlags(event, stream, 0));
	CUDA(cudaStreamWaitEvent(waiter, event, 0));
}

ncclConfig_t shared_gpu_config(void)
{
	ncclConfig_t config = NCCL_CONFIG_INITIALIZER;

	config.maxCTAs = 16;
	return config;
}

ncclUniqueId new_id(const struct rank *self)
{
	ncclUniqueId id = { 0 };

	if (!self->number)
		NCCL(ncclGetUniqueId, &id);
	return share_id(self, 0, id);
}

ncclComm_t create(struct rank *self, ncclConfig_t *config)
{
	ncclConfig_t preset = shared_gpu_config();
	ncclUniqueId id = new_id(self);
	ncclComm_t comm;
	ncclResult_t result = CALL(ncclCommInitRankConfig, &comm, self->ranks, id, self->number,
				   config ? config : &preset);

	if (config && !config->blocking)
		settle(comm, result);
	else
		require_result(result, ncclSuccess);
	return comm;
}

ncclComm_t keep(struct rank *self, ncclComm_t comm)
{
	REQUIRE(comm && self->comm_count < MAX_COMMS);
	self->comms[self->comm_count++] = comm;
	return comm;
}

ncclComm_t join(struct rank *self, ncclConfig_t *config)
{
	return keep(self, create(self, config));
}

void settle(ncclComm_t comm, ncclResult_t result)
{
	if (result != ncclInProgress)
		require_result(result, ncclSuccess);
	do {
		NCCL(ncclCommGetAsyncError, comm, &result);
	} while (result == ncclInProgress && !usleep(100));
	require_result(result, ncclSuccess);
}
