/*
 * The kernel's primitives under HIP, for GPUs with wavefronts of 64. dialect.h describes them. They
 * use only the compiler's builtins, and so need no device library.
 */
#include <stddef.h>

#define WEFT_DEVICE __attribute__((device, always_inline)) inline
#define WEFT_DEVICE_NOINLINE static __attribute__((device, noinline))
#define WEFT_NUMERIC static WEFT_DEVICE
#define WEFT_KERNEL                                                                                \
	extern "C" __attribute__((global, amdgpu_flat_work_group_size(THREADS, THREADS)))
#define WEFT_ARGUMENT const
#define WEFT_SHARED(type, name) static __attribute__((shared)) type name
#define WEFT_UNROLL _Pragma("unroll")
#define WEFT_NO_UNROLL _Pragma("nounroll")

#include "base/minifloat.h"

/* The host stubs that the compiler generates need these declarations. */
struct dim3 {
	uint32_t x, y, z;
};
extern "C" int hipLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
			       size_t shared_bytes, struct ihipStream_t *stream);

constexpr unsigned THREADS = WEFT_BLOCK_THREADS, WARP = 64;
/* A check is rare because it reads the status in host memory, across PCIe. */
constexpr unsigned POLLS_PER_STOP_CHECK = 1 << 10;
constexpr bool WHOLE_LINES = false; /* a wavefront's store of 128 bytes may be torn */

/* As in RCCL, floats of 8 bits have the FNUZ formats, except on a GPU that computes in OCP's. */
#ifndef __gfx950__
#define WEFT_FLOAT8_FNUZ
#endif

typedef uint32_t four_words __attribute__((ext_vector_type(4)));
#define GLOBAL __attribute__((address_space(1)))

WEFT_DEVICE unsigned thread_number()
{
	return __builtin_amdgcn_workitem_id_x();
}

WEFT_DEVICE unsigned thread_count()
{
	return THREADS;
}

WEFT_DEVICE unsigned block_number()
{
	return __builtin_amdgcn_workgroup_id_x();
}

WEFT_DEVICE unsigned block_count()
{
	return __builtin_amdgcn_grid_size_x() / THREADS;
}

WEFT_DEVICE bool warp_any(bool value)
{
	__builtin_amdgcn_wave_barrier();
	return __builtin_amdgcn_ballot_w64(value);
}

/*
 * A memory fence waits only for its own wavefront's accesses, so every wavefront waits before the
 * barrier.
 */
WEFT_DEVICE void barrier()
{
	__builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
	__builtin_amdgcn_s_waitcnt(0);
	__builtin_amdgcn_s_barrier();
	__builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

WEFT_DEVICE bool block_any(bool value)
{
	static __attribute__((shared)) bool votes[THREADS / WARP];

	value = warp_any(value);
	if (thread_number() % WARP == 0)
		votes[thread_number() / WARP] = value;
	barrier();
	value = warp_any(votes[thread_number() % (THREADS / WARP)]);
	barrier();
	return value;
}

/* The hardware has one barrier, so these are counts of arrivals in shared memory. */
struct barriers {
	uint32_t arrivals[BARRIERS];
};

WEFT_DEVICE void begin_barriers(barriers &all)
{
	all = {};
}

/* Returns to the wavefront's first thread the count at which all will have arrived. */
WEFT_DEVICE uint32_t arrive_at(barriers &all, unsigned barrier, unsigned warps)
{
	uint32_t before = 0;

	__builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
	__builtin_amdgcn_s_waitcnt(0);
	if (thread_number() % WARP == 0)
		before = __hip_atomic_fetch_add(&all.arrivals[barrier], 1, __ATOMIC_RELAXED,
						__HIP_MEMORY_SCOPE_WORKGROUP);
	return before - before % warps + warps;
}

WEFT_DEVICE void wait_at(barriers &all, unsigned barrier, unsigned warps)
{
	uint32_t full = __builtin_amdgcn_readfirstlane(arrive_at(all, barrier, warps));

	while (__hip_atomic_load(&all.arrivals[barrier], __ATOMIC_RELAXED,
				 __HIP_MEMORY_SCOPE_WORKGROUP) < full)
		__builtin_amdgcn_s_sleep(1);
	__builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

WEFT_DEVICE void prefetch(const void *)
{
}

WEFT_DEVICE void prefetch_range(const void *, uint32_t)
{
}

WEFT_DEVICE void relax()
{
	__builtin_amdgcn_s_sleep(1);
}

WEFT_DEVICE void delay(unsigned units)
{
	while (units--)
		__builtin_amdgcn_s_sleep(2);
}

WEFT_DEVICE unsigned ticks()
{
	return (unsigned)__builtin_readcyclecounter();
}

WEFT_DEVICE void memory_fence(bool system_scope)
{
	if (system_scope)
		__builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "");
	else
		__builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "agent");
}

