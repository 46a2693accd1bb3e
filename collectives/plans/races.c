/*
 * Finding races by vector clocks. Two workers of one rank may be ordered by messages that pass
 * through other ranks. So the search takes each rank in turn, and gives every event of every rank a
 * clock: the number of steps of each of that rank's workers that must be done before the event.
 */
#include "collectives/plans/races.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"

struct vector_clock {
	uint16_t done[WEFT_PLAN_WORKERS];
};

/*
 * The accesses to a cell since it was last written. A read is numbered as twice its event, plus its
 * index in that event's `read`.
 */
struct cell_history {
	int writer;    /* an event, or 0 */
	int last_read; /* a read, or 0 */
};

struct race_search {
	const struct weft_event *events;
	struct vector_clock *clocks; /* by event */
	struct cell_history *cells;
	int *earlier_reads; /* by read: the previous read of the same value, or 0 */
	int *pair;          /* the two events that were compared last */
};

/* Whether nothing makes the event `second` wait for the earlier event `first`, which may be 0. */
static bool is_unordered(const struct race_search *search, int first, int second)
{
	const struct weft_event *event = &search->events[first];

	search->pair[0] = first;
	search->pair[1] = second;
	return first && search->clocks[second].done[event->worker] <= event->step;
}

/* Add an event's reads and its write to the history. Returns whether one of them races. */
static bool accesses_race(const struct race_search *search, int number)
{
	const struct weft_event *event = &search->events[number];
	struct cell_history *cell;

	for (int i = 0; i < 2 && event->read[i]; i++) {
		cell = &search->cells[event->read[i]];
		if (is_unordered(search, cell->writer, number))
			return true;
		search->earlier_reads[2 * number + i] = cell->last_read;
		cell->last_read = 2 * number + i;
	}
	if (!event->written)
		return false;
	cell = &search->cells[event->written];
	for (int read = cell->last_read; read; read = search->earlier_reads[read])
		if (is_unordered(search, read / 2, number))
			return true;
	if (is_unordered(search, cell->writer, number))
		return true;
	*cell = (struct cell_history){ .writer = number };
	return false;
}

static bool rank_has_race(const struct race_search *search, int count, int rank)
{
	for (int number = 1; number <= count; number++) {
		const struct weft_event *event = &search->events[number];
		struct vector_clock clock = search->clocks[event->previous];

		for (int i = 0; i < WEFT_PLAN_WORKERS; i++)
			clock.done[i] =
				WEFT_MAX(clock.done[i], search->clocks[event->awaited].done[i]);
		for (int i = 0; i < WEFT_PLAN_WORKERS; i++)
			clock.done[i] =
				WEFT_MAX(clock.done[i], search->clocks[event->sender].done[i]);
		if (event->rank == rank)
			clock.done[event->worker] = (uint16_t)(event->step + 1);
		search->clocks[number] = clock;
		if (event->rank == rank && accesses_race(search, number))
			return true;
	}
	return false;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): it is written through the search */
int weft_races_find(const struct weft_event *events, int count, int ranks, size_t cells,
		    int pair[2])
{
	struct race_search search = { events,
				      calloc((size_t)count + 1, sizeof(struct vector_clock)),
				      calloc(cells + 1, sizeof(struct cell_history)),
				      calloc(2 * ((size_t)count + 1), sizeof(int)), pair };
	int found = search.clocks && search.cells && search.earlier_reads ? 0 : -ENOMEM;

	for (int rank = 0; !found && rank < ranks; rank++) {
		memset(search.cells, 0, (cells + 1) * sizeof(struct cell_history));
		found = rank_has_race(&search, count, rank);
	}
	free(search.clocks);
	free(search.cells);
	free(search.earlier_reads);
	return found;
}
