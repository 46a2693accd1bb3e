/*
 * A connection, as the files of net/ share it.
 *
 * Lane 0, the home lane, is the socket over which the connection was made. It carries the notes
 * that open and close it, and its end is how either side learns that the other has exited.
 *
 * One lock covers a connection. The owner holds it for each call, and the service thread while
 * the owner is away. Copy threads never take it: their upcalls use only atomics.
 */
#ifndef WEFT_NET_CONN_H
#define WEFT_NET_CONN_H

#include <pthread.h>

#include "base/lock.h"
#include "base/loop.h"
#include "net/dial.h"
#include "net/mr.h"

/* A sender's measure of how fast a lane is: bytes delivered over the time it was busy. */
struct weft_pace {
	double bytes, ns; /* both decay; 0 if it is not known */
	uint64_t since;   /* when it last became busy or delivered */
};

/* A lane, and what its connection knows about it. */
struct weft_path {
	struct weft_lane *lane; /* NULL until it is made */
	struct weft_conn *conn;
	struct weft_dial *dial; /* while it is being made */
	uint32_t epoch;
	uint8_t rail, peer_rail; /* indices in each end's device */
	uint8_t rail_bit;        /* 1 << rail on a placing lane, else 0 */
	bool threaded;
	bool down; /* fenced */
	_Atomic uint64_t bytes;
	/* Sender: each piece not yet delivered is kept in flights, which is what a replay needs. */
	struct weft_flight *flights;
	uint32_t put, retired;
	uint64_t outstanding;
	struct weft_pace pace;
};

/* Why a connection is ending. */
struct weft_fault {
	int err; /* 0 while all is well */
	uint64_t due;
	bool settled; /* every lane is fenced, so open requests will never finish */
	bool logged;
	bool peer_spoke; /* it said why it was finished */
	struct weft_note bye;
	char text[2 * WEFT_WHY_BYTES];
};

struct weft_conn {
	struct weft_lock lock;
	bool sender;
	bool ready;  /* the peer's lanes are connected */
	bool closed; /* the owner has let go */
	bool placed; /* data goes by lanes that place it, not by TCP */
	/* The lead lane, while it is the only one with data, places it, and all is well. */
	struct weft_lane *lone;
	/* The owner used the home lane since the service thread last looked. */
	_Atomic bool attended;
	union {
		struct weft_tx *tx;
		struct weft_rx *rx;
	};
	struct weft_path *lead; /* carries credits and short messages */
	unsigned path_count;    /* including those not made */
	struct weft_path paths[WEFT_MAX_LANES];
	unsigned width; /* how many lanes a large message can spread over */
	bool paced;     /* those may differ in speed */
	struct weft_fault fault;
	struct weft_flusher *flusher; /* receiver, if its device reaches GPU memory */

	const struct weft_device *device;
	uint64_t serial; /* unlike its address, never reused */
	int traffic_class;
	struct weft_task task;
	LIST_ENTRY(weft_conn) link;
	struct weft_expected joins; /* the secret, by which further sockets find this connection */
	struct weft_doors peer_doors[WEFT_MAX_RAILS]; /* sender: where to dial bulk lanes */
	unsigned peer_rails;
	unsigned joinable; /* how many bulk lanes both ends can drive */
	int first_thread;  /* the copy thread of bulk lane 1, or -1 before there is one */
	/* Sender: the service thread dials them once they are wanted. */
	_Atomic enum {
		WEFT_BULK_UNUSED,
		WEFT_BULK_WANTED,
		WEFT_BULK_DIALLING,
		WEFT_BULK_MADE
	} bulk;
	char peer[224]; /* host, process, address and device */
};

/* The start of a send, a receive or a flush. */
struct weft_req {
	struct weft_conn *conn;
	int (*test)(struct weft_req *req, int *sizes);
};

static inline void weft_conn_lock(struct weft_conn *conn)
{
	weft_lock_take(&conn->lock);
}

static inline void weft_conn_unlock(struct weft_conn *conn)
{
	weft_lock_give(&conn->lock);
}

static inline bool weft_path_up(const struct weft_path *path)
{
	return path->lane && !path->down;
}

static inline bool weft_path_has_room(const struct weft_path *path)
{
	return weft_path_up(path) && path->put - path->retired < path->lane->depth;
}

/* Only the thread that drives the lane may add. */
static inline void weft_path_count_bytes(struct weft_path *path, uint64_t bytes)
{
	bytes += atomic_load_explicit(&path->bytes, memory_order_relaxed);
	atomic_store_explicit(&path->bytes, bytes, memory_order_relaxed);
}

/*
 * The largest message that is copied and sent by the caller. Past a few pages, handing it to copy
 * threads is quicker, since one caller serves both directions of every channel.
 */
static inline size_t weft_conn_small_bytes(const struct weft_conn *conn)
{
	return conn->joinable ? 16 * WEFT_KIB : WEFT_SMALL_BYTES;
}

/* Tell the service thread that the owner is looking after the home lane. */
static inline void weft_conn_attend(struct weft_conn *conn)
{
	if (!conn->placed)
		atomic_store_explicit(&conn->attended, true, memory_order_relaxed);
}

/* Unless said otherwise, the functions below need the lock, or a connection not yet shared. */

