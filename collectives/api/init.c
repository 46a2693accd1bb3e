/* NCCL's functions that make communicators: from a unique id, and from a parent. */
#include "collectives/init/init.h"

#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "collectives/api/group.h"
#include "collectives/api/handles.h"
#include "collectives/api/recorded.h"
#include "collectives/comm/error.h"

static_assert(sizeof(struct weft_unique_id) == sizeof(ncclUniqueId),
	      "it travels in an ncclUniqueId");
static_assert(sizeof(ncclConfig_t) == 80 && sizeof(ncclSimInfo_t) == 24, "as in NCCL 2.28");
static_assert(NCCL_CONFIG_UNDEF_INT < 0, "a request takes a negative value for the default");

static bool is_unset_or_within(int value, int min, int max)
{
	return value == NCCL_CONFIG_UNDEF_INT || (value >= min && value <= max);
}

/* How much of an ncclConfig_t that version of NCCL defines. Its size may also count padding. */
static size_t config_bytes_in(unsigned version)
{
	if (version >= NCCL_VERSION(2, 28, 0))
		return sizeof(ncclConfig_t);
	if (version >= NCCL_VERSION(2, 27, 0))
		return offsetof(ncclConfig_t, nChannelsPerNetPeer);
	if (version >= NCCL_VERSION(2, 25, 0))
		return offsetof(ncclConfig_t, commName);
	if (version >= NCCL_VERSION(2, 17, 0))
		return offsetof(ncclConfig_t, trafficClass);
	if (version >= NCCL_VERSION(2, 14, 0))
		return offsetof(ncclConfig_t, cgaClusterSize);
	return offsetof(ncclConfig_t, blocking);
}

static int parse_config(const ncclConfig_t *given, struct weft_comm_request *request)
{
	ncclConfig_t config = NCCL_CONFIG_INITIALIZER;

	if (given->magic != config.magic)
		return weft_refuse(EINVAL, "ncclConfig_t must start as NCCL_CONFIG_INITIALIZER");
	memcpy(&config, given, WEFT_MIN(config_bytes_in(given->version), given->size));
	if (!is_unset_or_within(config.blocking, 0, 1) ||
	    !is_unset_or_within(config.splitShare, 0, 1) ||
	    !is_unset_or_within(config.collnetEnable, 0, 1) ||
	    !is_unset_or_within(config.shrinkShare, 0, 1) ||
	    !is_unset_or_within(config.nvlinkCentricSched, 0, 1))
		return weft_refuse(EINVAL, "a flag in ncclConfig_t is neither 0 nor 1");
	if (!is_unset_or_within(config.cgaClusterSize, 0, INT_MAX) ||
	    !is_unset_or_within(config.CTAPolicy, 0, 2) ||
	    !is_unset_or_within(config.minCTAs, 1, INT_MAX) ||
	    !is_unset_or_within(config.nvlsCTAs, 1, INT_MAX) ||
	    !is_unset_or_within(config.maxCTAs, WEFT_MAX(config.minCTAs, 1), INT_MAX))
		return weft_refuse(EINVAL, "ncclConfig_t needs 1 <= minCTAs <= maxCTAs, nvlsCTAs "
					   ">= 1, cgaClusterSize >= 0 and CTAPolicy 0 to 2");
	*request = (struct weft_comm_request){ .blocking = config.blocking,
					       .max_blocks = config.maxCTAs,
					       .traffic_class = config.trafficClass,
					       .wants_collnet = config.collnetEnable == 1 };
	return 0;
}

/* Give the job a new communicator. A device of -1 is the parent's GPU, or else the current one. */
static int create_comm(struct weft_job *job, int device, const ncclConfig_t *config)
{
	struct weft_comm_request request;
	struct weft_comm *comm;
	int err = config ? parse_config(config, &request) : 0;

	if (!err)
		err = weft_comm_create(job->parent, device, config ? &request : NULL, &comm);
	if (err)
		return err;
	err = weft_handle_open(comm, &job->handle);
	if (err)
		weft_comm_destroy(comm);
	else
		job->comm = comm;
	return err;
}

