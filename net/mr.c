/* Registrations, which belong to the process: any connection of the device may use one. */
#include <stdlib.h>

#include "gdr/gdr.h"
#include "net/conn.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, weft_mr) mrs, unpinned; /* those that have a region, and those that lost it */
static unsigned open_conns;

static int refuse_gpu(const struct weft_conn *conn)
{
	return weft_refuse(
		EOPNOTSUPP,
		"the connection with %s runs over TCP, and no loaded GPU runtime can copy this "
		"memory for it: set NCCL_NET_GDR_LEVEL=LOC on the hosts that have RDMA",
		conn->peer);
}

int weft_mr_register(struct weft_conn *conn, const struct weft_range *range, struct weft_mr **out)
{
	char why[WEFT_WHY_BYTES];
	struct weft_mr *mr;
	int err;

	if (!conn->rdma && range->gpu && !weft_gdr_stager(range->data))
		return refuse_gpu(conn);
	mr = calloc(1, sizeof(*mr));
	if (!mr)
		return weft_fail(ENOMEM, "cannot record a registration");
	err = weft_region_get(conn->device, range, &mr->region, &mr->owns, why);
	if (err) {
		free(mr);
		return weft_refuse(-err, "%s", why);
	}
	mr->maker = conn->serial;
	mr->end = (uintptr_t)range->data + range->len;
	pthread_mutex_lock(&lock);
	LIST_INSERT_HEAD(&mrs, mr, link);
	pthread_mutex_unlock(&lock);
	*out = mr;
	return 0;
}

void weft_mr_set_polled(struct weft_mr *mr)
{
	mr->polled = true;
}

void weft_mr_deregister(struct weft_mr *mr)
{
	/* Unpinning would not stop the adapter: the cache may keep the key alive for others. */
	weft_conns_abort_users(mr);
	pthread_mutex_lock(&lock);
	LIST_REMOVE(mr, link);
	pthread_mutex_unlock(&lock);
	if (mr->region)
		weft_region_put(mr->region, mr->owns);
	free(mr);
}

/* Needs the lock, and gives it up while the pages are unpinned. The handle stays its holder's. */
static void unpin(struct weft_mr *mr)
{
	struct weft_region *region = mr->region;
	bool owns = mr->owns;

	LIST_REMOVE(mr, link);
	LIST_INSERT_HEAD(&unpinned, mr, link);
	mr->region = NULL;
	pthread_mutex_unlock(&lock);
	weft_region_put(region, owns);
	pthread_mutex_lock(&lock);
}

void weft_mrs_join(void)
{
	pthread_mutex_lock(&lock);
	open_conns++;
	pthread_mutex_unlock(&lock);
}

/*
 * What was left registered may still be in use on another connection, or its memory may be freed
 * next and the addresses reused. So it leaves the cache, and stays pinned while any is open.
 */
void weft_mrs_leave(uint64_t serial)
{
	struct weft_mr *mr;

	pthread_mutex_lock(&lock);
	open_conns--;
	LIST_FOREACH(mr, &mrs, link)
		if (mr->maker == serial && mr->owns)
			weft_region_uncache(mr->region);
	while (!open_conns && !LIST_EMPTY(&mrs))
		unpin(LIST_FIRST(&mrs));
	pthread_mutex_unlock(&lock);
}

int weft_mr_admit(struct weft_conn *conn, const void *data, size_t len, struct weft_mr *mr)
{
	if (len > WEFT_MAX_MESSAGE)
		return weft_refuse(EINVAL, "a message of %zu bytes is over the limit of %zu", len,
				   WEFT_MAX_MESSAGE);
	if (mr && !mr->region)
		return weft_refuse(
			EINVAL,
			"the registration of %p ended with the last connection; register it again",
			data);
	if (conn->rdma && len &&
	    (!mr || mr->region->device != conn->device || !weft_mr_covers(mr, data, len)))
		return weft_refuse(
			EINVAL,
			"the %zu bytes at %p were passed without a registration on %s that "
			"covers them",
			len, data, conn->device->name);
	if (mr && !conn->rdma && mr->region->gpu && !mr->region->stager)
		return refuse_gpu(conn);
	if (mr && mr->maker != conn->serial)
		atomic_store(&mr->lent, true);
	return 0;
}
