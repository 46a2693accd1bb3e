/* The creation, fencing and destruction of an endpoint and its reliable-connected queue pair. */
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>

#include "base/clock.h"
#include "base/module.h"
#include "base/text.h"
#include "net-ib/ib.h"

#define INLINE_BYTES sizeof(struct weft_ib_ctrl_slot)
#define QUEUE_BYTES (200 * WEFT_KIB) /* About what an adapter locks for an endpoint's queues. */
#define FRAG_ALIGN 128
#define MIN_FRAG (128 * WEFT_KIB)
/*
 * A lane shows progress only when a whole fragment completes, so a fragment should take about a
 * millisecond at most. It may have one MiB for each multiple of this rate.
 */
#define MBPS_PER_MIB 10000
#define PSN_BYTES 3
#define MAX_FLOW_LABEL 0xfffffu
#define DRAIN_NS (100 * WEFT_MSEC) /* Only a dead adapter takes so long to flush. */

static struct weft_pool close_threads = WEFT_POOL(close_threads, "weft-close", 4);

static size_t ctrl_area_bytes(const struct weft_ib_ep *ep)
{
	return weft_ib_is_flusher(ep) ? sizeof(struct weft_ib_ctrl_slot) : sizeof(*ep->ctrl_area);
}

static uint32_t send_queue_depth(const struct weft_ib_ep *ep)
{
	if (weft_ib_is_flusher(ep))
		return 2 * WEFT_IB_FLUSH_DEPTH;
	return ep->sender ? 2 * WEFT_IB_DEPTH + WEFT_IB_CTRL_WRS : WEFT_IB_RECEIVER_SQ_DEPTH;
}

static int create_ctrl_area(struct weft_ib_ep *ep)
{
	struct weft_range pages = { .len = ctrl_area_bytes(ep), .dmabuf_fd = -1 };

	pages.data =
		mmap(NULL, pages.len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (pages.data == MAP_FAILED)
		return weft_ib_call_failed(ep, "allocate a control area", errno);
	ep->ctrl_area = pages.data;
	ep->ctrl_next = ep->sender ? ep->ctrl_area->to_sender : ep->ctrl_area->to_receiver;
	return weft_ib_reg_mr_with_access(ep->rail, &pages,
					  IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE,
					  &ep->ctrl_area_mr, ep->base.why);
}

/* No query tells how much inline data an adapter takes, and some refuse too much with no errno. */
static bool create_qp(struct weft_ib_ep *ep, struct ibv_qp_init_attr init, uint32_t inline_bytes)
{
	init.cap.max_inline_data = inline_bytes;
	errno = 0;
	ep->qp = ibv_create_qp(ep->rail->adapter->pd, &init);
	ep->max_inline = init.cap.max_inline_data;
	return ep->qp != NULL;
}

/* Create the completion queue and the queue pair. A failure leaves errno set. */
static bool create_queues(struct weft_ib_ep *ep)
{
	struct ibv_qp_init_attr init = {
		.qp_type = IBV_QPT_RC,
		.cap = { .max_send_wr = send_queue_depth(ep),
			 .max_recv_wr = ep->sender ? 1 : WEFT_IB_RECVS,
			 .max_send_sge = 1,
			 .max_recv_sge = 1 },
	};

	errno = 0;
	/* The CQ holds every work request, since an error completes the unsignalled ones too. */
	if (!ep->cq)
		ep->cq = ibv_create_cq(ep->rail->adapter->context,
				       (int)(init.cap.max_send_wr + init.cap.max_recv_wr), NULL,
				       NULL, 0);
	if (!ep->cq)
		return false;
	init.send_cq = init.recv_cq = ep->cq;
	if (create_qp(ep, init, INLINE_BYTES))
		return true;
	return errno != ENOMEM && create_qp(ep, init, 0);
}

static int init_qp(struct weft_ib_ep *ep)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = ep->rail->port };
	bool created = create_queues(ep);
	int err;

	if (!created && weft_ib_raise_memlock(errno))
		created = create_queues(ep);
	if (!created) {
		err = weft_ib_call_failed(ep, "create a queue pair", errno);
		weft_ib_explain_memlock(-err, QUEUE_BYTES, ep->base.why, sizeof(ep->base.why));
		return err;
	}
	attr.pkey_index = (uint16_t)ep->rail->base.config->ib_pkey;
	attr.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
	if (weft_ib_is_flusher(ep))
		attr.qp_access_flags |= IBV_ACCESS_REMOTE_READ;
	err = ibv_modify_qp(ep->qp, &attr,
			    IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
	if (err)
		return weft_ib_call_failed(ep,
					   attr.pkey_index ? "use the index in NCCL_IB_PKEY"
							   : "initialise a queue pair",
					   err);
	return ep->sender ? 0 : weft_ib_post_recvs(ep, WEFT_IB_RECVS);
}

