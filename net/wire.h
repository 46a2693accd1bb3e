/* What peers exchange, apart from each transport's framing. docs/protocol.md tells the story. */
#ifndef WEFT_NET_WIRE_H
#define WEFT_NET_WIRE_H

#include <assert.h>

#include "net/net.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the wire format is little-endian");

#define WEFT_MAGIC 0x54464557u /* "WEFT" */
#define WEFT_WIRE_VERSION 1
#define WEFT_MAX_LANES 17 /* the home lane and 16 more */

/* Opens a handle and a greeting in every version. */
struct weft_stamp {
	uint32_t magic;
	uint32_t version;
};

#define WEFT_STAMP ((struct weft_stamp){ WEFT_MAGIC, WEFT_WIRE_VERSION })

struct weft_secret {
	uint8_t bytes[16];
};

/* Where one TCP rail listens. */
struct weft_doors {
	uint32_t count;
	struct weft_door_addr {
		uint8_t ip[16];
		uint16_t port;
	} at[WEFT_RAIL_SUBNETS]; /* to be tried in order */
};

struct weft_handle {
	struct weft_stamp stamp;
	struct weft_secret secret;
	struct weft_doors doors;
	uint32_t rails; /* of the receiver's device, so that the sender offers a lane for each */
};

enum weft_greeting_kind {
	WEFT_HELLO = 1, /* make a connection; this socket becomes its home lane */
	WEFT_JOIN,      /* add this socket to a connection as a bulk lane */
	WEFT_WELCOME,   /* the answer to either */
	WEFT_STALE,     /* refusal: nobody waits for that secret */
	WEFT_UNFIT,     /* refusal: no transport in common, or the lanes could not be made */
};

/* The first bytes each way on every socket. Only the first offer_count offers are sent. */
struct weft_greeting {
	struct weft_stamp stamp;
	struct weft_secret secret;
	uint8_t kind;
	uint8_t lane;       /* JOIN: its number */
	uint8_t bulk_lanes; /* HELLO: how many it can drive; WELCOME: how many may be dialled */
	uint8_t transports; /* this end's WEFT_TRANSPORTS */
	uint8_t carrier;    /* HELLO: its device's transport; WELCOME: the one agreed */
	uint8_t rails;      /* of its device */
	uint16_t offer_count;
	uint32_t epoch; /* JOIN: how often that lane has been made before */
	uint32_t pid;
	char host[64];
	char device[64];
	/*
	 * With a placing carrier, offer i describes this end of lane i + 1. A WELCOME from a fused
	 * TCP device lists the doors of each of its rails instead.
	 */
	struct weft_offer {
		uint32_t rail;
		uint32_t declined; /* WELCOME: there is to be no such lane */
		union {
			struct weft_endpoint endpoint;
			struct weft_doors doors;
		};
	} offers[WEFT_MAX_LANES - 1];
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
#define WEFT_MAX_PIECES (UINT32_MAX >> WEFT_SLOT_BITS)

#define WEFT_SMALL_BYTES (64 * WEFT_KIB)   /* the largest message that is copied */
#define WEFT_WINDOW_BYTES (512 * WEFT_KIB) /* the replay ring, and so the eager window */
#define WEFT_WINDOW_MESSAGES 512u

enum weft_note_kind {
	WEFT_READY = 1, /* sender: my lanes are connected */
	WEFT_WANT,      /* sender: send the credits and acknowledgements you are holding */
	WEFT_CREDIT,    /* receiver: a buffer was posted. Every buffer gets one, in order */
	WEFT_TALLY,     /* receiver: I fenced this lane after so many pieces */
	WEFT_BYE,       /* either: this end is finished */
};

enum weft_bye_reason {
	WEFT_BYE_CLOSED,
	WEFT_BYE_ABORTED,
	WEFT_BYE_FAILED,
	WEFT_BYE_OVERSIZE,
};

/* Lanes hand notes over where they lie in their buffers. */
struct __attribute__((packed, may_alias)) weft_note {
	uint8_t kind;
	uint8_t reason; /* BYE */
	uint16_t slot;  /* CREDIT */
	int32_t tag;    /* CREDIT, oversize BYE */
	uint64_t room;  /* CREDIT, oversize BYE: the buffer's size */
	union {
		struct {
			uint64_t addr;
			uint32_t rkeys[WEFT_MAX_RAILS];
		} credit;
		struct {
			uint32_t lane, epoch, pieces;
		} tally;
		uint64_t sent; /* oversize BYE: the message's size */
	};
};

static_assert(sizeof(struct weft_handle) <= WEFT_HANDLE_BYTES, "NCCL carries 128 bytes");
static_assert(sizeof(struct weft_note) == WEFT_NOTE_BYTES, "lanes carry notes of one size");
static_assert(WEFT_SLOTS <= WEFT_NOTES_UNHEARD, "an unheard credit holds a slot");

/* Copy and check a handle that may be unaligned or anything at all. Logs why it is refused. */
int weft_handle_parse(struct weft_handle *handle, const void *bytes);

/* Start a greeting from this process. */
void weft_greeting_init(struct weft_greeting *greeting, enum weft_greeting_kind kind,
			const struct weft_secret *secret, const struct weft_device *device);

/*
 * Judge the first len bytes of a greeting. Returns how many more are needed; 0 once it is whole,
 * checked and its text printable; -EPROTO for a stranger; -EPROTONOSUPPORT for another version.
 */
int weft_greeting_check(struct weft_greeting *greeting, size_t len);

/*
 * Read on from fd, and never past the greeting; *len counts what has come. Returns 0, -EAGAIN,
 * an error of weft_greeting_check(), or the socket's, with -ECONNRESET for its end.
 */
int weft_greeting_read(int fd, struct weft_greeting *greeting, size_t *len);

/* A greeting always fits an empty socket, so this sends it whole or fails. */
int weft_greeting_send(int fd, const struct weft_greeting *greeting);

#endif
