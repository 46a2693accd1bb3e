/*
 * The symbolic checker. Each chunk of each input is a pseudo-random number, and reducing is adding,
 * so a wrong result passes about once in 2^64 checks.
 *
 * Every FIFO has one writer and one reader, so if one order of running the steps finishes, every
 * order does. The result could still depend on the order if two workers of a rank race on a chunk.
 * Built-in plans are therefore run in two opposite orders, and imported ones are searched for
 * races.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "collectives/plans/races.h"

#define BUFFERS WEFT_PEER                  /* the input, the output and scratch */
#define UNSET UINT64_C(0xdeadbeefdeadbeef) /* in a chunk that nothing has written */
/* A step with ends_reduction adds this, so a right result has passed exactly one such step. */
#define REDUCTION_ENDED UINT64_C(0x9e3779b97f4a7c15)
#define NO_MEMORY "cannot be checked for want of memory"
/* With more ranks than this, each stripe runs one slice only, to bound the time. */
#define MAX_RANKS_FOR_FULL_FIFOS 64

struct sim_message {
	struct sim_message *next;
	int chunk_count;
	int sender;             /* the event that sent it */
	uint64_t *zcopy_source; /* where a zero-copy receiver would read the values, or NULL */
	uint64_t values[];
};

struct sim_fifo {
	struct sim_fifo *next; /* the next FIFO between the same two ranks */
	struct sim_message *oldest, *newest;
	int channel, count;
};

/* How far a worker has come. */
struct worker_progress {
	int slices_done, step;
};

struct checker {
	struct weft_plan *const *plans;
	int ranks;
	int members; /* the ranks, and the switch if there is one */
	int slots, slices;
	int chunks; /* of the longest buffer */
	bool in_place;
	uint64_t *cells;                  /* a value for each rank, slice, buffer and chunk */
	struct sim_fifo **fifos;          /* a list for each writer and reader */
	struct worker_progress *progress; /* by rank and worker */
	struct weft_event *events;        /* NULL unless the plans are imported */
	int event_count;
	char *why;
	size_t why_size;
};

static uint64_t input_value(int rank, int slice, int chunk)
{
	uint64_t x = ((uint64_t)rank << 44 | (uint64_t)slice << 32 | (uint64_t)chunk) + 1;

	x = (x ^ x >> 31) * UINT64_C(0xbf58476d1ce4e5b9);
	return (x ^ x >> 29) * UINT64_C(0x94d049bb133111eb);
}

/* How many chunks one of a rank's buffers has. */
static int buffer_chunks(const struct checker *c, int rank, int buffer)
{
	const struct weft_plan *plan = c->plans[rank];
	bool is_root = rank == plan->root, is_input = buffer == WEFT_INPUT;
	int all_shares_at_root = is_root ? c->ranks : 0;

	if (buffer == WEFT_SCRATCH)
		return plan->scratch_chunks;
	switch (plan->collective) {
	case WEFT_BROADCAST:
		return is_root || !is_input ? plan->chunks : 0;
	case WEFT_REDUCE:
		return is_root || is_input ? plan->chunks : 0;
	case WEFT_ALL_GATHER:
		return is_input ? plan->chunks_per_count : plan->chunks;
	case WEFT_REDUCE_SCATTER:
		return is_input ? plan->chunks : plan->chunks_per_count;
	case WEFT_GATHER:
		return is_input ? 1 : all_shares_at_root;
	case WEFT_SCATTER:
		return is_input ? all_shares_at_root : 1;
	default:
		return plan->chunks;
	}
}

/*
 * The number of a chunk's cell within its rank and slice, counted from 1. In place, the input and
 * the output share their cells, and the shorter of them is the rank's own share of the longer.
 */