/* Release what a job that cannot be queued holds, and return the error. */
static ncclResult_t drop_job(struct weft_job *job, int err)
{
	if (job->comm) {
		weft_handle_close(job->comm, 0);
		weft_comm_put(job->comm);
	}
	if (job->parent)
		weft_comm_put(job->parent);
	free(job->ids);
	free(job->excluded);
	return weft_group_fail(err);
}

static ncclResult_t queue_job(struct weft_job *job)
{
	struct weft_job *copy = malloc(sizeof(*copy));

	if (!copy)
		return drop_job(job, weft_fail(ENOMEM, "cannot queue a call"));
	*copy = *job;
	copy->record_offset = weft_api_record_offset();
	return weft_group_add_job(copy);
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
			      int rank, int device, const ncclConfig_t *config)
{
	struct weft_job job = { .run = run_join, .handle_out = comm };
	int err;

	weft_api_open();
	if (!comm || !ids || id_count < 1)
		return weft_group_fail(weft_refuse(
			EINVAL, "a communicator needs a unique id, and a place for its handle"));
	*comm = NULL;
	if (ranks < 1 || ranks > WEFT_MAX_RANKS || rank < 0 || rank >= ranks)
		return weft_group_fail(
			weft_refuse(EINVAL, "there is no rank %d of %d; the most is %d ranks", rank,
				    ranks, WEFT_MAX_RANKS));
	err = create_comm(&job, device, config);
	if (!err)
		err = copy_ids(&job, ids, id_count);
	if (!err)
		err = weft_comm_set_ranks(job.comm, ranks, rank);
	return err ? drop_job(&job, err) : queue_job(&job);
}

static ncclResult_t init_rank_recorded(ncclComm_t *comm, int ranks, const ncclUniqueId *ids,
				       int id_count, int rank, const ncclConfig_t *config)
{
	return WEFT_RECORDED(init_rank(comm, ranks, ids, id_count, rank, -1, config),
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

static int check_init_all(const ncclComm_t *comms, int ranks, const int *devices)
{
	if (!comms || ranks < 1)
		return weft_refuse(EINVAL, "ncclCommInitAll needs places for one or more handles");
	for (int i = 0; devices && i < ranks; i++)
		for (int j = 0; j < i; j++)
			if (devices[i] == devices[j])
				return weft_refuse(EPERM, "device %d is listed twice", devices[i]);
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
		result = init_rank(&comms[rank], ranks, &id, 1, rank,
				   devices ? devices[rank] : rank, NULL);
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
	job->parent = parent;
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
	return weft_comm_split(job->parent, job->color, job->key, job->comm);
}

static ncclResult_t split(ncclComm_t comm, int color, int key, ncclComm_t *child,
			  const ncclConfig_t *config)
{
	struct weft_job job = { .run = run_split, .color = color, .key = key };
	int err = get_parent(&job, comm, child);

	if (!err && color != NCCL_SPLIT_NOCOLOR)
		err = create_comm(&job, -1, config);
	return err ? drop_job(&job, err) : queue_job(&job);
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
	return weft_comm_shrink(job->parent, job->excluded, job->comm);
}

static int mark_excluded(struct weft_job *job, const int *excluded, int count)
{
	const struct weft_comm *parent = job->parent;

	if (!excluded || count < 1)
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
	struct weft_job job = { .run = run_shrink };
	int err = get_parent(&job, comm, child);

	if (!err)
		err = mark_excluded(&job, excluded, count);
	if (!err && (flags & NCCL_SHRINK_ABORT))
		weft_comm_revoke(job.parent);
	if (!err)
		err = create_comm(&job, -1, config);
	return err ? drop_job(&job, err) : queue_job(&job);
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
