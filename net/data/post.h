/* Posting a fragment on a lane that can take it, for data/send.c and data/retransmit.c. */
#ifndef WEFT_NET_DATA_POST_H
#define WEFT_NET_DATA_POST_H

#include "net/conn/tx.h"
#include "net/mem/gpu_copy.h"
#include "net/mem/mr.h"

static inline void weft_post(struct weft_lane *lane, const struct weft_frag *frag,
			     struct weft_inflight inflight)
{
	WEFT_ASSERT_LOCKED(lane->conn);
	WEFT_ASSERT(weft_lane_can_post(lane));
	lane->inflight[lane->posted++ & lane->inflight_mask] = inflight;
	lane->outstanding += frag->len;
	weft_lane_count_bytes(lane, frag->len);
	if (weft_unlikely(lane->ep->ops->post_frag(lane->ep, frag)))
		lane->conn->tx->post_failed = true;
}

/* A put to a region that has been deregistered goes on in empty fragments, which need no key. */
static inline uint32_t weft_post_len(const struct weft_send *send, uint32_t len)
{
	return send->credit->memory & WEFT_REVOKED ? 0 : len;
}

/* Post a part of a rendezvous send. */
WEFT_INLINE void weft_post_send_frag(struct weft_lane *lane, struct weft_send *send, size_t offset,
				     uint32_t len)
{
	const struct weft_region *region = send->mr ? send->mr->region : NULL;
	struct weft_frag frag;

	/* An empty send's data may be NULL, to which not even 0 may be added. */
	frag.data = offset ? send->data + offset : send->data;
	frag.len = len;
	frag.ack_now = true;
	frag.more = false;
	frag.in_gpu = region && region->gpu;
	if (frag.in_gpu && send->staged && !weft_lane_is_one_sided(lane))
		frag.data = send->staged->bytes + offset;
	frag.hdr = (struct weft_frag_hdr){ .offset = send->put_offset + offset, .imm = send->imm };
	frag.remote_addr = send->credit->credit.addr + frag.hdr.offset;
	frag.rkey = send->credit->credit.rkeys[lane->rkey_index];
	frag.lkey = region ? region->rail_mrs[lane->rail_index].lkey : 0;
	weft_post(lane, &frag, (struct weft_inflight){ send, { offset }, len });
}

/* Post a message of the retransmit ring. Such messages go only on the control lane. */
static inline void weft_post_copied(struct weft_conn *conn, struct weft_retx *retx, bool more)
{
	struct weft_frag frag = { .data = conn->tx->ring + retx->ring_offset,
				  .len = retx->len,
				  .hdr = retx->hdr,
				  .more = more };

	weft_post(weft_ctrl_lane(conn), &frag,
		  (struct weft_inflight){ .retx = retx, .len = retx->len });
}

#endif
