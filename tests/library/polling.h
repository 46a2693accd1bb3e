/* Waiting for a non-blocking communicator. */
#ifndef WEFT_TESTS_LIBRARY_POLLING_H
#define WEFT_TESTS_LIBRARY_POLLING_H

#include "tests/library/world.h"

static inline void await_success(ncclComm_t comm)
{
	ncclResult_t state = ncclInProgress;

	UNTIL(state != ncclInProgress)
		OK_OR_WHY(ncclCommGetAsyncError(comm, &state));
	OK_OR_WHY(state);
}

/* Make two non-blocking ranks, and wait until they are ready. */
static inline void open_non_blocking_pair(ncclComm_t comms[2])
{
	ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
	ncclUniqueId id;

	config.blocking = 0;
	OK_OR_WHY(ncclGetUniqueId(&id));
	for (int rank = 0; rank < 2; rank++)
		MUST(ncclCommInitRankConfig(&comms[rank], 2, id, rank, &config) == ncclInProgress);
	for (int rank = 0; rank < 2; rank++)
		await_success(comms[rank]);
}

#endif
