/* The exported tables, and the shims that fit older forms of each call to plugin.h. */
#include <string.h>

#include "plugin-api/plugin.h"

/* Before v11 there is no context. Before v9 NCCL cannot fuse ports, and is shown whole cards. */
static void *ctx_v6, *ctx_v9;

static ncclResult_t init_v6(weft_logger logger)
{
	return weft_plugin_init_permanent(&ctx_v6, WEFT_CARDS, logger);
}

static ncclResult_t init_v9(weft_logger logger)
{
	return weft_plugin_init_permanent(&ctx_v9, WEFT_PORTS, logger);
}

static ncclResult_t init_v10(weft_logger logger, nccl_profiler profiler)
{
	(void)profiler;
	return init_v9(logger);
}

static ncclResult_t devices_v6(int *count)
{
	*count = weft_device_count(WEFT_CARDS);
	return ncclSuccess;
}

static ncclResult_t devices_v9(int *count)
{
	*count = weft_device_count(WEFT_PORTS);
	return ncclSuccess;
}

static ncclResult_t make_vdevice_v9(int *dev, struct nccl_vprops_v9 *vprops)
{
	return weft_plugin_make_vdevice(dev, vprops->devices, vprops->count,
					WEFT_ARRAY_SIZE(vprops->devices));
}

static ncclResult_t make_vdevice_v12(int *dev, struct nccl_vprops_v12 *vprops)
{
	return weft_plugin_make_vdevice(dev, vprops->devices, vprops->count,
					WEFT_ARRAY_SIZE(vprops->devices));
}

#define COPY_V6(from)                                                                              \
	.name = (from).name, .pci_path = (from).pci_path, .guid = (from).guid,                     \
	.ptr_support = (from).ptr_support, .speed = (from).speed, .port = (from).port,             \
	.latency = (from).latency, .max_comms = (from).max_comms, .max_recvs = (from).max_recvs
#define COPY_V7(from)                                                                              \
	COPY_V6(from), .device_type = (from).device_type, .device_version = (from).device_version
#define COPY_V8(from) COPY_V7(from), .reg_is_global = (from).reg_is_global
#define COPY_V9(from)                                                                              \
	COPY_V8(from), .force_flush = (from).force_flush, .vprops = narrow_vprops(&(from).vprops), \
		.max_p2p_bytes = (from).max_p2p_bytes, .max_coll_bytes = (from).max_coll_bytes
#define COPY_V11(from) COPY_V9(from), .max_multi_request = (from).max_multi_request

static struct nccl_vprops_v9 narrow_vprops(const struct nccl_vprops_v12 *wide)
{
	struct nccl_vprops_v9 vprops;

	vprops.count = WEFT_MIN(wide->count, (int)WEFT_ARRAY_SIZE(vprops.devices));
	memcpy(vprops.devices, wide->devices, sizeof(vprops.devices));
	return vprops;
}

