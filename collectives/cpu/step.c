/* The CPU executor's steps: wait, reduce, signal. */
#include "collectives/cpu/task.h"
#include "device/work.h"

/* So that one worker cannot starve the rest, or hide an abort. */
#define SLICES_AT_ONCE 2

/* Where a step's chunks are in this slice, and how many elements they have. */
struct extent {
	size_t base, chunk; /* bytes: chunk c is at base + c * chunk */
	size_t count;
};

static struct extent extent_of(const struct weft_run *run, const struct weft_step *step,
			       size_t slice)
{
	size_t total = run->count, first, start;

	if (run->plan->chunks_per_count)
		return (struct extent){ slice * run->piece * run->size, total * run->size,
					(size_t)step->chunk_count *
						WEFT_MIN(run->piece, total - slice * run->piece) };
	first = slice * (size_t)run->plan->chunks * run->piece;
	start = WEFT_MIN(first + (size_t)step->chunk * run->piece, total);
	return (struct extent){ first * run->size, run->piece * run->size,
				WEFT_MIN((size_t)step->chunk_count * run->piece, total - start) };
}

static char *address_of(const struct weft_run *run, const struct extent *extent,
			const struct weft_operand *operand)
{
	const struct weft_call *call = run->call;
	char *buffer = operand->kind == WEFT_OUTPUT  ? call->output
		       : operand->kind == WEFT_INPUT ? (char *)call->input
						     : call->comm->scratch[call->signature.turn];

	return buffer + extent->base + (size_t)operand->index * extent->chunk;
}

/* Where the caller's buffers have exactly what the step sends, if they may be lent. */
static char *home_of(const struct weft_run *run, const struct weft_step *step,
		     const struct extent *extent)
{
	const struct weft_operand *home = run->lends ? weft_step_local_result(step) : NULL;

	if (!home || (home->kind == WEFT_INPUT ? run->call->reduction.scales : !!run->call->bias))
		return NULL;
	return address_of(run, extent, home);
}

/* What can be lent from where it is needs no copy. */
static bool is_bulletin(const struct weft_run *run, const struct weft_step *step, const char *home,
			size_t len)
{
	const struct weft_graph *graph = &run->call->comm->graph;
	struct weft_file_place unused;

	return len >= WEFT_ZCOPY_MIN_SHM && run->plan->traffic == WEFT_TRAFFIC_ALL_PAIRS &&
	       step->destinations >= graph->ranks - 1 &&
	       weft_uses_bcast_slots(graph, run->plan->collective) &&
	       !(home && weft_heap_find(home, len, &unused));
}

/* A collective's step may lie past the end of the data. An empty send is a message, though. */
static bool is_void(const struct weft_run *run, const struct extent *extent)
{
	return !extent->count && !run->fifo;
}

/* Others are waiting for what goes out, and not yet for the slots that are given back. */
static bool signal_all(struct weft_fifo **fifos, int inward, int count)
{
	for (int i = 0; i < inward; i++)
		if (fifos[i]->borrowing && !weft_shared_was_valid(fifos[i]))
			return false;
	for (int i = inward; i < count; i++)
		weft_fifo_signal(fifos[i]);
	for (int i = 0; i < inward; i++)
		weft_fifo_signal(fifos[i]);
	return true;
}

static struct weft_message message_of(const struct weft_run *run, const struct weft_step *step,
				      const struct extent *extent)
{
	const struct weft_call *call = run->call;

	return (struct weft_message){ extent->count * run->size, call->stamp, run->serial,
				      WEFT_COLLNET_OP(call->signature.collective,
						      call->signature.type, call->reduction.op) +
					      WEFT_COLLNET_OP_HOST(step->chunk) };
}

