/*
 * The receiving end: posted buffers, the fragments that arrive for them, and the eager ring.
 *
 * Every fragment has a destination before it is sent, so a lane never has to stop reading. A
 * fragment with a credit names its slot. An eager message that finds no posted buffer waits in the
 * eager ring.
 */
#include "net/data/recv.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/ordered.h"
#include "net/conn/flusher.h"
#include "net/data/buffer.h"
#include "net/data/credit.h"
#include "net/data/progress.h"
#include "net/data/stage.h"
#include "net/mem/unpack.h"

/*
 * On TCP a credit costs a system call, and a buffer's size does not tell whether its message will
 * need one. So credits are sent in batches, except for a few receives after a message that did.
 */
#define CREDIT_BATCH 64
#define PROMPT_POSTS 16

static int test_recv(struct weft_req *req, int *sizes);

struct weft_rx *weft_rx_create(struct weft_conn *conn)
{
	struct weft_rx *rx = calloc(1, sizeof(*rx));

	if (!rx)
		return NULL;
	rx->eager_ring = rx->usual_ring;
	TAILQ_INIT(&rx->matchable);
	for (uint16_t i = 0; i < WEFT_SLOTS; i++)
		rx->slots[i].number = i;
	for (unsigned i = WEFT_MAX_RECVS; i--;) {
		rx->recvs[i].req = (struct weft_req){ conn, .test = test_recv };
		rx->recvs[i].slots = weft_slot_at(rx, i * WEFT_MAX_GROUP);
		SLIST_INSERT_HEAD(&rx->free, &rx->recvs[i], link);
	}
	return rx;
}

void weft_rx_destroy(struct weft_rx *rx)
{
	if (rx->eager_ring != rx->usual_ring)
		free(rx->eager_ring);
	free(rx);
}

/* Find the open slot that an immediate from the wire names. Returns NULL if there is none. */
static struct weft_rx_slot *slot_of(struct weft_rx *rx, uint32_t imm)
{
	struct weft_rx_slot *slot = weft_slot_at(rx, imm % WEFT_SLOTS);
	uint32_t open = atomic_load_explicit(&slot->open, memory_order_acquire);

	return open == (WEFT_SLOT_OPEN | (imm & WEFT_SLOT_MASK)) ? slot : NULL;
}

static void complete(struct weft_rx_slot *slot, size_t size)
{
	atomic_store_explicit(&slot->size, size, memory_order_relaxed);
	atomic_store_explicit(&slot->open, 0, memory_order_release);
}

static void unlist(struct weft_rx *rx, struct weft_rx_slot *slot)
{
	if (slot->listed) {
		TAILQ_REMOVE(&rx->matchable, slot, link);
		slot->listed = false;
	}
}

/*
 * Find the slot for an eager message. The credits that its sender had seen went to earlier
 * messages, which may still be on their way over other lanes, so their slots are skipped. A slot
 * stays listed until it is full, so a message that is cut off and retransmitted finds it again.
 */
static struct weft_rx_slot *match_eager(struct weft_rx *rx, const struct weft_frag_hdr *hdr)
{
	struct weft_rx_slot *slot;

	TAILQ_FOREACH(slot, &rx->matchable, link)
		if (slot->tag == hdr->tag &&
		    (int32_t)(slot->credit_number - hdr->credits_seen) >= 0 &&
		    weft_slot_is_open(slot))
			break;
	return slot;
}

static int fill_from_ring(struct weft_conn *conn, struct weft_rx_slot *slot, uint32_t ring_offset,
			  uint32_t len)
{
	const char *message = conn->rx->eager_ring + ring_offset;

	if (weft_unlikely(len > slot->capacity))
		return weft_conn_fail_oversize(conn, len, slot->capacity, slot->tag);
	if (weft_unlikely(len && weft_mr_in_gpu(slot->mr))) {
		if (weft_stage_bytes_to_gpu(conn, slot, message, len))
			return -EFAULT;
	} else if (slot->polled || weft_may_be_ll(message, len)) {
		weft_ordered_copy(slot->data, message, len);
	} else if (len) {
		memcpy(slot->data, message, len);
	}
	complete(slot, len);
	return 0;
}

