/* Registered memory, as the rest of net/ sees it. */
#ifndef WEFT_NET_MR_H
#define WEFT_NET_MR_H

#include <sys/queue.h>

#include "net/net.h"

/* Whole pages pinned on every rail of a device, shared by all who register the same ones. */
struct weft_region {
	const struct weft_device *device;
	uintptr_t start, end;
	unsigned refs;
	struct weft_pin pins[WEFT_MAX_RAILS];
};

/* One call of weft_mr_register(), so that deregistering can tell whose requests are open. */
struct weft_mr {
	struct weft_region *region;
	LIST_ENTRY(weft_mr) link;
};

/* Thread-safe. */
int weft_region_get(const struct weft_device *device, void *data, size_t len,
		    struct weft_region **out);
void weft_region_put(struct weft_region *region);

static inline bool weft_mr_covers(const struct weft_mr *mr, const void *data, size_t len)
{
	uintptr_t at = (uintptr_t)data;

	return mr && at >= mr->region->start && at <= mr->region->end &&
	       len <= mr->region->end - at;
}

#endif
