#include "tests/support/deadline.h"

#include <stdio.h>
#include <stdlib.h>

#include "tests/support/pair.h"

bool deadlines_are_checked(void)
{
	const char *untimed = getenv("TEST_UNTIMED");

	if (strncmp(criterion_current_suite->name, "deadline", strlen("deadline")) != 0)
		fail_test("a bound on time belongs in a suite named deadline...", __FILE__,
			  __LINE__);
	return !untimed || strcmp(untimed, "1") != 0;
}

void deadline_check(uint64_t ns, uint64_t limit_ns, const char *file, int line)
{
	char text[96];

	if (!deadlines_are_checked() || ns <= limit_ns)
		return;
	snprintf(text, sizeof(text), "it took %.3f ms, and the bound is %.3f ms",
		 (double)ns / WEFT_MSEC, (double)limit_ns / WEFT_MSEC);
	fail_test(text, file, line);
}
