#include "net/conn/link.h"

#include <stdio.h>
#include <string.h>

#define SETTLING_ROUND_TRIPS 4
#define PACKETS_INTERVAL_NS (250 * WEFT_MSEC) /* Asking a socket for them is a system call. */

static struct weft_trace_link *find(const struct weft_conn *conn, const struct weft_rail *rail,
				    const char *peer_rail)
{
	return weft_trace_link(rail->transport->name, rail->name, conn->peer.handshake.host,
			       peer_rail, conn->sender);
}

/* A receiver is not told which of the peer's ports a lane comes from. */
struct weft_trace_link *weft_link_of_ports(const struct weft_conn *conn, unsigned rail_index,
					   unsigned peer_rail_index)
{
	const struct weft_handshake *peer = &conn->peer.handshake;

	return find(conn, conn->device->rails[rail_index],
		    conn->sender ? peer->ports[peer_rail_index].name : peer->device);
}

/* A TCP device is named after its interfaces, joined by +. Another device has only its own name. */
struct weft_trace_link *weft_link_of_interfaces(const struct weft_conn *conn,
						const struct weft_rail *rail, unsigned peer_index)
{
	const char *name = conn->peer.handshake.device;
	char interface[WEFT_NAME_BYTES];

	for (; peer_index && strchr(name, '+'); peer_index--)
		name = strchr(name, '+') + 1;
	snprintf(interface, sizeof(interface), "%.*s", (int)strcspn(name, "+"), name);
	return find(conn, rail, interface);
}

/* The peer does not give the names of its other interfaces, so their addresses stand in. */
struct weft_trace_link *weft_link_of_socket(const struct weft_conn *conn,
					    const struct weft_rail *rail,
					    const union weft_addr *peer_addr)
{
	const struct weft_handshake *peer = &conn->peer.handshake;
	const struct weft_listen_addr *at = weft_listen_addrs_find(&peer->addrs, peer_addr);

	if (at && at->tcp_rail != WEFT_NOT_OWN && peer->device_transport == WEFT_TCP)
		return weft_link_of_interfaces(conn, rail, at->tcp_rail);
	return find(conn, rail, weft_addr_format(peer_addr).text);
}

void weft_link_count_failures(const struct weft_conn *conn, uint32_t link, uint32_t retries,
			      uint32_t failovers)
{
	struct weft_trace_former *entry = conn->trace->former;
	const struct weft_trace_former *last = entry + WEFT_TRACE_FORMER - 1;

	while (entry->link && entry->link != link && entry < last)
		entry++;
	if (retries || failovers)
		*entry = (struct weft_trace_former){ link, entry->retries + retries,
						     entry->failovers + failovers };
}

void weft_lane_set_link(struct weft_lane *lane, struct weft_trace_link *link)
{
	lane->link = (struct weft_lane_link){ .trace = link,
					      .bytes = atomic_load(&lane->trace->bytes),
					      .frags = atomic_load(&lane->ep->delivered) };
}

/*
 * The kernel's count of lost packets falls when a retransmission proves to have been needless, as
 * after a queue has grown. So a loss counts only if it still stands a few round trips later.
 */
static void count_packets(struct weft_lane *lane)
{
	struct weft_lane_link *link = &lane->link;
	uint64_t now = weft_now_coarse();
	struct weft_acks acks;
	int32_t fresh;

	if (!lane->conn->sender || weft_lane_is_one_sided(lane) || now < link->packets_due)
		return;
	acks = lane->ep->ops->get_acks(lane->ep);
	link->packets_due = now + PACKETS_INTERVAL_NS + SETTLING_ROUND_TRIPS * acks.rtt_ns;
	weft_trace_sum_add(&link->trace->packets, acks.packets - link->packets);
	link->packets = acks.packets;
	fresh = WEFT_MIN((int32_t)(acks.lost - link->lost),
			 (int32_t)(link->seemed_lost - link->lost));
	link->seemed_lost = acks.lost;
	if (fresh > 0) {
		weft_trace_sum_add(&link->trace->lost, (uint64_t)fresh);
		link->lost += (uint32_t)fresh;
	}
}

void weft_lane_update_link(struct weft_lane *lane)
{
	struct weft_lane_link *link = &lane->link;
	uint64_t bytes = atomic_load(&lane->trace->bytes);
	uint32_t frags = atomic_load(&lane->ep->delivered);

	if (bytes == link->bytes && frags == link->frags)
		return;
	weft_trace_sum_add(&link->trace->bytes, bytes - link->bytes);
	weft_trace_sum_add(&link->trace->frags, frags - link->frags);
	link->bytes = bytes;
	link->frags = frags;
	count_packets(lane);
}
