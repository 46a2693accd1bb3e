/*
 * The receiving end: posted buffers, the pieces that land in them, and the eager window.
 *
 * Every piece has a home before it is sent, so a lane never has to stop reading: a credited piece
 * names its slot, and an eager message that finds no buffer waits in the window.
 */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/ordered.h"
#include "net/unpack.h"

/*
 * On TCP a credit is a system call, and a buffer's size says nothing of its message's. So credits
 * are held back in batches, except for a while after the sender has needed one.
 */
#define CREDIT_BATCH 64
#define PROMPT_POSTS 16

static int test_recv(struct weft_req *req, int *sizes);

struct weft_rx *weft_rx_create(struct weft_conn *conn)
{
	struct weft_rx *rx = calloc(1, sizeof(*rx));

	if (!rx)
		return NULL;
	TAILQ_INIT(&rx->unclaimed);
	for (unsigned i = WEFT_MAX_RECVS; i--;) {
		rx->recvs[i].req = (struct weft_req){ conn, .test = test_recv };
		for (unsigned j = 0; j < WEFT_MAX_GROUP; j++)
			rx->recvs[i].slots[j].number = (uint16_t)(i * WEFT_MAX_GROUP + j);
		SLIST_INSERT_HEAD(&rx->free, &rx->recvs[i], link);
	}
	return rx;
}

static bool is_polled(const struct slot *slot)
{
	return slot->ordered || (slot->mr && slot->mr->polled);
}

/* The open slot that a ticket from the wire names, or NULL. */
static struct slot *slot_of(struct weft_rx *rx, uint32_t ticket)
{
	struct slot *slot = slot_at(rx, ticket % WEFT_SLOTS);
	uint32_t open = atomic_load_explicit(&slot->open, memory_order_acquire);

	return open == (SLOT_OPEN | (ticket & WEFT_SLOT_MASK)) ? slot : NULL;
}

static void finish(struct slot *slot, size_t size)
{
	atomic_store_explicit(&slot->size, size, memory_order_relaxed);
	atomic_store_explicit(&slot->open, 0, memory_order_release);
}

static void unlist(struct weft_rx *rx, struct slot *slot)
{
	if (slot->listed)
		TAILQ_REMOVE(&rx->unclaimed, slot, link);
	slot->listed = false;
}

/*
 * Credits before the horizon were heard by the sender, so those of this tag went to earlier
 * messages, which may still be on their way over other lanes. A slot stays listed until it is
 * full, so a message that is cut off and replayed finds it again.
 */
static struct slot *claim(struct weft_rx *rx, const struct weft_frag_hdr *label)
{
	struct slot *slot;

	TAILQ_FOREACH(slot, &rx->unclaimed, link)
		if (slot->tag == label->tag && (int32_t)(slot->credit - label->credits_seen) >= 0 &&
		    is_open(slot))
			break;
	return slot;
}

static int fill_from_window(struct weft_conn *conn, struct slot *slot, uint32_t home, uint32_t len)
{
	if (weft_unlikely(len > slot->capacity))
		return weft_conn_oversize(conn, len, slot->capacity, slot->tag);
	if (weft_unlikely(len && weft_mr_in_gpu(slot->mr))) {
		if (weft_stage_land(slot, 0, conn->rx->window + home, len)) {
			weft_conn_fail(conn, -EINVAL, "a message cannot be copied to GPU memory");
			return -EFAULT;
		}
	} else if (is_polled(slot)) {
		weft_ordered_copy(slot->data, conn->rx->window + home, len);
	} else if (len) {
		memcpy(slot->data, conn->rx->window + home, len);
	}
	finish(slot, len);
	return 0;
}

static int place_eager(struct weft_path *path, const struct weft_frag_hdr *label, uint32_t len,
		       struct weft_frag_dest *spot)
{
	struct weft_conn *conn = path->conn;
	struct weft_rx *rx = conn->rx;
	struct slot *slot;

	if (weft_unlikely(path != conn->paths || conn->rdma || len > WEFT_MAX_EAGER_BYTES ||
			  label->ring_offset > WEFT_EAGER_RING_BYTES - len))
		return -EPROTO;
	slot = rx->claimed = claim(rx, label);
	if (weft_unlikely(slot && len > slot->capacity))
		return weft_conn_oversize(conn, len, slot->capacity, label->tag);
	if (weft_unlikely(slot && weft_mr_in_gpu(slot->mr)))
		slot = rx->claimed = NULL; /* it goes through the window */
	*spot = slot ? (struct weft_frag_dest){ slot->data, is_polled(slot) }
		     : (struct weft_frag_dest){ rx->window + label->ring_offset, false };
	return 0;
}

