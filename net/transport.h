/*
 * What a transport provides. A rail is one NIC port. A lane is one reliable, ordered path on a
 * rail, which carries pieces one way and notes both ways. A transport knows nothing of tags,
 * requests or failover: labels and notes are only bytes to it.
 *
 * The caller serialises all operations on a lane, and none of them waits for the peer.
 */
#ifndef WEFT_NET_TRANSPORT_H
#define WEFT_NET_TRANSPORT_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/addr.h"
#include "base/loop.h"
#include "base/settings.h"
#include "base/trace_format.h"

#define WEFT_NAME_BYTES 48
#define WEFT_MAX_TCP_RAILS 16 /* TCP rails */
#define WEFT_RAIL_SUBNETS 4
#define WEFT_CTRL_MSG_BYTES 56
#define WEFT_CTRL_MSG_BATCH 128 /* the most in one tell() */
/* The most that a placing lane is told ahead of its peer's poll, by a receiver and by a sender. */
#define WEFT_RECEIVER_CTRL_DEPTH 1024
#define WEFT_SENDER_CTRL_DEPTH 64
#define WEFT_EP_ADDR_BYTES 208
#define WEFT_RAIL_ADDR_BYTES 168
#define WEFT_WHY_BYTES 448

/* A descriptor on which ports report events. The service thread runs the task. */
struct weft_async_events {
	int fd; /* handle() sets it to -1 if the adapter is gone */
	/* Returns whether a rail's `down` or `outages` changed. */
	bool (*handle)(struct weft_async_events *alerts);
	struct weft_task task;
};

/* Memory in which payloads arrive, and can be kept for a while. */
struct weft_packet_pool {
	char *base; /* whole pages */
	size_t bytes;
	void (*release)(void *const *packets, unsigned count); /* thread-safe */
};

struct weft_rail {
	const struct weft_transport *transport;
	const struct weft_config *config;
	char name[WEFT_NAME_BYTES];
	const char *medium; /* only rails of one medium can be fused */
	char detail[192];   /* for people: addresses, and why they were chosen */
	char *pci_path;     /* resolved sysfs path, or NULL */
	uint64_t guid;
	int port;
	int mbps;
	struct weft_async_events *alerts; /* may be NULL, or shared with other rails */
	/* These two are the service thread's. A lane made before an outage is dead after it. */
	bool down;
	uint32_t outages;
	int rail_id, plane_id; /* RDMA only: what NCCL_IB_HCA calls them, or WEFT_NO_ID */
	/* Placing rails only. */
	int lanes;        /* for each connection */
	bool peer_memory; /* pin() takes GPU pointers */
	bool dmabuf;      /* pin() takes dma-bufs */
	const struct weft_packet_pool
		*packets; /* of all a process's packet rails, if they call keep() */
	/* TCP only: where to listen, best first, and how many lanes can have a copy thread. */
	struct weft_subnet subnets[WEFT_RAIL_SUBNETS];
	int subnet_count;
	_Atomic int threads;
	_Atomic bool helped;  /* its user has time to do their work when they are behind */
	_Atomic bool awaited; /* its user waits for each message */
};

/* The reason for passing over a port that the user did not ask for. */
#define WEFT_LEFT_OUT "NCCL_IB_HCA leaves it out"

/* Receives what a transport finds on this host. Rails last as long as the process. */
struct weft_discovery {
	void (*found)(struct weft_rail *rail);
	void (*passed_over)(const char *transport, const char *name, const char *why);
	/* Add to the process's counts of frames. Any thread may, for as long as the process lasts.
	 */
	void (*count_frames)(const uint64_t counts[WEFT_FRAME_COUNTS]);
};

/* Memory to register. */
struct weft_range {
	void *data;
	size_t len;
	bool gpu;
	int dmabuf_fd;          /* stands for the memory, or is -1; it stays the caller's */
	uint64_t dmabuf_offset; /* of data, or of data's page */
	bool strict;            /* writes to it must not use PCIe's relaxed ordering */
};

/* Memory registered on one rail. */
struct weft_rail_mr {
	void *object;
	uint32_t lkey, rkey;
};

/* Travels with a piece. A placing lane need carry only the ticket. */
struct weft_frag_hdr {
	union {
		uint64_t offset; /* in the message */
		struct {
			uint32_t home, horizon; /* of an eager message; see wire.h */
		};
	};
	uint32_t ticket;
	int32_t tag;
};

struct weft_frag {
	const void *data; /* read until the piece is delivered or the lane is fenced */
	uint32_t len;
	bool awaited; /* a request waits for delivery, so acknowledge it at once */
	struct weft_frag_hdr label;
	/* For placing lanes. */
	bool in_gpu; /* the CPU cannot read data */
	uint64_t remote_addr;
	uint32_t lkey, rkey;
};

/* Where an arriving piece goes. */
struct weft_frag_dest {
	char *data;
	bool ordered; /* a GPU is polling it: write only through weft_ordered_copy() */
};

struct weft_ep;

/*
 * Calls from a lane into its connection, made inside poll() and fence(), or by its own thread.
 * Each checks what came from the wire, and returns 0 or a negative errno that ends the lane.
 */
struct weft_ep_upcalls {
	/* Where does this piece go? An adapter does not ask; a packet lane does for each packet. */
	int (*place)(struct weft_ep *lane, const struct weft_frag_hdr *label, uint32_t len,
		     struct weft_frag_dest *spot);
	/* Every byte of the piece is in place. */
	int (*landed)(struct weft_ep *lane, const struct weft_frag_hdr *label, uint32_t len);
	/* A note of WEFT_CTRL_MSG_BYTES has come; it need not be aligned. */
	int (*heard)(struct weft_ep *lane, const void *note);
	/* Before place(): whether the connection takes the packet as it is, and will release it. */
	bool (*keep)(struct weft_ep *lane, const struct weft_frag_hdr *label, const char *payload,
		     uint32_t len, void *packet);
};

