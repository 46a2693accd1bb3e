/*
 * What a transport provides to the core.
 *
 * A rail is one NIC port. A lane is one reliable, ordered path between two rails, and an endpoint
 * (ep) is one end of it: a socket, a queue pair or a DPDK flow. A lane carries fragments of
 * messages from the sender to the receiver, and fixed-size control messages both ways. A transport
 * knows nothing of tags, requests or failover, and does not read headers or control messages.
 *
 * A transport is three tables. struct weft_transport has its properties, struct weft_rail_ops
 * works on rails, and struct weft_lane_ops works on endpoints. It calls the core only through
 * struct weft_discovery and struct weft_ep_upcalls.
 */
#ifndef WEFT_NET_TRANSPORT_H
#define WEFT_NET_TRANSPORT_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/addr.h"
#include "base/loop.h"
#include "base/settings.h"
#include "base/socket.h"
#include "base/trace_format.h"

#define WEFT_NAME_BYTES 48
#define WEFT_MAX_TCP_RAILS 16 /* that are devices */
#define WEFT_CTRL_MSG_BYTES 56
/* The most control messages in one call of send_ctrl(). */
#define WEFT_CTRL_MSG_BATCH 128
/* The most control messages that each end of a one-sided lane sends ahead of its peer's poll(). */
#define WEFT_RECEIVER_CTRL_DEPTH 1024
#define WEFT_SENDER_CTRL_DEPTH 64
/* How many fragments a one-sided lane delivers while its receiver does not poll(), at least. */
#define WEFT_UNPOLLED_FRAGS 384
#define WEFT_EP_ADDR_BYTES 208
#define WEFT_RAIL_ADDR_BYTES 168
/* The size of a buffer that receives the reason for a failure, as a sentence for the user. */
#define WEFT_WHY_BYTES 448

/* A descriptor on which ports report events, such as link changes. The service thread reads it. */
struct weft_async_events {
	int fd; /* handle() sets it to -1 if the adapter is gone. */
	/* Read the pending events. Returns whether any rail's `down` or `outages` changed. */
	bool (*handle)(struct weft_async_events *events);
	struct weft_task task;
};

/* The memory in which a packet transport receives. The core may keep a packet there for a while. */
struct weft_packet_pool {
	char *base; /* It starts and ends on a page boundary. */
	size_t bytes;
	/* Give back packets that keep_packet() took. It is thread-safe. */
	void (*release)(void *const *packets, unsigned count);
};

struct weft_rail {
	const struct weft_transport *transport;
	const struct weft_config *config;
	char name[WEFT_NAME_BYTES];
	const char *medium; /* Only rails of one medium can be fused. */
	char detail[192];   /* For people: its addresses, and why they were chosen. */
	char *pci_path;     /* The resolved sysfs path, or NULL. */
	uint64_t guid;
	int port;
	int mbps;
	bool mbps_is_guess; /* The driver does not say. */
	/* Switches may choose among paths by a hash of each lane's ports, as on TCP and RoCE. */
	bool hashed_paths;
	_Atomic uint64_t metered_bytes;         /* It is net/data/meter.c's. */
	struct weft_async_events *async_events; /* It may be NULL, or shared with other rails. */
	_Atomic bool down; /* Whether the link is down. Only the service thread writes it. */
	/*
	 * How often the link has gone down. An endpoint that was made before an outage is dead
	 * after it. Only the service thread writes it.
	 */
	_Atomic uint32_t outages;
	int rail_id, plane_id; /* What NCCL_IB_HCA calls an RDMA port, or WEFT_NO_ID. */

	/* For one-sided rails only. */
	int lanes;        /* How many lanes each connection should open on it. */
	bool peer_memory; /* reg_mr() takes GPU pointers. */
	bool dmabuf;      /* reg_mr() takes dma-bufs. */
	/* NULL unless its endpoints call keep_packet(). A process's rails share one pool. */
	const struct weft_packet_pool *packet_pool;

	/* For TCP rails only. */
	union weft_addr addr;      /* If it is a device: its best address when it was discovered. */
	_Atomic int threads;       /* How many lanes can have a copy thread. */
	_Atomic bool caller_helps; /* The caller has time to do a busy copy thread's work. */
	_Atomic bool caller_blocks; /* The caller waits for each message before the next. */
};

