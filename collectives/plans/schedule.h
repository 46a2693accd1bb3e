/* A schedule: the plans of all ranks for one collective, imported from MSCCL's XML. */
#ifndef WEFT_COLLECTIVES_SCHEDULE_H
#define WEFT_COLLECTIVES_SCHEDULE_H

#include <stdio.h>

#include "collectives/plans/plan.h"

#define WEFT_SCHEDULE_RANKS 256

struct weft_schedule {
	char name[64];
	enum weft_collective collective;
	int ranks, chunks;             /* the latter of the larger buffer */
	bool supports[2];              /* calls that are out of place, and in place */
	uint64_t min_bytes, max_bytes; /* of the larger buffer */
	uint64_t digest;               /* of all that it says */
	struct weft_plan *plans[WEFT_SCHEDULE_RANKS];
};

/*
 * msccl.c. Read one, and prove it right. Returns 0; -ESRCH if `ranks` is not 0 and it is for
 * another number; -EOPNOTSUPP for what Weft does not import; or -EINVAL. After a failure why has
 * the line and the cause, and there is nothing to free.
 */
int weft_schedule_read(struct weft_schedule *schedule, FILE *file, int ranks, char *why,
		       size_t size);
void weft_schedule_free(struct weft_schedule *schedule);

/* fold.c */
/* Whether it is meant for a call of that count. */
bool weft_schedule_matches(const struct weft_schedule *schedule, enum weft_collective collective,
			   uint64_t count, size_t element, bool in_place);
/* A copy of a checked plan with at most so many workers, and the number for its root. NULL without
 * memory. */
struct weft_plan *weft_plan_fold(const struct weft_plan *plan, int number, int workers);

#endif
