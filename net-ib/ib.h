/*
 * The verbs transport, for InfiniBand and RoCE, as the files of net-ib/ share it. A rail is one
 * port of an adapter, and an endpoint is one reliable-connected queue pair with a completion queue.
 *
 * An endpoint is a sender, a receiver or a flusher, and each role has its own table of operations.
 * A flusher is a sender whose queue pair is connected to itself.
 */
#ifndef WEFT_NET_IB_IB_H
#define WEFT_NET_IB_IB_H

#include <assert.h>
#include <infiniband/verbs.h>
#include <net/if.h>
#include <pthread.h>

#include "base/assert.h"
#include "base/log.h"
#include "base/pool.h"
#include "net-ib/port_info.h"
#include "net/transport.h"

/*
 * mlx5 rounds a send queue up to a power of two, and its WQEs take 320 bytes when they can hold a
 * control message inline. The depths keep each endpoint's send queue within 128 KiB.
 */
#define WEFT_IB_DEPTH 128   /* Fragments in flight, of one or two work requests each. */
#define WEFT_IB_CTRL_WRS 32 /* A sender's work requests in flight that are not fragments. */
#define WEFT_IB_RECEIVER_SQ_DEPTH 368 /* Work requests in a receiver's send queue. */
#define WEFT_IB_CHAIN 66              /* The most work requests that a corked sender holds back. */
#define WEFT_IB_FLUSH_DEPTH 32        /* A port's flushes, of one or two work requests each. */

/* The empty receives that a receiver keeps posted. Each write with immediate consumes one. */
#define WEFT_IB_RECVS 512
#define WEFT_IB_RNR_TIMER 12 /* The code for 0.64 ms. */
#define WEFT_IB_RNR_RETRY_FOREVER 7
#define WEFT_IB_SERVICE_LEVELS 16

/* The length of every list of GIDs, and so the most GIDs that a port offers. */
#define WEFT_IB_GIDS 8

/* The kinds of address, best first. */
enum weft_ib_gid_kind {
	WEFT_IB_IPV4,
	WEFT_IB_IPV6,
	WEFT_IB_IPV4_LINK_LOCAL, /* 169.254.0.0/16, which an interface gives itself. */
	WEFT_IB_IPV6_LINK_LOCAL,
};

/* An entry of a port's GID table. A list of entries is sorted best first. */
struct weft_ib_gid {
	uint8_t raw[16];
	uint8_t version; /* The RoCE version, or 2 on InfiniBand, or 0 if the entry is unused. */
	uint8_t prefix;  /* The length of its subnet's prefix, in bits. */
	uint8_t index;   /* Its current index in the port's table. */
	uint8_t local;   /* Whether an interface of this network namespace has the address. */
};

/* Functions that older releases of libibverbs lack. Each is NULL where it is missing. */
struct weft_ib_optional {
	__typeof__(ibv_reg_mr_iova2) *reg_mr_iova2;
	__typeof__(ibv_reg_dmabuf_mr) *reg_dmabuf_mr;
	__typeof__(ibv_query_ece) *query_ece;
	__typeof__(ibv_set_ece) *set_ece;
	__typeof__(ibv_is_fork_initialized) *is_fork_initialized;
};

/* An open verbs device. Its ports share one protection domain. */
struct weft_ib_adapter {
	struct weft_async_events async_events;
	struct ibv_context *context;
	struct ibv_pd *pd;
	uint8_t max_reads; /* The RDMA reads that a queue pair may have outstanding. */
	SLIST_HEAD(, weft_ib_rail) rails;
	struct weft_ib_adapter *next_open; /* The list of fork.c. */
};

struct weft_ib_rail {
	struct weft_rail base;
	struct weft_ib_port_info info;
	struct weft_ib_adapter *adapter;
	SLIST_ENTRY(weft_ib_rail) link;
	uint8_t port;
	uint8_t link_layer;
	pthread_mutex_t lock; /* It guards gids and used_gids. */
	struct weft_ib_gid gids[WEFT_IB_GIDS];
	/* For each GID index: the entry that endpoints were connected with, and how many were. */
	struct {
		struct weft_ib_gid gid;
		unsigned users;
	} used_gids[UINT8_MAX + 1];
};

static_assert(offsetof(struct weft_ib_rail, info) == sizeof(struct weft_rail), "see facts.h");

/* The layout of a struct weft_rail_addr on the wire. */
struct weft_ib_rail_addr {
	uint8_t link_layer;
	struct weft_ib_gid gids[WEFT_IB_GIDS];
};

static_assert(sizeof(struct weft_ib_rail_addr) <= WEFT_RAIL_ADDR_BYTES, "it must fit a handshake");

