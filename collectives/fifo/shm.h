/*
 * FIFOs in shared memory. A rank keeps all the rings that it reads in one anonymous file, which the
 * writers open through /proc. The file has no name to leave behind, and takes nothing from
 * /dev/shm. A zcopy message is in the writer's heap (fifo/heap.h), which the reader opens in the
 * same way.
 */
#ifndef WEFT_COLLECTIVES_FIFO_SHM_H
#define WEFT_COLLECTIVES_FIFO_SHM_H

#include "collectives/fifo/channel.h"
#include "collectives/fifo/ring.h"

struct weft_comm;
struct weft_fifo;
union weft_fifo_offer;

/* What only a WEFT_FIFO_SHM has. */
struct weft_fifo_shm {
	uint32_t write_limit; /* A writer may go up to this count without reading `taken` again. */
	/* A reader reports short messages as taken only when these bits of its count are 0. */
	uint32_t release_mask;
	/* The ring's swap buffer begins with the writer. This says that it has since left or come.
	 */
	bool swap_has_moved;
};

/*
 * A message for all other ranks of a host is copied once, to a broadcast slot in the heap, and then
 * sent to each of them by zcopy. These slots form a ring.
 */
struct weft_bcast_slots {
	char *memory;
	uint32_t used;
};

/* What a communicator's FIFOs in shared memory have in common. */
struct weft_shm_table {
	/*
	 * The files of the rings that this rank reads. Only a limit on file size makes it several.
	 */
	int *fds;
	size_t fd_count;
	size_t file_bytes;                 /* of the last */
	struct weft_peer_heap *peer_heaps; /* by rank: its heap, as far as it is mapped here */
	struct weft_bcast_slots bcast[WEFT_CHAN_SETS];
};

extern const struct weft_fifo_ops weft_fifo_shm_ops;

struct weft_peer;
/* Open a descriptor of another rank's process. Returns as open() does. */
int weft_shm_open_peer_file(const struct weft_peer *peer, int64_t fd, int flags);

void weft_shm_table_close(struct weft_shm_table *table, int ranks);

/*
 * Reserve and map a segment of the reader's file, so that touching it cannot fail, and describe it
 * in the offer. The segment begins as a struct weft_ring_memory does. The caller unmaps it.
 */
int weft_shm_segment_create(struct weft_fifo *fifo, size_t bytes, union weft_fifo_offer *offer,
			    void **memory);
/* Map that segment at the writer. */
int weft_shm_segment_attach(struct weft_fifo *fifo, size_t bytes,
			    const union weft_fifo_offer *offer, void **memory);

/* The long-message halves of weft_fifo_write() and weft_fifo_read(). */
char *weft_fifo_shm_write_long(struct weft_fifo *fifo, struct weft_slot_hdr *slot,
			       char *zcopy_addr);
char *weft_fifo_shm_read_long(struct weft_fifo *fifo, struct weft_slot_hdr *slot, size_t len);

/*
 * A core that writes a slot must first fetch its lines back from the core that read them. So a ring
 * also has a swap buffer, which changes hands: a rank that reads a long message from one keeps it,
 * and writes its next message for that peer there, into lines that it has cached.
 *
 * Call these once for each long message, when nothing can keep it from being signalled. A reader
 * keeps the buffer, if the message is in one. A writer that copies its message gets where to put it
 * instead. That may be where a message lies that it has yet to read, if it has kept that one.
 */
void weft_fifo_shm_keep_swap(struct weft_fifo *fifo);
char *weft_fifo_shm_give_swap(struct weft_fifo *fifo);

/*
 * Call this after reading a message from the writer's buffer. If the writer has revoked the buffer
 * meanwhile, the bytes may be wrong: this then fails the communicator, and returns false.
 */
bool weft_fifo_shm_check_zcopy(struct weft_fifo *fifo);

/*
 * The next broadcast slot of a channel set. It is free once every FIFO of the all-pairs plan has a
 * free slot. After NULL the communicator has failed.
 */
char *weft_shm_next_bcast_slot(struct weft_comm *comm, unsigned chan_set);

static inline void weft_shm_take_bcast_slot(struct weft_shm_table *table, unsigned chan_set)
{
	table->bcast[chan_set].used++;
}

#endif
