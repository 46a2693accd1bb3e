/* Appending a call to its communicator's log. */
#include "base/hash.h"
#include "collectives/comm/comm.h"

void weft_call_log_append(struct weft_call *call)
{
	const struct weft_signature *signature = &call->signature;
	struct weft_call_log *log = &call->comm->call_log;

	WEFT_ASSERT(weft_lock_is_mine(&call->comm->run.lock));
	weft_lock_acquire(&log->lock);
	if (weft_call_is_p2p(call)) {
		if (weft_call_is_send(call))
			log->p2p[call->peer].sends++;
		else
			log->p2p[call->peer].receives++;
		call->hash = signature->count << WEFT_P2P_HASH_TYPE_BITS | signature->type;
		call->number = 0;
	} else {
		log->history[log->collectives % WEFT_CALL_LOG_ENTRIES] = *signature;
		log->collectives++;
		log->hash = weft_hash(log->hash, signature, sizeof(*signature));
		call->hash = log->hash;
		call->number = log->collectives;
	}
	weft_comm_trace_call(&call->comm->tracing, call);
	weft_lock_release(&log->lock);
}
