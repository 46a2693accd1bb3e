/* Having the driver prepare frames for sending, and what becomes of those that it refuses. */
#include <rte_ethdev.h>
#include <string.h>

#include "net-dpdk/dpdk.h"

static void sum_by_cpu(struct rte_mbuf *mbuf)
{
	struct weft_frame *frame = rte_pktmbuf_mtod(mbuf, struct weft_frame *);
	size_t payload = weft_frame_payload(frame);

	weft_frame_seal(frame, payload, weft_frame_sum(frame + 1, payload), false);
	mbuf->ol_flags = 0;
}

/* Frames that are already written still ask for the offload, and are mended one by one. */
static void stop_offloading(struct weft_dpdk_port *port, int err)
{
	if (!port->offloaded)
		return;
	port->offloaded = false;
	for (unsigned i = 0; i < port->lane_end; i++)
		if (port->lanes[i])
			port->lanes[i]->flow.offloaded = port->lanes[i]->looped;
	weft_log(WEFT_INFO, WEFT_LOG_NET, err,
		 "%s: the driver refuses to make checksums, so the CPU makes them",
		 port->rail.name);
}

/* Returns whether the driver takes the frame once that asks for no offload. */
static bool mend(struct weft_dpdk_port *port, struct rte_mbuf **mbuf)
{
	int err = rte_errno;

	if (!(*mbuf)->ol_flags)
		return false;
	sum_by_cpu(*mbuf);
	if (!rte_eth_tx_prepare(port->id, 0, mbuf, 1))
		return false;
	stop_offloading(port, err);
	return true;
}

/* To its lane this is a loss like any other: it sends again, takes a smaller MTU or fails over. */
static void drop(struct weft_dpdk_port *port, struct rte_mbuf **mbuf)
{
	struct rte_mbuf **end = port->out.at + --port->out.count;

	if (!port->warned_of_refusal)
		weft_log(WEFT_WARN, WEFT_LOG_ALL, rte_errno,
			 "%s: the driver refuses a frame of %u bytes (check that the port allows "
			 "WEFT_DPDK_MTU)",
			 port->rail.name, (*mbuf)->pkt_len);
	port->warned_of_refusal = true;
	rte_pktmbuf_free(*mbuf);
	memmove((void *)mbuf, (void *)(mbuf + 1), (size_t)(end - mbuf) * sizeof(void *));
}

WEFT_NOINLINE static void settle_refusal(struct weft_dpdk_port *port)
{
	struct rte_mbuf **refused = &port->out.at[port->prepared];

	if (mend(port, refused))
		port->prepared++;
	else
		drop(port, refused);
}

/* A driver stops at the first frame that it refuses, and leaves the later ones as they were. */
void weft_port_prepare(struct weft_dpdk_port *port)
{
	struct weft_frames *out = &port->out;

	while (port->prepared < out->count) {
		port->prepared += rte_eth_tx_prepare(port->id, 0, out->at + port->prepared,
						     (uint16_t)(out->count - port->prepared));
		if (weft_unlikely(port->prepared < out->count))
			settle_refusal(port);
	}
}
