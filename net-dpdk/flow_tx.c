/*
 * A flow's sending direction. Queued items are segmented into packets, which are transmitted as the
 * congestion window and the peer's receive window allow.
 */
#include <string.h>

#include "net-dpdk/flow.h"

static struct weft_flow_tx_item *item_at(struct weft_flow_tx *tx, uint32_t number)
{
	return &tx->items[number % WEFT_FLOW_ITEMS];
}

void weft_flow_take_staged(struct weft_flow *flow)
{
	flow->tx.queued = atomic_load(&flow->tx.staged);
}

int weft_flow_send_ctrl(struct weft_flow *flow, const void *msgs, unsigned count)
{
	struct weft_flow_tx *tx = &flow->tx;

	if (count && tx->queued - tx->completed + count > WEFT_FLOW_ITEMS - WEFT_FLOW_DEPTH)
		return -EAGAIN;
	for (size_t i = 0; i < count; i++) {
		struct weft_flow_tx_item *item = item_at(tx, tx->queued++);

		item->is_ctrl = true;
		memcpy(item->ctrl_msg, (const char *)msgs + i * WEFT_CTRL_MSG_BYTES,
		       WEFT_CTRL_MSG_BYTES);
	}
	return 0;
}

void weft_flow_keepalive(struct weft_flow *flow)
{
	flow->tx.keepalive_due |= flow->tx.unacked == flow->tx.next;
}

static bool can_segment(const struct weft_flow_tx *tx)
{
	return tx->segmented != tx->queued && (uint16_t)tx->segmented != tx->item_limit;
}

static void segment_packet(struct weft_flow *flow, struct weft_flow_packet *packet)
{
	struct weft_flow_tx *tx = &flow->tx;
	const struct weft_flow_tx_item *item = item_at(tx, tx->segmented);

	*packet = (struct weft_flow_packet){ .item = tx->segmented, .offset = tx->segmented_bytes };
	tx->keepalive_due = false; /* Any packet draws an acknowledgement. */
	if (!can_segment(tx)) {
		packet->kind = WEFT_FRAME_KEEPALIVE;
	} else if (item->is_ctrl) {
		packet->kind = WEFT_FRAME_CTRL;
		for (; can_segment(tx) && item_at(tx, tx->segmented)->is_ctrl &&
		       tx->segmented - packet->item < WEFT_FRAME_MAX_CTRL_MSGS;
		     tx->segmented++)
			packet->len += WEFT_CTRL_MSG_BYTES;
	} else {
		packet->kind = WEFT_FRAME_FRAG;
		packet->len = (uint16_t)WEFT_MIN(item->len - packet->offset, flow->max_payload);
		tx->segmented_bytes += packet->len;
		if (tx->segmented_bytes == item->len) {
			tx->segmented++;
			tx->segmented_bytes = 0;
		}
	}
}

static bool has_new_packet(const struct weft_flow_tx *tx)
{
	return (can_segment(tx) || tx->keepalive_due) && weft_flow_in_span(tx->unacked, tx->next);
}

static uint32_t send_window(const struct weft_flow_tx *tx)
{
	return WEFT_MIN((uint32_t)tx->cc.cwnd, tx->peer_rwnd);
}

/* Choose the packet to transmit, if any may go. Lost packets go before new ones. */
static bool choose_packet(struct weft_flow *flow, uint32_t *seq)
{
	struct weft_flow_tx *tx = &flow->tx;
	bool retransmit = tx->retransmit_oldest && tx->in_flight;

	tx->retransmit_oldest = false;
	if (retransmit) {
		*seq = tx->log[tx->oldest_serial % WEFT_FLOW_LOG].seq;
		return true;
	}
	if (!tx->lost && !has_new_packet(tx))
		return false;
	if (tx->in_flight >= send_window(tx)) {
		if (tx->in_flight >= (uint32_t)tx->cc.cwnd)
			tx->cc.cwnd_limited = true;
		return false;
	}
	tx->in_flight++;
	if (!tx->lost) {
		*seq = tx->next++;
		segment_packet(flow, &tx->packets[*seq % WEFT_FRAME_SPAN]);
		return true;
	}
	while (!tx->packets[tx->lost_from % WEFT_FRAME_SPAN].lost)
		tx->lost_from++;
	*seq = tx->lost_from;
	tx->packets[*seq % WEFT_FRAME_SPAN].lost = false;
	tx->lost--;
	flow->counts[WEFT_FRAME_RESENT]++;
	return true;
}

/*
 * Write a packet's fields and payload into a frame. The payload is copied, so that the NIC never
 * holds a buffer that a fence has given back to its owner.
 */
static void fill_frame(struct weft_flow *flow, const struct weft_flow_packet *packet,
		       struct weft_frame *frame)
{
	const struct weft_flow_tx_item *item = item_at(&flow->tx, packet->item);
	char *payload = (char *)(frame + 1);

	frame->kind = packet->kind;
	frame->item = (uint16_t)packet->item;
	if (packet->kind != WEFT_FRAME_FRAG) {
		for (uint32_t at = 0; at < packet->len; at += WEFT_CTRL_MSG_BYTES) {
			item = item_at(&flow->tx, packet->item + at / WEFT_CTRL_MSG_BYTES);
			memcpy(payload + at, item->ctrl_msg, WEFT_CTRL_MSG_BYTES);
		}
		return;
	}
	frame->offset_high = (uint8_t)((item->offset + packet->offset) >> 32);
	frame->offset_low = (uint32_t)(item->offset + packet->offset);
	frame->imm = item->imm;
	if (packet->offset + packet->len == item->len) {
		frame->flags =
			(uint8_t)(WEFT_FRAME_LAST | item->further_parts << WEFT_FRAME_PARTS_SHIFT);
		frame->frag_len = item->len;
	} else {
		frame->remaining = item->len - packet->offset;
		WEFT_FLOW_PREFETCH(item->data + packet->offset + packet->len,
				   WEFT_MIN(packet->len, frame->remaining - packet->len), 0);
	}
	if (packet->len)
		memcpy(payload, item->data + packet->offset, packet->len);
}

int weft_flow_tx_write(struct weft_flow *flow, struct weft_frame *frame, uint64_t now)
{
	struct weft_flow_tx *tx = &flow->tx;
	struct weft_flow_packet *packet;
	uint32_t seq;

	if (!choose_packet(flow, &seq))
		return -1;
	packet = &tx->packets[seq % WEFT_FRAME_SPAN];
	fill_frame(flow, packet, frame);
	/*
	 * Nothing waits for the acknowledgement of a control message, so it may be delayed, unless
	 * this is a retransmission or the window is half full.
	 */
	tx->last_was_ack_now = packet->kind != WEFT_FRAME_CTRL || packet->serial ||
			       2 * tx->in_flight >= send_window(tx);
	if (tx->last_was_ack_now)
		frame->flags |= WEFT_FRAME_ACK_NOW;
	frame->seq = seq;
	packet->serial = tx->serial++;
	frame->serial = packet->serial;
	tx->log[packet->serial % WEFT_FLOW_LOG] = (struct weft_flow_transmission){ now, seq };
	tx->active_at = now;
	return packet->len;
}
