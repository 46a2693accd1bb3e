/*
 * A flow is an endpoint's reliability protocol. It delivers in both directions, over frames that
 * may be lost, duplicated or reordered. It knows nothing of DPDK, and its caller gives it the time,
 * so tests can run it on a virtual clock.
 *
 * An ITEM is a fragment or a control message, and both kinds are numbered in one sequence. Items
 * are segmented into PACKETS, each of which has a sequence number (seq). A packet is sent in one or
 * more TRANSMISSIONS, each of which has a serial. A packet's payload is placed as soon as it
 * arrives, but items are delivered to the connection in order.
 *
 * An endpoint has a GROUP of flows, one for each queue of its port. The first flow carries every
 * item. Of a large fragment it carries only the first PART, and each further flow carries another
 * part as a fragment of its own. The flows share no state, so each can run on its own core.
 *
 * The caller serialises the calls for each flow. The endpoint's owner may meanwhile call the
 * functions of flow_group.c.
 */
#ifndef WEFT_NET_DPDK_FLOW_H
#define WEFT_NET_DPDK_FLOW_H

#include "base/clock.h"
#include "base/log.h"
#include "net-dpdk/frame.h"

#define WEFT_FLOW_ITEMS 1024u /* The items that each direction can hold. */
#define WEFT_FLOW_DEPTH 256u  /* How many of the sender's items are reserved for fragments. */
#define WEFT_FLOW_WORDS (WEFT_FRAME_SPAN / 64) /* The size of a bitmap of packets. */
#define WEFT_FLOW_LOG (2 * WEFT_FRAME_SPAN)    /* The transmissions that a sender remembers. */
#define WEFT_FLOW_MIN_WINDOW 4
#define WEFT_FLOW_MAX_WINDOW 1024u /* Half the span, so that one gap does not stop a flow. */
/* How long an acknowledgement may wait for a frame to carry it. */
#define WEFT_FLOW_ACK_DELAY_NS (100 * WEFT_USEC)
#define WEFT_FLOW_NEVER UINT64_MAX
#define WEFT_FLOW_MIN_PART (32 * WEFT_KIB) /* A smaller part is not worth another core. */
#define WEFT_FLOW_LINE_BYTES 128u          /* An LL128 line must not arrive in two pieces. */

/* The state of congestion control. */
struct weft_flow_cc {
	double cwnd;                    /* The congestion window, in packets. */
	uint64_t srtt, rttvar, min_rtt; /* In nanoseconds. */
	uint32_t round_end;       /* The round ends when this serial or a later one is echoed. */
	uint32_t acked, lost;     /* Packets in this round. */
	uint32_t recovery_serial; /* Losses before this serial have already cut the window. */
	bool cwnd_limited;        /* The window has held a packet back in this round. */
	bool past_slow_start;
};

/* A packet that has been segmented and is not yet acknowledged. */
struct weft_flow_packet {
	uint32_t item;   /* Its first item. */
	uint32_t offset; /* Where its payload starts in that item. */
	uint32_t serial; /* Its latest transmission, or 0 before the first. */
	uint16_t len;
	uint8_t kind;
	bool lost; /* It waits to be retransmitted. */
};

struct weft_flow_transmission {
	uint64_t at;
	uint32_t seq;
};

struct weft_flow_tx_item {
	bool is_ctrl;
	uint8_t further_parts; /* How many further flows have a part of the fragment. */
	union {
		struct {
			const char *data;
			uint64_t offset;
			uint32_t len, imm;
		};
		char ctrl_msg[WEFT_CTRL_MSG_BYTES];
	};
};

/* The sending direction. */
struct weft_flow_tx {
	uint32_t queued, segmented, completed; /* Counts of items. */
	uint32_t segmented_bytes;       /* Progress in the fragment that is being segmented. */
	uint16_t item_limit, peer_rwnd; /* The peer's flow control, in items and in packets. */
	uint32_t unacked, next;         /* The first unacknowledged packet, and the next new one. */
	uint32_t in_flight, lost;       /* Counts of the packets that are not acknowledged. */
	uint32_t lost_from;             /* No packet before this one is marked as lost. */
	uint32_t acked_total;           /* All the packets that have been acknowledged. */
	uint32_t serial;                /* The serial of the next transmission. */
	uint32_t oldest_serial; /* Earlier transmissions are acknowledged, lost or superseded. */
	uint32_t echoed;        /* The highest serial that the peer has echoed. */
	uint64_t echo_ns;       /* The round-trip time of that transmission. */
	uint64_t reorder_ns;    /* The round-trip time of transmissions that were overtaken. */
	uint64_t loss_check_at; /* When the oldest transmission will count as lost. */
	uint64_t active_at;     /* When the retransmission timer last started. */
	unsigned backoffs;      /* How often that timer has expired since the last new ACK. */
	bool keepalive_due;     /* A packet must go, even if there is no item to send. */
	bool retransmit_oldest; /* The oldest packet must go again, whatever the window. */
	bool last_was_ack_now;  /* The last transmission had WEFT_FRAME_ACK_NOW. */
	uint32_t stray_ports;   /* The source ports that the peer has asked this end to avoid. */
	struct weft_flow_cc cc;
	uint64_t acked[WEFT_FLOW_WORDS];                  /* A bitmap, by sequence number. */
	struct weft_flow_packet packets[WEFT_FRAME_SPAN]; /* A ring, by sequence number. */
	struct weft_flow_transmission log[WEFT_FLOW_LOG]; /* A ring, by serial. */
	struct weft_flow_tx_item items[WEFT_FLOW_ITEMS];
	/* The owner's thread uses these, so they lie far from the fields that each packet changes.
	 */
	_Atomic uint32_t staged; /* A further flow: the items that the owner has written. */
	_Atomic uint32_t acked_frags;
};

