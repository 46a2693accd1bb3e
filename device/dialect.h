/*
 * The primitives that differ between CUDA and HIP in a kernel. The tests have a third dialect, for
 * the CPU. Every dialect provides:
 *
 * - block_any() and warp_any(): barriers that return whether any thread passed true.
 * - arrive_at() and wait_at(): one of BARRIERS barriers among so many warps, of which some only
 *   arrive. It orders the warps' accesses as block_any() does. begin_barriers() prepares them.
 * - memory_fence(): orders accesses within this GPU, or with system_scope for all processors.
 * - store_flag() and load_flag(): publish all that the block has written, and poll for it.
 * - after_flag(): follows the poll that has seen a flag, and makes what it guards visible.
 * - load_vector() and store_vector(): move 16 aligned bytes of data that a flag guards.
 * - load_uncached(), store_uncached(), load_line() and store_line(): bypass every cache that
 *   another processor cannot see.
 * - prefetch() and prefetch_range(): hints to bring a word near the block, and a range into L2.
 * - WHOLE_LINES: whether 128 bytes that a warp stores appear at once within the GPU.
 */
#ifndef WEFT_DEVICE_DIALECT_H
#define WEFT_DEVICE_DIALECT_H

#include <stdint.h>

struct alignas(16) weft_vector {
	uint32_t words[4];
};

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

constexpr unsigned BARRIERS = 13;

#if defined(WEFT_DIALECT)
#include WEFT_DIALECT
#elif defined(__HIP__)
#include "device/dialect_hip.h"
#else
#include "device/dialect_cuda.h"
#endif

#endif
