/* Asking about a communicator, and ending it. */
#include <unistd.h>

#include "base/clock.h"
#include "collectives/api/api.h"
#include "collectives/gpu/executor.h"

#define ABORT_NS (800 * WEFT_MSEC)

static ncclResult_t tell(ncclComm_t comm, int *out, size_t field)
{
	struct weft_comm *held;
	int err = weft_comm_hold(comm, &held);

	if (err)
		return weft_api_result(err);
	if (out)
		*out = *(const int *)((const char *)held + field);
	weft_comm_let_go(held);
	return weft_api_result(out ? 0 : weft_refuse(EINVAL, "the place for the answer is NULL"));
}

ncclResult_t pncclCommCount(ncclComm_t comm, int *ranks)
{
	return WEFT_RECORDED(tell(comm, ranks, offsetof(struct weft_comm, graph.ranks)),
			     WEFT_RECORD_COUNT, .comm = comm);
}
WEFT_ALIAS(ncclCommCount);

ncclResult_t pncclCommCuDevice(ncclComm_t comm, int *device)
{
	return WEFT_RECORDED(tell(comm, device, offsetof(struct weft_comm, device)),
			     WEFT_RECORD_DEVICE, .comm = comm);
}
WEFT_ALIAS(ncclCommCuDevice);

ncclResult_t pncclCommUserRank(ncclComm_t comm, int *rank)
{
	return WEFT_RECORDED(tell(comm, rank, offsetof(struct weft_comm, rank)),
			     WEFT_RECORD_USER_RANK, .comm = comm);
}
WEFT_ALIAS(ncclCommUserRank);

/* A revoked communicator is in good order: it only takes no more calls. */
ncclResult_t pncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state)
{
	struct weft_comm *held;
	int err = state ? weft_comm_hold(comm, &held) : -EINVAL;

	if (err)
		return weft_api_result(err);
	if (held->gpu && !atomic_load(&held->jobs))
		weft_gpu_settle(held);
	err = atomic_load(&held->jobs) ? -EINPROGRESS : atomic_load(&held->err);
	if (!err)
		weft_comm_audit(held);
	*state = weft_api_result(err == -ECANCELED ? 0 : err);
	weft_comm_let_go(held);
	if (weft_record_is_on())
		weft_api_polled(comm, *state);
	return ncclSuccess;
}
WEFT_ALIAS(ncclCommGetAsyncError);

/* It never waits: a GPU's work is waited for by the destroying that must follow. */
static ncclResult_t finalize(ncclComm_t comm)
{
	struct weft_comm *held;
	int err = comm ? weft_comm_hold(comm, &held) : 0;

	if (!comm || err)
		return weft_api_result(err);
	if (held->finalized || atomic_load(&held->jobs))
		err = weft_refuse(EINVAL,
				  "the communicator is busy, or has been finalized already");
	else
		held->finalized = true;
	weft_comm_let_go(held);
	return weft_api_result(err);
}

ncclResult_t pncclCommFinalize(ncclComm_t comm)
{
	return WEFT_RECORDED(finalize(comm), WEFT_RECORD_FINALIZE, .comm = comm);
}
WEFT_ALIAS(ncclCommFinalize);

static ncclResult_t end(ncclComm_t comm, bool aborting)
{
	struct weft_comm *held;
	int err = comm ? weft_comm_hold(comm, &held) : 0;

	if (!comm || err)
		return weft_api_result(err);
	if (aborting)
		weft_comm_abort(held);
	while (!aborting && atomic_load(&held->jobs))
		usleep(100);
	if (!aborting && held->gpu)
		weft_gpu_drain(held);
	if (!weft_handle_end(held, aborting ? ABORT_NS : 0))
		err = weft_refuse(EINVAL, "the communicator has been destroyed or aborted already");
	weft_comm_let_go(held);
	return weft_api_result(err);
}

ncclResult_t pncclCommDestroy(ncclComm_t comm)
{
	return WEFT_RECORDED(end(comm, false), WEFT_RECORD_DESTROY, .comm = comm);
}
WEFT_ALIAS(ncclCommDestroy);

ncclResult_t pncclCommAbort(ncclComm_t comm)
{
	return WEFT_RECORDED(end(comm, true), WEFT_RECORD_ABORT, .comm = comm);
}
WEFT_ALIAS(ncclCommAbort);

static ncclResult_t stop_calls(ncclComm_t comm, int flags)
{
	struct weft_comm *held;
	int err = comm ? weft_comm_hold(comm, &held) : 0;

	if (!comm || err)
		return weft_api_result(err);
	if (flags != NCCL_REVOKE_DEFAULT)
		err = weft_refuse(EINVAL, "ncclCommRevoke takes no flag but NCCL_REVOKE_DEFAULT");
	else
		weft_comm_revoke(held);
	weft_comm_let_go(held);
	return weft_api_result(err);
}

ncclResult_t pncclCommRevoke(ncclComm_t comm, int flags)
{
	return WEFT_RECORDED(stop_calls(comm, flags), WEFT_RECORD_REVOKE, .comm = comm,
			     .flags = flags);
}
WEFT_ALIAS(ncclCommRevoke);
