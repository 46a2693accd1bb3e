/*
 * A queue's sending side: its list of ready flows, the bursts that they fill, and the frames that
 * the driver refuses.
 */
#include <rte_ethdev.h>
#include <string.h>

#include "net-dpdk/dpdk.h"

static void csum_in_software(struct rte_mbuf *mbuf)
{
	struct weft_frame *frame = rte_pktmbuf_mtod(mbuf, struct weft_frame *);

	weft_frame_finish(frame, weft_frame_payload_len(frame), false);
	mbuf->ol_flags = 0;
}

/* Frames that are already queued still ask for the offload, and are retried one by one. */
static void stop_offloading(struct weft_dpdk_port *port, int err)
{
	if (atomic_exchange(&port->csum_offload, false))
		weft_log(WEFT_INFO, WEFT_LOG_NET, err,
			 "%s: the driver refuses to make checksums, so the CPU makes them",
			 port->rail.name);
}

/* Returns whether the driver takes the frame once its checksums are made by the CPU. */
static bool retry_without_offload(struct weft_dpdk_queue *queue, struct rte_mbuf **mbuf)
{
	int err = rte_errno;

	if (!(*mbuf)->ol_flags)
		return false;
	csum_in_software(*mbuf);
	if (!rte_eth_tx_prepare(queue->port->id, queue->index, mbuf, 1))
		return false;
	stop_offloading(queue->port, err);
	return true;
}

/* The flow sees this as a loss, so the lane retransmits, takes a smaller MTU or fails over. */
static void drop_frame(struct weft_dpdk_queue *queue, struct rte_mbuf **mbuf)
{
	struct rte_mbuf **end = queue->tx.mbufs + --queue->tx.count;

	if (!atomic_exchange(&queue->port->warned_of_refusal, true))
		weft_log(WEFT_WARN, WEFT_LOG_ALL, rte_errno,
			 "%s: the driver refuses a frame of %u bytes (check that the port allows "
			 "WEFT_DPDK_MTU)",
			 queue->port->rail.name, (*mbuf)->pkt_len);
	rte_pktmbuf_free(*mbuf);
	memmove((void *)mbuf, (void *)(mbuf + 1), (size_t)(end - mbuf) * sizeof(void *));
}

WEFT_NOINLINE static void handle_refusal(struct weft_dpdk_queue *queue)
{
	struct rte_mbuf **refused = &queue->tx.mbufs[queue->prepared];

	if (retry_without_offload(queue, refused))
		queue->prepared++;
	else
		drop_frame(queue, refused);
}

/*
 * Have the driver prepare each frame exactly once. It stops at the first frame that it refuses, and
 * leaves the later frames untouched.
 */
static void prepare_frames(struct weft_dpdk_queue *queue)
{
	struct weft_dpdk_mbufs *tx = &queue->tx;

	WEFT_ASSERT(weft_lock_is_mine(&queue->lock));
	while (queue->prepared < tx->count) {
		queue->prepared += rte_eth_tx_prepare(queue->port->id, queue->index,
						      tx->mbufs + queue->prepared,
						      (uint16_t)(tx->count - queue->prepared));
		if (weft_unlikely(queue->prepared < tx->count))
			handle_refusal(queue);
	}
}

static unsigned queued_frames(const struct weft_dpdk_queue *queue)
{
	return queue->tx.count + queue->loopback.count;
}

void *weft_dpdk_queue_next_frame(struct weft_dpdk_queue *queue)
{
	struct weft_dpdk_mbufs *free_mbufs = &queue->free_mbufs;

	if (!free_mbufs->count &&
	    !rte_pktmbuf_alloc_bulk(queue->pool, free_mbufs->mbufs, WEFT_DPDK_BURST))
		free_mbufs->count = WEFT_DPDK_BURST;
	if (!free_mbufs->count || queued_frames(queue) >= WEFT_ARRAY_SIZE(queue->tx.mbufs))
		return NULL;
	return rte_pktmbuf_mtod(free_mbufs->mbufs[free_mbufs->count - 1], void *);
}

void weft_dpdk_queue_add_frame(struct weft_dpdk_queue *queue, const struct weft_dpdk_ep *ep,
			       size_t len, bool offloaded)
{
	struct rte_mbuf *mbuf = queue->free_mbufs.mbufs[--queue->free_mbufs.count];
	struct weft_dpdk_mbufs *to = ep && ep->loopback ? &queue->loopback : &queue->tx;

	mbuf->pkt_len = mbuf->data_len = (uint16_t)len;
	if (offloaded) {
		mbuf->ol_flags =
			RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IP_CKSUM | RTE_MBUF_F_TX_UDP_CKSUM;
		mbuf->l2_len = WEFT_FRAME_ETH_HDR_BYTES;
		mbuf->l3_len = sizeof(struct rte_ipv4_hdr);
		mbuf->l4_len = sizeof(struct rte_udp_hdr);
	}
	to->mbufs[to->count++] = mbuf;
	queue->counts[WEFT_FRAME_SENT]++;
}

