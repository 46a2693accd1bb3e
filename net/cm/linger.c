#include <unistd.h>

#include "base/text.h"
#include "net/cm/cm.h"
#include "net/cm/conn_list.h"
#include "net/data/progress.h"
#include "net/data/send.h"
#include "net/proto/rtu.h"
#include "net/sock/thread.h"

/*
 * NCCL closes its connections one after another. They share this time, unless they pause for 1 s.
 */
#define LINGER_NS (900 * WEFT_MSEC)
#define SERIES_GAP_NS WEFT_SEC
/* A sender finds a dead path after a stall time, and then needs a moment to dial for the counts. */
#define CLOSE_STALL_TIMES 3
#define EXIT_NOTICE_NS WEFT_SEC
/* exit() may have been called by a signal handler whose thread holds a lock, and never frees it. */
#define EXIT_LOCK_NS (2 * WEFT_SEC)
#define MIN_POLL_US 50
#define MAX_POLL_US 2000

bool weft_linger_has_unacked(struct weft_conn *conn)
{
	return !conn->end.err && (weft_send_has_unacked_copies(conn) || weft_rtu_is_unacked(conn));
}

/* A peer that has exited is owed nothing. It may well have had everything, and cannot say so. */
static bool has_lost_something(struct weft_conn *conn)
{
	if (!conn->end.err || conn->end.peer_exited)
		return false;
	return weft_send_has_lost_copies(conn) ||
	       (conn->end.err == -ENOTCONN && !conn->end.peer_closed && weft_rtu_is_unacked(conn));
}

static void seal_once(struct weft_conn *conn)
{
	struct weft_cm_linger *linger = &conn->cm->linger;
	struct weft_lane *ctrl = weft_ctrl_lane(conn);
	bool kernel_has_unacked;

	if (!weft_lane_is_up(ctrl))
		return;
	if (linger->sealed_epoch != ctrl->epoch)
		linger->seal = WEFT_UNSEALED;
	linger->sealed_epoch = ctrl->epoch;
	kernel_has_unacked = ctrl->ep->ops->get_acks(ctrl->ep).unacked;
	if (linger->seal == WEFT_UNSEALED && kernel_has_unacked) {
		linger->seal = WEFT_SEALED;
		ctrl->ep->ops->seal(ctrl->ep, true);
		/* A socket that has unread data is reset when the process exits. */
		weft_conn_progress(conn, WEFT_CTRL_BIT);
	} else if (linger->seal != WEFT_SEAL_LIFTED && !kernel_has_unacked) {
		if (linger->seal == WEFT_SEALED)
			ctrl->ep->ops->seal(ctrl->ep, false);
		linger->seal = WEFT_SEAL_LIFTED;
	}
}

/* A sender that has ended the socket knows of the loss, and dials at once unless it has exited. */
static uint64_t time_to_redial(struct weft_conn *conn)
{
	return weft_conn_stall_ns(conn) / 4;
}

/* The seal keeps the sender's keepalives from resetting the socket, which has been shut down. */
static void begin_to_deliver_counts(struct weft_conn *conn)
{
	struct weft_cm_linger *linger = &conn->cm->linger;
	struct weft_lane *ctrl = weft_ctrl_lane(conn);

	linger->close_due = linger->closed_at +
			    (ctrl->ended_by_peer ? time_to_redial(conn)
						 : CLOSE_STALL_TIMES * weft_conn_stall_ns(conn));
	if (ctrl->ep && ctrl->ep->ops->get_acks(ctrl->ep).unacked)
		ctrl->ep->ops->seal(ctrl->ep, true);
}

/* A receiver without a socket waits for the sender's dial, whose answer has the counts. */
static void follow_counts(struct weft_conn *conn, uint64_t now)
{
	struct weft_cm_linger *linger = &conn->cm->linger;
	struct weft_ep *ep = weft_ctrl_lane(conn)->ep;
	struct weft_acks acks = { .unacked = true };

	if (ep && !weft_ctrl_lane(conn)->ended_by_peer)
		acks = ep->ops->get_acks(ep);
	if (acks.dropped)
		linger->close_due = WEFT_MIN(linger->close_due, now + time_to_redial(conn));
	if (now >= linger->close_due || (!acks.unacked && !acks.dropped))
		linger->close_due = 0;
}

void weft_linger_look_for_close(struct weft_conn *conn)
{
	if (!conn->sender && conn->state == WEFT_CONN_ESTABLISHED && !conn->agreed.has_one_sided)
		weft_conn_progress(conn, WEFT_CTRL_BIT);
}

void weft_linger_begin(struct weft_conn *conn)
{
	struct weft_cm_linger *linger = &conn->cm->linger;

	linger->closed_at = weft_now();
	if (weft_linger_has_unacked(conn))
		seal_once(conn);
	else if (conn->end.owes_counts && (!conn->end.err || conn->end.err == -ECANCELED))
		begin_to_deliver_counts(conn);
}

