#include "net/cm/conn_list.h"

#include <unistd.h>

#include "net/cm/cm.h"
#include "net/data/progress.h"
#include "net/data/send.h"
#include "net/mem/mr.h"

#define BUCKETS 256
#define EXIT_TIMEOUT_NS (2 * WEFT_SEC)
#define EXIT_POLL_US 500
#define EXIT_POLLS_PER_REQUEST 64

#define FOR_EACH_CM(cm)                                                                            \
	for (size_t bucket_ = 0; bucket_ < BUCKETS; bucket_++)                                     \
		LIST_FOREACH(cm, &buckets[bucket_], link)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, weft_cm) buckets[BUCKETS]; /* A hash table, by the connection's serial. */
static _Atomic pid_t owner_pid;               /* A forked child has the list but not the sockets. */

void weft_conn_list_add(struct weft_conn *conn)
{
	pthread_mutex_lock(&lock);
	LIST_INSERT_HEAD(&buckets[conn->serial % BUCKETS], conn->cm, link);
	atomic_store(&owner_pid, getpid());
	pthread_mutex_unlock(&lock);
}

void weft_conn_list_remove(struct weft_conn *conn)
{
	pthread_mutex_lock(&lock);
	LIST_REMOVE(conn->cm, link);
	pthread_mutex_unlock(&lock);
}

void weft_conn_list_kick_all(void)
{
	struct weft_cm *cm;

	pthread_mutex_lock(&lock);
	FOR_EACH_CM(cm)
		weft_conn_kick(cm->conn);
	pthread_mutex_unlock(&lock);
}

static void abort_if_user(struct weft_conn *conn, const struct weft_mr *mr)
{
	weft_conn_lock(conn);
	if (conn->holder != WEFT_HELD_BY_SERVICE && weft_conn_uses(conn, mr))
		weft_conn_abort(conn);
	weft_conn_unlock(conn);
}

/* NCCL 2.20 to 2.23 deregister after every operation, so the usual case looks at one connection. */
void weft_conn_list_abort_users(const struct weft_mr *mr)
{
	struct weft_cm *cm;

	pthread_mutex_lock(&lock);
	if (atomic_load(&mr->shared)) {
		FOR_EACH_CM(cm)
			abort_if_user(cm->conn, mr);
	} else {
		LIST_FOREACH(cm, &buckets[mr->conn_serial % BUCKETS], link)
			if (cm->conn->serial == mr->conn_serial)
				abort_if_user(cm->conn, mr);
	}
	pthread_mutex_unlock(&lock);
}

/* A lock is only tried, since exit() may have been called by a signal handler that holds it. */
static bool may_have_unacked_copies(struct weft_conn *conn, bool request_acks)
{
	bool unacked;

	if (!conn->sender)
		return false;
	if (!weft_lock_try_acquire(&conn->lock))
		return true;
	unacked = weft_send_has_unacked_copies(conn);
	if (unacked && request_acks)
		weft_send_request_credits(conn);
	weft_conn_unlock(conn);
	return unacked;
}

static bool any_may_have_unacked_copies(bool request_acks)
{
	struct weft_cm *cm;
	bool any = false;

	if (pthread_mutex_trylock(&lock))
		return true;
	FOR_EACH_CM(cm)
		if (may_have_unacked_copies(cm->conn, request_acks))
			any = true;
	pthread_mutex_unlock(&lock);
	return any;
}

/*
 * The kernel delivers a dead process's last bytes only until the peer sends it something, such as
 * a credit. It then resets the socket and drops them. So wait briefly for the acknowledgements.
 */
__attribute__((destructor)) static void deliver_before_exit(void)
{
	uint64_t deadline = weft_now() + EXIT_TIMEOUT_NS;

	if (atomic_load(&owner_pid) != getpid())
		return;
	for (int polls = 0; any_may_have_unacked_copies(polls % EXIT_POLLS_PER_REQUEST == 0) &&
			    weft_now() < deadline;
	     polls++)
		usleep(EXIT_POLL_US);
}
