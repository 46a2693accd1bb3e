/*
 * The symbolic checker. Each chunk of each input is a random number and reducing is adding, so a
 * wrong sum passes about once in 2^64. Every FIFO has one writer and one reader, so if one order of
 * running ends, all do. Workers of a rank that raced on a chunk could still differ by order. So
 * built-in plans are run both forwards and backwards, and imported ones are searched for races.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "collectives/plans/races.h"

#define UNSET UINT64_C(0xdeadbeefdeadbeef)
#define FINISHED UINT64_C(0x9e3779b97f4a7c15) /* added by a step marked last */
#define NO_MEMORY "cannot be checked for want of memory"

struct message {
	struct message *next;
	int span;
	int sender;     /* its event */
	uint64_t *home; /* of the values, if they are lent */
	uint64_t values[];
};

struct fifo {
	struct fifo *next; /* between the same ranks */
	struct message *oldest, *newest;
	int lane, count;
};

struct cursor {
	int slice, step;
};

struct run {
	struct weft_plan *const *plans;
	int ranks, members; /* the latter with the switch */
	int slots, slices;
	int chunks; /* of the longest buffer */
	bool in_place;
	uint64_t *memory;    /* by rank, slice, buffer and chunk */
	struct fifo **fifos; /* by writer and reader */
	struct cursor *cursors;
	struct weft_event *events; /* of imported plans only */
	int event_count;
	char *why;
	size_t size;
};

static uint64_t symbol(int rank, int slice, int chunk)
{
	uint64_t x = ((uint64_t)rank << 44 | (uint64_t)slice << 32 | (uint64_t)chunk) + 1;

	x = (x ^ x >> 31) * UINT64_C(0xbf58476d1ce4e5b9);
	return (x ^ x >> 29) * UINT64_C(0x94d049bb133111eb);
}

/* How many chunks a rank's buffer has. */
static int length_of(const struct run *run, int rank, int kind)
{
	const struct weft_plan *plan = run->plans[rank];
	bool root = rank == plan->root, input = kind == WEFT_INPUT;

	if (kind == WEFT_SCRATCH)
		return plan->scratch_chunks;
	switch (plan->collective) {
	case WEFT_BROADCAST:
	case WEFT_REDUCE:
		return root || input == (plan->collective == WEFT_REDUCE) ? plan->chunks : 0;
	case WEFT_ALL_GATHER:
	case WEFT_REDUCE_SCATTER:
		return input == (plan->collective == WEFT_ALL_GATHER) ? plan->chunks_per_count
								      : plan->chunks;
	case WEFT_GATHER:
	case WEFT_SCATTER:
		return input == (plan->collective == WEFT_GATHER) ? 1 : root * run->ranks;
	default:
		return plan->chunks;
	}
}

/* Counted from 1. In place, the shorter buffer is the rank's own share of the longer. */
static int cell_number(const struct run *run, int rank, int kind, int chunk)
{
	const struct weft_plan *plan = run->plans[rank];

	if (run->in_place && kind != WEFT_SCRATCH && weft_count_is_per_rank(plan->collective) &&
	    length_of(run, rank, kind) == plan->chunks_per_count)
		chunk += rank * plan->chunks_per_count;
	return (run->in_place && kind == WEFT_OUTPUT ? WEFT_INPUT : kind) * run->chunks + chunk + 1;
}

static uint64_t *cell(const struct run *run, int rank, int kind, int slice, int chunk)
{
	return run->memory +
	       (size_t)(rank * run->slices + slice) * WEFT_PEER * (size_t)run->chunks +
	       cell_number(run, rank, kind, chunk) - 1;
}

/* NULL without memory. */
static struct fifo *fifo_of(const struct run *run, int rank, struct weft_operand operand,
			    bool outward)
{
	bool switched = rank < run->ranks &&
			weft_channel_is_collnet(run->plans[rank]->traffic, operand.channel);
	int peer = switched ? run->ranks : operand.index;
	struct fifo **at =
		&run->fifos[outward ? rank * run->members + peer : peer * run->members + rank];

	while (*at && (*at)->lane != operand.channel)
		at = &(*at)->next;
	if (!*at && (*at = calloc(1, sizeof(**at))))
		(*at)->lane = operand.channel;
	return *at;
}

static struct cursor *cursor_of(const struct run *run, int rank, int worker)
{
	return &run->cursors[rank * WEFT_PLAN_WORKERS + worker];
}

