/*
 * The sending end: pairing sends with credits, the replay ring, and putting pieces on lanes.
 *
 * A small message on TCP is copied to the replay ring, and is done once the kernel has it. If no
 * credit is at hand it goes eagerly, and pairs with its credit when that comes; until then its
 * place in the ring is also its home in the receiver's eager window. Any other message waits for
 * its credit, is read from the caller's buffer, and is done when the peer has every piece.
 */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "net/tx.h"

static int test_send(struct weft_req *req, int *sizes);

struct weft_tx *weft_tx_create(struct weft_conn *conn)
{
	struct weft_tx *tx = calloc(1, sizeof(*tx));

	if (!tx)
		return NULL;
	STAILQ_INIT(&tx->cutting);
	TAILQ_INIT(&tx->credits);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(tx->sends); i++) {
		tx->sends[i].req = (struct weft_req){ conn, .test = test_send };
		SLIST_INSERT_HEAD(&tx->free, &tx->sends[i], free_link);
	}
	return tx;
}

void weft_tx_destroy(struct weft_tx *tx)
{
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(tx->sends); i++)
		free(tx->sends[i].staged);
	free(tx->orphans);
	free(tx);
}

struct weft_flight *weft_flights_create(uint32_t depth)
{
	return calloc(depth, sizeof(struct weft_flight));
}

static struct kept *kept_at(struct weft_tx *tx, uint32_t counter)
{
	return &tx->kept[counter % WEFT_EAGER_RING_MESSAGES];
}

/* Both ends pair the oldest send with the oldest receive of a tag, and so agree. */
WEFT_NOINLINE static bool pair_with_eager(struct weft_tx *tx, int tag)
{
	while (tx->kept_unpaired != tx->kept_head && !kept_at(tx, tx->kept_unpaired)->uncredited)
		tx->kept_unpaired++;
	for (uint32_t i = tx->kept_unpaired; i != tx->kept_head; i++) {
		struct kept *kept = kept_at(tx, i);

		if (kept->uncredited && kept->label.tag == tag) {
			kept->uncredited = false;
			return true;
		}
	}
	return false;
}

int weft_send_heard_credit(struct weft_conn *conn, const struct weft_ctrl_msg *note)
{
	struct weft_tx *tx = conn->tx;
	struct credit *credit = &tx->credit_of_slot[note->slot % WEFT_SLOTS];

	tx->credits_heard++;
	tx->asked = false;
	if (tx->kept_unpaired != tx->kept_head && pair_with_eager(tx, note->tag))
		return 0;
	if (weft_unlikely(credit->unused || note->slot > WEFT_SLOT_MASK))
		return -EPROTO;
	credit->note = *note;
	credit->unused = true;
	TAILQ_INSERT_TAIL(&tx->credits, credit, link);
	return 0;
}

uint32_t weft_send_credits_heard(const struct weft_conn *conn)
{
	return conn->tx->credits_heard;
}

static struct credit *find_credit(struct weft_tx *tx, int tag)
{
	struct credit *credit;

	TAILQ_FOREACH(credit, &tx->credits, link)
		if (credit->note.tag == tag)
			break;
	return credit;
}

static inline void retire(struct weft_path *path)
{
	uint32_t delivered = atomic_load_explicit(&path->lane->delivered, memory_order_acquire);
	uint64_t before = path->outstanding;

	if (path->retired == delivered)
		return;
	weft_tx_retire(path, delivered);
	if (path->conn->paced)
		weft_stripe_measure(path, before);
}

static void trim_ring(struct weft_tx *tx)
{
	for (; tx->kept_tail != tx->kept_head; tx->kept_tail++) {
		const struct kept *kept = kept_at(tx, tx->kept_tail);

		if (kept->unacked || kept->uncredited)
			break;
		tx->ring_tail = kept->end;
		tx->kept_unpaired += tx->kept_unpaired == tx->kept_tail;
	}
}

/* Where len bytes would start in the ring: a message never wraps. */
static uint32_t ring_start(const struct weft_tx *tx, size_t len)
{
	if (tx->ring_head % WEFT_EAGER_RING_BYTES + len <= WEFT_EAGER_RING_BYTES)
		return tx->ring_head;
	return (uint32_t)WEFT_ROUND_UP(tx->ring_head, WEFT_EAGER_RING_BYTES);
}

