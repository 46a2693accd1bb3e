/* Links within a host: their rings are in the reader's GPU, or else in memory that both have
 * pinned. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "collectives/gpu/executor.h"
#include "collectives/gpu/gpu.h"

static size_t bytes_of(const struct weft_fifo *fifo)
{
	return (size_t)weft_rings_of(fifo->comm, fifo->channel) *
	       weft_ring_bytes(fifo->comm, fifo->channel);
}

int weft_link_make(struct weft_fifo *fifo, unsigned path, int net_rings)
{
	struct weft_link *link = calloc(1, sizeof(*link) + (size_t)net_rings * sizeof(*link->net));

	if (!link)
		return -ENOMEM;
	link->fifo = fifo;
	link->flags = path;
	fifo->comm->gpu->lends |= path & WEFT_LINK_ZCOPY;
	fifo->gpu = link;
	fifo->memory_bytes = WEFT_ROUND_UP(bytes_of(fifo), (size_t)getpagesize());
	return weft_gpu_carve(fifo->comm,
			      (size_t)weft_rings_of(fifo->comm, fifo->channel) *
				      sizeof(*link->counts),
			      (void **)&link->counts);
}

void weft_link_close(struct weft_fifo *fifo)
{
	if (fifo->gpu)
		weft_plan_free(fifo->gpu->program.plan);
	free(fifo->gpu);
}

static bool is_in_reach(const struct weft_comm *comm, int rank)
{
	return comm->peers[rank].host == comm->peers[comm->rank].host && comm->gpu->reaches[rank] &&
	       comm->gpu->reaches[comm->rank];
}

/* Over PCIe a write to a slot beats a read of the buffer. Both ends answer alike. */
bool weft_link_is_windowed(const struct weft_comm *comm, int rank)
{
	if (!is_in_reach(comm, rank) ||
	    weft_comm_seat_of(comm, WEFT_MAX(rank, comm->rank)) >= WEFT_IPC_LOCAL_RANKS)
		return false;
	return weft_peers_share_gpu(&comm->peers[rank], &comm->peers[comm->rank])
		       ? !weft_comm_shares_process(comm, rank)
		       : WEFT_MIN(comm->gpu->reaches[rank], comm->gpu->reaches[comm->rank]) >=
				 WEFT_PEER_ACCESS_FAST_READS;
}

static unsigned path_between_gpus(const struct weft_fifo *fifo)
{
	const struct weft_comm *comm = fifo->comm;
	bool lines = weft_band_of(fifo->channel) / WEFT_TRAFFICS != WEFT_LL128 ||
		     comm->gpu->peer_access == WEFT_PEER_ACCESS_WHOLE_LINES;
	bool lends = weft_slots_of(fifo->channel) == WEFT_RING_SLOTS;
	unsigned path = comm->gpu->info.has_cheap_fence && !comm->config.cheap_fence_off
				? WEFT_LINK_UNCACHED
				: 0;

	if (lends && weft_link_is_windowed(comm, fifo->peer))
		path |= WEFT_LINK_ZCOPY | WEFT_LINK_IPC_REG;
	if (weft_peers_share_gpu(&comm->peers[fifo->peer], &comm->peers[comm->rank]))
		return path |
		       (lends && weft_comm_shares_process(comm, fifo->peer) ? WEFT_LINK_ZCOPY : 0);
	return path | WEFT_LINK_REMOTE | (lines ? 0 : WEFT_LINK_MEMORY_FENCE);
}

static int offer_gpu_memory(struct weft_fifo *fifo, union weft_offer *offer)
{
	int err = weft_link_make(fifo, path_between_gpus(fifo), 0);

	if (!err)
		err = weft_gpu_allocate(fifo->comm, fifo->memory_bytes, (void **)&fifo->gpu->rings);
	if (err)
		return err;
	if (!weft_comm_shares_process(fifo->comm, fifo->peer))
		return fifo->comm->gpu->runtime->export_memory(fifo->gpu->rings, offer->handles[0]);
	offer->address = fifo->gpu->rings;
	return 0;
}

static int take_gpu_memory(struct weft_fifo *fifo, const union weft_offer *offer)
{
	int err = weft_link_make(fifo, path_between_gpus(fifo), 0);

	if (err)
		return err;
	if (weft_comm_shares_process(fifo->comm, fifo->peer)) {
		fifo->gpu->rings = offer->address;
		return 0;
	}
	if (fifo->comm->gpu->runtime->import_memory(offer->handles[0], (void **)&fifo->gpu->rings))
		return weft_comm_fail(
			fifo->comm, -ENOEXEC,
			"cannot open the GPU memory of rank %d. If it has not exited, "
			"NCCL_P2P_DISABLE=1 does without",
			fifo->peer);
	return weft_gpu_keep_import(fifo->comm, fifo->gpu->rings);
}

static int make_in_host_memory(struct weft_fifo *fifo)
{
	bool lines = weft_band_of(fifo->channel) / WEFT_TRAFFICS != WEFT_LL128;
	int err = weft_link_make(fifo, WEFT_LINK_REMOTE | (lines ? 0 : WEFT_LINK_MEMORY_FENCE), 0);

	fifo->memory_bytes += (size_t)getpagesize(); /* for the head that names it */
	return err;
}

static int pin_shared(struct weft_fifo *fifo)
{
	void *memory = fifo->memory;
	int err = weft_gpu_pin(fifo->comm, &memory, fifo->memory_bytes, (void **)&fifo->gpu->rings);

	fifo->memory = NULL;
	if (!err)
		fifo->gpu->rings += getpagesize();
	return err;
}

static int offer_host_memory(struct weft_fifo *fifo, union weft_offer *offer)
{
	int err = make_in_host_memory(fifo);

	return err || (err = weft_shared_carrier.offer(fifo, offer)) ? err : pin_shared(fifo);
}

static int take_host_memory(struct weft_fifo *fifo, const union weft_offer *offer)
{
	int err = make_in_host_memory(fifo);

	return err || (err = weft_shared_carrier.take(fifo, offer)) ? err : pin_shared(fifo);
}

const struct weft_carrier *weft_gpu_carrier(const struct weft_fifo *fifo)
{
	static const struct weft_carrier between_gpus = { "P2P", offer_gpu_memory, take_gpu_memory,
							  NULL, weft_link_close };
	static const struct weft_carrier through_host = { "SHM", offer_host_memory,
							  take_host_memory, NULL, weft_link_close };

	if (is_in_reach(fifo->comm, fifo->peer) && !fifo->switched)
		return &between_gpus;
	return fifo->shared ? &through_host : &weft_proxy_carrier;
}
