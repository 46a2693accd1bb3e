#include "net/mem/adapter_copy.h"

#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "net/mem/loopback.h"
#include "net/mem/spare.h"

#define BUFFER_BYTES (256 * WEFT_KIB)
/* A port that has failed a copy is left alone for so long, unless its link comes up anew. */
#define PAUSE_STALL_TIMES 4

/* Once a port has been used for a copy, it keeps these for as long as the process lasts. */
struct port {
	struct weft_rail *rail;
	char *buffer;
	struct weft_rail_mr mr;
	struct weft_loopback *loopback; /* It is not the flushes', which a failed copy would end. */
	uint32_t outages;
	uint64_t paused_until;
	SLIST_ENTRY(port) link;
};

static SLIST_HEAD(, port) ports;

static bool is_live(const struct weft_rail *rail)
{
	return rail->transport->bit == WEFT_IB && !rail->down;
}

bool weft_adapter_is_live(const struct weft_device *device)
{
	for (int i = 0; i < device->usable_rails; i++)
		if (is_live(device->rails[i]))
			return true;
	return false;
}

static void close_loopback(struct port *port, uint64_t paused_until)
{
	if (port->loopback)
		weft_loopback_put(port->loopback);
	port->loopback = NULL;
	port->paused_until = paused_until;
}

/* Returns NULL if the port is paused. */
static struct port *port_of(struct weft_rail *rail)
{
	struct port *port;

	SLIST_FOREACH(port, &ports, link)
		if (port->rail == rail)
			break;
	if (!port) {
		port = calloc(1, sizeof(*port));
		if (!port)
			return NULL;
		port->rail = rail;
		SLIST_INSERT_HEAD(&ports, port, link);
	}
	if (port->outages != rail->outages)
		close_loopback(port, 0);
	port->outages = rail->outages;
	return weft_now() >= port->paused_until ? port : NULL;
}

static int open_port(struct port *port, char why[WEFT_WHY_BYTES])
{
	struct weft_rail *rail = port->rail;
	int err = 0;

	if (!port->buffer)
		port->buffer = aligned_alloc((size_t)getpagesize(), BUFFER_BYTES);
	if (!port->buffer)
		return -ENOMEM;
	if (!port->mr.object)
		err = rail->transport->rail_ops->reg_mr(
			rail, &(struct weft_range){ port->buffer, BUFFER_BYTES, .dmabuf_fd = -1 },
			&port->mr, why);
	return err || port->loopback ? err : weft_loopback_open(rail, &port->loopback, why);
}

static int copy_through(struct port *port, const struct weft_region *region, unsigned rail,
			char *gpu, char *host, size_t len, bool to_gpu, char why[WEFT_WHY_BYTES])
{
	struct weft_frag frag = { .data = port->buffer,
				  .lkey = port->mr.lkey,
				  .rkey = region->rail_mrs[rail].rkey,
				  .loopback_op =
					  to_gpu ? WEFT_LOOPBACK_WRITE : WEFT_LOOPBACK_READ };
	int err = 0;

	for (size_t at = 0; at < len && !err; at += frag.len) {
		frag.len = (uint32_t)WEFT_MIN(len - at, BUFFER_BYTES);
		frag.remote_addr = (uintptr_t)(gpu + at);
		if (to_gpu)
			memcpy(port->buffer, host + at, frag.len);
		err = weft_loopback_run(port->loopback, &frag, why);
		if (!to_gpu)
			memcpy(host + at, port->buffer, frag.len);
	}
	if (err || !to_gpu || !region->scratch)
		return err;
	frag = weft_region_flush_frag(region, rail, gpu);
	return weft_loopback_run(port->loopback, &frag, why);
}

/* A spare port takes time to register the memory, so it may serve only the later copies. */
bool weft_adapter_copy(struct weft_region *region, char *gpu, char *host, size_t len, bool to_gpu)
{
	const struct weft_device *device = region->device;

	for (unsigned i = 0; i < (unsigned)device->usable_rails; i++) {
		struct weft_rail *rail = device->rails[i];
		struct port *port = is_live(rail) ? port_of(rail) : NULL;
		uint64_t pause = (uint64_t)rail->config->stall_ms * PAUSE_STALL_TIMES * WEFT_MSEC;
		char why[WEFT_WHY_BYTES] = "out of memory";
		int err;

		if (!port)
			continue;
		err = weft_region_use_rail(region, i, why);
		if (err == -EAGAIN)
			return false;
		if (!err && !open_port(port, why) &&
		    !copy_through(port, region, i, gpu, host, len, to_gpu, why))
			return true;
		weft_info(WEFT_LOG_NET, "%s cannot copy GPU memory for TCP: %s", rail->name, why);
		close_loopback(port, weft_now() + pause);
	}
	return false;
}
