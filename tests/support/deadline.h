/*
 * Upper bounds on real time and on CPU time.
 *
 * A busy machine can break any such bound, so they are allowed only in suites whose names start
 * with "deadline", which the runner runs with no other test. Under TEST_UNTIMED=1, as in the
 * sanitized builds, the bounds are not checked and the rest of the test is.
 */
#ifndef WEFT_TESTS_DEADLINE_H
#define WEFT_TESTS_DEADLINE_H

#include <stdbool.h>

#include "base/clock.h"

/* At most limit_ns have passed since start, which is a value of weft_now(). */
#define MUST_BE_WITHIN(start, limit_ns) MUST_TAKE_AT_MOST(weft_now() - (start), limit_ns)

/* A duration that the test has measured, of real time or CPU time, is at most limit_ns. */
#define MUST_TAKE_AT_MOST(ns, limit_ns) deadline_check(ns, limit_ns, __FILE__, __LINE__)

/* Whether to check an outcome that holds only if the product beats one of its own timers. */
bool deadlines_are_checked(void);

void deadline_check(uint64_t ns, uint64_t limit_ns, const char *file, int line);

#endif
