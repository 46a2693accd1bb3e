/* A rank's page of signals and guards, and mapping the files of the host's other ranks. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/descriptors.h"
#include "collectives/fifo/fifo.h"
#include "collectives/window/state.h"

#define MAX_WORDS (1 << 24)
/* A rank that has died in a copy would hold its guard for ever. */
#define WRITER_WAIT_NS WEFT_SEC

/*
 * The page is a file of its own, so that a peer's late signal cannot land in memory that has been
 * reused. Returns -1 if there can be none, and the page is then private.
 */
static int create_file(const struct weft_comm *comm, size_t bytes, uint64_t *inode)
{
	struct stat file;
	int fd;

	if (!comm->peers[comm->rank].memory || bytes > weft_file_size_limit())
		return -1;
	fd = memfd_create("weft-signals", MFD_CLOEXEC);
	if (fd < 0)
		return -1;
	if (fallocate(fd, 0, 0, (off_t)bytes) || fstat(fd, &file)) {
		close(fd);
		return -1;
	}
	*inode = file.st_ino;
	return fd;
}

static int open_page(struct weft_comm *comm)
{
	struct weft_windows *windows = comm->windows;
	struct weft_heap_place *place = &windows->page_place;
	size_t bytes = WEFT_ROUND_UP(sizeof(struct weft_signal_page) +
					     weft_windows_word_count(comm) * sizeof(uint64_t),
				     (size_t)getpagesize());
	void *page;

	if (!windows->peers)
		windows->peers = calloc((size_t)comm->graph.ranks, sizeof(*windows->peers));
	if (!windows->peers)
		return ENOMEM;
	place->fd = create_file(comm, bytes, &place->inode);
	page = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
		    MAP_SHARED | (place->fd < 0 ? MAP_ANONYMOUS : 0), (int)place->fd, 0);
	if (page == MAP_FAILED) {
		if (place->fd >= 0)
			close((int)place->fd);
		return ENOMEM;
	}
	windows->page_bytes = bytes;
	windows->page = page;
	return 0;
}

int weft_windows_open_signals(struct weft_comm *comm)
{
	const struct weft_comm_options *options = &comm->options;
	struct weft_windows *windows = comm->windows;
	int err;

	if ((uint64_t)options->rma_contexts * (uint64_t)options->rma_signals >
	    MAX_WORDS / (uint64_t)comm->graph.ranks)
		return weft_refuse(EPERM,
				   "%d contexts of %d signals among %d ranks are over the limit of "
				   "%d in all; lower numRmaCtx or numRmaSig",
				   options->rma_contexts, options->rma_signals, comm->graph.ranks,
				   MAX_WORDS);
	pthread_mutex_lock(&windows->lock);
	err = windows->page ? 0 : open_page(comm);
	pthread_mutex_unlock(&windows->lock);
	return err ? weft_fail(err, "cannot allocate a communicator's signals") : 0;
}

void weft_windows_close_signals(struct weft_windows *windows)
{
	if (windows->page && windows->page_place.fd >= 0)
		close((int)windows->page_place.fd);
	if (windows->page && !windows->gave_page)
		munmap(windows->page, windows->page_bytes);
	free(windows->peers);
}

bool weft_window_take_guard(struct weft_windows *windows, struct weft_window *window)
{
	for (int i = 0; window->guard < 0 && i < WEFT_WINDOW_GUARDS; i++) {
		struct weft_window_guard *guard = &windows->page->guards[i];

		if (!__atomic_load_n(&guard->window, __ATOMIC_RELAXED)) {
			__atomic_store_n(&guard->window, window->number, __ATOMIC_SEQ_CST);
			window->guard = i;
		}
	}
	return window->guard >= 0;
}

/* A writer counts itself and then reads the window, and this does the reverse. */
void weft_window_drop_guard(struct weft_windows *windows, int guard)
{
	struct weft_window_guard *dropped = &windows->page->guards[guard];
	uint64_t start = weft_now();

	__atomic_store_n(&dropped->window, WEFT_GUARD_CLOSING, __ATOMIC_SEQ_CST);
	while (__atomic_load_n(&dropped->writers, __ATOMIC_SEQ_CST)) {
		if (weft_now() - start > WRITER_WAIT_NS)
			return;
		usleep(50);
	}
	__atomic_store_n(&dropped->window, 0, __ATOMIC_SEQ_CST);
}

/*
 * The rank may have gone since it named the place, and its descriptor may be another file by now.
 */
bool weft_windows_map_file(const struct weft_comm *comm, int rank,
			   const struct weft_heap_place *place, size_t bytes,
			   struct weft_window_mapping *mapping)
{
	size_t skew = place->offset % (size_t)getpagesize();
	int fd = weft_shm_open_peer_file(&comm->peers[rank], place->fd, O_RDWR);
	char *base = MAP_FAILED;
	struct stat file;

	if (fd < 0)
		return false;
	if (!fstat(fd, &file) && file.st_ino == place->inode &&
	    place->offset <= (uint64_t)file.st_size &&
	    bytes <= (uint64_t)file.st_size - place->offset)
		base = mmap(NULL, skew + bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd,
			    (off_t)(place->offset - skew));
	close(fd);
	if (base == MAP_FAILED)
		return false;
	*mapping = (struct weft_window_mapping){ base + skew, base, skew + bytes };
	return true;
}
