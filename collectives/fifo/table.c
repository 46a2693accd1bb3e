#include "collectives/fifo/table.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/text.h"
#include "collectives/topo/topo.h"
#include "gdr/gdr.h"
#include "net/net.h"
#include "plugin-api/nccl_net.h"
#include "plugin-api/plugin.h"

/* Every version has its members in the same places, and only their forms differ. */
struct weft_network {
	union {
		const void *table;
		const struct nccl_net_v6 *v6;
		const struct nccl_net_v7 *v7;
		const struct nccl_net_v9 *v9;
		const struct nccl_net_v10 *v10;
		const struct nccl_net_v11 *v11;
	};
	int version, props_version;
	int device, count;
	bool pins;
	void *ctx;
	struct nccl_net_config config;
};

static int errno_of(ncclResult_t result)
{
	return result == ncclSuccess ? 0 : result == ncclRemoteError ? -ENOTCONN : -EIO;
}

void *weft_plugin_open(const char *kind, const char *name, char *why, size_t size)
{
	char path[WEFT_VALUE_BYTES + 32];
	void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);

	snprintf(path, sizeof(path), "libnccl-%s-%s.so", kind, name);
	if (!library && !strchr(name, '/'))
		library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
	if (!library)
		weft_text_append(why, size, "%s: %s. ", name, dlerror());
	return library;
}

const void *weft_plugin_find(void *library, const char *stem, int oldest, int newest, int *version)
{
	for (*version = newest; library && *version >= oldest; --*version) {
		char symbol[40];
		const void *table;

		snprintf(symbol, sizeof(symbol), "%s_v%d", stem, *version);
		if ((table = dlsym(library, symbol)))
			return table;
	}
	return NULL;
}

/* The first of a list that loads. A library stays loaded, since it may have threads. */
static void *find_table(struct weft_network *network, const struct weft_config *config, char *why,
			size_t size)
{
	char names[WEFT_VALUE_BYTES];

	weft_text_copy(names, sizeof(names), config->net_plugin);
	for (char *rest = names; rest;) {
		const char *name = weft_text_trim(strsep(&rest, ","));
		void *library;

		if (!*name || !strcasecmp(name, "weft") || !strcasecmp(name, "none")) {
			network->table = &ncclNetPlugin_v11;
			network->version = 11;
			return NULL;
		}
		library = weft_plugin_open("net", name, why, size);
		if ((network->table =
			     weft_plugin_find(library, "ncclNetPlugin", 6, 12, &network->version)))
			return library;
		if (library)
			weft_text_append(why, size, "%s: it has no ncclNetPlugin_v6 to v12. ",
					 name);
	}
	return NULL;
}

void *weft_table_library(const struct weft_config *config)
{
	char why[8] = "";

	return find_table(&(struct weft_network){ .version = 0 }, config, why, sizeof(why));
}

static int start(struct weft_network *first)
{
	weft_logger logger = weft_log_current();
	ncclResult_t result = first->version >= 11   ? first->v11->init(&first->ctx, 0,
									&first->config, logger, NULL)
			      : first->version == 10 ? first->v10->init(logger, NULL)
						     : first->v6->init(logger);

	if (result || first->v6->devices(&first->count) || first->count < 1)
		return weft_refuse(ENODEV, "the network %s has no device", first->v6->name);
	weft_plugin_trust_kernels();
	first->count = WEFT_MIN(first->count, WEFT_TABLE_DEVICES);
	first->props_version = first->version;
	for (int device = first->count; device--;) {
		first->device = device;
		first->pins = first->table != &ncclNetPlugin_v11 ||
			      weft_device_get(WEFT_PORTS, device)->rails[0]->transport->one_sided;
		first[device] = *first;
	}
	return 0;
}

int weft_table_open(const struct weft_config *config, int traffic_class, struct weft_network **out)
{
	struct weft_network *first = calloc(WEFT_TABLE_DEVICES, sizeof(*first));
	char why[512] = "";
	int err;

	if (!first)
		return weft_fail(ENOMEM, "cannot allocate a network");
	first->config.traffic_class = traffic_class;
	find_table(first, config, why, sizeof(why));
	err = first->table
		      ? start(first)
		      : weft_refuse(ENOPKG,
				    "cannot load NCCL_NET_PLUGIN. %sUnset it to use Weft's own",
				    why);
	if (err)
		free(first);
	else
		*out = first;
	return err;
}

struct weft_network *weft_table_wrap(const struct nccl_net_v11 *table, void *ctx, int device,
				     int version)
{
	struct weft_network *network = malloc(sizeof(*network));

	if (network)
		*network = (struct weft_network){ { table }, 11,   version,   device,
						  1,         true, .ctx = ctx };
	return network;
}

struct weft_network *weft_table_device(struct weft_network *first, int device)
{
	return first + device % first->count;
}

void weft_table_close(struct weft_network *first)
{
	if (first && first->version >= 11)
		first->v11->finalize(first->ctx);
	free(first);
}

const char *weft_table_name(const struct weft_network *network)
{
	return network->v6->name;
}

bool weft_table_pins(const struct weft_network *network)
{
	return network->pins;
}

/* Every version's properties begin alike, and the newest has room for any. */
union properties {
	struct nccl_props_v12 v12;
	struct nccl_props_v9 v9;
	struct nccl_props_v8 v8;
	struct nccl_props_v7 v7;
	struct nccl_props_v6 v6;
};

static union properties properties_of(const struct weft_network *network)
{
	union properties props = { 0 };

	return network->v9->get_properties(network->device, &props.v9) ? (union properties){ 0 }
								       : props;
}

