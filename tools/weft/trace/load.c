/* Making safe copies of traces. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/text.h"
#include "tools/weft/trace/trace.h"

#define MAKE_PRINTABLE(field) make_printable(field, sizeof(field))

/* A fleet has millions of texts, nearly all of them plain ASCII. */
static void make_printable(char *field, size_t size)
{
	const char *at = field;

	field[size - 1] = '\0';
	while (*at >= ' ' && *at <= '~')
		at++;
	if (*at)
		weft_text_printable(field, size, field);
}

/*
 * Host names are compared with names that came over the wire, so they are sanitised in the same way
 * as those.
 */
static void sanitize_conn(struct weft_trace_conn *conn)
{
	weft_text_sanitize(conn->peer_host, sizeof(conn->peer_host));
	MAKE_PRINTABLE(conn->device);
	MAKE_PRINTABLE(conn->peer_device);
	conn->route %= WEFT_TRACE_ROUTES;
	conn->open_count = WEFT_MIN(conn->open_count, WEFT_TRACE_OPEN);
	for (size_t i = 0; i < WEFT_TRACE_OPEN; i++)
		conn->open[i].awaits %= WEFT_AWAITED_KINDS;
	for (size_t i = 0; i < WEFT_TRACE_LANES; i++) {
		MAKE_PRINTABLE(conn->lanes[i].transport);
		MAKE_PRINTABLE(conn->lanes[i].rail);
	}
}

static void sanitize_link(struct weft_trace_link_name *name)
{
	weft_text_sanitize(name->peer_host, sizeof(name->peer_host));
	MAKE_PRINTABLE(name->transport);
	MAKE_PRINTABLE(name->rail);
	MAKE_PRINTABLE(name->peer_rail);
}

/* Times are kept so far from the limits of their type that any two can be subtracted. */
static int64_t sane_time(int64_t time)
{
	return WEFT_MIN(WEFT_MAX(time, 0), INT64_MAX - INT64_MAX / 8);
}

static void sanitize_comm(struct weft_trace_comm *comm)
{
	weft_text_sanitize(comm->peer_host, sizeof(comm->peer_host));
	comm->first_called_at = sane_time(comm->first_called_at);
	comm->called_at = sane_time(comm->called_at);
}

static void sanitize_trace(const struct trace *trace)
{
	struct weft_trace_header *header = &trace->pages->header;
	union weft_trace_page *page;

	header->started_at = sane_time(header->started_at);
	header->dumped_at = sane_time(header->dumped_at);
	weft_text_sanitize(header->host, sizeof(header->host));
	MAKE_PRINTABLE(header->program);
	MAKE_PRINTABLE(header->job);
	MAKE_PRINTABLE(header->release);
	for (int i = 0; i < WEFT_TRACE_RAILS; i++)
		MAKE_PRINTABLE(header->corruptions[i].rail);
	for (page = trace->pages + 1; page < trace->pages + trace->count; page++)
		MAKE_PRINTABLE(page->entry.why);
	TRACE_EACH_PAGE(page, trace, WEFT_TRACE_CONN)
		sanitize_conn(&page->conn);
	TRACE_EACH_PAGE(page, trace, WEFT_TRACE_COMM)
		sanitize_comm(&page->comm);
	TRACE_EACH_PAGE(page, trace, WEFT_TRACE_LINKS)
		for (int i = 0; i < WEFT_TRACE_PAGE_LINKS; i++)
			sanitize_link(&page->links.at[i].name);
}

/* Returns why such a file is unusable, or NULL. A file that was cut short gives its whole pages. */
static const char *allocate_for(struct trace *trace, const struct weft_trace_header *header,
				size_t bytes)
{
	if (memcmp(header->magic, WEFT_TRACE_MAGIC, sizeof(header->magic)) != 0)
		return "it is not a trace or a dump of Weft's";
	if (header->version > WEFT_TRACE_VERSION)
		return "a later release wrote it; read it with that";
	if (bytes > (size_t)WEFT_TRACE_PAGES * WEFT_TRACE_PAGE)
		return "it is over 16 MiB, as no trace is";
	trace->count = bytes / WEFT_TRACE_PAGE;
	if (!trace->count)
		return "it was cut off in its first page";
	trace->pages =
		aligned_alloc(_Alignof(union weft_trace_page), trace->count * WEFT_TRACE_PAGE);
	return trace->pages ? NULL : strerror(ENOMEM);
}

