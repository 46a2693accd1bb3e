/* The life of a lane's reliable-connected queue pair. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>

#include "net-ib/ib.h"

#define MAILBOX_BYTES (WEFT_IB_CELLS * sizeof(struct weft_ib_cell))
#define INLINE_BYTES sizeof(struct weft_ib_cell)
#define MIN_PIECE (128 * WEFT_KIB)
#define MAX_PIECE (1u << 30)
#define PSN_MASK 0xffffffu

static int make_mailbox(struct weft_ib_lane *ib)
{
	unsigned access = ib->sender ? IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE : 0;
	void *pages = mmap(NULL, MAILBOX_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			   -1, 0);

	if (pages == MAP_FAILED)
		return weft_fail(errno, "%s: cannot allocate a mailbox", ib->rail->rail.name);
	/* Touched first, or a read-only registration could pin the shared zero page. */
	ib->mailbox = memset(pages, 0, MAILBOX_BYTES);
	return weft_ib_register(ib->rail, pages, MAILBOX_BYTES, access, &ib->mailbox_mr);
}

static int make_qp(struct weft_ib_lane *ib)
{
	struct ibv_qp_init_attr init = {
		.qp_type = IBV_QPT_RC,
		.cap = { .max_send_wr = ib->sender ? WEFT_IB_DEPTH : WEFT_IB_NOTE_DEPTH,
			 .max_recv_wr = ib->sender ? 1 : WEFT_IB_RECVS,
			 .max_send_sge = 1,
			 .max_recv_sge = 1,
			 .max_inline_data = INLINE_BYTES },
	};
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT,
				    .port_num = ib->rail->port,
				    .qp_access_flags = IBV_ACCESS_REMOTE_WRITE };
	int err;

	/* Room for every work request: an error completes even the unsignalled ones. */
	ib->cq = ibv_create_cq(ib->rail->context,
			       (int)(init.cap.max_send_wr + init.cap.max_recv_wr), NULL, NULL, 0);
	if (!ib->cq)
		return weft_ib_call_failed(ib, "create a completion queue", errno);
	init.send_cq = init.recv_cq = ib->cq;
	ib->qp = ibv_create_qp(ib->rail->pd, &init);
	if (!ib->qp) { /* no query tells how much an adapter takes inline */
		init.cap.max_inline_data = 0;
		ib->qp = ibv_create_qp(ib->rail->pd, &init);
	}
	if (!ib->qp)
		return weft_ib_call_failed(ib, "create a queue pair", errno);
	ib->max_inline = init.cap.max_inline_data;
	err = ibv_modify_qp(ib->qp, &attr,
			    IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	if (err)
		return weft_ib_call_failed(ib, "initialise a queue pair", err);
	return ib->sender ? 0 : weft_ib_post_recvs(ib, WEFT_IB_RECVS);
}

static int describe(struct weft_ib_lane *ib)
{
	struct weft_ib_endpoint *own = &ib->own;
	struct ibv_port_attr port;
	const char *why;
	int err = ibv_query_port(ib->rail->context, ib->rail->port, &port);

	if (err)
		return weft_ib_call_failed(ib, "query the port", err);
	ib->gid_index = weft_ib_choose_gid(ib->rail, &own->gid, &why);
	if (ib->gid_index < 0) {
		snprintf(ib->lane.why, sizeof(ib->lane.why), "%s: %s", ib->rail->rail.name, why);
		return ib->gid_index;
	}
	/* A random start keeps an earlier queue pair's late packets out of this one. */
	if (getrandom(&own->psn, sizeof(own->psn), 0) < 0)
		return weft_ib_call_failed(ib, "draw a sequence number", errno);
	own->psn &= PSN_MASK;
	own->qpn = ib->qp->qp_num;
	own->lid = port.lid;
	own->mtu = (uint8_t)port.active_mtu;
	own->link_layer = ib->rail->link_layer;
	own->mailbox_addr = (uintptr_t)ib->mailbox;
	own->mailbox_rkey = ib->mailbox_mr->rkey;
	ib->lane.max_piece = WEFT_MIN(port.max_msg_sz / 128 * 128, MAX_PIECE);
	return 0;
}

int weft_ib_open(struct weft_rail *rail, const struct weft_lane_args *args,
		 struct weft_endpoint *own, struct weft_lane **out)
{
	struct weft_ib_lane *ib = calloc(1, sizeof(*ib));
	int err;