/*
 * A communicator's traffic class sets the GRH's traffic class on RoCE, and the service level on
 * InfiniBand. NCCL_IB_TC and NCCL_IB_SL override it.
 */
static void apply_settings(struct weft_ib_ep *ep, const struct weft_ep_args *args)
{
	const struct weft_config *config = ep->rail->base.config;
	bool roce = ep->rail->link_layer == IBV_LINK_LAYER_ETHERNET;
	bool adaptive =
		config->ib_adaptive_routing == WEFT_AUTO ? !roce : config->ib_adaptive_routing;
	int asked = WEFT_MAX(args->traffic_class, 0);

	if (roce)
		ep->own.traffic_class = (uint8_t)asked;
	else
		ep->own.service_level = (uint8_t)(asked % WEFT_IB_SERVICE_LEVELS);
	if (config->ib_tc >= 0)
		ep->own.traffic_class = (uint8_t)config->ib_tc;
	if (config->ib_sl >= 0)
		ep->own.service_level = (uint8_t)config->ib_sl;
	ep->ar_threshold = adaptive ? (uint32_t)config->ib_ar_threshold : UINT32_MAX;
	ep->own.address_pair = args->address_pair;
	ep->own.wants_cm = weft_ib_cm_connect && roce && !args->flusher;
	if (!config->ib_ece || args->flusher || !weft_ib_optional.query_ece ||
	    weft_ib_optional.query_ece(ep->qp, &ep->own.ece))
		ep->own.ece = (struct ibv_ece){ 0 };
}

static uint32_t max_frag_bytes(const struct weft_ib_rail *rail, const struct ibv_port_attr *port)
{
	uint32_t mib = WEFT_MAX((uint32_t)rail->base.mbps / MBPS_PER_MIB, 1);

	return WEFT_MIN(port->max_msg_sz / FRAG_ALIGN * FRAG_ALIGN, mib * (uint32_t)WEFT_MIB);
}

static int fill_own_address(struct weft_ib_ep *ep, uint32_t mtu)
{
	struct weft_ib_ep_addr *own = &ep->own;
	struct ibv_port_attr port;
	int err = ibv_query_port(ep->rail->adapter->context, ep->rail->port, &port);

	if (err)
		return weft_ib_call_failed(ep, "query the port", err);
	if (!weft_ib_current_gids(ep->rail, own->gids))
		return weft_ib_failed(ep, EADDRNOTAVAIL,
				      "%s has lost its addresses; check `ip address`",
				      ep->rail->base.name);
	/* A random first PSN keeps an earlier queue pair's late packets out of this one. */
	if (getrandom(&own->psn, PSN_BYTES, 0) < 0)
		return weft_ib_call_failed(ep, "draw a sequence number", errno);
	own->flow_label = own->psn % MAX_FLOW_LABEL + 1;
	own->qpn = ep->qp->qp_num;
	own->lid = port.lid;
	own->needs_grh = (port.flags & IBV_QPF_GRH_REQUIRED) != 0;
	own->mtu = (uint8_t)port.active_mtu;
	while (mtu && own->mtu > IBV_MTU_256 && weft_ib_mtu_bytes(own->mtu) > mtu)
		own->mtu--;
	own->link_layer = ep->rail->link_layer;
	own->ctrl_area_addr = (uintptr_t)ep->ctrl_area;
	own->ctrl_area_rkey = ep->ctrl_area_mr->rkey;
	ep->base.max_frag = max_frag_bytes(ep->rail, &port);
	return 0;
}

static int init_ep(struct weft_ib_ep *ep, const struct weft_ep_args *args)
{
	struct weft_ep_addr self = { 0 };

	if (init_qp(ep) || fill_own_address(ep, args->mtu))
		return ep->err;
	apply_settings(ep, args);
	ep->wr.sg_list = &ep->sge;
	ep->wr.num_sge = 1;
	ep->wr.opcode = ep->sender ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE;
	ep->sge.lkey = ep->ctrl_area_mr->lkey;
	if (!args->flusher)
		return 0;
	/* A flusher's queue pair is connected to itself. */
	weft_ib_ep_get_address(&ep->base, &self);
	return weft_ib_connect(&ep->base, &self);
}

