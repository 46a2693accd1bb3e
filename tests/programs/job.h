#ifndef WEFT_TESTS_PROGRAMS_JOB_H
#define WEFT_TESTS_PROGRAMS_JOB_H

#include "tests/programs/program.h"

/* Programs that have the same ranks and setting. They run in turn in one set of processes. */
struct job {
	const char *library;
	const struct program **programs;
	int program_count;
	enum layout layout;
	int timeout_s; /* for each program */
};

/*
 * Print "begin NAME" and "passed NAME" round each program, and stop at the first that fails or
 * hangs. Returns whether all passed. The caller must not have used CUDA, since this forks.
 */
bool job_run(const struct job *job);

#endif
