/* Addresses, ordered copies, the count of cores and event loops. */
#include <criterion/criterion.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/addr.h"
#include "base/clock.h"
#include "base/cpu.h"
#include "base/loop.h"
#include "base/ordered.h"
#include "net-socket/tcp.h"
#include "tests/support/pair.h"

static const char *resolved(const char *text)
{
	static struct weft_addr_text out;
	union weft_addr addr;
	const char *why;

	if (!weft_addr_resolve(text, 99, &addr, 1, &why))
		return why;
	out = weft_addr_format(&addr);
	return out.text;
}

Test(addr, takes_the_usual_ways_to_write_a_host_and_port)
{
	cr_assert_str_eq(resolved(" 127.0.0.1 "), "127.0.0.1:99");
	cr_assert_str_eq(resolved("127.0.0.1:7"), "127.0.0.1:7");
	cr_assert_str_eq(resolved("::1"), "[::1]:99");
	cr_assert_str_eq(resolved("[::1]"), "[::1]:99");
	cr_assert_str_eq(resolved("[::1]:7"), "[::1]:7");
	cr_assert(strstr(resolved("127.0.0.1:65536"), "up to 65535"));
	cr_assert(strstr(resolved("127.0.0.1:"), "host:port"));
	cr_assert(strstr(resolved("[::1"), "host:port"));
}

Test(ordered, copies_exactly_at_every_length_and_alignment)
{
	_Alignas(128) char from[700], to[700];

	pattern_fill(from, sizeof(from), 1);
	for (size_t offset = 0; offset < 140; offset += offset < 9 ? 1 : 7) {
		for (size_t len = 0; len < 420; len++) {
			memset(to, 0, sizeof(to));
			weft_ordered_copy(to + offset, from + 3, len);
			if (memcmp(to + offset, from + 3, len) != 0 ||
			    !all_bytes_are(to, offset, 0) ||
			    !all_bytes_are(to + offset + len, 128, 0))
				cr_assert_fail("%zu bytes at offset %zu", len, offset);
		}
	}
}

static void write_file(const char *path, const char *text)
{
	FILE *file = fopen(path, "we");

	cr_assert(file && fputs(text, file) >= 0 && !fclose(file));
}

Test(cpu, a_containers_quota_is_read_from_either_cgroup_version)
{
	char root[] = "/tmp/weft-cgroup-XXXXXX";

	cr_assert(mkdtemp(root) && !chdir(root) && !mkdir("cpu", 0700));
	cr_assert_eq(weft_cpu_quota(root), INT_MAX);
	write_file("cpu/cpu.cfs_period_us", "100000\n");
	write_file("cpu/cpu.cfs_quota_us", "-1\n");
	cr_assert_eq(weft_cpu_quota(root), INT_MAX);
	write_file("cpu/cpu.cfs_quota_us", "400000\n");
	cr_assert_eq(weft_cpu_quota(root), 4);
	write_file("cpu.max", "max 100000\n");
	cr_assert_eq(weft_cpu_quota(root), INT_MAX);
	write_file("cpu.max", "250000 100000\n");
	cr_assert_eq(weft_cpu_quota(root), 3);
	cr_assert(!remove("cpu.max") && !remove("cpu/cpu.cfs_quota_us") &&
		  !remove("cpu/cpu.cfs_period_us") && !remove("cpu") && !remove(root));
}

Test(cpu, the_number_of_copy_threads_follows_the_cores_unless_it_is_set)
{
	static const int sizes[][2] = { { 1, 0 }, { 2, 0 },  { 4, 0 },
					{ 8, 2 }, { 16, 6 }, { 224, 8 } };
	static struct weft_config config = { .tcp_threads = WEFT_AUTO };

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(sizes); i++)
		cr_assert_eq(weft_tcp_pool_size(&config, sizes[i][0]), sizes[i][1]);
	config.tcp_threads = 3;
	cr_assert_eq(weft_tcp_pool_size(&config, 2), 3);
}

#define ALARMS 4

static struct alarm {
	struct weft_task task;
	uint64_t due, rang_at;
	int position; /* How many alarms rang before it. */
} alarms[ALARMS];
static _Atomic int alarms_rung;

static void ring_alarm(struct weft_task *task)
{
	struct alarm *alarm = WEFT_CONTAINER_OF(task, struct alarm, task);

	alarm->rang_at = weft_now();
	alarm->position = alarms_rung;
	alarms_rung++;
}

/* One task sets every timer, so none can ring before all are set, however slow the machine is. */
static void set_alarms(struct weft_task *task)
{
	static const uint64_t order[ALARMS] = { 2, 0, 3, 1 };
	uint64_t start = weft_now();

	for (size_t i = 0; i < ALARMS; i++) {
		struct alarm *alarm = &alarms[order[i]];

		alarm->due = start + (1 + order[i]) * 10 * WEFT_MSEC;
		weft_task_init(&alarm->task, task->loop, ring_alarm);
		weft_task_wake_at(&alarm->task, alarm->due);
	}
}

Test(loop, timers_set_in_any_order_ring_in_time_order)
{
	static struct weft_task setter;
	struct weft_loop *loop;

	cr_assert_eq(weft_loop_start("test", 0, &loop), 0);
	weft_task_init(&setter, loop, set_alarms);
	weft_task_kick(&setter);
	UNTIL(alarms_rung == ALARMS)
		usleep(1000);
	for (int i = 0; i < ALARMS; i++) {
		cr_assert_eq(alarms[i].position, i);
		cr_assert_geq(alarms[i].rang_at, alarms[i].due);
	}
}
