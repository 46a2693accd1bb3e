/* The exported CollNet tables, over ring.h. Their devices are the net table's own. */
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/settings.h"
#include "plugin-api/collnet/meet.h"
#include "plugin-api/nccl_collnet.h"
#include "plugin-api/plugin.h"
#include "reduce/reduce.h"

static _Atomic bool offered;
/* The handle of all host memory, since NCCL takes NULL for a refusal. A GPU's is its stager. */
static char host_memory;

static ncclResult_t init_v6(weft_logger logger)
{
	struct weft_config config;

	weft_config_read(&config, environ);
	if (config.collnet)
		weft_net_open_under_nccl(logger);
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
	(void)comm_id;
	init_v6(logger);
	*ctx = NULL;
	if (count_devices(WEFT_PORTS) && !(*ctx = malloc(1)))
		return weft_plugin_result(weft_fail(ENOMEM, "CollNet: cannot allocate a context"));
	return ncclSuccess;
}

static ncclResult_t finalize(void *ctx)
{
	if (ctx)
		weft_meetings_close(ctx);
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
	struct weft_meeting *meeting = NULL;
	int err = offered ? weft_meeting_open(ctx, view, dev, handle, &meeting)
			  : weft_refuse(EINVAL, "CollNet has no devices unless WEFT_COLLNET is 1");

	*comm = meeting;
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

static ncclResult_t join(void **handles, int ranks, int rank, void *listen_comm, void **comm)
{
	struct weft_ring *ring = NULL;
	int err = weft_meeting_join(listen_comm, handles, ranks, rank, &ring);

	*comm = ring;
	return weft_plugin_result(err);
}

static bool can_reduce(int type, int op)
{
	return type >= 0 && type < WEFT_TYPES && op >= 0 && op < WEFT_OPS;
}

static ncclResult_t reduce_support(int type, int op, int *supported)
{
	*supported = can_reduce(type, op);
	return ncclSuccess;
}

/* No adapter touches the caller's memory, so nothing is pinned. */
static ncclResult_t reg_mr_v8(void *comm, void *data, size_t len, int type, void **mhandle)
{
	(void)comm;
	*mhandle = type == NCCL_PTR_HOST ? (void *)&host_memory : weft_gdr_stager(data);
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

static struct weft_ring_buffer buffer_of(void *data, void *mhandle)
{
	return (struct weft_ring_buffer){ data, mhandle == &host_memory ? NULL : mhandle };
}

static ncclResult_t post(void *comm, struct weft_ring_terms terms, struct weft_ring_buffer input,
			 struct weft_ring_buffer output, void **request)
{
	struct weft_ring_op *op = NULL;
	int err;

	if (!can_reduce((int)terms.type, (int)terms.op))
		err = weft_refuse(
			EINVAL, "CollNet: cannot reduce type %d by operator %d; ask reduceSupport",
			(int)terms.type, (int)terms.op);
	else if (terms.bytes > WEFT_MAX_MESSAGE)
		err = weft_refuse(EINVAL, "CollNet: an operation takes 0 to %zu bytes",
				  WEFT_MAX_MESSAGE);
	else
		err = weft_ring_post(comm, terms, input, output, &op);
	*request = op;
	return weft_plugin_result(err);
}

static ncclResult_t iallreduce_v9(void *comm, void *send, void *recv, size_t count, int type,
				  int op, void *send_mhandle, void *recv_mhandle, void **request)
{
	size_t size = can_reduce(type, op) ? weft_type_size(type) : 1;
	const struct weft_ring_terms terms = { .kind = WEFT_RING_ALL_REDUCE,
					       .bytes = WEFT_MIN(count, SIZE_MAX / size) * size,
					       .type = type,
					       .op = op };

	return post(comm, terms, buffer_of(send, send_mhandle), buffer_of(recv, recv_mhandle),
		    request);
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

#define DEFINE_WINDOWS(v)                                                                          \
	static ncclResult_t iallgather_##v(                                                        \
		void *comm, void *send, int count, struct nccl_part_##v *parts, size_t share,      \
		size_t offset, size_t bytes, void *send_mhandle, void **request)                   \
	{                                                                                          \
		const struct weft_ring_terms terms = { share, offset, bytes,                       \
						       .kind = WEFT_RING_ALL_GATHER };             \
                                                                                                   \
		if (count != 1 || parts->bytes < bytes)                                            \
			return refuse_parts(bytes, request);                                       \
		return post(comm, terms, buffer_of(send, send_mhandle),                            \
			    buffer_of(parts->address, parts->mhandle), request);                   \
	}                                                                                          \
                                                                                                   \
	static ncclResult_t ireducescatter_##v(                                                    \
		void *comm, int count, struct nccl_part_##v *parts, void *recv, size_t share,      \
		size_t offset, size_t bytes, int type, int op, void *recv_mhandle, void **request) \
	{                                                                                          \
		const struct weft_ring_terms terms = { share,        offset,                       \
						       bytes,        WEFT_RING_REDUCE_SCATTER,     \
						       .type = type, .op = op };                   \
                                                                                                   \
		if (count != 1 || parts->bytes < bytes)                                            \
			return refuse_parts(bytes, request);                                       \
		return post(comm, terms, buffer_of(parts->address, parts->mhandle),                \
			    buffer_of(recv, recv_mhandle), request);                               \
	}

DEFINE_WINDOWS(v8)
DEFINE_WINDOWS(v9)

/* A copy to the GPU is over before its operation is done. */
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
	int err = weft_ring_test(request, &bytes);

	*done = !err;
	if (size)
		*size = (int)WEFT_MIN(bytes, INT_MAX);
	return weft_plugin_result(err);
}

static ncclResult_t close_coll(void *comm)
{
	if (comm)
		weft_ring_close(comm);
	return ncclSuccess;
}

static ncclResult_t close_listen(void *comm)
{
	if (comm)
		weft_meeting_close(comm);
	return ncclSuccess;
}

/* clang-format off */
/*
 * make_vdevice stays NULL. NCCL would fuse through this table first and then through the net's, and
 * so find in their one list of devices some that it did not ask that table for.
 */
#define COMMON(props_v) \
	.name = "Weft", .get_properties = weft_plugin_properties_##props_v, .connect = join, \
	.reduce_support = reduce_support, .reg_mr_dma_buf = reg_mr_dma_buf, .dereg_mr = dereg_mr, \
	.iflush = iflush, .test = test, .close_coll = close_coll, .close_listen = close_listen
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
