/* Registering and deregistering a group's regions. */
#include <stdlib.h>

#include "net/mem/gpu_copy.h"
#include "net/mem/mr.h"
#include "net/rma/progress.h"
#include "net/rma/server.h"

static void free_region(struct weft_rma_region *region)
{
	if (region->mr)
		weft_mr_destroy(region->mr);
	free(region->sums);
	free(region);
}

/* Its keys are its own, so that deregistering stops the adapters whatever else is registered. */
static int pin(struct weft_rma_region *region, struct weft_range range, bool signals_only)
{
	int err;

	range.own_keys = true;
	err = weft_mr_create(region->group->device, WEFT_NO_CONN, &range, &region->mr);
	if (err || !range.gpu || !range.len)
		return err;
	if (!region->mr->region->stager)
		return weft_refuse(
			EOPNOTSUPP,
			"no loaded GPU runtime knows the %zu bytes at %p, so they cannot "
			"be a region of GPU memory",
			range.len, range.data);
	if (signals_only)
		region->sums = calloc(WEFT_DIV_UP(range.len, sizeof(uint64_t)), sizeof(uint64_t));
	if (signals_only && !region->sums)
		return weft_fail(ENOMEM, "cannot allocate the counts of a region of signals");
	return 0;
}

int weft_rma_register(struct weft_rma_group *group, const struct weft_range *range,
		      bool signals_only, struct weft_rma_region **out)
{
	struct weft_rma_region *region = malloc(sizeof(*region));
	int err;

	if (!region)
		return weft_fail(ENOMEM, "cannot record a region");
	*region =
		(struct weft_rma_region){ .group = group, .data = range->data, .len = range->len };
	err = pin(region, *range, signals_only);
	if (err) {
		free_region(region);
		return err;
	}
	weft_lock_acquire(&group->lock);
	region->id = ++group->last_region;
	LIST_INSERT_HEAD(&group->regions, region, link);
	for (struct weft_server *server = atomic_load(&group->servers); server;
	     server = server->next)
		weft_server_add_region(server, region);
	weft_lock_release(&group->lock);
	*out = region;
	return 0;
}

void weft_rma_deregister(struct weft_rma_region *region)
{
	struct weft_rma_group *group = region->group;

	weft_lock_acquire(&group->lock);
	region->leaving = true;
	weft_rma_finish_users(group, region);
	LIST_REMOVE(region, link);
	for (struct weft_server *server = atomic_load(&group->servers); server;
	     server = server->next)
		weft_server_remove_region(server, region);
	weft_rma_thread_wake(group);
	weft_lock_release(&group->lock);
	weft_gpu_copies_await_abandoned();
	weft_region_dereg_rails(region->mr->region);
	free_region(region);
}