/* The open slot in which the label's bytes fit, or NULL. */
static struct slot *slot_for(const struct weft_path *path, const struct weft_frag_hdr *label,
			     uint32_t len)
{
	struct slot *slot = slot_of(path->conn->rx, label->imm);

	return slot && label->offset <= slot->capacity && len <= slot->capacity - label->offset
		       ? slot
		       : NULL;
}

int weft_recv_place(struct weft_ep *lane, const struct weft_frag_hdr *label, uint32_t len,
		    struct weft_frag_dest *spot)
{
	struct weft_path *path = lane->user;
	struct slot *slot;

	if (!label->imm)
		return place_eager(path, label, len, spot);
	slot = slot_for(path, label, len);
	if (weft_unlikely(!slot))
		return -EPROTO;
	if (weft_unlikely(len && weft_mr_in_gpu(slot->mr)))
		return weft_stage_place(path, slot, len, spot);
	*spot = (struct weft_frag_dest){ len ? slot->data + label->offset : NULL, is_polled(slot) };
	if (slot->row && !lane->rail->transport->one_sided &&
	    (path->bounced = weft_row_place(slot->row, len)))
		spot->data = path->bounced;
	return 0;
}

bool weft_recv_keep(struct weft_ep *lane, const struct weft_frag_hdr *label, const char *payload,
		    uint32_t len, void *packet)
{
	const struct slot *slot = slot_for(lane->user, label, len);

	return slot && slot->row && weft_row_keep(slot->row, packet, payload, label->offset, len);
}

static int land_eager(struct weft_conn *conn, const struct weft_frag_hdr *label, uint32_t len)
{
	struct weft_rx *rx = conn->rx;
	struct slot *slot = rx->claimed;

	if (slot) {
		unlist(rx, slot);
		finish(slot, len);
		return 0;
	}
	slot = claim(rx, label); /* one may have been posted while the message came in */
	if (slot) {
		unlist(rx, slot);
		return fill_from_window(conn, slot, label->ring_offset, len);
	}
	if (weft_unlikely(rx->early_head - rx->early_tail == WEFT_EAGER_RING_MESSAGES))
		return -EPROTO;
	rx->early[rx->early_head++ % WEFT_EAGER_RING_MESSAGES] =
		(struct early){ label->ring_offset, len, label->tag, false };
	return 0;
}

WEFT_NOINLINE static int land_piece(struct weft_path *path, const struct weft_frag_hdr *label,
				    uint32_t len)
{
	uint32_t pieces = label->imm >> WEFT_SLOT_BITS;
	struct weft_conn *conn = path->conn;
	size_t size = len;
	struct slot *slot;

	if (path == conn->paths) {
		/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a receiver has an rx */
		conn->rx->small_bytes += len <= weft_conn_small_bytes(conn) ? len : 0;
		if (!label->imm)
			return land_eager(conn, label, len);
	}
	slot = slot_of(conn->rx, label->imm);
	if (weft_unlikely(!slot || !pieces))
		return -EPROTO;
	if (path->rail_bit)
		slot->rails |= path->rail_bit;
	else if (slot->row && path->bounced)
		weft_row_list(slot->row, path->bounced, label->offset, len);
	else if (weft_unlikely(len && weft_mr_in_gpu(slot->mr)) &&
		 weft_stage_land(slot, label->offset, path->stage, len))
		return -EFAULT;
	if (pieces > 1) {
		atomic_fetch_add(&slot->size, len);
		if (atomic_fetch_add(&slot->pieces, 1) + 1 < pieces)
			return 0;
		size = atomic_load(&slot->size);
	}
	if (weft_unlikely(size > slot->capacity))
		return -EPROTO;
	finish(slot, size);
	return 0;
}

/* Most pieces are whole messages on a placing lane. */
int weft_recv_landed(struct weft_ep *lane, const struct weft_frag_hdr *label, uint32_t len)
{
	struct weft_path *path = lane->user;
	struct slot *slot = slot_of(path->conn->rx, label->imm);

	weft_path_count_bytes(path, len);
	if (!path->rail_bit || label->imm >> WEFT_SLOT_BITS != 1 || !slot || len > slot->capacity)
		return land_piece(path, label, len);
	slot->rails = path->rail_bit;
	finish(slot, len);
	return 0;
}

