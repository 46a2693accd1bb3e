/*
 * Making links over a network, with one connection for each ring. Each end has its rings in pinned
 * host memory. Where the NICs can reach the GPU (GPUDirect RDMA, or GDR), only the rings' headers
 * are there, and the slots are in GPU memory. Neither end needs to know what the other has chosen.
 */
#include <unistd.h>

#include "collectives/exec/gpu/link.h"
#include "collectives/fifo/net_conn.h"
#include "gdr/gdr.h"

static bool can_use_gdr(const struct weft_fifo *fifo)
{
	const struct weft_comm *comm = fifo->comm;

	if (comm->gpu->gdr_failed)
		return false;
	for (int i = 0; i < weft_link_ring_count(fifo); i++) {
		struct weft_netdev_gdr gdr = weft_netdev_gdr(fifo->link->conns[i].netdev);

		if (!gdr.takes_pointers && !(gdr.takes_dmabufs && weft_gdr_cuda_can_export()))
			return false;
		if (weft_fifo_nic(fifo, i)->path.type > comm->options.config.gdr_level)
			return false;
	}
	return true;
}

static int alloc_host_rings(struct weft_link *link)
{
	link->flags &= ~(unsigned)(WEFT_LINK_SPLIT | WEFT_LINK_DETACHES);
	link->gpu_slots = NULL;
	link->needs_flush = false;
	return weft_gpu_alloc_host(link->fifo->comm, link->bytes, (void **)&link->host_rings,
				   (void **)&link->rings);
}

/*
 * From Hopper on, the GPU sees a NIC's writes in order with the proxy's flag, if both come the same
 * way. On Grace the flag comes by C2C, and from a NIC on the GPU's PCIe switch the data does not.
 */
static bool needs_flush(const struct weft_link *link)
{
	const struct weft_comm *comm = link->fifo->comm;
	bool flushes = comm->gpu->info.needs_flush || comm->options.config.force_flush;

	for (int i = 0; !flushes && i < link->ring_count; i++)
		flushes = weft_netdev_gdr(link->conns[i].netdev).forces_flush ||
			  (comm->gpu->has_c2c &&
			   weft_fifo_nic(link->fifo, i)->path.type <= WEFT_PATH_PXB);
	return flushes;
}

/* Imported plans have deeper rings than the header has addresses for. */
static bool can_detach(const struct weft_fifo *fifo)
{
	enum weft_traffic traffic = weft_channel_traffic(fifo->channel);

	return weft_channel_set(fifo->channel) >= WEFT_SIMPLE && traffic != WEFT_TRAFFIC_MSCCL &&
	       traffic != WEFT_TRAFFIC_COLLNET;
}

static_assert(WEFT_MAX_NET_RINGS <= WEFT_OFFER_HANDLES, "an offer has a handle for each ring");

/* A slot is read only once a message has been written there, so none needs clearing. */
static int alloc_split_rings(struct weft_link *link)
{
	struct weft_comm *comm = link->fifo->comm;
	int err = weft_gpu_alloc_rings(comm, link->bytes, false, (void **)&link->gpu_slots);

	link->flags |= WEFT_LINK_SPLIT | (can_detach(link->fifo) ? WEFT_LINK_DETACHES : 0);
	link->needs_flush = needs_flush(link);
	if (err)
		return err;
	return weft_gpu_alloc_host(comm,
				   WEFT_ROUND_UP((size_t)link->ring_count * WEFT_RING_HDR_BYTES,
						 (size_t)getpagesize()),
				   (void **)&link->host_rings, (void **)&link->rings);
}

int weft_net_link_create(struct weft_fifo *fifo, unsigned flags)
{
	int rings = weft_link_ring_count(fifo), err = weft_link_create(fifo, flags, rings);

	for (int i = 0; !err && i < rings; i++)
		fifo->link->conns[i].netdev = weft_fifo_netdev(fifo, i);
	return err;
}

static int create_net_link(struct weft_fifo *fifo)
{
	unsigned flags = WEFT_LINK_REMOTE | WEFT_LINK_MEMORY_FENCE | WEFT_LINK_PROXIED;
	int err = weft_net_link_create(fifo, flags | (fifo->is_collnet ? WEFT_LINK_COLLNET : 0));

	if (err)
		return err;
	return can_use_gdr(fifo) ? alloc_split_rings(fifo->link) : alloc_host_rings(fifo->link);
}

int weft_net_link_listen(struct weft_link *link, union weft_fifo_offer *offer)
{
	int err = 0;

	for (int i = 0; !err && i < link->ring_count; i++)
		err = weft_netdev_listen(link->conns[i].netdev, offer->handles[i],
					 &link->conns[i].listener);
	return err;
}

static int make_offer(struct weft_fifo *fifo, union weft_fifo_offer *offer)
{
	int err = create_net_link(fifo);

	return err ? err : weft_net_link_listen(fifo->link, offer);
}

static int accept_offer(struct weft_fifo *fifo, const union weft_fifo_offer *offer)
{
	(void)offer;
	return create_net_link(fifo);
}

static void deregister_slots(struct weft_link *link)
{
	for (int i = 0; i < link->ring_count; i++) {
		struct weft_link_conn *conn = &link->conns[i];

		if (conn->mr)
			weft_netdev_dereg_mr(conn->netdev, conn->conn, conn->mr);
		conn->mr = NULL;
	}
}

