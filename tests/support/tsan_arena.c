/*
 * Lets Criterion start under ThreadSanitizer. Criterion maps its shared arena at 0x2000'0000'0000
 * plus 16 MiB times rand_r(), and the sanitizer reserves nearly all of that span. This rand_r()
 * steers the arena into the part that is left to programs, just below where they are loaded.
 */
#include <stdlib.h>

#include "base/util.h"

WEFT_EXPORT int rand_r(unsigned *seed)
{
	return 0x350000 + (int)(++*seed % 0x4000);
}
