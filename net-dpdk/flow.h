/*
 * A flow is one end of a lane's protocol: reliable delivery, both ways, over frames that may be
 * lost, repeated or reordered. It knows nothing of DPDK, and its caller gives it the time.
 *
 * Pieces and notes are ITEMS, which are cut into PACKETS, each sent in one or more TRANSMISSIONS.
 * A packet's payload is placed as it arrives; items are handed over in order.
 *
 * The caller serialises all calls but weft_flow_deliver().
 */
#ifndef WEFT_NET_DPDK_FLOW_H
#define WEFT_NET_DPDK_FLOW_H

#include "base/clock.h"
#include "base/log.h"
#include "net-dpdk/frame.h"

#define WEFT_FLOW_ITEMS 1024u
#define WEFT_FLOW_PIECES 256u /* the depth of a lane */
#define WEFT_FLOW_WORDS (WEFT_FRAME_SPAN / 64)
#define WEFT_FLOW_LOG (2 * WEFT_FRAME_SPAN)
#define WEFT_FLOW_LEAST_WINDOW 4
#define WEFT_FLOW_MOST_WINDOW 1024u /* half the span, so that a gap does not stop it */
#define WEFT_FLOW_LAZY_NS                                                                          \
	(100 * WEFT_USEC) /* for which an acknowledgement may wait for a frame                     \
			   */
#define WEFT_FLOW_NEVER UINT64_MAX

/* Congestion control. */
struct weft_window {
	double size; /* in packets */
	uint64_t rtt, rtt_spread, least_rtt;
	/* A round lasts until a transmission that was made after its start is echoed. */
	uint32_t round_end;
	uint32_t acked, lost;
	uint32_t cut_at; /* losses of earlier transmissions have had their answer */
	bool filled;     /* it has held a packet back */
	bool settled;    /* it has stopped doubling */
};

struct weft_outflow {
	uint32_t queued, cut, retired; /* counts of items */
	uint32_t cut_bytes;            /* of the piece that is being cut */
	uint16_t item_limit, peer_window;
	uint32_t unacked, next; /* packets */
	uint32_t flying, lost;  /* how many of those between are in each state */
	uint32_t lost_from;     /* none before it is lost */
	uint32_t answers;       /* packets acknowledged, ever */
	uint32_t serial;        /* of the next transmission */
	uint32_t judged;        /* those before it are acknowledged, lost or repeated */
	uint32_t echoed;
	uint64_t echo_ns;  /* how long that one took */
	uint64_t stray_ns; /* how long those that were overtaken have taken */
	uint64_t judge_at, active_at;
	unsigned timeouts;
	bool probing; /* a PROBE is to go */
	bool nudging; /* the oldest transmission is to be repeated, whatever the window */
	bool urgent;  /* the last transmission was */
	struct weft_window window;
	uint64_t acked[WEFT_FLOW_WORDS];
	struct weft_packet {
		uint32_t item, at, serial;
		uint16_t len;
		uint8_t kind;
		bool lost;
	} packets[WEFT_FRAME_SPAN];
	struct weft_transmission {
		uint64_t at;
		uint32_t seq;
	} log[WEFT_FLOW_LOG];
	struct weft_out_item {
		bool is_note;
		union {
			struct {
				const char *data;
				uint64_t offset;
				uint32_t len, ticket;
			};
			char note[WEFT_CTRL_MSG_BYTES];
		};
	} items[WEFT_FLOW_ITEMS];
};

struct weft_inflow {
	uint32_t next,
		end; /* the first packet that is missing, and the one after the last that came */
	uint32_t echo, straggler;
	bool has_straggler;
	uint64_t echo_at;
	uint64_t ack_at;
	_Atomic uint32_t whole, delivered; /* counts of items */
	uint64_t arrived[WEFT_FLOW_WORDS];
	struct weft_in_item {
		uint32_t seq; /* of its last packet */
		bool ended, is_note;
		union {
			struct {
				uint32_t len, ticket;
			};
			char note[WEFT_CTRL_MSG_BYTES];
		};
	} items[WEFT_FLOW_ITEMS];
};

