/* Running a group's calls side by side, on the calling thread. */
#include <stdlib.h>
#include <string.h>

#include "collectives/cpu/task.h"

/* An output of this size would not stay in the caches, and so is written past them. */
#define STREAM_BYTES (8 * WEFT_MIB)
#define WORTH_A_ROUTE (64 * WEFT_KIB) /* of a chunk */

/* A plan whose place is taken by one that is running is made for this run alone. */
static void find_plan(struct weft_run *run)
{
	const struct weft_signature *call = &run->call->signature;
	struct weft_comm *comm = run->call->comm;
	struct weft_cached_plan *cached =
		&comm->plans[((unsigned)call->root * 61 + call->collective * 7u + call->algorithm) %
			     WEFT_PLAN_CACHE];
	struct weft_plan *plan = cached->plan;

	if (!plan || !weft_plan_is_for(plan, call)) {
		plan = weft_call_make_plan(run->call, 1);
		if (!plan) {
			weft_comm_fail(comm, -ENOMEM, "there is no memory for a plan");
			return;
		}
		if (!cached->users) {
			weft_plan_free(cached->plan);
			*cached = (struct weft_cached_plan){ .plan = plan };
		}
	}
	run->plan = plan;
	run->cached = cached->plan == plan ? cached : NULL;
	cached->users += cached->plan == plan;
}

/* Pieces are whole cache lines where they can be, and no longer than a slot takes. */
static void cut(struct weft_run *run)
{
	const struct weft_plan *plan = run->plan;
	size_t total = run->call->signature.count * run->size;
	size_t bytes = plan->chunks_per_count > 1 ? total / (size_t)plan->chunks_per_count : total;
	size_t chunks = plan->chunks_per_count ? 1 : (size_t)plan->chunks;
	size_t most = run->call->comm->slot_bytes[weft_band_of(run->channel)], piece = bytes;
	size_t shares = plan->collective == WEFT_ALL_GATHER || plan->collective == WEFT_ALL_TO_ALL
				? (size_t)plan->chunks
				: 1;
	bool in_place = run->call->input == run->call->output;

	if (plan->max_step_chunks > 1)
		most /= (size_t)plan->max_step_chunks;
	if (chunks > 1)
		piece = WEFT_DIV_UP(bytes, chunks);
	if (plan->traffic == WEFT_TRAFFIC_ROUTES)
		piece = WEFT_MAX(WEFT_DIV_UP(piece, (size_t)plan->stripes),
				 WEFT_MIN(piece, WORTH_A_ROUTE));
	piece = WEFT_MIN(WEFT_ROUND_UP(WEFT_MAX(piece, 1), WEFT_LINE),
			 most & -(most < WEFT_LINE ? run->size : WEFT_LINE));
	run->count = bytes >> __builtin_ctzl(run->size);
	run->piece = piece >> __builtin_ctzl(run->size);
	run->slices = bytes <= chunks * piece ? 1 : WEFT_DIV_UP(bytes, chunks * piece);
	run->lends = piece * (size_t)plan->max_step_chunks >= WEFT_ZCOPY_MIN_SHM &&
		     (in_place ? plan->zcopy_safe_in_place : plan->zcopy_safe);
	run->streams = !in_place && plan->algorithm != WEFT_MSCCL && bytes * shares >= STREAM_BYTES;
	for (int i = 0; i < plan->worker_count; i++) {
		struct weft_cursor first = { .slice = (size_t)plan->workers[i].stripe };

		run->next[i] = first;
		run->ahead[i] = first;
		run->unfinished += first.slice < run->slices;
	}
}

/* Runs in one turn follow each other, and none of a group's has started before all have begun. */
static void make_room(struct weft_comm *comm, unsigned turn, size_t bytes)
{
	if (bytes <= comm->scratch_bytes[turn])
		return;
	free(comm->scratch[turn]);
	comm->scratch_bytes[turn] = WEFT_ROUND_UP(bytes, WEFT_PLAN_SLOT);
	if (!(comm->scratch[turn] = aligned_alloc(WEFT_LINE, comm->scratch_bytes[turn])))
		weft_comm_fail(comm, -ENOMEM, "there is no memory for %zu bytes of partial results",
			       bytes);
}

/* A head has one connection to its switch, and so all of CollNet's calls are in one turn. */
static void start_collective(struct weft_run *run)
{
	struct weft_signature *call = &run->call->signature;
	struct weft_comm *comm = run->call->comm;
	bool is_ballot = run->call == &comm->ballot.call;
	enum weft_traffic traffic;
	unsigned turn;

	if (!is_ballot)
		weft_call_plan(run->call);
	call->turn = turn = call->algorithm == WEFT_COLLNET ? 0 : comm->turns++ % WEFT_TURNS;
	if (!is_ballot)
		weft_call_book(run->call);
	else
		run->call->stamp = comm->fingerprint;
	run->after = comm->last_in_turn[turn];
	comm->last_in_turn[turn] = run;
	find_plan(run);
	if (!run->plan)
		return;
	traffic = run->plan->traffic;
	if (traffic == WEFT_TRAFFIC_ALL_PAIRS &&
	    comm->slot_bytes[traffic] == comm->slot_bytes[WEFT_TRAFFIC_NEIGHBOURS])
		traffic = WEFT_TRAFFIC_NEIGHBOURS;
	run->channel = weft_channel(turn, traffic);
	if (!run->cached || !(run->cached->opened >> turn & 1))
		weft_fifos_get(comm, run->plan, run->channel);
	if (run->cached)
		run->cached->opened |= 1u << turn;
	cut(run);
	if (run->plan->has_scratch)
		make_room(comm, turn, (size_t)run->plan->scratch_chunks * run->count * run->size);
}

