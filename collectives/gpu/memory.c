/*
 * A communicator's memory on its GPU, and pinned for it. Letting go of either waits for every
 * kernel on the GPU, and those may be waiting for this very thread. So where that could happen, or
 * a peer could still write, the memory stays until the process has no communicator left.
 */
#include <stdlib.h>
#include <sys/mman.h>

#include "collectives/gpu/gpu.h"

#define CARVED_BYTES (256 * WEFT_KIB)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_holding *left_over;
static unsigned communicators;

static void closed_by_owner(const struct weft_gpu_runtime *runtime,
			    const struct weft_holding *holding)
{
	struct weft_gpu_guard guard;

	if (runtime->enter(holding->device, &guard))
		return;
	if (holding->kind == WEFT_ALLOCATED) {
		runtime->release(holding->memory);
	} else if (holding->kind == WEFT_IMPORTED) {
		runtime->close_import(holding->memory);
	} else {
		runtime->host_unregister(holding->memory);
		munmap(holding->memory, holding->bytes);
	}
	runtime->leave(&guard);
}

static int hold(struct weft_comm *comm, struct weft_holding holding)
{
	struct weft_holding *record = malloc(sizeof(*record));

	holding.device = comm->device;
	holding.next = comm->gpu->holdings;
	if (!record) {
		closed_by_owner(comm->gpu->runtime, &holding);
		return weft_fail(ENOMEM, "cannot record GPU memory");
	}
	*record = holding;
	comm->gpu->holdings = record;
	return 0;
}

int weft_gpu_allocate(struct weft_comm *comm, size_t bytes, void **out)
{
	const struct weft_gpu_runtime *runtime = comm->gpu->runtime;
	int err = runtime->allocate(bytes, true, out);

	if (!err)
		err = hold(comm, (struct weft_holding){ .kind = WEFT_ALLOCATED, .memory = *out });
	return err ? err : runtime->upload(*out, NULL, bytes);
}

int weft_gpu_carve(struct weft_comm *comm, size_t bytes, void **out)
{
	struct weft_gpu *gpu = comm->gpu;

	bytes = WEFT_ROUND_UP(bytes, 128);
	if (bytes > gpu->spare_bytes) {
		int err = weft_gpu_allocate(comm, WEFT_MAX(bytes, CARVED_BYTES), out);

		if (err)
			return err;
		gpu->spare = *out;
		gpu->spare_bytes = WEFT_MAX(bytes, CARVED_BYTES);
	}
	*out = gpu->spare;
	gpu->spare += bytes;
	gpu->spare_bytes -= bytes;
	return 0;
}

/* What the runtime allocates it unmaps at exit, while a proxy may still be reading it. */
int weft_gpu_pin(struct weft_comm *comm, void **host, size_t bytes, void **address)
{
	void *memory = *host ? *host
			     : mmap(NULL, bytes, PROT_READ | PROT_WRITE,
				    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int err;

	if (memory == MAP_FAILED)
		return weft_fail(errno, "cannot map %zu KiB for the GPU", bytes / WEFT_KIB);
	/* After a fork, a write would give this process new pages, and leave the GPU the old. */
	madvise(memory, bytes, MADV_DONTFORK);
	err = hold(comm,
		   (struct weft_holding){ .kind = WEFT_PINNED, .memory = memory, .bytes = bytes });
	*host = err ? NULL : memory;
	return err ? err : comm->gpu->runtime->host_register(memory, bytes, address);
}

int weft_gpu_keep_import(struct weft_comm *comm, void *memory)
{
	return hold(comm, (struct weft_holding){ .kind = WEFT_IMPORTED, .memory = memory });
}

void weft_gpu_memory_open(void)
{
	pthread_mutex_lock(&lock);
	communicators++;
	pthread_mutex_unlock(&lock);
}

static void move_all(struct weft_holding **from, struct weft_holding **to)
{
	for (struct weft_holding *holding; (holding = *from); *to = holding) {
		*from = holding->next;
		holding->next = *to;
	}
}

void weft_gpu_memory_close(struct weft_comm *comm, bool now)
{
	struct weft_holding *ending = NULL;

	pthread_mutex_lock(&lock);
	move_all(&comm->gpu->holdings, now ? &ending : &left_over);
	if (!--communicators)
		move_all(&left_over, &ending);
	pthread_mutex_unlock(&lock);
	/* Allocations go first: only freeing is sure to wait for a kernel that is still stopping.
	 */
	for (const struct weft_holding *holding = ending; holding; holding = holding->next)
		if (holding->kind == WEFT_ALLOCATED)
			closed_by_owner(comm->gpu->runtime, holding);
	for (struct weft_holding *next; ending; ending = next) {
		next = ending->next;
		if (ending->kind != WEFT_ALLOCATED)
			closed_by_owner(comm->gpu->runtime, ending);
		free(ending);
	}
}
