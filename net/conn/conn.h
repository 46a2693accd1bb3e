/*
 * A connection: one direction of traffic between two processes, over lanes that come and go.
 *
 * One lock guards a connection. Its owner, the thread that calls send, receive and test, holds the
 * lock for each call. The service thread holds it to set the connection up, to repair it, and to
 * drive it while the owner is away. Copy threads never take it. Their upcalls reach shared
 * state only through atomics, but may take leaf locks.
 * Unless it says otherwise, every function of conn/, data/, proto/ and cm/ that takes a connection
 * or a lane needs the lock.
 */
#ifndef WEFT_NET_CONN_CONN_H
#define WEFT_NET_CONN_CONN_H

#include "base/clock.h"
#include "base/lock.h"
#include "base/trace.h"
#include "net/conn/cache.h"
#include "net/conn/credits.h"
#include "net/conn/end.h"
#include "net/conn/lane.h"
#include "net/conn/peer.h"
#include "net/conn/wakeup.h"
#include "net/conn/warn.h"

/*
 *   HANDSHAKING --> CONNECTING --> ESTABLISHED --> FAILING --> ENDED
 *
 * A connection only moves forward. An error takes it from any earlier state to FAILING, and a close
 * with no error takes it straight to ENDED. A failover does not change the state.
 */
enum weft_conn_state {
	/* The ends have not yet exchanged handshakes, so nothing is known of the peer. */
	WEFT_CONN_HANDSHAKING,
	/* The ends have agreed on transports, and are looking for their first path. */
	WEFT_CONN_CONNECTING,
	/* It has had a path. If that is lost, it stays here while another is looked for. */
	WEFT_CONN_ESTABLISHED,
	/* An error or the peer's close is recorded. Lanes may still be up, so calls still wait. */
	WEFT_CONN_FAILING,
	/* Every lane is fenced, so no buffer is touched again. Open requests return the error. */
	WEFT_CONN_ENDED,
};

/* Who has the duty to close or free a connection. This is independent of its state. */
enum weft_conn_holder {
	WEFT_HELD_BY_SCOPE,   /* Connect or accept has not yet returned it. */
	WEFT_HELD_BY_OWNER,   /* Connect or accept has returned it. */
	WEFT_HELD_BY_SERVICE, /* It is closed. The service thread frees it once it has ENDED. */
};

/* The state of data/stall.c. */
struct weft_stall_check {
	uint64_t due;          /* When it checks the lanes next. */
	uint64_t coarse_due;   /* The same by weft_now_coarse(), which lags. */
	uint64_t routine_due;  /* When it next does so with a control lane that carries no data. */
	uint64_t last_at;      /* When it last did. */
	uint64_t moved_at;     /* When it last found that a fragment had been delivered. */
	uint64_t left_path_at; /* When a lane last left one of several paths between two ports. */
	double paths_left;     /* How often that has happened, each soon after the last. */
	uint32_t deliveries;   /* The value of weft_conn_deliveries() at its last check. */
};

/* The state of data/waits.c. */
struct weft_conn_waits {
	uint64_t tick;     /* The coarse time of the last call that waited. */
	uint32_t finished; /* The trace's count of requests at that call. */
	uint32_t finished_at_start;
	uint64_t began;      /* When the last wait that was sampled did so. */
	uint32_t deliveries; /* The value of weft_conn_deliveries() at the last tick. */
};

struct weft_conn {
	struct weft_lock lock;
	enum weft_conn_state state;
	bool sender;
	bool may_trim; /* See weft_conn_allow_trimming(). */
	bool rma;      /* It carries one-sided operations, and no messages. */
	union {
		struct weft_tx *tx; /* A sender's data path, owned by data/send.c. */
		struct weft_rx *rx; /* A receiver's data path, owned by data/recv.c. */
	};
	uint64_t up; /* The set of lanes that are up. Only the lanes' state changes write it. */
	struct weft_credits credits;
	struct weft_conn_cache cache;
	struct weft_agreed agreed;
	struct weft_stall_check stall;
	struct weft_conn_waits waits;
	struct weft_trace_conn *trace; /* Its counters, in the process's trace. */
	uint64_t trace_due;            /* When a waiting call next lists the open requests there. */
	struct weft_flusher *flusher;  /* A receiver has one if its device reaches GPU memory. */
	struct weft_unpack *unpack;    /* A receiver has one if a GPU gathers its payloads. */
	struct weft_target *target;    /* An RMA receiver has one, owned by data/target.c. */
	const struct weft_device *device;
	uint64_t serial; /* It identifies the connection. Unlike the address, it is never reused. */
	struct weft_wakeup wakeup;
	struct weft_conn_end end;
	struct weft_lane lanes[WEFT_MAX_LANES];

