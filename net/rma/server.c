#include "net/rma/server.h"

#include <stdlib.h>

#include "base/text.h"
#include "net/api/holder.h"
#include "net/cm/linger.h"
#include "net/data/credit.h"
#include "net/data/progress.h"
#include "net/rma/accept.h"
#include "net/rma/origin.h"

#define QUIET_NS (20 * WEFT_MSEC)

static void break_protocol(struct weft_server *server, const char *how)
{
	weft_conn_fail(server->conn, -ENOTCONN,
		       "the peer broke the protocol (%s); check the network for corruption", how);
	server->finished = true;
}

static void expose(struct weft_server *server, unsigned slot, struct weft_rma_region *region)
{
	server->slots[slot].region = region;
	weft_target_expose(server->conn, slot, server->slots[slot].tag, region->data, region->len,
			   region->mr);
}

/* A region that is not registered yet gets its credit when it is. */
static void on_bind(struct weft_server *server, const struct weft_record *record)
{
	int32_t tag = (int32_t)(server->target.consumed - 1);
	struct weft_rma_region *region;

	if (record->slot == WEFT_RING_SLOT || !record->region) {
		break_protocol(server, "it bound the ring's slot, or no region");
		return;
	}
	weft_target_close_slot(server->conn, record->slot);
	server->slots[record->slot] = (struct weft_server_slot){ record->region, tag, NULL };
	LIST_FOREACH(region, &server->group->regions, link)
		if (region->id == record->region)
			break;
	if (region)
		expose(server, record->slot, region);
	else if (record->region <= server->group->last_region)
		weft_target_revoke(server->conn, record->slot, tag);
}

/* Returns NULL if the slot's region is deregistered, or if the origin has broken the protocol. */
static struct weft_rma_region *region_of(struct weft_server *server,
					 const struct weft_record *record, uint64_t len)
{
	struct weft_rma_region *region = server->slots[record->slot].region;

	if (!region || weft_rma_fits(record->offset, len, region->len))
		return region;
	break_protocol(server, "a signal or a get is outside its region");
	return NULL;
}

static bool adds_to_same_word(const struct weft_record *next, const struct weft_record *record)
{
	return next && next->kind == WEFT_RECORD_SIGNAL && next->slot == record->slot &&
	       next->offset == record->offset;
}

/* An addition to GPU memory is slow, so a run of signals to one word makes only one. */
static void on_signal(struct weft_server *server, const struct weft_record *record)
{
	struct weft_rma_region *region = region_of(server, record, sizeof(uint64_t));
	struct weft_record next;

	if (!region)
		return;
	if (((uintptr_t)region->data | record->offset) % sizeof(uint64_t)) {
		break_protocol(server, "a signal's word is not aligned");
		return;
	}
	server->signal = (struct weft_signal){ .region = region,
					       .offset = record->offset,
					       .value = record->value };
	while (adds_to_same_word(weft_target_peek(&server->target), record) &&
	       weft_target_consume(server->conn, &next))
		server->signal.value += next.value;
}

/* The reply is only queued, since a thread may not hold the locks of two connections. */
static void on_get(struct weft_server *server, const struct weft_record *record,
		   struct weft_rma_queue *replies)
{
	const struct weft_rma_region *region =
		record->len ? region_of(server, record, record->len) : NULL;
	struct weft_rma_req *reply;

	if (region && region->leaving)
		region = NULL;
	if (region && !record->region)
		break_protocol(server, "a get has no destination");
	if (server->finished)
		return;
	reply = weft_rma_req_create(server->group, WEFT_RMA_REPLY, server->rank);
	if (!reply) {
		weft_conn_fail(server->conn, -ENOMEM, "there is no memory to answer a get");
		server->finished = true;
		return;
	}
	reply->source = region;
	reply->failed = record->len && !region;
	reply->len = region ? record->len : 0;
	reply->local.offset = record->offset;
	reply->remote = (struct weft_rma_place){ record->region, record->region_offset };
	STAILQ_INSERT_TAIL(replies, reply, link);
}

