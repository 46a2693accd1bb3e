/* An emulated NIC's copy engine: resident blocks that each copy at a set rate, in the order given.
 */
#ifndef WEFT_TESTS_BENCH_GPU_NIC_H
#define WEFT_TESTS_BENCH_GPU_NIC_H

#include <cuda_runtime_api.h>
#include <stdalign.h>
#include <stdint.h>

#define NIC_DEPTH 1024
#define NIC_BLOCKS 2 /* One cannot store 50 GB/s. Each has a queue, and half of every message. */
#define NIC_PACKET_BYTES 4096

/*
 * The low word has the source, and the high word the destination, in 48 bits each. Above them are
 * the low 16 and the high 15 bits of the length. The top bit alternates with each lap of the queue,
 * starting at 1. The host writes the high word last, and the GPU reads both at once.
 */
struct nic_descriptor {
	alignas(16) uint64_t low;
	uint64_t high;
};

/* It is in pinned host memory. Copies are numbered from 0. */
struct nic_queue {
	alignas(128) struct nic_descriptor descriptors[NIC_DEPTH];
	uint32_t completions[NIC_DEPTH]; /* the number of the last copy that has ended there, plus 1
					  */
	uint32_t stop;                   /* The host sets this to make the block exit. */
};

#ifdef __cplusplus
extern "C"
#endif
	cudaError_t nic_launch(struct nic_queue *queues, uint32_t next, float bytes_per_ns,
			       cudaStream_t stream);

#endif
