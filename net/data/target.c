/*
 * A fragment is counted once, because none is sent again that the receiver has counted. So a
 * record's count is reached exactly when all its data is in place, whatever the lanes have done.
 *
 * Sockets place bytes on other threads, with no lock. A lane sets `filling` and then reads whether
 * the slot is open, and closing a slot does the reverse, so one of the two sees the other.
 */
#include "net/data/target.h"

#include "net/data/credit.h"
#include "net/data/flush.h"
#include "net/data/stage.h"
#include "net/data/trace.h"
#include "net/mem/gpu_copy.h"
#include "net/mem/mr.h"

#define RECORD_ARRIVED (1u << 31)

static bool is_exposed(const struct weft_rx_slot *slot)
{
	return atomic_load(&slot->open) == (WEFT_SLOT_OPEN | slot->number);
}

int weft_target_get_dest(struct weft_ep *ep, const struct weft_frag_hdr *hdr, uint32_t len,
			 struct weft_frag_dest *dest)
{
	struct weft_lane *lane = ep->user;
	unsigned index = hdr->imm % WEFT_SLOTS;
	struct weft_rx_slot *slot = weft_slot_at(lane->conn->rx, index);

	if (len > WEFT_MAX_PUT_FRAG)
		return -EPROTO;
	atomic_store(&lane->filling, (uint8_t)index);
	if (!len || !is_exposed(slot)) {
		atomic_store(&lane->filling, WEFT_RING_SLOT);
		return weft_stage_discard(lane, len, dest);
	}
	if (hdr->offset > slot->capacity || len > slot->capacity - hdr->offset)
		return -EPROTO;
	if (weft_mr_in_gpu(slot->mr))
		return weft_stage_get_dest(lane, slot, len, dest);
	*dest = (struct weft_frag_dest){ slot->data + hdr->offset, false };
	return 0;
}

static void start_copy(struct weft_lane *lane, const struct weft_rx_slot *slot,
		       const struct weft_frag_hdr *hdr)
{
	struct weft_target *target = lane->conn->target;
	struct weft_gpu_copy *copy = lane->stage;

	lane->stage = NULL;
	copy->imm = hdr->imm;
	weft_gpu_copy_start(copy, slot->mr->region, slot->data + hdr->offset, true);
	copy->next = atomic_load(&target->staged);
	while (!atomic_compare_exchange_weak(&target->staged, &copy->next, copy))
		;
}

static void count_arrival(struct weft_target *target, uint32_t imm)
{
	uint32_t at = weft_put_imm_record(imm);
	uint8_t template_id = weft_put_imm_template(imm);
	bool is_record = template_id || imm % WEFT_SLOTS == WEFT_RING_SLOT;

	if (is_record)
		atomic_store_explicit(&target->template_of[at], template_id, memory_order_relaxed);
	atomic_fetch_add(&target->arrived[at], is_record ? RECORD_ARRIVED : 1);
}

/*
 * A copied put holds an entry of the origin's retransmit ring, and a place on the lane, until it is
 * acknowledged. So it counts as their share of the ring's bytes, at least.
 */
static uint32_t entry_bytes(const struct weft_ep *ep)
{
	return (uint32_t)WEFT_EAGER_RING_BYTES / WEFT_MIN(ep->depth, WEFT_EAGER_RING_MESSAGES);
}

int weft_target_on_frag(struct weft_ep *ep, const struct weft_frag_hdr *hdr, uint32_t len)
{
	struct weft_lane *lane = ep->user;
	struct weft_target *target = lane->conn->target;
	unsigned index = hdr->imm % WEFT_SLOTS;
	const struct weft_rx_slot *slot = weft_slot_at(lane->conn->rx, index);

	weft_lane_count_bytes(lane, len);
	if (weft_lane_is_one_sided(lane)) {
		if (weft_mr_in_gpu(slot->mr)) {
			target->unflushed |= lane->flush_bit;
			target->flush_slot = target->flush ? target->flush_slot : index;
		}
		count_arrival(target, hdr->imm);
	} else {
		bool is_staged = atomic_load_explicit(&lane->filling, memory_order_relaxed) !=
					 WEFT_RING_SLOT &&
				 weft_mr_in_gpu(slot->mr);

		if (is_staged)
			start_copy(lane, slot, hdr);
		/* Once it is counted its slot may be closed, which ends a lane that is filling. */
		atomic_store_explicit(&lane->filling, WEFT_RING_SLOT, memory_order_release);
		if (!is_staged)
			count_arrival(target, hdr->imm);
		if (weft_lane_is_ctrl(lane) && len <= WEFT_MAX_EAGER_BYTES)
			lane->conn->rx->unacked_copy_bytes += WEFT_MAX(len, entry_bytes(ep));
	}
	if (!atomic_load(&target->active) && !atomic_exchange(&target->active, true))
		weft_task_kick(target->task);
	return 0;
}

