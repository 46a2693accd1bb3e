/* NCCL's functions that make communicators: from a unique id, and from a parent. */
#include "collectives/init/init.h"

#include <stdlib.h>
#include <unistd.h>

#include "collectives/api/config.h"
#include "collectives/api/group.h"
#include "collectives/api/handles.h"
#include "collectives/api/recorded.h"
#include "collectives/comm/error.h"

static_assert(sizeof(struct weft_unique_id) == sizeof(ncclUniqueId),
	      "it travels in an ncclUniqueId");

/* The parent's GPU, or else the current one. */
static const struct weft_device_choice default_device = { .number = -1 };

/* Give the job a new communicator. */
static int create_comm(struct weft_job *job, struct weft_device_choice device,
		       const ncclConfig_t *config)
{
	const struct weft_comm *parent = weft_job_parent(job);
	struct weft_comm_request request;
	struct weft_comm *comm;
	int err = config ? weft_comm_config_parse(config, &request) : 0;

	if (!err)
		err = weft_comm_create(parent, device, config ? &request : NULL, &comm);
	if (err)
		return err;
	err = weft_handle_open(comm, &job->handle);
	if (err)
		weft_comm_destroy(comm);
	else
		job->comm = comm;
	return err;
}

static ncclResult_t get_unique_id(ncclUniqueId *out)
{
	struct weft_config config;
	struct weft_unique_id id;
	int err;

	weft_api_open();
	weft_config_read(&config, environ);
	if (!out)
		return weft_api_result(weft_refuse(EINVAL, "ncclGetUniqueId: id is NULL"));
	err = weft_unique_id_create(&config, &id);
	if (err)
		return weft_api_result(err);
	memcpy(out, &id, sizeof(id));
	return ncclSuccess;
}

ncclResult_t pncclGetUniqueId(ncclUniqueId *id)
{
	return WEFT_RECORDED(get_unique_id(id), WEFT_RECORD_UNIQUE_ID);
}
WEFT_ALIAS(ncclGetUniqueId);

static int check_rank(int ranks, int rank)
{
	if (ranks < 1 || ranks > WEFT_MAX_RANKS || rank < 0 || rank >= ranks)
		return weft_refuse(EINVAL, "there is no rank %d of %d; the most is %d ranks", rank,
				   ranks, WEFT_MAX_RANKS);
	return 0;
}

static int run_join(struct weft_job *job)
{
	return weft_comm_join(job->comm, job->ids, job->id_count);
}

/* If NCCL_COMM_ID is set, the one id comes from there, and those that were given are ignored. */
static int copy_ids(struct weft_job *job, const ncclUniqueId *ids, int id_count)
{
	const struct weft_config *config = &job->comm->options.config;
	int err = 0;

	job->id_count = *config->comm_id ? 1 : id_count;
	job->ids = calloc((size_t)job->id_count, sizeof(*job->ids));
	if (!job->ids)
		return weft_fail(ENOMEM, "cannot copy %d unique ids", id_count);
	if (*config->comm_id)
		return weft_unique_id_create(config, job->ids);
	memcpy(job->ids, ids, (size_t)id_count * sizeof(*ids));
	for (int i = 0; i < id_count && !err; i++)
		err = weft_unique_id_check(&job->ids[i]);
	return err;
}

static ncclResult_t init_rank(ncclComm_t *comm, int ranks, const ncclUniqueId *ids, int id_count,
			      int rank, struct weft_device_choice device,
			      const ncclConfig_t *config)
{
	struct weft_job job = { .run = run_join, .handle_out = comm };
	int err;

	weft_api_open();
	if (!comm || !ids || id_count < 1)
		return weft_group_fail(weft_refuse(
			EINVAL, "a communicator needs a unique id, and a place for its handle"));
	*comm = NULL;
	err = check_rank(ranks, rank);
	if (!err)
		err = create_comm(&job, device, config);
	if (!err)
		err = copy_ids(&job, ids, id_count);
	if (!err)
		err = weft_comm_set_ranks(job.comm, ranks, rank);
	return err ? weft_group_drop_job(&job, err) : weft_group_add_job(&job);
}

