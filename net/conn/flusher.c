#include "net/conn/flusher.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "net/mem/loopback.h"

static struct weft_flusher *create(void)
{
	struct weft_flusher *flusher = malloc(sizeof(*flusher));

	if (flusher)
		memset(flusher, 0, offsetof(struct weft_flusher, flushes));
	return flusher;
}

int weft_flusher_add_lane(struct weft_lane *lane)
{
	struct weft_conn *conn = lane->conn;
	const struct weft_device *device = conn->device;
	int port = __builtin_ctz(lane->flush_bit);

	if (weft_conn_config(conn)->gdr_flush_disable ||
	    !(device->takes_gpu_pointers || device->takes_dmabufs))
		return 0;
	if (!conn->flusher)
		conn->flusher = create();
	if (!conn->flusher) {
		weft_text_copy(lane->why, sizeof(lane->why), "out of memory");
		return -ENOMEM;
	}
	if (conn->flusher->loopbacks[port])
		return 0;
	conn->flusher->rail_indices[port] = lane->rail_index;
	return weft_loopback_get(device->rails[lane->rail_index], &conn->flusher->loopbacks[port],
				 lane->why);
}

void weft_flusher_remove_lane(const struct weft_lane *lane)
{
	const struct weft_lane *other;

	WEFT_FOR_EACH_LANE(other, lane->conn, WEFT_ONE_SIDED_LANES)
		if (other->ep && other->flush_bit == lane->flush_bit)
			return;
	weft_flusher_drop_port(lane->conn->flusher, __builtin_ctz(lane->flush_bit));
}

/*
 * Open reads are waited for. Their memory may be deregistered next, and a read of it would then
 * break the loopback for every connection that shares it.
 */
void weft_flusher_drop_port(struct weft_flusher *flusher, int port)
{
	if (!flusher->loopbacks[port])
		return;
	for (size_t i = 0; i < flusher->used; i++) {
		struct weft_flush *flush = &flusher->flushes[i];

		if (flush->posted & WEFT_BIT(port))
			weft_loopback_await(flusher->loopbacks[port], flush->seqs[port]);
		flush->posted &= ~WEFT_BIT(port);
		flush->waiting &= ~WEFT_BIT(port);
	}
	weft_loopback_put(flusher->loopbacks[port]);
	flusher->loopbacks[port] = NULL;
}

bool weft_flusher_uses(const struct weft_flusher *flusher, const struct weft_mr *mr)
{
	for (size_t i = 0; i < flusher->used; i++)
		if (flusher->flushes[i].mr && (!mr || flusher->flushes[i].mr == mr))
			return true;
	return false;
}

void weft_flusher_fence(struct weft_flusher *flusher)
{
	for (int port = 0; port < WEFT_FLUSH_PORTS; port++)
		weft_flusher_drop_port(flusher, port);
	flusher->fenced = true;
}

void weft_flusher_destroy(struct weft_flusher *flusher)
{
	weft_flusher_fence(flusher);
	free(flusher);
}
