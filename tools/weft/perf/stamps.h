/*
 * What the trials send, and how they recognise it. Comparing every byte would cost more than moving
 * it. So a buffer is filled once, and a message is known by its stamps: there is one at each end,
 * and one every 64 KiB.
 */
#ifndef WEFT_TOOLS_PERF_STAMPS_H
#define WEFT_TOOLS_PERF_STAMPS_H

#include <stdbool.h>
#include <string.h>

#include "base/util.h"

#define PERF_STAMP_EVERY (64 * WEFT_KIB)

static inline uint64_t perf_mix(uint64_t a, uint64_t b)
{
	return ((a + 1) * UINT64_C(0x9e3779b97f4a7c15) ^ b) * UINT64_C(0xbf58476d1ce4e5b9) >> 7;
}

static inline void perf_fill(char *data, size_t size, uint64_t slot)
{
	uint64_t word = perf_mix(slot, size);

	/* Buffers are rounded up, so the last word may overhang. */
	for (size_t at = 0; at < size; at += sizeof(word), word += UINT64_C(0x9e3779b97f4a7c15))
		memcpy(data + at, &word, sizeof(word));
}

/* Returns the offset of the stamp that follows the stamp at `at`, or size if there is none. */
static inline size_t perf_next_stamp(size_t at, size_t size)
{
	if (at + 16 > size)
		return size;
	return at + PERF_STAMP_EVERY + 16 <= size ? at + PERF_STAMP_EVERY : size - 8;
}

static inline void perf_stamp(char *data, size_t size, uint64_t message)
{
	for (size_t at = 0; at < size; at = perf_next_stamp(at, size))
		memcpy(data + at, &(uint64_t){ perf_mix(message, at) }, WEFT_MIN(size, 8));
}

static inline bool perf_has_stamps(const char *data, size_t size, uint64_t message)
{
	for (size_t at = 0; at < size; at = perf_next_stamp(at, size))
		if (memcmp(data + at, &(uint64_t){ perf_mix(message, at) }, WEFT_MIN(size, 8)) != 0)
			return false;
	return true;
}

#endif
