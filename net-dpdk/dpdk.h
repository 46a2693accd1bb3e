/*
 * The DPDK transport: lanes over UDP. A rail is a DPDK port, and an endpoint holds a flow.
 *
 * A port does an RDMA adapter's job in software. It places and acknowledges packets for all of its
 * endpoints, on the thread of any caller that polls one of them, or else on the port thread.
 *
 * A port's lock guards the port and its endpoints. It is taken after a connection's lock.
 */
#ifndef WEFT_NET_DPDK_DPDK_H
#define WEFT_NET_DPDK_DPDK_H

#include "base/lock.h"
#include "net-dpdk/args.h"
#include "net-dpdk/flow.h"

#define WEFT_DPDK_BURST 64
#define WEFT_DPDK_MAX_EPS 65536 /* On each port. */

struct rte_mbuf;

/* How much an endpoint knows of its peer. An endpoint only moves down this list. */
enum weft_dpdk_ep_state {
	WEFT_DPDK_EP_INIT, /* The peer is not known, and frames for the endpoint are dropped. */
	WEFT_DPDK_EP_RESOLVING, /* It receives, but cannot send until ARP finds the next hop. */
	WEFT_DPDK_EP_RESOLVED,  /* It has the next hop's MAC or needs none, and can send. */
};

struct weft_dpdk_ep {
	struct weft_ep base;
	struct weft_dpdk_port *port;
	uint64_t key; /* Every frame for this endpoint must carry it. */
	uint32_t mtu;
	uint8_t tos;
	enum weft_dpdk_ep_state state;
	uint32_t next_hop; /* The peer's or the gateway's address, or 0 in WEFT_DPDK_EP_INIT. */
	bool loopback;     /* The peer is on the same port, so frames bypass the driver. */
	bool ready, armed; /* Whether the endpoint is in the port's lists of those names. */
	TAILQ_ENTRY(weft_dpdk_ep) ready_link;
	LIST_ENTRY(weft_dpdk_ep) armed_link;
	uint64_t active_interval; /* The port's `interval` when a fragment last came. */
	uint32_t probed_mtu;      /* The largest MTU probe that has been acknowledged. */
	_Atomic int err;
	/* When the test of the path began, how long it may take, and when it last sent probes. */
	uint64_t tested_at, patience, probed_at;
	struct weft_flow flow;
};

struct weft_dpdk_mbufs {
	unsigned count;
	struct rte_mbuf *mbufs[2 * WEFT_DPDK_BURST];
};

struct weft_dpdk_port {
	struct weft_rail rail;
	uint16_t id; /* DPDK's port_id. */
	struct weft_dpdk_host own;
	struct weft_dpdk_route route;
	uint64_t identity; /* A random number, to tell it from another port with its address. */
	bool csum_offload; /* It is cleared, under the lock, if the driver refuses the offload. */
	uint16_t rx_ring, tx_ring; /* Descriptors, as the driver adjusted them. */
	uint16_t rwnd; /* The packets that all its senders together may have in flight. */
	struct rte_mempool *pool;
	unsigned reserve; /* Connections keep mbufs only while the pool has more than this. */

	_Alignas(64) struct weft_lock lock;
	_Atomic bool polled;  /* A caller has polled it since the port thread last looked. */
	_Atomic bool link_up; /* While there is no link, the driver's bursts are not called. */
	bool warned_of_duplicate_ip, warned_of_refusal;
	struct weft_dpdk_mbufs free_mbufs;     /* They are allocated and not yet written. */
	struct weft_dpdk_mbufs tx_queue;       /* They wait for the driver. */
	struct weft_dpdk_mbufs loopback_queue; /* They wait to be received by this port. */
	unsigned prepared; /* The frames at the front of tx_queue that the driver has prepared. */
	TAILQ_HEAD(, weft_dpdk_ep) ready; /* The endpoints that may have a frame to send. */
	LIST_HEAD(, weft_dpdk_ep) armed;  /* The endpoints that may have a timer running. */
	uint64_t due;                     /* No timer expires before this. */
	/* How many peers have sent fragments in the current interval, and in the last one. */
	uint64_t interval;
	unsigned senders, last_senders;
	uint64_t counts[WEFT_FRAME_COUNTS];
	unsigned ep_count;
	unsigned ep_end;           /* No entry of `eps` from this one on has ever been used. */
	struct weft_dpdk_ep **eps; /* The low bits of an endpoint's key are its index here. */

	/* The state of port_thread.c. */
	struct weft_task task;
	uint64_t worked_at, checked_at;
	uint64_t published[WEFT_FRAME_COUNTS];
	void (*count_frames)(const uint64_t counts[WEFT_FRAME_COUNTS]);
	struct weft_async_events async_events;
	_Atomic uint32_t outages;
	bool is_memif;
	bool started; /* False only for a memif client that has found no server. */
};

extern const struct weft_transport weft_dpdk_transport;

static inline void weft_dpdk_set_state(struct weft_dpdk_ep *ep, enum weft_dpdk_ep_state next)
{
	WEFT_ASSERT(weft_lock_is_mine(&ep->port->lock));
	WEFT_ASSERT(next >= ep->state && ep->next_hop);
	ep->state = next;
}

/* discover.c */
void weft_dpdk_discover(const struct weft_config *config, const struct weft_discovery *discovery);

/* eal.c. Only the thread that starts DPDK calls its functions. */
/* Start the EAL, which changes the calling thread's CPU affinity. */
bool weft_dpdk_eal_start(struct weft_dpdk_args *args, char why[WEFT_WHY_BYTES]);
/* Return the errors that DPDK has logged since the last call. */
const char *weft_dpdk_eal_errors(void);

/* port.c. The caller of each function holds the port's lock. */
/* Receive a burst, run the timers and send a burst. Returns whether there was anything to do. */
bool weft_dpdk_port_progress(struct weft_dpdk_port *port);
/* Send what has just been queued on the endpoint, as far as its windows allow. */
void weft_dpdk_port_transmit(struct weft_dpdk_ep *ep);
/* Send an MTU probe of that size, or an ARP request if the next hop's MAC is not known. */
void weft_dpdk_port_probe_mtu(struct weft_dpdk_ep *ep, uint32_t mtu);
/* Enter the endpoint in its port's table, and put its index in its key. Fails if that is full. */
bool weft_dpdk_port_add(struct weft_dpdk_ep *ep);
void weft_dpdk_port_remove(struct weft_dpdk_ep *ep);

/* tx_prepare.c */
/*
 * Have the driver prepare each frame in tx_queue exactly once, and drop those that it refuses. The
 * caller holds the port's lock, and the link is up.
 */
void weft_dpdk_tx_prepare(struct weft_dpdk_port *port);

/* port_thread.c */
/* Have the port thread serve this port from now on. The first call starts the thread. */
bool weft_dpdk_port_thread_add(struct weft_dpdk_port *port);
/* Ask the driver whether the link is up. For each port, only one thread may call this. */
void weft_dpdk_check_link(struct weft_dpdk_port *port);

/* memif.c */
/* Take over the link checks of the memif ports among `ports`. */
void weft_dpdk_memif_manage(struct weft_dpdk_port *const *ports, int count);

#endif
