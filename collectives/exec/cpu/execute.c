/* Running a group's calls side by side: each gets its plan and its slices, and is polled in turn.
 */
#include <stdlib.h>

#include "collectives/comm/error.h"
#include "collectives/exec/cpu/executor.h"
#include "collectives/exec/cpu/run.h"
#include "collectives/tuning/tuning.h"

/* An output of this size would not stay in the caches, and so is written past them. */
#define STREAM_OUTPUT_BYTES (8 * WEFT_MIB)
/* A chunk is spread over several routes only so far that each gets this much of it. */
#define MIN_BYTES_PER_ROUTE (64 * WEFT_KIB)
/* Beside so many calls, a line of the log costs nothing. */
#define LOGGED_GROUP_CALLS 4096

/* A wait that ends within so many spins is not worth a look at the clock. */
#define UNTIMED_SPINS 16

/* The first run of each of a group's queues. */
struct active_runs {
	struct weft_cpu_run *first;
	struct weft_cpu_run **end; /* where to append, while the runs begin */
	size_t polls;              /* of any run, so far */
};

static struct weft_cached_plan *cache_entry_for(const struct weft_call *call)
{
	const struct weft_signature *signature = &call->signature;
	unsigned hash = (unsigned)weft_signature_plan_key(signature) * 61 +
			signature->collective * 7u + signature->algorithm;

	return &call->comm->cpu->plans[hash % WEFT_PLAN_CACHE_ENTRIES];
}

/* If the plan's entry in the cache has another plan that is running, the run gets its own plan. */
static void find_plan(struct weft_cpu_run *run)
{
	struct weft_cached_plan *cached = cache_entry_for(run->call);
	struct weft_plan *plan = cached->plan;

	if (!plan || !weft_signature_matches_plan(&run->call->signature, plan)) {
		plan = weft_make_call_plan(run->call, 1);
		if (!plan) {
			weft_comm_fail(run->call->comm, -ENOMEM, "there is no memory for a plan");
			return;
		}
		if (!cached->runs) {
			weft_plan_free(cached->plan);
			*cached = (struct weft_cached_plan){ .plan = plan };
		}
	}
	run->plan = plan;
	if (cached->plan == plan) {
		run->cached = cached;
		cached->runs++;
	}
}

/*
 * How many bytes of a chunk go in one slice, where slices cover `bytes` with so many chunks each.
 * That is whole cache lines where it can be, and no more than a slot takes.
 */
static size_t slice_chunk_bytes(const struct weft_cpu_run *run, size_t bytes, size_t chunks)
{
	const struct weft_plan *plan = run->plan;
	size_t limit = weft_channel_slot_bytes(run->call->comm, run->first_channel);
	size_t wanted = chunks > 1 ? WEFT_DIV_UP(bytes, chunks) : bytes, unit;

	if (plan->max_step_chunks > 1)
		limit /= (size_t)plan->max_step_chunks;
	if (plan->traffic == WEFT_TRAFFIC_ROUTES)
		wanted = WEFT_MAX(WEFT_DIV_UP(wanted, (size_t)plan->stripes),
				  WEFT_MIN(wanted, MIN_BYTES_PER_ROUTE));
	unit = limit < WEFT_CACHE_LINE ? run->element_bytes : WEFT_CACHE_LINE;
	return WEFT_MIN(WEFT_ROUND_UP(WEFT_MAX(wanted, 1), WEFT_CACHE_LINE), limit & ~(unit - 1));
}

/* Whether a call in place has just cached each line of the output, by reading it as input. */
static bool reads_where_it_writes(enum weft_collective collective)
{
	return weft_collective_reduces(collective) || collective == WEFT_ALL_TO_ALL;
}

/* Divisions are avoided where they can be, since they are a good part of a small call's time. */
static void cut_into_slices(struct weft_cpu_run *run)
{
	const struct weft_plan *plan = run->plan;
	size_t count_bytes = run->call->signature.count * run->element_bytes;
	size_t bytes = plan->chunks_per_count > 1 ? count_bytes / (size_t)plan->chunks_per_count
						  : count_bytes;
	size_t chunks = plan->chunks_per_count ? 1 : (size_t)plan->chunks;
	size_t chunk_bytes = slice_chunk_bytes(run, bytes, chunks);
	size_t slice_bytes = chunks * chunk_bytes, output_bytes = bytes;
	int element_shift = __builtin_ctzl(run->element_bytes);
	bool in_place = run->call->input == run->call->output;

	if (plan->collective == WEFT_ALL_GATHER || plan->collective == WEFT_ALL_TO_ALL)
		output_bytes *= (size_t)plan->chunks;
	run->count = bytes >> element_shift;
	run->chunk_elements = chunk_bytes >> element_shift;
	run->slices = bytes <= slice_bytes ? 1 : WEFT_DIV_UP(bytes, slice_bytes);
	run->zcopy = chunk_bytes * (size_t)plan->max_step_chunks >= WEFT_ZCOPY_MIN_SHM &&
		     (in_place ? plan->zcopy_safe_in_place : plan->zcopy_safe);
	run->streams_output = output_bytes >= STREAM_OUTPUT_BYTES &&
			      plan->algorithm != WEFT_MSCCL &&
			      !(in_place && reads_where_it_writes(plan->collective));
}

