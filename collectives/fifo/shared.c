/*
 * Rings in shared memory. A rank keeps all that it reads in one anonymous file, which the writers
 * open through /proc. It has no name to leave behind and takes nothing from /dev/shm, and each ring
 * is reserved when it is made, so that touching it cannot fail. What a writer lends is in its heap,
 * which the reader opens in the same way.
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/socket.h"
#include "collectives/fifo/fifo.h"

struct weft_view_of_peer {
	char *memory;
	size_t bytes;
};

static bool map(struct weft_fifo *fifo, int fd, uint64_t offset)
{
	void *memory = mmap(NULL, fifo->memory_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd,
			    (off_t)offset);

	fifo->memory = memory == MAP_FAILED ? NULL : memory;
	return fifo->memory;
}

static int offer_file(struct weft_fifo *fifo, union weft_offer *offer)
{
	struct weft_comm *comm = fifo->comm;

	if (comm->memory_fd < 0)
		comm->memory_fd = memfd_create("weft", MFD_CLOEXEC);
	offer->file = (__typeof__(offer->file)){
		comm->memory_fd,
		comm->memory_bytes,
		weft_hash(comm->memory_bytes, &comm->box.name, sizeof(comm->box.name)),
	};
	if (comm->memory_fd < 0 ||
	    fallocate(comm->memory_fd, 0, (off_t)offer->file.offset, (off_t)fifo->memory_bytes) ||
	    !map(fifo, comm->memory_fd, offer->file.offset))
		return weft_comm_fail(comm, weft_negated(errno),
				      "cannot reserve %zu KiB of shared memory for rank %d: %s%s. "
				      "NCCL_SHM_DISABLE=1 does without",
				      fifo->memory_bytes / WEFT_KIB, fifo->peer, strerror(errno),
				      weft_socket_hint(errno));
	comm->memory_bytes += fifo->memory_bytes;
	((struct weft_shm_ring *)fifo->memory)->secret = offer->file.secret;
	return 0;
}

static int open_peers(const struct weft_fifo *fifo, int64_t fd, int flags)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/fd/%d", fifo->comm->peers[fifo->peer].pid, (int)fd);
	return open(path, flags | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
}

static int cannot_share(const struct weft_fifo *fifo, int err)
{
	if (err == ENOENT || err == ENXIO || err == ESRCH) {
		weft_comm_blame(fifo->comm, fifo->peer);
		return weft_comm_fail(fifo->comm, -ENOTCONN,
				      "rank %d has exited or aborted; look at its log first",
				      fifo->peer);
	}
	return weft_comm_fail(fifo->comm, -EIO,
			      "cannot share memory with rank %d through /proc/%d/fd: %s%s. "
			      "NCCL_SHM_DISABLE=1 does without",
			      fifo->peer, fifo->comm->peers[fifo->peer].pid, strerror(err),
			      weft_socket_hint(err));
}

/* The reader may have gone, and its descriptor be another file by now. */
static int take_file(struct weft_fifo *fifo, const union weft_offer *offer)
{
	struct stat file;
	uint64_t secret = ~offer->file.secret;
	int fd = open_peers(fifo, offer->file.fd, O_RDWR), err = 0;

	if (fd >= 0 &&
	    (fstat(fd, &file) || (uint64_t)file.st_size < offer->file.offset + fifo->memory_bytes ||
	     pread(fd, &secret, sizeof(secret),
		   (off_t)(offer->file.offset + offsetof(struct weft_shm_ring, secret))) < 0 ||
	     secret != offer->file.secret))
		err = ENOENT;
	else if (fd < 0 || !map(fifo, fd, offer->file.offset))
		err = errno;
	if (fd >= 0)
		close(fd);
	return err ? cannot_share(fifo, err) : 0;
}

const struct weft_carrier weft_shared_carrier = { "SHM", offer_file, take_file, NULL, NULL };

