/* A communicator's selector, as the files of tuning/ share it. */
#ifndef WEFT_COLLECTIVES_TUNING_SELECTOR_H
#define WEFT_COLLECTIVES_TUNING_SELECTOR_H

#include "collectives/plans/schedule.h"
#include "collectives/tuning/funcs.h"
#include "collectives/tuning/tuning.h"

struct weft_selector {
	/* The set-up thread loads these fields, which are then constant. */
	struct weft_schedule *schedules; /* Each has only this rank's plan. */
	int schedule_count;
	struct weft_tuning table;
	struct weft_tuner *tuner; /* NULL if there is none */

	/*
	 * The answer to the latest query, since programs repeat their calls. The running thread
	 * writes it, and so does ncclGroupSimulateEnd, while no call runs.
	 */
	struct weft_algo_query cached_query;
	struct weft_algo_choice cached_choice;
};

/* Load the schedules of a folder that are for so many ranks, in the order of their files' names. */
int weft_msccl_dir_load(struct weft_selector *selector, const char *folder, int ranks, int rank);

/*
 * Load and start the tuner plugin, and mix its name into *digest. *out stays NULL if there is none.
 */
int weft_tuner_open(const struct weft_comm *comm, struct weft_tuner **out, uint64_t *digest);
/* tuner may be NULL. */
void weft_tuner_close(struct weft_tuner *tuner);
/* Let the tuner change the choice. `times` is the cost model's, from weft_plan_choose(). */
void weft_tuner_adjust(struct weft_tuner *tuner, enum nccl_func func, size_t bytes,
		       const double *times, struct weft_algo_choice *choice);

#endif
