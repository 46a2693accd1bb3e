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
/* A barrier of the block or of the warp. Returns whether any of its threads passed true. */
bool sim_any(bool value, bool warp);

/* kernel.cpp */
void sim_kernel_tiny(const void *arguments);
void sim_kernel_one(const void *arguments);
void sim_kernel_many(const void *arguments);

#ifdef __cplusplus
}
#endif

#endif
