/* A head's connection to CollNet, as the files of collnet/ share it. */
#ifndef WEFT_COLLECTIVES_COLLNET_CONN_H
#define WEFT_COLLECTIVES_COLLNET_CONN_H

#include "collectives/plans/plan.h"
#include "plugin-api/nccl_collnet.h"

/* A send, a receive or a flush that a FIFO has posted. Its address is the FIFO's request. */
struct weft_collnet_post {
	struct weft_collnet_conn *conn;
	void *data, *mr;
	size_t len;
	int op;              /* of a send; see WEFT_COLLNET_OP */
	uint32_t number;     /* of its operation */
	void *flush_request; /* the plugin's, if this is a flush */
};

struct weft_collnet_conn {
	/*
	 * Every version has the same offsets up to iallreduce. See WEFT_COLLNET_CALL for the
	 * others.
	 */
	union {
		const void *table;
		const struct nccl_collnet_v6 *v6;
		const struct nccl_collnet_v8 *v8;
		const struct nccl_collnet_v9 *v9;
		const struct nccl_collnet_v11 *v11;
	};
	int version, device;
	bool started;
	void *ctx, *listener, *coll_comm; /* the plugin's */

	struct nccl_net_v11 net_table; /* through which the FIFOs use the connection */
	struct weft_collnet_post sends[WEFT_FIFO_SLOTS], receives[WEFT_FIFO_SLOTS], flush;
	uint32_t sends_posted, receives_posted;
	uint32_t issued, finished;       /* operations */
	void *requests[WEFT_FIFO_SLOTS]; /* the plugin's, for the issued operations */
};

/* A member that comes after iallgather and ireducescatter, which version 8 inserted. */
#define WEFT_COLLNET_CALL(conn, member)                                                            \
	((conn)->version >= 8 ? (conn)->v8->member : (conn)->v6->member)

/* Make the netdev of a connected head. Returns NULL if there is no memory. */
struct weft_netdev *weft_collnet_make_netdev(struct weft_collnet_conn *conn);

#endif
