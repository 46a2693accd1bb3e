#include <cooperative_groups.h>

#include "tests/programs/kernels.h"

static __device__ unsigned long long nanoseconds(void)
{
	unsigned long long now;

	asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
	return now;
}

static __global__ void nap(int milliseconds)
{
	unsigned long long end = nanoseconds() + milliseconds * 1000000ULL;

	while (nanoseconds() < end)
		;
}

static __global__ void meet(void)
{
	cooperative_groups::this_grid().sync();
}

cudaError_t launch_nap(int milliseconds, cudaStream_t stream)
{
	nap<<<1, 1, 0, stream>>>(milliseconds);
	return cudaGetLastError();
}

cudaError_t launch_on_whole_gpu(cudaStream_t stream)
{
	const int threads = 1024;
	int device, multiprocessors, blocks;
	cudaError_t error = cudaGetDevice(&device);

	if (!error)
		error = cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount,
					       device);
	if (!error)
		error = cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, meet, threads, 0);
	if (!error)
		error = cudaLaunchCooperativeKernel((void *)meet, multiprocessors * blocks, threads,
						    NULL, 0, stream);
	return error;
}