/* Frames that the driver does not take stay in the queue, and hold the flows back. */
static void flush_tx(struct weft_dpdk_queue *queue)
{
	struct weft_dpdk_mbufs *tx = &queue->tx;
	unsigned sent = tx->count;

	if (!tx->count)
		return;
	if (weft_dpdk_reaches_wire(queue)) {
		prepare_frames(queue);
		sent = rte_eth_tx_burst(queue->port->id, queue->index, tx->mbufs,
					(uint16_t)tx->count);
	} else {
		rte_pktmbuf_free_bulk(tx->mbufs, tx->count);
	}
	tx->count -= sent;
	queue->prepared = tx->count;
	if (sent && tx->count)
		memmove((void *)tx->mbufs, (void *)(tx->mbufs + sent), tx->count * sizeof(void *));
}

void weft_dpdk_queue_mark_ready(struct weft_dpdk_flow *flow)
{
	WEFT_ASSERT(weft_lock_is_mine(&flow->queue->lock));
	if (flow->ready || flow->state < WEFT_DPDK_FLOW_RESOLVED)
		return;
	flow->ready = true;
	TAILQ_INSERT_TAIL(&flow->queue->ready, flow, ready_link);
}

static void mark_idle(struct weft_dpdk_flow *flow)
{
	struct weft_dpdk_queue *queue = flow->queue;
	uint64_t due = weft_flow_due(&flow->flow);

	flow->ready = false;
	TAILQ_REMOVE(&queue->ready, flow, ready_link);
	queue->due = WEFT_MIN(queue->due, due);
	if (due != WEFT_FLOW_NEVER && !flow->armed) {
		flow->armed = true;
		LIST_INSERT_HEAD(&queue->armed, flow, armed_link);
	}
}

/* Fill a burst from the ready flows. One that fills the burst goes to the back of the list. */
void weft_dpdk_queue_send_burst(struct weft_dpdk_queue *queue, uint64_t now)
{
	bool offloaded = queue->port->csum_offload;
	struct weft_dpdk_flow *flow;

	for (;;) {
		struct weft_frame *frame;
		size_t len;

		flow = TAILQ_FIRST(&queue->ready);
		if (!flow || queued_frames(queue) >= WEFT_DPDK_BURST)
			break;
		frame = weft_dpdk_queue_next_frame(queue);
		if (!frame)
			break;
		flow->flow.csum_offload = offloaded;
		len = weft_flow_emit(&flow->flow, frame, now);
		if (len)
			weft_dpdk_queue_add_frame(queue, flow->ep, len, offloaded);
		else
			mark_idle(flow);
	}
	if (flow && TAILQ_NEXT(flow, ready_link)) {
		TAILQ_REMOVE(&queue->ready, flow, ready_link);
		TAILQ_INSERT_TAIL(&queue->ready, flow, ready_link);
	}
	flush_tx(queue);
}

void weft_dpdk_queue_announce_part(struct weft_dpdk_flow *flow)
{
	struct weft_dpdk_queue *queue = flow->queue;

	if (atomic_exchange(&flow->staged, true))
		return;
	flow->next_staged = queue->staged;
	while (!atomic_compare_exchange_weak(&queue->staged, &flow->next_staged, flow))
		;
}

/* A flow's flag is cleared before its parts are taken, so a later part is announced anew. */
void weft_dpdk_queue_take_staged(struct weft_dpdk_queue *queue)
{
	struct weft_dpdk_flow *next = queue->staged ? atomic_exchange(&queue->staged, NULL) : NULL;

	while (next) {
		struct weft_dpdk_flow *flow = next;

		next = flow->next_staged;
		flow->staged = false;
		weft_flow_take_staged(&flow->flow);
		weft_dpdk_queue_mark_ready(flow);
	}
}

void weft_dpdk_queue_remove(struct weft_dpdk_flow *flow)
{
	WEFT_ASSERT(weft_lock_is_mine(&flow->queue->lock));
	weft_dpdk_queue_take_staged(flow->queue);
	if (flow->ready)
		TAILQ_REMOVE(&flow->queue->ready, flow, ready_link);
	if (flow->armed)
		LIST_REMOVE(flow, armed_link);
}
