#include "tests/support/abi.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/capture.h"

static char rubbish;
static _Atomic int times_opened;

void *net_entry(const struct net *net, enum entry entry)
{
	void *pointer;

	memcpy(&pointer, net->table + entry, sizeof(pointer));
	return pointer;
}

static void *open_plugin(int flags)
{
	const char *path = getenv("TEST_PLUGIN");

	return dlopen(path ? path : TEST_PLUGIN, RTLD_NOW | RTLD_LOCAL | flags);
}

const char *plugin_table(const char *kind, int version)
{
	void *library = open_plugin(0);
	const char *table;
	char symbol[32];

	/* No test may dial through the machine's own interface. */
	setenv("NCCL_SOCKET_IFNAME", "=lo", 0);
	/* The capturing logger keeps warnings, as NCCL's does at this level. */
	setenv("NCCL_DEBUG", "WARN", 0);
	snprintf(symbol, sizeof(symbol), "nccl%sPlugin_v%d", kind, version);
	table = library ? dlsym(library, symbol) : NULL;
	if (!table) {
		fprintf(stderr, "%s\n", dlerror());
		abort();
	}
	times_opened++;
	return table;
}

bool plugin_unload(void)
{
	void *library = open_plugin(RTLD_NOLOAD);

	for (times_opened++; library && times_opened; times_opened--)
		dlclose(library);
	library = open_plugin(RTLD_NOLOAD);
	return library && !dlclose(library);
}

int net_init(struct net *net, int version)
{
	int config = net->traffic_class ? net->traffic_class : -1;

	net->version = version;
	net->traffic_class = config;
	net->table = plugin_table("Net", version);
	if (version < 10)
		return NET_CALL(net, INIT, void *)(capture_log);
	if (version == 10)
		return NET_CALL(net, INIT, void *, void *)(capture_log, NULL);
	net->ctx = &rubbish;
	return NET_CALL(net, INIT, void **, uint64_t, int *, void *, void *)(&net->ctx, 1, &config,
									     capture_log, NULL);
}

int net_finalize(struct net *net)
{
	return net->version < 11 ? OK : NET_CALL(net, FINALIZE, void *)(net->ctx);
}

int net_devices(const struct net *net)
{
	int count = -1;

	return NET_CALL(net, DEVICES, int *)(&count) == OK ? count : -1;
}

static int64_t field(const unsigned char *raw, int offset, size_t size)
{
	int64_t wide = -2;
	int32_t word;
	int16_t half;

	if (offset < 0)
		return wide;
	if (size == 2)
		return memcpy(&half, raw + offset, size), half;
	if (size == 4)
		return memcpy(&word, raw + offset, size), word;
	memcpy(&wide, raw + offset, size);
	return wide;
}

int net_properties(const struct net *net, int device, struct props *props)
{
	static const int sizes[] = { 48, 56, 64, 104, 104, 112, 128 };
	static const int speeds[] = { 28, 28, 32, 36, 36, 36, 36 };
	int v = net->version, size = sizes[v - ABI_OLDEST], speed = speeds[v - ABI_OLDEST];
	int limits = v == 12 ? 104 : v >= 9 ? 88 : -99, result;
	_Alignas(8) unsigned char raw[160];

	memset(raw, 0x5a, sizeof(raw));
	result = NET_CALL(net, GET_PROPERTIES, int, void *)(device, raw);
	memcpy(&props->name, raw, 8);
	memcpy(&props->pci_path, raw + 8, 8);
	memcpy(&props->guid, raw + 16, 8);
	memcpy(&props->latency, raw + speed + 8, 4);
	props->ptr_support = (int)field(raw, 24, 4);
	props->reg_is_global = (int)field(raw, v >= 8 ? 28 : -1, 4);
	props->force_flush = (int)field(raw, v >= 9 ? 32 : -1, 4);
	props->speed = (int)field(raw, speed, 4);
	props->port = (int)field(raw, speed + 4, 4);
	props->max_comms = (int)field(raw, speed + 12, 4);
	props->max_recvs = (int)field(raw, speed + 16, 4);
	props->device_type = (int)field(raw, v >= 7 ? speed + 20 : -1, 4);
	props->device_version = (int)field(raw, v >= 7 ? speed + 24 : -1, 4);
	props->member_count = (int)field(raw, v >= 9 ? 64 : -1, 4);
	for (int i = 0; i < 8; i++)
		props->members[i] =
			(int)field(raw, v == 12 || (v >= 9 && i < 4) ? 68 + 4 * i : -1, 4);
	props->max_p2p_bytes = field(raw, limits, 8);
	props->max_coll_bytes = field(raw, limits + 8, 8);
	props->max_multi_request = (int)field(raw, v >= 11 ? limits + 16 : -1, 4);
	props->rail_id = (int)field(raw, v == 12 ? 124 : -1, 2);
	props->plane_id = (int)field(raw, v == 12 ? 126 : -1, 2);
	props->overran = false;
	for (size_t i = (size_t)size; i < sizeof(raw); i++)
		props->overran |= raw[i] != 0x5a;
	return result;
}

