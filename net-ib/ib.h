/* The verbs rail and lane, as the files of net-ib/ share them. */
#ifndef WEFT_NET_IB_IB_H
#define WEFT_NET_IB_IB_H

#include <assert.h>
#include <infiniband/verbs.h>

#include "base/log.h"
#include "net/lane.h"

#define WEFT_IB_DEPTH 256      /* pieces in flight */
#define WEFT_IB_RECVS 512      /* empty receives kept posted, one per write with immediate */
#define WEFT_IB_NOTE_DEPTH 512 /* the receiver's send queue */
#define WEFT_IB_CELLS WEFT_NOTES_UNHEARD

/* A port. The ports of one adapter share its context and protection domain. */
struct weft_ib_rail {
	struct weft_rail rail;
	struct ibv_context *context;
	struct ibv_pd *pd;
	uint8_t port;
	uint8_t link_layer;
};

/* A queue pair's address, as it crosses the wire. */
struct weft_ib_endpoint {
	union ibv_gid gid;
	uint64_t mailbox_addr;
	uint32_t mailbox_rkey;
	uint32_t qpn, psn;
	uint16_t lid;
	uint8_t mtu;
	uint8_t link_layer;
};

static_assert(sizeof(struct weft_ib_endpoint) <= WEFT_ENDPOINT_BYTES, "it must fit an offer");

/* One note in a mailbox: a ring in the sender's memory that the receiver writes. */
struct weft_ib_cell {
	uint64_t words[WEFT_NOTE_BYTES / 8];
	uint64_t seal;
};

struct weft_ib_lane {
	struct weft_lane lane;
	struct weft_ib_rail *rail;
	struct ibv_qp *qp;
	struct ibv_cq *cq;
	bool sender;
	uint32_t max_inline;
	int err;
	uint64_t cells; /* sender: notes heard; receiver: notes told */
	/* Receiver: work requests on the send queue, and receives to post again. */
	uint32_t notes_posted, notes_retired;
	uint32_t recvs_spent;
	struct weft_ib_cell *mailbox; /* on the receiver, the source of its writes */
	struct ibv_mr *mailbox_mr;
	struct ibv_send_wr write; /* kept, because it is large and most of it stays zero */
	int gid_index;
	struct weft_ib_endpoint own, peer;
};

static inline struct weft_ib_rail *weft_ib_rail_of(struct weft_rail *rail)
{
	return WEFT_OWNER(rail, struct weft_ib_rail, rail);
}

static inline struct weft_ib_lane *weft_ib_lane_of(struct weft_lane *lane)
{
	return WEFT_OWNER(lane, struct weft_ib_lane, lane);
}

extern const struct weft_transport weft_ib_transport;

/* survey.c */
void weft_ib_survey(const struct weft_config *config, const struct weft_survey *survey);

/* gid.c: choose the port's GID. Returns its index, or a negative errno with the reason in *why. */
int weft_ib_choose_gid(const struct weft_ib_rail *rail, union ibv_gid *gid, const char **why);
struct weft_addr_text weft_ib_format_gid(const union ibv_gid *gid);

/* memory.c */
int weft_ib_register(struct weft_ib_rail *rail, void *base, size_t len, unsigned access,
		     struct ibv_mr **out);
int weft_ib_pin(struct weft_rail *rail, void *base, size_t len, struct weft_pin *pin);
void weft_ib_unpin(struct weft_pin *pin);

/* qp.c */
int weft_ib_open(struct weft_rail *rail, const struct weft_lane_args *args,
		 struct weft_endpoint *own, struct weft_lane **out);
int weft_ib_connect(struct weft_lane *lane, const struct weft_endpoint *peer);
void weft_ib_fence(struct weft_lane *lane);
void weft_ib_close(struct weft_lane *lane);

/* lane.c */
int weft_ib_post_recvs(struct weft_ib_lane *ib, unsigned count);
/* Take one batch of completions. Returns how many there were. */
int weft_ib_reap(struct weft_ib_lane *ib);

/* errors.c: record the lane's first failure in words, and return its errno. */
WEFT_COLD int weft_ib_call_failed(struct weft_ib_lane *ib, const char *what, int err);
WEFT_COLD int weft_ib_completion_failed(struct weft_ib_lane *ib, const struct ibv_wc *wc);

#endif
