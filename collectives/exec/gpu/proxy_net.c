/*
 * The proxy's work on network links. To a kernel, the proxy is the other end of each ring. It sends
 * each slot that the kernel has flagged, with the flag in the slot's prefix, and the peer's proxy
 * receives it into the same slot of its own ring. The proxy knows nothing of plans, so it need not
 * be told of a launch, or of a CUDA graph's replay.
 *
 * The static functions that return an int return 1 for progress, 0 for none, or a negative errno.
 */
#include "collectives/exec/gpu/link.h"
#include "collectives/fifo/net_conn.h"

#define ACTIVE_PASSES 1000
#define IDLE_RINGS_PER_PASS 8

/* Post the next message, whose length includes the prefix. CollNet gets no prefix. */
static int post_next(const struct weft_link *link, struct weft_link_conn *conn, size_t len)
{
	uint32_t slot = conn->posted & conn->slot_mask;
	bool is_collnet = link->fifo->is_collnet, is_send = link->fifo->is_writer;
	size_t skipped = is_collnet ? WEFT_SLOT_PREFIX : 0;
	int tag = is_collnet && is_send ? (int)conn->hdr->collnet_ops[slot] : 0;
	int err = weft_netdev_post(conn->netdev, conn->conn, is_send,
				   weft_conn_slot(conn, conn->posted) + skipped, len - skipped, tag,
				   conn->mr, &conn->requests[slot]);

	conn->posted_as[slot] = conn->requests[slot];
	if (err || !conn->requests[slot])
		return err;
	conn->posted++;
	return 1;
}

/* Progress means that the oldest request is done. The caller then counts it as finished. */
static int test_oldest(struct weft_link_conn *conn, int *len)
{
	void **request = &conn->requests[conn->finished & conn->slot_mask];
	int err;

	if (conn->finished == conn->posted)
		return 0;
	err = *request ? weft_netdev_test(conn->netdev, request, len) : 0;
	if (err || *request)
		return err;
	return 1;
}

static int progress_sends(const struct weft_link *link, struct weft_link_conn *conn,
			  struct weft_proxy_pending *pending)
{
	uint32_t number = conn->posted, slot = number & conn->slot_mask;
	uint64_t flag = __atomic_load_n(&conn->hdr->flags[slot], __ATOMIC_ACQUIRE);
	bool written = (uint16_t)flag == WEFT_FLAG(0, number), detached = flag & WEFT_FLAG_DETACHED;
	int posted = 0, finished;

	if (written)
		posted = post_next(link, conn,
				   detached ? WEFT_DETACHED_PREFIX
					    : WEFT_SLOT_PREFIX + conn->hdr->lens[slot]);
	if (posted > 0 && detached)
		weft_detached_add(&conn->detached, number);
	finished = posted < 0 ? posted : test_oldest(conn, NULL);
	if (finished > 0 && weft_detached_is_pending(&conn->detached, conn->finished))
		finished = 0;
	if (finished > 0) {
		conn->finished++;
		__atomic_store_n(&conn->hdr->taken, conn->finished, __ATOMIC_RELEASE);
	}
	if (written || conn->finished != conn->posted)
		pending->has_unsent = true;
	return finished ? finished : posted;
}

/* Progress means that the oldest receive is done, and that the GPU can see its message. */
static int test_and_flush_oldest(const struct weft_link *link, struct weft_link_conn *conn)
{
	void **request = &conn->requests[conn->finished & conn->slot_mask];
	int len = 0, done = test_oldest(conn, &len);

	if (done > 0 && !conn->flushing)
		conn->is_detached = len == WEFT_DETACHED_PREFIX && !link->fifo->is_collnet &&
				    conn->slot_mask < WEFT_RING_SLOTS;
	if (done <= 0 || !link->needs_flush)
		return done;
	return weft_link_flush(conn, weft_conn_slot(conn, conn->finished), conn->mr, request,
			       &conn->flushing);
}

/* The proxy cannot read a prefix in GPU memory, so the flag then has no call hash. */
static void flag_received(const struct weft_link *link, struct weft_link_conn *conn)
{
	uint32_t slot = conn->finished & conn->slot_mask;
	uint64_t flag = 0;

	if (!link->gpu_slots)
		memcpy(&flag, weft_conn_slot(conn, conn->finished), sizeof(flag));
	flag = WEFT_FLAG(weft_flag_call_hash(flag), conn->finished);
	if (conn->is_detached) {
		flag |= WEFT_FLAG_DETACHED;
		conn->hdr->zcopy_addrs[slot] = 0;
		conn->hdr->placements[slot] = WEFT_UNPLACED;
		weft_detached_add(&conn->detached, conn->finished);
	}
	__atomic_store_n(&conn->hdr->flags[slot], flag, __ATOMIC_RELEASE);
	conn->finished++;
}

/*
 * Receives are posted ahead, but only one that the kernel waits for is tested: each test has a
 * cost, and the writer may have closed after its last message. For that reason a receive that
 * cannot be posted is an error only once the kernel waits for that very message.
 */
