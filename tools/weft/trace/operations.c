/* A process's open and recent operations, for `weft why --trace`. */
#include "tools/weft/trace/trace.h"

static void print_entry(const struct weft_trace_entry *entry)
{
	printf("%s%s%s\n", entry->closed ? ", closed" : "", *entry->why ? ": " : "", entry->why);
}

/* An origin's tag is the target's slot, which is 0 for a record. A target counts only records. */
static void print_done(const struct weft_trace_conn *conn, const struct weft_trace_request *done)
{
	unsigned long long bytes = done->bytes;

	if (!conn->one_sided)
		printf("    %u: %llu bytes (tag %d), done\n", done->number, bytes, done->tag);
	else if (conn->sender && done->tag)
		printf("    %u: a put of %llu bytes, done\n", done->number, bytes);
	else
		printf("    %u: a record, done\n", done->number);
}

static void print_conn(const struct weft_trace_conn *conn)
{
	printf("  %s%s pid %d on %s over %s: %u requests begun and %u done; %s",
	       conn->one_sided ? "one-sided, " : "", conn->sender ? "to" : "from", conn->peer_pid,
	       conn->peer_host, conn->device, conn->begun, conn->finished, trace_state_of(conn));
	print_entry(&conn->entry);
	if (conn->wire_ns.total || conn->call_ns.total)
		printf("    has waited %.3f s in all for the wire, and %.3f s for the peer's "
		       "calls\n",
		       trace_seconds(&conn->wire_ns), trace_seconds(&conn->call_ns));
	for (uint32_t age = WEFT_MIN(conn->finished, WEFT_TRACE_RECENT); age; age--)
		print_done(conn, &conn->recent[(conn->finished - age) % WEFT_TRACE_RECENT]);
	for (uint32_t i = 0; trace_oldest(conn) && i < conn->open_count; i++)
		printf("    %u: %s, since %.1f s\n", conn->open[i].request.number,
		       trace_describe_request(conn, &conn->open[i]).text,
		       conn->open[i].waited_ms / 1e3);
}

static void print_comm(const struct weft_trace_comm *comm)
{
	printf("  rank %d of %d in communicator %08x", comm->rank, comm->ranks, comm->id);
	if (comm->aborted)
		printf(", aborted");
	else if (comm->entry.failed)
		printf(", failed");
	print_entry(&comm->entry);
	for (uint64_t age = WEFT_MIN(comm->calls, WEFT_TRACE_CALLS); age; age--) {
		const struct weft_trace_call *call =
			&comm->recent[(comm->calls - age) % WEFT_TRACE_CALLS];

		printf(call->number ? "    %llu: " : "    ", (unsigned long long)call->number);
		puts(trace_describe_call(call).text);
	}
	for (int i = 0; i < WEFT_TRACE_PEERS; i++)
		if (comm->peers[i].waited_ms)
			printf("    has waited %.3f s in all for rank %d\n",
			       comm->peers[i].waited_ms / 1e3, comm->peers[i].rank);
	if (comm->awaited >= 0)
		printf("    waits for rank %d, since %.1f s\n", comm->awaited,
		       comm->waited_ms / 1e3);
}

void trace_print_operations(const struct trace *trace)
{
	const struct weft_trace_header *header = &trace->pages->header;
	const union weft_trace_page *page;

	printf("%s, pid %d on %s, %s\n", header->program, header->pid, header->host,
	       trace_conditions[trace->condition]);
	TRACE_EACH_PAGE(page, trace, WEFT_TRACE_COMM)
		print_comm(&page->comm);
	TRACE_EACH_PAGE(page, trace, WEFT_TRACE_CONN)
		print_conn(&page->conn);
	printf("\n");
}
