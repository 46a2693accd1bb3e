/*
 * xxHash is compiled in from its header, so that the plugin needs no library but libc. The header
 * uses the vectors that the compiler is given, so this file is built once for each kind.
 */
/* A sender is the first to read its bytes, which the default of 512 fetches too late. */
#define XXH_PREFETCH_DIST 8192
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/checksum/checksum.h"

uint32_t WEFT_XXH3(const void *bytes, size_t len)
{
	return (uint32_t)XXH3_64bits(bytes, len);
}
