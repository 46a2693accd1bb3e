/* Sending: queued items become packets, and those transmissions, as the two windows allow. */
#include <string.h>

#include "net-dpdk/flow.h"

static struct weft_out_item *item_at(struct weft_outflow *out, uint32_t number)
{
	return &out->items[number % WEFT_FLOW_ITEMS];
}

void weft_flow_put(struct weft_flow *flow, const struct weft_frag *piece)
{
	struct weft_out_item *item = item_at(&flow->out, flow->out.queued++);

	item->is_note = false;
	item->data = piece->data;
	item->len = piece->len;
	item->offset = piece->hdr.offset;
	item->ticket = piece->hdr.imm;
}

int weft_flow_tell(struct weft_flow *flow, const void *notes, unsigned count)
{
	struct weft_outflow *out = &flow->out;

	if (count && out->queued - out->retired + count > WEFT_FLOW_ITEMS - WEFT_FLOW_PIECES)
		return -EAGAIN;
	for (size_t i = 0; i < count; i++) {
		struct weft_out_item *item = item_at(out, out->queued++);

		item->is_note = true;
		memcpy(item->note, (const char *)notes + i * WEFT_CTRL_MSG_BYTES,
		       WEFT_CTRL_MSG_BYTES);
	}
	return 0;
}

bool weft_flow_probe(struct weft_flow *flow)
{
	struct weft_outflow *out = &flow->out;
	bool owed = out->unacked != out->next || out->probing;

	out->probing |= !owed;
	return owed;
}

static bool may_cut(const struct weft_outflow *out)
{
	return out->cut != out->queued && (uint16_t)out->cut != out->item_limit;
}

static void cut_packet(struct weft_flow *flow, struct weft_packet *packet)
{
	struct weft_outflow *out = &flow->out;
	const struct weft_out_item *item = item_at(out, out->cut);

	*packet = (struct weft_packet){ .item = out->cut, .at = out->cut_bytes };
	out->probing = false; /* any packet is as good */
	if (!may_cut(out)) {
		packet->kind = WEFT_FRAME_PROBE;
	} else if (item->is_note) {
		packet->kind = WEFT_FRAME_NOTES;
		for (; may_cut(out) && item_at(out, out->cut)->is_note &&
		       out->cut - packet->item < WEFT_FRAME_MOST_NOTES;
		     out->cut++)
			packet->len += WEFT_CTRL_MSG_BYTES;
	} else {
		packet->kind = WEFT_FRAME_PIECE;
		packet->len = (uint16_t)WEFT_MIN(item->len - packet->at, flow->payload);
		out->cut_bytes += packet->len;
		if (out->cut_bytes == item->len) {
			out->cut++;
			out->cut_bytes = 0;
		}
	}
}

static uint32_t window_of(const struct weft_outflow *out)
{
	return WEFT_MIN((uint32_t)out->window.size, out->peer_window);
}

/* What is lost goes before what is new. */
static bool choose(struct weft_flow *flow, uint32_t *seq)
{
	struct weft_outflow *out = &flow->out;
	bool nudging = out->nudging && out->flying;

	out->nudging = false;
	if (nudging) {
		*seq = out->log[out->judged % WEFT_FLOW_LOG].seq;
		return true;
	}
	if (!out->lost &&
	    !((may_cut(out) || out->probing) && weft_flow_spans(out->unacked, out->next)))
		return false;
	if (out->flying >= window_of(out)) {
		out->window.filled |= out->flying >= (uint32_t)out->window.size;
		return false;
	}
	out->flying++;
	if (!out->lost) {
		*seq = out->next++;
		cut_packet(flow, &out->packets[*seq % WEFT_FRAME_SPAN]);
		return true;
	}
	while (!out->packets[out->lost_from % WEFT_FRAME_SPAN].lost)
		out->lost_from++;
	*seq = out->lost_from;
	out->packets[*seq % WEFT_FRAME_SPAN].lost = false;
	out->lost--;
	flow->counts[WEFT_FRAME_RESENT]++;
	return true;
}

static uint64_t copy(const struct weft_flow *flow, void *to, const void *from, size_t len)
{
	if (!flow->offloaded)
		return weft_frame_copy(to, from, len);
	memcpy(to, from, len);
	return 0;
}

/* The payload is copied, so that the NIC never holds a buffer which a fence has given back. */
static uint64_t fill(struct weft_flow *flow, const struct weft_packet *packet,
		     struct weft_frame *frame)
{
	const struct weft_out_item *item = item_at(&flow->out, packet->item);
	char *payload = (char *)(frame + 1);
	uint64_t sum = 0;

	frame->kind = packet->kind;
	frame->item = (uint16_t)packet->item;
	if (packet->kind != WEFT_FRAME_PIECE) {
		for (uint32_t at = 0; at < packet->len; at += WEFT_CTRL_MSG_BYTES)
			sum += copy(
				flow, payload + at,
				item_at(&flow->out, packet->item + at / WEFT_CTRL_MSG_BYTES)->note,
				WEFT_CTRL_MSG_BYTES);
		return sum;
	}
	frame->offset = item->offset + packet->at;
	frame->ticket = item->ticket;
	frame->piece_len = item->len;
	if (packet->at + packet->len == item->len)
		frame->flags = WEFT_FRAME_ENDS;
	else
		WEFT_FLOW_PREFETCH(item->data + packet->at + packet->len,
				   WEFT_MIN(packet->len, item->len - packet->at - packet->len), 0);
	return packet->len ? copy(flow, payload, item->data + packet->at, packet->len) : 0;
}

int weft_outflow_write(struct weft_flow *flow, struct weft_frame *frame, uint64_t *sum,
		       uint64_t now)
{
	struct weft_outflow *out = &flow->out;
	struct weft_packet *packet;
	uint32_t seq;

	if (!choose(flow, &seq))
		return -1;
	packet = &out->packets[seq % WEFT_FRAME_SPAN];
	*sum += fill(flow, packet, frame);
	/* Nothing waits for a note's acknowledgement, unless the window does. */
	out->urgent = packet->kind != WEFT_FRAME_NOTES || packet->serial ||
		      2 * out->flying >= window_of(out);
	frame->flags |= out->urgent ? WEFT_FRAME_URGENT : 0;
	frame->seq = seq;
	frame->serial = packet->serial = out->serial++;
	out->log[packet->serial % WEFT_FLOW_LOG] = (struct weft_transmission){ now, seq };
	out->active_at = now;
	return packet->len;
}
