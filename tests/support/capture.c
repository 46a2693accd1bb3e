#include "tests/support/capture.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct captured_line {
	int level;
	char text[1024];
} ring[1024];
static size_t total; /* lines logged since capture_clear() */

void capture_log(int level, unsigned long subsystems, const char *file, int line, const char *fmt,
		 ...)
{
	struct captured_line *entry;
	va_list args;

	(void)file;
	(void)line;
	/* A warning must name every subsystem, or NCCL's subsystem mask could hide it. */
	if (level == WEFT_WARN && subsystems != WEFT_LOG_ALL)
		abort();
	pthread_mutex_lock(&lock);
	entry = &ring[total % WEFT_ARRAY_SIZE(ring)];
	total++;
	entry->level = level;
	va_start(args, fmt);
	vsnprintf(entry->text, sizeof(entry->text), fmt, args);
	va_end(args);
	if (getenv("TEST_VERBOSE"))
		fprintf(stderr, "%.3f %s\n", (double)weft_now() / WEFT_SEC, entry->text);
	pthread_mutex_unlock(&lock);
}

void capture_clear(void)
{
	pthread_mutex_lock(&lock);
	total = 0;
	pthread_mutex_unlock(&lock);
}

bool has_facts(const char *text, const char *const *facts)
{
	for (; *facts; facts++)
		if (!strstr(text, *facts))
			return false;
	return true;
}

/* Count the lines that match, set *last to the last of them, and print them if echo is given. */
static int search(int level, const char *const *facts, const char **last, FILE *echo)
{
	int count = 0;

	pthread_mutex_lock(&lock);
	for (size_t i = total - WEFT_MIN(total, WEFT_ARRAY_SIZE(ring)); i < total; i++) {
		const struct captured_line *entry = &ring[i % WEFT_ARRAY_SIZE(ring)];

		if (entry->level != level || !has_facts(entry->text, facts))
			continue;
		*last = entry->text;
		count++;
		if (echo)
			fprintf(echo, "  %s\n", entry->text);
	}
	pthread_mutex_unlock(&lock);
	return count;
}

int capture_count_facts(int level, const char *const *facts)
{
	const char *last;

	return search(level, facts, &last, NULL);
}

int capture_count(int level, const char *text)
{
	return LINES_WITH(level, text);
}

const char *capture_last(int level, const char *text)
{
	const char *last = "";

	search(level, (const char *[]){ text, NULL }, &last, NULL);
	return last;
}

void capture_show(void)
{
	const char *last;

	search(WEFT_WARN, (const char *[]){ NULL }, &last, stderr);
}
