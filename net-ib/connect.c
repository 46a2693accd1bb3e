/* Connecting a queue pair to its peer: the options, and the transitions to RTR and RTS. */
#include <limits.h>
#include <string.h>

#include "net-ib/ib.h"

#define MAX_24_BITS 0xffffffu
#define ARP_TRIES 2
#define DEFAULT_TIMEOUT 20 /* As NCCL has it: 4.3 s. */

/* A connect that waits for ARP must never hold another up, so each may have a thread. */
static struct weft_pool connect_threads = WEFT_POOL(connect_threads, "weft-connect", UINT_MAX);

/*
 * A receiver's address is complete only once connect() has found the agreed ECE options, or the
 * port on which rdma_cm listens.
 */
bool weft_ib_ep_get_address(struct weft_ep *base, struct weft_ep_addr *own)
{
	struct weft_ib_ep *ep = weft_ib_ep_of(base);

	if (atomic_load(&ep->job_state) != WEFT_IB_JOB_NONE)
		return false;
	memcpy(own, &ep->own, sizeof(ep->own));
	return true;
}

static int set_peer_address(struct weft_ib_ep *ep, const struct weft_ep_addr *bytes)
{
	struct weft_ib_ep_addr *peer = &ep->peer;

	memcpy(peer, bytes, sizeof(*peer));
	if (peer->link_layer != ep->own.link_layer)
		return weft_ib_failed(ep, ENETUNREACH,
				      "one end is InfiniBand and the other RoCE; choose ports of "
				      "one kind with NCCL_IB_HCA");
	if (peer->mtu < IBV_MTU_256 || peer->mtu > IBV_MTU_4096 || peer->psn > MAX_24_BITS ||
	    peer->qpn > MAX_24_BITS || peer->service_level >= WEFT_IB_SERVICE_LEVELS)
		return weft_ib_call_failed(ep, "use the peer's endpoint", EPROTO);
	if (!ep->sender) {
		ep->own.traffic_class = peer->traffic_class;
		ep->own.service_level = peer->service_level;
		ep->wr.wr.rdma.rkey = peer->ctrl_area_rkey;
	}
	return weft_ib_choose_gids(ep);
}

static int explain_no_route(struct weft_ib_ep *ep, int err)
{
	struct weft_addr_text own = weft_ib_format_gid(&ep->own_gid);

	if (err == ENODEV)
		return weft_ib_failed(
			ep, err,
			"%s refuses GID %u %s, which belongs to another network "
			"namespace. Give this container an interface on the port, such "
			"as a macvlan, and unset NCCL_IB_GID_INDEX",
			ep->rail->base.name, ep->own_gid.index, own.text);
	return weft_ib_failed(ep, err,
			      "%s finds no route from GID %s to GID %s (%s); see whether ping does",
			      ep->rail->base.name, own.text, weft_ib_format_gid(&ep->peer_gid).text,
			      strerror(err));
}

int weft_ib_modify_to_rts(struct weft_ib_ep *ep, struct ibv_qp_attr *rtr, int rtr_mask,
			  struct ibv_qp_attr *rts, int rts_mask)
{
	const struct weft_config *config = ep->rail->base.config;
	int err = ETIMEDOUT;

	rtr->path_mtu = WEFT_MIN(ep->own.mtu, ep->peer.mtu);
	rtr->min_rnr_timer = WEFT_IB_RNR_TIMER;
	/* A receiver sends only credits and ACKs, which may have a traffic class of their own. */
	if (!ep->sender && config->ib_fifo_tc >= 0 && ep->own.link_layer == IBV_LINK_LAYER_ETHERNET)
		rtr->ah_attr.grh.traffic_class = (uint8_t)config->ib_fifo_tc;
	/* On RoCE the kernel waits a second for ARP, whose packets a starting job may lose. */
	for (int tries = 0; err == ETIMEDOUT && tries < ARP_TRIES; tries++)
		err = ibv_modify_qp(ep->qp, rtr, rtr_mask);
	if (err)
		return explain_no_route(ep, err);
	rts->timeout =
		(uint8_t)(config->ib_timeout == WEFT_AUTO ? DEFAULT_TIMEOUT : config->ib_timeout);
	rts->retry_cnt = (uint8_t)config->ib_retry_cnt;
	rts->rnr_retry = WEFT_IB_RNR_RETRY_FOREVER; /* A receiver that reposts late is not dead. */
	err = ibv_modify_qp(ep->qp, rts, rts_mask);
	return err ? weft_ib_call_failed(ep, "start a queue pair", err) : 0;
}

