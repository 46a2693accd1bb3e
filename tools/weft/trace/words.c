/* Totals and descriptions of a trace's records. */
#include <string.h>
#include <unistd.h>

#include "base/hash.h"
#include "collectives/plans/plan.h"
#include "reduce/reduce.h"
#include "tools/weft/trace/trace.h"

const char *const trace_conditions[] = { "running", "stopped", "dead" };

const char *const trace_wait_kinds[] = { "calls", "network" };
const char *const trace_awaited[] = { "credit", "delivery", "data", "flush" };
const char *const trace_strangers[] = { "silent", "closed", "foreign", "stale" };
const char *const trace_frames[] = { "sent",    "resent",    "received", "late",   "runt",
				     "corrupt", "duplicate", "stale",    "foreign" };

size_t trace_count_pages(const struct traces *traces)
{
	size_t pages = 0;

	for (size_t i = 0; i < traces->count; i++)
		pages += traces->items[i].count;
	return pages;
}

struct trace_text trace_own_host(void)
{
	struct trace_text host = { "" };

	gethostname(host.text, sizeof(((struct weft_trace_header *)NULL)->host) - 1);
	return host;
}

/* The library keeps only the first 31 bytes of a peer's host name. */
uint64_t trace_process_key(const char *host, int pid)
{
	return weft_hash(weft_hash(0, &pid, sizeof(pid)), host, strnlen(host, 31));
}

const struct weft_trace_link *trace_find_link(const struct trace *trace, uint32_t number)
{
	const struct weft_trace_link *link;
	const union weft_trace_page *page;

	if (number)
		TRACE_EACH_LINK(link, page, trace)
			if (link->number == number)
				return link;
	return NULL;
}

/* Rails need not reach each other, so a link between two is lost only if it has ever worked. */
const struct weft_trace_conn *trace_find_loser(const struct trace *trace,
					       const struct weft_trace_link *link)
{
	bool should_work = link->frags.total || !strcmp(link->name.rail, link->name.peer_rail);
	const union weft_trace_page *page;

	TRACE_EACH_PAGE(page, trace, WEFT_TRACE_CONN)
		if (page->conn.lost_link == link->number && trace_is_open(trace, &page->conn) &&
		    (should_work || page->conn.own_port_down))
			return &page->conn;
	return NULL;
}

bool trace_has_small_packets(const struct trace *trace, const struct weft_trace_link *link)
{
	const union weft_trace_page *page;

	TRACE_EACH_PAGE(page, trace, WEFT_TRACE_CONN)
		if (page->conn.small_link == link->number && trace_is_open(trace, &page->conn))
			return true;
	return false;
}

struct trace_totals trace_totals_of(const struct weft_trace_conn *conn)
{
	struct trace_totals totals = { .bytes = conn->former_bytes };

	for (size_t i = 0; i < WEFT_TRACE_LANES; i++) {
		totals.bytes += conn->lanes[i].bytes;
		totals.retries += conn->lanes[i].retries;
		totals.failovers += conn->lanes[i].failovers;
	}
	for (size_t i = 0; i < WEFT_TRACE_FORMER; i++) {
		totals.retries += conn->former[i].retries;
		totals.failovers += conn->former[i].failovers;
	}
	return totals;
}

bool trace_is_used(const struct weft_trace_lane *lane)
{
	return *lane->rail || lane->retries;
}

const char *trace_state_of(const struct weft_trace_conn *conn)
{
	static const char *const routes[] = { "connecting", "up", "on_tcp", "no_path" };

	if (conn->entry.failed)
		return "failed";
	if (conn->route != WEFT_ON_ITS_PATH || trace_is_healthy(conn))
		return routes[conn->route];
	if (conn->off_rail)
		return "off_rail";
	return conn->lacks_lanes ? "short_of_lanes" : "small_packets";
}

bool trace_is_healthy(const struct weft_trace_conn *conn)
{
	return !conn->entry.failed && conn->route == WEFT_ON_ITS_PATH && !conn->off_rail &&
	       !conn->lacks_lanes && !conn->small_link;
}

bool trace_is_open(const struct trace *trace, const struct weft_trace_conn *conn)
{
	return trace->condition != WEFT_DEAD && !conn->closed_by_owner && !conn->entry.closed &&
	       (conn->peer_pid || conn->sender);
}

const struct weft_trace_open *trace_oldest(const struct weft_trace_conn *conn)
{
	return conn->open_count && conn->as_of == conn->begun + conn->finished ? conn->open : NULL;
}

