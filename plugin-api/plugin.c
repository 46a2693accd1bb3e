#include "plugin-api/plugin.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "base/fork.h"
#include "net/rma.h"

#define MAX_COMMS 65536 /* NCCL stores this and does not enforce it */

/*
 * From 2.29.7, NCCL hands the net plugin's context to its own one-sided InfiniBand code, which
 * takes it for a struct of NCCL's. That code reads the traffic class from it and, from 2.30, stores
 * one. So the context begins with NCCL's struct and with space for that struct to grow, and Weft
 * reads neither.
 */
struct plugin_context {
	struct nccl_net_config for_nccl;
	char reserved[60];
	struct weft_scope *scope;
	LIST_ENTRY(plugin_context) link;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, plugin_context) contexts; /* the contexts that NCCL will finalize */
static _Atomic bool caller_drains;

WEFT_IN_FORKED_CHILD(reset_lock)
{
	pthread_mutex_init(&lock, NULL);
}

WEFT_COLD WEFT_NOINLINE static ncclResult_t translate_failure(int err)
{
	switch (-err) {
	case EINVAL:
		return ncclInvalidArgument;
	case EMSGSIZE:
	case ERANGE:
	case ECANCELED:
		return ncclInvalidUsage;
	case ENOTCONN:
		return ncclRemoteError;
	default:
		return ncclSystemError;
	}
}

/* "Not yet" is success with a NULL output, never ncclInProgress. */
static inline ncclResult_t result_of(int err)
{
	return weft_unlikely(err) && err != -EAGAIN ? translate_failure(err) : ncclSuccess;
}

ncclResult_t weft_plugin_result(int err)
{
	return result_of(err);
}

static int open_context(enum weft_view view, int traffic_class, struct plugin_context **out)
{
	struct plugin_context *context = calloc(1, sizeof(*context));
	int err;

	if (!context)
		return weft_fail(ENOMEM, "cannot allocate a context");
	err = weft_scope_open(view, traffic_class, &context->scope);
	if (err) {
		free(context);
		return err;
	}
	context->for_nccl.traffic_class = traffic_class;
	*out = context;
	return 0;
}

static struct weft_scope *scope_of(void *ctx)
{
	return ((struct plugin_context *)ctx)->scope;
}

/*
 * A host without devices is a success with no context. After a failed init, NCCL 2.28 and 2.29
 * call finalize through a table that may not be filled in, and may free() the context.
 */
ncclResult_t weft_plugin_init(void **ctx, uint64_t comm_id, struct nccl_net_config *config,
			      weft_logger logger, nccl_profiler profiler)
{
	struct plugin_context *context = NULL;
	int err = 0;

	(void)comm_id;
	(void)profiler;
	weft_net_open_under_nccl(logger);
	if (weft_device_count(WEFT_PORTS))
		err = open_context(WEFT_PORTS, config ? config->traffic_class : -1, &context);
	pthread_mutex_lock(&lock);
	/*
	 * With no context left, NCCL believes that it has loaded the plugin afresh, and takes the
	 * device count for the number of physical devices.
	 */
	if (LIST_EMPTY(&contexts))
		weft_devices_unfuse();
	if (context)
		LIST_INSERT_HEAD(&contexts, context, link);
	pthread_mutex_unlock(&lock);
	*ctx = context;
	return result_of(err);
}

/*
 * After a failed init, NCCL may pass NULL or the context of another plugin. The plugin is never
 * unloaded, and its threads stay to deliver what closed connections owe.
 */
ncclResult_t weft_plugin_finalize(void *ctx)
{
	struct plugin_context *context;

	pthread_mutex_lock(&lock);
	LIST_FOREACH(context, &contexts, link)
		if (context == ctx)
			break;
	if (context)
		LIST_REMOVE(context, link);
	pthread_mutex_unlock(&lock);
	if (context)
		weft_scope_close(context->scope);
	free(context);
	return ncclSuccess;
}