static void start_workers(struct weft_cpu_run *run)
{
	const struct weft_plan *plan = run->plan;

	run->unfinished_workers = 0;
	for (int i = 0; i < plan->worker_count; i++) {
		struct weft_cpu_cursor first = { .slice = (size_t)plan->workers[i].stripe };

		run->workers[i] = (struct weft_cpu_worker){ .next = first, .ahead = first };
		if (first.slice < run->slices)
			run->unfinished_workers++;
	}
}

/* Put a run that has its slices at the end of the queue whose last run is *last. */
static void enqueue(struct weft_cpu_run *run, struct weft_cpu_run **last,
		    struct active_runs *active)
{
	run->successor = run->next_active = NULL;
	if (*last) {
		(*last)->successor = run;
	} else {
		start_workers(run);
		*active->end = run;
		active->end = &run->next_active;
	}
	*last = run;
}

/*
 * The runs of a channel set share its scratch, since they follow each other. It can be replaced
 * here, since no run of a group does a step before all have begun.
 */
static void reserve_scratch(struct weft_comm *comm, struct weft_cpu_chan_set *set, size_t bytes)
{
	if (bytes <= set->scratch_bytes)
		return;
	free(set->scratch);
	set->scratch_bytes = WEFT_ROUND_UP(bytes, WEFT_PLAN_SLOT);
	set->scratch = aligned_alloc(WEFT_CACHE_LINE, set->scratch_bytes);
	if (!set->scratch)
		weft_comm_fail(comm, -ENOMEM, "there is no memory for %zu bytes of partial results",
			       bytes);
}

/* A head has one connection to CollNet, so all of CollNet's calls are in the first channel set. */
static unsigned take_chan_set(const struct weft_call *call)
{
	if (call->signature.algorithm == WEFT_COLLNET)
		return 0;
	return call->comm->run.chan_sets_taken++ % WEFT_CHAN_SETS;
}

/*
 * Among few ranks all-pairs plans have full slots, and then use the same FIFOs as the neighbours.
 */
static void get_fifos(struct weft_cpu_run *run, unsigned chan_set)
{
	struct weft_comm *comm = run->call->comm;
	const size_t *slot_bytes = comm->fifos->slot_bytes;
	enum weft_traffic traffic = run->plan->traffic;

	if (traffic == WEFT_TRAFFIC_ALL_PAIRS &&
	    slot_bytes[WEFT_TRAFFIC_ALL_PAIRS] == slot_bytes[WEFT_TRAFFIC_NEIGHBOURS])
		traffic = WEFT_TRAFFIC_NEIGHBOURS;
	run->first_channel = weft_first_channel(chan_set, traffic);
	if (!run->cached || !(run->cached->chan_sets & WEFT_BIT(chan_set)))
		weft_fifos_get_for_plan(comm, run->plan, run->first_channel);
	if (run->cached)
		run->cached->chan_sets |= WEFT_BIT(chan_set);
}

static void begin_collective(struct weft_cpu_run *run, struct active_runs *active)
{
	struct weft_call *call = run->call;
	struct weft_comm *comm = call->comm;
	struct weft_zcopy_vote *vote = &comm->cpu->zcopy_vote;
	bool is_vote = call == &vote->call;
	struct weft_cpu_chan_set *set;
	unsigned chan_set;

	if (!is_vote)
		weft_select_algorithm(call, vote->all_capable);
	chan_set = take_chan_set(call);
	call->signature.group_slot = chan_set;
	if (is_vote)
		call->hash = comm->call_log.hash;
	else
		weft_call_log_append(call);
	set = &comm->cpu->chan_sets[chan_set];
	find_plan(run);
	if (!run->plan)
		return;
	get_fifos(run, chan_set);
	cut_into_slices(run);
	run->workers = set->workers;
	enqueue(run, &set->last_run, active);
	if (run->plan->scratch_chunks)
		reserve_scratch(comm, set,
				(size_t)run->plan->scratch_chunks * run->count *
					run->element_bytes);
}

