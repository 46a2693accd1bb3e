/* The memory that a GPU is shown for unpacking. It lasts as long as the process. */
#include <stdlib.h>
#include <sys/mman.h>

#include "gdr/gdr.h"
#include "net/unpack.h"

#define PAGE_BYTES (32 * WEFT_KIB)
#define PAGES 2048

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_bounce bounce;
static struct weft_unpack *spares;

static pthread_mutex_t pages_lock = PTHREAD_MUTEX_INITIALIZER;
static uint16_t runs[PAGES]; /* at the first page of each that is taken: how many */

/* The lowest that fit, so that few pages are in use and those are in the cache. */
static char *take_pages(uint32_t len)
{
	size_t wanted = WEFT_DIV_UP(len, PAGE_BYTES), first = 0, at = 0;

	pthread_mutex_lock(&pages_lock);
	while (at < PAGES && at - first < wanted) {
		if (runs[at])
			first = at += runs[at];
		else
			at++;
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
	unpack->next = spares;
	spares = unpack;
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

static bool open_bounce(const struct weft_packet_pool *packets)
{
	struct weft_bounce fresh = { .recycle = recycle };

	if (!packets) {
		fresh.memory =
			(struct weft_packet_pool){ map_for_gpu(PAGES * PAGE_BYTES, &fresh.address),
						   PAGES * PAGE_BYTES, release_pages };
		fresh.take = take_pages;
	} else if (packets->bytes <= UINT32_MAX &&
		   !weft_gdr_host_register(packets->base, packets->bytes, &fresh.address)) {
		fresh.memory = *packets;
	}
	bounce = fresh;
	return bounce.memory.base;
}

static struct weft_unpack *make_unpack(void)
{
	struct weft_unpack *unpack = calloc(1, sizeof(*unpack));
	uint64_t address;

	if (!unpack || !(unpack->shown = map_for_gpu(sizeof(*unpack->shown), &address))) {
		free(unpack);
		return NULL;
	}
	unpack->bounce = &bounce;
	unpack->shown->state =
		(struct weft_unpack_state){ .table = address, .bounce = bounce.address };
	unpack->address = address + offsetof(struct weft_unpack_shown, state);
	for (size_t i = 0; i < WEFT_UNPACK_ROWS; i++)
		unpack->rows[i].unpack = unpack;
	return unpack;
}

uint64_t weft_conn_unpack(struct weft_conn *conn)
{
	struct weft_unpack *unpack = NULL;
	static bool refused;

	pthread_mutex_lock(&lock);
	if ((unpack = spares))
		spares = unpack->next;
	else if (!refused &&
		 !((bounce.memory.base || open_bounce(conn->device->rails[0]->packet_pool)) &&
		   (unpack = make_unpack())))
		weft_warn("WEFT_UNPACK: the GPU cannot be given memory to gather from, so later "
			  "connections have their payloads placed directly");
	refused |= !unpack;
	pthread_mutex_unlock(&lock);
	if (!unpack)
		return 0;
	unpack->posted = unpack->consumed = unpack->rows_posted = unpack->rows_consumed = 0;
	unpack->gathered_bytes = 0;
	unpack->shown->state.head = 0;
	weft_conn_lock(conn);
	conn->unpack = unpack;
	weft_conn_unlock(conn);
	return unpack->address;
}
