/*
 * Queueing a thread's calls or jobs, and running them as one batch: on that thread, or for
 * non-blocking communicators in the background, on a weft-group thread.
 */
#include "collectives/api/group.h"

#include <stdlib.h>

#include "base/loop.h"
#include "collectives/api/handles.h"
#include "collectives/api/recorded.h"
#include "collectives/comm/error.h"
#include "collectives/exec/exec.h"

/* A batch has calls or jobs, and never both. */
struct group_batch {
	struct weft_call *calls;
	size_t count, capacity;
	size_t one_sided; /* So many of the first calls are one-sided. They run first. */
	struct weft_job *jobs;
};

static _Thread_local struct {
	int depth;
	int err;       /* of the latest call that could not be queued */
	bool blocking; /* what all communicators of the batch are */
	struct group_batch batch;
} group;

static bool is_empty(const struct group_batch *batch)
{
	return !batch->count && !batch->jobs;
}

/* The communicator that is busy with the job, and that the application polls for its outcome. */
static struct weft_comm *polled_comm(const struct weft_job *job)
{
	return job->subject ? job->subject : job->comm;
}

static void report_job_failure(const struct weft_job *job, bool background)
{
	/*
	 * The application needs a failed handle only to poll it, after an init in the background.
	 */
	bool keeps_handle = background && !job->subject;

	if (job->comm)
		weft_comm_fail(job->comm, job->err, "it could not be set up");
	if (job->subject && background)
		weft_comm_fail(job->subject, job->err, "it could not be %s", job->verb);
	if (job->comm && !keeps_handle)
		weft_handle_close(job->comm, 0);
}

static void report_job_success(const struct weft_job *job)
{
	if (weft_record_is_on() && job->comm)
		weft_api_record_comm_made(job);
	if (job->subject && job->comm)
		__atomic_store_n(job->handle_out, job->handle, __ATOMIC_RELEASE);
}

static void release_job(struct weft_job *job)
{
	if (job->comm)
		weft_comm_put(job->comm);
	if (job->subject)
		weft_comm_put(job->subject);
	if (job->live_parent)
		weft_comm_put(job->live_parent);
	free(job->ids);
	free(job->excluded);
}

static void finish_job(struct weft_job *job, bool background)
{
	if (job->err)
		report_job_failure(job, background);
	else
		report_job_success(job);
	polled_comm(job)->api->pending--;
	release_job(job);
	free(job);
}

/* Only this thread knows the cause of a failure that has not yet stopped the communicator. */
static void *run_job(void *arg)
{
	struct weft_job *job = arg;
	const struct weft_comm *parent = weft_job_parent(job);
	const char *of_parent;

	job->err = job->run(job);
	if (!job->err)
		return NULL;
	of_parent =
		parent && job->err == weft_comm_error(parent) ? weft_comm_error_text(parent) : "";
	if (job->comm)
		weft_comm_fail(job->comm, job->err, "it could not be set up: %s",
			       *of_parent ? of_parent : weft_thread_cause(job->err));
	if (job->err != -ECANCELED)
		weft_mailboxes_flush_errors();
	return NULL;
}

/* The other jobs would wait for ever for one that gets no thread, so all of them fail. */
static void start_job(struct weft_job *job, struct weft_job *all_jobs)
{
	int err = weft_thread_create(&job->thread, "weft-init", run_job, job);

	job->has_thread = !err;
	if (!err)
		return;
	job->err = -err;
	for (struct weft_job *any = all_jobs; any; any = any->next)
		weft_comm_fail(polled_comm(any), -err, "cannot start a thread: %s", strerror(err));
}

/* The jobs may be ranks of one communicator, so all run at once. The first runs on this thread. */
static int run_jobs(struct weft_job *jobs)
{
	int err;

	for (struct weft_job *job = jobs->next; job; job = job->next)
		start_job(job, jobs);
	run_job(jobs);
	err = jobs->err;
	for (struct weft_job *job = jobs->next; job; job = job->next) {
		if (job->has_thread)
			pthread_join(job->thread, NULL);
		if (!err)
			err = job->err;
	}
	return err;
}

static int run_calls(struct weft_call *calls, size_t count)
{
	int err = weft_calls_run_local(calls, &count);

	if (err || !count)
		return err;
	return weft_exec_run(calls, count);
}

