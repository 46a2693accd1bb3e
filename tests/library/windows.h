/*
 * What the tests of puts and signals share. With ON_GPU they run on GPU memory, and each rank uses
 * the stream whose number is its own.
 */
#ifndef WEFT_TESTS_LIBRARY_WINDOWS_H
#define WEFT_TESTS_LIBRARY_WINDOWS_H

#include <dlfcn.h>
#include <stdio.h>

#ifdef ON_GPU
#include "tests/gpu/harness.h"
#define STREAM(rank) gpu_stream(rank)
#define copy_bytes gpu_copy
#else
#include "tests/library/world.h"
#define STREAM(rank) NULL
#define copy_bytes memcpy
#endif

struct window {
	char *memory;
	ncclWindow_t handle;
};

static inline void windows_setup(void)
{
	library_setup_with_log();
#ifdef ON_GPU
	gpu_setup();
#endif
#ifdef SIMULATED
	MUST(dlopen("libcuda.so.8", RTLD_NOW));
#endif
}

static inline unsigned char pattern_at(size_t offset, int seed)
{
	return seed ? (unsigned char)(offset * 7 + offset / 251 + (size_t)seed * 31) | 1 : 0;
}

/* The pattern of seed 0 is all zeros, and no other has a zero. */
static inline void write_pattern(char *memory, size_t bytes, int seed)
{
	unsigned char *host = malloc(bytes);

	MUST(host);
	for (size_t i = 0; i < bytes; i++)
		host[i] = pattern_at(i, seed);
	copy_bytes(memory, host, bytes);
	free(host);
}

/* Whether the memory has a pattern's bytes from the given offset on. */
static inline bool has_pattern(const char *memory, size_t bytes, int seed, size_t offset)
{
	unsigned char *host = malloc(bytes + 1);
	size_t same = 0;

	MUST(host);
	copy_bytes(host, memory, bytes);
	while (same < bytes && host[same] == pattern_at(offset + same, seed))
		same++;
	free(host);
	return same == bytes;
}

static inline struct window window_open(ncclComm_t comm, size_t bytes, int seed, int flags)
{
	struct window window;

	OK_OR_WHY(ncclMemAlloc((void **)&window.memory, bytes));
	write_pattern(window.memory, bytes, seed);
	OK_OR_WHY(ncclCommWindowRegister(comm, window.memory, bytes, &window.handle, flags));
	MUST(window.handle);
	return window;
}

static inline void window_close(ncclComm_t comm, struct window window)
{
	OK_OR_WHY(ncclCommWindowDeregister(comm, window.handle));
	OK_OR_WHY(ncclMemFree(window.memory));
}

/* Wait for the rank's calls. Returns their result if that is an error, or else how they ended. */
static inline ncclResult_t outcome(ncclResult_t result, ncclComm_t comm, int rank)
{
	(void)rank;
#ifdef ON_GPU
	CUDA(cudaStreamSynchronize(STREAM(rank)));
#endif
	if (result == ncclSuccess)
		OK_OR_WHY(ncclCommGetAsyncError(comm, &result));
	return result;
}

static inline void finish_calls(ncclComm_t comm, int rank)
{
	OK_OR_WHY(outcome(ncclSuccess, comm, rank));
}

static inline ncclResult_t put_bytes(ncclComm_t comm, int rank, const char *from, size_t bytes,
				     int peer, struct window to, size_t offset)
{
	(void)rank;
	return ncclPutSignal(from, bytes, ncclChar, peer, to.handle, offset, 0, 0, 0, comm,
			     STREAM(rank));
}

static inline ncclResult_t signal_rank(ncclComm_t comm, int rank, int peer)
{
	(void)rank;
	return ncclSignal(peer, 0, 0, 0, comm, STREAM(rank));
}

static inline ncclResult_t wait_for(ncclComm_t comm, int rank, int peer, int signals)
{
	(void)rank;
	return ncclWaitSignal(1, &(ncclWaitSignalDesc_t){ .opCnt = signals, .peer = peer }, comm,
			      STREAM(rank));
}

static inline void check_error_has(ncclComm_t comm, const char *fact)
{
	if (!strstr(ncclGetLastError(comm), fact))
		fail_test(ncclGetLastError(comm), __FILE__, __LINE__);
}

/*
 * So many ranks have put exactly these bytes on each path, as they logged when they were destroyed.
 */
static inline void check_paths(int ranks, size_t copied, size_t through_table)
{
	char fact[128];

	snprintf(fact, sizeof(fact), " put %zu bytes by copying, and %zu through the RMA table",
		 copied, through_table);
	MUST(log_count(fact) == ranks);
}

#endif