static int cell_number(const struct checker *c, int rank, int buffer, int chunk)
{
	const struct weft_plan *plan = c->plans[rank];

	if (c->in_place && buffer != WEFT_SCRATCH) {
		if (weft_count_is_per_rank(plan->collective) &&
		    buffer_chunks(c, rank, buffer) == plan->chunks_per_count)
			chunk += rank * plan->chunks_per_count;
		buffer = WEFT_INPUT;
	}
	return buffer * c->chunks + chunk + 1;
}

static uint64_t *cell_of(const struct checker *c, int rank, int buffer, int slice, int chunk)
{
	return c->cells + (size_t)(rank * c->slices + slice) * BUFFERS * (size_t)c->chunks +
	       cell_number(c, rank, buffer, chunk) - 1;
}

/* Find or make an operand's FIFO. Returns NULL if there is no memory. */
static struct sim_fifo *fifo_of(const struct checker *c, int rank, struct weft_operand operand,
				bool outward)
{
	bool is_switch = rank < c->ranks &&
			 weft_channel_is_collnet(c->plans[rank]->traffic, operand.channel);
	int peer = is_switch ? c->ranks : operand.index;
	struct sim_fifo **link =
		&c->fifos[outward ? rank * c->members + peer : peer * c->members + rank];

	while (*link && (*link)->channel != operand.channel)
		link = &(*link)->next;
	if (!*link) {
		*link = malloc(sizeof(**link));
		if (*link)
			**link = (struct sim_fifo){ .channel = operand.channel };
	}
	return *link;
}

static struct worker_progress *progress_of(const struct checker *c, int rank, int worker)
{
	return &c->progress[rank * WEFT_PLAN_WORKERS + worker];
}

/* Append the name of the event's step to `why`, followed by `what`. */
static void blame(const struct checker *c, const struct weft_event *event, const char *what)
{
	const struct weft_step *step =
		&c->plans[event->rank]->workers[event->worker].steps[event->step];

	weft_text_append(c->why, c->why_size, "rank %d, %s %d, step %d ", event->rank,
			 step->xml_line ? "block" : "worker", event->worker, step->xml_id);
	if (step->xml_line)
		weft_text_append(c->why, c->why_size, "(line %d) ", step->xml_line);
	weft_text_append(c->why, c->why_size, "%s", what);
}

static bool waits_for_worker(const struct checker *c, int rank, const struct weft_step *step)
{
	const struct worker_progress *other;

	if (step->after_worker < 0)
		return false;
	other = progress_of(c, rank, step->after_worker);
	return !other->slices_done && other->step <= step->after_step;
}

/* The index of the step's first source that is empty or destination that is full, or -1. */
static int blocked_operand(const struct checker *c, int rank, const struct weft_step *step)
{
	for (int i = 0; i < step->sources + step->destinations; i++) {
		bool outward = i >= step->sources;
		const struct sim_fifo *fifo;

		if (step->operands[i].kind != WEFT_PEER)
			continue;
		fifo = fifo_of(c, rank, step->operands[i], outward);
		if (fifo && fifo->count == (outward ? c->slots : 0))
			return i;
	}
	return -1;
}

/* The distance between the chunks that one step has in a buffer. */
static ptrdiff_t stride_in(const struct checker *c, int rank, int buffer)
{
	return buffer == WEFT_SCRATCH ? 1 : c->plans[rank]->chunk_stride;
}

/* Add a local source to the sum. Returns what is wrong, or NULL. */
static const char *add_buffer(struct checker *c, struct weft_event *event, int slice,
			      struct weft_operand source, struct sim_message *sum)
{
	const uint64_t *values = cell_of(c, event->rank, source.kind, slice, source.index);

	event->read[event->read[0] ? 1 : 0] =
		cell_number(c, event->rank, source.kind, source.index);
	for (int i = 0; i < sum->chunk_count; i++)
		sum->values[i] += values[i * stride_in(c, event->rank, source.kind)];
	return *values == UNSET ? "reads a chunk that nothing has written" : NULL;
}

