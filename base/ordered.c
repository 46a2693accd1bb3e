#include "base/ordered.h"

#include <stdint.h>
#include <string.h>

#define WORD_BYTES 8
#define LINE_WORDS 16
#define LL_FLAG_BITS UINT64_C(0xffffffff00000000)

static inline uint64_t word_at(const char *src, size_t index)
{
	uint64_t word;

	memcpy(&word, src + index * sizeof(word), sizeof(word));
	return word;
}

void weft_ordered_copy(void *dst, const void *src, size_t len)
{
	/* No GPU polls a buffer that is not word-aligned. */
	size_t words = (uintptr_t)dst % WORD_BYTES ? 0 : len / WORD_BYTES, i = 0;
	uint64_t *out = dst;

	for (; i < words && (uintptr_t)&out[i] % (LINE_WORDS * sizeof(*out)); i++)
		__atomic_store_n(&out[i], word_at(src, i), __ATOMIC_RELEASE);
	for (; i + LINE_WORDS <= words; i += LINE_WORDS) {
#pragma GCC unroll 15
		for (size_t j = 0; j < LINE_WORDS - 1; j++)
			__atomic_store_n(&out[i + j], word_at(src, i + j), __ATOMIC_RELAXED);
		/*
		 * The release orders the line's data before its flag. On x86 it is a plain store.
		 */
		__atomic_store_n(&out[i + LINE_WORDS - 1], word_at(src, i + LINE_WORDS - 1),
				 __ATOMIC_RELEASE);
	}
	for (; i < words; i++)
		__atomic_store_n(&out[i], word_at(src, i), __ATOMIC_RELEASE);
	i *= WORD_BYTES;
	if (i < len)
		memcpy((char *)dst + i, (const char *)src + i, len - i);
}

static bool lines_share_flag(const char *bytes, size_t len, uint64_t flag_bits)
{
	uint64_t flag;

	if (len < (size_t)2 * LINE_WORDS * WORD_BYTES)
		return true;
	flag = word_at(bytes, LINE_WORDS - 1) & flag_bits;
	return flag && flag == (word_at(bytes, 2 * LINE_WORDS - 1) & flag_bits);
}

bool weft_may_be_ll128(const void *bytes, size_t len)
{
	return lines_share_flag(bytes, len, UINT64_MAX);
}

bool weft_may_be_ll(const void *bytes, size_t len)
{
	return weft_may_be_ll128(bytes, len) || lines_share_flag(bytes, len, LL_FLAG_BITS);
}
