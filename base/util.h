/* Small macros that every folder uses. */
#ifndef WEFT_BASE_UTIL_H
#define WEFT_BASE_UTIL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define WEFT_ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define WEFT_MIN(a, b) ((a) < (b) ? (a) : (b))
#define WEFT_MAX(a, b) ((a) > (b) ? (a) : (b))
#define WEFT_DIV_UP(n, unit) (((n) + (unit) - 1) / (unit))
#define WEFT_ROUND_UP(n, unit) (WEFT_DIV_UP(n, unit) * (unit))
#define WEFT_BIT(n) (1u << (n))
#define WEFT_KIB ((size_t)1 << 10)
#define WEFT_MIB ((size_t)1 << 20)

/* Returns the struct of the given type that holds the member to which ptr points. */
#define WEFT_CONTAINER_OF(ptr, type, member)                                                       \
	((type *)(void *)((char *)(ptr) - offsetof(type, member)))

#define weft_unlikely(cond) __builtin_expect(!!(cond), 0)
#define WEFT_COLD __attribute__((cold))
/* Use this on the rare half of a hot function, so that the common half saves fewer registers. */
#define WEFT_NOINLINE __attribute__((noinline))
#define WEFT_INLINE static inline __attribute__((always_inline))
#define WEFT_EXPORT __attribute__((visibility("default")))
#define WEFT_PRINTF(fmt, args) __attribute__((format(printf, fmt, args)))

/* Returns whether the len bytes at part lie within the size bytes at whole. */
static inline bool weft_covers(const void *whole, size_t size, const void *part, size_t len)
{
	uintptr_t offset = (uintptr_t)part - (uintptr_t)whole;

	return offset <= size && len <= size - offset;
}

/* For qsort() and tsearch(). It also orders structs that start with a uint64_t, by that alone. */
static inline int weft_compare_u64(const void *left, const void *right)
{
	uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;

	return (a > b) - (a < b);
}

#endif
