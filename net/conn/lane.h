/*
 * A lane of a connection. The lane outlives its endpoints: when one fails, a new endpoint with a
 * higher epoch takes its place. The lane's counts of fragments run on through its epochs, so a
 * count from the peer is right however late it arrives. The connection's lock guards a lane.
 */
#ifndef WEFT_NET_CONN_LANE_H
#define WEFT_NET_CONN_LANE_H

#include "base/trace_format.h"
#include "net/conn/backoff.h"
#include "net/wire/msg.h"

/* Fragments are cut at multiples of LL128's line, so that no cut separates a flag from its data. */
#define WEFT_FRAG_ALIGN 128

/*
 *     +------------------------+  (a socket, which is dialled while the lane is IDLE)
 *     |                        v
 *   IDLE --> CONNECTING -----> UP --> FENCED --> IDLE
 *                |                      ^
 *                +----------------------+
 */
enum weft_lane_state {
	/* It has no endpoint. */
	WEFT_LANE_IDLE,
	/* A one-sided endpoint is being made, and its address exchanged with the peer's. */
	WEFT_LANE_CONNECTING,
	/* It carries fragments and control messages. */
	WEFT_LANE_UP,
	/*
	 * This end has killed and drained its endpoint. A sender stays here until the receiver's
	 * FENCE_ACK says how many fragments arrived. A receiver knows that, and goes on to IDLE at
	 * once. The control lane stays here only until the service thread closes its socket.
	 * Once the connection has ended, every lane stays here.
	 */
	WEFT_LANE_FENCED,
};

/* A sender's measure of a lane's speed: the bytes it delivered over the time that it was busy. */
struct weft_pace {
	double bytes, ns; /* Both decay. They are 0 if the pace is not known. */
	uint64_t since;   /* When the lane last became busy or delivered, or 0 if not known. */
};

/* Returns 0 if the pace is not known. */
static inline double weft_pace_ns_per_byte(const struct weft_pace *pace)
{
	return pace->bytes ? pace->ns / pace->bytes : 0;
}

/* What data/stall.c has seen of the acknowledgements on a lane's present endpoint. */
struct weft_silence {
	uint64_t acks, rtt;   /* As the endpoint last gave them. */
	uint64_t looked_at;   /* When it did so. */
	uint64_t acked_after; /* An acknowledgement is known to have come after this time. */
	bool owed;            /* One has been owed from `since` to `looked_at`. */
	uint64_t since;
	uint64_t keepalive_due; /* When the next keepalive follows what is owed. */
	uint64_t outlived_at;   /* When a sibling was first seen to work meanwhile, or 0. */
	/* The longest silence that has ended well, and when one of about that length last did. */
	uint64_t longest, longest_at;
};

/* What the connection manager keeps while it connects a lane. */
struct weft_lane_setup {
	struct weft_dial *dial; /* For a socket: the dial that is under way, or NULL. */
	struct weft_ep_addr peer_addr;
	bool has_peer_addr, sent_own_addr;
	/* If not 0, a try with this limit on packets follows at once. UINT32_MAX is no limit. */
	uint32_t mtu;
};

/* The link of a lane's latest endpoint, and the lane's counts when they were last added to it. */
struct weft_lane_link {
	struct weft_trace_link *trace; /* It is NULL before the first endpoint. */
	uint64_t bytes, packets_due;
	uint32_t frags, packets, lost, seemed_lost;
};

struct weft_lane {
	struct weft_ep *ep; /* It is never NULL while the lane is up. */
	struct weft_conn *conn;
	enum weft_lane_state state;
	uint8_t rail_index, peer_rail_index; /* One-sided: the ports, in each end's device. */
	uint8_t address_pair;                /* One-sided sender: as in struct weft_ep_args. */
	uint8_t rkey_index;                  /* Which of a credit's keys it writes with. */
	bool threaded;                       /* A copy thread drives it. */
	/*
	 * One bit that stands for the receiver's port in a flush: bit rkey_index for a primary
	 * lane, and bit WEFT_MAX_RAILS for the backup lane. It is 0 for a socket, and before a try.
	 */
	uint16_t flush_bit;
	struct weft_trace_lane *trace;

	/* Sender: a ring of the fragments from `retired` to `posted`, kept for retransmission. */
	struct weft_inflight *inflight;
	uint32_t inflight_mask;
	uint32_t posted;
	/* The count of fragments known to have arrived. A receiver updates it only at a fence. */
	uint32_t retired;
	uint64_t outstanding; /* Sender: the bytes of the fragments in flight. */
	struct weft_pace pace;

	/* Receiver: the copy into which a socket is reading a fragment for GPU memory, or NULL. */
	struct weft_gpu_copy *stage;
	/* Receiver: where a socket is reading a fragment for a GPU to gather, or NULL. */
	char *unpack_pages;
	/* RMA receiver: the slot of the region that a socket is filling, or else 0. */
	_Atomic uint8_t filling;
	_Atomic bool arriving; /* Receiver: a part of a message's fragment has been seen. */