WEFT_COLD static bool grow_ring(struct weft_conn *conn)
{
	struct weft_rx *rx = conn->rx;
	char *ring;

	if (rx->eager_ring != rx->usual_ring)
		return true;
	ring = malloc(WEFT_LONG_RING_BYTES);
	if (ring)
		rx->eager_ring = memcpy(ring, rx->usual_ring, sizeof(rx->usual_ring));
	else
		weft_conn_fail(conn, -ENOMEM, "there is no memory for the buffer of a long path");
	return ring;
}

static int get_eager_dest(struct weft_lane *lane, const struct weft_frag_hdr *hdr, uint32_t len,
			  struct weft_frag_dest *dest)
{
	struct weft_conn *conn = lane->conn;
	struct weft_rx *rx = conn->rx;
	struct weft_rx_slot *slot;

	if (weft_unlikely(!weft_lane_is_ctrl(lane) || conn->agreed.has_one_sided ||
			  len > WEFT_MAX_LONG_EAGER_BYTES ||
			  hdr->ring_offset > WEFT_LONG_RING_BYTES - len))
		return -EPROTO;
	WEFT_ASSERT_LOCKED(conn);
	slot = match_eager(rx, hdr);
	rx->eager_slot = slot;
	if (weft_unlikely(slot && len > slot->capacity))
		return weft_conn_fail_oversize(conn, len, slot->capacity, hdr->tag);
	/* A socket cannot read into GPU memory, so such a message goes through the eager ring. */
	if (weft_unlikely(slot && weft_mr_in_gpu(slot->mr)))
		slot = rx->eager_slot = NULL;
	if (!slot && weft_unlikely(hdr->ring_offset + len > WEFT_EAGER_RING_BYTES) &&
	    !grow_ring(conn))
		return -ENOMEM;
	if (slot)
		*dest = (struct weft_frag_dest){ slot->data, slot->polled };
	else
		*dest = (struct weft_frag_dest){ rx->eager_ring + hdr->ring_offset, false };
	return 0;
}

/* Find the open slot that the header names. Returns NULL unless the bytes fit in such a slot. */
static struct weft_rx_slot *slot_for(const struct weft_lane *lane, const struct weft_frag_hdr *hdr,
				     uint32_t len)
{
	struct weft_rx_slot *slot = slot_of(lane->conn->rx, hdr->imm);

	if (!slot || hdr->offset > slot->capacity || len > slot->capacity - hdr->offset)
		return NULL;
	return slot;
}

int weft_recv_get_dest(struct weft_ep *ep, const struct weft_frag_hdr *hdr, uint32_t len,
		       struct weft_frag_dest *dest)
{
	struct weft_lane *lane = ep->user;
	struct weft_rx_slot *slot;

	atomic_store_explicit(&lane->arriving, true, memory_order_relaxed);
	if (!hdr->imm)
		return get_eager_dest(lane, hdr, len, dest);
	slot = slot_for(lane, hdr, len);
	if (weft_unlikely(!slot))
		return -EPROTO;
	if (weft_unlikely(len && weft_mr_in_gpu(slot->mr)))
		return weft_stage_get_dest(lane, slot, len, dest);
	*dest = (struct weft_frag_dest){ len ? slot->data + hdr->offset : NULL, slot->polled };
	if (slot->row && !ep->rail->transport->one_sided) {
		lane->unpack_pages = weft_unpack_alloc(slot->row, len);
		if (lane->unpack_pages)
			dest->data = lane->unpack_pages;
	}
	return 0;
}

bool weft_recv_keep_packet(struct weft_ep *ep, const struct weft_frag_hdr *hdr, const char *payload,
			   uint32_t len, void *packet)
{
	const struct weft_rx_slot *slot = slot_for(ep->user, hdr, len);

	return slot && slot->row &&
	       weft_unpack_keep_packet(slot->row, packet, payload, hdr->offset, len);
}

static int on_eager(struct weft_conn *conn, const struct weft_frag_hdr *hdr, uint32_t len)
{
	struct weft_rx *rx = conn->rx;
	struct weft_rx_slot *slot = rx->eager_slot;

	if (slot) {
		unlist(rx, slot);
		complete(slot, len);
		return 0;
	}
	/* The message is in the ring, but its receive may have been posted while it arrived. */
	slot = match_eager(rx, hdr);
	if (slot) {
		unlist(rx, slot);
		return fill_from_ring(conn, slot, hdr->ring_offset, len);
	}
	if (weft_unlikely(rx->unexpected_head - rx->unexpected_tail == WEFT_EAGER_RING_MESSAGES))
		return -EPROTO;
	rx->unexpected[rx->unexpected_head++ % WEFT_EAGER_RING_MESSAGES] =
		(struct weft_unexpected){ hdr->ring_offset, len, hdr->tag, false };
	return 0;
}