/* The reason for skipping a port that the user did not ask for. */
#define WEFT_LEFT_OUT "NCCL_IB_HCA leaves it out"

/* Receives what a transport finds on this host. Rails last as long as the process. */
struct weft_discovery {
	void (*found)(struct weft_rail *rail);
	void (*skipped)(const char *transport, const char *name, const char *why);
	/* Add to the process's counts of frames. Any thread may call it, at any later time. */
	void (*count_frames)(const uint64_t counts[WEFT_FRAME_COUNTS]);
	const union weft_addr *root; /* The address that guides the choice of interface. */
};

/* Memory to register. */
struct weft_range {
	void *data;
	size_t len;
	bool gpu;
	int dmabuf_fd;          /* A dma-buf for the memory, or -1. It stays the caller's. */
	uint64_t dmabuf_offset; /* The offset in it of data, or of data's page. */
	bool strict;            /* Writes to the memory must not use PCIe's relaxed ordering. */
	bool own_keys;          /* No other registration may share its keys. */
};

/* Memory that is registered on one rail. */
struct weft_rail_mr {
	void *object; /* The transport's own handle, such as a struct ibv_mr. */
	uint32_t lkey, rkey;
};

/*
 * Travels with a fragment. A one-sided lane need carry only imm. net/wire/msg.h explains the
 * fields.
 */
struct weft_frag_hdr {
	union {
		uint64_t offset; /* Where the fragment starts in a rendezvous message. */
		struct {
			uint32_t ring_offset, credits_seen; /* For an eager message. */
		};
	};
	uint32_t imm;
	int32_t tag;
};

/* What a flusher does with a fragment. */
enum weft_loopback_op {
	/*
	 * Write the data, if there is any and up to 8 bytes, to remote_addr. Then read one byte
	 * there, which pushes the port's earlier writes ahead of the read.
	 */
	WEFT_LOOPBACK_FLUSH,
	WEFT_LOOPBACK_WRITE, /* The same with any amount of data, which is registered. */
	WEFT_LOOPBACK_READ,  /* Read from remote_addr into the data, which is registered. */
};

struct weft_frag {
	const void *data; /* It is read until the fragment is delivered or the lane is fenced. */
	uint32_t len;
	bool ack_now; /* A request waits for its delivery, so the peer must not delay the ACK. */
	struct weft_frag_hdr hdr;

	/* For sockets only. More are likely to follow, so it may wait for them until poll(). */
	bool more;

	/* For one-sided lanes only. */
	bool in_gpu; /* The CPU cannot read data. */
	uint64_t remote_addr;
	uint32_t lkey, rkey;
	enum weft_loopback_op loopback_op; /* For a flusher only. */
};

/* Where an arriving fragment goes. */
struct weft_frag_dest {
	char *data; /* If this is NULL, a packet transport drops the bytes. */
	/*
	 * A GPU is known to poll it. It may do so too if weft_may_be_ll() holds for the payload. In
	 * both cases write only checked bytes, and only through weft_ordered_copy().
	 */
	bool ordered;
};

struct weft_ep;

/*
 * Calls from an endpoint into its connection. They are made inside poll() and fence(), or on the
 * endpoint's copy thread. Each checks what came from the wire. Those that return an int return 0,
 * or a negative errno with which the transport must end the lane.
 */
struct weft_ep_upcalls {
	/*
	 * Find where a fragment goes. A socket asks once for each fragment, and an RDMA adapter
	 * never. A packet transport asks for parts of it, on several threads at once.
	 */
	int (*get_dest)(struct weft_ep *ep, const struct weft_frag_hdr *hdr, uint32_t len,
			struct weft_frag_dest *dest);
	/* Every byte of a fragment has arrived. */
	int (*on_frag)(struct weft_ep *ep, const struct weft_frag_hdr *hdr, uint32_t len);
	/* A control message of WEFT_CTRL_MSG_BYTES has arrived. It need not be aligned. */
	int (*on_ctrl)(struct weft_ep *ep, const void *msg);
	/*
	 * Offer a packet before get_dest() is asked. If this returns true, the connection has taken
	 * the packet with no copy, and will release it to its pool. It may be NULL.
	 */
	bool (*keep_packet)(struct weft_ep *ep, const struct weft_frag_hdr *hdr,
			    const char *payload, uint32_t len, void *packet);
};

