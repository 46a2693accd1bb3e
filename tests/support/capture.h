/* A logger that keeps its last 1024 lines for tests to search. TEST_VERBOSE=1 prints them too. */
#ifndef WEFT_TESTS_CAPTURE_H
#define WEFT_TESTS_CAPTURE_H

#include <stdbool.h>

#include "base/log.h"

WEFT_PRINTF(5, 6)
void capture_log(int level, unsigned long subsystems, const char *file, int line, const char *fmt,
		 ...);
void capture_clear(void);
/* Count the lines of the level that contain text. */
int capture_count(int level, const char *text);
/* Return the last line of the level that contains text, or "". It lasts until capture_clear(). */
const char *capture_last(int level, const char *text);
/* Count the lines of the level that contain every one of the facts. A NULL ends the facts. */
int capture_count_facts(int level, const char *const *facts);
/* Whether the text contains every one of the facts. A NULL ends the facts. */
bool has_facts(const char *text, const char *const *facts);
/* Print the warnings, to explain a failure. */
void capture_show(void);

/*
 * Count the lines that contain all of the given strings, in any order. Give the facts that a
 * message must carry, such as names, numbers and settings, and leave its prose free to change.
 */
#define LINES_WITH(level, ...) capture_count_facts(level, (const char *[]){ __VA_ARGS__, NULL })
#define WARNINGS_WITH(...) LINES_WITH(WEFT_WARN, __VA_ARGS__)
#define HAS_FACTS(text, ...) has_facts(text, (const char *[]){ __VA_ARGS__, NULL })
#define LAST_WARNING_HAS(...) HAS_FACTS(capture_last(WEFT_WARN, ""), __VA_ARGS__)

static inline int warning_count(void)
{
	return capture_count(WEFT_WARN, "");
}

#endif
