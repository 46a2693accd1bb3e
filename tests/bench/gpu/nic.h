/* An emulated NIC's copy engine: a resident block that copies at a set rate, in the order given. */
#ifndef WEFT_TESTS_BENCH_GPU_NIC_H
#define WEFT_TESTS_BENCH_GPU_NIC_H

#include <cuda_runtime_api.h>
#include <stdint.h>

#define NIC_DEPTH 1024

/*
 * The low word has the source, and the high word the destination, in 48 bits each. Above them are
 * the low 16 and the high 15 bits of the length. The top bit alternates with each lap of the queue,
 * starting at 1. The host writes the high word last, and the GPU reads both at once.
 */
struct nic_descriptor {
	uint64_t low, high;
};

/* It is in pinned host memory. Copies are numbered from 0. */
struct nic_queue {
	struct nic_descriptor descriptors[NIC_DEPTH];
	uint32_t completions[NIC_DEPTH]; /* the number of the last copy that has ended there, plus 1 */
	/* An idle block exits, because freeing any memory waits for it. It clears `running` last. */
	uint32_t resume_at, running;
};

#ifdef __cplusplus
extern "C"
#endif
cudaError_t nic_launch(struct nic_queue *queue, float bytes_per_ns, cudaStream_t stream);

#endif