WEFT_NOINLINE static int on_frag_general(struct weft_lane *lane, const struct weft_frag_hdr *hdr,
					 uint32_t len)
{
	uint32_t frags = weft_imm_frags(hdr->imm);
	struct weft_conn *conn = lane->conn;
	size_t size = len;
	struct weft_rx_slot *slot;

	if (weft_lane_is_ctrl(lane)) {
		/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a receiver has an rx */
		conn->rx->unacked_copy_bytes += len <= weft_conn_max_copy_bytes(conn) ? len : 0;
		if (!hdr->imm)
			return on_eager(conn, hdr, len);
	}
	slot = slot_of(conn->rx, hdr->imm);
	if (weft_unlikely(!slot || !frags))
		return -EPROTO;
	if (weft_lane_is_one_sided(lane))
		slot->flush_bits |= lane->flush_bit;
	else if (slot->row && lane->unpack_pages)
		weft_unpack_list(slot->row, lane->unpack_pages, hdr->offset, len);
	else if (weft_unlikely(len && weft_mr_in_gpu(slot->mr)))
		weft_stage_to_gpu(lane, slot, hdr->offset);
	if (frags > 1) {
		atomic_fetch_add(&slot->size, len);
		if (atomic_fetch_add(&slot->frags, 1) + 1 < frags)
			return 0;
		size = atomic_load(&slot->size);
	}
	if (weft_unlikely(size > slot->capacity))
		return -EPROTO;
	complete(slot, size);
	return 0;
}

/* Most fragments are whole messages on a one-sided lane, so that case is handled here. */
int weft_recv_on_frag(struct weft_ep *ep, const struct weft_frag_hdr *hdr, uint32_t len)
{
	struct weft_lane *lane = ep->user;
	uint32_t imm = hdr->imm;
	struct weft_rx_slot *slot = slot_of(lane->conn->rx, imm);

	weft_lane_count_bytes(lane, len);
	atomic_store_explicit(&lane->arriving, false, memory_order_relaxed);
	if (!weft_lane_is_one_sided(lane) || weft_imm_frags(imm) != 1 || !slot ||
	    len > slot->capacity)
		return on_frag_general(lane, hdr, len);
	slot->flush_bits = lane->flush_bit;
	complete(slot, len);
	return 0;
}

/* Give the slot the oldest unexpected message of its tag. Returns false if there is none. */
static bool take_unexpected(struct weft_conn *conn, struct weft_rx_slot *slot)
{
	struct weft_rx *rx = conn->rx;

	for (uint32_t i = rx->unexpected_tail; i != rx->unexpected_head; i++) {
		struct weft_unexpected *message = &rx->unexpected[i % WEFT_EAGER_RING_MESSAGES];

		if (message->taken || message->tag != slot->tag)
			continue;
		message->taken = true;
		fill_from_ring(conn, slot, message->ring_offset, message->len);
		while (rx->unexpected_tail != rx->unexpected_head &&
		       rx->unexpected[rx->unexpected_tail % WEFT_EAGER_RING_MESSAGES].taken)
			rx->unexpected_tail++;
		return true;
	}
	return false;
}

/* Open the slot for buffer i of the receive, and write its credit, all but the keys. */
static inline void open_slot(struct weft_rx *rx, struct weft_rx_slot *slot,
			     const struct weft_recv_args *args, unsigned i,
			     struct weft_ctrl_msg *credit)
{
	/* Adding WEFT_SLOTS keeps the index and starts the next lap. */
	uint16_t number = (slot->number + WEFT_SLOTS) & WEFT_SLOT_MASK;

