/*
 * A communicator, as the files of collectives/ share it. Functions return 0 or a negative errno:
 *
 *   -EINVAL     a bad argument
 *   -EPERM      a misuse, or ranks that disagree
 *   -ENOTCONN   another rank has exited or failed
 *   -ECANCELED  it was aborted or revoked
 *   -ENOEXEC    a call to the GPU has failed
 *
 * One thread at a time runs its work. Others may only fail it, ask its state, and register memory.
 */
#ifndef WEFT_COLLECTIVES_COMM_H
#define WEFT_COLLECTIVES_COMM_H

#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>

#include "base/lock.h"
#include "base/log.h"
#include "base/trace.h"
#include "collectives/oob/peer.h"
#include "collectives/oob/root.h"
#include "collectives/plans/plan.h"
#include "reduce/reduce.h"

#define WEFT_HISTORY 4096 /* collectives; a host is at most about so far ahead of its GPU */
#define WEFT_PLAN_CACHE 256

/*
 * FIFOs between two ranks are numbered by channel: a band's first, plus a plan's lane. There is a
 * band for each kind of traffic in each set, and one for sends and receives. On the CPU a group's
 * collectives take turns at the sets; on a GPU each protocol has one.
 */
#define WEFT_TURNS 4
#define WEFT_P2P_BAND (WEFT_TURNS * WEFT_TRAFFICS)
#define WEFT_P2P_CHANNEL (WEFT_P2P_BAND * WEFT_PLAN_CHANNELS)
#define WEFT_CHANNELS (WEFT_P2P_CHANNEL + 1)

static inline int weft_channel(unsigned set, enum weft_traffic traffic)
{
	return (int)(set * WEFT_TRAFFICS + traffic) * WEFT_PLAN_CHANNELS;
}

static inline int weft_band_of(int channel)
{
	return channel / WEFT_PLAN_CHANNELS;
}

static inline enum weft_traffic weft_traffic_of(int channel)
{
	return channel == WEFT_P2P_CHANNEL ? WEFT_TRAFFIC_ALL_PAIRS
					   : weft_band_of(channel) % WEFT_TRAFFICS;
}

/* What ranks must agree on about a call. */
struct weft_signature {
	uint64_t count;
	int32_t root : 24;     /* or the number of an MSCCL schedule */
	uint32_t channels : 8; /* the most blocks, as tuned; or 0 */
	uint8_t collective, type;
	uint8_t op : 4;       /* as ncclRedOp_t, with one value for every PreMulSum */
	uint8_t protocol : 4; /* on a GPU */
	uint8_t algorithm : 4, turn : 4;
};

/* One operation, as it is queued and run. */
struct weft_call {
	struct weft_comm *comm;
	struct weft_signature signature; /* for a send or a receive, the root is the peer */
	const char *input, *bias;
	char *output;
	struct weft_reduction reduction;
	uint64_t stamp;  /* which its messages carry */
	uint64_t number; /* of a collective, from 1 */
	/* On a GPU. */
	void *stream;
	const void *scalar; /* if it is to be read there */
	bool alone;         /* it needs no other rank */
	struct weft_program *program;
};

static inline bool weft_call_is_p2p(const struct weft_call *call)
{
	return weft_collective_is_p2p(call->signature.collective);
}

static inline bool weft_plan_is_for(const struct weft_plan *plan, const struct weft_signature *call)
{
	return plan->collective == call->collective && plan->algorithm == call->algorithm &&
	       plan->root == call->root;
}

/* How many collectives a rank has begun, and how many sends to and receives from one other. */
struct weft_begun {
	uint64_t collectives, sends, receives;
};

struct weft_advice {
	enum weft_algorithm algorithm;
	int protocol, channels; /* -1 and 0 leave them open */
	double microseconds;
};

struct weft_ballot {
	uint64_t long_calls;
	bool open;
	uint8_t vote;
	struct weft_call call; /* which is not booked, being none of the caller's */
};

/* A ring of slots in the heap, for messages that go to all other ranks of one host. */
struct weft_bulletins {
	char *slots;
	uint32_t used;
};

struct weft_cached_plan {
	struct weft_plan *plan;
	unsigned opened; /* a bit for each turn in which its FIFOs have been asked for */
	unsigned users;
};

