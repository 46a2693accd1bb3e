/*
 * A connection, as the files of net/ share it. net/mend.h has the part that makes and mends it.
 *
 * One lock covers a connection. The owner holds it for each call, and the service thread while
 * the owner is away or something is amiss. Copy threads never take it: their upcalls use only
 * atomics.
 */
#ifndef WEFT_NET_CONN_H
#define WEFT_NET_CONN_H

#include <pthread.h>

#include "base/clock.h"
#include "base/lock.h"
#include "base/loop.h"
#include "base/trace.h"
#include "net/mend.h"
#include "net/mr.h"

/* Why a connection is ending. */
struct weft_fault {
	int err; /* 0 while all is well */
	uint64_t due;
	bool settled; /* every lane is fenced, so open requests will never finish */
	bool logged;
	bool peer_spoke; /* it said why it was finished */
	struct weft_close_info ending;
	char text[2 * WEFT_WHY_BYTES];
};

/* Bytes that a path carried on a rail that it has since left. */
struct weft_ledger {
	const struct weft_rail *rail;
	uint64_t bytes;
};

struct weft_conn {
	struct weft_lock lock;
	bool sender;
	bool rdma; /* placing lanes, DPDK's too, are its best path: every message needs a credit */
	bool dozing; /* the service thread is not watching over a sender's copies */
	/* The owner used the home lane since the service thread last looked. */
	_Atomic bool attended;
	union {
		struct weft_tx *tx;
		struct weft_rx *rx;
	};
	/*
	 * Carries the credits, and tells which lanes carry the data: the main ones, the spare, or
	 * with the home lane the sockets. NULL while an RDMA connection has no such lane.
	 */
	struct weft_path *lead;
	bool switching; /* the open credits have yet to be granted again on it */
	uint64_t up;    /* the lanes in that state */
	uint64_t look_at, show_at;
	struct weft_trace_conn *trace;

	/* weft_conn_review() derives these from those. */
	bool placed;                 /* the owner leaves the home lane alone */
	bool paced;                  /* the active lanes may differ in speed */
	bool rotates;                /* pieces take the active lanes in turn */
	struct weft_ep *lone;        /* the lead, if it is a main lane, alone, and all is well */
	struct weft_path *crediting; /* sender: the lead, unless switching */
	uint64_t active;             /* what pieces may be put on, other than the home lane */
	unsigned width;              /* how many lanes a large message can spread over */
	uint32_t min_frag, max_frag;

	unsigned last_lane;           /* that took a piece, if they rotate */
	unsigned joinable;            /* how many bulk lanes both ends can drive */
	bool spreads_early;           /* over them, as its user has many messages in flight */
	int first_thread;             /* the copy thread of the first, or -1 before there is one */
	struct weft_flusher *flusher; /* receiver, if its device reaches GPU memory */
	struct weft_unpack *unpack;   /* receiver, if a GPU gathers its payloads */
	const struct weft_device *device;
	uint64_t serial; /* unlike its address, never reused */
	struct weft_fault fault;
	struct weft_path paths[WEFT_MAX_LANES];

	bool ready;   /* it has had a path */
	bool owned;   /* connect or accept has returned it */
	bool claimed; /* receiver: the sender's connect has returned it */
	bool closed;  /* the owner has let go */
	bool trims;   /* see weft_conn_allow_trimming() */
	int traffic_class;
	struct weft_listen *pending; /* the scope's entry, between calls of connect; see scope.c */
	struct weft_task task;
	LIST_ENTRY(weft_conn) link;
	struct weft_mending mending;
	struct weft_ledger ledger[WEFT_MAX_USABLE_RAILS + WEFT_MAX_TCP_RAILS];
	char peer[224]; /* host, process, address and device */
};

/* The start of a send, a receive or a flush. */
struct weft_req {
	struct weft_conn *conn;
	int (*test)(struct weft_req *req, int *sizes);
	uint32_t number; /* for the trace */
	int32_t tag;
};

static inline void weft_req_trace_start(struct weft_conn *conn, struct weft_req *req, int tag)
{
	req->number = ++conn->trace->begun;
	req->tag = tag;
}

static inline void weft_req_trace_end(struct weft_conn *conn, const struct weft_req *req,
				      size_t bytes)
{
	struct weft_trace_conn *trace = conn->trace;

	trace->recent[trace->finished++ % WEFT_TRACE_RECENT] =
		(struct weft_trace_request){ req->number, req->tag, bytes };
}

/* Go through the paths in a set of lanes, as it was at the start. */
#define WEFT_EACH_PATH(path, conn, lanes)                                                          \
	for (uint64_t rest_ = (lanes);                                                             \
	     rest_ && ((path) = &(conn)->paths[__builtin_ctzll(rest_)], true); rest_ &= rest_ - 1)
#define WEFT_ALL_LANES (WEFT_LANE_BIT(WEFT_MAX_LANES) - 1)

