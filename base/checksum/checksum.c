#include "base/checksum/checksum.h"

#define LONGEST_SCALAR 240 /* XXH3 uses no vectors up to this length. */

uint32_t weft_checksum(const void *bytes, size_t len)
{
#ifdef __x86_64__
	if (len > LONGEST_SCALAR && __builtin_cpu_supports("avx512f"))
		return weft_xxh3_avx512f(bytes, len);
	if (len > LONGEST_SCALAR && __builtin_cpu_supports("avx2"))
		return weft_xxh3_avx2(bytes, len);
#endif
	return weft_xxh3_base(bytes, len);
}
