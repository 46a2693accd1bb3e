/* Appending a call to its communicator's log. */
#include "base/hash.h"
#include "collectives/comm/comm.h"

static uint64_t hash_signature(uint64_t seed, const struct weft_signature *signature)
{
	struct weft_signature matched = weft_signature_to_match(*signature);

	return weft_hash(seed, &matched, sizeof(matched));
}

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
		call->hash = weft_call_count_bytes(call);
		call->number = 0;
	} else {
		log->history[log->collectives % WEFT_CALL_LOG_ENTRIES] = *signature;
		log->collectives++;
		log->hash = hash_signature(call->comm->gpu ? 0 : log->hash, signature);
		call->hash = log->hash;
		call->number = log->collectives;
	}
	weft_comm_trace_call(&call->comm->tracing, call, call->comm->gpu);
	weft_lock_release(&log->lock);
}

void weft_call_log_note_capture(struct weft_call_log *log)
{
	if (log->has_capture)
		return;
	weft_lock_acquire(&log->lock);
	log->has_capture = true;
	log->before_capture = log->collectives;
	weft_lock_release(&log->lock);
}

const struct weft_signature *weft_call_log_find(const struct weft_call_log *log, uint32_t hash)
{
	for (uint64_t i = 0; i < WEFT_MIN(log->collectives, WEFT_CALL_LOG_ENTRIES); i++)
		if ((uint32_t)hash_signature(0, &log->history[i]) == hash)
			return &log->history[i];
	return NULL;
}
