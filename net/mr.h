/* Registered memory, as the rest of net/ sees it. */
#ifndef WEFT_NET_MR_H
#define WEFT_NET_MR_H

#include <pthread.h>
#include <sys/queue.h>

#include "base/descriptors.h"
#include "net/net.h"

/* Whole pages pinned on a device's own rails, shared by all who register them or some of them. */
struct weft_region {
	const struct weft_device *device;
	uintptr_t start, end;
	bool gpu;
	struct weft_stager *stager; /* NULL if TCP cannot carry that GPU memory */
	struct weft_rail_mr pins[WEFT_MAX_USABLE_RAILS];
	/* On an AMD GPU: the page that a flush writes and reads, in place of this memory. */
	struct weft_region *scratch;

	/* The cache's lock covers these. */
	unsigned refs;
	unsigned owners;                /* the holders that registered all of its pages */
	uintptr_t lent_start, lent_end; /* around every part that has been borrowed */
	bool cached;
	size_t slot;

	/* For pinning it on a spare rail, which pin_lock covers. */
	pthread_mutex_t pin_lock;
	struct weft_range pages; /* without a dma-buf */
	struct weft_optional_fd dmabuf;
};

/* One call of weft_mr_register(), so that deregistering can tell whose requests are open. */
struct weft_mr {
	struct weft_region *region; /* NULL once every connection has closed */
	uint64_t maker;             /* the serial of the connection that it was made on */
	uintptr_t end;              /* of the range as it was given */
	_Atomic bool lent;          /* another has used it */
	bool polled;                /* see weft_mr_set_polled() */
	bool owns;                  /* it is one of the region's owners */
	LIST_ENTRY(weft_mr) link;
};

/* All of these are thread-safe, and none holds a process-wide lock while an adapter works. */

/* region.c */
/* Hold a region that covers the range, or say why not. *owns tells if the range is all of it. */
int weft_region_get(const struct weft_device *device, const struct weft_range *range,
		    struct weft_region **out, bool *owns, char why[WEFT_WHY_BYTES]);
/* Keep the region for its holders, but give it to nobody else. */
void weft_region_uncache(struct weft_region *region);
void weft_region_put(struct weft_region *region, bool owns);

/* pin.c */
/* Give GPU pages a dma-buf, which the caller closes, or say why not. */
int weft_range_export(struct weft_stager *stager, struct weft_range *pages,
		      char why[WEFT_WHY_BYTES]);
/* Pin a new region on its device's own rails, or say why not. */
int weft_region_pin_own(struct weft_region *region, const struct weft_range *pages,
			char why[WEFT_WHY_BYTES]);
/* Pin it on any rail in its device's reach, unless it is already; or say why not. */
int weft_region_pin(struct weft_region *region, unsigned rail, char why[WEFT_WHY_BYTES]);
/* Only these of its pages are sure to stay mapped, so pin no others on a spare rail. */
void weft_region_narrow(struct weft_region *region, uintptr_t start, uintptr_t end);
void weft_region_unpin(struct weft_region *region);

/* mr.c */
/* A connection has opened, or closed. Call without its lock. */
void weft_mrs_join(void);
void weft_mrs_leave(uint64_t serial);

static inline bool weft_mr_in_gpu(const struct weft_mr *mr)
{
	return mr && mr->region->gpu;
}

static inline bool weft_mr_covers(const struct weft_mr *mr, const void *data, size_t len)
{
	uintptr_t at = (uintptr_t)data;

	return at >= mr->region->start && at <= mr->region->end && len <= mr->region->end - at;
}

/* Whether mr was made on the connection with that serial, and covers the buffer. */
static inline bool weft_mr_is_plain(const struct weft_mr *mr, uint64_t serial, const void *data,
				    size_t len)
{
	return mr && mr->maker == serial && weft_mr_covers(mr, data, len);
}

#endif