struct weft_flow_rx_item {
	uint32_t seq;  /* The sequence number of its last packet. */
	bool has_last; /* Its last packet has arrived, though earlier ones may be missing. */
	bool is_ctrl;
	uint8_t further_parts;
	union {
		struct {
			uint32_t len, imm;
		};
		char ctrl_msg[WEFT_CTRL_MSG_BYTES];
	};
};

/* Where the rest of a fragment goes. It holds for one burst, and saves an upcall for each packet.
 */
struct weft_flow_dest {
	uint64_t burst;  /* The time of that burst. */
	uint64_t offset; /* The range of the message that it covers. */
	uint32_t len, imm;
	struct weft_frag_dest to;
};

/* The receiving direction. */
struct weft_flow_rx {
	uint32_t next;             /* The first packet that is missing. */
	uint32_t end;              /* The packet after the highest one that has arrived. */
	uint32_t echo;             /* The highest serial that has arrived. */
	uint32_t reordered_serial; /* The lowest overtaken serial that has yet to be reported. */
	bool has_reordered;
	uint64_t echo_at;     /* When `echo` arrived. */
	uint64_t ack_at;      /* When an acknowledgement is due. */
	uint32_t stray_ports; /* The peer's source ports whose last frame came on another queue. */
	struct weft_flow_dest dest;
	uint64_t arrived[WEFT_FLOW_WORDS];    /* A bitmap, by sequence number. */
	_Atomic uint32_t complete, delivered; /* Counts of items. The owner's thread uses them. */
	struct weft_flow_rx_item items[WEFT_FLOW_ITEMS];
};

struct weft_flow {
	struct weft_ep *ep; /* The flow asks it where payloads go. */
	uint64_t *counts;   /* An array of WEFT_FRAME_COUNTS counters, which the flow adds to. */
	bool sender;
	bool csum_offload;    /* The NIC makes the checksums. */
	uint32_t max_payload; /* The most bytes in a packet; a multiple of 128. */
	uint16_t rwnd;        /* The receive window to advertise. */
	/*
	 * The buffer that holds the frame being received, if the connection may keep it, or else
	 * NULL. The flow clears this if the connection does keep it.
	 */
	void *packet;
	struct weft_frame header; /* The fields that all the flow's frames share. */
	struct weft_flow_tx tx;
	struct weft_flow_rx rx;
};

/* An endpoint's flows. Only its owner uses this. */
struct weft_flow_group {
	struct weft_ep *ep; /* The group makes its upcalls, and counts its delivered fragments. */
	unsigned count;
	struct weft_flow *flows[WEFT_FRAME_MAX_FLOWS];

	/* The remaining fields are the sender's, and start at zero. */
	uint32_t posted, delivered; /* Counts of fragments. */
	uint32_t delivered_parts[WEFT_FRAME_MAX_FLOWS];
	uint8_t further_parts[WEFT_FLOW_DEPTH]; /* A ring, by fragment. */
};

/* flow_group.c */
/*
 * Queue a fragment, as the lane operation post_frag() does, on at most `width` flows. It counts as
 * a call for the first flow. Returns how many flows got a part; each further one must then be
 * given a call of weft_flow_take_staged().
 */
unsigned weft_flow_group_post(struct weft_flow_group *group, const struct weft_frag *frag,
			      unsigned width);
/* Count the fragments that are acknowledged, and make the upcalls for the items that are whole. */
int weft_flow_group_deliver(struct weft_flow_group *group, bool with_ctrl_msgs);