void weft_linger_step(struct weft_conn *conn, uint64_t now)
{
	struct weft_cm_linger *linger = &conn->cm->linger;

	if (conn->holder != WEFT_HELD_BY_SERVICE)
		return;
	if (weft_linger_has_unacked(conn))
		seal_once(conn);
	if (linger->close_due)
		follow_counts(conn, now);
	if (linger->close_due || (linger->seal == WEFT_SEALED && !weft_conn_is_ending(conn)))
		weft_conn_wake_to_poll(conn, linger->closed_at, now);
}

/* Have the acknowledgements asked for, now and on each new control lane. */
static bool awaits_acks(struct weft_conn *conn)
{
	if (!weft_linger_has_unacked(conn))
		return false;
	if (!conn->cm->linger.draining) {
		conn->cm->linger.draining = true;
		weft_conn_kick(conn);
	}
	return true;
}

/* A long wait is polled less often. */
static void pause_since(uint64_t since)
{
	uint64_t us = (weft_now() - since) / 8 / WEFT_USEC;

	usleep((useconds_t)WEFT_MIN(WEFT_MAX(us, MIN_POLL_US), MAX_POLL_US));
}

static bool still_awaits_acks(struct weft_conn *conn, uint64_t since)
{
	bool awaits;

	weft_conn_lock(conn);
	awaits = awaits_acks(conn);
	conn->end.lingered_at = since;
	weft_conn_unlock(conn);
	return awaits;
}

void weft_conn_linger(struct weft_conn *conn)
{
	static _Atomic uint64_t spent, last_at;
	uint64_t start = weft_now(), allowed;

	if (!conn->sender || !still_awaits_acks(conn, start))
		return;
	if (start > atomic_load(&last_at) + SERIES_GAP_NS)
		atomic_store(&spent, 0);
	allowed = LINGER_NS - WEFT_MIN(atomic_load(&spent), LINGER_NS);
	if (allowed)
		weft_conn_list_hand_to_service();
	while (weft_now() - start < allowed && still_awaits_acks(conn, start))
		pause_since(start);
	atomic_store(&last_at, weft_now());
	atomic_fetch_add(&spent, weft_now() - start);
}

struct drain_query {
	uint64_t scope; /* 0 stands for all. */
	int result;
	bool newly_asked;
	char *text;
};

static void ask_conn(struct weft_conn *conn, void *arg)
{
	struct drain_query *query = arg;
	bool was_draining = conn->cm->linger.draining;

	if (conn->cm->linger.abandoned)
		return;
	if (awaits_acks(conn) || conn->cm->linger.close_due) {
		query->newly_asked |= conn->sender && !was_draining;
		if (query->result != -EAGAIN)
			weft_text_copy(query->text, WEFT_LINE_BYTES, conn->peer.name);
		query->result = -EAGAIN;
	} else if (query->scope && !query->result && has_lost_something(conn)) {
		query->result = conn->state == WEFT_CONN_ENDED ? -ENOTCONN : -EAGAIN;
		*query->text = '\0';
		weft_conn_describe(conn, query->text, WEFT_LINE_BYTES);
		weft_text_append(query->text, WEFT_LINE_BYTES, "%s", conn->end.text);
	}
}

int weft_linger_drain(uint64_t scope, char text[WEFT_LINE_BYTES])
{
	struct drain_query query = { .scope = scope };

	query.text = text;
	weft_conn_list_visit(scope, true, ask_conn, &query);
	if (query.newly_asked)
		weft_conn_list_hand_to_service();
	return query.result;
}

static void abandon_conn(struct weft_conn *conn, void *unused)
{
	(void)unused;
	conn->cm->linger.abandoned = true;
}

void weft_linger_abandon(uint64_t scope)
{
	weft_conn_list_visit(scope, true, abandon_conn, NULL);
}

/*
 * A connection with no path ends at its own deadline. The one here is for a peer that is suspended.
 * The process's other threads, the service thread among them, still run.
 */
__attribute__((destructor)) static void deliver_before_exit(void)
{
	uint64_t start = weft_now(), unlocked_at = start;
	char peer[WEFT_LINE_BYTES] = "";
	bool said = false;

	for (;; pause_since(start)) {
		struct drain_query query = { .text = peer };
		const struct weft_config *config = weft_conn_list_config();
		uint64_t now = weft_now();

		if (!config)
			return;
		if (!weft_loop_is_locked(weft_service_loop()) &&
		    weft_conn_list_visit(0, false, ask_conn, &query))
			unlocked_at = now;
		if (query.newly_asked)
			weft_conn_list_hand_to_service();
		if ((unlocked_at == now && !query.result) || now - unlocked_at > EXIT_LOCK_NS ||
		    now - start > (uint64_t)config->retry_timeout * WEFT_SEC)
			return;
		if (!said && query.result && now - start > EXIT_NOTICE_NS) {
			weft_notice(WEFT_NOTICE_EXIT,
				    "this process is exiting, and first delivers its last messages "
				    "to %s, for up to %d s (WEFT_RETRY_TIMEOUT)",
				    peer, config->retry_timeout);
			said = true;
		}
	}
}