/* Take a FIFO's oldest message, and add it to the sum. Returns what is wrong, or NULL. */
static const char *add_message(struct checker *c, struct weft_event *event,
			       struct weft_operand source, struct sim_message *sum)
{
	struct sim_fifo *fifo = fifo_of(c, event->rank, source, false);
	struct sim_message *message = fifo ? fifo->oldest : NULL;

	if (!message)
		return NO_MEMORY;
	if (message->chunk_count != sum->chunk_count)
		return "receives another number of chunks than was sent";
	if (message->zcopy_source && memcmp(message->zcopy_source, message->values,
					    (size_t)sum->chunk_count * sizeof(uint64_t)) != 0)
		return "reads what its sender has shared and overwritten";
	for (int i = 0; i < sum->chunk_count; i++)
		sum->values[i] += message->values[i];
	event->sender = message->sender;
	fifo->oldest = message->next;
	fifo->count--;
	free(message);
	return NULL;
}

/* Write the sum to a local destination. Returns what is wrong, or NULL. */
static const char *store_sum(struct checker *c, struct weft_event *event, int slice,
			     struct weft_operand to, const struct sim_message *sum)
{
	uint64_t *cells = cell_of(c, event->rank, to.kind, slice, to.index);

	event->written = cell_number(c, event->rank, to.kind, to.index);
	for (int i = 0; i < sum->chunk_count; i++)
		cells[i * stride_in(c, event->rank, to.kind)] = sum->values[i];
	if (to.kind == WEFT_INPUT && !c->in_place)
		return "writes to the input of a call that is not in place";
	return NULL;
}

/* Append a copy of the sum to a FIFO. Returns what is wrong, or NULL. */
static const char *send_sum(struct checker *c, int rank, struct weft_operand to,
			    const struct sim_message *sum)
{
	size_t size = sizeof(*sum) + (size_t)sum->chunk_count * sizeof(uint64_t);
	struct sim_fifo *fifo = fifo_of(c, rank, to, true);
	struct sim_message *copy = fifo ? malloc(size) : NULL;

	if (!copy)
		return NO_MEMORY;
	memcpy(copy, sum, size);
	if (fifo->count)
		fifo->newest->next = copy;
	else
		fifo->oldest = copy;
	fifo->newest = copy;
	fifo->count++;
	return NULL;
}

static const char *run_operand(struct checker *c, struct weft_event *event, int slice,
			       struct weft_operand operand, bool is_source, struct sim_message *sum)
{
	if (operand.kind == WEFT_PEER) {
		if (sum->chunk_count > c->plans[event->rank]->max_step_chunks)
			return "carries more than a slot holds";
		return is_source ? add_message(c, event, operand, sum)
				 : send_sum(c, event->rank, operand, sum);
	}
	if (operand.index + (sum->chunk_count - 1) * stride_in(c, event->rank, operand.kind) >=
	    buffer_chunks(c, event->rank, operand.kind))
		return "goes past the end of a buffer";
	return is_source ? add_buffer(c, event, slice, operand, sum)
			 : store_sum(c, event, slice, operand, sum);
}

/* Run a step that is not blocked, and note what it touches in `event`. Returns what is wrong. */
static const char *run_step(struct checker *c, struct weft_event *event, int slice,
			    const struct weft_step *step)
{
	const struct weft_plan *plan = c->plans[event->rank];
	const struct weft_operand *result = weft_step_local_result(step);
	bool zcopy_safe = c->in_place ? plan->zcopy_safe_in_place : plan->zcopy_safe;
	struct sim_message *sum =
		malloc(sizeof(*sum) + (size_t)step->chunk_count * sizeof(uint64_t));
	const char *fault = NULL;

	if (!sum)
		return NO_MEMORY;
	*sum = (struct sim_message){ .chunk_count = step->chunk_count,
				     .sender = c->event_count + 1 };
	/* Chunks that are not in a row are always copied. */
	if (result && zcopy_safe && (step->chunk_count == 1 || plan->chunk_stride == 1))
		sum->zcopy_source = cell_of(c, event->rank, result->kind, slice, result->index);
	for (int i = 0; i < step->chunk_count; i++)
		sum->values[i] = step->ends_reduction ? REDUCTION_ENDED : 0;
	for (int i = 0; !fault && i < step->sources + step->destinations; i++)
		fault = run_operand(c, event, slice, step->operands[i], i < step->sources, sum);
	free(sum);
	return fault;
}

