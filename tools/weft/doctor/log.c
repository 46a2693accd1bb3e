/* Opening the plugin, and keeping the warnings that it would give a job. */
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/console.h"
#include "base/text.h"
#include "tools/weft/doctor/doctor.h"

#define LINE_BYTES 1024
#define STALLS 5 /* enough to try the main lane, other ports and TCP */

static weft_logger console;
static _Thread_local char last[LINE_BYTES];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char changes[WEFT_MAX_DEVICES][LINE_BYTES]; /* warnings of another path; "" if free */

static void keep_change(const char *text)
{
	size_t at = 0;

	pthread_mutex_lock(&lock);
	while (at < WEFT_ARRAY_SIZE(changes) - 1 && *changes[at])
		at++;
	weft_text_copy(changes[at], sizeof(changes[at]), text);
	pthread_mutex_unlock(&lock);
}

WEFT_PRINTF(5, 6)
static void hear(int level, unsigned long subsystems, const char *file, int line, const char *fmt,
		 ...)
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
	weft_text_copy(last, sizeof(last), text);
	if (strstr(text, ". Cause: "))
		keep_change(text);
}

static void shorten(const char *setting, int seconds, int most)
{
	char value[16];

	snprintf(value, sizeof(value), "%d", WEFT_MIN(seconds, most));
	setenv(setting, value, 1);
}

void doctor_open_plugin(const struct weft_config *config)
{
	int seconds = WEFT_DIV_UP(STALLS * config->stall_ms, 1000);

	unsetenv("WEFT_FUSE");
	shorten("WEFT_CONNECT_TIMEOUT", config->connect_timeout, seconds);
	shorten("WEFT_RETRY_TIMEOUT", config->retry_timeout, seconds);
	if (config->debug >= WEFT_INFO) /* the warnings alone would only repeat the findings */
		console = weft_console_open(config);
	weft_net_open(hear);
}

/* What follows the mark; or, if there is none, all of the text. */
static const char *after(const char *text, const char *mark)
{
	const char *at = strstr(text, mark);

	return at ? at + strlen(mark) : text;
}

/* A finding names the two ends itself, and the deadline was the doctor's. */
void doctor_last_error(char why[DOCTOR_TEXT_BYTES])
{
	const char *text = after(last, "NET/Weft: "), *ends = strstr(text, ") over ");

	if (!ends && strstr(text, ", sending to "))
		ends = strstr(text, " over ");
	weft_text_copy(why, DOCTOR_TEXT_BYTES,
		       after(ends ? after(ends, ": ") : text, "_TIMEOUT). "));
}

void doctor_take_cause(int device, char why[DOCTOR_TEXT_BYTES])
{
	char over[WEFT_NAME_BYTES + 16];

	snprintf(over, sizeof(over), ") over %s: ", doctor_rail(device)->name);
	*why = '\0';
	pthread_mutex_lock(&lock);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(changes); i++) {
		if (!strstr(changes[i], over))
			continue;
		if (!*why)
			weft_text_copy(why, DOCTOR_TEXT_BYTES, after(changes[i], ". Cause: "));
		*changes[i] = '\0';
	}
	pthread_mutex_unlock(&lock);
}
