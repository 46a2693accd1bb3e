/*
 * The service thread's care of a connection, from its start until it is freed.
 *
 * While the owner keeps calling, the service thread only looks in now and then, and the home
 * socket is in no epoll set: a message then costs no wake-up. When the owner has been away for a
 * tick, the service thread takes over and sleeps on the socket, so an idle connection costs
 * nothing.
 */
#include <unistd.h>

#include "base/text.h"
#include "net/conn.h"
#include "net/service.h"
#include "net/unpack.h"

#define TICK_NS (20 * WEFT_MSEC)
#define DOZE_NS (200 * WEFT_MSEC) /* the first small send after this long wakes the thread */
#define EXIT_PATIENCE_NS (2 * WEFT_SEC)
#define BUCKETS 256

#define EACH_CONN(conn)                                                                            \
	for (size_t bucket_ = 0; bucket_ < BUCKETS; bucket_++)                                     \
		LIST_FOREACH(conn, &buckets[bucket_], link)

static pthread_mutex_t all_lock = PTHREAD_MUTEX_INITIALIZER; /* taken before a connection's */
static LIST_HEAD(, weft_conn) buckets[BUCKETS];              /* every connection, by its serial */
static _Atomic pid_t all_pid;

void weft_conn_stir(struct weft_conn *conn)
{
	atomic_store(&conn->mending.stirred, true);
	if (conn->task.loop)
		weft_task_kick(&conn->task);
}

void weft_conns_stir(void)
{
	struct weft_conn *conn;

	pthread_mutex_lock(&all_lock);
	EACH_CONN(conn)
		weft_conn_stir(conn);
	pthread_mutex_unlock(&all_lock);
}

static bool owes(const struct weft_conn *conn)
{
	return conn->sender && !conn->fault.err && weft_send_owes(conn);
}

static bool ask_for_acks(struct weft_conn *conn)
{
	return !weft_path_tell(conn->paths, &(struct weft_ctrl_msg){ .kind = WEFT_CTRL_CREDIT_REQ },
			       1);
}

/*
 * No call waits for a small send that is done, so nobody else would find that a black hole has
 * swallowed it. The thread dozes off only once all are acknowledged.
 */
static void watch_over_copies(struct weft_conn *conn, uint64_t now)
{
	bool away = now - conn->mending.attended_at >= DOZE_NS;

	conn->dozing = away && !owes(conn);
	if (conn->dozing)
		return;
	if (now >= conn->look_at)
		weft_conn_look(conn, away || conn->closed);
	if (owes(conn) && (away || conn->closed) && !conn->mending.asked_for_acks)
		conn->mending.asked_for_acks = ask_for_acks(conn);
	weft_mend_at(conn, conn->look_at);
}

static void retire(struct weft_conn *conn)
{
	weft_door_forget(&conn->mending.expected);
	weft_remains_leave(conn);
	pthread_mutex_lock(&all_lock);
	LIST_REMOVE(conn, link);
	pthread_mutex_unlock(&all_lock);
	weft_task_end(&conn->task);
	weft_task_end(&conn->mending.bell);
	weft_conn_destroy(conn);
}

static void work(struct weft_conn *conn, uint64_t now)
{
	conn->mending.next_at = UINT64_MAX;
	weft_conn_progress(conn, conn->up);
	if (conn->closed && !owes(conn))
		weft_conn_settle(conn);
	if (!conn->fault.err && !conn->fault.settled)
		weft_conn_mend(conn, now);
	if (conn->fault.err && !conn->fault.settled)
		weft_mend_at(conn, conn->fault.due);
	else if (!conn->fault.settled && conn->sender && conn->ready && !conn->rdma)
		watch_over_copies(conn, now);
	weft_conn_show(conn);
}

static void await(struct weft_conn *conn, int fd, uint32_t events, uint64_t until)
{
	until = WEFT_MIN(until, conn->mending.next_at);
	weft_task_wake_at(&conn->task, until == UINT64_MAX ? 0 : WEFT_MAX(until, 1));
	weft_task_watch(&conn->task, fd, events);
}

/*
 * NCCL never asks again about a connect that lost a race. One that it does ask about is polled all
 * the time, so a connect that has been left alone since it failed is freed.
 */
static bool is_forsaken(struct weft_conn *conn, uint64_t now)
{
	uint64_t patience = weft_conn_stall_ns(conn) / 4, due = conn->fault.due + patience;

	if (!conn->sender || conn->owned || conn->closed || !conn->fault.settled)
		return false;
	weft_mend_at(conn, now < due ? due : now + patience);
	return now >= due;
}

static void tend(struct weft_task *task)
{
	struct weft_conn *conn = WEFT_CONTAINER_OF(task, struct weft_conn, task);
	struct weft_mending *mending = &conn->mending;
	bool stirred = atomic_exchange(&mending->stirred, false);
	bool attended = atomic_exchange(&conn->attended, false), finished = false, forsaken = false;
	uint64_t now = weft_now();
	uint32_t events = 0;
	int fd = -1;

	mending->upset_at = stirred ? now : mending->upset_at;
	mending->attended_at = attended ? now : mending->attended_at;
	mending->asked_for_acks &= !attended;
	if (stirred || !attended || now >= mending->next_at) {
		struct weft_path *home = conn->paths;

		weft_conn_lock(conn);
		work(conn, now);
		finished = conn->closed && conn->fault.settled;
		forsaken = is_forsaken(conn, now);
		if (!attended && weft_path_up(home))
			events = home->lane->ops->poll_events(home->lane, &fd);
		weft_conn_unlock(conn);
	}
	if (forsaken)
		weft_scope_reclaim(conn);
	if (finished)
		retire(conn);
	else
		await(conn, fd, events, attended ? now + TICK_NS : UINT64_MAX);
}

