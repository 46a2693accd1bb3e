/*
 * An endpoint's flows as one ordered lane. Large fragments are cut into parts, and a fragment is
 * delivered once every part of it, and every earlier item, has been.
 *
 * Part k always goes on flow k, and each flow keeps its order. So the next item of a further flow
 * belongs to the oldest fragment that has a part for that flow, and needs no number of its own.
 */
#include "net-dpdk/flow.h"

static void write_part(struct weft_flow_tx_item *item, const struct weft_frag *frag, uint32_t start,
		       uint32_t len, unsigned further_parts)
{
	item->is_ctrl = false;
	item->further_parts = (uint8_t)further_parts;
	item->data = start ? (const char *)frag->data + start : frag->data;
	item->len = len;
	item->offset = frag->hdr.offset + start;
	item->imm = frag->hdr.imm;
}

/* A further flow has items for the endpoint's whole depth, so the owner never finds one in use. */
static void stage_part(struct weft_flow_tx *tx, const struct weft_frag *frag, uint32_t start,
		       uint32_t len)
{
	uint32_t staged = atomic_load_explicit(&tx->staged, memory_order_relaxed);

	write_part(&tx->items[staged % WEFT_FLOW_ITEMS], frag, start, len, 0);
	atomic_store(&tx->staged, staged + 1);
}

unsigned weft_flow_group_post(struct weft_flow_group *group, const struct weft_frag *frag,
			      unsigned width)
{
	struct weft_flow_tx *first = &group->flows[0]->tx;
	unsigned parts = WEFT_MAX(WEFT_MIN(width, frag->len / WEFT_FLOW_MIN_PART), 1);
	uint32_t each = frag->len;

	if (parts > 1)
		each = WEFT_ROUND_UP(WEFT_DIV_UP(frag->len, parts), WEFT_FLOW_LINE_BYTES);
	write_part(&first->items[first->queued++ % WEFT_FLOW_ITEMS], frag, 0, each, parts - 1);
	for (unsigned i = 1; i < parts; i++)
		stage_part(&group->flows[i]->tx, frag, i * each,
			   WEFT_MIN(each, frag->len - i * each));
	group->further_parts[group->posted++ % WEFT_FLOW_DEPTH] = (uint8_t)(parts - 1);
	return parts;
}

static void count_delivered_frag(struct weft_ep *ep)
{
	uint32_t count = atomic_load_explicit(&ep->delivered, memory_order_relaxed);

	atomic_store_explicit(&ep->delivered, count + 1, memory_order_release);
}

static uint32_t acked_frags(const struct weft_flow *flow)
{
	return atomic_load_explicit(&flow->tx.acked_frags, memory_order_acquire);
}

static void count_acked_frags(struct weft_flow_group *group)
{
	for (; group->delivered != acked_frags(group->flows[0]); group->delivered++) {
		unsigned further = group->further_parts[group->delivered % WEFT_FLOW_DEPTH];

		for (unsigned i = 1; i <= further; i++)
			if (group->delivered_parts[i] == acked_frags(group->flows[i]))
				return;
		for (unsigned i = 1; i <= further; i++)
			group->delivered_parts[i]++;
		count_delivered_frag(group->ep);
	}
}

/* Return the flow's first item that is not delivered, or NULL unless it is complete. */
static const struct weft_flow_rx_item *next_item(const struct weft_flow_rx *rx)
{
	uint32_t next = atomic_load_explicit(&rx->delivered, memory_order_relaxed);

	if (next == atomic_load_explicit(&rx->complete, memory_order_acquire))
		return NULL;
	return &rx->items[next % WEFT_FLOW_ITEMS];
}

static void release_item(struct weft_flow_rx *rx)
{
	uint32_t next = atomic_load_explicit(&rx->delivered, memory_order_relaxed);

	atomic_store_explicit(&rx->delivered, next + 1, memory_order_release);
}

/* Release a fragment's further parts, and add their lengths. Returns -EAGAIN if one is missing. */
static int join_parts(struct weft_flow_group *group, const struct weft_flow_rx_item *first,
		      uint32_t *len)
{
	if (first->further_parts >= group->count)
		return -EPROTO;
	for (unsigned i = 1; i <= first->further_parts; i++) {
		const struct weft_flow_rx_item *part = next_item(&group->flows[i]->rx);

		if (!part)
			return -EAGAIN;
		if (part->is_ctrl || part->imm != first->imm ||
		    __builtin_add_overflow(*len, part->len, len))
			return -EPROTO;
	}
	for (unsigned i = 1; i <= first->further_parts; i++)
		release_item(&group->flows[i]->rx);
	return 0;
}

int weft_flow_group_deliver(struct weft_flow_group *group, bool with_ctrl_msgs)
{
	struct weft_flow_rx *rx = &group->flows[0]->rx;
	const struct weft_flow_rx_item *item;
	struct weft_ep *ep = group->ep;
	int err = 0;

	count_acked_frags(group);
	/* The limit ends the call even if the port completes items as fast as they are delivered.
	 */
	for (unsigned i = 0; i < WEFT_FLOW_ITEMS && !err && (item = next_item(rx)); i++) {
		if (!item->is_ctrl) {
			uint32_t len = item->len;

			err = join_parts(group, item, &len);
			if (err)
				return err == -EAGAIN ? 0 : err;
			count_delivered_frag(ep);
			err = ep->upcalls->on_frag(ep, &(struct weft_frag_hdr){ .imm = item->imm },
						   len);
		} else if (with_ctrl_msgs) {
			err = ep->upcalls->on_ctrl(ep, item->ctrl_msg);
		}
		release_item(rx);
	}
	return err;
}
