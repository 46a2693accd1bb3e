/* What a connection costs when nothing moves. */
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"
#include "tests/support/deadline.h"
#include "tests/support/pair.h"

/* The clock of a thread's CPU time, as MAKE_THREAD_CPUCLOCK() of the kernel numbers it. */
static clockid_t cpu_clock_of(unsigned long tid)
{
	const unsigned long per_thread = 4, scheduler_time = 2;

	return (clockid_t)(~tid << 3 | per_thread | scheduler_time);
}

/* The nanoseconds of CPU that Weft's threads have used. */
static uint64_t cpu_time_of_weft(void)
{
	DIR *tasks = opendir("/proc/self/task");
	const struct dirent *task;
	uint64_t total = 0;
	char text[64];

	MUST(tasks);
	while ((task = readdir(tasks))) {
		if (!weft_text_read(text, sizeof(text), "/proc/self/task/%s/comm", task->d_name) ||
		    strncmp(text, "weft-", 5) != 0)
			continue;
		total += weft_clock_read(cpu_clock_of(strtoul(task->d_name, NULL, 10)));
	}
	closedir(tasks);
	return total;
}

Test(deadline_idle, connections_use_no_cpu_at_all)
{
	struct pair pair;
	uint64_t before;

	pair_open(&pair, newest_net(), MIB);
	DURING(100) {
		transfer(&pair, MIB, 1);
		transfer(&pair, 8, 2);
		transfer(&pair, 8, 3);
	}
	start_recv(&pair.rx, 0, MIB, 0);
	usleep(500000); /* the service thread goes idle 200 ms after the last call */
	before = cpu_time_of_weft();
	usleep(500000);
	cr_assert_gt(before, 0);
	/* A DPDK port has no interrupt, so it is polled a hundred times a second. */
	MUST_TAKE_AT_MOST(cpu_time_of_weft() - before, over_dpdk() ? 50 * WEFT_MSEC : 0);
	pair_close(&pair);
}
