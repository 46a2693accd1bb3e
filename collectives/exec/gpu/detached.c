#include <stdlib.h>
#include <unistd.h>

#include "collectives/exec/gpu/link.h"
#include "collectives/fifo/net_conn.h"

/* A buffer's MRs on all connections of one data link. The lock of the list guards it. */
struct weft_detached_mr {
	struct weft_detached_mr *next;
	struct weft_link *data_link;
	uint64_t serial; /* of the registered buffer, or 0 if this serves one message only */
	int users;       /* messages */
	int count;       /* of the MRs. With fewer than the link has rings, the NIC has refused. */
	void *mrs[];
};

static struct weft_detached_mrs *mrs_of(const struct weft_link *link)
{
	return &link->fifo->comm->gpu->detached_mrs;
}

static bool is_usable(const struct weft_detached_mr *mr)
{
	return mr && mr->count == mr->data_link->ring_count;
}

static void register_buffer(struct weft_detached_mr *mr, const struct weft_user_buffer *buffer)
{
	const struct weft_comm *comm = mr->data_link->fifo->comm;
	size_t page = (size_t)getpagesize(), before = (uintptr_t)buffer->memory % page;
	struct weft_gpu_guard guard;

	if (comm->gpu->runtime->enter(comm->options.device, &guard))
		return;
	for (; mr->count < mr->data_link->ring_count; mr->count++) {
		struct weft_link_conn *conn = &mr->data_link->conns[mr->count];

		if (weft_netdev_reg_gpu_mr(
			    conn->netdev, conn->conn, (char *)buffer->memory - before,
			    WEFT_ROUND_UP(before + buffer->bytes, page), &mr->mrs[mr->count])) {
			weft_warn(
				"rank %d: the network cannot use the %zu bytes at %p, so they will "
				"be copied; see the warning before this",
				comm->rank, buffer->bytes, buffer->memory);
			break;
		}
	}
	comm->gpu->runtime->leave(&guard);
}

/* Find or make the buffer's MRs. Returns NULL if they cannot be had. */
static struct weft_detached_mr *get_mr(struct weft_link *data_link,
				       const struct weft_user_buffer *buffer, int users)
{
	struct weft_detached_mrs *mrs = mrs_of(data_link);
	struct weft_detached_mr *mr;

	pthread_mutex_lock(&mrs->lock);
	mr = buffer->serial ? mrs->list : NULL;
	while (mr && (mr->serial != buffer->serial || mr->data_link != data_link))
		mr = mr->next;
	if (!mr && !mrs->are_withdrawn &&
	    (mr = calloc(1, sizeof(*mr) + (size_t)data_link->ring_count * sizeof(void *)))) {
		*mr = (struct weft_detached_mr){ mrs->list, data_link, .serial = buffer->serial };
		mrs->list = mr;
		register_buffer(mr, buffer);
	}
	if (is_usable(mr))
		mr->users += users;
	else
		mr = NULL;
	pthread_mutex_unlock(&mrs->lock);
	return mr;
}

static void put_mr(struct weft_detached_mr *mr)
{
	struct weft_detached_mrs *mrs = mrs_of(mr->data_link);

	pthread_mutex_lock(&mrs->lock);
	mr->users--;
	pthread_mutex_unlock(&mrs->lock);
}

/* Drop the stale MRs, and all those of data_link, which may be NULL. */
static void drop_mrs(struct weft_comm *comm, const struct weft_link *data_link)
{
	struct weft_detached_mrs *mrs = &comm->gpu->detached_mrs;

	pthread_mutex_lock(&mrs->lock);
	for (struct weft_detached_mr **at = &mrs->list, *mr; (mr = *at);) {
		if (mr->data_link != data_link &&
		    (mr->users || weft_user_reg_exists(comm->user_regs, mr->serial))) {
			at = &mr->next;
			continue;
		}
		for (int i = 0; i < mr->count; i++)
			weft_netdev_dereg_mr(mr->data_link->conns[i].netdev,
					     mr->data_link->conns[i].conn, mr->mrs[i]);
		*at = mr->next;
		free(mr);
	}
	pthread_mutex_unlock(&mrs->lock);
}

void weft_detached_drop_stale_mrs(struct weft_comm *comm)
{
	drop_mrs(comm, NULL);
}

void weft_detached_connect(struct weft_link *link)
{
	const struct weft_fifo *fifo = link->fifo;

	weft_fifo_get(fifo->comm, weft_data_channel_of(fifo->channel), fifo->peer, true);
}

bool weft_detached_can_send(struct weft_link *link, const struct weft_user_buffer *buffer)
{
	return get_mr(link->data_link, buffer, 0) != NULL;
}

static struct weft_fifo *ring_fifo_of(const struct weft_fifo *data_fifo)
{
	return weft_fifo_at(data_fifo->comm->fifos, weft_ring_channel_of(data_fifo->channel),
			    data_fifo->peer, data_fifo->is_writer);
}

static int accept_offer(struct weft_fifo *fifo, const union weft_fifo_offer *offer)
{
	(void)offer;
	return weft_net_link_create(fifo, 0);
}

static int make_offer(struct weft_fifo *fifo, union weft_fifo_offer *offer)
{
	int err = weft_net_link_create(fifo, 0);

	return err ? err : weft_net_link_listen(fifo->link, offer);
}

static int connect_data_link(struct weft_fifo *fifo)
{
	const struct weft_fifo *ring_fifo = ring_fifo_of(fifo);
	int err = weft_net_link_connect(fifo->link, false);

	if (!err && !ring_fifo->connected)
		err = -EAGAIN;
	if (!err && !fifo->is_writer)
		err = weft_net_link_register_slots(fifo->link, ring_fifo->link);
	if (!err)
		atomic_store(&ring_fifo->link->data_link, fifo->link);
	return err;
}

