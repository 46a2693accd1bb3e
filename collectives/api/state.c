/* NCCL's functions that ask about a communicator, and those that end it. */
#include <unistd.h>

#include "base/clock.h"
#include "base/loop.h"
#include "collectives/api/handles.h"
#include "collectives/api/recorded.h"
#include "collectives/comm/error.h"
#include "collectives/exec/exec.h"
#include "collectives/exec/gpu/executor.h"
#include "collectives/init/init.h"
#include "collectives/netplugin/netdev.h"

/* How long ncclCommAbort waits for other threads to leave. The last to leave frees. */
#define ABORT_WAIT_NS (800 * WEFT_MSEC)

enum comm_query {
	QUERY_RANKS,
	QUERY_DEVICE,
	QUERY_RANK,
};

static ncclResult_t answer_query(ncclComm_t handle, enum comm_query query, int *answer)
{
	struct weft_comm *comm;
	int err = weft_comm_get(handle, &comm);

	if (err)
		return weft_api_result(err);
	if (!answer)
		err = weft_refuse(EINVAL, "the place for the answer is NULL");
	else if (query == QUERY_RANKS)
		*answer = comm->graph.ranks;
	else if (query == QUERY_DEVICE)
		*answer = comm->options.device;
	else
		*answer = comm->rank;
	weft_comm_put(comm);
	return weft_api_result(err);
}

ncclResult_t pncclCommCount(ncclComm_t comm, int *ranks)
{
	return WEFT_RECORDED(answer_query(comm, QUERY_RANKS, ranks), WEFT_RECORD_COUNT,
			     .comm = comm);
}
WEFT_ALIAS(ncclCommCount);

ncclResult_t pncclCommCuDevice(ncclComm_t comm, int *device)
{
	return WEFT_RECORDED(answer_query(comm, QUERY_DEVICE, device), WEFT_RECORD_DEVICE,
			     .comm = comm);
}
WEFT_ALIAS(ncclCommCuDevice);

ncclResult_t pncclCommUserRank(ncclComm_t comm, int *rank)
{
	return WEFT_RECORDED(answer_query(comm, QUERY_RANK, rank), WEFT_RECORD_USER_RANK,
			     .comm = comm);
}
WEFT_ALIAS(ncclCommUserRank);

/* Each rank can load and store only its own memory, so it is a team by itself. */
static void write_properties(const struct weft_comm *comm, ncclCommProperties_t *out)
{
	const size_t start = offsetof(ncclCommProperties_t, rank);
	ncclCommProperties_t all;

	memset(&all, 0, sizeof(all)); /* NCCL 2.29.2 has ginType in what is now padding. */
	all.rank = comm->rank;
	all.nRanks = all.nLsaTeams = comm->graph.ranks;
	all.cudaDev = all.nvmlDev = comm->options.device;
	all.commHash = comm->oob.id;
	all.ginMinStride = 1;
	all.hostRmaSupport = comm->options.rma_contexts && comm->options.rma_signals;
	if (out->size > start)
		memcpy((char *)out + start, (char *)&all + start,
		       WEFT_MIN(out->size, sizeof(all)) - start);
}

ncclResult_t pncclCommQueryProperties(ncclComm_t comm, ncclCommProperties_t *properties)
{
	struct weft_comm *asked;
	int err = weft_comm_get_idle(comm, &asked);

	if (err)
		return weft_api_result(err);
	if (!properties)
		err = weft_refuse(EINVAL, "the place for the answer is NULL");
	else if (properties->magic != NCCL_API_MAGIC)
		err = weft_refuse(
			EPERM,
			"ncclCommProperties_t must start as NCCL_COMM_PROPERTIES_INITIALIZER");
	else
		write_properties(asked, properties);
	weft_comm_put(asked);
	return weft_api_result(err);
}
WEFT_ALIAS(ncclCommQueryProperties);

/* A revoked communicator has no asynchronous error. It only takes no more calls. */
static int poll_async_error(struct weft_comm *comm)
{
	int err;

	if (weft_comm_is_busy(comm))
		return -EINPROGRESS;
	if (comm->gpu)
		weft_gpu_wait_for_fault_report(comm);
	err = weft_comm_error(comm);
	if (!err)
		weft_exec_audit(comm);
	else if (err != -ECANCELED) /* The application may now exit with no abort. */
		weft_netdevs_abandon(comm->netdevs);
	return err == -ECANCELED ? 0 : err;
}

