#include "net/cm/conn_list.h"

#include "base/fork.h"
#include "net/cm/cm.h"
#include "net/data/progress.h"
#include "net/mem/mr.h"

#define BUCKETS 256

#define FOR_EACH_CM(cm)                                                                            \
	for (size_t bucket_ = 0; bucket_ < BUCKETS; bucket_++)                                     \
		LIST_FOREACH(cm, &buckets[bucket_], link)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, weft_cm) buckets[BUCKETS]; /* A hash table, by the connection's serial. */
static const struct weft_config *_Atomic config;

WEFT_IN_FORKED_CHILD(forget_connections)
{
	pthread_mutex_init(&lock, NULL);
	for (size_t i = 0; i < BUCKETS; i++)
		LIST_INIT(&buckets[i]);
	atomic_store(&config, NULL);
}

const struct weft_config *weft_conn_list_config(void)
{
	return atomic_load(&config);
}

void weft_conn_list_add(struct weft_conn *conn)
{
	pthread_mutex_lock(&lock);
	LIST_INSERT_HEAD(&buckets[conn->serial % BUCKETS], conn->cm, link);
	atomic_store(&config, weft_conn_config(conn));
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
	if (conn->holder != WEFT_HELD_BY_SERVICE && weft_conn_uses(conn, mr)) {
		weft_linger_look_for_close(conn);
		weft_conn_abort_requests(conn);
	}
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

void weft_conn_list_hand_to_service(void)
{
	struct weft_cm *cm;

	if (pthread_mutex_trylock(&lock))
		return;
	FOR_EACH_CM(cm)
		if (atomic_exchange(&cm->conn->wakeup.owner_active, false) ||
		    atomic_load(&cm->service.ticking))
			weft_task_kick(&cm->conn->wakeup.task);
	pthread_mutex_unlock(&lock);
}

bool weft_conn_list_visit(uint64_t scope, bool may_block,
			  void (*visit)(struct weft_conn *conn, void *arg), void *arg)
{
	bool visited_all = true;
	struct weft_cm *cm;

	if (may_block ? pthread_mutex_lock(&lock) : pthread_mutex_trylock(&lock))
		return false;
	FOR_EACH_CM(cm) {
		if (scope && cm->scope != scope)
			continue;
		if (may_block) {
			weft_conn_lock(cm->conn);
		} else if (!weft_lock_try_acquire(&cm->conn->lock)) {
			visited_all = false;
			continue;
		}
		visit(cm->conn, arg);
		weft_conn_unlock(cm->conn);
	}
	pthread_mutex_unlock(&lock);
	return visited_all;
}