bool weft_plugin_has_context(void)
{
	bool has_context;

	pthread_mutex_lock(&lock);
	has_context = !LIST_EMPTY(&contexts);
	pthread_mutex_unlock(&lock);
	return has_context;
}

/*
 * These versions of NCCL repeat init only when no communicator is left, so init also does the work
 * of finalize.
 */
ncclResult_t weft_plugin_init_permanent(void **ctx, enum weft_view view, weft_logger logger)
{
	struct plugin_context *context = NULL;
	int err = 0;

	weft_net_open_under_nccl(logger);
	pthread_mutex_lock(&lock);
	weft_devices_unfuse();
	if (!*ctx) {
		err = open_context(view, -1, &context);
		*ctx = context;
	}
	pthread_mutex_unlock(&lock);
	return result_of(err);
}

ncclResult_t weft_plugin_make_vdevice(int *dev, const int *members, int count, int max_count)
{
	int err;

	if (count < 1 || count > max_count)
		err = weft_refuse(EINVAL, "a fused device has 1 to %d members, not %d", max_count,
				  count);
	else
		err = weft_device_fuse(members, count, dev);
	return err == -EOPNOTSUPP ? ncclInvalidUsage : result_of(err);
}

ncclResult_t weft_plugin_properties(enum weft_view view, int dev, struct nccl_props_v12 *props)
{
	const struct weft_device *device = weft_device_get(view, dev);

	if (!device)
		return ncclInvalidArgument;
	*props = (struct nccl_props_v12){
		.name = device->name,
		.pci_path = device->rails[0]->pci_path,
		.guid = device->rails[0]->guid,
		.ptr_support = NCCL_PTR_HOST | (device->takes_gpu_pointers ? NCCL_PTR_CUDA : 0) |
			       (device->takes_dmabufs ? NCCL_PTR_DMABUF : 0),
		.reg_is_global = device->rails[0]->transport->one_sided,
		.speed = device->mbps,
		.port = device->rails[0]->port,
		.max_comms = MAX_COMMS,
		/*
		 * Every device reports the same value, because NCCL shares connections by it and
		 * the hosts of a job may have different devices.
		 */
		.max_recvs = WEFT_MAX_GROUP,
		.device_type = NCCL_NET_DEVICE_HOST,
		.vprops = { 1, { dev } },
		.max_p2p_bytes = WEFT_MAX_MESSAGE,
		.max_coll_bytes = WEFT_MAX_MESSAGE,
		.max_multi_request = 1,
		.rail_id = (int16_t)device->rail_id,
		.plane_id = (int16_t)device->plane_id,
	};
	for (int i = 0; i < device->member_count; i++)
		props->vprops.devices[i] = device->members[i];
	props->vprops.count = WEFT_MAX(device->member_count, 1);
	weft_plugin_offer_unpack(view, device, props);
	return ncclSuccess;
}

ncclResult_t weft_plugin_listen(void *ctx, int dev, void *handle, void **listen_comm)
{
	struct weft_listen *listen = NULL;
	int err = weft_listen_open(scope_of(ctx), dev, handle, &listen);

	*listen_comm = listen;
	return result_of(err);
}

ncclResult_t weft_plugin_connect(void *ctx, int dev, const struct nccl_net_config *config,
				 void *handle, void **send_comm)
{
	struct weft_conn *conn = NULL;
	int err = weft_conn_connect(scope_of(ctx), dev, config ? config->traffic_class : -1, handle,
				    &conn);

	*send_comm = conn;
	return result_of(err);
}

ncclResult_t weft_plugin_accept(void *listen_comm, void **recv_comm, void **dev_comm)
{
	struct weft_conn *conn = NULL;
	int err = weft_listen_accept(listen_comm, &conn);

	if (conn)
		weft_plugin_accept_unpack(conn, dev_comm);
	*recv_comm = conn;
	return result_of(err);
}

