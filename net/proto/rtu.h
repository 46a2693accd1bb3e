/*
 * RTU (ready to use), by which the two ends agree on which connection they keep.
 *
 * Up to 2.26, NCCL races several handles for one shared connection. The sender keeps the first that
 * connect returns and never asks about the others, and the receiver does likewise with accept. The
 * service threads complete them all, so the ends could keep different ones. Accept therefore
 * returns a connection only after RTU, which the sender sends when connect has returned it.
 */
#ifndef WEFT_NET_PROTO_RTU_H
#define WEFT_NET_PROTO_RTU_H

#include "net/conn/conn.h"

/* Owe RTU on these lanes too, if this is a sender whose receiver may not yet have had it. */
void weft_rtu_queue(struct weft_conn *conn, uint64_t lanes);

void weft_rtu_send_pending(struct weft_conn *conn);

/* Whether the sender's connect has returned, and the peer may have yet to hear of it. */
bool weft_rtu_is_unacked(struct weft_conn *conn);

#endif
