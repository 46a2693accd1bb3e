/*
 * The sending end: matching sends with credits, the retransmit ring, and cutting fragments.
 *
 * On a TCP connection a small message, or on a long path almost any, is copied to the retransmit
 * ring, and is done once the kernel has it. If no credit is at hand it is sent eagerly, and is
 * matched with its credit when that comes. Its offset in the ring is also its offset in the
 * receiver's eager ring, so the space is not reused until the credit shows that the receiver has
 * taken the message out.
 *
 * Any other message is a rendezvous: it waits for its credit, is read from the caller's buffer, and
 * is done when the peer has every fragment.
 */
#include "net/data/send.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "net/data/buffer.h"
#include "net/data/meter.h"
#include "net/data/post.h"
#include "net/data/progress.h"
#include "net/data/retransmit.h"
#include "net/data/stage.h"
#include "net/data/stripe.h"
#include "net/wire/record.h"

#define RING_ALIGN 64u

static int test_send(struct weft_req *req, int *sizes);

struct weft_tx *weft_tx_create(struct weft_conn *conn)
{
	struct weft_tx *tx = calloc(1, sizeof(*tx));

	if (!tx)
		return NULL;
	tx->ring = tx->usual_ring;
	tx->ring_bytes = sizeof(tx->usual_ring);
	STAILQ_INIT(&tx->backlog);
	TAILQ_INIT(&tx->credits);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(tx->sends); i++) {
		tx->sends[i].req = (struct weft_req){ conn, .test = test_send };
		SLIST_INSERT_HEAD(&tx->free, &tx->sends[i], free_link);
	}
	return tx;
}

void weft_tx_destroy(struct weft_tx *tx)
{
	if (tx->ring != tx->usual_ring)
		free(tx->ring);
	free(tx->requeued);
	free(tx);
}

static struct weft_retx *retx_at(struct weft_tx *tx, uint32_t index)
{
	return &tx->retx[index % WEFT_EAGER_RING_MESSAGES];
}

static inline int keep_credit(struct weft_tx *tx, const struct weft_ctrl_msg *msg)
{
	unsigned slot = msg->slot;
	struct weft_credit *credit = tx->credit_of_slot + slot % WEFT_SLOTS;

	if (weft_unlikely(credit->unused || slot > WEFT_SLOT_MASK))
		return -EPROTO;
	credit->msg = *msg;
	credit->unused = true;
	TAILQ_INSERT_TAIL(&tx->credits, credit, link);
	return 0;
}

/*
 * Give a credit to the oldest eager message of its tag, or else keep it. The receiver matches its
 * oldest receive of a tag with the oldest message too, so the two ends reach the same pairs.
 */
WEFT_NOINLINE static int match_eager(struct weft_tx *tx, const struct weft_ctrl_msg *msg)
{
	while (tx->retx_uncredited != tx->retx_head &&
	       !retx_at(tx, tx->retx_uncredited)->uncredited)
		tx->retx_uncredited++;
	for (uint32_t i = tx->retx_uncredited; i != tx->retx_head; i++) {
		struct weft_retx *retx = retx_at(tx, i);

		if (retx->uncredited && retx->hdr.tag == msg->tag) {
			retx->uncredited = false;
			return 0;
		}
	}
	return keep_credit(tx, msg);
}

int weft_send_on_credit(struct weft_conn *conn, const struct weft_ctrl_msg *msg)
{
	struct weft_tx *tx = conn->tx;

	WEFT_ASSERT_LOCKED(conn);
	tx->credits_received++;
	tx->credits_requested = false;
	return tx->retx_uncredited != tx->retx_head ? match_eager(tx, msg) : keep_credit(tx, msg);
}

/*
 * A slot's number changes with each use, and no use ends before its credit has arrived here. So an
 * equal number means the same credit, and only its address and keys are updated.
 */
int weft_send_on_regranted_credit(struct weft_conn *conn, const struct weft_ctrl_msg *msg)
{
	struct weft_ctrl_msg *known = &conn->tx->credit_of_slot[msg->slot % WEFT_SLOTS].msg;

	if (known->kind != WEFT_CTRL_CREDIT || known->slot != msg->slot)
		return weft_send_on_credit(conn, msg);
	known->memory = msg->memory;
	known->credit = msg->credit;
	return 0;
}

bool weft_send_request_credits(struct weft_conn *conn)
{
	const struct weft_ctrl_msg request = { .kind = WEFT_CTRL_CREDIT_REQ };

	return !weft_lane_send_ctrl(weft_ctrl_lane(conn), &request, 1);
}