int weft_plugin_check_pointer_type(int type)
{
	if (type == NCCL_PTR_HOST || type == NCCL_PTR_CUDA || type == NCCL_PTR_DMABUF)
		return 0;
	return weft_refuse(EINVAL, "cannot register memory of the unknown type %d", type);
}

ncclResult_t weft_plugin_reg_mr_dma_buf(void *comm, void *data, size_t len, int type,
					uint64_t offset, int fd, void **mhandle)
{
	const struct weft_range range = { .data = data,
					  .len = len,
					  .gpu = type != NCCL_PTR_HOST,
					  .dmabuf_fd = fd,
					  .dmabuf_offset = offset };
	struct weft_mr *mr = NULL;
	int err = weft_plugin_check_pointer_type(type);

	if (!err)
		err = weft_mr_register(comm, &range, &mr);
	*mhandle = mr;
	return result_of(err);
}

ncclResult_t weft_plugin_reg_mr(void *comm, void *data, size_t len, int type, void **mhandle)
{
	return weft_plugin_reg_mr_dma_buf(comm, data, len, type, 0, -1, mhandle);
}

ncclResult_t weft_plugin_dereg_mr(void *comm, void *mhandle)
{
	(void)comm;
	if (mhandle)
		weft_mr_deregister(mhandle);
	return ncclSuccess;
}

ncclResult_t weft_plugin_isend(void *comm, void *data, size_t len, int tag, void *mhandle,
			       void *phandle, void **request)
{
	struct weft_req *req = NULL;
	int err = weft_conn_send(comm, data, len, tag, mhandle, &req);

	(void)phandle;
	*request = req;
	return result_of(err);
}

ncclResult_t weft_plugin_irecv(void *comm, int n, void **data, size_t *lens, int *tags,
			       void **mhandles, void **phandles, void **request)
{
	bool polled = (uintptr_t)*request == NCCL_NET_OPTIONAL_RECV_COMPLETION;
	const struct weft_recv_args args = { n, data, lens, tags, mhandles, polled };
	struct weft_req *req = NULL;
	int err = weft_conn_recv(comm, &args, &req);

	(void)phandles;
	*request = req;
	return result_of(err);
}

/* Here a NULL request means "nothing to do", not "call again". */
ncclResult_t weft_plugin_iflush(void *comm, int n, void **data, int *lens, void **mhandles,
				void **request)
{
	struct weft_req *req = NULL;
	int err = weft_conn_flush(comm, n, data, lens, mhandles, &req);

	*request = req;
	return result_of(err);
}

ncclResult_t weft_plugin_test(void *request, int *done, int *sizes)
{
	int err = weft_req_test(request, sizes);

	if (weft_unlikely(err)) {
		*done = 0;
		return result_of(err);
	}
	*done = 1;
	return ncclSuccess;
}

/*
 * NCCL consumes receives in order, so request is not needed. It was reported done, and may have
 * been reused since.
 */
ncclResult_t weft_plugin_irecv_consumed(void *comm, int n, void *request)
{
	(void)n;
	(void)request;
	weft_conn_consumed(comm);
	return ncclSuccess;
}

void weft_plugin_trust_to_drain(void)
{
	atomic_store(&caller_drains, true);
}

int weft_plugin_drain(void *ctx, char text[WEFT_LINE_BYTES])
{
	return weft_scope_drain(scope_of(ctx), text);
}

void weft_plugin_abandon(void *ctx)
{
	weft_scope_abandon(scope_of(ctx));
}

void weft_plugin_adopt_rma_group(void *ctx, void *group)
{
	weft_rma_set_scope(group, scope_of(ctx));
}

/* NCCL closes in the same way whether its communicator is destroyed or aborted. */
ncclResult_t weft_plugin_close(void *comm)
{
	if (!comm)
		return ncclSuccess;
	if (!atomic_load(&caller_drains))
		weft_conn_linger(comm);
	weft_conn_close(comm);
	return ncclSuccess;
}

ncclResult_t weft_plugin_close_listen(void *comm)
{
	if (comm)
		weft_listen_close(comm);
	return ncclSuccess;
}
