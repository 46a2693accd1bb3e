/* Choosing the kind of a link, and the two kinds within a host. */
#include "collectives/exec/gpu/link.h"

#include <stdlib.h>
#include <unistd.h>

#include "collectives/comm/error.h"

int weft_link_ring_count(const struct weft_fifo *fifo)
{
	if (fifo->channel >= WEFT_P2P_CHANNEL)
		return weft_p2p_link_size(&fifo->comm->graph, fifo->ops->uses_network).rings;
	return weft_channel_rings(fifo->comm, fifo->channel);
}

int weft_link_create(struct weft_fifo *fifo, unsigned flags, int conns)
{
	struct weft_comm *comm = fifo->comm;
	size_t rings = (size_t)weft_link_ring_count(fifo);
	struct weft_link *link = fifo->link;

	WEFT_ASSERT(weft_lock_is_mine(&comm->run.lock));
	if (!link)
		link = calloc(1, sizeof(*link) + (size_t)conns * sizeof(*link->conns));
	if (!link)
		return -ENOMEM;
	fifo->link = link;
	link->fifo = fifo;
	link->flags = flags;
	link->ring_count = (int)rings;
	link->bytes = WEFT_ROUND_UP(rings * weft_channel_ring_bytes(comm, fifo->channel),
				    (size_t)getpagesize());
	if (flags & WEFT_LINK_ZCOPY)
		comm->gpu->has_zcopy_links = true;
	if (link->counts)
		return comm->gpu->runtime->upload(link->counts, NULL,
						  rings * sizeof(*link->counts));
	return weft_gpu_alloc_small(comm, WEFT_POOL_CACHED, rings * sizeof(*link->counts),
				    (void **)&link->counts);
}

void weft_link_destroy(struct weft_fifo *fifo)
{
	if (fifo->link)
		weft_program_free(&fifo->link->p2p_program);
	free(fifo->link);
}

static enum weft_peer_access peer_access_with(const struct weft_comm *comm, int rank)
{
	return comm->gpu->reach.with_rank[rank];
}

static bool shares_gpu(const struct weft_comm *comm, int rank)
{
	return weft_peers_share_gpu(&comm->peers[rank], &comm->peers[comm->rank]);
}

/*
 * Over PCIe a write to a slot beats a read of the buffer. Both ends of a link get the same answer.
 */
bool weft_link_needs_ipc_reg(const struct weft_comm *comm, int rank)
{
	enum weft_peer_access access = peer_access_with(comm, rank);

	if (access == WEFT_PEER_ACCESS_NONE ||
	    weft_comm_local_rank(comm, WEFT_MAX(rank, comm->rank)) >= WEFT_IPC_LOCAL_RANKS)
		return false;
	if (shares_gpu(comm, rank))
		return !weft_comm_shares_process(comm, rank);
	return access >= WEFT_PEER_ACCESS_FAST_READS;
}

/* On a GPU a channel's set is its protocol. */
static bool uses_ll128(const struct weft_fifo *fifo)
{
	return weft_channel_set(fifo->channel) == WEFT_LL128;
}

static unsigned p2p_link_flags(const struct weft_fifo *fifo)
{
	const struct weft_comm *comm = fifo->comm;
	bool allows_zcopy = weft_channel_traffic(fifo->channel) != WEFT_TRAFFIC_MSCCL;
	unsigned flags = 0;

	if (comm->gpu->info.has_cheap_fence && !comm->options.config.cheap_fence_off)
		flags |= WEFT_LINK_UNCACHED;
	if (allows_zcopy && weft_link_needs_ipc_reg(comm, fifo->peer))
		flags |= WEFT_LINK_ZCOPY | WEFT_LINK_IPC_REG;
	if (shares_gpu(comm, fifo->peer)) {
		if (allows_zcopy && weft_comm_shares_process(comm, fifo->peer))
			flags |= WEFT_LINK_ZCOPY;
		return flags;
	}
	if (uses_ll128(fifo) && comm->gpu->reach.worst != WEFT_PEER_ACCESS_WHOLE_LINES)
		flags |= WEFT_LINK_MEMORY_FENCE;
	return flags | WEFT_LINK_REMOTE;
}

