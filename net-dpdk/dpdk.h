/*
 * The DPDK transport: lanes over UDP. A rail is a DPDK port, which has one or more queues. An
 * endpoint has a flow on each queue, and the first flow carries all but parts of large fragments.
 *
 * A queue does an RDMA adapter's job in software. It places and acknowledges packets for all of its
 * flows. A further queue does so on a thread of its own while it has traffic. Otherwise a queue
 * runs on the thread of any caller that polls an endpoint of the port, or else on the port thread.
 *
 * A queue's lock guards the queue and its flows. The first queue's also guards the port and the
 * rest of each endpoint. They are taken after a connection's lock, and the first queue's first.
 */
#ifndef WEFT_NET_DPDK_DPDK_H
#define WEFT_NET_DPDK_DPDK_H

#include "base/lock.h"
#include "net-dpdk/args.h"
#include "net-dpdk/flow.h"

#define WEFT_DPDK_BURST 64
#define WEFT_DPDK_MAX_EPS (1u << WEFT_FRAME_FLOW_SHIFT) /* On each port. */
#define WEFT_DPDK_MAX_QUEUES WEFT_FRAME_MAX_FLOWS

struct rte_devargs;
struct rte_mbuf;

/* How much a flow knows of its peer. A flow only moves down this list. */
enum weft_dpdk_flow_state {
	WEFT_DPDK_FLOW_INIT,      /* The peer is not known, and frames for the flow are dropped. */
	WEFT_DPDK_FLOW_RESOLVING, /* It receives, but cannot send until ARP finds the next hop. */
	WEFT_DPDK_FLOW_RESOLVED,  /* It has the next hop's MAC or needs none, and can send. */
};

/* A flow, with what its queue knows of it. */
struct weft_dpdk_flow {
	struct weft_dpdk_ep *ep;
	struct weft_dpdk_queue *queue;
	enum weft_dpdk_flow_state state;
	bool ready, armed; /* Whether the flow is in the queue's lists of those names. */
	TAILQ_ENTRY(weft_dpdk_flow) ready_link;
	LIST_ENTRY(weft_dpdk_flow) armed_link;
	struct weft_flow flow;
	/* The owner uses these without the lock. */
	_Atomic bool staged; /* Whether the flow is in the queue's list of that name. */
	struct weft_dpdk_flow *next_staged;
	uint32_t counted_ack; /* Its first unacknowledged packet when the endpoint's `acks` rose. */
};

struct weft_dpdk_ep {
	struct weft_ep base;
	struct weft_dpdk_port *port;
	uint64_t key; /* Every frame for this endpoint must carry it, with its flow's number. */
	uint32_t mtu;
	uint8_t tos;
	uint32_t next_hop; /* The peer's or the gateway's address, or 0 until the peer is known. */
	bool loopback;     /* The peer is on the same port, so frames bypass the driver. */
	uint32_t probed_mtu;    /* The largest MTU probe that has been acknowledged. */
	_Atomic unsigned width; /* How many queues both ends can use. */
	unsigned working_flows; /* Sender: how many of those have passed the test of the path. */
	/* The port's `interval` when a fragment last came, and when one came on a further flow. */
	_Atomic uint64_t active_interval, striped_interval;
	_Atomic int err;
	/* When the test of the path began, how long it may take, and when it last sent probes. */
	uint64_t tested_at, patience, probed_at;
	uint64_t acks; /* As in struct weft_ep_progress. */
	struct weft_flow_group group;
	struct weft_dpdk_flow flows[]; /* One for each queue of the port. */
};

struct weft_dpdk_mbufs {
	unsigned count;
	struct rte_mbuf *mbufs[2 * WEFT_DPDK_BURST];
};

/* A receive queue and a transmit queue of the driver's. */
struct weft_dpdk_queue {
	struct weft_dpdk_port *port;
	uint16_t index;
	struct rte_mempool *pool;

