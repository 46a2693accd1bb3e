#include "tests/support/counters.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "base/trace.h"

/* One pass over a process's traces. Each copy of Weft in a process has a trace of its own. */
struct reading {
	enum which_conns which;
	const char *where;      /* the lanes to sum, as for lanes_on() */
	uint64_t skipped_lanes; /* a bit for each lane number that is left out of that sum */
	struct counters counters;
	struct lane_counters lanes;
	comm_counter *count_comm; /* or NULL */
	uint64_t count_arg;
	int comm_sum, traces;
	uint64_t corruptions; /* on the rail that `where` names */
	bool found_newest;
	struct weft_trace_conn newest;
};

static bool lane_is_on(const struct weft_trace_lane *lane, const char *where)
{
	char name[sizeof(lane->transport) + sizeof(lane->rail) + 2];

	/* A lane has no transport until it has been opened, but it may have failed attempts. */
	if (!*where)
		return true;
	snprintf(name, sizeof(name), "%.*s/%.*s", (int)sizeof(lane->transport), lane->transport,
		 (int)sizeof(lane->rail), lane->rail);
	return !strcmp(where, name) || !strncmp(where, lane->transport, sizeof(lane->transport));
}

static void add_conn(struct reading *reading, const struct weft_trace_conn *conn)
{
	struct counters *counters = &reading->counters;
	struct lane_counters *lanes = &reading->lanes;
	bool open = !conn->closed_by_owner && !conn->entry.closed;

	counters->conns++;
	if (!conn->entry.closed)
		counters->unfreed++;
	if (conn->entry.failed)
		counters->failed++;
	if (open) {
		counters->open++;
		counters->routes[conn->route]++;
	}
	counters->former_bytes += conn->former_bytes;
	counters->bytes += conn->former_bytes;
	for (int i = 0; i < WEFT_TRACE_FORMER; i++) {
		counters->failovers += (int)conn->former[i].failovers;
		counters->retries += (int)conn->former[i].retries;
		counters->former_retries += (int)conn->former[i].retries;
	}
	for (int i = 0; i < WEFT_TRACE_LANES; i++) {
		const struct weft_trace_lane *lane = &conn->lanes[i];

		counters->bytes += lane->bytes;
		counters->failovers += (int)lane->failovers;
		counters->retries += (int)lane->retries;
		if (reading->skipped_lanes & UINT64_C(1) << i || !lane_is_on(lane, reading->where))
			continue;
		if (*lane->transport)
			lanes->count++;
		if (open && lane->up)
			lanes->up++;
		if (lane->bytes)
			lanes->used++;
		lanes->bytes += lane->bytes;
		lanes->failovers += (int)lane->failovers;
		lanes->retries += (int)lane->retries;
	}
}

static void consider_conn(struct reading *reading, const struct weft_trace_conn *conn)
{
	enum which_conns every = conn->sender ? SENDERS : RECEIVERS;
	enum which_conns newest = conn->sender ? NEWEST_SENDER : NEWEST_RECEIVER;

	if (reading->which == ALL_CONNS || reading->which == every) {
		add_conn(reading, conn);
	} else if (reading->which == newest &&
		   (!reading->found_newest || conn->serial > reading->newest.serial)) {
		memcpy(&reading->newest, conn, sizeof(*conn));
		reading->found_newest = true;
	}
}

/* The file is read and not mapped, so that ThreadSanitizer sees no race with the writers. */
static void read_trace(struct reading *reading, int fd)
{
	union weft_trace_page page;

	if (pread(fd, &page, sizeof(page), 0) != sizeof(page))
		return;
	reading->traces++;
	for (int kind = 0; kind < WEFT_STRANGERS; kind++)
		reading->counters.strangers[kind] += page.header.strangers[kind];
	for (int kind = 0; kind < WEFT_FRAME_COUNTS; kind++)
		reading->counters.frames[kind] += page.header.frames[kind];
	for (int i = 0; i < WEFT_TRACE_RAILS && reading->where; i++)
		if (!strcmp(page.header.corruptions[i].rail, reading->where))
			reading->corruptions += page.header.corruptions[i].count;
	for (off_t at = WEFT_TRACE_PAGE; pread(fd, &page, sizeof(page), at) == sizeof(page);
	     at += WEFT_TRACE_PAGE) {
		/* A new entry has no device until its connection has filled it in. */
		if (page.entry.kind == WEFT_TRACE_CONN && *page.conn.device)
			consider_conn(reading, &page.conn);
		if (page.entry.kind == WEFT_TRACE_COMM)
			reading->counters.library_calls += page.comm.calls;
		if (page.entry.kind == WEFT_TRACE_COMM && !page.entry.closed && reading->count_comm)
			reading->comm_sum += reading->count_comm(&page.comm, reading->count_arg);
	}
}

