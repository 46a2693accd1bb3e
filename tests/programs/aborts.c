/* Ending kernels that wait for a rank which never calls. */
#include <pthread.h>
#include <unistd.h>

#include "tests/programs/program.h"

/* Connect, and then leave an all-reduce waiting on every rank but the last. */
static struct sum strand(struct rank *self, ncclComm_t comm)
{
	struct sum sum = sum_prepare(self, comm, 1, 10000);

	sum_start(&sum, self->stream);
	sum_check(self, &sum, self->stream);
	barrier();
	if (self->number != self->ranks - 1) {
		sum_start(&sum, self->stream);
		usleep(20 * 1000);
		REQUIRE(cudaStreamQuery(self->stream) == cudaErrorNotReady);
	}
	return sum;
}

/* The second stream's call waits for the first's. Another communicator is not harmed. */
PROGRAM(abort_while_another_stream_waits, .ranks = 2, .layouts = EVERY_LAYOUT)
{
	cudaStream_t second = stream_of(self, 1);
	ncclComm_t other = join(self, NULL), comm = create(self, NULL);
	struct sum sum = strand(self, comm);

	if (!self->number) {
		sum_start(&sum, second);
		NCCL(ncclCommAbort, comm);
		CUDA(cudaStreamSynchronize(second));
		CUDA(cudaStreamSynchronize(self->stream));
	}
	barrier();
	if (self->number)
		NCCL(ncclCommAbort, comm);
	barrier();
	all_reduce(self, other, 2, 10000);
}

static void *abort_soon(void *comm)
{
	usleep(50 * 1000);
	NCCL(ncclCommAbort, comm);
	return NULL;
}

/* As PyTorch's watchdog does it, while the rank's own thread waits for the whole GPU. */
PROGRAM(abort_from_a_watchdog, .ranks = 2, .layouts = PROCESSES | HOSTS)
{
	ncclComm_t comm = create(self, NULL);
	pthread_t watchdog;

	strand(self, comm);
	if (!self->number) {
		REQUIRE(!pthread_create(&watchdog, NULL, abort_soon, comm));
		CUDA(cudaDeviceSynchronize());
		pthread_join(watchdog, NULL);
	}
	barrier();
	if (self->number)
		NCCL(ncclCommAbort, comm);
	all_reduce(self, join(self, NULL), 2, 10000);
}

/* Rank 1 never comes to the first init. */
PROGRAM(abort_during_init, .ranks = 2, .layouts = PROCESSES)
{
	ncclConfig_t config = shared_gpu_config();
	ncclUniqueId id = new_id(self);
	ncclResult_t state;
	ncclComm_t comm;

	config.blocking = 0;
	if (!self->number) {
		state = CALL(ncclCommInitRankConfig, &comm, 2, id, 0, &config);
		note(self, "init returns %d", state);
		REQUIRE(state == ncclSuccess || state == ncclInProgress);
		usleep(50 * 1000);
		NCCL(ncclCommGetAsyncError, comm, &state);
		REQUIRE(state == ncclInProgress);
		NCCL(ncclCommAbort, comm);
	}
	all_reduce(self, join(self, NULL), 1, 10000);
}

/* The last rank is shrunk away while the others wait for it, and comes back as a newcomer. */
PROGRAM(replace_a_silent_rank, .ranks = 3, .layouts = PROCESSES | HOSTS)
{
	ncclConfig_t config = shared_gpu_config();
	ncclComm_t comm = create(self, NULL), smaller = NULL, whole;
	ncclUniqueId id = { 0 };
	bool silent = self->number == 2;

	strand(self, comm);
	if (!silent) {
		NCCL(ncclCommShrink, comm, (int[]){ 2 }, 1, &smaller, NULL, NCCL_SHRINK_ABORT);
		all_reduce(self, keep(self, smaller), 2, 10000);
	}
	barrier();
	NCCL(ncclCommAbort, comm);
	if (!self->number)
		NCCL(ncclCommGetUniqueId, smaller, &id);
	id = share_id(self, 0, id);
	NCCL(ncclCommGrow, smaller, 3, self->number == 1 ? NULL : &id, silent ? 2 : -1, &whole,
	     silent ? &config : NULL);
	all_reduce(self, keep(self, whole), 3, 10000);
}

PROGRAM(revoke_and_split, .ranks = 2, .layouts = PROCESSES | HOSTS)
{
	ncclComm_t comm = join(self, NULL), child;
	struct sum sum = strand(self, comm);

	barrier();
	NCCL(ncclCommRevoke, comm, NCCL_REVOKE_DEFAULT);
	CUDA(cudaStreamSynchronize(self->stream));
	RETURNS(ncclInvalidUsage, ncclAllReduce, sum.in, sum.out, 1, ncclFloat, ncclSum, comm,
		self->stream);
	NCCL(ncclCommSplit, comm, 0, self->number, &child, NULL);
	all_reduce(self, keep(self, child), 2, 10000);
}
