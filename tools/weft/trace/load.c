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

#define CLEAN(field) clean(field, sizeof(field))

static void clean(char *field, size_t size)
{
	char copy[WEFT_TRACE_PAGE];

	field[size - 1] = '\0';
	weft_text_copy(field, size, weft_text_printable(copy, size, field));
}

/* Host names are compared with those that came over the wire, which are tamed there. */
static void clean_conn(struct weft_trace_conn *conn)
{
	weft_text_sanitize(conn->peer_host, sizeof(conn->peer_host));
	CLEAN(conn->device);
	CLEAN(conn->peer_device);
	conn->route %= WEFT_TRACE_ROUTES;
	conn->open_count = WEFT_MIN(conn->open_count, WEFT_TRACE_OPEN);
	for (size_t i = 0; i < WEFT_TRACE_OPEN; i++)
		conn->open[i].awaits %= WEFT_AWAITED_KINDS;
	for (size_t i = 0; i < WEFT_TRACE_LANES; i++) {
		CLEAN(conn->lanes[i].transport);
		CLEAN(conn->lanes[i].rail);
	}
}

static void clean_trace(const struct trace *trace)
{
	union weft_trace_page *page;

	weft_text_sanitize(trace->pages->head.host, sizeof(trace->pages->head.host));
	CLEAN(trace->pages->head.program);
	for (page = trace->pages + 1; page < trace->pages + trace->count; page++)
		CLEAN(page->entry.why);
	TRACE_EACH_PAGE(page, trace, WEFT_TRACE_CONN)
		clean_conn(&page->conn);
	TRACE_EACH_PAGE(page, trace, WEFT_TRACE_COMM)
		weft_text_sanitize(page->comm.peer_host, sizeof(page->comm.peer_host));
}

/* Returns why not, or NULL. A file that was cut off gives its whole pages. */
static const char *read_pages(struct trace *trace, int fd)
{
	struct weft_trace_header head;
	struct stat status;
	ssize_t len;

	if (fstat(fd, &status) || pread(fd, &head, sizeof(head), 0) != sizeof(head) ||
	    memcmp(head.magic, WEFT_TRACE_MAGIC, sizeof(head.magic)) != 0)
		return "it is not a trace or a dump of Weft's";
	if (head.version > WEFT_TRACE_VERSION)
		return "a later release wrote it; read it with that";
	if (status.st_size > (off_t)WEFT_TRACE_PAGES * WEFT_TRACE_PAGE)
		return "it is over 16 MiB, as no trace is";
	trace->count = (size_t)status.st_size / WEFT_TRACE_PAGE;
	if (!trace->count)
		return "it was cut off in its first page";
	if (!(trace->pages = aligned_alloc(WEFT_TRACE_PAGE, trace->count * WEFT_TRACE_PAGE)))
		return strerror(errno);
	len = pread(fd, trace->pages, trace->count * WEFT_TRACE_PAGE, 0);
	if (len < WEFT_TRACE_PAGE)
		return "it cannot be read";
	trace->count = (size_t)len / WEFT_TRACE_PAGE;
	trace->read_at = weft_now();
	trace->condition = head.dumped_at ? head.condition % WEFT_PROCESS_STATES
					  : weft_trace_process_state(fd);
	clean_trace(trace);
	return NULL;
}

static struct trace *same_in(const struct traces *traces, const struct trace *trace)
{
	const struct weft_trace_header *head = &trace->pages->head;
	struct trace *other;

	TRACE_EACH(other, traces)
		if (other->pages->head.started_at == head->started_at &&
		    other->pages->head.pid == head->pid &&
		    !strcmp(other->pages->head.host, head->host))
			return other;
	return NULL;
}

/* The trace itself is later than any dump of it. */
static uint64_t freshness(const struct trace *trace)
{
	return (uint64_t)trace->pages->head.dumped_at - 1;
}

bool traces_add(struct traces *traces, int fd, const char **why)
{
	struct trace trace = { 0 }, *same, *items;

	if (!(*why = read_pages(&trace, fd)) && (same = same_in(traces, &trace))) {
		bool fresher = freshness(&trace) > freshness(same);

		free(fresher ? same->pages : trace.pages);
		*same = fresher ? trace : *same;
		return true;
	}
	if (!*why && (items = reallocarray(traces->items, traces->count + 1, sizeof(*items)))) {
		traces->items = items;
		items[traces->count++] = trace;
		return true;
	}
	*why = *why ? *why : strerror(ENOMEM);
	free(trace.pages);
	return false;
}

/* In a folder, a trace may come and go while it is looked for. */
static int load_file(struct traces *traces, const char *path, bool listed, const char *save)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK), err = 0;
	const char *why = strerror(errno);
	size_t before = traces->count;
	bool good = fd >= 0 && traces_add(traces, fd, &why);
	char magic = 0;

	if (!good && listed && (fd < 0 ? errno == ENOENT : pread(fd, &magic, 1, 0) >= 0 && !magic))
		good = true;
	if (save && traces->count > before)
		err = weft_trace_copy(fd, &traces->items[before].pages->head,
				      traces->items[before].condition, save);
	if (fd >= 0)
		close(fd);
	if (err)
		return cli_error(CLI_FAILED, "cannot save to %s: %s", save, strerror(-err));
	return good ? CLI_OK
		    : cli_error(listed ? CLI_OK : CLI_FAILED, "cannot use %s: %s", path, why);
}

static int is_trace(const struct dirent *entry)
{
	const char *suffix = strrchr(entry->d_name, '.');

	return suffix && (!strcmp(suffix, WEFT_TRACE_SUFFIX) || !strcmp(suffix, WEFT_DUMP_SUFFIX));
}

static int load_path(struct traces *traces, const char *path, bool usual, const char *save)
{
	struct dirent **names;
	int count = scandir(path, &names, is_trace, versionsort), status = CLI_OK;

	if (count < 0 && errno == ENOTDIR)
		return load_file(traces, path, false, save);
	if (count < 0)
		return usual && errno == ENOENT
			       ? CLI_OK
			       : cli_error(CLI_FAILED, "cannot read %s: %s", path, strerror(errno));
	for (int i = 0; i < count; i++) {
		char file[PATH_MAX + NAME_MAX + 2];

		snprintf(file, sizeof(file), "%s/%s", path, names[i]->d_name);
		status = status ? status : load_file(traces, file, true, save);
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
	const struct trace *same = same_in(earlier, trace);
	size_t page = (size_t)((const union weft_trace_page *)conn - trace->pages);

	*seconds = same ? (double)(trace->read_at - same->read_at) / WEFT_SEC : 0;
	return same && page < same->count && same->pages[page].entry.kind == WEFT_TRACE_CONN &&
			       same->pages[page].conn.serial == conn->serial
		       ? &same->pages[page].conn
		       : conn;
}
