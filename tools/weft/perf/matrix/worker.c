/* One end of one pair, in a process of its own. */
#include <hwloc.h>
#include <hwloc/linux.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/console.h"
#include "base/cpu.h"
#include "base/text.h"
#include "net/net.h"
#include "tools/weft/perf/matrix/matrix.h"

#define LATENCY_BYTES 8

static struct {
	pthread_mutex_t lock; /* guards outcome->why */
	struct matrix_outcome *outcome;
	weft_logger console; /* or NULL */
} self = { .lock = PTHREAD_MUTEX_INITIALIZER };

/* The first error or warning is the cause, and later ones follow from it. */
static void keep_cause(const char *line)
{
	pthread_mutex_lock(&self.lock);
	if (!*self.outcome->why)
		weft_text_copy(self.outcome->why, sizeof(self.outcome->why), line);
	pthread_mutex_unlock(&self.lock);
}

WEFT_PRINTF(5, 6)
static void capture_log(int level, unsigned long subsystems, const char *file, int line,
			const char *fmt, ...)
{
	char text[1024];
	va_list args;

	va_start(args, fmt);
	vsnprintf(text, sizeof(text), fmt, args);
	va_end(args);
	if (level == WEFT_WARN)
		keep_cause(text + (strncmp(text, "NET/Weft: ", 10) ? 0 : 10));
	if (self.console)
		self.console(level, subsystems, file, line, "%s", text);
}

/* Warnings go into the report, except those about the settings, which discovery has printed. */
static void open_plugin(const struct matrix_order *order)
{
	struct weft_config config;
	char wait[16];

	snprintf(wait, sizeof(wait), "%d", order->wait);
	perf_settings_apply(&order->settings);
	setenv("WEFT_CONNECT_TIMEOUT", wait, 1);
	setenv("WEFT_RETRY_TIMEOUT", wait, 1);
	weft_config_read(&config, environ);
	self.console = config.debug > WEFT_WARN ? weft_console_open(&config) : NULL;
	cli_divert = keep_cause;
	weft_net_open(capture_log);
	*self.outcome->why = '\0';
}

/*
 * Run on the cores nearest the device, where the launcher allows any. The buffers then come from
 * its NUMA node too, so a NIC on another socket is not made to seem slow.
 */
static void move_near(const struct weft_device *device)
{
	hwloc_bitmap_t near = hwloc_bitmap_alloc();
	cpu_set_t cores = *weft_cpu_mask();
	char path[PATH_MAX];

	if (near && device->rails[0]->pci_path) {
		snprintf(path, sizeof(path), "%s/local_cpus", device->rails[0]->pci_path);
		hwloc_linux_read_path_as_cpumask(path, near);
		for (unsigned core = 0; core < CPU_SETSIZE; core++)
			if (!hwloc_bitmap_isset(near, core))
				CPU_CLR(core, &cores);
		if (CPU_COUNT(&cores))
			sched_setaffinity(0, sizeof(cores), &cores);
	}
	hwloc_bitmap_free(near);
}

/* The plugin may have warned of the cause. */
static void set_detour(const struct perf_link *link, const struct matrix_order *order,
		       const struct perf_result *result, int end)
{
	const struct perf_rail *detour = perf_path_detour(&result->paths[end]);
	struct matrix_outcome *outcome = self.outcome;
	const struct perf_end *at = perf_end_of(link, end);
	char warning[sizeof(outcome->why)];
	const char *cause;

	pthread_mutex_lock(&self.lock);
	memcpy(warning, outcome->why, sizeof(warning));
	cause = strstr(warning, "Cause: ");
	outcome->state = strcmp(detour->transport, at->transport) ? MATRIX_TCP : MATRIX_DETOUR;
	*outcome->why = '\0';
	perf_path_explain(detour, at, order->hosts[end], outcome->why, sizeof(outcome->why));
	weft_text_append(outcome->why, sizeof(outcome->why), ". %s", cause ? cause : warning);
	pthread_mutex_unlock(&self.lock);
}

static void end_stage(const struct perf_link *link)
{
	control_write(link->control, "", 1);
}

/* A pair that has left its rail is not measured further, since that would load another network. */
static bool run_tests(struct perf_link *link, const struct matrix_order *order)
{
	struct matrix_figures *figures = &self.outcome->figures;

	for (uint32_t test = PERF_LATENCY; test <= PERF_RECEIVE; test++) {
		struct perf_result result = {
			.trial = { test, order->window,
				   test == PERF_LATENCY ? LATENCY_BYTES : order->size, 0, 1 }
		};
		int end;

		if (!perf_measure(link, order->seconds, &result))
			return false;
		end = perf_measure_off_device(link, &result);
		if (end >= 0) {
			set_detour(link, order, &result, end);
			break;
		}
		if (test == PERF_LATENCY)
			figures->one_way_us = result.p50_us;
		else
			figures->gbyte_per_s[test - PERF_SEND] = (double)result.trial.count *
								 (double)order->size /
								 (double)result.outcome.elapsed_ns;
		end_stage(link);
	}
	return perf_measure_end(link);
}

void matrix_work(int control, const struct matrix_order *order, const struct perf_plugin *plugin,
		 struct matrix_outcome *outcome)
{
	struct perf_link link = {
		.control = control, .client = order->client, .named = { true, true }, .yields = true
	};

	self.outcome = outcome;
	open_plugin(order);
	/* The state is always the one that would be true if this process were killed. */
	outcome->state = MATRIX_UNREACHABLE;
	if (perf_link_open(&link, plugin, order->device)) {
		outcome->state = MATRIX_FAILED;
		end_stage(&link);
		move_near(weft_conn_device(link.send_comm));
		if (perf_link_go_in_band(&link) &&
		    (link.client ? run_tests(&link, order) : perf_measure_serve(&link)) &&
		    outcome->state == MATRIX_FAILED)
			outcome->state = MATRIX_OK;
	}
	/* The agent is about to read the outcome, so later warnings must not change it. */
	weft_log_use(self.console);
	perf_link_close(&link);
}
