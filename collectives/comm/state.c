/* The table of a communicator's state transitions, and the one function that makes them. */
#include "collectives/comm/state.h"

/* No event leads back to the first state, so the zero of a missing entry means "not allowed". */
#define NOT_ALLOWED WEFT_COMM_JOINING

static const enum weft_comm_state next_state[WEFT_COMM_STATES][WEFT_COMM_EVENTS] = {
	[WEFT_COMM_JOINING] = {
		[WEFT_COMM_PEERS_KNOWN] = WEFT_COMM_NEGOTIATING,
		[WEFT_COMM_STOP] = WEFT_COMM_JOIN_STOPPED,
		[WEFT_COMM_ABORT] = WEFT_COMM_ABORTED,
	},
	[WEFT_COMM_NEGOTIATING] = {
		[WEFT_COMM_NEGOTIATED] = WEFT_COMM_READY,
		[WEFT_COMM_STOP] = WEFT_COMM_STOPPED,
		[WEFT_COMM_ABORT] = WEFT_COMM_ABORTED,
	},
	[WEFT_COMM_READY] = {
		[WEFT_COMM_FINALIZE] = WEFT_COMM_FINALIZED,
		[WEFT_COMM_STOP] = WEFT_COMM_STOPPED,
		[WEFT_COMM_ABORT] = WEFT_COMM_ABORTED,
	},
	[WEFT_COMM_FINALIZED] = {
		[WEFT_COMM_FINALIZE] = WEFT_COMM_FINALIZED,
		[WEFT_COMM_STOP] = WEFT_COMM_STOPPED_FINALIZED,
		[WEFT_COMM_ABORT] = WEFT_COMM_ABORTED,
	},
	[WEFT_COMM_STOPPED] = {
		[WEFT_COMM_NEGOTIATED] = WEFT_COMM_STOPPED,
		[WEFT_COMM_FINALIZE] = WEFT_COMM_STOPPED_FINALIZED,
		[WEFT_COMM_STOP] = WEFT_COMM_STOPPED,
		[WEFT_COMM_ABORT] = WEFT_COMM_ABORTED,
	},
	[WEFT_COMM_STOPPED_FINALIZED] = {
		[WEFT_COMM_FINALIZE] = WEFT_COMM_STOPPED_FINALIZED,
		[WEFT_COMM_STOP] = WEFT_COMM_STOPPED_FINALIZED,
		[WEFT_COMM_ABORT] = WEFT_COMM_ABORTED,
	},
	[WEFT_COMM_JOIN_STOPPED] = {
		[WEFT_COMM_PEERS_KNOWN] = WEFT_COMM_STOPPED,
		[WEFT_COMM_FINALIZE] = WEFT_COMM_JOIN_STOPPED_FINALIZED,
		[WEFT_COMM_STOP] = WEFT_COMM_JOIN_STOPPED,
		[WEFT_COMM_ABORT] = WEFT_COMM_ABORTED,
	},
	[WEFT_COMM_JOIN_STOPPED_FINALIZED] = {
		[WEFT_COMM_FINALIZE] = WEFT_COMM_JOIN_STOPPED_FINALIZED,
		[WEFT_COMM_STOP] = WEFT_COMM_JOIN_STOPPED_FINALIZED,
		[WEFT_COMM_ABORT] = WEFT_COMM_ABORTED,
	},
	/* The other threads go on for a moment after an abort, so any event may still come. */
	[WEFT_COMM_ABORTED] = {
		[WEFT_COMM_PEERS_KNOWN] = WEFT_COMM_ABORTED,
		[WEFT_COMM_NEGOTIATED] = WEFT_COMM_ABORTED,
		[WEFT_COMM_FINALIZE] = WEFT_COMM_ABORTED,
		[WEFT_COMM_STOP] = WEFT_COMM_ABORTED,
		[WEFT_COMM_ABORT] = WEFT_COMM_ABORTED,
	},
};

enum weft_comm_state weft_comm_transition(struct weft_comm_lifecycle *lifecycle,
					  enum weft_comm_event event,
					  const struct weft_comm_cause *cause)
{
	enum weft_comm_state from, to;

	WEFT_ASSERT((event == WEFT_COMM_STOP || event == WEFT_COMM_ABORT) == (cause != NULL));
	weft_lock_acquire(&lifecycle->lock);
	from = atomic_load(&lifecycle->state);
	to = next_state[from][event];
	WEFT_ASSERT(to != NOT_ALLOWED);
	if (to != NOT_ALLOWED)
		atomic_store(&lifecycle->state, to);
	if (cause && !weft_comm_state_has_error(from)) {
		lifecycle->cause = *cause;
		atomic_store(&lifecycle->err, cause->err);
	}
	WEFT_ASSERT(weft_comm_state_has_error(to) == (atomic_load(&lifecycle->err) != 0));
	weft_lock_release(&lifecycle->lock);
	return from;
}
