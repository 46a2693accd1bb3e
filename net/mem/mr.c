#include "net/mem/mr.h"

#include <stdlib.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* Guards both lists and open_conns. */
static LIST_HEAD(, weft_mr) mrs;                         /* Those that hold a region. */
static LIST_HEAD(, weft_mr) released; /* Those whose region went with the last connection. */
static unsigned open_conns;

int weft_mr_create(const struct weft_device *device, uint64_t conn_serial,
		   const struct weft_range *range, struct weft_mr **out)
{
	struct weft_mr *mr = calloc(1, sizeof(*mr));
	char why[WEFT_WHY_BYTES];
	int err;

	if (!mr)
		return weft_fail(ENOMEM, "cannot record a registration");
	err = weft_region_get(device, range, &mr->region, &mr->owns, why);
	if (err) {
		free(mr);
		return weft_refuse(-err, "%s", why);
	}
	mr->conn_serial = conn_serial;
	mr->end = (uintptr_t)range->data + range->len;
	pthread_mutex_lock(&lock);
	LIST_INSERT_HEAD(&mrs, mr, link);
	pthread_mutex_unlock(&lock);
	*out = mr;
	return 0;
}

void weft_mr_destroy(struct weft_mr *mr)
{
	pthread_mutex_lock(&lock);
	LIST_REMOVE(mr, link);
	pthread_mutex_unlock(&lock);
	if (mr->region)
		weft_region_put(mr->region, mr->owns);
	free(mr);
}

/*
 * The caller holds the lock, which is dropped while the adapter deregisters the pages. The handle
 * stays valid, since its holder may still deregister it.
 */
static void release_region(struct weft_mr *mr)
{
	struct weft_region *region = mr->region;
	bool owns = mr->owns;

	LIST_REMOVE(mr, link);
	LIST_INSERT_HEAD(&released, mr, link);
	mr->region = NULL;
	pthread_mutex_unlock(&lock);
	weft_region_put(region, owns);
	pthread_mutex_lock(&lock);
}

void weft_mrs_on_conn_open(void)
{
	pthread_mutex_lock(&lock);
	open_conns++;
	pthread_mutex_unlock(&lock);
}

/*
 * Memory that the connection left registered may still be in use on another connection. Or it may
 * be freed next, and its addresses reused. So its region leaves the cache at once, but stays
 * registered while any connection is open.
 */
void weft_mrs_on_conn_close(uint64_t conn_serial)
{
	struct weft_mr *mr;

	pthread_mutex_lock(&lock);
	open_conns--;
	LIST_FOREACH(mr, &mrs, link)
		if (mr->conn_serial == conn_serial && mr->owns)
			weft_region_uncache(mr->region);
	while (!open_conns && !LIST_EMPTY(&mrs))
		release_region(LIST_FIRST(&mrs));
	pthread_mutex_unlock(&lock);
}
