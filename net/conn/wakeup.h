/*
 * How the lower layers get the service thread's attention for a connection. They never call the
 * connection manager: they change the connection's state, and kick its task. cm/service.c owns the
 * task and explains when it runs.
 */
#ifndef WEFT_NET_CONN_WAKEUP_H
#define WEFT_NET_CONN_WAKEUP_H

#include "net/net.h"

struct weft_wakeup {
	/* The owner has polled the control lane since the service thread last looked. */
	_Atomic bool owner_active;
	_Atomic bool kicked; /* Something has happened that needs a round of the manager. */
	/* The service thread no longer watches for unacknowledged copies, so kick it after one. */
	bool service_idle;
	uint64_t due; /* When the next round must run. Only the service thread uses it. */
	struct weft_task task;
};

/* Have the service thread run a round for this connection soon. Any thread may, with no lock. */
WEFT_COLD void weft_conn_kick(struct weft_conn *conn);

/* On the service thread: have the next round run no later than `when`. */
void weft_conn_wake_by(struct weft_conn *conn, uint64_t when);

/*
 * On the service thread: poll for something that raises no event. The next round runs after an
 * eighth of the time that has passed since `since`, and after an eighth of the stall time at most.
 */
void weft_conn_wake_to_poll(struct weft_conn *conn, uint64_t since, uint64_t now);

#endif