static void close_conns(struct weft_link *data_link)
{
	drop_mrs(data_link->fifo->comm, data_link);
	weft_net_link_close_conns(data_link);
}

static void disconnect_data_link(struct weft_fifo *fifo)
{
	atomic_store(&ring_fifo_of(fifo)->link->data_link, NULL);
	close_conns(fifo->link);
}

static void close_data_link(struct weft_fifo *fifo)
{
	if (fifo->link)
		close_conns(fifo->link);
	weft_link_destroy(fifo);
}

const struct weft_fifo_ops weft_data_link_ops = {
	.kind = WEFT_FIFO_GPU,
	.uses_network = true,
	.transport_name = weft_net_link_transport_name,
	.make_offer = make_offer,
	.accept_offer = accept_offer,
	.connect = connect_data_link,
	.disconnect = disconnect_data_link,
	.close = close_data_link,
};

/*
 * Find where the message is or belongs, once the kernel has said so. The buffer may have been
 * deregistered since its call. A receive can then use the slot, but a send has no other source.
 */
static int locate(struct weft_link *link, const struct weft_link_conn *conn,
		  struct weft_detached_message *message)
{
	uint32_t slot = message->number % WEFT_RING_SLOTS;
	uint64_t address = __atomic_load_n(&conn->hdr->zcopy_addrs[slot], __ATOMIC_ACQUIRE);
	bool sends = link->fifo->is_writer;
	char *data = (char *)(uintptr_t)address; /* NOLINT: a GPU's address */
	struct weft_user_buffer buffer;

	if (!address)
		return 0;
	buffer = weft_user_reg_find(link->fifo->comm->user_regs, data, conn->hdr->lens[slot]);
	if (sends && !buffer.serial)
		buffer =
			(struct weft_user_buffer){ .memory = data, .bytes = conn->hdr->lens[slot] };
	if (buffer.memory)
		message->mr = get_mr(link->data_link, &buffer, 1);
	if (sends && !message->mr)
		return weft_refuse(EIO, "the network cannot use a buffer that it could before");
	message->data =
		message->mr ? data : weft_conn_slot(conn, message->number) + WEFT_SLOT_PREFIX;
	return 0;
}

static void *plugin_mr_of(const struct weft_link *link, const struct weft_link_conn *conn,
			  const struct weft_detached_message *message)
{
	ptrdiff_t ring = conn - link->conns;

	return message->mr ? message->mr->mrs[ring] : link->data_link->conns[ring].mr;
}

static int post_next(struct weft_link *link, struct weft_link_conn *conn)
{
	struct weft_detached_queue *queue = &conn->detached;
	struct weft_detached_message *message = &queue->messages[queue->posted % WEFT_RING_SLOTS];
	const struct weft_link_conn *data_conn = &link->data_link->conns[conn - link->conns];
	int err = message->data ? 0 : locate(link, conn, message);

	if (!err && message->data)
		err = weft_netdev_post(data_conn->netdev, data_conn->conn, link->fifo->is_writer,
				       message->data,
				       conn->hdr->lens[message->number % WEFT_RING_SLOTS], 0,
				       plugin_mr_of(link, conn, message), &message->request);
	if (err || !message->request)
		return err;
	queue->posted++;
	return 1;
}

static int finish_oldest(struct weft_link *link, struct weft_link_conn *conn)
{
	struct weft_detached_queue *queue = &conn->detached;
	struct weft_detached_message *message = &queue->messages[queue->finished % WEFT_RING_SLOTS];
	const struct weft_link_conn *data_conn = &link->data_link->conns[conn - link->conns];
	bool receives = !link->fifo->is_writer;
	int err = weft_netdev_test(data_conn->netdev, &message->request, NULL);

	if (err || message->request)
		return err;
	if (receives && link->needs_flush) {
		int visible =
			weft_link_flush(data_conn, message->data, plugin_mr_of(link, conn, message),
					&message->request, &queue->flushing);

		if (visible <= 0)
			return visible;
	}
	if (message->mr)
		put_mr(message->mr);
	if (receives)
		__atomic_store_n(&conn->hdr->placements[message->number % WEFT_RING_SLOTS],
				 message->mr ? WEFT_AT_TARGET : WEFT_IN_SLOT, __ATOMIC_RELEASE);
	queue->finished++;
	return 1;
}

/* A reader's end of the data link may still be connecting. */
int weft_detached_progress(struct weft_link *link, struct weft_link_conn *conn)
{
	const struct weft_detached_queue *queue = &conn->detached;
	int posted = 0, finished = 0;

	if (!atomic_load(&link->data_link))
		return 0;
	if (queue->posted != queue->added)
		posted = post_next(link, conn);
	if (posted >= 0 && queue->finished != queue->posted)
		finished = finish_oldest(link, conn);
	return finished ? finished : posted;
}

void weft_detached_withdraw(struct weft_comm *comm)
{
	struct weft_gpu_executor *gpu = comm->gpu;

	if (gpu->detached_mrs.are_withdrawn)
		return;
	pthread_mutex_lock(&gpu->detached_mrs.lock);
	gpu->detached_mrs.are_withdrawn = true;
	pthread_mutex_unlock(&gpu->detached_mrs.lock);
	for (struct weft_link *link = atomic_load(&gpu->proxy.links); link;
	     link = link->next_proxied)
		if (atomic_load(&link->data_link))
			close_conns(link->data_link);
	__atomic_store_n(&gpu->status->nics_are_done, 1, __ATOMIC_RELEASE);
}
