/* A port's data path: bursts of frames in and out, and which lane each is for. */
#include <rte_ethdev.h>

#include "net-dpdk/dpdk.h"

#define EPOCH_SHIFT 23 /* 8 ms */

static struct rte_mbuf *next_blank(struct weft_dpdk_port *port)
{
	struct weft_frames *blank = &port->blank;

	if (!blank->count && !rte_pktmbuf_alloc_bulk(port->pool, blank->at, WEFT_DPDK_BURST))
		blank->count = WEFT_DPDK_BURST;
	return blank->count && port->out.count + port->looped.count < WEFT_ARRAY_SIZE(port->out.at)
		       ? blank->at[blank->count - 1]
		       : NULL;
}

/* Send what has been written to next_blank(), which is the lane's, or with none ARP. */
static void queue(struct weft_dpdk_port *port, const struct weft_dpdk_lane *lane, size_t len)
{
	struct rte_mbuf *mbuf = port->blank.at[--port->blank.count];
	struct weft_frames *to = lane && lane->looped ? &port->looped : &port->out;

	mbuf->pkt_len = mbuf->data_len = (uint16_t)len;
	if (to == &port->looped) {
		mbuf->ol_flags = RTE_MBUF_F_RX_L4_CKSUM_GOOD | RTE_MBUF_F_RX_IP_CKSUM_GOOD;
	} else if (lane && port->offloaded) {
		mbuf->ol_flags =
			RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IP_CKSUM | RTE_MBUF_F_TX_UDP_CKSUM;
		mbuf->l2_len = WEFT_FRAME_ETHERNET;
		mbuf->l3_len = sizeof(struct rte_ipv4_hdr);
		mbuf->l4_len = sizeof(struct rte_udp_hdr);
	}
	to->at[to->count++] = mbuf;
	port->counts[WEFT_FRAME_SENT]++;
}

/* What the driver has no room for waits here, and holds the lanes back. */
static void flush(struct weft_dpdk_port *port)
{
	struct weft_frames *out = &port->out;
	unsigned sent = out->count;

	if (!out->count)
		return;
	if (port->live) {
		weft_port_prepare(port);
		sent = rte_eth_tx_burst(port->id, 0, out->at, (uint16_t)out->count);
	} else {
		rte_pktmbuf_free_bulk(out->at, out->count);
	}
	out->count -= sent;
	port->prepared = out->count;
	if (sent && out->count)
		memmove((void *)out->at, (void *)(out->at + sent), out->count * sizeof(void *));
}

static void wake(struct weft_dpdk_lane *lane)
{
	if (lane->ready || !lane->resolved)
		return;
	lane->ready = true;
	TAILQ_INSERT_TAIL(&lane->port->ready, lane, ready_link);
}

static void put_to_sleep(struct weft_dpdk_lane *lane)
{
	struct weft_dpdk_port *port = lane->port;
	uint64_t due = weft_flow_due(&lane->flow);

	lane->ready = false;
	TAILQ_REMOVE(&port->ready, lane, ready_link);
	port->due = WEFT_MIN(port->due, due);
	if (due != WEFT_FLOW_NEVER && !lane->armed) {
		lane->armed = true;
		LIST_INSERT_HEAD(&port->armed, lane, armed_link);
	}
}

/* A lane that fills the burst goes to the back. */
static void transmit(struct weft_dpdk_port *port, uint64_t now)
{
	struct weft_dpdk_lane *lane;
	struct rte_mbuf *mbuf;

	while ((lane = TAILQ_FIRST(&port->ready)) &&
	       port->out.count + port->looped.count < WEFT_DPDK_BURST &&
	       (mbuf = next_blank(port))) {
		size_t len = weft_flow_emit(&lane->flow, rte_pktmbuf_mtod(mbuf, void *), now);

		if (len)
			queue(port, lane, len);
		else
			put_to_sleep(lane);
	}
	if (lane && TAILQ_NEXT(lane, ready_link)) {
		TAILQ_REMOVE(&port->ready, lane, ready_link);
		TAILQ_INSERT_TAIL(&port->ready, lane, ready_link);
	}
	flush(port);
}

