/* Printing one frame of `weft top`. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "tools/weft/trace/trace.h"

#define COLUMNS "%7s %4s %-22.22s %-14.14s %9s %9s %5s %4s  %s\n"

#define TROUBLE_WAITING 1
#define TROUBLE_FAULT 2
#define SUMMARY_LINES 3

struct top_row {
	const struct trace *trace;
	const struct weft_trace_conn *conn, *before;
	double seconds, rate;
	int trouble; /* TROUBLE_WAITING and TROUBLE_FAULT, added; the highest is listed first */
};

struct top_cell {
	char text[96];
};

static struct top_cell format_number(long long value)
{
	struct top_cell cell;

	snprintf(cell.text, sizeof(cell.text), value < 0 ? "-" : "%lld", value);
	return cell;
}

static struct top_cell format_bytes(double bytes)
{
	const char *unit = " kMGTPE";
	struct top_cell cell;

	for (; bytes >= 999.5 && unit[1]; unit++)
		bytes /= 1000;
	snprintf(cell.text, sizeof(cell.text), "%.3g %cB", bytes, *unit);
	return cell;
}

static struct top_cell state_of(const struct top_row *row)
{
	const struct weft_trace_open *oldest = trace_long_wait(row->conn);
	struct top_cell cell;

	snprintf(cell.text, sizeof(cell.text), "%s%s%s", trace_state_of(row->conn),
		 row->conn->one_sided ? ", one-sided" : "",
		 row->trace->condition == WEFT_STOPPED ? ", process stopped" : "");
	if (oldest && trace_awaited_region(row->conn, oldest))
		weft_text_append(cell.text, sizeof(cell.text), ", %.1f s for region %u",
				 oldest->waited_ms / 1e3, trace_awaited_region(row->conn, oldest));
	else if (oldest)
		weft_text_append(cell.text, sizeof(cell.text), ", %.1f s for %s",
				 oldest->waited_ms / 1e3, trace_awaited[oldest->awaits]);
	return cell;
}

/* The first label of a host's name is enough. */
static void print_host(const struct traces *traces, const char *host)
{
	if (traces->host_count)
		printf("%-14.*s ", (int)WEFT_MIN(strcspn(host, "."), 14), host);
}

/* The rails that lanes have left keep the failures that happened on them. */
static size_t print_former(const struct traces *traces, const struct top_row *row, size_t lines)
{
	size_t printed = 0;

	for (int i = 0; i < WEFT_TRACE_FORMER && printed < lines; i++) {
		const struct weft_trace_former *former = &row->conn->former[i];
		const struct weft_trace_link *link = trace_find_link(row->trace, former->link);

		if (!link)
			continue;
		print_host(traces, "");
		printf(COLUMNS, "", "", "    formerly", link->name.rail, "", "",
		       format_number(former->retries).text, format_number(former->failovers).text,
		       former->link == row->conn->lost_link ? "down" : "");
		printed++;
	}
	return printed;
}

static size_t print_lanes(const struct traces *traces, const struct top_row *row, size_t lines)
{
	size_t printed = 0;

	for (int i = 0; i < WEFT_TRACE_LANES && printed < lines; i++) {
		const struct weft_trace_lane *lane = &row->conn->lanes[i];
		struct top_cell name;

		if (!trace_is_used(lane))
			continue;
		snprintf(name.text, sizeof(name.text), "    lane %d, %s", i, lane->transport);
		print_host(traces, "");
		printf(COLUMNS, "", "", name.text, lane->rail,
		       format_bytes(
			       trace_rate(row->before->lanes[i].bytes, lane->bytes, row->seconds))
			       .text,
		       format_bytes((double)lane->bytes).text, format_number(lane->retries).text,
		       format_number(lane->failovers).text, lane->up ? "up" : "down");
		printed++;
	}
	return printed + print_former(traces, row, lines - printed);
}

/* The first label of a host's name is enough, and leaves space for the pid. */
static void print_row(const struct top_row *row)
{
	const struct weft_trace_conn *conn = row->conn;
	struct trace_totals totals = trace_totals_of(conn);
	struct top_cell peer;

	snprintf(peer.text, sizeof(peer.text), "%s %.*s:%d", conn->sender ? "->" : "<-",
		 (int)WEFT_MIN(strcspn(conn->peer_host, "."), 11), conn->peer_host, conn->peer_pid);
	printf(COLUMNS, format_number(row->trace->pages->header.pid).text,
	       format_number(trace_rank_of(row->trace)).text, peer.text, conn->device,
	       format_bytes(row->rate).text, format_bytes((double)totals.bytes).text,
	       format_number((long long)totals.retries).text,
	       format_number((long long)totals.failovers).text, state_of(row).text);
}

