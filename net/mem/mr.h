/*
 * Registrations, which belong to the process: any connection of the device may use one. The
 * functions are thread-safe. Call those that are not inline without a connection's lock.
 */
#ifndef WEFT_NET_MEM_MR_H
#define WEFT_NET_MEM_MR_H

#include <sys/queue.h>

#include "net/mem/region.h"

/*
 * One call of weft_mr_register(). Several may share a region, but each has its own handle, so that
 * deregistering can tell which open requests use it.
 */
struct weft_mr {
	struct weft_region *region; /* It is NULL once every connection has closed. */
	uint64_t conn_serial;       /* The connection on which it was made. */
	uintptr_t end;              /* The end of the range as the caller gave it. */
	_Atomic bool shared;        /* Another connection has used it. */
	bool owns;                  /* It is one of the region's owners. */
	LIST_ENTRY(weft_mr) link;
};

/* The conn_serial of a registration that its holder deregisters with no connection's help. */
#define WEFT_NO_CONN UINT64_MAX

int weft_mr_create(const struct weft_device *device, uint64_t conn_serial,
		   const struct weft_range *range, struct weft_mr **out);
/* No request may be open on it. */
void weft_mr_destroy(struct weft_mr *mr);

/* Count the open connections, so that memory which is left registered goes with the last. */
void weft_mrs_on_conn_open(void);
void weft_mrs_on_conn_close(uint64_t conn_serial);

/* Whether mr, which may be NULL, is GPU memory. */
static inline bool weft_mr_in_gpu(const struct weft_mr *mr)
{
	return mr && mr->region->gpu;
}

static inline bool weft_mr_covers(const struct weft_mr *mr, const void *data, size_t len)
{
	uintptr_t at = (uintptr_t)data;

	return at >= mr->region->start && at <= mr->region->end && len <= mr->region->end - at;
}

/* The usual case, which needs no other check: mr is this connection's, and covers the buffer. */
static inline bool weft_mr_fits(const struct weft_mr *mr, uint64_t conn_serial, const void *data,
				size_t len)
{
	return mr && mr->conn_serial == conn_serial && weft_mr_covers(mr, data, len);
}

#endif
