/*
 * A netdev is one device of a communicator's net plugin, which is Weft's own or the one that
 * NCCL_NET_PLUGIN names. These functions hide which version of the ncclNet table the plugin has.
 * They return 0 or a negative errno. As in ncclNet, a NULL connection or request means "not yet".
 */
#ifndef WEFT_COLLECTIVES_NETPLUGIN_NETDEV_H
#define WEFT_COLLECTIVES_NETPLUGIN_NETDEV_H

#include "base/log.h"
#include "base/settings.h"

#define WEFT_MAX_NETDEVS 64

struct weft_netdev;
struct weft_topo_nic;
struct nccl_net_v11;

/* Start the plugin, and give the array of its netdevs. The array is constant until it is closed. */
int weft_netdevs_open(const struct weft_config *config, int traffic_class,
		      struct weft_netdev **netdevs);
/* The netdev with the plugin's number `index`, modulo the number of netdevs. */
struct weft_netdev *weft_netdevs_get(struct weft_netdev *netdevs, int index);
/* Describe each netdev for the topology. Returns how many there are. */
int weft_netdevs_describe(const struct weft_netdev *netdevs, struct weft_topo_nic *nics);
/*
 * Make an array of one netdev from a table that is already started. The table's get_properties()
 * fills in the layout of props_version. Returns NULL if there is no memory.
 */
struct weft_netdev *weft_netdevs_wrap(const struct nccl_net_v11 *table, void *ctx, int index,
				      int props_version);
/*
 * As weft_scope_drain() in net/net.h, for the connections of all the netdevs, which may be NULL.
 * Another plugin than Weft's own answers for the sends that it has reported done.
 */
int weft_netdevs_drain(struct weft_netdev *netdevs, char text[WEFT_LINE_BYTES]);
/* As weft_scope_abandon(), likewise. */
void weft_netdevs_abandon(struct weft_netdev *netdevs);
/* Have those two answer for a group of Weft's own RMA table too, if the plugin is Weft's own. */
void weft_netdevs_adopt_rma_group(struct weft_netdev *netdevs, void *group);
/* netdevs may be NULL. */
void weft_netdevs_close(struct weft_netdev *netdevs);

const char *weft_netdev_plugin_name(const struct weft_netdev *netdev);
/* Whether memory must be registered. Only Weft's TCP is known to do without registration. */
bool weft_netdev_needs_reg_mr(const struct weft_netdev *netdev);

/* What a netdev can do with GPU memory. */
struct weft_netdev_gdr {
	bool takes_pointers, takes_dmabufs;
	bool forces_flush;
};

struct weft_netdev_gdr weft_netdev_gdr(const struct weft_netdev *netdev);

int weft_netdev_listen(struct weft_netdev *netdev, void *handle, void **listener);
/*
 * A caller whose kernel can unpack passes unpack_state. It gets the address of the connection's
 * struct weft_unpack_state, or 0 if the plugin places the data itself.
 */
int weft_netdev_accept(struct weft_netdev *netdev, void *listener, void **conn,
		       uint64_t *unpack_state);
int weft_netdev_connect(struct weft_netdev *netdev, void *handle, void **conn);
/* Close a listener and a connection, either of which may be NULL. */
void weft_netdev_close(struct weft_netdev *netdev, void *listener, void *conn, bool is_send);

int weft_netdev_reg_mr(struct weft_netdev *netdev, void *conn, void *memory, size_t len, void **mr);
/* The memory must be whole pages. */
int weft_netdev_reg_gpu_mr(struct weft_netdev *netdev, void *conn, void *memory, size_t len,
			   void **mr);
void weft_netdev_dereg_mr(struct weft_netdev *netdev, void *conn, void *mr);

/* Call the plugin's isend() or irecv(). */
int weft_netdev_post(struct weft_netdev *netdev, void *conn, bool is_send, void *data, size_t len,
		     int tag, void *mr, void **request);
/* Set *request to NULL if it is done, and then *len, unless that is NULL, to its length. */
int weft_netdev_test(struct weft_netdev *netdev, void **request, int *len);
/* Flush a receive into GPU memory. A NULL request means that the GPU can see the data already. */
int weft_netdev_flush(struct weft_netdev *netdev, void *conn, void *data, void *mr, void **request);
/* Tell the plugin that the kernel has unpacked the oldest receive, which had the given request. */
void weft_netdev_recv_consumed(struct weft_netdev *netdev, void *conn, void *request);

#endif
