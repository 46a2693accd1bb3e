/*
 * What an RMA connection carries. Its sender is the origin of operations, and its receiver is their
 * target. docs/protocol.md describes the exchanges.
 *
 * Its credits are standing ones: each gives the present state of a slot, and serves any number of
 * puts. One slot is the target's ring of records. The origin binds the others to regions.
 *
 * A record is itself put, into the ring. Lanes have no order among themselves, so every fragment's
 * immediate names the next record, and that record says how many fragments name it:
 *
 *    31  30  29      20 19     10 9       0
 *   | 0 | 1 | template | record  |  slot   |
 *
 * The target keeps a SIGNAL record as the template whose number it bears. A put of one fragment
 * that names a template, from 1, stands for that record too, and so needs no second write.
 */
#ifndef WEFT_NET_WIRE_RECORD_H
#define WEFT_NET_WIRE_RECORD_H

#include "net/wire/msg.h"

#define WEFT_RING_SLOT 0
#define WEFT_RECORDS 1024u /* The ring's size, and so the most that are sent and not consumed. */
#define WEFT_TEMPLATES 256u
#define WEFT_MAX_PUT_FRAG (1u << 30)
/* An origin sends a REPORT at the latest once it has counted so many fragments. */
#define WEFT_MAX_RECORD_FRAGS (1u << 30)
#define WEFT_MAX_GETS 1024u /* The most GETs of one origin that await their GET_DONE. */

/* The set bit keeps the immediate from being that of an eager message. */
static inline uint32_t weft_put_imm(uint32_t record, unsigned slot, uint8_t template_id)
{
	return weft_imm(1u << 20 | template_id * WEFT_RECORDS | record % WEFT_RECORDS, slot);
}

/* Get the record's place in the ring. */
static inline uint32_t weft_put_imm_record(uint32_t imm)
{
	return weft_imm_frags(imm) % WEFT_RECORDS;
}

static inline uint8_t weft_put_imm_template(uint32_t imm)
{
	return (uint8_t)(weft_imm_frags(imm) / WEFT_RECORDS);
}

/* The target acts on records in order, each once everything before it is visible. */
enum weft_record_kind {
	/* Bind `slot` to `region`. Its credit answers, with this record's number as its tag. */
	WEFT_RECORD_BIND = 1,
	/* Add `value` to the word at `offset` of `slot`. */
	WEFT_RECORD_SIGNAL,
	/* Put `len` bytes from `offset` of `slot` back to the origin's `region`. */
	WEFT_RECORD_GET,
	/* The oldest GET has been answered, or has `failed` because its region is deregistered. */
	WEFT_RECORD_GET_DONE,
	/* Send the ring's credit now. Its tag is always the count of records consumed. */
	WEFT_RECORD_REPORT,
};

struct weft_record {
	uint8_t kind, slot, failed, template_id;
	uint32_t frags; /* How many fragments of data have been sent since the last record. */
	uint32_t region, unused_too;
	uint64_t offset;
	union {
		uint64_t value, len;
	};
	uint64_t region_offset;
};

/* What an end registers. It has pages of its own, since a key opens whole pages to the peer. */
struct weft_record_ring {
	struct weft_record records[WEFT_RECORDS];
	uint64_t word; /* At the target, a signal's word in GPU memory passes through here. */
};

static_assert(sizeof(struct weft_record) == 40, "a record has no padding");
static_assert(WEFT_SLOTS <= UINT8_MAX + 1, "a record can name every slot");

#endif