int weft_net_link_register_slots(struct weft_link *link, const struct weft_link *owner)
{
	int err = 0;

	for (int i = 0; !err && i < link->ring_count; i++) {
		struct weft_link_conn *conn = &link->conns[i];

		if (owner->gpu_slots)
			err = weft_netdev_reg_gpu_mr(conn->netdev, conn->conn, owner->gpu_slots,
						     owner->bytes, &conn->mr);
		else
			err = weft_netdev_reg_mr(conn->netdev, conn->conn, owner->host_rings,
						 owner->bytes, &conn->mr);
	}
	return err;
}

/* If the network refuses slots in GPU memory, the link moves them to host memory. */
static int register_slots_or_fall_back(struct weft_link *link)
{
	struct weft_comm *comm = link->fifo->comm;
	int err = weft_net_link_register_slots(link, link);

	if (!link->gpu_slots)
		return err;
	if (!err) {
		weft_info(WEFT_LOG_NET, "rank %d has its slots for rank %d on the GPU", comm->rank,
			  link->fifo->peer);
		return 0;
	}
	if (!comm->gpu->gdr_failed)
		weft_warn("rank %d: the network cannot use GPU memory, so data will pass through "
			  "the host's; see the warning before this. NCCL_NET_GDR_LEVEL=LOC does "
			  "not try",
			  comm->rank);
	comm->gpu->gdr_failed = true;
	deregister_slots(link);
	err = alloc_host_rings(link);
	return err ? err : weft_net_link_register_slots(link, link);
}

static void describe_rings(struct weft_link *link)
{
	struct weft_comm *comm = link->fifo->comm;
	int channel = link->fifo->channel;
	size_t ring_bytes = weft_channel_ring_bytes(comm, channel);
	size_t hdr_stride = link->gpu_slots ? WEFT_RING_HDR_BYTES : ring_bytes;
	char *memory = link->gpu_slots ? link->gpu_slots : link->host_rings;

	for (int i = 0; i < link->ring_count; i++) {
		struct weft_link_conn *conn = &link->conns[i];

		conn->link = link;
		conn->hdr = (struct weft_ring_hdr *)(link->host_rings + (size_t)i * hdr_stride);
		conn->slots = memory + (size_t)i * ring_bytes + WEFT_RING_HDR_BYTES;
		conn->slot_stride =
			(uint32_t)(WEFT_SLOT_PREFIX + weft_channel_slot_bytes(comm, channel));
		conn->slot_mask = weft_channel_ring_slots(channel) - 1;
		conn->hdr->unpack = conn->unpack_state;
		if (conn->unpack_state)
			link->flags |= WEFT_LINK_UNPACKS;
	}
	if (link->flags & WEFT_LINK_UNPACKS)
		comm->gpu->has_unpacking_links = true;
	if (link->flags & WEFT_LINK_DETACHES)
		comm->gpu->has_detaching_links = true;
}

int weft_net_link_connect(struct weft_link *link, bool can_unpack)
{
	bool waiting = false;

	for (int i = 0; i < link->ring_count; i++) {
		struct weft_link_conn *conn = &link->conns[i];
		int err = conn->conn
				  ? 0
				  : weft_fifo_connect_ring(link->fifo, i, &conn->listener,
							   &conn->conn,
							   can_unpack ? &conn->unpack_state : NULL);

		if (err && err != -EAGAIN)
			return err;
		waiting |= err == -EAGAIN;
	}
	return waiting ? -EAGAIN : 0;
}

static int connect_link(struct weft_fifo *fifo)
{
	struct weft_link *link = fifo->link;
	int err = weft_net_link_connect(link, !fifo->is_collnet && !link->gpu_slots);

	if (!err)
		err = register_slots_or_fall_back(link);
	if (err)
		return err;
	describe_rings(link);
	weft_proxy_add_link(fifo->comm, link);
	return 0;
}

void weft_net_link_close_conns(struct weft_link *link)
{
	deregister_slots(link);
	for (int i = 0; i < link->ring_count; i++) {
		struct weft_link_conn *conn = &link->conns[i];

		if (conn->netdev)
			weft_netdev_close(conn->netdev, conn->listener, conn->conn,
					  link->fifo->is_writer);
		*conn = (struct weft_link_conn){ .netdev = conn->netdev };
	}
}

static void disconnect_link(struct weft_fifo *fifo)
{
	weft_net_link_close_conns(fifo->link);
	weft_gpu_free(fifo->comm, fifo->link->gpu_slots);
	weft_gpu_free(fifo->comm, fifo->link->host_rings);
}

static void close_link(struct weft_fifo *fifo)
{
	if (fifo->link)
		weft_net_link_close_conns(fifo->link);
	weft_link_destroy(fifo);
}

const char *weft_net_link_transport_name(const struct weft_fifo *fifo)
{
	return weft_netdev_plugin_name(fifo->link->conns[0].netdev);
}

const struct weft_fifo_ops weft_net_link_ops = {
	.kind = WEFT_FIFO_GPU,
	.uses_network = true,
	.transport_name = weft_net_link_transport_name,
	.make_offer = make_offer,
	.accept_offer = accept_offer,
	.connect = connect_link,
	.disconnect = disconnect_link,
	.close = close_link,
};
