/*
 * A FIFO carries messages one way between two ranks, through a ring of slots. In shared memory both
 * ends use one ring. Over a network each has its own, and the plugin copies between them.
 * It is made on first use: the reader makes its end and posts the writer an offer.
 *
 * A long message need not be in its slot. The writer may lend it from the caller's buffer, and over
 * a network the reader may have it land in one. The slot then only says where it is.
 */
#ifndef WEFT_COLLECTIVES_FIFO_H
#define WEFT_COLLECTIVES_FIFO_H

#include "collectives/comm.h"
#include "collectives/fifo/heap.h"

#define WEFT_LINE 64

/* A short message shares its cache line, and so crosses with the news that it is there. */
struct weft_slot {
	_Atomic uint32_t number; /* in shared memory: how many messages, this one included */
	uint32_t len;
	uint64_t stamp; /* of the call that it belongs to */
	union {
		char bytes[WEFT_LINE - 16];
		struct weft_file_place
			lent; /* a long one in shared memory; fd is -1 if it is not */
	};
};

struct weft_shm_ring {
	_Atomic uint32_t taken;
	_Alignas(2 * WEFT_LINE) uint64_t secret;
	_Atomic bool withdrawn; /* the writer has failed, and taken back what it lent */
	_Alignas(2 * WEFT_LINE) char slots[];
};

struct weft_message {
	size_t len;
	uint64_t stamp;
	uint64_t run; /* tells this end's runs apart, as stamps need not */
	int order;    /* for a switch */
};

/* What is asked of the network for one message. */
struct weft_transfer {
	void *data, *registration, *request;
	size_t len;
	int tag;
	unsigned slot_bit; /* of the one that it holds, if any */
};

struct weft_fifo {
	struct weft_shm_ring *ring; /* on the CPU, once it is connected */
	size_t stride;
	uint32_t used;  /* messages that this end has written or taken */
	uint32_t limit; /* it may go on up to this without looking again */
	uint32_t owed;  /* a call cannot end before so many are finished */
	uint32_t finished;
	bool outward, shared;
	bool switched;  /* its other end is CollNet's switch, and no message has a head */
	uint8_t batch;  /* a reader in shared memory gives back short messages when these bits are 0
			 */
	bool listed;    /* as busy */
	bool borrowing; /* the message being read is in the writer's buffer */
	bool in_place;  /* the message is in either end's */
	int peer, channel;
	struct weft_comm *comm;
	void *last_task; /* of the group that is running, so that the next can queue behind it */
	struct weft_plan *plan; /* of a send or a receive */
	TAILQ_ENTRY(weft_fifo) link;
	LIST_ENTRY(weft_fifo) all_link;

	const struct weft_carrier *carrier;
	union weft_offer *offer; /* while it connects */
	struct weft_link *gpu;
	bool connected;
	int round;
	void *memory;
	size_t memory_bytes;
	/* Over a network. */
	struct weft_network *network;
	void *listening, *connection, *registration;
	struct weft_pinning *pinnings;
	struct weft_transfer transfers[WEFT_FIFO_SLOTS];
	uint32_t prepared, posted; /* transfers */
	uint32_t expected;         /* of the prepared, those that a reader has asked for */
	uint64_t streaming;        /* the run whose long message was the latest, or 0 */
};

union weft_offer {
	struct {
		int64_t fd;
		uint64_t offset, secret;
	} file;
	char handles[4][128]; /* a plugin's, or a GPU runtime's */
	char *address;
};

/* How a kind of FIFO is made. Functions return 0 or a negative errno. */
struct weft_carrier {
	const char *name; /* NULL for the network's */
	int (*offer)(struct weft_fifo *fifo, union weft_offer *offer);
	/* The next two may be NULL. */
	int (*take)(struct weft_fifo *fifo, const union weft_offer *offer);
	/* At both ends. After -EAGAIN, call again. */
	int (*connect)(struct weft_fifo *fifo);
	/* Afterwards no buffer is touched. */
	void (*close)(struct weft_fifo *fifo);
};

extern const struct weft_carrier weft_shared_carrier, weft_network_carrier;

/* But for the shortest, messages start on a line of their own, as callers' buffers do. */
static inline char *weft_slot_bytes(struct weft_slot *slot, size_t len)
{
	return (char *)slot + (len <= WEFT_KIB ? offsetof(struct weft_slot, bytes) : WEFT_LINE);
}

static inline struct weft_slot *weft_fifo_slot(const struct weft_fifo *fifo, uint32_t number)
{
	return (struct weft_slot *)(fifo->ring->slots + number % WEFT_FIFO_SLOTS * fifo->stride);
}

/*
 * network.c and shared.c. Failures go to the communicator. Each has a write, which returns where
 * the next message is to be put, or `home` if it will take it from there; and a read, which returns
 * where the next one is. Both return NULL for "not yet", and can be repeated until the signal.
 */
/* The NIC of a FIFO, or on a GPU of one of its rings; and that as a network. */
const struct weft_rank_nic *weft_network_nic(const struct weft_fifo *fifo, int ring);
struct weft_network *weft_network_of(const struct weft_fifo *fifo, int ring);
/* Connect or accept by that ring's handle in the offer. After -EAGAIN, call again. */
int weft_network_join(struct weft_fifo *fifo, int ring, void **listening, void **connection,
		      uint64_t *unpack);