static bool perform(struct weft_run *run, const struct weft_step *step, size_t slice)
{
	const struct weft_call *call = run->call;
	struct weft_comm *comm = call->comm;
	int count = step->sources + step->destinations, fifo_count = 0, inward = 0, placed = 0,
	    lent = 0;
	struct weft_fifo **fifos = (struct weft_fifo **)comm->places + count;
	char **places = (char **)comm->places;
	struct extent extent = extent_of(run, step, slice);
	struct weft_message message = message_of(run, step, &extent);
	struct weft_fused fused = { .sources = (const char **)places,
				    .destinations = places + step->sources,
				    .source_count = step->sources,
				    .input = -1,
				    .last = step->ends_reduction,
				    .count = extent.count };
	char *home = home_of(run, step, &extent);
	bool bulletin = is_bulletin(run, step, home, message.len);

	if (is_void(run, &extent) || !count)
		return true;
	if (bulletin && !(home = weft_shared_bulletin(comm, call->signature.turn)))
		return false;
	for (int i = 0; i < count; i++) {
		const struct weft_operand *operand = &step->operands[i];
		bool outward = i >= step->sources;
		char *place;

		if (operand->kind != WEFT_PEER) {
			places[placed++] = place = address_of(run, &extent, operand);
			fused.input = operand->kind == WEFT_INPUT && !outward ? i : fused.input;
			fused.streams |= outward && run->streams;
			if (outward && call->bias)
				fused.bias = call->bias + (place - call->output);
			continue;
		}
		run->stuck_on = fifos[fifo_count++] =
			comm->fifos[run->channel + operand->channel][2 * operand->index + outward];
		inward += !outward;
		place = outward ? weft_fifo_write(run->stuck_on, &message, home)
				: weft_fifo_read(run->stuck_on, &message);
		if (!place)
			return false;
		run->stuck_on->in_place = place == home || run->stuck_on->borrowing;
		if (!outward || place != home)
			places[placed++] = place;
		else
			lent++;
	}
	if (bulletin) {
		places[placed++] = home;
		comm->bulletins[call->signature.turn].used++;
		lent = 0;
	}
	fused.destination_count = placed - step->sources;
	for (int i = 0; i < fifo_count; i++)
		comm->bytes_moved[fifos[i]->in_place] += message.len;
	/* Readers of the source need not wait for this rank's copy of it. */
	if (lent == fifo_count && step->sources == 1) {
		signal_all(fifos, 0, fifo_count);
		fifo_count = lent = 0;
	}
	fused.streams &= !lent; /* or it is about to be read */
	weft_reduce(&call->reduction, &fused);
	return signal_all(fifos, inward, fifo_count);
}

static void step_on(const struct weft_run *run, const struct weft_worker *worker,
		    struct weft_cursor *cursor)
{
	cursor->operand = 0;
	if (++cursor->step < worker->count)
		return;
	cursor->step = 0;
	cursor->slice += (size_t)run->plan->stripes;
}

/*
 * Have the network receive what later steps need. A step that only receives stores a finished
 * value, which depends on all that this rank does with that chunk, so it cannot land too soon.
 */
static void look_ahead(struct weft_run *run, int number)
{
	const struct weft_worker *worker = &run->plan->workers[number];
	struct weft_fifo **const *fifos = run->call->comm->fifos + run->channel;
	struct weft_cursor *ahead = &run->ahead[number];
	size_t end = run->next[number].slice + WEFT_FIFO_SLOTS * (size_t)run->plan->stripes;

	for (; ahead->slice < WEFT_MIN(run->slices, end); step_on(run, worker, ahead)) {
		const struct weft_step *step = &worker->steps[ahead->step];
		struct extent extent = extent_of(run, step, ahead->slice);
		struct weft_message message = message_of(run, step, &extent);

		for (; ahead->operand < step->sources && !is_void(run, &extent); ahead->operand++) {
			const struct weft_operand *source = &step->operands[ahead->operand];
			struct weft_fifo *fifo = source->kind == WEFT_PEER
							 ? fifos[source->channel][2 * source->index]
							 : NULL;

			if (fifo && !fifo->shared &&
			    !weft_network_expect(fifo, &message,
						 step->sources == 1 ? home_of(run, step, &extent)
								    : NULL))
				return;
		}
	}
}

static bool advance_worker(struct weft_run *run, int number)
{
	const struct weft_worker *worker = &run->plan->workers[number];
	struct weft_cursor *next = &run->next[number];
	size_t end = WEFT_MIN(run->slices, next->slice + SLICES_AT_ONCE);
	bool moved = false;

	while (next->slice < end) {
		if (run->call->comm->graph.hosts > 1)
			look_ahead(run, number);
		if (!perform(run, &worker->steps[next->step], next->slice))
			break;
		moved = true;
		step_on(run, worker, next);
		run->unfinished -= next->slice >= run->slices;
	}
	return moved;
}

bool weft_run_advance(struct weft_run *run)
{
	bool moved = false;

	for (int i = 0; i < run->plan->worker_count; i++)
		moved |= advance_worker(run, i);
	return moved;
}
