/* Making communicators: from a unique id, and from each other. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "collectives/api/api.h"
#include "collectives/gpu/executor.h"

static_assert(sizeof(struct weft_id) <= sizeof(ncclUniqueId), "it travels in one");
static_assert(sizeof(ncclConfig_t) == 80 && sizeof(ncclSimInfo_t) == 24, "as in NCCL 2.28");

static bool is_within(int value, int least, int most)
{
	return value == NCCL_CONFIG_UNDEF_INT || (value >= least && value <= most);
}

/* An old struct may have padding where later fields are, so its version counts as well as its size.
 */
static int apply(struct weft_comm *comm, const ncclConfig_t *given)
{
	ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
	size_t known;

	if (given->magic != config.magic)
		return weft_refuse(EINVAL, "ncclConfig_t must start as NCCL_CONFIG_INITIALIZER");
	known = given->version >= NCCL_VERSION(2, 28, 0) ? sizeof(config)
		: given->version >= NCCL_VERSION(2, 27, 0)
			? offsetof(ncclConfig_t, nChannelsPerNetPeer)
		: given->version >= NCCL_VERSION(2, 25, 0) ? offsetof(ncclConfig_t, commName)
		: given->version >= NCCL_VERSION(2, 17, 0) ? offsetof(ncclConfig_t, trafficClass)
		: given->version >= NCCL_VERSION(2, 14, 0) ? offsetof(ncclConfig_t, cgaClusterSize)
							   : offsetof(ncclConfig_t, blocking);
	memcpy(&config, given, WEFT_MIN(known, given->size));
	if (!is_within(config.blocking, 0, 1) || !is_within(config.splitShare, 0, 1) ||
	    !is_within(config.collnetEnable, 0, 1) || !is_within(config.shrinkShare, 0, 1) ||
	    !is_within(config.nvlinkCentricSched, 0, 1))
		return weft_refuse(EINVAL, "a flag in ncclConfig_t is neither 0 nor 1");
	if (!is_within(config.cgaClusterSize, 0, INT_MAX) || !is_within(config.CTAPolicy, 0, 2) ||
	    !is_within(config.minCTAs, 1, INT_MAX) || !is_within(config.nvlsCTAs, 1, INT_MAX) ||
	    !is_within(config.maxCTAs, WEFT_MAX(config.minCTAs, 1), INT_MAX))
		return weft_refuse(EINVAL, "ncclConfig_t needs 1 <= minCTAs <= maxCTAs, nvlsCTAs "
					   ">= 1, cgaClusterSize >= 0 and CTAPolicy 0 to 2");
	if (config.blocking != NCCL_CONFIG_UNDEF_INT)
		comm->blocking = config.blocking;
	if (config.maxCTAs != NCCL_CONFIG_UNDEF_INT)
		comm->most_blocks = config.maxCTAs;
	comm->wants_collnet = config.collnetEnable == 1;
	if (config.trafficClass >= 0)
		comm->traffic_class = config.trafficClass;
	return 0;
}

/* A job with a new communicator, which is held. A device of -1 is the parent's, or the current one.
 */
static int prepare(const struct weft_comm *parent, int device, const ncclConfig_t *config,
		   struct weft_job *job)
{
	const struct weft_gpu_runtime *runtime = parent ? weft_gpu_runtime(parent) : NULL;
	struct weft_comm *comm;
	int err = weft_comm_create(&comm);

	if (err)
		return err;
	if (parent) {
		comm->config = parent->config;
		comm->device = parent->device;
		comm->blocking = config || parent->blocking;
		comm->traffic_class = config ? -1 : parent->traffic_class;
		comm->most_blocks = config ? 0 : parent->most_blocks;
		comm->wants_collnet = parent->wants_collnet;
	} else {
		err = weft_gpu_find(&comm->config, &runtime, &comm->device);
		comm->device = device < 0 ? comm->device : device;
	}
	if (!err && config)
		err = apply(comm, config);
	if (comm->config.comm_blocking >= 0)
		comm->blocking = comm->config.comm_blocking;
	if (comm->config.collnet_enable >= 0)
		comm->wants_collnet = comm->config.collnet_enable;
	if (comm->config.max_ctas)
		comm->most_blocks = comm->config.max_ctas;
	if (!err && runtime)
		err = weft_gpu_open(comm, runtime);
	if (!err)
		err = weft_handle_make(comm, &job->handle);
	if (err)
		weft_comm_destroy(comm);
	else
		job->comm = comm;
	return err;
}

