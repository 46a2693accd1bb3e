/* The process's heap, as a list of the blocks in its file. */
#include "collectives/fifo/heap.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/descriptors.h"
#include "base/log.h"
#include "base/socket.h"
#include "collectives/comm/mutex.h"

struct heap_block {
	struct heap_block *next;
	char *memory;
	size_t bytes;
	uint64_t offset; /* in the file */
};

/* The lock guards all the other variables of this file. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct heap_block *blocks; /* by rising offset */
/* Those in no file, or in that of a process from which this one was forked. */
static struct heap_block *outside;
static int fd = -1;
static uint64_t inode;

/*
 * A forked child shares its parent's file, and so must neither allocate nor erase anything there.
 */
static void leave_parents_file(void)
{
	pthread_mutex_init(&lock, NULL);
	while (blocks) {
		struct heap_block *block = blocks;

		blocks = block->next;
		block->next = outside;
		outside = block;
	}
	close(fd);
	fd = -1;
}

/* Returns 0 or a positive errno. */
static int open_file(void)
{
	struct stat file;

	WEFT_ASSERT(weft_mutex_is_held(&lock));
	if (fd >= 0)
		return 0;
	fd = memfd_create("weft-heap", MFD_CLOEXEC);
	if (fd < 0 || fstat(fd, &file))
		return -weft_negated(errno);
	if (!inode)
		pthread_atfork(NULL, NULL, leave_parents_file);
	inode = file.st_ino;
	return 0;
}

/*
 * Put the block in the first gap that fits, since readers map the whole file. Returns 0 or a
 * positive errno.
 */
static int place_block(struct heap_block *block, uint64_t max_file_bytes)
{
	struct heap_block **link = &blocks;
	int err;

	WEFT_ASSERT(weft_mutex_is_held(&lock));
	for (; *link && (*link)->offset - block->offset < block->bytes; link = &(*link)->next)
		block->offset = (*link)->offset + (*link)->bytes;
	if (block->offset + block->bytes > max_file_bytes)
		return EFBIG;
	block->memory = mmap(NULL, block->bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd,
			     (off_t)block->offset);
	if (block->memory == MAP_FAILED)
		return ENOMEM;
	do
		err = posix_fallocate(fd, (off_t)block->offset, (off_t)block->bytes);
	while (err == EINTR);
	if (err) {
		munmap(block->memory, block->bytes);
		return err;
	}
	block->next = *link;
	*link = block;
	return 0;
}

/* Returns 0 or a positive errno. */
static int place_outside(struct heap_block *block)
{
	WEFT_ASSERT(weft_mutex_is_held(&lock));
	block->memory = mmap(NULL, block->bytes, PROT_READ | PROT_WRITE,
			     MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
	if (block->memory == MAP_FAILED)
		return ENOMEM;
	block->next = outside;
	outside = block;
	return 0;
}

int weft_heap_allocate(size_t bytes, bool must_be_shared, void **out)
{
	size_t page = (size_t)getpagesize();
	/*
	 * For more than the host has, the kernel would go on reserving until it killed a process.
	 */
	bool can_fit = bytes / page < (size_t)sysconf(_SC_PHYS_PAGES);
	struct heap_block *block = can_fit ? calloc(1, sizeof(*block)) : NULL;
	int err = ENOMEM;

	if (block) {
		block->bytes = WEFT_ROUND_UP(WEFT_MAX(bytes, 1), page);
		pthread_mutex_lock(&lock);
		err = open_file();
		if (!err)
			err = place_block(block, weft_file_size_limit() / (must_be_shared ? 1 : 2));
		if (err == EFBIG && !must_be_shared)
			err = place_outside(block);
		if (!err)
			*out = block->memory;
		pthread_mutex_unlock(&lock);
	}
	if (!err)
		return 0;
	free(block);
	return weft_fail(err, "cannot allocate %zu bytes%s", bytes, weft_socket_hint(err));
}

static struct heap_block *unlink_block(struct heap_block **link, const void *memory)
{
	struct heap_block *block;

	WEFT_ASSERT(weft_mutex_is_held(&lock));
	while (*link && (*link)->memory != memory)
		link = &(*link)->next;
	block = *link;
	if (block)
		*link = block->next;
	return block;
}

bool weft_heap_free(void *memory)
{
	struct heap_block *block;

	pthread_mutex_lock(&lock);
	block = unlink_block(&blocks, memory);
	if (block)
		fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)block->offset,
			  (off_t)block->bytes);
	else
		block = unlink_block(&outside, memory);
	pthread_mutex_unlock(&lock);
	if (!block)
		return false;
	munmap(block->memory, block->bytes);
	free(block);
	return true;
}

bool weft_heap_find(const void *memory, size_t bytes, struct weft_heap_place *place)
{
	const struct heap_block *block;

	pthread_mutex_lock(&lock);
	block = blocks;
	while (block && !weft_covers(block->memory, block->bytes, memory, bytes))
		block = block->next;
	if (block)
		*place = (struct weft_heap_place){
			.fd = fd,
			.inode = inode,
			.offset = block->offset + (uint64_t)((const char *)memory - block->memory),
		};
	pthread_mutex_unlock(&lock);
	return block != NULL;
}
