/*
 * What the two ends of a connection exchange on its lanes, apart from each transport's framing:
 * the numbers of lanes, the immediates of fragments, and the control messages. docs/protocol.md
 * describes the exchanges.
 */
#ifndef WEFT_NET_WIRE_MSG_H
#define WEFT_NET_WIRE_MSG_H

#include <assert.h>

#include "net/net.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the wire format is little-endian");

/* A lane's number says what kind of lane it is. A set of lanes is a mask of these numbers. */
#define WEFT_MAX_STRIPE 16 /* The most lanes that one message is spread over. */
/* The TCP socket that sets up, repairs and ends the connection. It can carry data too. */
#define WEFT_CTRL_LANE 0
/* Primary lanes are one-sided lanes between the ports of the two devices. */
#define WEFT_FIRST_PRIMARY_LANE 1
/* The backup lane is a one-sided lane between any two ports, used while no primary lane works. */
#define WEFT_BACKUP_LANE 17
/* Worker lanes are further TCP sockets for large messages. */
#define WEFT_FIRST_WORKER_LANE 18
#define WEFT_MAX_LANES 34

#define WEFT_LANE_BIT(number) (UINT64_C(1) << (number))
#define WEFT_ALL_LANES (WEFT_LANE_BIT(WEFT_MAX_LANES) - 1)
#define WEFT_CTRL_BIT WEFT_LANE_BIT(WEFT_CTRL_LANE)
#define WEFT_PRIMARY_LANES                                                                         \
	(WEFT_LANE_BIT(WEFT_BACKUP_LANE) - WEFT_LANE_BIT(WEFT_FIRST_PRIMARY_LANE))
#define WEFT_ONE_SIDED_LANES (WEFT_PRIMARY_LANES | WEFT_LANE_BIT(WEFT_BACKUP_LANE))
#define WEFT_WORKER_LANES (WEFT_LANE_BIT(WEFT_MAX_LANES) - WEFT_LANE_BIT(WEFT_FIRST_WORKER_LANE))
#define WEFT_SOCKET_LANES (WEFT_CTRL_BIT | WEFT_WORKER_LANES)

/*
 * A receiver keeps each posted buffer in a slot, and a fragment's immediate (imm) names the slot:
 *
 *    31                    10 9   8 7      0
 *   | fragments in message   | lap | index |
 *
 * The lap counts the uses of the slot, so that a stray fragment of an earlier use is noticed.
 *
 * An immediate of 0 marks an eager message, which is sent whole and without a credit. Its header
 * has the tag, `ring_offset` and `credits_seen`. The offset is its place in the receiver's eager
 * ring, where it waits if no receive is posted. credits_seen is how many credits its sender had
 * received. Those went to earlier messages, so the eager message may match only a later receive.
 */
#define WEFT_SLOTS (WEFT_MAX_RECVS * WEFT_MAX_GROUP)
#define WEFT_SLOT_BITS 10
#define WEFT_SLOT_MASK ((1u << WEFT_SLOT_BITS) - 1)
#define WEFT_MAX_FRAGS (INT32_MAX >> WEFT_SLOT_BITS) /* A transport may use the top bit. */

static inline uint32_t weft_imm(uint32_t frags, uint32_t slot)
{
	return frags << WEFT_SLOT_BITS | slot;
}

static inline uint32_t weft_imm_frags(uint32_t imm)
{
	return imm >> WEFT_SLOT_BITS;
}

/* The largest message that can be eager: 64 KiB, and a header of the library's. */
#define WEFT_MAX_EAGER_BYTES (65 * WEFT_KIB)
/* The receiver's eager ring mirrors the sender's retransmit ring, so both have these sizes. */
#define WEFT_EAGER_RING_BYTES (512 * WEFT_KIB)
/* The two limits on a long path. A receiver grows its ring when a message first needs that. */
#define WEFT_MAX_LONG_EAGER_BYTES WEFT_MIB
#define WEFT_LONG_RING_BYTES (8 * WEFT_MIB)
#define WEFT_EAGER_RING_MESSAGES 512u

