#include "net/rma/origin.h"

#include <stdlib.h>

#include "net/api/holder.h"
#include "net/data/progress.h"
#include "net/data/send.h"
#include "net/rma/accept.h"

/* The answers to gets come by another connection, and may follow the end of this one. */
#define GET_GRACE_NS (200 * WEFT_MSEC)

static struct weft_rma_origin *create(struct weft_rma_group *group, int rank, int *err)
{
	struct weft_rma_origin *origin = calloc(1, sizeof(*origin));

	if (!origin) {
		*err = weft_fail(ENOMEM, "cannot allocate a connection to rank %d", rank);
		return NULL;
	}
	origin->group = group;
	origin->rank = rank;
	STAILQ_INIT(&origin->queued);
	STAILQ_INIT(&origin->replies);
	STAILQ_INIT(&origin->gets);
	origin->err = weft_rma_ring_create(group, &origin->ring, &origin->ring_mr);
	if (!origin->err)
		origin->err = weft_rma_connect(group, rank, &origin->conn);
	return origin;
}

void weft_origin_destroy(struct weft_rma_origin *origin)
{
	if (origin->connected && !origin->group->scope)
		weft_conn_linger(origin->conn);
	if (origin->conn)
		weft_conn_close(origin->conn);
	weft_rma_ring_destroy(origin->ring, origin->ring_mr);
	free(origin);
}

static bool has_queued(const struct weft_rma_origin *origin)
{
	return !STAILQ_EMPTY(&origin->queued) || !STAILQ_EMPTY(&origin->replies);
}

static bool is_sending(const struct weft_rma_origin *origin)
{
	return has_queued(origin) || origin->send_tail != origin->send_head;
}

/*
 * The trace takes a wait to be over when a send begins or ends. A get's answer and a revoked
 * region do neither. Only holders of the group's lock list an origin's waits.
 */
static void forget_waits(struct weft_rma_origin *origin)
{
	if (!origin->err)
		origin->conn->trace->open_count = 0;
}

static void update_busy(struct weft_rma_origin *origin)
{
	bool busy = is_sending(origin) || origin->open_gets;

	if (busy && !origin->busy)
		LIST_INSERT_HEAD(&origin->group->busy, origin, link);
	if (!busy && origin->busy) {
		LIST_REMOVE(origin, link);
		forget_waits(origin);
	}
	origin->busy = busy;
}

static void end_oldest_send(struct weft_rma_origin *origin, int result)
{
	struct weft_rma_req *req = origin->sends[origin->send_tail++ % WEFT_MAX_SENDS].req;

	if (!req || --req->open_sends || req->is_queued)
		return;
	origin->open_replies -= req->kind == WEFT_RMA_REPLY;
	weft_rma_req_end(req, result);
}

static void reap_sends(struct weft_rma_origin *origin)
{
	while (origin->send_tail != origin->send_head) {
		const struct weft_origin_send *sent =
			&origin->sends[origin->send_tail % WEFT_MAX_SENDS];
		bool copied = sent->send->kind == WEFT_SEND_COPIED;

		if (!weft_send_finish(origin->conn, sent->send))
			return;
		if (copied || sent->to_gpu)
			weft_origin_on_send_done(origin, sent, copied);
		end_oldest_send(origin, 0);
		origin->group->thread.moves++;
	}
}

static void fail_queue(struct weft_rma_queue *queue, int err)
{
	struct weft_rma_req *req;

	while ((req = STAILQ_FIRST(queue))) {
		STAILQ_REMOVE_HEAD(queue, link);
		weft_rma_req_end(req, err);
	}
}

/* The connection has ended, so no lane reads a request's memory any more. */
static void fail_requests(struct weft_rma_origin *origin, int err)
{
	origin->err = err;
	origin->has_dropped_replies = origin->open_replies != 0;
	while (origin->send_tail != origin->send_head)
		end_oldest_send(origin, err);
	fail_queue(&origin->queued, err);
	fail_queue(&origin->replies, err);
	fail_queue(&origin->gets, err);
	origin->open_gets = origin->queued_replies = origin->open_replies = 0;
}

