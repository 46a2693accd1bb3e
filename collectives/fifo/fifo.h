/*
 * A FIFO carries messages one way between two ranks, on one channel. It is made on first use: the
 * reader makes its end and sends the writer an offer, out of band, and the writer then makes its
 * end. This header has what all kinds of FIFO share. fifo/io.h moves messages on host memory.
 *
 * Only the running thread uses a communicator's FIFOs, under the run lock. The one exception is
 * that a GPU's proxy thread reads the constant fields of a connected FIFO.
 */
#ifndef WEFT_COLLECTIVES_FIFO_FIFO_H
#define WEFT_COLLECTIVES_FIFO_FIFO_H

#include "collectives/comm/comm.h"
#include "collectives/fifo/channel.h"
#include "collectives/fifo/net.h"
#include "collectives/fifo/shm.h"

enum weft_fifo_kind {
	WEFT_FIFO_SHM, /* on host memory, with one ring in shared memory */
	WEFT_FIFO_NET, /* on host memory, with a ring at each end of a network connection */
	WEFT_FIFO_GPU, /* a link that kernels use; see exec/gpu/link.h */
};

#define WEFT_OFFER_HANDLES 64

/*
 * The body of a WEFT_OOB_FIFO_OFFER message: how the writer can reach the reader's end. The zeros
 * at its end are not sent.
 */
union weft_fifo_offer {
	struct {
		int64_t fd;
		uint64_t offset, secret;
	} shm;
	char handles[WEFT_OFFER_HANDLES]
		    [128]; /* a net plugin's; a link in GPU memory uses the bytes as it likes */
};

/* How one sort of FIFO is connected and closed. Functions return 0 or a negative errno. */
struct weft_fifo_ops {
	enum weft_fifo_kind kind;
	bool uses_network;
	/* The name of a connected FIFO's transport, for the log. */
	const char *(*transport_name)(const struct weft_fifo *fifo);
	/* Make the reader's end, and fill in the offer. After -EAGAIN it is called again. */
	int (*make_offer)(struct weft_fifo *fifo, union weft_fifo_offer *offer);
	/* Make the writer's end. */
	int (*accept_offer)(struct weft_fifo *fifo, const union weft_fifo_offer *offer);
	/* Finish connecting, at both ends. After -EAGAIN it is called again. It may be NULL. */
	int (*connect)(struct weft_fifo *fifo);
	/* A call has failed: never touch the application's buffers again. It may be NULL. */
	void (*revoke_zcopy)(struct weft_fifo *fifo);
	/* Free a connected end's rings, until it is connected anew. It may be NULL. */
	void (*disconnect)(struct weft_fifo *fifo);
	/* Free the end, however far it has been made. */
	void (*close)(struct weft_fifo *fifo);
};

struct weft_fifo {
	/* These fields are constant. */
	struct weft_comm *comm;
	int peer, channel;
	enum weft_fifo_kind kind; /* a copy of the operations', for the hot path */
	bool is_writer;
	bool is_collnet; /* The other end is CollNet, and no message has a header. */

	bool connected;
	bool is_needed;      /* by a call of this rank's, and not only by one of the peer's */
	bool has_confirmed;  /* see weft_fifo_confirm() */
	bool peer_has_begun; /* to connect its end, or has been asked to; see exec/gpu/connect.h */
	bool busy;           /* It is on its table's list of busy FIFOs. */

	struct weft_fifo_ring ring; /* all zeros in a WEFT_FIFO_GPU */
	union {
		struct weft_fifo_shm shm;
		struct weft_fifo_net net;
		struct weft_link *link; /* NULL until this end has been made */
	};

	/* The CPU executor keeps these fields for the FIFO's sends, or its receives. */
	struct {
		struct weft_plan *plan;        /* The FIFO frees it. */
		struct weft_cpu_run *last_run; /* of the running group; the next queues behind it */
	} p2p;

	const struct weft_fifo_ops *ops;
	union weft_fifo_offer *offer; /* from when it is made or received until it is connected */
	int connect_round;            /* FIFOs connect in rounds, the lowest first. */
	TAILQ_ENTRY(weft_fifo) busy_link;
	LIST_ENTRY(weft_fifo) all_link;
};