/* A forked child also holds its parent's trace, whose name starts with the parent's pid. */
static bool is_trace_of(pid_t pid, int fd_folder, const char *fd_name)
{
	char path[PATH_MAX];
	ssize_t len = readlinkat(fd_folder, fd_name, path, sizeof(path) - 1);
	const char *name;

	path[WEFT_MAX(len, 0)] = '\0';
	name = strrchr(path, '/');
	return name && strstr(name, WEFT_TRACE_SUFFIX) && strtol(name + 1, NULL, 10) == pid;
}

/*
 * This process's trace is read through Weft's own descriptor. Closing a second descriptor of the
 * file would release the lock which tells other processes that this one is alive.
 */
static void read_process(struct reading *reading, pid_t pid)
{
	const struct dirent *entry;
	char path[32];
	DIR *fds;

	if (pid == SELF)
		pid = getpid();
	snprintf(path, sizeof(path), "/proc/%d/fd", pid);
	fds = opendir(path);
	MUST(fds || reading->count_comm);
	while (fds && (entry = readdir(fds))) {
		if (!is_trace_of(pid, dirfd(fds), entry->d_name))
			continue;
		if (pid == getpid()) {
			read_trace(reading, (int)strtol(entry->d_name, NULL, 10));
		} else {
			int fd = openat(dirfd(fds), entry->d_name, O_RDONLY | O_CLOEXEC);

			MUST(fd >= 0 || reading->count_comm);
			read_trace(reading, fd);
			close(fd);
		}
	}
	if (fds)
		closedir(fds);
	if (reading->found_newest)
		add_conn(reading, &reading->newest);
}

struct counters counters_of(pid_t pid, enum which_conns which)
{
	struct reading reading = { .which = which, .where = "" };

	read_process(&reading, pid);
	return reading.counters;
}

struct lane_counters lanes_on(pid_t pid, enum which_conns which, const char *where)
{
	struct reading reading = { .which = which, .where = where };

	read_process(&reading, pid);
	return reading.lanes;
}

struct lane_counters lanes_numbered(pid_t pid, enum which_conns which, int number)
{
	struct reading reading = { .which = which,
				   .where = "",
				   .skipped_lanes = ~(UINT64_C(1) << number) };

	read_process(&reading, pid);
	return reading.lanes;
}

bool runs_on(pid_t pid, enum which_conns which, const char *rails)
{
	struct counters counters = counters_of(pid, which);
	char list[128], *rest = list, transport[8];
	bool tcp;
	int up = 0;

	weft_text_copy(list, sizeof(list), rails);
	snprintf(transport, sizeof(transport), "%.*s", (int)strcspn(rails, "/"), rails);
	tcp = !strcmp(transport, "tcp");
	if (counters.routes[WEFT_CONNECTING] || counters.routes[WEFT_NO_PATH] ||
	    (!tcp && counters.routes[WEFT_DROPPED_TO_TCP]))
		return false;
	while (rest) {
		int up_on_rail = lanes_on(pid, which, strsep(&rest, " ")).up;

		if (!up_on_rail)
			return false;
		up += up_on_rail;
	}
	/* Beside the lanes of another transport, the control lane is up and carries no data. */
	return up == lanes_on(pid, which, tcp ? "" : transport).up;
}

void newest_conn(pid_t pid, bool sender, struct weft_trace_conn *conn)
{
	struct reading reading = { .which = sender ? NEWEST_SENDER : NEWEST_RECEIVER, .where = "" };

	read_process(&reading, pid);
	MUST(reading.found_newest);
	memcpy(conn, &reading.newest, sizeof(*conn));
}

int sum_over_comms(pid_t pid, comm_counter *count, uint64_t arg)
{
	struct reading reading = { .where = "", .count_comm = count, .count_arg = arg };

	read_process(&reading, pid);
	MUST(pid != SELF || reading.traces > 0); /* without a trace, every sum would be 0 */
	return reading.comm_sum;
}

uint64_t corruptions_on(pid_t pid, const char *rail)
{
	struct reading reading = { .where = rail };

	read_process(&reading, pid);
	return reading.corruptions;
}