static bool can_copy(const struct weft_conn *conn, size_t len, const struct weft_mr *mr)
{
	const struct weft_tx *tx = conn->tx;

	return !conn->rdma && len <= weft_conn_small_bytes(conn) && !weft_mr_in_gpu(mr) &&
	       weft_path_has_room(conn->paths) &&
	       tx->kept_head - tx->kept_tail < WEFT_EAGER_RING_MESSAGES &&
	       (uint32_t)(ring_start(tx, len) + len - tx->ring_tail) <= WEFT_EAGER_RING_BYTES;
}

static void send_copy(struct weft_conn *conn, struct send *send, int tag)
{
	struct weft_tx *tx = conn->tx;
	struct kept *kept = kept_at(tx, tx->kept_head++);
	uint32_t start = ring_start(tx, send->size), home = start % WEFT_EAGER_RING_BYTES;
	struct weft_frag_hdr label = { .tag = tag };
	uint32_t len = (uint32_t)send->size;

	if (len)
		memcpy(tx->ring + home, send->data, len);
	tx->ring_head = start + WEFT_ROUND_UP(len, 64u);
	if (send->credit) {
		label.imm = 1u << WEFT_SLOT_BITS | send->credit->slot;
	} else {
		label.ring_offset = home;
		label.credits_seen = tx->credits_heard;
	}
	*kept = (struct kept){ label, home, len, tx->ring_head, true, !send->credit };
	weft_tx_put_kept(conn, kept);
	send->state = COPIED;
	send->launch = conn->paths[WEFT_CTRL_LANE].put;
	if (weft_unlikely(conn->dozing)) {
		conn->dozing = false;
		weft_conn_stir(conn);
	}
}

/* Away from RDMA's main lanes, memory is pinned or staged as it is needed. */
WEFT_NOINLINE static bool can_stand_in(struct weft_path *path, struct send *send)
{
	struct weft_region *region = send->mr && send->size ? send->mr->region : NULL;
	struct weft_conn *conn = path->conn;
	bool in_gpu = region && region->gpu;

	if (conn->placed && region && weft_region_pin(region, path->rail, path->why)) {
		weft_path_failed(path);
		return false;
	}
	if (conn->placed || !send->size)
		return true;
	if (!send->credit->rdma_only && (!in_gpu || region->stager))
		return !in_gpu || send->staged || (!conn->fault.err && weft_stage_send(conn, send));
	if (!conn->mending.stuck)
		weft_conn_stir(conn);
	conn->mending.stuck = true;
	return false;
}

struct weft_path *weft_tx_lane_for(struct weft_conn *conn, struct send *send, uint32_t len)
{
	struct weft_path *path = weft_stripe_path(conn, len);

	if (!path ||
	    !weft_path_has_room(path)) /* as after an abort, when the registration is gone */
		return NULL;
	if (conn->rdma ? conn->active & WEFT_PRIMARY_LANES : !weft_mr_in_gpu(send->mr))
		return path;
	return can_stand_in(path, send) ? path : NULL;
}

/* Put the rest of a direct send. Returns false if the lanes filled up first. */
static bool cut_pieces(struct weft_conn *conn, struct send *send)
{
	do {
		uint32_t len = (uint32_t)WEFT_MIN(send->size - send->cut, send->piece_len);
		struct weft_path *path = weft_tx_lane_for(conn, send, len);

		if (!path)
			return false;
		weft_tx_put_piece(path, send, send->cut, len);
		send->cut += len;
	} while (send->cut < send->size);
	return true;
}

static void send_direct(struct weft_conn *conn, struct send *send)
{
	struct weft_tx *tx = conn->tx;

	send->state = DIRECT;
	send->cut = 0;
	send->undelivered = 1;
	send->piece_len = conn->min_frag;
	if (send->size > send->piece_len) {
		send->piece_len = weft_stripe_length(conn, send->size);
		send->undelivered = (uint32_t)WEFT_DIV_UP(send->size, send->piece_len);
	}
	if (conn->joinable && !conn->placed && !conn->mending.bulk_wanted &&
	    send->size > weft_conn_small_bytes(conn)) {
		conn->mending.bulk_wanted = true;
		weft_conn_stir(conn);
	}
	send->ticket = send->undelivered << WEFT_SLOT_BITS | send->credit->slot;
	if (tx->orphans || !STAILQ_EMPTY(&tx->cutting) || !cut_pieces(conn, send))
		STAILQ_INSERT_TAIL(&tx->cutting, send, link);
}

