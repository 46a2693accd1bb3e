/* The data path of verbs: work requests, their execution, and completions. */
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/clock.h"
#include "tests/sim/private.h"

/* The request is not acknowledged: the responder has no receive posted, or is cut off. */
#define NOT_YET (-1)
#define INVALID_OPCODE 0x7f
#define RNR_RETRY_FOREVER 7
#define ACK_TIMEOUT_UNIT_NS 4096ull
#define CATCH_UP_NS (2 * WEFT_MSEC)
#define CATCH_UP_STEPS 256

static struct sim_device *device_of(const struct sim_qp *qp)
{
	return &sim_fabric()->devices[qp->device];
}

static const struct sim_port *port_of(const struct sim_qp *qp)
{
	return &device_of(qp)->ports[qp->attr.port_num - 1];
}

static void push_cqe(struct sim_qp *qp, int cq_index, struct ibv_wc wc, uint32_t frees)
{
	struct sim_cq *cq = &sim_fabric()->cqs[cq_index];

	RULE(cq->head - cq->tail < cq->size, "a completion queue overran");
	wc.qp_num = qp->number;
	cq->entries[cq->head++ % SIM_CQ_DEPTH] = (struct sim_cqe){ wc, frees };
	device_of(qp)->counts.completions++;
}

/* In a failed completion only wr_id and the status are valid, so the opcode is set to nonsense. */
static void complete_send(struct sim_qp *qp, enum ibv_wc_status status)
{
	const struct sim_wr *wr = &qp->sends[qp->executed++ % SIM_DEPTH];
	struct ibv_wc wc = { .wr_id = wr->id, .status = status, .opcode = INVALID_OPCODE };

	if (!status && wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		wc.opcode = IBV_WC_FETCH_ADD;
	else if (!status)
		wc.opcode = wr->opcode == IBV_WR_RDMA_READ ? IBV_WC_RDMA_READ : IBV_WC_RDMA_WRITE;
	if (status || wr->signalled)
		push_cqe(qp, qp->send_cq, wc, qp->executed);
	if (qp->executed == qp->posted)
		sim_fabric()->busy_qps--;
}

void flush_queues(struct sim_qp *qp)
{
	qp->attr.qp_state = IBV_QPS_ERR;
	while (qp->executed != qp->posted)
		complete_send(qp, IBV_WC_WR_FLUSH_ERR);
	while (qp->recvs_used != qp->recvs_posted)
		push_cqe(qp, qp->recv_cq,
			 (struct ibv_wc){ .wr_id = qp->recvs[qp->recvs_used++ % SIM_DEPTH],
					  .status = IBV_WC_WR_FLUSH_ERR },
			 0);
}

static bool has_gid(const struct sim_port *port, const union ibv_gid *gid)
{
	for (int i = 0; i < SIM_GIDS; i++)
		if (port->gids[i].state == SIM_PRESENT &&
		    !memcmp(&port->gids[i].gid, gid, sizeof(*gid)))
			return true;
	return false;
}

/*
 * The rules are NCCL's, in net_ib/connect.cc, ncclIbQpRtr. The last two bytes of a GID's prefix
 * name its subnet, and a router takes a packet to another subnet by the FLID in bytes 4 and 5 of
 * the GID. A virtual function that requires a GRH shares its LID, so only the GID tells its packets
 * apart.
 */
static bool infiniband_reaches(const struct sim_port *from, const struct ibv_ah_attr *ah_attr,
			       const struct sim_port *to)
{
	const uint8_t *gid = ah_attr->grh.dgid.raw;

	if (ah_attr->is_global && !has_gid(to, &ah_attr->grh.dgid))
		return false;
	if (memcmp(from->gids[0].gid.raw + 6, to->gids[0].gid.raw + 6, 2) != 0)
		return ah_attr->is_global && ah_attr->dlid &&
		       ah_attr->dlid == (gid[4] << 8 | gid[5]);
	return ah_attr->dlid == to->attr.lid &&
	       (ah_attr->is_global || !(to->attr.flags & IBV_QPF_GRH_REQUIRED));
}

static bool has_path_to(const struct sim_qp *from, const struct sim_qp *to)
{
	const struct ibv_ah_attr *ah_attr = &from->attr.ah_attr;
	const uint8_t index = to->attr.ah_attr.grh.sgid_index;
	const struct sim_gid *source = &port_of(from)->gids[ah_attr->grh.sgid_index];
	const struct sim_gid *target = &port_of(to)->gids[index];

	if (from->attr.dest_qp_num != to->number || port_of(from)->attr.state != IBV_PORT_ACTIVE)
		return false;
	if (port_of(from)->attr.lid)
		return infiniband_reaches(port_of(from), ah_attr, port_of(to));
	return target->state == SIM_PRESENT && source->type == target->type &&
	       (from == to || !(port_of(to)->unreachable_gids >> index & 1)) &&
	       IN6_IS_ADDR_V4MAPPED(source->gid.raw) == IN6_IS_ADDR_V4MAPPED(target->gid.raw) &&
	       !memcmp(&ah_attr->grh.dgid, &target->gid, sizeof(target->gid));
}

/* Return the queue pair that would answer qp's packets, or NULL. */
static struct sim_qp *responder(const struct sim_qp *qp)
{
	struct sim_qp *peer = &sim_fabric()->qps[qp->attr.dest_qp_num % SIM_QPS];

	if (!peer->number ||
	    (peer->attr.qp_state != IBV_QPS_RTR && peer->attr.qp_state != IBV_QPS_RTS) ||
	    !has_path_to(qp, peer) || !has_path_to(peer, qp) ||
	    port_of(qp)->network != port_of(peer)->network)
		return NULL;
	RULE(peer->attr.rq_psn == qp->attr.sq_psn, "the ends disagree on the sequence number");
	RULE(peer->attr.path_mtu == qp->attr.path_mtu, "the ends disagree on the MTU");
	RULE(peer->ece_in_force == qp->ece_in_force, "the ends disagree on ECE");
	return peer;
}

/*
 * A queue pair that is destroyed or in the error state drops packets silently. The requester learns
 * of that only once it has used up its retries, each of 4.096 us * 2^timeout, or never if `timeout`
 * is 0 (ibv_modify_qp(3); Linux's rxe_comp.c and rxe_qp.c). Where there is no path, the simulator
 * spares the tests that wait.
 */
static bool is_still_retried(const struct sim_qp *qp, struct sim_wr *wr)
{
	const struct sim_qp *peer = &sim_fabric()->qps[qp->attr.dest_qp_num % SIM_QPS];
	uint64_t limit = (qp->attr.retry_cnt + 1) * (ACK_TIMEOUT_UNIT_NS << qp->attr.timeout);

	if (peer->number == qp->attr.dest_qp_num && peer->attr.qp_state != IBV_QPS_ERR)
		return false;
	if (!wr->retried_since)
		wr->retried_since = weft_now();
	return !qp->attr.timeout || weft_now() - wr->retried_since < limit;
}

/* Return the range's address in its process, or NULL if the key does not allow the access. */
static char *translate(const struct sim_qp *qp, uint32_t key, uint64_t addr, uint32_t len,
		       unsigned access)
{
	const struct sim_mr *mr = &sim_fabric()->mrs[key % SIM_MRS];

	if (!key || mr->key != key || mr->pid != qp->pid || mr->pd != qp->pd ||
	    (mr->access & access) != access || addr < mr->iova || len > mr->len ||
	    addr - mr->iova > mr->len - len ||
	    (mr->dmabuf && device_of(qp)->gpu_path == SIM_GPU_FAULTS))
		return NULL;
	return mr->memory + (addr - mr->iova);
}

void (*sim_gpu_copy)(void *to, const void *from, size_t len);

/* Whether the process that owns the queue pair still exists. */
static bool is_alive(const struct sim_qp *qp)
{
	struct iovec remote = { NULL, 1 };
	char byte;

	memcpy(&remote.iov_base, &qp->pd, sizeof(qp->pd));
	return process_vm_readv(qp->pid, &(struct iovec){ &byte, 1 }, 1, &remote, 1, 0) == 1;
}

static bool is_dropped(const struct sim_qp *qp, const struct sim_qp *peer, const struct sim_wr *wr)
{
	uint32_t packet = WEFT_MIN(wr->sge.length, 128u << qp->attr.path_mtu);

	for (int i = 0; i < 2 && qp != peer; i++) {
		const struct sim_port *port = port_of(i ? peer : qp);

		if (port->black_hole || (port->switch_mtu && packet > port->switch_mtu))
			return true;
	}
	return false;
}

struct held_write {
	STAILQ_ENTRY(held_write) link;
	char *to;
	uint32_t len;
	char bytes[];
};

static STAILQ_HEAD(, held_write) held_writes = STAILQ_HEAD_INITIALIZER(held_writes);

void land_held_writes(void)
{
	struct held_write *write;

	while ((write = STAILQ_FIRST(&held_writes))) {
		STAILQ_REMOVE_HEAD(&held_writes, link);
		memcpy(write->to, write->bytes, write->len);
		free(write);
	}
}

/*
 * Hold back a relaxed-ordering write to a dma-buf, and return true. A strictly ordered write is not
 * held, and pushes the held writes ahead of it.
 */
static bool hold_write(const struct sim_mr *mr, char *to, const char *from, uint32_t len)
{
	struct held_write *write;

	if (!mr->dmabuf)
		return false;
	if (!(mr->access & IBV_ACCESS_RELAXED_ORDERING)) {
		land_held_writes();
		return false;
	}
	write = malloc(sizeof(*write) + len);
	RULE(write && mr->pid == getpid(), "cannot hold a write back");
	write->to = to;
	write->len = len;
	memcpy(write->bytes, from, len);
	STAILQ_INSERT_TAIL(&held_writes, write, link);
	return true;
}

/* Copy between this process and the peer's. Returns false if the peer's process has died. */
static bool copy_payload(const struct sim_qp *qp, const struct sim_qp *peer, bool read, void *local,
			 void *remote, uint32_t len)
{
	const struct iovec here = { local, len }, there = { remote, len };

	if (!device_of(qp)->in_order) {
		ssize_t copied = read ? process_vm_readv(peer->pid, &here, 1, &there, 1, 0)
				      : process_vm_writev(peer->pid, &here, 1, &there, 1, 0);

		if (copied == len)
			return true;
	}
	if (!sim_gpu_copy || peer->pid != getpid())
		return false;
	if (read)
		sim_gpu_copy(local, remote, len);
	else
		sim_gpu_copy(remote, local, len);
	return true;
}

/* Place the last `len` of the bytes that are not yet placed. It runs in the requester's process. */
static int place_bytes(struct sim_qp *qp, const struct sim_qp *peer, struct sim_wr *wr,
		       uint32_t len)
{
	bool read = wr->opcode == IBV_WR_RDMA_READ, held;
	unsigned access = read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
	uint32_t all = wr->sge.length, at = all - wr->placed - len;
	char *local = wr->is_inline ? wr->bytes
				    : translate(qp, wr->sge.lkey, wr->sge.addr, all,
						read ? IBV_ACCESS_LOCAL_WRITE : 0);
	char *remote = translate(peer, wr->rkey, wr->remote_addr, all, access);

	if (!len)
		return is_alive(peer) ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR;
	if (!local)
		return IBV_WC_LOC_PROT_ERR;
	if (!remote || !(peer->attr.qp_access_flags & access))
		return IBV_WC_REM_ACCESS_ERR;
	RULE(!read || (qp->attr.max_rd_atomic && peer->attr.max_dest_rd_atomic),
	     "a read has no resources");
	held = !read && device_of(peer)->holds_relaxed_writes &&
	       hold_write(&sim_fabric()->mrs[wr->rkey % SIM_MRS], remote + at, local + at, len);
	held |= !read && device_of(peer)->gpu_path == SIM_GPU_WRITES_VANISH &&
		sim_fabric()->mrs[wr->rkey % SIM_MRS].dmabuf;
	if (!held && !copy_payload(qp, peer, read, local + at, remote + at, len))
		return IBV_WC_RETRY_EXC_ERR;
	wr->placed += len;
	device_of(qp)->counts.bytes += len;
	return IBV_WC_SUCCESS;
}

/*
 * Only NCCL's RMA table uses this. As in the InfiniBand specification's 9.4.5, the operand is an
 * aligned 64-bit word, and the add is atomic only with those of adapters.
 */
static int fetch_and_add(struct sim_qp *qp, const struct sim_qp *peer, struct sim_wr *wr)
{
	const unsigned access = IBV_ACCESS_REMOTE_ATOMIC;
	uint64_t word;
	char *local =
		translate(qp, wr->sge.lkey, wr->sge.addr, sizeof(word), IBV_ACCESS_LOCAL_WRITE);
	char *remote = translate(peer, wr->rkey, wr->remote_addr, sizeof(word), access);

	RULE(wr->sge.length == sizeof(word) && wr->remote_addr % sizeof(word) == 0,
	     "an atomic's operand is not an aligned 64-bit word");
	RULE(qp->attr.max_rd_atomic && peer->attr.max_dest_rd_atomic, "an atomic has no resources");
	if (!local)
		return IBV_WC_LOC_PROT_ERR;
	if (!remote || !(peer->attr.qp_access_flags & access))
		return IBV_WC_REM_ACCESS_ERR;
	if (!copy_payload(qp, peer, true, &word, remote, sizeof(word)))
		return IBV_WC_RETRY_EXC_ERR;
	memcpy(local, &word, sizeof(word));
	word += wr->addend;
	if (!copy_payload(qp, peer, false, &word, remote, sizeof(word)))
		return IBV_WC_RETRY_EXC_ERR;
	wr->placed = sizeof(word);
	return IBV_WC_SUCCESS;
}

/* Place up to `most` more bytes of a work request. Returns a status, or NOT_YET. */
static int execute(struct sim_qp *qp, struct sim_wr *wr, uint32_t limit)
{
	struct sim_qp *peer = responder(qp);
	uint32_t len = WEFT_MIN(limit, wr->sge.length - wr->placed);
	int injected = (int)device_of(qp)->fail_next;

	device_of(qp)->fail_next = IBV_WC_SUCCESS;
	if (injected)
		return injected;
	if (!peer)
		return is_still_retried(qp, wr) ? NOT_YET : IBV_WC_RETRY_EXC_ERR;
	if (wr->landed)
		return IBV_WC_SUCCESS;
	if (is_dropped(qp, peer, wr) || (wr->lost && qp->posted - qp->executed == 1))
		return NOT_YET;
	if (wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM && peer->recvs_used == peer->recvs_posted)
		return qp->attr.rnr_retry == RNR_RETRY_FOREVER ? NOT_YET : IBV_WC_RNR_RETRY_EXC_ERR;
	if (wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
		return fetch_and_add(qp, peer, wr);
	return switches_pass(qp, peer, wr, &len) ? place_bytes(qp, peer, wr, len) : NOT_YET;
}

/*
 * Work on the oldest request, and complete it if it has landed. Returns whether the next request
 * can be executed now.
 */
static bool progress_oldest(struct sim_qp *qp, uint32_t limit)
{
	struct sim_wr *wr = &qp->sends[qp->executed % SIM_DEPTH];
	int status = execute(qp, wr, limit);
	struct sim_qp *peer = responder(qp);

	if (status == NOT_YET || (!status && wr->placed < wr->sge.length))
		return false;
	if (!status && !wr->landed && wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
		push_cqe(peer, peer->recv_cq,
			 (struct ibv_wc){ .wr_id = peer->recvs[peer->recvs_used++ % SIM_DEPTH],
					  .opcode = IBV_WC_RECV_RDMA_WITH_IMM,
					  .byte_len = wr->sge.length,
					  .imm_data = wr->imm,
					  .wc_flags = IBV_WC_WITH_IMM },
			 0);
	wr->landed = true;
	if (!status && port_of(qp)->loses_acks)
		return false;
	complete_send(qp, (enum ibv_wc_status)status);
	if (status)
		flush_queues(qp);
	return qp->executed != qp->posted;
}

static void progress_qp(struct sim_qp *qp)
{
	if (!device_of(qp)->scatter && qp->executed != qp->posted)
		while (progress_oldest(qp, UINT32_MAX))
			;
}

/*
 * Place a part of one of the oldest writes. A short write is torn every 8 bytes. A later write may
 * land first, but completions stay in order.
 */
static void scatter(struct sim_qp *qp, unsigned *random)
{
	uint32_t ahead = (uint32_t)rand_r(random) % WEFT_MIN(qp->posted - qp->executed, 4);
	struct sim_wr *wr = &qp->sends[(qp->executed + ahead) % SIM_DEPTH];
	uint32_t step = wr->sge.length <= 128 ? 8 : wr->sge.length / 4;
	const struct sim_qp *peer = responder(qp);

	if (!ahead)
		progress_oldest(qp, step);
	else if (peer && !is_dropped(qp, peer, wr) && wr->placed < wr->sge.length &&
		 wr->opcode != IBV_WR_ATOMIC_FETCH_AND_ADD &&
		 !place_bytes(qp, peer, wr, WEFT_MIN(step, wr->sge.length - wr->placed)))
		device_of(qp)->counts.reordered++;
}

/* Scatter until the oldest write is complete, unless it cannot be. */
static void catch_up(struct sim_qp *qp, unsigned *random)
{
	uint32_t executed = qp->executed;

	for (int step = 0; step < CATCH_UP_STEPS && qp->executed == executed; step++)
		scatter(qp, random);
}

/*
 * An adapter does not slow down when the cores are busy, as this thread does. So at short intervals
 * every queue pair completes a write. Otherwise one could seem dead beside another that was lucky.
 */
static void *scatter_thread(void *arg)
{
	uint64_t caught_up_at = weft_now();
	pid_t self = getpid();
	unsigned random = 1;

	for (;;) {
		bool any = false, is_behind = weft_now() - caught_up_at > CATCH_UP_NS;

		if (is_behind)
			caught_up_at = weft_now();
		if (sim_fabric()->busy_qps) {
			sim_lock();
			for (struct sim_qp *qp = sim_fabric()->qps;
			     qp < sim_fabric()->qps + sim_fabric()->qp_slots.end; qp++) {
				if (!qp->number || qp->pid != self || qp->executed == qp->posted ||
				    !device_of(qp)->scatter)
					continue;
				any = true;
				if (is_behind)
					catch_up(qp, &random);
				if (qp->executed != qp->posted && rand_r(&random) % 2)
					scatter(qp, &random);
			}
			sim_unlock();
		}
		if (any)
			sched_yield();
		else
			usleep(50);
	}
	return arg;
}

static void start_scatter_thread(void)
{
	pthread_t thread;

	RULE(!pthread_create(&thread, NULL, scatter_thread, NULL) && !pthread_detach(thread),
	     "cannot start a thread");
}

void start_scattering(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, start_scatter_thread);
}

static void enqueue_wr(struct sim_qp *qp, const struct ibv_send_wr *wr)
{
	struct sim_wr *queued = &qp->sends[qp->posted % SIM_DEPTH];
	const void *source;

	RULE(qp->posted - qp->freed < qp->cap.max_send_wr, "a send queue overflowed");
	RULE(wr->opcode == IBV_WR_RDMA_WRITE || wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM ||
		     wr->opcode == IBV_WR_RDMA_READ || wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD,
	     "that operation is not simulated");
	RULE(!wr->num_sge || (wr->num_sge == 1 && wr->sg_list->length),
	     "an entry is empty, or there are too many");
	*queued = (struct sim_wr){ .id = wr->wr_id,
				   .remote_addr = wr->wr.rdma.remote_addr,
				   .posted_at = sim_fabric()->spine_count || sim_fabric()->delay_ns
							? weft_now()
							: 0,
				   .lost = device_of(qp)->loses_next,
				   .opcode = wr->opcode,
				   .rkey = wr->wr.rdma.rkey,
				   .imm = wr->imm_data,
				   .signalled = wr->send_flags & IBV_SEND_SIGNALED,
				   .is_inline = wr->send_flags & IBV_SEND_INLINE };
	device_of(qp)->loses_next = false;
	if (wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		queued->addend = wr->wr.atomic.compare_add;
		queued->rkey = wr->wr.atomic.rkey;
	}
	if (wr->num_sge)
		queued->sge = *wr->sg_list;
	RULE(queued->sge.length <= port_of(qp)->attr.max_msg_sz,
	     "a message is too long for the port");
	if (queued->is_inline && wr->num_sge) {
		RULE(queued->sge.length <= qp->cap.max_inline_data, "inline data is too long");
		memcpy(&source, &queued->sge.addr, sizeof(source));
		memcpy(queued->bytes, source, queued->sge.length);
	}
	if (qp->posted == qp->executed)
		sim_fabric()->busy_qps++;
	qp->posted++;
	device_of(qp)->counts.work_requests++;
	if (wr->opcode == IBV_WR_RDMA_WRITE)
		device_of(qp)->counts.plain_writes++;
	if (wr->opcode == IBV_WR_RDMA_READ)
		device_of(qp)->counts.reads++;
}

int simulate_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	struct sim_qp *shared = shared_qp(qp);
	int result;

	sim_lock();
	result = device_of(shared)->post_result;
	device_of(shared)->post_result = 0;
	if (result) {
		*bad = wr;
		wr = NULL;
	}
	RULE(shared->attr.qp_state == IBV_QPS_RTS || shared->attr.qp_state == IBV_QPS_ERR,
	     "a send was posted before RTS");
	device_of(shared)->counts.doorbells++;
	for (; wr; wr = wr->next)
		enqueue_wr(shared, wr);
	if (shared->attr.qp_state == IBV_QPS_ERR)
		flush_queues(shared);
	if (!device_of(shared)->works_when_polled)
		progress_qp(shared);
	sim_unlock();
	return result;
}

int simulate_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	struct sim_qp *shared = shared_qp(qp);

	(void)bad;
	sim_lock();
	RULE(shared->attr.qp_state != IBV_QPS_RESET, "a receive was posted before INIT");
	device_of(shared)->counts.doorbells++;
	for (; wr; wr = wr->next) {
		RULE(shared->recvs_posted - shared->recvs_used < shared->cap.max_recv_wr,
		     "a receive queue overflowed");
		shared->recvs[shared->recvs_posted++ % SIM_DEPTH] = wr->wr_id;
		device_of(shared)->counts.work_requests++;
	}
	if (shared->attr.qp_state == IBV_QPS_ERR)
		flush_queues(shared);
	sim_unlock();
	return 0;
}

