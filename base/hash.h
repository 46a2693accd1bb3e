/* A quick seeded hash of bytes. It is not cryptographic: anyone who has the seed can compute it. */
#ifndef WEFT_BASE_HASH_H
#define WEFT_BASE_HASH_H

#include <string.h>

#include "base/util.h"

static inline uint64_t weft_hash(uint64_t seed, const void *bytes, size_t len)
{
	for (size_t at = 0; at < len; at += 8) {
		uint64_t word = 0;

		memcpy(&word, (const char *)bytes + at, WEFT_MIN(len - at, 8));
		seed = (seed ^ word) * UINT64_C(0x9e3779b97f4a7c15) + 1;
		seed ^= seed >> 29;
	}
	return seed;
}

#endif
