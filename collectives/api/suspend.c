/* NCCL's functions that free a communicator's GPU memory for a while, and that count it. */
#include "collectives/api/group.h"
#include "collectives/api/handles.h"
#include "collectives/api/recorded.h"
#include "collectives/exec/exec.h"

static int run_suspend(struct weft_job *job)
{
	int err = weft_exec_suspend(job->subject);

	if (!err)
		atomic_store(&job->subject->api->suspended, true);
	return err;
}

static int run_resume(struct weft_job *job)
{
	int err = weft_exec_resume(job->subject);

	if (!err)
		atomic_store(&job->subject->api->suspended, false);
	return err;
}

/* Give the job its subject, which must be ready. */
static int get_subject(struct weft_job *job, ncclComm_t handle)
{
	struct weft_comm *comm;
	int err = weft_comm_get_idle(handle, &comm);

	if (err)
		return err;
	job->subject = comm;
	return weft_comm_check_ready(comm);
}

/* As in NCCL, flags that name nothing to free leave the communicator as it is. */
static ncclResult_t suspend(ncclComm_t comm, int flags)
{
	struct weft_job job = { .run = run_suspend, .verb = "suspended" };
	int err = get_subject(&job, comm);

	if (!err && !(flags & NCCL_SUSPEND_MEM)) {
		weft_comm_put(job.subject);
		return ncclSuccess;
	}
	if (!err && atomic_load(&job.subject->api->suspended))
		err = weft_refuse(EPERM, "ncclCommSuspend: the communicator is suspended already");
	return err ? weft_group_drop_job(&job, err) : weft_group_add_job(&job);
}

ncclResult_t pncclCommSuspend(ncclComm_t comm, int flags)
{
	return WEFT_RECORDED(suspend(comm, flags), WEFT_RECORD_SUSPEND, .comm = comm,
			     .flags = flags);
}
WEFT_ALIAS(ncclCommSuspend);

static ncclResult_t resume(ncclComm_t comm)
{
	struct weft_job job = { .run = run_resume, .verb = "resumed" };
	int err = get_subject(&job, comm);

	if (!err && !atomic_load(&job.subject->api->suspended))
		err = weft_refuse(EPERM, "ncclCommResume: the communicator is not suspended");
	return err ? weft_group_drop_job(&job, err) : weft_group_add_job(&job);
}

ncclResult_t pncclCommResume(ncclComm_t comm)
{
	return WEFT_RECORDED(resume(comm), WEFT_RECORD_RESUME, .comm = comm);
}
WEFT_ALIAS(ncclCommResume);

static int read_stat(struct weft_comm *comm, ncclCommMemStat_t stat, uint64_t *value)
{
	struct weft_memory_use use = weft_exec_memory_use(comm);

	switch (stat) {
	case ncclStatGpuMemSuspend:
		*value = use.suspendable;
		return 0;
	case ncclStatGpuMemSuspended:
		*value = atomic_load(&comm->api->suspended);
		return 0;
	case ncclStatGpuMemPersist:
		*value = use.persistent;
		return 0;
	case ncclStatGpuMemTotal:
		*value = use.suspendable + use.persistent;
		return 0;
	}
	return weft_refuse(EINVAL, "ncclCommMemStats: %d is no ncclCommMemStat_t", (int)stat);
}

ncclResult_t pncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t stat, uint64_t *value)
{
	struct weft_comm *asked;
	int err = weft_comm_get_idle(comm, &asked);

	if (err)
		return weft_api_result(err);
	err = value ? read_stat(asked, stat, value)
		    : weft_refuse(EINVAL, "the place for the answer is NULL");
	weft_comm_put(asked);
	return weft_api_result(err);
}
WEFT_ALIAS(ncclCommMemStats);
