/* Log lines, in NCCL's levels and subsystems. All functions are thread-safe and keep errno. */
#ifndef WEFT_BASE_LOG_H
#define WEFT_BASE_LOG_H

#include <errno.h>

#include "base/util.h"

enum weft_level {
	WEFT_NONE,
	WEFT_VERSION_ONLY,
	WEFT_WARN,
	WEFT_INFO,
	WEFT_ABORT,
	WEFT_TRACE,
};

#define WEFT_LINE_BYTES 1024 /* NCCL's own limit */

#define WEFT_LOG_INIT 0x1UL
#define WEFT_LOG_NET 0x10UL
#define WEFT_LOG_TUNING 0x40UL
#define WEFT_LOG_ENV 0x80UL
#define WEFT_LOG_REG 0x2000UL
#define WEFT_LOG_ALL (~0UL)

/* NCCL's logger type. The logger, not its caller, decides which lines to drop. */
typedef void (*weft_logger)(int level, unsigned long subsystems, const char *file, int line,
			    const char *fmt, ...);

/* Send later lines to logger. Until one is set, lines are dropped. */
void weft_log_use(weft_logger logger);
weft_logger weft_log_current(void);

/* This logger passes lines on to the current logger unchanged. Modules are given it. */
WEFT_PRINTF(5, 6)
void weft_log_relay(int level, unsigned long subsystems, const char *file, int line,
		    const char *fmt, ...);

/* Log one line, followed by the text of err unless that is 0. */
WEFT_COLD WEFT_PRINTF(6, 7) void weft_log_at(int level, unsigned long subsystems, const char *file,
					     int line, int err, const char *fmt, ...);

#define weft_log(level, subsystems, err, ...)                                                      \
	weft_log_at(level, subsystems, __FILE__, __LINE__, err, __VA_ARGS__)
#define weft_info(subsystems, ...) weft_log(WEFT_INFO, subsystems, 0, __VA_ARGS__)
#define weft_trace(subsystems, ...) weft_log(WEFT_TRACE, subsystems, 0, __VA_ARGS__)
/* NCCL's subsystem mask filters warnings too, so they claim every subsystem. */
#define weft_warn(...) weft_log(WEFT_WARN, WEFT_LOG_ALL, 0, __VA_ARGS__)

/*
 * Negate a positive errno. The result is never 0, even if a library failed without setting errno.
 */
static inline int weft_negated(int err)
{
	return err > 0 ? -err : -EIO;
}

/* Warn, append the text of the positive errno err, and evaluate to -err. */
#define weft_fail(err, ...) (weft_log(WEFT_WARN, WEFT_LOG_ALL, err, __VA_ARGS__), weft_negated(err))
/* Like weft_fail(), but without the errno's text, for messages that it would only obscure. */
#define weft_refuse(err, ...) (weft_warn(__VA_ARGS__), weft_negated(err))

#endif
