/*
 * The verbs data path. A fragment is one RDMA write with immediate, and its send completion is its
 * acknowledgement. A control message is one RDMA write into a ring in the peer's control area,
 * which the peer polls.
 */
#include <endian.h>
#include <string.h>

#include "net-ib/ib.h"

#define POLL_BATCH 16
#define RECV_BATCH 128 /* Receives are reposted in chains of this many. */
/* A receiver signals one write in this many. Its completion frees the earlier entries too. */
#define SIGNAL_EVERY 256

static_assert(WEFT_IB_RECVS - RECV_BATCH >= WEFT_UNPOLLED_FRAGS, "so many receives stay posted");

/* Values of wr_id. A fragment's is 0, and a receiver numbers its writes from 1. */
#define CTRL_WR_ID 1
#define RECV_WR_ID UINT64_MAX

/*
 * This bit of an immediate says that the fragment came as two writes, and that its length is in the
 * control area. The core's immediates never have the bit for fragments that are large enough to
 * split.
 */
#define IMM_SPLIT (1u << 31)

static int post_send(struct weft_ib_ep *ep, struct ibv_send_wr *wr)
{
	struct ibv_send_wr *bad;
	int err = ibv_post_send(ep->qp, wr, &bad);

	return weft_unlikely(err) ? weft_ib_call_failed(ep, "post a write", err) : 0;
}

static int post_chain(struct weft_ib_ep *ep)
{
	unsigned count = ep->chained;

	if (!count)
		return 0;
	ep->chained = 0;
	ep->chain[count - 1].wr.next = NULL;
	return post_send(ep, &ep->chain->wr);
}

/* Add a work request to a corked sender's chain. The caller fills it in as it would ep->wr. */
static inline struct ibv_send_wr *extend_chain(struct weft_ib_ep *ep)
{
	struct weft_ib_chained *link = &ep->chain[ep->chained++];

	link->wr.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
	link->wr.sg_list = &link->sge;
	link->wr.next = &link[1].wr;
	return &link->wr;
}

/* Post a fragment's work requests. A chain waits for as long as it has space for two more. */
WEFT_INLINE int post_or_hold(struct weft_ib_ep *ep, struct ibv_send_wr *wr, bool corked)
{
	if (!corked)
		return post_send(ep, wr);
	return ep->chained + 2 > WEFT_IB_CHAIN ? post_chain(ep) : 0;
}

static uint32_t count_launched(struct weft_ep *base)
{
	uint32_t number = atomic_load_explicit(&base->launched, memory_order_relaxed);

	atomic_store_explicit(&base->launched, number + 1, memory_order_relaxed);
	return number;
}

/*
 * Adapters route only plain writes adaptively. So the data goes as a plain write, and a second
 * write carries the length and the immediate. The queue pair completes the second write only when
 * everything before it has landed.
 */
WEFT_INLINE int split_frag(struct weft_ib_ep *ep, const struct weft_frag *frag, uint32_t number,
			   bool corked)
{
	size_t entry = number % WEFT_ARRAY_SIZE(ep->ctrl_area->lengths);
	struct ibv_sge sge = { (uintptr_t)frag->data, frag->len, frag->lkey };
	struct ibv_send_wr data = { .next = &ep->wr,
				    .sg_list = &sge,
				    .num_sge = 1,
				    .opcode = IBV_WR_RDMA_WRITE,
				    .wr.rdma = { frag->remote_addr, frag->rkey } };
	struct ibv_send_wr *imm_wr = &ep->wr;

	if (corked) {
		struct ibv_send_wr *link = extend_chain(ep);

		*link->sg_list = sge;
		data.sg_list = link->sg_list;
		data.next = imm_wr = extend_chain(ep);
		*link = data;
	}
	ep->ctrl_area->lengths[entry] = frag->len;
	*imm_wr->sg_list = (struct ibv_sge){ (uintptr_t)&ep->ctrl_area->lengths[entry],
					     sizeof(uint32_t), ep->ctrl_area_mr->lkey };
	imm_wr->num_sge = 1;
	imm_wr->send_flags = IBV_SEND_SIGNALED | (ep->max_inline ? IBV_SEND_INLINE : 0);
	imm_wr->imm_data = htobe32(frag->hdr.imm | IMM_SPLIT);
	imm_wr->wr.rdma.remote_addr = ep->peer.ctrl_area_addr +
				      offsetof(struct weft_ib_ctrl_area, lengths) +
				      entry * sizeof(uint32_t);
	imm_wr->wr.rdma.rkey = ep->peer.ctrl_area_rkey;
	return post_or_hold(ep, &data, corked);
}

