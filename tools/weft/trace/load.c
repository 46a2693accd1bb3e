/* Finding traces, and making safe copies of them. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "tools/weft/trace/trace.h"

#define MAKE_PRINTABLE(field) make_printable(field, sizeof(field))

static void make_printable(char *field, size_t size)
{
	char copy[WEFT_TRACE_PAGE];

	field[size - 1] = '\0';
	weft_text_copy(field, size, weft_text_printable(copy, size, field));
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

static void sanitize_trace(const struct trace *trace)
{
	union weft_trace_page *page;

	weft_text_sanitize(trace->pages->header.host, sizeof(trace->pages->header.host));
	MAKE_PRINTABLE(trace->pages->header.program);
	for (int i = 0; i < WEFT_TRACE_RAILS; i++)
		MAKE_PRINTABLE(trace->pages->header.corruptions[i].rail);
	for (page = trace->pages + 1; page < trace->pages + trace->count; page++)
		MAKE_PRINTABLE(page->entry.why);
	TRACE_EACH_PAGE(page, trace, WEFT_TRACE_CONN)
		sanitize_conn(&page->conn);
	TRACE_EACH_PAGE(page, trace, WEFT_TRACE_COMM)
		weft_text_sanitize(page->comm.peer_host, sizeof(page->comm.peer_host));
}

/* Returns why the file is unusable, or NULL. A file that was cut short gives its whole pages. */
static const char *read_pages(struct trace *trace, int fd)
{
	struct weft_trace_header header = { 0 };
	struct stat status;
	ssize_t len;

	if (fstat(fd, &status) || pread(fd, &header, sizeof(header), 0) < 0 ||
	    memcmp(header.magic, WEFT_TRACE_MAGIC, sizeof(header.magic)) != 0)
		return "it is not a trace or a dump of Weft's";
	if (header.version > WEFT_TRACE_VERSION)
		return "a later release wrote it; read it with that";
	if (status.st_size > (off_t)WEFT_TRACE_PAGES * WEFT_TRACE_PAGE)
		return "it is over 16 MiB, as no trace is";
	trace->count = (size_t)status.st_size / WEFT_TRACE_PAGE;
	if (!trace->count)
		return "it was cut off in its first page";
	trace->pages = aligned_alloc(WEFT_TRACE_PAGE, trace->count * WEFT_TRACE_PAGE);
	if (!trace->pages)
		return strerror(errno);
	len = pread(fd, trace->pages, trace->count * WEFT_TRACE_PAGE, 0);
	if (len < WEFT_TRACE_PAGE)
		return "it cannot be read";
	trace->count = (size_t)len / WEFT_TRACE_PAGE;
	trace->read_at = weft_now();
	trace->condition = header.dumped_at ? header.condition % WEFT_PROCESS_STATES
					    : weft_trace_process_state(fd);
	sanitize_trace(trace);
	return NULL;
}

static struct trace *find_same_process(const struct traces *traces, const struct trace *trace)
{
	const struct weft_trace_header *header = &trace->pages->header;
	struct trace *other;

	TRACE_EACH(other, traces)
		if (other->pages->header.started_at == header->started_at &&
		    other->pages->header.pid == header->pid &&
		    !strcmp(other->pages->header.host, header->host))
			return other;
	return NULL;
}

/* A live trace is fresher than any dump of it. */
static uint64_t freshness(const struct trace *trace)
{
	int64_t dumped_at = trace->pages->header.dumped_at;

	return dumped_at ? (uint64_t)dumped_at - 1 : UINT64_MAX;
}

bool traces_add(struct traces *traces, int fd, const char **why)
{
	struct trace trace = { 0 }, *same, *items;

	*why = read_pages(&trace, fd);
	if (*why)
		goto free_pages;
	same = find_same_process(traces, &trace);
	if (same && freshness(&trace) > freshness(same)) {
		free(same->pages);
		*same = trace;
		return true;
	}
	if (same) {
		free(trace.pages);
		return true;
	}
	items = reallocarray(traces->items, traces->count + 1, sizeof(*items));
	if (!items) {
		*why = strerror(ENOMEM);
		goto free_pages;
	}
	traces->items = items;
	items[traces->count++] = trace;
	return true;

free_pages:
	free(trace.pages);
	return false;
}

/*
 * A file that was listed in a folder may have been removed since, or may not have its header yet.
 * Neither is an error.
 */
static int load_file(struct traces *traces, const char *path, bool listed, const char *save)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK), err = 0;
	const char *why = strerror(errno);
	size_t before = traces->count;
	bool good = fd >= 0 && traces_add(traces, fd, &why);
	char magic = 0;

	if (!good && listed && fd < 0)
		good = errno == ENOENT;
	else if (!good && listed)
		good = pread(fd, &magic, 1, 0) >= 0 && !magic;
	if (save && traces->count > before)
		err = weft_trace_copy(fd, &traces->items[before].pages->header,
				      traces->items[before].condition, save);
	if (fd >= 0)
		close(fd);
	if (err)
		return cli_error(CLI_FAILED, "cannot save to %s: %s", save, strerror(-err));
	if (good)
		return CLI_OK;
	return cli_error(listed ? CLI_OK : CLI_FAILED, "cannot use %s: %s", path, why);
}

static int is_trace(const struct dirent *entry)
{
	const char *suffix = strrchr(entry->d_name, '.');

	return suffix && (!strcmp(suffix, WEFT_TRACE_SUFFIX) || !strcmp(suffix, WEFT_DUMP_SUFFIX));
}

static int load_path(struct traces *traces, const char *path, bool is_default, const char *save)
{
	struct dirent **names;
	int count = scandir(path, &names, is_trace, versionsort), status = CLI_OK;

	if (count < 0 && errno == ENOTDIR)
		return load_file(traces, path, false, save);
	if (count < 0 && errno == ENOENT && is_default)
		return CLI_OK;
	if (count < 0)
		return cli_error(CLI_FAILED, "cannot read %s: %s", path, strerror(errno));
	for (int i = 0; i < count; i++) {
		char file[PATH_MAX + NAME_MAX + 2];

		snprintf(file, sizeof(file), "%s/%s", path, names[i]->d_name);
		if (!status)
			status = load_file(traces, file, true, save);
		free(names[i]);
	}
	free((void *)names);
	return status;
}

int traces_load(struct traces *traces, char *const *paths, int count, const char *save)
{
	struct weft_config config;
	char folder[PATH_MAX];
	int status = CLI_OK;

	*traces = (struct traces){ 0 };
	for (int i = 0; i < count && !status; i++)
		status = load_path(traces, paths[i], false, save);
	if (count)
		return status;
	weft_config_read(&config, environ);
	weft_trace_folder(&config, folder);
	return load_path(traces, folder, true, save);
}

void traces_free(struct traces *traces)
{
	for (size_t i = 0; i < traces->count; i++)
		free(traces->items[i].pages);
	free(traces->items);
	*traces = (struct traces){ 0 };
}

const struct weft_trace_conn *traces_find(const struct traces *earlier, const struct trace *trace,
					  const struct weft_trace_conn *conn, double *seconds)
{
	const struct trace *same = find_same_process(earlier, trace);
	size_t page = (size_t)((const union weft_trace_page *)conn - trace->pages);

	*seconds = same ? (double)(trace->read_at - same->read_at) / WEFT_SEC : 0;
	if (same && page < same->count && same->pages[page].entry.kind == WEFT_TRACE_CONN &&
	    same->pages[page].conn.serial == conn->serial)
		return &same->pages[page].conn;
	return conn;
}