/*
 * With ECE (enhanced connection establishment), the receiver sets the sender's options before RTR,
 * and after RTS reads back those that its adapter accepted. The sender sets the accepted options
 * before its own RTR. An end that cannot use ECE gives options of 0, as mlx5 itself does where the
 * firmware or the kernel lacks it.
 */
static int connect_directly(struct weft_ib_ep *ep)
{
	uint8_t reads = weft_ib_is_flusher(ep) ? ep->rail->adapter->max_reads : 0;
	struct ibv_qp_attr rtr = { .qp_state = IBV_QPS_RTR,
				   .dest_qp_num = ep->peer.qpn,
				   .rq_psn = ep->peer.psn,
				   .ah_attr = weft_ib_ah_attr(ep),
				   .max_dest_rd_atomic = reads };
	struct ibv_qp_attr rts = { .qp_state = IBV_QPS_RTS,
				   .sq_psn = ep->own.psn,
				   .max_rd_atomic = reads };
	bool ece = ep->own.ece.options && ep->peer.ece.options &&
		   ep->own.ece.vendor_id == ep->peer.ece.vendor_id;
	int err = ece ? weft_ib_optional.set_ece(ep->qp, &ep->peer.ece) : 0;

	if (err && ep->sender) /* The receiver is already using the options. */
		return weft_ib_call_failed(
			ep, "apply the agreed ECE options (try NCCL_IB_ECE_ENABLE=0)", err);
	if (err)
		ece = false;
	err = weft_ib_modify_to_rts(
		ep, &rtr,
		IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		&rts,
		IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC);
	if (err || !ece || weft_ib_optional.query_ece(ep->qp, &ep->own.ece))
		ep->own.ece = (struct ibv_ece){ 0 };
	else
		weft_info(WEFT_LOG_NET, "%s: ECE options %#x", ep->rail->base.name,
			  ep->own.ece.options);
	return err;
}

static void run_connect_job(struct weft_pool_job *job)
{
	struct weft_ib_ep *ep = WEFT_CONTAINER_OF(job, struct weft_ib_ep, job);

	connect_directly(ep);
	if (atomic_exchange(&ep->job_state, WEFT_IB_JOB_DONE) == WEFT_IB_JOB_ABANDONED)
		weft_ib_destroy(ep);
}

/*
 * Verbs cannot move a RoCE queue pair to RTR without waiting for ARP, which takes seconds if the
 * peer is cut off. Each such wait gets a thread of its own, so that it does not hold up the
 * failover of other connections.
 */
static int connect_in_background(struct weft_ib_ep *ep)
{
	int err;

	atomic_store(&ep->job_state, WEFT_IB_JOB_RUNNING);
	ep->job.run = run_connect_job;
	err = weft_pool_run(&connect_threads, &ep->job);
	if (!err)
		return -EAGAIN;
	atomic_store(&ep->job_state, WEFT_IB_JOB_NONE);
	return weft_ib_call_failed(ep, "start a thread (see 'ulimit -u')", err);
}

static int connect_qp(struct weft_ib_ep *ep, const struct weft_ep_addr *peer)
{
	enum weft_ib_job_state job_state = atomic_load(&ep->job_state);

	if (job_state == WEFT_IB_JOB_RUNNING)
		return -EAGAIN;
	if (job_state == WEFT_IB_JOB_DONE) {
		atomic_store(&ep->job_state, WEFT_IB_JOB_NONE);
		return ep->err;
	}
	if (ep->state == WEFT_IB_EP_INIT && set_peer_address(ep, peer))
		return ep->err;
	weft_ib_set_state(ep, WEFT_IB_EP_CONNECTING);
	if (ep->own.wants_cm && ep->peer.wants_cm)
		return weft_ib_cm_connect(ep);
	if (ep->own.link_layer == IBV_LINK_LAYER_ETHERNET && !weft_ib_is_flusher(ep))
		return connect_in_background(ep);
	return connect_directly(ep);
}

int weft_ib_connect(struct weft_ep *base, const struct weft_ep_addr *peer)
{
	struct weft_ib_ep *ep = weft_ib_ep_of(base);
	int err = ep->state < WEFT_IB_EP_TESTING_MTU ? connect_qp(ep, peer) : 0;

	if (!err && base->ops == &weft_ib_sender_ops)
		err = weft_ib_test_path_mtu(ep);
	if (!err)
		weft_ib_set_state(ep, WEFT_IB_EP_CONNECTED);
	return err;
}
