/* The kernel's primitives under CUDA. dialect.h describes them. */

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#define WEFT_DEVICE __device__ __forceinline__
#define WEFT_DEVICE_NOINLINE static __device__ __noinline__
#define WEFT_NUMERIC static WEFT_DEVICE
#define WEFT_KERNEL extern "C" __global__ __launch_bounds__(THREADS, 1)
#define WEFT_ARGUMENT const __grid_constant__
#define WEFT_SHARED(type, name) static __shared__ type name
#define WEFT_UNROLL _Pragma("unroll")
#define WEFT_NO_UNROLL _Pragma("unroll 1")

constexpr unsigned THREADS = WEFT_BLOCK_THREADS, WARP = WEFT_CUDA_WARP;
/* A check is rare because it reads the status in host memory, across PCIe. */
constexpr unsigned POLLS_PER_STOP_CHECK = 1 << 12;
constexpr bool WHOLE_LINES = true;

WEFT_DEVICE unsigned thread_number()
{
	return threadIdx.x;
}

WEFT_DEVICE unsigned thread_count()
{
	return blockDim.x;
}

WEFT_DEVICE unsigned block_number()
{
	return blockIdx.x;
}

WEFT_DEVICE unsigned block_count()
{
	return gridDim.x;
}

WEFT_DEVICE bool block_any(bool value)
{
	return __syncthreads_or(value);
}

/* This also reconverges the warp, so that its next access is one instruction. */
WEFT_DEVICE bool warp_any(bool value)
{
	return __any_sync(~0u, value);
}

/* These barriers are the hardware's, and block_any() has its first. */
struct barriers {
};

WEFT_DEVICE void begin_barriers(barriers &)
{
}

WEFT_DEVICE void arrive_at(barriers &, unsigned barrier, unsigned warps)
{
	__syncwarp();
	asm volatile("bar.arrive %0, %1;" ::"r"(barrier + 1), "r"(warps * WARP) : "memory");
}

WEFT_DEVICE void wait_at(barriers &, unsigned barrier, unsigned warps)
{
	__syncwarp();
	asm volatile("bar.sync %0, %1;" ::"r"(barrier + 1), "r"(warps * WARP) : "memory");
}

WEFT_DEVICE void prefetch(const void *at)
{
	asm volatile("prefetch.global.L1 [%0];" ::"l"(at));
}

/* The address and the length must be multiples of 16. */
WEFT_DEVICE void prefetch_range(const void *at, uint32_t bytes)
{
#if __CUDA_ARCH__ >= 900
	asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(at), "r"(bytes));
#else
	(void)at;
	(void)bytes;
#endif
}

WEFT_DEVICE void relax()
{
}

WEFT_DEVICE void delay(unsigned units)
{
	__nanosleep(100 * units);
}

WEFT_DEVICE unsigned ticks()
{
	return (unsigned)clock();
}

WEFT_DEVICE void memory_fence(bool system_scope)
{
	if (system_scope)
		asm volatile("fence.acq_rel.sys;" ::: "memory");
	else
		asm volatile("fence.acq_rel.gpu;" ::: "memory");
}

/* The last argument is ignored, because no memory is uncached under CUDA. */
WEFT_DEVICE void store_flag(uint64_t *at, uint64_t value, bool system_scope, bool)
{
	if (system_scope)
		asm volatile("st.release.sys.global.u64 [%0], %1;" ::"l"(at), "l"(value)
			     : "memory");
	else
		asm volatile("st.release.gpu.global.u64 [%0], %1;" ::"l"(at), "l"(value)
			     : "memory");
}

/*
 * wait_for_previous_kernel() and allow_next_kernel() matter only in a kernel that was launched to
 * overlap the previous one.
 */
WEFT_DEVICE void wait_for_previous_kernel()
{
#if __CUDA_ARCH__ >= 900
	asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

WEFT_DEVICE void allow_next_kernel()
{
#if __CUDA_ARCH__ >= 900
	asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/*
 * This is not an acquire, which would empty L1 of the program and the stack at every poll. None is
 * needed, because the data that a flag guards is read with loads that bypass L1.
 */
WEFT_DEVICE uint64_t load_flag(const uint64_t *at)
{
	return *(const volatile uint64_t *)at;
}

WEFT_DEVICE void after_flag()
{
}

template <class T> WEFT_DEVICE T load_uncached(const T *at)
{
	return *(const volatile T *)at;
}

template <class T> WEFT_DEVICE void store_uncached(T *at, T value)
{
	*(volatile T *)at = value;
}

WEFT_DEVICE weft_vector load_line(const void *at)
{
	weft_vector v;

	asm volatile("ld.volatile.global.v4.u32 {%0, %1, %2, %3}, [%4];"
		     : "=r"(v.words[0]), "=r"(v.words[1]), "=r"(v.words[2]), "=r"(v.words[3])
		     : "l"(at)
		     : "memory");
	return v;
}

WEFT_DEVICE void store_line(void *at, weft_vector v)
{
	asm volatile("st.volatile.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(at), "r"(v.words[0]),
		     "r"(v.words[1]), "r"(v.words[2]), "r"(v.words[3])
		     : "memory");
}

WEFT_DEVICE weft_vector load_vector(const void *at)
{
	return load_line(at);
}

WEFT_DEVICE void store_vector(void *at, weft_vector v)
{
	asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(at), "r"(v.words[0]),
		     "r"(v.words[1]), "r"(v.words[2]), "r"(v.words[3])
		     : "memory");
}

/* Returns the previous value. */
WEFT_DEVICE uint32_t atomic_add(uint32_t *at, uint32_t amount)
{
	return atomicAdd(at, amount);
}

WEFT_DEVICE unsigned leading_zeros(uint32_t word)
{
	return __clz((int)word);
}

WEFT_DEVICE float from_half(uint16_t code)
{
	return __half2float(__ushort_as_half(code));
}

/* Convert two floats, which is cheaper than one at a time. `a` goes into the low half. */
WEFT_DEVICE uint32_t to_halves(float a, float b)
{
	__half2_raw codes = __floats2half2_rn(a, b);

	return codes.x | (uint32_t)codes.y << 16;
}

WEFT_DEVICE uint32_t to_bfloats(float a, float b)
{
	__nv_bfloat162_raw codes = __floats2bfloat162_rn(a, b);

	return codes.x | (uint32_t)codes.y << 16;
}
