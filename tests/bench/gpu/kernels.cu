/* The kernels with which gpu-bench writes and checks its data, and holds back a stream. */
#include <cuda_bf16.h>
#include <stdio.h>

#include "tests/bench/gpu/bench.h"

constexpr unsigned THREADS = 256, MAX_BLOCKS = 2048;

static __device__ float value_at(const pattern &p, uint64_t i)
{
	uint32_t hash = ((uint32_t)(p.first_index + i) + p.seed) * 2654435761u, sum = 0;

	hash ^= hash >> 15;
	for (int rank = p.first_rank; rank < p.first_rank + p.ranks; rank++)
		sum += hash * (2246822519u + 7654322u * rank) >> 27;
	return p.ranks ? (float)sum : -1;
}

/* Without `wrong` it writes the pattern. */
static __global__ void visit(pattern p, volatile uint32_t *wrong)
{
	auto *halves = (__nv_bfloat16 *)p.data;
	auto *floats = (float *)p.data;

	for (uint64_t i = blockIdx.x * THREADS + threadIdx.x; i < p.count;
	     i += gridDim.x * THREADS) {
		float value = value_at(p, i);

		if (!wrong && p.bf16) {
			halves[i] = __float2bfloat16(value);
		} else if (!wrong) {
			floats[i] = value;
		} else if ((p.bf16 ? __bfloat162float(halves[i]) : floats[i]) != value) {
			*wrong = 1;
			return;
		}
	}
}

static __global__ void gate(const volatile uint32_t *open)
{
	for (int naps = 0; !*open && naps < 1000000; naps++)
		__nanosleep(1000);
	/* The first kernel that can print waits for an idle GPU, and NCCL's can. */
	if (!*open)
		printf("gpu-bench: the calls did not fit behind the gate\n");
}

void pattern_check(pattern p, volatile uint32_t *wrong, cudaStream_t stream)
{
	unsigned blocks = p.count / THREADS < MAX_BLOCKS ? p.count / THREADS + 1 : MAX_BLOCKS;

	visit<<<blocks, THREADS, 0, stream>>>(p, wrong);
	MUST(cudaGetLastError());
}

void pattern_write(pattern p, cudaStream_t stream)
{
	pattern_check(p, nullptr, stream);
}

void gate_close(const volatile uint32_t *open, cudaStream_t stream)
{
	gate<<<1, 1, 0, stream>>>(open);
	MUST(cudaGetLastError());
}
