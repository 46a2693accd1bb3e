/*
 * The frames that a DPDK port sends and receives: Weft's own, in UDP over IPv4, and ARP.
 * docs/protocol.md describes the protocol.
 */
#ifndef WEFT_NET_DPDK_FRAME_H
#define WEFT_NET_DPDK_FRAME_H

#include "net/transport.h"

#define WEFT_FRAME_MAGIC 0x4457 /* "WD" */
#define WEFT_FRAME_VERSION 3
#define WEFT_FRAME_UDP_PORT 18517
#define WEFT_FRAME_ETH_HDR_BYTES 14
/* The bytes of an MTU that the IP, UDP and Weft headers take. */
#define WEFT_FRAME_OVERHEAD (sizeof(struct weft_frame) - WEFT_FRAME_ETH_HDR_BYTES)
#define WEFT_FRAME_MIN_MTU 576
#define WEFT_FRAME_MAX_CTRL_MSGS 8
/*
 * How many sequence numbers may be in use at once. They count from the first unacknowledged one,
 * rounded down to a multiple of 64.
 */
#define WEFT_FRAME_SPAN 2048u
#define WEFT_FRAME_MAX_FLOWS 8u  /* The flows of one endpoint, and so the queues of a port. */
#define WEFT_FRAME_FLOW_SHIFT 16 /* Where a key has the number of its flow. */
#define WEFT_FRAME_PARTS_SHIFT 4 /* Where a last packet's flags count the further parts. */
/*
 * Switches choose among equal paths by a hash of the UDP ports (ECMP), so a flow sprays its frames
 * over this many source ports.
 */
#define WEFT_FRAME_SOURCE_PORTS 32u

struct weft_mac {
	uint8_t bytes[6];
};

/*
 * FRAG, CTRL and KEEPALIVE frames are packets: they have a sequence number, and are retransmitted
 * until they arrive.
 */
enum weft_frame_kind {
	WEFT_FRAME_FRAG,      /* A part of a fragment. */
	WEFT_FRAME_CTRL,      /* Control messages. */
	WEFT_FRAME_KEEPALIVE, /* It only asks for an acknowledgement. */
	/* Its payload has a bit for each packet, in 64-bit words, from the word of `ack` on. */
	WEFT_FRAME_ACK,
	WEFT_FRAME_MTU_PROBE, /* It is padded, to test whether its size crosses the path. */
	WEFT_FRAME_MTU_ACK,   /* The answer to an MTU_PROBE. */
};

enum weft_frame_flag {
	WEFT_FRAME_LAST = 1,      /* FRAG: this is the fragment's last packet. */
	WEFT_FRAME_ACK_NOW = 2,   /* The peer must not delay its acknowledgement. */
	WEFT_FRAME_GAPS = 4,      /* Packets beyond `ack` have arrived. */
	WEFT_FRAME_REORDERED = 8, /* ACK: reordered_serial is valid. */
};

/* A frame's headers. They may start at any address, and the payload follows them. */
struct __attribute__((packed, may_alias)) weft_frame {
	/* Ethernet, IPv4 and UDP, in network byte order. */
	struct weft_mac dst_mac, src_mac;
	uint16_t ethertype;
	uint8_t ip_version, tos;
	uint16_t ip_len, ip_id, ip_frag;
	uint8_t ttl, protocol;
	uint16_t ip_csum;
	uint32_t src_ip, dst_ip;
	uint16_t src_port, dst_port, udp_len, udp_csum;

	uint16_t magic;
	uint8_t version;
	/*
	 * The receiving flow's key. Its low 16 bits are the index of the endpoint, the next three
	 * are the number of the flow, and the others are random.
	 */
	uint64_t key;
	uint32_t checksum; /* Of the flow's number and all that follows, with the payload. */
	uint8_t kind, flags;
	uint8_t offset_high; /* FRAG: where the payload starts in its message, in 40 bits. */
	uint32_t offset_low;
	uint32_t seq;    /* The packet's sequence number, which a retransmission keeps. */
	uint32_t serial; /* The transmission's number, from 1. A retransmission has a new one. */
	union {
		uint32_t imm;              /* FRAG: the fragment's immediate. */
		uint32_t reordered_serial; /* ACK: a transmission that a later one overtook. */
		uint32_t probed_mtu;       /* MTU_ACK: the size that arrived. */
	};
	union {
		uint32_t frag_len;  /* FRAG with LAST: the length of the whole fragment. */
		uint32_t remaining; /* Any other FRAG: the fragment's bytes from this packet on. */
		uint32_t stray_ports; /* ACK: a bit for each source port that leads to another
					 queue. */
	};
	union {
		uint16_t item; /* The number of the first item that the packet holds; see flow.h. */
		uint16_t queues; /* MTU_PROBE and MTU_ACK: how many the sender's port can use. */
	};

