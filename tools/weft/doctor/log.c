/* Opening the plugin, and keeping the warnings that it would give a job. */
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/console.h"
#include "base/text.h"
#include "base/trace.h"
#include "tools/weft/doctor/doctor.h"

#define LINE_BYTES 1024
/* So many times WEFT_STALL_MS is enough to try the primary lane, other ports and TCP. */
#define STALLS 5

static weft_logger console;
static _Thread_local char last_warning[LINE_BYTES];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* These are the warnings that a connection has changed its path. An empty string is a free slot. */
static char failovers[WEFT_MAX_DEVICES][LINE_BYTES];

static void keep_failover(const char *text)
{
	size_t at = 0;

	pthread_mutex_lock(&lock);
	while (at < WEFT_ARRAY_SIZE(failovers) - 1 && *failovers[at])
		at++;
	weft_text_copy(failovers[at], sizeof(failovers[at]), text);
	pthread_mutex_unlock(&lock);
}

WEFT_PRINTF(5, 6)
static void capture_log(int level, unsigned long subsystems, const char *file, int line,
			const char *fmt, ...)
{
	char text[LINE_BYTES];
	va_list args;

	va_start(args, fmt);
	vsnprintf(text, sizeof(text), fmt, args);
	va_end(args);
	if (console)
		console(level, subsystems, file, line, "%s", text);
	if (level != WEFT_WARN)
		return;
	weft_text_copy(last_warning, sizeof(last_warning), text);
	if (strstr(text, ". Cause: "))
		keep_failover(text);
}

static void cap_timeout(const char *setting, int seconds, int max)
{
	char value[16];

	snprintf(value, sizeof(value), "%d", WEFT_MIN(seconds, max));
	setenv(setting, value, 1);
}

void doctor_configure_plugin(const struct weft_config *config)
{
	int seconds = WEFT_DIV_UP(STALLS * config->stall_ms, 1000);

	unsetenv("WEFT_FUSE");
	cap_timeout("WEFT_CONNECT_TIMEOUT", config->connect_timeout, seconds);
	cap_timeout("WEFT_RETRY_TIMEOUT", config->retry_timeout, seconds);
	/* At a lower level the log would hold only warnings, which repeat the findings. */
	if (config->debug >= WEFT_INFO)
		console = weft_console_open(config);
	weft_net_open_settings(capture_log);
	/*
	 * The doctor writes no trace. It is no job, and `weft why` would take one that it left
	 * behind for a rank that has died.
	 */
	weft_trace_use(NULL);
}

/* Returns what follows mark in text, or all of text if mark is not in it. */
static const char *text_after(const char *text, const char *mark)
{
	const char *at = strstr(text, mark);

	return at ? at + strlen(mark) : text;
}

/*
 * Drop the part that names the two ends, which a finding does itself, and the part about the
 * timeout, which was the doctor's own.
 */
void doctor_last_error(char why[DOCTOR_TEXT_BYTES])
{
	const char *text = text_after(last_warning, "NET/Weft: "), *ends = strstr(text, ") over ");

	if (!ends && strstr(text, ", sending to "))
		ends = strstr(text, " over ");
	weft_text_copy(why, DOCTOR_TEXT_BYTES,
		       text_after(ends ? text_after(ends, ": ") : text, "_TIMEOUT). "));
}

void doctor_take_cause(int device, char why[DOCTOR_TEXT_BYTES])
{
	char over[WEFT_NAME_BYTES + 16];

	snprintf(over, sizeof(over), ") over %s: ", doctor_rail(device)->name);
	*why = '\0';
	pthread_mutex_lock(&lock);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(failovers); i++) {
		if (!strstr(failovers[i], over))
			continue;
		if (!*why)
			weft_text_copy(why, DOCTOR_TEXT_BYTES,
				       text_after(failovers[i], ". Cause: "));
		*failovers[i] = '\0';
	}
	pthread_mutex_unlock(&lock);
}
