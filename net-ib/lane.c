/*
 * The verbs data path. A note is one write into the peer's mailbox, a piece is one write with
 * its ticket as the immediate, and the piece's send completion is its acknowledgement.
 */
#include <endian.h>
#include <string.h>

#include "base/module.h"
#include "net-ib/ib.h"

#define REAP_BATCH 16
#define RECV_BATCH 128   /* receives are posted again this many to a call */
#define SIGNAL_EVERY 256 /* notes; a completion frees the queue entries before it too */
#define RECV_ID UINT64_MAX
#define ERRAND_ID 1      /* a piece has 0 */
#define APART (1u << 31) /* in an immediate; tickets of pieces this large never reach it */

static int post(struct weft_ib_lane *ib, struct ibv_send_wr *wr)
{
	struct ibv_send_wr *bad;
	int err = ibv_post_send(ib->qp, wr, &bad);

	return weft_unlikely(err) ? weft_ib_call_failed(ib, "post a write", err) : 0;
}

static uint32_t count_launch(struct weft_ep *lane)
{
	uint32_t number = atomic_load_explicit(&lane->launched, memory_order_relaxed);

	atomic_store_explicit(&lane->launched, number + 1, memory_order_relaxed);
	return number;
}

/*
 * Adapters route only plain writes adaptively. So the data goes as one, and a second write, of its
 * length, brings the immediate; a queue pair completes that only when all before it has landed.
 */
WEFT_NOINLINE static int put_apart(struct weft_ib_lane *ib, const struct weft_frag *piece,
				   uint32_t number)
{
	size_t entry = number % WEFT_ARRAY_SIZE(ib->mailbox->lengths);
	struct ibv_sge sge = { (uintptr_t)piece->data, piece->len, piece->lkey };
	struct ibv_send_wr data = { .next = &ib->write,
				    .sg_list = &sge,
				    .num_sge = 1,
				    .opcode = IBV_WR_RDMA_WRITE,
				    .wr.rdma = { piece->remote_addr, piece->rkey } };
	struct ibv_send_wr *notice = &ib->write;

	ib->mailbox->lengths[entry] = piece->len;
	ib->sge = (struct ibv_sge){ (uintptr_t)&ib->mailbox->lengths[entry], sizeof(uint32_t),
				    ib->mailbox_mr->lkey };
	notice->num_sge = 1;
	notice->send_flags = IBV_SEND_SIGNALED | (ib->max_inline ? IBV_SEND_INLINE : 0);
	notice->imm_data = htobe32(piece->hdr.imm | APART);
	notice->wr.rdma.remote_addr = ib->peer.mailbox_addr +
				      offsetof(struct weft_ib_mailbox, lengths) +
				      entry * sizeof(uint32_t);
	notice->wr.rdma.rkey = ib->peer.mailbox_rkey;
	return post(ib, &data);
}

static int ib_put(struct weft_ep *lane, const struct weft_frag *piece)
{
	struct weft_ib_lane *ib = weft_ib_lane_of(lane);
	uint32_t number = count_launch(lane);
	struct ibv_send_wr *wr = &ib->write;

	wr->opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
	if (piece->len > ib->max_joined)
		return put_apart(ib, piece, number);
	ib->sge = (struct ibv_sge){ (uintptr_t)piece->data, piece->len, piece->lkey };
	wr->num_sge = piece->len != 0; /* to some adapters a length of 0 means 2 GiB */
	wr->send_flags = IBV_SEND_SIGNALED |
			 (piece->len <= ib->max_inline && !piece->in_gpu ? IBV_SEND_INLINE : 0);
	wr->imm_data = htobe32(piece->hdr.imm);
	wr->wr.rdma.remote_addr = piece->remote_addr;
	wr->wr.rdma.rkey = piece->rkey;
	return post(ib, wr);
}

