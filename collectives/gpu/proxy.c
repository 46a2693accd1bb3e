/*
 * Links over a network. Each end has its rings in pinned memory, or its slots on the GPU where the
 * NIC reaches that, and the proxy stands in for the other end: it copies each slot to its twin,
 * with its flag in the prefix, over a connection for each ring. It knows nothing of plans, and so
 * needs no word of a launch or of a graph's replay.
 */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "collectives/fifo/table.h"
#include "collectives/gpu/gpu.h"
#include "gdr/gdr.h"

static int rings_of(const struct weft_fifo *fifo)
{
	return weft_rings_of(fifo->comm, fifo->channel);
}

/* Neither end needs to know where the other has its slots. */
static bool nics_reach_gpu(const struct weft_fifo *fifo)
{
	bool all = !fifo->comm->gpu->host_slots;

	for (int i = 0; all && i < rings_of(fifo); i++) {
		struct weft_gpu_direct nic = weft_table_gpu_direct(fifo->gpu->net[i].network);
		enum weft_path_type span = weft_network_nic(fifo, i)->path.type;
		int level = span <= WEFT_PATH_P2C   ? 1
			    : span == WEFT_PATH_PHB ? 3
						    : 4; /* as NCCL_NET_GDR_LEVEL has it */

		all = (nic.pointers || (nic.dmabufs && weft_gdr_can_export())) &&
		      level <= fifo->comm->config.gdr_level;
	}
	return all;
}

static int furnish(struct weft_link *link, bool apart)
{
	struct weft_comm *comm = link->fifo->comm;
	size_t bytes = link->fifo->memory_bytes;
	int err;

	link->host = link->slots = NULL;
	link->flags = (link->flags & ~(unsigned)WEFT_LINK_SPLIT) | (apart ? WEFT_LINK_SPLIT : 0);
	link->flushes = apart && (comm->gpu->info.needs_flush ||
				  weft_table_gpu_direct(link->fifo->network).forces_flush);
	err = apart ? weft_gpu_allocate(comm, bytes, (void **)&link->slots) : 0;
	return err ? err
		   : weft_gpu_pin(comm, (void **)&link->host, apart ? (size_t)getpagesize() : bytes,
				  (void **)&link->rings);
}

/* Memory comes first, while no kernel can be waiting for this link. */
static int make(struct weft_fifo *fifo)
{
	int err = weft_link_make(fifo,
				 WEFT_LINK_REMOTE | WEFT_LINK_MEMORY_FENCE | WEFT_LINK_PROXIED |
					 (fifo->switched ? WEFT_LINK_COLLNET : 0),
				 rings_of(fifo));

	for (int i = 0; !err && i < rings_of(fifo); i++)
		fifo->gpu->net[i].network = weft_network_of(fifo, i);
	return err ? err : furnish(fifo->gpu, nics_reach_gpu(fifo));
}

static int offer_rings(struct weft_fifo *fifo, union weft_offer *offer)
{
	int err = make(fifo);

	for (int i = 0; !err && i < rings_of(fifo); i++)
		err = weft_table_listen(fifo->gpu->net[i].network, offer->handles[i],
					&fifo->gpu->net[i].listening);
	return err;
}

static int take_rings(struct weft_fifo *fifo, const union weft_offer *offer)
{
	(void)offer;
	return make(fifo);
}

static void deregister_rings(struct weft_link *link)
{
	for (struct weft_net_ring *ring = link->net; ring < link->net + rings_of(link->fifo);
	     ring++) {
		if (ring->registration)
			weft_table_deregister(ring->network, ring->connection, ring->registration);
		ring->registration = NULL;
	}
}

static int register_rings(struct weft_link *link)
{
	struct weft_fifo *fifo = link->fifo;
	int err = 0;

	for (struct weft_net_ring *ring = link->net; !err && ring < link->net + rings_of(fifo);
	     ring++)
		err = (link->slots ? weft_table_register_gpu : weft_table_register)(
			ring->network, ring->connection, link->slots ? link->slots : link->host,
			fifo->memory_bytes, &ring->registration);
	return err;
}