/* Tell the trace, and in the end the user, what is awaited that is not a send. */
static void describe_wait(struct weft_rma_origin *origin)
{
	const struct weft_rma_req *queued = STAILQ_FIRST(&origin->queued);
	const struct weft_rma_req *req = queued ? queued : STAILQ_FIRST(&origin->gets);
	struct weft_conn *conn = origin->conn;
	uint64_t patience = WEFT_STALLS_TO_DUMP * weft_conn_stall_ns(conn);

	conn->tx->declined =
		(struct weft_trace_request){ conn->trace->begun + (req != NULL),
					     (int32_t)origin->awaited_region, req ? req->len : 0 };
	conn->tx->declined_awaits = queued ? WEFT_AWAITS_CREDIT : WEFT_AWAITS_DATA;
	if (!origin->awaited_region || origin->awaited_since == UINT64_MAX ||
	    weft_now() - origin->awaited_since < patience)
		return;
	origin->awaited_since = UINT64_MAX;
	weft_conn_warn(conn, WEFT_NOTICE_RMA,
		       "an operation has waited %llu ms for that rank to register region %u. All "
		       "ranks must register their windows in the same order",
		       (unsigned long long)(patience / WEFT_MSEC), origin->awaited_region);
}

/* If the peer has gone, this connection ends meanwhile too, and with a better explanation. */
static void fail_if_unanswered(struct weft_rma_origin *origin)
{
	uint64_t ended_at = origin->group->peers[origin->rank].server_ended_at;

	if (origin->open_gets && ended_at && weft_now() - ended_at >= WEFT_SEC)
		weft_conn_fail(
			origin->conn, -ENOTCONN,
			"the connection by which it answers gets and flushes has ended; look at "
			"that rank's log first");
}

static void on_wait(struct weft_rma_origin *origin)
{
	struct weft_conn *conn = origin->conn;
	int err;

	if (conn->end.err && !is_sending(origin) &&
	    weft_now() < conn->end.shutdown_at + GET_GRACE_NS)
		return;
	fail_if_unanswered(origin);
	describe_wait(origin);
	err = weft_conn_on_wait(conn);
	if (err == -EAGAIN)
		return;
	weft_conn_abort_requests(conn);
	fail_requests(origin, err);
}

static void post_and_reap(struct weft_rma_origin *origin)
{
	reap_sends(origin);
	if (!has_queued(origin))
		return;
	weft_origin_post(origin);
	if (!origin->conn->agreed.has_one_sided) {
		weft_send_poll_if_due(origin->conn);
		reap_sends(origin);
	}
}

static bool is_connected(struct weft_rma_origin *origin)
{
	int err = origin->connected ? 0 : weft_conn_hand_over(origin->conn);

	if (err && err != -EAGAIN)
		fail_requests(origin, err);
	origin->connected = !err;
	return !err;
}

static bool must_wait(const struct weft_rma_origin *origin, const struct weft_rma_req *awaited)
{
	return awaited ? awaited->result == -EAGAIN : is_sending(origin) || origin->open_gets;
}

void weft_origin_step(struct weft_rma_origin *origin, const struct weft_rma_req *awaited)
{
	struct weft_conn *conn = origin->conn;

	if (origin->busy && is_connected(origin)) {
		weft_conn_lock(conn);
		post_and_reap(origin);
		if (must_wait(origin, awaited)) {
			weft_send_drive(conn);
			post_and_reap(origin);
		}
		if (must_wait(origin, awaited)) {
			weft_rma_has_moved(origin->group, conn, &origin->moved_frags);
			on_wait(origin);
		}
		weft_conn_unlock(conn);
		weft_lock_offer(&conn->lock);
	}
	update_busy(origin);
}