/* The first word of its cell is what it writes, and the second is where it reads to. */
static int flusher_put(struct weft_ep *lane, const struct weft_frag *piece)
{
	struct weft_ib_lane *ib = weft_ib_lane_of(lane);
	uint64_t *words = ib->mailbox->to_sender[0].words;
	struct ibv_sge source = { (uintptr_t)words, piece->len, ib->mailbox_mr->lkey };
	struct ibv_sge sink = { (uintptr_t)(words + 1), 1, ib->mailbox_mr->lkey };
	struct ibv_send_wr read = { .sg_list = &sink,
				    .num_sge = 1,
				    .opcode = IBV_WR_RDMA_READ,
				    .send_flags = IBV_SEND_SIGNALED,
				    .wr.rdma = { piece->remote_addr, piece->rkey } };
	struct ibv_send_wr write = { .next = &read,
				     .sg_list = &source,
				     .num_sge = 1,
				     .opcode = IBV_WR_RDMA_WRITE,
				     .wr.rdma = { piece->remote_addr, piece->rkey } };

	count_launch(lane);
	if (!piece->len)
		return post(ib, &read);
	memcpy(words, piece->data, piece->len);
	return post(ib, &write);
}

/*
 * Verbs does not promise in what order the bytes of a write appear, so a cell counts as there only
 * when its seal matches both its words and its place in the sequence. An empty cell never does.
 */
static uint64_t seal_of(const uint64_t *words, uint64_t number)
{
	uint64_t seal = number + 1;

#pragma GCC unroll 7
	for (size_t i = 0; i < WEFT_CTRL_MSG_BYTES / 8; i++)
		seal = (seal ^ words[i]) * UINT64_C(0x9e3779b97f4a7c15);
	return seal;
}

static inline void fill_cell(struct weft_ib_lane *ib, struct weft_ib_cell *cell, const void *note)
{
	memcpy(cell->words, note, WEFT_CTRL_MSG_BYTES);
	cell->seal = seal_of(cell->words, ib->told++);
}

WEFT_NOINLINE int weft_ib_write_mailbox(struct weft_ib_lane *ib, size_t offset, uint32_t len)
{
	struct ibv_sge sge = { (uintptr_t)ib->mailbox + offset, len, ib->mailbox_mr->lkey };
	struct ibv_send_wr wr = {
		.wr_id = ib->sender ? ERRAND_ID : ++ib->notes_posted,
		.sg_list = &sge,
		.num_sge = len != 0,
		.opcode = IBV_WR_RDMA_WRITE,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = { ib->peer.mailbox_addr + offset, ib->peer.mailbox_rkey },
	};

	ib->errands += ib->sender;
	return post(ib, &wr);
}

/* A sender has notes only when a lane has failed, and one at a time. */
static int sender_tell(struct weft_ep *lane, const void *note, unsigned count)
{
	struct weft_ib_lane *ib = weft_ib_lane_of(lane);
	struct weft_ib_cell *cell = &ib->mailbox->to_receiver[ib->told % WEFT_SENDER_CTRL_DEPTH];

	if (count != 1 || ib->errands == WEFT_IB_ERRANDS)
		return -EAGAIN;
	fill_cell(ib, cell, note);
	return weft_ib_write_mailbox(ib, (size_t)((char *)cell - (char *)ib->mailbox),
				     sizeof(*cell));
}

/* Write count cells that do not wrap. */
static inline int write_cells(struct weft_ib_lane *ib, const char *notes, unsigned count)
{
	size_t first = ib->told % WEFT_RECEIVER_CTRL_DEPTH;
	struct weft_ib_cell *cell = &ib->mailbox->to_sender[first];
	struct ibv_send_wr *wr = &ib->write;

	ib->sge = (struct ibv_sge){ (uintptr_t)cell, count * (uint32_t)sizeof(*cell),
				    ib->mailbox_mr->lkey };

	for (unsigned i = 0; i < count; i++, cell++, notes += WEFT_CTRL_MSG_BYTES)
		fill_cell(ib, cell, notes);
	wr->wr_id = ++ib->notes_posted;
	wr->num_sge = 1;
	wr->opcode = IBV_WR_RDMA_WRITE;
	wr->send_flags = (ib->notes_posted % SIGNAL_EVERY ? 0 : IBV_SEND_SIGNALED) |
			 (ib->sge.length <= ib->max_inline ? IBV_SEND_INLINE : 0);
	wr->wr.rdma.remote_addr = ib->peer.mailbox_addr + first * sizeof(*cell);
	wr->wr.rdma.rkey = ib->peer.mailbox_rkey;
	return post(ib, wr);
}

WEFT_NOINLINE static int write_group(struct weft_ib_lane *ib, const char *notes, unsigned count)
{
	int err = 0;

	while (count && !err) {
		unsigned run =
			WEFT_MIN(count, WEFT_RECEIVER_CTRL_DEPTH -
						(unsigned)(ib->told % WEFT_RECEIVER_CTRL_DEPTH));

		err = write_cells(ib, notes, run);
		notes += (size_t)run * WEFT_CTRL_MSG_BYTES;
		count -= run;
	}
	return err;
}

