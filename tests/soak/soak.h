/*
 * The soak: random collectives and puts, with every element checked, while a thread injects faults.
 */
#ifndef WEFT_TESTS_SOAK_H
#define WEFT_TESTS_SOAK_H

#include <unistd.h>

#include "tests/library/world.h"

#define SOAK_FAULT_KINDS 16

struct soak_fault {
	const char *name;
	/* Cause the fault and undo it. Returns whether it is known to have hit the traffic. */
	bool (*inject)(uint64_t *random);
};

/* What differs between transports. Only a fault is required. */
struct soak_hooks {
	struct soak_fault faults[SOAK_FAULT_KINDS];
	/* Whether the run has shown all that it must. The soak goes on until it has. */
	bool (*has_covered_enough)(void);
	/* Fail if the transport has leaked. No fault and no call is running meanwhile. */
	void (*check_resources)(void);
};

/*
 * Run for TEST_SECONDS (default 2) from the seed TEST_FIRST_SEED, and until each kind of fault has
 * hit and a lane has failed over. Then print how often each kind hit.
 *
 * Descriptors and threads are checked exactly, in a run of any length: after each tenth of the run
 * that had a fault, and after the last communicator is destroyed. Allocated memory has no exact
 * value, so it is checked only in runs of 10 minutes or more, over whose second half it may grow by
 * at most 5%.
 */
void soak(const struct soak_hooks *hooks);
void soak_sleep_up_to(uint64_t *random, size_t ms);

/* Reset every TCP connection of the process. It hits if there was one. */
bool soak_reset_sockets(uint64_t *random);
/* Flip bits in what TCP is given to send. It hits if Weft has counted a wrong checksum. */
bool soak_corrupt_sockets(uint64_t *random);
/* Limit the rate of some TCP sockets. It hits if data has had to wait for that. */
bool soak_slow_sockets(uint64_t *random);

#endif
