/*
 * The registration cache. A range shares any region that covers it, so registering a part of a
 * registered buffer is immediate, as NCCL's regIsGlobal promises. Only an owner, who registered all
 * of a region's pages, vouches that they are still mapped. The region therefore leaves the cache
 * with its last owner, before the rest of the buffer can be freed and its addresses reused.
 *
 * Adapters are called outside the lock, so two threads that miss at once each make a region.
 */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"
#include "gdr/gdr.h"
#include "net/mem/region.h"

/* The ranges lie in one array, so that a search of thousands takes microseconds. */
struct entry {
	uintptr_t start, end;
	struct weft_region *region;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct entry *entries;
static size_t entry_count, entry_capacity;

/* Without memory for an entry, the region is merely not shared. */
static void cache(struct weft_region *region)
{
	if (entry_count == entry_capacity) {
		struct entry *more =
			reallocarray(entries, 2 * entry_capacity + 64, sizeof(*entries));

		if (!more)
			return;
		entries = more;
		entry_capacity = 2 * entry_capacity + 64;
	}
	region->cached = true;
	region->cache_index = entry_count++;
	entries[region->cache_index] = (struct entry){ region->start, region->end, region };
}

static void uncache(struct weft_region *region)
{
	if (!region->cached)
		return;
	region->cached = false;
	entries[region->cache_index] = entries[--entry_count];
	entries[region->cache_index].region->cache_index = region->cache_index;
}

static struct weft_region *hold_cached(const struct weft_device *device,
				       const struct weft_range *pages, bool *owns)
{
	uintptr_t start = (uintptr_t)pages->data, end = start + pages->len;
	struct weft_region *found = NULL;

	pthread_mutex_lock(&lock);
	for (size_t i = 0; i < entry_count && !found; i++) {
		struct weft_region *region = entries[i].region;

		if (entries[i].start <= start && end <= entries[i].end &&
		    region->device == device && region->gpu == pages->gpu &&
		    (region->pages.strict || !pages->strict))
			found = region;
	}
	if (found) {
		*owns = found->start == start && found->end == end;
		if (*owns)
			found->owners++;
		found->refs++;
	}
	if (found && !*owns && pages->len) {
		found->parts_start = WEFT_MIN(found->parts_start, start);
		found->parts_end = WEFT_MAX(found->parts_end, end);
	}
	pthread_mutex_unlock(&lock);
	return found;
}

static void free_region(struct weft_region *region)
{
	weft_region_dereg_rails(region);
	pthread_mutex_destroy(&region->backup_lock);
	free(region->spare_reg);
	free(region);
}

static int make_region(const struct weft_device *device, const struct weft_range *pages,
		       struct weft_stager *stager, struct weft_region *scratch,
		       struct weft_region **out, char why[WEFT_WHY_BYTES])
{
	struct weft_region *region = malloc(sizeof(*region));
	int err;

	if (!region) {
		weft_text_copy(why, WEFT_WHY_BYTES, "cannot record a registration: out of memory");
		return -ENOMEM;
	}
	*region = (struct weft_region){ .device = device,
					.start = (uintptr_t)pages->data,
					.end = (uintptr_t)pages->data + pages->len,
					.gpu = pages->gpu,
					.stager = stager,
					.scratch = scratch,
					.refs = 1,
					.owners = 1,
					.parts_start = UINTPTR_MAX };
	pthread_mutex_init(&region->backup_lock, NULL);
	err = weft_region_reg_own_rails(region, pages, why);
	if (err) {
		free_region(region);
		return err;
	}
	weft_trace(WEFT_LOG_REG, "%s: registered %zu bytes of %s memory at %p, dma-buf %d, key %#x",
		   device->name, pages->len, pages->gpu ? "GPU" : "host", pages->data,
		   pages->dmabuf_fd, region->rail_mrs[0].rkey);
	pthread_mutex_lock(&lock);
	if (!pages->own_keys)
		cache(region);
	pthread_mutex_unlock(&lock);
	*out = region;
	return 0;
}

/* Once its last owner has gone, the region gets no new holders, so its range of parts is final. */
static void disown(struct weft_region *region)
{
	bool ownerless;

	pthread_mutex_lock(&lock);
	region->owners--;
	ownerless = !region->owners;
	if (ownerless)
		uncache(region);
	pthread_mutex_unlock(&lock);
	if (ownerless && region->parts_end)
		weft_region_narrow(region, region->parts_start, region->parts_end);
}

/* If this was the last hold, returns the region's scratch page, which the caller must release. */
static struct weft_region *release(struct weft_region *region, bool owns)
{
	struct weft_region *scratch = region->scratch;
	bool last;

