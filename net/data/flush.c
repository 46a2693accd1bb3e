/*
 * Flushing a receive into GPU memory. The completion reaches host memory by another PCIe route than
 * the data takes to the GPU, and can be there first. A read through the same port cannot pass the
 * port's writes, so the data has arrived once such a read is done.
 *
 * On AMD GPUs a read can pass writes that use relaxed ordering. There the flush works as in RCCL's
 * own transport: it writes to a scratch page that is registered without relaxed ordering, and then
 * reads that page.
 *
 * The reads go over loopback lanes, from each port to itself. They therefore work after the peer
 * has closed, which it may do before its last message is flushed. They do not work once the port is
 * dead. But when the lanes that wrote have been fenced, there is nothing left to flush: stopping
 * a queue pair is a round trip to the adapter, which takes far longer than a write that has left
 * it.
 */
#include "net/data/flush.h"

#include "base/text.h"
#include "net/conn/flusher.h"
#include "net/data/buffer.h"
#include "net/mem/loopback.h"
#include "net/mem/spare.h"

#define BACKUP_PORT WEFT_MAX_RAILS

/* A port that cannot be flushed is no use for data either, so its lanes are failed. */
static void fail_port(struct weft_conn *conn, int port, const char *cause)
{
	char why[WEFT_WHY_BYTES];
	struct weft_lane *lane;

	/* The cause may belong to the loopback, which failing the last lane frees. */
	weft_text_copy(why, sizeof(why), cause);
	WEFT_FOR_EACH_LANE(lane, conn, WEFT_ONE_SIDED_LANES)
		if (lane->flush_bit == WEFT_BIT(port) && weft_lane_is_live(lane))
			weft_lane_fail(lane, "GPU memory cannot be flushed: %s", why);
	weft_flusher_drop_port(conn->flusher, port);
}

static void on_loopback_lost(struct weft_conn *conn, int port)
{
	struct weft_loopback *loopback = conn->flusher->loopbacks[port];

	if (weft_loopback_had_memory_fault(loopback))
		weft_conn_on_memory_fault(conn, weft_loopback_why(loopback));
	fail_port(conn, port, weft_loopback_why(loopback));
}

static void post_read(struct weft_flush *flush, int port)
{
	struct weft_conn *conn = flush->req.conn;
	unsigned rail = conn->flusher->rail_indices[port];
	char why[WEFT_WHY_BYTES];
	struct weft_frag frag;
	int err = port == BACKUP_PORT ? weft_region_use_rail(flush->mr->region, rail, why) : 0;

	if (err) {
		if (err != -EAGAIN)
			fail_port(conn, port, why);
		return;
	}
	frag = weft_region_flush_frag(flush->mr->region, rail, flush->data);
	err = weft_loopback_post(conn->flusher->loopbacks[port], &frag, &flush->seqs[port]);
	if (!err) {
		flush->waiting &= ~WEFT_BIT(port);
		flush->posted |= WEFT_BIT(port);
	} else if (err != -EAGAIN) {
		on_loopback_lost(conn, port);
	}
}

static void post_waiting_reads(struct weft_flush *flush)
{
	for (int port = 0; flush->waiting >> port; port++)
		if (flush->waiting & WEFT_BIT(port))
			post_read(flush, port);
}

int weft_flush_test(struct weft_req *req)
{
	struct weft_flush *flush = WEFT_CONTAINER_OF(req, struct weft_flush, req);
	struct weft_conn *conn = req->conn;
	struct weft_flusher *flusher = conn->flusher;

	if (flusher->fenced)
		return -ECANCELED;
	post_waiting_reads(flush);
	for (int port = 0; flush->posted >> port; port++) {
		struct weft_loopback *loopback = flusher->loopbacks[port];
		int err;

		if (!(flush->posted & WEFT_BIT(port)))
			continue;
		err = weft_loopback_test(loopback, flush->seqs[port]);
		if (!err)
			flush->posted &= ~WEFT_BIT(port);
		else if (err != -EAGAIN)
			on_loopback_lost(conn, port);
	}
	if (flush->waiting || flush->posted)
		return -EAGAIN;
	flush->mr = NULL;
	SLIST_INSERT_HEAD(&flusher->free, flush, link);
	return 0;
}

void weft_flush_cancel(struct weft_req *req)
{
	struct weft_flush *flush = WEFT_CONTAINER_OF(req, struct weft_flush, req);

	for (int port = 0; flush->posted >> port; port++)
		if (flush->posted & WEFT_BIT(port))
			weft_loopback_await(req->conn->flusher->loopbacks[port], flush->seqs[port]);
	flush->waiting = 0;
	weft_flush_test(req);
}

static int test_flush(struct weft_req *req, int *sizes)
{
	struct weft_conn *conn = req->conn;
	int err;

	(void)sizes;
	weft_conn_lock(conn);
	err = weft_flush_test(req);
	weft_conn_unlock(conn);
	return err;
}

static struct weft_flush *take_flush(struct weft_conn *conn)
{
	struct weft_flusher *flusher = conn->flusher;
	struct weft_flush *flush = SLIST_FIRST(&flusher->free);

	if (flush) {
		SLIST_REMOVE_HEAD(&flusher->free, link);
	} else if (flusher->used < WEFT_ARRAY_SIZE(flusher->flushes)) {
		flush = &flusher->flushes[flusher->used++];
		*flush = (struct weft_flush){ .req = { conn, .test = test_flush } };
	}
	return flush;
}

int weft_flush_start(struct weft_conn *conn, unsigned ports, const void *data,
		     const struct weft_mr *mr, struct weft_req **out)
{
	struct weft_flusher *flusher = conn->flusher;
	struct weft_flush *flush;

	if (flusher->fenced)
		return -ECANCELED;
	flush = take_flush(conn);
	if (!flush)
		return weft_refuse(EINVAL, "a connection has at most %d flushes open",
				   WEFT_MAX_SENDS);
	flush->mr = mr;
	flush->data = data;
	for (int port = 0; port < WEFT_FLUSH_PORTS; port++)
		if (flusher->loopbacks[port])
			flush->waiting |= ports & WEFT_BIT(port);
	post_waiting_reads(flush);
	*out = &flush->req;
	return 0;
}

/*
 * NCCL flushes a receive as soon as it is done, so the ports that wrote to it are known. For any
 * earlier receive, every port is flushed. `first`, the receive's first buffer, identifies it.
 */
static unsigned ports_that_wrote(const struct weft_flusher *flusher, const void *first)
{
	return first == flusher->last_data ? flusher->last_ports : ~0u;
}

/* A registration that has lost its region counts too, so that the buffer's check refuses it. */
static bool needs_flush(const struct weft_mr *mr, int len)
{
	return mr && (!mr->region || mr->region->gpu) && len > 0;
}

/* One read pushes all of a port's earlier writes ahead of it, so only the last buffer is read. */
int weft_conn_flush(struct weft_conn *conn, int count, void *const *data, const int *lens,
		    void *const *mrs, struct weft_req **out)
{
	int last = count - 1, err;

	*out = NULL;
	if (!conn->agreed.has_one_sided)
		return 0;
	while (last >= 0 && !needs_flush(mrs[last], lens[last]))
		last--;
	if (last < 0)
		return 0;
	err = weft_buffer_check_fully(conn, data[last], 1, mrs[last]);
	if (err)
		return err;
	weft_conn_lock(conn);
	if (conn->flusher)
		err = weft_flush_start(conn, ports_that_wrote(conn->flusher, data[0]), data[last],
				       mrs[last], out);
	weft_conn_unlock(conn);
	return err;
}