/* What the reader of a link in GPU memory offers. It goes on the wire. */
struct p2p_offer {
	struct weft_gpu_share rings;
	int32_t first_credit; /* among the reader's in the writer's state, or -1 */
};

static_assert(sizeof(struct p2p_offer) <= sizeof(union weft_fifo_offer), "an offer holds one");

/*
 * A call need not use all the links of its plan, so a reader could end it and leave before the
 * writer has mapped their memory. A receive cannot end without its writer.
 */
static int confirm_mapping(struct weft_fifo *fifo)
{
	return fifo->channel == WEFT_P2P_CHANNEL ? 0 : weft_fifo_confirm(fifo);
}

/*
 * A writer that waits for a slot polls its own memory, since reading a peer's is slow and holds up
 * the link. So the reader counts its messages there, in a row that it gives out to its own links.
 */
static int32_t place_credits(struct weft_link *link)
{
	const struct weft_comm *comm = link->fifo->comm;
	struct weft_peer_credits *row = &comm->gpu->reach.credits[link->fifo->peer];

	if (!link->credits && row->words && row->used + link->ring_count <= WEFT_CREDITS) {
		link->credits = row->words + row->used;
		row->used += link->ring_count;
	}
	return link->credits ? (int32_t)(link->credits - row->words) : -1;
}

/* The clearing may queue behind any kernel, and the run lock must not be held for that long. */
static int p2p_make_offer(struct weft_fifo *fifo, union weft_fifo_offer *offer)
{
	struct weft_comm *comm = fifo->comm;
	const struct weft_gpu_runtime *runtime = comm->gpu->runtime;
	struct p2p_offer own = { 0 };
	int err = 0;

	if (!fifo->link || !fifo->link->rings) {
		err = weft_link_create(fifo, p2p_link_flags(fifo), 0);
		if (!err)
			err = weft_gpu_alloc_rings(comm, fifo->link->bytes, true,
						   (void **)&fifo->link->rings);
		if (!err)
			err = runtime->clear(fifo->link->rings, fifo->link->bytes);
	}
	if (!err && runtime->is_clearing())
		return -EAGAIN;
	if (!err)
		err = weft_gpu_share(comm, fifo->link->rings, fifo->link->bytes, 1, &own.rings);
	if (err)
		return err;
	fifo->link->ticket = own.rings.ticket;
	own.first_credit = place_credits(fifo->link);
	memcpy(offer, &own, sizeof(own));
	return 0;
}

static int p2p_accept_offer(struct weft_fifo *fifo, const union weft_fifo_offer *offer)
{
	struct weft_comm *comm = fifo->comm;
	int reader = weft_comm_local_rank(comm, fifo->peer);
	int err = weft_link_create(fifo, p2p_link_flags(fifo), 0);
	struct weft_link *link = fifo->link;
	struct p2p_offer theirs;

	memcpy(&theirs, offer, sizeof(theirs));
	if (err || theirs.first_credit < 0)
		return err;
	if (reader >= WEFT_CREDIT_LOCAL_RANKS ||
	    theirs.first_credit > WEFT_CREDITS - link->ring_count)
		return -EPROTO;
	if (link->credits) /* It has been suspended. */
		return comm->gpu->runtime->upload(
			link->credits, NULL, (size_t)link->ring_count * sizeof(*link->credits));
	link->credits = &comm->gpu->launch_hdr.state->credits[reader][theirs.first_credit];
	return 0;
}

static int map_rings(struct weft_fifo *fifo)
{
	struct weft_link *link = fifo->link;
	struct weft_gpu_import import;
	struct weft_gpu_share share;
	int err;

	memcpy(&share, fifo->offer, sizeof(share));
	err = weft_gpu_try_import(fifo->comm, fifo->peer, &share, &link->fetch, &import);
	if (err == -EAGAIN)
		return err;
	if (err == -ENOTCONN)
		return weft_refuse(ENOTCONN, "it has exited, or has destroyed its communicator");
	if (err == -ENOEXEC)
		return weft_refuse(ENOEXEC, "its GPU memory cannot be mapped. If it has not "
					    "exited, NCCL_P2P_DISABLE=1 does without");
	if (err)
		return weft_fail(-err, "its GPU memory cannot be fetched");
	link->rings = import.memory;
	link->mapping = import.mapping;
	return weft_gpu_adopt_import(fifo->comm, import.mapping);
}