static void run_timers(struct weft_dpdk_port *port, uint64_t now)
{
	port->due = WEFT_FLOW_NEVER;
	for (struct weft_dpdk_lane *lane = LIST_FIRST(&port->armed); lane;
	     lane = LIST_NEXT(lane, armed_link)) {
		uint64_t due = weft_flow_due(&lane->flow);

		if (due <= now) {
			weft_flow_expire(&lane->flow, now);
			wake(lane);
		} else if (due == WEFT_FLOW_NEVER) {
			lane->armed = false;
			LIST_REMOVE(lane, armed_link);
		} else {
			port->due = WEFT_MIN(port->due, due);
		}
	}
}

static void send_arp(struct weft_dpdk_port *port, const struct weft_station *other, bool answer)
{
	struct rte_mbuf *mbuf = next_blank(port);

	if (mbuf)
		queue(port, NULL,
		      weft_arp_write(rte_pktmbuf_mtod(mbuf, void *), &port->own, other, answer));
}

/* Each lane asks for itself, so one that returns after a fault trusts nothing old. */
WEFT_NOINLINE static void hear_arp(struct weft_dpdk_port *port, const struct weft_arp *arp)
{
	const struct weft_station other = { arp->sender_mac, arp->sender_ip };
	const uint8_t *mac = other.mac.bytes;

	if (other.ip == port->own.ip) {
		if (memcmp(mac, &port->own.mac, sizeof(other.mac)) != 0 && !port->warned_of_twin) {
			weft_warn("%s: %02x:%02x:%02x:%02x:%02x:%02x has the address %s too. Give "
				  "each port its own in WEFT_DPDK_ADDR",
				  port->rail.name, mac[0], mac[1], mac[2], mac[3], mac[4], mac[5],
				  weft_ip_text(other.ip).text);
			port->warned_of_twin = true;
		}
		return;
	}
	if (weft_arp_asks_for(arp, port->own.ip))
		send_arp(port, &other, true);
	for (unsigned i = 0; i < port->lane_end && other.ip; i++) {
		struct weft_dpdk_lane *lane = port->lanes[i];

		if (lane && lane->next_hop == other.ip) {
			lane->flow.header.to_mac = other.mac;
			lane->resolved = true;
			wake(lane);
		}
	}
}

static void send_bare(struct weft_dpdk_lane *lane, enum weft_frame_kind kind, uint32_t mtu)
{
	size_t padding = kind == WEFT_FRAME_TRY ? mtu - WEFT_FRAME_OVERHEAD : 0;
	struct weft_dpdk_port *port = lane->port;
	struct rte_mbuf *mbuf = next_blank(port);
	struct weft_frame *frame;

	if (!lane->resolved || !mbuf) {
		send_arp(port, &(struct weft_station){ .ip = lane->next_hop }, false);
		return;
	}
	frame = rte_pktmbuf_mtod(mbuf, struct weft_frame *);
	*frame = lane->flow.header;
	frame->kind = (uint8_t)kind;
	frame->from_port = frame->to_port;
	frame->tried_mtu = mtu;
	memset(frame + 1, 0, padding);
	queue(port, lane, weft_frame_seal(frame, padding, 0, lane->flow.offloaded));
}

void weft_port_try(struct weft_dpdk_lane *lane, uint32_t mtu)
{
	send_bare(lane, WEFT_FRAME_TRY, mtu);
	flush(lane->port);
}

/* Together the senders may have in flight what the receive ring holds while nobody polls it. */
static void share_ring(struct weft_dpdk_lane *lane, uint64_t now)
{
	struct weft_dpdk_port *port = lane->port;
	uint64_t epoch = now >> EPOCH_SHIFT;

	if (epoch != port->epoch) {
		port->last_senders = port->senders;
		port->senders = 0;
		port->epoch = epoch;
	}
	port->senders += lane->heard_in != epoch;
	lane->heard_in = epoch;
	lane->flow.window = (uint16_t)(port->window / WEFT_MAX(port->senders, port->last_senders));
}

static void hear_frame(struct weft_dpdk_lane *lane, const struct weft_frame *frame, uint64_t now)
{
	int err;

	if (frame->kind == WEFT_FRAME_TRY) {
		send_bare(lane, WEFT_FRAME_TRIED, ntohs(frame->ip_len));
	} else if (frame->kind == WEFT_FRAME_TRIED) {
		lane->tried_mtu = WEFT_MAX(lane->tried_mtu, frame->tried_mtu);
	} else if (!lane->err) {
		if (frame->kind == WEFT_FRAME_PIECE &&
		    (frame->flags & WEFT_FRAME_ENDS || lane->heard_in != now >> EPOCH_SHIFT))
			share_ring(lane, now);
		if ((err = weft_flow_receive(&lane->flow, frame, now)))
			lane->err = err;
		wake(lane);
	}
}

