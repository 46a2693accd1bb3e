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

/* Have flow->rx.dest cover the packet. The connection checks the range that it is asked for. */
static int find_dest(struct weft_flow *flow, const struct weft_frame *frame,
		     const struct weft_frag_hdr *hdr, uint32_t len, uint64_t now)
{
	struct weft_flow_dest *dest = &flow->rx.dest;
	uint32_t remaining = frame->flags & WEFT_FRAME_LAST ? len : frame->remaining;
	uint64_t at = hdr->offset - dest->offset;
	int err;

	if (dest->burst == now && dest->imm == hdr->imm && at < dest->len && len <= dest->len - at)
		return 0;
	if (remaining < len)
		return -EPROTO;
	err = flow->ep->upcalls->get_dest(flow->ep, hdr, remaining, &dest->to);
	dest->burst = now;
	dest->offset = hdr->offset;
	dest->len = err ? 0 : remaining;
	dest->imm = hdr->imm;
	return err;
}

static int place_payload(struct weft_flow *flow, const struct weft_frame *frame, uint32_t len,
			 uint64_t now)
{
	const struct weft_frag_hdr hdr = { .offset = weft_frame_offset(frame), .imm = frame->imm };
	const struct weft_flow_dest *dest = &flow->rx.dest;
	struct weft_ep *ep = flow->ep;
	char *to;
	int err;

	if (!hdr.imm)
		return -EPROTO;
	if (flow->packet && ep->upcalls->keep_packet &&
	    ep->upcalls->keep_packet(ep, &hdr, (const char *)(frame + 1), len, flow->packet)) {
		flow->packet = NULL;
		return 0;
	}
	err = find_dest(flow, frame, &hdr, len, now);
	if (err || !dest->to.data)
		return err;
	to = dest->to.data + (hdr.offset - dest->offset);
	if (dest->to.ordered || weft_may_be_ll(frame + 1, len)) {
		weft_ordered_copy(to, frame + 1, len);
		return 0;
	}
	memcpy(to, frame + 1, len);
	if (!(frame->flags & WEFT_FRAME_LAST))
		WEFT_FLOW_PREFETCH(to + len, len, 1);
	return 0;
}

static int receive_frag(struct weft_flow *flow, const struct weft_frame *frame, uint64_t now)
{
	struct weft_flow_rx_item *item = item_at(&flow->rx, frame->item);
	uint32_t len = (uint32_t)weft_frame_payload_len(frame);

	if (flow->sender || !items_fit(&flow->rx, frame, 1))
		return -EPROTO;
	if (frame->flags & WEFT_FRAME_LAST) {
		item->seq = frame->seq;
		item->has_last = true;
		item->is_ctrl = false;
		item->further_parts = frame->flags >> WEFT_FRAME_PARTS_SHIFT;
		item->len = frame->frag_len;
		item->imm = frame->imm;
	}
	return len ? place_payload(flow, frame, len, now) : 0;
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
	for (;;) {
		struct weft_flow_rx_item *item = item_at(rx, complete);

		if (!item->has_last || !weft_seq_before(item->seq, rx->next))
			break;
		item->has_last = false;
		atomic_store_explicit(&rx->complete, ++complete, memory_order_release);
	}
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
		err = receive_frag(flow, frame, now);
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
