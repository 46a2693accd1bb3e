/*
 * The kernel's primitives on the CPU, where a GPU's threads are fibres. device/dialect.h describes
 * them.
 */
#define WEFT_DEVICE inline
#define WEFT_DEVICE_NOINLINE static
#define WEFT_KERNEL extern "C" __attribute__((visibility("default")))
#define WEFT_ARGUMENT const
#define WEFT_SHARED(type, name) type &name = *(type *)sim_shared(sizeof(type))
#define WEFT_UNROLL
#define WEFT_NO_UNROLL

#include "base/minifloat.h"
#include "tests/sim/fibres.h"
#include "tests/sim/watch.h"

constexpr unsigned THREADS = SIM_THREADS, WARP = SIM_WARP, POLLS_PER_STOP_CHECK = 16;
constexpr bool WHOLE_LINES = true;

#define thread_number sim_thread_number
#define thread_count sim_thread_count
#define block_number sim_block_number
#define block_count sim_block_count
#define relax sim_yield

inline bool block_any(bool value)
{
	return sim_any(value, false);
}

inline bool warp_any(bool value)
{
	return sim_any(value, true);
}

struct barriers {
};

#define begin_barriers(all) ((void)0)
#define arrive_at(all, barrier, warps) sim_named_barrier(barrier, warps, false)
#define wait_at(all, barrier, warps) sim_named_barrier(barrier, warps, true)

inline void delay(unsigned units)
{
	for (units /= 8; units; units--)
		sim_yield();
}

inline unsigned ticks()
{
	static thread_local unsigned state;

	state = state * 1664525 + 1013904223;
	return state >> 16;
}

/* This does nothing, because every load here is an acquire and every store a release. */
inline void memory_fence(bool)
{
}

template <class T> T load_uncached(const T *at)
{
	if (sim_watch.is_on)
		sim_watch.last_poll = at;
	return __atomic_load_n(at, __ATOMIC_ACQUIRE);
}

#define load_flag load_uncached
#define prefetch(at) ((void)0)
#define prefetch_range(at, bytes) ((void)(at), (void)(bytes))
#define after_flag() ((void)0)
#define wait_for_previous_kernel()
#define allow_next_kernel() ((void)0)

template <class T> void store_uncached(T *at, T value)
{
	__atomic_store_n(at, value, __ATOMIC_RELEASE);
}

/* A GPU faults on a misaligned vector, so this does too. */
inline uint64_t *aligned(const void *at)
{
	if ((uintptr_t)at % 16)
		__builtin_trap();
	return (uint64_t *)at;
}

inline weft_vector loaded_from(const void *at, uint64_t low, uint64_t high)
{
	if (sim_watch.is_on && block_number() < SIM_WATCHED_BLOCKS &&
	    !sim_watch.first_loads[block_number()])
		sim_watch.first_loads[block_number()] = at;
	return { { (uint32_t)low, (uint32_t)(low >> 32), (uint32_t)high, (uint32_t)(high >> 32) } };
}

inline weft_vector load_vector(const void *at)
{
	return loaded_from(at, __atomic_load_n(aligned(at), __ATOMIC_ACQUIRE),
			   __atomic_load_n(aligned(at) + 1, __ATOMIC_ACQUIRE));
}

inline weft_vector load_line(const void *at)
{
	uint64_t words[2];

	sim_load_line(aligned(at), words);
	return loaded_from(at, words[0], words[1]);
}

/* LL128's flag is in a line's last word, so the high half is stored last. */
inline void store_vector(void *at, weft_vector v)
{
	if (sim_watch.is_on)
		sim_watch.stored_bytes += sizeof(v);
	store_uncached(aligned(at), v.words[0] | (uint64_t)v.words[1] << 32);
	store_uncached(aligned(at) + 1, v.words[2] | (uint64_t)v.words[3] << 32);
}

#define store_line store_vector

inline void store_flag(uint64_t *at, uint64_t value, bool, bool)
{
	while (sim_watch.holds_fences)
		sim_yield();
	store_uncached(at, value);
}

inline uint32_t atomic_add(uint32_t *at, uint32_t amount)
{
	return __atomic_fetch_add(at, amount, __ATOMIC_ACQ_REL);
}

#define leading_zeros __builtin_clz
#define from_half weft_half_decode
#define to_halves(a, b) (weft_half_encode(a) | weft_half_encode(b) << 16)
#define to_bfloats(a, b) (weft_bfloat_encode(a) | weft_bfloat_encode(b) << 16)