/* The layout of a struct weft_ep_addr on the wire: a queue pair's address and options. */
struct weft_ib_ep_addr {
	uint64_t ctrl_area_addr;
	uint32_t ctrl_area_rkey;
	uint32_t qpn, psn;
	uint32_t flow_label; /* Under RoCE v2 it sets the UDP source port, and so the path. */
	struct ibv_ece ece;  /* The options that a sender asks for or a receiver accepts, or 0. */
	uint16_t lid;
	uint16_t cm_port; /* Receiver: where rdma_cm listens, if it is to be used. */
	uint8_t wants_cm;
	uint8_t mtu; /* An enum ibv_mtu. */
	uint8_t link_layer;
	uint8_t needs_grh;
	uint8_t traffic_class, service_level, address_pair; /* Both ends use the sender's. */
	struct weft_ib_gid gids[WEFT_IB_GIDS];
};

static_assert(sizeof(struct weft_ib_ep_addr) <= WEFT_EP_ADDR_BYTES, "it must fit a weft_ep_addr");

/* A control message in a ring. Its checksum covers its words and its sequence number. */
struct weft_ib_ctrl_slot {
	uint64_t words[WEFT_CTRL_MSG_BYTES / 8];
	uint64_t csum;
};

/*
 * Registered memory that each endpoint has, and that its peer writes into. A writer fills an entry
 * of its own control area, and then RDMA-writes it to the same offset in the peer's.
 */
struct weft_ib_ctrl_area {
	struct weft_ib_ctrl_slot to_sender[WEFT_RECEIVER_CTRL_DEPTH];
	struct weft_ib_ctrl_slot to_receiver[WEFT_SENDER_CTRL_DEPTH];
	/*
	 * The lengths of fragments that went as two writes, by fragment number. The receiver can be
	 * behind the sender by WEFT_IB_DEPTH plus WEFT_IB_RECVS fragments.
	 */
	uint32_t lengths[2 * WEFT_IB_RECVS];
};

/* Whether a weft-connect thread has an endpoint. */
enum weft_ib_job_state {
	WEFT_IB_JOB_NONE,      /* The endpoint is its caller's. */
	WEFT_IB_JOB_RUNNING,   /* A thread is connecting it, and nobody else may touch it. */
	WEFT_IB_JOB_DONE,      /* The thread has finished, and connect() has yet to see that. */
	WEFT_IB_JOB_ABANDONED, /* close() was called. A thread that is running frees it. */
};

/* How far connect() has come. An endpoint only moves down this list. */
enum weft_ib_ep_state {
	WEFT_IB_EP_INIT,        /* The queue pair is in INIT, and the peer is not known. */
	WEFT_IB_EP_CONNECTING,  /* The queue pair is on its way to RTS. */
	WEFT_IB_EP_TESTING_MTU, /* A sender has posted a write of each packet size. */
	WEFT_IB_EP_CONNECTED,   /* The endpoint can carry fragments. */
};

struct weft_ib_ep {
	struct weft_ep base;
	struct weft_ib_rail *rail;
	struct ibv_qp *qp;
	struct ibv_cq *cq;
	bool sender; /* It is true for a flusher too. */
	uint32_t max_inline;
	uint32_t ar_threshold; /* For adaptive routing, a longer fragment goes as two writes. */
	int err;               /* The first failure, as a negative errno. */
	uint64_t ctrl_received, ctrl_sent; /* Counts of control messages. */
	/* Sender: work requests for control messages, keepalives and MTU tests. */
	uint32_t ctrl_wrs_pending, ctrl_wrs_done;
	uint32_t keepalive_wr_id; /* Receiver: the number of its last keepalive. */
	bool flushing; /* A failed completion has shown that the queue pair has stopped. */
	uint32_t sq_posted, sq_completed; /* Receiver: counts of its send queue's work requests. */
	uint32_t recvs_consumed;          /* Receiver: receives that it has yet to post again. */
	struct weft_ib_ctrl_area *ctrl_area; /* A flusher's has only its first slot. */
	struct weft_ib_ctrl_slot *ctrl_next; /* Where the next control message will arrive. */
	struct ibv_mr *ctrl_area_mr;
	/*
	 * The data path reuses these, and writes only the fields that change. The opcode never
	 * does, and at a receiver neither do the keys.
	 */
	struct ibv_send_wr wr;
	struct ibv_sge sge;

	enum weft_ib_ep_state state;
	/* Sender: when the test of the path began, how long it may take, and how long it took. */
	uint64_t tested_at, patience, rtt_ns;
	_Atomic enum weft_ib_job_state job_state;
	struct weft_pool_job job;
	struct weft_ib_gid own_gid, peer_gid; /* weft_ib_choose_gids() sets them. */
	bool uses_gid;                        /* It is counted in its rail's used_gids. */
	struct weft_ib_ep_addr own, peer;
	struct weft_ib_cm *cm; /* NULL unless it connects through rdma_cm. */

