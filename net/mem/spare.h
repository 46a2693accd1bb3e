/*
 * Spare rails are those of a device's usable rails that are not its own. A region is registered on
 * one only when a failover needs that, and in the background, since it may take long or wait for
 * the GPU's runtime. The functions are thread-safe.
 */
#ifndef WEFT_NET_MEM_SPARE_H
#define WEFT_NET_MEM_SPARE_H

#include "net/mem/region.h"

/*
 * Returns 0 once the region and its scratch page have their keys for the rail, and -EAGAIN until
 * then. Returns -EACCES if the rail may not take this GPU's memory, or another negative errno.
 */
int weft_region_use_rail(struct weft_region *region, unsigned rail, char why[WEFT_WHY_BYTES]);

#endif