static void name_step(const struct run *run, int rank, int worker, int number)
{
	const struct weft_step *step = &run->plans[rank]->workers[worker].steps[number];

	weft_text_append(run->why, run->size, "rank %d, %s %d, step %d ", rank,
			 step->xml_line ? "block" : "worker", worker, step->xml_id);
	if (step->xml_line)
		weft_text_append(run->why, run->size, "(line %d) ", step->xml_line);
}

static bool blame(const struct run *run, const struct weft_event *event, const char *what)
{
	name_step(run, event->rank, event->worker, event->step);
	weft_text_append(run->why, run->size, "%s", what);
	return false;
}

/* Returns the operand that the step waits for, the count if it waits for a worker, or -1. */
static int obstacle(const struct run *run, int rank, const struct weft_step *step)
{
	if (step->after_worker >= 0) {
		const struct cursor *other = cursor_of(run, rank, step->after_worker);

		if (!other->slice && other->step <= step->after_step)
			return step->sources + step->destinations;
	}
	for (int i = 0; i < step->sources + step->destinations; i++) {
		const struct fifo *fifo =
			step->operands[i].kind == WEFT_PEER
				? fifo_of(run, rank, step->operands[i], i >= step->sources)
				: NULL;

		if (fifo && fifo->count == (i < step->sources ? 0 : run->slots))
			return i;
	}
	return -1;
}

/* These three return what is wrong, or NULL. */
static const char *add_source(struct run *run, struct weft_event *event, int slice,
			      struct weft_operand source, struct message *sum)
{
	struct fifo *fifo;
	struct message *message;

	if (source.kind != WEFT_PEER) {
		const uint64_t *values = cell(run, event->rank, source.kind, slice, source.index);

		event->read[!!event->read[0]] =
			cell_number(run, event->rank, source.kind, source.index);
		for (int i = 0; i < sum->span; i++)
			sum->values[i] += values[i];
		return *values == UNSET ? "reads a chunk that nothing has written" : NULL;
	}
	if (!(fifo = fifo_of(run, event->rank, source, false)) || !(message = fifo->oldest))
		return NO_MEMORY;
	if (message->span != sum->span)
		return "receives another number of chunks than was sent";
	if (message->home &&
	    memcmp(message->home, message->values, (size_t)sum->span * sizeof(uint64_t)) != 0)
		return "reads what its sender has lent and overwritten";
	for (int i = 0; i < sum->span; i++)
		sum->values[i] += message->values[i];
	event->sender = message->sender;
	fifo->oldest = message->next;
	fifo->count--;
	free(message);
	return NULL;
}

static const char *store(struct run *run, struct weft_event *event, int slice,
			 struct weft_operand to, const struct message *sum)
{
	size_t size = sizeof(*sum) + (size_t)sum->span * sizeof(uint64_t);
	struct message *copy;
	struct fifo *fifo;

	if (to.kind != WEFT_PEER) {
		event->written = cell_number(run, event->rank, to.kind, to.index);
		memcpy(cell(run, event->rank, to.kind, slice, to.index), sum->values,
		       size - sizeof(*sum));
		return to.kind == WEFT_INPUT && !run->in_place
			       ? "writes to the input of a call that is not in place"
			       : NULL;
	}
	if (!(fifo = fifo_of(run, event->rank, to, true)) || !(copy = malloc(size)))
		return NO_MEMORY;
	*(fifo->count++ ? &fifo->newest->next : &fifo->oldest) = memcpy(copy, sum, size);
	fifo->newest = copy;
	return NULL;
}

static const char *perform(struct run *run, struct weft_event *event, int slice,
			   const struct weft_step *step)
{
	const struct weft_plan *plan = run->plans[event->rank];
	struct message *sum = malloc(sizeof(*sum) + (size_t)step->chunk_count * sizeof(uint64_t));
	const struct weft_operand *home = weft_step_local_result(step);
	const char *fault = NULL;

	if (!sum)
		return NO_MEMORY;
	*sum = (struct message){ .span = step->chunk_count, .sender = run->event_count + 1 };
	if (home && (run->in_place ? plan->zcopy_safe_in_place : plan->zcopy_safe))
		sum->home = cell(run, event->rank, home->kind, slice, home->index);
	for (int i = 0; i < step->chunk_count; i++)
		sum->values[i] = step->ends_reduction ? FINISHED : 0;
	for (int i = 0; !fault && i < step->sources + step->destinations; i++) {
		struct weft_operand operand = step->operands[i];

		if (operand.kind != WEFT_PEER &&
		    operand.index + step->chunk_count > length_of(run, event->rank, operand.kind))
			fault = "goes past the end of a buffer";
		else if (operand.kind == WEFT_PEER && step->chunk_count > plan->max_step_chunks)
			fault = "carries more than a slot holds";
		else
			fault = (i < step->sources ? add_source(run, event, slice, operand, sum)
						   : store(run, event, slice, operand, sum));
	}
	free(sum);
	return fault;
}