/* A peer that has exited may have had everything, and may be needed no more, so it is no error. */
void weft_origin_review(struct weft_rma_origin *origin)
{
	struct weft_conn *conn = origin->conn;

	if (!origin->connected || origin->busy || origin->err || origin->has_told_of_end)
		return;
	weft_conn_lock(conn);
	origin->has_told_of_end = conn->state == WEFT_CONN_ENDED;
	if (origin->has_told_of_end && conn->end.peer_exited)
		weft_conn_warn(conn, WEFT_LOG_ONLY, "%s", conn->end.text);
	else if (origin->has_told_of_end && !conn->end.peer_closed &&
		 weft_send_has_lost_copies(conn))
		origin->err = weft_rma_set_error(origin->group, weft_conn_result(conn));
	weft_conn_unlock(conn);
}

static void enqueue(struct weft_rma_origin *origin, struct weft_rma_req *req)
{
	req->is_queued = true;
	if (req->kind == WEFT_RMA_REPLY) {
		STAILQ_INSERT_TAIL(&origin->replies, req, link);
		origin->queued_replies++;
		origin->open_replies++;
	} else {
		STAILQ_INSERT_TAIL(&origin->queued, req, link);
	}
}

/* An idle RDMA lane may hold news of a deregistration. Reading that spares a fault. */
static int submit_connected(struct weft_rma_origin *origin, struct weft_rma_req *req, bool more)
{
	struct weft_conn *conn = origin->conn;
	int err = 0;

	weft_conn_lock(conn);
	if (!origin->busy && conn->cache.now_one_sided)
		weft_send_drive(conn);
	if (req->kind != WEFT_RMA_REPLY)
		err = weft_origin_check(origin, req);
	if (!err)
		enqueue(origin, req);
	if (!more)
		post_and_reap(origin);
	weft_conn_unlock(conn);
	return err;
}

void weft_origin_submit(struct weft_rma_req *req, bool more)
{
	struct weft_rma_group *group = req->group;
	struct weft_rma_origin **origin = &group->peers[req->rank].origin;
	int err = 0;

	if (weft_unlikely(!*origin))
		*origin = create(group, req->rank, &err);
	if (*origin)
		err = (*origin)->err;
	if (*origin && !err) {
		if ((*origin)->connected)
			err = submit_connected(*origin, req, more);
		else
			enqueue(*origin, req);
		update_busy(*origin);
	}
	if (err && *origin && req->kind == WEFT_RMA_REPLY)
		(*origin)->has_dropped_replies = true;
	if (err)
		weft_rma_req_end(req, err);
}

bool weft_origin_on_get_done(struct weft_rma_origin *origin, bool failed)
{
	struct weft_rma_req *req = STAILQ_FIRST(&origin->gets);

	if (!req)
		return origin->err != 0;
	STAILQ_REMOVE_HEAD(&origin->gets, link);
	origin->open_gets--;
	forget_waits(origin);
	if (failed)
		weft_notice(WEFT_NOTICE_RMA,
			    "rank %d: a get of %zu bytes at offset %llu is for region %u, which "
			    "rank %d has deregistered",
			    origin->group->rank, req->len, (unsigned long long)req->remote.offset,
			    req->remote.region, origin->rank);
	weft_rma_req_end(req, failed ? -ERANGE : 0);
	return true;
}

static bool req_uses(const struct weft_rma_req *req, const struct weft_rma_region *region)
{
	return req && (req->source == region || req->local.region == region->id);
}

static bool queue_uses(const struct weft_rma_queue *queue, const struct weft_rma_region *region)
{
	const struct weft_rma_req *req;

	STAILQ_FOREACH(req, queue, link)
		if (req_uses(req, region))
			return true;
	return false;
}

bool weft_origin_uses(const struct weft_rma_origin *origin, const struct weft_rma_region *region)
{
	if (!region)
		return origin->busy;
	for (uint32_t i = origin->send_tail; i != origin->send_head; i++)
		if (req_uses(origin->sends[i % WEFT_MAX_SENDS].req, region))
			return true;
	return queue_uses(&origin->queued, region) || queue_uses(&origin->replies, region) ||
	       queue_uses(&origin->gets, region);
}

void weft_origin_abort(struct weft_rma_origin *origin)
{
	struct weft_conn *conn = origin->conn;

	weft_conn_lock(conn);
	weft_conn_abort_requests(conn);
	fail_requests(origin, conn->end.err);
	weft_conn_unlock(conn);
	update_busy(origin);
}
