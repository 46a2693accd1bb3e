/* Creation, state transitions and destruction of completion queues and queue pairs. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/sim/private.h"

#define QP_NUMBERS (1u << 24)
#define BLIND_POLLS 3

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
			     struct ibv_comp_channel *channel, int comp_vector)
{
	struct sim_fabric *fabric = sim_fabric();
	struct ibv_cq *cq = calloc(1, sizeof(*cq));
	struct sim_cq *shared;

	RULE(cq && cqe > 0 && cqe <= SIM_CQ_DEPTH && !channel && !comp_vector,
	     "no such completion queue");
	lock_for_control();
	cq->handle = take_slot(&fabric->cq_slots, fabric->cqs, sizeof(*shared), SIM_QPS);
	shared = memset(&fabric->cqs[cq->handle], 0, offsetof(struct sim_cq, entries));
	shared->size = (uint32_t)cqe;
	shared->sender = SIM_NOBODY;
	shared->pinned_bytes = driver_size_cq(device_of_context(context), shared->size);
	usage.completion_queues++;
	usage.pinned_bytes += shared->pinned_bytes;
	sim_unlock();
	cq->context = context;
	cq->cq_context = cq_context;
	cq->cqe = cqe;
	return cq;
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
	struct sim_cq *shared = &sim_fabric()->cqs[cq->handle];

	lock_for_control();
	RULE(!shared->users, "a completion queue was destroyed before its queue pair");
	shared->size = 0;
	free_slot(&sim_fabric()->cq_slots, cq->handle);
	usage.completion_queues--;
	usage.pinned_bytes -= shared->pinned_bytes;
	sim_unlock();
	free(cq);
	return 0;
}

static void attach_to_cqs(const struct sim_qp *qp)
{
	struct sim_fabric *fabric = sim_fabric();
	struct sim_cq *sends = &fabric->cqs[qp->send_cq];

	sends->sender = sends->sender == SIM_NOBODY ? (int)(qp - fabric->qps) : SIM_SEVERAL;
	sends->users++;
	fabric->cqs[qp->recv_cq].users++;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	const struct sim_device *device = device_of_context(pd->context);
	struct ibv_qp_cap *cap = &qp_init_attr->cap;
	struct sim_fabric *fabric = sim_fabric();
	struct sim_qp *shared;
	struct ibv_qp *qp;
	uint32_t bytes;

	if (!driver_size_qp(device, cap, &bytes))
		return NULL;
	qp = calloc(1, sizeof(*qp));
	RULE(qp && qp_init_attr->qp_type == IBV_QPT_RC && !qp_init_attr->sq_sig_all &&
		     cap->max_send_wr <= SIM_DEPTH && cap->max_recv_wr <= SIM_DEPTH,
	     "no such queue pair");
	lock_for_control();
	qp->handle = take_slot(&fabric->qp_slots, fabric->qps, sizeof(*shared), SIM_QPS);
	shared = memset(&fabric->qps[qp->handle], 0, offsetof(struct sim_qp, sends));
	/* A QPN is never 0. It holds the slot, and differs from the slot's previous QPN. */
	fabric->serial++;
	shared->number = (fabric->serial % (QP_NUMBERS / SIM_QPS - 1) + 1) * SIM_QPS + qp->handle;
	qp->qp_num = shared->number;
	shared->pid = getpid();
	shared->pd = (uintptr_t)pd;
	shared->device = (int)(device - fabric->devices);
	shared->send_cq = (int)qp_init_attr->send_cq->handle;
	shared->recv_cq = (int)qp_init_attr->recv_cq->handle;
	shared->cap = *cap;
	shared->ece_reported = device->ece_options;
	shared->pinned_bytes = bytes;
	attach_to_cqs(shared);
	usage.queue_pairs++;
	usage.pinned_bytes += bytes;
	pd->handle++;
	sim_unlock();
	qp->context = pd->context;
	qp->pd = pd;
	return qp;
}