	/* Sender: the work requests that wait for one doorbell while it is corked. */
	unsigned chained;
	struct weft_ib_chained {
		struct ibv_send_wr wr;
		struct ibv_sge sge;
	} chain[];
};

extern const struct weft_transport weft_ib_transport;
extern const struct weft_lane_ops weft_ib_sender_ops, weft_ib_receiver_ops, weft_ib_flusher_ops;

static inline struct weft_ib_rail *weft_ib_rail_of(struct weft_rail *base)
{
	return WEFT_CONTAINER_OF(base, struct weft_ib_rail, base);
}

static inline struct weft_ib_ep *weft_ib_ep_of(struct weft_ep *base)
{
	return WEFT_CONTAINER_OF(base, struct weft_ib_ep, base);
}

static inline bool weft_ib_is_flusher(const struct weft_ib_ep *ep)
{
	return ep->base.ops == &weft_ib_flusher_ops;
}

static inline void weft_ib_set_state(struct weft_ib_ep *ep, enum weft_ib_ep_state next)
{
	WEFT_ASSERT(next >= ep->state);
	ep->state = next;
}

static inline uint32_t weft_ib_mtu_bytes(enum ibv_mtu mtu)
{
	return 128u << mtu; /* IBV_MTU_256 is 1. */
}

/* The smaller of the two ends' MTUs. The peer's address must be known. */
static inline uint32_t weft_ib_path_mtu_bytes(const struct weft_ib_ep *ep)
{
	return weft_ib_mtu_bytes(WEFT_MIN(ep->own.mtu, ep->peer.mtu));
}

/* optional.c */
extern struct weft_ib_optional weft_ib_optional;
/* Fill in weft_ib_optional. Call this before any function of verbs. */
void weft_ib_find_optional_calls(void);

/* fork.c: the adapter must stay open for good. */
void weft_ib_release_at_fork(struct weft_ib_adapter *adapter);

/* discover.c */
void weft_ib_discover(const struct weft_config *config, const struct weft_discovery *discovery);
/*
 * Return the reason to give for skipping an adapter whose ports cannot be counted: WEFT_LEFT_OUT if
 * NCCL_IB_HCA excludes the adapter, or else `why`.
 */
const char *weft_ib_skip_reason(const struct weft_config *config, const char *adapter,
				const char *why);

/* sysfs.c. A `device` is an adapter's folder in sysfs. */
/* Fill in the rail's speed, lanes and PCI path, and which GPU memory it can reach. */
void weft_ib_read_sysfs(struct weft_ib_rail *rail, const struct ibv_port_attr *port);
/* Report as skipped the kernel's adapters that libibverbs does not list. Returns how many. */
int weft_ib_skip_unlisted(struct ibv_device *const *listed, const struct weft_config *config,
			  const struct weft_discovery *discovery);
/* Return the adapter's PCI address as a number to sort by, or UINT64_MAX if it has none. */
uint64_t weft_ib_pci_address(const char *device);
bool weft_ib_is_efa(const char *device);
/* Get the name of the interface that owns a GID index. Returns false if sysfs does not say. */
bool weft_ib_read_interface(const struct weft_ib_rail *rail, int index, char name[IF_NAMESIZE]);

/* async_event.c */
bool weft_ib_handle_async_events(struct weft_async_events *events);

/* gid.c. Its functions are thread-safe. */
/* Read the port's GID table again. Returns whether it has a GID that may be used. */
bool weft_ib_scan_gids(struct weft_ib_rail *rail);
/* Get the GIDs to offer, with their current indices. Returns whether there are any. */
bool weft_ib_current_gids(struct weft_ib_rail *rail, struct weft_ib_gid gids[WEFT_IB_GIDS]);
/* Start or stop counting the endpoint as a user of its own_gid. */
void weft_ib_use_gid(struct weft_ib_ep *ep, bool use);
/* Whether an entry that an endpoint uses has left the table since the last call. */
bool weft_ib_lost_used_gid(struct weft_ib_rail *rail);
bool weft_ib_is_ipv4(const struct weft_ib_gid *gid);
enum weft_ib_gid_kind weft_ib_gid_kind_of(const struct weft_ib_gid *gid);
/* Return the FLID, by which other InfiniBand subnets reach the port, or 0 if the GID has none. */
uint16_t weft_ib_flid_of(const struct weft_ib_gid *gid);
/* Append the first GIDs of a list to `text`. */
void weft_ib_list_gids(const struct weft_ib_gid *gids, char *text, size_t size);
/* Append the first entries of the port's table to `text`, even those that settings exclude. */
void weft_ib_list_table(const struct weft_ib_rail *rail, int entries, char *text, size_t size);
struct weft_addr_text weft_ib_format_gid(const struct weft_ib_gid *gid);
/* Return the name of the setting that narrows the choice of GID, or NULL. */
const char *weft_ib_gid_setting(const struct weft_config *config);

