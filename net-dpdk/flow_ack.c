/*
 * Processing of acknowledgements, loss detection and the retransmission timer.
 *
 * Packets that are sprayed over several paths overtake each other, so a gap alone does not mean a
 * loss. As in TCP's RACK, loss is judged by time. A transmission is lost when a later one has
 * arrived, and it has been out both for longer than the later one took and for longer than the
 * reordered ones that the receiver has reported. If nothing at all is acknowledged, the oldest
 * packet is retransmitted, and the answer to that reveals the other losses.
 */
#include <string.h>

#include "net-dpdk/flow.h"

#define INITIAL_RTO_NS WEFT_MSEC
#define MIN_RTO_NS (20 * WEFT_USEC)
/* Timeouts stop doubling at this, and no reordered packet is awaited for longer. */
#define MAX_WAIT_NS (50 * WEFT_MSEC)
#define MAX_BACKOFFS 16
/* How long a sender that the peer's item limit blocks waits before it asks for a new limit. */
#define PERSIST_NS WEFT_MSEC

static bool is_unacked(struct weft_flow_tx *tx, uint32_t seq)
{
	return seq - tx->unacked < tx->next - tx->unacked &&
	       !(*weft_flow_word(tx->acked, seq) & weft_flow_bit(seq));
}

static void ack_packet(struct weft_flow_tx *tx, uint32_t seq)
{
	struct weft_flow_packet *packet = &tx->packets[seq % WEFT_FRAME_SPAN];

	if (!is_unacked(tx, seq))
		return;
	*weft_flow_word(tx->acked, seq) |= weft_flow_bit(seq);
	if (packet->lost)
		tx->lost--;
	else
		tx->in_flight--;
	packet->lost = false;
	tx->acked_total++;
	weft_flow_cc_on_ack(&tx->cc);
}

/* Handle an ACK's selective acknowledgements, which are a bit for each packet. */
static void ack_selectively(struct weft_flow_tx *tx, const struct weft_frame *frame)
{
	uint32_t first = frame->ack / 64 * 64;
	uint64_t bits;

	for (size_t at = 0; at < weft_frame_payload_len(frame); at += sizeof(bits), first += 64) {
		memcpy(&bits, (const char *)(frame + 1) + at, sizeof(bits));
		for (bits &= ~*weft_flow_word(tx->acked, first); bits; bits &= bits - 1)
			ack_packet(tx, first + (uint32_t)__builtin_ctzll(bits));
	}
}

/* Complete the items before the one that has the first unacknowledged packet. */
static void complete_items(struct weft_flow *flow)
{
	struct weft_flow_tx *tx = &flow->tx;
	uint32_t frags = 0, end;

	while (weft_flow_advance(tx->acked, &tx->unacked))
		;
	end = tx->unacked == tx->next ? tx->segmented
				      : tx->packets[tx->unacked % WEFT_FRAME_SPAN].item;
	for (; tx->completed != end; tx->completed++)
		if (!tx->items[tx->completed % WEFT_FLOW_ITEMS].is_ctrl)
			frags++;
	if (frags) {
		frags += atomic_load_explicit(&tx->acked_frags, memory_order_relaxed);
		atomic_store_explicit(&tx->acked_frags, frags, memory_order_release);
	}
}

/* Return how long ago a transmission was made, or 0 if it is not in the log. */
static uint64_t age_of(const struct weft_flow_tx *tx, uint32_t serial, uint64_t now)
{
	uint64_t at = tx->log[serial % WEFT_FLOW_LOG].at;

	if (tx->serial - 1 - serial >= WEFT_FLOW_LOG || !at)
		return 0;
	return WEFT_MAX(now - at, 1);
}

static void handle_echo(struct weft_flow_tx *tx, const struct weft_frame *frame, uint64_t now)
{
	uint64_t age = age_of(tx, frame->echo, now), ack_delay = frame->ack_delay_us * WEFT_USEC;

	if (!age || !weft_seq_before(tx->echoed, frame->echo))
		return;
	tx->echoed = frame->echo;
	tx->echo_ns = age;
	if (frame->ack_delay_us != UINT16_MAX && ack_delay < age)
		weft_flow_cc_on_rtt(&tx->cc, age - ack_delay);
}

/*
 * Mark overdue transmissions as lost. This leaves oldest_serial at the oldest transmission in
 * flight, if there is one.
 */
