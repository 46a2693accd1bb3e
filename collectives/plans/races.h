/* Finding races in imported plans, from the checker's log of the steps that it ran. */
#ifndef WEFT_COLLECTIVES_RACES_H
#define WEFT_COLLECTIVES_RACES_H

#include "collectives/plans/plan.h"

/*
 * One run of one step. Events are numbered from 1 in the order in which they ran, and event 0 is
 * all zeros. A cell is one chunk of a rank's memory, and is numbered from 1 within that rank. In
 * every field that names an event or a cell, 0 means none.
 */
struct weft_event {
	int rank, worker, step;
	int previous; /* the event of the same worker's previous step */
	int awaited;  /* the event of another worker's step that this one depends on */
	int sender;   /* the event whose message this one received */
	int read[2];  /* cells */
	int written;  /* a cell */
};

/*
 * Find two events that touch one cell in no fixed order, where at least one of them writes it.
 * `cells` is the number of cells of a rank. Returns 1 with the events' numbers in `pair`, 0 if
 * there is no race, or -ENOMEM.
 */
int weft_races_find(const struct weft_event *events, int count, int ranks, size_t cells,
		    int pair[2]);

#endif
