/* What peers exchange, apart from each transport's framing. docs/protocol.md tells the story. */
#ifndef WEFT_NET_WIRE_H
#define WEFT_NET_WIRE_H

#include <assert.h>

#include "net/net.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the wire format is little-endian");

#define WEFT_MAGIC 0x54464557u /* "WEFT" */
#define WEFT_WIRE_VERSION 3

/* A lane's number tells its part. A set of lanes is a mask of these numbers. */
#define WEFT_MAX_STRIPE 16        /* the most lanes that a message is spread over */
#define WEFT_CTRL_LANE 0          /* the socket that makes, mends and ends the connection */
#define WEFT_FIRST_PRIMARY_LANE 1 /* placing lanes between the two devices */
#define WEFT_BACKUP_LANE 17 /* a placing lane between any two ports, while no main lane works */
#define WEFT_FIRST_WORKER_LANE 18 /* sockets on copy threads */
#define WEFT_MAX_LANES 34

#define WEFT_LANE_BIT(number) (UINT64_C(1) << (number))
#define WEFT_PRIMARY_LANES                                                                         \
	(WEFT_LANE_BIT(WEFT_BACKUP_LANE) - WEFT_LANE_BIT(WEFT_FIRST_PRIMARY_LANE))
#define WEFT_ONE_SIDED_LANES (WEFT_PRIMARY_LANES | WEFT_LANE_BIT(WEFT_BACKUP_LANE))
#define WEFT_WORKER_LANES (WEFT_LANE_BIT(WEFT_MAX_LANES) - WEFT_LANE_BIT(WEFT_FIRST_WORKER_LANE))

/* Opens a handle and a greeting in every version. */
struct weft_preamble {
	uint32_t magic;
	uint32_t version;
};

#define WEFT_PREAMBLE ((struct weft_preamble){ WEFT_MAGIC, WEFT_WIRE_VERSION })

struct weft_secret {
	uint8_t bytes[16];
};

#define WEFT_MAX_LISTEN_ADDRS 24

/* Where a process listens, in the order to try. */
struct weft_listen_addrs {
	uint32_t count;
	struct weft_listen_addr {
		uint8_t ip[16];
		uint16_t port;
		uint8_t net; /* its interface's index in the device */
		uint8_t own; /* that is one of the device's own, and not a stand-in */
	} at[WEFT_MAX_LISTEN_ADDRS];
};

/*
 * In its 128 bytes: the stamp, the secret, and as many doors as fit. Each is a byte of flags, the
 * port, and 4 or 16 bytes of address.
 */
struct weft_handle {
	struct weft_secret secret;
	struct weft_listen_addrs doors;
};

/*
 * A receiver numbers its buffers by slot, and a piece's ticket names one:
 *
 *    31                  10 9   8 7      0
 *   |   pieces in message   | lap | index |
 *
 * The lap tells a slot from its last uses. A ticket of 0 marks an eager message, sent whole and
 * without a credit. Its label has the tag, the `home` in the eager window where it may wait, and
 * the `horizon`: how many credits its sender had heard, none of which it may take.
 */
#define WEFT_SLOTS (WEFT_MAX_RECVS * WEFT_MAX_GROUP)
#define WEFT_SLOT_BITS 10
#define WEFT_SLOT_MASK ((1u << WEFT_SLOT_BITS) - 1)
#define WEFT_MAX_FRAGS (INT32_MAX >> WEFT_SLOT_BITS) /* a transport may use the top bit */

#define WEFT_MAX_EAGER_BYTES (65 * WEFT_KIB)   /* the largest that is copied: 64 and a header */
#define WEFT_EAGER_RING_BYTES (512 * WEFT_KIB) /* the replay ring, and so the eager window */
#define WEFT_EAGER_RING_MESSAGES 512u

enum weft_ctrl_kind {
	WEFT_CTRL_CREDIT = 1, /* receiver: a buffer was posted. Every buffer gets one, in order */
	WEFT_CTRL_CREDIT_REQ, /* sender: send the credits and acknowledgements you are holding */
	WEFT_CTRL_EP_ADDR,   /* sender: here is my end of a placing lane. Receiver: and here is mine
			      */
	WEFT_CTRL_FENCE,     /* sender: I fenced this lane; do the same, and tally it */
	WEFT_CTRL_FENCE_ACK, /* receiver: I fenced this lane after so many pieces, and perhaps why
			      */
	WEFT_CTRL_CREDIT_LANE, /* sender: grant the open credits again, and all later ones, on this
				  lane */
	WEFT_CTRL_REGRANT,     /* receiver: the next so many credits answer that */
	WEFT_CTRL_CLOSE,       /* either: this end is finished, after so many pieces on each lane */
	WEFT_CTRL_RTU,         /* sender: connect has returned this connection, so accept may too */
	WEFT_CTRL_PAYLOAD,     /* home lane only: some of what the next other note encloses */
};

enum weft_close_reason {
	WEFT_CLOSE_NORMAL,
	WEFT_CLOSE_ABORTED,
	WEFT_CLOSE_FAILED,
	WEFT_CLOSE_OVERSIZE,
};

#define WEFT_PAYLOAD_CHUNK_BYTES 48
#define WEFT_MAX_PAYLOAD_BYTES (10 * WEFT_PAYLOAD_CHUNK_BYTES)