/* What one end of a lane must learn about the other. Its layout is the transport's. */
struct weft_ep_addr {
	uint8_t bytes[WEFT_EP_ADDR_BYTES];
};

/* Where a rail is in its fabric, as far as addresses tell. Its layout is the transport's. */
struct weft_rail_addr {
	uint8_t bytes[WEFT_RAIL_ADDR_BYTES];
};

struct weft_ep_args {
	const struct weft_ep_upcalls *upcalls;
	void *user;
	bool sender;
	/*
	 * Placing: make a lane from the port to itself, ready at once. For each piece it writes the
	 * data, if there is any and up to 8 bytes, to remote_addr. Then it reads one byte there,
	 * which pushes the port's earlier writes ahead of it.
	 */
	bool flusher;
	uint32_t first; /* where its counts of pieces start; the same at both ends */
	uint32_t mtu;   /* placing: the largest packet to try, or 0 for the port's */
	/* Placing sender: which pair of the two ports' addresses to use, from 0. It wraps round. */
	uint8_t address_pair;
	int traffic_class; /* the communicator's, or -1 */
	int fd;            /* TCP: a connected socket, which the lane owns if open() succeeds */
	int thread;        /* TCP: the copy thread that drives the lane, or -1 for the caller's */
};

struct weft_ep {
	const struct weft_transport *transport;
	const struct weft_rail *rail;
	const struct weft_ep_upcalls *upcalls;
	void *user;
	uint32_t depth;     /* the most pieces put and not delivered; a power of two */
	uint32_t min_piece; /* the least that is worth cutting off for another lane */
	uint32_t max_piece; /* to cut, a multiple of 128. TCP also takes what was cut for others */
	uint32_t mtu_that_passed; /* set if connect() failed, yet smaller packets got through */
	/* Counts of pieces, which wrap. */
	_Atomic uint32_t launched;  /* sender: those that will leave with no further call */
	_Atomic uint32_t delivered; /* sender: those acknowledged; receiver: those landed */
	char why[WEFT_WHY_BYTES];   /* set when an operation returns an error */
};

/* How likely one rail is to reach another. */
enum weft_affinity {
	WEFT_UNREACHABLE, /* for good: the media differ */
	WEFT_UNLIKELY,    /* not with the addresses that they have now */
	WEFT_ROUTED,
	WEFT_SAME_SUBNET,
};

struct weft_transport {
	const char *name, *title; /* in settings and JSON, and in sentences */
	enum weft_transport_bit bit;
	/* Pieces land with no call from the receiver, so each needs a credit, and pins. */
	bool one_sided;

	void (*survey)(const struct weft_config *config, const struct weft_discovery *survey);

	/* Make one end of a lane, or say why not. */
	int (*open)(struct weft_rail *rail, const struct weft_ep_args *args, struct weft_ep **out,
		    char why[WEFT_WHY_BYTES]);

	/* For placing transports. All but describe() and connect() are thread-safe. */

	/* Register whole pages, or say why not. */
	int (*pin)(struct weft_rail *rail, const struct weft_range *pages, struct weft_rail_mr *pin,
		   char why[WEFT_WHY_BYTES]);
	void (*unpin)(struct weft_rail_mr *pin);
	void (*locate)(struct weft_rail *rail, struct weft_rail_addr *own);
	enum weft_affinity (*affinity)(const struct weft_rail_addr *own,
				       const struct weft_rail_addr *peer);
	/* How many pairs of addresses the two rails could use. NULL if a rail has one address. */
	unsigned (*count_address_pairs)(const struct weft_rail_addr *own,
					const struct weft_rail_addr *peer);
	/* A sender describes its end before connect(). A receiver cannot until that is under way.
	 */
	bool (*describe)(struct weft_ep *lane, struct weft_ep_addr *own);
	/*
	 * Aim the lane at its other end; after -EAGAIN, call again. A sender returns 0 only once
	 * full-size packets have crossed.
	 */
	int (*connect)(struct weft_ep *lane, const struct weft_ep_addr *peer);

	/* Queue a piece; the caller keeps within depth. An error is for poll() to explain. */
	int (*put)(struct weft_ep *lane, const struct weft_frag *piece);
	/*
	 * Queue all count notes, behind the pieces already put, or return -EAGAIN. This also
	 * acknowledges all that has landed, so a count of 0 is meaningful.
	 */
	int (*tell)(struct weft_ep *lane, const void *notes, unsigned count);
	/*
	 * Make a bounded step. Returns 0, -ESHUTDOWN if the peer closed the lane between pieces,
	 * or another negative errno if the lane is lost.
	 */
	int (*poll)(struct weft_ep *lane);
	/*
	 * For how many nanoseconds, as far as calls of this have seen, the far adapter or kernel
	 * has owed an acknowledgement and given none. If it owes none, it is sent something
	 * harmless. The peer's process plays no part, so it may be slow or stopped. Call after a
	 * poll().
	 */
	uint64_t (*silence)(struct weft_ep *lane, uint64_t now);
	/* TCP only: the descriptor and the EPOLL events after which poll() would have work. */
	uint32_t (*waits_for)(struct weft_ep *lane, int *fd);
	/*
	 * Kill and drain. Afterwards the lane touches no piece's memory, makes no upcall, and
	 * `delivered` is final. Only close() may follow.
	 */
	void (*fence)(struct weft_ep *lane);
	/* Free a fenced lane. */
	void (*close)(struct weft_ep *lane);
};

/* Always built in, because every connection is set up over it. The others are modules. */
extern const struct weft_transport weft_tcp_transport;

#endif
