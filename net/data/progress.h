/* Driving a connection: polling its lanes, and what a call does when it has to wait. */
#ifndef WEFT_NET_DATA_PROGRESS_H
#define WEFT_NET_DATA_PROGRESS_H

#include "net/conn/conn.h"
#include "net/data/stall.h"
#include "net/data/trace.h"
#include "net/data/waits.h"

/* Poll those of the given lanes that are up. Then send the fragments or the credits that wait. */
void weft_conn_progress(struct weft_conn *conn, uint64_t lanes);

/* Whether an unfinished request uses mr, or with NULL whether there is any. */
bool weft_conn_uses(const struct weft_conn *conn, const struct weft_mr *mr);

/* Call weft_conn_abort(), and cancel the copies of GPU memory too. */
void weft_conn_abort_requests(struct weft_conn *conn);

/* Tell the service thread that the owner is polling the control lane, if it is. */
static inline void weft_conn_mark_active(struct weft_conn *conn)
{
	if (!conn->cache.now_one_sided)
		atomic_store_explicit(&conn->wakeup.owner_active, true, memory_order_relaxed);
}

/*
 * Make progress in one of the owner's calls. While the data is on one-sided lanes, the owner leaves
 * the control lane to the service thread. So it makes no system call as long as data moves. Only
 * a call that has waited long checks the control lane, with keepalives (net/data/stall.h).
 */
static inline void weft_conn_drive(struct weft_conn *conn)
{
	uint64_t skipped = conn->cache.now_one_sided ? WEFT_CTRL_BIT : 0;

	weft_conn_mark_active(conn);
	weft_conn_progress(conn, conn->up & ~skipped);
}

/* On the fast path, poll its one lane and do no more. Returns whether that path still applies. */
static inline bool weft_conn_poll_fast(struct weft_conn *conn)
{
	struct weft_ep *ep = conn->cache.fast_ep;
	int err = ep->ops->poll(ep);

	if (weft_unlikely(err))
		weft_lane_on_error(ep->user, err);
	return conn->cache.fast_ep;
}

/*
 * For a call that has just polled and still cannot finish. It does the timed work that a moving
 * message is spared, and returns -EAGAIN or the connection's error.
 */
static inline int weft_conn_on_wait(struct weft_conn *conn)
{
	uint64_t now;

	if (weft_unlikely(conn->end.err))
		return weft_conn_result(conn);
	now = weft_now_coarse();
	weft_conn_note_wait(conn, now);
	if (weft_unlikely(now >= conn->stall.coarse_due))
		weft_conn_check_stalls(conn, true);
	if (weft_unlikely(now >= conn->trace_due))
		weft_conn_trace_wait(conn);
	return -EAGAIN;
}

/* End a test whose request is still open: call weft_conn_on_wait(), and unlock. */
int weft_conn_on_wait_and_unlock(struct weft_conn *conn);

#endif
