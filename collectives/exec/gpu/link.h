/*
 * A link is a FIFO as kernels use it. It has several rings, each of which one block writes and one
 * block reads (device/work.h). The rings are in the reader's GPU memory, or in host memory that
 * both ranks share (link.c), or else each end has its own and the proxy threads copy between them
 * over the network (net_link.c).
 */
#ifndef WEFT_COLLECTIVES_EXEC_GPU_LINK_H
#define WEFT_COLLECTIVES_EXEC_GPU_LINK_H

#include "collectives/exec/gpu/gpu.h"
#include "collectives/netplugin/netdev.h"

/*
 * The connection of one ring of a network link. Once that is connected, the proxy thread owns it.
 */
struct weft_link_conn {
	struct weft_netdev *netdev;
	void *listener, *conn, *mr;
	struct weft_ring_hdr *hdr; /* as the proxy thread sees it */
	char *slots;               /* the first one's prefix, as the NIC sees it */
	uint32_t slot_stride, slot_mask;
	uint64_t unpack_state;                  /* as in the ring's header */
	void *requests[WEFT_MSCCL_RING_SLOTS];  /* by slot; NULL once a request is done */
	void *posted_as[WEFT_MSCCL_RING_SLOTS]; /* the same requests, kept after they are done */
	uint32_t posted, finished, consumed;    /* counts of messages */
	bool flushing;    /* The oldest request is the flush that follows its receive. */
	bool is_detached; /* That receive was only a prefix. */
	bool recv_failed; /* Posting one has failed, which matters only if the kernel wants it. */
	struct weft_detached_queue detached;
	struct weft_link *link;
	struct weft_link_conn *next_active; /* in the proxy's list */
	uint32_t passes_left; /* for which it stays there without work; 0 if it is not there */
};

/* The prefix of the slot of the message with the given number. */
static inline char *weft_conn_slot(const struct weft_link_conn *conn, uint32_t number)
{
	return conn->slots + (size_t)(number & conn->slot_mask) * conn->slot_stride;
}

/*
 * Call this whenever *request is done, first for a receive into GPU memory and then for its flush.
 * Returns 1 once the GPU can see the data, 0 while *request is the flush, or a negative errno.
 */
static inline int weft_link_flush(const struct weft_link_conn *conn, void *data, void *mr,
				  void **request, bool *flushing)
{
	int err = *flushing ? 0 : weft_netdev_flush(conn->netdev, conn->conn, data, mr, request);

	*flushing = *request != NULL;
	return err ? err : !*flushing;
}

/* The running thread makes a link, under the run lock. The other threads only read its fields. */
struct weft_link {
	struct weft_fifo *fifo;
	unsigned flags; /* enum weft_link_flag */
	int ring_count;
	size_t bytes;                   /* of all its rings, in whole pages */
	char *rings;                    /* as the GPU sees them */
	struct weft_ring_count *counts; /* by ring, in GPU memory */
	struct weft_program p2p_program;
	uint64_t p2p_group;          /* the last that had a send or a receive on it; see p2p.c */
	uint32_t p2p_head, p2p_tail; /* the indices of that group's first and last messages on it */

	/* Only a link in the reader's GPU memory has these fields. */
	struct weft_fd_ticket ticket; /* the reader's */
	struct weft_fd_fetch fetch;   /* the writer's */
	void *mapping;                /* the writer's, or NULL */
	uint32_t *credits;            /* in the writer's GPU memory, as this GPU sees it; or NULL */

	/* Only a network link has these fields. */
	char *host_rings; /* `rings` as the proxy thread sees them */
	/*
	 * With WEFT_LINK_SPLIT the slots are here in GPU memory, and `rings` has only the headers.
	 */
	char *gpu_slots;
	bool needs_flush;                     /* after each receive */
	struct weft_link *_Atomic data_link;  /* NULL unless it is connected */
	const struct weft_program *listed_by; /* the last that put it among its net_links */
	struct weft_link *next_proxied;       /* in the proxy's list */
	struct weft_link_conn conns[];        /* by ring */
};

int weft_link_ring_count(const struct weft_fifo *fifo);

/* net_link.c, whose parts also serve data links. */

extern const struct weft_fifo_ops weft_net_link_ops;

/* Give the FIFO a link with a netdev for each ring. */
int weft_net_link_create(struct weft_fifo *fifo, unsigned flags);
int weft_net_link_listen(struct weft_link *link, union weft_fifo_offer *offer);
/* After -EAGAIN, call it again. */
int weft_net_link_connect(struct weft_link *link, bool can_unpack);
/* Register the slots of `owner` on the link's connections. */
int weft_net_link_register_slots(struct weft_link *link, const struct weft_link *owner);
void weft_net_link_close_conns(struct weft_link *link);
const char *weft_net_link_transport_name(const struct weft_fifo *fifo);

/* link.c */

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