	if (!ib)
		return weft_fail(ENOMEM, "%s: cannot allocate a lane", rail->name);
	ib->lane.transport = rail->transport;
	ib->lane.upcalls = args->upcalls;
	ib->lane.user = args->user;
	ib->lane.depth = WEFT_IB_DEPTH;
	ib->lane.min_piece = MIN_PIECE;
	ib->rail = weft_ib_rail_of(rail);
	ib->sender = args->sender;
	err = make_mailbox(ib);
	if (err)
		goto close_lane;
	err = make_qp(ib);
	if (!err)
		err = describe(ib);
	if (err) {
		weft_warn("%s%s", ib->lane.why,
			  err == -ENOMEM ? " (check that 'ulimit -l' allows it)" : "");
		goto close_lane;
	}
	memcpy(own, &ib->own, sizeof(ib->own));
	*out = &ib->lane;
	return 0;
close_lane:
	weft_ib_close(&ib->lane);
	return err;
}

static struct ibv_ah_attr route_to_peer(const struct weft_ib_lane *ib)
{
	struct ibv_ah_attr route = { .dlid = ib->peer.lid, .port_num = ib->rail->port };

	/* Within an InfiniBand subnet the LID is enough. */
	route.is_global = ib->own.link_layer == IBV_LINK_LAYER_ETHERNET ||
			  ib->own.gid.global.subnet_prefix != ib->peer.gid.global.subnet_prefix;
	route.grh.dgid = ib->peer.gid;
	route.grh.sgid_index = (uint8_t)ib->gid_index;
	route.grh.hop_limit = 255;
	return route;
}

int weft_ib_connect(struct weft_lane *lane, const struct weft_endpoint *peer)
{
	struct weft_ib_lane *ib = weft_ib_lane_of(lane);
	const struct weft_config *config = ib->rail->rail.config;
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTR };
	char what[192];
	int err;

	memcpy(&ib->peer, peer, sizeof(ib->peer));
	if (ib->peer.link_layer != ib->own.link_layer)
		return weft_ib_call_failed(ib, "join InfiniBand to RoCE (see NCCL_IB_HCA)",
					   ENETUNREACH);
	if (ib->peer.mtu < IBV_MTU_256 || ib->peer.mtu > IBV_MTU_4096 || ib->peer.psn > PSN_MASK ||
	    ib->peer.qpn > PSN_MASK)
		return weft_ib_call_failed(ib, "use the peer's endpoint", EPROTO);
	attr.path_mtu = WEFT_MIN(ib->own.mtu, ib->peer.mtu);
	attr.dest_qp_num = ib->peer.qpn;
	attr.rq_psn = ib->peer.psn;
	attr.min_rnr_timer = 12; /* 0.64 ms */
	attr.ah_attr = route_to_peer(ib);
	err = ibv_modify_qp(ib->qp, &attr,
			    IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				    IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				    IBV_QP_MIN_RNR_TIMER);
	if (err) {
		snprintf(what, sizeof(what), "find a route from GID %s to GID %s",
			 weft_ib_format_gid(&ib->own.gid).text,
			 weft_ib_format_gid(&ib->peer.gid).text);
		return weft_ib_call_failed(ib, what, err);
	}
	attr = (struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS, .sq_psn = ib->own.psn };
	attr.timeout = (uint8_t)config->ib_timeout;
	attr.retry_cnt = (uint8_t)config->ib_retry_cnt;
	attr.rnr_retry = 7; /* for ever: a receiver that is slow to repost is not dead */
	err = ibv_modify_qp(ib->qp, &attr,
			    IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				    IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC);
	return err ? weft_ib_call_failed(ib, "start a queue pair", err) : 0;
}

/*
 * The error state stops new work, and what completed before it is counted. Only destroying the
 * queue pair promises that the adapter is done with memory, and that discards its completions.
 */
void weft_ib_fence(struct weft_lane *lane)
{
	struct weft_ib_lane *ib = weft_ib_lane_of(lane);

	ibv_modify_qp(ib->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE);
	while (weft_ib_reap(ib) > 0)
		;
	ibv_destroy_qp(ib->qp);
	ib->qp = NULL;
}

void weft_ib_close(struct weft_lane *lane)
{
	struct weft_ib_lane *ib = weft_ib_lane_of(lane);

	if (ib->qp)
		ibv_destroy_qp(ib->qp);
	if (ib->cq)
		ibv_destroy_cq(ib->cq);
	if (ib->mailbox_mr)
		ibv_dereg_mr(ib->mailbox_mr);
	if (ib->mailbox)
		munmap(ib->mailbox, MAILBOX_BYTES);
	free(ib);
}