/* Takes over what the job holds. */
static ncclResult_t submit(struct weft_job *job, int err)
{
	struct weft_job *copy = err ? NULL : malloc(sizeof(*copy));

	job->recorded = weft_api_entered();
	if (copy)
		return weft_group_add_job(memcpy(copy, job, sizeof(*job)));
	if (job->comm) {
		weft_handle_end(job->comm, 0);
		weft_comm_let_go(job->comm);
	}
	if (job->parent)
		weft_comm_let_go(job->parent);
	free(job->excluded);
	return weft_group_refuse(err ? err : weft_fail(ENOMEM, "cannot queue a call"));
}

static ncclResult_t make_id(ncclUniqueId *id)
{
	struct weft_config config;
	struct weft_id made;
	int err;

	weft_api_open();
	weft_config_read(&config, environ);
	err = id ? weft_id_make(&config, &made)
		 : weft_refuse(EINVAL, "ncclGetUniqueId: id is NULL");
	if (!err)
		memcpy(memset(id, 0, sizeof(*id)), &made, offsetof(struct weft_id, fixed));
	return weft_api_result(err);
}

ncclResult_t pncclGetUniqueId(ncclUniqueId *id)
{
	return WEFT_RECORDED(make_id(id), WEFT_RECORD_UNIQUE_ID);
}
WEFT_ALIAS(ncclGetUniqueId);

static int join(struct weft_job *job)
{
	return weft_comm_join(job->comm, &job->id);
}

/* The handle is stored at once, so that another thread can abort with it. */
static ncclResult_t init_rank(ncclComm_t *comm, int ranks, const ncclUniqueId *id, int rank,
			      int device, const ncclConfig_t *config)
{
	struct weft_job job = { .run = join };
	int err;

	weft_api_open();
	if (!comm || !id)
		return weft_group_refuse(weft_refuse(
			EINVAL, "a communicator needs a unique id, and a place for its handle"));
	*comm = NULL;
	if (ranks < 1 || ranks > WEFT_MAX_RANKS || rank < 0 || rank >= ranks)
		return weft_group_refuse(
			weft_refuse(EINVAL, "there is no rank %d of %d; the most is %d ranks", rank,
				    ranks, WEFT_MAX_RANKS));
	err = prepare(NULL, device, config, &job);
	if (!err)
		err = weft_id_parse(&job.comm->config, id, rank, &job.id);
	if (!err)
		err = weft_comm_size(job.comm, ranks, rank);
	if (!err)
		__atomic_store_n(comm, job.handle, __ATOMIC_RELEASE);
	return submit(&job, err);
}

static ncclResult_t init_one(ncclComm_t *comm, int ranks, const ncclUniqueId *id, int rank,
			     const ncclConfig_t *config)
{
	return WEFT_RECORDED(init_rank(comm, ranks, id, rank, -1, config), WEFT_RECORD_INIT_RANK,
			     .rank = rank, .ranks = ranks);
}

ncclResult_t pncclCommInitRank(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank)
{
	return init_one(comm, ranks, &id, rank, NULL);
}
WEFT_ALIAS(ncclCommInitRank);

ncclResult_t pncclCommInitRankConfig(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank,
				     ncclConfig_t *config)
{
	return init_one(comm, ranks, &id, rank, config);
}
WEFT_ALIAS(ncclCommInitRankConfig);

