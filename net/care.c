/*
 * The service thread's care of a connection, from its start until it is freed.
 *
 * While the owner keeps calling, the service thread only looks in now and then, and the home
 * socket is in no epoll set: a message then costs no wake-up. When the owner has been away for a
 * tick, the service thread takes over and sleeps on the socket, so an idle connection costs
 * nothing.
 */
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "net/conn.h"
#include "net/service.h"

#define TICK_NS (20 * WEFT_MSEC)
#define EXIT_PATIENCE_NS (2 * WEFT_SEC)

static pthread_mutex_t all_lock = PTHREAD_MUTEX_INITIALIZER; /* taken before a connection's */
static LIST_HEAD(, weft_conn) all;
static _Atomic pid_t all_pid;

static bool owes(const struct weft_conn *conn)
{
	return conn->sender && weft_path_up(conn->paths) && weft_send_owes(conn);
}

static void ask_for_acks(struct weft_conn *conn)
{
	weft_conn_tell(conn->paths, &(struct weft_note){ .kind = WEFT_WANT }, 1);
}

static void retire(struct weft_conn *conn)
{
	weft_task_end(&conn->task);
	if (!conn->sender)
		weft_door_forget(&conn->joins);
	pthread_mutex_lock(&all_lock);
	LIST_REMOVE(conn, link);
	pthread_mutex_unlock(&all_lock);
	weft_conn_destroy(conn);
}

static void await_events(struct weft_conn *conn)
{
	struct weft_lane *home = conn->paths[0].lane;
	int fd = -1;
	uint32_t events = weft_path_up(conn->paths) ? home->transport->waits_for(home, &fd) : 0;

	weft_task_wake_at(&conn->task,
			  conn->fault.err && !conn->fault.settled ? conn->fault.due : 0);
	weft_task_watch(&conn->task, fd, events);
}

static void tend(struct weft_task *task)
{
	struct weft_conn *conn = WEFT_OWNER(task, struct weft_conn, task);
	bool finished;

	weft_bulk_dial(conn);
	if (atomic_exchange(&conn->attended, false)) {
		weft_task_watch(task, -1, 0);
		weft_task_wake_at(task, weft_now() + TICK_NS);
		return;
	}
	weft_conn_lock(conn);
	weft_conn_progress(conn, 0);
	if (conn->closed && !owes(conn))
		weft_conn_settle(conn);
	finished = conn->closed && conn->fault.settled;
	if (!finished)
		await_events(conn);
	weft_conn_unlock(conn);
	if (finished)
		retire(conn);
}

int weft_conn_start_care(struct weft_conn *conn)
{
	struct weft_loop *service = weft_service();
	int err;

	if (!service)
		return -ENOMEM;
	weft_task_init(&conn->task, service, tend);
	err = conn->sender ? 0 : weft_door_expect(&conn->joins);
	if (err)
		return err;
	pthread_mutex_lock(&all_lock);
	LIST_INSERT_HEAD(&all, conn, link);
	atomic_store(&all_pid, getpid());
	pthread_mutex_unlock(&all_lock);
	weft_mrs_join();
	weft_task_poke(&conn->task);
	return 0;
}

static void log_traffic(const struct weft_conn *conn)
{
	char lanes[640] = "";

	for (unsigned i = 0; i < conn->path_count; i++) {
		const struct weft_lane *lane = conn->paths[i].lane;

		if (lane)
			weft_text_append(lanes, sizeof(lanes), " %s/%s=%llu", lane->transport->name,
					 lane->rail->name,
					 (unsigned long long)atomic_load(&conn->paths[i].bytes));
	}
	weft_info(WEFT_LOG_NET, "closed after %s %s; bytes by lane:%s",
		  conn->sender ? "sending to" : "receiving from", conn->peer, lanes);
}

void weft_conn_close(struct weft_conn *conn)
{
	uint64_t serial = conn->serial;

	weft_conn_lock(conn);
	if (weft_conn_uses(conn, NULL))
		weft_conn_abort(conn);
	else if (owes(conn))
		ask_for_acks(conn);
	else
		weft_conn_settle(conn);
	log_traffic(conn);
	conn->closed = true;
	atomic_store(&conn->attended, false);
	weft_task_poke(&conn->task);
	weft_conn_unlock(conn);
	weft_mrs_leave(serial);
}

void weft_conns_abort_users(const struct weft_mr *mr)
{
	bool anyone = atomic_load(&mr->lent);
	struct weft_conn *conn;

	pthread_mutex_lock(&all_lock);
	LIST_FOREACH(conn, &all, link) {
		if (!anyone && conn->serial != mr->maker)
			continue;
		weft_conn_lock(conn);
		if (!conn->closed && weft_conn_uses(conn, mr))
			weft_conn_abort(conn);
		weft_conn_unlock(conn);
	}
	pthread_mutex_unlock(&all_lock);
}

/* Only tries locks, since exit() may have been called from a signal handler that holds one. */
static bool anything_owed(bool ask)
{
	struct weft_conn *conn;
	bool owed = false;

	if (pthread_mutex_trylock(&all_lock))
		return true;
	LIST_FOREACH(conn, &all, link) {
		if (!conn->sender)
			continue;
		if (!weft_lock_try(&conn->lock)) {
			owed = true;
			continue;
		}
		if (owes(conn) && ask)
			ask_for_acks(conn);
		owed |= owes(conn);
		weft_conn_unlock(conn);
	}
	pthread_mutex_unlock(&all_lock);
	return owed;
}

/*
 * The kernel delivers a dead process's last bytes only until the peer sends it something, such as
 * a credit; it then resets the socket and drops them. So wait briefly for the acknowledgements.
 */
__attribute__((destructor)) static void deliver_before_exit(void)
{
	uint64_t deadline = weft_now() + EXIT_PATIENCE_NS;

	if (atomic_load(&all_pid) != getpid())
		return;
	for (int round = 0; anything_owed(round % 64 == 0) && weft_now() < deadline; round++)
		usleep(500);
}