	uint32_t epoch;               /* The epoch of its latest endpoint, or 0 before the first. */
	const struct weft_rail *rail; /* The rail of its latest endpoint, or NULL. */
	uint32_t outages;             /* The rail's count of outages when that endpoint was made. */
	uint32_t delivered_at_check;  /* The endpoint's count at the last check for stalls. */
	uint64_t fence_unsent_on;     /* The lanes on which its FENCE or FENCE_ACK has yet to go. */
	uint32_t launched_at_fence;   /* What its last endpoint had given to the kernel. */
	bool ended_by_peer; /* Control lane: its socket was closed or reset from outside. */
	bool hung_up;       /* Control lane: the peer closed the socket, with no reset. */
	bool small_packets; /* Sender: its socket has a reduced segment size. */
	bool suspect;       /* It is up and seems lost, but is kept until it is replaced. */
	struct weft_silence silence;
	struct weft_lane_link link;
	union weft_addr own_addr, peer_addr; /* A socket's, without their ports. */
	struct weft_lane_history history;
	struct weft_lane_setup setup;

	char name[2 * WEFT_NAME_BYTES + 24]; /* Its transport and its two ends, for messages. */
	char why[WEFT_WHY_BYTES];            /* Why it last failed. */
};

static inline bool weft_lane_is_up(const struct weft_lane *lane)
{
	return lane->state == WEFT_LANE_UP;
}

/* Whether it is CONNECTING or UP, and so can be fenced. */
static inline bool weft_lane_is_live(const struct weft_lane *lane)
{
	return lane->state == WEFT_LANE_CONNECTING || lane->state == WEFT_LANE_UP;
}

/* Whether it is a primary lane or the backup lane, and has been tried. */
static inline bool weft_lane_is_one_sided(const struct weft_lane *lane)
{
	return lane->flush_bit != 0;
}

/* Sender: whether two lanes of one kind that have been up join the same two ports. */
static inline bool weft_lanes_share_ports(const struct weft_lane *a, const struct weft_lane *b)
{
	return a->rail == b->rail &&
	       (weft_lane_is_one_sided(a) ? a->peer_rail_index == b->peer_rail_index
					  : weft_addr_same_ip(&a->peer_addr, &b->peer_addr));
}

/* A burst may pass a switch at any speed, so a pace says little until a few fragments have gone. */
static inline bool weft_pace_is_settled(const struct weft_lane *lane)
{
	return lane->pace.bytes >= 4.0 * lane->ep->min_frag;
}

/* Sender: whether it can take another fragment now. */
static inline bool weft_lane_can_post(const struct weft_lane *lane)
{
	return weft_lane_is_up(lane) && lane->posted - lane->retired <= lane->inflight_mask;
}

/* Only the thread that drives the lane calls it, so the counter needs no atomic addition. */
static inline void weft_lane_count_bytes(struct weft_lane *lane, uint64_t bytes)
{
	bytes += atomic_load_explicit(&lane->trace->bytes, memory_order_relaxed);
	atomic_store_explicit(&lane->trace->bytes, bytes, memory_order_relaxed);
}

/* IDLE to CONNECTING, for a one-sided lane on this end's port rail_index. */
void weft_lane_start_connecting(struct weft_lane *lane, unsigned rail_index, unsigned rkey_index,
				uint32_t epoch);
/* IDLE or CONNECTING to UP. The lane must have its endpoint. */
void weft_lane_bring_up(struct weft_lane *lane);
/* To FENCED: kill and drain the endpoint, and tell nobody. Does nothing unless the lane is live. */
void weft_lane_fence(struct weft_lane *lane);
/* FENCED to IDLE: free the endpoint. For the control lane, only the service thread may call it. */
void weft_lane_reset(struct weft_lane *lane);

/* Abandoning or failing a lane fences it, so an upcall of that same lane must not do so. */

/* Fence a live lane that is no longer wanted, and have the service thread tell the peer. */
void weft_lane_abandon(struct weft_lane *lane);
/* Abandon a lane that has failed, or a try that has, for the reason in lane->why. */
void weft_lane_give_up(struct weft_lane *lane);
/* As above for one of several paths between two ports. Its loss is counted, but not warned of. */
void weft_lane_leave_path(struct weft_lane *lane);
WEFT_PRINTF(2, 3) void weft_lane_set_why(struct weft_lane *lane, const char *fmt, ...);
/* Make a lane that is up suspect, for the reason in lane->why, unless it is already. */
void weft_lane_suspect(struct weft_lane *lane);
/* Set lane->why, and call weft_lane_give_up(). */
WEFT_PRINTF(2, 3) void weft_lane_fail(struct weft_lane *lane, const char *fmt, ...);
/*
 * The lane's link or address has gone, as the text says. This fails the lane, or only makes it
 * suspect if it is the socket on which a sender that has exited may still deliver.
 */
WEFT_PRINTF(2, 3) void weft_lane_lose_path(struct weft_lane *lane, const char *fmt, ...);
/* The endpoint's poll() has returned err. Fail the lane or, for some errors, the connection. */
WEFT_COLD void weft_lane_on_error(struct weft_lane *lane, int err);

/* Send control messages. Returns 0, -EAGAIN if the lane is full, or -ENOTCONN if it is not up. */
int weft_lane_send_ctrl(struct weft_lane *lane, const struct weft_ctrl_msg *msgs, unsigned count);
/* On the control lane: send a message with up to WEFT_MAX_PAYLOAD_BYTES, all of it or nothing. */
int weft_lane_send_with_payload(struct weft_lane *lane, const struct weft_ctrl_msg *msg,
				const void *payload, size_t len);
/* Send msg on each lane of the set *unsent_on. Only the lanes that were full stay in the set. */
void weft_lanes_send_ctrl(struct weft_conn *conn, uint64_t *unsent_on,
			  const struct weft_ctrl_msg *msg);

#endif