	slot->data = args->data[i];
	slot->capacity = credit->capacity = args->capacity[i];
	slot->tag = credit->tag = args->tags[i];
	slot->mr = args->mrs ? args->mrs[i] : NULL;
	slot->polled = args->polled;
	slot->number = credit->slot = number;
	slot->credit_number = rx->credits_granted++;
	credit->kind = WEFT_CTRL_CREDIT;
	atomic_store_explicit(&slot->frags, 0, memory_order_relaxed);
	atomic_store_explicit(&slot->size, 0, memory_order_relaxed);
	atomic_store_explicit(&slot->open, WEFT_SLOT_OPEN | number, memory_order_release);
}

static void post_buffer(struct weft_conn *conn, struct weft_rx_slot *slot,
			const struct weft_recv_args *args, unsigned i)
{
	struct weft_rx *rx = conn->rx;
	struct weft_ctrl_msg *credit = weft_credit_push(rx);

	if (conn->unpack)
		slot->row = weft_unpack_post(conn->unpack, args->polled);
	open_slot(rx, slot, args, i, credit);
	if (conn->agreed.has_one_sided) {
		weft_credit_add_keys(conn, slot, credit);
	} else if (!take_unexpected(conn, slot)) {
		slot->listed = true;
		TAILQ_INSERT_TAIL(&rx->matchable, slot, link);
	}
}

/* The usual case on RDMA: one lane, one buffer and no credit waiting. Otherwise returns NULL. */
static inline struct weft_recv *recv_fast(struct weft_conn *conn, const struct weft_recv_args *args)
{
	struct weft_rx *rx = conn->rx;
	struct weft_recv *recv = SLIST_FIRST(&rx->free);
	const struct weft_mr *mr = args->mrs[0];
	struct weft_ctrl_msg *credit = &rx->fast_credit;

	if (!conn->cache.fast_ep || rx->credits_due || !recv)
		return NULL;
	SLIST_REMOVE_HEAD(&rx->free, link);
	recv->count = 1;
	weft_req_trace_start(conn, &recv->req, args->tags[0]);
	open_slot(rx, recv->slots, args, 0, credit);
	credit->credit.addr = (uintptr_t)args->data[0];
	credit->credit.rkeys[0] = mr->region->rail_mrs[0].rkey;
	if (weft_unlikely(conn->cache.fast_ep->ops->send_ctrl(conn->cache.fast_ep, credit, 1) ==
			  -EAGAIN)) {
		*weft_credit_push(rx) = *credit;
		rx->credits_due = true;
	}
	return recv;
}

/* A receive is taken even after an error, since its message may be waiting in the eager ring. */
static int post_recv(struct weft_conn *conn, const struct weft_recv_args *args,
		     struct weft_req **out)
{
	struct weft_rx *rx = conn->rx;
	struct weft_recv *recv = SLIST_FIRST(&rx->free);

	if (weft_unlikely(!recv)) {
		weft_conn_drive(conn);
		return weft_conn_on_wait(conn);
	}
	SLIST_REMOVE_HEAD(&rx->free, link);
	recv->count = (unsigned)args->count;
	weft_req_trace_start(conn, &recv->req, args->tags[0]);
	for (unsigned i = 0; i < recv->count; i++)
		post_buffer(conn, &recv->slots[i], args, i);
	if (conn->agreed.has_one_sided || rx->prompt_posts ||
	    rx->credits_head - rx->credits_sent >= CREDIT_BATCH)
		rx->credits_due = true;
	if (rx->prompt_posts)
		rx->prompt_posts--;
	weft_credit_advance(conn);
	*out = &recv->req;
	return 0;
}

WEFT_NOINLINE static int recv_general(struct weft_conn *conn, const struct weft_recv_args *args,
				      struct weft_req **out)
{
	int err = 0;

	if (weft_unlikely(args->count < 1 || args->count > WEFT_MAX_GROUP))
		return weft_refuse(EINVAL, "a receive takes 1 to %d buffers, not %d",
				   WEFT_MAX_GROUP, args->count);
	for (int i = 0; i < args->count && !err; i++)
		err = weft_buffer_check(conn, args->data[i], args->capacity[i],
					args->mrs ? args->mrs[i] : NULL);
	if (!err && conn->unpack)
		err = weft_unpack_admit(conn->unpack, args);
	if (err)
		return err;
	weft_conn_lock(conn);
	err = post_recv(conn, args, out);
	weft_conn_unlock(conn);
	return err;
}

