/*
 * A kernel's threads as fibres of one CPU thread. Each fibre runs until it must wait, so the
 * threads are as far from lockstep as they can be.
 */
#ifndef WEFT_TESTS_SIM_FIBRES_H
#define WEFT_TESTS_SIM_FIBRES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SIM_THREADS 32
#define SIM_WARP 8

#ifdef __cplusplus
extern "C" {
#endif

/* A block has the given number of warps, if that is no more than SIM_THREADS make. */
void sim_run_grid(unsigned blocks, unsigned warps, void (*body)(const void *arguments),
		  const void *arguments);

unsigned sim_thread_number(void);
unsigned sim_thread_count(void);
unsigned sim_block_number(void);
unsigned sim_block_count(void);
void *sim_shared(size_t bytes);
void sim_yield(void);
/* A barrier of the block or of the warp. Returns whether any of its threads passed true. */
bool sim_any(bool value, bool warp);
/* As PTX's bar.sync, or without `waits` its bar.arrive, among so many warps. */
void sim_named_barrier(unsigned number, unsigned warps, bool waits);

/*
 * Load 16 aligned bytes. If a warp stores a line of 128 bytes, a warp that loads it and sees the
 * last word sees the others too, as on a GPU. That needs all of each warp's threads to do so
 * between the same two waits.
 */
void sim_load_line(const void *at, uint64_t out[2]);

struct sim_kernel {
	const void *function;
	void (*run)(const void *arguments);
	size_t argument_bytes;
};

/* In kernel.cpp. Returns NULL for any function but one of Weft's kernels. */
const struct sim_kernel *sim_find_kernel(const void *function);

#ifdef __cplusplus
}
#endif

#endif