WEFT_NOINLINE static int post_split_frag(struct weft_ib_ep *ep, const struct weft_frag *frag,
					 uint32_t number)
{
	return split_frag(ep, frag, number, false);
}

WEFT_INLINE int post_frag(struct weft_ep *base, const struct weft_frag *frag, bool corked)
{
	struct weft_ib_ep *ep = weft_ib_ep_of(base);
	uint32_t number = count_launched(base);
	struct ibv_send_wr *wr;

	if (frag->len > ep->ar_threshold)
		return corked ? split_frag(ep, frag, number, true)
			      : post_split_frag(ep, frag, number);
	wr = corked ? extend_chain(ep) : &ep->wr;
	*(corked ? wr->sg_list : &ep->sge) =
		(struct ibv_sge){ (uintptr_t)frag->data, frag->len, frag->lkey };
	wr->num_sge = frag->len != 0; /* Some adapters take an SGE of length 0 for 2 GiB. */
	wr->send_flags = IBV_SEND_SIGNALED;
	if (frag->len <= ep->max_inline && !frag->in_gpu)
		wr->send_flags |= IBV_SEND_INLINE;
	wr->imm_data = htobe32(frag->hdr.imm);
	wr->wr.rdma.remote_addr = frag->remote_addr;
	wr->wr.rdma.rkey = frag->rkey;
	return post_or_hold(ep, wr, corked);
}

static int sender_post_frag(struct weft_ep *base, const struct weft_frag *frag)
{
	return post_frag(base, frag, false);
}

static int corked_post_frag(struct weft_ep *base, const struct weft_frag *frag)
{
	return post_frag(base, frag, true);
}

static const struct weft_lane_ops corked_ops;

/* A corked sender has a table of its own, so that a message pays nothing for the choice. */
static int sender_cork(struct weft_ep *base, bool corked)
{
	base->ops = corked ? &corked_ops : &weft_ib_sender_ops;
	return post_chain(weft_ib_ep_of(base));
}

/* A flush writes from the first word of the control area, and reads into the second word. */
static int flusher_post_frag(struct weft_ep *base, const struct weft_frag *frag)
{
	struct weft_ib_ep *ep = weft_ib_ep_of(base);
	uint64_t *words = ep->ctrl_area->to_sender[0].words;
	struct ibv_sge source = { (uintptr_t)words, frag->len, ep->ctrl_area_mr->lkey };
	struct ibv_sge sink = { (uintptr_t)(words + 1), 1, ep->ctrl_area_mr->lkey };
	struct ibv_send_wr read = { .sg_list = &sink,
				    .num_sge = 1,
				    .opcode = IBV_WR_RDMA_READ,
				    .send_flags = IBV_SEND_SIGNALED,
				    .wr.rdma = { frag->remote_addr, frag->rkey } };
	struct ibv_send_wr write = { .next = &read,
				     .sg_list = &source,
				     .num_sge = 1,
				     .opcode = IBV_WR_RDMA_WRITE,
				     .wr.rdma = { frag->remote_addr, frag->rkey } };
	struct ibv_sge data = { (uintptr_t)frag->data, frag->len, frag->lkey };

	count_launched(base);
	if (frag->loopback_op == WEFT_LOOPBACK_READ)
		read.sg_list = &data;
	else if (frag->loopback_op == WEFT_LOOPBACK_WRITE)
		write.sg_list = &data;
	else if (frag->len)
		memcpy(words, frag->data, frag->len);
	return post_send(ep, frag->len && frag->loopback_op != WEFT_LOOPBACK_READ ? &write : &read);
}

/*
 * Verbs does not promise in what order the bytes of a write appear. So a control message has
 * arrived only when the slot's checksum matches both its words and the expected sequence number. An
 * empty slot never matches.
 */
