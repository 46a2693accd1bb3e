#include "plugin-api/plugin.h"

#include <limits.h>

#include "net/net.h"

#define MAX_COMMS 65536 /* NCCL stores this and does not enforce it */

/* "Not yet" is success with a NULL output, never ncclInProgress. */
static ncclResult_t result_of(int err)
{
	if (err >= 0 || err == -EAGAIN)
		return ncclSuccess;
	switch (-err) {
	case EINVAL:
		return ncclInvalidArgument;
	case EMSGSIZE:
	case ECANCELED:
		return ncclInvalidUsage;
	case ENOTCONN:
		return ncclRemoteError;
	default:
		return ncclSystemError;
	}
}

/*
 * A host without devices is a success with no context. After a failed init, NCCL 2.28 and 2.29
 * call finalize through a table that may not be filled in, and may free() the context.
 */
ncclResult_t weft_plugin_init(void **ctx, uint64_t comm_id, struct nccl_net_config *config,
			      weft_logger logger, nccl_profiler profiler)
{
	struct weft_scope *scope = NULL;
	int err = 0;

	(void)comm_id;
	(void)config;
	(void)profiler;
	weft_net_open(logger);
	if (weft_device_count())
		err = weft_scope_open(&scope);
	*ctx = scope;
	return result_of(err);
}

/* The threads stay, to deliver what closed connections owe; the library is never unloaded. */
ncclResult_t weft_plugin_finalize(void *ctx)
{
	weft_scope_close(ctx);
	return ncclSuccess;
}

ncclResult_t weft_plugin_devices(int *count)
{
	*count = weft_device_count();
	return ncclSuccess;
}

ncclResult_t weft_plugin_properties(int dev, struct nccl_props_v12 *props)
{
	const struct weft_device *device = weft_device_get(dev);

	if (!device)
		return ncclInvalidArgument;
	*props = (struct nccl_props_v12){
		.name = device->name,
		.pci_path = device->rails[0]->pci_path,
		.guid = device->rails[0]->guid,
		.ptr_support = NCCL_PTR_HOST,
		.speed = device->rails[0]->mbps,
		.port = device->rails[0]->port,
		.max_comms = MAX_COMMS,
		/* The same everywhere: NCCL shares connections by it, and hosts may differ. */
		.max_recvs = WEFT_MAX_GROUP,
		.device_type = NCCL_NET_DEVICE_HOST,
		.vprops = { 1, { dev } },
		.max_p2p_bytes = WEFT_MAX_MESSAGE,
		.max_coll_bytes = WEFT_MAX_MESSAGE,
		.max_multi_request = 1,
		.rail_id = -1,
		.plane_id = -1,
	};
	return ncclSuccess;
}

ncclResult_t weft_plugin_listen(void *ctx, int dev, void *handle, void **listen_comm)
{
	struct weft_listen *listen = NULL;
	int err = weft_listen_open(ctx, dev, handle, &listen);

	*listen_comm = listen;
	return result_of(err);
}

ncclResult_t weft_plugin_connect(void *ctx, int dev, void *handle, void **send_comm,
				 void **dev_comm)
{
	struct weft_conn *conn = NULL;
	int err = weft_conn_connect(ctx, dev, handle, &conn);

	(void)dev_comm;
	*send_comm = conn;
	return result_of(err);
}

ncclResult_t weft_plugin_accept(void *listen_comm, void **recv_comm, void **dev_comm)
{
	struct weft_conn *conn = NULL;
	int err = weft_listen_accept(listen_comm, &conn);

	(void)dev_comm;
	*recv_comm = conn;
	return result_of(err);
}

ncclResult_t weft_plugin_reg_mr(void *comm, void *data, size_t len, int type, void **mhandle)
{
	struct weft_mr *mr = NULL;
	int err;

	if (type == NCCL_PTR_HOST)
		err = weft_mr_register(comm, data, len, &mr);
	else
		err = weft_refuse(EINVAL, "cannot register memory of type %d: only host memory",
				  type);
	*mhandle = mr;
	return result_of(err);
}

ncclResult_t weft_plugin_dereg_mr(void *comm, void *mhandle)
{
	if (mhandle)
		weft_mr_deregister(comm, mhandle);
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

/* Host memory needs no flush, which a NULL request says. */
ncclResult_t weft_plugin_iflush(void *comm, int n, void **data, int *lens, void **mhandles,
				void **request)
{
	(void)comm;
	(void)n;
	(void)data;
	(void)lens;
	(void)mhandles;
	*request = NULL;
	return ncclSuccess;
}

ncclResult_t weft_plugin_test(void *request, int *done, int *sizes)
{
	size_t exact[WEFT_MAX_GROUP];
	int count = weft_req_test(request, exact);

	*done = count >= 0;
	/* The ABI has only an int here. Saturating keeps a size of 4 GiB from reading as 0. */
	for (int i = 0; sizes && i < count; i++)
		sizes[i] = (int)WEFT_MIN(exact[i], INT_MAX);
	return result_of(count);
}

ncclResult_t weft_plugin_close(void *comm)
{
	if (comm)
		weft_conn_close(comm);
	return ncclSuccess;
}

ncclResult_t weft_plugin_close_listen(void *comm)
{
	if (comm)
		weft_listen_close(comm);
	return ncclSuccess;
}