/* Lanes hand notes over where they lie in their buffers. */
struct __attribute__((packed, may_alias)) weft_ctrl_msg {
	uint8_t kind;
	union {
		uint8_t reason;    /* BYE */
		uint8_t rdma_only; /* CREDIT, when granted for TCP: GPU memory that cannot be staged
				    */
		uint8_t port_down; /* TALLY */
	};
	union {
		uint16_t slot;    /* CREDIT */
		uint16_t claimed; /* a sender's BYE: it stands for a CLAIM, which may have been lost
				   */
	};
	int32_t tag; /* CREDIT, oversize BYE */
	union {
		struct {
			uint64_t capacity; /* CREDIT, oversize BYE: the buffer's size */
			union {
				/* Keys by the receiver's rail, or the first alone for the spare. */
				struct {
					uint64_t addr;
					uint32_t rkeys[WEFT_MAX_RAILS];
				} credit;
				uint64_t sent; /* oversize BYE: the message's size */
			};
		};
		/* Counts run on through a lane's epochs, so a tally is good however late. */
		struct {
			uint32_t lane, epoch;
			uint32_t count; /* TALLY: pieces; REGRANT: credits */
			uint32_t round; /* LEAD, REGRANT */
			uint32_t rail;  /* the sender's OFFER: the receiver's port to use */
		};
		uint8_t part[WEFT_PAYLOAD_CHUNK_BYTES];
	};
};

/* What a finished end leaves behind. */
struct weft_close_info {
	struct weft_ctrl_msg bye;
	uint32_t counts[WEFT_MAX_LANES];
};

enum weft_handshake_kind {
	WEFT_HS_CONNECT = 1,   /* sender: make this socket the home lane, fencing any earlier one */
	WEFT_HS_JOIN,          /* sender: make it a bulk lane */
	WEFT_HS_TEST_ROUTE,    /* sender: only answer, so that I know this way works */
	WEFT_HS_PROBE,         /* receiver: I have lost the home lane; are you there? */
	WEFT_HS_ACCEPT,        /* the answer to any of those */
	WEFT_HS_REJECT_CLOSED, /* refusal: the connection has ended */
	WEFT_HS_REJECT_STALE,  /* refusal: nobody waits for that secret */
	WEFT_HS_REJECT_TRANSPORT, /* refusal: no transport in common */
};

#define WEFT_MAX_PADDING 9216

/* The first bytes each way on every socket. Only port_count ports are sent, and then padding. */
struct weft_handshake {
	struct weft_preamble stamp;
	struct weft_secret secret; /* of the end that was dialled */
	struct weft_secret from;   /* of the end that dialled */
	uint8_t kind;
	uint8_t lane;       /* JOIN: its number */
	uint8_t bulk_lanes; /* how many this end can drive */
	uint8_t transports; /* its WEFT_TRANSPORTS */
	uint8_t carrier;    /* HELLO: its device's transport; WELCOME: the best in common */
	uint8_t rails;      /* of its device, which are the first of its ports */
	uint8_t tcp_rails;  /* interfaces that are its device's own */
	uint8_t port_count;
	uint32_t padding; /* fills a packet, which tries the path's MTU */
	uint32_t epoch;   /* of the lane; it rises with every try */
	uint32_t count;   /* HELLO: credits heard; WELCOME: pieces landed on the lane */
	uint32_t pid;
	char host[64];
	char device[64];
	union {
		char why[192];                 /* KNOCK */
		struct weft_close_info ending; /* CLOSED */
	};
	struct weft_listen_addrs doors;
	struct weft_port {
		char name[24];
		struct weft_rail_addr locator;
	} ports[WEFT_MAX_USABLE_RAILS];
};

static_assert(sizeof(struct weft_ctrl_msg) == WEFT_CTRL_MSG_BYTES, "lanes carry notes of one size");
static_assert(WEFT_WHY_BYTES <= WEFT_MAX_PAYLOAD_BYTES, "a tally encloses its cause");
static_assert(2 * WEFT_SLOTS + 2 * WEFT_MAX_LANES <= WEFT_RECEIVER_CTRL_DEPTH,
	      "a slot has at most a credit and its repeat unheard, and a lane two tallies");

void weft_handle_pack(const struct weft_handle *handle, void *bytes);
/* Read a handle that may be unaligned or anything at all. Logs why it is refused. */
int weft_handle_parse(struct weft_handle *handle, const void *bytes);

/* Start a greeting. With a device, it describes this process and that. */
void weft_handshake_init(struct weft_handshake *greeting, enum weft_handshake_kind kind,
			 const struct weft_secret *secret, const struct weft_device *device);

/* Without its padding. */
size_t weft_handshake_size(const struct weft_handshake *greeting);

/*
 * Judge a greeting of which len bytes have come. Returns how many more are needed; 0 once it is
 * whole, checked and its text printable; -EPROTO for a stranger; -EPROTONOSUPPORT for another
 * version.
 */
int weft_handshake_check(struct weft_handshake *greeting, size_t len);

/*
 * Read on from fd, and never past the greeting; *len counts what has come. Returns 0, -EAGAIN,
 * an error of weft_handshake_check(), or the socket's, with -ECONNRESET for its end.
 */
int weft_handshake_read(int fd, struct weft_handshake *greeting, size_t *len);

/* An unpadded greeting always fits an empty socket, so this sends it whole or fails. */
int weft_handshake_send(int fd, const struct weft_handshake *greeting);

#endif