	/* Other threads use these without the lock. The two lists have their newest entry first. */
	_Atomic bool woken;  /* Its thread has been kicked, and has not gone back to sleep. */
	_Atomic bool driven; /* Its thread is polling it. */
	/* Frames for its flows that came on other queues, and its own mbufs that are coming back.
	 */
	struct rte_mbuf *_Atomic inbox;
	struct weft_dpdk_flow *_Atomic staged; /* The flows on which an owner has staged parts. */
	struct weft_task task;

	_Alignas(128) struct weft_lock lock;
	struct weft_dpdk_mbufs free_mbufs; /* They are allocated and not yet written. */
	struct weft_dpdk_mbufs tx;         /* They wait for the driver. */
	struct weft_dpdk_mbufs loopback;   /* They wait to be received by this queue. */
	unsigned prepared; /* The frames at the front of `tx` that the driver has prepared. */
	TAILQ_HEAD(, weft_dpdk_flow) ready; /* The flows that may have a frame to send. */
	LIST_HEAD(, weft_dpdk_flow) armed;  /* The flows that may have a timer running. */
	uint64_t due;                       /* No timer expires before this. */
	uint64_t now;                       /* The time of its last burst. */
	uint64_t counts[WEFT_FRAME_COUNTS];
};

struct weft_dpdk_port {
	struct weft_rail rail;
	uint16_t id; /* DPDK's port_id. */
	struct weft_dpdk_host own;
	struct weft_dpdk_route route;
	uint64_t identity; /* A random number, to tell it from another port with its address. */
	uint16_t rx_ring, tx_ring; /* Each queue's descriptors, as the driver adjusted them. */
	uint16_t rwnd;    /* The packets that all its senders together may have in flight. */
	unsigned reserve; /* Connections keep mbufs only while the pool has more than this. */
	unsigned queue_count, max_queues; /* How many it has, and how many the driver offers. */
	bool is_memif;
	/* The queues that reach the wire. Only a memif may have fewer than queue_count. */
	_Atomic unsigned usable_queues;
	_Atomic bool link_up;      /* While there is no link, the driver's bursts are not called. */
	_Atomic bool csum_offload; /* It is cleared if the driver refuses the offload. */
	_Atomic bool warned_of_refusal;
	_Atomic uint16_t rwnd_share; /* Each active sender's part of rwnd. */
	/* The low bits of an endpoint's key are its index here. Every queue reads it. */
	struct weft_dpdk_ep *_Atomic *eps;

	/* How many peers have sent fragments in the current interval, and in the last one. */
	_Alignas(128) struct weft_lock senders_lock; /* No other lock is taken inside it. */
	uint64_t interval;
	unsigned senders, last_senders;

	bool warned_of_duplicate_ip;
	unsigned ep_count;
	unsigned ep_end; /* No entry of `eps` from this one on has ever been used. */

	/* The state of threads.c. */
	_Atomic bool polled; /* A caller has polled it since the port thread last looked. */
	unsigned polls;
	struct weft_task task;
	uint64_t worked_at, checked_at;
	uint64_t published[WEFT_FRAME_COUNTS];
	void (*count_frames)(const uint64_t counts[WEFT_FRAME_COUNTS]);
	struct weft_async_events async_events;
	_Atomic uint32_t outages;

	struct weft_dpdk_queue queues[WEFT_DPDK_MAX_QUEUES];
};

extern const struct weft_transport weft_dpdk_transport;

static inline bool weft_dpdk_reaches_wire(const struct weft_dpdk_queue *queue)
{
	return queue->port->link_up && queue->index < queue->port->usable_queues;
}

/* discover.c */
void weft_dpdk_discover(const struct weft_config *config, const struct weft_discovery *discovery);

/* eal.c. Only the thread that starts DPDK calls its functions. */
/* Start the EAL, which changes the calling thread's CPU affinity. */
bool weft_dpdk_eal_start(struct weft_dpdk_args *args, char why[WEFT_WHY_BYTES]);
/* Return the errors that DPDK has logged since the last call. */
const char *weft_dpdk_eal_errors(void);