	/* Every frame also reports on the opposite direction. */
	uint16_t item_limit;   /* The first item for which the frame's sender has no space. */
	uint32_t ack;          /* Every packet before this one has arrived. */
	uint32_t echo;         /* The highest serial that has arrived, or 0. */
	uint16_t ack_delay_us; /* The time since that serial arrived. */
	uint16_t rwnd;         /* The receive window: how many packets may be in flight. */
};

static_assert(sizeof(struct weft_frame) == 96, "a payload is aligned for a GPU's 16-byte loads");
static_assert(WEFT_FRAME_OVERHEAD + WEFT_FRAME_MAX_CTRL_MSGS * (size_t)WEFT_CTRL_MSG_BYTES <=
		      WEFT_FRAME_MIN_MTU,
	      "control messages and ACKs fit any path, so only the sender probes the MTU");

struct __attribute__((packed, may_alias)) weft_arp {
	struct weft_mac dst_mac, src_mac;
	uint16_t ethertype, hardware, protocol;
	uint8_t mac_len, ip_len;
	uint16_t operation;
	struct weft_mac sender_mac;
	uint32_t sender_ip;
	struct weft_mac target_mac;
	uint32_t target_ip;
};

/* The addresses of one host on the Ethernet. `ip` is in network byte order. */
struct weft_dpdk_host {
	struct weft_mac mac;
	uint32_t ip;
};

static inline size_t weft_frame_payload_len(const struct weft_frame *frame)
{
	return ntohs(frame->ip_len) - WEFT_FRAME_OVERHEAD;
}

static inline uint64_t weft_frame_offset(const struct weft_frame *frame)
{
	return (uint64_t)frame->offset_high << 32 | frame->offset_low;
}

static inline unsigned weft_frame_flow_of_key(uint64_t key)
{
	return (key >> WEFT_FRAME_FLOW_SHIFT) % WEFT_FRAME_MAX_FLOWS;
}

/* Whether the wrapping 32-bit counter a is earlier than b. */
static inline bool weft_seq_before(uint32_t a, uint32_t b)
{
	return (int32_t)(a - b) < 0;
}

/* Fill in the fields that all of an endpoint's frames share, except dst_mac. */
void weft_frame_init(struct weft_frame *frame, const struct weft_dpdk_host *own, uint32_t dst_ip,
		     uint64_t key, uint8_t tos);
/*
 * Fill in the lengths and checksums, given the payload's length. If the Internet checksums are
 * offloaded, they are left as a NIC wants them. Returns the frame's length.
 */
size_t weft_frame_finish(struct weft_frame *frame, size_t payload, bool offloaded);
/*
 * Validate any bytes that came to the port with the address own_ip. Returns WEFT_FRAME_RECEIVED for
 * a complete frame whose payload fits its kind, or else the reason for dropping the bytes. Those
 * that are WEFT_FRAME_CORRUPT have all the headers.
 */
enum weft_frame_count weft_frame_check(const void *bytes, size_t len, uint32_t own_ip);
/* Return the flow that unchecked bytes name, or -1 if they do not look like one of Weft's frames.
 */
int weft_frame_peek_flow(const void *bytes, size_t len);

/* Return the bytes as ARP for IPv4 over Ethernet, or NULL if they are something else. */
const struct weft_arp *weft_arp_parse(const void *bytes, size_t len);
bool weft_arp_is_request_for(const struct weft_arp *arp, uint32_t ip);
/* Write a reply to `other`, or a request for its MAC. Returns the frame's length. */
size_t weft_arp_write(void *bytes, const struct weft_dpdk_host *own,
		      const struct weft_dpdk_host *other, bool reply);

#endif