static void record(struct run *run, struct weft_event event, struct weft_step *step)
{
	const struct weft_worker *workers = run->plans[event.rank]->workers;

	event.previous = event.step ? step[-1].sequence : 0;
	event.awaited = step->after_worker < 0
				? 0
				: workers[step->after_worker].steps[step->after_step].sequence;
	run->events[step->sequence = ++run->event_count] = event;
}

static int slice_of(const struct run *run, int rank, int worker)
{
	const struct weft_plan *plan = run->plans[rank];

	return plan->workers[worker].stripe + cursor_of(run, rank, worker)->slice * plan->stripes;
}

/* As far as it can go; but imported workers keep abreast. Returns how many steps that was, or -1.
 */
static int advance(struct run *run, int rank, int number)
{
	const struct weft_worker *worker = &run->plans[rank]->workers[number];
	struct cursor *cursor = cursor_of(run, rank, number);
	int steps = 0, slice;

	while ((slice = slice_of(run, rank, number)) < run->slices && !(steps && run->events)) {
		struct weft_step *step = &worker->steps[cursor->step];
		struct weft_event event = { rank, number, .step = cursor->step };
		const char *fault;

		if (obstacle(run, rank, step) >= 0)
			break;
		if ((fault = perform(run, &event, slice, step)))
			return blame(run, &event, fault) - 1;
		if (run->events)
			record(run, event, step);
		steps++;
		cursor->step = (cursor->step + 1) % worker->count;
		cursor->slice += !cursor->step;
	}
	return steps;
}

static bool blame_wait(const struct run *run, int rank, int worker)
{
	int number = cursor_of(run, rank, worker)->step;
	const struct weft_step *step = &run->plans[rank]->workers[worker].steps[number];
	int at = obstacle(run, rank, step);

	blame(run, &(struct weft_event){ rank, worker, .step = number }, "waits for ever ");
	if (at == step->sources + step->destinations)
		weft_text_append(run->why, run->size, "for block %d", step->after_worker);
	else
		weft_text_append(run->why, run->size, "to %s rank %d",
				 at < step->sources ? "receive from" : "send to",
				 step->operands[at].index);
	return false;
}

static bool run_to_end(struct run *run, bool backwards)
{
	for (bool moved = true; moved;) {
		moved = false;
		for (int i = 0; i < run->members; i++) {
			int rank = backwards ? run->members - 1 - i : i,
			    count = run->plans[rank]->worker_count;

			for (int j = 0, steps; j < count; j++, moved |= steps)
				if ((steps = advance(run, rank, backwards ? count - 1 - j : j)) < 0)
					return false;
		}
	}
	for (int rank = 0; rank < run->members; rank++)
		for (int i = 0; i < run->plans[rank]->worker_count; i++)
			if (slice_of(run, rank, i) < run->slices)
				return blame_wait(run, rank, i);
	return true;
}

/* sums has each chunk's over all ranks. */
static uint64_t expected(const struct run *run, const uint64_t *sums, int rank, int slice,
			 int chunk)
{
	const struct weft_plan *plan = run->plans[rank];
	int parts = WEFT_MAX(plan->chunks_per_count, 1);

	switch (plan->collective) {
	case WEFT_BROADCAST:
		return symbol(plan->root, slice, chunk);
	case WEFT_ALL_GATHER:
	case WEFT_GATHER:
		return symbol(chunk / parts, slice, chunk % parts);
	case WEFT_ALL_TO_ALL:
		return symbol(chunk / parts, slice, rank * parts + chunk % parts);
	case WEFT_SCATTER:
		return symbol(plan->root, slice, rank);
	default:
		return sums[(plan->collective == WEFT_REDUCE_SCATTER ? rank * parts : 0) + chunk] +
		       (run->events ? 0 : FINISHED);
	}
}

static bool blame_result(const struct run *run, int rank, int chunk)
{
	int number = cell_number(run, rank, WEFT_OUTPUT, chunk), last = run->event_count;

	while (last && !(run->events[last].rank == rank && run->events[last].written == number))
		last--;
	snprintf(run->why, run->size, "rank %d ends with a wrong chunk %d%s", rank, chunk,
		 last          ? ": "
		 : run->events ? ", which none of its steps writes"
			       : "");
	return last && blame(run, &run->events[last], "wrote it last");
}

