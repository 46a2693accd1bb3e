/*
 * One of three ranks, as a program that compute-sanitizer can run:  test-gpu-rank RANK
 * The ranks meet at NCCL_COMM_ID.
 */
#include <stdio.h>
#include <unistd.h>

#include "tests/gpu/harness.h"

/* This program has no Criterion, so it supplies what MUST() calls. */
_Noreturn void fail_test(const char *what, const char *file, int line)
{
	fprintf(stderr, "%s:%d: %s\n", file, line, what);
	_exit(1);
}

int main(int argc, char **argv)
{
	MUST(argc == 2 && getenv("NCCL_COMM_ID"));
	gpu_setup();
	gpu_run_process_rank((int)strtol(argv[1], NULL, 10));
	printf("Rank %s has the right results\n", argv[1]);
	return 0;
}