/* conn.c: making, driving and freeing. */
int weft_conn_create(const struct weft_device *device, bool sender,
		     const struct weft_secret *secret, struct weft_conn **out);
/* Make lane `index` on a rail of the device. */
int weft_conn_open_placed(struct weft_conn *conn, unsigned index, unsigned rail);
/* Make lane `index` of the caller's socket, which is closed on failure. */
int weft_conn_open_socket(struct weft_conn *conn, unsigned index, const struct weft_caller *caller);
/* Fence and free the lane, if there is one. */
void weft_path_drop(struct weft_path *path);
/* Whether an unfinished request uses mr; with NULL, whether there is any. */
bool weft_conn_uses(const struct weft_conn *conn, const struct weft_mr *mr);
int weft_conn_tell(struct weft_path *path, const struct weft_note *notes, unsigned count);
/* Poll the lanes from `first` on, and act on what they brought. */
void weft_conn_progress(struct weft_conn *conn, unsigned first);
void weft_conn_destroy(struct weft_conn *conn);

/* The owner of a placed connection leaves the home lane alone, and so makes no system call. */
static inline void weft_conn_drive(struct weft_conn *conn)
{
	weft_conn_attend(conn);
	weft_conn_progress(conn, conn->placed);
}

/* fault.c: how connections end. Those that return an int return the fault's errno. */
void weft_path_fence(struct weft_path *path);
void weft_path_lost(struct weft_path *path, int err);
int weft_conn_heard_bye(struct weft_conn *conn, const struct weft_note *bye);
WEFT_COLD int weft_conn_oversize(struct weft_conn *conn, uint64_t sent, uint64_t room, int tag);
void weft_conn_abort(struct weft_conn *conn);
/* Fence every lane, and tell the peer what arrived and why this end is finished. */
void weft_conn_settle(struct weft_conn *conn);
/* Settle if the fault is due. */
void weft_conn_check_fault(struct weft_conn *conn);
/* For a call that cannot go on: -EAGAIN, or the fault once it is settled, logged the first time. */
WEFT_COLD int weft_conn_verdict(struct weft_conn *conn);

/* Ends a test that found its request still open, and unlocks. */
static inline int weft_conn_not_yet(struct weft_conn *conn)
{
	int err = weft_unlikely(conn->fault.err) ? weft_conn_verdict(conn) : -EAGAIN;

	weft_conn_unlock(conn);
	return err;
}

/* As weft_conn_drive() for a connection with a lone lane, less the advance. False if it failed. */
static inline bool weft_conn_poll_lone(struct weft_conn *conn)
{
	int err = conn->lone->transport->poll(conn->lone);

	if (weft_unlikely(err))
		weft_path_lost(conn->lead, err);
	return !err;
}

/* care.c: the service thread's part. Call without the lock, once the home lane is made. */
int weft_conn_start_care(struct weft_conn *conn);
/* Abort every connection with a request open on mr. */
void weft_conns_abort_users(const struct weft_mr *mr);

/* stripe.c: how a sender spreads a message. */
uint32_t weft_stripe_length(const struct weft_conn *conn, size_t size);
/* The lane for a piece of len bytes, or NULL if the piece had better wait. */
struct weft_path *weft_stripe_path(struct weft_conn *conn, uint32_t len);
/* On a paced connection: the lane, which had `before` bytes outstanding, has delivered some. */
void weft_stripe_measure(struct weft_path *path, uint64_t before);

/* flush.c */
int weft_flusher_open(struct weft_conn *conn);
/* A receive into data is done, and these rails wrote it, a bit for each. */
void weft_flusher_note(struct weft_flusher *flusher, const void *data, unsigned rails);
bool weft_flusher_uses(const struct weft_flusher *flusher, const struct weft_mr *mr);
/* Stop the reads that are open; their requests then fail. */
void weft_flusher_fence(struct weft_flusher *flusher);
void weft_flusher_close(struct weft_flusher *flusher);

/* bulk.c: the sockets opened for large messages. For the service thread, without the lock. */
void weft_bulk_dial(struct weft_conn *conn);
bool weft_bulk_greet(struct weft_expected *expected, const struct weft_caller *caller);

/* send.c */
struct weft_tx *weft_tx_create(struct weft_conn *conn);
struct weft_flight *weft_flights_create(uint32_t depth);
int weft_send_heard_credit(struct weft_conn *conn, const struct weft_note *note);
/* Retire what was delivered and put what was waiting. */
void weft_send_advance(struct weft_conn *conn);
bool weft_send_uses(const struct weft_conn *conn, const struct weft_mr *mr);
/* Whether the peer has yet to acknowledge a send that was copied. */
bool weft_send_owes(const struct weft_conn *conn);

/* recv.c. The two upcalls may come from a copy thread. */
struct weft_rx *weft_rx_create(struct weft_conn *conn);
int weft_recv_place(struct weft_lane *lane, const struct weft_label *label, uint32_t len,
		    struct weft_spot *spot);
int weft_recv_landed(struct weft_lane *lane, const struct weft_label *label, uint32_t len);
void weft_recv_heard_want(struct weft_conn *conn);
/* Send the credits and acknowledgements that are due. */
void weft_recv_advance(struct weft_conn *conn);
bool weft_recv_uses(const struct weft_conn *conn, const struct weft_mr *mr);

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