static int progress_receives(const struct weft_link *link, struct weft_link_conn *conn,
			     struct weft_proxy_pending *pending)
{
	uint32_t wanted = __atomic_load_n(&conn->hdr->wanted, __ATOMIC_ACQUIRE);
	bool kernel_waits = (int32_t)(wanted - conn->finished) > 0;
	int finished = kernel_waits ? test_and_flush_oldest(link, conn) : 0, posted;
	uint32_t taken = __atomic_load_n(&conn->hdr->taken, __ATOMIC_ACQUIRE);

	pending->is_awaited |= kernel_waits;
	for (; conn->unpack_state && conn->consumed != taken; conn->consumed++)
		weft_netdev_recv_consumed(conn->netdev, conn->conn,
					  conn->posted_as[conn->consumed & conn->slot_mask]);
	if (finished > 0)
		flag_received(link, conn);
	if (finished)
		return finished;
	if ((conn->recv_failed && !kernel_waits) || conn->posted - taken > conn->slot_mask)
		return 0;
	posted = post_next(link, conn, conn->slot_stride);
	if (posted >= 0)
		return posted;
	conn->recv_failed = true;
	return kernel_waits && conn->finished == conn->posted ? posted : 0;
}

static int progress_ring(struct weft_link *link, struct weft_link_conn *conn,
			 struct weft_proxy_pending *pending)
{
	int result = link->fifo->is_writer ? progress_sends(link, conn, pending)
					   : progress_receives(link, conn, pending);
	int detached;

	if (result < 0 || conn->detached.finished == conn->detached.added)
		return result;
	pending->is_awaited = true;
	detached = weft_detached_progress(link, conn);
	return detached ? detached : result;
}

/* Advance a ring, and keep it active if it has work. Returns whether it got further. */
static bool visit(struct weft_comm *comm, struct weft_link_conn *conn,
		  struct weft_proxy_pending *all)
{
	struct weft_proxy *proxy = &comm->gpu->proxy;
	struct weft_proxy_pending own = { 0 };
	int result = weft_comm_error(comm) ? 0 : progress_ring(conn->link, conn, &own);

	if (result < 0)
		weft_fifo_fail_conn(conn->link->fifo, result);
	if (result < 0 || !(result || own.has_unsent || own.is_awaited))
		return false;
	all->has_unsent |= own.has_unsent;
	all->is_awaited |= own.is_awaited;
	if (!conn->passes_left) {
		conn->next_active = proxy->active;
		proxy->active = conn;
	}
	conn->passes_left = ACTIVE_PASSES;
	return result > 0;
}

/* The ring after the given one, or the first after NULL. Returns NULL after the last. */
static struct weft_link_conn *ring_after(struct weft_proxy *proxy, struct weft_link_conn *conn)
{
	struct weft_link *link;

	if (conn && conn + 1 < conn->link->conns + conn->link->ring_count)
		return conn + 1;
	link = conn ? conn->link->next_proxied : atomic_load(&proxy->links);
	return link ? link->conns : NULL;
}

/* A communicator has hundreds of rings, and a short call uses few. It must not wait for the rest.
 */
bool weft_proxy_progress_links(struct weft_comm *comm, bool all, struct weft_proxy_pending *pending)
{
	struct weft_proxy *proxy = &comm->gpu->proxy;
	bool progressed = false;

	for (struct weft_link_conn **at = &proxy->active, *conn; (conn = *at);) {
		progressed |= visit(comm, conn, pending);
		if (--conn->passes_left)
			at = &conn->next_active;
		else
			*at = conn->next_active;
	}
	if (all || !proxy->active) {
		all = true;
		proxy->last_polled = NULL;
	}
	for (int polled = 0; all || polled < IDLE_RINGS_PER_PASS; polled++) {
		proxy->last_polled = ring_after(proxy, proxy->last_polled);
		if (!proxy->last_polled)
			break;
		if (!proxy->last_polled->passes_left)
			progressed |= visit(comm, proxy->last_polled, pending);
	}
	return progressed;
}

int weft_proxy_find_unsent(const struct weft_comm *comm)
{
	for (struct weft_link *link = atomic_load(&comm->gpu->proxy.links); link;
	     link = link->next_proxied) {
		for (int i = 0; link->fifo->is_writer && i < link->ring_count; i++) {
			const struct weft_link_conn *conn = &link->conns[i];
			uint32_t sent = __atomic_load_n(&conn->hdr->taken, __ATOMIC_ACQUIRE);
			uint64_t flag = __atomic_load_n(&conn->hdr->flags[sent & conn->slot_mask],
							__ATOMIC_ACQUIRE);

			if ((uint16_t)flag == WEFT_FLAG(0, sent))
				return link->fifo->peer;
		}
	}
	return -1;
}

void weft_proxy_add_link(struct weft_comm *comm, struct weft_link *link)
{
	struct weft_proxy *proxy = &comm->gpu->proxy;

	WEFT_ASSERT(weft_lock_is_mine(&comm->run.lock));
	link->next_proxied = atomic_load(&proxy->links);
	atomic_store(&proxy->links, link);
}
