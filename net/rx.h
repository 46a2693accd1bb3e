/* The receiving end's state, as recv.c and grant.c share it. */
#ifndef WEFT_NET_RX_H
#define WEFT_NET_RX_H

#include "net/conn.h"

/* Credits stay in a ring after they are sent, for as long as the sender may have missed them. */
#define CREDIT_RING 1024u

static_assert(CREDIT_RING >= WEFT_SLOTS + WEFT_EAGER_RING_MESSAGES,
	      "an unheard credit holds a slot, or a message's place in the window");

#define SLOT_OPEN (1u << 16)

struct slot {
	/* SLOT_OPEN and the slot's number while pieces may land. Publishes the fields below. */
	_Atomic uint32_t open;
	_Atomic uint32_t pieces;
	_Atomic size_t size;
	char *data;
	size_t capacity;
	bool ordered;
	struct weft_row *row; /* unless NULL, lists what a GPU is to gather */
	/* The rest is under the connection's lock. */
	bool listed;
	uint16_t rails; /* that wrote to it; only a flusher reads and clears this */
	uint16_t number;
	int32_t tag;
	uint32_t credit; /* how many credits came before this one's */
	const struct weft_mr *mr;
	TAILQ_ENTRY(slot) link;
};

struct recv {
	struct weft_req req;
	SLIST_ENTRY(recv) link;
	unsigned count; /* 0 while free */
	struct slot slots[WEFT_MAX_GROUP];
};

/* An eager message in the window. */
struct early {
	uint32_t home, len;
	int32_t tag;
	bool taken;
};

struct weft_rx {
	SLIST_HEAD(, recv) free;
	TAILQ_HEAD(, slot) unclaimed; /* by an eager message, oldest first */
	struct slot *claimed;         /* by the one that is arriving */
	uint32_t credits_made;
	uint32_t told, head; /* the credits between have yet to be sent */
	unsigned prompt;     /* how many more posts send theirs at once */
	size_t small_bytes;  /* of the sender's ring, which the next credits will free */
	bool due;            /* send credits and acknowledgements now */
	uint32_t early_tail, early_head;
	struct weft_ctrl_msg plain; /* the credit that goes at once */
	struct recv recvs[WEFT_MAX_RECVS];
	struct weft_ctrl_msg credits[CREDIT_RING];
	struct early early[WEFT_EAGER_RING_MESSAGES];
	char window[WEFT_EAGER_RING_BYTES];
};

static inline bool is_open(const struct slot *slot)
{
	return atomic_load_explicit(&slot->open, memory_order_acquire) != 0;
}

static inline struct slot *slot_at(struct weft_rx *rx, unsigned index)
{
	return &rx->recvs[index / WEFT_MAX_GROUP].slots[index % WEFT_MAX_GROUP];
}

static inline struct weft_ctrl_msg *next_credit(struct weft_rx *rx)
{
	return &rx->credits[rx->head++ % CREDIT_RING];
}

/* grant.c: on an RDMA connection, add to a slot's credit what the lead's lanes need to reach it. */
void weft_grant_keys(struct weft_conn *conn, const struct slot *slot, struct weft_ctrl_msg *note);

/* stage.c: a piece for a slot in GPU memory goes to the path's buffer first, and then there. */
int weft_stage_place(struct weft_path *path, const struct slot *slot, uint32_t len,
		     struct weft_frag_dest *spot);
int weft_stage_land(const struct slot *slot, size_t offset, const char *bytes, uint32_t len);

#endif