int net_device_named(const struct net *net, const char *name)
{
	struct props props;

	for (int i = 0; i < net_devices(net); i++)
		if (net_properties(net, i, &props) == OK && !strcmp(props.name, name))
			return i;
	return -1;
}

int net_device_from(const struct net *net, const char *variable)
{
	const char *name = getenv(variable);

	return name ? net_device_named(net, name) : 0;
}

int net_listen(struct net *net, int device, void *handle, void **listen_comm)
{
	*listen_comm = &rubbish;
	if (net->version < 11)
		return NET_CALL(net, LISTEN, int, void *, void **)(device, handle, listen_comm);
	return NET_CALL(net, LISTEN, void *, int, void *, void **)(net->ctx, device, handle,
								   listen_comm);
}

int net_connect(struct net *net, int device, void *handle, void **comm)
{
	*comm = &rubbish;
	if (net->version == 6)
		return NET_CALL(net, CONNECT, int, void *, void **)(device, handle, comm);
	if (net->version < 10)
		return NET_CALL(net, CONNECT, int, void *, void **, void *)(device, handle, comm,
									    net->dev_comm);
	if (net->version == 10)
		return NET_CALL(net, CONNECT, int, int *, void *, void **,
				void *)(device, &net->traffic_class, handle, comm, net->dev_comm);
	return NET_CALL(net, CONNECT, void *, int, void *, void **,
			void *)(net->ctx, device, handle, comm, net->dev_comm);
}

int net_accept(struct net *net, void *listen_comm, void **comm)
{
	*comm = &rubbish;
	if (net->version == 6)
		return NET_CALL(net, ACCEPT, void *, void **)(listen_comm, comm);
	return NET_CALL(net, ACCEPT, void *, void **, void *)(listen_comm, comm, net->dev_comm);
}

int net_reg(const struct net *net, void *comm, void *data, size_t len, int type, void **mhandle)
{
	*mhandle = &rubbish;
	if (net->version < 8)
		return NET_CALL(net, REG_MR, void *, void *, int, int,
				void **)(comm, data, (int)len, type, mhandle);
	return NET_CALL(net, REG_MR, void *, void *, size_t, int, void **)(comm, data, len, type,
									   mhandle);
}

int net_dereg(const struct net *net, void *comm, void *mhandle)
{
	return NET_CALL(net, DEREG_MR, void *, void *)(comm, mhandle);
}

int net_isend(const struct net *net, void *comm, void *data, size_t len, int tag, void *mhandle,
	      void **request)
{
	*request = &rubbish;
	if (net->version < 9)
		return NET_CALL(net, ISEND, void *, void *, int, int, void *,
				void **)(comm, data, (int)len, tag, mhandle, request);
	if (net->version == 9)
		return NET_CALL(net, ISEND, void *, void *, size_t, int, void *,
				void **)(comm, data, len, tag, mhandle, request);
	return NET_CALL(net, ISEND, void *, void *, size_t, int, void *, void *,
			void **)(comm, data, len, tag, mhandle, NULL, request);
}

int net_irecv(const struct net *net, void *comm, int n, void **data, size_t *lens, int *tags,
	      void **mhandles, bool polled, void **request)
{
	const uintptr_t hint = 1;
	int narrow[16];

	*request = &rubbish;
	if (polled)
		memcpy(request, &hint, sizeof(hint));
	if (net->version == 9)
		return NET_CALL(net, IRECV, void *, int, void **, size_t *, int *, void **,
				void **)(comm, n, data, lens, tags, mhandles, request);
	if (net->version > 9)
		return NET_CALL(net, IRECV, void *, int, void **, size_t *, int *, void **, void **,
				void **)(comm, n, data, lens, tags, mhandles, NULL, request);
	for (int i = 0; i < n; i++)
		narrow[i] = (int)lens[i];
	return NET_CALL(net, IRECV, void *, int, void **, int *, int *, void **,
			void **)(comm, n, data, narrow, tags, mhandles, request);
}

int net_test(const struct net *net, void *request, int *done, int *sizes)
{
	*done = 0x5a5a;
	return NET_CALL(net, TEST, void *, int *, int *)(request, done, sizes);
}

int net_close(const struct net *net, enum entry which, void *comm)
{
	return NET_CALL(net, which, void *)(comm);
}
