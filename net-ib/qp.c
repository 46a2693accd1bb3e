/* The life of a lane's reliable-connected queue pair. */
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>

#include "base/clock.h"
#include "base/text.h"
#include "net-ib/ib.h"

#define INLINE_BYTES sizeof(struct weft_ib_cell)
#define QUEUE_BYTES (200 * WEFT_KIB) /* about what an adapter locks for a lane's queues */
#define MIN_PIECE (128 * WEFT_KIB)
/* Only a whole piece shows that a lane is moving, so one takes about a millisecond at most. */
#define MBPS_PER_MIB 10000
#define DRAIN_NS (100 * WEFT_MSEC) /* only a dead adapter takes so long to flush */

static size_t mailbox_bytes(const struct weft_ib_lane *ib)
{
	return ib->lane.ops == &weft_ib_flusher ? sizeof(struct weft_ib_cell)
						: sizeof(*ib->mailbox);
}

static uint32_t send_queue_depth(const struct weft_ib_lane *ib)
{
	if (ib->lane.ops == &weft_ib_flusher)
		return 2 * WEFT_IB_FLUSH_DEPTH;
	return ib->sender ? 2 * WEFT_IB_DEPTH + WEFT_IB_ERRANDS : WEFT_IB_NOTE_DEPTH;
}

static int make_mailbox(struct weft_ib_lane *ib)
{
	struct weft_range pages = { .len = mailbox_bytes(ib), .dmabuf_fd = -1 };

	pages.data =
		mmap(NULL, pages.len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (pages.data == MAP_FAILED)
		return weft_ib_call_failed(ib, "allocate a mailbox", errno);
	ib->mailbox = pages.data;
	return weft_ib_register(ib->rail, &pages, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE,
				&ib->mailbox_mr, ib->lane.why);
}

/* No query tells how much an adapter takes inline, and some refuse too much with no errno. */
static bool create_qp(struct weft_ib_lane *ib, struct ibv_qp_init_attr init, uint32_t inline_bytes)
{
	init.cap.max_inline_data = inline_bytes;
	errno = 0;
	ib->qp = ibv_create_qp(ib->rail->adapter->pd, &init);
	ib->max_inline = init.cap.max_inline_data;
	return ib->qp != NULL;
}

/* Leaves errno set if it fails. */
static bool make_queues(struct weft_ib_lane *ib)
{
	struct ibv_qp_init_attr init = {
		.qp_type = IBV_QPT_RC,
		.cap = { .max_send_wr = send_queue_depth(ib),
			 .max_recv_wr = ib->sender ? 1 : WEFT_IB_RECVS,
			 .max_send_sge = 1,
			 .max_recv_sge = 1 },
	};

	errno = 0;
	/* Room for every work request: an error completes even the unsignalled ones. */
	if (!ib->cq)
		ib->cq = ibv_create_cq(ib->rail->adapter->context,
				       (int)(init.cap.max_send_wr + init.cap.max_recv_wr), NULL,
				       NULL, 0);
	if (!ib->cq)
		return false;
	init.send_cq = init.recv_cq = ib->cq;
	return create_qp(ib, init, INLINE_BYTES) || (errno != ENOMEM && create_qp(ib, init, 0));
}

static int make_qp(struct weft_ib_lane *ib, bool flusher)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = ib->rail->port };
	int err;

	if (!make_queues(ib) && !(weft_ib_raise_lock_limit(errno) && make_queues(ib))) {
		err = weft_ib_call_failed(ib, "create a queue pair", errno);
		weft_ib_blame_lock_limit(-err, QUEUE_BYTES, ib->lane.why, sizeof(ib->lane.why));
		return err;
	}
	attr.pkey_index = (uint16_t)ib->rail->rail.config->ib_pkey;
	attr.qp_access_flags = IBV_ACCESS_REMOTE_WRITE | (flusher ? IBV_ACCESS_REMOTE_READ : 0);
	err = ibv_modify_qp(ib->qp, &attr,
			    IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	if (err)
		return weft_ib_call_failed(ib,
					   attr.pkey_index ? "use the index in NCCL_IB_PKEY"
							   : "initialise a queue pair",
					   err);
	return ib->sender ? 0 : weft_ib_post_recvs(ib, WEFT_IB_RECVS);
}

/* A communicator's traffic class is the class byte on RoCE, and the service level on InfiniBand. */
static void apply_settings(struct weft_ib_lane *ib, const struct weft_ep_args *args)
{
	const struct weft_config *config = ib->rail->rail.config;
	bool roce = ib->rail->link_layer == IBV_LINK_LAYER_ETHERNET;
	bool adaptive =
		config->ib_adaptive_routing == WEFT_AUTO ? !roce : config->ib_adaptive_routing;
	int asked = WEFT_MAX(args->traffic_class, 0);

	ib->own.traffic_class = (uint8_t)(config->ib_tc >= 0 ? config->ib_tc : roce ? asked : 0);
	ib->own.service_level = (uint8_t)(config->ib_sl >= 0 ? config->ib_sl
					  : roce             ? 0
							     : asked % 16);
	ib->max_joined = adaptive ? (uint32_t)config->ib_ar_threshold : UINT32_MAX;
	ib->own.address_pair = args->address_pair;
	ib->own.wants_cm = weft_ib_cm_connect && roce && !args->flusher;
	if (!config->ib_ece || args->flusher || !weft_ib_optional.query_ece ||
	    weft_ib_optional.query_ece(ib->qp, &ib->own.ece))
		ib->own.ece = (struct ibv_ece){ 0 };
}