/* Log the event of an imported step, and give the step that event's number as its sequence. */
static void log_event(struct checker *c, struct weft_event event, struct weft_step *step)
{
	const struct weft_worker *workers = c->plans[event.rank]->workers;

	if (event.step > 0)
		event.previous = workers[event.worker].steps[event.step - 1].sequence;
	if (step->after_worker >= 0)
		event.awaited = workers[step->after_worker].steps[step->after_step].sequence;
	c->event_count++;
	step->sequence = c->event_count;
	c->events[c->event_count] = event;
}

/* The slice that a worker is in. It is c->slices or more once the worker has finished. */
static int current_slice(const struct checker *c, int rank, int worker)
{
	const struct weft_plan *plan = c->plans[rank];

	return plan->workers[worker].stripe +
	       progress_of(c, rank, worker)->slices_done * plan->stripes;
}

/*
 * Run a worker until it is blocked. An imported worker runs one step only, so that the sequence
 * keeps all workers abreast. Returns the number of steps that ran, or -1 after a fault.
 */
static int advance_worker(struct checker *c, int rank, int number)
{
	const struct weft_worker *worker = &c->plans[rank]->workers[number];
	struct worker_progress *progress = progress_of(c, rank, number);
	int steps = 0;

	while (current_slice(c, rank, number) < c->slices) {
		struct weft_step *step = &worker->steps[progress->step];
		struct weft_event event = { .rank = rank,
					    .worker = number,
					    .step = progress->step };
		const char *fault;

		if (waits_for_worker(c, rank, step) || blocked_operand(c, rank, step) >= 0)
			break;
		fault = run_step(c, &event, current_slice(c, rank, number), step);
		if (fault) {
			blame(c, &event, fault);
			return -1;
		}
		steps++;
		progress->step++;
		if (progress->step == worker->count)
			*progress = (struct worker_progress){ progress->slices_done + 1, 0 };
		if (c->events) {
			log_event(c, event, step);
			break;
		}
	}
	return steps;
}

static void blame_deadlock(const struct checker *c, int rank, int worker)
{
	int number = progress_of(c, rank, worker)->step, blocked;
	const struct weft_step *step = &c->plans[rank]->workers[worker].steps[number];

	blame(c, &(struct weft_event){ .rank = rank, .worker = worker, .step = number },
	      "waits for ever ");
	if (waits_for_worker(c, rank, step)) {
		weft_text_append(c->why, c->why_size, "for block %d", step->after_worker);
		return;
	}
	blocked = blocked_operand(c, rank, step);
	weft_text_append(c->why, c->why_size, "to %s rank %d",
			 blocked < step->sources ? "receive from" : "send to",
			 step->operands[blocked].index);
}

/* Advance each worker of each member once. Returns the number of steps, or -1 after a fault. */
static int advance_all(struct checker *c, bool backwards)
{
	int total = 0;

	for (int i = 0; i < c->members; i++) {
		int rank = backwards ? c->members - 1 - i : i;
		int workers = c->plans[rank]->worker_count;

		for (int j = 0; j < workers; j++) {
			int steps = advance_worker(c, rank, backwards ? workers - 1 - j : j);

			if (steps < 0)
				return -1;
			total += steps;
		}
	}
	return total;
}

