/* Calling a net plugin through version 6 to 12 of the ncclNet table. */
#include "collectives/netplugin/netdev.h"

#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "collectives/netplugin/load.h"
#include "collectives/topo/topo.h"
#include "gdr/gdr.h"
#include "net/net.h"
#include "plugin-api/nccl_net.h"
#include "plugin-api/plugin.h"

struct weft_netdev {
	/* Every version has its members at the same offsets, and only their signatures differ. */
	union {
		const void *table;
		const struct nccl_net_v6 *v6;
		const struct nccl_net_v7 *v7;
		const struct nccl_net_v9 *v9;
		const struct nccl_net_v10 *v10;
		const struct nccl_net_v11 *v11;
	};
	int version, props_version;
	int index, count; /* among the plugin's devices */
	bool needs_reg_mr;
	void *ctx;
	struct nccl_net_config config;
};

/* Every version's properties begin with the same fields, and the newest version's are largest. */
union netdev_props {
	struct nccl_props_v12 v12;
	struct nccl_props_v9 v9;
	struct nccl_props_v8 v8;
	struct nccl_props_v7 v7;
	struct nccl_props_v6 v6;
};

static int to_errno(ncclResult_t result)
{
	if (result == ncclSuccess)
		return 0;
	return result == ncclRemoteError ? -ENOTCONN : -EIO;
}

static ncclResult_t init_plugin(struct weft_netdev *netdev)
{
	weft_logger logger = weft_log_current();

	if (netdev->version >= 11)
		return netdev->v11->init(&netdev->ctx, 0, &netdev->config, logger, NULL);
	if (netdev->version == 10)
		return netdev->v10->init(logger, NULL);
	return netdev->v6->init(logger);
}

/* The first netdev has the table. This starts the plugin, and fills in all the netdevs. */
static int start_plugin(struct weft_netdev *netdevs)
{
	bool is_weft = netdevs->table == &ncclNetPlugin_v11;

	if (init_plugin(netdevs) || netdevs->v6->devices(&netdevs->count) || netdevs->count < 1)
		return weft_refuse(ENODEV, "the network %s has no device; %s", netdevs->v6->name,
				   is_weft ? weft_why_no_device()
					   : "NCCL_DEBUG=INFO shows its log");
	weft_plugin_trust_kernels();
	weft_plugin_trust_to_drain();
	netdevs->count = WEFT_MIN(netdevs->count, WEFT_MAX_NETDEVS);
	netdevs->props_version = netdevs->version;
	for (int i = 1; i < netdevs->count; i++)
		netdevs[i] = netdevs[0];
	for (int i = 0; i < netdevs->count; i++) {
		netdevs[i].index = i;
		netdevs[i].needs_reg_mr =
			!is_weft || weft_device_get(WEFT_PORTS, i)->rails[0]->transport->one_sided;
	}
	return 0;
}

int weft_netdevs_open(const struct weft_config *config, int traffic_class,
		      struct weft_netdev **netdevs)
{
	char why[512] = "";
	struct weft_netplugin plugin = weft_netplugin_load(config, why, sizeof(why));
	struct weft_netdev *array;
	int err;

	if (!plugin.table)
		return weft_refuse(
			ENOPKG, "cannot load NCCL_NET_PLUGIN. %sUnset it to use Weft's own", why);
	array = calloc(WEFT_MAX_NETDEVS, sizeof(*array));
	if (!array)
		return weft_fail(ENOMEM, "cannot allocate a network");
	array->table = plugin.table;
	array->version = plugin.version;
	array->config.traffic_class = traffic_class;
	err = start_plugin(array);
	if (err)
		free(array);
	else
		*netdevs = array;
	return err;
}

struct weft_netdev *weft_netdevs_wrap(const struct nccl_net_v11 *table, void *ctx, int index,
				      int props_version)
{
	struct weft_netdev *netdev = malloc(sizeof(*netdev));

	if (netdev)
		*netdev = (struct weft_netdev){ .v11 = table,
						.version = 11,
						.props_version = props_version,
						.index = index,
						.count = 1,
						.needs_reg_mr = true,
						.ctx = ctx };
	return netdev;
}

struct weft_netdev *weft_netdevs_get(struct weft_netdev *netdevs, int index)
{
	return &netdevs[index % netdevs->count];
}

