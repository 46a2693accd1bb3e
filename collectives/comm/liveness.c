/* Waiting for another rank, probing it, and answering its probes. liveness.h tells the story. */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "collectives/comm/error.h"

#define PROBE_CALLS 64 /* recent collectives that a probe carries */
#define SPINS 2000     /* before a wait begins to yield */
#define SLEEP_AFTER_NS (20 * WEFT_MSEC)
#define MAX_SLEEP_US 2000
#define FIRST_PROBE_NS (200 * WEFT_MSEC)
#define AWAITED_NS (4 * WEFT_PROBE_INTERVAL_NS)
#define ROLL_CALL_AFTER_NS (900 * WEFT_MSEC)
/* A rank that has gone may have done its part first, and its data may still be on the way. */
#define GRACE_NS (1400 * WEFT_MSEC)
/* A rank may wait for thousands of others, and a probe may cost a connection. */
#define OTHERS_PER_ROUND 4

/* The body of a WEFT_OOB_PROBE message. */
struct liveness_probe {
	uint64_t stage;             /* that the sender waits in, for the roll call */
	uint64_t collectives;       /* up to which the history goes */
	struct weft_p2p_counts p2p; /* between the sender and the receiver of the probe */
	int32_t waits_in;           /* WEFT_WAITS_IN_NO_CALL unless it waits for the receiver */
	uint64_t stuck_in;          /* as in struct weft_comm_liveness */
	struct weft_signature stuck_call; /* Its count is 0 if the call is no longer remembered. */
	struct weft_signature history[PROBE_CALLS]; /* a ring */
};

/* When a probe last found the exit of a rank that was not known to have exited. */
static _Atomic uint64_t exit_found_at;

static _Thread_local struct {
	weft_wait_hook hook;
	int rank; /* that the thread has last been found to wait for since it set the hook, or -1 */
} this_thread;

void weft_comm_liveness_init(struct weft_comm *comm)
{
	comm->liveness.awaited_rank = -1;
	comm->roll_call.late_rank = -1;
}

void weft_comm_liveness_free(struct weft_comm *comm)
{
	for (int rank = 0; comm->liveness.peers && rank < comm->graph.ranks; rank++)
		free(comm->liveness.peers[rank].why);
	free(comm->liveness.peers);
}

weft_wait_hook weft_wait_set_hook(weft_wait_hook hook)
{
	weft_wait_hook previous = this_thread.hook;

	this_thread.hook = hook;
	this_thread.rank = -1;
	return previous;
}

void weft_wait_call_hook(void)
{
	if (this_thread.hook)
		this_thread.hook(this_thread.rank);
}

bool weft_wait_pause(struct weft_wait *wait, bool no_spin)
{
	uint64_t now, waited;

	if (!no_spin && wait->spins < SPINS) {
		wait->spins++;
#ifdef __x86_64__
		__builtin_ia32_pause();
#endif
		return false;
	}
	now = weft_now();
	if (!wait->since)
		*wait = (struct weft_wait){ .spins = SPINS,
					    .since = now,
					    .next_probe = now + FIRST_PROBE_NS };
	waited = now - wait->since;
	if (waited < SLEEP_AFTER_NS)
		sched_yield();
	else /* The sleep adds a hundredth to the time that has been waited. */
		usleep((useconds_t)WEFT_MIN(waited / 100 / WEFT_USEC, MAX_SLEEP_US));
	/* An exit that has been found since the last probe is acted on at once. */
	if (now < wait->next_probe &&
	    atomic_load(&exit_found_at) + WEFT_PROBE_INTERVAL_NS <= wait->next_probe)
		return false;
	wait->next_probe = now + WEFT_PROBE_INTERVAL_NS;
	weft_wait_call_hook();
	return true;
}

void weft_comm_wait_over(struct weft_comm *comm)
{
	atomic_store(&comm->liveness.awaited_rank, -1);
	atomic_store(&comm->roll_call.stage, 0);
	atomic_store(&comm->roll_call.late_rank, -1);
	weft_comm_trace_wait_over(&comm->tracing);
}

/*
 * Describe this rank's calls to the given rank. The history ends with the collective of number
 * `last` if the log has that one, and otherwise with the latest.
 */