/* Fails the communicator unless err is 0. */
bool weft_network_went_well(struct weft_fifo *fifo, int err);
/* A reader tells of each message, in order, and may offer it a home. False for "not yet". */
bool weft_network_expect(struct weft_fifo *fifo, const struct weft_message *message, char *home);
char *weft_network_write(struct weft_fifo *fifo, const struct weft_message *message, char *home);
char *weft_network_read(struct weft_fifo *fifo, const struct weft_message *message);
void weft_network_signal(struct weft_fifo *fifo);
/* Post what can be posted, and count what a writer has finished. */
void weft_network_progress(struct weft_fifo *fifo);

char *weft_shared_lend(struct weft_fifo *fifo, struct weft_slot *slot, char *home);
char *weft_shared_borrow(struct weft_fifo *fifo, const struct weft_slot *slot, size_t len);
/*
 * The slot for a turn's next bulletin, a home that every FIFO of an all-pairs plan can lend. It is
 * free once they all have room, and is the next until it is counted as used. NULL after a failure.
 */
char *weft_shared_bulletin(struct weft_comm *comm, unsigned turn);
/* Take back what was lent, before the caller may change it. */
void weft_shared_withdraw(struct weft_fifo *fifo);
/* After reading what was borrowed: whether it was still lent. */
bool weft_shared_was_valid(struct weft_fifo *fifo);
void weft_shared_close(struct weft_comm *comm);

/* fifo.c */
/* The FIFO, which starts to connect if it is new; NULL if the communicator has failed over it. */
struct weft_fifo *weft_fifo_get(struct weft_comm *comm, int channel, int peer, bool outward);
/* The same for all of a plan's, whose first lane is that channel. */
void weft_fifos_get(struct weft_comm *comm, const struct weft_plan *plan, int channel);
void weft_fifo_list(struct weft_fifo *fifo);
/* Ask after its peer, which is being waited for. Takes NULL too. */
void weft_fifo_ask_after(const struct weft_fifo *fifo, const struct weft_wait *wait);
/* The slot has another message than this one. Fails the communicator, and returns NULL. */
WEFT_COLD char *weft_fifo_mismatch(struct weft_fifo *fifo, const struct weft_slot *slot,
				   const struct weft_message *message);
/* Of the busy ones, the next to be connected, or else any; NULL if there is none. */
struct weft_fifo *weft_fifos_first(const struct weft_comm *comm);
/* Advance the busy ones, of which there must be some. Returns whether any got further. */
bool weft_fifos_progress(struct weft_comm *comm);
/* After a failure: have nothing touch the caller's buffers again. */
void weft_fifos_withdraw(struct weft_comm *comm);
void weft_fifos_close(struct weft_comm *comm);

static inline char *weft_fifo_write(struct weft_fifo *fifo, const struct weft_message *message,
				    char *home)
{
	struct weft_slot *slot;

	if (!fifo->ring || !fifo->shared)
		return fifo->ring ? weft_network_write(fifo, message, home) : NULL;
	if (fifo->used == fifo->limit)
		fifo->limit = atomic_load_explicit(&fifo->ring->taken, memory_order_acquire) +
			      WEFT_FIFO_SLOTS;
	if (fifo->used == fifo->limit)
		return NULL;
	slot = weft_fifo_slot(fifo, fifo->used);
	slot->len = (uint32_t)message->len;
	slot->stamp = message->stamp;
	return message->len < WEFT_ZCOPY_MIN_SHM ? weft_slot_bytes(slot, message->len)
						 : weft_shared_lend(fifo, slot, home);
}

static inline char *weft_fifo_read(struct weft_fifo *fifo, const struct weft_message *message)
{
	struct weft_slot *slot;

	if (!fifo->ring || !fifo->shared)
		return fifo->ring ? weft_network_read(fifo, message) : NULL;
	slot = weft_fifo_slot(fifo, fifo->used);
	if (atomic_load_explicit(&slot->number, memory_order_acquire) != fifo->used + 1)
		return NULL;
	if (weft_unlikely(slot->stamp != message->stamp || slot->len != message->len))
		return weft_fifo_mismatch(fifo, slot, message);
	fifo->borrowing = message->len >= WEFT_ZCOPY_MIN_SHM && slot->lent.fd >= 0;
	return fifo->borrowing ? weft_shared_borrow(fifo, slot, message->len)
			       : weft_slot_bytes(slot, message->len);
}

/* The message has been written, or read. */
static inline void weft_fifo_signal(struct weft_fifo *fifo)
{
	struct weft_slot *slot = weft_fifo_slot(fifo, fifo->used);

	if (!fifo->shared) {
		weft_network_signal(fifo);
	} else if (fifo->outward) {
		atomic_store_explicit(&slot->number, ++fifo->used, memory_order_release);
	} else {
		if (!(++fifo->used & fifo->batch) || slot->len >= WEFT_ZCOPY_MIN_SHM)
			atomic_store_explicit(&fifo->ring->taken, fifo->used, memory_order_release);
	}
}

#endif