static ncclResult_t init_rank_recorded(ncclComm_t *comm, int ranks, const ncclUniqueId *ids,
				       int id_count, int rank, const ncclConfig_t *config)
{
	return WEFT_RECORDED(init_rank(comm, ranks, ids, id_count, rank, default_device, config),
			     WEFT_RECORD_INIT_RANK, .rank = rank, .ranks = ranks);
}

ncclResult_t pncclCommInitRank(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank)
{
	return init_rank_recorded(comm, ranks, &id, 1, rank, NULL);
}
WEFT_ALIAS(ncclCommInitRank);

ncclResult_t pncclCommInitRankConfig(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank,
				     ncclConfig_t *config)
{
	return init_rank_recorded(comm, ranks, &id, 1, rank, config);
}
WEFT_ALIAS(ncclCommInitRankConfig);

ncclResult_t pncclCommInitRankScalable(ncclComm_t *comm, int ranks, int rank, int id_count,
				       ncclUniqueId *ids, ncclConfig_t *config)
{
	return init_rank_recorded(comm, ranks, ids, id_count, rank, config);
}
WEFT_ALIAS(ncclCommInitRankScalable);

ncclResult_t pweftCommInitRank(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank, int device)
{
	struct weft_device_choice choice = { .number = device, .is_firm = true };

	return WEFT_RECORDED(init_rank(comm, ranks, &id, 1, rank, choice, NULL),
			     WEFT_RECORD_INIT_RANK, .rank = rank, .ranks = ranks);
}
WEFT_ALIAS(weftCommInitRank);

static int check_init_all(const ncclComm_t *comms, int ranks, const int *devices)
{
	struct weft_config config;

	if (!comms || ranks < 1)
		return weft_refuse(EINVAL, "ncclCommInitAll needs places for one or more handles");
	weft_config_read(&config, environ);
	for (int i = 0; devices && !config.multi_rank_gpu && i < ranks; i++)
		for (int j = 0; j < i; j++)
			if (devices[i] == devices[j])
				return weft_refuse(EPERM,
						   "device %d is listed twice; "
						   "NCCL_MULTI_RANK_GPU_ENABLE=1 allows that",
						   devices[i]);
	return 0;
}

static ncclResult_t init_all(ncclComm_t *comms, int ranks, const int *devices)
{
	ncclUniqueId id;
	ncclResult_t result = pncclGetUniqueId(&id), group_result;

	if (!result)
		result = weft_api_result(check_init_all(comms, ranks, devices));
	if (result)
		return result;
	pncclGroupStart();
	for (int rank = 0; !result && rank < ranks; rank++)
		result = init_rank(
			&comms[rank], ranks, &id, 1, rank,
			(struct weft_device_choice){ .number = devices ? devices[rank] : rank },
			NULL);
	group_result = pncclGroupEnd();
	return result ? result : group_result;
}

ncclResult_t pncclCommInitAll(ncclComm_t *comms, int ranks, const int *devices)
{
	return WEFT_RECORDED(init_all(comms, ranks, devices), WEFT_RECORD_INIT_ALL, .ranks = ranks);
}
WEFT_ALIAS(ncclCommInitAll);

/* Give the job its parent, which may have failed or been revoked. */
static int get_parent(struct weft_job *job, ncclComm_t handle, ncclComm_t *child)
{
	struct weft_comm *parent;
	int err = weft_comm_get(handle, &parent);

	if (err)
		return err;
	job->subject = parent;
	if (!child)
		return weft_refuse(EINVAL, "a new communicator needs a place for its handle");
	*child = NULL;
	job->handle_out = child;
	if (!weft_comm_state_can_be_parent(weft_comm_get_state(parent)))
		return weft_refuse(EINVAL, "the communicator has not been set up");
	return 0;
}

