/*
 * A group of ranks for one-sided operations, and its regions.
 *
 * One lock guards a group with its regions, origins and requests, and is taken before that of any
 * connection. Unless it says otherwise, every function of rma/ that is not in net/rma.h needs it.
 */
#ifndef WEFT_NET_RMA_GROUP_H
#define WEFT_NET_RMA_GROUP_H

#include "net/conn/conn.h"
#include "net/rma.h"

struct weft_rma_region {
	struct weft_rma_group *group;
	uint32_t id; /* It counts the group's registrations from 1, and is the same on all ranks. */
	char *data;
	size_t len;
	struct weft_mr *mr;
	uint64_t *sums; /* For GPU memory that only signals change: the value of each word. */
	bool leaving;   /* It is being deregistered, so it answers no more gets. */
	LIST_ENTRY(weft_rma_region) link;
};

struct weft_rma_peer {
	struct weft_rma_origin *origin; /* It is NULL until the first operation on the rank. */
	struct weft_server *server;     /* It is NULL until the rank has connected to this one. */
	uint64_t server_ended_at;       /* From then on no get is answered. It is 0 until then. */
	uint8_t handle[WEFT_HANDLE_BYTES];
};

struct weft_rma_group {
	struct weft_lock lock;
	const struct weft_device *device;
	int traffic_class;
	uint64_t scope;  /* The serial of the one that drains its origins, or 0. */
	int rank, ranks; /* `ranks` is 0 until the group is joined. */
	struct weft_rma_peer *peers;
	const volatile uint32_t *abort_flag;
	_Atomic int err;

	LIST_HEAD(, weft_rma_region) regions;
	uint32_t last_region;

	LIST_HEAD(, weft_rma_origin) busy;    /* The origins that have open requests. */
	SLIST_HEAD(, weft_rma_req) free_reqs; /* These two are rma/request.c's. */
	struct weft_req_block *req_blocks;

	/* These are rma/accept.c's. Servers are only added, at the head, until the group closes. */
	struct weft_secret secret;
	struct weft_server *_Atomic servers;
	LIST_ENTRY(weft_rma_group) link;

	struct weft_rma_thread {
		struct weft_task task;
		_Atomic bool
			caller_polls; /* weft_rma_progress() has run since the task last did. */
		_Atomic bool closed;
		bool ticking;      /* The task will run again within milliseconds, with no kick. */
		bool has_new_work; /* The caller has started something since the last tick. */
		uint64_t moves;    /* It rises whenever a poll finds work. */
		uint64_t moved_at, tick_due, sweep_due, unpolled_at;
	} thread;
};

/* Record the group's first error, and return err. This needs no lock. */
static inline int weft_rma_set_error(struct weft_rma_group *group, int err)
{
	atomic_compare_exchange_strong(&group->err, &(int){ 0 }, err);
	return err;
}

/* Only the caller's threads may ask, since the flag need not outlast the caller's last call. */
static inline bool weft_rma_is_aborted(const struct weft_rma_group *group)
{
	return group->abort_flag && __atomic_load_n(group->abort_flag, __ATOMIC_RELAXED);
}

/* Find whether a fragment has moved since *count was last set here. It needs both locks. */
static inline bool weft_rma_has_moved(struct weft_rma_group *group, struct weft_conn *conn,
				      uint32_t *count)
{
	uint32_t before = *count;
	struct weft_lane *lane;

	*count = 0;
	WEFT_FOR_EACH_LANE(lane, conn, conn->up)
		*count += atomic_load_explicit(&lane->ep->launched, memory_order_relaxed) +
			  atomic_load_explicit(&lane->ep->delivered, memory_order_relaxed);
	group->thread.moves += *count != before;
	return *count != before;
}

/* Unlock after a poll, and let a thread that waits have the lock before the next. */
static inline void weft_rma_unlock(struct weft_rma_group *group)
{
	weft_lock_release(&group->lock);
	weft_lock_offer(&group->lock);
}

#endif