/* A root has one short letter from each rank and sends one back, so the first serves them all. */
ncclResult_t pncclCommInitRankScalable(ncclComm_t *comm, int ranks, int rank, int id_count,
				       ncclUniqueId *ids, ncclConfig_t *config)
{
	return init_one(comm, ranks, id_count > 0 ? ids : NULL, rank, config);
}
WEFT_ALIAS(ncclCommInitRankScalable);

static ncclResult_t init_all(ncclComm_t *comms, int ranks, const int *devices)
{
	ncclUniqueId id;
	ncclResult_t result = pncclGetUniqueId(&id), ended;

	if (!result && (!comms || ranks < 1))
		result = weft_api_result(weft_refuse(
			EINVAL, "ncclCommInitAll needs places for one or more handles"));
	for (int i = 0; !result && devices && i < ranks; i++)
		for (int j = 0; !result && j < i; j++)
			if (devices[i] == devices[j])
				result = weft_api_result(weft_refuse(
					EPERM, "device %d is listed twice", devices[i]));
	pncclGroupStart();
	for (int rank = 0; !result && rank < ranks; rank++)
		result = init_rank(&comms[rank], ranks, &id, rank, devices ? devices[rank] : rank,
				   NULL);
	ended = pncclGroupEnd();
	return result ? result : ended;
}

ncclResult_t pncclCommInitAll(ncclComm_t *comms, int ranks, const int *devices)
{
	return WEFT_RECORDED(init_all(comms, ranks, devices), WEFT_RECORD_INIT_ALL, .ranks = ranks);
}
WEFT_ALIAS(ncclCommInitAll);

/* A failed or revoked communicator can still be divided, since that needs only its list of ranks.
 */
static int hold_parent(ncclComm_t comm, ncclComm_t *child, struct weft_job *job)
{
	int err = weft_comm_hold(comm, &job->parent);

	if (err) {
		job->parent = NULL;
		return err;
	}
	if (!child)
		return weft_refuse(EINVAL, "a new communicator needs a place for its handle");
	*child = NULL;
	job->out = child;
	return job->parent->graph.hosts
		       ? 0
		       : weft_refuse(EINVAL, "the communicator has not been set up");
}

static int split(struct weft_job *job)
{
	return weft_comm_split(job->parent, job->color, job->key, job->comm);
}

static ncclResult_t submit_split(ncclComm_t comm, int color, int key, ncclComm_t *child,
				 const ncclConfig_t *config)
{
	struct weft_job job = { .run = split, .color = color, .key = key };
	int err = hold_parent(comm, child, &job);

	if (!err && color != NCCL_SPLIT_NOCOLOR)
		err = prepare(job.parent, -1, config, &job);
	return submit(&job, err);
}

ncclResult_t pncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *child,
			    ncclConfig_t *config)
{
	return WEFT_RECORDED(submit_split(comm, color, key, child, config), WEFT_RECORD_SPLIT,
			     .comm = comm, .color = color, .key = key);
}
WEFT_ALIAS(ncclCommSplit);

static int shrink(struct weft_job *job)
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

static ncclResult_t submit_shrink(ncclComm_t comm, const int *excluded, int count,
				  ncclComm_t *child, const ncclConfig_t *config, int flags)
{
	struct weft_job job = { .run = shrink };
	int err = hold_parent(comm, child, &job);

	if (!err)
		err = mark_excluded(&job, excluded, count);
	if (!err && flags & NCCL_SHRINK_ABORT)
		weft_comm_revoke(job.parent);
	if (!err)
		err = prepare(job.parent, -1, config, &job);
	return submit(&job, err);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): NCCL's signature */
ncclResult_t pncclCommShrink(ncclComm_t comm, int *excluded, int count, ncclComm_t *child,
			     ncclConfig_t *config, int flags)
{
	return WEFT_RECORDED(submit_shrink(comm, excluded, count, child, config, flags),
			     WEFT_RECORD_SHRINK, .comm = comm, .flags = flags, .items = count,
			     .lists = { excluded });
}
WEFT_ALIAS(ncclCommShrink);