int weft_conn_recv(struct weft_conn *conn, const struct weft_recv_args *args, struct weft_req **out)
{
	struct weft_recv *recv = NULL;

	if (args->count == 1 && conn->agreed.has_one_sided && !conn->unpack && args->mrs &&
	    weft_mr_fits(args->mrs[0], conn->serial, args->data[0], args->capacity[0])) {
		weft_conn_lock(conn);
		recv = recv_fast(conn, args);
		weft_conn_unlock(conn);
	}
	if (!recv) {
		/* Only this copy needs an address, so the fast path keeps its own in registers. */
		const struct weft_recv_args copy = { args->count, args->data, args->capacity,
						     args->tags,  args->mrs,  args->polled };

		return recv_general(conn, &copy, out);
	}
	*out = &recv->req;
	return 0;
}

static inline bool is_done(const struct weft_recv *recv)
{
	if (weft_slot_is_open(recv->slots))
		return false;
	for (unsigned i = 1; i < recv->count; i++)
		if (weft_slot_is_open(&recv->slots[i]))
			return false;
	return true;
}

/*
 * The sender of a large message over TCP waits for its acknowledgement. This may be the owner's
 * last call, so if that is stuck behind a full socket, the service thread is woken to send it.
 */
WEFT_NOINLINE static void after_large_tcp_message(struct weft_conn *conn)
{
	struct weft_lane *ctrl = weft_ctrl_lane(conn);
	int fd;

	conn->rx->prompt_posts = PROMPT_POSTS;
	if (weft_lane_is_up(ctrl) && ctrl->ep->ops->poll_events(ctrl->ep, &fd) & EPOLLOUT)
		weft_task_kick(&conn->wakeup.task);
}

/* Tell the flusher which ports wrote to the receive, so that it flushes only those. */
WEFT_NOINLINE static void record_writers(struct weft_recv *recv)
{
	struct weft_flusher *flusher = recv->req.conn->flusher;
	unsigned ports = 0;

	for (unsigned i = 0; i < recv->count; i++) {
		ports |= recv->slots[i].flush_bits;
		recv->slots[i].flush_bits = 0;
	}
	flusher->last_data = recv->slots[0].data;
	flusher->last_ports = ports;
}

static int test_recv(struct weft_req *req, int *sizes)
{
	struct weft_recv *recv = WEFT_CONTAINER_OF(req, struct weft_recv, req);
	struct weft_conn *conn = req->conn;
	struct weft_rx_slot *slots = recv->slots;
	unsigned i = 0;
	size_t total = 0;

	weft_conn_lock(conn);
	if (!is_done(recv)) {
		if (conn->cache.fast_ep && !conn->rx->credits_due)
			weft_conn_poll_fast(conn);
		else
			weft_conn_drive(conn);
		if (!is_done(recv))
			return weft_conn_on_wait_and_unlock(conn);
	}
	if (weft_unlikely(atomic_load_explicit(&conn->rx->has_staged, memory_order_relaxed))) {
		int err = weft_stage_test_recv(conn, recv);

		if (err) {
			weft_conn_unlock(conn);
			return err;
		}
	}
	do {
		size_t size = atomic_load_explicit(&slots[i].size, memory_order_relaxed);

		total += size;
		if (sizes)
			sizes[i] = (int)WEFT_MIN(size, INT_MAX);
		unlist(conn->rx, &slots[i]);
		if (!conn->cache.now_one_sided && size > weft_conn_max_copy_bytes(conn))
			after_large_tcp_message(conn);
	} while (++i < recv->count);
	if (conn->flusher)
		record_writers(recv);
	if (slots->row)
		weft_unpack_publish(slots->row);
	weft_req_trace_end(conn, req, total);
	recv->count = 0;
	SLIST_INSERT_HEAD(&conn->rx->free, recv, link);
	weft_conn_unlock(conn);
	return 0;
}

bool weft_recv_uses(const struct weft_conn *conn, const struct weft_mr *mr)
{
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(conn->rx->recvs); i++) {
		const struct weft_recv *recv = &conn->rx->recvs[i];

		for (unsigned j = 0; j < recv->count; j++)
			if ((weft_slot_is_open(&recv->slots[j]) || recv->slots[j].copies) &&
			    (!mr || recv->slots[j].mr == mr))
				return true;
	}
	return false;
}
