#include "net-dpdk/frame.h"

#include <string.h>

#define IPV4 0x0800
#define ARP 0x0806
#define PLAIN_IPV4 0x45 /* with no options */
#define IP_BYTES 20
#define UDP_END offsetof(struct weft_frame, magic)
#define DONT_FRAGMENT 0x4000
#define LEAST_FRAME 60

enum {
	ASKS = 1,
	ANSWERS
};

/* The loader's choice between clones runs before a sanitizer has started. */
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__) && !defined(__clang__)
#define WIDELY __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define WIDELY
#endif

/* The low halves' sum is recovered from one that wraps, so this vectorises to three operations. */
WEFT_INLINE uint64_t sum_of(char *restrict to, const char *restrict from, size_t len)
{
	uint32_t all = 0, high = 0, word;
	size_t at = 0;

#pragma GCC unroll 4
	for (; at < len / sizeof(word) * sizeof(word); at += sizeof(word)) {
		memcpy(&word, from + at, sizeof(word));
		if (to)
			memcpy(to + at, &word, sizeof(word));
		all += word;
		high += word >> 16;
	}
	for (word = 0; at < len; at++) {
		word += (uint32_t)(uint8_t)from[at] << at % 2 * 8;
		if (to)
			to[at] = from[at];
	}
	return (uint64_t)(all - (high << 16)) + high + word;
}

WIDELY static uint64_t sum_only(const char *bytes, size_t len)
{
	return sum_of(NULL, bytes, len);
}

WIDELY __attribute__((nonnull(1))) static uint64_t sum_and_copy(char *to, const char *bytes,
								size_t len)
{
	return sum_of(to, bytes, len);
}

uint64_t weft_frame_sum(const void *bytes, size_t len)
{
	return sum_only(bytes, len);
}

uint64_t weft_frame_copy(void *to, const void *bytes, size_t len)
{
	return sum_and_copy(to, bytes, len);
}

static uint16_t fold(uint64_t sum)
{
	while (sum >> 16)
		sum = (sum & UINT16_MAX) + (sum >> 16);
	return (uint16_t)sum;
}

static uint64_t ip_sum(const struct weft_frame *frame)
{
	return sum_of(NULL, (const char *)frame + WEFT_FRAME_ETHERNET, IP_BYTES);
}

/* UDP's sum covers the addresses, which lie just before it, and `len` bytes of its own. */
WEFT_INLINE uint64_t udp_sum(const struct weft_frame *frame, size_t len)
{
	return sum_of(NULL, (const char *)frame + offsetof(struct weft_frame, from_ip), 8 + len) +
	       htons(IPPROTO_UDP) + frame->udp_len;
}

void weft_frame_begin(struct weft_frame *frame, const struct weft_station *own, uint32_t to_ip,
		      uint64_t key, uint8_t tos)
{
	*frame = (struct weft_frame){ .from_mac = own->mac,
				      .ethertype = htons(IPV4),
				      .ip_version = PLAIN_IPV4,
				      .tos = tos,
				      .fragment = htons(DONT_FRAGMENT),
				      .ttl = 64,
				      .protocol = IPPROTO_UDP,
				      .from_ip = own->ip,
				      .to_ip = to_ip,
				      .to_port = htons(WEFT_FRAME_UDP_PORT),
				      .magic = WEFT_FRAME_MAGIC,
				      .version = WEFT_FRAME_VERSION,
				      .key = key };
}

size_t weft_frame_seal(struct weft_frame *frame, size_t payload, uint64_t sum, bool offloaded)
{
	frame->ip_len = htons((uint16_t)(WEFT_FRAME_OVERHEAD + payload));
	frame->udp_len = htons((uint16_t)(WEFT_FRAME_OVERHEAD - IP_BYTES + payload));
	frame->ip_sum = frame->udp_sum = 0;
	if (offloaded) {
		frame->udp_sum = fold(udp_sum(frame, 0));
	} else {
		uint16_t whole =
			(uint16_t)~fold(udp_sum(frame, WEFT_FRAME_OVERHEAD - IP_BYTES) + sum);

		frame->udp_sum = whole ? whole : UINT16_MAX; /* 0 would mean that it has none */
		frame->ip_sum = (uint16_t)~fold(ip_sum(frame));
	}
	return sizeof(*frame) + payload;
}