static void begin_p2p(struct weft_cpu_run *run, struct active_runs *active)
{
	struct weft_call *call = run->call;
	struct weft_fifo *fifo;

	weft_call_log_append(call);
	fifo = weft_fifo_get(call->comm, WEFT_P2P_CHANNEL, call->peer, weft_call_is_send(call));
	if (!fifo)
		return;
	run->last_tried = run->p2p_fifo = fifo;
	if (!fifo->p2p.plan)
		fifo->p2p.plan = weft_make_call_plan(call, 1);
	run->plan = fifo->p2p.plan;
	if (!run->plan) {
		weft_comm_fail(call->comm, -ENOMEM, "there is no memory for a plan");
		return;
	}
	WEFT_ASSERT(run->plan->worker_count == 1);
	run->first_channel = WEFT_P2P_CHANNEL;
	cut_into_slices(run);
	run->workers = &run->p2p_worker;
	enqueue(run, &fifo->p2p.last_run, active);
}

/*
 * A failure goes to the communicator, where run_to_end() finds it. The fields are set one by one,
 * since clearing the whole run would be a good part of a small call's time.
 */
static void begin_run(struct weft_cpu_run *run, struct weft_call *call, struct active_runs *active)
{
	WEFT_ASSERT(weft_lock_is_mine(&call->comm->run.lock));
	run->call = call;
	run->serial = ++call->comm->cpu->runs;
	run->element_bytes = weft_type_size(call->signature.type);
	run->last_tried = run->p2p_fifo = NULL;
	run->plan = NULL;
	run->cached = NULL;
	if (weft_call_is_p2p(call))
		begin_p2p(run, active);
	else
		begin_collective(run, active);
}

static void end_run(struct weft_cpu_run *run)
{
	if (run->p2p_fifo)
		run->p2p_fifo->p2p.last_run = NULL;
	else if (run->cached)
		run->cached->runs--;
	else
		weft_plan_free((struct weft_plan *)run->plan);
}

/*
 * Advance each active run. One that finishes gives its place in the list to its successor, which is
 * tried at once. Returns whether anything was done.
 */
static bool advance_active_runs(struct active_runs *active)
{
	struct weft_cpu_run **link = &active->first;
	bool progressed = false;

	while (*link) {
		struct weft_cpu_run *run = *link;

		active->polls++;
		progressed |= weft_cpu_run_advance(run);
		if (run->unfinished_workers) {
			link = &run->next_active;
		} else if (run->successor) {
			start_workers(run->successor);
			run->successor->next_active = run->next_active;
			*link = run->successor;
		} else {
			*link = run->next_active;
		}
	}
	return progressed;
}

/* A FIFO that is not connected may be waiting for its round, and not for its peer. */
static void note_awaited_ranks(const struct weft_cpu_run *run)
{
	for (int i = 0; i < run->plan->worker_count; i++) {
		const struct weft_cpu_worker *worker = &run->workers[i];

		if (worker->next.slice < run->slices && worker->stuck_on &&
		    worker->stuck_on->connected)
			weft_comm_note_awaited(run->call->comm, worker->stuck_on->peer);
	}
}

/*
 * Every active run has just been tried in vain. The rank to probe first is the one that the
 * communicator's earliest run is stuck on. If that FIFO is not connected, the FIFO that is to
 * connect next stands in for it.
 */
static void probe_awaited_ranks(struct weft_comm *comm, const struct weft_cpu_run *active,
				const struct weft_wait *wait)
{
	const struct weft_fifo *fifo = NULL;
	uint64_t earliest = UINT64_MAX;

	for (const struct weft_cpu_run *run = active; run; run = run->next_active) {
		if (run->call->comm != comm)
			continue;
		if (run->last_tried && run->serial < earliest) {
			earliest = run->serial;
			fifo = run->last_tried;
		}
		note_awaited_ranks(run);
	}
	weft_fifos_note_awaited_readers(comm);
	if (!fifo || !fifo->connected)
		fifo = weft_fifos_first_busy(comm);
	if (fifo)
		weft_fifo_probe_peer(fifo, wait);
	weft_comm_probe_others(comm, wait);
}

/*
 * As in net/data/waits.h, a wait counts for each tick of the coarse clock that it lasts across. It
 * lasts from a group's first pause to its end, so that a rank with more to do inside its calls does
 * not seem to be slow outside them.
 */