/* A request that was not acknowledged is tried again when its sender polls its completion queue. */
static void retry_senders(int cq)
{
	struct sim_fabric *fabric = sim_fabric();
	int sender = fabric->cqs[cq].sender;
	int end = sender == SIM_SEVERAL ? (int)fabric->qp_slots.end : sender + 1;

	for (int i = WEFT_MAX(sender, 0); i < end; i++)
		if (fabric->qps[i].number && fabric->qps[i].send_cq == cq)
			progress_qp(&fabric->qps[i]);
}

int simulate_poll_cq(struct ibv_cq *cq, int limit, struct ibv_wc *wcs)
{
	struct sim_fabric *fabric = sim_fabric();
	struct sim_cq *shared = &fabric->cqs[cq->handle];
	int count = 0;

	sim_lock();
	if (fabric->busy_qps)
		retry_senders((int)cq->handle);
	if (shared->blind_polls) {
		shared->blind_polls--;
		limit = 0;
	}
	for (; count < limit && shared->tail != shared->head; count++) {
		const struct sim_cqe *entry = &shared->entries[shared->tail++ % SIM_CQ_DEPTH];
		struct sim_qp *qp = &fabric->qps[entry->wc.qp_num % SIM_QPS];

		wcs[count] = entry->wc;
		if (entry->frees && qp->number == entry->wc.qp_num)
			qp->freed = entry->frees;
	}
	sim_unlock();
	return count;
}
