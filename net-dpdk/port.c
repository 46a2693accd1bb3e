/* A port's data path: bursts of frames in and out, and the endpoint that each frame is for. */
#include <rte_ethdev.h>

#include "net-dpdk/dpdk.h"

#define INTERVAL_SHIFT 23 /* Active senders are counted in intervals of about 8 ms. */

static unsigned queued_frames(const struct weft_dpdk_port *port)
{
	return port->tx_queue.count + port->loopback_queue.count;
}

/* Return the mbuf in which to write the next frame, or NULL if there is none or no queue space. */
static struct rte_mbuf *next_free_mbuf(struct weft_dpdk_port *port)
{
	struct weft_dpdk_mbufs *free_mbufs = &port->free_mbufs;

	if (!free_mbufs->count &&
	    !rte_pktmbuf_alloc_bulk(port->pool, free_mbufs->mbufs, WEFT_DPDK_BURST))
		free_mbufs->count = WEFT_DPDK_BURST;
	if (!free_mbufs->count || queued_frames(port) >= WEFT_ARRAY_SIZE(port->tx_queue.mbufs))
		return NULL;
	return free_mbufs->mbufs[free_mbufs->count - 1];
}

/* Queue the frame that was written to next_free_mbuf(). `ep` is NULL for ARP. */
static void queue_frame(struct weft_dpdk_port *port, const struct weft_dpdk_ep *ep, size_t len)
{
	struct rte_mbuf *mbuf = port->free_mbufs.mbufs[--port->free_mbufs.count];
	struct weft_dpdk_mbufs *to = ep && ep->loopback ? &port->loopback_queue : &port->tx_queue;

	mbuf->pkt_len = mbuf->data_len = (uint16_t)len;
	if (to == &port->loopback_queue) {
		mbuf->ol_flags = RTE_MBUF_F_RX_L4_CKSUM_GOOD | RTE_MBUF_F_RX_IP_CKSUM_GOOD;
	} else if (ep && port->csum_offload) {
		mbuf->ol_flags =
			RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IP_CKSUM | RTE_MBUF_F_TX_UDP_CKSUM;
		mbuf->l2_len = WEFT_FRAME_ETH_HDR_BYTES;
		mbuf->l3_len = sizeof(struct rte_ipv4_hdr);
		mbuf->l4_len = sizeof(struct rte_udp_hdr);
	}
	to->mbufs[to->count++] = mbuf;
	port->counts[WEFT_FRAME_SENT]++;
}

/* Frames that the driver does not take stay in the queue, and hold the endpoints back. */
static void flush_tx_queue(struct weft_dpdk_port *port)
{
	struct weft_dpdk_mbufs *queue = &port->tx_queue;
	unsigned sent = queue->count;

	if (!queue->count)
		return;
	if (port->link_up) {
		weft_dpdk_tx_prepare(port);
		sent = rte_eth_tx_burst(port->id, 0, queue->mbufs, (uint16_t)queue->count);
	} else {
		rte_pktmbuf_free_bulk(queue->mbufs, queue->count);
	}
	queue->count -= sent;
	port->prepared = queue->count;
	if (sent && queue->count)
		memmove((void *)queue->mbufs, (void *)(queue->mbufs + sent),
			queue->count * sizeof(void *));
}

static void mark_ready(struct weft_dpdk_ep *ep)
{
	if (ep->ready || ep->state < WEFT_DPDK_EP_RESOLVED)
		return;
	ep->ready = true;
	TAILQ_INSERT_TAIL(&ep->port->ready, ep, ready_link);
}

static void mark_idle(struct weft_dpdk_ep *ep)
{
	struct weft_dpdk_port *port = ep->port;
	uint64_t due = weft_flow_due(&ep->flow);

	ep->ready = false;
	TAILQ_REMOVE(&port->ready, ep, ready_link);
	port->due = WEFT_MIN(port->due, due);
	if (due != WEFT_FLOW_NEVER && !ep->armed) {
		ep->armed = true;
		LIST_INSERT_HEAD(&port->armed, ep, armed_link);
	}
}

/* Fill a burst from the ready endpoints. One that fills the burst goes to the back of the list. */
static void transmit(struct weft_dpdk_port *port, uint64_t now)
{
	struct weft_dpdk_ep *ep;

	for (;;) {
		struct rte_mbuf *mbuf;
		size_t len;

		ep = TAILQ_FIRST(&port->ready);
		if (!ep || queued_frames(port) >= WEFT_DPDK_BURST)
			break;
		mbuf = next_free_mbuf(port);
		if (!mbuf)
			break;
		len = weft_flow_emit(&ep->flow, rte_pktmbuf_mtod(mbuf, void *), now);
		if (len)
			queue_frame(port, ep, len);
		else
			mark_idle(ep);
	}
	if (ep && TAILQ_NEXT(ep, ready_link)) {
		TAILQ_REMOVE(&port->ready, ep, ready_link);
		TAILQ_INSERT_TAIL(&port->ready, ep, ready_link);
	}
	flush_tx_queue(port);
}