static void queue_credit(struct weft_conn *conn, const struct weft_rx_slot *slot)
{
	weft_credit_describe(conn, slot, weft_credit_push(conn->rx));
	conn->rx->credits_due = true;
}

void weft_target_expose(struct weft_conn *conn, unsigned slot, int32_t tag, void *data, size_t len,
			const struct weft_mr *mr)
{
	struct weft_rx_slot *opened = weft_slot_at(conn->rx, slot);

	WEFT_ASSERT(!weft_slot_is_open(opened));
	opened->tag = tag;
	opened->data = data;
	opened->capacity = len;
	opened->mr = mr;
	if (weft_mr_in_gpu(mr))
		conn->has_gpu_memory = true;
	atomic_store(&opened->open, WEFT_SLOT_OPEN | slot);
	queue_credit(conn, opened);
}

void weft_target_revoke(struct weft_conn *conn, unsigned slot, int32_t tag)
{
	struct weft_rx_slot *revoked = weft_slot_at(conn->rx, slot);

	revoked->tag = tag;
	atomic_store(&revoked->open, WEFT_SLOT_REVOKED);
	queue_credit(conn, revoked);
}

static void stop_lanes_filling(struct weft_conn *conn, unsigned slot)
{
	struct weft_lane *lane;

	WEFT_FOR_EACH_LANE(lane, conn, conn->up) {
		if (weft_lane_is_one_sided(lane)) {
			/* This waits for a packet that is being placed. */
			lane->ep->ops->get_progress(lane->ep);
		} else if (atomic_load(&lane->filling) == slot) {
			weft_lane_set_why(lane, "a region was deregistered under a put");
			weft_lane_abandon(lane);
		}
	}
}

bool weft_target_copy_is_done(struct weft_conn *conn, struct weft_gpu_copy *copy)
{
	int err = weft_stage_review(conn, copy);

	conn->target->copy_failed |= err && err != -EAGAIN;
	return !err;
}

/* A copy that is dropped is counted as done. With WEFT_RING_SLOT, none is dropped. */
static void reap_copies(struct weft_conn *conn, unsigned dropped_slot)
{
	struct weft_target *target = conn->target;
	struct weft_gpu_copy **link = &target->copying, *copy;

	for (bool has_all = false; *link || !has_all;) {
		if (!*link) {
			*link = atomic_exchange(&target->staged, NULL);
			has_all = true;
			continue;
		}
		copy = *link;
		if (copy->imm % WEFT_SLOTS != dropped_slot &&
		    !weft_target_copy_is_done(conn, copy)) {
			link = &copy->next;
			continue;
		}
		count_arrival(target, copy->imm);
		*link = copy->next;
		weft_gpu_copy_free(copy);
	}
}

void weft_target_close_slot(struct weft_conn *conn, unsigned slot)
{
	struct weft_rx_slot *closed = weft_slot_at(conn->rx, slot);
	struct weft_target *target = conn->target;
	bool was_exposed = is_exposed(closed);

	WEFT_ASSERT_LOCKED(conn);
	atomic_store(&closed->open, 0);
	if (!was_exposed)
		return;
	if (slot != WEFT_RING_SLOT) {
		stop_lanes_filling(conn, slot);
		reap_copies(conn, slot);
	}
	if (target->flush && target->flush_slot == slot) {
		weft_flush_cancel(target->flush);
		target->flush = NULL;
		target->unflushed |= target->flushing;
	}
	closed->mr = NULL;
	closed->data = NULL;
	closed->capacity = 0;
}