/* If all that the block has written is uncached, L2 need not be written back. */
WEFT_DEVICE void store_flag(uint64_t *at, uint64_t value, bool system_scope, bool uncached)
{
	if (uncached) {
		__builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
		__builtin_amdgcn_s_waitcnt(0);
	} else if (system_scope) {
		__builtin_amdgcn_fence(__ATOMIC_RELEASE, "");
	} else {
		__builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent");
	}
	__atomic_store_n((GLOBAL uint64_t *)at, value, __ATOMIC_RELAXED);
}

/* Kernels never overlap under HIP. */
WEFT_DEVICE void wait_for_previous_kernel()
{
}

WEFT_DEVICE void allow_next_kernel()
{
}

/* An acquire invalidates caches that the application's kernels also use, so a poll is relaxed. */
WEFT_DEVICE uint64_t load_flag(const uint64_t *at)
{
	return __atomic_load_n((const GLOBAL uint64_t *)at, __ATOMIC_RELAXED);
}

/* Call this once load_flag() has seen the flag, and before the block reads what the flag guards. */
WEFT_DEVICE void after_flag()
{
	__builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "");
}

/* The uncached and line accesses have system scope, which is what makes them bypass the caches. */
template <class T> WEFT_DEVICE T load_uncached(const T *at)
{
	return __atomic_load_n((const GLOBAL T *)at, __ATOMIC_RELAXED);
}

template <class T> WEFT_DEVICE void store_uncached(T *at, T value)
{
	__atomic_store_n((GLOBAL T *)at, value, __ATOMIC_RELAXED);
}

WEFT_DEVICE weft_vector load_line(const void *at)
{
	four_words words = *(const volatile GLOBAL four_words *)at;

	return __builtin_bit_cast(weft_vector, words);
}

WEFT_DEVICE void store_line(void *at, weft_vector v)
{
	*(volatile GLOBAL four_words *)at = __builtin_bit_cast(four_words, v);
}

WEFT_DEVICE weft_vector load_vector(const void *at)
{
	return __builtin_bit_cast(weft_vector,
				  __builtin_nontemporal_load((const GLOBAL four_words *)at));
}

WEFT_DEVICE void store_vector(void *at, weft_vector v)
{
	*(GLOBAL four_words *)at = __builtin_bit_cast(four_words, v);
}

/* Returns the previous value. */
WEFT_DEVICE uint32_t atomic_add(uint32_t *at, uint32_t amount)
{
	return __hip_atomic_fetch_add(at, amount, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

WEFT_DEVICE unsigned leading_zeros(uint32_t word)
{
	return __builtin_clz(word);
}

WEFT_DEVICE float from_half(uint16_t code)
{
	return (float)__builtin_bit_cast(_Float16, code);
}

/* `a` goes into the low half. */
WEFT_DEVICE uint32_t to_halves(float a, float b)
{
	return __builtin_bit_cast(uint16_t, (_Float16)a) |
	       (uint32_t)__builtin_bit_cast(uint16_t, (_Float16)b) << 16;
}

WEFT_DEVICE uint32_t to_bfloats(float a, float b)
{
	return weft_bfloat_encode(a) | weft_bfloat_encode(b) << 16;
}