static void run_timers(struct weft_dpdk_port *port, uint64_t now)
{
	port->due = WEFT_FLOW_NEVER;
	for (struct weft_dpdk_ep *ep = LIST_FIRST(&port->armed); ep;
	     ep = LIST_NEXT(ep, armed_link)) {
		uint64_t due = weft_flow_due(&ep->flow);

		if (due <= now) {
			weft_flow_expire(&ep->flow, now);
			mark_ready(ep);
		} else if (due == WEFT_FLOW_NEVER) {
			ep->armed = false;
			LIST_REMOVE(ep, armed_link);
		} else {
			port->due = WEFT_MIN(port->due, due);
		}
	}
}

static void send_arp(struct weft_dpdk_port *port, const struct weft_dpdk_host *other, bool reply)
{
	struct rte_mbuf *mbuf = next_free_mbuf(port);
	size_t len;

	if (!mbuf)
		return;
	len = weft_arp_write(rte_pktmbuf_mtod(mbuf, void *), &port->own, other, reply);
	queue_frame(port, NULL, len);
}

/*
 * There is no ARP cache. Each endpoint asks for itself, so one that is made after a fault trusts no
 * old answer.
 */
WEFT_NOINLINE static void handle_arp(struct weft_dpdk_port *port, const struct weft_arp *arp)
{
	const struct weft_dpdk_host other = { arp->sender_mac, arp->sender_ip };
	const uint8_t *mac = other.mac.bytes;

	if (other.ip == port->own.ip) {
		if (memcmp(mac, &port->own.mac, sizeof(other.mac)) != 0 &&
		    !port->warned_of_duplicate_ip) {
			weft_warn("%s: %02x:%02x:%02x:%02x:%02x:%02x has the address %s too. Give "
				  "each port its own in WEFT_DPDK_ADDR",
				  port->rail.name, mac[0], mac[1], mac[2], mac[3], mac[4], mac[5],
				  weft_ip_text(other.ip).text);
			port->warned_of_duplicate_ip = true;
		}
		return;
	}
	if (weft_arp_is_request_for(arp, port->own.ip))
		send_arp(port, &other, true);
	for (unsigned i = 0; i < port->ep_end && other.ip; i++) {
		struct weft_dpdk_ep *ep = port->eps[i];

		if (ep && ep->next_hop == other.ip) {
			ep->flow.header.dst_mac = other.mac;
			weft_dpdk_set_state(ep, WEFT_DPDK_EP_RESOLVED);
			mark_ready(ep);
		}
	}
}

/* Send an MTU probe or its acknowledgement, or else ask for the next hop's MAC. */
static void send_mtu_frame(struct weft_dpdk_ep *ep, enum weft_frame_kind kind, uint32_t mtu)
{
	size_t padding = kind == WEFT_FRAME_MTU_PROBE ? mtu - WEFT_FRAME_OVERHEAD : 0;
	struct weft_dpdk_port *port = ep->port;
	struct rte_mbuf *mbuf = next_free_mbuf(port);
	struct weft_frame *frame;

	if (ep->state != WEFT_DPDK_EP_RESOLVED || !mbuf) {
		send_arp(port, &(struct weft_dpdk_host){ .ip = ep->next_hop }, false);
		return;
	}
	frame = rte_pktmbuf_mtod(mbuf, struct weft_frame *);
	*frame = ep->flow.header;
	frame->kind = (uint8_t)kind;
	frame->src_port = frame->dst_port;
	frame->probed_mtu = mtu;
	memset(frame + 1, 0, padding);
	queue_frame(port, ep, weft_frame_finish(frame, padding, 0, ep->flow.csum_offload));
}

void weft_dpdk_port_probe_mtu(struct weft_dpdk_ep *ep, uint32_t mtu)
{
	WEFT_ASSERT(weft_lock_is_mine(&ep->port->lock));
	send_mtu_frame(ep, WEFT_FRAME_MTU_PROBE, mtu);
	flush_tx_queue(ep->port);
}

/*
 * Divide the port's receive window among the active senders. Together they may have in flight only
 * what the receive ring holds while nobody polls it.
 */
static void update_rwnd(struct weft_dpdk_ep *ep, uint64_t now)
{
	struct weft_dpdk_port *port = ep->port;
	uint64_t interval = now >> INTERVAL_SHIFT;

	if (interval != port->interval) {
		port->last_senders = port->senders;
		port->senders = 0;
		port->interval = interval;
	}
	if (ep->active_interval != interval)
		port->senders++;
	ep->active_interval = interval;
	ep->flow.rwnd = (uint16_t)(port->rwnd / WEFT_MAX(port->senders, port->last_senders));
}

static void handle_frame(struct weft_dpdk_ep *ep, const struct weft_frame *frame, uint64_t now)
{
	int err;

	if (frame->kind == WEFT_FRAME_MTU_PROBE) {
		send_mtu_frame(ep, WEFT_FRAME_MTU_ACK, ntohs(frame->ip_len));
	} else if (frame->kind == WEFT_FRAME_MTU_ACK) {
		ep->probed_mtu = WEFT_MAX(ep->probed_mtu, frame->probed_mtu);
	} else if (!ep->err) {
		if (frame->kind == WEFT_FRAME_FRAG &&
		    (frame->flags & WEFT_FRAME_LAST ||
		     ep->active_interval != now >> INTERVAL_SHIFT))
			update_rwnd(ep, now);
		err = weft_flow_receive(&ep->flow, frame, now);
		if (err)
			ep->err = err;
		mark_ready(ep);
	}
}

