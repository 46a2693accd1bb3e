/*
 * The exported CollNet tables. They fit each version of NCCL's ABI to the module in collnet/, which
 * is loaded only if WEFT_COLLNET is 1. Their devices are those of the net table.
 */
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/module.h"
#include "base/notice.h"
#include "base/settings.h"
#include "plugin-api/collnet/ops.h"
#include "plugin-api/nccl_collnet.h"
#include "plugin-api/plugin.h"

static const struct weft_collnet_host_ops host_ops = {
	.device_get = weft_device_get,
	.scope_open = weft_scope_open,
	.scope_close = weft_scope_close,
	.listen_open = weft_listen_open,
	.listen_accept = weft_listen_accept,
	.conn_connect = weft_conn_connect,
	.conn_close = weft_conn_close,
	.mr_register = weft_mr_register,
	.mr_deregister = weft_mr_deregister,
	.conn_send = weft_conn_send,
	.conn_recv = weft_conn_recv,
	.req_test = weft_req_test,
	.gdr_read = weft_gdr_read,
	.gdr_write_unordered = weft_gdr_write_unordered,
};

/* The module's table. Every context, listen and ring is made after it is set, and it stays set. */
static const struct weft_collnet_ops *_Atomic collnet;
/* The tables offer devices only if the latest init found WEFT_COLLNET=1 and had the module. */
static _Atomic bool offered;
/*
 * This address is the mhandle of all host memory, since NCCL takes NULL for a refusal. The mhandle
 * of GPU memory is its stager.
 */
static char host_memory;

static bool load_module(void)
{
	const struct weft_collnet_ops *ops;
	char why[512];

	if (collnet)
		return true;
	ops = weft_module_open("collnet", why, sizeof(why));
	if (!ops) {
		weft_notice(
			WEFT_NOTICE_UNUSED,
			"WEFT_COLLNET is 1, but the CollNet module did not load (%s). Install this "
			"release's weft/collnet.so in the folder that holds Weft's libraries, or "
			"unset WEFT_COLLNET",
			why);
		return false;
	}
	collnet = ops;
	return true;
}

/* If this fails, NCCL and libweft both go on without CollNet. */
static ncclResult_t init_v6(weft_logger logger)
{
	struct weft_config config;

	weft_config_read(&config, environ);
	if (config.collnet) {
		weft_net_open_under_nccl(logger);
		if (!load_module())
			return ncclSystemError;
	}
	offered = config.collnet;
	return ncclSuccess;
}

static int count_devices(enum weft_view view)
{
	return offered ? weft_device_count(view) : 0;
}

/* A context is only a key to its listens. NCCL does not finalize a table without devices. */
static ncclResult_t init_v11(void **ctx, uint64_t comm_id, weft_logger logger)
{
	ncclResult_t result = init_v6(logger);

	(void)comm_id;
	*ctx = NULL;
	if (result != ncclSuccess || !count_devices(WEFT_PORTS))
		return result;
	*ctx = malloc(1);
	if (!*ctx)
		return weft_plugin_result(weft_fail(ENOMEM, "CollNet: cannot allocate a context"));
	return ncclSuccess;
}

static ncclResult_t finalize(void *ctx)
{
	if (ctx)
		collnet->close_listens_of(ctx);
	free(ctx);
	return ncclSuccess;
}

static ncclResult_t devices_v6(int *count)
{
	*count = count_devices(WEFT_CARDS);
	return ncclSuccess;
}

static ncclResult_t devices_v9(int *count)
{
	*count = count_devices(WEFT_PORTS);
	return ncclSuccess;
}

static ncclResult_t listen_in(void *ctx, enum weft_view view, int dev, void *handle, void **comm)
{
	struct weft_collnet_listen *listen = NULL;
	int err;

	if (offered)
		err = collnet->listen(&host_ops, ctx, view, dev, handle, &listen);
	else
		err = weft_refuse(EINVAL, "CollNet has no devices unless WEFT_COLLNET is 1");
	*comm = listen;
	return weft_plugin_result(err);
}

static ncclResult_t listen_v6(int dev, void *handle, void **comm)
{
	return listen_in(NULL, WEFT_CARDS, dev, handle, comm);
}

static ncclResult_t listen_v9(int dev, void *handle, void **comm)
{
	return listen_in(NULL, WEFT_PORTS, dev, handle, comm);
}

static ncclResult_t listen_v11(void *ctx, int dev, void *handle, void **comm)
{
	return listen_in(ctx, WEFT_PORTS, dev, handle, comm);
}

