/* Making FIFOs in shared memory, and their zcopy messages. fifo/io.h has the short messages. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/descriptors.h"
#include "base/hash.h"
#include "base/socket.h"
#include "collectives/comm/error.h"
#include "collectives/fifo/fifo.h"

struct weft_peer_heap {
	char *memory;
	size_t bytes;
};

/* Returns 0 or a positive errno. */
static int map_segment(int fd, uint64_t offset, size_t bytes, void **memory)
{
	void *mapped = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)offset);

	if (mapped == MAP_FAILED)
		return -weft_negated(errno);
	*memory = mapped;
	return 0;
}

/* Make sure that the table's last file can grow by so much. Returns 0 or a positive errno. */
static int make_space(struct weft_shm_table *table, size_t bytes)
{
	uint64_t limit = weft_file_size_limit();
	int *fds;

	if (table->fd_count && table->file_bytes + bytes <= limit)
		return 0;
	if (bytes > limit)
		return EFBIG;
	fds = reallocarray(table->fds, table->fd_count + 1, sizeof(*fds));
	if (!fds)
		return ENOMEM;
	table->fds = fds;
	fds[table->fd_count] = memfd_create("weft", MFD_CLOEXEC);
	if (fds[table->fd_count] < 0)
		return -weft_negated(errno);
	table->fd_count++;
	table->file_bytes = 0;
	return 0;
}

int weft_shm_segment_create(struct weft_fifo *fifo, size_t bytes, union weft_fifo_offer *offer,
			    void **memory)
{
	struct weft_comm *comm = fifo->comm;
	struct weft_shm_table *table = &comm->fifos->shm;
	const struct weft_mailbox_name *name = &comm->oob.mailbox.name;
	int err = make_space(table, bytes), fd = err ? -1 : table->fds[table->fd_count - 1];
	size_t offset = table->file_bytes;

	if (!err && fallocate(fd, 0, (off_t)offset, (off_t)bytes))
		err = -weft_negated(errno);
	if (!err)
		err = map_segment(fd, offset, bytes, memory);
	if (err)
		return weft_comm_fail(comm, -err,
				      "cannot reserve %zu KiB of shared memory for rank %d: %s%s. "
				      "NCCL_SHM_DISABLE=1 does without",
				      bytes / WEFT_KIB, fifo->peer, strerror(err),
				      weft_socket_hint(err));
	table->file_bytes += bytes;
	offer->shm.fd = fd;
	offer->shm.offset = offset;
	offer->shm.secret = weft_hash(offset, name, sizeof(*name));
	((struct weft_ring_memory *)*memory)->secret = offer->shm.secret;
	return 0;
}

int weft_shm_open_peer_file(const struct weft_peer *peer, int64_t fd, int flags)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/fd/%d", peer->pid, (int)fd);
	return open(path, flags | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
}

static int fail_peer_gone(const struct weft_fifo *fifo)
{
	weft_comm_trace_blame(fifo->comm, fifo->peer);
	return weft_comm_fail(fifo->comm, -ENOTCONN,
			      "rank %d has exited or aborted; look at its log first", fifo->peer);
}

/* err is the positive errno with which the peer's file could not be opened or mapped. */
static int fail_to_share(const struct weft_fifo *fifo, int err)
{
	if (err == ENOENT || err == ENXIO || err == ESRCH)
		return fail_peer_gone(fifo);
	return weft_comm_fail(fifo->comm, -EIO,
			      "cannot share memory with rank %d through /proc/%d/fd: %s%s. "
			      "NCCL_SHM_DISABLE=1 does without",
			      fifo->peer, fifo->comm->peers[fifo->peer].pid, strerror(err),
			      weft_socket_hint(err));
}

/* The reader may have gone since its offer, and its descriptor may be another file by now. */
static bool is_offered_file(int fd, size_t bytes, const union weft_fifo_offer *offer)
{
	off_t secret_offset =
		(off_t)(offer->shm.offset + offsetof(struct weft_ring_memory, secret));
	struct stat file;
	uint64_t secret;

	return !fstat(fd, &file) && (uint64_t)file.st_size >= offer->shm.offset + bytes &&
	       pread(fd, &secret, sizeof(secret), secret_offset) == sizeof(secret) &&
	       secret == offer->shm.secret;
}

int weft_shm_segment_attach(struct weft_fifo *fifo, size_t bytes,
			    const union weft_fifo_offer *offer, void **memory)
{
	int fd = weft_shm_open_peer_file(&fifo->comm->peers[fifo->peer], offer->shm.fd, O_RDWR),
	    err = ENOENT;

	if (fd < 0)
		return fail_to_share(fifo, errno);
	if (is_offered_file(fd, bytes, offer))
		err = map_segment(fd, offer->shm.offset, bytes, memory);
	close(fd);
	return err ? fail_to_share(fifo, err) : 0;
}