static inline unsigned weft_path_number(const struct weft_path *path)
{
	return (unsigned)(path - path->conn->paths);
}

/* The set that holds just this path; an empty one for NULL. */
static inline uint64_t weft_path_bit(const struct weft_path *path)
{
	return path ? WEFT_LANE_BIT(weft_path_number(path)) : 0;
}

static inline const struct weft_config *weft_conn_config(const struct weft_conn *conn)
{
	return conn->device->tcp_rails[0]->config;
}

/* The unit of all its timers. */
static inline uint64_t weft_conn_stall_ns(const struct weft_conn *conn)
{
	return (uint64_t)weft_conn_config(conn)->stall_ms * WEFT_MSEC;
}

static inline void weft_conn_lock(struct weft_conn *conn)
{
	weft_lock_acquire(&conn->lock);
}

static inline void weft_conn_unlock(struct weft_conn *conn)
{
	weft_lock_release(&conn->lock);
}

/*
 * The largest message that is copied and sent by the caller. Past a few pages, handing it to copy
 * threads is quicker, since one caller serves both directions of every channel.
 */
static inline size_t weft_conn_small_bytes(const struct weft_conn *conn)
{
	return conn->spreads_early ? 16 * WEFT_KIB : WEFT_MAX_EAGER_BYTES;
}

/* Tell the service thread that the owner is looking after the home lane. */
static inline void weft_conn_attend(struct weft_conn *conn)
{
	if (!conn->placed)
		atomic_store_explicit(&conn->attended, true, memory_order_relaxed);
}

/* Unless said otherwise, the functions below need the lock, or a connection not yet shared. */

/* conn.c: making, driving and freeing. */
extern const struct weft_ep_upcalls weft_conn_upcalls;
int weft_conn_create(const struct weft_device *device, bool sender, struct weft_conn **out);
/* Call after any change to the lead, the lanes that are up, the fault, or what awaits a replay. */
void weft_conn_review(struct weft_conn *conn);
/* Whether an unfinished request uses mr; with NULL, whether there is any. */
bool weft_conn_uses(const struct weft_conn *conn, const struct weft_mr *mr);
/* Poll those of the lanes that are up, and act on what they brought. */
void weft_conn_progress(struct weft_conn *conn, uint64_t lanes);
void weft_conn_destroy(struct weft_conn *conn);

/* The owner of a placed connection leaves the home lane alone, and so makes no system call. */
static inline void weft_conn_drive(struct weft_conn *conn)
{
	weft_conn_attend(conn);
	weft_conn_progress(conn, conn->up & ~(uint64_t)conn->placed);
}

/* show.c: bring the trace up to date with its lanes; and, for a call that waits, its requests. */
void weft_conn_show(struct weft_conn *conn);
WEFT_COLD void weft_conn_show_wait(struct weft_conn *conn);

/* fault.c: how connections end. Those that return an int return the fault's errno. */
WEFT_COLD WEFT_PRINTF(3, 4) int weft_conn_fail(struct weft_conn *conn, int err, const char *fmt,
					       ...);
WEFT_COLD int weft_conn_oversize(struct weft_conn *conn, uint64_t sent, uint64_t room, int tag);
void weft_conn_abort(struct weft_conn *conn);
/* The peer is finished. Returns 0, or -EPROTO. */
int weft_conn_heard_ending(struct weft_conn *conn, const struct weft_close_info *ending);
/* Fence every lane, and tell the peer what arrived and why this end is finished. */
void weft_conn_settle(struct weft_conn *conn);
/* Settle if the fault is due. */
void weft_conn_check_fault(struct weft_conn *conn);
/* For a call that cannot go on: -EAGAIN, or the fault once it is settled, logged the first time. */
WEFT_COLD int weft_conn_verdict(struct weft_conn *conn);

/* For a call that has to wait, and has just polled: -EAGAIN, or the fault. */
static inline int weft_conn_wait(struct weft_conn *conn)
{
	uint64_t now;

	if (weft_unlikely(conn->fault.err))
		return weft_conn_verdict(conn);
	now = weft_now_coarse();
	if (weft_unlikely(now >= conn->look_at))
		weft_conn_look(conn, true);
	if (weft_unlikely(now >= conn->show_at))
		weft_conn_show_wait(conn);
	return -EAGAIN;
}

/* Ends a test that found its request still open, and unlocks. */
int weft_conn_not_yet(struct weft_conn *conn);

/*
 * As weft_conn_drive() for a connection with a lone lane, less the advance. Returns whether that
 * lane is still alone.
 */
static inline bool weft_conn_poll_lone(struct weft_conn *conn)
{
	struct weft_ep *lane = conn->lone;
	int err = lane->ops->poll(lane);

	if (weft_unlikely(err))
		weft_path_lost(lane->user, err);
	return conn->lone;
}

