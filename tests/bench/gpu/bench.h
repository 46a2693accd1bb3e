/* What the files of gpu-bench share. */
#ifndef WEFT_TESTS_BENCH_GPU_BENCH_H
#define WEFT_TESTS_BENCH_GPU_BENCH_H

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MUST(call) must((int)(call), #call)

/* main.c: end the program unless the status is 0. */
void must(int status, const char *call);

/*
 * Each element is the sum of the inputs of `ranks` ranks from first_rank on. Inputs are small whole
 * numbers, so the sum is exact in any order. With no ranks, each is a value that no sum has.
 */
struct pattern {
	void *data;
	uint64_t first_index, count;
	uint32_t seed;
	int first_rank, ranks;
	bool bf16;
};

/* kernels.cu */

void pattern_write(struct pattern pattern, cudaStream_t stream);
/* Sets *wrong, which is in pinned memory, if any element differs. */
void pattern_check(struct pattern pattern, volatile uint32_t *wrong, cudaStream_t stream);
/* Hold the stream until *open is set in pinned memory, or for a second. */
void gate_close(const volatile uint32_t *open, cudaStream_t stream);

/* fabric.c, which is a plugin. Returns CUDA's error. */
int fabric_run(bool runs);

/* product.c: queue so many bf16 matrix products by cuBLAS, always on the same stream. */
void product_run(long count, cudaStream_t stream);

#ifdef __cplusplus
}
#endif

#endif