static uint64_t ctrl_csum(const uint64_t *words, uint64_t number)
{
	uint64_t csum = number + 1;

#pragma GCC unroll 7
	for (size_t i = 0; i < WEFT_CTRL_MSG_BYTES / 8; i++)
		csum = (csum ^ words[i]) * UINT64_C(0x9e3779b97f4a7c15);
	return csum;
}

static inline void fill_slot(struct weft_ib_ep *ep, struct weft_ib_ctrl_slot *slot, const void *msg)
{
	uint64_t number = ep->ctrl_sent++;

	memcpy(slot->words, msg, WEFT_CTRL_MSG_BYTES);
	slot->csum = ctrl_csum(slot->words, number);
}

WEFT_NOINLINE int weft_ib_write_ctrl_area(struct weft_ib_ep *ep, size_t offset, uint32_t len)
{
	struct ibv_sge sge = { (uintptr_t)ep->ctrl_area + offset, len, ep->ctrl_area_mr->lkey };
	struct ibv_send_wr wr = {
		.sg_list = &sge,
		.num_sge = len != 0,
		.opcode = IBV_WR_RDMA_WRITE,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = { ep->peer.ctrl_area_addr + offset, ep->peer.ctrl_area_rkey },
	};

	if (ep->sender) {
		wr.wr_id = CTRL_WR_ID;
		ep->ctrl_wrs_pending++;
	} else {
		wr.wr_id = ++ep->sq_posted;
	}
	return post_send(ep, &wr);
}

/*
 * A sender has control messages only at set-up and when the path changes, and sends one at a time.
 */
static int sender_send_ctrl(struct weft_ep *base, const void *msg, unsigned count)
{
	struct weft_ib_ep *ep = weft_ib_ep_of(base);
	struct weft_ib_ctrl_slot *slot =
		&ep->ctrl_area->to_receiver[ep->ctrl_sent % WEFT_SENDER_CTRL_DEPTH];

	if (count != 1 || ep->ctrl_wrs_pending == WEFT_IB_CTRL_WRS)
		return -EAGAIN;
	fill_slot(ep, slot, msg);
	return weft_ib_write_ctrl_area(ep, (size_t)((char *)slot - (char *)ep->ctrl_area),
				       sizeof(*slot));
}

/* Send count control messages in one write. Their slots must not wrap round the ring. */
static inline int write_slots(struct weft_ib_ep *ep, const char *msgs, unsigned count)
{
	size_t first = ep->ctrl_sent % WEFT_RECEIVER_CTRL_DEPTH;
	struct weft_ib_ctrl_slot *slot = &ep->ctrl_area->to_sender[first];
	struct ibv_send_wr *wr = &ep->wr;

	ep->sge.addr = (uintptr_t)slot;
	ep->sge.length = count * (uint32_t)sizeof(*slot);
	wr->wr_id = ++ep->sq_posted;
	wr->send_flags = (ep->sq_posted % SIGNAL_EVERY ? 0 : IBV_SEND_SIGNALED) |
			 (ep->sge.length <= ep->max_inline ? IBV_SEND_INLINE : 0);
	wr->wr.rdma.remote_addr = ep->peer.ctrl_area_addr + first * sizeof(*slot);
	for (unsigned i = 0; i < count; i++, slot++, msgs += WEFT_CTRL_MSG_BYTES)
		fill_slot(ep, slot, msgs);
	return post_send(ep, wr);
}

WEFT_NOINLINE static int write_ctrl_batch(struct weft_ib_ep *ep, const char *msgs, unsigned count)
{
	int err = 0;

	while (count && !err) {
		unsigned run = WEFT_MIN(
			count, WEFT_RECEIVER_CTRL_DEPTH -
				       (unsigned)(ep->ctrl_sent % WEFT_RECEIVER_CTRL_DEPTH));

		err = write_slots(ep, msgs, run);
		msgs += (size_t)run * WEFT_CTRL_MSG_BYTES;
		count -= run;
	}
	return err;
}

/*
 * The adapter acknowledges fragments by itself, so a count of 0 sends nothing. The call needs three
 * free entries in the send queue: two for a batch that wraps, and one for a keepalive.
 */
static int receiver_send_ctrl(struct weft_ep *base, const void *msgs, unsigned count)
{
	struct weft_ib_ep *ep = weft_ib_ep_of(base);

	if (weft_unlikely(ep->sq_posted - ep->sq_completed > WEFT_IB_RECEIVER_SQ_DEPTH - 3))
		return -EAGAIN;
	return count == 1 ? write_slots(ep, msgs, 1) : write_ctrl_batch(ep, msgs, count);
}

