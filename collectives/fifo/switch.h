/*
 * CollNet. A head's two FIFOs to and from the switch see it as a network of one connection, whose
 * nth send and nth receive are one operation. The tag of the send says which: see WEFT_COLLNET_OP.
 */
#ifndef WEFT_COLLECTIVES_SWITCH_H
#define WEFT_COLLECTIVES_SWITCH_H

#include "collectives/comm.h"
#include "plugin-api/nccl_collnet.h"

struct weft_switch_end {
	struct weft_switch *owner;
	void *data, *registration;
	size_t len;
	int order;
	uint32_t number;
	void *flush; /* the plugin's request, if it is one */
};

struct weft_switch {
	/* Up to its windows every version has its members in the same places. */
	union {
		const void *table;
		const struct nccl_collnet_v6 *v6;
		const struct nccl_collnet_v8 *v8;
		const struct nccl_collnet_v9 *v9;
		const struct nccl_collnet_v11 *v11;
	};
	int version, device;
	bool started;
	void *ctx, *listening, *connection;

	struct nccl_net_v11 face;
	struct weft_network *network;
	struct weft_switch_end ends[2][WEFT_FIFO_SLOTS], flush; /* receives, and sends */
	void *requests[WEFT_FIFO_SLOTS];
	uint32_t posted[2], issued, finished;
};

/* The members after the windows, which v8 put in. */
#define WEFT_SWITCH_TAIL(s, member) ((s)->version >= 8 ? (s)->v8->member : (s)->v6->member)

/* switch.c: give a connected one its network. False without memory. */
bool weft_switch_dress(struct weft_switch *s);

#endif
