/* What the other files of net/ need of the receiving end. weft_conn_recv() is in net/net.h. */
#ifndef WEFT_NET_DATA_RECV_H
#define WEFT_NET_DATA_RECV_H

#include "net/conn/conn.h"

/* These two need no lock. */
struct weft_rx *weft_rx_create(struct weft_conn *conn);
void weft_rx_destroy(struct weft_rx *rx);

/* Upcalls of struct weft_ep_upcalls. On a worker lane a copy thread makes them, with no lock. */
int weft_recv_get_dest(struct weft_ep *ep, const struct weft_frag_hdr *hdr, uint32_t len,
		       struct weft_frag_dest *dest);
int weft_recv_on_frag(struct weft_ep *ep, const struct weft_frag_hdr *hdr, uint32_t len);
bool weft_recv_keep_packet(struct weft_ep *ep, const struct weft_frag_hdr *hdr, const char *payload,
			   uint32_t len, void *packet);

/* Whether an unfinished receive uses mr, or with NULL whether there is any. */
bool weft_recv_uses(const struct weft_conn *conn, const struct weft_mr *mr);

#endif