static bool run_to_end(struct checker *c, bool backwards)
{
	int steps;

	do
		steps = advance_all(c, backwards);
	while (steps > 0);
	if (steps < 0)
		return false;
	for (int rank = 0; rank < c->members; rank++) {
		for (int worker = 0; worker < c->plans[rank]->worker_count; worker++) {
			if (current_slice(c, rank, worker) < c->slices) {
				blame_deadlock(c, rank, worker);
				return false;
			}
		}
	}
	return true;
}

/* The right value of a chunk of output. `sums` has each input chunk's sum over all ranks. */
static uint64_t expected_value(const struct checker *c, const uint64_t *sums, int rank, int slice,
			       int chunk)
{
	const struct weft_plan *plan = c->plans[rank];
	int per_share = WEFT_MAX(plan->chunks_per_count, 1);
	uint64_t ended = c->events ? 0 : REDUCTION_ENDED; /* imported steps do not mark the end */

	switch (plan->collective) {
	case WEFT_BROADCAST:
		return input_value(plan->root, slice, chunk);
	case WEFT_ALL_GATHER:
	case WEFT_GATHER:
		return input_value(chunk / per_share, slice, chunk % per_share);
	case WEFT_ALL_TO_ALL:
		return input_value(chunk / per_share, slice, rank * per_share + chunk % per_share);
	case WEFT_SCATTER:
		return input_value(plan->root, slice, rank);
	case WEFT_REDUCE_SCATTER:
		return sums[rank * per_share + chunk] + ended;
	default:
		return sums[chunk] + ended;
	}
}

static void blame_result(const struct checker *c, int rank, int chunk)
{
	int number = cell_number(c, rank, WEFT_OUTPUT, chunk);

	snprintf(c->why, c->why_size, "rank %d ends with a wrong chunk %d", rank, chunk);
	if (!c->events)
		return;
	for (int i = c->event_count; i > 0; i--) {
		if (c->events[i].rank == rank && c->events[i].written == number) {
			weft_text_append(c->why, c->why_size, ": ");
			blame(c, &c->events[i], "wrote it last");
			return;
		}
	}
	weft_text_append(c->why, c->why_size, ", which none of its steps writes");
}

static bool slice_is_right(const struct checker *c, int slice, uint64_t *sums)
{
	memset(sums, 0, (size_t)c->chunks * sizeof(*sums));
	for (int rank = 0; rank < c->ranks; rank++)
		for (int chunk = 0; chunk < c->chunks; chunk++)
			sums[chunk] += input_value(rank, slice, chunk);
	for (int rank = 0; rank < c->ranks; rank++) {
		const uint64_t *output = cell_of(c, rank, WEFT_OUTPUT, slice, 0);
		int chunks = buffer_chunks(c, rank, WEFT_OUTPUT);

		for (int chunk = 0; chunk < chunks; chunk++) {
			if (output[chunk] != expected_value(c, sums, rank, slice, chunk)) {
				blame_result(c, rank, chunk);
				return false;
			}
		}
	}
	return true;
}

static void blame_unread(const struct checker *c, int writer, const struct sim_fifo *fifo)
{
	if (c->events)
		blame(c, &c->events[fifo->oldest->sender], "sends what is never received");
	else
		snprintf(c->why, c->why_size, "rank %d sends what is never received", writer);
}

static void free_fifo(struct sim_fifo *fifo)
{
	for (; fifo->count; fifo->count--) {
		struct sim_message *message = fifo->oldest;

		fifo->oldest = message->next;
		free(message);
	}
	free(fifo);
}

/* Free every FIFO. Returns whether the run, which is `good` so far, also left them all empty. */
static bool free_fifos(struct checker *c, bool good)
{
	for (int pair = 0; pair < c->members * c->members; pair++) {
		while (c->fifos[pair]) {
			struct sim_fifo *fifo = c->fifos[pair];

			if (good && fifo->count) {
				blame_unread(c, pair / c->members, fifo);
				good = false;
			}
			c->fifos[pair] = fifo->next;
			free_fifo(fifo);
		}
	}
	return good;
}

