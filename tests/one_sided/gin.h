/* The module that compile-gin makes of gin.cu, with the headers of the NCCL under test. */
#ifndef WEFT_TESTS_ONE_SIDED_GIN_H
#define WEFT_TESTS_ONE_SIDED_GIN_H

#include <cuda_runtime_api.h>
#include <stddef.h>

#define GIN_CONTEXTS 4
#define GIN_SLOT_BYTES ((size_t)1 << 20)
/* A context has a slot for its source, one for its words, and two for each rank's data. */
#define GIN_CONTEXT_BYTES(ranks) ((2 + 2 * (size_t)(ranks)) * GIN_SLOT_BYTES)

/* In pinned memory, and zeros at first. */
struct gin_report {
	unsigned long long sent; /* to other ranks, by puts and in answer to gets */
	/* The line of gin.cu at which a check first failed, and where that was. */
	unsigned line, context, round;
};

struct gin_module {
	/*
	 * `create` is ncclDevCommCreate. Returns its result, and sets what ncclDevCommDestroy
	 * takes.
	 */
	int (*create)(void *create, void *comm, void **device_comm, int *contexts);
	/*
	 * The window has GIN_CONTEXT_BYTES for each context. Rounds count on from an earlier
	 * launch's.
	 */
	cudaError_t (*launch)(const void *device_comm, void *window, unsigned first_round,
			      unsigned rounds, struct gin_report *report, cudaStream_t stream);
};

#endif