/* With `spare`, a connection may keep the mbuf, and *taken is then set to NULL. */
static enum weft_frame_count receive(struct weft_dpdk_port *port, struct rte_mbuf **taken,
				     bool spare, uint64_t now)
{
	const struct rte_mbuf *mbuf = *taken;
	const struct weft_frame *frame = rte_pktmbuf_mtod(mbuf, const void *);
	bool summed =
		(mbuf->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK) == RTE_MBUF_F_RX_L4_CKSUM_GOOD &&
		(mbuf->ol_flags & RTE_MBUF_F_RX_IP_CKSUM_MASK) == RTE_MBUF_F_RX_IP_CKSUM_GOOD;
	enum weft_frame_count fate = weft_frame_check(frame, mbuf->data_len, port->own.ip, summed);
	const struct weft_arp *arp;
	struct weft_dpdk_lane *lane;

	if (fate == WEFT_FRAME_FOREIGN && (arp = weft_arp_of(frame, mbuf->data_len))) {
		hear_arp(port, arp);
		return WEFT_FRAME_RECEIVED;
	}
	if (fate != WEFT_FRAME_RECEIVED)
		return fate;
	lane = port->lanes[frame->key % WEFT_DPDK_LANES];
	if (!lane || lane->key != frame->key || !lane->next_hop)
		return WEFT_FRAME_STALE;
	lane->flow.packet = spare ? *taken : NULL;
	hear_frame(lane, frame, now);
	if (spare && !lane->flow.packet)
		*taken = NULL;
	return WEFT_FRAME_RECEIVED;
}

bool weft_port_step(struct weft_dpdk_port *port)
{
	struct weft_frames in;
	unsigned looped = port->looped.count;
	uint64_t now;
	bool spare;

	memcpy((void *)in.at, (void *)port->looped.at, looped * sizeof(void *));
	port->looped.count = 0;
	in.count = looped;
	if (port->live && looped <= WEFT_DPDK_BURST)
		in.count += rte_eth_rx_burst(port->id, 0, in.at + looped, WEFT_DPDK_BURST);
	if (!in.count && !port->out.count && TAILQ_EMPTY(&port->ready) &&
	    port->due == WEFT_FLOW_NEVER)
		return false;
	now = weft_now();
	spare = in.count && port->rail.packet_pool &&
		rte_mempool_avail_count(port->pool) > port->reserve;
	for (unsigned i = 0; i < in.count; i++)
		port->counts[receive(port, &in.at[i], spare, now)]++;
	/* What a timer waits for may be in the next burst; but a flood must not stop them all. */
	if (now >= port->due && (in.count < WEFT_DPDK_BURST || now - port->due > WEFT_MSEC))
		run_timers(port, now);
	transmit(port, now);
	if (in.count)
		rte_pktmbuf_free_bulk(in.at, in.count);
	return in.count || port->looped.count || (!port->out.count && !TAILQ_EMPTY(&port->ready));
}

void weft_port_push(struct weft_dpdk_lane *lane)
{
	wake(lane);
	transmit(lane->port, weft_now());
}

bool weft_port_add(struct weft_dpdk_lane *lane)
{
	struct weft_dpdk_port *port = lane->port;
	unsigned index = 0;

	if (port->lane_count == WEFT_DPDK_LANES)
		return false;
	while (port->lanes[index])
		index++;
	port->lanes[index] = lane;
	port->lane_count++;
	port->lane_end = WEFT_MAX(port->lane_end, index + 1);
	lane->key = lane->key / WEFT_DPDK_LANES * WEFT_DPDK_LANES + index;
	return true;
}

void weft_port_remove(struct weft_dpdk_lane *lane)
{
	struct weft_dpdk_port *port = lane->port;

	port->lanes[lane->key % WEFT_DPDK_LANES] = NULL;
	port->lane_count--;
	if (lane->ready)
		TAILQ_REMOVE(&port->ready, lane, ready_link);
	if (lane->armed)
		LIST_REMOVE(lane, armed_link);
}