static void start_p2p(struct weft_run *run)
{
	const struct weft_signature *call = &run->call->signature;
	struct weft_comm *comm = run->call->comm;
	bool send = call->collective == WEFT_SEND;

	weft_call_book(run->call);
	run->stuck_on = run->fifo = weft_fifo_get(comm, WEFT_P2P_CHANNEL, call->root, send);
	if (!run->fifo)
		return;
	if (!run->fifo->plan)
		run->fifo->plan = weft_call_make_plan(run->call, 1);
	run->plan = run->fifo->plan;
	if (!run->plan) {
		weft_comm_fail(comm, -ENOMEM, "there is no memory for a plan");
		return;
	}
	run->after = run->fifo->last_task;
	run->fifo->last_task = run;

	run->channel = WEFT_P2P_CHANNEL;
	cut(run);
}

/* Field by field, since clearing the whole is a good part of a small call's time. */
static void begin(struct weft_run *run, struct weft_call *call)
{
	run->call = call;
	run->serial = ++call->comm->runs;
	run->size = weft_type_size(call->signature.type);

	run->unfinished = 0;
	run->stuck_on = run->fifo = NULL;
	run->plan = NULL;
	run->cached = NULL;
	if (weft_call_is_p2p(call))
		start_p2p(run);
	else
		start_collective(run);
}

static void finish(struct weft_run *run)
{
	if (run->fifo)
		run->fifo->last_task = NULL;
	else if (run->cached)
		run->cached->users--;
	else
		weft_plan_free((struct weft_plan *)run->plan);
}

static void ask_after(struct weft_comm *comm, struct weft_run *runs, size_t count,
		      const struct weft_wait *wait)
{
	const struct weft_fifo *fifo = NULL;

	for (size_t i = 0; i < count && !fifo; i++)
		if (runs[i].call->comm == comm && runs[i].unfinished)
			fifo = runs[i].stuck_on;
	/* One that has not begun to connect is waiting for its round. */
	weft_fifo_ask_after(fifo && fifo->connected ? fifo : weft_fifos_first(comm), wait);
}

/* A call is done only when what it lent is back, and the network has what it sent. */
static int run_all(struct weft_run *runs, size_t count, struct weft_comm *comms)
{
	struct weft_wait wait = { 0 };
	size_t first = 0;

	for (;;) {
		bool moved = false, busy = false, crowded = false;

		for (struct weft_comm *comm = comms; comm; comm = comm->next_running) {
			moved |= !TAILQ_EMPTY(&comm->busy) && weft_fifos_progress(comm);
			if (weft_unlikely(atomic_load_explicit(&comm->err, memory_order_relaxed)))
				return atomic_load(&comm->err);
		}
		for (struct weft_run *run = runs + first; run < runs + count; run++)
			if (run->unfinished && !(run->after && run->after->unfinished))
				moved |= weft_run_advance(run);
		while (first < count && !runs[first].unfinished)
			first++;
		for (struct weft_comm *comm = comms; comm; comm = comm->next_running) {
			busy |= !TAILQ_EMPTY(&comm->busy);
			crowded |= comm->crowded;
			if (moved && wait.since)
				weft_comm_end_wait(comm);
		}
		if (first == count && !busy)
			return 0;
		if (moved)
			wait = (struct weft_wait){ 0 };
		else if (weft_wait_pause(&wait, crowded))
			for (struct weft_comm *comm = comms; comm; comm = comm->next_running)
				ask_after(comm, runs + first, count - first, &wait);
	}
}

static size_t open_ballots(const struct weft_call *calls, size_t count)
{
	size_t ballots = 0;

	for (const struct weft_call *call = calls; call < calls + count; call++)
		ballots += call->signature.count * weft_type_size(call->signature.type) >=
				   WEFT_ZCOPY_MIN_SHM &&
			   weft_ballot_consider(call);
	return ballots;
}

int weft_cpu_run(struct weft_call *calls, size_t count, struct weft_comm *comms)
{
	size_t all = count + open_ballots(calls, count), begun;
	struct weft_run one, *runs = all > 1 ? malloc(all * sizeof(*runs)) : &one;
	int err;

	if (!runs)
		return weft_fail(ENOMEM, "cannot run a group of %zu calls", count);
	for (begun = 0; begun < count; begun++)
		begin(&runs[begun], &calls[begun]);
	for (struct weft_comm *comm = comms; begun < all; comm = comm->next_running)
		if (comm->ballot.open)
			begin(&runs[begun++], &comm->ballot.call);
	err = run_all(runs, all, comms);
	for (size_t i = 0; i < all; i++)
		finish(&runs[i]);
	for (struct weft_comm *comm = comms; comm; comm = comm->next_running) {
		memset(comm->last_in_turn, 0, sizeof(comm->last_in_turn));
		if (comm->ballot.open)
			weft_ballot_count(comm);
	}
	if (runs != &one)
		free(runs);
	return err;
}
