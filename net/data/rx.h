/* The state of a receiving end, which data/recv.c and data/credit.c own. */
#ifndef WEFT_NET_DATA_RX_H
#define WEFT_NET_DATA_RX_H

#include "net/conn/conn.h"

/* Credits stay in a ring after they are sent, for as long as the sender may have missed them. */
#define WEFT_CREDIT_RING 1024u

static_assert(WEFT_CREDIT_RING >= WEFT_SLOTS + WEFT_EAGER_RING_MESSAGES,
	      "a credit that the sender has missed holds a slot, or an entry of the eager ring");

#define WEFT_SLOT_OPEN (1u << 16)
/* On an RMA connection: the slot has no memory, and a credit that says so. */
#define WEFT_SLOT_REVOKED (1u << 17)

/* One posted buffer. */
struct weft_rx_slot {
	/*
	 * While fragments may arrive, this is WEFT_SLOT_OPEN with the slot's number; otherwise 0.
	 * Storing it publishes data, capacity, polled, row and mr to the copy threads.
	 */
	_Atomic uint32_t open;
	_Atomic uint32_t frags; /* How many fragments have arrived. */
	_Atomic size_t size;    /* How many bytes have arrived. */
	char *data;
	size_t capacity;
	bool polled;
	struct weft_unpack_row *row; /* Unless it is NULL, it lists what a GPU is to gather. */
	bool listed;                 /* It is in the list `matchable`. */
	uint16_t flush_bits;         /* Those of the lanes that wrote to it, for a flusher. */
	uint16_t number;             /* Its index and its lap, as in an immediate. */
	int32_t tag;
	uint32_t credit_number; /* How many credits were granted before its own. */
	const struct weft_mr *mr;
	struct weft_gpu_copy *_Atomic copies; /* A list of those to its GPU memory. */
	TAILQ_ENTRY(weft_rx_slot) link;
};

struct weft_recv {
	struct weft_req req;
	SLIST_ENTRY(weft_recv) link;
	unsigned count;             /* It is 0 while the receive is free. */
	struct weft_rx_slot *slots; /* Its own WEFT_MAX_GROUP of the connection's slots. */
};

/* An eager message that arrived before its receive was posted, and waits in the eager ring. */
struct weft_unexpected {
	uint32_t ring_offset, len;
	int32_t tag;
	bool taken;
};

struct weft_rx {
	SLIST_HEAD(, weft_recv) free;
	TAILQ_HEAD(, weft_rx_slot) matchable; /* What an eager message may fill, oldest first. */
	struct weft_rx_slot *eager_slot;      /* What the arriving eager message fills, or NULL. */
	char *eager_ring;                     /* It is usual_ring, or a long path's. */
	uint32_t credits_granted;
	uint32_t credits_sent, credits_head; /* Wrapping indices, with unsent credits between. */
	unsigned prompt_posts;               /* How many more receives send credits at once. */
	size_t unacked_copy_bytes; /* What an acknowledgement frees in the sender's ring. */
	bool credits_due;          /* Send the credits and acknowledgements now. */
	_Atomic bool has_staged;   /* A slot has had a copy. */
	uint32_t unexpected_tail, unexpected_head;
	struct weft_ctrl_msg fast_credit; /* The fast path builds its credit here. */
	struct weft_recv recvs[WEFT_MAX_RECVS];
	struct weft_rx_slot slots[WEFT_SLOTS];
	struct weft_ctrl_msg credits[WEFT_CREDIT_RING];
	struct weft_unexpected unexpected[WEFT_EAGER_RING_MESSAGES];
	char usual_ring[WEFT_EAGER_RING_BYTES];
};

static inline bool weft_slot_is_open(const struct weft_rx_slot *slot)
{
	return atomic_load_explicit(&slot->open, memory_order_acquire) != 0;
}

static inline struct weft_rx_slot *weft_slot_at(struct weft_rx *rx, unsigned index)
{
	return rx->slots + index;
}

/* Take the next entry of the credit ring, which the caller fills. */
static inline struct weft_ctrl_msg *weft_credit_push(struct weft_rx *rx)
{
	return &rx->credits[rx->credits_head++ % WEFT_CREDIT_RING];
}

#endif
