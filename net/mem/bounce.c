/* The memory that is mapped for a GPU to unpack from. It lasts as long as the process. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "gdr/gdr.h"
#include "net/mem/unpack.h"

#define PAGE_BYTES (32 * WEFT_KIB)
#define PAGES 2048

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* Guards bounce and recycled. */
static struct weft_bounce bounce;
static struct weft_unpack *recycled;

static pthread_mutex_t pages_lock = PTHREAD_MUTEX_INITIALIZER;
static uint16_t runs[PAGES]; /* At the first page of each allocation, its number of pages. */

/* Take the lowest pages that fit, so that few are ever used and those stay in the CPU's cache. */
static char *alloc_pages(uint32_t len)
{
	size_t wanted = WEFT_DIV_UP(len, PAGE_BYTES), first = 0, at = 0;

	pthread_mutex_lock(&pages_lock);
	while (at < PAGES && at - first < wanted) {
		if (runs[at]) {
			at += runs[at];
			first = at;
		} else {
			at++;
		}
	}
	if (at - first == wanted)
		runs[first] = (uint16_t)wanted;
	pthread_mutex_unlock(&pages_lock);
	return at - first == wanted ? bounce.memory.base + first * PAGE_BYTES : NULL;
}

static void release_pages(void *const *tokens, unsigned count)
{
	pthread_mutex_lock(&pages_lock);
	for (unsigned i = 0; i < count; i++)
		runs[(size_t)((char *)tokens[i] - bounce.memory.base) / PAGE_BYTES] = 0;
	pthread_mutex_unlock(&pages_lock);
}

static void recycle(struct weft_unpack *unpack)
{
	pthread_mutex_lock(&lock);
	unpack->next = recycled;
	recycled = unpack;
	pthread_mutex_unlock(&lock);
}

static void *map_for_gpu(size_t bytes, uint64_t *address)
{
	void *memory =
		mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		return NULL;
	if (!weft_gdr_host_register(memory, bytes, address))
		return memory;
	munmap(memory, bytes);
	return NULL;
}

static bool open_bounce(const struct weft_packet_pool *pool)
{
	struct weft_bounce fresh = { .recycle = recycle };

	if (!pool) {
		fresh.memory = (struct weft_packet_pool){ map_for_gpu(PAGES * PAGE_BYTES,
								      &fresh.gpu_address),
							  PAGES * PAGE_BYTES, release_pages };
		fresh.alloc_pages = alloc_pages;
	} else if (pool->bytes <= UINT32_MAX &&
		   !weft_gdr_host_register(pool->base, pool->bytes, &fresh.gpu_address)) {
		fresh.memory = *pool;
	}
	bounce = fresh;
	return bounce.memory.base;
}

static struct weft_unpack *make_unpack(void)
{
	struct weft_unpack *unpack = calloc(1, sizeof(*unpack));
	uint64_t address;

	if (!unpack || !(unpack->mapped = map_for_gpu(sizeof(*unpack->mapped), &address))) {
		free(unpack);
		return NULL;
	}
	unpack->bounce = &bounce;
	unpack->mapped->state =
		(struct weft_unpack_state){ .table = address, .bounce = bounce.gpu_address };
	unpack->gpu_address = address + offsetof(struct weft_unpack_mapped, state);
	for (size_t i = 0; i < WEFT_UNPACK_ROWS; i++)
		unpack->rows[i].unpack = unpack;
	return unpack;
}

/* The caller holds the lock. After a failure nothing new is made, so there is only one warning. */
static struct weft_unpack *get_unpack(const struct weft_packet_pool *pool)
{
	static bool has_failed;
	struct weft_unpack *unpack = recycled;

	if (unpack) {
		recycled = unpack->next;
		return unpack;
	}
	if (has_failed)
		return NULL;
	if (bounce.memory.base || open_bounce(pool))
		unpack = make_unpack();
	if (!unpack) {
		weft_warn("WEFT_UNPACK: the GPU cannot be given memory to gather from, so later "
			  "connections have their payloads placed directly");
		has_failed = true;
	}
	return unpack;
}

struct weft_unpack *weft_unpack_open(const struct weft_packet_pool *pool)
{
	struct weft_unpack *unpack;

	pthread_mutex_lock(&lock);
	unpack = get_unpack(pool);
	pthread_mutex_unlock(&lock);
	if (!unpack)
		return NULL;
	unpack->posted = unpack->consumed = unpack->rows_posted = unpack->rows_consumed = 0;
	unpack->gathered_bytes = 0;
	unpack->mapped->state.head = 0;
	return unpack;
}
