#include "base/assert.h"

#include <stdio.h>
#include <stdlib.h>

void weft_assert_fail(const char *condition, const char *file, int line)
{
	fprintf(stderr, "%s:%d: Weft's assertion failed: %s\n", file, line, condition);
	abort();
}
