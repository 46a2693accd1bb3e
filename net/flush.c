/*
 * Flushing a receive into GPU memory. Its completion reaches host memory by another PCIe route than
 * its data, and can be there first. A read through the same port cannot pass the port's writes.
 *
 * The lanes for this lead from each port to itself, so they outlive the peer, which may close
 * before its last message has been flushed.
 */
#include <stdlib.h>

#include "net/conn.h"

#define ALL_RAILS ((1u << WEFT_MAX_RAILS) - 1)

struct flush {
	struct weft_req req;
	SLIST_ENTRY(flush) link;
	const struct weft_mr *mr;       /* NULL while free */
	uint32_t reads[WEFT_MAX_RAILS]; /* done when each lane has delivered so many */
};

struct weft_flusher {
	struct weft_lane *lanes[WEFT_MAX_RAILS]; /* NULL for a rail that carries nothing */
	uint32_t reads[WEFT_MAX_RAILS];
	int err;
	bool fenced;
	const void *last_data;
	unsigned last_rails;
	SLIST_HEAD(, flush) free;
	struct flush flushes[WEFT_MAX_SENDS]; /* no more than a lane's depth */
};

static int lane_failed(struct weft_conn *conn, const struct weft_lane *lane)
{
	if (!conn->flusher->err)
		conn->flusher->err =
			weft_refuse(EIO, "cannot flush GPU memory after receiving from %s: %s",
				    conn->peer, lane->why);
	return conn->flusher->err;
}

static int await_reads(struct flush *flush)
{
	struct weft_flusher *flusher = flush->req.conn->flusher;

	if (flusher->fenced)
		return -ECANCELED;
	for (int i = 0; i < WEFT_MAX_RAILS; i++) {
		struct weft_lane *lane = flusher->lanes[i];

		if (lane && lane->transport->poll(lane))
			return lane_failed(flush->req.conn, lane);
		if (lane && (int32_t)(atomic_load(&lane->delivered) - flush->reads[i]) < 0)
			return -EAGAIN;
	}
	flush->mr = NULL;
	SLIST_INSERT_HEAD(&flusher->free, flush, link);
	return 0;
}

static int test_flush(struct weft_req *req, int *sizes)
{
	struct weft_conn *conn = req->conn;
	int err;

	(void)sizes;
	weft_conn_lock(conn);
	err = await_reads(WEFT_OWNER(req, struct flush, req));
	weft_conn_unlock(conn);
	return err;
}

int weft_flusher_open(struct weft_conn *conn)
{
	const struct weft_lane_args args = {
		.flusher = true, .traffic_class = -1, .fd = -1, .thread = -1
	};
	const struct weft_device *device = conn->device;
	struct weft_flusher *flusher;
	int err = 0;

	if (device->home->config->gdr_flush_disable ||
	    !(device->takes_gpu_pointers || device->takes_dmabufs))
		return 0;
	flusher = conn->flusher = calloc(1, sizeof(*flusher));
	if (!flusher)
		return weft_fail(ENOMEM, "%s: cannot allocate a connection", device->name);
	for (size_t i = 0; i < WEFT_COUNT(flusher->flushes); i++) {
		flusher->flushes[i].req = (struct weft_req){ conn, test_flush };
		SLIST_INSERT_HEAD(&flusher->free, &flusher->flushes[i], link);
	}
	for (unsigned i = 1; i < conn->path_count && !err; i++) {
		struct weft_rail *rail = device->rails[conn->paths[i].rail];
		struct weft_lane **lane = &flusher->lanes[conn->paths[i].rail];

		if (conn->paths[i].lane && !*lane)
			err = rail->transport->open(rail, &args, lane);
	}
	return err;
}

void weft_flusher_note(struct weft_flusher *flusher, const void *data, unsigned rails)
{
	flusher->last_data = data;
	flusher->last_rails = rails;
}

/* NCCL flushes a receive as soon as it is done; a caller that waits longer flushes every rail. */
static int start_flush(struct weft_conn *conn, const void *first, const void *data,
		       const struct weft_mr *mr, struct weft_req **out)
{
	struct weft_flusher *flusher = conn->flusher;
	unsigned rails = first == flusher->last_data ? flusher->last_rails : ALL_RAILS;
	struct flush *flush = SLIST_FIRST(&flusher->free);

	if (flusher->fenced)
		return -ECANCELED;
	if (!flush)
		return weft_refuse(EINVAL, "a connection has at most %d flushes open",
				   WEFT_MAX_SENDS);
	for (int i = 0; i < WEFT_MAX_RAILS; i++) {
		struct weft_piece read = { .remote_addr = (uintptr_t)data,
					   .rkey = mr->region->pins[i].rkey };
		struct weft_lane *lane = rails >> i & 1 ? flusher->lanes[i] : NULL;

		if (lane && lane->transport->put(lane, &read))
			return lane_failed(conn, lane);
		flusher->reads[i] += lane != NULL;
		flush->reads[i] = flusher->reads[i];
	}
	SLIST_REMOVE_HEAD(&flusher->free, link);
	flush->mr = mr;
	*out = &flush->req;
	return 0;
}

int weft_conn_flush(struct weft_conn *conn, int count, void *const *data, const int *lens,
		    void *const *mrs, struct weft_req **out)
{
	struct weft_mr *mr;
	int last = conn->flusher ? count : 0, err;

	*out = NULL;
	do {
		if (--last < 0)
			return 0;
		mr = mrs[last];
	} while (!mr || (mr->region && !mr->region->gpu) || lens[last] <= 0);
	err = weft_mr_admit(conn, data[last], 1, mr);
	if (err)
		return err;
	weft_conn_lock(conn);
	err = start_flush(conn, data[0], data[last], mr, out);
	weft_conn_unlock(conn);
	return err;
}

bool weft_flusher_uses(const struct weft_flusher *flusher, const struct weft_mr *mr)
{
	for (size_t i = 0; i < WEFT_COUNT(flusher->flushes); i++)
		if (flusher->flushes[i].mr && (!mr || flusher->flushes[i].mr == mr))
			return true;
	return false;
}

void weft_flusher_fence(struct weft_flusher *flusher)
{
	for (int i = 0; i < WEFT_MAX_RAILS && !flusher->fenced; i++)
		if (flusher->lanes[i])
			flusher->lanes[i]->transport->fence(flusher->lanes[i]);
	flusher->fenced = true;
}

void weft_flusher_close(struct weft_flusher *flusher)
{
	weft_flusher_fence(flusher);
	for (int i = 0; i < WEFT_MAX_RAILS; i++)
		if (flusher->lanes[i])
			flusher->lanes[i]->transport->close(flusher->lanes[i]);
	free(flusher);
}