struct weft_flow {
	struct weft_ep *lane; /* for its upcalls, and a sender's count of pieces */
	uint64_t *counts;     /* WEFT_FRAME_COUNTS of them, to add to */
	bool sender;
	bool offloaded;   /* the NIC makes the checksums */
	uint32_t payload; /* the most in a packet: a multiple of 128 */
	uint16_t window;  /* what the peer is told */
	void *packet; /* unless NULL, what the frame in hand is in. It is cleared if the lane keeps
			 that */
	struct weft_frame header; /* what its frames share */
	struct weft_outflow out;
	struct weft_inflow in;
};

/* flow.c */
/* Start a zeroed flow. The fields before `out` are the caller's to fill. */
void weft_flow_init(struct weft_flow *flow);
/* Write the next frame that may go now. Returns its length, or 0. */
size_t weft_flow_emit(struct weft_flow *flow, struct weft_frame *frame, uint64_t now);
/* Take a checked packet or ACK. Returns 0, or a negative errno if the peer breaks the protocol. */
int weft_flow_receive(struct weft_flow *flow, const struct weft_frame *frame, uint64_t now);
/* When to call weft_flow_expire(), and then weft_flow_emit(), if nothing else happens. */
uint64_t weft_flow_due(const struct weft_flow *flow);

/* outflow.c. Queueing is as for a lane's put() and tell(). */
void weft_flow_put(struct weft_flow *flow, const struct weft_frag *piece);
int weft_flow_tell(struct weft_flow *flow, const void *notes, unsigned count);
/* Whether the peer owes an acknowledgement. If not, it is about to. */
bool weft_flow_probe(struct weft_flow *flow);
/* Fill in the next packet and its payload, and add that to *sum. Returns its length, or -1 for
 * none. */
int weft_outflow_write(struct weft_flow *flow, struct weft_frame *frame, uint64_t *sum,
		       uint64_t now);

/* acks.c */
int weft_acks_hear(struct weft_flow *flow, const struct weft_frame *frame, uint64_t now);
uint64_t weft_acks_due(const struct weft_outflow *out);
void weft_flow_expire(struct weft_flow *flow, uint64_t now);

/* inflow.c */
int weft_inflow_take(struct weft_flow *flow, const struct weft_frame *frame, uint64_t now);
/* Fill in what every frame says of this direction; and an ACK's payload, whose length it returns.
 */
size_t weft_inflow_report(struct weft_flow *flow, struct weft_frame *frame, uint64_t now);
/* Make the upcalls for the items that are whole. One thread may, beside the other calls. */
int weft_flow_deliver(struct weft_flow *flow, bool with_notes);

/* window.c */
void weft_window_init(struct weft_window *window);
void weft_window_time(struct weft_window *window, uint64_t rtt);
void weft_window_acked(struct weft_window *window);
void weft_window_lost(struct weft_window *window, uint32_t serial);
/* End the round, if the echo does. `next` is the serial of the next transmission. */
void weft_window_turn(struct weft_window *window, uint32_t echo, uint32_t next);

/* The next packet's bytes follow this one's, and can be on their way to the cache meanwhile. */
#define WEFT_FLOW_PREFETCH(bytes, len, for_writing)                                                \
	for (size_t at_ = 0; at_ < (len); at_ += 64)                                               \
	__builtin_prefetch((bytes) + at_, for_writing, 2)

/* In a ring of a bit for each packet. */
static inline uint64_t *weft_flow_word(uint64_t *words, uint32_t seq)
{
	return &words[seq / 64 % WEFT_FLOW_WORDS];
}

static inline uint64_t weft_flow_bit(uint32_t seq)
{
	return UINT64_C(1) << seq % 64;
}

/* Whether a ring whose first clear bit is that of `first` has one for seq, which is no earlier. */
static inline bool weft_flow_spans(uint32_t first, uint32_t seq)
{
	return seq - first / 64 * 64 < WEFT_FRAME_SPAN;
}

/* Step *first over a set bit. A word is cleared for its next use once it has been passed. */
static inline bool weft_flow_pass(uint64_t *words, uint32_t *first)
{
	uint64_t *word = weft_flow_word(words, *first);

	if (!(*word & weft_flow_bit(*first)))
		return false;
	if (++*first % 64 == 0)
		*word = 0;
	return true;
}

#endif