static void fill_probe(struct weft_comm *comm, int rank, uint64_t last,
		       struct liveness_probe *probe)
{
	struct weft_call_log *log = &comm->call_log;
	const struct weft_signature *stuck_call;

	weft_lock_acquire(&log->lock);
	probe->stuck_in = atomic_load(&comm->liveness.stuck_in);
	stuck_call = probe->stuck_in ? weft_call_log_find(log, (uint32_t)probe->stuck_in) : NULL;
	probe->stuck_call = stuck_call ? *stuck_call : (struct weft_signature){ 0 };
	if (!last || last > log->collectives ||
	    log->collectives - last >= WEFT_CALL_LOG_ENTRIES - PROBE_CALLS)
		last = log->collectives;
	last = WEFT_MIN(last, weft_call_log_in_order(log));
	if (log->collectives - last >= WEFT_CALL_LOG_ENTRIES - PROBE_CALLS)
		last = 0;
	probe->collectives = last;
	probe->p2p = log->p2p[rank];
	for (uint64_t i = last - WEFT_MIN(last, PROBE_CALLS); i < last; i++)
		probe->history[i % PROBE_CALLS] = log->history[i % WEFT_CALL_LOG_ENTRIES];
	weft_lock_release(&log->lock);
	if (atomic_load(&comm->liveness.awaited_rank) == rank)
		probe->waits_in = atomic_load(&comm->liveness.waits_in);
	else
		probe->waits_in = WEFT_WAITS_IN_NO_CALL;
}

/* Whether a probe has found the rank gone since the given time. Each such finding is given once. */
static bool take_gone(struct weft_comm *comm, int rank, uint64_t since)
{
	uint64_t gone_at = atomic_exchange(&comm->liveness.peers[rank].gone_at, 0);

	return gone_at && gone_at >= since;
}

/*
 * Whether all that a rank sent before it went must have come, in a wait that began at `since`. It
 * takes 0.4 s to find an exit, and within a host no data is that long on the way.
 */
static bool grace_is_over(const struct weft_comm *comm, int rank, uint64_t since)
{
	return weft_now() - since >= GRACE_NS ||
	       (atomic_load(&comm->liveness.peers[rank].fate) == WEFT_OOB_EXITED &&
		atomic_load(&comm->liveness.set_up_at) &&
		comm->graph.host_of[rank] == comm->graph.host_of[comm->rank]);
}

static void fail_rank_gone(struct weft_comm *comm, int rank)
{
	struct weft_comm_liveness *liveness = &comm->liveness;
	char why[WEFT_WHY_BYTES];

	weft_lock_acquire(&liveness->lock);
	weft_text_copy(why, sizeof(why),
		       liveness->peers[rank].why ? liveness->peers[rank].why : "");
	weft_lock_release(&liveness->lock);
	weft_comm_fail_rank_gone(comm, rank, atomic_load(&liveness->peers[rank].fate), why);
}

/* With WEFT_WAITS_IN_NO_CALL, the probe says whatever the rank is waited for in, if anything. */
static void send_probe(struct weft_comm *comm, int rank, uint64_t collective, int waits_in)
{
	struct weft_peer_liveness *peer = &comm->liveness.peers[rank];
	struct liveness_probe probe = { .stage = atomic_load(&comm->roll_call.stage) };

	if (atomic_exchange(&peer->probing, true))
		return;
	fill_probe(comm, rank, collective, &probe);
	if (waits_in != WEFT_WAITS_IN_NO_CALL)
		probe.waits_in = waits_in;
	if (weft_comm_oob_send(comm, rank, weft_oob_tag(WEFT_OOB_PROBE, weft_now() / WEFT_USEC),
			       &probe, sizeof(probe)))
		atomic_store(&peer->probing, false);
}