static int register_somewhere(struct weft_link *link)
{
	struct weft_comm *comm = link->fifo->comm;
	int err = register_rings(link);

	if (!err && link->slots)
		weft_info(WEFT_LOG_NET, "rank %d has its slots for rank %d on the GPU", comm->rank,
			  link->fifo->peer);
	if (!err || !link->slots)
		return err;
	if (!comm->gpu->host_slots)
		weft_warn("rank %d: the network cannot use GPU memory, so data will pass through "
			  "the host's; "
			  "see the warning before this. NCCL_NET_GDR_LEVEL=LOC does not try",
			  comm->rank);
	comm->gpu->host_slots = true;
	deregister_rings(link);
	err = furnish(link, false);
	return err ? err : register_rings(link);
}

static void announce_unpacking(struct weft_link *link)
{
	const struct weft_fifo *fifo = link->fifo;

	for (int i = 0; i < rings_of(fifo); i++) {
		if (!link->net[i].unpack)
			continue;
		((struct weft_ring_hdr *)(link->host +
					  (size_t)i * weft_ring_bytes(fifo->comm, fifo->channel)))
			->unpack = link->net[i].unpack;
		link->flags |= WEFT_LINK_UNPACKS;
		fifo->comm->gpu->unpacks = true;
	}
}

static int connect_rings(struct weft_fifo *fifo)
{
	struct weft_link *link = fifo->gpu;
	int result = 0;

	for (int i = 0; i < rings_of(fifo); i++) {
		struct weft_net_ring *ring = &link->net[i];
		int err = ring->connection
				  ? 0
				  : weft_network_join(
					    fifo, i, &ring->listening, &ring->connection,
					    fifo->switched || link->slots ? NULL : &ring->unpack);

		if (err && err != -EAGAIN)
			return err;
		result = err ? err : result;
	}
	if (!result && !(result = register_somewhere(link))) {
		announce_unpacking(link);
		link->next = atomic_load(&fifo->comm->gpu->proxied);
		atomic_store(&fifo->comm->gpu->proxied, link);
	}
	return result;
}

static void close_rings(struct weft_fifo *fifo)
{
	struct weft_link *link = fifo->gpu;

	if (!link)
		return;
	deregister_rings(link);
	for (struct weft_net_ring *ring = link->net; ring < link->net + rings_of(fifo); ring++)
		weft_table_release(ring->network, ring->listening, ring->connection, fifo->outward);
	weft_link_close(fifo);
}

const struct weft_carrier weft_proxy_carrier = { NULL, offer_rings, take_rings, connect_rings,
						 close_rings };

struct end {
	struct weft_net_ring *ring;
	const struct weft_link *link;
	struct weft_ring_hdr *head;
	char *slots;
	size_t stride;
	uint32_t depth;
};

static char *prefix_of(const struct end *end, uint32_t number)
{
	return end->slots + number % end->depth * end->stride;
}

/* Returns 1 if it was posted, 0 if not yet, or an error. A switch takes no prefix. */
static int post(const struct end *end, bool send, size_t len)
{
	struct weft_net_ring *ring = end->ring;
	uint32_t slot = ring->posted % end->depth;
	void **request = &ring->requests[slot];
	size_t skipped = end->link->fifo->switched ? WEFT_SLOT_PREFIX : 0;
	int err = weft_table_post(ring->network, ring->connection, send,
				  prefix_of(end, ring->posted) + skipped, len - skipped,
				  skipped && send ? (int)end->head->collnet_ops[slot] : 0,
				  ring->registration, request);

	ring->spent[slot] = *request;
	ring->posted += !err && *request;
	return err ? err : !!*request;
}