/* flow.c */
/* Start a zeroed flow. The caller fills in every field except `tx` and `rx`. */
void weft_flow_init(struct weft_flow *flow);
/* Write the next frame that may go now. Returns its length, or 0 if there is none. */
size_t weft_flow_emit(struct weft_flow *flow, struct weft_frame *frame, uint64_t now);
/*
 * Handle a packet or an ACK that has passed weft_frame_check(). Returns 0, or a negative errno if
 * the peer breaks the protocol. Frames with the same `now` are a burst, and a destination that the
 * connection has given is used until the burst ends.
 */
int weft_flow_receive(struct weft_flow *flow, const struct weft_frame *frame, uint64_t now);
/*
 * Note whether the NIC put the frame on another queue than the flow's. The peer is told, and then
 * keeps to the source ports that the NIC's hash (RSS) takes to the right one.
 */
static inline void weft_flow_note_queue(struct weft_flow *flow, const struct weft_frame *frame,
					bool strayed)
{
	uint32_t bit = WEFT_BIT(ntohs(frame->src_port) % WEFT_FRAME_SOURCE_PORTS);

	flow->rx.stray_ports = strayed ? flow->rx.stray_ports | bit : flow->rx.stray_ports & ~bit;
}
/* Return when to call weft_flow_expire() and then weft_flow_emit(), if nothing else happens. */
uint64_t weft_flow_due(const struct weft_flow *flow);

/* flow_tx.c */
/* Queue the parts that the owner has staged on a further flow. */
void weft_flow_take_staged(struct weft_flow *flow);
/* Queue control messages, as the lane operation send_ctrl() does. */
int weft_flow_send_ctrl(struct weft_flow *flow, const void *msgs, unsigned count);
/* Queue a keepalive, unless the flow has packets to retransmit, which serve as well. */
void weft_flow_keepalive(struct weft_flow *flow);
/* Write the next packet into the frame. Returns its payload's length, or -1 if no packet may go. */
int weft_flow_tx_write(struct weft_flow *flow, struct weft_frame *frame, uint64_t now);

/* flow_ack.c */
/* Handle the acknowledgement that every frame carries. */
int weft_flow_handle_ack(struct weft_flow *flow, const struct weft_frame *frame, uint64_t now);
/* Return when the next timer of the sending direction expires. */
uint64_t weft_flow_tx_due(const struct weft_flow_tx *tx);
/* Act on the timers that have expired. */
void weft_flow_expire(struct weft_flow *flow, uint64_t now);

/* flow_rx.c */
int weft_flow_rx_packet(struct weft_flow *flow, const struct weft_frame *frame, uint64_t now);
/*
 * Fill in the acknowledgement that every frame carries. For an ACK frame, also write its bitmap.
 * Returns the bitmap's length.
 */
size_t weft_flow_rx_write_ack(struct weft_flow *flow, struct weft_frame *frame, uint64_t now);

/* congestion.c */
void weft_flow_cc_init(struct weft_flow_cc *cc);
void weft_flow_cc_on_rtt(struct weft_flow_cc *cc, uint64_t rtt);
void weft_flow_cc_on_ack(struct weft_flow_cc *cc);
void weft_flow_cc_on_loss(struct weft_flow_cc *cc, uint32_t serial);
/* If the echoed serial ends the round, adjust the window and start the next round. */
void weft_flow_cc_on_echo(struct weft_flow_cc *cc, uint32_t echo, uint32_t next_serial);

/* Prefetch the next packet's bytes, which follow the current packet's in the user's buffer. */
#define WEFT_FLOW_PREFETCH(bytes, len, for_writing)                                                \
	for (size_t at_ = 0; at_ < (len); at_ += 64)                                               \
	__builtin_prefetch((bytes) + at_, for_writing, 2)

/* Return the word that holds a packet's bit. A bitmap is a ring of WEFT_FLOW_WORDS words. */
static inline uint64_t *weft_flow_word(uint64_t *words, uint32_t seq)
{
	return &words[seq / 64 % WEFT_FLOW_WORDS];
}

static inline uint64_t weft_flow_bit(uint32_t seq)
{
	return UINT64_C(1) << seq % 64;
}

/* Whether a bitmap whose first clear bit is `first` has a bit for `seq`, which is no earlier. */
static inline bool weft_flow_in_span(uint32_t first, uint32_t seq)
{
	return seq - first / 64 * 64 < WEFT_FRAME_SPAN;
}

/*
 * If the bit of *first is set, move *first past it and return true. A word that has been passed is
 * cleared for its next use.
 */
static inline bool weft_flow_advance(uint64_t *words, uint32_t *first)
{
	uint64_t *word = weft_flow_word(words, *first);

	if (!(*word & weft_flow_bit(*first)))
		return false;
	++*first;
	if (*first % 64 == 0)
		*word = 0;
	return true;
}

#endif