/*
 * What a peer needs to connect to an endpoint, such as a QPN and a GID. The transport lays it out.
 */
struct weft_ep_addr {
	uint8_t bytes[WEFT_EP_ADDR_BYTES];
};

/* A rail's addresses in its fabric. The transport lays it out. */
struct weft_rail_addr {
	uint8_t bytes[WEFT_RAIL_ADDR_BYTES];
};

struct weft_ep_args {
	const struct weft_ep_upcalls *upcalls;
	void *user; /* It is copied to the endpoint, for the upcalls. */
	bool sender;
	/* One-sided: make a loopback lane from the port to itself, which is ready at once. */
	bool flusher;
	uint32_t first_count; /* Where its counts of fragments start. Both ends get one value. */
	uint32_t mtu;         /* One-sided: the largest packet to try, or 0 for the port's MTU. */
	/*
	 * One-sided sender: which pair of the two ports' addresses to use, from 0. It wraps round.
	 */
	uint8_t address_pair;
	uint64_t
		patience; /* One-sided sender: for how long connect() waits for its test packets. */
	int traffic_class; /* The communicator's traffic class, or -1. */
	int fd;            /* TCP: a connected socket, which the endpoint owns if it is made. */
	bool worker;       /* TCP: it carries only large fragments. */
	int thread;        /* TCP: the copy thread that drives it, or -1 for the caller's thread. */
};

/* The start of every transport's endpoint. Its properties are those of rail->transport. */
struct weft_ep {
	const struct weft_lane_ops *ops;
	const struct weft_rail *rail;
	const struct weft_ep_upcalls *upcalls;
	void *user;
	uint32_t depth;    /* The most fragments that are posted and undelivered; a power of two. */
	uint32_t min_frag; /* The smallest fragment that is worth cutting off for another lane. */
	/*
	 * The largest fragment to cut for this lane, a multiple of 128. A socket also takes larger
	 * ones, which were cut for a lane that has failed.
	 */
	uint32_t max_frag;
	uint32_t working_mtu; /* It is set if connect() failed and smaller packets got through. */
	/* Sender: a wrapping count of the fragments that will leave with no further call. */
	_Atomic uint32_t launched;
	/* A wrapping count of the fragments acknowledged (sender) or arrived whole (receiver). */
	_Atomic uint32_t delivered;
	/* A packet transport: the packets that it has dropped for a wrong checksum. */
	_Atomic uint32_t corrupt_packets;
	bool memory_fault; /* The adapter could not reach a buffer. The path is not at fault. */
	/* TCP receiver: a fragment has had ack_now. Read it only after fence(). */
	bool had_ack_now;
	char why[WEFT_WHY_BYTES]; /* It is set when an operation returns an error. */
};

/*
 * Acknowledgements come from the far adapter or kernel. The peer's process plays no part, so it may
 * be slow or suspended.
 */
struct weft_ep_progress {
	uint64_t acks;   /* It changes whenever more is acknowledged, in order. */
	bool owed;       /* Something awaits an acknowledgement. */
	uint64_t rtt_ns; /* The measured round trip, or 0. */
};

/*
 * Operations on one end of a lane. The caller serialises them for each endpoint, and none waits for
 * the peer. An endpoint's table may leave out those that its role never needs.
 */