int weft_netdevs_drain(struct weft_netdev *netdevs, char text[WEFT_LINE_BYTES])
{
	return netdevs && netdevs->table == &ncclNetPlugin_v11
		       ? weft_plugin_drain(netdevs->ctx, text)
		       : 0;
}

void weft_netdevs_abandon(struct weft_netdev *netdevs)
{
	if (netdevs && netdevs->table == &ncclNetPlugin_v11)
		weft_plugin_abandon(netdevs->ctx);
}

void weft_netdevs_adopt_rma_group(struct weft_netdev *netdevs, void *group)
{
	if (netdevs && netdevs->table == &ncclNetPlugin_v11)
		weft_plugin_adopt_rma_group(netdevs->ctx, group);
}

void weft_netdevs_close(struct weft_netdev *netdevs)
{
	if (netdevs && netdevs->version >= 11)
		netdevs->v11->finalize(netdevs->ctx);
	free(netdevs);
}

const char *weft_netdev_plugin_name(const struct weft_netdev *netdev)
{
	return netdev->v6->name;
}

bool weft_netdev_needs_reg_mr(const struct weft_netdev *netdev)
{
	return netdev->needs_reg_mr;
}

/* The properties are all zeros if the plugin cannot give them. */
static union netdev_props get_props(const struct weft_netdev *netdev)
{
	union netdev_props props = { 0 };

	if (netdev->v9->get_properties(netdev->index, &props.v9))
		return (union netdev_props){ 0 };
	return props;
}

static struct weft_topo_nic describe(const struct weft_netdev *netdev)
{
	union netdev_props props = get_props(netdev);
	int speed = props.v6.speed, port = props.v6.port;

	if (netdev->version >= 9) {
		speed = props.v9.speed;
		port = props.v9.port;
	} else if (netdev->version == 8) {
		speed = props.v8.speed;
		port = props.v8.port;
	}
	return (struct weft_topo_nic){ props.v6.name ? props.v6.name : "",
				       props.v6.pci_path,
				       props.v6.guid,
				       netdev->index,
				       speed,
				       port,
				       .takes_gpu_memory = props.v6.ptr_support &
							   (NCCL_PTR_CUDA | NCCL_PTR_DMABUF) };
}

int weft_netdevs_describe(const struct weft_netdev *netdevs, struct weft_topo_nic *nics)
{
	for (int i = 0; i < netdevs->count; i++)
		nics[i] = describe(&netdevs[i]);
	return netdevs->count;
}

struct weft_netdev_gdr weft_netdev_gdr(const struct weft_netdev *netdev)
{
	union netdev_props props = get_props(netdev);

	return (struct weft_netdev_gdr){
		.takes_pointers = props.v6.ptr_support & NCCL_PTR_CUDA,
		.takes_dmabufs = props.v6.ptr_support & NCCL_PTR_DMABUF,
		.forces_flush = netdev->props_version >= 9 && props.v9.force_flush,
	};
}

int weft_netdev_listen(struct weft_netdev *netdev, void *handle, void **listener)
{
	if (netdev->version >= 11)
		return to_errno(netdev->v11->listen(netdev->ctx, netdev->index, handle, listener));
	return to_errno(netdev->v6->listen(netdev->index, handle, listener));
}

static bool needs_unpacking(const struct weft_netdev *netdev)
{
	union netdev_props props = get_props(netdev);

	if (netdev->props_version >= 9)
		return props.v9.device_type == NCCL_NET_DEVICE_UNPACK;
	if (netdev->props_version == 8)
		return props.v8.device_type == NCCL_NET_DEVICE_UNPACK;
	return netdev->props_version == 7 && props.v7.device_type == NCCL_NET_DEVICE_UNPACK;
}

int weft_netdev_accept(struct weft_netdev *netdev, void *listener, void **conn,
		       uint64_t *unpack_state)
{
	struct nccl_device_handle handle = { NCCL_NET_DEVICE_UNPACK, NCCL_NET_DEVICE_UNPACK_VERSION,
					     0, 0, 0 };
	void *device_handle = unpack_state && needs_unpacking(netdev) ? &handle : NULL;
	ncclResult_t result;

	if (netdev->version >= 7)
		result = netdev->v7->accept(listener, conn, &device_handle);
	else
		result = netdev->v6->accept(listener, conn);
	if (unpack_state)
		*unpack_state = handle.state;
	return to_errno(result);
}

