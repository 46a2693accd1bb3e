/*
 * A thread's group: the calls or the jobs that it queues between ncclGroupStart and ncclGroupEnd.
 */
#ifndef WEFT_COLLECTIVES_API_GROUP_H
#define WEFT_COLLECTIVES_API_GROUP_H

#include "collectives/api/api.h"
#include "collectives/oob/unique_id.h"

/*
 * A job is an init, a split or a shrink. It waits for other ranks, which may be in the same group,
 * so each job of a group gets a thread.
 */
struct weft_job {
	int (*run)(struct weft_job *job);
	struct weft_comm *parent, *comm; /* The job has a reference to each. Either may be NULL. */
	ncclComm_t handle;               /* of comm */
	/*
	 * Where the application wants the handle. An init stores it as soon as the job is queued,
	 * so that another thread can abort with it. A child's is stored once the child is set up.
	 */
	ncclComm_t *handle_out;
	struct weft_unique_id *ids; /* of an init; the job frees them */
	int id_count;
	int color, key;        /* of a split */
	bool *excluded;        /* of a shrink; the job frees it */
	int64_t record_offset; /* of its call in the recording */
	int err;
	bool has_thread;
	pthread_t thread;
	struct weft_job *next;
};

/* Queue a call, or run it at once if no group is open. This takes over the call's reference. */
ncclResult_t weft_group_add_call(struct weft_call *call);
/* Queue a job from malloc(), or run it at once if no group is open. This takes over the job. */
ncclResult_t weft_group_add_job(struct weft_job *job);
/* Return the error of a call that could not be queued. An open group then fails as a whole. */
ncclResult_t weft_group_fail(int err);

#endif
