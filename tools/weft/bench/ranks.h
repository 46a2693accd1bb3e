/* Forking a job's ranks on this host, and watching over them. */
#ifndef WEFT_TOOLS_BENCH_RANKS_H
#define WEFT_TOOLS_BENCH_RANKS_H

/*
 * Run `body` in a child process for each rank, and wait until they have all ended. What `body`
 * returns is its process's exit status. Only rank 0 should write to standard output.
 *
 * If a rank fails or dies, or nobody reads the output any more, this says so and kills the ranks
 * that are left. Call it before any thread starts. Returns an exit status.
 */
int bench_fork_ranks(int ranks, int (*body)(int rank, void *context), void *context);

#endif
