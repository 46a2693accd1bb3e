/*
 * A link is a FIFO as kernels use it. It has several rings, each of which one block writes and one
 * block reads (device/work.h). The rings are in the reader's GPU memory, or in host memory that
 * both ranks share (link.c), or else each end has its own and the proxy threads copy between them
 * over the network (net_link.c).
 */
#ifndef WEFT_COLLECTIVES_EXEC_GPU_LINK_H
#define WEFT_COLLECTIVES_EXEC_GPU_LINK_H

#include "collectives/exec/gpu/gpu.h"

/*
 * The connection of one ring of a network link. Once that is connected, the proxy thread owns it.
 */
struct weft_link_conn {
	struct weft_netdev *netdev;
	void *listener, *conn, *mr;
	uint64_t unpack_state;                  /* as in the ring's header */
	void *requests[WEFT_MSCCL_RING_SLOTS];  /* by slot; NULL once a request is done */
	void *posted_as[WEFT_MSCCL_RING_SLOTS]; /* the same requests, kept after they are done */
	uint32_t posted, finished, consumed;    /* counts of messages */
	bool flushing;    /* The oldest request is the flush that follows its receive. */
	bool recv_failed; /* Posting one has failed, which matters only if the kernel wants it. */
};

/* The running thread makes a link, under the run lock. The other threads only read its fields. */
struct weft_link {
	struct weft_fifo *fifo;
	unsigned flags;                 /* enum weft_link_flag */
	size_t bytes;                   /* of all its rings, in whole pages */
	char *rings;                    /* as the GPU sees them */
	struct weft_ring_count *counts; /* by ring, in GPU memory */
	struct weft_program p2p_program;
	uint64_t p2p_group; /* the last that had a send or a receive on it; see p2p.c */
	uint32_t p2p_tail;  /* the index of that group's last message on it */

	/* Only a link in the reader's GPU memory has these fields. */
	struct weft_fd_ticket ticket; /* the reader's */
	struct weft_fd_fetch fetch;   /* the writer's */
	void *mapping;                /* the writer's, or NULL */

	/* Only a network link has these fields. */
	char *host_rings; /* `rings` as the proxy thread sees them */
	/*
	 * With WEFT_LINK_SPLIT the slots are here in GPU memory, and `rings` has only the headers.
	 */
	char *gpu_slots;
	bool needs_flush;               /* after each receive */
	struct weft_link *next_proxied; /* in the proxy's list */
	struct weft_link_conn conns[];  /* by ring */
};

static inline int weft_link_ring_count(const struct weft_fifo *fifo)
{
	return weft_channel_rings(fifo->comm, fifo->channel);
}

extern const struct weft_fifo_ops weft_net_link_ops;

/* The executor's choose_fifo_ops(). */
const struct weft_fifo_ops *weft_link_choose_ops(const struct weft_fifo *fifo);
/*
 * Give the FIFO its link, which has no rings yet, with so many network connections. After a
 * suspension it has its link already, and that starts afresh.
 */
int weft_link_create(struct weft_fifo *fifo, unsigned flags, int conns);
/* Free the FIFO's link, if it has one. The link's rings stay with the communicator's memory. */
void weft_link_destroy(struct weft_fifo *fifo);

/* Whether the rank can read this rank's buffers without a copy, but only the registered ones. */
bool weft_link_needs_ipc_reg(const struct weft_comm *comm, int rank);

#endif
