/*
 * Measuring for how long the peer's adapter has acknowledged nothing. A keepalive is an empty write
 * to the peer's control area, which the adapter acknowledges whatever its process is doing.
 */
#include "net-ib/ib.h"

/* Most of a receiver's writes are unsignalled, so a receiver awaits only its last keepalive. */
static bool awaits_ack(const struct weft_ib_ep *ep, uint32_t delivered)
{
	if (ep->sender)
		return ep->ctrl_wrs_pending || atomic_load(&ep->base.launched) != delivered;
	return ep->sq_posted - ep->keepalive_wr_id < ep->sq_posted - ep->sq_completed;
}

uint64_t weft_ib_unacked_ns(struct weft_ep *base, uint64_t now)
{
	struct weft_ib_ep *ep = weft_ib_ep_of(base);
	uint32_t delivered = atomic_load(&base->delivered);
	uint32_t acks = delivered + ep->ctrl_wrs_done + ep->sq_completed;
	bool awaiting = awaits_ack(ep, delivered);

	if (!awaiting) {
		weft_ib_write_ctrl_area(ep, 0, 0);
		ep->keepalive_wr_id = ep->sq_posted;
	}
	if (!awaiting || acks != ep->acks_seen)
		ep->waiting_since = now;
	ep->acks_seen = acks;
	return now - ep->waiting_since;
}
