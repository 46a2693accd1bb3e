/*
 * Pinning a region's pages on rails. Without a peer-memory client, an adapter reaches GPU memory
 * only as a dma-buf. A spare rail is pinned only when a failover needs it, so a copy of the dma-buf
 * is kept for that if there is room. Otherwise the memory is exported again then.
 */
#include <unistd.h>

#include "gdr/gdr.h"
#include "net/mr.h"

static int pin_on(struct weft_region *region, unsigned rail, const struct weft_range *pages,
		  char why[WEFT_WHY_BYTES])
{
	struct weft_rail *on = region->device->rails[rail];

	return on->transport->rail_ops->reg_mr(on, pages, &region->pins[rail], why);
}

int weft_range_export(struct weft_stager *stager, struct weft_range *pages,
		      char why[WEFT_WHY_BYTES])
{
	struct weft_dmabuf exported;
	int err = weft_gdr_export_from(stager, pages->data, pages->len, &exported, why,
				       WEFT_WHY_BYTES);

	if (err)
		return err;
	pages->dmabuf_fd = exported.fd;
	pages->dmabuf_offset = exported.offset;
	return 0;
}

int weft_region_pin_own(struct weft_region *region, const struct weft_range *pages,
			char why[WEFT_WHY_BYTES])
{
	const struct weft_device *device = region->device;
	bool peer_memory = device->rails[0]->peer_memory;
	struct weft_range pinned = *pages;
	int err = 0;

	if (!pages->len || !device->rails[0]->transport->one_sided)
		return 0;
	if (pages->gpu && pages->dmabuf_fd < 0 && !peer_memory)
		err = weft_range_export(NULL, &pinned, why);
	for (int i = 0; i < device->rail_count && !err; i++)
		err = pin_on(region, (unsigned)i, &pinned, why);
	region->pages = pinned;
	region->pages.dmabuf_fd = -1;
	if (pinned.dmabuf_fd < 0)
		return err;
	if (!weft_descriptors_make_room(pinned.dmabuf_fd) && !err &&
	    device->usable_rails > device->rail_count)
		weft_optional_fd_keep(&region->dmabuf, pinned.dmabuf_fd);
	if (pages->dmabuf_fd < 0)
		close(pinned.dmabuf_fd);
	return err;
}

/* Exporting comes last, since a call of the GPU's runtime may have to wait for the program. */
static int pin_on_spare(struct weft_region *region, unsigned rail, char why[WEFT_WHY_BYTES])
{
	struct weft_range pages = region->pages;
	int err = 0;

	pages.dmabuf_fd = weft_optional_fd_copy(&region->dmabuf);
	if (pages.dmabuf_fd < 0 && (!pages.gpu || region->device->rails[rail]->peer_memory))
		return pin_on(region, rail, &pages, why);
	if (pages.dmabuf_fd < 0)
		err = weft_range_export(region->stager, &pages, why);
	if (err)
		return err;
	err = pin_on(region, rail, &pages, why);
	close(pages.dmabuf_fd);
	return err;
}

int weft_region_pin(struct weft_region *region, unsigned rail, char why[WEFT_WHY_BYTES])
{
	int err = 0;

	pthread_mutex_lock(&region->pin_lock);
	if (region->pages.len && !region->pins[rail].object)
		err = pin_on_spare(region, rail, why);
	pthread_mutex_unlock(&region->pin_lock);
	return err;
}

void weft_region_narrow(struct weft_region *region, uintptr_t start, uintptr_t end)
{
	struct weft_range *pages = &region->pages;

	pthread_mutex_lock(&region->pin_lock);
	if (pages->len) {
		pages->data = (char *)pages->data + (start - region->start);
		pages->dmabuf_offset += start - region->start;
		pages->len = end - start;
	}
	pthread_mutex_unlock(&region->pin_lock);
}

void weft_region_unpin(struct weft_region *region)
{
	for (int i = 0; i < region->device->usable_rails; i++)
		if (region->pins[i].object)
			region->device->rails[i]->transport->rail_ops->dereg_mr(&region->pins[i]);
	weft_optional_fd_close(&region->dmabuf);
}