static struct weft_credit *find_credit(struct weft_tx *tx, int tag)
{
	struct weft_credit *credit;

	TAILQ_FOREACH(credit, &tx->credits, link)
		if (credit->msg.tag == tag)
			break;
	return credit;
}

static inline uint32_t delivered_by(const struct weft_ep *ep)
{
	return atomic_load_explicit(&ep->delivered, memory_order_acquire);
}

static void retire_delivered(struct weft_lane *lane)
{
	uint32_t delivered = delivered_by(lane->ep);
	uint64_t outstanding_before = lane->outstanding;

	if (lane->retired == delivered)
		return;
	weft_tx_retire(lane, delivered);
	if (lane->conn->cache.paced)
		weft_stripe_measure(lane, outstanding_before);
}

static void trim_ring(struct weft_tx *tx)
{
	for (; tx->retx_tail != tx->retx_head; tx->retx_tail++) {
		const struct weft_retx *retx = retx_at(tx, tx->retx_tail);

		if (retx->unacked || retx->uncredited)
			break;
		tx->ring_tail = retx->ring_end;
		if (tx->retx_uncredited == tx->retx_tail)
			tx->retx_uncredited++;
	}
}

/* Find where len bytes would start in the ring. A message never wraps round the ring's end. */
static uint32_t ring_start(const struct weft_tx *tx, size_t len)
{
	if ((tx->ring_head & (tx->ring_bytes - 1)) + len <= tx->ring_bytes)
		return tx->ring_head;
	return (tx->ring_head | (tx->ring_bytes - 1)) + 1;
}

/* Try to change to the long ring. That is possible only while the ring is empty. */
WEFT_COLD WEFT_NOINLINE static bool use_long_ring(struct weft_tx *tx)
{
	char *ring;

	if (tx->ring != tx->usual_ring)
		return true;
	ring = tx->retx_head == tx->retx_tail ? malloc(WEFT_LONG_RING_BYTES) : NULL;
	if (!ring)
		return false;
	tx->ring = ring;
	tx->ring_bytes = WEFT_LONG_RING_BYTES;
	tx->ring_tail = tx->ring_head;
	return true;
}

bool weft_send_would_copy(const struct weft_conn *conn, size_t len, const struct weft_mr *mr)
{
	struct weft_tx *tx = conn->tx;

	return !conn->agreed.has_one_sided && !weft_mr_in_gpu(mr) &&
	       (len <= weft_conn_max_copy_bytes(conn) ||
		(tx->on_long_path && len <= WEFT_MAX_LONG_EAGER_BYTES && use_long_ring(tx))) &&
	       weft_lane_can_post(&conn->lanes[WEFT_CTRL_LANE]) &&
	       tx->retx_head - tx->retx_tail < WEFT_EAGER_RING_MESSAGES &&
	       (uint32_t)(ring_start(tx, len) + len - tx->ring_tail) <= tx->ring_bytes;
}

static void start_copied(struct weft_conn *conn, struct weft_send *send, int tag)
{
	struct weft_tx *tx = conn->tx;
	struct weft_retx *retx = retx_at(tx, tx->retx_head++);
	uint32_t start = ring_start(tx, send->size), offset = start & (tx->ring_bytes - 1);
	struct weft_frag_hdr hdr = { .tag = tag };
	uint32_t len = (uint32_t)send->size;

	if (len)
		memcpy(tx->ring + offset, send->data, len);
	tx->ring_head = start + WEFT_ROUND_UP(len, RING_ALIGN);
	if (send->credit) {
		hdr.imm = conn->rma ? send->imm : weft_imm(1, send->credit->slot);
		hdr.offset = send->put_offset;
	} else {
		hdr.ring_offset = offset;
		hdr.credits_seen = tx->credits_received;
	}
	*retx = (struct weft_retx){ .hdr = hdr,
				    .ring_offset = offset,
				    .len = len,
				    .ring_end = tx->ring_head,
				    .unacked = true,
				    .uncredited = !send->credit };
	/* A caller that has not tested its last send is in a burst, and a test will end that. */
	weft_post_copied(conn, retx, tx->last_copied && tx->last_copied->kind == WEFT_SEND_COPIED);
	tx->last_copied = send;
	send->kind = WEFT_SEND_COPIED;
	send->done_at_launch = weft_ctrl_lane(conn)->posted;
	if (weft_unlikely(conn->wakeup.service_idle)) {
		conn->wakeup.service_idle = false;
		weft_conn_kick(conn);
	}
}

