/*
 * Helpers for the tests of MSCCL schedules, tuning and CollNet, which steer the choice of
 * algorithm. Those tests are compiled into the library's suite and, with ON_GPU, into the GPU's.
 */
#ifndef WEFT_TESTS_LIBRARY_ALGO_CHOICE_H
#define WEFT_TESTS_LIBRARY_ALGO_CHOICE_H

#include <dlfcn.h>
#include <stdio.h>

#include "tests/library/comm_trace.h"
#include "tests/library/third_party.h"
#include "tests/library/world.h"

/* ENGINE is the first column of the rows of a tuning table that apply in this suite. */
#ifdef ON_GPU
#include "tests/gpu/harness.h"
#define ENGINE "gpu"
#else
#define ENGINE "cpu"
#endif

static inline void algo_choice_setup(void)
{
	library_setup_with_log();
#ifdef ON_GPU
	gpu_setup();
#endif
}

/*
 * Make the setting name the stand-in plugin whose net and CollNet are of this version. Its tuner's
 * version is lower by 4, and above net version 10 it has no tuner.
 */
static inline struct third_party *use_third_party(const char *setting, int version)
{
	struct third_party *plugin;
	char name[64];

	snprintf(name, sizeof(name), "libtest-net-v%d.so", version);
	setenv(setting, name, 1);
	plugin = dlsym(dlopen(name, RTLD_NOW), "third_party");
	MUST(plugin);
	return plugin;
}

/* Run and check a trial on a new world. Returns how many ranks ran it by the algorithm. */
static inline int ranks_choosing(enum weft_algorithm algorithm, int ranks, enum layout layout,
				 struct trial trial)
{
	struct world world;
	int count;

	world_open(&world, ranks, layout);
	world_try(&world, &trial, 1);
	count = traced_ranks_last_by(algorithm);
	world_close(&world);
	return count;
}

/* Start two ranks, of which only rank 1 has the setting. They must fail, and log the clue. */
static inline void check_init_fails(const char *setting, const char *value, const char *clue)
{
	char *own_value = strdup(value); /* value may point into the environment */
	ncclComm_t comms[2];
	ncclUniqueId id;

	OK_OR_WHY(ncclGetUniqueId(&id));
	OK_OR_WHY(ncclGroupStart());
	for (int rank = 0; rank < 2; rank++) {
		setenv(setting, rank == 1 ? own_value : "", 1);
		OK_OR_WHY(ncclCommInitRank(&comms[rank], 2, id, rank));
	}
	MUST(ncclGroupEnd() == ncclInvalidUsage);
	MUST(log_count(clue) > 0);
	for (int rank = 0; rank < 2; rank++)
		ncclCommAbort(comms[rank]);
	unsetenv(setting);
	free(own_value);
}

#endif