/* Rates within a factor of two count as equal, or rows would swap places in every frame. */
static int by_urgency(const void *left, const void *right)
{
	const struct top_row *a = left, *b = right;
	int slower = __builtin_clzll((uint64_t)WEFT_MIN(a->rate, 1e18) | 1) -
		     __builtin_clzll((uint64_t)WEFT_MIN(b->rate, 1e18) | 1);

	if (a->trouble != b->trouble)
		return b->trouble - a->trouble;
	if (slower)
		return slower;
	if (a->trace != b->trace)
		return a->trace < b->trace ? -1 : 1;
	return (a->conn > b->conn) - (a->conn < b->conn);
}

static size_t list_rows(const struct traces *traces, const struct traces *earlier,
			struct top_row *rows)
{
	const union weft_trace_page *page;
	const struct trace *trace;
	struct top_row *row = rows;

	TRACE_EACH(trace, traces) {
		TRACE_EACH_PAGE(page, trace, WEFT_TRACE_CONN) {
			const struct weft_trace_conn *conn = &page->conn;

			if (!trace_is_open(trace, conn))
				continue;
			*row = (struct top_row){ trace, .conn = conn };
			row->before = traces_find(earlier, trace, conn, &row->seconds);
			row->rate = trace_rate(trace_totals_of(row->before).bytes,
					       trace_totals_of(conn).bytes, row->seconds);
			if (!trace_is_healthy(conn) || trace->condition == WEFT_STOPPED)
				row->trouble += TROUBLE_FAULT;
			if (trace_long_wait(conn))
				row->trouble += TROUBLE_WAITING;
			row++;
		}
	}
	qsort(rows, (size_t)(row - rows), sizeof(*rows), by_urgency);
	return (size_t)(row - rows);
}

static void print_summary(const struct traces *traces, const struct top_row *rows, size_t count)
{
	size_t processes = 0, troubled = 0, unread = 0;
	const struct trace *trace;
	double rate_out = 0, rate_in = 0;
	uint64_t strangers = 0;

	TRACE_EACH(trace, traces) {
		if (trace->condition == WEFT_DEAD)
			continue;
		processes++;
		for (int i = 0; i < WEFT_STRANGERS; i++)
			strangers += trace->pages->header.strangers[i];
	}
	for (const struct top_row *row = rows; row < rows + count; row++) {
		if (row->conn->sender)
			rate_out += row->rate;
		else
			rate_in += row->rate;
		if (row->trouble)
			troubled++;
	}
	printf("%zu process%s, %zu connection%s, %llu stranger%s. Out %s/s, in %s/s\n", processes,
	       processes == 1 ? "" : "es", count, cli_plural((long long)count),
	       (unsigned long long)strangers, cli_plural((long long)strangers),
	       format_bytes(rate_out).text, format_bytes(rate_in).text);
	for (size_t i = 0; i < traces->host_count; i++)
		unread += *traces->hosts[i].failure != '\0';
	if (unread)
		printf("%zu host%s cannot be read; see `weft why`", unread,
		       cli_plural((long long)unread));
	else if (troubled)
		printf("%zu connection%s waiting or off the usual path; see `weft why`", troubled,
		       cli_plural((long long)troubled));
	else if (!count)
		printf(processes ? "Ranks of one host need no network"
				 : "No process that can be seen has loaded Weft and connected");
	printf("\n");
	print_host(traces, "HOST");
	printf(COLUMNS, "PID", "RANK", "PEER", "DEVICE", "A SECOND", "TOTAL", "RETRY", "LOST",
	       "STATE");
}

void trace_print_table(const struct traces *traces, const struct traces *earlier, bool lanes,
		       size_t lines)
{
	struct top_row *rows = calloc(trace_count_pages(traces) + 1, sizeof(*rows));
	size_t count;

	if (!rows)
		return;
	count = list_rows(traces, earlier, rows);
	print_summary(traces, rows, count);
	for (size_t i = 0, printed = SUMMARY_LINES; i < count && printed < lines; i++) {
		print_host(traces, rows[i].trace->pages->header.host);
		print_row(&rows[i]);
		printed++;
		if (lanes)
			printed += print_lanes(traces, &rows[i], lines - printed);
	}
	free(rows);
}