/* Post the remaining fragments of a rendezvous send. Returns false if some must wait for a lane. */
static bool post_frags(struct weft_conn *conn, struct weft_send *send)
{
	do {
		uint32_t len = (uint32_t)WEFT_MIN(send->size - send->posted_bytes, send->frag_len);
		struct weft_lane *lane = weft_stripe_pick_lane(conn, send, len);

		if (!lane)
			return false;
		weft_post_send_frag(lane, send, send->posted_bytes, weft_post_len(send, len));
		send->posted_bytes += len;
		conn->tx->meter.posted_bytes += send->metered ? len : 0;
	} while (send->posted_bytes < send->size);
	return true;
}

/* Returns how many fragments the send has. */
static uint32_t start_rendezvous(struct weft_conn *conn, struct weft_send *send)
{
	struct weft_tx *tx = conn->tx;
	uint32_t frags = 1;

	send->kind = WEFT_SEND_RENDEZVOUS;
	send->posted_bytes = 0;
	send->frag_len = conn->cache.min_frag;
	if (send->size >= send->frag_len)
		weft_meter_on_start(conn, send);
	if (send->size >= conn->cache.fast_below) {
		send->frag_len = weft_stripe_frag_len(conn, send->size);
		frags = (uint32_t)WEFT_DIV_UP(send->size, send->frag_len);
	}
	send->undelivered = frags;
	if (conn->agreed.worker_lanes && !conn->cache.now_one_sided && !tx->wants_workers &&
	    send->size > weft_conn_max_copy_bytes(conn)) {
		tx->wants_workers = true;
		weft_conn_kick(conn);
	}
	if (!conn->rma)
		send->imm = weft_imm(send->undelivered, send->credit->slot);
	/* Its copy runs beside those of the sends that are ahead of it. */
	if (weft_unlikely(!conn->cache.now_one_sided && weft_mr_in_gpu(send->mr)) && send->size &&
	    conn->cache.credit_source)
		weft_stage_send(conn, send);
	/* Fragments that are waiting already go first. */
	if (tx->requeued || !STAILQ_EMPTY(&tx->backlog) || !post_frags(conn, send))
		STAILQ_INSERT_TAIL(&tx->backlog, send, backlog_link);
	return frags;
}

void weft_send_advance(struct weft_conn *conn)
{
	struct weft_tx *tx = conn->tx;
	struct weft_lane *lane;
	struct weft_send *send;

	WEFT_FOR_EACH_LANE(lane, conn, conn->up)
		if (lane->posted != lane->retired)
			retire_delivered(lane);
	trim_ring(tx);
	if (weft_unlikely(tx->requeued) && !weft_retransmit_requeued(conn))
		return;
	while ((send = STAILQ_FIRST(&tx->backlog)) && post_frags(conn, send))
		STAILQ_REMOVE_HEAD(&tx->backlog, backlog_link);
}

/* The fast path has one lane, so there is no pace to measure. */
WEFT_INLINE void drive(struct weft_conn *conn)
{
	if (!conn->cache.fast_ep || !STAILQ_EMPTY(&conn->tx->backlog))
		weft_conn_drive(conn);
	else if (weft_conn_poll_fast(conn))
		weft_tx_retire(conn->credits.lane, delivered_by(conn->cache.fast_ep));
}

void weft_send_drive(struct weft_conn *conn)
{
	drive(conn);
}

/* A run of copied sends needs nothing from the peer, so it reads the socket only now and then. */
void weft_send_poll_if_due(struct weft_conn *conn)
{
	struct weft_tx *tx = conn->tx;

	weft_conn_mark_active(conn);
	if (tx->retx_head - tx->retx_at_poll < WEFT_EAGER_RING_MESSAGES / 8 &&
	    tx->ring_head - tx->ring_at_poll < WEFT_EAGER_RING_BYTES / 4 && !tx->post_failed)
		return;
	tx->retx_at_poll = tx->retx_head;
	tx->ring_at_poll = tx->ring_head;
	weft_conn_drive(conn);
}

/* Decline a send that has no credit. Only a TCP receiver holds credits back, and so is asked. */
static int decline(struct weft_conn *conn, size_t len, int tag)
{
	struct weft_tx *tx = conn->tx;

	tx->declined = (struct weft_trace_request){ conn->trace->begun + 1, tag, len };
	if (!conn->agreed.has_one_sided && !tx->credits_requested)
		tx->credits_requested = weft_send_request_credits(conn);
	return weft_conn_on_wait(conn);
}

