/*
 * Makes each test's process start sooner. Criterion starts libgit2, which parses every certificate
 * of the system: that takes longer than most tests, above all under a sanitizer or in the guest.
 * Criterion needs the library only for the diffs of criterion/new/assert.h, which no test uses.
 */
#include "base/util.h"

int git_libgit2_init(void);
int git_libgit2_shutdown(void);

WEFT_EXPORT int git_libgit2_init(void)
{
	return 1;
}

WEFT_EXPORT int git_libgit2_shutdown(void)
{
	return 0;
}
