/*
 * The inputs of a trial and the results that it must give. Every element follows from the trial's
 * seed, the rank and the index, so a rank can check its output without seeing another's input.
 */
#ifndef WEFT_TESTS_LIBRARY_REFERENCE_H
#define WEFT_TESTS_LIBRARY_REFERENCE_H

#include "tests/library/world.h"

enum buffer_role {
	INPUT_BUFFER,
	BIAS_BUFFER,
	OUTPUT_BUFFER,
};

/* Returns what a rank multiplies its input by under PREMULSUM. */
static inline int premulsum_scalar(int rank)
{
	return 1 + rank % 2;
}

/* Returns the number of elements in a rank's buffer. */
size_t reference_length(const struct trial *trial, int ranks, enum buffer_role role);
/* Write what the rank's buffer should hold. */
void reference_fill(const struct trial *trial, int ranks, int rank, enum buffer_role role,
		    char *buffer);
/* Fail the test, naming the first wrong element, unless the buffer holds what it should. */
void reference_check(const struct trial *trial, int ranks, int rank, enum buffer_role role,
		     const char *buffer);

#endif