/* care.c: the service thread's part. The first three are called without the lock. */
/* Have the service thread make the connection, or free it. Afterwards weft_conn_close() does. */
int weft_conn_start_care(struct weft_conn *conn);
/* Give it to its owner if it is ready; else return -EAGAIN, or why it never will be. */
int weft_conn_hand_over(struct weft_conn *conn);
/* Abort every connection with a request open on mr. */
void weft_conns_abort_users(const struct weft_mr *mr);
/* Have the service thread mend this connection, or all of them, soon. */
WEFT_COLD void weft_conn_stir(struct weft_conn *conn);
void weft_conns_stir(void);

/*
 * scope.c: for the service thread, without the lock. Close a failed connection that its connect has
 * not asked about, and keep its error in case it does. Does nothing during such a call.
 */
void weft_scope_reclaim(struct weft_conn *conn);

/* stripe.c: how a sender spreads a message. */
/* For weft_conn_review(): apply NCCL_IB_SPLIT_DATA_ON_QPS, if it is given. */
void weft_stripe_follow_setting(struct weft_conn *conn);
uint32_t weft_stripe_length(const struct weft_conn *conn, size_t size);
/* The lane for a piece of len bytes, or NULL if the piece had better wait. */
struct weft_path *weft_stripe_path(struct weft_conn *conn, uint32_t len);
/* On a paced connection: the lane, which had `before` bytes outstanding, has delivered some. */
void weft_stripe_measure(struct weft_path *path, uint64_t before);

/* flush.c */
/* Get ready to flush what the path's new lane will write, or set its why. */
int weft_flusher_add(struct weft_path *path);
/* The path's lane has been fenced, and will be replaced. */
void weft_flusher_remove(const struct weft_path *path);
/* A receive into data is done, and the lanes of these rail bits wrote it. */
void weft_flusher_note(struct weft_flusher *flusher, const void *data, unsigned rails);
bool weft_flusher_uses(const struct weft_flusher *flusher, const struct weft_mr *mr);
/* Stop the reads that are open; their requests then fail. */
void weft_flusher_fence(struct weft_flusher *flusher);
void weft_flusher_close(struct weft_flusher *flusher);

/* send.c */
struct weft_tx *weft_tx_create(struct weft_conn *conn);
void weft_tx_destroy(struct weft_tx *tx);
struct weft_flight *weft_flights_create(uint32_t depth);
int weft_send_heard_credit(struct weft_conn *conn, const struct weft_ctrl_msg *note);
uint32_t weft_send_credits_heard(const struct weft_conn *conn);
/* Retire what was delivered and put what was waiting. */
void weft_send_advance(struct weft_conn *conn);
bool weft_send_uses(const struct weft_conn *conn, const struct weft_mr *mr);
/* Whether the peer has yet to acknowledge a send that was copied. */
bool weft_send_owes(const struct weft_conn *conn);

/* replay.c: the sender's part in a failover. */
/* The lane is fenced at both ends after count pieces. False if that cannot be. */
bool weft_replay_tally(struct weft_path *path, uint32_t count);
/* Hand the rest of its pieces to other lanes. */
void weft_replay_elsewhere(struct weft_path *path);
/* Put the rest of the old home lane's pieces on the new one. */
void weft_replay_home(struct weft_conn *conn);
bool weft_replay_pending(const struct weft_conn *conn);
/* Put what was handed on. Returns false if the lanes filled up first. */
bool weft_replay_advance(struct weft_conn *conn);
/* A credit that may have been heard before. */
int weft_replay_heard_credit(struct weft_conn *conn, const struct weft_ctrl_msg *note);

/* recv.c. Its upcalls may come from another thread. */
struct weft_rx *weft_rx_create(struct weft_conn *conn);
int weft_recv_place(struct weft_ep *lane, const struct weft_frag_hdr *label, uint32_t len,
		    struct weft_frag_dest *spot);
int weft_recv_landed(struct weft_ep *lane, const struct weft_frag_hdr *label, uint32_t len);
bool weft_recv_keep(struct weft_ep *lane, const struct weft_frag_hdr *label, const char *payload,
		    uint32_t len, void *packet);
bool weft_recv_uses(const struct weft_conn *conn, const struct weft_mr *mr);

/* grant.c: the receiver's credits. */
void weft_grant_heard_want(struct weft_conn *conn);
/* Send the credits and acknowledgements that are due. */
void weft_grant_advance(struct weft_conn *conn);
/* Over TCP alone: go on from the first credit that was not heard. False if that cannot be. */
bool weft_grant_rewind(struct weft_conn *conn, uint32_t heard);

/* mr.c: the checks on a buffer that is not plainly in order. Logs why it is refused. */
int weft_mr_admit(struct weft_conn *conn, const void *data, size_t len, struct weft_mr *mr);

static inline int weft_conn_check_buffer(struct weft_conn *conn, const void *data, size_t len,
					 struct weft_mr *mr)
{
	if (weft_mr_is_plain(mr, conn->serial, data, len))
		return 0;
	return weft_mr_admit(conn, data, len, mr);
}

#endif
