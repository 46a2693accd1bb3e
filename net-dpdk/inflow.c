/* Receiving: payloads go into place as they come, and items are handed over in order. */
#include <string.h>

#include "base/ordered.h"
#include "net-dpdk/flow.h"

static struct weft_in_item *item_at(struct weft_inflow *in, uint32_t number)
{
	return &in->items[number % WEFT_FLOW_ITEMS];
}

static uint32_t item_limit(const struct weft_inflow *in)
{
	return atomic_load_explicit(&in->delivered, memory_order_acquire) + WEFT_FLOW_ITEMS;
}

/* Whether so many items from the frame's first on are neither whole yet nor beyond the limit. */
static bool has_room(const struct weft_inflow *in, const struct weft_frame *frame, size_t count)
{
	uint32_t whole = atomic_load_explicit(&in->whole, memory_order_relaxed);

	return (uint16_t)(frame->item - whole) + count <= item_limit(in) - whole;
}

static int place(struct weft_flow *flow, const struct weft_frame *frame, uint32_t len)
{
	const struct weft_frag_hdr label = { .offset = frame->offset, .imm = frame->ticket };
	struct weft_ep *lane = flow->lane;
	struct weft_frag_dest spot;
	int err;

	if (!label.imm)
		return -EPROTO;
	if (flow->packet && lane->upcalls->keep_packet(lane, &label, (const char *)(frame + 1), len,
						       flow->packet)) {
		flow->packet = NULL;
		return 0;
	}
	err = lane->upcalls->get_dest(lane, &label, len, &spot);
	if (err)
		return err;
	if (spot.ordered) {
		weft_ordered_copy(spot.data, frame + 1, len);
		return 0;
	}
	memcpy(spot.data, frame + 1, len);
	if (!(frame->flags & WEFT_FRAME_ENDS))
		WEFT_FLOW_PREFETCH(spot.data + len, len, 1);
	return 0;
}

static int take_piece(struct weft_flow *flow, const struct weft_frame *frame)
{
	struct weft_in_item *item = item_at(&flow->in, frame->item);
	uint32_t len = (uint32_t)weft_frame_payload(frame);

	if (flow->sender || !has_room(&flow->in, frame, 1))
		return -EPROTO;
	if (frame->flags & WEFT_FRAME_ENDS) {
		item->seq = frame->seq;
		item->ended = true;
		item->is_note = false;
		item->len = frame->piece_len;
		item->ticket = frame->ticket;
	}
	return len ? place(flow, frame, len) : 0;
}

static int take_notes(struct weft_inflow *in, const struct weft_frame *frame)
{
	size_t count = weft_frame_payload(frame) / WEFT_CTRL_MSG_BYTES;

	if (!has_room(in, frame, count))
		return -EPROTO;
	for (size_t i = 0; i < count; i++) {
		struct weft_in_item *item = item_at(in, frame->item + (uint32_t)i);

		item->seq = frame->seq;
		item->ended = item->is_note = true;
		memcpy(item->note, (const char *)(frame + 1) + i * WEFT_CTRL_MSG_BYTES,
		       WEFT_CTRL_MSG_BYTES);
	}
	return 0;
}

static void advance(struct weft_inflow *in)
{
	uint32_t whole = atomic_load_explicit(&in->whole, memory_order_relaxed);
	struct weft_in_item *item;

	while (weft_flow_pass(in->arrived, &in->next))
		;
	for (; (item = item_at(in, whole))->ended && weft_before(item->seq, in->next); whole++)
		item->ended = false;
	atomic_store_explicit(&in->whole, whole, memory_order_release);
}

static void note_serial(struct weft_flow *flow, uint32_t serial, uint64_t now)
{
	struct weft_inflow *in = &flow->in;

	if (weft_before(in->echo, serial)) {
		in->echo = serial;
		in->echo_at = now;
	} else if (serial != in->echo) {
		flow->counts[WEFT_FRAME_LATE]++;
		if (!in->has_straggler || weft_before(serial, in->straggler))
			in->straggler = serial;
		in->has_straggler = true;
	}
}

int weft_inflow_take(struct weft_flow *flow, const struct weft_frame *frame, uint64_t now)
{
	struct weft_inflow *in = &flow->in;
	uint32_t seq = frame->seq;
	bool lazy = !(frame->flags & WEFT_FRAME_URGENT) && seq == in->next && seq == in->end;
	int err = 0;

	if (!weft_before(seq, in->next) && !weft_flow_spans(in->next, seq))
		return -EPROTO;
	note_serial(flow, frame->serial, now);
	in->ack_at = WEFT_MIN(in->ack_at, lazy ? now + WEFT_FLOW_LAZY_NS : now);
	if (weft_before(seq, in->next) || *weft_flow_word(in->arrived, seq) & weft_flow_bit(seq)) {
		flow->counts[WEFT_FRAME_DUPLICATE]++;
		return 0;
	}
	if (frame->kind == WEFT_FRAME_PIECE)
		err = take_piece(flow, frame);
	else if (frame->kind == WEFT_FRAME_NOTES)
		err = take_notes(in, frame);
	if (err)
		return err;
	*weft_flow_word(in->arrived, seq) |= weft_flow_bit(seq);
	if (!weft_before(seq, in->end))
		in->end = seq + 1;
	advance(in);
	return 0;
}

size_t weft_inflow_report(struct weft_flow *flow, struct weft_frame *frame, uint64_t now)
{
	struct weft_inflow *in = &flow->in;
	bool gaps = in->end != in->next;
	size_t len = 0;

	frame->ack = in->next;
	frame->echo = in->echo;
	frame->held_us = (uint16_t)WEFT_MIN((now - in->echo_at) / WEFT_USEC, UINT16_MAX);
	frame->item_limit = (uint16_t)item_limit(in);
	frame->window = flow->window;
	frame->flags |= gaps ? WEFT_FRAME_GAPS : 0;
	if (frame->kind != WEFT_FRAME_ACK && (gaps || in->has_straggler))
		return 0;
	in->ack_at = WEFT_FLOW_NEVER;
	if (in->has_straggler) {
		frame->flags |= WEFT_FRAME_STRAGGLER;
		frame->straggler = in->straggler;
		in->has_straggler = false;
	}
	for (uint32_t seq = in->next / 64 * 64; gaps && weft_before(seq, in->end); seq += 64) {
		memcpy((char *)(frame + 1) + len, weft_flow_word(in->arrived, seq),
		       sizeof(uint64_t));
		len += sizeof(uint64_t);
	}
	return len;
}

static int land(struct weft_ep *lane, const struct weft_in_item *item)
{
	uint32_t count = atomic_load_explicit(&lane->delivered, memory_order_relaxed);

	atomic_store_explicit(&lane->delivered, count + 1, memory_order_relaxed);
	return lane->upcalls->on_frag(lane, &(struct weft_frag_hdr){ .imm = item->ticket },
				      item->len);
}

int weft_flow_deliver(struct weft_flow *flow, bool with_notes)
{
	struct weft_inflow *in = &flow->in;
	uint32_t next = atomic_load_explicit(&in->delivered, memory_order_relaxed);
	uint32_t whole = atomic_load_explicit(&in->whole, memory_order_acquire);
	int err = 0;

	while (next != whole && !err) {
		const struct weft_in_item *item = item_at(in, next++);

		if (!item->is_note)
			err = land(flow->lane, item);
		else if (with_notes)
			err = flow->lane->upcalls->on_ctrl(flow->lane, item->note);
		atomic_store_explicit(&in->delivered, next, memory_order_release);
	}
	return err;
}