static int finish(const struct end *end)
{
	struct weft_net_ring *ring = end->ring;
	void **request = &ring->requests[ring->finished % end->depth];
	int err = ring->finished == ring->posted ? 0 : weft_table_test(ring->network, request);

	return err ? err : ring->finished != ring->posted && !*request;
}

static int pump_out(const struct end *end, bool *owing)
{
	struct weft_net_ring *ring = end->ring;
	uint32_t slot = ring->posted % end->depth;
	uint64_t flag = __atomic_load_n(&end->head->flags[slot], __ATOMIC_ACQUIRE);
	bool written = (uint16_t)flag == WEFT_FLAG(0, ring->posted);
	int posted = 0, finished;

	if (written)
		posted = post(end, true, WEFT_SLOT_PREFIX + end->head->lens[slot]);
	finished = posted < 0 ? posted : finish(end);
	if (finished > 0)
		__atomic_store_n(&end->head->taken, ++ring->finished, __ATOMIC_RELEASE);
	*owing |= written || ring->finished != ring->posted;
	return finished ? finished : posted;
}

/* As finish(), but only once the GPU can see the message. */
static int finish_receive(const struct end *end)
{
	struct weft_net_ring *ring = end->ring;
	void **request = &ring->requests[ring->finished % end->depth];
	int done = finish(end), err;

	if (done <= 0 || !end->link->flushes)
		return done;
	err = ring->flushing ? 0
			     : weft_table_flush(ring->network, ring->connection,
						prefix_of(end, ring->finished), ring->registration,
						request);
	ring->flushing = *request;
	return err ? err : !ring->flushing;
}

/* Only what the kernel waits for is tested: each test costs, and the writer may have closed since.
 */
static int pump_in(const struct end *end)
{
	struct weft_net_ring *ring = end->ring;
	bool wanted = (int32_t)(__atomic_load_n(&end->head->wanted, __ATOMIC_ACQUIRE) -
				ring->finished) > 0;
	int finished = wanted ? finish_receive(end) : 0, posted = 0;
	uint32_t taken = __atomic_load_n(&end->head->taken, __ATOMIC_ACQUIRE);
	uint64_t flag = 0;

	for (; ring->unpack && ring->consumed != taken; ring->consumed++)
		weft_table_consumed(ring->network, ring->connection,
				    ring->spent[ring->consumed % end->depth]);
	if (finished > 0) {
		if (!end->link->slots)
			memcpy(&flag, prefix_of(end, ring->finished), sizeof(flag));
		__atomic_store_n(&end->head->flags[ring->finished % end->depth],
				 WEFT_FLAG(flag >> 16, ring->finished), __ATOMIC_RELEASE);
		ring->finished++;
	}
	if (!finished && (wanted || !ring->refused) && ring->posted - taken < end->depth)
		posted = post(end, false, end->stride);
	ring->refused |= posted < 0;
	if (posted < 0 && (!wanted || ring->finished != ring->posted))
		return 0;
	return finished ? finished : posted;
}

bool weft_proxy_pump(struct weft_comm *comm, bool *owing)
{
	bool moved = false;

	*owing = false;
	for (struct weft_link *link = atomic_load(&comm->gpu->proxied); link; link = link->next) {
		struct weft_fifo *fifo = link->fifo;

		for (int i = 0; i < rings_of(fifo); i++) {
			size_t at = (size_t)i * weft_ring_bytes(comm, fifo->channel);
			struct end end = {
				&link->net[i],
				link,
				(void *)(link->host +
					 (link->slots ? (size_t)i * WEFT_RING_HDR_BYTES : at)),
				(link->slots ? link->slots : link->host) + at + WEFT_RING_HDR_BYTES,
				WEFT_SLOT_PREFIX + comm->slot_bytes[weft_band_of(fifo->channel)],
				weft_slots_of(fifo->channel)
			};
			int result = fifo->outward ? pump_out(&end, owing) : pump_in(&end);

			if (result < 0)
				return weft_network_went_well(fifo, result);
			moved |= result;
		}
	}
	return moved;
}