static int fill_endpoint(struct weft_ib_lane *ib, uint32_t mtu)
{
	struct weft_ib_endpoint *own = &ib->own;
	struct ibv_port_attr port;
	int err = ibv_query_port(ib->rail->adapter->context, ib->rail->port, &port);

	if (err)
		return weft_ib_call_failed(ib, "query the port", err);
	if (!weft_ib_current_gids(ib->rail, own->gids))
		return weft_ib_failed(ib, EADDRNOTAVAIL,
				      "%s has lost its addresses; check `ip address`",
				      ib->rail->rail.name);
	/* A random start keeps an earlier queue pair's late packets out of this one. */
	if (getrandom(&own->psn, 3, 0) < 0)
		return weft_ib_call_failed(ib, "draw a sequence number", errno);
	own->qpn = ib->qp->qp_num;
	own->lid = port.lid;
	own->needs_grh = (port.flags & IBV_QPF_GRH_REQUIRED) != 0;
	own->mtu = (uint8_t)port.active_mtu;
	while (mtu && own->mtu > IBV_MTU_256 && 128u << own->mtu > mtu)
		own->mtu--;
	own->link_layer = ib->rail->link_layer;
	own->mailbox_addr = (uintptr_t)ib->mailbox;
	own->mailbox_rkey = ib->mailbox_mr->rkey;
	ib->lane.max_frag =
		WEFT_MIN(port.max_msg_sz / 128 * 128,
			 WEFT_MAX((uint32_t)ib->rail->rail.mbps / MBPS_PER_MIB, 1) << 20);
	return 0;
}

static int prepare(struct weft_ib_lane *ib, const struct weft_ep_args *args)
{
	struct weft_ep_addr self = { 0 };

	if (make_qp(ib, args->flusher) || fill_endpoint(ib, args->mtu))
		return ib->err;
	apply_settings(ib, args);
	ib->write.sg_list = &ib->sge;
	if (!args->flusher)
		return 0;
	weft_ib_describe(&ib->lane, &self);
	return weft_ib_connect(&ib->lane, &self);
}

int weft_ib_open(struct weft_rail *rail, const struct weft_ep_args *args, struct weft_ep **out,
		 char why[WEFT_WHY_BYTES])
{
	struct weft_ib_lane *ib = calloc(1, sizeof(*ib));
	int err;

	if (!ib) {
		weft_text_copy(why, WEFT_WHY_BYTES, "out of memory");
		return -ENOMEM;
	}
	ib->lane.ops = args->flusher  ? &weft_ib_flusher
		       : args->sender ? &weft_ib_sender
				      : &weft_ib_receiver;
	ib->lane.rail = rail;
	ib->lane.upcalls = args->upcalls;
	ib->lane.user = args->user;
	ib->lane.depth = args->flusher ? WEFT_IB_FLUSH_DEPTH : WEFT_IB_DEPTH;
	ib->lane.min_frag = MIN_PIECE;
	ib->rail = weft_ib_rail_of(rail);
	ib->sender = args->sender || args->flusher;
	ib->lane.launched = ib->lane.delivered = args->first_count;
	err = make_mailbox(ib);
	if (!err)
		err = prepare(ib, args);
	if (!err) {
		*out = &ib->lane;
		return 0;
	}
	weft_text_copy(why, WEFT_WHY_BYTES, ib->lane.why);
	weft_ib_close(&ib->lane);
	return err;
}

/*
 * An adapter acknowledges a piece before it has written its completion, and moving to the error
 * state does not wait for those. A receiver that counted too early would ask for a piece whose send
 * is done, so it waits for its first flushed receive, which comes behind them all.
 */
static void drain(struct weft_ib_lane *ib, bool flushing)
{
	bool counts = flushing && !ib->sender && ib->state == WEFT_IB_CONNECTED;
	uint64_t deadline = weft_now() + DRAIN_NS;
	int count;

	while ((count = weft_ib_reap(ib)) >= 0) {
		if (count)
			continue;
		if (!counts || ib->recvs_spent >= WEFT_IB_RECVS || weft_now() >= deadline)
			return;
		sched_yield();
	}
}

/*
 * The error state stops new work, and what completed before it is counted. Only destroying the
 * queue pair promises that the adapter is done with memory, and that discards its completions.
 */
void weft_ib_fence(struct weft_ep *lane)
{
	struct weft_ib_lane *ib = weft_ib_lane_of(lane);
	struct ibv_qp_attr stop = { .qp_state = IBV_QPS_ERR };

	weft_ib_use_gid(ib, false);
	if (atomic_load(&ib->helper) != WEFT_IB_NO_HELPER) /* no piece can have come near it */
		return;
	drain(ib, !ibv_modify_qp(ib->qp, &stop, IBV_QP_STATE));
	ibv_destroy_qp(ib->qp);
	ib->qp = NULL;
}

void weft_ib_close(struct weft_ep *lane)
{
	struct weft_ib_lane *ib = weft_ib_lane_of(lane);

	if (atomic_exchange(&ib->helper, WEFT_IB_ABANDONED) == WEFT_IB_HELPER_RUNS)
		return;
	weft_ib_use_gid(ib, false);
	if (ib->qp)
		ibv_destroy_qp(ib->qp);
	if (ib->cq)
		ibv_destroy_cq(ib->cq);
	if (ib->mailbox_mr)
		ibv_dereg_mr(ib->mailbox_mr);
	if (ib->mailbox)
		munmap(ib->mailbox, mailbox_bytes(ib));
	if (ib->cm)
		weft_ib_cm_close(ib->cm);
	free(ib);
}