static bool payload_fits(const struct weft_frame *frame, size_t len)
{
	switch (frame->kind) {
	case WEFT_FRAME_PIECE:
	case WEFT_FRAME_TRY:
		return true;
	case WEFT_FRAME_NOTES:
		return len && len % WEFT_CTRL_MSG_BYTES == 0 &&
		       len / WEFT_CTRL_MSG_BYTES <= WEFT_FRAME_MOST_NOTES;
	case WEFT_FRAME_ACK:
		return len % sizeof(uint64_t) == 0 && len <= WEFT_FRAME_SPAN / 8;
	default:
		return !len && frame->kind <= WEFT_FRAME_TRIED;
	}
}

static bool sums_hold(const struct weft_frame *frame)
{
	uint64_t sum = udp_sum(frame, WEFT_FRAME_OVERHEAD - IP_BYTES) +
		       sum_only((const char *)(frame + 1), weft_frame_payload(frame));

	return fold(ip_sum(frame)) == UINT16_MAX && fold(sum) == UINT16_MAX;
}

enum weft_frame_count weft_frame_check(const void *bytes, size_t len, uint32_t own_ip, bool summed)
{
	const struct weft_frame *frame = bytes;
	size_t ip_len;

	if (len < UDP_END)
		return WEFT_FRAME_RUNT;
	if (frame->ethertype != htons(IPV4) || frame->ip_version != PLAIN_IPV4 ||
	    frame->fragment & ~htons(DONT_FRAGMENT) || frame->protocol != IPPROTO_UDP ||
	    frame->to_ip != own_ip || frame->to_port != htons(WEFT_FRAME_UDP_PORT))
		return WEFT_FRAME_FOREIGN;
	ip_len = ntohs(frame->ip_len);
	if (ip_len < WEFT_FRAME_OVERHEAD || ip_len > len - WEFT_FRAME_ETHERNET)
		return WEFT_FRAME_RUNT;
	if (ntohs(frame->udp_len) != ip_len - IP_BYTES || !frame->udp_sum ||
	    (!summed && !sums_hold(frame)))
		return WEFT_FRAME_CORRUPT;
	if (frame->magic != WEFT_FRAME_MAGIC || frame->version != WEFT_FRAME_VERSION)
		return WEFT_FRAME_FOREIGN;
	return payload_fits(frame, weft_frame_payload(frame)) ? WEFT_FRAME_RECEIVED
							      : WEFT_FRAME_CORRUPT;
}

const struct weft_arp *weft_arp_of(const void *bytes, size_t len)
{
	const struct weft_arp *arp = bytes;

	return len >= sizeof(*arp) && arp->ethertype == htons(ARP) && arp->hardware == htons(1) &&
			       arp->protocol == htons(IPV4) && arp->mac_len == 6 &&
			       arp->ip_len == 4 && !(arp->sender_mac.bytes[0] & 1)
		       ? arp
		       : NULL;
}

bool weft_arp_asks_for(const struct weft_arp *arp, uint32_t ip)
{
	return arp->operation == htons(ASKS) && arp->target_ip == ip;
}

size_t weft_arp_write(void *bytes, const struct weft_station *own, const struct weft_station *other,
		      bool answer)
{
	static const struct weft_mac everyone = { { 255, 255, 255, 255, 255, 255 } }, unknown;

	memset(bytes, 0, LEAST_FRAME);
	*(struct weft_arp *)bytes = (struct weft_arp){ .to_mac = answer ? other->mac : everyone,
						       .from_mac = own->mac,
						       .ethertype = htons(ARP),
						       .hardware = htons(1),
						       .protocol = htons(IPV4),
						       .mac_len = 6,
						       .ip_len = 4,
						       .operation = htons(answer ? ANSWERS : ASKS),
						       .sender_mac = own->mac,
						       .sender_ip = own->ip,
						       .target_mac = answer ? other->mac : unknown,
						       .target_ip = other->ip };
	return LEAST_FRAME;
}
