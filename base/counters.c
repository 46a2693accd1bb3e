#include "base/counters.h"

#include <stdatomic.h>

static _Atomic uint64_t counts[WEFT_COUNTERS];

uint64_t weft_counter_bump(enum weft_counter counter)
{
	return atomic_fetch_add(&counts[counter], 1) + 1;
}