/* Get the stage of a wait, if no rank can finish it before all have begun it; or else 0. */
static uint64_t stage_of(struct weft_comm *comm, int waits_in, const struct weft_wait *wait)
{
	struct weft_call_log *log = &comm->call_log;
	struct weft_signature call;
	uint64_t number;

	if (waits_in == WEFT_WAITS_IN_SETUP)
		return WEFT_SETUP_STAGE | WEFT_MAX(atomic_load(&comm->oob.allgathers), 1);
	if (waits_in == WEFT_WAITS_IN_KERNEL ? !wait->collective : waits_in >= WEFT_COLLECTIVES)
		return 0;
	weft_lock_acquire(&log->lock);
	number = wait->collective ? wait->collective : log->collectives;
	call = log->history[(number - 1) % WEFT_CALL_LOG_ENTRIES];
	if (log->collectives - number >= WEFT_CALL_LOG_ENTRIES ||
	    number > weft_call_log_in_order(log))
		call.count = 0;
	weft_lock_release(&log->lock);
	if (call.collective != WEFT_ALL_REDUCE && call.collective != WEFT_ALL_GATHER &&
	    call.collective != WEFT_REDUCE_SCATTER && call.collective != WEFT_ALL_TO_ALL)
		return 0;
	return call.count ? number : 0;
}

void weft_comm_probe(struct weft_comm *comm, int rank, int waits_in, const struct weft_wait *wait)
{
	struct weft_comm_liveness *liveness = &comm->liveness;
	uint64_t now = weft_now(), stage = stage_of(comm, waits_in, wait);
	int late_rank = atomic_load(&comm->roll_call.late_rank), others[3], count = 0;

	this_thread.rank = late_rank < 0 ? rank : late_rank;
	weft_comm_trace_wait(comm, this_thread.rank, waits_in, wait);
	if (take_gone(comm, rank, wait->since) && grace_is_over(comm, rank, wait->since)) {
		fail_rank_gone(comm, rank);
		return;
	}
	atomic_store(&liveness->waits_in, waits_in);
	atomic_store(&liveness->awaited_rank, rank);
	atomic_store(&liveness->peers[rank].awaited_at, now);
	atomic_store(&comm->roll_call.stage, stage);
	send_probe(comm, rank, wait->collective, WEFT_WAITS_IN_NO_CALL);
	if (stage && now - wait->since >= ROLL_CALL_AFTER_NS)
		count = weft_roll_call_choose(comm, others);
	for (int i = 0; i < count; i++)
		if (others[i] != rank && !liveness->peers[others[i]].noted)
			send_probe(comm, others[i], wait->collective, WEFT_WAITS_IN_NO_CALL);
}

void weft_comm_probe_root(struct weft_comm *comm)
{
	if (!atomic_exchange(&comm->liveness.probing_root, true) &&
	    weft_comm_oob_send_to_root(comm, 0, WEFT_OOB_PROBE, NULL, 0))
		atomic_store(&comm->liveness.probing_root, false);
}

void weft_comm_compare_calls(struct weft_comm *comm, int rank, uint64_t collective)
{
	send_probe(comm, rank, collective, WEFT_WAITS_IN_NO_CALL);
}

bool weft_comm_awaits(const struct weft_comm *comm, int rank)
{
	uint64_t awaited_at = atomic_load(&comm->liveness.peers[rank].awaited_at);

	return awaited_at && weft_now() - awaited_at < AWAITED_NS;
}

void weft_comm_note_awaited(struct weft_comm *comm, int rank)
{
	comm->liveness.peers[rank].noted = true;
}

/*
 * A rank is probed if it has its turn. If its last probe has found it gone, it is probed out of
 * turn, until it has been awaited for long enough to be declared gone.
 */
static void probe_other(struct weft_comm *comm, int rank, bool has_turn,
			const struct weft_wait *wait)
{
	uint64_t since = WEFT_MAX(comm->liveness.peers[rank].noted_since, wait->since);
	bool gone = take_gone(comm, rank, since);

	atomic_store(&comm->liveness.peers[rank].awaited_at, weft_now());
	if (gone && grace_is_over(comm, rank, since))
		fail_rank_gone(comm, rank);
	else if (gone || has_turn)
		send_probe(comm, rank, wait->collective, WEFT_WAITS_IN_KERNEL);
}