struct weft_comm {
	int rank;
	_Atomic int err; /* the first failure, which sticks */
	struct weft_graph graph;
	struct weft_peer *peers;
	bool crowded;       /* its host has more ranks than cores */
	cpu_set_t near_nic; /* those of its cores, if any */

	struct weft_gpu *gpu;   /* NULL on host memory */
	uint32_t *_Atomic stop; /* its kernels' */
	int most_blocks;        /* or 0 */

	/* run.c and cpu/ */
	struct weft_lock running;
	struct weft_comm *next_running; /* in the same group */
	unsigned turns;
	uint64_t runs;
	uint64_t bytes_moved[2]; /* through slots, and in place */
	const struct weft_run *last_in_turn[WEFT_TURNS];
	uint64_t audited, audited_at;
	uint64_t fingerprint; /* of every collective so far, which each message carries */
	struct weft_cached_plan plans[WEFT_PLAN_CACHE];
	char *scratch[WEFT_TURNS];
	size_t scratch_bytes[WEFT_TURNS];
	struct weft_ballot ballot;
	bool all_lend; /* as the last ballot had it */
	void **places; /* three pointers for each operand of the widest step */

	/* tuning/ */
	struct weft_advisers *advisers;
	struct weft_algo_query last_query;
	struct weft_advice last_advice;

	/* fifo/ */
	struct weft_fifo **fifos[WEFT_CHANNELS]; /* by twice the peer, plus 1 for the outward one */
	LIST_HEAD(, weft_fifo) all_fifos;
	TAILQ_HEAD(, weft_fifo) busy;         /* connecting, or with sends under way */
	size_t slot_bytes[WEFT_P2P_BAND + 1]; /* by band */
	int memory_fd;
	size_t memory_bytes;
	struct weft_view_of_peer *views; /* by peer: its heap, as far as it is mapped here */
	struct weft_bulletins bulletins[WEFT_TURNS];
	_Atomic bool dropped;          /* a registration, which may still be pinned */
	struct weft_network *networks; /* the plugin's devices; NULL on one host */
	struct weft_switch *head;
	uint32_t switch_can;     /* a bit for each collective that CollNet can do */
	uint64_t switch_reduces; /* and for each operator of each type */
	uint64_t connecting_since, reported_at;
	int unconnected, wanted;

	/* watch.c. The lock covers the next three. */
	struct weft_lock books;
	struct weft_signature history[WEFT_HISTORY];
	struct weft_begun begun;           /* only collectives */
	struct weft_begun *with;           /* by peer; only sends and receives */
	_Atomic int awaited, awaited_kind; /* the rank that it is stuck on, or -1; and in what */
	_Atomic int missing;               /* a rank whose letters have come back since, or -1 */
	_Atomic int missing_err;
	_Atomic int ranks_known; /* shape.ranks, once the neighbours' addresses are there */
	struct weft_mailbox box;
	bool box_open;
	unsigned gathers, children;

	/* show.c */
	struct weft_trace_comm *trace;
	uint64_t asked_since, asked_at; /* by ranks that wait for it; the post office's */

	/* api/ */
	unsigned seat;
	_Atomic bool aborted;
	_Atomic int jobs; /* that a thread of ours is doing for it */
	bool blocking, finalized, wants_collnet;
	int device, traffic_class;
	pthread_mutex_t lock; /* guards the next two */
	struct weft_operator *operators;
	struct weft_registration *registrations;
	struct weft_config config;
};

/* A rank's place among those of its host. */
static inline int weft_comm_seat_of(const struct weft_comm *comm, int rank)
{
	int seat = 0;

	for (int other = 0; other < rank; other++)
		seat += comm->peers[other].host == comm->peers[rank].host;
	return seat;
}

static inline bool weft_comm_shares_process(const struct weft_comm *comm, int rank)
{
	return comm->peers[rank].process == comm->peers[comm->rank].process;
}

/* comm.c */
/* With the settings as they are now. */
int weft_comm_create(struct weft_comm **out);
/* Give it so many ranks, whose peers are then to be filled in. */
int weft_comm_size(struct weft_comm *comm, int ranks, int rank);
/* Once the peers are known: work out the shape and the sizes of slots. */
int weft_comm_arrange(struct weft_comm *comm);
void weft_comm_destroy(struct weft_comm *comm);

