/*
 * Flushing a receive into GPU memory. Its completion reaches host memory by another PCIe route than
 * its data, and can be there first. A read through the same port cannot pass the port's writes.
 *
 * On AMD GPUs it can, if those writes use relaxed ordering. There the flush is that of RCCL's own
 * transport: a write to a scratch page that is registered without relaxed ordering, and a read of
 * it.
 *
 * The lanes for this lead from each port to itself, so they outlive the peer, which may close
 * before its last message has been flushed. They do not outlive the port. Once the lanes that
 * wrote are fenced there is nothing left to flush: destroying a queue pair is a round trip to the
 * adapter, which takes far longer than a write that has already left it.
 */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "net/conn.h"
#include "net/loopback.h"

#define PORTS (WEFT_MAX_RAILS + 1) /* by rail bit */

struct flush {
	struct weft_req req;
	SLIST_ENTRY(flush) link;
	const struct weft_mr *mr; /* NULL while free */
	const void *data;
	/* Rail bits: the ports whose loopback had no room for it yet, and those on which it is
	 * open. */
	unsigned waiting, posted;
	uint32_t tickets[PORTS];
};

struct weft_flusher {
	struct weft_loopback *loopbacks[PORTS]; /* NULL for a rail that carries nothing */
	uint8_t rails[PORTS];
	bool fenced;
	const void *last_data;
	unsigned last_rails;
	SLIST_HEAD(, flush) free;
	size_t made; /* the later ones have never been touched; most connections need a few */
	struct flush flushes[WEFT_MAX_SENDS];
};

/* A read of memory that is deregistered next would break the loopback for all who share it. */
static void drop_port(struct weft_flusher *flusher, int port)
{
	if (!flusher->loopbacks[port])
		return;
	for (size_t i = 0; i < flusher->made; i++) {
		struct flush *flush = &flusher->flushes[i];

		if (flush->posted >> port & 1)
			weft_loopback_await(flusher->loopbacks[port], flush->tickets[port]);
		flush->posted &= ~(1u << port);
		flush->waiting &= ~(1u << port);
	}
	weft_loopback_put(flusher->loopbacks[port]);
	flusher->loopbacks[port] = NULL;
}

/* A port that cannot be flushed is no use for data either. */
static void port_failed(struct weft_conn *conn, int port, const char *cause)
{
	char why[WEFT_WHY_BYTES];
	struct weft_path *path;

	weft_text_copy(why, sizeof(why), cause);
	WEFT_EACH_PATH(path, conn, WEFT_ONE_SIDED_LANES)
		if (path->rail_bit == 1u << port &&
		    (weft_path_up(path) || path->state == WEFT_MAKING))
			weft_path_fail(path, "GPU memory cannot be flushed: %s", why);
	drop_port(conn->flusher, port);
}

static void post(struct flush *flush, int port)
{
	static const uint32_t word;
	struct weft_conn *conn = flush->req.conn;
	struct weft_loopback *loopback = conn->flusher->loopbacks[port];
	struct weft_region *region = flush->mr->region;
	struct weft_frag piece = { .remote_addr = (uintptr_t)flush->data };
	unsigned rail = conn->flusher->rails[port];
	char why[WEFT_WHY_BYTES];
	int err;

	if (region->scratch) {
		region = region->scratch;
		piece = (struct weft_frag){ &word, sizeof(word), .remote_addr = region->start };
	}
	if (port == WEFT_MAX_RAILS && weft_region_pin(region, rail, why)) {
		port_failed(conn, port, why);
		return;
	}
	piece.rkey = region->pins[rail].rkey;
	err = weft_loopback_post(loopback, &piece, &flush->tickets[port]);
	if (!err) {
		flush->waiting &= ~(1u << port);
		flush->posted |= 1u << port;
	} else if (err != -EAGAIN) {
		port_failed(conn, port, weft_loopback_why(loopback));
	}
}

static void post_waiting(struct flush *flush)
{
	for (int port = 0; flush->waiting >> port; port++)
		if (flush->waiting >> port & 1)
			post(flush, port);
}

