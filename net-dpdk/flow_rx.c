/* A flow's receiving direction. Payloads are placed as they come; items are delivered in order. */
#include <string.h>

#include "base/ordered.h"
#include "net-dpdk/flow.h"

static struct weft_flow_rx_item *item_at(struct weft_flow_rx *rx, uint32_t number)
{
	return &rx->items[number % WEFT_FLOW_ITEMS];
}

static uint32_t item_limit(const struct weft_flow_rx *rx)
{
	return atomic_load_explicit(&rx->delivered, memory_order_acquire) + WEFT_FLOW_ITEMS;
}

/* Whether `count` items, from the frame's first on, are neither complete nor beyond the limit. */
static bool items_fit(const struct weft_flow_rx *rx, const struct weft_frame *frame, size_t count)
{
	uint32_t complete = atomic_load_explicit(&rx->complete, memory_order_relaxed);

	return (uint16_t)(frame->item - complete) + count <= item_limit(rx) - complete;
}

static int place_payload(struct weft_flow *flow, const struct weft_frame *frame, uint32_t len)
{
	const struct weft_frag_hdr hdr = { .offset = weft_frame_offset(frame), .imm = frame->imm };
	struct weft_ep *ep = flow->ep;
	struct weft_frag_dest dest;
	int err;

	if (!hdr.imm)
		return -EPROTO;
	if (flow->packet && ep->upcalls->keep_packet &&
	    ep->upcalls->keep_packet(ep, &hdr, (const char *)(frame + 1), len, flow->packet)) {
		flow->packet = NULL;
		return 0;
	}
	err = ep->upcalls->get_dest(ep, &hdr, len, &dest);
	if (err)
		return err;
	if (dest.ordered || weft_may_be_ll(frame + 1, len)) {
		weft_ordered_copy(dest.data, frame + 1, len);
		return 0;
	}
	memcpy(dest.data, frame + 1, len);
	if (!(frame->flags & WEFT_FRAME_LAST))
		WEFT_FLOW_PREFETCH(dest.data + len, len, 1);
	return 0;
}

static int receive_frag(struct weft_flow *flow, const struct weft_frame *frame)
{
	struct weft_flow_rx_item *item = item_at(&flow->rx, frame->item);
	uint32_t len = (uint32_t)weft_frame_payload_len(frame);

	if (flow->sender || !items_fit(&flow->rx, frame, 1))
		return -EPROTO;
	if (frame->flags & WEFT_FRAME_LAST) {
		item->seq = frame->seq;
		item->has_last = true;
		item->is_ctrl = false;
		item->len = frame->frag_len;
		item->imm = frame->imm;
	}
	return len ? place_payload(flow, frame, len) : 0;
}

static int receive_ctrl_msgs(struct weft_flow_rx *rx, const struct weft_frame *frame)
{
	size_t count = weft_frame_payload_len(frame) / WEFT_CTRL_MSG_BYTES;

	if (!items_fit(rx, frame, count))
		return -EPROTO;
	for (size_t i = 0; i < count; i++) {
		struct weft_flow_rx_item *item = item_at(rx, frame->item + (uint32_t)i);

		item->seq = frame->seq;
		item->has_last = true;
		item->is_ctrl = true;
		memcpy(item->ctrl_msg, (const char *)(frame + 1) + i * WEFT_CTRL_MSG_BYTES,
		       WEFT_CTRL_MSG_BYTES);
	}
	return 0;
}

/* Move the cumulative acknowledgement forward, and count the items that are now complete. */
static void advance_cumulative_ack(struct weft_flow_rx *rx)
{
	uint32_t complete = atomic_load_explicit(&rx->complete, memory_order_relaxed);

	while (weft_flow_advance(rx->arrived, &rx->next))
		;
	for (;; complete++) {
		struct weft_flow_rx_item *item = item_at(rx, complete);

		if (!item->has_last || !weft_seq_before(item->seq, rx->next))
			break;
		item->has_last = false;
	}
	atomic_store_explicit(&rx->complete, complete, memory_order_release);
}

