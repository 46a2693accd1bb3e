/*
 * The stand-in for CUDA: what its files share, and what tests may ask of it. Its rules are those of
 * CUDA's manual, and of what a driver of release 580 does on an H200.
 *
 * There are three GPUs of 16 multiprocessors. These variables are read at every call:
 *
 *   CUDA_VISIBLE_DEVICES         digits with commas, as in CUDA
 *   CUDA_DEVICE_MAX_CONNECTIONS  with 1, all streams share one hardware queue
 *   SIM_GPU_LINKS                a letter for each of the pairs 0-1, 0-2 and 1-2: n for NVLink,
 *                                which is the default, p for peer access over PCIe, - for none
 *   SIM_GPU_UNITS                another number of multiprocessors
 *   SIM_HOPPER                   if set, the GPUs are sm_90 and not sm_80
 *   SIM_NO_VMM                   if set, there is no VMM, and IPC memory lives while it is
 *                                mapped, as under HIP. Nor can a stream wait for a value.
 *   SIM_STREAM_DEPTH             the operations that a stream holds before a call blocks: 1024
 */
#ifndef WEFT_TESTS_SIM_GPU_H
#define WEFT_TESTS_SIM_GPU_H

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdbool.h>

#define SIM_GPUS 3

/* A bit for each GPU on which the process has a context. Hiding GPUs does not change the bits. */
unsigned sim_gpu_contexts(void);
/* How many blocks of the process's kernels are on a GPU now. */
unsigned sim_gpu_resident_blocks(void);
/* The bytes of host memory that are pinned now. */
size_t sim_gpu_pinned_bytes(void);
/* The GPU that has the memory, through whatever mapping, or -1 for memory of the host. */
int sim_gpu_of_memory(const void *address);
/* How many nodes of a graph record or wait for an event from outside it. */
unsigned sim_graph_event_nodes(cudaGraph_t graph);

/* The rest is for the stand-in's own files. A GPU is known by its number with none hidden. */

/* Returns -1 if the process has no such device. */
int sim_gpu_of_device(int device);
/* The thread's GPU. Like any call that needs a context, this makes one if the thread has none. */
int sim_current_gpu(void);
bool sim_gpus_reach(int a, int b);
bool sim_has_vmm(void);
int sim_setting(const char *name, int preset);

#endif