static void ring(struct weft_task *task)
{
	weft_conn_stir(WEFT_CONTAINER_OF(task, struct weft_conn, mending.bell));
}

int weft_conn_start_care(struct weft_conn *conn)
{
	struct weft_loop *service = weft_service();
	int err = service ? weft_door_list(conn->device, &conn->mending.doors) : -ENOMEM;

	if (!err) {
		weft_task_init(&conn->task, service, tend);
		weft_task_init(&conn->mending.bell, service, ring);
		err = weft_door_expect(&conn->mending.expected);
	}
	if (err) {
		weft_conn_destroy(conn);
		return err;
	}
	weft_service_follow(service, conn->device);
	pthread_mutex_lock(&all_lock);
	LIST_INSERT_HEAD(&buckets[conn->serial % BUCKETS], conn, link);
	atomic_store(&all_pid, getpid());
	pthread_mutex_unlock(&all_lock);
	if (conn->sender)
		weft_conn_stir(conn);
	return 0;
}

int weft_conn_hand_over(struct weft_conn *conn)
{
	int err;

	if (!weft_lock_try_acquire(&conn->lock))
		return -EAGAIN;
	err = weft_claim_ready(conn);
	conn->owned = !err;
	if (!err && conn->sender) {
		weft_claim_on(conn, WEFT_LANE_BIT(WEFT_CTRL_LANE) | weft_path_bit(conn->lead));
		weft_claim_tell(conn);
		weft_conn_stir(conn);
	}
	if (!err)
		weft_info(WEFT_LOG_NET, "%s %s over %s %s",
			  conn->sender ? "sending to" : "receiving from", conn->peer,
			  conn->rdma && conn->lead != conn->paths
				  ? conn->device->rails[0]->transport->name
				  : conn->device->tcp_rails[0]->transport->name,
			  conn->device->name);
	weft_conn_unlock(conn);
	if (!err)
		weft_mrs_join();
	return err;
}

static void add_bytes(char *text, size_t size, const struct weft_rail *rail, uint64_t bytes)
{
	weft_text_append(text, size, " %s/%s=%llu", rail->transport->name, rail->name,
			 (unsigned long long)bytes);
}

static void log_traffic(const struct weft_conn *conn)
{
	const struct weft_path *path;
	char lanes[700] = "";

	WEFT_EACH_PATH(path, conn, WEFT_ALL_LANES)
		if (path->on)
			add_bytes(lanes, sizeof(lanes), path->on, atomic_load(&path->trace->bytes));
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(conn->ledger) && conn->ledger[i].rail; i++)
		add_bytes(lanes, sizeof(lanes), conn->ledger[i].rail, conn->ledger[i].bytes);
	if (conn->unpack)
		weft_info(WEFT_LOG_NET, "the GPU gathered %llu bytes from %s",
			  (unsigned long long)conn->unpack->gathered_bytes, conn->peer);
	weft_info(WEFT_LOG_NET, "closed after %s %s; bytes by lane:%s",
		  conn->sender ? "sending to" : "receiving from", conn->peer, lanes);
}

void weft_conn_close(struct weft_conn *conn)
{
	uint64_t serial = conn->serial;
	bool owned = conn->owned;

	weft_conn_lock(conn);
	if (weft_conn_uses(conn, NULL))
		weft_conn_abort(conn);
	else if (!owes(conn))
		weft_conn_settle(conn);
	if (owned)
		log_traffic(conn);
	conn->closed = true;
	conn->trace->closed_by_owner = true;
	atomic_store(&conn->attended, false);
	weft_conn_stir(conn);
	weft_conn_unlock(conn);
	if (owned)
		weft_mrs_leave(serial);
}

static void abort_if_user(struct weft_conn *conn, const struct weft_mr *mr)
{
	weft_conn_lock(conn);
	if (!conn->closed && weft_conn_uses(conn, mr))
		weft_conn_abort(conn);
	weft_conn_unlock(conn);
}

/* NCCL 2.20 to 2.23 deregister after every operation, so the usual case looks at one connection. */
void weft_conns_abort_users(const struct weft_mr *mr)
{
	struct weft_conn *conn;

	pthread_mutex_lock(&all_lock);
	if (atomic_load(&mr->lent)) {
		EACH_CONN(conn)
			abort_if_user(conn, mr);
	} else {
		LIST_FOREACH(conn, &buckets[mr->maker % BUCKETS], link)
			if (conn->serial == mr->maker)
				abort_if_user(conn, mr);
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
	EACH_CONN(conn) {
		if (!conn->sender)
			continue;
		if (!weft_lock_try_acquire(&conn->lock)) {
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