static bool has_no_race(const struct checker *c)
{
	int pair[2];
	int found = weft_races_find(c->events, c->event_count, c->ranks,
				    BUFFERS * (size_t)c->chunks, pair);

	if (found < 0)
		snprintf(c->why, c->why_size, "it " NO_MEMORY);
	if (found > 0) {
		blame(c, &c->events[pair[0]], "and ");
		blame(c, &c->events[pair[1]], "race on a chunk; make one depend on the other");
	}
	return !found;
}

static size_t count_cells(const struct checker *c)
{
	return BUFFERS * (size_t)c->ranks * (size_t)c->slices * (size_t)c->chunks;
}

/* Put every worker at its start, and leave only the inputs with values. */
static void reset(struct checker *c)
{
	size_t cells = count_cells(c);

	memset(c->progress, 0, (size_t)c->members * WEFT_PLAN_WORKERS * sizeof(*c->progress));
	for (size_t i = 0; i < cells; i++)
		c->cells[i] = UNSET;
	for (int rank = 0; rank < c->ranks; rank++) {
		int chunks = buffer_chunks(c, rank, WEFT_INPUT);

		for (int slice = 0; slice < c->slices; slice++) {
			uint64_t *input = cell_of(c, rank, WEFT_INPUT, slice, 0);

			for (int chunk = 0; chunk < chunks; chunk++)
				input[chunk] = input_value(rank, slice, chunk);
		}
	}
}

static bool check_in_one_order(struct checker *c, bool backwards)
{
	uint64_t *sums = c->cells + count_cells(c);

	reset(c);
	if (!free_fifos(c, run_to_end(c, backwards)))
		return false;
	if (c->events && !has_no_race(c))
		return false;
	for (int slice = 0; slice < c->slices; slice++)
		if (!slice_is_right(c, slice, sums))
			return false;
	return true;
}

/* Returns false if there is no memory. The cells are followed by one sum for each chunk. */
static bool allocate(struct checker *c, bool imported)
{
	size_t members = (size_t)c->members, steps = 0;

	for (int rank = 0; rank < c->ranks; rank++) {
		c->chunks = WEFT_MAX(c->chunks, c->plans[rank]->scratch_chunks);
		for (int i = 0; i < c->plans[rank]->worker_count; i++)
			steps += (size_t)c->plans[rank]->workers[i].count;
	}
	c->cells = calloc(count_cells(c) + (size_t)c->chunks, sizeof(*c->cells));
	c->fifos = calloc(members * members, sizeof(struct sim_fifo *));
	c->progress = calloc(members * WEFT_PLAN_WORKERS, sizeof(*c->progress));
	if (imported)
		c->events = calloc(steps + 1, sizeof(*c->events));
	return c->cells && c->fifos && c->progress && (c->events || !imported);
}

bool weft_plans_check(struct weft_plan *const *plans, int ranks, bool in_place, int slots,
		      char *why, size_t size)
{
	bool imported = plans[0]->algorithm == WEFT_MSCCL, good;
	/* With two slices more than a FIFO has slots, a sender can be blocked by a full FIFO. */
	int slices_per_stripe = imported || ranks > MAX_RANKS_FOR_FULL_FIFOS ? 1 : slots + 2;
	struct checker c = { .plans = plans,
			     .ranks = ranks,
			     .members = plans[0]->algorithm == WEFT_COLLNET ? ranks + 1 : ranks,
			     .slots = slots,
			     .slices = plans[0]->stripes * slices_per_stripe,
			     .chunks = plans[0]->chunks,
			     .in_place = in_place,
			     .why = why,
			     .why_size = size };

	good = allocate(&c, imported);
	snprintf(why, size, "%s", good ? "" : "it " NO_MEMORY);
	good = good && check_in_one_order(&c, false) && (imported || check_in_one_order(&c, true));
	free(c.cells);
	free(c.fifos);
	free(c.progress);
	free(c.events);
	return good;
}
