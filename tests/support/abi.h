/*
 * The plugin library as NCCL sees it: opened with dlopen, and called through byte offsets. Nothing
 * here comes from plugin-api/, so a mistake in its structs cannot cancel out.
 */
#ifndef WEFT_TESTS_ABI_H
#define WEFT_TESTS_ABI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ABI_OLDEST 6
#define ABI_NEWEST 12
#define HANDLE_BYTES 128

/* NCCL's result codes. */
enum {
	OK,
	SYSTEM_ERROR = 2,
	INVALID_ARGUMENT = 4,
	INVALID_USAGE = 5,
	REMOTE_ERROR = 6
};
/* NCCL's pointer types. */
enum {
	HOST_MEMORY = 1,
	GPU_MEMORY = 2,
	DMABUF_MEMORY = 4
};

/* The byte offset of each entry in the net table. */
enum entry {
	NAME = 0,
	INIT = 8,
	DEVICES = 16,
	GET_PROPERTIES = 24,
	LISTEN = 32,
	CONNECT = 40,
	ACCEPT = 48,
	REG_MR = 56,
	REG_MR_DMABUF = 64,
	DEREG_MR = 72,
	ISEND = 80,
	IRECV = 88,
	IFLUSH = 96,
	TEST = 104,
	CLOSE_SEND = 112,
	CLOSE_RECV = 120,
	CLOSE_LISTEN = 128,
	GET_DEVICE_MR = 136,
	IRECV_CONSUMED = 144,
	MAKE_VDEVICE = 152,
	FINALIZE = 160,
	SET_NET_ATTR = 168,
};

struct net {
	int version;
	const char *table;
	void *ctx;
	int traffic_class;
	void *dev_comm; /* passed to connect and accept as the place for a device handle */
};

#define PROP_ABSENT (-2)

/*
 * A device's properties in one form for all versions. A field that a version lacks is PROP_ABSENT.
 */
struct props {
	const char *name, *pci_path;
	uint64_t guid;
	int ptr_support, reg_is_global, force_flush, speed, port, max_comms, max_recvs;
	int device_type, device_version, member_count, members[8], max_multi_request;
	int rail_id, plane_id;
	float latency;
	int64_t max_p2p_bytes, max_coll_bytes;
	bool overran; /* the plugin wrote past the struct */
};

/* Find ncclKINDPlugin_vVERSION in the library that TEST_PLUGIN names, or else in this build's. */
const char *plugin_table(const char *kind, int version);
/* Close the library as often as it has been opened. Returns whether it is still in memory. */
bool plugin_unload(void);

void *net_entry(const struct net *net, enum entry entry);
#define NET_CALL(net, entry, ...) ((int (*)(__VA_ARGS__))net_entry(net, entry))

/* Load the net table, and init it with the capturing logger. */
int net_init(struct net *net, int version);
int net_finalize(struct net *net);
int net_devices(const struct net *net);
int net_properties(const struct net *net, int device, struct props *props);
/*
 * The device that an environment variable names: 0 if it is unset, -1 if there is no such device.
 */
int net_device_from(const struct net *net, const char *variable);
int net_device_named(const struct net *net, const char *name);

/* The calls of the table. Each fills its outputs with rubbish first, as NCCL may leave them. */
int net_listen(struct net *net, int device, void *handle, void **listen_comm);
int net_connect(struct net *net, int device, void *handle, void **comm);
int net_accept(struct net *net, void *listen_comm, void **comm);
int net_reg(const struct net *net, void *comm, void *data, size_t len, int type, void **mhandle);
int net_dereg(const struct net *net, void *comm, void *mhandle);
int net_isend(const struct net *net, void *comm, void *data, size_t len, int tag, void *mhandle,
	      void **request);
int net_irecv(const struct net *net, void *comm, int n, void **data, size_t *lens, int *tags,
	      void **mhandles, bool polled, void **request);
int net_test(const struct net *net, void *request, int *done, int *sizes);
/*
 * Call this between the polls of a wait that started at `began`. It only yields while this thread's
 * requests keep completing. Otherwise it naps, for longer as the wait goes on, which leaves the
 * cores to the other suites.
 */
void pause_in_wait(uint64_t began);
/* Tell pause_in_wait() that a request of another table has completed. */
void note_request_done(void);
int net_close(const struct net *net, enum entry which, void *comm);

#endif
