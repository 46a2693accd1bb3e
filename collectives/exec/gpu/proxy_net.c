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

/* One ring of a network link, as the proxy sees it. */
struct proxy_ring {
	struct weft_link_conn *conn;
	const struct weft_link *link;
	struct weft_ring_hdr *hdr;
	char *slots;
	size_t stride; /* from one slot's prefix to the next one's */
	uint32_t slot_count;
};

static char *slot_prefix(const struct proxy_ring *ring, uint32_t number)
{
	return ring->slots + number % ring->slot_count * ring->stride;
}

/* Post the next message, whose length includes the prefix. CollNet gets no prefix. */
static int post_next(const struct proxy_ring *ring, bool is_send, size_t len)
{
	struct weft_link_conn *conn = ring->conn;
	uint32_t slot = conn->posted % ring->slot_count;
	bool is_collnet = ring->link->fifo->is_collnet;
	size_t skipped = is_collnet ? WEFT_SLOT_PREFIX : 0;
	int tag = is_collnet && is_send ? (int)ring->hdr->collnet_ops[slot] : 0;
	int err = weft_netdev_post(conn->netdev, conn->conn, is_send,
				   slot_prefix(ring, conn->posted) + skipped, len - skipped, tag,
				   conn->mr, &conn->requests[slot]);

	conn->posted_as[slot] = conn->requests[slot];
	if (err || !conn->requests[slot])
		return err;
	conn->posted++;
	return 1;
}

/* Progress means that the oldest request is done. The caller then counts it as finished. */
static int test_oldest(const struct proxy_ring *ring)
{
	struct weft_link_conn *conn = ring->conn;
	void **request = &conn->requests[conn->finished % ring->slot_count];
	int err;

	if (conn->finished == conn->posted)
		return 0;
	err = weft_netdev_test(conn->netdev, request);
	if (err || *request)
		return err;
	return 1;
}

static int progress_sends(const struct proxy_ring *ring, bool *has_unsent)
{
	struct weft_link_conn *conn = ring->conn;
	uint32_t slot = conn->posted % ring->slot_count;
	uint64_t flag = __atomic_load_n(&ring->hdr->flags[slot], __ATOMIC_ACQUIRE);
	bool written = (uint16_t)flag == WEFT_FLAG(0, conn->posted);
	int posted = 0, finished;

	if (written)
		posted = post_next(ring, true, WEFT_SLOT_PREFIX + ring->hdr->lens[slot]);
	finished = posted < 0 ? posted : test_oldest(ring);
	if (finished > 0) {
		conn->finished++;
		__atomic_store_n(&ring->hdr->taken, conn->finished, __ATOMIC_RELEASE);
	}
	if (written || conn->finished != conn->posted)
		*has_unsent = true;
	return finished ? finished : posted;
}

/* Progress means that the oldest receive is done, and that the GPU can see its message. */
static int test_and_flush_oldest(const struct proxy_ring *ring)
{
	struct weft_link_conn *conn = ring->conn;
	void **request = &conn->requests[conn->finished % ring->slot_count];
	int done = test_oldest(ring), err = 0;

	if (done <= 0 || !ring->link->needs_flush)
		return done;
	if (!conn->flushing)
		err = weft_netdev_flush(conn->netdev, conn->conn, slot_prefix(ring, conn->finished),
					conn->mr, request);
	conn->flushing = *request != NULL;
	if (err || conn->flushing)
		return err;
	return 1;
}

/* The proxy cannot read a prefix in GPU memory, so the flag then has no call hash. */
static void flag_received(const struct proxy_ring *ring)
{
	struct weft_link_conn *conn = ring->conn;
	uint64_t sent_flag = 0;

	if (!ring->link->gpu_slots)
		memcpy(&sent_flag, slot_prefix(ring, conn->finished), sizeof(sent_flag));
	__atomic_store_n(&ring->hdr->flags[conn->finished % ring->slot_count],
			 WEFT_FLAG(weft_flag_call_hash(sent_flag), conn->finished),
			 __ATOMIC_RELEASE);
	conn->finished++;
}

/*
 * Receives are posted ahead, but only one that the kernel waits for is tested: each test has a
 * cost, and the writer may have closed after its last message. For that reason a receive that
 * cannot be posted is an error only once the kernel waits for that very message.
 */
static int progress_receives(const struct proxy_ring *ring)
{
	struct weft_link_conn *conn = ring->conn;
	uint32_t wanted = __atomic_load_n(&ring->hdr->wanted, __ATOMIC_ACQUIRE);
	bool kernel_waits = (int32_t)(wanted - conn->finished) > 0;
	int finished = kernel_waits ? test_and_flush_oldest(ring) : 0, posted;
	uint32_t taken = __atomic_load_n(&ring->hdr->taken, __ATOMIC_ACQUIRE);

	for (; conn->unpack_state && conn->consumed != taken; conn->consumed++)
		weft_netdev_recv_consumed(conn->netdev, conn->conn,
					  conn->posted_as[conn->consumed % ring->slot_count]);
	if (finished > 0)
		flag_received(ring);
	if (finished)
		return finished;
	if ((conn->recv_failed && !kernel_waits) || conn->posted - taken >= ring->slot_count)
		return 0;
	posted = post_next(ring, false, ring->stride);
	if (posted >= 0)
		return posted;
	conn->recv_failed = true;
	return kernel_waits && conn->finished == conn->posted ? posted : 0;
}

static struct proxy_ring ring_of(const struct weft_comm *comm, struct weft_link *link, int index)
{
	int channel = link->fifo->channel;
	size_t offset = (size_t)index * weft_channel_ring_bytes(comm, channel);
	size_t hdr_offset = link->gpu_slots ? (size_t)index * WEFT_RING_HDR_BYTES : offset;
	char *memory = link->gpu_slots ? link->gpu_slots : link->host_rings;

	return (struct proxy_ring){
		.conn = &link->conns[index],
		.link = link,
		.hdr = (struct weft_ring_hdr *)(link->host_rings + hdr_offset),
		.slots = memory + offset + WEFT_RING_HDR_BYTES,
		.stride = WEFT_SLOT_PREFIX + weft_channel_slot_bytes(comm, channel),
		.slot_count = weft_channel_ring_slots(channel),
	};
}

bool weft_proxy_progress_links(struct weft_comm *comm, bool *has_unsent)
{
	bool progressed = false;

	*has_unsent = false;
	for (struct weft_link *link = atomic_load(&comm->gpu->proxy.links); link;
	     link = link->next_proxied) {
		struct weft_fifo *fifo = link->fifo;

		for (int i = 0; i < weft_link_ring_count(fifo); i++) {
			struct proxy_ring ring = ring_of(comm, link, i);
			int result = fifo->is_writer ? progress_sends(&ring, has_unsent)
						     : progress_receives(&ring);

			if (result < 0) {
				weft_fifo_fail_conn(fifo, result);
				return false;
			}
			progressed |= result > 0;
		}
	}
	return progressed;
}

int weft_proxy_find_unsent(const struct weft_comm *comm)
{
	for (struct weft_link *link = atomic_load(&comm->gpu->proxy.links); link;
	     link = link->next_proxied) {
		for (int i = 0; link->fifo->is_writer && i < weft_link_ring_count(link->fifo);
		     i++) {
			struct proxy_ring ring = ring_of(comm, link, i);
			uint32_t sent = __atomic_load_n(&ring.hdr->taken, __ATOMIC_ACQUIRE);
			uint64_t flag = __atomic_load_n(&ring.hdr->flags[sent % ring.slot_count],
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
