/* The verbs rail and lane, as the files of net-ib/ share them. */
#ifndef WEFT_NET_IB_IB_H
#define WEFT_NET_IB_IB_H

#include <assert.h>
#include <infiniband/verbs.h>
#include <net/if.h>
#include <pthread.h>

#include "base/log.h"
#include "net-ib/facts.h"
#include "net/transport.h"

/*
 * mlx5 rounds a send queue up to a power of two, and its entries take 320 bytes when they have room
 * for a note. These depths keep each end's within 128 KiB.
 */
#define WEFT_IB_DEPTH 128      /* pieces in flight, of one or two work requests each */
#define WEFT_IB_NOTE_DEPTH 368 /* the receiver's send queue */
#define WEFT_IB_FLUSH_DEPTH 32 /* a port's flushes in flight, of one or two work requests each */
#define WEFT_IB_RECVS 512      /* empty receives kept posted, one per write with immediate */
#define WEFT_IB_ERRANDS 32     /* a sender's writes that are not pieces, at one time */
#define WEFT_IB_RNR_TIMER 12   /* 0.64 ms */

#define WEFT_IB_GIDS 8 /* that a port offers */

/* The kinds of address, best first. */
enum weft_ib_gid_kind {
	WEFT_IB_IPV4,
	WEFT_IB_IPV6,
	WEFT_IB_IPV4_LINK_LOCAL, /* 169.254.0.0/16, which an interface gives itself */
	WEFT_IB_IPV6_LINK_LOCAL,
};

/* Lists of these are WEFT_IB_GIDS long, and best first. */
struct weft_ib_gid {
	uint8_t raw[16];
	uint8_t version; /* of RoCE; 2 on InfiniBand; 0 if there is no such GID */
	uint8_t prefix;  /* bits of its subnet */
	uint8_t index;   /* in its port's table just now */
	uint8_t local;   /* an interface of this network namespace has the address */
};

/* Calls that older releases of libibverbs lack. Each is NULL there. */
struct weft_ib_optional {
	__typeof__(ibv_reg_mr_iova2) *reg_mr_iova2;
	__typeof__(ibv_reg_dmabuf_mr) *reg_dmabuf_mr;
	__typeof__(ibv_query_ece) *query_ece;
	__typeof__(ibv_set_ece) *set_ece;
	__typeof__(ibv_is_fork_initialized) *is_fork_initialized;
};

struct weft_ib_adapter {
	struct weft_async_events alerts;
	struct ibv_context *context;
	struct ibv_pd *pd;
	uint8_t max_reads; /* that a queue pair may have outstanding */
	SLIST_HEAD(, weft_ib_rail) rails;
};

/* A port. */
struct weft_ib_rail {
	struct weft_rail rail;
	struct weft_ib_facts facts;
	struct weft_ib_adapter *adapter;
	SLIST_ENTRY(weft_ib_rail) link;
	uint8_t port;
	uint8_t link_layer;
	pthread_mutex_t lock; /* guards gids and used_gids */
	struct weft_ib_gid gids[WEFT_IB_GIDS];
	/* By index in the table: the entry that lanes were connected with, and how many there are.
	 */
	struct {
		struct weft_ib_gid gid;
		unsigned lanes;
	} used_gids[UINT8_MAX + 1];
};

static_assert(offsetof(struct weft_ib_rail, facts) == sizeof(struct weft_rail), "see facts.h");

struct weft_ib_locator {
	uint8_t link_layer;
	struct weft_ib_gid gids[WEFT_IB_GIDS];
};

static_assert(sizeof(struct weft_ib_locator) <= WEFT_RAIL_ADDR_BYTES, "it must fit a greeting");

/* A queue pair's address and wishes, as they cross the wire. */
struct weft_ib_endpoint {
	uint64_t mailbox_addr;
	uint32_t mailbox_rkey;
	uint32_t qpn, psn;
	struct ibv_ece ece; /* the sender's options, or those agreed. Either may be 0 */
	uint16_t lid;
	uint16_t cm_port; /* receiver: where rdma_cm listens, if it is to be used */
	uint8_t wants_cm;
	uint8_t mtu;
	uint8_t link_layer;
	uint8_t needs_grh;
	uint8_t traffic_class, service_level, address_pair; /* the sender's hold for both ends */
	struct weft_ib_gid gids[WEFT_IB_GIDS];
};

static_assert(sizeof(struct weft_ib_endpoint) <= WEFT_EP_ADDR_BYTES, "it must fit an offer");

struct weft_ib_cell {
	uint64_t words[WEFT_CTRL_MSG_BYTES / 8];
	uint64_t seal;
};

/* Each end has one. A writer fills its own copy of an entry, and writes that to the other end's. */
struct weft_ib_mailbox {
	struct weft_ib_cell to_sender[WEFT_RECEIVER_CTRL_DEPTH];
	struct weft_ib_cell to_receiver[WEFT_SENDER_CTRL_DEPTH];
	/* To the receiver, by piece number: it can be the depth and its receives behind. */
	uint32_t lengths[2 * WEFT_IB_RECVS];
};