/*
 * Handle one mbuf, and return the counter to add it to. With `may_keep`, a connection may keep the
 * mbuf, and *taken is then set to NULL.
 */
static enum weft_frame_count receive_mbuf(struct weft_dpdk_port *port, struct rte_mbuf **taken,
					  bool may_keep, uint64_t now)
{
	const struct rte_mbuf *mbuf = *taken;
	const struct weft_frame *frame = rte_pktmbuf_mtod(mbuf, const void *);
	enum weft_frame_count verdict = weft_frame_check(frame, mbuf->data_len, port->own.ip);
	struct weft_dpdk_ep *ep;

	if (verdict == WEFT_FRAME_FOREIGN) {
		const struct weft_arp *arp = weft_arp_parse(frame, mbuf->data_len);

		if (!arp)
			return WEFT_FRAME_FOREIGN;
		handle_arp(port, arp);
		return WEFT_FRAME_RECEIVED;
	}
	if (verdict == WEFT_FRAME_RUNT)
		return verdict;
	ep = port->eps[frame->key % WEFT_DPDK_MAX_EPS];
	if (!ep || ep->key != frame->key || ep->state == WEFT_DPDK_EP_INIT)
		return verdict == WEFT_FRAME_CORRUPT ? verdict : WEFT_FRAME_STALE;
	if (verdict == WEFT_FRAME_CORRUPT) {
		ep->base.corrupt_packets++;
		return verdict;
	}
	ep->flow.packet = may_keep ? *taken : NULL;
	handle_frame(ep, frame, now);
	if (may_keep && !ep->flow.packet)
		*taken = NULL;
	return WEFT_FRAME_RECEIVED;
}

bool weft_dpdk_port_progress(struct weft_dpdk_port *port)
{
	struct weft_dpdk_mbufs burst;
	unsigned looped = port->loopback_queue.count;
	uint64_t now;
	bool may_keep;

	WEFT_ASSERT(weft_lock_is_mine(&port->lock));
	memcpy((void *)burst.mbufs, (void *)port->loopback_queue.mbufs, looped * sizeof(void *));
	port->loopback_queue.count = 0;
	burst.count = looped;
	if (port->link_up && looped <= WEFT_DPDK_BURST)
		burst.count += rte_eth_rx_burst(port->id, 0, burst.mbufs + looped, WEFT_DPDK_BURST);
	if (!burst.count && !port->tx_queue.count && TAILQ_EMPTY(&port->ready) &&
	    port->due == WEFT_FLOW_NEVER)
		return false;
	now = weft_now();
	may_keep = burst.count && port->rail.packet_pool &&
		   rte_mempool_avail_count(port->pool) > port->reserve;
	for (unsigned i = 0; i < burst.count; i++)
		port->counts[receive_mbuf(port, &burst.mbufs[i], may_keep, now)]++;
	/*
	 * After a full burst, what a timer waits for may be in the next burst, so timers are put
	 * off. They are put off by a millisecond at most, so that a flood cannot stop them.
	 */
	if (now >= port->due && (burst.count < WEFT_DPDK_BURST || now - port->due > WEFT_MSEC))
		run_timers(port, now);
	transmit(port, now);
	if (burst.count)
		rte_pktmbuf_free_bulk(burst.mbufs, burst.count);
	return burst.count || port->loopback_queue.count ||
	       (!port->tx_queue.count && !TAILQ_EMPTY(&port->ready));
}

void weft_dpdk_port_transmit(struct weft_dpdk_ep *ep)
{
	WEFT_ASSERT(weft_lock_is_mine(&ep->port->lock));
	mark_ready(ep);
	transmit(ep->port, weft_now());
}

bool weft_dpdk_port_add(struct weft_dpdk_ep *ep)
{
	struct weft_dpdk_port *port = ep->port;
	unsigned index = 0;

	WEFT_ASSERT(weft_lock_is_mine(&port->lock));
	if (port->ep_count == WEFT_DPDK_MAX_EPS)
		return false;
	while (port->eps[index])
		index++;
	port->eps[index] = ep;
	port->ep_count++;
	port->ep_end = WEFT_MAX(port->ep_end, index + 1);
	ep->key = ep->key / WEFT_DPDK_MAX_EPS * WEFT_DPDK_MAX_EPS + index;
	return true;
}

void weft_dpdk_port_remove(struct weft_dpdk_ep *ep)
{
	struct weft_dpdk_port *port = ep->port;

	WEFT_ASSERT(weft_lock_is_mine(&port->lock));
	port->eps[ep->key % WEFT_DPDK_MAX_EPS] = NULL;
	port->ep_count--;
	if (ep->ready)
		TAILQ_REMOVE(&port->ready, ep, ready_link);
	if (ep->armed)
		LIST_REMOVE(ep, armed_link);
}