static inline bool is_written(const volatile struct weft_ib_ctrl_slot *slot)
{
	return slot->csum != 0;
}

WEFT_INLINE void poll_ctrl_ring(struct weft_ib_ep *ep, struct weft_ib_ctrl_slot *ring, size_t size)
{
	while (is_written(ep->ctrl_next)) {
		/* Check a copy, since the adapter may still be writing the slot. */
		struct weft_ib_ctrl_slot copy = *ep->ctrl_next;
		int err;

		/* This keeps the compiler from reading the slot again in place of the copy. */
		__asm__ volatile("" : "+m"(copy));
		if (copy.csum != ctrl_csum(copy.words, ep->ctrl_received))
			return;
		/* Clear the slot first: acting on the message lets the peer reuse the slot. */
		ep->ctrl_next->csum = 0;
		ep->ctrl_next = &ring[++ep->ctrl_received % size];
		err = ep->base.upcalls->on_ctrl(&ep->base, copy.words);
		if (weft_unlikely(err)) {
			weft_ib_failed(ep, -err, "a control message makes no sense");
			return;
		}
	}
}

WEFT_NOINLINE static void poll_sender_ctrl(struct weft_ib_ep *ep)
{
	poll_ctrl_ring(ep, ep->ctrl_area->to_receiver, WEFT_SENDER_CTRL_DEPTH);
}

/* Receives are all alike, and posting only reads them, so every endpoint posts this one chain. */
static struct ibv_recv_wr recv_chain[RECV_BATCH];

__attribute__((constructor)) static void link_recv_chain(void)
{
	for (size_t i = 0; i < RECV_BATCH; i++) {
		recv_chain[i].wr_id = RECV_WR_ID;
		recv_chain[i].next = i + 1 < RECV_BATCH ? &recv_chain[i + 1] : NULL;
	}
}

WEFT_NOINLINE int weft_ib_post_recvs(struct weft_ib_ep *ep, unsigned count)
{
	struct ibv_recv_wr *bad;
	int err = 0;

	for (; count >= RECV_BATCH && !err; count -= RECV_BATCH)
		err = ibv_post_recv(ep->qp, recv_chain, &bad);
	ep->recvs_consumed = count;
	return err ? weft_ib_call_failed(ep, "post receives", err) : 0;
}

static inline void complete_recv(struct weft_ib_ep *ep, const struct ibv_wc *wc)
{
	uint32_t number = atomic_load_explicit(&ep->base.delivered, memory_order_relaxed);
	struct weft_frag_hdr hdr = { .imm = be32toh(wc->imm_data) };
	uint32_t len = wc->byte_len;
	int err;

	if (hdr.imm & IMM_SPLIT) {
		hdr.imm &= ~IMM_SPLIT;
		len = ep->ctrl_area->lengths[number % WEFT_ARRAY_SIZE(ep->ctrl_area->lengths)];
	}
	ep->recvs_consumed++;
	atomic_store_explicit(&ep->base.delivered, number + 1, memory_order_relaxed);
	err = ep->base.upcalls->on_frag(&ep->base, &hdr, len);
	if (weft_unlikely(err))
		weft_ib_failed(ep, -err, "a fragment does not fit its message");
}

static inline int poll_cq(struct weft_ib_ep *ep, struct ibv_wc *wcs)
{
	int count = ibv_poll_cq(ep->cq, POLL_BATCH, wcs);

	if (weft_unlikely(count < 0))
		weft_ib_call_failed(ep, "poll a completion queue", EIO);
	return count;
}

/*
 * Handle a batch that may have errors or control work requests. Returns how many fragments the
 * batch delivered.
 */
WEFT_NOINLINE static int complete_mixed_sends(struct weft_ib_ep *ep, const struct ibv_wc *wcs,
					      int count)
{
	int frags = 0;

	for (const struct ibv_wc *wc = wcs; wc < wcs + count; wc++) {
		if (wc->status != IBV_WC_SUCCESS) {
			weft_ib_completion_failed(ep, wc);
			break;
		}
		if (wc->wr_id == CTRL_WR_ID) {
			ep->ctrl_wrs_pending--;
			ep->ctrl_wrs_done++;
		} else {
			frags++;
		}
	}
	return frags;
}

