/*
 * What the simulated GPU's kernels do, for tests to watch. Tests cannot run code of their own on a
 * kernel's fibres, which no sanitizer can follow.
 */
#ifndef WEFT_TESTS_SIM_WATCH_H
#define WEFT_TESTS_SIM_WATCH_H

#include <stdbool.h>
#include <stddef.h>

#define SIM_WATCHED_BLOCKS 8

struct sim_watch {
	bool is_on;        /* Nothing below is recorded without this. */
	bool holds_fences; /* A thread that publishes its block's stores waits while this is set. */
	size_t short_threads, other_threads; /* that have run, by their kind of kernel */
	size_t stored_bytes;                 /* in vectors */
	const void *last_poll;
	const void *first_loads[SIM_WATCHED_BLOCKS]; /* of a vector, by the block's number */
};

#ifdef __cplusplus
extern "C" {
#endif

/* The counts are exact only while one kernel runs. */
extern __attribute__((visibility("default"))) volatile struct sim_watch sim_watch;

#ifdef __cplusplus
}
#endif

#endif
