/*
 * A communicator's state, its first error, and the text of that error.
 *
 *   JOINING --PEERS_KNOWN--> NEGOTIATING --NEGOTIATED--> READY --FINALIZE--> FINALIZED
 *      |                          |                        |                     |
 *     STOP                       STOP                     STOP                  STOP
 *      v                          v                        |                     v
 *   JOIN_STOPPED --PEERS_KNOWN--> STOPPED <----------------+             STOPPED_FINALIZED
 *      |                          |                                              ^
 *   FINALIZE                      +-------------------FINALIZE-------------------+
 *      v
 *   JOIN_STOPPED_FINALIZED                        ABORT leads from every state to ABORTED.
 *
 * A communicator stops when it fails or is revoked. Its error tells which: a revoked one has
 * -ECANCELED.
 */
#ifndef WEFT_COLLECTIVES_COMM_STATE_H
#define WEFT_COLLECTIVES_COMM_STATE_H

#include "base/lock.h"
#include "base/log.h"
#include "collectives/oob/mailbox.h"

enum weft_comm_state {
	/* The rank is finding the other ranks. A zeroed communicator is in this state. */
	WEFT_COMM_JOINING,
	/* The rank knows all its peers, and is agreeing with them on the graph. */
	WEFT_COMM_NEGOTIATING,
	/* It takes calls. No other state does. */
	WEFT_COMM_READY,
	/* ncclCommFinalize has been called. Kernels that were launched before may still run. */
	WEFT_COMM_FINALIZED,
	/* It has failed or been revoked. It knows its peers, so it can still be shrunk. */
	WEFT_COMM_STOPPED,
	/* It has both stopped and been finalized, in either order. */
	WEFT_COMM_STOPPED_FINALIZED,
	/* It stopped before it knew its peers. If it was only revoked, the joining goes on. */
	WEFT_COMM_JOIN_STOPPED,
	/* It stopped before it knew its peers, and was then finalized. */
	WEFT_COMM_JOIN_STOPPED_FINALIZED,
	/* ncclCommAbort has been called. Every wait gives up, in set-up and in a split too. */
	WEFT_COMM_ABORTED,
	WEFT_COMM_STATES
};

enum weft_comm_event {
	WEFT_COMM_PEERS_KNOWN, /* from the set-up thread, once */
	WEFT_COMM_NEGOTIATED,  /* from the set-up thread, once */
	WEFT_COMM_FINALIZE,    /* from any thread, once set-up has ended */
	WEFT_COMM_STOP,        /* from any thread, at any time */
	WEFT_COMM_ABORT,       /* from any thread, at any time */
	WEFT_COMM_EVENTS
};

/* Why a communicator stops. After a revoke or an abort, both texts are empty. */
struct weft_comm_cause {
	int err;                              /* a negative errno */
	int found_by;                         /* the rank that found the failure */
	char report[WEFT_ERROR_REPORT_BYTES]; /* that rank's words, which spread to all ranks */
	char warning[WEFT_LINE_BYTES];        /* the line with which this rank logged them */
};

/*
 * Only weft_comm_transition() writes this part, on any thread, under its lock. Readers take no
 * lock: the state and the cause are stored before err, and the cause never changes once err is set.
 */
struct weft_comm_lifecycle {
	_Atomic int err; /* 0 until it stops or is aborted, and then the first error for good */
	_Atomic enum weft_comm_state state;
	struct weft_lock lock;
	struct weft_comm_cause cause; /* of err */
};

/*
 * Apply an event, and return the state that it was applied to. STOP and ABORT come with a cause,
 * which is kept if it is the first; other events pass NULL. An event that the state does not allow
 * is a bug: it fails an assertion, or else changes nothing.
 */
enum weft_comm_state weft_comm_transition(struct weft_comm_lifecycle *lifecycle,
					  enum weft_comm_event event,
					  const struct weft_comm_cause *cause);

/* Whether a communicator in this state has an error. */
static inline bool weft_comm_state_has_error(enum weft_comm_state state)
{
	return state != WEFT_COMM_JOINING && state != WEFT_COMM_NEGOTIATING &&
	       state != WEFT_COMM_READY && state != WEFT_COMM_FINALIZED;
}

static inline bool weft_comm_state_is_finalized(enum weft_comm_state state)
{
	return state == WEFT_COMM_FINALIZED || state == WEFT_COMM_STOPPED_FINALIZED ||
	       state == WEFT_COMM_JOIN_STOPPED_FINALIZED;
}

/* Whether a communicator in this state can be split or shrunk, which needs only its peers. */
static inline bool weft_comm_state_can_be_parent(enum weft_comm_state state)
{
	return state != WEFT_COMM_JOINING && state != WEFT_COMM_JOIN_STOPPED &&
	       state != WEFT_COMM_JOIN_STOPPED_FINALIZED && state != WEFT_COMM_ABORTED;
}

#endif