/*
 * A writer that is ahead polls `taken`, so the reader updates that only at every fourth short
 * message. MSCCL schedules count on all the slots, and get every update.
 */
static int make_offer(struct weft_fifo *fifo, union weft_fifo_offer *offer)
{
	if (weft_channel_traffic(fifo->channel) != WEFT_TRAFFIC_MSCCL)
		fifo->shm.release_mask = WEFT_FIFO_SLOTS - WEFT_FIFO_DEPTH - 1;
	weft_fifo_size_ring(fifo);
	return weft_shm_segment_create(fifo, fifo->ring.memory_bytes, offer,
				       (void **)&fifo->ring.memory);
}

static int accept_offer(struct weft_fifo *fifo, const union weft_fifo_offer *offer)
{
	weft_fifo_size_ring(fifo);
	return weft_shm_segment_attach(fifo, fifo->ring.memory_bytes, offer,
				       (void **)&fifo->ring.memory);
}

/* The FIFO that goes the other way on the same channel, or NULL. */
static struct weft_fifo *opposite_of(const struct weft_fifo *fifo)
{
	return weft_fifo_at(fifo->comm->fifos, fifo->channel, fifo->peer, !fifo->is_writer);
}

/* Where a long message is that is not in the heap. */
static char *copied_message(const struct weft_fifo *fifo, struct weft_slot_hdr *slot)
{
	const struct weft_fifo_ring *ring = &fifo->ring;

	if (slot->place == WEFT_MSG_IN_SLOT)
		return weft_slot_data(slot, slot->len);
	if (slot->place == WEFT_MSG_IN_OPPOSITE_SWAP)
		ring = &opposite_of(fifo)->ring;
	return ring->memory->slots + WEFT_FIFO_SLOTS * ring->stride;
}

void weft_fifo_shm_keep_swap(struct weft_fifo *fifo)
{
	enum weft_message_place place = weft_ring_slot(&fifo->ring, fifo->ring.used)->place;

	if (place == WEFT_MSG_IN_SWAP)
		fifo->shm.swap_has_moved = true;
	else if (place == WEFT_MSG_IN_OPPOSITE_SWAP)
		opposite_of(fifo)->shm.swap_has_moved = false;
}

char *weft_fifo_shm_give_swap(struct weft_fifo *fifo)
{
	struct weft_slot_hdr *slot = weft_ring_slot(&fifo->ring, fifo->ring.used);
	struct weft_fifo *reader = opposite_of(fifo);

	if (reader && reader->shm.swap_has_moved) {
		reader->shm.swap_has_moved = false;
		slot->place = WEFT_MSG_IN_OPPOSITE_SWAP;
	} else if (!fifo->shm.swap_has_moved) {
		fifo->shm.swap_has_moved = true;
		slot->place = WEFT_MSG_IN_SWAP;
	}
	return copied_message(fifo, slot);
}

char *weft_fifo_shm_write_long(struct weft_fifo *fifo, struct weft_slot_hdr *slot, char *zcopy_addr)
{
	if (!zcopy_addr || !weft_heap_find(zcopy_addr, slot->len, &slot->zcopy)) {
		slot->place = WEFT_MSG_IN_SLOT;
		return weft_slot_data(slot, slot->len);
	}
	slot->place = WEFT_MSG_IN_HEAP;
	fifo->ring.owed = fifo->ring.used + 1;
	weft_fifo_mark_busy(fifo);
	return zcopy_addr;
}

char *weft_shm_next_bcast_slot(struct weft_comm *comm, unsigned chan_set)
{
	struct weft_bcast_slots *slots = &comm->fifos->shm.bcast[chan_set];
	size_t bytes = weft_channel_slot_bytes(comm, weft_first_channel(0, WEFT_TRAFFIC_ALL_PAIRS));

	if (!slots->memory &&
	    weft_heap_allocate(WEFT_FIFO_SLOTS * bytes, true, (void **)&slots->memory)) {
		weft_comm_fail(comm, -ENOMEM,
			       "cannot reserve shared memory: %s. NCCL_SHM_DISABLE=1 does without",
			       weft_thread_cause(-ENOMEM));
		return NULL;
	}
	return slots->memory + slots->used % WEFT_FIFO_SLOTS * bytes;
}