/* Completions come in order, so if the last one succeeded, all of them did. */
WEFT_INLINE int progress_sends(struct weft_ib_ep *ep)
{
	uint32_t delivered = atomic_load_explicit(&ep->base.delivered, memory_order_relaxed);
	struct ibv_wc wcs[POLL_BATCH];
	int count = poll_cq(ep, wcs), frags = count;

	if (count <= 0)
		return count;
	/* One test covers both rare cases, since IBV_WC_SUCCESS is 0. */
	if (weft_unlikely(wcs[count - 1].status | ep->ctrl_wrs_pending))
		frags = complete_mixed_sends(ep, wcs, count);
	atomic_store_explicit(&ep->base.delivered, delivered + (uint32_t)frags,
			      memory_order_relaxed);
	return count;
}

/* No receive succeeds after one has failed, so all of them count as consumed. */
WEFT_COLD static void receiver_failed(struct weft_ib_ep *ep, const struct ibv_wc *wc)
{
	if (wc->wr_id == RECV_WR_ID)
		ep->recvs_consumed = WEFT_IB_RECVS;
	weft_ib_completion_failed(ep, wc);
}

WEFT_INLINE int progress_recvs(struct weft_ib_ep *ep)
{
	struct ibv_wc wcs[POLL_BATCH];
	int count = poll_cq(ep, wcs);

	for (int i = 0; i < count; i++) {
		if (weft_unlikely(wcs[i].status != IBV_WC_SUCCESS))
			receiver_failed(ep, &wcs[i]);
		else if (weft_unlikely(wcs[i].wr_id != RECV_WR_ID))
			ep->sq_completed = (uint32_t)wcs[i].wr_id;
		else
			complete_recv(ep, &wcs[i]);
	}
	return count;
}

int weft_ib_progress(struct weft_ib_ep *ep)
{
	return ep->sender ? progress_sends(ep) : progress_recvs(ep);
}

static int receiver_poll(struct weft_ep *base)
{
	struct weft_ib_ep *ep = weft_ib_ep_of(base);

	if (weft_unlikely(is_written(ep->ctrl_next)))
		poll_sender_ctrl(ep);
	progress_recvs(ep);
	if (weft_unlikely(ep->recvs_consumed >= RECV_BATCH) && !ep->err)
		weft_ib_post_recvs(ep, ep->recvs_consumed);
	return ep->err;
}

static int sender_poll(struct weft_ep *base)
{
	struct weft_ib_ep *ep = weft_ib_ep_of(base);

	poll_ctrl_ring(ep, ep->ctrl_area->to_sender, WEFT_RECEIVER_CTRL_DEPTH);
	if (atomic_load_explicit(&base->launched, memory_order_relaxed) !=
		    atomic_load_explicit(&base->delivered, memory_order_relaxed) ||
	    weft_unlikely(ep->ctrl_wrs_pending))
		progress_sends(ep);
	return ep->err;
}

static int flusher_poll(struct weft_ep *base)
{
	struct weft_ib_ep *ep = weft_ib_ep_of(base);

	weft_ib_progress(ep);
	return ep->err;
}

/* Each role has only the operations that the core asks of it. */
#define COMMON_OPS                                                                                 \
	.get_address = weft_ib_ep_get_address, .connect = weft_ib_connect,                         \
	.get_progress = weft_ib_get_progress, .keepalive = weft_ib_keepalive,                      \
	.fence = weft_ib_fence, .close = weft_ib_close

#define SENDER_OPS                                                                                 \
	COMMON_OPS, .cork = sender_cork, .send_ctrl = sender_send_ctrl, .poll = sender_poll

const struct weft_lane_ops weft_ib_sender_ops = { SENDER_OPS, .post_frag = sender_post_frag };
static const struct weft_lane_ops corked_ops = { SENDER_OPS, .post_frag = corked_post_frag };
const struct weft_lane_ops weft_ib_receiver_ops = { COMMON_OPS, .send_ctrl = receiver_send_ctrl,
						    .poll = receiver_poll };
const struct weft_lane_ops weft_ib_flusher_ops = { COMMON_OPS, .post_frag = flusher_post_frag,
						   .poll = flusher_poll };