static int create_ep(struct weft_rail *rail, const struct weft_ep_args *args, struct weft_ep **out,
		     char why[WEFT_WHY_BYTES])
{
	size_t chain_bytes = args->sender ? WEFT_IB_CHAIN * sizeof(struct weft_ib_chained) : 0;
	struct weft_ib_ep *ep = calloc(1, sizeof(*ep) + chain_bytes);
	int err;

	if (!ep) {
		weft_text_copy(why, WEFT_WHY_BYTES, "out of memory");
		return -ENOMEM;
	}
	if (args->flusher)
		ep->base.ops = &weft_ib_flusher_ops;
	else
		ep->base.ops = args->sender ? &weft_ib_sender_ops : &weft_ib_receiver_ops;
	ep->base.rail = rail;
	ep->base.upcalls = args->upcalls;
	ep->base.user = args->user;
	ep->base.depth = args->flusher ? WEFT_IB_FLUSH_DEPTH : WEFT_IB_DEPTH;
	ep->base.min_frag = MIN_FRAG;
	ep->rail = weft_ib_rail_of(rail);
	ep->patience = args->patience;
	ep->sender = args->sender || args->flusher;
	ep->base.launched = ep->base.delivered = args->first_count;
	err = create_ctrl_area(ep);
	if (!err)
		err = init_ep(ep, args);
	if (!err) {
		*out = &ep->base;
		return 0;
	}
	weft_text_copy(why, WEFT_WHY_BYTES, ep->base.why);
	weft_ib_destroy(ep);
	return err;
}

/*
 * The move to the error state does not wait for the adapter. A flushed completion shows that the
 * adapter has stopped, and is done with memory. A receiver needs that for another reason too: an
 * adapter acknowledges a fragment before it writes the completion, and a count that came too early
 * would ask again for a fragment whose send is done. The flush comes after all such completions.
 */
static bool has_stopped(const struct weft_ib_ep *ep)
{
	if (ep->sender)
		return ep->flushing ||
		       atomic_load(&ep->base.launched) == atomic_load(&ep->base.delivered);
	return ep->state != WEFT_IB_EP_CONNECTED || ep->recvs_consumed >= WEFT_IB_RECVS;
}

/* Handle every completion. Returns whether the adapter has stopped. */
static bool drain(struct weft_ib_ep *ep, uint64_t deadline)
{
	for (;;) {
		int count = weft_ib_progress(ep);

		if (count > 0)
			continue;
		if (count < 0 || has_stopped(ep) || weft_now() >= deadline)
			return !count && has_stopped(ep);
		sched_yield();
	}
}

/*
 * Destroying a queue pair may take seconds, since Soft-RoCE waits for any of its packets that wait
 * for ARP. So that is left to close(), unless nothing else shows that the adapter has stopped.
 */
void weft_ib_fence(struct weft_ep *base)
{
	struct weft_ib_ep *ep = weft_ib_ep_of(base);
	struct ibv_qp_attr stop = { .qp_state = IBV_QPS_ERR };
	int err;

	weft_ib_use_gid(ep, false);
	/* A queue pair that a weft-connect thread is still connecting has carried no fragment. */
	if (atomic_load(&ep->job_state) != WEFT_IB_JOB_NONE)
		return;
	/* Only a fragment that has been posted can be flushed. */
	if (ep->chained)
		base->ops->cork(base, false);
	err = ibv_modify_qp(ep->qp, &stop, IBV_QP_STATE);
	if (drain(ep, err ? 0 : weft_now() + DRAIN_NS) && !err)
		return;
	ibv_destroy_qp(ep->qp);
	ep->qp = NULL;
}

static void run_close_job(struct weft_pool_job *job)
{
	weft_ib_destroy(WEFT_CONTAINER_OF(job, struct weft_ib_ep, job));
}

void weft_ib_close(struct weft_ep *base)
{
	struct weft_ib_ep *ep = weft_ib_ep_of(base);

	/* If a weft-connect thread still has the endpoint, that thread destroys it. */
	if (atomic_exchange(&ep->job_state, WEFT_IB_JOB_ABANDONED) == WEFT_IB_JOB_RUNNING)
		return;
	ep->job.run = run_close_job;
	if (weft_pool_run(&close_threads, &ep->job))
		weft_ib_destroy(ep);
}

void weft_ib_destroy(struct weft_ib_ep *ep)
{
	weft_ib_use_gid(ep, false);
	if (ep->qp)
		ibv_destroy_qp(ep->qp);
	if (ep->cq)
		ibv_destroy_cq(ep->cq);
	if (ep->ctrl_area_mr)
		ibv_dereg_mr(ep->ctrl_area_mr);
	if (ep->ctrl_area)
		munmap(ep->ctrl_area, ctrl_area_bytes(ep));
	if (ep->cm)
		weft_ib_cm_close(ep->cm);
	free(ep);
}

static const struct weft_rail_ops rail_ops = {
	.discover = weft_ib_discover,
	.create_ep = create_ep,
	.reg_mr = weft_ib_reg_mr,
	.dereg_mr = weft_ib_dereg_mr,
	.get_address = weft_ib_rail_get_address,
	.affinity = weft_ib_affinity,
	.count_address_pairs = weft_ib_count_gid_pairs,
};

const struct weft_transport weft_ib_transport = {
	.name = "ib",
	.title = "RDMA",
	.bit = WEFT_IB,
	.one_sided = true,
	.rail_ops = &rail_ops,
};

WEFT_MODULE(&weft_ib_transport);
