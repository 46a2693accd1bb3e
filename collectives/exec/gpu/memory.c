/* Keeping track of what the GPU's runtime must be told to free. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "collectives/exec/gpu/gpu.h"

#define POOL_BYTES (256 * WEFT_KIB)
#define POOL_ALIGNMENT 128

struct weft_gpu_alloc {
	enum {
		ALLOC_ON_GPU,
		ALLOC_ON_HOST,
		ALLOC_IMPORTED
	} kind;
	int device;
	void *memory;
	size_t bytes; /* of host memory */
	struct weft_gpu_alloc *next;
};

/* The lock guards the other two variables, which belong to the whole process. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_gpu_alloc *deferred; /* of communicators that have been destroyed */
static unsigned communicators;

static void free_memory(const struct weft_gpu_runtime *runtime, const struct weft_gpu_alloc *alloc)
{
	struct weft_gpu_guard guard;

	if (runtime->enter(alloc->device, &guard))
		return;
	if (alloc->kind == ALLOC_ON_GPU) {
		runtime->release(alloc->memory);
	} else if (alloc->kind == ALLOC_IMPORTED) {
		runtime->close_import(alloc->memory);
	} else {
		runtime->host_unregister(alloc->memory);
		munmap(alloc->memory, alloc->bytes);
	}
	runtime->leave(&guard);
}

/* On failure the memory has been freed. */
static int track(struct weft_comm *comm, struct weft_gpu_alloc alloc)
{
	struct weft_gpu_alloc *record = malloc(sizeof(*record));

	alloc.device = comm->options.device;
	alloc.next = comm->gpu->memory.allocs;
	if (!record) {
		free_memory(comm->gpu->runtime, &alloc);
		return weft_fail(ENOMEM, "cannot record GPU memory");
	}
	*record = alloc;
	comm->gpu->memory.allocs = record;
	return 0;
}

int weft_gpu_alloc(struct weft_comm *comm, size_t bytes, void **out)
{
	const struct weft_gpu_runtime *runtime = comm->gpu->runtime;
	int err = runtime->allocate(bytes, true, out);

	if (!err)
		err = track(comm, (struct weft_gpu_alloc){ .kind = ALLOC_ON_GPU, .memory = *out });
	return err ? err : runtime->upload(*out, NULL, bytes);
}

int weft_gpu_alloc_small(struct weft_comm *comm, size_t bytes, void **out)
{
	struct weft_gpu_memory *memory = &comm->gpu->memory;

	bytes = WEFT_ROUND_UP(bytes, POOL_ALIGNMENT);
	if (bytes > memory->pool_bytes) {
		size_t pool_bytes = WEFT_MAX(bytes, POOL_BYTES);
		void *pool;
		int err = weft_gpu_alloc(comm, pool_bytes, &pool);

		if (err)
			return err;
		memory->pool = pool;
		memory->pool_bytes = pool_bytes;
	}
	*out = memory->pool;
	memory->pool += bytes;
	memory->pool_bytes -= bytes;
	return 0;
}

int weft_gpu_adopt_host(struct weft_comm *comm, void *host, size_t bytes, void **gpu_address)
{
	int err;

	/*
	 * After a fork, a write would give this process new pages, and leave the GPU the old ones.
	 */
	madvise(host, bytes, MADV_DONTFORK);
	err = track(comm, (struct weft_gpu_alloc){
				  .kind = ALLOC_ON_HOST, .memory = host, .bytes = bytes });
	return err ? err : comm->gpu->runtime->host_register(host, bytes, gpu_address);
}

/* The runtime would unmap its own host memory at exit, while a proxy thread may still read it. */
int weft_gpu_alloc_host(struct weft_comm *comm, size_t bytes, void **host, void **gpu_address)
{
	void *memory =
		mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int err;

	if (memory == MAP_FAILED)
		return weft_fail(errno, "cannot map %zu KiB for the GPU", bytes / WEFT_KIB);
	err = weft_gpu_adopt_host(comm, memory, bytes, gpu_address);
	if (!err)
		*host = memory;
	return err;
}

int weft_gpu_adopt_import(struct weft_comm *comm, void *memory)
{
	return track(comm, (struct weft_gpu_alloc){ .kind = ALLOC_IMPORTED, .memory = memory });
}

void weft_gpu_memory_open(void)
{
	pthread_mutex_lock(&lock);
	communicators++;
	pthread_mutex_unlock(&lock);
}

static void move_all(struct weft_gpu_alloc **from, struct weft_gpu_alloc **to)
{
	while (*from) {
		struct weft_gpu_alloc *alloc = *from;

		*from = alloc->next;
		alloc->next = *to;
		*to = alloc;
	}
}

void weft_gpu_memory_close(struct weft_comm *comm, bool now)
{
	struct weft_gpu_alloc *to_free = NULL;

	pthread_mutex_lock(&lock);
	move_all(&comm->gpu->memory.allocs, now ? &to_free : &deferred);
	communicators--;
	if (!communicators)
		move_all(&deferred, &to_free);
	pthread_mutex_unlock(&lock);
	/* GPU memory goes first, since only freeing that is sure to wait for a stopping kernel. */
	for (const struct weft_gpu_alloc *alloc = to_free; alloc; alloc = alloc->next)
		if (alloc->kind == ALLOC_ON_GPU)
			free_memory(comm->gpu->runtime, alloc);
	for (struct weft_gpu_alloc *next; to_free; to_free = next) {
		next = to_free->next;
		if (to_free->kind != ALLOC_ON_GPU)
			free_memory(comm->gpu->runtime, to_free);
		free(to_free);
	}
}
