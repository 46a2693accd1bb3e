/* Building and checking frames, and their Internet checksums. */
#include "net-dpdk/frame.h"

#include <string.h>

#include "base/checksum/checksum.h"

#define ETHER_TYPE_IPV4 0x0800
#define ETHER_TYPE_ARP 0x0806
#define MIN_FRAME_BYTES 60
#define MAC_GROUP_BIT 1 /* It marks a multicast or broadcast address, in the first byte. */

#define IPV4_NO_OPTIONS 0x45 /* The version and the header's length. */
#define IP_HDR_BYTES 20
#define DONT_FRAGMENT 0x4000
#define DEFAULT_TTL 64
#define UDP_END offsetof(struct weft_frame, magic)

#define ARP_HW_ETHER 1
#define ARP_OP_REQUEST 1
#define ARP_OP_REPLY 2

/* Return the Internet checksum of whole 32-bit words and a sum so far, not yet complemented. */
WEFT_INLINE uint16_t internet_csum(const struct weft_frame *frame, size_t start, size_t len,
				   uint64_t sum)
{
	for (size_t at = start; at < start + len; at += sizeof(uint32_t)) {
		uint32_t word;

		memcpy(&word, (const char *)frame + at, sizeof(word));
		sum += word;
	}
	while (sum >> 16)
		sum = (sum & UINT16_MAX) + (sum >> 16);
	return (uint16_t)sum;
}

void weft_frame_init(struct weft_frame *frame, const struct weft_dpdk_host *own, uint32_t dst_ip,
		     uint64_t key, uint8_t tos)
{
	*frame = (struct weft_frame){ .src_mac = own->mac,
				      .ethertype = htons(ETHER_TYPE_IPV4),
				      .ip_version = IPV4_NO_OPTIONS,
				      .tos = tos,
				      .ip_frag = htons(DONT_FRAGMENT),
				      .ttl = DEFAULT_TTL,
				      .protocol = IPPROTO_UDP,
				      .src_ip = own->ip,
				      .dst_ip = dst_ip,
				      .dst_port = htons(WEFT_FRAME_UDP_PORT),
				      .magic = WEFT_FRAME_MAGIC,
				      .version = WEFT_FRAME_VERSION,
				      .key = key };
}

/* Damage to the rest of a key makes it name no endpoint, but another flow's number would be valid.
 */
static uint32_t checksum_of(const struct weft_frame *frame)
{
	const size_t start = offsetof(struct weft_frame, kind);

	return weft_checksum((const char *)frame + start,
			     sizeof(*frame) - start + weft_frame_payload_len(frame)) ^
	       weft_frame_flow_of_key(frame->key);
}

/*
 * A NIC adds the datagram to the sum of UDP's pseudo-header. The CPU makes no UDP checksum, which
 * IPv4 allows, since that would be a second pass over bytes that the frame's own checksum guards.
 */
size_t weft_frame_finish(struct weft_frame *frame, size_t payload, bool offloaded)
{
	frame->ip_len = htons((uint16_t)(WEFT_FRAME_OVERHEAD + payload));
	frame->udp_len = htons((uint16_t)(WEFT_FRAME_OVERHEAD - IP_HDR_BYTES + payload));
	frame->checksum = checksum_of(frame);
	frame->ip_csum = frame->udp_csum = 0;
	if (offloaded)
		frame->udp_csum = internet_csum(frame, offsetof(struct weft_frame, src_ip),
						2 * sizeof(uint32_t),
						(uint64_t)htons(IPPROTO_UDP) + frame->udp_len);
	else
		frame->ip_csum =
			(uint16_t)~internet_csum(frame, WEFT_FRAME_ETH_HDR_BYTES, IP_HDR_BYTES, 0);
	return sizeof(*frame) + payload;
}