ncclResult_t pncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *state)
{
	struct weft_comm *polled;
	int err = state ? weft_comm_get(comm, &polled) : -EINVAL;

	if (err)
		return weft_api_result(err);
	*state = weft_api_result(poll_async_error(polled));
	weft_comm_put(polled);
	if (weft_record_is_on())
		weft_api_record_async_error(comm, *state);
	return ncclSuccess;
}
WEFT_ALIAS(ncclCommGetAsyncError);

/*
 * Call `end` with a reference. As in NCCL, ending a NULL communicator succeeds and does nothing. So
 * does ending one in a forked child, since it is still the parent's.
 */
static ncclResult_t end_comm(ncclComm_t handle, int (*end)(struct weft_comm *comm))
{
	struct weft_comm *comm;
	int err;

	if (!handle)
		return ncclSuccess;
	err = weft_comm_get(handle, &comm);
	if (err)
		return weft_api_result(err);
	err = comm->api->pid == getpid() ? end(comm) : 0;
	weft_comm_put(comm);
	return weft_api_result(err);
}

static void *drain_in_background(void *arg)
{
	struct weft_comm *comm = arg;

	weft_comm_drain(comm);
	comm->api->pending--;
	weft_comm_put(comm);
	return NULL;
}

/* A failure to deliver fails the communicator, where ncclCommGetAsyncError finds it. */
static int finalize_comm(struct weft_comm *comm)
{
	if (weft_comm_is_busy(comm) || weft_comm_state_is_finalized(weft_comm_transition(
					       &comm->lifecycle, WEFT_COMM_FINALIZE, NULL)))
		return weft_refuse(EINVAL,
				   "the communicator is busy, or has been finalized already");
	if (comm->options.blocking || (!comm->gpu && !comm->netdevs))
		return weft_comm_drain(comm);
	weft_comm_get_again(comm);
	comm->api->pending++;
	if (!weft_thread_start("weft-group", drain_in_background, comm))
		return -EINPROGRESS;
	drain_in_background(comm);
	return 0;
}

ncclResult_t pncclCommFinalize(ncclComm_t comm)
{
	return WEFT_RECORDED(end_comm(comm, finalize_comm), WEFT_RECORD_FINALIZE, .comm = comm);
}
WEFT_ALIAS(ncclCommFinalize);

static int close_handle(struct weft_comm *comm, uint64_t timeout_ns)
{
	if (!weft_handle_close(comm, timeout_ns))
		return weft_refuse(EINVAL,
				   "the communicator has been destroyed or aborted already");
	return 0;
}

/* The handle stays valid during the waits, so that another thread can end them by an abort. */
static int destroy_comm(struct weft_comm *comm)
{
	int drain_err, err;

	while (weft_comm_is_busy(comm))
		usleep(100);
	drain_err = weft_comm_drain(comm);
	err = close_handle(comm, 0);
	return err ? err : drain_err;
}

ncclResult_t pncclCommDestroy(ncclComm_t comm)
{
	return WEFT_RECORDED(end_comm(comm, destroy_comm), WEFT_RECORD_DESTROY, .comm = comm);
}
WEFT_ALIAS(ncclCommDestroy);

static int abort_comm(struct weft_comm *comm)
{
	weft_comm_abort(comm);
	return close_handle(comm, ABORT_WAIT_NS);
}

ncclResult_t pncclCommAbort(ncclComm_t comm)
{
	return WEFT_RECORDED(end_comm(comm, abort_comm), WEFT_RECORD_ABORT, .comm = comm);
}
WEFT_ALIAS(ncclCommAbort);

static ncclResult_t revoke_comm(ncclComm_t handle, int flags)
{
	struct weft_comm *comm;
	int err;

	if (!handle)
		return ncclSuccess;
	err = weft_comm_get(handle, &comm);
	if (err)
		return weft_api_result(err);
	if (flags == NCCL_REVOKE_DEFAULT)
		weft_comm_revoke(comm);
	else
		err = weft_refuse(EINVAL, "ncclCommRevoke takes no flag but NCCL_REVOKE_DEFAULT");
	weft_comm_put(comm);
	return weft_api_result(err);
}

ncclResult_t pncclCommRevoke(ncclComm_t comm, int flags)
{
	return WEFT_RECORDED(revoke_comm(comm, flags), WEFT_RECORD_REVOKE, .comm = comm,
			     .flags = flags);
}
WEFT_ALIAS(ncclCommRevoke);
