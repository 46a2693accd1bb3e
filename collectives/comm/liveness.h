/*
 * Liveness probes, which keep a rank from waiting for ever. Shared memory does not tell a reader
 * that its writer has gone, and a rank that is only slow must be waited for. So:
 *
 *  1. A thread that makes no progress pauses in weft_wait_pause(). On the CPU, and while FIFOs
 *     connect, that is the running thread. For a kernel that is stuck, the proxy thread stands in.
 *  2. After 0.2 s and then every 0.5 s, or every 0.25 s on the proxy, the thread calls
 *     weft_comm_probe() for one rank that it waits for. This sends that rank a probe: an oob
 *     message with this rank's recent calls. If it waits for other ranks too,
 *     weft_comm_probe_others() probes a few of those in turn. Without that, two ranks of a tree
 *     could probe only each other, while a third has exited.
 *  3. If the probe arrives, the other rank's service thread compares the calls with its own,
 *     and fails the communicator if they disagree. If its communicator has stopped, it replies with
 *     an error message. Otherwise the wait goes on.
 *  4. If net/ finds that the rank's process has exited, or the probe finds its mailbox closed, this
 *     rank's service thread notes that. The first probe that finds the note after 1.4 s of waiting
 *     fails the communicator with -ENOTCONN; an exit on this host fails it at once. A rank that
 *     nobody waits for is left to the roll call (comm/roll_call.h).
 *  5. weft_comm_fail() spreads the failure to all ranks (comm/error.h). Each rank's waiting loop
 *     sees the error and returns it, and each rank's kernels see their stop flag.
 *  6. exec/exec.c then takes the application's buffers back from the FIFOs, and the call returns
 *     ncclRemoteError. On a GPU the error comes from ncclCommGetAsyncError or the next call.
 *
 * Over a network the plugin usually reports the closed connection before a probe does, and
 * weft_fifo_fail_conn() then takes the place of steps 2 to 4.
 */
#ifndef WEFT_COLLECTIVES_COMM_LIVENESS_H
#define WEFT_COLLECTIVES_COMM_LIVENESS_H

#include <stdatomic.h>

#include "base/clock.h"
#include "base/lock.h"
#include "collectives/comm/call.h"
#include "collectives/oob/mailbox.h"

/* What a rank waits in is an enum weft_collective, or one of these values. Both go on the wire. */
enum {
	/* It is in an init, a split or a shrink. */
	WEFT_WAITS_IN_SETUP = -2,
	/*
	 * It does not wait for the rank, and only wants to know of it or to have their calls
	 * compared.
	 */
	WEFT_WAITS_IN_NO_CALL = -1,
	/* It waits, as a kernel does, in a way that says nothing of what it has yet to call. */
	WEFT_WAITS_IN_KERNEL = WEFT_RECEIVE + 1,
};

struct weft_peer_liveness {
	/*
	 * When and how a probe last found it gone. The service thread sets them; a prober clears
	 * gone_at.
	 */
	_Atomic uint64_t gone_at;
	_Atomic enum weft_oob_fate fate;
	/* What showed its exit, or NULL. The lock of struct weft_comm_liveness guards it. */
	char *why;
	/* A probe is under way. A suspended rank takes none, and gets no more. */
	_Atomic bool probing;
	_Atomic uint64_t awaited_at; /* when it was last found to be waited for */
	_Atomic uint64_t late_at;    /* when the roll call last found it late */
	/* Only the thread that calls weft_comm_probe_others() uses noted and noted_since. */
	bool noted;           /* by weft_comm_note_awaited() */
	uint64_t noted_since; /* It has been noted for each round of probes since then; or 0. */
};

/* Only comm/liveness.c writes this part. Waiting threads and the service thread share it. */
struct weft_comm_liveness {
	_Atomic int awaited_rank; /* that this rank has last probed and still waits for, or -1 */
	_Atomic int waits_in;     /* what it waits for that rank in */
	int next_other;           /* the rank with which weft_comm_probe_others() goes on */
	_Atomic bool probing_root;
	_Atomic uint64_t set_up_at; /* when set-up ended, or 0; init/ writes it */
	_Atomic uint64_t stuck_in; /* the proxy's copy of that field of the kernels' status, or 0 */
	struct weft_peer_liveness *peers; /* by rank */
	struct weft_lock lock;
};

/* One thread's wait. Zero it to begin, and again whenever there is progress. */
struct weft_wait {
	unsigned spins;
	uint64_t since, next_probe; /* Both are 0 until the wait has stopped spinning. */
	uint64_t collective;        /* the number of the one that it is in; 0 for the latest */
};

#define WEFT_PROBE_INTERVAL_NS (500 * WEFT_MSEC)

void weft_comm_liveness_init(struct weft_comm *comm);
void weft_comm_liveness_free(struct weft_comm *comm);

/*
 * Let a little time pass: spin at first, unless no_spin is set, then yield, and then sleep. Returns
 * whether it is time to probe.
 */
bool weft_wait_pause(struct weft_wait *wait, bool no_spin);
/* Set the calling thread's hook, as weftSetWaitHook() in nccl.h describes. */
typedef void (*weft_wait_hook)(int rank);
weft_wait_hook weft_wait_set_hook(weft_wait_hook hook);
/* Call that hook, if there is one. A wait does so whenever it is time to probe. */
void weft_wait_call_hook(void);
/* Probe the rank that is waited for, or fail the communicator if that rank is gone. */
void weft_comm_probe(struct weft_comm *comm, int rank, int waits_in, const struct weft_wait *wait);
/* Probe the root that this rank has joined, which answers with the ranks that it misses. */
void weft_comm_probe_root(struct weft_comm *comm);
/*
 * Have a rank compare its calls with this rank's, up to the given collective or with 0 the latest.
 */
void weft_comm_compare_calls(struct weft_comm *comm, int rank, uint64_t collective);
/* Whether a thread or a kernel has lately been found waiting for the rank. */
bool weft_comm_awaits(const struct weft_comm *comm, int rank);
/* The wait is for this rank too. Note all such ranks before each weft_comm_probe_others(). */
void weft_comm_note_awaited(struct weft_comm *comm, int rank);
/* After weft_comm_probe(): do the same for a few of the noted ranks, and forget the notes. */
void weft_comm_probe_others(struct weft_comm *comm, const struct weft_wait *wait);
/* A wait that may have probed has made progress. */
void weft_comm_wait_over(struct weft_comm *comm);

/*
 * A message from the rank has the hash of a different collective. This fails the communicator. It
 * first probes the rank and waits a moment, since that rank's reply names both calls. `collective`
 * is the number of this rank's call, or 0 for its latest.
 */
WEFT_COLD void weft_comm_fail_collective_mismatch(struct weft_comm *comm, int rank,
						  uint64_t collective);
/* A send of the rank does not match this rank's receive. This fails the communicator. */
WEFT_COLD void weft_comm_fail_p2p_mismatch(struct weft_comm *comm, int rank, uint64_t sent_bytes,
					   uint64_t expected_bytes);

/* On the service thread: a probe has come. Its sender must be a rank of the communicator. */
void weft_comm_on_probe(struct weft_comm *comm, const struct weft_oob_msg *msg);
/* On the service thread: something has become of a probe, or it has been given up. */
void weft_comm_on_probe_fate(struct weft_comm *comm, struct weft_oob_sent probe,
			     enum weft_oob_fate fate, const char *why);

/* A probe's tag, and that of an answer to it, has the time at which it was sent in microseconds. */
static inline uint64_t weft_probe_sent_at(uint64_t tag)
{
	return weft_oob_tag_number(tag) * WEFT_USEC;
}

#endif