struct weft_lane_ops {
	/*
	 * One-sided: get the address that the peer must connect to. Returns false if it is not
	 * known yet. A sender knows it at once; a receiver only once connect() is under way.
	 */
	bool (*get_address)(struct weft_ep *ep, struct weft_ep_addr *own);
	/*
	 * One-sided: connect to the peer's endpoint. After -EAGAIN, call again. A sender returns 0
	 * only once full-size packets have crossed.
	 */
	int (*connect)(struct weft_ep *ep, const struct weft_ep_addr *peer);
	/* Sender: queue a fragment. The caller keeps within depth. poll() explains any error. */
	int (*post_frag)(struct weft_ep *ep, const struct weft_frag *frag);
	/*
	 * Sender: start or stop holding posted fragments back, so that they leave together. Only
	 * post_frag() and fence() are called meanwhile. It fails as post_frag() does, and may be
	 * NULL.
	 */
	int (*cork)(struct weft_ep *ep, bool corked);
	/*
	 * Queue all count control messages behind the fragments already posted, or queue none and
	 * return -EAGAIN. It also acknowledges all that has arrived, so a count of 0 has a use.
	 */
	int (*send_ctrl)(struct weft_ep *ep, const void *msgs, unsigned count);
	/*
	 * Make a bounded amount of progress. Returns 0, -ESHUTDOWN if the peer closed the lane
	 * between fragments, -EBADMSG after a wrong checksum, or another negative errno if the lane
	 * is lost.
	 */
	int (*poll)(struct weft_ep *ep);
	/*
	 * Get what has been acknowledged. Call this after poll(). A packet transport first finishes
	 * with every destination that it has been given.
	 */
	struct weft_ep_progress (*get_progress)(struct weft_ep *ep);
	/* Send an empty packet that draws an acknowledgement, unless there is no space for one. */
	void (*keepalive)(struct weft_ep *ep);
	/* TCP: get the socket, and return the EPOLL events after which poll() would have work. */
	uint32_t (*poll_events)(struct weft_ep *ep, int *fd);
	/* TCP: get what the two kernels have acknowledged. It also works after fence(). */
	struct weft_acks (*get_acks)(struct weft_ep *ep);
	/* TCP: call weft_socket_seal(), so that what is sent survives a close or an exit. */
	void (*seal)(struct weft_ep *ep, bool sealed);
	/*
	 * Kill and drain the endpoint. Afterwards it touches no fragment's memory and makes no
	 * upcall, and `delivered` is final. Only close() may follow.
	 */
	void (*fence)(struct weft_ep *ep);
	/* Free a fenced endpoint. What may take long is left to another thread. */
	void (*close)(struct weft_ep *ep);
};

/* How likely one rail is to reach another. */
enum weft_affinity {
	WEFT_UNREACHABLE, /* It never will, because the media differ. */
	WEFT_UNLIKELY,    /* It will not with the addresses that the rails have now. */
	WEFT_ROUTED,
	WEFT_SAME_SUBNET,
};

/* Operations on rails. All are thread-safe. TCP has only discover() and create_ep(). */
struct weft_rail_ops {
	/* Report each of this host's ports as found or skipped. It is called once in a process. */
	void (*discover)(const struct weft_config *config, const struct weft_discovery *discovery);
	/* Make one end of a lane, or say why not. */
	int (*create_ep)(struct weft_rail *rail, const struct weft_ep_args *args,
			 struct weft_ep **out, char why[WEFT_WHY_BYTES]);
	/* Register whole pages, or say why not. */
	int (*reg_mr)(struct weft_rail *rail, const struct weft_range *pages,
		      struct weft_rail_mr *mr, char why[WEFT_WHY_BYTES]);
	void (*dereg_mr)(struct weft_rail_mr *mr);
	/* Get the addresses that the rail has now. */
	void (*get_address)(struct weft_rail *rail, struct weft_rail_addr *own);
	enum weft_affinity (*affinity)(const struct weft_rail_addr *own,
				       const struct weft_rail_addr *peer);
	/* Count the pairs of addresses that two rails could use. NULL if rails have one address. */
	unsigned (*count_address_pairs)(const struct weft_rail_addr *own,
					const struct weft_rail_addr *peer);
};

/* A transport's properties. A module's table is one of these. */
struct weft_transport {
	const char *name;  /* As settings and JSON have it. */
	const char *title; /* As sentences have it. */
	enum weft_transport_bit bit;
	/*
	 * Fragments are placed in the receiver's buffers with no call from the receiver. Every
	 * message therefore needs a credit, and its memory must be registered.
	 */
	bool one_sided;
	const struct weft_rail_ops *rail_ops;
};

/* TCP is always built in, because every connection is set up over it. The others are modules. */
extern const struct weft_transport weft_tcp_transport;
/* Make the rail of any interface, whether discovery has found it or not. NULL without memory. */
struct weft_rail *weft_tcp_rail_create(const struct weft_config *config, const char *name);

#endif