enum weft_ctrl_kind {
	/* From the receiver: a buffer has been posted. Every buffer gets a credit, in order. */
	WEFT_CTRL_CREDIT = 1,
	/* From the sender: send the credits and acknowledgements that you are holding back. */
	WEFT_CTRL_CREDIT_REQ,
	/* From the sender and then the receiver: my end of a one-sided lane has this address. */
	WEFT_CTRL_EP_ADDR,
	/* From the sender: I have fenced this lane, so fence your end and acknowledge. */
	WEFT_CTRL_FENCE,
	/* From the receiver: I have fenced this lane, and `count` fragments have arrived on it. */
	WEFT_CTRL_FENCE_ACK,
	/* From the sender: grant the open credits again, and all later ones, on this lane. */
	WEFT_CTRL_CREDIT_LANE,
	/* From the receiver: the `count` credits that follow answer a CREDIT_LANE. */
	WEFT_CTRL_REGRANT,
	/* From either end: I have ended. The payload has my count of fragments on each lane. */
	WEFT_CTRL_CLOSE,
	/* From the sender: ready to use. Connect has returned the connection, so accept may too. */
	WEFT_CTRL_RTU,
	/* On the control lane only: a chunk of the payload of the next message of another kind. */
	WEFT_CTRL_PAYLOAD,
};

enum weft_close_reason {
	WEFT_CLOSE_NORMAL,
	WEFT_CLOSE_ABORTED,  /* It was closed, or its memory deregistered, with requests open. */
	WEFT_CLOSE_FAILED,   /* It found no path in time, or met another error. */
	WEFT_CLOSE_OVERSIZE, /* A send was larger than its receive. */
};

/* What a sender should know when it chooses another path. */
enum weft_receiver_fact {
	WEFT_PORT_IS_DOWN = 1,     /* The receiver's port of that lane is down. */
	WEFT_KEEPS_CORRUPTING = 2, /* The receiver has left the lane for its wrong checksums. */
	WEFT_HAS_GPU_MEMORY = 4,   /* The receiver has registered some. */
};

/* What a credit says of its buffer. Those of a TCP connection's messages say nothing. */
enum weft_memory_fact {
	WEFT_IN_GPU = 1,
	WEFT_RDMA_ONLY = 2, /* It is GPU memory that cannot be staged for TCP. */
	WEFT_REVOKED = 4,   /* It was a region of one-sided operations, and is deregistered. */
};

#define WEFT_PAYLOAD_CHUNK_BYTES 48
#define WEFT_MAX_PAYLOAD_BYTES (10 * WEFT_PAYLOAD_CHUNK_BYTES)

/*
 * A control message. Each field's comment names the kinds that use it. The struct is packed because
 * transports hand messages over where they lie in their buffers.
 */
struct __attribute__((packed, may_alias)) weft_ctrl_msg {
	uint8_t kind;
	union {
		uint8_t reason; /* CLOSE */
		uint8_t memory; /* CREDIT: members of enum weft_memory_fact. */
		uint8_t facts;  /* FENCE_ACK: members of enum weft_receiver_fact. */
		uint8_t extra;  /* A sender's EP_ADDR: multipath has added the lane. */
	};
	union {
		uint16_t slot; /* CREDIT */
		uint16_t rtu;  /* A sender's CLOSE: it stands for an RTU, which may be lost. */
	};
	int32_t tag; /* CREDIT, and an oversize CLOSE */
	union {
		struct {
			uint64_t capacity; /* CREDIT, and an oversize CLOSE: the buffer's size. */
			union {
				/* It has a key for each primary rail, or one for the backup. */
				struct {
					uint64_t addr;
					uint32_t rkeys[WEFT_MAX_RAILS];
				} credit;
				uint64_t sent; /* An oversize CLOSE: the message's size. */
			};
		};
		struct {
			uint32_t lane, epoch;   /* EP_ADDR, FENCE, FENCE_ACK, CREDIT_LANE */
			uint32_t count;         /* FENCE_ACK: fragments. REGRANT: credits. */
			uint32_t switch_number; /* CREDIT_LANE, REGRANT */
			uint32_t rail; /* A sender's EP_ADDR: the receiver's port to use. */
		};
		uint8_t chunk[WEFT_PAYLOAD_CHUNK_BYTES]; /* PAYLOAD */
	};
};

/* What an end tells its peer when it ends: the CLOSE message and its payload. */
struct weft_close_info {
	struct weft_ctrl_msg msg;
	uint32_t counts[WEFT_MAX_LANES]; /* The fragments delivered on each lane. */
};

static_assert(sizeof(struct weft_ctrl_msg) == WEFT_CTRL_MSG_BYTES,
	      "lanes carry control messages of one size");
static_assert(WEFT_WHY_BYTES <= WEFT_MAX_PAYLOAD_BYTES, "a FENCE_ACK's payload holds its cause");
static_assert(2 * WEFT_SLOTS + 2 * WEFT_MAX_LANES <= WEFT_RECEIVER_CTRL_DEPTH,
	      "a slot has at most two credits unread, and a lane at most two FENCE_ACKs");

#endif