/* Give the slot the oldest message of its tag that waits in the window, if there is one. */
static bool take_early(struct weft_conn *conn, struct slot *slot)
{
	struct weft_rx *rx = conn->rx;

	for (uint32_t i = rx->early_tail; i != rx->early_head; i++) {
		struct early *early = &rx->early[i % WEFT_EAGER_RING_MESSAGES];

		if (early->taken || early->tag != slot->tag)
			continue;
		early->taken = true;
		fill_from_window(conn, slot, early->home, early->len);
		while (rx->early_tail != rx->early_head &&
		       rx->early[rx->early_tail % WEFT_EAGER_RING_MESSAGES].taken)
			rx->early_tail++;
		return true;
	}
	return false;
}

/* Open the slot for the i-th buffer, and write its credit. */
static inline void open_slot(struct weft_rx *rx, struct slot *slot,
			     const struct weft_recv_args *args, unsigned i,
			     struct weft_ctrl_msg *note)
{
	slot->data = args->data[i];
	slot->capacity = note->capacity = args->capacity[i];
	slot->tag = note->tag = args->tags[i];
	slot->mr = args->mrs ? args->mrs[i] : NULL;
	slot->ordered = args->polled;
	slot->number = note->slot = (slot->number + WEFT_SLOTS) & WEFT_SLOT_MASK;
	slot->credit = rx->credits_made++;
	note->kind = WEFT_CTRL_CREDIT;
	atomic_store_explicit(&slot->pieces, 0, memory_order_relaxed);
	atomic_store_explicit(&slot->size, 0, memory_order_relaxed);
	atomic_store_explicit(&slot->open, SLOT_OPEN | slot->number, memory_order_release);
}

static void post(struct weft_conn *conn, struct slot *slot, const struct weft_recv_args *args,
		 unsigned i)
{
	struct weft_rx *rx = conn->rx;
	struct weft_ctrl_msg *note = next_credit(rx);

	if (conn->unpack)
		slot->row = weft_unpack_post(conn->unpack, args->polled);
	open_slot(rx, slot, args, i, note);
	if (conn->rdma) {
		weft_grant_keys(conn, slot, note);
	} else if (!take_early(conn, slot)) {
		slot->listed = true;
		TAILQ_INSERT_TAIL(&rx->unclaimed, slot, link);
	}
}

/* The usual case on RDMA: one lane, one buffer, and its credit goes at once. NULL if it is not. */
static inline struct recv *post_plainly(struct weft_conn *conn, const struct weft_recv_args *args)
{
	struct weft_rx *rx = conn->rx;
	struct recv *recv = SLIST_FIRST(&rx->free);
	const struct weft_mr *mr = args->mrs[0];
	struct weft_ctrl_msg *note = &rx->plain;

	if (!conn->lone || rx->due || !recv)
		return NULL;
	SLIST_REMOVE_HEAD(&rx->free, link);
	recv->count = 1;
	weft_req_trace_start(conn, &recv->req, args->tags[0]);
	open_slot(rx, recv->slots, args, 0, note);
	note->credit.addr = (uintptr_t)args->data[0];
	note->credit.rkeys[0] = mr->region->pins[0].rkey;
	if (weft_unlikely(conn->lone->ops->send_ctrl(conn->lone, note, 1) == -EAGAIN)) {
		*next_credit(rx) = *note;
		rx->due = true;
	}
	return recv;
}

/* A receive is taken even after a fault: its message may be waiting in the window. */
static int start_recv(struct weft_conn *conn, const struct weft_recv_args *args,
		      struct weft_req **out)
{
	struct weft_rx *rx = conn->rx;
	struct recv *recv = SLIST_FIRST(&rx->free);

	if (weft_unlikely(!recv)) {
		weft_conn_drive(conn);
		return weft_conn_wait(conn);
	}
	SLIST_REMOVE_HEAD(&rx->free, link);
	recv->count = (unsigned)args->count;
	weft_req_trace_start(conn, &recv->req, args->tags[0]);
	for (unsigned i = 0; i < recv->count; i++)
		post(conn, &recv->slots[i], args, i);
	rx->due |= conn->rdma || rx->prompt || rx->head - rx->told >= CREDIT_BATCH;
	rx->prompt -= rx->prompt > 0;
	weft_grant_advance(conn);
	*out = &recv->req;
	return 0;
}

