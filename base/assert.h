/*
 * Checks of Weft's own invariants. They are compiled in only with WEFT_ASSERTS, which test builds
 * define, so a condition must have no side effect. Input from users or peers is never asserted.
 */
#ifndef WEFT_BASE_ASSERT_H
#define WEFT_BASE_ASSERT_H

#include "base/util.h"

#ifndef WEFT_ASSERTS
#define WEFT_ASSERTS 0
#endif

/* Print the failed condition to standard error and abort the process. */
WEFT_COLD _Noreturn void weft_assert_fail(const char *condition, const char *file, int line);

#define WEFT_ASSERT(condition)                                                                     \
	(WEFT_ASSERTS && !(condition) ? weft_assert_fail(#condition, __FILE__, __LINE__) : (void)0)

#endif
