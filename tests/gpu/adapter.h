/* Two simulated RDMA adapters, "a" and "b", which reach GPU memory through a peer-memory client. */
#ifndef WEFT_TESTS_GPU_ADAPTER_H
#define WEFT_TESTS_GPU_ADAPTER_H

#include "tests/gpu/harness.h"
#include "tests/rdma/simulated.h"

#define ADAPTERS 2

extern struct sim_device *adapters[ADAPTERS];

/* Where adapter "a" is. Adapter "b" is always under another CPU. */
enum adapter_place {
	ON_GPUS_SWITCH, /* behind the first GPU's PCIe switch */
	ON_GPUS_CPU,    /* behind another switch of the first GPU's CPU */
};

/*
 * Add the adapters, and describe them in NCCL_TOPO_FILE. This also makes WEFT_STALL_MS so long that
 * a slow machine causes no failover. A test that needs a quick recovery sets it again.
 */
void adapters_add(enum adapter_place place);
void adapters_set_ports(bool up);
/* Count the memory regions that are registered with the adapters now and lie in GPU memory. */
int adapters_gpu_regions(void);

#endif
