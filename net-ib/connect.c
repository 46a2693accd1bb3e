/* Connecting a queue pair to its peer: which options, and the state changes. */
#include <string.h>

#include "net-ib/ib.h"

#define MAX_24_BITS 0xffffffu
#define ARP_TRIES 2

/* A receiver has to tell the agreed ECE options, or else the port on which rdma_cm listens. */
bool weft_ib_describe(struct weft_ep *lane, struct weft_ep_addr *own)
{
	struct weft_ib_lane *ib = weft_ib_lane_of(lane);

	if (atomic_load(&ib->helper) != WEFT_IB_NO_HELPER)
		return false;
	memcpy(own, &ib->own, sizeof(ib->own));
	return true;
}

static int take_endpoint(struct weft_ib_lane *ib, const struct weft_ep_addr *bytes)
{
	struct weft_ib_endpoint *peer = &ib->peer;

	memcpy(peer, bytes, sizeof(*peer));
	if (peer->link_layer != ib->own.link_layer)
		return weft_ib_failed(ib, ENETUNREACH,
				      "one end is InfiniBand and the other RoCE; choose ports of "
				      "one kind with NCCL_IB_HCA");
	if (peer->mtu < IBV_MTU_256 || peer->mtu > IBV_MTU_4096 || peer->psn > MAX_24_BITS ||
	    peer->qpn > MAX_24_BITS || peer->service_level > 15)
		return weft_ib_call_failed(ib, "use the peer's endpoint", EPROTO);
	if (!ib->sender) {
		ib->own.traffic_class = peer->traffic_class;
		ib->own.service_level = peer->service_level;
	}
	return weft_ib_choose_gids(ib);
}

static int explain_no_route(struct weft_ib_lane *ib, int err)
{
	struct weft_addr_text own = weft_ib_format_gid(&ib->own_gid);

	if (err == ENODEV)
		return weft_ib_failed(
			ib, err,
			"%s refuses GID %u %s, which belongs to another network "
			"namespace. Give this container an interface on the port, such "
			"as a macvlan, and unset NCCL_IB_GID_INDEX",
			ib->rail->rail.name, ib->own_gid.index, own.text);
	return weft_ib_failed(ib, err,
			      "%s finds no route from GID %s to GID %s (%s); see whether ping does",
			      ib->rail->rail.name, own.text, weft_ib_format_gid(&ib->peer_gid).text,
			      strerror(err));
}

int weft_ib_start(struct weft_ib_lane *ib, struct ibv_qp_attr *rtr, int rtr_mask,
		  struct ibv_qp_attr *rts, int rts_mask)
{
	const struct weft_config *config = ib->rail->rail.config;
	int err = ETIMEDOUT;

	rtr->path_mtu = WEFT_MIN(ib->own.mtu, ib->peer.mtu);
	rtr->min_rnr_timer = WEFT_IB_RNR_TIMER;
	/* A receiver sends only credits and acknowledgements, which may have a class of their own.
	 */
	if (!ib->sender && config->ib_fifo_tc >= 0 && ib->own.link_layer == IBV_LINK_LAYER_ETHERNET)
		rtr->ah_attr.grh.traffic_class = (uint8_t)config->ib_fifo_tc;
	/* On RoCE the kernel waits a second for ARP, which a job's start-up storm may drop. */
	for (int tries = 0; err == ETIMEDOUT && tries < ARP_TRIES; tries++)
		err = ibv_modify_qp(ib->qp, rtr, rtr_mask);
	if (err)
		return explain_no_route(ib, err);
	rts->timeout = (uint8_t)config->ib_timeout;
	rts->retry_cnt = (uint8_t)config->ib_retry_cnt;
	rts->rnr_retry = 7; /* for ever: a receiver that is slow to repost is not dead */
	err = ibv_modify_qp(ib->qp, rts, rts_mask);
	return err ? weft_ib_call_failed(ib, "start a queue pair", err) : 0;
}

/*
 * With ECE, the receiver sets the sender's options before RTR, and after RTS reads back what its
 * adapter accepted. The sender sets that before its own RTR. An end that cannot gives options of
 * 0, as mlx5 itself does where the firmware or the kernel has no ECE.
 */
