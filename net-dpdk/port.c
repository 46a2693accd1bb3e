/* A port's queues, and what they share: the endpoints, ARP, MTU probes and the receive window. */
#include <rte_ethdev.h>

#include "net-dpdk/dpdk.h"

#define INTERVAL_SHIFT 23 /* Active senders are counted in intervals of about 8 ms. */

bool weft_dpdk_port_set_up_queues(struct weft_dpdk_port *port, unsigned count)
{
	unsigned socket = (unsigned)rte_eth_dev_socket_id(port->id);

	port->usable_queues = 0;
	for (unsigned i = 0; i < count; i++)
		if (rte_eth_rx_queue_setup(port->id, (uint16_t)i, port->rx_ring, socket, NULL,
					   port->queues[i].pool) ||
		    rte_eth_tx_queue_setup(port->id, (uint16_t)i, port->tx_ring, socket, NULL))
			return false;
	port->usable_queues = count;
	return true;
}

bool weft_dpdk_port_add(struct weft_dpdk_ep *ep)
{
	struct weft_dpdk_port *port = ep->port;
	unsigned index = 0;

	WEFT_ASSERT(weft_lock_is_mine(&port->queues->lock));
	if (port->ep_count == WEFT_DPDK_MAX_EPS)
		return false;
	while (port->eps[index])
		index++;
	ep->key -= ep->key % ((uint64_t)WEFT_DPDK_MAX_EPS * WEFT_FRAME_MAX_FLOWS);
	ep->key += index;
	port->eps[index] = ep;
	port->ep_count++;
	port->ep_end = WEFT_MAX(port->ep_end, index + 1);
	return true;
}

/* A queue that has found the endpoint in the table holds its lock until it has done with it. */
void weft_dpdk_port_remove(struct weft_dpdk_ep *ep)
{
	struct weft_dpdk_port *port = ep->port;

	port->eps[ep->key % WEFT_DPDK_MAX_EPS] = NULL;
	port->ep_count--;
	weft_dpdk_queue_remove(ep->flows);
	for (unsigned i = 1; i < port->queue_count; i++) {
		weft_lock_acquire(&port->queues[i].lock);
		weft_dpdk_queue_remove(&ep->flows[i]);
		weft_lock_release(&port->queues[i].lock);
	}
}

void weft_dpdk_port_set_state(struct weft_dpdk_ep *ep, enum weft_dpdk_flow_state next)
{
	struct weft_dpdk_flow *first = ep->flows;

	WEFT_ASSERT(next >= first->state && ep->next_hop);
	first->state = next;
	weft_dpdk_queue_mark_ready(first);
	for (unsigned i = 1; i < ep->port->queue_count; i++) {
		struct weft_dpdk_flow *further = &ep->flows[i];

		weft_lock_acquire(&further->queue->lock);
		further->state = next;
		further->flow.max_payload = first->flow.max_payload;
		further->flow.header = first->flow.header;
		further->flow.header.key += (uint64_t)i << WEFT_FRAME_FLOW_SHIFT;
		weft_dpdk_queue_mark_ready(further);
		weft_lock_release(&further->queue->lock);
	}
}

static void send_arp(struct weft_dpdk_port *port, const struct weft_dpdk_host *other, bool reply)
{
	void *frame = weft_dpdk_queue_next_frame(port->queues);

	if (frame)
		weft_dpdk_queue_add_frame(port->queues, NULL,
					  weft_arp_write(frame, &port->own, other, reply), false);
}

static void warn_of_duplicate_ip(struct weft_dpdk_port *port, const uint8_t *mac)
{
	if (!port->warned_of_duplicate_ip)
		weft_warn("%s: %02x:%02x:%02x:%02x:%02x:%02x has the address %s too. Give each "
			  "port its own in WEFT_DPDK_ADDR",
			  port->rail.name, mac[0], mac[1], mac[2], mac[3], mac[4], mac[5],
			  weft_ip_text(port->own.ip).text);
	port->warned_of_duplicate_ip = true;
}

static bool same_mac(const struct weft_mac *a, const struct weft_mac *b)
{
	return !memcmp(a, b, sizeof(*a));
}

/*
 * There is no ARP cache. Each endpoint asks for itself, so one that is made after a fault trusts no
 * old answer.
 */