void weft_send_advance(struct weft_conn *conn)
{
	struct weft_tx *tx = conn->tx;
	struct weft_path *path;
	struct send *send;

	WEFT_EACH_PATH(path, conn, conn->up)
		if (path->put != path->retired)
			retire(path);
	trim_ring(tx);
	if (weft_unlikely(tx->orphans) && !weft_replay_advance(conn))
		return;
	while ((send = STAILQ_FIRST(&tx->cutting)) && cut_pieces(conn, send))
		STAILQ_REMOVE_HEAD(&tx->cutting, link);
}

/* A run of small sends needs nothing from the peer, so it reads the socket only now and then. */
static void poll_if_due(struct weft_conn *conn)
{
	struct weft_tx *tx = conn->tx;

	weft_conn_attend(conn);
	if (tx->kept_head - tx->kept_at_poll < WEFT_EAGER_RING_MESSAGES / 8 &&
	    tx->ring_head - tx->ring_at_poll < WEFT_EAGER_RING_BYTES / 4 && !tx->troubled)
		return;
	tx->kept_at_poll = tx->kept_head;
	tx->ring_at_poll = tx->ring_head;
	weft_conn_drive(conn);
}

static int decline(struct weft_conn *conn, size_t len, int tag)
{
	struct weft_tx *tx = conn->tx;

	tx->declined = (struct weft_trace_request){
		conn->trace->begun + 1, tag, len
	}; /* An RDMA receiver grants every credit at once, unasked. */
	if (!conn->rdma && !tx->asked)
		tx->asked = !weft_path_tell(
			conn->paths, &(struct weft_ctrl_msg){ .kind = WEFT_CTRL_CREDIT_REQ }, 1);
	return weft_conn_wait(conn);
}

/* Take the first free send, and the credit if there is one. */
static inline struct send *take_send(struct weft_tx *tx, struct credit *credit, const void *data,
				     size_t len, const struct weft_mr *mr)
{
	struct send *send = SLIST_FIRST(&tx->free);

	if (credit) {
		TAILQ_REMOVE(&tx->credits, credit, link);
		credit->unused = false;
	}
	SLIST_REMOVE_HEAD(&tx->free, free_link);
	send->data = data;
	send->size = len;
	send->mr = mr;
	send->credit = credit ? &credit->note : NULL;
	return send;
}

/* The usual case on RDMA: one lane, the oldest credit, one piece. NULL if it is not that. */
static inline struct send *send_plainly(struct weft_conn *conn, const void *data, size_t len,
					int tag, const struct weft_mr *mr)
{
	struct weft_tx *tx = conn->tx;
	struct weft_path *path = conn->lead;
	struct credit *credit;
	struct send *send;

	if (!conn->lone || (TAILQ_EMPTY(&tx->credits) && !weft_conn_poll_lone(conn)))
		return NULL;
	credit = TAILQ_FIRST(&tx->credits);
	if (!credit || credit->note.tag != tag || len > credit->note.capacity ||
	    len > path->lane->max_frag || SLIST_EMPTY(&tx->free) || !STAILQ_EMPTY(&tx->cutting) ||
	    path->put - path->retired > path->mask)
		return NULL;
	send = take_send(tx, credit, data, len, mr);
	weft_req_trace_start(conn, &send->req, tag);
	send->state = DIRECT;
	send->undelivered = 1;
	send->ticket = 1u << WEFT_SLOT_BITS | credit->note.slot;
	weft_tx_put_piece(path, send, 0, (uint32_t)len);
	return send;
}

void weft_conn_allow_trimming(struct weft_conn *conn)
{
	conn->trims = true;
}

/* Any other send that does not fit means that the ranks disagree, and would lose data silently. */
static bool may_trim(const struct weft_conn *conn, const void *data, size_t len,
		     const struct weft_mr *mr)
{
	return conn->trims && weft_mr_in_gpu(mr) &&
	       ((uintptr_t)data + len == mr->end || len == 1024 * WEFT_MIB);
}

