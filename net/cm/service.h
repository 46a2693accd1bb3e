/*
 * The service thread's task for one connection, from its start until it is freed.
 *
 * While the owner keeps polling the control lane, the task only looks in every 20 ms, and the
 * control socket is in no epoll set, so a message costs no wake-up. When the owner has not polled
 * it for 20 ms, the task drives the connection and sleeps on that socket, so an idle connection
 * costs nothing. A kick runs the task at once.
 *
 * While the data is on one-sided lanes, the owner never polls the control lane. The task then
 * always sleeps on that socket, and whenever it wakes it drives all lanes, as the owner does.
 */
#ifndef WEFT_NET_CM_SERVICE_H
#define WEFT_NET_CM_SERVICE_H

#include "net/conn/conn.h"

/* What the manager asks of whoever holds a connection that connect has not yet returned. */
struct weft_scope_ops {
	/*
	 * The connection has ended, and connect has not asked about it for a while, so the scope
	 * may close it. This runs on the service thread, without the lock.
	 */
	void (*reclaim)(struct weft_conn *conn);
};

struct weft_cm_service {
	const struct weft_scope_ops *scope_ops;
	struct weft_task dial_done; /* A dial kicks it, and it kicks the connection. */
	uint64_t kicked_at;         /* When the connection was last kicked. */
	uint64_t owner_seen_at;     /* When the owner was last found to be active. */
	uint32_t deliveries;        /* The value of weft_conn_deliveries() when it last changed. */
	uint64_t delivered_at;
	/* The task leaves the control lane to the owner until it next looks in. */
	_Atomic bool ticking;
	bool requested_acks;        /* CREDIT_REQ has been sent on this control lane. */
	uint32_t posted_at_request; /* A request covers only the fragments posted before it. */
};

/*
 * Give a new connection to the service thread, which sets it up. If this fails, the connection is
 * freed. Otherwise only weft_conn_close() leads to that. Call it without the lock.
 */
int weft_cm_start(struct weft_conn *conn, const struct weft_scope_ops *scope_ops);

#endif
