#include "net/cm/cm.h"
#include "net/cm/conn_list.h"
#include "net/cm/events.h"
#include "net/cm/round.h"
#include "net/cm/timewait.h"
#include "net/data/progress.h"
#include "net/data/send.h"
#include "net/sock/thread.h"

/* How often the task looks whether an active owner still polls the control lane. */
#define TICK_NS (20 * WEFT_MSEC)
/*
 * After this long without a call of the owner's, the task asks for the acknowledgements that are
 * owed.
 */
#define UNATTENDED_NS (200 * WEFT_MSEC)

/*
 * A copied send is done before it is acknowledged, so no call of the owner's would find that a dead
 * path has swallowed it. This thread therefore checks for stalls until all of them are acknowledged
 * and the owner has been away for a while. The next copied send then kicks it.
 */
static void watch_copied_sends(struct weft_conn *conn, uint64_t now)
{
	struct weft_cm_service *service = &conn->cm->service;
	bool away = now - service->owner_seen_at >= UNATTENDED_NS;
	bool unattended = away || conn->holder == WEFT_HELD_BY_SERVICE || conn->cm->linger.draining;
	uint32_t posted = weft_ctrl_lane(conn)->posted;

	conn->wakeup.service_idle = away && !weft_linger_has_unacked(conn);
	if (conn->wakeup.service_idle)
		return;
	if (now >= conn->stall.due)
		weft_conn_check_stalls(conn, unattended);
	if (posted != service->posted_at_request)
		service->requested_acks = false;
	service->posted_at_request = posted;
	if (unattended && weft_linger_has_unacked(conn) && !service->requested_acks)
		service->requested_acks = weft_send_request_credits(conn);
	weft_conn_wake_by(conn, conn->stall.due);
}

/*
 * Where there are no copy threads, nothing else drives the worker lanes of an owner that is away.
 */
static void poll_worker_lanes(struct weft_conn *conn, uint64_t now)
{
	struct weft_cm_service *service = &conn->cm->service;
	uint64_t workers = conn->up & WEFT_WORKER_LANES;
	uint32_t deliveries;

	if (!workers || conn->lanes[__builtin_ctzll(workers)].threaded)
		return;
	deliveries = weft_conn_deliveries(conn);
	if (deliveries != service->deliveries)
		service->delivered_at = now;
	service->deliveries = deliveries;
	if (now != service->owner_seen_at)
		weft_conn_wake_to_poll(conn, service->delivered_at, now);
}

static void work(struct weft_conn *conn, uint64_t now)
{
	conn->wakeup.due = UINT64_MAX;
	weft_conn_progress(conn, conn->up);
	/* A closed sender lingers until the sends that it reported done are acknowledged. */
	if (conn->holder == WEFT_HELD_BY_SERVICE && !weft_linger_has_unacked(conn))
		weft_conn_shut_down(conn);
	if (!weft_conn_is_ending(conn))
		weft_cm_run_round(conn, now);
	if (conn->state == WEFT_CONN_FAILING)
		weft_conn_wake_by(conn, conn->end.shutdown_at);
	else if (conn->state == WEFT_CONN_ESTABLISHED && conn->sender &&
		 !conn->agreed.has_one_sided)
		watch_copied_sends(conn, now);
	poll_worker_lanes(conn, now);
	weft_linger_step(conn, now);
	weft_conn_trace_lanes(conn);
}

/*
 * NCCL never asks again about a connect that lost a race, and it polls any other all the time. So a
 * connect that has been left alone for a quarter of the stall time since it failed can be freed.
 */
static bool is_forgotten(struct weft_conn *conn, uint64_t now)
{
	uint64_t delay = weft_conn_stall_ns(conn) / 4, due = conn->end.shutdown_at + delay;

	if (!conn->sender || conn->holder != WEFT_HELD_BY_SCOPE || conn->state != WEFT_CONN_ENDED)
		return false;
	weft_conn_wake_by(conn, now < due ? due : now + delay);
	return now >= due;
}

static void free_conn(struct weft_conn *conn)
{
	weft_listener_remove(&conn->cm->acceptor);
	weft_timewait_enter(conn);
	weft_conn_list_remove(conn);
	weft_task_end(&conn->wakeup.task);
	weft_task_end(&conn->cm->service.dial_done);
	weft_conn_destroy(conn);
}

static void sleep_until(struct weft_conn *conn, uint64_t until, int fd, uint32_t events)
{
	until = WEFT_MIN(until, conn->wakeup.due);
	/* To the loop, a time of 0 means never. */
	weft_task_wake_at(&conn->wakeup.task, until == UINT64_MAX ? 0 : WEFT_MAX(until, 1));
	weft_task_watch(&conn->wakeup.task, fd, events);
}

static void run_task(struct weft_task *task)
{
	struct weft_conn *conn = WEFT_CONTAINER_OF(task, struct weft_conn, wakeup.task);
	struct weft_cm_service *service = &conn->cm->service;
	bool kicked = atomic_exchange(&conn->wakeup.kicked, false);
	bool owner_active = atomic_exchange(&conn->wakeup.owner_active, false);
	bool finished = false, forgotten = false;
	uint64_t now = weft_now();
	uint32_t events = 0;
	int fd = -1;

	if (kicked)
		service->kicked_at = now;
	if (owner_active)
		service->owner_seen_at = now;
	if (kicked || !owner_active || now >= conn->wakeup.due) {
		struct weft_lane *ctrl = weft_ctrl_lane(conn);

		weft_conn_lock(conn);
		work(conn, now);
		finished = conn->holder == WEFT_HELD_BY_SERVICE && conn->state == WEFT_CONN_ENDED &&
			   !conn->cm->linger.close_due;
		forgotten = is_forgotten(conn, now);
		if (!owner_active && weft_lane_is_up(ctrl))
			events = ctrl->ep->ops->poll_events(ctrl->ep, &fd);
		weft_conn_unlock(conn);
	}
	atomic_store(&service->ticking, owner_active);
	if (forgotten)
		service->scope_ops->reclaim(conn);
	if (finished)
		free_conn(conn);
	else
		sleep_until(conn, owner_active ? now + TICK_NS : UINT64_MAX, fd, events);
}

static void on_dial_done(struct weft_task *task)
{
	weft_conn_kick(WEFT_CONTAINER_OF(task, struct weft_cm, service.dial_done)->conn);
}

int weft_cm_start(struct weft_conn *conn, const struct weft_scope_ops *scope_ops)
{
	struct weft_loop *loop = weft_service_loop();
	struct weft_cm *cm = conn->cm;
	int err = loop ? weft_listener_open() : -ENOMEM;

	if (!err) {
		cm->service.scope_ops = scope_ops;
		weft_task_init(&conn->wakeup.task, loop, run_task);
		weft_task_init(&cm->service.dial_done, loop, on_dial_done);
		err = weft_listener_add(&cm->acceptor);
	}
	if (err) {
		weft_conn_destroy(conn);
		return err;
	}
	weft_events_follow(loop, conn->device);
	weft_conn_list_add(conn);
	if (conn->sender)
		weft_conn_kick(conn);
	return 0;
}