static ncclResult_t connect_ring(void **handles, int ranks, int rank, void *listen_comm,
				 void **comm)
{
	struct weft_collnet_ring *ring = NULL;
	int err = collnet->connect(listen_comm, handles, ranks, rank, &ring);

	*comm = ring;
	return weft_plugin_result(err);
}

static ncclResult_t reduce_support(int type, int op, int *supported)
{
	*supported = weft_collnet_can_reduce(type, op);
	return ncclSuccess;
}

/* No adapter touches the caller's memory, so nothing is registered with one. */
static ncclResult_t reg_mr_v8(void *comm, void *data, size_t len, int type, void **mhandle)
{
	(void)comm;
	*mhandle = type == NCCL_PTR_HOST ? (void *)&host_memory : weft_gdr_stager(data);
	if (*mhandle && type != NCCL_PTR_HOST)
		weft_gdr_isolate(*mhandle, NULL);
	if (*mhandle)
		return ncclSuccess;
	weft_warn("CollNet: no loaded GPU runtime can copy the %zu bytes at %p; set "
		  "NCCL_NET_GDR_LEVEL=LOC",
		  len, data);
	return ncclSystemError;
}

static ncclResult_t reg_mr_v6(void *comm, void *data, int len, int type, void **mhandle)
{
	return reg_mr_v8(comm, data, (size_t)len, type, mhandle);
}

static ncclResult_t reg_mr_dma_buf(void *comm, void *data, size_t len, int type, uint64_t offset,
				   int fd, void **mhandle)
{
	(void)offset;
	(void)fd;
	return reg_mr_v8(comm, data, len, type, mhandle);
}

static ncclResult_t dereg_mr(void *comm, void *mhandle)
{
	(void)comm;
	(void)mhandle;
	return ncclSuccess;
}

static struct weft_collnet_buffer buffer_of(void *data, void *mhandle)
{
	return (struct weft_collnet_buffer){ data, mhandle == &host_memory ? NULL : mhandle };
}

static ncclResult_t post(void *comm, const struct weft_collnet_args *args, void **request)
{
	struct weft_collnet_req *req = NULL;
	int err = collnet->post(comm, args, &req);

	*request = req;
	return weft_plugin_result(err);
}

static ncclResult_t iallreduce_v9(void *comm, void *send, void *recv, size_t count, int type,
				  int op, void *send_mhandle, void *recv_mhandle, void **request)
{
	const struct weft_collnet_args args = { .kind = WEFT_COLLNET_ALL_REDUCE,
						.type = type,
						.op = op,
						.count = count,
						.input = buffer_of(send, send_mhandle),
						.output = buffer_of(recv, recv_mhandle) };

	return post(comm, &args, request);
}

/* A negative count becomes a size that is refused as too large. */
static ncclResult_t iallreduce_v6(void *comm, void *send, void *recv, int count, int type, int op,
				  void *send_mhandle, void *recv_mhandle, void **request)
{
	return iallreduce_v9(comm, send, recv, (size_t)count, type, op, send_mhandle, recv_mhandle,
			     request);
}

static ncclResult_t refuse_parts(size_t bytes, void **request)
{
	*request = NULL;
	weft_warn("CollNet: pass the window of %zu bytes as one part that holds it all", bytes);
	return ncclInvalidArgument;
}

static ncclResult_t iallgather_v9(void *comm, void *send, int count, struct nccl_part_v9 *parts,
				  size_t share, size_t offset, size_t bytes, void *send_mhandle,
				  void **request)
{
	struct weft_collnet_args args = {
		.kind = WEFT_COLLNET_ALL_GATHER, .share = share, .offset = offset, .bytes = bytes
	};

	if (count != 1 || parts->bytes < bytes)
		return refuse_parts(bytes, request);
	args.input = buffer_of(send, send_mhandle);
	args.output = buffer_of(parts->address, parts->mhandle);
	return post(comm, &args, request);
}

static ncclResult_t ireducescatter_v9(void *comm, int count, struct nccl_part_v9 *parts, void *recv,
				      size_t share, size_t offset, size_t bytes, int type, int op,
				      void *recv_mhandle, void **request)
{
	struct weft_collnet_args args = { .kind = WEFT_COLLNET_REDUCE_SCATTER,
					  .type = type,
					  .op = op,
					  .share = share,
					  .offset = offset,
					  .bytes = bytes };

	if (count != 1 || parts->bytes < bytes)
		return refuse_parts(bytes, request);
	args.input = buffer_of(parts->address, parts->mhandle);
	args.output = buffer_of(recv, recv_mhandle);
	return post(comm, &args, request);
}

