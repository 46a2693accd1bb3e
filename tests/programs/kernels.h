#ifndef WEFT_TESTS_PROGRAMS_KERNELS_H
#define WEFT_TESTS_PROGRAMS_KERNELS_H

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

/* One thread that runs for so long. */
cudaError_t launch_nap(int milliseconds, cudaStream_t stream);
/* A cooperative kernel that starts only when every multiprocessor is free. */
cudaError_t launch_on_whole_gpu(cudaStream_t stream);

#ifdef __cplusplus
}
#endif

#endif
