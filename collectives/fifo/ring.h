/*
 * The ring of slots of a FIFO on host memory. In shared memory both ends use one ring. Over a
 * network each end has its own, and the plugin copies between them.
 *
 * A long message need not be in its slot. With zero-copy (zcopy) the writer sends it straight from
 * the application's buffer, and over a network the reader may have it land in one.
 */
#ifndef WEFT_COLLECTIVES_FIFO_RING_H
#define WEFT_COLLECTIVES_FIFO_RING_H

#include <stdatomic.h>

#include "collectives/fifo/heap.h"
#include "collectives/plans/plan.h"

#define WEFT_CACHE_LINE 64

enum weft_message_place {
	WEFT_MSG_IN_SLOT,
	WEFT_MSG_IN_HEAP,          /* the writer's */
	WEFT_MSG_IN_SWAP,          /* the ring's swap buffer; see fifo/shm.h */
	WEFT_MSG_IN_OPPOSITE_SWAP, /* that of the ring which goes the other way */
};

/* The start of a slot. A short message shares its cache line, and so arrives together with it. */
struct weft_slot_hdr {
	/* In shared memory the writer stores this last: how many messages it has written so far. */
	_Atomic uint32_t sequence;
	uint32_t len;
	uint64_t call_hash;
	union {
		char bytes[WEFT_CACHE_LINE - 16];
		/* Where a long message in shared memory is. */
		struct {
			enum weft_message_place place;
			struct weft_heap_place zcopy; /* if it is in the heap */
		};
	};
};

/* The memory of a ring. Only a ring in shared memory uses the fields before the slots. */
struct weft_ring_memory {
	_Atomic uint32_t taken; /* how many messages the reader is done with */
	/* The writer checks this value, to be sure that it has opened the right file. */
	_Alignas(2 * WEFT_CACHE_LINE) uint64_t secret;
	/* The writer has failed, so its buffers may no longer hold its zcopy messages. */
	_Atomic bool zcopy_revoked;
	_Alignas(2 * WEFT_CACHE_LINE) char slots[];
};

/* One end's view of a ring. Counts are of messages, start at 0, and wrap. */
struct weft_fifo_ring {
	struct weft_ring_memory *memory;
	size_t stride;     /* from one slot to the next */
	uint32_t used;     /* how many this end has written, or read */
	uint32_t finished; /* how many the network, or a reader in shared memory, is done with */
	uint32_t owed;     /* A writer's call cannot end before this many are finished. */
	/* The message that is being read is in the writer's buffer, in shared memory. */
	bool reads_peer_buffer;
	size_t memory_bytes;
};

/* What the executor tells a FIFO of the next message. */
struct weft_fifo_msg {
	size_t len;
	uint64_t call_hash;
	uint64_t run;   /* tells this end's calls apart, which their hashes need not do */
	int collnet_op; /* what CollNet is to do with the message; see WEFT_COLLNET_OP */
};

static inline struct weft_slot_hdr *weft_ring_slot(const struct weft_fifo_ring *ring,
						   uint32_t number)
{
	return (struct weft_slot_hdr *)(ring->memory->slots +
					number % WEFT_FIFO_SLOTS * ring->stride);
}

/* A message of more than 1 KiB starts on a cache line of its own, as applications' buffers do. */
static inline char *weft_slot_data(struct weft_slot_hdr *slot, size_t len)
{
	return (char *)slot +
	       (len <= WEFT_KIB ? offsetof(struct weft_slot_hdr, bytes) : WEFT_CACHE_LINE);
}

static inline bool weft_slot_matches(const struct weft_slot_hdr *slot,
				     const struct weft_fifo_msg *msg)
{
	return slot->call_hash == msg->call_hash && slot->len == msg->len;
}

#endif