int weft_table_list(const struct weft_network *first, struct weft_topo_nic *nics)
{
	for (int device = 0, version = first->version; device < first->count; device++) {
		union properties props = properties_of(first + device);

		nics[device] = (struct weft_topo_nic){
			props.v6.name ? props.v6.name : "",
			props.v6.pci_path,
			props.v6.guid,
			device,
			version >= 9   ? props.v9.speed
			: version == 8 ? props.v8.speed
				       : props.v6.speed,
			version >= 9   ? props.v9.port
			: version == 8 ? props.v8.port
				       : props.v6.port,
			.takes_gpu_memory = props.v6.ptr_support & (NCCL_PTR_CUDA | NCCL_PTR_DMABUF)
		};
	}
	return first->count;
}

struct weft_gpu_direct weft_table_gpu_direct(const struct weft_network *network)
{
	union properties props = properties_of(network);

	return (struct weft_gpu_direct){ props.v6.ptr_support & NCCL_PTR_CUDA,
					 props.v6.ptr_support & NCCL_PTR_DMABUF,
					 network->props_version >= 9 && props.v9.force_flush };
}

int weft_table_listen(struct weft_network *network, void *handle, void **listening)
{
	return errno_of(
		network->version >= 11
			? network->v11->listen(network->ctx, network->device, handle, listening)
			: network->v6->listen(network->device, handle, listening));
}

static bool unpacks(const struct weft_network *network)
{
	union properties props = properties_of(network);
	int version = network->props_version;

	return version >= 7 && (version >= 9   ? props.v9.device_type
				: version == 8 ? props.v8.device_type
					       : props.v7.device_type) == NCCL_NET_DEVICE_UNPACK;
}

int weft_table_accept(struct weft_network *network, void *listening, void **connection,
		      uint64_t *unpack)
{
	struct nccl_device_handle handle = { NCCL_NET_DEVICE_UNPACK, NCCL_NET_DEVICE_UNPACK_VERSION,
					     0, 0, 0 };
	void *offer = unpack && unpacks(network) ? &handle : NULL;
	int err =
		errno_of(network->version >= 7 ? network->v7->accept(listening, connection, &offer)
					       : network->v6->accept(listening, connection));

	if (unpack)
		*unpack = handle.state;
	return err;
}

int weft_table_connect(struct weft_network *network, void *handle, void **connection)
{
	int device = network->device;
	void *unused = NULL;

	if (network->version >= 11)
		return errno_of(
			network->v11->connect(network->ctx, device, handle, connection, &unused));
	if (network->version == 10)
		return errno_of(network->v10->connect(device, &network->config, handle, connection,
						      &unused));
	return errno_of(network->version >= 7
				? network->v7->connect(device, handle, connection, &unused)
				: network->v6->connect(device, handle, connection));
}

static int register_as(struct weft_network *network, void *connection, void *memory, size_t len,
		       int type, void **registration)
{
	if (network->version < 8 && len > INT_MAX)
		return -EINVAL;
	return errno_of(
		network->version >= 8
			? network->v9->reg_mr(connection, memory, len, type, registration)
			: network->v6->reg_mr(connection, memory, (int)len, type, registration));
}

int weft_table_register(struct weft_network *network, void *connection, void *memory, size_t len,
			void **registration)
{
	return register_as(network, connection, memory, len, NCCL_PTR_HOST, registration);
}

int weft_table_register_gpu(struct weft_network *network, void *connection, void *memory,
			    size_t len, void **registration)
{
	struct weft_dmabuf exported;
	int err;

	if (weft_table_gpu_direct(network).pointers)
		return register_as(network, connection, memory, len, NCCL_PTR_CUDA, registration);
	err = weft_gdr_export(memory, len, &exported);
	if (err)
		return err;
	err = errno_of(network->v6->reg_mr_dma_buf(connection, memory, len, NCCL_PTR_CUDA,
						   exported.offset, exported.fd, registration));
	close(exported.fd);
	return err;
}

int weft_table_flush(struct weft_network *network, void *connection, void *data, void *registration,
		     void **request)
{
	*request = NULL;
	return errno_of(
		network->v6->iflush(connection, 1, &data, &(int){ 1 }, &registration, request));
}

int weft_table_post(struct weft_network *network, void *connection, bool send, void *data,
		    size_t len, int tag, void *registration, void **request)
{
	int short_len = (int)len;
	void *profiled = NULL;

	*request = NULL;
	if (network->version >= 10)
		return errno_of(send ? network->v10->isend(connection, data, len, tag, registration,
							   NULL, request)
				     : network->v10->irecv(connection, 1, &data, &len, &tag,
							   &registration, &profiled, request));
	if (network->version == 9)
		return errno_of(
			send ? network->v9->isend(connection, data, len, tag, registration, request)
			     : network->v9->irecv(connection, 1, &data, &len, &tag, &registration,
						  request));
	return errno_of(
		send ? network->v6->isend(connection, data, short_len, tag, registration, request)
		     : network->v6->irecv(connection, 1, &data, &short_len, &tag, &registration,
					  request));
}

int weft_table_test(struct weft_network *network, void **request)
{
	int done = 0, size, err = errno_of(network->v6->test(*request, &done, &size));

	if (!err && done)
		*request = NULL;
	return err;
}

void weft_table_consumed(struct weft_network *network, void *connection, void *request)
{
	if (network->v7->irecv_consumed)
		network->v7->irecv_consumed(connection, 1, request);
}

void weft_table_deregister(struct weft_network *network, void *connection, void *registration)
{
	network->v6->dereg_mr(connection, registration);
}

void weft_table_release(struct weft_network *network, void *listening, void *connection, bool send)
{
	if (connection)
		(send ? network->v6->close_send : network->v6->close_recv)(connection);
	if (listening)
		network->v6->close_listen(listening);
}
