/* The matrix product that stands for a training step. cuBLAS is large, so it is loaded on demand.
 */
#include <dlfcn.h>
#include <library_types.h>
#include <stdio.h>

#include "tests/bench/gpu/bench.h"

#define SIDE 8192
#define CUBLAS_COMPUTE_32F 68
#define CUBLAS_GEMM_DEFAULT (-1)

typedef int gemm_function(void *handle, int transposes_a, int transposes_b, int m, int n, int k,
			  const void *alpha, const void *a, cudaDataType a_type, int a_stride,
			  const void *b, cudaDataType b_type, int b_stride, const void *beta,
			  void *c, cudaDataType c_type, int c_stride, int compute_type,
			  int algorithm);

static gemm_function *gemm;
static void *handle, *matrices[3];

static void prepare(cudaStream_t stream)
{
	char name[32];
	void *cublas;

	snprintf(name, sizeof(name), "libcublas.so.%d", CUDART_VERSION / 1000);
	cublas = dlopen(name, RTLD_NOW);
	must(!cublas, name);
	gemm = (gemm_function *)dlsym(cublas, "cublasGemmEx");
	MUST(((int (*)(void **))dlsym(cublas, "cublasCreate_v2"))(&handle));
	MUST(((int (*)(void *, cudaStream_t))dlsym(cublas, "cublasSetStream_v2"))(handle, stream));
	for (uint32_t i = 0; i < 3; i++) {
		MUST(cudaMalloc(&matrices[i], (size_t)SIDE * SIDE * 2));
		pattern_write((struct pattern){ matrices[i], .count = (size_t)SIDE * SIDE,
						.seed = i, .ranks = 1, .bf16 = true },
			      stream);
	}
}

void product_run(long count, cudaStream_t stream)
{
	const float alpha = 1, beta = 0;

	if (!gemm)
		prepare(stream);
	while (count--)
		MUST(gemm(handle, true, false, SIDE, SIDE, SIDE, &alpha, matrices[0], CUDA_R_16BF,
			  SIDE, matrices[1], CUDA_R_16BF, SIDE, &beta, matrices[2], CUDA_R_16BF,
			  SIDE, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
}
