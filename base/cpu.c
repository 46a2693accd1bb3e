#include "base/cpu.h"

#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

static cpu_set_t mask;

static void read_mask(void)
{
	/*
	 * This fails only with more than CPU_SETSIZE processors. A full mask then serves, because
	 * the kernel trims it to the processors that are allowed.
	 */
	if (sched_getaffinity(0, sizeof(mask), &mask))
		memset(&mask, 0xff, sizeof(mask));
}

const cpu_set_t *weft_cpu_mask(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, read_mask);
	return &mask;
}

int weft_cpu_quota(const char *root)
{
	char text[64], *rest;
	long quota = 0, period = 0;

	if (weft_text_read(text, sizeof(text), "%s/cpu.max", root)) {
		quota = strtol(text, &rest, 10);
		period = strtol(rest, NULL, 10);
	} else if (weft_text_read(text, sizeof(text), "%s/cpu/cpu.cfs_quota_us", root)) {
		quota = strtol(text, NULL, 10);
		if (weft_text_read(text, sizeof(text), "%s/cpu/cpu.cfs_period_us", root))
			period = strtol(text, NULL, 10);
	}
	return quota > 0 && period > 0 ? (int)WEFT_MIN(WEFT_DIV_UP(quota, period), INT_MAX)
				       : INT_MAX;
}

int weft_cpu_count(void)
{
	int cores = CPU_COUNT(weft_cpu_mask()), quota = weft_cpu_quota("/sys/fs/cgroup");

	return WEFT_MIN(cores, quota);
}
