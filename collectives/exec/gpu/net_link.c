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
	link->flags &= ~(unsigned)WEFT_LINK_SPLIT;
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

	for (int i = 0; !flushes && i < weft_link_ring_count(link->fifo); i++)
		flushes = weft_netdev_gdr(link->conns[i].netdev).forces_flush ||
			  (comm->gpu->has_c2c &&
			   weft_fifo_nic(link->fifo, i)->path.type <= WEFT_PATH_PXB);
	return flushes;
}

/* A slot is read only once a message has been written there, so none needs clearing. */
static int alloc_split_rings(struct weft_link *link)
{
	struct weft_comm *comm = link->fifo->comm;
	int err = weft_gpu_alloc_rings(comm, link->bytes, false, (void **)&link->gpu_slots);

	link->flags |= WEFT_LINK_SPLIT;
	link->needs_flush = needs_flush(link);
	if (err)
		return err;
	return weft_gpu_alloc_host(comm, (size_t)getpagesize(), (void **)&link->host_rings,
				   (void **)&link->rings);
}

static int create_net_link(struct weft_fifo *fifo)
{
	unsigned flags = WEFT_LINK_REMOTE | WEFT_LINK_MEMORY_FENCE | WEFT_LINK_PROXIED;
	int rings = weft_link_ring_count(fifo), err;

	WEFT_ASSERT(rings <= WEFT_OFFER_HANDLES);
	if (fifo->is_collnet)
		flags |= WEFT_LINK_COLLNET;
	err = weft_link_create(fifo, flags, rings);
	if (err)
		return err;
	for (int i = 0; i < rings; i++)
		fifo->link->conns[i].netdev = weft_fifo_netdev(fifo, i);
	return can_use_gdr(fifo) ? alloc_split_rings(fifo->link) : alloc_host_rings(fifo->link);
}

static int make_offer(struct weft_fifo *fifo, union weft_fifo_offer *offer)
{
	int err = create_net_link(fifo);

	for (int i = 0; !err && i < weft_link_ring_count(fifo); i++) {
		struct weft_link_conn *conn = &fifo->link->conns[i];

		err = weft_netdev_listen(conn->netdev, offer->handles[i], &conn->listener);
	}
	return err;
}

static int accept_offer(struct weft_fifo *fifo, const union weft_fifo_offer *offer)
{
	(void)offer;
	return create_net_link(fifo);
}

static void deregister_slots(struct weft_link *link)
{
	for (int i = 0; i < weft_link_ring_count(link->fifo); i++) {
		struct weft_link_conn *conn = &link->conns[i];

		if (conn->mr)
			weft_netdev_dereg_mr(conn->netdev, conn->conn, conn->mr);
		conn->mr = NULL;
	}
}

static int register_slots(struct weft_link *link)
{
	int err = 0;

	for (int i = 0; !err && i < weft_link_ring_count(link->fifo); i++) {
		struct weft_link_conn *conn = &link->conns[i];

		if (link->gpu_slots)
			err = weft_netdev_reg_gpu_mr(conn->netdev, conn->conn, link->gpu_slots,
						     link->bytes, &conn->mr);
		else
			err = weft_netdev_reg_mr(conn->netdev, conn->conn, link->host_rings,
						 link->bytes, &conn->mr);
	}
	return err;
}

/* If the network refuses slots in GPU memory, the link moves them to host memory. */
static int register_slots_or_fall_back(struct weft_link *link)
{
	struct weft_comm *comm = link->fifo->comm;
	int err = register_slots(link);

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
	return err ? err : register_slots(link);
}

static void tell_kernel_of_unpacking(struct weft_link *link)
{
	const struct weft_fifo *fifo = link->fifo;
	size_t ring_bytes = weft_channel_ring_bytes(fifo->comm, fifo->channel);

	for (int i = 0; i < weft_link_ring_count(fifo); i++) {
		struct weft_ring_hdr *hdr;

		if (!link->conns[i].unpack_state)
			continue;
		hdr = (struct weft_ring_hdr *)(link->host_rings + (size_t)i * ring_bytes);
		hdr->unpack = link->conns[i].unpack_state;
		link->flags |= WEFT_LINK_UNPACKS;
		fifo->comm->gpu->has_unpacking_links = true;
	}
}

static int connect_link(struct weft_fifo *fifo)
{
	struct weft_link *link = fifo->link;
	bool can_unpack = !fifo->is_collnet && !link->gpu_slots, waiting = false;
	int err;

	for (int i = 0; i < weft_link_ring_count(fifo); i++) {
		struct weft_link_conn *conn = &link->conns[i];

		if (conn->conn)
			continue;
		err = weft_fifo_connect_ring(fifo, i, &conn->listener, &conn->conn,
					     can_unpack ? &conn->unpack_state : NULL);
		if (err == -EAGAIN)
			waiting = true;
		else if (err)
			return err;
	}
	if (waiting)
		return -EAGAIN;
	err = register_slots_or_fall_back(link);
	if (err)
		return err;
	tell_kernel_of_unpacking(link);
	weft_proxy_add_link(fifo->comm, link);
	return 0;
}

static void close_conns(struct weft_link *link)
{
	deregister_slots(link);
	for (int i = 0; i < weft_link_ring_count(link->fifo); i++) {
		struct weft_link_conn *conn = &link->conns[i];

		if (conn->netdev)
			weft_netdev_close(conn->netdev, conn->listener, conn->conn,
					  link->fifo->is_writer);
		*conn = (struct weft_link_conn){ 0 };
	}
}

static void disconnect_link(struct weft_fifo *fifo)
{
	close_conns(fifo->link);
	weft_gpu_free(fifo->comm, fifo->link->gpu_slots);
	weft_gpu_free(fifo->comm, fifo->link->host_rings);
}

static void close_link(struct weft_fifo *fifo)
{
	if (fifo->link)
		close_conns(fifo->link);
	weft_link_destroy(fifo);
}

static const char *transport_name(const struct weft_fifo *fifo)
{
	return weft_netdev_plugin_name(fifo->link->conns[0].netdev);
}

const struct weft_fifo_ops weft_net_link_ops = {
	.kind = WEFT_FIFO_GPU,
	.uses_network = true,
	.transport_name = transport_name,
	.make_offer = make_offer,
	.accept_offer = accept_offer,
	.connect = connect_link,
	.disconnect = disconnect_link,
	.close = close_link,
};
