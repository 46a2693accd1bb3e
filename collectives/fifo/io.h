/*
 * Writing and reading the messages of a FIFO on host memory. None of these functions waits. A write
 * or a read returns NULL for "not yet", or after failing the communicator, and can be repeated
 * until weft_fifo_signal() has been called for its message.
 */
#ifndef WEFT_COLLECTIVES_FIFO_IO_H
#define WEFT_COLLECTIVES_FIFO_IO_H

#include "collectives/fifo/fifo.h"

/*
 * Returns where the caller is to put the next message. Unless zcopy_addr is NULL, the message will
 * also be there and stay unchanged. The result is zcopy_addr if the FIFO sends it from there.
 */
static inline char *weft_fifo_write(struct weft_fifo *fifo, const struct weft_fifo_msg *msg,
				    char *zcopy_addr)
{
	struct weft_fifo_ring *ring = &fifo->ring;
	struct weft_slot_hdr *slot;

	if (!fifo->connected)
		return NULL;
	if (fifo->kind == WEFT_FIFO_NET)
		return weft_fifo_net_write(fifo, msg, zcopy_addr);
	if (ring->used == fifo->shm.write_limit)
		fifo->shm.write_limit =
			atomic_load_explicit(&ring->memory->taken, memory_order_acquire) +
			WEFT_FIFO_SLOTS;
	if (ring->used == fifo->shm.write_limit)
		return NULL;
	slot = weft_ring_slot(ring, ring->used);
	slot->len = (uint32_t)msg->len;
	slot->call_hash = msg->call_hash;
	if (msg->len < WEFT_ZCOPY_MIN_SHM)
		return weft_slot_data(slot, msg->len);
	return weft_fifo_shm_write_long(fifo, slot, zcopy_addr);
}

/* Returns where the next message is. */
static inline char *weft_fifo_read(struct weft_fifo *fifo, const struct weft_fifo_msg *msg)
{
	struct weft_fifo_ring *ring = &fifo->ring;
	struct weft_slot_hdr *slot;

	if (!fifo->connected)
		return NULL;
	if (fifo->kind == WEFT_FIFO_NET)
		return weft_fifo_net_read(fifo, msg);
	slot = weft_ring_slot(ring, ring->used);
	if (atomic_load_explicit(&slot->sequence, memory_order_acquire) != ring->used + 1)
		return NULL;
	if (weft_unlikely(!weft_slot_matches(slot, msg))) {
		weft_fifo_fail_mismatch(fifo, slot, msg);
		return NULL;
	}
	if (msg->len >= WEFT_ZCOPY_MIN_SHM)
		return weft_fifo_shm_read_long(fifo, slot, msg->len);
	ring->reads_peer_buffer = false;
	return weft_slot_data(slot, msg->len);
}

/* The caller has written the message, or is done reading it. */
static inline void weft_fifo_signal(struct weft_fifo *fifo)
{
	struct weft_fifo_ring *ring = &fifo->ring;
	struct weft_slot_hdr *slot;

	if (fifo->kind == WEFT_FIFO_NET) {
		weft_fifo_net_signal(fifo);
		return;
	}
	slot = weft_ring_slot(ring, ring->used);
	ring->used++;
	if (fifo->is_writer)
		atomic_store_explicit(&slot->sequence, ring->used, memory_order_release);
	else if (!(ring->used & fifo->shm.release_mask) || slot->len >= WEFT_ZCOPY_MIN_SHM)
		atomic_store_explicit(&ring->memory->taken, ring->used, memory_order_release);
}

#endif
