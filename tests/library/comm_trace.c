#include "tests/library/comm_trace.h"

#include <dirent.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/trace.h"
#include "tests/support/pair.h"

/* A forked child also holds its parent's trace, whose name starts with the parent's pid. */
static bool is_own_trace(int fd_folder, const char *fd_name)
{
	char path[PATH_MAX] = "";
	const char *name;

	if (readlinkat(fd_folder, fd_name, path, sizeof(path) - 1) < 0)
		return false;
	name = strrchr(path, '/');
	return name && strstr(name, WEFT_TRACE_SUFFIX) && strtol(name + 1, NULL, 10) == getpid();
}

typedef int comm_counter(const struct weft_trace_comm *comm, uint64_t arg);

/* The file is read and not mapped, so that ThreadSanitizer sees no race with the writers. */
static int sum_in_trace(int fd, comm_counter *count, uint64_t arg)
{
	union weft_trace_page page;
	int sum = 0;

	for (off_t at = WEFT_TRACE_PAGE; pread(fd, &page, sizeof(page), at) == sizeof(page);
	     at += WEFT_TRACE_PAGE)
		if (page.entry.kind == WEFT_TRACE_COMM && !page.entry.closed)
			sum += count(&page.comm, arg);
	return sum;
}

/*
 * Each copy of Weft in the process has a trace, which is read through Weft's own descriptor.
 * Closing a second descriptor would release the lock that shows the process to be alive.
 */
static int sum_over_comms(comm_counter *count, uint64_t arg)
{
	DIR *fds = opendir("/proc/self/fd");
	int sum = 0, traces = 0;

	MUST(fds);
	for (const struct dirent *fd = readdir(fds); fd; fd = readdir(fds)) {
		if (!is_own_trace(dirfd(fds), fd->d_name))
			continue;
		sum += sum_in_trace((int)strtol(fd->d_name, NULL, 10), count, arg);
		traces++;
	}
	closedir(fds);
	MUST(traces > 0); /* without a trace, every count would be 0 */
	return sum;
}

static bool ran_by(const struct weft_trace_call *call, uint64_t algorithm)
{
	return call->number != 0 && call->algorithm == algorithm;
}

static int count_calls_by(const struct weft_trace_comm *comm, uint64_t algorithm)
{
	int count = 0;

	for (int i = 0; i < WEFT_TRACE_CALLS; i++)
		if (ran_by(&comm->recent[i], algorithm))
			count++;
	return count;
}

int traced_calls_by(enum weft_algorithm algorithm)
{
	return sum_over_comms(count_calls_by, algorithm);
}

static int count_last_by(const struct weft_trace_comm *comm, uint64_t algorithm)
{
	return ran_by(&comm->recent[(comm->calls - 1) % WEFT_TRACE_CALLS], algorithm) ? 1 : 0;
}

int traced_ranks_last_by(enum weft_algorithm algorithm)
{
	return sum_over_comms(count_last_by, algorithm);
}

static int count_in_collective(const struct weft_trace_comm *comm, uint64_t number)
{
	return comm->collectives >= number ? 1 : 0;
}

int traced_ranks_in_collective(uint64_t number)
{
	return sum_over_comms(count_in_collective, number);
}

static int count_waiting(const struct weft_trace_comm *comm, uint64_t ms)
{
	return comm->calls && comm->awaited >= 0 && comm->waited_ms >= ms ? 1 : 0;
}

int traced_ranks_waiting(unsigned ms)
{
	return sum_over_comms(count_waiting, ms);
}
