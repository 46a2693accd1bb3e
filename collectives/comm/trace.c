/* Keeping a communicator's entry in the trace up to date. */
#include "base/clock.h"
#include "base/text.h"
#include "collectives/comm/comm.h"

/* Probes that are further apart than this belong to different waits. */
#define PROBE_GAP_NS (2 * WEFT_SEC)

bool weft_comm_trace_open(struct weft_comm_tracing *tracing)
{
	union weft_trace_page *page = weft_trace_add(WEFT_TRACE_COMM);

	if (!page)
		return false;
	tracing->entry = &page->comm;
	tracing->entry->blamed = -1;
	weft_comm_trace_wait_over(tracing);
	return true;
}

void weft_comm_trace_close(struct weft_comm_tracing *tracing)
{
	weft_trace_close(&tracing->entry->entry);
}

/* The id is cut to 32 bits, which tell little of the secret. */
void weft_comm_trace_identity(struct weft_comm *comm)
{
	struct weft_trace_comm *entry = comm->tracing.entry;

	entry->id = (uint32_t)comm->oob.id;
	entry->rank = comm->rank;
	entry->ranks = comm->graph.ranks;
	weft_trace_note_alive();
}

static uint64_t dump_interval_ns(const struct weft_comm *comm)
{
	return WEFT_STALLS_TO_DUMP * (uint64_t)comm->options.config.stall_ms * WEFT_MSEC;
}

/* Before the first call the set-up thread may still be writing the peers, so none is named. */
static void record_peer_name(struct weft_comm *comm, int rank)
{
	struct weft_trace_comm *entry = comm->tracing.entry;

	weft_lock_acquire(&comm->call_log.lock);
	if (entry->calls) {
		entry->peer_pid = comm->peers[rank].pid;
		weft_text_copy(entry->peer_host, sizeof(entry->peer_host), comm->peers[rank].name);
	}
	weft_lock_release(&comm->call_log.lock);
}

void weft_comm_trace_wait(struct weft_comm *comm, int rank, int waits_in,
			  const struct weft_wait *wait)
{
	struct weft_trace_comm *entry = comm->tracing.entry;
	uint64_t waited = weft_now() - wait->since;
	uint64_t waited_before = entry->awaited < 0 ? 0 : entry->waited_ms * WEFT_MSEC;

	record_peer_name(comm, rank);
	if (waits_in == WEFT_WAITS_IN_KERNEL)
		entry->waits_in = wait->collective;
	else if (waits_in >= 0 && waits_in < WEFT_COLLECTIVES)
		entry->waits_in = comm->call_log.collectives;
	else
		entry->waits_in = 0;
	entry->waited_ms = (uint32_t)(waited / WEFT_MSEC);
	entry->in_setup = waits_in == WEFT_WAITS_IN_SETUP;
	entry->awaited = rank;
	weft_trace_note_alive();
	if (waited / dump_interval_ns(comm) > waited_before / dump_interval_ns(comm))
		weft_trace_dump();
}

/* If the list of peers is full, the one that has been waited for least makes way. */
void weft_comm_trace_count_wait(struct weft_comm *comm, int rank, uint64_t began, uint64_t from,
				uint64_t to)
{
	struct weft_trace_comm *entry = comm->tracing.entry;
	struct weft_trace_peer *least = entry->peers, *peer = entry->peers;

	weft_trace_count_wait(WEFT_WAITS_IN_CALLS, began, from, to);
	weft_trace_sum_add(&entry->wait_ns, to - from);
	if (rank < 0)
		return;
	for (; peer < entry->peers + WEFT_TRACE_PEERS && peer->rank != rank; peer++)
		if (peer->waited_ms < least->waited_ms)
			least = peer;
	if (peer == entry->peers + WEFT_TRACE_PEERS) {
		peer = least;
		*peer = (struct weft_trace_peer){ rank, 0 };
	}
	peer->waited_ms += (uint32_t)((to - from + WEFT_MSEC / 2) / WEFT_MSEC);
}

/* A rank that others wait for has no stall of its own, and would otherwise leave no dump. */
void weft_comm_trace_probed(struct weft_comm *comm)
{
	struct weft_comm_tracing *tracing = &comm->tracing;
	uint64_t now = weft_now();

	if (now - tracing->probed_at > PROBE_GAP_NS)
		tracing->probed_since = now;
	tracing->probed_at = now;
	if (now - tracing->probed_since < dump_interval_ns(comm))
		return;
	tracing->probed_since = now;
	weft_trace_dump();
}

void weft_comm_trace_blame(struct weft_comm *comm, int rank)
{
	if (!weft_comm_has_rank(comm, rank) || weft_comm_error(comm))
		return;
	record_peer_name(comm, rank);
	comm->tracing.entry->blamed = rank;
}

void weft_comm_trace_failed(struct weft_comm *comm, const char *text)
{
	weft_trace_fail(&comm->tracing.entry->entry, text);
}

void weft_comm_trace_revoked(struct weft_comm *comm)
{
	comm->tracing.entry->aborted = true;
	weft_trace_dump();
}
