#include "tests/support/capture.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
	int level;
	char text[1024];
} lines[1024];
static size_t total;

void capture_log(int level, unsigned long subsystems, const char *file, int line, const char *fmt,
		 ...)
{
	va_list args;

	(void)file;
	(void)line;
	/* NCCL's subsystem mask would hide any other warning. */
	if (level == WEFT_WARN && subsystems != WEFT_LOG_ALL)
		abort();
	pthread_mutex_lock(&lock);
	lines[total % WEFT_ARRAY_SIZE(lines)].level = level;
	va_start(args, fmt);
	vsnprintf(lines[total % WEFT_ARRAY_SIZE(lines)].text, sizeof(lines[0].text), fmt, args);
	va_end(args);
	if (getenv("TEST_VERBOSE"))
		fprintf(stderr, "%s\n", lines[total % WEFT_ARRAY_SIZE(lines)].text);
	total++;
	pthread_mutex_unlock(&lock);
}

void capture_clear(void)
{
	pthread_mutex_lock(&lock);
	total = 0;
	pthread_mutex_unlock(&lock);
}

static int search(int level, const char *text, const char **last, FILE *echo)
{
	int count = 0;

	pthread_mutex_lock(&lock);
	for (size_t i = total - WEFT_MIN(total, WEFT_ARRAY_SIZE(lines)); i < total; i++) {
		const char *line = lines[i % WEFT_ARRAY_SIZE(lines)].text;

		if (lines[i % WEFT_ARRAY_SIZE(lines)].level != level || !strstr(line, text))
			continue;
		*last = line;
		count++;
		if (echo)
			fprintf(echo, "  %s\n", line);
	}
	pthread_mutex_unlock(&lock);
	return count;
}

int capture_count(int level, const char *text)
{
	const char *last;

	return search(level, text, &last, NULL);
}

const char *capture_last(int level, const char *text)
{
	const char *last = "";

	search(level, text, &last, NULL);
	return last;
}

void capture_show(void)
{
	const char *last;

	search(WEFT_WARN, "", &last, stderr);
}
