#include "base/log.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

static _Atomic(weft_logger) current;

void weft_log_use(weft_logger logger)
{
	atomic_store(&current, logger);
}

weft_logger weft_log_current(void)
{
	return atomic_load(&current);
}

void weft_log_relay(int level, unsigned long subsystems, const char *file, int line,
		    const char *fmt, ...)
{
	weft_logger logger = atomic_load(&current);
	char text[WEFT_LINE_BYTES];
	va_list args;

	if (!logger)
		return;
	va_start(args, fmt);
	vsnprintf(text, sizeof(text), fmt, args);
	va_end(args);
	logger(level, subsystems, file, line, "%s", text);
}

void weft_log_at(int level, unsigned long subsystems, const char *file, int line, int err,
		 const char *fmt, ...)
{
	weft_logger logger = atomic_load(&current);
	char text[WEFT_LINE_BYTES];
	int saved = errno;
	va_list args;

	if (!logger)
		return;
	va_start(args, fmt);
	vsnprintf(text, sizeof(text), fmt, args);
	va_end(args);
	logger(level, subsystems, file, line, "NET/Weft: %s%s%s", text, err ? ": " : "",
	       err ? strerror(err) : "");
	errno = saved;
}
