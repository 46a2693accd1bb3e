#include "base/notice.h"

#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fork.h"
#include "base/text.h"

/* A port that fails affects every connection of the process, and they all give the same warning. */
#define BURST 3
#define INTERVAL_NS (10 * WEFT_SEC)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool printing;
static struct {
	uint64_t busy_until; /* Each printed line moves this time on by INTERVAL_NS. */
	unsigned omitted;
} limits[WEFT_NOTICES];

WEFT_IN_FORKED_CHILD(reset_lock)
{
	pthread_mutex_init(&lock, NULL);
}

void weft_notices_print(void)
{
	pthread_mutex_lock(&lock);
	printing = true;
	pthread_mutex_unlock(&lock);
}

static bool may_print(enum weft_notice kind, unsigned *omitted)
{
	uint64_t now = weft_now();
	bool allowed;

	pthread_mutex_lock(&lock);
	allowed = printing && limits[kind].busy_until <= now + (BURST - 1) * INTERVAL_NS;
	*omitted = limits[kind].omitted;
	limits[kind].omitted = allowed ? 0 : *omitted + 1;
	if (allowed)
		limits[kind].busy_until = WEFT_MAX(limits[kind].busy_until, now) + INTERVAL_NS;
	pthread_mutex_unlock(&lock);
	return allowed;
}

void weft_notice(enum weft_notice kind, const char *fmt, ...)
{
	char text[WEFT_LINE_BYTES], host[HOST_NAME_MAX + 1] = "", more[96] = "";
	unsigned omitted;
	va_list args;

	va_start(args, fmt);
	vsnprintf(text, sizeof(text), fmt, args);
	va_end(args);
	weft_warn("%s", text);
	if (kind == WEFT_LOG_ONLY || !may_print(kind, &omitted))
		return;
	gethostname(host, sizeof(host) - 1);
	if (omitted)
		weft_text_append(more, sizeof(more),
				 " (%u more like this were left out; NCCL_DEBUG=WARN shows all)",
				 omitted);
	fprintf(stderr, "%s:%d WARN NET/Weft: %s%s\n", host, getpid(), text, more);
}
