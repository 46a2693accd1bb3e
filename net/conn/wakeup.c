#include "net/conn/conn.h"

void weft_conn_kick(struct weft_conn *conn)
{
	atomic_store(&conn->wakeup.kicked, true);
	if (conn->wakeup.task.loop)
		weft_task_kick(&conn->wakeup.task);
}

void weft_conn_wake_by(struct weft_conn *conn, uint64_t when)
{
	conn->wakeup.due = WEFT_MIN(conn->wakeup.due, when);
}

void weft_conn_wake_to_poll(struct weft_conn *conn, uint64_t since, uint64_t now)
{
	uint64_t age = now - WEFT_MIN(since, now);
	uint64_t pause = WEFT_MIN(age, weft_conn_stall_ns(conn)) / 8;

	weft_conn_wake_by(conn, now + WEFT_MAX(pause, WEFT_USEC));
}
