/* Joins the two directions of a flow, which share its frames. */
#include "net-dpdk/flow.h"

#define EPHEMERAL_PORTS 0xc000u

void weft_flow_init(struct weft_flow *flow)
{
	flow->tx.item_limit = WEFT_FLOW_ITEMS;
	flow->tx.peer_rwnd = WEFT_FLOW_MAX_WINDOW;
	flow->tx.serial = 1;
	flow->tx.oldest_serial = 1;
	flow->tx.loss_check_at = WEFT_FLOW_NEVER;
	flow->rx.ack_at = WEFT_FLOW_NEVER;
	weft_flow_cc_init(&flow->tx.cc);
}

/*
 * Take the next source port that leads to the peer's flow's own queue. Any port serves if there is
 * no such one, or after a timeout, since the paths of those few may be broken.
 */
static uint16_t choose_source_port(const struct weft_flow *flow, const struct weft_frame *frame)
{
	uint32_t index = (frame->serial + frame->echo) % WEFT_FRAME_SOURCE_PORTS;
	uint64_t direct = (uint32_t)~flow->tx.stray_ports;

	if (direct && !flow->tx.backoffs)
		index += (uint32_t)__builtin_ctzll((direct << WEFT_FRAME_SOURCE_PORTS | direct) >>
						   index);
	return (uint16_t)(EPHEMERAL_PORTS |
			  ((frame->key >> WEFT_FRAME_FLOW_SHIFT) * WEFT_FRAME_SOURCE_PORTS +
			   index % WEFT_FRAME_SOURCE_PORTS));
}

/*
 * Every frame carries the cumulative acknowledgement, but only an ACK frame can report gaps and
 * reordering. So an ACK that is due for those goes ahead of any packet.
 */
size_t weft_flow_emit(struct weft_flow *flow, struct weft_frame *frame, uint64_t now)
{
	const struct weft_flow_rx *rx = &flow->rx;
	bool ack_due = rx->ack_at <= now;
	bool ack_first = ack_due && (rx->end != rx->next || rx->has_reordered);
	int len;

	*frame = flow->header;
	len = ack_first ? -1 : weft_flow_tx_write(flow, frame, now);
	if (len >= 0) {
		weft_flow_rx_write_ack(flow, frame, now);
	} else if (ack_due) {
		frame->kind = WEFT_FRAME_ACK;
		frame->stray_ports = rx->stray_ports;
		len = (int)weft_flow_rx_write_ack(flow, frame, now);
	} else {
		return 0;
	}
	frame->src_port = htons(choose_source_port(flow, frame));
	return weft_frame_finish(frame, (size_t)len, flow->csum_offload);
}

int weft_flow_receive(struct weft_flow *flow, const struct weft_frame *frame, uint64_t now)
{
	int err = weft_flow_handle_ack(flow, frame, now);

	if (err || frame->kind == WEFT_FRAME_ACK)
		return err;
	return weft_flow_rx_packet(flow, frame, now);
}

uint64_t weft_flow_due(const struct weft_flow *flow)
{
	uint64_t due = weft_flow_tx_due(&flow->tx);

	return WEFT_MIN(due, flow->rx.ack_at);
}
