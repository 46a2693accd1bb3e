#include "tests/support/settings_guard.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/settings.h"

/* This aborts, and does not fail through Criterion, because it may run in a test's forked child. */
static void abort_test(const char *problem)
{
	fprintf(stderr, "The test has a setting that Weft rejects: %s\n", problem);
	abort();
}

static void ignore(const char *problem)
{
	(void)problem;
}

static int check_one(const char *name, const char *value, void (*report)(const char *problem))
{
	char assignment[2 * WEFT_VALUE_BYTES];

	snprintf(assignment, sizeof(assignment), "%s=%s", name, value);
	return weft_config_check((char *[]){ assignment, NULL }, true, report);
}

void settings_guard_check(const char *assignment)
{
	weft_config_check((char *[]){ (char *)assignment, NULL }, true, abort_test);
}

__attribute__((constructor)) static void check_inherited_environment(void)
{
	weft_config_check(environ, true, abort_test);
}

/* NOLINTBEGIN(clang-diagnostic-reserved-identifier): the linker's names for what it redirects */
int __real_setenv(const char *name, const char *value, int overwrite);
int __wrap_setenv(const char *name, const char *value, int overwrite);

int __wrap_setenv(const char *name, const char *value, int overwrite)
{
	check_one(name, value, abort_test);
	return __real_setenv(name, value, overwrite);
}

void setenv_rejected(const char *name, const char *value)
{
	if (!check_one(name, value, ignore)) {
		fprintf(stderr, "The test expects Weft to reject %s=%s, which is valid\n", name,
			value);
		abort();
	}
	__real_setenv(name, value, 1);
}
/* NOLINTEND(clang-diagnostic-reserved-identifier) */