void weft_comm_probe_others(struct weft_comm *comm, const struct weft_wait *wait)
{
	struct weft_comm_liveness *liveness = &comm->liveness;
	int first = liveness->next_other, turns = OTHERS_PER_ROUND;

	for (int i = 0; i < comm->graph.ranks && !weft_comm_error(comm); i++) {
		int rank = (first + i) % comm->graph.ranks;
		struct weft_peer_liveness *peer = &liveness->peers[rank];

		if (!peer->noted || rank == atomic_load(&liveness->awaited_rank)) {
			peer->noted_since = 0;
		} else {
			if (!peer->noted_since)
				peer->noted_since = weft_now();
			probe_other(comm, rank, turns > 0, wait);
			if (turns-- > 0)
				liveness->next_other = rank + 1;
		}
		peer->noted = false;
	}
}

/*
 * Every rank has opened its mailbox by the end of set-up, so one that is not open then is closed.
 */
void weft_comm_on_probe_fate(struct weft_comm *comm, struct weft_oob_sent probe,
			     enum weft_oob_fate fate, const char *why)
{
	struct weft_comm_liveness *liveness = &comm->liveness;
	bool has_ended = fate == WEFT_OOB_DELIVERED || fate == WEFT_OOB_EXITED ||
			 fate == WEFT_OOB_UNDELIVERABLE;
	struct weft_peer_liveness *peer;

	if (probe.to == WEFT_OOB_ROOT && has_ended)
		atomic_store(&liveness->probing_root, false);
	if (!weft_comm_has_rank(comm, probe.to))
		return;
	peer = &liveness->peers[probe.to];
	if (fate == WEFT_OOB_NOT_OPEN &&
	    weft_probe_sent_at(probe.tag) > atomic_load(&liveness->set_up_at) &&
	    atomic_load(&liveness->set_up_at))
		fate = WEFT_OOB_CLOSED;
	if (fate == WEFT_OOB_EXITED) {
		weft_lock_acquire(&liveness->lock);
		free(peer->why);
		peer->why = strdup(why);
		weft_lock_release(&liveness->lock);
	}
	if (fate == WEFT_OOB_EXITED || fate == WEFT_OOB_CLOSED) {
		bool is_news = atomic_exchange(&peer->fate, fate) != fate;

		atomic_store(&peer->gone_at, weft_now());
		if (is_news && fate == WEFT_OOB_EXITED)
			atomic_store(&exit_found_at, weft_now());
	}
	if (has_ended)
		atomic_store(&peer->probing, false);
	weft_roll_call_on_fate(comm, probe, fate, why);
}

/* The signature may come from the wire, so every index is cut to the size of its table. */
static void describe_call(const struct weft_comm *comm, const struct weft_signature *call,
			  char *text, size_t size)
{
	static const char *const ops[] = { "sum", "prod", "max", "min", "avg", "premulsum" };
	static const char *const protocols[] = { " with LL", " with LL128", " with Simple", "" };

	if (!call->count) {
		snprintf(text, size, "one from an old CUDA graph");
		return;
	}
	snprintf(text, size, "%s(count %llu, %s, %s, root %d) by %s%s, in turn %d of its group",
		 weft_collective_names[call->collective % WEFT_COLLECTIVES],
		 (unsigned long long)call->count, weft_type_names[call->type % WEFT_TYPES],
		 ops[call->op % WEFT_ARRAY_SIZE(ops)], weft_signature_plan_key(call),
		 weft_algorithm_names[call->algorithm % (WEFT_MSCCL + 1)],
		 comm->graph.on_gpu ? protocols[call->protocol % WEFT_ARRAY_SIZE(protocols)] : "",
		 call->group_slot);
}

static void fail_disagreement(struct weft_comm *comm, int rank, uint64_t number,
			      const struct weft_signature *ours,
			      const struct weft_signature *theirs)
{
	char our_text[128], their_text[128];

	describe_call(comm, ours, our_text, sizeof(our_text));
	describe_call(comm, theirs, their_text, sizeof(their_text));
	weft_comm_fail(comm, -EPERM,
		       "the ranks disagree on collective %llu: rank %d called %s, and rank %d %s",
		       (unsigned long long)number, comm->rank, our_text, rank, their_text);
}

/*
 * Compare the collectives that both histories have, and those in which both GPUs have got stuck.
 * Fails the communicator if any differs.
 */