WEFT_NOINLINE static int start_send(struct weft_conn *conn, const void *data, size_t len, int tag,
				    struct weft_mr *mr, struct weft_req **out)
{
	struct weft_tx *tx = conn->tx;
	struct credit *credit = find_credit(tx, tag);
	bool copy = can_copy(conn, len, mr);
	struct send *send;

	if (!credit && !copy) {
		weft_conn_drive(conn);
		credit = find_credit(tx, tag);
		copy = can_copy(conn, len, mr);
	}
	if (weft_unlikely(credit && len > credit->note.capacity)) {
		if (credit->note.capacity && may_trim(conn, data, len, mr))
			len = credit->note.capacity;
		else
			weft_conn_oversize(conn, len, credit->note.capacity, tag);
	}
	if (weft_unlikely(conn->fault.err)) {
		weft_conn_drive(conn);
		return weft_conn_verdict(conn);
	}
	if (weft_unlikely(SLIST_EMPTY(&tx->free)))
		return -EAGAIN;
	if (!credit && !copy)
		return decline(conn, len, tag);
	send = take_send(tx, credit, data, len, mr);
	weft_req_trace_start(conn, &send->req, tag);
	*out = &send->req;
	if (copy) {
		send_copy(conn, send, tag);
		poll_if_due(conn);
	} else {
		send_direct(conn, send);
	}
	return 0;
}

int weft_conn_send(struct weft_conn *conn, const void *data, size_t len, int tag,
		   struct weft_mr *mr, struct weft_req **out)
{
	int err = weft_conn_check_buffer(conn, data, len, mr);
	struct send *send;

	if (err)
		return err;
	weft_conn_lock(conn);
	send = send_plainly(conn, data, len, tag, mr);
	if (send)
		*out = &send->req;
	else
		err = start_send(conn, data, len, tag, mr, out);
	weft_conn_unlock(conn);
	return err;
}

/* A copy waits for the kernel, or it could sit in a full socket until the service thread's tick. */
static bool is_done(const struct weft_conn *conn, const struct send *send)
{
	const struct weft_ep *home = conn->paths[WEFT_CTRL_LANE].lane;
	uint32_t launched;

	if (send->state == DIRECT)
		return !send->undelivered;
	launched = weft_path_up(conn->paths)
			   ? atomic_load_explicit(&home->launched, memory_order_relaxed)
			   : conn->paths[WEFT_CTRL_LANE].retired;
	return (int32_t)(launched - send->launch) >= 0;
}

static int test_send(struct weft_req *req, int *sizes)
{
	struct send *send = WEFT_CONTAINER_OF(req, struct send, req);
	struct weft_conn *conn = req->conn;

	weft_conn_lock(conn);
	if (!is_done(conn, send)) {
		if (!conn->lone || !STAILQ_EMPTY(&conn->tx->cutting))
			weft_conn_drive(conn);
		else if (weft_conn_poll_lone(conn))
			retire(conn->lead);
		if (!is_done(conn, send))
			return weft_conn_not_yet(conn);
	}
	if (sizes)
		*sizes = (int)WEFT_MIN(send->size, INT_MAX);
	if (weft_unlikely(send->staged)) {
		free(send->staged);
		send->staged = NULL;
	}
	weft_req_trace_end(conn, req, send->size);
	send->state = FREE;
	SLIST_INSERT_HEAD(&conn->tx->free, send, free_link);
	weft_conn_unlock(conn);
	return 0;
}

bool weft_send_uses(const struct weft_conn *conn, const struct weft_mr *mr)
{
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(conn->tx->sends); i++) {
		const struct send *send = &conn->tx->sends[i];

		if (send->state == DIRECT && send->undelivered && (!mr || send->mr == mr))
			return true;
	}
	return false;
}

bool weft_send_owes(const struct weft_conn *conn)
{
	const struct weft_tx *tx = conn->tx;

	/* One lane carries all copies, in order, so the newest is acknowledged last. */
	return tx->kept_head != tx->kept_tail &&
	       tx->kept[(tx->kept_head - 1) % WEFT_EAGER_RING_MESSAGES].unacked;
}