static int run_split(struct weft_job *job)
{
	return weft_comm_split(job->subject, job->color, job->key, job->comm);
}

static ncclResult_t split(ncclComm_t comm, int color, int key, ncclComm_t *child,
			  const ncclConfig_t *config)
{
	struct weft_job job = { .run = run_split, .verb = "split", .color = color, .key = key };
	int err = get_parent(&job, comm, child);

	if (!err && color != NCCL_SPLIT_NOCOLOR)
		err = create_comm(&job, default_device, config);
	return err ? weft_group_drop_job(&job, err) : weft_group_add_job(&job);
}

ncclResult_t pncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *child,
			    ncclConfig_t *config)
{
	return WEFT_RECORDED(split(comm, color, key, child, config), WEFT_RECORD_SPLIT,
			     .comm = comm, .color = color, .key = key);
}
WEFT_ALIAS(ncclCommSplit);

static int run_shrink(struct weft_job *job)
{
	return weft_comm_shrink(weft_job_parent(job), job->excluded, job->comm);
}

static int mark_excluded(struct weft_job *job, const int *excluded, int count)
{
	const struct weft_comm *parent = weft_job_parent(job);
	bool may_exclude_none = job->live_parent != NULL; /* WEFT_SHRINK_CONCURRENT */

	if (count ? count < 0 || !excluded : !may_exclude_none)
		return weft_refuse(EINVAL, "ncclCommShrink needs at least one rank to exclude");
	job->excluded = calloc((size_t)parent->graph.ranks, sizeof(bool));
	if (!job->excluded)
		return weft_fail(ENOMEM, "cannot shrink a communicator");
	for (int i = 0; i < count; i++) {
		if (excluded[i] < 0 || excluded[i] >= parent->graph.ranks ||
		    excluded[i] == parent->rank)
			return weft_refuse(EINVAL, "rank %d of %d cannot exclude rank %d",
					   parent->rank, parent->graph.ranks, excluded[i]);
		job->excluded[excluded[i]] = true;
	}
	return 0;
}

static ncclResult_t shrink(ncclComm_t comm, const int *excluded, int count, ncclComm_t *child,
			   const ncclConfig_t *config, int flags)
{
	struct weft_job job = { .run = run_shrink, .verb = "shrunk" };
	int err = get_parent(&job, comm, child);

	if (flags & WEFT_SHRINK_CONCURRENT) {
		job.live_parent = job.subject;
		job.subject = NULL;
	}
	if (!err)
		err = mark_excluded(&job, excluded, count);
	if (!err && (flags & NCCL_SHRINK_ABORT))
		weft_comm_revoke(weft_job_parent(&job));
	if (!err)
		err = create_comm(&job, default_device, config);
	return err ? weft_group_drop_job(&job, err) : weft_group_add_job(&job);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): NCCL's signature */
ncclResult_t pncclCommShrink(ncclComm_t comm, int *excluded, int count, ncclComm_t *child,
			     ncclConfig_t *config, int flags)
{
	return WEFT_RECORDED(shrink(comm, excluded, count, child, config, flags),
			     WEFT_RECORD_SHRINK, .comm = comm, .flags = flags, .items = count,
			     .lists = { excluded });
}
WEFT_ALIAS(ncclCommShrink);

static int make_grow_id(ncclComm_t handle, ncclUniqueId *out)
{
	struct weft_unique_id id;
	struct weft_comm *comm;
	int err = weft_comm_get_idle(handle, &comm);

	if (err)
		return err;
	if (out)
		err = weft_unique_id_open(&comm->options.config, &id);
	else
		err = weft_refuse(EINVAL, "ncclCommGetUniqueId: id is NULL");
	if (!err) {
		memcpy(out, &id, sizeof(id));
		pthread_mutex_lock(&comm->api->lock);
		comm->api->grow_id = id;
		pthread_mutex_unlock(&comm->api->lock);
	}
	weft_comm_put(comm);
	return err;
}

