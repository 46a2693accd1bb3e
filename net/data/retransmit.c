#include "net/data/retransmit.h"

#include <stdlib.h>

#include "net/data/post.h"
#include "net/data/stripe.h"

/* A fragment's immediate says how many its message has, so fragments are never cut again. */
void weft_retransmit_requeue(struct weft_lane *lane)
{
	struct weft_tx *tx = lane->conn->tx;
	size_t count = tx->requeued_count + (lane->posted - lane->retired);
	struct weft_inflight *requeued;

	WEFT_ASSERT(lane->state == WEFT_LANE_IDLE);
	if (lane->posted == lane->retired)
		return;
	requeued = realloc(tx->requeued, count * sizeof(*requeued));
	if (!requeued) {
		weft_conn_fail(lane->conn, -ENOMEM, "there is no memory for a failover");
		return;
	}
	tx->requeued = requeued;
	for (uint32_t i = lane->retired; i != lane->posted; i++)
		requeued[tx->requeued_count++] = lane->inflight[i & lane->inflight_mask];
	lane->posted = lane->retired;
	lane->outstanding = 0;
	weft_conn_refresh(lane->conn);
}

bool weft_retransmit_requeued(struct weft_conn *conn)
{
	struct weft_tx *tx = conn->tx;

	for (; tx->requeued_posted < tx->requeued_count; tx->requeued_posted++) {
		const struct weft_inflight *frag = &tx->requeued[tx->requeued_posted];
		struct weft_lane *lane = weft_stripe_pick_lane(conn, frag->send, frag->len);

		if (!lane)
			return false;
		weft_post_send_frag(lane, frag->send, frag->offset,
				    weft_post_len(frag->send, frag->len));
	}
	free(tx->requeued);
	tx->requeued = NULL;
	tx->requeued_posted = tx->requeued_count = 0;
	weft_conn_refresh(conn);
	return true;
}

/* Eager messages are matched by order, so these keep their lane, their order and their counts. */
void weft_retransmit_ctrl_lane(struct weft_conn *conn)
{
	struct weft_lane *ctrl = weft_ctrl_lane(conn);
	uint32_t end = ctrl->posted;

	conn->tx->credits_requested = conn->tx->post_failed = false;
	ctrl->posted = ctrl->retired;
	ctrl->outstanding = 0;
	while (ctrl->posted != end) {
		struct weft_inflight frag = ctrl->inflight[ctrl->posted & ctrl->inflight_mask];

		if (frag.send)
			weft_post_send_frag(ctrl, frag.send, frag.offset, frag.len);
		else
			weft_post_copied(conn, frag.retx, false);
	}
}