static void on_record(struct weft_server *server, const struct weft_record *record,
		      struct weft_rma_queue *replies)
{
	struct weft_rma_origin *origin = server->group->peers[server->rank].origin;

	switch (record->kind) {
	case WEFT_RECORD_BIND:
		on_bind(server, record);
		break;
	case WEFT_RECORD_SIGNAL:
		on_signal(server, record);
		break;
	case WEFT_RECORD_GET:
		if (origin && origin->queued_replies >= WEFT_MAX_GETS)
			break_protocol(server, "it has too many gets open");
		on_get(server, record, replies);
		break;
	case WEFT_RECORD_GET_DONE:
		if (!origin || !weft_origin_on_get_done(origin, record->failed))
			break_protocol(server, "it answered a get that was never sent");
		break;
	case WEFT_RECORD_REPORT:
		break;
	default:
		break_protocol(server, "a record is of no known kind");
	}
}

/* A signal is strong, so the records behind one wait until it is visible. */
static void act_on_records(struct weft_server *server, struct weft_rma_queue *replies)
{
	struct weft_record record;

	while (!server->finished) {
		if (server->signal.region)
			weft_signal_step(&server->signal, server->conn);
		if (server->signal.region || !weft_target_consume(server->conn, &record))
			return;
		on_record(server, &record, replies);
		server->group->thread.moves++;
	}
}

/*
 * The origin's operations fail with its connection. This rank may need nothing more of it, so only
 * a failure of its own host is an error here.
 */
static void finish(struct weft_server *server)
{
	struct weft_conn *conn = server->conn;
	bool own_failure = conn->end.err != -ENOTCONN;

	server->finished = true;
	weft_signal_cancel(&server->signal);
	weft_conn_shut_down(conn);
	if (server->rank < server->group->ranks)
		server->group->peers[server->rank].server_ended_at = weft_now();
	if (own_failure)
		weft_rma_set_error(server->group, conn->end.err);
	if (server->target.copy_failed && !own_failure) {
		weft_rma_set_error(server->group, -EFAULT);
		weft_conn_warn(conn, WEFT_NOTICE_RMA,
			       "its last puts or signals are lost, because a copy of GPU memory "
			       "has failed");
		return;
	}
	if (conn->end.peer_exited && !own_failure)
		weft_conn_warn(conn, WEFT_LOG_ONLY, "no more signals will come: %s",
			       conn->end.text);
	else if (own_failure || !conn->end.peer_closed)
		weft_conn_result(conn);
}

/* What had arrived before the peer closed or exited is still acted on. */
static bool is_over(const struct weft_server *server, bool busy)
{
	const struct weft_conn *conn = server->conn;

	if (server->finished || server->target.copy_failed ||
	    (conn->end.err && conn->end.err != -ENOTCONN))
		return true;
	return conn->state == WEFT_CONN_ENDED && !busy;
}

/*
 * One-sided lanes raise no event, so they are always polled. An arrival after the flag is cleared
 * sets it again, and one before is found by the last look.
 */
static void rest_if_quiet(struct weft_server *server, bool busy)
{
	struct weft_conn *conn = server->conn;
	uint64_t now;

	if (conn->agreed.has_one_sided || !weft_server_is_active(server))
		return;
	now = weft_now_coarse();
	if (busy || !server->active_at)
		server->active_at = now;
	if (now - server->active_at < QUIET_NS)
		return;
	server->active_at = 0;
	atomic_store(&server->target.active, false);
	weft_target_advance(conn);
	if (weft_target_is_busy(&server->target))
		atomic_store(&server->target.active, true);
	atomic_store(&conn->wakeup.owner_active, false);
	weft_task_kick(&conn->wakeup.task);
}

/* The connection is kept until its group closes, and must not look as if it were up meanwhile. */
static void trace_end(struct weft_conn *conn)
{
	struct weft_trace_entry *entry = &conn->trace->entry;

	if (entry->failed)
		return;
	weft_text_copy(entry->why, sizeof(entry->why), conn->end.peer_exited ? conn->end.text : "");
	conn->trace->closed_by_owner = true;
}

