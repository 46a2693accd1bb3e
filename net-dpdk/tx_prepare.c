/* Passing frames through rte_eth_tx_prepare(), and handling those that the driver refuses. */
#include <rte_ethdev.h>
#include <string.h>

#include "net-dpdk/dpdk.h"

static void csum_in_software(struct rte_mbuf *mbuf)
{
	struct weft_frame *frame = rte_pktmbuf_mtod(mbuf, struct weft_frame *);
	size_t payload = weft_frame_payload_len(frame);

	weft_frame_finish(frame, payload, weft_frame_csum(frame + 1, payload), false);
	mbuf->ol_flags = 0;
}

/* Frames that are already queued still ask for the offload, and are retried one by one. */
static void stop_offloading(struct weft_dpdk_port *port, int err)
{
	if (!port->csum_offload)
		return;
	port->csum_offload = false;
	for (unsigned i = 0; i < port->ep_end; i++)
		if (port->eps[i])
			port->eps[i]->flow.csum_offload = port->eps[i]->loopback;
	weft_log(WEFT_INFO, WEFT_LOG_NET, err,
		 "%s: the driver refuses to make checksums, so the CPU makes them",
		 port->rail.name);
}

/* Returns whether the driver takes the frame once its checksums are made by the CPU. */
static bool retry_without_offload(struct weft_dpdk_port *port, struct rte_mbuf **mbuf)
{
	int err = rte_errno;

	if (!(*mbuf)->ol_flags)
		return false;
	csum_in_software(*mbuf);
	if (!rte_eth_tx_prepare(port->id, 0, mbuf, 1))
		return false;
	stop_offloading(port, err);
	return true;
}

/* The flow sees this as a loss, so the lane retransmits, takes a smaller MTU or fails over. */
static void drop_frame(struct weft_dpdk_port *port, struct rte_mbuf **mbuf)
{
	struct rte_mbuf **end = port->tx_queue.mbufs + --port->tx_queue.count;

	if (!port->warned_of_refusal)
		weft_log(WEFT_WARN, WEFT_LOG_ALL, rte_errno,
			 "%s: the driver refuses a frame of %u bytes (check that the port allows "
			 "WEFT_DPDK_MTU)",
			 port->rail.name, (*mbuf)->pkt_len);
	port->warned_of_refusal = true;
	rte_pktmbuf_free(*mbuf);
	memmove((void *)mbuf, (void *)(mbuf + 1), (size_t)(end - mbuf) * sizeof(void *));
}

WEFT_NOINLINE static void handle_refusal(struct weft_dpdk_port *port)
{
	struct rte_mbuf **refused = &port->tx_queue.mbufs[port->prepared];

	if (retry_without_offload(port, refused))
		port->prepared++;
	else
		drop_frame(port, refused);
}

/* A driver stops at the first frame that it refuses, and leaves the later frames untouched. */
void weft_dpdk_tx_prepare(struct weft_dpdk_port *port)
{
	struct weft_dpdk_mbufs *queue = &port->tx_queue;

	WEFT_ASSERT(weft_lock_is_mine(&port->lock));
	while (port->prepared < queue->count) {
		port->prepared += rte_eth_tx_prepare(port->id, 0, queue->mbufs + port->prepared,
						     (uint16_t)(queue->count - port->prepared));
		if (weft_unlikely(port->prepared < queue->count))
			handle_refusal(port);
	}
}