static bool results_are_right(const struct run *run, uint64_t *sums)
{
	for (int slice = 0; slice < run->slices; slice++) {
		memset(sums, 0, (size_t)run->chunks * sizeof(*sums));
		for (int i = 0; i < run->ranks * run->chunks; i++)
			sums[i % run->chunks] += symbol(i / run->chunks, slice, i % run->chunks);
		for (int rank = 0; rank < run->ranks; rank++)
			for (int chunk = 0; chunk < length_of(run, rank, WEFT_OUTPUT); chunk++)
				if (*cell(run, rank, WEFT_OUTPUT, slice, chunk) !=
				    expected(run, sums, rank, slice, chunk))
					return blame_result(run, rank, chunk);
	}
	return true;
}

static bool drain(struct run *run, bool good)
{
	for (int i = 0; i < run->members * run->members; i++) {
		for (struct fifo *fifo; (fifo = run->fifos[i]); free(fifo)) {
			if (good && fifo->count && run->events)
				blame(run, &run->events[fifo->oldest->sender],
				      "sends what is never received");
			else if (good && fifo->count)
				snprintf(run->why, run->size,
					 "rank %d sends what is never received", i / run->members);
			for (struct message *message; fifo->count--; free(message), good = false)
				fifo->oldest = (message = fifo->oldest)->next;
			run->fifos[i] = fifo->next;
		}
	}
	return good;
}

static bool has_no_race(const struct run *run)
{
	int pair[2];
	int found = weft_races_find(run->events, run->event_count, run->ranks,
				    WEFT_PEER * (size_t)run->chunks, pair);

	if (found < 0)
		snprintf(run->why, run->size, "it " NO_MEMORY);
	for (int i = 0; found > 0 && i < 2; i++)
		blame(run, &run->events[pair[i]],
		      i ? "race on a chunk; make one depend on the other" : "and ");
	return !found;
}

static bool run_once(struct run *run, size_t cells, bool backwards)
{
	memset(run->cursors, 0, (size_t)run->members * WEFT_PLAN_WORKERS * sizeof(*run->cursors));
	for (size_t i = 0; i < cells; i++)
		run->memory[i] = UNSET;
	for (int rank = 0; rank < run->ranks; rank++)
		for (int slice = 0; slice < run->slices; slice++)
			for (int chunk = 0; chunk < length_of(run, rank, WEFT_INPUT); chunk++)
				*cell(run, rank, WEFT_INPUT, slice, chunk) =
					symbol(rank, slice, chunk);
	return drain(run, run_to_end(run, backwards)) && (!run->events || has_no_race(run)) &&
	       results_are_right(run, run->memory + cells);
}

bool weft_plans_check(struct weft_plan *const *plans, int ranks, bool in_place, int slots,
		      char *why, size_t size)
{
	bool imported = plans[0]->algorithm == WEFT_MSCCL, good;
	/* Enough slices to fill every FIFO; but of many ranks, only one for each stripe. */
	struct run run = { plans,
			   ranks,
			   ranks + (plans[0]->algorithm == WEFT_COLLNET),
			   slots,
			   plans[0]->stripes * (ranks > 64 || imported ? 1 : slots + 2),
			   plans[0]->chunks,
			   in_place,
			   .why = why,
			   .size = size };
	size_t members = (size_t)run.members, steps = 1, cells;

	for (int rank = 0; rank < ranks; rank++) {
		run.chunks = WEFT_MAX(run.chunks, plans[rank]->scratch_chunks);
		for (int i = 0; i < plans[rank]->worker_count; i++)
			steps += (size_t)plans[rank]->workers[i].count;
	}
	cells = WEFT_PEER * (size_t)ranks * (size_t)run.slices * (size_t)run.chunks;
	run.memory = calloc(cells + (size_t)run.chunks, sizeof(*run.memory));
	run.fifos = calloc(members * members, sizeof(struct fifo *));
	run.cursors = calloc(members * WEFT_PLAN_WORKERS, sizeof(*run.cursors));
	run.events = imported ? calloc(steps, sizeof(*run.events)) : NULL;
	good = run.memory && run.fifos && run.cursors && (run.events || !imported);
	snprintf(why, size, "%s", good ? "" : "it " NO_MEMORY);
	good = good && run_once(&run, cells, false) && (imported || run_once(&run, cells, true));
	free(run.memory);
	free(run.fifos);
	free(run.cursors);
	free(run.events);
	return good;
}