/* Map all of a peer's heap, which must hold the place. Returns 0 or a positive errno. */
static int map_heap_file(struct weft_peer_heap *heap, int fd, const struct weft_heap_place *place,
			 size_t len)
{
	struct stat file;
	void *memory;

	if (fstat(fd, &file) || file.st_ino != place->inode ||
	    (uint64_t)file.st_size < place->offset + len)
		return ENOENT;
	memory = mmap(NULL, (size_t)file.st_size, PROT_READ, MAP_SHARED, fd, 0);
	if (memory == MAP_FAILED)
		return ENOMEM;
	if (heap->memory)
		munmap(heap->memory, heap->bytes);
	*heap = (struct weft_peer_heap){ memory, (size_t)file.st_size };
	return 0;
}

/* Map the peer's heap for the first time, or again since it has grown. */
WEFT_COLD static bool map_peer_heap(struct weft_fifo *fifo, const struct weft_heap_place *place,
				    size_t len)
{
	struct weft_shm_table *table = &fifo->comm->fifos->shm;
	int fd = weft_shm_open_peer_file(&fifo->comm->peers[fifo->peer], place->fd, O_RDONLY),
	    err = ENOMEM;

	if (fd < 0) {
		fail_to_share(fifo, errno);
		return false;
	}
	if (!table->peer_heaps)
		table->peer_heaps =
			calloc((size_t)fifo->comm->graph.ranks, sizeof(*table->peer_heaps));
	if (table->peer_heaps)
		err = map_heap_file(&table->peer_heaps[fifo->peer], fd, place, len);
	close(fd);
	if (err)
		fail_to_share(fifo, err);
	return !err;
}

static char *read_zcopy(struct weft_fifo *fifo, const struct weft_slot_hdr *slot, size_t len)
{
	struct weft_shm_table *table = &fifo->comm->fifos->shm;
	struct weft_heap_place place = slot->zcopy;
	bool mapped =
		table->peer_heaps && table->peer_heaps[fifo->peer].bytes >= place.offset + len;

	if (weft_unlikely(!mapped) && !map_peer_heap(fifo, &place, len))
		return NULL;
	return table->peer_heaps[fifo->peer].memory + place.offset;
}

char *weft_fifo_shm_read_long(struct weft_fifo *fifo, struct weft_slot_hdr *slot, size_t len)
{
	fifo->ring.reads_peer_buffer = slot->place == WEFT_MSG_IN_HEAP;
	if (fifo->ring.reads_peer_buffer)
		return read_zcopy(fifo, slot, len);
	return copied_message(fifo, slot);
}

/*
 * As with a sequence lock, the writer sets zcopy_revoked before its buffer can change, and the
 * reader tests it after reading the buffer. Both need a memory fence: on Arm an atomic store does
 * not hold back the plain stores that follow it. ThreadSanitizer does not support memory fences.
 */
static inline void memory_fence(memory_order order)
{
	(void)order;
#ifndef __SANITIZE_THREAD__
	atomic_thread_fence(order);
#endif
}

static void revoke_zcopy(struct weft_fifo *fifo)
{
	if (!fifo->is_writer)
		return;
	atomic_store(&fifo->ring.memory->zcopy_revoked, true);
	memory_fence(memory_order_release);
}

bool weft_fifo_shm_check_zcopy(struct weft_fifo *fifo)
{
	memory_fence(memory_order_acquire);
	if (!atomic_load(&fifo->ring.memory->zcopy_revoked))
		return true;
	fail_peer_gone(fifo);
	return false;
}

static const char *transport_name(const struct weft_fifo *fifo)
{
	(void)fifo;
	return "SHM";
}

static void close_fifo(struct weft_fifo *fifo)
{
	if (fifo->ring.memory)
		munmap(fifo->ring.memory, fifo->ring.memory_bytes);
}

const struct weft_fifo_ops weft_fifo_shm_ops = {
	.kind = WEFT_FIFO_SHM,
	.transport_name = transport_name,
	.make_offer = make_offer,
	.accept_offer = accept_offer,
	.revoke_zcopy = revoke_zcopy,
	.close = close_fifo,
};

void weft_shm_table_close(struct weft_shm_table *table, int ranks)
{
	for (int rank = 0; table->peer_heaps && rank < ranks; rank++)
		if (table->peer_heaps[rank].memory)
			munmap(table->peer_heaps[rank].memory, table->peer_heaps[rank].bytes);
	free(table->peer_heaps);
	for (int chan_set = 0; chan_set < WEFT_CHAN_SETS; chan_set++)
		weft_heap_free(table->bcast[chan_set].memory);
	for (size_t i = 0; i < table->fd_count; i++)
		close(table->fds[i]);
	free(table->fds);
}