static bool histories_agree(struct weft_comm *comm, int rank, const struct liveness_probe *theirs)
{
	struct liveness_probe ours;
	uint64_t newest, end;

	fill_probe(comm, rank, theirs->collectives, &ours);
	newest = WEFT_MAX(ours.collectives, theirs->collectives);
	end = WEFT_MIN(ours.collectives, theirs->collectives);
	for (uint64_t i = newest - WEFT_MIN(newest, PROBE_CALLS); i < end; i++) {
		const struct weft_signature *our_call = &ours.history[i % PROBE_CALLS];
		const struct weft_signature *their_call = &theirs->history[i % PROBE_CALLS];

		if (!weft_signatures_match(our_call, their_call)) {
			fail_disagreement(comm, rank, i + 1, our_call, their_call);
			return false;
		}
	}
	if (!ours.stuck_in || !theirs->stuck_in || ours.stuck_in == theirs->stuck_in ||
	    ours.stuck_in >> 32 != theirs->stuck_in >> 32)
		return true;
	fail_disagreement(comm, rank, (ours.stuck_in >> 32) + 1, &ours.stuck_call,
			  &theirs->stuck_call);
	return false;
}

/* Whether rank a waits in a call whose counterpart rank b has not begun. */
static bool waits_for_unbegun_call(const struct liveness_probe *a, const struct liveness_probe *b)
{
	if (a->waits_in == WEFT_SEND)
		return a->p2p.sends > b->p2p.receives;
	if (a->waits_in == WEFT_RECEIVE)
		return a->p2p.receives > b->p2p.sends;
	return a->waits_in >= 0 && a->waits_in < WEFT_COLLECTIVES &&
	       a->collectives > b->collectives;
}

static void check_for_deadlock(struct weft_comm *comm, int rank,
			       const struct liveness_probe *theirs)
{
	struct liveness_probe ours;

	fill_probe(comm, rank, 0, &ours);
	if (waits_for_unbegun_call(&ours, theirs) && waits_for_unbegun_call(theirs, &ours))
		weft_comm_fail(comm, -EPERM,
			       "the ranks disagree: rank %d called %s and rank %d %s, and each "
			       "waits for the other. Calls that belong together go in one group",
			       comm->rank, weft_collective_names[ours.waits_in], rank,
			       weft_collective_names[theirs->waits_in]);
}

void weft_comm_on_probe(struct weft_comm *comm, const struct weft_oob_msg *msg)
{
	struct liveness_probe theirs;
	bool sender_waits;

	if (msg->len != sizeof(theirs))
		return;
	memcpy(&theirs, msg->bytes, sizeof(theirs));
	sender_waits = theirs.waits_in >= 0;
	/* A communicator that is only revoked can still be split. */
	if (weft_comm_error(comm) && (sender_waits || *weft_comm_error_text(comm))) {
		weft_comm_reply_stopped(comm, msg);
		return;
	}
	if (theirs.stage)
		weft_roll_call_answer(comm, msg, theirs.stage);
	if (sender_waits)
		weft_comm_trace_probed(comm);
	if (histories_agree(comm, msg->from, &theirs))
		check_for_deadlock(comm, msg->from, &theirs);
}

void weft_comm_fail_collective_mismatch(struct weft_comm *comm, int rank, uint64_t collective)
{
	uint64_t start = weft_now();

	/* An earlier probe that is still under way would hold this one back. */
	atomic_store(&comm->liveness.peers[rank].probing, false);
	weft_comm_compare_calls(comm, rank, collective);
	while (!weft_comm_error(comm) && weft_now() - start < GRACE_NS)
		usleep(1000);
	weft_comm_fail(comm, -EPERM,
		       "rank %d and rank %d disagree on one of the first %llu collectives",
		       comm->rank, rank,
		       (unsigned long long)(collective ? collective : comm->call_log.collectives));
}

void weft_comm_fail_p2p_mismatch(struct weft_comm *comm, int rank, uint64_t sent_bytes,
				 uint64_t expected_bytes)
{
	weft_comm_fail(comm, -EPERM,
		       "the ranks disagree: rank %d called Send with %llu bytes, and rank %d Recv "
		       "with %llu",
		       rank, (unsigned long long)sent_bytes, comm->rank,
		       (unsigned long long)expected_bytes);
}