/* gid_pair.c */
void weft_ib_rail_get_address(struct weft_rail *rail, struct weft_rail_addr *own);
enum weft_affinity weft_ib_affinity(const struct weft_rail_addr *own,
				    const struct weft_rail_addr *peer);
unsigned weft_ib_count_gid_pairs(const struct weft_rail_addr *own,
				 const struct weft_rail_addr *peer);
/* Set own_gid and peer_gid from the two ends' addresses, or fail the endpoint. */
int weft_ib_choose_gids(struct weft_ib_ep *ep);
/* Return the address vector from the endpoint's own_gid to its peer_gid. */
struct ibv_ah_attr weft_ib_ah_attr(const struct weft_ib_ep *ep);

/* mr.c */
int weft_ib_reg_mr_with_access(struct weft_ib_rail *rail, const struct weft_range *pages,
			       unsigned access, struct ibv_mr **out, char why[WEFT_WHY_BYTES]);
int weft_ib_reg_mr(struct weft_rail *rail, const struct weft_range *pages, struct weft_rail_mr *out,
		   char why[WEFT_WHY_BYTES]);
void weft_ib_dereg_mr(struct weft_rail_mr *mr);
/*
 * If RLIMIT_MEMLOCK may have caused a failure with errno `err`, raise it to its hard limit. Returns
 * whether the limit rose, and leaves `err` in errno.
 */
bool weft_ib_raise_memlock(int err);
/* If RLIMIT_MEMLOCK may be why `need` more bytes could not be locked, append how to lift it. */
void weft_ib_explain_memlock(int err, size_t need, char *text, size_t size);

/* ep.c */
void weft_ib_fence(struct weft_ep *base);
void weft_ib_close(struct weft_ep *base);
/* Free the endpoint on this thread, which may take seconds. */
void weft_ib_destroy(struct weft_ib_ep *ep);

/* connect.c */
bool weft_ib_ep_get_address(struct weft_ep *base, struct weft_ep_addr *own);
int weft_ib_connect(struct weft_ep *base, const struct weft_ep_addr *peer);
/* Move the queue pair to RTR and then RTS, adding Weft's MTU and timers to the attributes. */
int weft_ib_modify_to_rts(struct weft_ib_ep *ep, struct ibv_qp_attr *rtr, int rtr_mask,
			  struct ibv_qp_attr *rts, int rts_mask);

/* rdma_cm.c is linked only into the module net-ib-cm. In net-ib its functions are NULL. */
/* Take the next step of connecting. Returns -EAGAIN until the queue pair is in RTS. */
__attribute__((weak)) int weft_ib_cm_connect(struct weft_ib_ep *ep);
__attribute__((weak)) void weft_ib_cm_close(struct weft_ib_cm *cm);

/* path_mtu.c */
/* Test a sender in RTS with packets of every size. Returns -EAGAIN until the result is known. */
int weft_ib_test_path_mtu(struct weft_ib_ep *ep);

/* keepalive.c */
struct weft_ep_progress weft_ib_get_progress(struct weft_ep *base);
void weft_ib_keepalive(struct weft_ep *base);

/* datapath.c */
/* Post up to `count` receives, in whole chains. The remainder is left in recvs_consumed. */
int weft_ib_post_recvs(struct weft_ib_ep *ep, unsigned count);
/*
 * Post a signalled write of `len` bytes of the control area, from `offset` on, to the peer's
 * control area.
 */
int weft_ib_write_ctrl_area(struct weft_ib_ep *ep, size_t offset, uint32_t len);
/* Poll and handle one batch of completions. Returns how many there were, or a negative number. */
int weft_ib_progress(struct weft_ib_ep *ep);

#define WEFT_IB_EFA                                                                                \
	"it is neither InfiniBand nor RoCE but an EFA, which needs aws-ofi-nccl; unset "           \
	"NCCL_NET and NCCL_NET_PLUGIN so that NCCL loads that"

#define WEFT_IB_NO_ANSWER                                                                          \
	"The peer's adapter never answered: a link is down, the two GIDs cannot reach each "       \
	"other, or UDP port 4791 is blocked"

/*
 * errors.c. Each function records a failure in the endpoint's `err` and `why`, unless an earlier
 * failure is there, and returns `err`.
 */
WEFT_COLD WEFT_PRINTF(3, 4) int weft_ib_failed(struct weft_ib_ep *ep, int err, const char *fmt,
					       ...);
WEFT_COLD int weft_ib_call_failed(struct weft_ib_ep *ep, const char *what, int err);
WEFT_COLD int weft_ib_completion_failed(struct weft_ib_ep *ep, const struct ibv_wc *wc);

#endif