static struct trace *find_same_process(const struct traces *traces, const struct trace *trace)
{
	struct trace *other;

	TRACE_EACH(other, traces)
		if (other->identity == trace->identity)
			return other;
	return NULL;
}

static bool make_space(struct traces *traces)
{
	struct trace *items;

	if (traces->count < traces->capacity)
		return true;
	items = reallocarray(traces->items, 2 * traces->capacity + 1, sizeof(*items));
	if (!items)
		return false;
	traces->items = items;
	traces->capacity = 2 * traces->capacity + 1;
	return true;
}

/* Take over the trace's pages. Of two readings of one process, the later is kept. */
static const char *keep(struct traces *traces, struct trace trace)
{
	const struct weft_trace_header *header = &trace.pages->header;
	struct trace *same;

	sanitize_trace(&trace);
	trace.condition = header->condition % WEFT_PROCESS_STATES;
	trace.identity = weft_hash(trace_process_key(header->host, header->pid),
				   &header->started_at, sizeof(header->started_at));
	same = find_same_process(traces, &trace);
	if (same && header->dumped_at > same->pages->header.dumped_at) {
		free(same->pages);
		*same = trace;
		return NULL;
	}
	if (same || !make_space(traces)) {
		free(trace.pages);
		return same ? NULL : strerror(ENOMEM);
	}
	traces->items[traces->count++] = trace;
	return NULL;
}

const char *traces_add_file(struct traces *traces, int fd)
{
	struct weft_trace_header header = { 0 };
	struct trace trace = { 0 };
	struct stat status;
	const char *why;
	ssize_t len;

	if (fstat(fd, &status) || pread(fd, &header, sizeof(header), 0) < 0)
		return strerror(errno);
	why = allocate_for(&trace, &header, (size_t)status.st_size);
	if (why)
		return why;
	len = pread(fd, trace.pages, trace.count * WEFT_TRACE_PAGE, 0);
	if (len < WEFT_TRACE_PAGE) {
		free(trace.pages);
		return "it cannot be read";
	}
	trace.count = (size_t)len / WEFT_TRACE_PAGE;
	if (!header.dumped_at) {
		trace.pages->header.condition = weft_trace_process_state(fd);
		trace.pages->header.dumped_at = (int64_t)weft_clock_read(CLOCK_REALTIME);
		trace.pages->header.uid = status.st_uid;
	}
	return keep(traces, trace);
}

const char *traces_add_dump(struct traces *traces, const void *data, size_t len)
{
	struct weft_trace_header header = { 0 };
	struct trace trace = { 0 };
	const char *why;

	memcpy(&header, data, WEFT_MIN(len, sizeof(header)));
	why = allocate_for(&trace, &header, len);
	if (why)
		return why;
	memcpy(trace.pages, data, trace.count * WEFT_TRACE_PAGE);
	return keep(traces, trace);
}

void traces_add_host(struct traces *traces, const char *name, const char *failure)
{
	struct trace_host *hosts, host = { .name = "" };

	weft_text_printable(host.name, sizeof(host.name), name);
	if (failure) {
		weft_text_copy(host.failure, sizeof(host.failure), failure);
		cli_error(CLI_OK, "cannot read the traces of %s: %s", host.name, failure);
	}
	for (size_t i = 0; i < traces->host_count; i++)
		if (!strcmp(traces->hosts[i].name, host.name))
			return;
	hosts = reallocarray(traces->hosts, traces->host_count + 1, sizeof(*hosts));
	if (!hosts)
		return;
	traces->hosts = hosts;
	hosts[traces->host_count++] = host;
}

void traces_free(struct traces *traces)
{
	for (size_t i = 0; i < traces->count; i++)
		free(traces->items[i].pages);
	free(traces->items);
	free(traces->hosts);
	*traces = (struct traces){ 0 };
}

const struct weft_trace_conn *traces_find(const struct traces *earlier, const struct trace *trace,
					  const struct weft_trace_conn *conn, double *seconds)
{
	const struct trace *same = find_same_process(earlier, trace);
	size_t page = (size_t)((const union weft_trace_page *)conn - trace->pages);

	*seconds = same ? (double)(trace_time_of(trace) - trace_time_of(same)) / WEFT_SEC : 0;
	if (same && page < same->count && same->pages[page].entry.kind == WEFT_TRACE_CONN &&
	    same->pages[page].conn.serial == conn->serial)
		return &same->pages[page].conn;
	return conn;
}
