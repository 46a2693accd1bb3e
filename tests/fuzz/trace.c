/*
 * Fuzzes the reading of dumps and streams, and the search for culprits in them. Each 4 bytes of
 * input change one byte of a few ranks' pages, most often in a field that the search reads.
 */
#include <string.h>

#include "tests/fuzz/fuzz.h"
#include "tools/weft/trace/source.h"
#include "tools/weft/why/why.h"

#define RANKS 4
#define PAGES 6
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
	AT(header.started_at),
	AT(header.job),
	AT(header.waited[0].recent),
	AT(comm.of_nccl),
	AT(comm.in_setup),
	AT(comm.wait_ns.recent),
	AT(comm.called_at),
	AT(conn.call_ns.recent),
	AT(conn.lost_link),
	AT(conn.small_link),
	AT(conn.unacked),
	AT(links.at[0].name.peer_host),
	AT(links.at[0].bytes.recent),
	AT(links.at[0].wire_ns.recent),
	AT(links.at[1].packets.recent),
	AT(links.at[1].lost.recent),
	AT(links.at[1].corruptions.recent),
};

static void judge(const struct traces *traces, struct trace_job *job)
{
	struct trace_report report = { traces, job, json_object_new_array(), 0 };
	struct trace_party *parties;
	size_t count;

	require(trace_find_members(job));
	parties = trace_blame(job, &count);
	require(parties);
	for (const struct trace_party *party = parties; party < parties + count; party++) {
		require(!party->next || party->next->culprit == party->culprit);
		require(!party->culprit || party->culprit->cause != TRACE_NO_CAUSE);
		require(party->cause != TRACE_CUT_OFF || party->cut);
	}
	free(parties);
	require(trace_report_links(&report) && trace_report_culprits(&report, false) &&
		trace_report_stragglers(&report));
	require(json_object_array_length(report.list) == report.found);
	json_object_put(report.list);
	free(job->members);
}

/* The input is also read as what follows the start of a stream. */
static void read_as_stream(const uint8_t *data, size_t size)
{
	static const char start[] = "\nweft traces 1\n";
	char *stream = malloc(sizeof(start) + size);
	struct traces traces = { 0 };

	require(stream);
	memcpy(mempcpy(stream, start, sizeof(start) - 1), data, size);
	require(trace_stream_read(&traces, stream, sizeof(start) - 1 + size) || traces.host_count);
	traces_free(&traces);
	free(stream);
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
	struct trace_job *jobs;
	size_t count;

	read_as_stream(data, size);
	memset(pages, 0, sizeof(pages));
	for (int rank = 0; rank < RANKS; rank++) {
		pages[rank]->header = (struct weft_trace_header){ WEFT_TRACE_MAGIC,
								  1,
								  rank + 1,
								  .dumped_at = 4000000000,
								  .half_life_ms = 16000,
								  .active_at = 1 };
		pages[rank]->header.host[0] = (char)('a' + rank);
		for (int i = 1; i < PAGES; i++)
			pages[rank][i].entry.kind = i < 3 ? WEFT_TRACE_COMM : WEFT_TRACE_CONN;
		pages[rank][5].entry.kind = WEFT_TRACE_LINKS;
		pages[rank][5].links.at[0].number = 1;
		pages[rank][5].links.at[1].number = 2;
		pages[rank][1].comm.rank = pages[rank][2].comm.rank = rank;
	}
	for (const uint8_t *at = data; at + 4 <= data + size; at += 4)
		pages[at[0] % RANKS][at[0] / RANKS % PAGES].bytes[offset_in_page(at[1], at[2])] =
			(char)at[3];
	for (int rank = 0; rank < RANKS; rank++)
		traces_add_dump(&traces, pages[rank], sizeof(pages[rank]));
	jobs = trace_find_jobs(&traces, &count);
	require(jobs);
	for (size_t i = 0; i < count; i++)
		judge(&traces, &jobs[i]);
	free(jobs);
	traces_free(&traces);
	return 0;
}
