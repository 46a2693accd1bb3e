#include "tests/gpu/poll.h"

/* Each thread polls 16 bytes, so eight warp lanes share an LL128 line and the last has its flag. */
static __global__ void poll(const char *buffer, uint32_t bytes, uint32_t message, uint32_t line,
			    unsigned *wrong)
{
	for (uint32_t at = (blockIdx.x * blockDim.x + threadIdx.x) * 4; at < bytes / 4;
	     at += gridDim.x * blockDim.x * 4) {
		for (bool waiting = true; __any_sync(~0u, waiting);) {
			uint32_t words[4];
			bool right = true, flagged;

			asm volatile("ld.volatile.global.v4.u32 {%0, %1, %2, %3}, [%4];"
				     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]),
				       "=r"(words[3])
				     : "l"(buffer + at * 4)
				     : "memory");
			for (uint32_t i = 0; i < 4; i++)
				if (words[i] != poll_word(message, line, at + i))
					right = false;
			flagged =
				__shfl_sync(~0u, words[2] == message && !words[3], threadIdx.x | 7);
			if (line == POLL_LL_LINE)
				flagged = words[1] == message && words[3] == message;
			if (waiting && flagged && !right)
				atomicAdd(wrong, 1);
			if (flagged)
				waiting = false;
		}
	}
}

cudaError_t poll_launch(const void *buffer, uint32_t bytes, uint32_t message, uint32_t line,
			unsigned *wrong, cudaStream_t stream)
{
	poll<<<32, 1024, 0, stream>>>((const char *)buffer, bytes, message, line, wrong);
	return cudaGetLastError();
}