const struct weft_trace_open *trace_long_wait(const struct weft_trace_conn *conn)
{
	const struct weft_trace_open *oldest = trace_oldest(conn);

	return oldest && oldest->waited_ms >= TRACE_LONG_MS ? oldest : NULL;
}

uint32_t trace_awaited_region(const struct weft_trace_conn *conn,
			      const struct weft_trace_open *open)
{
	return conn->one_sided && open->awaits == WEFT_AWAITS_CREDIT ? (uint32_t)open->request.tag
								     : 0;
}

double trace_rate(uint64_t before, uint64_t after, double seconds)
{
	return after > before && seconds > 0 ? (double)(after - before) / seconds : 0;
}

int trace_rank_of(const struct trace *trace)
{
	const union weft_trace_page *page;
	int rank = trace->pages->header.rank, widest = 0;

	if (rank >= 0)
		return rank;
	TRACE_EACH_PAGE(page, trace, WEFT_TRACE_COMM) {
		if (page->comm.ranks > widest) {
			widest = page->comm.ranks;
			rank = page->comm.rank;
		}
	}
	return rank;
}

/* A delivery's tag is the target's slot, and slot 0 takes the records that are not data. */
static struct trace_text describe_one_sided(const struct weft_trace_conn *conn,
					    const struct weft_trace_open *open)
{
	unsigned long long bytes = open->request.bytes;
	struct trace_text words;
	char *text = words.text;

	if (trace_awaited_region(conn, open))
		snprintf(text, sizeof(words.text),
			 "an operation of %llu bytes waits for the target to register region %u",
			 bytes, trace_awaited_region(conn, open));
	else if (open->awaits == WEFT_AWAITS_CREDIT)
		snprintf(text, sizeof(words.text),
			 "an operation of %llu bytes waits for the target to take earlier ones",
			 bytes);
	else if (open->awaits != WEFT_AWAITS_DELIVERY)
		snprintf(text, sizeof(words.text),
			 bytes ? "a get of %llu bytes waits for its answer"
			       : "a flush waits for its answer",
			 bytes);
	else
		snprintf(text, sizeof(words.text),
			 open->request.tag ? "a put of %llu bytes waits to be delivered"
					   : "a signal or another record waits to be delivered",
			 bytes);
	return words;
}

struct trace_text trace_describe_request(const struct weft_trace_conn *conn,
					 const struct weft_trace_open *open)
{
	static const char *const kinds[][2] = {
		{ "a send of", "for the peer to post its receive" },
		{ "a send of", "to be delivered" },
		{ "a receive of up to", "for the peer to send" },
		{ "a flush of", "for the NIC" },
	};
	struct trace_text words;

	if (conn->one_sided)
		return describe_one_sided(conn, open);
	snprintf(words.text, sizeof(words.text), "%s %llu bytes (tag %d) waits %s",
		 kinds[open->awaits][0], (unsigned long long)open->request.bytes, open->request.tag,
		 kinds[open->awaits][1]);
	return words;
}

struct trace_text trace_describe_call(const struct weft_trace_call *call)
{
	static const char *const ops[] = { ", sum", ", prod", ", max",
					   ", min", ", avg",  ", premulsum" };
	enum weft_collective collective = call->collective % (WEFT_RECEIVE + 1);
	struct trace_text words;
	char root[24] = "";

	if (weft_collective_has_root(collective))
		snprintf(root, sizeof(root), ", %s %d",
			 weft_collective_is_p2p(collective) ? "peer" : "root", call->root);
	snprintf(words.text, sizeof(words.text), "%s(%llu %s%s%s)",
		 weft_collective_names[collective], (unsigned long long)call->count,
		 weft_type_names[call->type % WEFT_TYPES],
		 weft_collective_reduces(collective) && call->op < WEFT_ARRAY_SIZE(ops)
			 ? ops[call->op]
			 : "",
		 root);
	return words;
}

const struct weft_trace_call *trace_find_call(const struct weft_trace_comm *comm, uint64_t number)
{
	/* Every later collective is in the ring after it. */
	uint64_t age = number ? comm->collectives - number + 1 : 1;

	for (; age && age <= WEFT_MIN(comm->calls, WEFT_TRACE_CALLS); age++) {
		const struct weft_trace_call *call =
			&comm->recent[(comm->calls - age) % WEFT_TRACE_CALLS];

		if (!number || call->number == number)
			return call;
	}
	return NULL;
}