/* Take the first free send, and the credit unless that is NULL. */
static inline struct weft_send *take_send(struct weft_tx *tx, struct weft_credit *credit,
					  const void *data, size_t len, const struct weft_mr *mr)
{
	struct weft_send *send = SLIST_FIRST(&tx->free);

	if (credit) {
		TAILQ_REMOVE(&tx->credits, credit, link);
		credit->unused = false;
	}
	SLIST_REMOVE_HEAD(&tx->free, free_link);
	send->data = data;
	send->size = len;
	send->mr = mr;
	send->credit = credit ? &credit->msg : NULL;
	return send;
}

/*
 * The usual case on RDMA: one lane, the oldest credit and a small message. Otherwise returns NULL.
 */
static inline struct weft_send *send_fast(struct weft_conn *conn, const void *data, size_t len,
					  int tag, const struct weft_mr *mr)
{
	struct weft_tx *tx = conn->tx;
	struct weft_lane *lane = conn->credits.lane;
	struct weft_credit *credit;
	struct weft_send *send;

	if (!conn->cache.fast_ep || (TAILQ_EMPTY(&tx->credits) && !weft_conn_poll_fast(conn)))
		return NULL;
	credit = TAILQ_FIRST(&tx->credits);
	if (!credit || credit->msg.tag != tag || len > credit->msg.capacity ||
	    len >= conn->cache.fast_below || SLIST_EMPTY(&tx->free) ||
	    !STAILQ_EMPTY(&tx->backlog) || lane->posted - lane->retired > lane->inflight_mask)
		return NULL;
	send = take_send(tx, credit, data, len, mr);
	weft_req_trace_start(conn, &send->req, tag);
	send->kind = WEFT_SEND_RENDEZVOUS;
	send->undelivered = 1;
	send->imm = weft_imm(1, credit->msg.slot);
	weft_post_send_frag(lane, send, 0, (uint32_t)len);
	return send;
}

/* As send_fast(). A put whose region is revoked is left to post_frags(), which empties it. */
static inline bool put_fast(struct weft_conn *conn, struct weft_send *send)
{
	struct weft_lane *lane = conn->credits.lane;

	if (!conn->cache.fast_ep || send->size >= conn->cache.fast_below ||
	    send->credit->memory & WEFT_REVOKED || !STAILQ_EMPTY(&conn->tx->backlog) ||
	    lane->posted - lane->retired > lane->inflight_mask)
		return false;
	send->kind = WEFT_SEND_RENDEZVOUS;
	send->undelivered = 1;
	weft_post_send_frag(lane, send, 0, (uint32_t)send->size);
	return true;
}

struct weft_send *weft_send_start_put(struct weft_conn *conn, const struct weft_put *put,
				      uint32_t *frags)
{
	struct weft_send *send = take_send(conn->tx, NULL, put->data, put->len, put->mr);

	send->credit = &conn->tx->credit_of_slot[put->slot].msg;
	send->put_offset = put->offset;
	send->imm = weft_put_imm(put->record, put->slot, put->template_id);
	weft_req_trace_start(conn, &send->req, (int)put->slot);
	if (put_fast(conn, send)) {
		++*frags;
	} else if (weft_send_would_copy(conn, put->len, put->mr)) {
		start_copied(conn, send, 0);
		++*frags;
	} else {
		*frags += start_rendezvous(conn, send);
	}
	return send;
}

void weft_conn_allow_trimming(struct weft_conn *conn)
{
	conn->may_trim = true;
}

/*
 * Only the two sizes that net.h describes are trimmed. Any other send that does not fit means that
 * the ranks disagree, and trimming it would lose data silently.
 */
static bool can_trim(const struct weft_conn *conn, const void *data, size_t len,
		     const struct weft_mr *mr)
{
	return conn->may_trim && weft_mr_in_gpu(mr) &&
	       ((uintptr_t)data + len == mr->end || len == 1024 * WEFT_MIB);
}

WEFT_NOINLINE static int send_general(struct weft_conn *conn, const void *data, size_t len, int tag,
				      struct weft_mr *mr, struct weft_req **out)
{
	struct weft_tx *tx = conn->tx;
	struct weft_credit *credit = find_credit(tx, tag);
	bool copy = weft_send_would_copy(conn, len, mr);
	struct weft_send *send;

