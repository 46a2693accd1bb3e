/*
 * The heap: host memory that the other ranks of a host can map, and so read without a copy. It
 * holds what ncclMemAlloc returns, and the broadcast slots. All of a process's heap is in one
 * anonymous file, which never shrinks. These functions are thread-safe.
 */
#ifndef WEFT_COLLECTIVES_FIFO_HEAP_H
#define WEFT_COLLECTIVES_FIFO_HEAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A place in a heap, as another process can find it through /proc. */
struct weft_heap_place {
	int64_t fd; /* in the heap's own process */
	uint64_t inode, offset;
};

/*
 * Allocate whole pages. They are reserved, so that touching them cannot fail. Under a limit on file
 * size, those that need not be shared get only half of it, and then come from outside the heap.
 */
int weft_heap_allocate(size_t bytes, bool must_be_shared, void **out);
/* Returns false if memory is not the start of an allocation. */
bool weft_heap_free(void *memory);
/* Returns false unless one allocation holds all of the bytes. */
bool weft_heap_find(const void *memory, size_t bytes, struct weft_heap_place *place);

#endif
