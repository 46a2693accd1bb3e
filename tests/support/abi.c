#include "tests/support/abi.h"

#include <dlfcn.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "tests/support/capture.h"
#include "tests/support/pattern.h"

#define SPIN_NS (2 * WEFT_MSEC)
#define SHORTEST_NAP_US 100
#define LONGEST_NAP_US 2000

static char rubbish;
static _Atomic int times_opened;
static _Thread_local uint64_t last_done_at;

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

/* Where a version's properties struct has each field whose place varies, and the struct's size. */
struct props_layout {
	int size;
	int reg_is_global, force_flush;
	int speed; /* port, latency, max_comms and max_recvs follow it, 4 bytes each */
	int device_type, member_count, max_members;
	int max_p2p_bytes, max_multi_request, rail_id;
};

#define ABSENT 0 /* as an offset; only the name is at 0 */

static const struct props_layout layouts[ABI_NEWEST + 1] = {
	[6] = { 48, ABSENT, ABSENT, 28, ABSENT, ABSENT, 0, ABSENT, ABSENT, ABSENT },
	[7] = { 56, ABSENT, ABSENT, 28, 48, ABSENT, 0, ABSENT, ABSENT, ABSENT },
	[8] = { 64, 28, ABSENT, 32, 52, ABSENT, 0, ABSENT, ABSENT, ABSENT },
	[9] = { 104, 28, 32, 36, 56, 64, 4, 88, ABSENT, ABSENT },
	[10] = { 104, 28, 32, 36, 56, 64, 4, 88, ABSENT, ABSENT },
	[11] = { 112, 28, 32, 36, 56, 64, 4, 88, 104, ABSENT },
	[12] = { 128, 28, 32, 36, 56, 64, 8, 104, 120, 124 },
};

/* Read the index-th of a run of signed integers of one size that starts at the offset. */
static int64_t read_int(const unsigned char *raw, int offset, size_t size, int index)
{
	const unsigned char *at = raw + offset + (size_t)index * size;
	int64_t wide;
	int32_t word;
	int16_t half;

	if (offset == ABSENT)
		return PROP_ABSENT;
	switch (size) {
	case sizeof(half):
		memcpy(&half, at, size);
		return half;
	case sizeof(word):
		memcpy(&word, at, size);
		return word;
	default:
		memcpy(&wide, at, size);
		return wide;
	}
}

int net_properties(const struct net *net, int device, struct props *props)
{
	const struct props_layout *layout = &layouts[net->version];
	const unsigned char canary = 0x5a;
	_Alignas(8) unsigned char raw[160];
	int result;

	memset(raw, canary, sizeof(raw));
	result = NET_CALL(net, GET_PROPERTIES, int, void *)(device, raw);
	memcpy(&props->name, raw, 8);
	memcpy(&props->pci_path, raw + 8, 8);
	memcpy(&props->guid, raw + 16, 8);
	props->ptr_support = (int)read_int(raw, 24, 4, 0);
	props->reg_is_global = (int)read_int(raw, layout->reg_is_global, 4, 0);
	props->force_flush = (int)read_int(raw, layout->force_flush, 4, 0);
	props->speed = (int)read_int(raw, layout->speed, 4, 0);
	props->port = (int)read_int(raw, layout->speed, 4, 1);
	memcpy(&props->latency, raw + layout->speed + 8, 4);
	props->max_comms = (int)read_int(raw, layout->speed, 4, 3);
	props->max_recvs = (int)read_int(raw, layout->speed, 4, 4);
	props->device_type = (int)read_int(raw, layout->device_type, 4, 0);
	props->device_version = (int)read_int(raw, layout->device_type, 4, 1);
	props->member_count = (int)read_int(raw, layout->member_count, 4, 0);
	for (int i = 0; i < 8; i++) {
		int offset = i < layout->max_members ? layout->member_count : ABSENT;

		props->members[i] = (int)read_int(raw, offset, 4, 1 + i);
	}
	props->max_p2p_bytes = read_int(raw, layout->max_p2p_bytes, 8, 0);
	props->max_coll_bytes = read_int(raw, layout->max_p2p_bytes, 8, 1);
	props->max_multi_request = (int)read_int(raw, layout->max_multi_request, 4, 0);
	props->rail_id = (int)read_int(raw, layout->rail_id, 2, 0);
	props->plane_id = (int)read_int(raw, layout->rail_id, 2, 1);
	props->overran = !all_bytes_are((char *)raw + layout->size,
					sizeof(raw) - (size_t)layout->size, canary);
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
	int result;

	*done = 0x5a5a;
	result = NET_CALL(net, TEST, void *, int *, int *)(request, done, sizes);
	if (result == OK && *done)
		note_request_done();
	return result;
}

void note_request_done(void)
{
	last_done_at = weft_now();
}

void pause_in_wait(uint64_t began)
{
	uint64_t idle_ns = weft_now() - WEFT_MAX(began, last_done_at);
	uint64_t nap_us = WEFT_MIN(idle_ns / WEFT_USEC / 32, LONGEST_NAP_US);

	if (idle_ns < SPIN_NS)
		sched_yield();
	else
		usleep((useconds_t)WEFT_MAX(nap_us, SHORTEST_NAP_US));
}

int net_close(const struct net *net, enum entry which, void *comm)
{
	return NET_CALL(net, which, void *)(comm);
}