#define DEFINE_PROPERTIES(version, view, copy)                                                     \
	ncclResult_t weft_plugin_properties_##version(int dev, struct nccl_props_##version *props) \
	{                                                                                          \
		struct nccl_props_v12 newest;                                                      \
		ncclResult_t result = weft_plugin_properties(view, dev, &newest);                  \
                                                                                                   \
		if (result == ncclSuccess)                                                         \
			*props = (struct nccl_props_##version){ copy(newest) };                    \
		return result;                                                                     \
	}

DEFINE_PROPERTIES(v6, WEFT_CARDS, COPY_V6)
DEFINE_PROPERTIES(v7, WEFT_CARDS, COPY_V7)
DEFINE_PROPERTIES(v8, WEFT_CARDS, COPY_V8)
DEFINE_PROPERTIES(v9, WEFT_PORTS, COPY_V9)
DEFINE_PROPERTIES(v11, WEFT_PORTS, COPY_V11)

ncclResult_t weft_plugin_properties_v12(int dev, struct nccl_props_v12 *props)
{
	return weft_plugin_properties(WEFT_PORTS, dev, props);
}

static ncclResult_t listen_v6(int dev, void *handle, void **listen_comm)
{
	return weft_plugin_listen(ctx_v6, dev, handle, listen_comm);
}

static ncclResult_t listen_v9(int dev, void *handle, void **listen_comm)
{
	return weft_plugin_listen(ctx_v9, dev, handle, listen_comm);
}

static ncclResult_t connect_v11(void *ctx, int dev, void *handle, void **send_comm, void **dev_comm)
{
	(void)dev_comm;
	return weft_plugin_connect(ctx, dev, NULL, handle, send_comm);
}

static ncclResult_t connect_v10(int dev, struct nccl_net_config *config, void *handle,
				void **send_comm, void **dev_comm)
{
	(void)dev_comm;
	return weft_plugin_connect(ctx_v9, dev, config, handle, send_comm);
}

static ncclResult_t connect_v9(int dev, void *handle, void **send_comm, void **dev_comm)
{
	return connect_v11(ctx_v9, dev, handle, send_comm, dev_comm);
}

static ncclResult_t connect_v7(int dev, void *handle, void **send_comm, void **dev_comm)
{
	return connect_v11(ctx_v6, dev, handle, send_comm, dev_comm);
}

/*
 * NCCL 2.20 to 2.23 offer isend the whole rest of a registered user buffer, and count on it to send
 * only as much as the receiver has posted.
 */
static ncclResult_t connect_v8(int dev, void *handle, void **send_comm, void **dev_comm)
{
	ncclResult_t result = connect_v7(dev, handle, send_comm, dev_comm);

	if (*send_comm)
		weft_conn_allow_trimming(*send_comm);
	return result;
}

static ncclResult_t connect_v6(int dev, void *handle, void **send_comm)
{
	return connect_v11(ctx_v6, dev, handle, send_comm, NULL);
}

static ncclResult_t accept_v6(void *listen_comm, void **recv_comm)
{
	return weft_plugin_accept(listen_comm, recv_comm, NULL);
}

/* A negative int becomes a size that is refused as too large. */
static ncclResult_t reg_mr_v6(void *comm, void *data, int len, int type, void **mhandle)
{
	return weft_plugin_reg_mr(comm, data, (size_t)len, type, mhandle);
}

static ncclResult_t isend_v9(void *comm, void *data, size_t len, int tag, void *mhandle,
			     void **request)
{
	return weft_plugin_isend(comm, data, len, tag, mhandle, NULL, request);
}

static ncclResult_t isend_v6(void *comm, void *data, int len, int tag, void *mhandle,
			     void **request)
{
	return weft_plugin_isend(comm, data, (size_t)len, tag, mhandle, NULL, request);
}

static ncclResult_t irecv_v9(void *comm, int n, void **data, size_t *lens, int *tags,
			     void **mhandles, void **request)
{
	return weft_plugin_irecv(comm, n, data, lens, tags, mhandles, NULL, request);
}

static ncclResult_t irecv_v6(void *comm, int n, void **data, int *lens, int *tags, void **mhandles,
			     void **request)
{
	size_t wide[WEFT_MAX_GROUP] = { 0 };

	for (int i = 0; i < WEFT_MIN(n, WEFT_MAX_GROUP); i++)
		wide[i] = (size_t)lens[i];
	*request = NULL; /* These versions pass no hint in *request. */
	return weft_plugin_irecv(comm, n, data, wide, tags, mhandles, NULL, request);
}

/* clang-format off */
#define COMMON \
	.name = "Weft", .reg_mr_dma_buf = weft_plugin_reg_mr_dma_buf, \
	.dereg_mr = weft_plugin_dereg_mr, .iflush = weft_plugin_iflush, .test = weft_plugin_test, \
	.close_send = weft_plugin_close, .close_recv = weft_plugin_close, \
	.close_listen = weft_plugin_close_listen
#define UNTIL_V8 \
	COMMON, .init = init_v6, .devices = devices_v6, .listen = listen_v6, .isend = isend_v6, \
	.irecv = irecv_v6
#define SINCE_V7 .accept = weft_plugin_accept, .irecv_consumed = weft_plugin_irecv_consumed
#define SINCE_V9 COMMON, SINCE_V7, .devices = devices_v9, .reg_mr = weft_plugin_reg_mr
#define SINCE_V10 SINCE_V9, .isend = weft_plugin_isend, .irecv = weft_plugin_irecv
#define SINCE_V11 \
	SINCE_V10, .init = weft_plugin_init, .listen = weft_plugin_listen, .connect = connect_v11, \
	.finalize = weft_plugin_finalize

WEFT_EXPORT const struct nccl_net_v6 ncclNetPlugin_v6 = {
	UNTIL_V8, .get_properties = weft_plugin_properties_v6, .connect = connect_v6,
	.accept = accept_v6, .reg_mr = reg_mr_v6,
};

WEFT_EXPORT const struct nccl_net_v7 ncclNetPlugin_v7 = {
	UNTIL_V8, .get_properties = weft_plugin_properties_v7, .connect = connect_v7,
	SINCE_V7, .reg_mr = reg_mr_v6,
};

WEFT_EXPORT const struct nccl_net_v8 ncclNetPlugin_v8 = {
	UNTIL_V8, .get_properties = weft_plugin_properties_v8, .connect = connect_v8,
	SINCE_V7, .reg_mr = weft_plugin_reg_mr,
};

WEFT_EXPORT const struct nccl_net_v9 ncclNetPlugin_v9 = {
	SINCE_V9, .init = init_v9, .get_properties = weft_plugin_properties_v9,
	.listen = listen_v9, .connect = connect_v9, .isend = isend_v9, .irecv = irecv_v9,
	.make_vdevice = make_vdevice_v9,
};

WEFT_EXPORT const struct nccl_net_v10 ncclNetPlugin_v10 = {
	SINCE_V10, .init = init_v10, .get_properties = weft_plugin_properties_v9,
	.listen = listen_v9, .connect = connect_v10, .make_vdevice = make_vdevice_v9,
};

WEFT_EXPORT const struct nccl_net_v11 ncclNetPlugin_v11 = {
	SINCE_V11, .get_properties = weft_plugin_properties_v11, .make_vdevice = make_vdevice_v9,
};

WEFT_EXPORT const struct nccl_net_v12 ncclNetPlugin_v12 = {
	SINCE_V11, .get_properties = weft_plugin_properties_v12, .make_vdevice = make_vdevice_v12,
};
/* clang-format on */
