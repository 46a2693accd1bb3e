/*
 * What the peer's adapter has acknowledged. A keepalive is an empty write to the peer's control
 * area, which the adapter acknowledges whatever its process is doing. If it follows a lost packet,
 * the far adapter answers with a NAK, and this one retransmits at once.
 */
#include "net-ib/ib.h"

/* The work requests that keepalives leave free for control messages. */
#define RESERVED_WRS 8

/* Most of a receiver's writes are unsignalled, so a receiver awaits only its last keepalive. */
static bool awaits_ack(const struct weft_ib_ep *ep, uint32_t delivered)
{
	if (ep->sender)
		return ep->ctrl_wrs_pending || atomic_load(&ep->base.launched) != delivered;
	return ep->sq_posted - ep->keepalive_wr_id < ep->sq_posted - ep->sq_completed;
}

struct weft_ep_progress weft_ib_get_progress(struct weft_ep *base)
{
	struct weft_ib_ep *ep = weft_ib_ep_of(base);
	uint32_t delivered = atomic_load(&base->delivered);

	return (struct weft_ep_progress){ delivered + ep->ctrl_wrs_done + ep->sq_completed,
					  awaits_ack(ep, delivered), ep->rtt_ns };
}

void weft_ib_keepalive(struct weft_ep *base)
{
	struct weft_ib_ep *ep = weft_ib_ep_of(base);
	uint32_t space = ep->sender
				 ? WEFT_IB_CTRL_WRS - ep->ctrl_wrs_pending
				 : WEFT_IB_RECEIVER_SQ_DEPTH - (ep->sq_posted - ep->sq_completed);

	if (space <= (awaits_ack(ep, atomic_load(&base->delivered)) ? RESERVED_WRS : 0))
		return;
	weft_ib_write_ctrl_area(ep, 0, 0);
	ep->keepalive_wr_id = ep->sq_posted;
}
