/* Seeded numbers, and test data that differs in every message and at every offset. */
#ifndef WEFT_TESTS_PATTERN_H
#define WEFT_TESTS_PATTERN_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* SplitMix64. */
static inline uint64_t random_next(uint64_t *state)
{
	uint64_t z = *state += UINT64_C(0x9e3779b97f4a7c15);

	z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
	return z ^ z >> 31;
}

static inline size_t random_below(uint64_t *state, size_t bound)
{
	return (size_t)(random_next(state) % bound);
}

static inline void pattern_fill(char *data, size_t len, uint64_t seed)
{
	uint64_t state = random_next(&seed);
	size_t at = 0;

	for (; at + 8 <= len; at += 8)
		memcpy(data + at, &(uint64_t){ random_next(&state) }, 8);
	memcpy(data + at, &(uint64_t){ random_next(&state) }, len - at);
}

static inline bool pattern_holds(const char *data, size_t len, uint64_t seed)
{
	uint64_t state = random_next(&seed), word, wrong = 0;
	size_t at = 0;

	for (; at + 8 <= len; at += 8) {
		memcpy(&word, data + at, 8);
		wrong |= word ^ random_next(&state);
	}
	return !wrong && !memcmp(data + at, &(uint64_t){ random_next(&state) }, len - at);
}

static inline bool all_bytes_are(const char *data, size_t len, int byte)
{
	return !len || (data[0] == (char)byte && !memcmp(data, data + 1, len - 1));
}

#endif