static uint8_t template_at(const struct weft_target *target, uint32_t at)
{
	return atomic_load_explicit(&target->template_of[at], memory_order_relaxed);
}

static void find_complete(struct weft_conn *conn)
{
	struct weft_target *target = conn->target;

	while (target->ring && target->complete - target->consumed < WEFT_RECORDS) {
		uint32_t at = target->complete % WEFT_RECORDS;
		uint32_t arrived = atomic_load(&target->arrived[at]), frags;

		if (arrived < RECORD_ARRIVED)
			return;
		frags = template_at(target, at) ? 0 : target->ring->records[at].frags;
		if (arrived - RECORD_ARRIVED < frags)
			return;
		if (arrived - RECORD_ARRIVED != frags) {
			weft_conn_fail(
				conn, -ENOTCONN,
				"the peer broke the protocol (it sent more fragments than its "
				"record counts); check the network for corruption");
			return;
		}
		atomic_store_explicit(&target->arrived[at], 0, memory_order_relaxed);
		target->complete++;
	}
}

static bool holds_gpu_memory(const struct weft_rx_slot *slot)
{
	return slot->capacity && weft_mr_in_gpu(slot->mr);
}

/* A read of any of the GPU's memory will do, in case the slot that was written last is closed. */
static void start_flush(struct weft_conn *conn)
{
	struct weft_target *target = conn->target;
	struct weft_rx_slot *slot = weft_slot_at(conn->rx, target->flush_slot);

	for (unsigned i = 0; i < WEFT_SLOTS && !holds_gpu_memory(slot); i++) {
		target->flush_slot = i;
		slot = weft_slot_at(conn->rx, i);
	}
	if (conn->flusher && holds_gpu_memory(slot))
		weft_flush_start(conn, target->unflushed, slot->data, slot->mr, &target->flush);
	target->flushing = target->unflushed;
	target->unflushed = 0;
	target->flushed = target->complete;
}

void weft_target_advance(struct weft_conn *conn)
{
	struct weft_target *target = conn->target;

	WEFT_ASSERT_LOCKED(conn);
	if (target->copying || atomic_load(&target->staged))
		reap_copies(conn, WEFT_RING_SLOT);
	if (target->flush && weft_flush_test(target->flush) != -EAGAIN) {
		target->flush = NULL;
		target->visible = target->flushed;
	}
	find_complete(conn);
	if (!target->flush && target->visible != target->complete && target->unflushed)
		start_flush(conn);
	if (!target->flush)
		target->visible = target->complete;
}

bool weft_target_is_busy(const struct weft_target *target)
{
	return target->copying || atomic_load(&target->staged) ||
	       target->consumed != target->complete;
}

const struct weft_record *weft_target_peek(const struct weft_target *target)
{
	uint32_t at = target->consumed % WEFT_RECORDS;
	uint8_t template_id;

	if (target->consumed == target->visible)
		return NULL;
	template_id = template_at(target, at);
	return template_id ? &target->templates[template_id] : &target->ring->records[at];
}

bool weft_target_consume(struct weft_conn *conn, struct weft_record *record)
{
	struct weft_target *target = conn->target;
	struct weft_rx_slot *ring = weft_slot_at(conn->rx, WEFT_RING_SLOT);
	const struct weft_record *oldest = weft_target_peek(target);
	struct weft_req req;

	if (!oldest)
		return false;
	*record = *oldest;
	target->consumed++;
	if (record->kind == WEFT_RECORD_SIGNAL)
		target->templates[record->template_id] = *record;
	weft_req_trace_start(conn, &req, record->kind);
	weft_req_trace_end(conn, &req, sizeof(*record));
	if (record->kind == WEFT_RECORD_REPORT ||
	    target->consumed - target->reported >= WEFT_RECORDS / 2) {
		target->reported = target->consumed;
		ring->tag = (int32_t)target->consumed;
		queue_credit(conn, ring);
	}
	return true;
}

void weft_target_shut_down(struct weft_conn *conn)
{
	weft_conn_shut_down(conn);
	for (unsigned slot = 0; slot < WEFT_SLOTS; slot++)
		weft_target_close_slot(conn, slot);
	conn->target = NULL;
}