/* The adapter acknowledges by itself. The queue keeps room for a wrap and for a probe. */
static int receiver_tell(struct weft_ep *lane, const void *notes, unsigned count)
{
	struct weft_ib_lane *ib = weft_ib_lane_of(lane);

	if (weft_unlikely(ib->notes_posted - ib->notes_retired > WEFT_IB_NOTE_DEPTH - 3))
		return -EAGAIN;
	return count == 1 ? write_cells(ib, notes, 1) : write_group(ib, notes, count);
}

WEFT_INLINE void read_cells(struct weft_ib_lane *ib, struct weft_ib_cell *ring, size_t size)
{
	for (;;) {
		const volatile struct weft_ib_cell *cell = &ring[ib->heard % size];
		uint64_t words[WEFT_ARRAY_SIZE(cell->words)], seal = cell->seal;
		int err;

		if (!seal)
			return;
		/* Judge a copy, since the adapter may still be writing the cell. */
#pragma GCC unroll 7
		for (size_t i = 0; i < WEFT_ARRAY_SIZE(words); i++)
			words[i] = cell->words[i];
		if (seal != seal_of(words, ib->heard))
			return;
		/* Cleared first: acting on the note is what lets the peer reuse the cell. */
		ring[ib->heard++ % size].seal = 0;
		err = ib->lane.upcalls->on_ctrl(&ib->lane, words);
		if (weft_unlikely(err)) {
			weft_ib_failed(ib, -err, "a note makes no sense");
			return;
		}
	}
}

WEFT_NOINLINE static void hear_sender(struct weft_ib_lane *ib)
{
	read_cells(ib, ib->mailbox->to_receiver, WEFT_SENDER_CTRL_DEPTH);
}

WEFT_NOINLINE int weft_ib_post_recvs(struct weft_ib_lane *ib, unsigned count)
{
	struct ibv_recv_wr chain[RECV_BATCH], *bad;
	int err = 0;

	for (size_t i = 0; i < RECV_BATCH; i++)
		chain[i] = (struct ibv_recv_wr){ .wr_id = RECV_ID, .next = &chain[i + 1] };
	chain[RECV_BATCH - 1].next = NULL;
	for (; count >= RECV_BATCH && !err; count -= RECV_BATCH)
		err = ibv_post_recv(ib->qp, chain, &bad);
	ib->recvs_spent = count;
	return err ? weft_ib_call_failed(ib, "post receives", err) : 0;
}

static inline void land(struct weft_ib_lane *ib, const struct ibv_wc *wc)
{
	uint32_t number = atomic_load_explicit(&ib->lane.delivered, memory_order_relaxed);
	struct weft_frag_hdr label = { .imm = be32toh(wc->imm_data) };
	uint32_t len = wc->byte_len;
	int err;

	if (label.imm & APART) {
		label.imm &= ~APART;
		len = ib->mailbox->lengths[number % WEFT_ARRAY_SIZE(ib->mailbox->lengths)];
	}
	ib->recvs_spent++;
	atomic_store_explicit(&ib->lane.delivered, number + 1, memory_order_relaxed);
	err = ib->lane.upcalls->on_frag(&ib->lane, &label, len);
	if (weft_unlikely(err))
		weft_ib_failed(ib, -err, "a piece does not fit its message");
}

static inline int poll_completions(struct weft_ib_lane *ib, struct ibv_wc *wcs)
{
	int count = ibv_poll_cq(ib->cq, REAP_BATCH, wcs);

	if (weft_unlikely(count < 0))
		weft_ib_call_failed(ib, "poll a completion queue", EIO);
	return count;
}

/* Returns how many of the completions are of pieces that were delivered. */
WEFT_NOINLINE static int sort_out(struct weft_ib_lane *ib, const struct ibv_wc *wcs, int count)
{
	int pieces = 0;

	for (const struct ibv_wc *wc = wcs; wc < wcs + count; wc++) {
		if (wc->status != IBV_WC_SUCCESS) {
			weft_ib_completion_failed(ib, wc);
			break;
		}
		pieces += wc->wr_id != ERRAND_ID;
		ib->errands -= wc->wr_id == ERRAND_ID;
		ib->errands_done += wc->wr_id == ERRAND_ID;
	}
	return pieces;
}

