/*
 * Regions: the pages that are registered with adapters, and the cache through which registrations
 * share them. The functions are thread-safe, and none holds a process-wide lock while an adapter
 * works. Those that take `why` put the reason for a failure there, and log nothing.
 */
#ifndef WEFT_NET_MEM_REGION_H
#define WEFT_NET_MEM_REGION_H

#include <pthread.h>

#include "base/descriptors.h"
#include "net/net.h"

/*
 * Whole pages that are registered on a device's own rails. An owner of a region has registered all
 * of its pages. Any other holder has registered only a part, and shares the region.
 */
struct weft_region {
	const struct weft_device *device;
	uintptr_t start, end;
	bool gpu;
	struct weft_stager *stager; /* Copies GPU memory for TCP. If NULL, TCP cannot carry it. */
	struct weft_rail_mr rail_mrs[WEFT_MAX_USABLE_RAILS]; /* By the device's rail index. */
	/* On an AMD GPU: the page that a flush writes and reads, in place of this memory. */
	struct weft_region *scratch;

	/* The cache's lock guards refs, owners, parts_start, parts_end, cached and cache_index. */
	unsigned refs;
	unsigned owners;
	uintptr_t parts_start, parts_end; /* The smallest range around every shared part. */
	bool cached;
	size_t cache_index;

	/* backup_lock guards pages, dmabuf, and the rail_mrs of the device's fallback rails. */
	pthread_mutex_t backup_lock;
	struct weft_range pages; /* What to register on such a rail. Its dmabuf_fd is -1. */
	struct weft_optional_fd dmabuf;

	/* These two are mem/spare.c's. */
	_Atomic uint32_t ready_spares;
	struct weft_spare_reg *spare_reg;
};

/* Make the fragment that flushes what the rail has written to the region, last at `data`. */
static inline struct weft_frag weft_region_flush_frag(const struct weft_region *region,
						      unsigned rail, const void *data)
{
	static const uint32_t word;
	const struct weft_region *scratch = region->scratch;

	if (scratch)
		return (struct weft_frag){ &word, sizeof(word), .remote_addr = scratch->start,
					   .rkey = scratch->rail_mrs[rail].rkey };
	return (struct weft_frag){ .remote_addr = (uintptr_t)data,
				   .rkey = region->rail_mrs[rail].rkey };
}

/* region_cache.c */

/* Hold a region that covers the range. *owns tells whether the range is all of the region. */
int weft_region_get(const struct weft_device *device, const struct weft_range *range,
		    struct weft_region **out, bool *owns, char why[WEFT_WHY_BYTES]);
/* Hold it once more, as one who does not own it. */
void weft_region_hold(struct weft_region *region);
/* Keep the region for its holders, but give it to nobody else. */
void weft_region_uncache(struct weft_region *region);
void weft_region_put(struct weft_region *region, bool owns);

/* region_rails.c */

/* Give GPU pages a dma-buf, which the caller closes. */
int weft_range_export(struct weft_stager *stager, struct weft_range *pages,
		      char why[WEFT_WHY_BYTES]);
/* Register a new region on its device's own rails. */
int weft_region_reg_own_rails(struct weft_region *region, const struct weft_range *pages,
			      char why[WEFT_WHY_BYTES]);
/* Register it on a spare rail, unless it is registered there already. This may take long. */
int weft_region_reg_rail(struct weft_region *region, unsigned rail, char why[WEFT_WHY_BYTES]);
/* Only the pages from start to end are sure to stay mapped, so register no others from now on. */
void weft_region_narrow(struct weft_region *region, uintptr_t start, uintptr_t end);
/* Kill its keys, even if it has other holders. It cannot be registered again. */
void weft_region_dereg_rails(struct weft_region *region);

#endif
