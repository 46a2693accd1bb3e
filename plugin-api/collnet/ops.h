/*
 * The interface between the software CollNet, which is the module lib/weft/collnet.so, and its
 * host, which is the plugin or libweft. Each side calls the other through one table of operations.
 *
 * The module holds no copy of net/ or gdr/. It uses the host's, and so shares the host's devices,
 * listener and service thread. Results are as in net/net.h.
 */
#ifndef WEFT_PLUGIN_API_COLLNET_OPS_H
#define WEFT_PLUGIN_API_COLLNET_OPS_H

#include "base/reduction.h"
#include "gdr/gdr.h"
#include "net/net.h"

/* How many operations may be open. NCCL has one a channel, and stops testing a declined channel. */
#define WEFT_COLLNET_MAX_REQS 256

/* What the module needs of its host. Each member is the function weft_<member> of net/ or gdr/. */
struct weft_collnet_host_ops {
	__typeof__(weft_device_get) *device_get;
	__typeof__(weft_scope_open) *scope_open;
	__typeof__(weft_scope_close) *scope_close;
	__typeof__(weft_listen_open) *listen_open;
	__typeof__(weft_listen_accept) *listen_accept;
	__typeof__(weft_conn_connect) *conn_connect;
	__typeof__(weft_conn_close) *conn_close;
	__typeof__(weft_mr_register) *mr_register;
	__typeof__(weft_mr_deregister) *mr_deregister;
	__typeof__(weft_conn_send) *conn_send;
	__typeof__(weft_conn_recv) *conn_recv;
	__typeof__(weft_req_test) *req_test;
	__typeof__(weft_gdr_read) *gdr_read;
	__typeof__(weft_gdr_write_unordered) *gdr_write_unordered;
};

enum weft_collnet_kind {
	WEFT_COLLNET_ALL_REDUCE,
	WEFT_COLLNET_ALL_GATHER,
	WEFT_COLLNET_REDUCE_SCATTER,
	WEFT_COLLNET_KINDS
};

struct weft_collnet_buffer {
	char *data;
	struct weft_stager *stager; /* NULL for host memory */
};

/*
 * One operation, as NCCL asks for it. An all-gather or a reduce-scatter works on a range of all
 * ranks' shares, laid end to end; NCCL's ABI calls that range a window. An all-gather's input and a
 * reduce-scatter's output hold only the part of the range that lies in this rank's share.
 */
struct weft_collnet_args {
	enum weft_collnet_kind kind;
	int type, op;         /* as the caller gave them, unchecked; 0 in an all-gather */
	size_t count;         /* the elements of an all-reduce */
	size_t share;         /* the bytes of each rank's share */
	size_t offset, bytes; /* the range */
	struct weft_collnet_buffer input, output;
};

struct weft_collnet_listen;
struct weft_collnet_ring;
struct weft_collnet_req;

/*
 * The module's table. The calls on listens are thread-safe. A ring and its requests belong to one
 * thread at a time.
 */
struct weft_collnet_ops {
	/*
	 * Fill this rank's handle. owner is a key for close_listens_of(), or NULL. The listen and
	 * its ring remember host, because the plugin and libweft can both use the module in one
	 * process.
	 */
	int (*listen)(const struct weft_collnet_host_ops *host, const void *owner,
		      enum weft_view view, int device, void *handle,
		      struct weft_collnet_listen **out);
	/*
	 * Given every rank's handle, connect to both neighbours in the ring. This blocks for at
	 * most WEFT_CONNECT_TIMEOUT. A listen serves one connect.
	 */
	int (*connect)(struct weft_collnet_listen *listen, void *const *handles, int ranks,
		       int rank, struct weft_collnet_ring **out);
	void (*close_listen)(struct weft_collnet_listen *listen);
	/*
	 * Close what owner has left open. NCCL closes no listen after a failed connect or an abort.
	 */
	void (*close_listens_of)(const void *owner);

	/*
	 * Start an operation. Returns -EAGAIN until the operation that was posted
	 * WEFT_COLLNET_MAX_REQS earlier has been reported done.
	 */
	int (*post)(struct weft_collnet_ring *ring, const struct weft_collnet_args *args,
		    struct weft_collnet_req **out);
	/*
	 * Returns -EAGAIN until req has its result and owes the other ranks nothing, and then frees
	 * req. Returns -EMSGSIZE if two ranks posted different operations.
	 */
	int (*test)(struct weft_collnet_req *req, size_t *bytes);
	/* Open operations are dropped. */
	void (*close)(struct weft_collnet_ring *ring);
};

static inline bool weft_collnet_can_reduce(int type, int op)
{
	return type >= 0 && type < WEFT_TYPES && op >= 0 && op < WEFT_OPS;
}

#endif