struct weft_ib_job {
	void (*run)(struct weft_ib_job *job); /* it may free the job */
	STAILQ_ENTRY(weft_ib_job) link;
};

struct weft_ib_lane {
	struct weft_ep lane;
	struct weft_ib_rail *rail;
	struct ibv_qp *qp;
	struct ibv_cq *cq;
	bool sender; /* a flusher is one too */
	uint32_t max_inline;
	uint32_t max_joined; /* a longer piece goes apart from its completion notice */
	int err;
	uint64_t heard, told;           /* notes */
	uint32_t errands, errands_done; /* sender: notes and probes, open and completed */
	/* For silence(): how much had been acknowledged, and since when more has been awaited. */
	uint32_t answers, probe;
	uint64_t awaited_at;
	/* Receiver: work requests on the send queue, and receives to post again. */
	uint32_t notes_posted, notes_retired;
	uint32_t recvs_spent;
	struct weft_ib_mailbox *mailbox; /* a flusher has only its first cell */
	struct ibv_mr *mailbox_mr;
	/* Kept, because they are large and most of each never changes. */
	struct ibv_send_wr write;
	struct ibv_sge sge;

	enum {
		WEFT_IB_OPEN,
		WEFT_IB_RESOLVING,
		WEFT_IB_PROVING,
		WEFT_IB_CONNECTED
	} state;
	/* While a helper thread runs, the lane is its own; if abandoned, it closes the lane too. */
	_Atomic enum {
		WEFT_IB_NO_HELPER,
		WEFT_IB_HELPER_RUNS,
		WEFT_IB_HELPER_DONE,
		WEFT_IB_ABANDONED
	} helper;
	struct weft_ib_job job;
	struct weft_ib_gid own_gid, peer_gid; /* once they are chosen */
	bool uses_gid;                        /* it is counted in its rail's used_gids */
	struct weft_ib_endpoint own, peer;
	struct weft_ib_cm *cm;
};

static inline struct weft_ib_rail *weft_ib_rail_of(struct weft_rail *rail)
{
	return WEFT_CONTAINER_OF(rail, struct weft_ib_rail, rail);
}

static inline struct weft_ib_lane *weft_ib_lane_of(struct weft_ep *lane)
{
	return WEFT_CONTAINER_OF(lane, struct weft_ib_lane, lane);
}

extern const struct weft_transport weft_ib_transport;
extern const struct weft_lane_ops weft_ib_sender, weft_ib_receiver, weft_ib_flusher;

/* optional.c */
extern struct weft_ib_optional weft_ib_optional;
/* Fill that in, before any other call of verbs. */
void weft_ib_find_optional_calls(void);

/* survey.c */
void weft_ib_survey(const struct weft_config *config, const struct weft_discovery *survey);
/* For an adapter whose ports cannot be counted: the setting that leaves it out, or else why. */
const char *weft_ib_unless_left_out(const struct weft_config *config, const char *adapter,
				    const char *why);

/* sysfs.c */
/* Fill in the rail's speed, lanes and PCI path, and say what GPU memory it can reach. */
void weft_ib_read_sysfs(struct weft_ib_rail *ib, const struct ibv_port_attr *port);
/* Pass over the kernel's adapters that are not in libibverbs' list. Returns how many. */
int weft_ib_pass_over_unlisted(struct ibv_device *const *listed, const struct weft_config *config,
			       const struct weft_discovery *survey);
/* These two take an adapter's folder. The first gives a number to sort by, or UINT64_MAX. */
uint64_t weft_ib_pci_address(const char *device);
bool weft_ib_is_efa(const char *device);
/* The interface that has an entry of the port's table. False if that is not known. */
bool weft_ib_read_interface(const struct weft_ib_rail *ib, int index, char name[IF_NAMESIZE]);

/* alerts.c */
bool weft_ib_hear_alerts(struct weft_async_events *alerts);

/* gid.c. All are thread-safe. */
/* Read the port's table again. Returns whether it has a GID that may be used. */
bool weft_ib_scan_gids(struct weft_ib_rail *rail);
/* The GIDs to offer, with the indices that they have now. */
bool weft_ib_current_gids(struct weft_ib_rail *rail, struct weft_ib_gid gids[WEFT_IB_GIDS]);
/* Count the lane as a user of its own_gid, or no longer. */
void weft_ib_use_gid(struct weft_ib_lane *ib, bool use);
/* Whether an entry that a lane uses has left the table since this was last asked. */
bool weft_ib_lost_used_gid(struct weft_ib_rail *rail);
bool weft_ib_is_ipv4(const struct weft_ib_gid *gid);
enum weft_ib_gid_kind weft_ib_kind_of(const struct weft_ib_gid *gid);
/* On InfiniBand, the LID by which other subnets reach the port, or 0 if it has none. */
uint16_t weft_ib_flid_of(const struct weft_ib_gid *gid);
void weft_ib_list_gids(const struct weft_ib_gid *gids, char *text, size_t size);
/* Append the start of the port's table, whatever the settings. */
void weft_ib_list_table(const struct weft_ib_rail *rail, int entries, char *text, size_t size);
struct weft_addr_text weft_ib_format_gid(const struct weft_ib_gid *gid);
/* The setting that narrows the choice, or NULL. */
const char *weft_ib_gid_setting(const struct weft_config *config);