static int p2p_connect(struct weft_fifo *fifo)
{
	int err = fifo->link->rings ? 0 : map_rings(fifo);

	return err ? err : confirm_mapping(fifo);
}

static void p2p_disconnect(struct weft_fifo *fifo)
{
	weft_fd_withdraw(&fifo->link->ticket);
	weft_gpu_free(fifo->comm, fifo->is_writer ? fifo->link->mapping : fifo->link->rings);
	fifo->link->rings = NULL;
}

static void p2p_close(struct weft_fifo *fifo)
{
	if (fifo->link) {
		weft_fd_withdraw(&fifo->link->ticket);
		weft_fd_fetch_cancel(&fifo->link->fetch);
	}
	weft_link_destroy(fifo);
}

static const char *p2p_transport_name(const struct weft_fifo *fifo)
{
	(void)fifo;
	return "P2P";
}

/* A link whose rings are in the reader's GPU memory. */
static const struct weft_fifo_ops p2p_link_ops = {
	.kind = WEFT_FIFO_GPU,
	.transport_name = p2p_transport_name,
	.make_offer = p2p_make_offer,
	.accept_offer = p2p_accept_offer,
	.connect = p2p_connect,
	.disconnect = p2p_disconnect,
	.close = p2p_close,
};

static int create_shm_link(struct weft_fifo *fifo)
{
	return weft_link_create(
		fifo, WEFT_LINK_REMOTE | (uses_ll128(fifo) ? WEFT_LINK_MEMORY_FENCE : 0), 0);
}

/* The first page of a segment has the secret that identifies it, and the rings follow. */
static size_t segment_bytes(const struct weft_link *link)
{
	return (size_t)getpagesize() + link->bytes;
}

static int adopt_segment(struct weft_link *link, void *segment)
{
	void *gpu_address;
	int err = weft_gpu_adopt_host(link->fifo->comm, segment, segment_bytes(link), &gpu_address);

	if (!err)
		link->rings = (char *)gpu_address + getpagesize();
	return err;
}

static int shm_make_offer(struct weft_fifo *fifo, union weft_fifo_offer *offer)
{
	void *segment;
	int err = create_shm_link(fifo);

	if (!err)
		err = weft_shm_segment_create(fifo, segment_bytes(fifo->link), offer, &segment);
	return err ? err : adopt_segment(fifo->link, segment);
}

static int shm_accept_offer(struct weft_fifo *fifo, const union weft_fifo_offer *offer)
{
	void *segment;
	int err = create_shm_link(fifo);

	if (!err)
		err = weft_shm_segment_attach(fifo, segment_bytes(fifo->link), offer, &segment);
	return err ? err : adopt_segment(fifo->link, segment);
}

static const char *shm_transport_name(const struct weft_fifo *fifo)
{
	(void)fifo;
	return "SHM";
}

/* A link whose rings are in shared host memory, which both ranks have pinned. */
static const struct weft_fifo_ops shm_link_ops = {
	.kind = WEFT_FIFO_GPU,
	.transport_name = shm_transport_name,
	.make_offer = shm_make_offer,
	.accept_offer = shm_accept_offer,
	.connect = confirm_mapping,
	.close = weft_link_destroy,
};

const struct weft_fifo_ops *weft_link_choose_ops(const struct weft_fifo *fifo)
{
	if (weft_channel_has_data_links(fifo->channel))
		return &weft_data_link_ops;
	if (!fifo->is_collnet && peer_access_with(fifo->comm, fifo->peer) != WEFT_PEER_ACCESS_NONE)
		return &p2p_link_ops;
	return weft_comm_shares_memory(fifo->comm, fifo->peer) ? &shm_link_ops : &weft_net_link_ops;
}
