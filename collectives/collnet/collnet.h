/*
 * CollNet: collectives in the network, through the net plugin's CollNet table. A few ranks of each
 * host are its CollNet heads, and only they connect. A head has one FIFO to CollNet and one from
 * it. Those FIFOs see CollNet as a netdev with one connection, on which the nth send and the nth
 * receive make one operation. The tag of the send says which operation: see WEFT_COLLNET_OP.
 */
#ifndef WEFT_COLLECTIVES_COLLNET_COLLNET_H
#define WEFT_COLLECTIVES_COLLNET_COLLNET_H

#include "collectives/comm/comm.h"

/*
 * The part of a communicator that collnet/ owns. The set-up thread writes these fields, which are
 * then constant. The connection is used by whichever thread drives the head's FIFOs.
 */
struct weft_collnet {
	uint32_t collectives; /* a bit for each that all heads can do; 0 if CollNet is off */
	uint64_t reductions;  /* a weft_collnet_reduction_bit() for each that all heads can do */
	struct weft_netdev *netdev; /* NULL unless this rank is a head, and has connected */
	struct weft_collnet_conn *conn;
};

static inline uint64_t weft_collnet_reduction_bit(int type, int op)
{
	return UINT64_C(1) << (type * WEFT_OPS + op);
}

/* collnet may be NULL. */
static inline bool weft_collnet_supports(const struct weft_collnet *collnet,
					 const struct weft_call *call)
{
	const struct weft_signature *signature = &call->signature;

	if (!collnet || !(collnet->collectives & WEFT_BIT(signature->collective)))
		return false;
	return !weft_collective_reduces(signature->collective) ||
	       (collnet->reductions &
		weft_collnet_reduction_bit(signature->type, (int)call->reduction.op));
}

/*
 * Connect the heads, and note their number in the graph. All ranks call this, once the graph is
 * computed. If any head's plugin cannot do CollNet, it stays off, which is no failure.
 */
int weft_collnet_open(struct weft_comm *comm);
/* The FIFOs must be closed by now. collnet may be NULL. */
void weft_collnet_close(struct weft_collnet *collnet);

#endif
