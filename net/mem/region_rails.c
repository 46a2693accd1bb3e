/*
 * Registering a region's pages on rails. Without a peer-memory client, an adapter reaches GPU
 * memory only as a dma-buf. A backup rail gets the pages only when a failover needs it, so a copy
 * of the dma-buf is kept for that while descriptors are plentiful. Otherwise the memory is exported
 * again at the failover.
 */
#include <unistd.h>

#include "gdr/gdr.h"
#include "net/mem/region.h"

static int reg_on_rail(struct weft_region *region, unsigned rail, const struct weft_range *pages,
		       char why[WEFT_WHY_BYTES])
{
	struct weft_rail *target = region->device->rails[rail];

	return target->transport->rail_ops->reg_mr(target, pages, &region->rail_mrs[rail], why);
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

int weft_region_reg_own_rails(struct weft_region *region, const struct weft_range *pages,
			      char why[WEFT_WHY_BYTES])
{
	const struct weft_device *device = region->device;
	bool peer_memory = device->rails[0]->peer_memory;
	struct weft_range registered = *pages;
	int err = 0;

	if (!pages->len || !device->rails[0]->transport->one_sided)
		return 0;
	if (pages->gpu && pages->dmabuf_fd < 0 && !peer_memory)
		err = weft_range_export(NULL, &registered, why);
	for (int i = 0; i < device->rail_count && !err; i++)
		err = reg_on_rail(region, (unsigned)i, &registered, why);
	region->pages = registered;
	region->pages.dmabuf_fd = -1;
	if (registered.dmabuf_fd < 0)
		return err;
	if (!weft_descriptors_reclaim(registered.dmabuf_fd) && !err &&
	    device->usable_rails > device->rail_count)
		weft_optional_fd_keep(&region->dmabuf, registered.dmabuf_fd);
	if (pages->dmabuf_fd < 0)
		close(registered.dmabuf_fd);
	return err;
}

/* Exporting comes last, since a call of the GPU's runtime may have to wait for the program. */
static int reg_on_backup_rail(struct weft_region *region, unsigned rail, char why[WEFT_WHY_BYTES])
{
	struct weft_range pages = region->pages;
	int err = 0;

	pages.dmabuf_fd = weft_optional_fd_copy(&region->dmabuf);
	if (pages.dmabuf_fd < 0 && (!pages.gpu || region->device->rails[rail]->peer_memory))
		return reg_on_rail(region, rail, &pages, why);
	if (pages.dmabuf_fd < 0)
		err = weft_range_export(region->stager, &pages, why);
	if (err)
		return err;
	err = reg_on_rail(region, rail, &pages, why);
	close(pages.dmabuf_fd);
	return err;
}

int weft_region_reg_rail(struct weft_region *region, unsigned rail, char why[WEFT_WHY_BYTES])
{
	int err = 0;

	pthread_mutex_lock(&region->backup_lock);
	if (region->pages.len && !region->rail_mrs[rail].object)
		err = reg_on_backup_rail(region, rail, why);
	pthread_mutex_unlock(&region->backup_lock);
	return err;
}

void weft_region_narrow(struct weft_region *region, uintptr_t start, uintptr_t end)
{
	struct weft_range *pages = &region->pages;

	pthread_mutex_lock(&region->backup_lock);
	if (pages->len) {
		pages->data = (char *)pages->data + (start - region->start);
		pages->dmabuf_offset += start - region->start;
		pages->len = end - start;
	}
	pthread_mutex_unlock(&region->backup_lock);
}

void weft_region_dereg_rails(struct weft_region *region)
{
	pthread_mutex_lock(&region->backup_lock);
	region->pages.len = 0;
	for (int i = 0; i < region->device->usable_rails; i++) {
		if (region->rail_mrs[i].object)
			region->device->rails[i]->transport->rail_ops->dereg_mr(
				&region->rail_mrs[i]);
		region->rail_mrs[i].object = NULL;
	}
	weft_optional_fd_close(&region->dmabuf);
	pthread_mutex_unlock(&region->backup_lock);
}
