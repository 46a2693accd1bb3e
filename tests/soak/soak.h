/*
 * The soak: random collectives and puts, with every element checked, while a thread injects faults.
 */
#ifndef WEFT_TESTS_SOAK_H
#define WEFT_TESTS_SOAK_H

#include <unistd.h>

#include "tests/library/world.h"

/* What differs between transports. Only inject_fault is required. */
struct soak_hooks {
	/* Cause one fault, and undo it before returning. */
	void (*inject_fault)(uint64_t *random);
	/* Whether the run has shown all that it must. The soak goes on until it has. */
	bool (*has_covered_enough)(void);
	/* Fail if the transport has leaked. No fault and no call is running meanwhile. */
	void (*check_resources)(void);
};

/*
 * Run for TEST_SECONDS (default 2) from the seed TEST_FIRST_SEED, and until a lane has failed over.
 *
 * Descriptors and threads are checked exactly, in a run of any length: after each tenth of the run
 * that had a fault, and after the last communicator is destroyed. Allocated memory has no exact
 * value, so it is checked only in runs of 10 minutes or more, over whose second half it may grow by
 * at most 5%.
 */
void soak(const struct soak_hooks *hooks);
/* A fault: reset every TCP connection of the process. */
void soak_reset_sockets(uint64_t *random);

#endif