int weft_netdev_connect(struct weft_netdev *netdev, void *handle, void **conn)
{
	int index = netdev->index;
	void *unused = NULL;

	if (netdev->version >= 11)
		return to_errno(netdev->v11->connect(netdev->ctx, index, handle, conn, &unused));
	if (netdev->version == 10)
		return to_errno(
			netdev->v10->connect(index, &netdev->config, handle, conn, &unused));
	if (netdev->version >= 7)
		return to_errno(netdev->v7->connect(index, handle, conn, &unused));
	return to_errno(netdev->v6->connect(index, handle, conn));
}

void weft_netdev_close(struct weft_netdev *netdev, void *listener, void *conn, bool is_send)
{
	if (conn && is_send)
		netdev->v6->close_send(conn);
	else if (conn)
		netdev->v6->close_recv(conn);
	if (listener)
		netdev->v6->close_listen(listener);
}

static int reg_mr_of_type(struct weft_netdev *netdev, void *conn, void *memory, size_t len,
			  int type, void **mr)
{
	if (netdev->version >= 8)
		return to_errno(netdev->v9->reg_mr(conn, memory, len, type, mr));
	if (len > INT_MAX)
		return -EINVAL;
	return to_errno(netdev->v6->reg_mr(conn, memory, (int)len, type, mr));
}

int weft_netdev_reg_mr(struct weft_netdev *netdev, void *conn, void *memory, size_t len, void **mr)
{
	return reg_mr_of_type(netdev, conn, memory, len, NCCL_PTR_HOST, mr);
}

int weft_netdev_reg_gpu_mr(struct weft_netdev *netdev, void *conn, void *memory, size_t len,
			   void **mr)
{
	struct weft_dmabuf dmabuf;
	int err;

	if (weft_netdev_gdr(netdev).takes_pointers)
		return reg_mr_of_type(netdev, conn, memory, len, NCCL_PTR_CUDA, mr);
	err = weft_gdr_export(memory, len, &dmabuf);
	if (err)
		return err;
	err = to_errno(netdev->v6->reg_mr_dma_buf(conn, memory, len, NCCL_PTR_CUDA, dmabuf.offset,
						  dmabuf.fd, mr));
	close(dmabuf.fd);
	return err;
}

void weft_netdev_dereg_mr(struct weft_netdev *netdev, void *conn, void *mr)
{
	netdev->v6->dereg_mr(conn, mr);
}

static ncclResult_t isend(const struct weft_netdev *netdev, void *conn, void *data, size_t len,
			  int tag, void *mr, void **request)
{
	if (netdev->version >= 10)
		return netdev->v10->isend(conn, data, len, tag, mr, NULL, request);
	if (netdev->version == 9)
		return netdev->v9->isend(conn, data, len, tag, mr, request);
	return netdev->v6->isend(conn, data, (int)len, tag, mr, request);
}

static ncclResult_t irecv(const struct weft_netdev *netdev, void *conn, void *data, size_t len,
			  int tag, void *mr, void **request)
{
	int int_len = (int)len;
	void *profiler_handle = NULL;

	if (netdev->version >= 10)
		return netdev->v10->irecv(conn, 1, &data, &len, &tag, &mr, &profiler_handle,
					  request);
	if (netdev->version == 9)
		return netdev->v9->irecv(conn, 1, &data, &len, &tag, &mr, request);
	return netdev->v6->irecv(conn, 1, &data, &int_len, &tag, &mr, request);
}

int weft_netdev_post(struct weft_netdev *netdev, void *conn, bool is_send, void *data, size_t len,
		     int tag, void *mr, void **request)
{
	*request = NULL;
	if (is_send)
		return to_errno(isend(netdev, conn, data, len, tag, mr, request));
	return to_errno(irecv(netdev, conn, data, len, tag, mr, request));
}

int weft_netdev_test(struct weft_netdev *netdev, void **request, int *len)
{
	int done = 0, size = 0;
	int err = to_errno(netdev->v6->test(*request, &done, &size));

	if (!err && done)
		*request = NULL;
	if (len)
		*len = size;
	return err;
}

int weft_netdev_flush(struct weft_netdev *netdev, void *conn, void *data, void *mr, void **request)
{
	int len = 1;

	*request = NULL;
	return to_errno(netdev->v6->iflush(conn, 1, &data, &len, &mr, request));
}

void weft_netdev_recv_consumed(struct weft_netdev *netdev, void *conn, void *request)
{
	if (netdev->v7->irecv_consumed)
		netdev->v7->irecv_consumed(conn, 1, request);
}
