/*
 * A communicator: one rank's view of a group of ranks. It is made of parts that each have one
 * owner, and a header that says who may write the part, on which thread and under which lock. The
 * parts of the layers above comm/ are pointers, so that comm/ needs none of their headers.
 *
 * Functions of collectives/ return 0 or a negative errno, which api/ turns into an ncclResult_t:
 *
 *   -EINVAL     An argument is bad.
 *   -EPERM      The API has been misused, or the ranks disagree.
 *   -ENOTCONN   Another rank has exited or failed.
 *   -ECANCELED  The communicator has been aborted or revoked.
 *   -ENOEXEC    A call to the GPU has failed.
 *
 * These threads use a communicator:
 *
 *   The set-up thread runs its init, split or shrink, before any other work.
 *   The running thread is whichever holds its run lock, and runs its calls.
 *   The service thread answers other ranks' messages, and fails it on their word.
 *   On a GPU, the proxy thread drives the network and acts on what kernels report.
 *   The weft-window thread answers the ranks that put to this one.
 *   Any application thread may revoke or abort it, ask its state, or register memory.
 *
 * A thread first takes run locks or a GPU's IPC change lock, and never both. The oob lock comes
 * next. Every other lock of collectives/ is a leaf, but for the two of window/state.h.
 */
#ifndef WEFT_COLLECTIVES_COMM_COMM_H
#define WEFT_COLLECTIVES_COMM_COMM_H

#include "base/log.h"
#include "collectives/comm/call_log.h"
#include "collectives/comm/executor_ops.h"
#include "collectives/comm/liveness.h"
#include "collectives/comm/messages.h"
#include "collectives/comm/options.h"
#include "collectives/comm/roll_call.h"
#include "collectives/comm/run_state.h"
#include "collectives/comm/state.h"
#include "collectives/comm/trace.h"
#include "collectives/oob/peer.h"

struct weft_comm {
	/*
	 * The ranks. init/ writes these fields on the set-up thread, and they are then constant.
	 * Until then the service thread reads only those peers' addr that oob.has_addr marks.
	 */
	int rank;
	struct weft_graph graph;
	struct weft_peer *peers; /* by rank */

	struct weft_comm_options options;
	struct weft_comm_lifecycle lifecycle;
	struct weft_comm_run_state run;
	struct weft_call_log call_log;
	struct weft_comm_oob oob;
	struct weft_comm_liveness liveness;
	struct weft_roll_call roll_call;
	struct weft_comm_tracing tracing;

	/* Exactly one of cpu and gpu is set, together with its operations. */
	const struct weft_executor_ops *executor_ops;
	/* It takes the messages about windows, as the executor's on_msg() takes its own. */
	bool (*on_window_msg)(struct weft_comm *comm, const struct weft_oob_msg *msg);
	struct weft_cpu_executor *cpu; /* exec/cpu/run.h */
	struct weft_gpu_executor *gpu; /* exec/gpu/gpu.h */

	struct weft_lock shrinks_lock;
	struct weft_shrink *shrinks;      /* init/split.c, under that lock */
	struct weft_comm_api *api;        /* api/api.h */
	struct weft_selector *selector;   /* tuning/tuning.h */
	struct weft_fifo_table *fifos;    /* fifo/fifo.h */
	struct weft_user_regs *user_regs; /* fifo/user_reg.h */
	struct weft_windows *windows;     /* window/windows.h */
	struct weft_collnet *collnet; /* collnet/collnet.h; NULL unless all ranks asked for it */
	struct weft_netdev *netdevs;  /* netplugin/netdev.h; NULL on one host */
};

/* The communicator's first error, which never changes again; or 0. Any thread may ask. */
static inline int weft_comm_error(const struct weft_comm *comm)
{
	return atomic_load(&comm->lifecycle.err);
}

/* A cheaper test of weft_comm_error(), for hot paths. It orders no other memory access. */
static inline bool weft_comm_has_error(const struct weft_comm *comm)
{
	return weft_unlikely(atomic_load_explicit(&comm->lifecycle.err, memory_order_relaxed));
}

static inline enum weft_comm_state weft_comm_get_state(const struct weft_comm *comm)
{
	return atomic_load(&comm->lifecycle.state);
}

/* Whether a rank's number, which may come from the wire, can be used as an index of the peers. */
static inline bool weft_comm_has_rank(const struct weft_comm *comm, int rank)
{
	return rank >= 0 && rank < comm->graph.ranks;
}

/* The rank at an offset from this one, around the ring of all. The offset is at least -ranks. */
static inline int weft_comm_rank_at(const struct weft_comm *comm, int offset)
{
	return (comm->rank + offset + comm->graph.ranks) % comm->graph.ranks;
}

/* A rank's index among the ranks of its host, as NCCL_HOSTID defines hosts. */
static inline int weft_comm_local_rank(const struct weft_comm *comm, int rank)
{
	int local_rank = 0;

	for (int other = 0; other < rank; other++)
		if (comm->peers[other].host == comm->peers[rank].host)
			local_rank++;
	return local_rank;
}

static inline bool weft_comm_shares_host(const struct weft_comm *comm, int rank)
{
	return comm->peers[rank].host == comm->peers[comm->rank].host;
}

static inline bool weft_comm_shares_memory(const struct weft_comm *comm, int rank)
{
	uint64_t own = comm->peers[comm->rank].memory;

	return own && own == comm->peers[rank].memory;
}

static inline bool weft_comm_shares_process(const struct weft_comm *comm, int rank)
{
	return comm->peers[rank].process == comm->peers[comm->rank].process;
}

#endif