/* The part of a communicator that fifo/ owns. The running thread writes it, under the run lock. */
struct weft_fifo_table {
	/* The FIFOs that are connecting, or that have sent messages for which a call must wait. */
	TAILQ_HEAD(, weft_fifo) busy;
	LIST_HEAD(, weft_fifo) all;
	/* The size of a slot in each channel group. The executor sets these once, during set-up. */
	size_t slot_bytes[WEFT_CHAN_GROUPS];
	struct weft_shm_table shm;
	uint32_t generation; /* how often FIFOs have been disconnected; it tells their offers apart
			      */
	struct {
		int remaining, total; /* FIFOs, since a time when none was connecting */
		uint64_t since, reported_at;
	} connecting;
	/*
	 * An entry is NULL, or has two FIFOs for each peer: from that peer, and then to that peer.
	 */
	struct weft_fifo **by_channel[WEFT_CHANNELS];
};

/* Returns NULL if there is no memory. */
struct weft_fifo_table *weft_fifo_table_create(void);
/* Close all of a communicator's FIFOs, and free its table if it has one. */
void weft_fifo_table_destroy(struct weft_comm *comm);

/* The FIFO, which starts to connect if it is new. After NULL the communicator has failed. */
struct weft_fifo *weft_fifo_get(struct weft_comm *comm, int channel, int peer, bool is_writer);
/* The same for a FIFO that the peer has begun to connect, and that this rank does not need yet. */
void weft_fifo_make_for_peer(struct weft_comm *comm, int channel, int peer, bool is_writer);
/* Call weft_fifo_get() for every FIFO of a plan that runs on the group of first_channel. */
void weft_fifos_get_for_plan(struct weft_comm *comm, const struct weft_plan *plan,
			     int first_channel);

/*
 * As the last step of connect(): the writer tells the reader that it has made its end. Returns
 * -EAGAIN at both ends until that has arrived.
 */
int weft_fifo_confirm(struct weft_fifo *fifo);
/* Disconnect a FIFO if it can be, which one to CollNet cannot. No FIFO may be busy. */
void weft_fifo_disconnect(struct weft_fifo *fifo);
/* Start to connect those FIFOs again. Their peers must do the same. */
void weft_fifos_reconnect(struct weft_comm *comm);

/* A FIFO for which weft_fifo_get() has been called. */
static inline struct weft_fifo *weft_fifo_at(const struct weft_fifo_table *table, int channel,
					     int peer, bool is_writer)
{
	return table->by_channel[channel][2 * peer + is_writer];
}

static inline size_t weft_channel_slot_bytes(const struct weft_comm *comm, int channel)
{
	return comm->fifos->slot_bytes[weft_channel_group(channel)];
}

static inline bool weft_fifos_are_busy(const struct weft_comm *comm)
{
	return !TAILQ_EMPTY(&comm->fifos->busy);
}

/* Advance the busy FIFOs, of which there must be some. Returns whether any got further. */
bool weft_fifos_progress(struct weft_comm *comm);
/* The busy FIFO that is to connect next, or else any busy one; NULL if none is busy. */
struct weft_fifo *weft_fifos_first_busy(const struct weft_comm *comm);
/* Note as awaited the peers of the FIFOs that are connected and busy (comm/liveness.h). */
void weft_fifos_note_awaited_readers(struct weft_comm *comm);
/* Probe the peer of a FIFO that the running thread waits on (comm/liveness.h). */
void weft_fifo_probe_peer(const struct weft_fifo *fifo, const struct weft_wait *wait);
/* A call has failed: make sure that no FIFO touches the application's buffers again. */
void weft_fifos_revoke_zcopy(struct weft_comm *comm);

/* Give a FIFO on host memory the sizes of its ring. */
void weft_fifo_size_ring(struct weft_fifo *fifo);
/* Have weft_fifos_progress() advance the FIFO until its owed messages are finished. */
void weft_fifo_mark_busy(struct weft_fifo *fifo);
/* The slot has a message of a different call than the reader expects. Fails the communicator. */
WEFT_COLD void weft_fifo_fail_mismatch(struct weft_fifo *fifo, const struct weft_slot_hdr *slot,
				       const struct weft_fifo_msg *expected);

#endif