/* Completions come in order, so if the last is good, all are. */
WEFT_INLINE int reap_sends(struct weft_ib_lane *ib)
{
	uint32_t delivered = atomic_load_explicit(&ib->lane.delivered, memory_order_relaxed);
	struct ibv_wc wcs[REAP_BATCH];
	int count = poll_completions(ib, wcs), good = count;

	if (count <= 0)
		return count;
	if (weft_unlikely(wcs[count - 1].status | ib->errands))
		good = sort_out(ib, wcs, count);
	atomic_store_explicit(&ib->lane.delivered, delivered + (uint32_t)good,
			      memory_order_relaxed);
	return count;
}

/* No receive succeeds after one that has failed, so all count as spent. */
WEFT_COLD static void receiver_failed(struct weft_ib_lane *ib, const struct ibv_wc *wc)
{
	if (wc->wr_id == RECV_ID)
		ib->recvs_spent = WEFT_IB_RECVS;
	weft_ib_completion_failed(ib, wc);
}

WEFT_INLINE int reap_receives(struct weft_ib_lane *ib)
{
	struct ibv_wc wcs[REAP_BATCH];
	int count = poll_completions(ib, wcs);

	for (int i = 0; i < count; i++) {
		if (weft_unlikely(wcs[i].status != IBV_WC_SUCCESS))
			receiver_failed(ib, &wcs[i]);
		else if (weft_unlikely(wcs[i].wr_id != RECV_ID))
			ib->notes_retired = (uint32_t)wcs[i].wr_id;
		else
			land(ib, &wcs[i]);
	}
	return count;
}

int weft_ib_reap(struct weft_ib_lane *ib)
{
	return ib->sender ? reap_sends(ib) : reap_receives(ib);
}

static int poll_receiver(struct weft_ep *lane)
{
	struct weft_ib_lane *ib = weft_ib_lane_of(lane);
	const volatile struct weft_ib_cell *cell =
		&ib->mailbox->to_receiver[ib->heard % WEFT_SENDER_CTRL_DEPTH];

	if (weft_unlikely(cell->seal))
		hear_sender(ib);
	reap_receives(ib);
	if (weft_unlikely(ib->recvs_spent >= RECV_BATCH) && !ib->err)
		weft_ib_post_recvs(ib, ib->recvs_spent);
	return ib->err;
}

static int poll_sender(struct weft_ep *lane)
{
	struct weft_ib_lane *ib = weft_ib_lane_of(lane);

	read_cells(ib, ib->mailbox->to_sender, WEFT_RECEIVER_CTRL_DEPTH);
	if (atomic_load_explicit(&lane->launched, memory_order_relaxed) !=
		    atomic_load_explicit(&lane->delivered, memory_order_relaxed) ||
	    weft_unlikely(ib->errands))
		reap_sends(ib);
	return ib->err;
}

static int poll_flusher(struct weft_ep *lane)
{
	struct weft_ib_lane *ib = weft_ib_lane_of(lane);

	weft_ib_reap(ib);
	return ib->err;
}

static const struct weft_rail_ops rail_ops = {
	.discover = weft_ib_survey,
	.create_ep = weft_ib_open,
	.reg_mr = weft_ib_pin,
	.dereg_mr = weft_ib_unpin,
	.get_address = weft_ib_locate,
	.affinity = weft_ib_affinity,
	.count_address_pairs = weft_ib_count_pairs,
};

const struct weft_transport weft_ib_transport = {
	.name = "ib",
	.title = "RDMA",
	.bit = WEFT_IB,
	.one_sided = true,
	.rail_ops = &rail_ops,
};

/* Each kind of endpoint has only the operations that it is asked for. */
#define COMMON_OPS                                                                                 \
	.get_address = weft_ib_describe, .connect = weft_ib_connect,                               \
	.unacked_ns = weft_ib_silence, .fence = weft_ib_fence, .close = weft_ib_close

const struct weft_lane_ops weft_ib_sender = { COMMON_OPS, .post_frag = ib_put,
					      .send_ctrl = sender_tell, .poll = poll_sender };
const struct weft_lane_ops weft_ib_receiver = { COMMON_OPS, .send_ctrl = receiver_tell,
						.poll = poll_receiver };
const struct weft_lane_ops weft_ib_flusher = { COMMON_OPS, .post_frag = flusher_put,
					       .poll = poll_flusher };

WEFT_MODULE(&weft_ib_transport);
