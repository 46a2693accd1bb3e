/* Frames on the wire: Weft's in UDP over IPv4, and ARP. docs/protocol.md tells the story. */
#ifndef WEFT_NET_DPDK_FRAME_H
#define WEFT_NET_DPDK_FRAME_H

#include "net/transport.h"

#define WEFT_FRAME_MAGIC 0x4457 /* "WD" */
#define WEFT_FRAME_VERSION 1
#define WEFT_FRAME_UDP_PORT 18517
#define WEFT_FRAME_ETHERNET 14
#define WEFT_FRAME_OVERHEAD (sizeof(struct weft_frame) - WEFT_FRAME_ETHERNET) /* of an MTU */
#define WEFT_FRAME_LEAST_MTU 576
#define WEFT_FRAME_MOST_NOTES 8
#define WEFT_FRAME_SPAN 2048u /* packets from the first unacknowledged one's word on */

struct weft_mac {
	uint8_t bytes[6];
};

/* The first three kinds are packets: they have a sequence number, and are sent until they arrive.
 */
enum weft_frame_kind {
	WEFT_FRAME_PIECE, /* part of a piece */
	WEFT_FRAME_NOTES,
	WEFT_FRAME_PROBE, /* only asks for an acknowledgement */
	WEFT_FRAME_ACK,   /* with a bit for each packet, in words, from the word of `ack` on */
	WEFT_FRAME_TRY,   /* padded to a size, to see whether that crosses the path */
	WEFT_FRAME_TRIED, /* it did */
};

enum weft_frame_flag {
	WEFT_FRAME_ENDS = 1,      /* PIECE: the last of it */
	WEFT_FRAME_URGENT = 2,    /* acknowledge it at once */
	WEFT_FRAME_GAPS = 4,      /* more has arrived than `ack` says */
	WEFT_FRAME_STRAGGLER = 8, /* ACK: the field of that name holds */
};

/* It starts at any address, and its payload follows it. */
struct __attribute__((packed, may_alias)) weft_frame {
	/* Ethernet, IPv4 and UDP, which are big-endian. */
	struct weft_mac to_mac, from_mac;
	uint16_t ethertype;
	uint8_t ip_version, tos;
	uint16_t ip_len, ip_id, fragment;
	uint8_t ttl, protocol;
	uint16_t ip_sum;
	uint32_t from_ip, to_ip;
	uint16_t from_port, to_port, udp_len, udp_sum;

	uint16_t magic;
	uint8_t version, kind;
	uint16_t flags;
	uint64_t key; /* of the lane's end that it goes to: random, but for its index in the low 16
		       */
	uint64_t offset; /* PIECE: of the payload in its message */
	uint32_t seq;
	uint32_t serial; /* counts transmissions from 1, so a packet that is sent again has a new
			    one */
	union {
		uint32_t ticket;    /* PIECE */
		uint32_t straggler; /* ACK: the serial of one that had been overtaken */
		uint32_t tried_mtu; /* TRIED */
	};
	uint32_t piece_len;
	uint16_t item; /* pieces and notes are numbered together: this is the first that it holds */

	/* Every frame speaks for the other direction too. */
	uint16_t item_limit; /* the first that there is no room for */
	uint32_t ack;        /* all packets before this have arrived */
	uint32_t echo;       /* the highest serial that has, or 0 */
	uint16_t held_us;    /* since then */
	uint16_t window;     /* packets that may be in flight */
};

static_assert(sizeof(struct weft_frame) == 96, "a payload is aligned for a GPU's 16-byte loads");
static_assert(WEFT_FRAME_OVERHEAD + WEFT_FRAME_MOST_NOTES * (size_t)WEFT_CTRL_MSG_BYTES <=
		      WEFT_FRAME_LEAST_MTU,
	      "notes and acknowledgements fit any path, so only the sender tries it");

struct __attribute__((packed, may_alias)) weft_arp {
	struct weft_mac to_mac, from_mac;
	uint16_t ethertype, hardware, protocol;
	uint8_t mac_len, ip_len;
	uint16_t operation;
	struct weft_mac sender_mac;
	uint32_t sender_ip;
	struct weft_mac target_mac;
	uint32_t target_ip;
};

/* One end of a path. The address is big-endian. */
struct weft_station {
	struct weft_mac mac;
	uint32_t ip;
};

static inline size_t weft_frame_payload(const struct weft_frame *frame)
{
	return ntohs(frame->ip_len) - WEFT_FRAME_OVERHEAD;
}

/* Whether the 32-bit counter a is earlier than b. */
static inline bool weft_before(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b) < 0;
}

/* The Internet's sum of the bytes, not yet folded; and the same while they are copied. */
uint64_t weft_frame_sum(const void *bytes, size_t len);
uint64_t weft_frame_copy(void *to, const void *bytes, size_t len);

/* Fill in what all of a lane's frames share, but for to_mac. */
void weft_frame_begin(struct weft_frame *frame, const struct weft_station *own, uint32_t to_ip,
		      uint64_t key, uint8_t tos);
/*
 * Fill in the lengths and checksums, given the payload's sum. If they are offloaded, leave them as
 * a NIC wants them. Returns the frame's length.
 */
size_t weft_frame_seal(struct weft_frame *frame, size_t payload, uint64_t sum, bool offloaded);
/*
 * Judge any bytes that came to own_ip's port; `summed` if the NIC has found their checksums right.
 * Returns why they are dropped, or WEFT_FRAME_RECEIVED for a whole frame whose payload fits its
 * kind.
 */
enum weft_frame_count weft_frame_check(const void *bytes, size_t len, uint32_t own_ip, bool summed);

/* The bytes as ARP for IPv4 over Ethernet, or NULL. */
const struct weft_arp *weft_arp_of(const void *bytes, size_t len);
bool weft_arp_asks_for(const struct weft_arp *arp, uint32_t ip);
/* Write a question for `other`, whose MAC is then ignored, or an answer to it. Returns the length.
 */
size_t weft_arp_write(void *bytes, const struct weft_station *own, const struct weft_station *other,
		      bool answer);

#endif