ncclResult_t pncclCommGetUniqueId(ncclComm_t comm, ncclUniqueId *id)
{
	return WEFT_RECORDED(weft_api_result(make_grow_id(comm, id)), WEFT_RECORD_GROW_ID,
			     .comm = comm);
}
WEFT_ALIAS(ncclCommGetUniqueId);

/* As in NCCL, the member that has made the id need not pass it. */
static int run_grow(struct weft_job *job)
{
	struct weft_unique_id made = { 0 };

	if (job->live_parent) {
		struct weft_comm_api *api = job->live_parent->api;

		pthread_mutex_lock(&api->lock);
		made = api->grow_id;
		api->grow_id = (struct weft_unique_id){ 0 };
		pthread_mutex_unlock(&api->lock);
	}
	return weft_comm_grow(job->live_parent, job->allgather, job->ids, &made, job->comm);
}

/* Give the job the communicator that it grows. A member keeps its rank. */
static int get_smaller(struct weft_job *job, ncclComm_t handle, int ranks, int *rank)
{
	struct weft_comm *smaller;
	int err = weft_comm_get_idle(handle, &smaller);

	if (err)
		return err;
	job->live_parent = smaller;
	if (!weft_comm_state_can_be_parent(weft_comm_get_state(smaller)))
		return weft_refuse(EINVAL, "the communicator has not been set up");
	if (*rank != -1)
		return weft_refuse(
			EINVAL, "ncclCommGrow: a member keeps its rank, and must pass -1, not %d",
			*rank);
	if (ranks <= smaller->graph.ranks)
		return weft_refuse(EINVAL,
				   "ncclCommGrow: %d ranks cannot grow to %d; pass the new total",
				   smaller->graph.ranks, ranks);
	*rank = smaller->rank;
	return 0;
}

/* NCCL's members read an id only where they need one, so theirs may be anything. */
static int copy_grow_id(struct weft_job *job, const ncclUniqueId *id)
{
	job->ids = calloc(1, sizeof(*job->ids));
	if (!job->ids)
		return weft_fail(ENOMEM, "cannot copy a unique id");
	if (id)
		memcpy(job->ids, id, sizeof(*id));
	if (!job->live_parent && !weft_unique_id_is_valid(job->ids))
		return weft_refuse(EINVAL, "ncclCommGrow: a new rank must pass the 128 bytes from "
					   "a member's ncclCommGetUniqueId");
	return 0;
}

static ncclResult_t grow(ncclComm_t comm, int ranks, const ncclUniqueId *id, int rank,
			 ncclComm_t *grown, const ncclConfig_t *config)
{
	struct weft_job job = { .run = run_grow, .handle_out = grown };
	int err;

	weft_api_open();
	if (!grown)
		return weft_group_fail(
			weft_refuse(EINVAL, "a new communicator needs a place for its handle"));
	*grown = NULL;
	err = comm ? get_smaller(&job, comm, ranks, &rank) : 0;
	if (!err)
		err = check_rank(ranks, rank);
	if (!err)
		err = copy_grow_id(&job, id);
	if (!err)
		err = create_comm(&job, default_device, config);
	if (!err)
		err = weft_comm_set_ranks(job.comm, ranks, rank);
	if (!err && job.live_parent)
		job.allgather = weft_comm_number_allgather(job.live_parent);
	return err ? weft_group_drop_job(&job, err) : weft_group_add_job(&job);
}

ncclResult_t pncclCommGrow(ncclComm_t comm, int ranks, const ncclUniqueId *id, int rank,
			   ncclComm_t *grown, ncclConfig_t *config)
{
	return WEFT_RECORDED(grow(comm, ranks, id, rank, grown, config), WEFT_RECORD_GROW,
			     .comm = comm, .rank = rank, .ranks = ranks);
}
WEFT_ALIAS(ncclCommGrow);
