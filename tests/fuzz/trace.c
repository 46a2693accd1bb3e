/*
 * Fuzzes the reading of dumps, and the search for culprits in them. Each 4 bytes of input change
 * one byte of a few ranks' pages, most often in a field that the search reads.
 */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/fuzz/fuzz.h"
#include "tools/weft/trace/trace.h"

#define RANKS 4
#define PAGES 5
#define AT(field) offsetof(union weft_trace_page, field)

static const size_t fields[] = {
	AT(header.condition),
	AT(entry.failed),
	AT(entry.closed),
	AT(comm.id),
	AT(comm.aborted),
	AT(comm.collectives),
	AT(comm.calls),
	AT(comm.awaited),
	AT(comm.blamed),
	AT(comm.peer_pid),
	AT(comm.waits_in),
	AT(comm.recent[0].number),
	AT(comm.recent[0].count),
	AT(conn.peer_pid),
	AT(conn.route),
	AT(conn.open_count),
	AT(conn.open[0].waited_ms) + 1,
	AT(conn.finished),
};

static void add_dump(struct traces *traces, const union weft_trace_page *pages)
{
	int fd = memfd_create("dump", 0);
	const char *why;

	require(write(fd, pages, PAGES * sizeof(*pages)) > 0);
	require(traces_add(traces, fd, &why) || *why);
	close(fd);
}

/* Three quarters of the selectors choose a byte of a listed field, and the others any byte. */
static size_t offset_in_page(uint8_t selector, uint8_t detail)
{
	if (selector < 192)
		return fields[selector % WEFT_ARRAY_SIZE(fields)] + detail / 64;
	return (size_t)(selector % 16) * 256 + detail;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static union weft_trace_page pages[RANKS][PAGES];
	struct traces traces = { 0 };
	struct trace_party *parties;
	size_t count;

	memset(pages, 0, sizeof(pages));
	for (int rank = 0; rank < RANKS; rank++) {
		pages[rank]->header =
			(struct weft_trace_header){ WEFT_TRACE_MAGIC, 1, rank + 1, .dumped_at = 1 };
		for (int i = 1; i < PAGES; i++)
			pages[rank][i].entry.kind = i < 3 ? WEFT_TRACE_COMM : WEFT_TRACE_CONN;
		pages[rank][1].comm.rank = pages[rank][2].comm.rank = rank;
	}
	for (const uint8_t *at = data; at + 4 <= data + size; at += 4)
		pages[at[0] % RANKS][at[0] / RANKS % PAGES].bytes[offset_in_page(at[1], at[2])] =
			(char)at[3];
	for (int rank = 0; rank < RANKS; rank++)
		add_dump(&traces, pages[rank]);
	parties = trace_blame(&traces, &count);
	require(parties);
	for (const struct trace_party *party = parties; party < parties + count; party++) {
		require(!party->next || party->next->culprit == party->culprit);
		require(!party->culprit || party->culprit->cause != TRACE_NO_CAUSE);
		require(party->cause != TRACE_CUT_OFF || party->cut);
		if (party->comm && party->comm->calls)
			trace_describe_call(trace_find_call(party->comm, 0));
	}
	free(parties);
	traces_free(&traces);
	return 0;
}