/* bootstrap/meet.c. These wait for the other ranks, until the communicator fails. */
int weft_comm_join(struct weft_comm *comm, const struct weft_id *id);
/* All has room for every rank's item, and has this rank's in its place. */
int weft_comm_gather(struct weft_comm *comm, void *all, size_t size);
/* The letter is the caller's to free. */
int weft_comm_await(struct weft_comm *comm, int from, uint64_t tag, struct weft_letter **out);
int weft_comm_await_delivery(struct weft_comm *comm);
/* With NCCL_SPLIT_NOCOLOR, child is NULL. */
int weft_comm_split(struct weft_comm *parent, int color, int key, struct weft_comm *child);
/* excluded has a flag for each of the parent's ranks. */
int weft_comm_shrink(struct weft_comm *parent, const bool *excluded, struct weft_comm *child);

/* fifo/heads.c. All ranks call it, once the shape is laid out. If the plugin cannot, CollNet stays
 * off. */
int weft_switch_open(struct weft_comm *comm);
/* After its FIFOs. Takes NULL too. */
void weft_switch_close(struct weft_switch *s);

/* watch.c: what keeps a rank from waiting for ever. */
struct weft_wait {
	unsigned spins;
	uint64_t since, ask_at; /* 0 until it has waited a little */
	uint64_t about;         /* the collective that it is stuck in, or 0 for the latest */
};

/* A kind of wait that says nothing of what the rank has yet to call. */
#define WEFT_IN_KERNEL (WEFT_RECEIVE + 1)

/* Open the mailbox under a secret. */
void weft_comm_listen(struct weft_comm *comm, const uint64_t secret[2], int member);
int weft_comm_send(struct weft_comm *comm, int rank, uint64_t tag, const void *bytes, size_t len);
/* Make err the communicator's state, unless it has one; warn, and tell every rank. Returns that. */
WEFT_COLD WEFT_PRINTF(3, 4) int weft_comm_fail(struct weft_comm *comm, int err, const char *fmt,
					       ...);
/* Stop its calls. Aborting stops its dividing too. Other ranks hear of either only if they ask. */
void weft_comm_revoke(struct weft_comm *comm);
void weft_comm_abort(struct weft_comm *comm);
/* Let a little time pass. Returns whether it is time to ask after whoever is awaited. */
bool weft_wait_pause(struct weft_wait *wait, bool crowded);
/* Ask after a rank; kind is WEFT_SEND, WEFT_RECEIVE, a collective, or -1 while setting up. */
void weft_comm_ask(struct weft_comm *comm, int rank, int kind, const struct weft_wait *wait);
/* A message from that rank is of another call. Fails the communicator, once it knows how. */
WEFT_COLD int weft_comm_disagree(struct weft_comm *comm, int rank, uint64_t about);
/* The same for a receive, with the two stamps. */
WEFT_COLD void weft_comm_mispaired(struct weft_comm *comm, int rank, uint64_t sent,
				   uint64_t wanted);
/* Wait a moment for its letters to be delivered, since the process may exit next. */
void weft_comm_flush(struct weft_comm *comm, uint64_t most_ns);

/* show.c */
/* Once its mailbox has the secret of all ranks. */
void weft_comm_show(struct weft_comm *comm);
/* As weft_comm_ask(). */
void weft_comm_show_wait(struct weft_comm *comm, int rank, int kind, const struct weft_wait *wait);
void weft_comm_show_question(struct weft_comm *comm);
/* Before a failure that is that rank's doing. */
void weft_comm_blame(struct weft_comm *comm, int rank);

static inline void weft_comm_end_wait(struct weft_comm *comm)
{
	atomic_store(&comm->awaited, -1);
	atomic_store(&comm->trace->awaited, -1);
}

/* run.c: run the calls side by side, to their end or onto their streams. All are of one kind. */
int weft_calls_run(struct weft_call *calls, size_t count);

/* An imported one gets at most so many workers. NULL without memory. */
struct weft_plan *weft_call_make_plan(const struct weft_call *call, int workers);
/* Count it as begun, and give it its stamp. */
void weft_call_book(struct weft_call *call);
/* Have its latest calls compared with its neighbours'. Any thread may call this. */
void weft_comm_audit(struct weft_comm *comm);

/* tuning/advice.c: choose its algorithm. Returns its time in microseconds. */
double weft_call_plan(struct weft_call *call);

/* cpu/execute.c. comms are the calls', with their running locks taken. */
int weft_cpu_run(struct weft_call *calls, size_t count, struct weft_comm *comms);

#endif
