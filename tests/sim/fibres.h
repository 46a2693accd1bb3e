/*
 * A kernel's threads as fibres of one CPU thread. Each fibre runs until it must wait, so the
 * threads are as far from lockstep as they can be.
 */
#ifndef WEFT_TESTS_SIM_FIBRES_H
#define WEFT_TESTS_SIM_FIBRES_H

#include <stdbool.h>
#include <stddef.h>

#define SIM_THREADS 16
#define SIM_WARP 8

#ifdef __cplusplus
extern "C" {
#endif

void sim_run_grid(unsigned blocks, void (*body)(const void *arguments), const void *arguments);

unsigned sim_thread_number(void);
unsigned sim_block_number(void);
unsigned sim_block_count(void);
void *sim_shared(size_t bytes);
void sim_yield(void);
/* Yield after a poll that found nothing. */
void sim_relax(void);
/* A barrier of the block or of the warp. Returns whether any of its threads passed true. */
bool sim_any(bool value, bool warp);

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