static int await_reads(struct flush *flush)
{
	struct weft_conn *conn = flush->req.conn;
	struct weft_flusher *flusher = conn->flusher;

	if (flusher->fenced)
		return -ECANCELED;
	post_waiting(flush);
	for (int port = 0; flush->posted >> port; port++) {
		struct weft_loopback *loopback = flusher->loopbacks[port];
		int err;

		if (!(flush->posted >> port & 1))
			continue;
		err = weft_loopback_test(loopback, flush->tickets[port]);
		if (!err)
			flush->posted &= ~(1u << port);
		else if (err != -EAGAIN)
			port_failed(conn, port, weft_loopback_why(loopback));
	}
	if (flush->waiting | flush->posted)
		return -EAGAIN;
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
	err = await_reads(WEFT_CONTAINER_OF(req, struct flush, req));
	weft_conn_unlock(conn);
	return err;
}

static struct weft_flusher *create(void)
{
	struct weft_flusher *flusher = malloc(sizeof(*flusher));

	return flusher ? memset(flusher, 0, offsetof(struct weft_flusher, flushes)) : NULL;
}

static struct flush *take_flush(struct weft_conn *conn)
{
	struct weft_flusher *flusher = conn->flusher;
	struct flush *flush = SLIST_FIRST(&flusher->free);

	if (flush) {
		SLIST_REMOVE_HEAD(&flusher->free, link);
	} else if (flusher->made < WEFT_ARRAY_SIZE(flusher->flushes)) {
		flush = &flusher->flushes[flusher->made++];
		*flush = (struct flush){ .req = { conn, .test = test_flush } };
	}
	return flush;
}

int weft_flusher_add(struct weft_path *path)
{
	struct weft_conn *conn = path->conn;
	struct weft_rail *rail = conn->device->rails[path->rail];
	int port = __builtin_ctz(path->rail_bit);

	if (weft_conn_config(conn)->gdr_flush_disable ||
	    !(conn->device->takes_gpu_pointers || conn->device->takes_dmabufs))
		return 0;
	if (!conn->flusher && !(conn->flusher = create())) {
		weft_text_copy(path->why, sizeof(path->why), "out of memory");
		return -ENOMEM;
	}
	if (conn->flusher->loopbacks[port])
		return 0;
	conn->flusher->rails[port] = path->rail;
	return weft_loopback_get(rail, &conn->flusher->loopbacks[port], path->why);
}

void weft_flusher_remove(const struct weft_path *path)
{
	const struct weft_path *other;

	WEFT_EACH_PATH(other, path->conn, WEFT_ONE_SIDED_LANES)
		if (other->lane && other->rail_bit == path->rail_bit)
			return;
	drop_port(path->conn->flusher, __builtin_ctz(path->rail_bit));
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
	unsigned rails = first == flusher->last_data ? flusher->last_rails : ~0u;
	struct flush *flush;

	if (flusher->fenced)
		return -ECANCELED;
	flush = take_flush(conn);
	if (!flush)
		return weft_refuse(EINVAL, "a connection has at most %d flushes open",
				   WEFT_MAX_SENDS);
	flush->mr = mr;
	flush->data = data;
	for (int port = 0; port < PORTS; port++)
		flush->waiting |= flusher->loopbacks[port] ? rails & 1u << port : 0;
	post_waiting(flush);
	*out = &flush->req;
	return 0;
}

int weft_conn_flush(struct weft_conn *conn, int count, void *const *data, const int *lens,
		    void *const *mrs, struct weft_req **out)
{
	struct weft_mr *mr;
	int last = conn->rdma ? count : 0, err;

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
	err = conn->flusher ? start_flush(conn, data[0], data[last], mr, out) : 0;
	weft_conn_unlock(conn);
	return err;
}

bool weft_flusher_uses(const struct weft_flusher *flusher, const struct weft_mr *mr)
{
	for (size_t i = 0; i < flusher->made; i++)
		if (flusher->flushes[i].mr && (!mr || flusher->flushes[i].mr == mr))
			return true;
	return false;
}

void weft_flusher_fence(struct weft_flusher *flusher)
{
	for (int i = 0; i < PORTS; i++)
		drop_port(flusher, i);
	flusher->fenced = true;
}

void weft_flusher_close(struct weft_flusher *flusher)
{
	weft_flusher_fence(flusher);
	free(flusher);
}