	if (owns)
		disown(region);
	pthread_mutex_lock(&lock);
	region->refs--;
	last = !region->refs;
	pthread_mutex_unlock(&lock);
	if (!last)
		return NULL;
	weft_trace(WEFT_LOG_REG, "%s: released %zu bytes at %#zx", region->device->name,
		   (size_t)(region->end - region->start), (size_t)region->start);
	free_region(region);
	return scratch;
}

static bool needs_strict_flush(const struct weft_device *device, const struct weft_range *pages,
			       const struct weft_stager *stager)
{
	const struct weft_rail *rail = device->rails[0];

	return pages->gpu && rail->transport->bit == WEFT_IB && !rail->config->gdr_flush_disable &&
	       rail->config->amd_strict_flush && weft_gdr_is_amd(stager);
}

static struct weft_region *hold_scratch(const struct weft_device *device,
					struct weft_stager *stager)
{
	struct weft_range page = { .data = stager ? weft_gdr_amd_scratch(stager) : NULL,
				   .len = (size_t)getpagesize(),
				   .gpu = true,
				   .dmabuf_fd = -1,
				   .strict = true };
	char why[WEFT_WHY_BYTES] = "HIP gives no page of this GPU's memory";
	struct weft_region *scratch = page.data ? hold_cached(device, &page, &(bool){ 0 }) : NULL;

	if (!scratch && (!page.data || make_region(device, &page, stager, NULL, &scratch, why)))
		weft_info(WEFT_LOG_NET, "%s: GPU memory is registered without relaxed ordering: %s",
			  device->name, why);
	return scratch;
}

/*
 * On AMD GPUs a read does not push relaxed writes ahead of it; see net/data/flush.c. Memory
 * that has no scratch page for a strict write is therefore registered without relaxed ordering.
 */
static int register_pages(const struct weft_device *device, struct weft_range pages,
			  struct weft_region **out, char why[WEFT_WHY_BYTES])
{
	struct weft_stager *stager = pages.gpu ? weft_gdr_stager(pages.data) : NULL;
	struct weft_region *scratch = NULL;
	int err;

	if (needs_strict_flush(device, &pages, stager)) {
		scratch = hold_scratch(device, stager);
		if (!scratch)
			pages.strict = true;
	}
	err = make_region(device, &pages, stager, scratch, out, why);
	if (err && scratch)
		release(scratch, true);
	return err;
}

int weft_region_get(const struct weft_device *device, const struct weft_range *range,
		    struct weft_region **out, bool *owns, char why[WEFT_WHY_BYTES])
{
	const uintptr_t page = (uintptr_t)getpagesize(), at = (uintptr_t)range->data;
	struct weft_range pages = *range;

	if (range->len > WEFT_MAX_MESSAGE - 2 * page || at > UINTPTR_MAX - WEFT_MAX_MESSAGE) {
		snprintf(why, WEFT_WHY_BYTES, "cannot register %zu bytes at %p: the limit is 1 TiB",
			 range->len, range->data);
		return -EINVAL;
	}
	pages.data = at ? (char *)range->data - at % page : NULL;
	pages.len = range->len ? WEFT_ROUND_UP(at % page + range->len, page) : 0;
	pages.dmabuf_offset -= pages.dmabuf_offset % page;
	*owns = true;
	*out = pages.own_keys ? NULL : hold_cached(device, &pages, owns);
	return *out ? 0 : register_pages(device, pages, out, why);
}

void weft_region_hold(struct weft_region *region)
{
	pthread_mutex_lock(&lock);
	region->refs++;
	pthread_mutex_unlock(&lock);
}

void weft_region_uncache(struct weft_region *region)
{
	pthread_mutex_lock(&lock);
	uncache(region);
	pthread_mutex_unlock(&lock);
}

void weft_region_put(struct weft_region *region, bool owns)
{
	struct weft_region *scratch = release(region, owns);

	if (scratch)
		release(scratch, true);
}
