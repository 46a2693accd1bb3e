/* Allocating a communicator's memory, and keeping track of it. */
#include <stdlib.h>
#include <sys/mman.h>

#include "collectives/exec/gpu/gpu.h"

#define GPU_PAGE_BYTES (2 * WEFT_MIB) /* A GPU's allocations take whole pages of this size. */
#define PINNED_POOL_BYTES (64 * WEFT_KIB)
#define POOL_ALIGNMENT 128

/* Returns a record of memory that is yet to be had, or that of spare memory of the same sort. */
static struct weft_gpu_alloc *new_record(const struct weft_comm *comm, struct weft_gpu_alloc wanted)
{
	struct weft_gpu_alloc *alloc;

	wanted.device = comm->options.device;
	wanted.release_waits = wanted.is_on_host || comm->gpu->info.release_waits;
	alloc = weft_gpu_take_spare(comm->gpu->runtime, &wanted);
	if (!alloc && (alloc = malloc(sizeof(*alloc))))
		*alloc = wanted;
	if (!alloc)
		weft_fail(ENOMEM, "cannot record GPU memory");
	return alloc;
}

static int keep_record(struct weft_comm *comm, struct weft_gpu_alloc *alloc, int err)
{
	if (err) {
		free(alloc);
		return err;
	}
	alloc->next = comm->gpu->memory.allocs;
	comm->gpu->memory.allocs = alloc;
	return 0;
}

static int alloc_on_gpu(struct weft_comm *comm, size_t bytes, enum weft_memory_kind kind,
			bool is_shared, void **out)
{
	const struct weft_gpu_runtime *runtime = comm->gpu->runtime;
	struct weft_gpu_alloc *alloc = new_record(
		comm,
		(struct weft_gpu_alloc){ .bytes = bytes, .kind = kind, .is_shared = is_shared });
	int err = 0;

	if (!alloc)
		return -ENOMEM;
	if (!alloc->memory)
		err = runtime->allocate(bytes, kind, &alloc->memory);
	*out = alloc->memory;
	return keep_record(comm, alloc, err);
}

int weft_gpu_alloc_rings(struct weft_comm *comm, size_t bytes, bool is_shared, void **out)
{
	int err;

	bytes = WEFT_ROUND_UP(bytes, GPU_PAGE_BYTES);
	err = alloc_on_gpu(comm, bytes, WEFT_MEMORY_POLLED, is_shared, out);
	if (!err)
		comm->gpu->memory.link_bytes += bytes;
	return err;
}

/* *bytes is raised to the size of the chunk. Peers try their access on the polled pool. */
static int alloc_chunk(struct weft_comm *comm, enum weft_gpu_pool pool, size_t *bytes, void **chunk)
{
	bool is_polled = pool == WEFT_POOL_POLLED;
	int err;

	if (pool == WEFT_POOL_PINNED) {
		*bytes = WEFT_ROUND_UP(*bytes, PINNED_POOL_BYTES);
		return weft_gpu_alloc_host(comm, *bytes, chunk, &(void *){ NULL });
	}
	*bytes = WEFT_ROUND_UP(*bytes, GPU_PAGE_BYTES);
	err = alloc_on_gpu(comm, *bytes, is_polled ? WEFT_MEMORY_POLLED : WEFT_MEMORY_CACHED,
			   is_polled, chunk);
	if (!err)
		comm->gpu->memory.pool_bytes += *bytes;
	return err;
}

static int refill_pool(struct weft_comm *comm, enum weft_gpu_pool pool, size_t bytes)
{
	struct weft_gpu_memory *memory = &comm->gpu->memory;
	void *chunk;
	int err = alloc_chunk(comm, pool, &bytes, &chunk);

	if (!err && pool != WEFT_POOL_PINNED)
		err = comm->gpu->runtime->upload(chunk, NULL, bytes);
	if (err)
		return err;
	memory->pools[pool].next = chunk;
	memory->pools[pool].bytes_left = bytes;
	return 0;
}

