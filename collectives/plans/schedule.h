/* A schedule: the plans of all ranks for one collective, imported from MSCCL's XML. */
#ifndef WEFT_COLLECTIVES_SCHEDULE_H
#define WEFT_COLLECTIVES_SCHEDULE_H

#include <stdio.h>

#include "collectives/plans/plan.h"

#define WEFT_SCHEDULE_RANKS 256

struct weft_schedule {
	char name[64];
	enum weft_collective collective;
	int ranks;
	int chunks;                    /* of the call's larger buffer */
	bool supports[2];              /* indexed by whether the call is in place */
	uint64_t min_bytes, max_bytes; /* of the call's larger buffer */
	uint64_t digest;               /* a hash of the file's values, which ranks compare */
	struct weft_plan *plans[WEFT_SCHEDULE_RANKS];
};

/* msccl.c */

/*
 * Read a schedule, and prove it right with weft_plans_check(). Returns 0, or:
 *
 *   -ESRCH       `ranks` is not 0, and the file is for another number of ranks
 *   -EOPNOTSUPP  the file has a collective or a step that Weft does not import
 *   -EINVAL      the file is malformed or wrong
 *
 * After a failure, `why` has the line and the cause, and there is nothing to free.
 */
int weft_schedule_read(struct weft_schedule *schedule, FILE *file, int ranks, char *why,
		       size_t size);
void weft_schedule_free(struct weft_schedule *schedule);

/* fold.c */

/* Whether the schedule can run a call of `count` elements of `element_size` bytes each. */
bool weft_schedule_matches(const struct weft_schedule *schedule, enum weft_collective collective,
			   uint64_t count, size_t element_size, bool in_place);
/*
 * Copy one of a schedule's plans into a plan of at most `workers` workers. The copy's `root` is
 * `number`, which tells schedules apart. Returns NULL if there is no memory.
 */
struct weft_plan *weft_plan_fold(const struct weft_plan *plan, int number, int workers);

#endif
