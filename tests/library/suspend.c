/* The rules of suspending and resuming. Host memory has nothing to free. */
#include "tests/library/polling.h"

TestSuite(suspend, .init = library_setup);

static uint64_t is_suspended(ncclComm_t comm)
{
	uint64_t value = 2;

	OK_OR_WHY(ncclCommMemStats(comm, ncclStatGpuMemSuspended, &value));
	return value;
}

Test(suspend, a_suspended_communicator_takes_no_call_until_it_resumes)
{
	struct world world;
	uint64_t value = 1;

	world_open(&world, 2, SHARED);
	cr_assert_eq(ncclCommResume(world.comms[0]), ncclInvalidUsage);
	OK_OR_WHY(ncclCommSuspend(world.comms[0], 0));
	cr_assert_eq(is_suspended(world.comms[0]), 0);
	OK_OR_WHY(ncclGroupStart());
	for (int rank = 0; rank < 2; rank++)
		OK_OR_WHY(ncclCommSuspend(world.comms[rank], NCCL_SUSPEND_MEM));
	OK_OR_WHY(ncclGroupEnd());
	cr_assert_eq(is_suspended(world.comms[1]), 1);
	cr_assert_eq(ncclCommSuspend(world.comms[0], NCCL_SUSPEND_MEM), ncclInvalidUsage);
	cr_assert_eq(ncclBcast(&value, 1, ncclInt, 0, world.comms[0], NULL), ncclInvalidArgument);
	cr_assert(strstr(ncclGetLastError(NULL), "ncclCommResume"));
	OK_OR_WHY(ncclCommMemStats(world.comms[0], ncclStatGpuMemTotal, &value));
	cr_assert_eq(value, 0);
	cr_assert_eq(ncclCommMemStats(world.comms[0], ncclStatGpuMemTotal, NULL),
		     ncclInvalidArgument);
	OK_OR_WHY(ncclGroupStart());
	for (int rank = 0; rank < 2; rank++)
		OK_OR_WHY(ncclCommResume(world.comms[rank]));
	OK_OR_WHY(ncclGroupEnd());
	world_try(&world, &(struct trial){ .type = ncclInt, .count = 1000 }, 1);
	world_close(&world);
}

Test(suspend, a_non_blocking_communicator_is_polled_and_can_end_while_suspended)
{
	ncclComm_t pair[2];

	open_non_blocking_pair(pair);
	for (int rank = 0; rank < 2; rank++)
		cr_assert_eq(ncclCommSuspend(pair[rank], NCCL_SUSPEND_MEM), ncclInProgress);
	for (int rank = 0; rank < 2; rank++) {
		await_success(pair[rank]);
		cr_assert_eq(is_suspended(pair[rank]), 1);
	}
	OK_OR_WHY(ncclCommDestroy(pair[0]));
	OK_OR_WHY(ncclCommAbort(pair[1]));
}