/* A list of any other length than 1 is going to be refused, so it is not read. */
static struct nccl_part_v9 widen_part(const struct nccl_part_v8 *parts, int count)
{
	if (count != 1)
		return (struct nccl_part_v9){ 0 };
	return (struct nccl_part_v9){ parts->mhandle, parts->address, parts->bytes };
}

static ncclResult_t iallgather_v8(void *comm, void *send, int count, struct nccl_part_v8 *parts,
				  size_t share, size_t offset, size_t bytes, void *send_mhandle,
				  void **request)
{
	struct nccl_part_v9 part = widen_part(parts, count);

	return iallgather_v9(comm, send, count, &part, share, offset, bytes, send_mhandle, request);
}

static ncclResult_t ireducescatter_v8(void *comm, int count, struct nccl_part_v8 *parts, void *recv,
				      size_t share, size_t offset, size_t bytes, int type, int op,
				      void *recv_mhandle, void **request)
{
	struct nccl_part_v9 part = widen_part(parts, count);

	return ireducescatter_v9(comm, count, &part, recv, share, offset, bytes, type, op,
				 recv_mhandle, request);
}

/* There is nothing to flush, because every copy to the GPU ends before its operation is done. */
static ncclResult_t iflush(void *comm, void *data, int len, void *mhandle, void **request)
{
	(void)comm;
	(void)data;
	(void)len;
	(void)mhandle;
	*request = NULL;
	return ncclSuccess;
}

static ncclResult_t test(void *request, int *done, int *size)
{
	size_t bytes = 0;
	int err = collnet->test(request, &bytes);

	*done = !err;
	if (size)
		*size = (int)WEFT_MIN(bytes, INT_MAX);
	return weft_plugin_result(err);
}

static ncclResult_t close_coll(void *comm)
{
	if (comm)
		collnet->close(comm);
	return ncclSuccess;
}

static ncclResult_t close_listen(void *comm)
{
	if (comm)
		collnet->close_listen(comm);
	return ncclSuccess;
}

/* clang-format off */
/*
 * make_vdevice stays NULL. NCCL would fuse devices through the CollNet table first, and then
 * through the net table. Both tables share one list of devices, so NCCL would find fused devices in
 * the net table that it had not asked the net table for.
 */
#define COMMON(props_v) \
	.name = "Weft", .get_properties = weft_plugin_properties_##props_v, \
	.connect = connect_ring, .reduce_support = reduce_support, \
	.reg_mr_dma_buf = reg_mr_dma_buf, .dereg_mr = dereg_mr, .iflush = iflush, .test = test, \
	.close_coll = close_coll, .close_listen = close_listen
#define UNTIL_V8 \
	.init = init_v6, .devices = devices_v6, .listen = listen_v6, .iallreduce = iallreduce_v6
#define SINCE_V9 \
	.devices = devices_v9, .reg_mr = reg_mr_v8, .iallreduce = iallreduce_v9, \
	.iallgather = iallgather_v9, .ireducescatter = ireducescatter_v9
#define V9_AND_V10 COMMON(v9), SINCE_V9, .init = init_v6, .listen = listen_v9
#define SINCE_V11 SINCE_V9, .init = init_v11, .listen = listen_v11, .finalize = finalize

WEFT_EXPORT const struct nccl_collnet_v6 ncclCollNetPlugin_v6 = {
	COMMON(v6), UNTIL_V8, .reg_mr = reg_mr_v6,
};

WEFT_EXPORT const struct nccl_collnet_v7 ncclCollNetPlugin_v7 = {
	COMMON(v7), UNTIL_V8, .reg_mr = reg_mr_v6,
};

WEFT_EXPORT const struct nccl_collnet_v8 ncclCollNetPlugin_v8 = {
	COMMON(v8), UNTIL_V8, .reg_mr = reg_mr_v8, .iallgather = iallgather_v8,
	.ireducescatter = ireducescatter_v8,
};

WEFT_EXPORT const struct nccl_collnet_v9 ncclCollNetPlugin_v9 = { V9_AND_V10 };
WEFT_EXPORT const struct nccl_collnet_v9 ncclCollNetPlugin_v10 = { V9_AND_V10 };
WEFT_EXPORT const struct nccl_collnet_v11 ncclCollNetPlugin_v11 = { COMMON(v11), SINCE_V11 };
WEFT_EXPORT const struct nccl_collnet_v12 ncclCollNetPlugin_v12 = { COMMON(v12), SINCE_V11 };
/* clang-format on */