WEFT_NOINLINE static int recv_group(struct weft_conn *conn, const struct weft_recv_args *args,
				    struct weft_req **out)
{
	int err = 0;

	if (weft_unlikely(args->count < 1 || args->count > WEFT_MAX_GROUP))
		return weft_refuse(EINVAL, "a receive takes 1 to %d buffers, not %d",
				   WEFT_MAX_GROUP, args->count);
	for (int i = 0; i < args->count && !err; i++)
		err = weft_conn_check_buffer(conn, args->data[i], args->capacity[i],
					     args->mrs ? args->mrs[i] : NULL);
	if (err || (conn->unpack && (err = weft_unpack_admit(conn->unpack, args))))
		return err;
	weft_conn_lock(conn);
	err = start_recv(conn, args, out);
	weft_conn_unlock(conn);
	return err;
}

int weft_conn_recv(struct weft_conn *conn, const struct weft_recv_args *args, struct weft_req **out)
{
	struct recv *recv = NULL;

	if (args->count == 1 && conn->rdma && !conn->unpack && args->mrs &&
	    weft_mr_is_plain(args->mrs[0], conn->serial, args->data[0], args->capacity[0])) {
		weft_conn_lock(conn);
		recv = post_plainly(conn, args);
		weft_conn_unlock(conn);
	}
	if (!recv)
		return recv_group(conn, args, out);
	*out = &recv->req;
	return 0;
}

static inline bool is_done(const struct recv *recv)
{
	if (is_open(recv->slots))
		return false;
	for (unsigned i = 1; i < recv->count; i++)
		if (is_open(&recv->slots[i]))
			return false;
	return true;
}

/* This may be the owner's last call, so an acknowledgement stuck in a full socket is handed on. */
WEFT_NOINLINE static void took_large(struct weft_conn *conn)
{
	struct weft_ep *home = conn->paths[0].lane;
	int fd;

	conn->rx->prompt = PROMPT_POSTS;
	if (weft_path_up(conn->paths) && home->ops->poll_events(home, &fd) & EPOLLOUT)
		weft_task_kick(&conn->task);
}

WEFT_NOINLINE static void note_writers(struct recv *recv)
{
	unsigned rails = 0;

	for (unsigned i = 0; i < recv->count; i++) {
		rails |= recv->slots[i].rails;
		recv->slots[i].rails = 0;
	}
	weft_flusher_note(recv->req.conn->flusher, recv->slots[0].data, rails);
}

static int test_recv(struct weft_req *req, int *sizes)
{
	struct recv *recv = WEFT_CONTAINER_OF(req, struct recv, req);
	struct weft_conn *conn = req->conn;
	struct weft_rx *rx = conn->rx;
	size_t total = 0;
	unsigned i = 0;

	weft_conn_lock(conn);
	if (!is_done(recv)) {
		if (conn->lone && !rx->due)
			weft_conn_poll_lone(conn);
		else
			weft_conn_drive(conn);
		if (!is_done(recv))
			return weft_conn_not_yet(conn);
	}
	do {
		size_t size = atomic_load_explicit(&recv->slots[i].size, memory_order_relaxed);

		total += size;
		if (sizes)
			sizes[i] = (int)WEFT_MIN(size, INT_MAX);
		unlist(rx, &recv->slots[i]);
		if (!conn->placed && size > weft_conn_small_bytes(conn))
			took_large(conn);
	} while (++i < recv->count);
	if (conn->flusher)
		note_writers(recv);
	if (recv->slots->row)
		weft_row_publish(recv->slots->row);
	weft_req_trace_end(conn, req, total);
	recv->count = 0;
	SLIST_INSERT_HEAD(&rx->free, recv, link);
	weft_conn_unlock(conn);
	return 0;
}

bool weft_recv_uses(const struct weft_conn *conn, const struct weft_mr *mr)
{
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(conn->rx->recvs); i++) {
		const struct recv *recv = &conn->rx->recvs[i];

		for (unsigned j = 0; j < recv->count; j++)
			if (is_open(&recv->slots[j]) && (!mr || recv->slots[j].mr == mr))
				return true;
	}
	return false;
}
