/*
 * Lanes over UDP on DPDK's ports. A port does an RDMA adapter's job in software: it places and
 * acknowledges for all of its lanes, on the thread of whoever polls one of them, or else on its
 * own.
 *
 * A port's lock covers it and its lanes, and is taken after a connection's.
 */
#ifndef WEFT_NET_DPDK_DPDK_H
#define WEFT_NET_DPDK_DPDK_H

#include "base/lock.h"
#include "net-dpdk/flow.h"
#include "net-dpdk/share.h"

#define WEFT_DPDK_BURST 64
#define WEFT_DPDK_LANES 65536

struct rte_mbuf;

struct weft_dpdk_lane {
	struct weft_ep lane;
	struct weft_dpdk_port *port;
	uint64_t key;
	uint32_t mtu;
	uint8_t tos;
	uint32_t next_hop; /* 0 until it is connected */
	bool resolved;     /* its frames have that one's MAC */
	bool looped;       /* the other end is on this port too */
	bool ready, armed; /* it is in those lists */
	TAILQ_ENTRY(weft_dpdk_lane) ready_link;
	LIST_ENTRY(weft_dpdk_lane) armed_link;
	uint64_t heard_in;  /* the port's epoch of its last piece */
	uint32_t tried_mtu; /* the largest that has crossed */
	_Atomic int err;
	/* These are its owner's. */
	uint64_t awaited_at, tried_at;
	uint32_t answers;
	struct weft_flow flow;
};

struct weft_frames {
	unsigned count;
	struct rte_mbuf *at[2 * WEFT_DPDK_BURST];
};

struct weft_dpdk_port {
	struct weft_rail rail;
	uint16_t id;
	struct weft_station own;
	struct weft_route route;
	uint64_t identity;         /* tells it from another with the same address */
	bool offloaded;            /* it makes checksums. Cleared, under the lock, if it refuses */
	uint16_t rx_ring, tx_ring; /* descriptors, as the driver adjusted them */
	uint16_t window;           /* packets that its senders may have in flight together */
	struct rte_mempool *pool;
	unsigned reserve; /* of its mbufs, which connections may not keep */

	_Alignas(64) struct weft_lock lock;
	_Atomic bool attended; /* a lane has been polled since its own thread last looked */
	_Atomic bool live;     /* it has a link. Without one its driver is left alone */
	bool warned_of_twin, warned_of_refusal;
	struct weft_frames blank, out, looped;
	unsigned prepared; /* so many at the head of `out` have been through the driver's check */
	TAILQ_HEAD(, weft_dpdk_lane) ready; /* may have a frame to send */
	LIST_HEAD(, weft_dpdk_lane) armed;  /* may have a timer */
	uint64_t due;                       /* none is earlier */
	/* Those that are sending to it share its receive ring. */
	uint64_t epoch;
	unsigned senders, last_senders;
	uint64_t counts[WEFT_FRAME_COUNTS];
	unsigned lane_count, lane_end;
	struct weft_dpdk_lane **lanes; /* by the low bits of their keys */

	/* link.c */
	struct weft_task task;
	uint64_t worked_at, checked_at;
	uint64_t published[WEFT_FRAME_COUNTS];
	void (*publish)(const uint64_t counts[WEFT_FRAME_COUNTS]);
	struct weft_async_events alerts;
	_Atomic uint32_t outages;
	bool is_memif;
};

extern const struct weft_transport weft_dpdk_transport;

/* survey.c */
void weft_dpdk_survey(const struct weft_config *config, const struct weft_discovery *survey);

/* eal.c. For the thread that starts DPDK, which the EAL pins. */
bool weft_eal_start(struct weft_share *share, char why[WEFT_WHY_BYTES]);
/* The errors that DPDK has logged since the last call of this. */
const char *weft_eal_errors(void);

/* port.c. These need the lock. */
/* Take in a burst and send one. Returns whether there was anything to do. */
bool weft_port_step(struct weft_dpdk_port *port);
/* Send what the lane has just been given, if it may go. */
void weft_port_push(struct weft_dpdk_lane *lane);
/* Ask for the next hop's MAC, or if that is known send a TRY of that size. */
void weft_port_try(struct weft_dpdk_lane *lane, uint32_t mtu);
bool weft_port_add(struct weft_dpdk_lane *lane);
void weft_port_remove(struct weft_dpdk_lane *lane);

/* prepare.c. It needs the lock, and a link. */
/* Leave in `out` only frames that the driver has prepared, each of them once. */
void weft_port_prepare(struct weft_dpdk_port *port);

/* link.c */
/* Have the ports' own thread look after this one, from now on. */
bool weft_link_start(struct weft_dpdk_port *port);
/* Ask the driver whether there is a link. Only one thread may, for each port. */
void weft_link_check(struct weft_dpdk_port *port);

/* memif.c: take over the links of those of the ports that are memifs. */
void weft_memif_keep(struct weft_dpdk_port *const *ports, int count);

#endif