void weft_dpdk_port_handle_arp(struct weft_dpdk_port *port, const struct weft_arp *arp)
{
	const struct weft_dpdk_host other = { arp->sender_mac, arp->sender_ip };

	if (other.ip == port->own.ip) {
		if (!same_mac(&other.mac, &port->own.mac))
			warn_of_duplicate_ip(port, other.mac.bytes);
		return;
	}
	if (weft_arp_is_request_for(arp, port->own.ip))
		send_arp(port, &other, true);
	for (unsigned i = 0; i < port->ep_end && other.ip; i++) {
		struct weft_dpdk_ep *ep = port->eps[i];

		if (!ep || ep->next_hop != other.ip ||
		    (ep->flows->state == WEFT_DPDK_FLOW_RESOLVED &&
		     same_mac(&other.mac, &ep->flows->flow.header.dst_mac)))
			continue;
		ep->flows->flow.header.dst_mac = other.mac;
		weft_dpdk_port_set_state(ep, WEFT_DPDK_FLOW_RESOLVED);
	}
}

/* Send an MTU probe or its acknowledgement, or else ask for the next hop's MAC. */
static void send_mtu_frame(struct weft_dpdk_ep *ep, enum weft_frame_kind kind, uint32_t mtu)
{
	size_t padding = kind == WEFT_FRAME_MTU_PROBE ? mtu - WEFT_FRAME_OVERHEAD : 0;
	struct weft_dpdk_port *port = ep->port;
	struct weft_frame *frame = weft_dpdk_queue_next_frame(port->queues);
	bool offloaded = port->csum_offload;

	if (ep->flows->state != WEFT_DPDK_FLOW_RESOLVED || !frame) {
		send_arp(port, &(struct weft_dpdk_host){ .ip = ep->next_hop }, false);
		return;
	}
	*frame = ep->flows->flow.header;
	frame->kind = (uint8_t)kind;
	frame->src_port = frame->dst_port;
	frame->probed_mtu = mtu;
	frame->queues = (uint16_t)port->usable_queues;
	memset(frame + 1, 0, padding);
	weft_dpdk_queue_add_frame(port->queues, ep, weft_frame_finish(frame, padding, offloaded),
				  offloaded);
}

void weft_dpdk_port_probe_mtu(struct weft_dpdk_ep *ep, uint32_t mtu)
{
	send_mtu_frame(ep, WEFT_FRAME_MTU_PROBE, mtu);
}

void weft_dpdk_port_handle_mtu_frame(struct weft_dpdk_ep *ep, const struct weft_frame *frame)
{
	unsigned queues = WEFT_MIN(frame->queues, ep->port->usable_queues);

	ep->width = WEFT_MAX(queues, 1);
	if (frame->kind == WEFT_FRAME_MTU_PROBE)
		send_mtu_frame(ep, WEFT_FRAME_MTU_ACK, ntohs(frame->ip_len));
	else
		ep->probed_mtu = WEFT_MAX(ep->probed_mtu, frame->probed_mtu);
}

static void count_sender(struct weft_dpdk_port *port, uint64_t interval)
{
	weft_lock_acquire(&port->senders_lock);
	if (interval > port->interval) {
		port->last_senders = port->senders;
		port->senders = 0;
		port->interval = interval;
	}
	port->senders++;
	port->rwnd_share = (uint16_t)(port->rwnd / WEFT_MAX(port->senders, port->last_senders));
	weft_lock_release(&port->senders_lock);
}

/* Threads whose bursts lie in different intervals only ever raise it. Returns whether it rose. */
static bool raise_interval(_Atomic uint64_t *recorded, uint64_t interval)
{
	uint64_t before = *recorded;

	return before < interval && atomic_compare_exchange_strong(recorded, &before, interval);
}

/*
 * The NIC may put every frame on one queue. So all the senders to a port may together have in
 * flight only what one ring holds while nobody polls it. A sender that uses several flows splits
 * its share.
 */
void weft_dpdk_port_share_rwnd(struct weft_dpdk_flow *flow, uint64_t now)
{
	struct weft_dpdk_ep *ep = flow->ep;
	uint64_t interval = now >> INTERVAL_SHIFT;

	if (raise_interval(&ep->active_interval, interval))
		count_sender(ep->port, interval);
	if (flow != ep->flows)
		raise_interval(&ep->striped_interval, interval);
	flow->flow.rwnd = ep->port->rwnd_share;
	if (interval <= ep->striped_interval + 1)
		flow->flow.rwnd /= ep->width;
}
