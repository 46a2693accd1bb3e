/* Keeping the communicator's entry in the trace. */
#include "base/clock.h"
#include "base/text.h"
#include "collectives/comm.h"

static uint64_t patience(const struct weft_comm *comm)
{
	return WEFT_STALLS_TO_DUMP * (uint64_t)comm->config.stall_ms * WEFT_MSEC;
}

/* The id is too short to tell much of the secret. */
void weft_comm_show(struct weft_comm *comm)
{
	comm->trace->id =
		(uint32_t)weft_hash(0, comm->box.name.secret, sizeof(comm->box.name.secret));
	comm->trace->rank = comm->rank;
	comm->trace->ranks = comm->graph.ranks;
}

/* Before its first call, the peers may still be being written. */
static void name_peer(struct weft_comm *comm, int rank)
{
	weft_lock_acquire(&comm->books);
	if (comm->trace->calls) {
		comm->trace->peer_pid = comm->peers[rank].pid;
		weft_text_copy(comm->trace->peer_host, sizeof(comm->trace->peer_host),
			       comm->peers[rank].name);
	}
	weft_lock_release(&comm->books);
}

void weft_comm_show_wait(struct weft_comm *comm, int rank, int kind, const struct weft_wait *wait)
{
	struct weft_trace_comm *trace = comm->trace;
	uint64_t waited = weft_now() - wait->since;
	uint64_t before = trace->awaited < 0 ? 0 : trace->waited_ms * WEFT_MSEC;

	name_peer(comm, rank);
	trace->waits_in = kind == WEFT_IN_KERNEL    ? wait->about
			  : kind < WEFT_COLLECTIVES ? comm->begun.collectives
						    : 0;
	trace->waited_ms = (uint32_t)(waited / WEFT_MSEC);
	trace->awaited = rank;
	if (waited / patience(comm) > before / patience(comm))
		weft_trace_dump();
}

/* A rank that is waited for has no stall of its own to dump for. */
void weft_comm_show_question(struct weft_comm *comm)
{
	uint64_t now = weft_now();

	if (now - comm->asked_at > 2 * WEFT_SEC)
		comm->asked_since = now;
	comm->asked_at = now;
	if (now - comm->asked_since < patience(comm))
		return;
	comm->asked_since = now;
	weft_trace_dump();
}

void weft_comm_blame(struct weft_comm *comm, int rank)
{
	if (rank < 0 || rank >= atomic_load(&comm->ranks_known) || atomic_load(&comm->err))
		return;
	name_peer(comm, rank);
	comm->trace->blamed = rank;
}
