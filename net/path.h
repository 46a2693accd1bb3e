/*
 * A path is a lane's number in a connection, and all that outlives the lane: when one fails, a new
 * one of a later epoch takes its place and carries its counts on. The connection's lock covers it.
 *
 *    IDLE --> MAKING --> UP --> FENCED --> IDLE
 *                |                ^     (a sender: once the receiver's tally has come)
 *                +----------------+
 */
#ifndef WEFT_NET_PATH_H
#define WEFT_NET_PATH_H

#include "base/trace_format.h"
#include "net/dial.h"

enum weft_path_state {
	WEFT_IDLE,
	WEFT_MAKING,
	WEFT_UP,
	WEFT_FENCED,
};

/* A sender's measure of how fast a lane is: bytes delivered over the time it was busy. */
struct weft_pace {
	double bytes, ns; /* both decay; 0 if it is not known */
	uint64_t since;   /* when it last became busy or delivered */
};

/* How a path has fared, which decides when it is tried again. */
struct weft_record {
	uint64_t since; /* when its state last changed */
	uint64_t failed_at;
	uint64_t held_until;  /* it is not gone back to before this, while another will do */
	uint32_t first;       /* its count when the lane came up */
	uint32_t working_mtu; /* in the last try in which larger packets did not */
	uint8_t strikes;      /* times that it has been lost soon after coming up */
	uint32_t misses;      /* tries that have failed since */
	uint16_t guesses; /* how many different tries there are, if it has never worked; else 0 */
	uint8_t patience; /* doublings of the stall time, earned by false alarms */
	uint8_t address_pair; /* with which it was last up */
	bool rechecked;       /* it has gone back to its best addresses once, after others worked */
	bool proven;          /* it has been up */
	bool stalled;         /* it was lost by silence */
	bool barren;          /* it was lost without delivering any of what it was given */
	bool blocked;         /* the last try was not made, since the port was down */
};

struct weft_path {
	struct weft_ep *lane; /* may be NULL unless UP */
	struct weft_conn *conn;
	enum weft_path_state state;
	uint8_t rail, peer_rail; /* placing: indices in each end's device */
	uint8_t address_pair;    /* placing sender: as in weft_ep_args */
	uint8_t key;             /* which of a credit's keys it writes with */
	bool threaded;
	uint16_t rail_bit; /* for a flusher: 1 << key on a main lane, the next on the spare, else 0
			    */
	struct weft_trace_lane *trace; /* has its counters */
	/* Sender: each piece not yet delivered is kept in flights, which is what a replay needs. */
	struct weft_flight *flights;
	uint32_t mask;
	uint32_t put, retired; /* a receiver keeps a fenced lane's count in retired */
	uint64_t outstanding;
	struct weft_pace pace;
	/* Receiver: where a piece for GPU memory is read. */
	char *stage;
	uint32_t stage_bytes;
	char *bounced; /* where one for a GPU to gather is being read, or NULL */

	uint32_t epoch;
	const struct weft_rail *on; /* the rail of its last lane */
	uint32_t outages;           /* of that rail, when the lane was begun */
	uint32_t seen;              /* the lane's count at the last look */
	uint64_t tell_on;           /* lanes on which its FENCE or TALLY has yet to go */
	struct weft_record record;
	/* While MAKING. */
	struct weft_dial *dial;
	struct weft_ep_addr peer_end;
	bool has_peer_end, told_own_end;
	uint32_t mtu; /* the limit for a try that is to follow at once, or 0 */

	char name[2 * WEFT_NAME_BYTES + 24]; /* from where to where */
	char why[WEFT_WHY_BYTES];            /* it last failed */
};

static inline bool weft_path_up(const struct weft_path *path)
{
	return path->state == WEFT_UP;
}

static inline bool weft_path_has_room(const struct weft_path *path)
{
	return weft_path_up(path) && path->put - path->retired <= path->mask;
}

/* Only the thread that drives the lane may add. */
static inline void weft_path_count_bytes(struct weft_path *path, uint64_t bytes)
{
	bytes += atomic_load_explicit(&path->trace->bytes, memory_order_relaxed);
	atomic_store_explicit(&path->trace->bytes, bytes, memory_order_relaxed);
}

/* path.c */

/* The arguments for the path's next lane, on the caller's thread and with no socket. */
struct weft_ep_args weft_path_args(struct weft_path *path);
/* Take a lane that was opened with those. Without memory it is closed, and why is set. */
int weft_path_adopt(struct weft_path *path, struct weft_ep *lane);
/* Make a lane of the caller's socket, or close that and set why. */
int weft_path_open_socket(struct weft_path *path, const struct weft_caller *caller, uint32_t epoch);
void weft_path_bring_up(struct weft_path *path);
/* Kill and drain the lane, if it is alive, and no more. */
void weft_path_fence(struct weft_path *path);
/* Free the fenced lane, if there is one. The home lane's is for the service thread to free. */
void weft_path_close(struct weft_path *path);
int weft_path_tell(struct weft_path *path, const struct weft_ctrl_msg *notes, unsigned count);

/* backoff.c */

/* Whether it has been up for long enough to have a clean record. */
bool weft_path_is_steady(const struct weft_path *path, uint64_t now);
/* Record that a lane which was up is lost, or that a try has failed. */
void weft_path_strike(struct weft_path *path, uint64_t now);
void weft_path_miss(struct weft_path *path, uint64_t now);
/* Whether it is time to try again; if not, the service thread will look then. */
bool weft_path_due(struct weft_path *path, bool urgent, uint64_t now);

#endif