static int run_all_calls(const struct group_batch *batch)
{
	size_t first = batch->one_sided;
	int err = first ? weft_exec_run_one_sided(batch->calls, first) : 0;

	return err || first == batch->count ? err
					    : run_calls(batch->calls + first, batch->count - first);
}

/* Each job has its own outcome by now. err is the outcome of the calls. */
static void finish_batch(struct group_batch *batch, int err, bool background)
{
	for (struct weft_job *job = batch->jobs, *next; job; job = next) {
		next = job->next;
		finish_job(job, background);
	}
	for (size_t i = 0; i < batch->count; i++) {
		struct weft_comm *comm = batch->calls[i].comm;

		if (background && err)
			weft_comm_fail(comm, err, "a group of calls failed");
		if (background)
			comm->api->pending--;
		weft_comm_put(comm);
	}
	free(batch->calls);
}

static void cancel_batch(struct group_batch *batch, int err, bool background)
{
	for (struct weft_job *job = batch->jobs; job; job = job->next)
		job->err = err;
	finish_batch(batch, err, background);
}

static int run_batch(struct group_batch *batch, bool background)
{
	int err = batch->jobs ? run_jobs(batch->jobs) : run_all_calls(batch);

	finish_batch(batch, err, background);
	return err;
}

static void *run_in_background(void *batch)
{
	run_batch(batch, true);
	free(batch);
	return NULL;
}

/* Returns -EINPROGRESS once the thread has started. */
static int start_in_background(struct group_batch *batch)
{
	struct group_batch *copy = malloc(sizeof(*copy));
	int err = ENOMEM;

	for (size_t i = 0; i < batch->count; i++)
		batch->calls[i].comm->api->pending++;
	if (copy) {
		*copy = *batch;
		err = weft_thread_start("weft-group", run_in_background, copy);
	}
	if (!err)
		return -EINPROGRESS;
	free(copy);
	err = weft_fail(err, "cannot start a thread for a non-blocking communicator");
	cancel_batch(batch, err, true);
	return err;
}

static float estimate_microseconds(const struct group_batch *batch)
{
	float total = 0;

	for (size_t i = batch->one_sided; i < batch->count; i++)
		total += (float)weft_exec_estimate(&batch->calls[i]);
	return total;
}

/* With sim_info, the batch's time is estimated, and the batch is dropped without being run. */
static ncclResult_t end_group(ncclSimInfo_t *sim_info)
{
	struct group_batch batch = group.batch;
	int err = group.err;

	if (!group.depth) {
		weft_api_open();
		return weft_api_result(weft_refuse(EPERM, "ncclGroupEnd without ncclGroupStart"));
	}
	group.depth--;
	if (group.depth)
		return ncclSuccess;
	group.batch = (struct group_batch){ 0 };
	group.err = 0;
	if (sim_info)
		sim_info->estimatedTime = estimate_microseconds(&batch);
	if (err || sim_info)
		cancel_batch(&batch, err ? err : -ECANCELED, false);
	else if (group.blocking || is_empty(&batch))
		err = run_batch(&batch, false);
	else
		err = start_in_background(&batch);
	return weft_api_result(err);
}

/* Treat what has just been queued, outside of any group, as a group of its own. */
static ncclResult_t run_as_own_group(void)
{
	group.depth = 1;
	return end_group(NULL);
}

ncclResult_t weft_group_fail(int err)
{
	if (group.depth)
		group.err = err;
	return weft_api_result(err);
}

/* Check that the batch can take a job or a call of the communicator, and note its mode. */
static int admit(const struct weft_comm *comm, bool is_job)
{
	bool has_other_kind = is_job ? group.batch.count > 0 : group.batch.jobs != NULL;

	if (has_other_kind)
		return weft_refuse(EINVAL, "a group cannot both communicate and make, suspend or "
					   "resume communicators");
	if (!is_empty(&group.batch) && comm->options.blocking != group.blocking)
		return weft_refuse(EINVAL,
				   "a group cannot mix blocking and non-blocking communicators");
	group.blocking = comm->options.blocking;
	return 0;
}