char *weft_shared_lend(struct weft_fifo *fifo, struct weft_slot *slot, char *home)
{
	if (!home || !weft_heap_find(home, slot->len, &slot->lent)) {
		slot->lent.fd = -1;
		return weft_slot_bytes(slot, slot->len);
	}
	fifo->owed = fifo->used + 1;
	weft_fifo_list(fifo);
	return home;
}

char *weft_shared_bulletin(struct weft_comm *comm, unsigned turn)
{
	struct weft_bulletins *bulletins = &comm->bulletins[turn];
	size_t bytes = comm->slot_bytes[WEFT_TRAFFIC_ALL_PAIRS];

	if (!bulletins->slots &&
	    weft_heap_allocate(WEFT_FIFO_SLOTS * bytes, (void **)&bulletins->slots)) {
		weft_comm_fail(comm, -ENOMEM,
			       "cannot reserve shared memory. NCCL_SHM_DISABLE=1 does without");
		return NULL;
	}
	return bulletins->slots + bulletins->used % WEFT_FIFO_SLOTS * bytes;
}

WEFT_COLD static int widen_view(struct weft_fifo *fifo, const struct weft_file_place *place,
				size_t len)
{
	struct weft_comm *comm = fifo->comm;
	int fd = open_peers(fifo, place->fd, O_RDONLY), err = 0;
	struct stat file = { 0 };
	void *memory = NULL;

	if (fd < 0)
		return cannot_share(fifo, errno);
	if (!comm->views)
		comm->views = calloc((size_t)comm->graph.ranks, sizeof(*comm->views));
	if (fstat(fd, &file) || file.st_ino != place->inode ||
	    (uint64_t)file.st_size < place->offset + len)
		err = ENOENT;
	else if (!comm->views || (memory = mmap(NULL, (size_t)file.st_size, PROT_READ, MAP_SHARED,
						fd, 0)) == MAP_FAILED)
		err = ENOMEM;
	close(fd);
	if (err)
		return cannot_share(fifo, err);
	if (comm->views[fifo->peer].memory)
		munmap(comm->views[fifo->peer].memory, comm->views[fifo->peer].bytes);
	comm->views[fifo->peer] = (struct weft_view_of_peer){ memory, (size_t)file.st_size };
	return 0;
}

char *weft_shared_borrow(struct weft_fifo *fifo, const struct weft_slot *slot, size_t len)
{
	struct weft_comm *comm = fifo->comm;
	struct weft_file_place place = slot->lent;

	if (weft_unlikely(!comm->views || comm->views[fifo->peer].bytes < place.offset + len) &&
	    widen_view(fifo, &place, len))
		return NULL;
	return comm->views[fifo->peer].memory + place.offset;
}

/*
 * As with a sequence lock, the flag is raised before the buffer changes, and read after it. On Arm
 * an atomic store alone does not hold back the plain stores that follow it.
 */
static inline void fence(memory_order order)
{
	(void)order;
#ifndef __SANITIZE_THREAD__ /* which has no fences */
	atomic_thread_fence(order);
#endif
}

void weft_shared_withdraw(struct weft_fifo *fifo)
{
	atomic_store(&fifo->ring->withdrawn, true);
	fence(memory_order_release);
}

bool weft_shared_was_valid(struct weft_fifo *fifo)
{
	fence(memory_order_acquire);
	return !atomic_load(&fifo->ring->withdrawn) || !cannot_share(fifo, ESRCH);
}

void weft_shared_close(struct weft_comm *comm)
{
	for (int rank = 0; comm->views && rank < comm->graph.ranks; rank++)
		if (comm->views[rank].memory)
			munmap(comm->views[rank].memory, comm->views[rank].bytes);
	free(comm->views);
	for (int turn = 0; turn < WEFT_TURNS; turn++)
		weft_heap_free(comm->bulletins[turn].slots);
	if (comm->memory_fd >= 0)
		close(comm->memory_fd);
}