/* pairs.c */
void weft_ib_locate(struct weft_rail *rail, struct weft_rail_addr *own);
enum weft_affinity weft_ib_affinity(const struct weft_rail_addr *own,
				    const struct weft_rail_addr *peer);
unsigned weft_ib_count_pairs(const struct weft_rail_addr *own, const struct weft_rail_addr *peer);
/* Set the lane's own_gid and peer_gid from the two endpoints, or fail it. */
int weft_ib_choose_gids(struct weft_ib_lane *ib);
/* The address vector from the lane's own_gid to its peer_gid. */
struct ibv_ah_attr weft_ib_route_to_peer(const struct weft_ib_lane *ib);

/* memory.c */
int weft_ib_register(struct weft_ib_rail *rail, const struct weft_range *pages, unsigned access,
		     struct ibv_mr **out, char why[WEFT_WHY_BYTES]);
int weft_ib_pin(struct weft_rail *rail, const struct weft_range *pages, struct weft_rail_mr *pin,
		char why[WEFT_WHY_BYTES]);
void weft_ib_unpin(struct weft_rail_mr *pin);
/* After a failure with errno err: if the lock limit may be why, raise it. Returns whether it rose.
 */
bool weft_ib_raise_lock_limit(int err);
/* If the lock limit may be why need more bytes could not be locked, append that and its cures. */
void weft_ib_blame_lock_limit(int err, size_t need, char *text, size_t size);

/* qp.c */
int weft_ib_open(struct weft_rail *rail, const struct weft_ep_args *args, struct weft_ep **out,
		 char why[WEFT_WHY_BYTES]);
void weft_ib_fence(struct weft_ep *lane);
void weft_ib_close(struct weft_ep *lane);

/* connect.c */
bool weft_ib_describe(struct weft_ep *lane, struct weft_ep_addr *own);
int weft_ib_connect(struct weft_ep *lane, const struct weft_ep_addr *peer);
/* Bring the queue pair to RTR and then RTS, adding our own timers to the attributes. */
int weft_ib_start(struct weft_ib_lane *ib, struct ibv_qp_attr *rtr, int rtr_mask,
		  struct ibv_qp_attr *rts, int rts_mask);

/* helpers.c: run the job on another thread, at once. Returns 0 or a positive errno. */
int weft_ib_run_aside(struct weft_ib_job *job);

/* cm.c is only in the module net-ib-cm; in net-ib these are NULL. The first may say -EAGAIN. */
__attribute__((weak)) int weft_ib_cm_connect(struct weft_ib_lane *ib);
__attribute__((weak)) void weft_ib_cm_close(struct weft_ib_cm *cm);

/* probe.c */
/* Have a connected sender try packets of every size. Says -EAGAIN until it knows. */
int weft_ib_prove(struct weft_ib_lane *ib);
uint64_t weft_ib_silence(struct weft_ep *lane, uint64_t now);

/* lane.c */
int weft_ib_post_recvs(struct weft_ib_lane *ib, unsigned count);
/* Write len bytes of the mailbox, from offset on, to the peer's. It has a completion. */
int weft_ib_write_mailbox(struct weft_ib_lane *ib, size_t offset, uint32_t len);
/* Take one batch of completions. Returns how many there were. */
int weft_ib_reap(struct weft_ib_lane *ib);

#define WEFT_IB_EFA                                                                                \
	"it is neither InfiniBand nor RoCE but an EFA, which needs aws-ofi-nccl; unset "           \
	"NCCL_NET_PLUGIN so that NCCL loads that"

#define WEFT_IB_NO_ANSWER                                                                          \
	"The peer's adapter never answered: a link is down, the two GIDs cannot reach each "       \
	"other, "                                                                                  \
	"or UDP port 4791 is blocked"

/* errors.c: record the lane's first failure in words, and return its errno. */
WEFT_COLD WEFT_PRINTF(3, 4) int weft_ib_failed(struct weft_ib_lane *ib, int err, const char *fmt,
					       ...);
WEFT_COLD int weft_ib_call_failed(struct weft_ib_lane *ib, const char *what, int err);
WEFT_COLD int weft_ib_completion_failed(struct weft_ib_lane *ib, const struct ibv_wc *wc);

#endif