static void serve(struct weft_server *server, struct weft_rma_queue *replies)
{
	struct weft_conn *conn = server->conn;
	bool busy;

	if (weft_server_is_active(server))
		weft_conn_drive(conn);
	weft_target_advance(conn);
	act_on_records(server, replies);
	weft_credit_advance(conn);
	busy = server->signal.region || weft_target_is_busy(&server->target);
	server->group->thread.moves += busy;
	if (is_over(server, busy)) {
		finish(server);
		trace_end(conn);
	} else {
		rest_if_quiet(server,
			      weft_rma_has_moved(server->group, conn, &server->moved_frags) ||
				      busy);
	}
}

static bool accept_conn(struct weft_server *server)
{
	struct weft_rma_group *group = server->group;
	struct weft_conn *conn = server->conn;
	int err = weft_conn_hand_over(conn);

	if (err) {
		server->finished = err != -EAGAIN;
		return false;
	}
	server->connected = true;
	err = weft_rma_ring_create(group, &server->target.ring, &server->ring_mr);
	weft_conn_lock(conn);
	if (server->rank >= group->ranks) {
		break_protocol(server, "its rank is not in the group");
	} else if (err) {
		weft_conn_fail(conn, err, "its ring of records cannot be registered");
	} else {
		group->peers[server->rank].server = server;
		weft_target_expose(conn, WEFT_RING_SLOT, 0, server->target.ring,
				   sizeof(server->target.ring->records), server->ring_mr);
	}
	weft_conn_unlock(conn);
	return true;
}

static void send_replies(struct weft_rma_queue *replies)
{
	struct weft_rma_req *reply;

	while ((reply = STAILQ_FIRST(replies))) {
		STAILQ_REMOVE_HEAD(replies, link);
		weft_origin_submit(reply, !STAILQ_EMPTY(replies));
	}
}

/* An origin whose gets cannot be answered would wait for ever, so its connection is ended. */
static void fail_if_unanswerable(struct weft_server *server)
{
	const struct weft_rma_origin *origin = server->group->peers[server->rank].origin;

	if (origin && origin->has_dropped_replies)
		weft_conn_fail(server->conn, -ENOTCONN, "its gets cannot be answered");
}

void weft_server_step(struct weft_server *server)
{
	struct weft_rma_queue replies = STAILQ_HEAD_INITIALIZER(replies);
	struct weft_conn *conn = server->conn;

	if (server->finished || (!server->connected && !accept_conn(server)))
		return;
	weft_conn_lock(conn);
	if (!server->finished)
		fail_if_unanswerable(server);
	serve(server, &replies);
	weft_conn_unlock(conn);
	weft_lock_offer(&conn->lock);
	send_replies(&replies);
}

void weft_server_add_region(struct weft_server *server, struct weft_rma_region *region)
{
	weft_conn_lock(server->conn);
	for (unsigned slot = 0; slot < WEFT_SLOTS; slot++) {
		if (server->slots[slot].id != region->id)
			continue;
		expose(server, slot, region);
		weft_credit_advance(server->conn);
		weft_conn_kick(server->conn);
	}
	weft_conn_unlock(server->conn);
}

void weft_server_remove_region(struct weft_server *server, const struct weft_rma_region *region)
{
	weft_conn_lock(server->conn);
	if (server->signal.region == region)
		weft_signal_cancel(&server->signal);
	for (unsigned slot = 0; slot < WEFT_SLOTS; slot++) {
		if (server->slots[slot].region != region)
			continue;
		server->slots[slot].region = NULL;
		weft_target_close_slot(server->conn, slot);
		weft_target_revoke(server->conn, slot, server->slots[slot].tag);
		weft_credit_advance(server->conn);
		atomic_store(&server->target.active, true);
	}
	weft_conn_unlock(server->conn);
}

void weft_server_destroy(struct weft_server *server)
{
	weft_conn_lock(server->conn);
	weft_signal_cancel(&server->signal);
	weft_linger_look_for_close(server->conn);
	weft_target_shut_down(server->conn);
	weft_conn_unlock(server->conn);
	weft_conn_close(server->conn);
	weft_rma_ring_destroy(server->target.ring, server->ring_mr);
	free(server);
}