static int to_init(struct sim_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	RULE(qp->attr.qp_state == IBV_QPS_RESET, "INIT must follow RESET");
	RULE(mask == (IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
	     "wrong mask for INIT");
	if (attr->pkey_index >=
	    sim_fabric()->devices[qp->device].ports[attr->port_num - 1].attr.pkey_tbl_len)
		return EINVAL;
	qp->attr.pkey_index = attr->pkey_index;
	qp->attr.port_num = attr->port_num;
	qp->attr.qp_access_flags = attr->qp_access_flags;
	return 0;
}

static int to_rtr(struct sim_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	const struct sim_port *port =
		&sim_fabric()->devices[qp->device].ports[qp->attr.port_num - 1];
	int err = kernel_check_route(port, &attr->ah_attr);

	RULE(qp->attr.qp_state == IBV_QPS_INIT, "RTR must follow INIT");
	RULE(mask == (IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
		      IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER),
	     "wrong mask for RTR");
	RULE(attr->path_mtu <= port->attr.active_mtu, "the path MTU exceeds the port's");
	RULE(attr->max_dest_rd_atomic <= SIM_READS, "too many reads may be outstanding");
	RULE(attr->ah_attr.sl < 16, "a service level has four bits");
	if (err)
		return err;
	if (sim_fabric()->devices[qp->device].arp_timeouts) {
		sim_fabric()->devices[qp->device].arp_timeouts--;
		return ETIMEDOUT;
	}
	qp->attr.ah_attr = attr->ah_attr;
	qp->attr.path_mtu = attr->path_mtu;
	qp->attr.dest_qp_num = attr->dest_qp_num;
	qp->attr.rq_psn = attr->rq_psn;
	qp->attr.max_dest_rd_atomic = attr->max_dest_rd_atomic;
	return 0;
}

static void to_rts(struct sim_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
	RULE(qp->attr.qp_state == IBV_QPS_RTR, "RTS must follow RTR");
	RULE(mask == (IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
		      IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC),
	     "wrong mask for RTS");
	qp->attr.timeout = attr->timeout;
	qp->attr.retry_cnt = attr->retry_cnt;
	qp->attr.rnr_retry = attr->rnr_retry;
	qp->attr.sq_psn = attr->sq_psn;
	qp->attr.max_rd_atomic = attr->max_rd_atomic;
}

/* The call returns before any completion can be seen, even one of work that had succeeded. */
static void to_error(struct sim_qp *qp)
{
	flush_queues(qp);
	sim_fabric()->cqs[qp->send_cq].blind_polls = BLIND_POLLS;
	sim_fabric()->cqs[qp->recv_cq].blind_polls = BLIND_POLLS;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	struct sim_qp *shared = shared_qp(qp);
	int err = 0;

	lock_for_control();
	if (attr->qp_state == IBV_QPS_INIT)
		err = to_init(shared, attr, attr_mask);
	else if (attr->qp_state == IBV_QPS_RTR)
		err = to_rtr(shared, attr, attr_mask);
	else if (attr->qp_state == IBV_QPS_RTS)
		to_rts(shared, attr, attr_mask);
	else if (attr->qp_state == IBV_QPS_ERR)
		to_error(shared);
	else
		rule_broken("that state is not simulated");
	if (!err) {
		shared->attr.qp_state = attr->qp_state;
		driver_apply_ece(device_of_context(qp->context), shared);
	}
	sim_unlock();
	return err;
}

int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask,
		 struct ibv_qp_init_attr *init_attr)
{
	(void)attr_mask;
	*attr = shared_qp(qp)->attr;
	*init_attr = (struct ibv_qp_init_attr){ .cap = shared_qp(qp)->cap };
	return 0;
}

void (*sim_before_destroy)(void);

int ibv_destroy_qp(struct ibv_qp *qp)
{
	struct sim_fabric *fabric = sim_fabric();
	struct sim_qp *shared = shared_qp(qp);

	if (sim_before_destroy)
		sim_before_destroy();
	lock_for_control();
	if (shared->executed != shared->posted)
		fabric->busy_qps--;
	shared->number = 0;
	free_slot(&fabric->qp_slots, qp->handle);
	fabric->cqs[shared->send_cq].users--;
	fabric->cqs[shared->recv_cq].users--;
	usage.queue_pairs--;
	usage.pinned_bytes -= shared->pinned_bytes;
	qp->pd->handle--;
	sim_unlock();
	free(qp);
	return 0;
}
