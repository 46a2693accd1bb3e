/*
 * Finding the links that are down, slow or faulty, and the part of the network that they share.
 * Each process's counts for a link are one observation of it.
 */
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "tools/weft/why/links.h"

#define LEAST_CORRUPTIONS 0.25 /* One wrong checksum shows for two half-lives. */
#define LEAST_LOSS 0.005
#define LEAST_LOST_PACKETS 16
#define LOSS_ABOVE_USUAL 4
/* A link is slow if it is waited for so much, and is so many times slower than is usual. */
#define LEAST_WIRE_SHARE 0.2
#define MUCH_SLOWER 3
#define BULK_FRAG_BYTES 4096 /* Smaller fragments measure latency, and not speed. */
#define LEAST_WIRE_NS (4.0 * WEFT_MSEC)
/* Buffers may hide the speed of a link that carries this many times less than the busy ones. */
#define MUCH_LIGHTER 4

static struct link_view observe(const struct trace *trace, const struct weft_trace_link *link)
{
	const struct weft_trace_header *header = &trace->pages->header;
	const struct weft_trace_link_name *name = &link->name;
	double window = trace_window_ns(trace);
	double bytes = trace_recent(trace, link->bytes.recent);
	double wire_ns = trace_recent(trace, link->wire_ns.recent);
	double packets = trace_recent(trace, link->packets.recent);
	double repeated_ns = trace_repeated_ns(trace, link->wire_ns.recent);
	struct link_view view = { trace, link, .fault = LINK_SOUND,
				  .conn = trace_find_loser(trace, link) };

	view.ends[!name->sender] = (struct link_end){ header->host, name->rail };
	view.ends[!!name->sender] = (struct link_end){ name->peer_host, name->peer_rail };
	view.loss = packets ? trace_recent(trace, link->lost.recent) / packets : -1;
	if (window && bytes && bytes >= BULK_FRAG_BYTES * trace_recent(trace, link->frags.recent) &&
	    strcmp(header->host, name->peer_host) != 0) {
		view.load = bytes / window;
		view.rate = bytes / WEFT_MAX(wire_ns, LEAST_WIRE_NS);
		view.wire_share = WEFT_MIN(wire_ns / window, 1);
		view.is_busy = repeated_ns >=
			       WEFT_MAX(LEAST_WIRE_SHARE * window, TRACE_LONG_MS * WEFT_MSEC);
	}
	if (trace_recent(trace, link->corruptions.recent) >= LEAST_CORRUPTIONS)
		view.fault = LINK_CORRUPTS;
	else if (trace_has_small_packets(trace, link))
		view.fault = LINK_SMALL_MTU;
	else if (view.conn)
		view.fault = LINK_DOWN;
	return view;
}

static void mark(struct link_view *view, enum link_fault fault)
{
	view->fault = WEFT_MIN(view->fault, fault);
}

/* Returns the value below which that many quarters of them lie, or 0 if there are none. */
static double quartile(double *values, size_t count, size_t quarters)
{
	cli_sort_reals(values, count);
	return count ? values[count * quarters / 4] : 0;
}

static void mark_lossy(struct link_view *first, const struct link_view *end, double *values)
{
	struct link_view *view;
	size_t count = 0;
	double usual;

	for (view = first; view < end; view++)
		if (view->loss >= 0)
			values[count++] = view->loss;
	usual = quartile(values, count, 1);
	for (view = first; view < end; view++)
		if (view->loss >= WEFT_MAX(LEAST_LOSS, count > 2 ? LOSS_ABOVE_USUAL * usual : 0) &&
		    trace_recent(view->trace, view->link->lost.recent) >= LEAST_LOST_PACKETS)
			mark(view, LINK_LOSSY);
}

static void mark_slow(struct link_view *first, const struct link_view *end, double *values)
{
	struct link_view *view;
	double busy_load, usual, slow_rate = 0;
	size_t count = 0;

	for (view = first; view < end; view++)
		if (view->is_busy)
			values[count++] = view->load;
	busy_load = quartile(values, count, 2);
	count = 0;
	for (view = first; view < end; view++)
		if (view->load && view->load * MUCH_LIGHTER >= busy_load)
			values[count++] = view->rate;
	usual = quartile(values, count, 3);
	for (view = first; view < end; view++) {
		view->usual_rate = usual;
		if (view->is_busy && view->rate * MUCH_SLOWER <= usual)
			mark(view, LINK_SLOW);
		if (view->fault == LINK_SLOW)
			slow_rate = WEFT_MAX(slow_rate, view->rate);
	}
	for (view = first; view < end; view++)
		view->seems_slow = view->rate && view->rate <= WEFT_MIN(MUCH_SLOWER * slow_rate,
									usual / MUCH_SLOWER);
}

/* A sender and a receiver measure in different ways, so each is compared only with its like. */
static int by_kind(const void *left, const void *right)
{
	const struct weft_trace_link_name *a = &((const struct link_view *)left)->link->name;
	const struct weft_trace_link_name *b = &((const struct link_view *)right)->link->name;

	return a->sender != b->sender ? WHY_ORDER(b->sender, a->sender)
				      : strcmp(a->transport, b->transport);
}

/* Returns how many views there are of bad links. They are left at the start. */
static size_t find_bad_links(const struct traces *traces, struct link_view *views, double *values)
{
	struct link_view *end = views, *first, *like;
	const struct weft_trace_link *link;
	const union weft_trace_page *page;
	const struct trace *trace;
	size_t bad = 0;

	TRACE_EACH(trace, traces)
		TRACE_EACH_LINK(link, page, trace)
			if (trace->condition != WEFT_DEAD)
				*end++ = observe(trace, link);
	WHY_SORT(views, (size_t)(end - views), by_kind);
	for (first = like = views; first < end; first = like) {
		while (like < end && !by_kind(first, like))
			like++;
		mark_lossy(first, like, values);
		mark_slow(first, like, values);
	}
	for (first = views; first < end; first++)
		if (first->fault != LINK_SOUND || first->seems_slow)
			views[bad++] = *first;
	return bad;
}

bool trace_report_links(struct trace_report *report)
{
	const struct traces *traces = &report->job->traces;
	const union weft_trace_page *page;
	const struct trace *trace;
	struct link_view *views;
	size_t capacity = 1;
	double *values;
	bool good;

	TRACE_EACH(trace, traces)
		TRACE_EACH_PAGE(page, trace, WEFT_TRACE_LINKS)
			capacity += WEFT_TRACE_PAGE_LINKS;
	views = calloc(capacity, sizeof(*views));
	values = calloc(capacity, sizeof(*values));
	good = views && values && link_locate(report, views, find_bad_links(traces, views, values));
	free(values);
	free(views);
	return good;
}
