/* Joins the two directions of a flow, which share its frames. */
#include "net-dpdk/flow.h"

/*
 * Switches choose among equal paths by a hash of the UDP ports (ECMP), so a flow sprays its frames
 * over several source ports.
 */
#define SOURCE_PORTS 16u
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
 * Every frame carries the cumulative acknowledgement, but only an ACK frame can report gaps and
 * reordering. So an ACK that is due for those goes ahead of any packet.
 */
size_t weft_flow_emit(struct weft_flow *flow, struct weft_frame *frame, uint64_t now)
{
	const struct weft_flow_rx *rx = &flow->rx;
	bool ack_due = rx->ack_at <= now;
	bool ack_first = ack_due && (rx->end != rx->next || rx->has_reordered);
	uint64_t sum = 0;
	unsigned port_index;
	int len;

	*frame = flow->header;
	len = ack_first ? -1 : weft_flow_tx_write(flow, frame, &sum, now);
	if (len >= 0) {
		weft_flow_rx_write_ack(flow, frame, now);
	} else if (ack_due) {
		frame->kind = WEFT_FRAME_ACK;
		len = (int)weft_flow_rx_write_ack(flow, frame, now);
		sum = weft_frame_csum(frame + 1, (size_t)len);
	} else {
		return 0;
	}
	port_index = (frame->serial + frame->echo) % SOURCE_PORTS;
	frame->src_port = htons(
		(uint16_t)(EPHEMERAL_PORTS | ((frame->key >> 16) * SOURCE_PORTS + port_index)));
	return weft_frame_finish(frame, (size_t)len, sum, flow->csum_offload);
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
