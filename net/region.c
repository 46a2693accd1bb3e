/*
 * The registration cache. Only equal page ranges share an entry. If a part could hold an entry
 * for the whole, the rest might be unmapped and its addresses reused while the entry still pointed
 * at the old pages.
 */
#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <unistd.h>

#include "net/mr.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *regions;

static int compare_regions(const void *left, const void *right)
{
	const struct weft_region *a = left, *b = right;

	if (a->start != b->start)
		return a->start < b->start ? -1 : 1;
	if (a->end != b->end)
		return a->end < b->end ? -1 : 1;
	return (a->device > b->device) - (a->device < b->device);
}

static void free_region(struct weft_region *region)
{
	for (int i = 0; i < region->device->rail_count; i++)
		if (region->pins[i].object)
			region->device->rails[i]->transport->unpin(&region->pins[i]);
	free(region);
}

static int make_region(const struct weft_region *key, char *base, struct weft_region **out)
{
	struct weft_region *region = malloc(sizeof(*region));
	size_t len = key->end - key->start;
	int err = 0;

	if (!region)
		return weft_fail(ENOMEM, "cannot record a registration");
	*region = *key;
	for (int i = 0; i < key->device->rail_count && len && !err; i++) {
		struct weft_rail *rail = key->device->rails[i];

		if (rail->transport->places)
			err = rail->transport->pin(rail, base, len, &region->pins[i]);
	}
	if (!err && !tsearch(region, &regions, compare_regions))
		err = weft_fail(ENOMEM, "cannot record a registration");
	if (err) {
		free_region(region);
		return err;
	}
	weft_trace(WEFT_LOG_REG, "%s: registered %zu bytes at %p", key->device->name, len,
		   (void *)base);
	*out = region;
	return 0;
}

int weft_region_get(const struct weft_device *device, void *data, size_t len,
		    struct weft_region **out)
{
	const uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE), at = (uintptr_t)data;
	struct weft_region key = { .device = device, .start = at - at % page }, **found;
	int err = 0;

	if (at > UINTPTR_MAX - page || len > UINTPTR_MAX - page - at)
		return weft_refuse(EINVAL, "cannot register %zu bytes at %p: the range wraps", len,
				   data);
	key.end = len ? WEFT_ROUND_UP(at + len, page) : key.start;
	pthread_mutex_lock(&lock);
	found = tfind(&key, &regions, compare_regions);
	if (found)
		*out = *found;
	else
		err = make_region(&key, data ? (char *)data - at % page : NULL, out);
	if (!err)
		(*out)->refs++;
	pthread_mutex_unlock(&lock);
	return err;
}

void weft_region_put(struct weft_region *region)
{
	pthread_mutex_lock(&lock);
	if (!--region->refs) {
		weft_trace(WEFT_LOG_REG, "%s: released %zu bytes at %#zx", region->device->name,
			   (size_t)(region->end - region->start), (size_t)region->start);
		tdelete(region, &regions, compare_regions);
		free_region(region);
	}
	pthread_mutex_unlock(&lock);
}
