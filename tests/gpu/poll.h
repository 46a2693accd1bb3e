/* A kernel that reads data the moment that its flag shows, as NCCL's do under LL and LL128. */
#ifndef WEFT_TESTS_GPU_POLL_H
#define WEFT_TESTS_GPU_POLL_H

#include <cuda_runtime_api.h>
#include <stdint.h>

#ifdef __CUDACC__
#define POLL_HOST_DEVICE __host__ __device__
extern "C" {
#else
#define POLL_HOST_DEVICE
#endif

/* The 32-bit words of a line, which ends with its flag. LL's flag is one word, and LL128's two. */
#define POLL_LL_LINE 2
#define POLL_LL128_LINE 32

/* Returns word `at` of a message. A flag is the message's number, and the data is a hash. */
static inline POLL_HOST_DEVICE uint32_t poll_word(uint32_t message, uint32_t line, uint32_t at)
{
	uint32_t flag_at = line == POLL_LL_LINE ? line - 1 : line - 2;

	if (at % line == flag_at)
		return message;
	if (at % line > flag_at) /* the upper half of LL128's flag */
		return 0;
	return (at + 1) * 2654435761u + message;
}

/* Adds 1 to *wrong for each thread that sees a flag beside wrong data. 512 must divide bytes. */
cudaError_t poll_launch(const void *buffer, uint32_t bytes, uint32_t message, uint32_t line,
			unsigned *wrong, cudaStream_t stream);

#ifdef __CUDACC__
}
#endif

#endif
