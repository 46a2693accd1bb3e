/* A communicator's entry in the process's trace, which `weft top` and `weft why` read. */
#ifndef WEFT_COLLECTIVES_COMM_TRACE_H
#define WEFT_COLLECTIVES_COMM_TRACE_H

#include "base/trace.h"
#include "collectives/comm/call.h"

struct weft_wait;

/* Only the functions of this header write this part. */
struct weft_comm_tracing {
	/*
	 * The call log's lock guards the calls and the peer's name. Most other fields are atomic.
	 */
	struct weft_trace_comm *entry;
	/*
	 * When waiting ranks began to probe this rank, and last did. Only the service thread uses
	 * them.
	 */
	uint64_t probed_since, probed_at;
};

/* Add an entry to the trace. Returns false if there is no memory. */
bool weft_comm_trace_open(struct weft_comm_tracing *tracing);
void weft_comm_trace_close(struct weft_comm_tracing *tracing);

/* Record the communicator's id and ranks. Its mailbox must have the secret of all ranks by now. */
void weft_comm_trace_identity(struct weft_comm *comm);
/* Record a long wait, and dump the trace if it lasts. The arguments are weft_comm_probe()'s. */
void weft_comm_trace_wait(struct weft_comm *comm, int rank, int waits_in,
			  const struct weft_wait *wait);
/*
 * Count the time from `from` to `to`, of a call's wait on the CPU that has lasted since `began`.
 * The rank is the one that is waited for, or -1. This needs the run lock.
 */
void weft_comm_trace_count_wait(struct weft_comm *comm, int rank, uint64_t began, uint64_t from,
				uint64_t to);
/* Note that a waiting rank has probed this one, and dump the trace if that goes on. */
void weft_comm_trace_probed(struct weft_comm *comm);
/* Record the rank whose fault the coming failure is. Call this before weft_comm_fail(). */
void weft_comm_trace_blame(struct weft_comm *comm, int rank);
/* Only the thread that has stopped the communicator records its failure or its revoking. */
void weft_comm_trace_failed(struct weft_comm *comm, const char *text);
void weft_comm_trace_revoked(struct weft_comm *comm);

static inline void weft_comm_trace_wait_over(struct weft_comm_tracing *tracing)
{
	atomic_store(&tracing->entry->awaited, -1);
}

static inline void weft_comm_trace_setup_msg(struct weft_comm_tracing *tracing)
{
	atomic_fetch_add(&tracing->entry->setup_msgs, 1);
}

/* Record a call that has just got its number. Needs the call log's lock. */
static inline void weft_comm_trace_call(struct weft_comm_tracing *tracing,
					const struct weft_call *call, bool on_gpu)
{
	const struct weft_signature *signature = &call->signature;
	struct weft_trace_comm *entry = tracing->entry;

	entry->is_timed = !on_gpu;
	if (on_gpu && call->number)
		weft_trace_time_call(entry);
	if (call->number)
		entry->collectives = call->number;
	entry->recent[entry->calls++ % WEFT_TRACE_CALLS] = (struct weft_trace_call){
		.number = call->number,
		.count = signature->count,
		.root = weft_call_is_p2p(call) ? call->peer : weft_signature_plan_key(signature),
		.collective = signature->collective,
		.type = signature->type,
		.op = signature->op,
		.algorithm = signature->algorithm,
	};
}

#endif