static void detect_losses(struct weft_flow_tx *tx, uint64_t now)
{
	uint64_t reorder_wait = WEFT_MAX(tx->echo_ns, tx->reorder_ns) * 5 / 4;

	tx->loss_check_at = WEFT_FLOW_NEVER;
	for (; tx->oldest_serial != tx->serial; tx->oldest_serial++) {
		const struct weft_flow_transmission *sent =
			&tx->log[tx->oldest_serial % WEFT_FLOW_LOG];
		struct weft_flow_packet *packet = &tx->packets[sent->seq % WEFT_FRAME_SPAN];

		if (!is_unacked(tx, sent->seq) || packet->serial != tx->oldest_serial)
			continue;
		if (!weft_seq_before(tx->oldest_serial, tx->echoed))
			return;
		if (now < sent->at + reorder_wait) {
			tx->loss_check_at = sent->at + reorder_wait;
			return;
		}
		if (!tx->lost || weft_seq_before(sent->seq, tx->lost_from))
			tx->lost_from = sent->seq;
		tx->lost++;
		packet->lost = true;
		tx->in_flight--;
		/* Wait a little less next time. A new report of reordering undoes that. */
		tx->reorder_ns -= tx->reorder_ns / 16;
		weft_flow_cc_on_loss(&tx->cc, tx->oldest_serial);
	}
}

int weft_flow_handle_ack(struct weft_flow *flow, const struct weft_frame *frame, uint64_t now)
{
	struct weft_flow_tx *tx = &flow->tx;
	uint32_t acked_before = tx->acked_total;
	bool is_ack = frame->kind == WEFT_FRAME_ACK;

	if (weft_seq_before(frame->ack, tx->unacked))
		return 0;
	if (frame->ack - tx->unacked > tx->next - tx->unacked)
		return -EPROTO;
	if ((uint16_t)(frame->item_limit - tx->item_limit) <= WEFT_FLOW_ITEMS)
		tx->item_limit = frame->item_limit;
	tx->peer_rwnd = WEFT_MAX(frame->rwnd, WEFT_FLOW_MIN_WINDOW);
	if (tx->unacked == tx->next && !is_ack)
		return 0;
	for (uint32_t seq = tx->unacked; seq != frame->ack; seq++)
		ack_packet(tx, seq);
	if (is_ack) {
		ack_selectively(tx, frame);
		tx->stray_ports = frame->stray_ports;
	}
	complete_items(flow);
	if (tx->acked_total != acked_before) {
		tx->backoffs = 0;
		tx->active_at = now;
	}
	if (is_ack && frame->flags & WEFT_FRAME_REORDERED)
		tx->reorder_ns =
			WEFT_MIN(WEFT_MAX(tx->reorder_ns, age_of(tx, frame->reordered_serial, now)),
				 MAX_WAIT_NS);
	/* With gaps but no bitmap, an echo would make packets that have arrived look lost. */
	if (is_ack || !(frame->flags & WEFT_FRAME_GAPS))
		handle_echo(tx, frame, now);
	detect_losses(tx, now);
	weft_flow_cc_on_echo(&tx->cc, tx->echoed, tx->serial);
	return 0;
}

static uint64_t rto_deadline(const struct weft_flow_tx *tx)
{
	const struct weft_flow_cc *cc = &tx->cc;
	uint64_t wait = cc->srtt ? cc->srtt + 4 * cc->rttvar + MIN_RTO_NS : INITIAL_RTO_NS;

	if (!tx->in_flight) {
		bool blocked = !tx->lost && !tx->keepalive_due && tx->segmented != tx->queued;

		return blocked ? tx->active_at + PERSIST_NS : WEFT_FLOW_NEVER;
	}
	if (!tx->last_was_ack_now)
		wait += WEFT_FLOW_ACK_DELAY_NS;
	return tx->active_at + WEFT_MAX(wait, WEFT_MIN(wait << tx->backoffs, MAX_WAIT_NS));
}

uint64_t weft_flow_tx_due(const struct weft_flow_tx *tx)
{
	uint64_t timeout = rto_deadline(tx);

	return WEFT_MIN(timeout, tx->loss_check_at);
}

void weft_flow_expire(struct weft_flow *flow, uint64_t now)
{
	struct weft_flow_tx *tx = &flow->tx;

	detect_losses(tx, now);
	if (now < rto_deadline(tx))
		return;
	tx->retransmit_oldest = tx->in_flight != 0;
	if (!tx->in_flight)
		tx->keepalive_due = true;
	else if (tx->backoffs < MAX_BACKOFFS)
		tx->backoffs++;
	tx->active_at = now;
}
