/*
 * The log of the calls that a rank has begun. It gives each call a hash, which every message of the
 * call carries, so that a reader notices a message of a different call. Liveness probes then
 * compare two ranks' logs to find the call on which they disagree.
 *
 * On host memory a collective's hash covers all collectives so far. On a GPU it covers only the
 * call itself, since a CUDA graph runs a call any number of times, and at any place in the order.
 * The hash of a send or a receive is its size in bytes.
 */
#ifndef WEFT_COLLECTIVES_COMM_CALL_LOG_H
#define WEFT_COLLECTIVES_COMM_CALL_LOG_H

#include "base/lock.h"
#include "collectives/comm/call.h"

/* How many collectives are remembered. A host runs at most about this far ahead of its GPU. */
#define WEFT_CALL_LOG_ENTRIES 4096

struct weft_p2p_counts {
	uint64_t sends, receives;
};

/*
 * Only the running thread writes this part, and it takes the part's lock to do so. It may read
 * without that lock, and every other thread must take the lock.
 */
struct weft_call_log {
	struct weft_lock lock;
	uint64_t collectives; /* how many have begun */
	uint64_t hash;        /* of the latest */
	/* Once a call has been captured in a CUDA graph: the collectives that came before it. */
	bool has_capture;
	uint64_t before_capture;
	struct weft_p2p_counts *p2p;                          /* by peer: how many have begun */
	struct weft_signature history[WEFT_CALL_LOG_ENTRIES]; /* a ring of the latest collectives */
};

/* Count the call as begun, and give it its hash and its number. Needs the run lock. */
void weft_call_log_append(struct weft_call *call);

/* The next call is being captured. Needs the run lock. */
void weft_call_log_note_capture(struct weft_call_log *log);

/*
 * How many of the first collectives are known to run once each and in their order, so that their
 * numbers mean the same on all ranks. This and the next function need the log's lock.
 */
static inline uint64_t weft_call_log_in_order(const struct weft_call_log *log)
{
	return log->has_capture ? log->before_capture : UINT64_MAX;
}

/* Find a GPU's collective by the low half of its hash. Returns NULL if it is not remembered. */
const struct weft_signature *weft_call_log_find(const struct weft_call_log *log, uint32_t hash);

/* The latest collective, of which there must be one. Only the running thread may ask. */
static inline enum weft_collective weft_call_log_latest(const struct weft_call_log *log)
{
	return log->history[(log->collectives - 1) % WEFT_CALL_LOG_ENTRIES].collective;
}

#endif
