#include "tests/library/resources.h"

#include <dirent.h>
#include <limits.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>

#include "base/text.h"
#include "tests/support/counters.h"

/*
 * Returns -1 if fd is not a socket. The call is raw, because the library may be closing fd, and
 * ThreadSanitizer would report that as a race.
 */
static int socket_option(int fd, int option)
{
	socklen_t len = sizeof(int);
	int value = -1;

	syscall(SYS_getsockopt, fd, SOL_SOCKET, option, &value, &len);
	return value;
}

static void count_descriptors(struct resources *held)
{
	DIR *fds = opendir("/proc/self/fd");

	MUST(fds);
	for (const struct dirent *entry = readdir(fds); entry; entry = readdir(fds)) {
		int fd = (int)strtol(entry->d_name, NULL, 10);

		if (entry->d_name[0] == '.')
			continue;
		if (socket_option(fd, SO_PROTOCOL) == IPPROTO_TCP &&
		    socket_option(fd, SO_DOMAIN) != AF_NETLINK && !socket_option(fd, SO_ACCEPTCONN))
			held->tcp_sockets++;
		else
			held->other_descriptors++;
	}
	closedir(fds);
}

static void count_threads(struct resources *held)
{
	DIR *tasks = opendir("/proc/self/task");

	MUST(tasks);
	for (const struct dirent *task = readdir(tasks); task; task = readdir(tasks)) {
		char name[32] = "";

		if (task->d_name[0] == '.')
			continue;
		weft_text_read(name, sizeof(name), "/proc/self/task/%s/comm", task->d_name);
		held->threads++;
		if (strstr(name, "weft-copy"))
			held->copy_threads++;
		if (strstr(name, "weft-connect"))
			held->connect_threads++;
	}
	closedir(tasks);
}

/*
 * A copy thread and its descriptors appear when a lane first needs them, which can be at any time,
 * and stay for good. There are at most WEFT_TCP_THREADS, so a new one just sets a new baseline.
 */
static bool is_within(const struct resources *held, const struct resources *baseline)
{
	const int max_copy_threads = 16;

	MUST(held->copy_threads <= max_copy_threads);
	return held->copy_threads > baseline->copy_threads ||
	       (held->other_descriptors <= baseline->other_descriptors &&
		held->threads <= baseline->threads);
}

/* Returns whether the check passes now, and describes what it saw in `text`. */
static bool try_check(struct resources *baseline, char *text, size_t size)
{
	int tcp_lanes = lanes_on(SELF, SENDERS, "tcp").up;
	struct resources held = { 0 };

	count_descriptors(&held);
	count_threads(&held);
	snprintf(text, size,
		 "the process holds %d TCP sockets for %d lanes, %d other descriptors after %d, "
		 "and %d threads after %d",
		 held.tcp_sockets, tcp_lanes, held.other_descriptors, baseline->other_descriptors,
		 held.threads, baseline->threads);
	if (held.tcp_sockets != 2 * tcp_lanes || held.connect_threads ||
	    !is_within(&held, baseline))
		return false;
	*baseline = held;
	return true;
}

void resources_check(struct resources *baseline)
{
	char text[160];

	UNTIL_OR_SAY(try_check(baseline, text, sizeof(text)), text)
		usleep(2000);
}

struct resources resources_baseline(void)
{
	struct resources baseline = { .other_descriptors = INT_MAX, .threads = INT_MAX };

	resources_check(&baseline);
	return baseline;
}
