/* What running a group of calls has in common on either executor. */
#include "base/clock.h"
#include "collectives/fifo/registry.h"
#include "collectives/gpu/executor.h"
#include "collectives/nccl.h"
#include "collectives/tuning/tuning.h"

struct weft_plan *weft_call_make_plan(const struct weft_call *call, int workers)
{
	const struct weft_signature *own = &call->signature;
	enum weft_algorithm algorithm = weft_call_is_p2p(call) ? WEFT_DIRECT : own->algorithm;

	weft_info(WEFT_LOG_NET, "rank %d plans %s by %s", call->comm->rank,
		  weft_collective_names[own->collective], weft_algorithm_names[algorithm]);
	if (algorithm == WEFT_MSCCL)
		return weft_plan_fold(
			call->comm->advisers->schedules[own->root].plans[call->comm->rank],
			own->root, workers);
	return weft_plan_make(own->collective, algorithm, &call->comm->graph, call->comm->rank,
			      own->root);
}

void weft_call_book(struct weft_call *call)
{
	const struct weft_signature *own = &call->signature;
	struct weft_comm *comm = call->comm;
	struct weft_trace_comm *trace = comm->trace;

	weft_lock_acquire(&comm->books);
	if (weft_call_is_p2p(call)) {
		++*(own->collective == WEFT_SEND ? &comm->with[own->root].sends
						 : &comm->with[own->root].receives);
		call->stamp = own->count << 4 | own->type;
		call->number = 0;
	} else {
		comm->history[comm->begun.collectives++ % WEFT_HISTORY] = *own;
		call->stamp = comm->fingerprint = weft_hash(comm->fingerprint, own, sizeof(*own));
		call->number = trace->collectives = comm->begun.collectives;
	}
	trace->recent[trace->calls++ % WEFT_TRACE_CALLS] =
		(struct weft_trace_call){ call->number, own->count, own->root,     own->collective,
					  own->type,    own->op,    own->algorithm };
	weft_lock_release(&comm->books);
}

/* If one communicator of a group fails, the others are left in mid-call and so fail too. */
static void release(struct weft_comm *comms, int err)
{
	for (struct weft_comm *comm = comms, *next; comm; comm = next) {
		next = comm->next_running;
		if (err) {
			weft_comm_fail(comm, err == -ENOEXEC ? err : -ECANCELED,
				       "a call of its group has failed: %s",
				       pncclGetLastError(NULL));
			weft_comm_flush(comm, 300 * WEFT_MSEC);
			weft_fifos_withdraw(comm);
		}
		weft_registry_stop_running(comm);
	}
}

int weft_calls_run(struct weft_call *calls, size_t count)
{
	struct weft_comm *comms = NULL;
	int err;

	for (size_t i = 0; i < count; i++) {
		struct weft_comm *comm = calls[i].comm, *known = comms;

		while (known && known != comm)
			known = known->next_running;
		if (!known) {
			weft_lock_acquire(&comm->running);
			comm->turns = 0;
			comm->next_running = comms;
			comms = comm;
		}
	}
	err = !comms ? 0 : (comms->gpu ? weft_gpu_run : weft_cpu_run)(calls, count, comms);
	release(comms, err);
	return err;
}

/*
 * Ranks that both take themselves for a broadcast's root only send, and neither waits. So the
 * neighbour is asked to compare, once for each call, and a disagreement is somewhere between two.
 */
void weft_comm_audit(struct weft_comm *comm)
{
	if (comm->graph.ranks < 2 || !weft_lock_try_acquire(&comm->running))
		return;
	if (comm->audited != comm->begun.collectives &&
	    weft_now() - comm->audited_at > 100 * WEFT_MSEC) {
		comm->audited = comm->begun.collectives;
		comm->audited_at = weft_now();
		for (int side = 0; side < 2; side++)
			weft_comm_ask(comm,
				      (comm->rank + (side ? 1 : comm->graph.ranks - 1)) %
					      comm->graph.ranks,
				      -1, &(struct weft_wait){ .since = weft_now() });
	}
	weft_registry_stop_running(comm);
}