static int connect_directly(struct weft_ib_lane *ib)
{
	uint8_t reads = ib->lane.ops == &weft_ib_flusher ? ib->rail->adapter->max_reads : 0;
	struct ibv_qp_attr rtr = { .qp_state = IBV_QPS_RTR,
				   .dest_qp_num = ib->peer.qpn,
				   .rq_psn = ib->peer.psn,
				   .ah_attr = weft_ib_route_to_peer(ib),
				   .max_dest_rd_atomic = reads };
	struct ibv_qp_attr rts = { .qp_state = IBV_QPS_RTS,
				   .sq_psn = ib->own.psn,
				   .max_rd_atomic = reads };
	bool ece = ib->own.ece.options && ib->peer.ece.options &&
		   ib->own.ece.vendor_id == ib->peer.ece.vendor_id;
	int err = ece ? weft_ib_optional.set_ece(ib->qp, &ib->peer.ece) : 0;

	if (err && ib->sender) /* the receiver is already using them */
		return weft_ib_call_failed(
			ib, "apply the agreed ECE options (try NCCL_IB_ECE_ENABLE=0)", err);
	ece &= !err;
	err = weft_ib_start(ib, &rtr,
			    IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				    IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				    IBV_QP_MIN_RNR_TIMER,
			    &rts,
			    IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				    IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC);
	if (err || !ece || weft_ib_optional.query_ece(ib->qp, &ib->own.ece))
		ib->own.ece = (struct ibv_ece){ 0 };
	else
		weft_info(WEFT_LOG_NET, "%s: ECE options %#x", ib->rail->rail.name,
			  ib->own.ece.options);
	return err;
}

static void help(struct weft_ib_job *job)
{
	struct weft_ib_lane *ib = WEFT_CONTAINER_OF(job, struct weft_ib_lane, job);

	connect_directly(ib);
	if (atomic_exchange(&ib->helper, WEFT_IB_HELPER_DONE) == WEFT_IB_ABANDONED)
		weft_ib_close(&ib->lane);
}

/*
 * Verbs has no way to start a RoCE queue pair without waiting for ARP, for seconds if the peer is
 * cut off. Each wait gets a thread of its own, so that it holds up no other connection's failover.
 */
static int connect_aside(struct weft_ib_lane *ib)
{
	int err;

	atomic_store(&ib->helper, WEFT_IB_HELPER_RUNS);
	ib->job.run = help;
	err = weft_ib_run_aside(&ib->job);
	if (!err)
		return -EAGAIN;
	atomic_store(&ib->helper, WEFT_IB_NO_HELPER);
	return weft_ib_call_failed(ib, "start a thread (see 'ulimit -u')", err);
}

static int resolve(struct weft_ib_lane *ib, const struct weft_ep_addr *peer)
{
	int helper = atomic_load(&ib->helper);

	if (helper == WEFT_IB_HELPER_RUNS)
		return -EAGAIN;
	if (helper == WEFT_IB_HELPER_DONE) {
		atomic_store(&ib->helper, WEFT_IB_NO_HELPER);
		return ib->err;
	}
	if (ib->state == WEFT_IB_OPEN && take_endpoint(ib, peer))
		return ib->err;
	ib->state = WEFT_IB_RESOLVING;
	if (ib->own.wants_cm && ib->peer.wants_cm)
		return weft_ib_cm_connect(ib);
	if (ib->own.link_layer == IBV_LINK_LAYER_ETHERNET && ib->lane.ops != &weft_ib_flusher)
		return connect_aside(ib);
	return connect_directly(ib);
}

int weft_ib_connect(struct weft_ep *lane, const struct weft_ep_addr *peer)
{
	struct weft_ib_lane *ib = weft_ib_lane_of(lane);
	int err = ib->state < WEFT_IB_PROVING ? resolve(ib, peer) : 0;

	if (!err && lane->ops == &weft_ib_sender)
		err = weft_ib_prove(ib);
	if (!err)
		ib->state = WEFT_IB_CONNECTED;
	return err;
}