static bool payload_fits(const struct weft_frame *frame, size_t len)
{
	switch (frame->kind) {
	case WEFT_FRAME_FRAG:
	case WEFT_FRAME_MTU_PROBE:
		return true;
	case WEFT_FRAME_CTRL:
		return len && len % WEFT_CTRL_MSG_BYTES == 0 &&
		       len / WEFT_CTRL_MSG_BYTES <= WEFT_FRAME_MAX_CTRL_MSGS;
	case WEFT_FRAME_ACK:
		return len % sizeof(uint64_t) == 0 && len <= WEFT_FRAME_SPAN / 8;
	default:
		return !len && frame->kind <= WEFT_FRAME_MTU_ACK;
	}
}

/* The Internet checksums are only for the boxes on the way, since the frame's own is stronger. */
enum weft_frame_count weft_frame_check(const void *bytes, size_t len, uint32_t own_ip)
{
	const struct weft_frame *frame = bytes;
	size_t ip_len;

	if (len < UDP_END)
		return WEFT_FRAME_RUNT;
	if (frame->ethertype != htons(ETHER_TYPE_IPV4) || frame->ip_version != IPV4_NO_OPTIONS ||
	    frame->ip_frag & ~htons(DONT_FRAGMENT) || frame->protocol != IPPROTO_UDP ||
	    frame->dst_ip != own_ip || frame->dst_port != htons(WEFT_FRAME_UDP_PORT))
		return WEFT_FRAME_FOREIGN;
	ip_len = ntohs(frame->ip_len);
	if (ip_len < WEFT_FRAME_OVERHEAD || ip_len > len - WEFT_FRAME_ETH_HDR_BYTES)
		return WEFT_FRAME_RUNT;
	if (frame->magic != WEFT_FRAME_MAGIC || frame->version != WEFT_FRAME_VERSION)
		return WEFT_FRAME_FOREIGN;
	if (frame->checksum != checksum_of(frame) ||
	    !payload_fits(frame, weft_frame_payload_len(frame)))
		return WEFT_FRAME_CORRUPT;
	return WEFT_FRAME_RECEIVED;
}

int weft_frame_peek_flow(const void *bytes, size_t len)
{
	const struct weft_frame *frame = bytes;

	if (len < sizeof(*frame) || frame->dst_port != htons(WEFT_FRAME_UDP_PORT) ||
	    frame->magic != WEFT_FRAME_MAGIC)
		return -1;
	return (int)weft_frame_flow_of_key(frame->key);
}

const struct weft_arp *weft_arp_parse(const void *bytes, size_t len)
{
	const struct weft_arp *arp = bytes;

	if (len < sizeof(*arp) || arp->ethertype != htons(ETHER_TYPE_ARP) ||
	    arp->hardware != htons(ARP_HW_ETHER) || arp->protocol != htons(ETHER_TYPE_IPV4))
		return NULL;
	if (arp->mac_len != sizeof(arp->sender_mac) || arp->ip_len != sizeof(arp->sender_ip) ||
	    arp->sender_mac.bytes[0] & MAC_GROUP_BIT)
		return NULL;
	return arp;
}

bool weft_arp_is_request_for(const struct weft_arp *arp, uint32_t ip)
{
	return arp->operation == htons(ARP_OP_REQUEST) && arp->target_ip == ip;
}

size_t weft_arp_write(void *bytes, const struct weft_dpdk_host *own,
		      const struct weft_dpdk_host *other, bool reply)
{
	static const struct weft_mac broadcast = { { 255, 255, 255, 255, 255, 255 } }, unknown;

	memset(bytes, 0, MIN_FRAME_BYTES);
	*(struct weft_arp *)bytes =
		(struct weft_arp){ .dst_mac = reply ? other->mac : broadcast,
				   .src_mac = own->mac,
				   .ethertype = htons(ETHER_TYPE_ARP),
				   .hardware = htons(ARP_HW_ETHER),
				   .protocol = htons(ETHER_TYPE_IPV4),
				   .mac_len = sizeof(own->mac),
				   .ip_len = sizeof(own->ip),
				   .operation = htons(reply ? ARP_OP_REPLY : ARP_OP_REQUEST),
				   .sender_mac = own->mac,
				   .sender_ip = own->ip,
				   .target_mac = reply ? other->mac : unknown,
				   .target_ip = other->ip };
	return MIN_FRAME_BYTES;
}