	/* The furthest of HANDSHAKING, CONNECTING and ESTABLISHED that `state` has reached. */
	enum weft_conn_state reached;
	enum weft_conn_holder holder;
	uint64_t extra;     /* The lanes that multipath has added; see conn/extra.h. */
	uint64_t dismissed; /* Sender: the lanes that take no more fragments, and are to go. */
	/*
	 * GPU memory has been registered on it, or at a sender, is known to have been at its peer.
	 */
	_Atomic bool has_gpu_memory;
	uint32_t refused_rails; /* The spare rails that may not take that memory, as bits. */
	bool warned_of_staging;
	int rma_rank;             /* The peer's rank in its group, for messages. */
	unsigned memory_faults;   /* How many lanes have failed to reach a buffer. */
	struct weft_proto *proto; /* The state of the control protocol, owned by proto/. */
	struct weft_cm *cm;       /* The state of the connection manager, owned by cm/. */
	struct weft_failures failures;
	struct weft_conn_peer peer;
};

/* The start of a send, a receive or a flush. */
struct weft_req {
	struct weft_conn *conn;
	int (*test)(struct weft_req *req, int *sizes);
	uint32_t number; /* Its number in the trace. */
	int32_t tag;
};

/* Visit the lanes of a set, lowest number first. The set is evaluated once, at the start. */
#define WEFT_FOR_EACH_LANE(lane, conn, set)                                                        \
	for (uint64_t rest_ = (set);                                                               \
	     rest_ && ((lane) = &(conn)->lanes[__builtin_ctzll(rest_)], true); rest_ &= rest_ - 1)

/* The only function that changes `state`. It asserts that the transition is allowed. */
void weft_conn_set_state(struct weft_conn *conn, enum weft_conn_state next);

/* Get the set of lanes that are in a state. */
uint64_t weft_conn_lanes_in(const struct weft_conn *conn, enum weft_lane_state state);

/* Get the lanes that are up and not suspect. */
uint64_t weft_conn_working_lanes(const struct weft_conn *conn);

/* Whether a sender could move data now, or whether a receiver could be reached by its sender. */
bool weft_conn_has_path(const struct weft_conn *conn);

/* Assert that the states, the set `up` and the cache agree. Test builds do so at each unlock. */
void weft_conn_check_invariants(const struct weft_conn *conn);

static inline void weft_conn_lock(struct weft_conn *conn)
{
	weft_lock_acquire(&conn->lock);
}

static inline void weft_conn_unlock(struct weft_conn *conn)
{
	if (WEFT_ASSERTS)
		weft_conn_check_invariants(conn);
	weft_lock_release(&conn->lock);
}

#define WEFT_ASSERT_LOCKED(conn) WEFT_ASSERT(weft_lock_is_mine(&(conn)->lock))

/* Whether the ends have exchanged handshakes, even if the connection has ended since. */
static inline bool weft_conn_knows_peer(const struct weft_conn *conn)
{
	return conn->reached != WEFT_CONN_HANDSHAKING;
}

/* Whether the connection has ever had a path, even if it has ended since. */
static inline bool weft_conn_was_established(const struct weft_conn *conn)
{
	return conn->reached == WEFT_CONN_ESTABLISHED;
}

/* Whether it is FAILING or ENDED. */
static inline bool weft_conn_is_ending(const struct weft_conn *conn)
{
	return conn->state >= WEFT_CONN_FAILING;
}

static inline struct weft_lane *weft_ctrl_lane(struct weft_conn *conn)
{
	return &conn->lanes[WEFT_CTRL_LANE];
}

static inline bool weft_ctrl_lane_is_up(const struct weft_conn *conn)
{
	return conn->up & WEFT_CTRL_BIT;
}

static inline bool weft_lane_is_ctrl(const struct weft_lane *lane)
{
	return lane == &lane->conn->lanes[WEFT_CTRL_LANE];
}

static inline unsigned weft_lane_number(const struct weft_lane *lane)
{
	return (unsigned)(lane - lane->conn->lanes);
}

/* Get the set that holds just this lane, or the empty set for NULL. */
static inline uint64_t weft_lane_bit(const struct weft_lane *lane)
{
	return lane ? WEFT_LANE_BIT(weft_lane_number(lane)) : 0;
}

/* This needs no lock. */
static inline const struct weft_config *weft_conn_config(const struct weft_conn *conn)
{
	return conn->device->tcp_rails[0]->config;
}

/* The stall time, WEFT_STALL_MS, which is the unit of a connection's timers. It needs no lock. */
static inline uint64_t weft_conn_stall_ns(const struct weft_conn *conn)
{
	return (uint64_t)weft_conn_config(conn)->stall_ms * WEFT_MSEC;
}

#endif
