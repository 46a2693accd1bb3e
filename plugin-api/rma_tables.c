/*
 * The exported RMA tables, which fit each version of NCCL's ABI to net/rma.h.
 *
 * All contexts of a group share its connections, whose order is stricter than a context needs. So a
 * block is just its group, and every signal is strong.
 *
 * There is no ncclGinPlugin table. NCCL 2.29.7 to 2.30.4 would take one for their GIN proxy, but
 * would then have no host RMA at all. Without one, they leave these tables unused too. Every
 * release that does use them calls the progress function, so no thread of Weft's has to spin.
 */
#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/settings.h"
#include "gdr/gdr.h"
#include "net/rma.h"
#include "plugin-api/nccl_rma.h"
#include "plugin-api/plugin.h"

/* A listen holds a group until connect hands that to the caller. */
struct rma_listen {
	struct weft_rma_group *group;
	LIST_ENTRY(rma_listen) link;
};

/* A context owns its listens, because NCCL does not close one if its set-up fails. */
struct rma_context {
	LIST_HEAD(, rma_listen) listens;
	LIST_ENTRY(rma_context) link;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* It guards both kinds of list. */
static LIST_HEAD(, rma_context) contexts;
/*
 * Once init has succeeded, it never declines. NCCL would turn to another table, and its GIN proxy
 * would then hand that table the groups that this one has made.
 */
static _Atomic bool offered;

WEFT_IN_FORKED_CHILD(reset_lock)
{
	pthread_mutex_init(&lock, NULL);
}

void weft_plugin_require_rma(void)
{
	offered = true;
}

static bool an_adapter_reaches_gpus(void)
{
	for (int i = 0; i < weft_device_count_physical(); i++) {
		const struct weft_device *device = weft_device_get(WEFT_PORTS, i);

		if (device->takes_gpu_pointers || device->takes_dmabufs)
			return true;
	}
	return false;
}

/*
 * Decide whether NCCL's one-sided operations go through Weft. Returns why not, or NULL. NCCL does
 * not compare its ranks' tables, so the answer must be the same on every host of a job.
 */
static const char *why_not_offered(void)
{
	struct weft_config config;

	weft_config_read(&config, environ);
	if (config.rma != WEFT_AUTO)
		return config.rma ? NULL : "WEFT_RMA is off";
	/* NCCL would ask this table for devices by the other network's numbers. */
	if (!weft_plugin_has_context())
		return "NCCL has chosen another network than Weft, and WEFT_RMA is not on";
	/*
	 * Given a table, NCCL moves collectives on windows to it, and spins a thread for it.
	 * Through staged copies that is slower than having none (docs/performance.md). NCCL's own
	 * IB table has this same condition. So a host that declines has no such table either, and
	 * NCCL then turns one-sided operations off on all ranks.
	 */
	if (weft_gdr_has_runtime() && !an_adapter_reaches_gpus())
		return "no RDMA adapter reaches GPU memory, and over TCP they would slow "
		       "collectives on windows. Set WEFT_RMA=on if the job needs them";
	return NULL;
}

/* After a failure, NCCL goes on to its next table. */
static ncclResult_t init(void **ctx, uint64_t comm_id, weft_logger logger)
{
	const char *why = offered ? NULL : why_not_offered();
	struct rma_context *context;

	(void)comm_id;
	*ctx = NULL;
	if (why) {
		weft_log_use(logger);
		weft_info(WEFT_LOG_INIT | WEFT_LOG_NET, "one-sided operations are left to NCCL: %s",
			  why);
		return ncclInvalidUsage;
	}
	weft_net_open_under_nccl(logger);
	offered = true;
	/* NCCL does not finalize a table without devices. */
	if (!weft_device_count_physical())
		return ncclSuccess;
	context = calloc(1, sizeof(*context));
	if (!context)
		return weft_plugin_result(weft_fail(ENOMEM, "cannot allocate an RMA context"));
	pthread_mutex_lock(&lock);
	LIST_INSERT_HEAD(&contexts, context, link);
	pthread_mutex_unlock(&lock);
	*ctx = context;
	return ncclSuccess;
}

/* NCCL takes this count for the physical devices, even after it has fused some. */
static ncclResult_t devices(int *count)
{
	*count = weft_device_count_physical();
	return ncclSuccess;
}

/* NCCL merges the devices of its tables by name, so the rest must be as the net table has it. */
static ncclResult_t get_properties(int dev, struct nccl_props_v12 *props)
{
	ncclResult_t result = weft_plugin_properties(WEFT_PORTS, dev, props);

	if (result != ncclSuccess)
		return result;
	props->device_type = NCCL_NET_DEVICE_GIN_PROXY;
	props->device_version = 0;
	props->max_recvs = WEFT_MAX_GROUP; /* NCCL's queue for a peer has 32 entries for each. */
	return ncclSuccess;
}

/* A signal orders only what its own rank has sent. */
static ncclResult_t get_rma_properties(void *group, struct nccl_rma_props_v16 *props)
{
	(void)group;
	props->any_signal_flushes_all_puts = false;
	return ncclSuccess;
}

static ncclResult_t open_listen(void *ctx, int dev, void *handle, void **listen_comm)
{
	struct rma_context *context = ctx;
	struct rma_listen *listen;
	int err;

	*listen_comm = NULL;
	if (!context)
		return weft_plugin_result(weft_refuse(EINVAL, "the RMA table has no devices"));
	listen = calloc(1, sizeof(*listen));
	if (!listen)
		return weft_plugin_result(weft_fail(ENOMEM, "cannot allocate an RMA listen"));
	err = weft_rma_open(dev, handle, &listen->group);
	if (err) {
		free(listen);
		return weft_plugin_result(err);
	}
	pthread_mutex_lock(&lock);
	LIST_INSERT_HEAD(&context->listens, listen, link);
	pthread_mutex_unlock(&lock);
	*listen_comm = listen;
	return ncclSuccess;
}

/* For host RMA, NCCL passes the net table's context as ctx. */
static ncclResult_t connect_v17(void *ctx, void **handles, int ranks, int rank, void *listen_comm,
				void **group, volatile uint32_t *abort_flag)
{
	struct rma_listen *listen = listen_comm;
	int err;

	(void)ctx;
	*group = NULL;
	if (!listen || !listen->group)
		return weft_plugin_result(
			weft_refuse(EINVAL, "each RMA group needs a listen of its own"));
	err = weft_rma_join(listen->group, handles, ranks, rank, abort_flag);
	if (err)
		return weft_plugin_result(err);
	*group = listen->group;
	listen->group = NULL;
	return ncclSuccess;
}

static ncclResult_t connect_v13(void *ctx, void **handles, int ranks, int rank, void *listen_comm,
				void **group)
{
	return connect_v17(ctx, handles, ranks, rank, listen_comm, group, NULL);
}

static ncclResult_t close_group(void *group)
{
	if (group)
		weft_rma_close(group);
	return ncclSuccess;
}

static void free_listen(struct rma_listen *listen)
{
	close_group(listen->group);
	free(listen);
}

static ncclResult_t close_listen(void *listen_comm)
{
	struct rma_listen *listen = listen_comm;

	if (!listen)
		return ncclSuccess;
	pthread_mutex_lock(&lock);
	LIST_REMOVE(listen, link);
	pthread_mutex_unlock(&lock);
	free_listen(listen);
	return ncclSuccess;
}

/* As for the net table, ctx may be NULL or another plugin's after a failed init. */
static ncclResult_t finalize(void *ctx)
{
	struct rma_listen *listen, *next;
	struct rma_context *context;

	pthread_mutex_lock(&lock);
	LIST_FOREACH(context, &contexts, link)
		if (context == ctx)
			break;
	if (context)
		LIST_REMOVE(context, link);
	pthread_mutex_unlock(&lock);
	for (listen = context ? LIST_FIRST(&context->listens) : NULL; listen; listen = next) {
		next = LIST_NEXT(listen, link);
		free_listen(listen);
	}
	free(context);
	return ncclSuccess;
}

/* A block that names no traffic class, by -1 or INT_MIN, leaves the group's as it is. */
static ncclResult_t create_block(void *group, int traffic_class, void **block)
{
	if (traffic_class >= 0)
		weft_rma_set_traffic_class(group, traffic_class);
	*block = group;
	return ncclSuccess;
}

/* The device handle of a proxy is NCCL's to make. */
static ncclResult_t create_v13(void *group, struct nccl_rma_config_v13 *config, void **block,
			       struct nccl_device_handle **dev_handle)
{
	if (dev_handle)
		*dev_handle = NULL;
	return create_block(group, config->traffic_class, block);
}

static ncclResult_t create_v14(void *group, struct nccl_rma_config_v14 *config, void **block)
{
	return create_block(group, config->traffic_class, block);
}

static ncclResult_t create_v17(void *group, struct nccl_rma_config_v17 *config, void **block)
{
	return create_block(group, config->traffic_class, block);
}

static ncclResult_t destroy_block(void *block)
{
	(void)block;
	return ncclSuccess;
}

static ncclResult_t reg_dma_buf_v14(void *group, void *data, size_t len, int type, uint64_t offset,
				    int fd, uint64_t flags, void **mhandle)
{
	const struct weft_range range = { .data = data,
					  .len = len,
					  .gpu = type != NCCL_PTR_HOST,
					  .dmabuf_fd = fd,
					  .dmabuf_offset = offset,
					  .strict = flags & NCCL_RMA_MR_STRICT_ORDER };
	struct weft_rma_region *region = NULL;
	int err = weft_plugin_check_pointer_type(type);

	if (!err)
		err = weft_rma_register(group, &range, flags & NCCL_RMA_MR_SIGNALS_ONLY, &region);
	*mhandle = region;
	return weft_plugin_result(err);
}

static ncclResult_t reg_v14(void *group, void *data, size_t len, int type, uint64_t flags,
			    void **mhandle)
{
	return reg_dma_buf_v14(group, data, len, type, 0, -1, flags, mhandle);
}

/* Kernels name a region by its gin_handle, which NCCL passes back as an mhandle. */
static ncclResult_t reg_dma_buf_v13(void *group, void *data, size_t len, int type, uint64_t offset,
				    int fd, uint64_t flags, void **mhandle, void **gin_handle)
{
	ncclResult_t result = reg_dma_buf_v14(group, data, len, type, offset, fd, flags, mhandle);

	if (gin_handle)
		*gin_handle = *mhandle;
	return result;
}

static ncclResult_t reg_v13(void *group, void *data, size_t len, int type, uint64_t flags,
			    void **mhandle, void **gin_handle)
{
	return reg_dma_buf_v13(group, data, len, type, 0, -1, flags, mhandle, gin_handle);
}

static ncclResult_t dereg(void *group, void *mhandle)
{
	(void)group;
	if (mhandle)
		weft_rma_deregister(mhandle);
	return ncclSuccess;
}

#define TRANSFER_ARGS block, context, src_offset, src_mhandle, len, dst_offset, dst_mhandle, rank
#define SIGNAL_ARGS signal_offset, signal_mhandle, signal_value, signal_op
#define PUT_FIELDS                                                                                 \
	.rank = (int)rank, .len = len, .local = src_mhandle, .local_offset = src_offset,           \
	.remote = dst_mhandle, .remote_offset = dst_offset

static ncclResult_t put(void *group, const struct weft_rma_op *op, void **request)
{
	struct weft_rma_req *req = NULL;
	int err = weft_rma_put(group, op, &req);

	*request = req;
	return weft_plugin_result(err);
}

/*
 * The target cannot notice a put until a signal follows, and NCCL tests each request on its next
 * pass. So a put without a signal may always wait for more.
 */
static ncclResult_t put_v13(NCCL_RMA_TRANSFER, void **request)
{
	(void)context;
	return put(block, &(struct weft_rma_op){ PUT_FIELDS, .more = true }, request);
}

static ncclResult_t put_v15(NCCL_RMA_TRANSFER, uint32_t flags, void **request)
{
	(void)flags;
	return put_v13(TRANSFER_ARGS, request);
}

WEFT_COLD static ncclResult_t refuse_signal(uint32_t rank, const void *mhandle, uint32_t op)
{
	if (!mhandle)
		return weft_plugin_result(weft_refuse(
			EINVAL,
			"a signal to rank %u has no region: create the context with signals",
			rank));
	return weft_plugin_result(weft_refuse(
		EINVAL,
		"a signal to rank %u has the operation %u, and not 1 (increment) or 2 (add)", rank,
		op));
}

static ncclResult_t put_signal_v15(NCCL_RMA_TRANSFER, NCCL_RMA_SIGNAL, bool strong, uint32_t flags,
				   void **request)
{
	const struct weft_rma_op op = {
		PUT_FIELDS,
		.signal = signal_mhandle,
		.signal_offset = signal_offset,
		.signal_value = signal_op == NCCL_RMA_SIGNAL_INC ? 1 : signal_value,
		.more = flags & NCCL_RMA_AGGREGATE,
	};

	(void)context;
	(void)strong;
	if (weft_unlikely(!signal_mhandle ||
			  (signal_op != NCCL_RMA_SIGNAL_INC && signal_op != NCCL_RMA_SIGNAL_ADD))) {
		*request = NULL;
		return refuse_signal(rank, signal_mhandle, signal_op);
	}
	return put(block, &op, request);
}

static ncclResult_t put_signal_v14(NCCL_RMA_TRANSFER, NCCL_RMA_SIGNAL, bool strong, void **request)
{
	return put_signal_v15(TRANSFER_ARGS, SIGNAL_ARGS, strong, 0, request);
}

static ncclResult_t put_signal_v13(NCCL_RMA_TRANSFER, NCCL_RMA_SIGNAL, void **request)
{
	return put_signal_v15(TRANSFER_ARGS, SIGNAL_ARGS, true, 0, request);
}

static ncclResult_t get_v15(NCCL_RMA_TRANSFER, uint32_t flags, void **request)
{
	const struct weft_rma_op op = {
		.rank = (int)rank,
		.len = len,
		.local = dst_mhandle,
		.local_offset = dst_offset,
		.remote = src_mhandle,
		.remote_offset = src_offset,
		.more = flags & NCCL_RMA_AGGREGATE,
	};
	struct weft_rma_req *req = NULL;
	int err = weft_rma_get(block, &op, &req);

	(void)context;
	*request = req;
	return weft_plugin_result(err);
}

static ncclResult_t get_v13(NCCL_RMA_TRANSFER, void **request)
{
	return get_v15(TRANSFER_ARGS, 0, request);
}

/* NCCL flushes to make the bytes of finished gets visible to the GPU, which they already are. */
static ncclResult_t iflush(void *block, int context, void *mhandle, uint32_t rank, void **request)
{
	(void)block;
	(void)context;
	(void)mhandle;
	(void)rank;
	*request = NULL;
	return ncclSuccess;
}

static ncclResult_t test(void *group, void *request, int *done)
{
	int err = weft_rma_test(request);

	(void)group;
	*done = !err;
	return weft_plugin_result(err);
}

/* An error here would end host RMA's thread, and with it the operations on healthy ranks. */
static ncclResult_t progress(void *block)
{
	weft_rma_progress(block);
	return ncclSuccess;
}

static ncclResult_t query_last_error(void *block, bool *failed)
{
	*failed = weft_rma_error(block) != 0;
	return ncclSuccess;
}

/* clang-format off */
#define COMMON \
	.name = "Weft", .init = init, .devices = devices, .get_properties = get_properties, \
	.listen = open_listen, .dereg_mr = dereg, .destroy_context = destroy_block, \
	.close_group = close_group, .close_listen = close_listen, .iflush = iflush, .test = test, \
	.progress = progress, .query_last_error = query_last_error, .finalize = finalize
#define SINCE_V14 COMMON, .reg_mr = reg_v14, .reg_mr_dma_buf = reg_dma_buf_v14
#define SINCE_V15 SINCE_V14, .iput = put_v15, .iput_signal = put_signal_v15, .iget = get_v15
#define SINCE_V16 SINCE_V15, .get_rma_properties = get_rma_properties

WEFT_EXPORT const struct nccl_rma_v13 ncclRmaPlugin_v13 = {
	COMMON, .connect = connect_v13, .create_context = create_v13, .reg_mr = reg_v13,
	.reg_mr_dma_buf = reg_dma_buf_v13, .iput = put_v13, .iput_signal = put_signal_v13,
	.iget = get_v13,
};

WEFT_EXPORT const struct nccl_rma_v14 ncclRmaPlugin_v14 = {
	SINCE_V14, .connect = connect_v13, .create_context = create_v14, .iput = put_v13,
	.iput_signal = put_signal_v14, .iget = get_v13,
};

WEFT_EXPORT const struct nccl_rma_v15 ncclRmaPlugin_v15 = {
	SINCE_V15, .connect = connect_v13, .create_context = create_v14,
};

WEFT_EXPORT const struct nccl_rma_v16 ncclRmaPlugin_v16 = {
	SINCE_V16, .connect = connect_v13, .create_context = create_v14,
};

WEFT_EXPORT const struct nccl_rma_v17 ncclRmaPlugin_v17 = {
	SINCE_V16, .connect = connect_v17, .create_context = create_v17,
};
/* clang-format on */