int weft_gpu_alloc_small(struct weft_comm *comm, enum weft_gpu_pool pool, size_t bytes, void **out)
{
	struct weft_gpu_memory *memory = &comm->gpu->memory;

	if (bytes > WEFT_POOL_OBJECT_BYTES)
		return alloc_chunk(comm, pool, &bytes, out);
	bytes = WEFT_ROUND_UP(WEFT_MAX(bytes, 1), POOL_ALIGNMENT);
	if (bytes > memory->pools[pool].bytes_left) {
		int err = refill_pool(comm, pool, bytes);

		if (err)
			return err;
	}
	*out = memory->pools[pool].next;
	memory->pools[pool].next += bytes;
	memory->pools[pool].bytes_left -= bytes;
	return 0;
}

static int pin(const struct weft_comm *comm, struct weft_gpu_alloc *alloc)
{
	/*
	 * After a fork, a write would give this process new pages, and leave the GPU the old ones.
	 */
	madvise(alloc->memory, alloc->bytes, MADV_DONTFORK);
	return comm->gpu->runtime->host_register(alloc->memory, alloc->bytes, &alloc->gpu_address);
}

int weft_gpu_pin_host(struct weft_comm *comm, void *host, size_t bytes, void **gpu_address)
{
	struct weft_gpu_alloc *alloc = new_record(
		comm,
		(struct weft_gpu_alloc){
			.memory = host, .bytes = bytes, .is_on_host = true, .is_shared = true });
	int err;

	if (!alloc)
		return -ENOMEM;
	err = pin(comm, alloc);
	*gpu_address = alloc->gpu_address;
	return keep_record(comm, alloc, err);
}

int weft_gpu_adopt_host(struct weft_comm *comm, void *host, size_t bytes, void **gpu_address)
{
	int err = weft_gpu_pin_host(comm, host, bytes, gpu_address);

	if (err)
		munmap(host, bytes);
	return err;
}

/* The runtime would unmap its own host memory at exit, while a proxy thread may still read it. */
int weft_gpu_alloc_host(struct weft_comm *comm, size_t bytes, void **host, void **gpu_address)
{
	struct weft_gpu_alloc *alloc =
		new_record(comm, (struct weft_gpu_alloc){ .bytes = bytes, .is_on_host = true });
	int err = 0;

	if (!alloc)
		return -ENOMEM;
	if (alloc->memory) {
		memset(alloc->memory, 0, bytes);
	} else {
		alloc->memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
				     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		err = alloc->memory == MAP_FAILED
			      ? weft_fail(errno, "cannot map %zu KiB for the GPU", bytes / WEFT_KIB)
			      : pin(comm, alloc);
		if (err && alloc->memory != MAP_FAILED)
			munmap(alloc->memory, bytes);
	}
	if (!err) {
		*host = alloc->memory;
		*gpu_address = alloc->gpu_address;
	}
	return keep_record(comm, alloc, err);
}

int weft_gpu_adopt_import(struct weft_comm *comm, void *mapping)
{
	struct weft_gpu_alloc *alloc;

	if (!mapping)
		return 0;
	alloc = new_record(comm, (struct weft_gpu_alloc){ .memory = mapping, .is_shared = true });
	if (!alloc)
		comm->gpu->runtime->release(mapping);
	return alloc ? keep_record(comm, alloc, 0) : -ENOMEM;
}

void weft_gpu_free(struct weft_comm *comm, const void *memory)
{
	struct weft_gpu_alloc **link = &comm->gpu->memory.allocs, *alloc;

	while (*link && (*link)->memory != memory)
		link = &(*link)->next;
	alloc = *link;
	if (!alloc)
		return;
	*link = alloc->next;
	if (alloc->is_on_host) {
		weft_gpu_add_spare(alloc);
		return;
	}
	comm->gpu->memory.link_bytes -= alloc->bytes;
	weft_gpu_release(comm->gpu->runtime, alloc);
}
