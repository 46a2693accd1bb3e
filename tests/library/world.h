/*
 * The harness of the library's tests. A world is a set of communicators whose ranks are all in this
 * process. A trial is one collective, whose result is checked against a reference. A part is one
 * rank's share of a trial. Every function fails the test if a call to the library fails, unless it
 * returns an ncclResult_t.
 */
#ifndef WEFT_TESTS_LIBRARY_WORLD_H
#define WEFT_TESTS_LIBRARY_WORLD_H

#include <nccl.h>
#include <stdlib.h>

#include "collectives/plans/plan.h"
#include "tests/library/log.h"
#include "tests/support/pair.h"

#define MAX_RANKS 128

/* Fail the test with the library's error text unless the call returns ncclSuccess. */
#define OK_OR_WHY(call)                                                                            \
	do {                                                                                       \
		if ((call) != ncclSuccess)                                                         \
			fail_test(ncclGetLastError(NULL), __FILE__, __LINE__);                     \
	} while (0)

/* How a world's ranks are spread over hosts, which NCCL_HOSTID makes up. */
enum layout {
	SHARED,  /* all ranks on one host */
	NETWORK, /* a host for each rank */
	PAIRS,   /* two ranks on each host, whose numbers are not adjacent */
	UNEVEN,  /* three ranks on each host, and the remainder on the last */
	LAYOUTS
};

struct world {
	int ranks;
	ncclComm_t comms[MAX_RANKS];
};

/* world.c */

/* Set what every test needs: loopback, host memory, and no log unless TEST_VERBOSE is set. */
void library_setup(void);
/* Call library_setup(), and send the log to a file that the functions of log.h read. */
void library_setup_with_log(void);
/* Put the text in a new file, and make its path the setting's value. Returns the path. */
const char *set_file(const char *setting, const char *text);
/* Set NCCL_COMM_ID to a loopback port, which is kept from other programs until the test ends. */
void set_loopback_comm_id(void);

void world_open(struct world *world, int ranks, enum layout layout);
void world_close(struct world *world);
/* Run body for each rank on a thread of its own, and wait for all of them. */
void each_rank(struct world *world, void (*body)(struct world *world, int rank));

/* trial.c */

/* A trial's operator is one of NCCL's ncclRedOp_t, or PREMULSUM. */
enum {
	PREMULSUM = ncclNumOps,
	OPERATORS
};

struct trial {
	enum weft_collective collective;
	ncclDataType_t type;
	int op, root;
	size_t count;
	size_t skew; /* elements by which the buffers are moved off their natural alignment */
	bool in_place, biased;
	bool allocated;  /* all buffers are from ncclMemAlloc; otherwise the seed picks some */
	bool registered; /* the buffers are registered until the part is freed */
	uint64_t seed;
};

/* How a trial reaches GPU memory. */
struct gpu_hooks {
	/* Returns a copy of the bytes on the GPU, which need not be freed. */
	void *(*upload)(const void *host, size_t bytes);
	/* Wait for the communicator's calls, which must succeed, and then copy to the host. */
	void (*download)(ncclComm_t comm, void *host, const void *copy, size_t bytes);
	void *(*stream_of)(ncclComm_t comm);
};

/* While this is NULL, trials run on host memory. Otherwise they run on copies on the GPU. */
extern const struct gpu_hooks *gpu_hooks;

/* A trial that is in place has its output in INPUT_MEMORY. Only a biased one has BIAS_MEMORY. */
enum part_memory {
	INPUT_MEMORY,
	OUTPUT_MEMORY,
	BIAS_MEMORY,
	PART_MEMORIES
};

struct part {
	char *memory[PART_MEMORIES];   /* each holds a buffer between two guards */
	size_t bytes;                  /* the size of each memory */
	bool allocated[PART_MEMORIES]; /* it is from ncclMemAlloc, and not from malloc */
	char *gpu_copies[PART_MEMORIES];
	char *input, *output, *bias; /* the buffers, on the host */
	ncclComm_t comm;
	void *registrations[OUTPUT_MEMORY + 1];
};

/* Allocate a rank's buffers, and fill its input and bias. */
void part_fill(struct part *part, const struct trial *trial, int ranks, int rank);
/* Translate an address in one of the part's memories to the address that the library is given. */
char *part_address(const struct part *part, enum part_memory which, char *on_host);
ncclResult_t part_call(struct part *part, const struct trial *trial, ncclComm_t comm);
/* Repeat the call without uploading or registering. The operator must not be PREMULSUM. */
ncclResult_t part_call_again(const struct part *part, const struct trial *trial);
/* Check every element of the output, and that the input and the guards are intact. Then free. */
void part_check(struct part *part, const struct trial *trial, int ranks, int rank);
void part_free(struct part *part);
/* Fill, call and check one rank's part. The other ranks must be run by other threads. */
void rank_try(ncclComm_t comm, const struct trial *trial, int ranks, int rank);
/* Fill, call and check every rank's part of every trial, with all calls in one group. */
void world_try(struct world *world, const struct trial *trials, int count);

struct trial random_trial(uint64_t *random, int ranks, size_t max_count);
/* Change the trial's collective, and drop the options that the new collective lacks. */
void trial_set_collective(struct trial *trial, enum weft_collective collective);

#endif