	if (!credit && !copy) {
		weft_conn_drive(conn);
		credit = find_credit(tx, tag);
		copy = weft_send_would_copy(conn, len, mr);
	}
	if (weft_unlikely(credit && len > credit->msg.capacity)) {
		if (credit->msg.capacity && can_trim(conn, data, len, mr))
			len = credit->msg.capacity;
		else
			weft_conn_fail_oversize(conn, len, credit->msg.capacity, tag);
	}
	if (weft_unlikely(conn->end.err)) {
		weft_conn_drive(conn);
		return weft_conn_result(conn);
	}
	if (weft_unlikely(SLIST_EMPTY(&tx->free)))
		return -EAGAIN;
	if (!credit && !copy)
		return decline(conn, len, tag);
	send = take_send(tx, credit, data, len, mr);
	weft_req_trace_start(conn, &send->req, tag);
	*out = &send->req;
	if (copy) {
		start_copied(conn, send, tag);
		weft_send_poll_if_due(conn);
	} else {
		start_rendezvous(conn, send);
	}
	return 0;
}

int weft_conn_send(struct weft_conn *conn, const void *data, size_t len, int tag,
		   struct weft_mr *mr, struct weft_req **out)
{
	int err = weft_buffer_check(conn, data, len, mr);
	struct weft_send *send;

	if (err)
		return err;
	weft_conn_lock(conn);
	send = send_fast(conn, data, len, tag, mr);
	if (send)
		*out = &send->req;
	else
		err = send_general(conn, data, len, tag, mr, out);
	weft_conn_unlock(conn);
	return err;
}

/*
 * A copied send is not done until the kernel has it. NCCL stops calling once a send is done, so the
 * message could otherwise wait behind a full socket until the service thread next looked.
 */
WEFT_INLINE bool is_done(const struct weft_conn *conn, const struct weft_send *send)
{
	const struct weft_lane *ctrl = &conn->lanes[WEFT_CTRL_LANE];
	uint32_t launched;

	if (send->undelivered)
		return false;
	if (send->kind == WEFT_SEND_RENDEZVOUS)
		return true;
	if (weft_lane_is_up(ctrl))
		launched = atomic_load_explicit(&ctrl->ep->launched, memory_order_relaxed);
	else
		launched = ctrl->retired;
	return (int32_t)(launched - send->done_at_launch) >= 0;
}

WEFT_INLINE void free_send(struct weft_conn *conn, struct weft_send *send)
{
	if (weft_unlikely(send->staged)) {
		weft_gpu_copy_free(send->staged);
		send->staged = NULL;
	}
	if (weft_unlikely(send->metered))
		weft_meter_on_done(conn, send);
	weft_req_trace_end(conn, &send->req, send->size);
	send->kind = WEFT_SEND_FREE;
	SLIST_INSERT_HEAD(&conn->tx->free, send, free_link);
}

bool weft_send_finish(struct weft_conn *conn, struct weft_send *send)
{
	if (!is_done(conn, send))
		return false;
	free_send(conn, send);
	return true;
}

static int test_send(struct weft_req *req, int *sizes)
{
	struct weft_send *send = WEFT_CONTAINER_OF(req, struct weft_send, req);
	struct weft_conn *conn = req->conn;

	weft_conn_lock(conn);
	if (!is_done(conn, send)) {
		drive(conn);
		if (!is_done(conn, send))
			return weft_conn_on_wait_and_unlock(conn);
	}
	if (sizes)
		*sizes = (int)WEFT_MIN(send->size, INT_MAX);
	free_send(conn, send);
	weft_conn_unlock(conn);
	return 0;
}

bool weft_send_uses(const struct weft_conn *conn, const struct weft_mr *mr)
{
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(conn->tx->sends); i++) {
		const struct weft_send *send = &conn->tx->sends[i];

		if (send->kind == WEFT_SEND_RENDEZVOUS && send->undelivered &&
		    (!mr || send->mr == mr))
			return true;
	}
	return false;
}

/* One lane carries all copied messages in order, so the newest is acknowledged last. */
static bool newest_copy_is_unacked(const struct weft_tx *tx)
{
	return tx->retx_head != tx->retx_tail &&
	       tx->retx[(tx->retx_head - 1) % WEFT_EAGER_RING_MESSAGES].unacked;
}

bool weft_send_has_unacked_copies(const struct weft_conn *conn)
{
	return conn->sender && !conn->end.err && newest_copy_is_unacked(conn->tx);
}

bool weft_send_has_lost_copies(const struct weft_conn *conn)
{
	return conn->sender && conn->end.err && newest_copy_is_unacked(conn->tx);
}
