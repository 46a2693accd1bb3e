/*
 * A thread's group: the calls or the jobs that it queues between ncclGroupStart and ncclGroupEnd.
 */
#ifndef WEFT_COLLECTIVES_API_GROUP_H
#define WEFT_COLLECTIVES_API_GROUP_H

#include "collectives/api/api.h"
#include "collectives/oob/unique_id.h"

/*
 * A job makes, suspends or resumes a communicator. It waits for other ranks, which may be in the
 * same group, so each job of a group gets a thread.
 */
struct weft_job {
	int (*run)(struct weft_job *job);
	/* The job has a reference to each of these three that is not NULL. */
	struct weft_comm *comm; /* that it makes */
	struct weft_comm
		*subject; /* that it splits, shrinks, suspends or resumes, and keeps busy */
	struct weft_comm *live_parent; /* that it grows or shrinks, and that goes on taking calls */
	unsigned allgather;            /* the number of the grow's on that one */
	const char *verb;              /* what is done to the subject, as in "suspended" */
	ncclComm_t handle;             /* of comm */
	/*
	 * Where the application wants the handle. A job without a subject stores it as soon as the
	 * job is queued, so that another thread can abort with it. Any other stores it once the
	 * child is set up.
	 */
	ncclComm_t *handle_out;
	struct weft_unique_id *ids; /* of an init or a grow; the job frees them */
	int id_count;
	int color, key;        /* of a split */
	bool *excluded;        /* of a shrink; the job frees it */
	int64_t record_offset; /* of its call in the recording */
	int err;
	bool has_thread;
	pthread_t thread;
	struct weft_job *next;
};

/* The communicator that the job's new one comes from, or NULL. */
static inline struct weft_comm *weft_job_parent(const struct weft_job *job)
{
	return job->live_parent ? job->live_parent : job->subject;
}

/* Queue a call, or run it at once if no group is open. This takes over the call's reference. */
ncclResult_t weft_group_add_call(struct weft_call *call);
/* The same for a put, a signal or a wait. */
ncclResult_t weft_group_add_one_sided(struct weft_call *call);
/* Queue a copy of a job, or run it at once if no group is open. This takes over what it holds. */
ncclResult_t weft_group_add_job(struct weft_job *job);
/* Release what a job that cannot be queued holds. Returns as weft_group_fail() does. */
ncclResult_t weft_group_drop_job(struct weft_job *job, int err);
/* Return the error of a call that could not be queued. An open group then fails as a whole. */
ncclResult_t weft_group_fail(int err);

#endif