struct wait_timer {
	uint64_t began, tick; /* tick is 0 until the clock has been read. */
};

/* `active` is NULL if the runs have made progress, and so wait for no rank. */
static void count_wait(struct wait_timer *timer, const struct weft_cpu_run *active,
		       struct weft_comm *comms)
{
	uint64_t now = weft_now_coarse(), from = timer->tick;

	timer->tick = now;
	if (from == now)
		return;
	for (struct weft_comm *comm = comms; comm; comm = comm->run.next_in_group) {
		const struct weft_cpu_run *run = active;

		while (run && (run->call->comm != comm || !run->last_tried))
			run = run->next_active;
		weft_comm_trace_count_wait(comm, run ? run->last_tried->peer : -1, timer->began,
					   from, now);
	}
}

/*
 * The calls are done when all their steps are, and no FIFO is busy: readers are then through with
 * the zcopy messages, and the network with all that was sent. This is where a rank waits for other
 * ranks. It leaves early when a communicator stops, whichever thread stopped it; if a peer has
 * exited, the probes see to that (comm/liveness.h).
 */
static int run_to_end(struct active_runs *active, struct weft_comm *comms)
{
	struct wait_timer timer = { 0 };
	struct weft_wait wait = { 0 };

	for (;;) {
		bool progressed = false, busy = false, oversubscribed = false;

		for (struct weft_comm *comm = comms; comm; comm = comm->run.next_in_group) {
			if (weft_fifos_are_busy(comm))
				progressed |= weft_fifos_progress(comm);
			if (weft_comm_has_error(comm))
				return weft_comm_error(comm);
		}
		progressed |= advance_active_runs(active);
		for (struct weft_comm *comm = comms; comm; comm = comm->run.next_in_group) {
			busy |= weft_fifos_are_busy(comm);
			oversubscribed |= comm->options.oversubscribed;
			if (progressed && wait.since)
				weft_comm_wait_over(comm);
		}
		if (!active->first && !busy)
			return 0;
		if (progressed) {
			wait = (struct weft_wait){ 0 };
			if (timer.tick)
				count_wait(&timer, NULL, comms);
			continue;
		}
		if (!timer.tick && (oversubscribed || wait.spins >= UNTIMED_SPINS))
			timer.began = timer.tick = weft_now_coarse();
		if (weft_wait_pause(&wait, oversubscribed))
			for (struct weft_comm *comm = comms; comm; comm = comm->run.next_in_group)
				probe_awaited_ranks(comm, active->first, &wait);
		if (timer.tick)
			count_wait(&timer, active->first, comms);
	}
}

/* Returns how many votes have been opened. A communicator has at most one. */
static size_t open_zcopy_votes(const struct weft_call *calls, size_t count)
{
	size_t votes = 0;

	for (const struct weft_call *call = calls; call < calls + count; call++)
		if (weft_call_count_bytes(call) >= WEFT_ZCOPY_MIN_SHM &&
		    weft_zcopy_vote_open_if_due(call))
			votes++;
	return votes;
}

static void end_group(struct weft_cpu_executor *cpu)
{
	for (int i = 0; i < WEFT_CHAN_SETS; i++)
		cpu->chan_sets[i].last_run = NULL;
	if (cpu->zcopy_vote.open)
		weft_zcopy_vote_close(&cpu->zcopy_vote);
}

int weft_cpu_run(struct weft_call *calls, size_t count, struct weft_comm *comms)
{
	size_t total = count + open_zcopy_votes(calls, count), begun;
	struct weft_cpu_run single, *runs = total > 1 ? malloc(total * sizeof(*runs)) : &single;
	struct active_runs active = { .end = &active.first };
	int err;

	if (!runs)
		return weft_fail(ENOMEM, "cannot run a group of %zu calls", count);
	for (begun = 0; begun < count; begun++)
		begin_run(&runs[begun], &calls[begun], &active);
	for (struct weft_comm *comm = comms; begun < total; comm = comm->run.next_in_group)
		if (comm->cpu->zcopy_vote.open)
			begin_run(&runs[begun++], &comm->cpu->zcopy_vote.call, &active);
	err = run_to_end(&active, comms);
	if (count >= LOGGED_GROUP_CALLS)
		weft_info(WEFT_LOG_NET, "a group of %zu calls took %zu polls", count, active.polls);
	for (size_t i = 0; i < total; i++)
		end_run(&runs[i]);
	for (struct weft_comm *comm = comms; comm; comm = comm->run.next_in_group)
		end_group(comm->cpu);
	if (runs != &single)
		free(runs);
	return err;
}
