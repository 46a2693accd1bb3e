/*
 * The log of the calls that a rank has begun. It gives each call a hash, which every message of the
 * call carries, so that a reader notices a message of a different call. Liveness probes then
 * compare two ranks' logs to find the call on which they disagree.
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
	uint64_t collectives;        /* how many have begun */
	uint64_t hash;               /* of the signatures of all those collectives */
	struct weft_p2p_counts *p2p; /* by peer: how many have begun */
	struct weft_signature history[WEFT_CALL_LOG_ENTRIES]; /* a ring of the latest collectives */
};

/* The hash of a send or a receive is its count and its type, so an error can name both. */
#define WEFT_P2P_HASH_TYPE_BITS 4

/* Count the call as begun, and give it its hash and its number. Needs the run lock. */
void weft_call_log_append(struct weft_call *call);

/* The latest collective, of which there must be one. Only the running thread may ask. */
static inline enum weft_collective weft_call_log_latest(const struct weft_call_log *log)
{
	return log->history[(log->collectives - 1) % WEFT_CALL_LOG_ENTRIES].collective;
}

#endif