static int append_call(struct group_batch *batch, const struct weft_call *call, bool is_one_sided)
{
	size_t at = is_one_sided ? batch->one_sided : batch->count;

	if (batch->count && call->comm->graph.on_gpu != batch->calls[0].comm->graph.on_gpu)
		return weft_refuse(EINVAL,
				   "a group cannot mix communicators on GPUs and on host memory");
	if (batch->count == batch->capacity) {
		size_t capacity = 2 * batch->capacity + 8;
		struct weft_call *calls = reallocarray(batch->calls, capacity, sizeof(*calls));

		if (!calls)
			return weft_fail(ENOMEM, "cannot queue a call");
		batch->calls = calls;
		batch->capacity = capacity;
	}
	if (at < batch->count)
		memmove(batch->calls + at + 1, batch->calls + at,
			(batch->count - at) * sizeof(*call));
	batch->calls[at] = *call;
	batch->count++;
	batch->one_sided += is_one_sided;
	return 0;
}

static inline ncclResult_t add_call(struct weft_call *call, bool is_one_sided)
{
	struct weft_comm *comm = call->comm;
	int err;

	if (comm->options.blocking && !group.depth) {
		err = is_one_sided ? weft_exec_run_one_sided(call, 1) : run_calls(call, 1);
		weft_comm_put(comm);
		return weft_api_result(err);
	}
	err = admit(comm, false);
	if (!err)
		err = append_call(&group.batch, call, is_one_sided);
	if (err) {
		weft_comm_put(comm);
		return weft_group_fail(err);
	}
	return group.depth ? ncclSuccess : run_as_own_group();
}

ncclResult_t weft_group_add_call(struct weft_call *call)
{
	return add_call(call, false);
}

ncclResult_t weft_group_add_one_sided(struct weft_call *call)
{
	return add_call(call, true);
}

/* The communicator is busy before any other thread can have its handle. */
static ncclResult_t queue_job(struct weft_job *job)
{
	int err = admit(polled_comm(job), true);

	polled_comm(job)->api->pending++;
	if (!job->subject)
		__atomic_store_n(job->handle_out, job->handle, __ATOMIC_RELEASE);
	if (err) {
		job->err = err;
		finish_job(job, false);
		return weft_group_fail(err);
	}
	job->next = group.batch.jobs;
	group.batch.jobs = job;
	return group.depth ? ncclSuccess : run_as_own_group();
}

ncclResult_t weft_group_add_job(struct weft_job *job)
{
	struct weft_job *copy = malloc(sizeof(*copy));

	if (!copy)
		return weft_group_drop_job(job, weft_fail(ENOMEM, "cannot queue a call"));
	*copy = *job;
	copy->record_offset = weft_api_record_offset();
	return queue_job(copy);
}

ncclResult_t weft_group_drop_job(struct weft_job *job, int err)
{
	if (job->comm)
		weft_handle_close(job->comm, 0);
	release_job(job);
	return weft_group_fail(err);
}

static ncclResult_t start_group(void)
{
	group.depth++;
	return ncclSuccess;
}

ncclResult_t pncclGroupStart(void)
{
	return WEFT_RECORDED(start_group(), WEFT_RECORD_GROUP_START);
}
WEFT_ALIAS(ncclGroupStart);

ncclResult_t pncclGroupEnd(void)
{
	return WEFT_RECORDED(end_group(NULL), WEFT_RECORD_GROUP_END);
}
WEFT_ALIAS(ncclGroupEnd);

static ncclResult_t simulate_group(ncclSimInfo_t *info)
{
	ncclSimInfo_t fresh = NCCL_SIM_INFO_INITIALIZER;

	if (info && (info->magic != fresh.magic || info->size < sizeof(fresh))) {
		weft_api_open();
		weft_group_fail(weft_refuse(
			EINVAL, "ncclSimInfo_t must start as NCCL_SIM_INFO_INITIALIZER"));
		info = NULL;
	}
	return end_group(info ? info : &fresh);
}

ncclResult_t pncclGroupSimulateEnd(ncclSimInfo_t *info)
{
	return WEFT_RECORDED(simulate_group(info), WEFT_RECORD_GROUP_SIMULATE);
}
WEFT_ALIAS(ncclGroupSimulateEnd);