/* threads.c */
/* Start the threads of the port's queues, and have the port thread serve it from now on. */
bool weft_dpdk_threads_start(struct weft_dpdk_port *port);
/* Make progress, for a caller, on the port's queues that no other thread is driving. */
void weft_dpdk_poll_port(struct weft_dpdk_port *port);
/* Have a further queue's thread drive it. Any thread may call this, holding any lock. */
void weft_dpdk_wake(struct weft_dpdk_queue *queue);
bool weft_dpdk_driver_has_link(const struct weft_dpdk_port *port);
/* Follow a change of the link. For each port, only one thread may call this. */
void weft_dpdk_check_link(struct weft_dpdk_port *port);

/* queue.c. The caller of each function holds the queue's lock. */
/* Receive a burst, run the timers and send a burst. Returns whether there was anything to do. */
bool weft_dpdk_queue_progress(struct weft_dpdk_queue *queue);
/* Send what has just been queued on the flow, as far as its windows allow. */
void weft_dpdk_queue_transmit(struct weft_dpdk_flow *flow);

/* port.c. The caller of each function but the first and the last holds the first queue's lock. */
/* Set up the driver's queues on a port that is configured for so many, and stopped. */
bool weft_dpdk_port_set_up_queues(struct weft_dpdk_port *port, unsigned count);
/* Enter the endpoint in its port's table, and put its index in its key. Fails if that is full. */
bool weft_dpdk_port_add(struct weft_dpdk_ep *ep);
/* Afterwards no queue touches the endpoint. */
void weft_dpdk_port_remove(struct weft_dpdk_ep *ep);
/* Move all the endpoint's flows to a state, with what the first flow now knows of the peer. */
void weft_dpdk_port_set_state(struct weft_dpdk_ep *ep, enum weft_dpdk_flow_state next);
/* Queue an MTU probe of that size, or an ARP request if the next hop's MAC is not known. */
void weft_dpdk_port_probe_mtu(struct weft_dpdk_ep *ep, uint32_t mtu);
void weft_dpdk_port_handle_mtu_frame(struct weft_dpdk_ep *ep, const struct weft_frame *frame);
void weft_dpdk_port_handle_arp(struct weft_dpdk_port *port, const struct weft_arp *arp);
/* Give a flow that is receiving its share of the port's window. The caller holds its lock. */
void weft_dpdk_port_share_rwnd(struct weft_dpdk_flow *flow, uint64_t now);

/* queue_tx.c. The caller of each function but the last holds the queue's lock. */
void weft_dpdk_queue_send_burst(struct weft_dpdk_queue *queue, uint64_t now);
/* Give the queue's flows the parts that their owners have staged. */
void weft_dpdk_queue_take_staged(struct weft_dpdk_queue *queue);
/* Have the flow send what it can in the queue's next burst. */
void weft_dpdk_queue_mark_ready(struct weft_dpdk_flow *flow);
/* Take the flow out of its queue's lists. */
void weft_dpdk_queue_remove(struct weft_dpdk_flow *flow);
/* Return where to write a frame that is no flow's, or NULL if there is no space. */
void *weft_dpdk_queue_next_frame(struct weft_dpdk_queue *queue);
/* Send that frame in the next burst. `ep` is NULL for ARP. */
void weft_dpdk_queue_add_frame(struct weft_dpdk_queue *queue, const struct weft_dpdk_ep *ep,
			       size_t len, bool offloaded);
/* Tell the flow's queue that the owner has staged a part. */
void weft_dpdk_queue_announce_part(struct weft_dpdk_flow *flow);

/* memif.c */
/* Start a memif port, whose queues are set up. */
bool weft_dpdk_memif_start(struct weft_dpdk_port *port, const struct rte_devargs *devargs);
/* Take over the link checks of the memif ports that have been started. */
void weft_dpdk_memif_manage(void);

#endif