static void record_serial(struct weft_flow *flow, uint32_t serial, uint64_t now)
{
	struct weft_flow_rx *rx = &flow->rx;

	if (weft_seq_before(rx->echo, serial)) {
		rx->echo = serial;
		rx->echo_at = now;
	} else if (serial != rx->echo) {
		flow->counts[WEFT_FRAME_LATE]++;
		if (!rx->has_reordered || weft_seq_before(serial, rx->reordered_serial))
			rx->reordered_serial = serial;
		rx->has_reordered = true;
	}
}

int weft_flow_rx_packet(struct weft_flow *flow, const struct weft_frame *frame, uint64_t now)
{
	struct weft_flow_rx *rx = &flow->rx;
	uint32_t seq = frame->seq;
	bool may_delay_ack =
		!(frame->flags & WEFT_FRAME_ACK_NOW) && seq == rx->next && seq == rx->end;
	int err = 0;

	if (!weft_seq_before(seq, rx->next) && !weft_flow_in_span(rx->next, seq))
		return -EPROTO;
	record_serial(flow, frame->serial, now);
	rx->ack_at = WEFT_MIN(rx->ack_at, may_delay_ack ? now + WEFT_FLOW_ACK_DELAY_NS : now);
	if (weft_seq_before(seq, rx->next) ||
	    *weft_flow_word(rx->arrived, seq) & weft_flow_bit(seq)) {
		flow->counts[WEFT_FRAME_DUPLICATE]++;
		return 0;
	}
	if (frame->kind == WEFT_FRAME_FRAG)
		err = receive_frag(flow, frame);
	else if (frame->kind == WEFT_FRAME_CTRL)
		err = receive_ctrl_msgs(rx, frame);
	if (err)
		return err;
	*weft_flow_word(rx->arrived, seq) |= weft_flow_bit(seq);
	if (!weft_seq_before(seq, rx->end))
		rx->end = seq + 1;
	advance_cumulative_ack(rx);
	return 0;
}

size_t weft_flow_rx_write_ack(struct weft_flow *flow, struct weft_frame *frame, uint64_t now)
{
	struct weft_flow_rx *rx = &flow->rx;
	bool gaps = rx->end != rx->next;
	size_t len = 0;

	frame->ack = rx->next;
	frame->echo = rx->echo;
	frame->ack_delay_us = (uint16_t)WEFT_MIN((now - rx->echo_at) / WEFT_USEC, UINT16_MAX);
	frame->item_limit = (uint16_t)item_limit(rx);
	frame->rwnd = flow->rwnd;
	if (gaps)
		frame->flags |= WEFT_FRAME_GAPS;
	if (frame->kind != WEFT_FRAME_ACK && (gaps || rx->has_reordered))
		return 0;
	rx->ack_at = WEFT_FLOW_NEVER;
	if (rx->has_reordered) {
		frame->flags |= WEFT_FRAME_REORDERED;
		frame->reordered_serial = rx->reordered_serial;
		rx->has_reordered = false;
	}
	for (uint32_t seq = rx->next / 64 * 64; gaps && weft_seq_before(seq, rx->end); seq += 64) {
		memcpy((char *)(frame + 1) + len, weft_flow_word(rx->arrived, seq),
		       sizeof(uint64_t));
		len += sizeof(uint64_t);
	}
	return len;
}

static int deliver_frag(struct weft_ep *ep, const struct weft_flow_rx_item *item)
{
	uint32_t count = atomic_load_explicit(&ep->delivered, memory_order_relaxed);

	atomic_store_explicit(&ep->delivered, count + 1, memory_order_relaxed);
	return ep->upcalls->on_frag(ep, &(struct weft_frag_hdr){ .imm = item->imm }, item->len);
}

int weft_flow_deliver(struct weft_flow *flow, bool with_ctrl_msgs)
{
	struct weft_flow_rx *rx = &flow->rx;
	uint32_t next = atomic_load_explicit(&rx->delivered, memory_order_relaxed);
	uint32_t complete = atomic_load_explicit(&rx->complete, memory_order_acquire);
	int err = 0;

	while (next != complete && !err) {
		const struct weft_flow_rx_item *item = item_at(rx, next++);

		if (!item->is_ctrl)
			err = deliver_frag(flow->ep, item);
		else if (with_ctrl_msgs)
			err = flow->ep->upcalls->on_ctrl(flow->ep, item->ctrl_msg);
		atomic_store_explicit(&rx->delivered, next, memory_order_release);
	}
	return err;
}
