/* A logger that keeps its lines for tests to search. TEST_VERBOSE=1 prints them too. */
#ifndef WEFT_TESTS_CAPTURE_H
#define WEFT_TESTS_CAPTURE_H

#include "base/log.h"

WEFT_PRINTF(5, 6)
void capture_log(int level, unsigned long subsystems, const char *file, int line, const char *fmt,
		 ...);
void capture_clear(void);
/* How many lines of the level contain text. */
int capture_count(int level, const char *text);
/* The last such line, or "". It lasts until capture_clear(). */
const char *capture_last(int level, const char *text);
/* Print the warnings, to explain a failure. */
void capture_show(void);

#endif
