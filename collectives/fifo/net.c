/* Moving the messages of a FIFO on host memory through the net plugin. */
#include <sys/mman.h>

#include "collectives/fifo/net_conn.h"
#include "collectives/fifo/user_mr.h"

static struct weft_fifo_transfer *transfer_at(struct weft_fifo *fifo, uint32_t number)
{
	return &fifo->net.transfers[number % WEFT_FIFO_SLOTS];
}

static void post_prepared(struct weft_fifo *fifo)
{
	struct weft_fifo_net *net = &fifo->net;

	for (; net->posted != net->prepared; net->posted++) {
		struct weft_fifo_transfer *transfer = transfer_at(fifo, net->posted);
		int err = weft_netdev_post(net->netdev, net->conn, fifo->is_writer, transfer->data,
					   transfer->len, transfer->tag, transfer->mr,
					   &transfer->request);

		if (weft_unlikely(err))
			weft_fifo_fail_conn(fifo, err);
		if (err || !transfer->request)
			return;
	}
}

/* Returns whether the oldest unfinished transfer has now finished. */
static bool test_oldest(struct weft_fifo *fifo)
{
	struct weft_fifo_transfer *transfer = transfer_at(fifo, fifo->ring.finished);
	int err;

	if (fifo->ring.finished == fifo->net.posted)
		return false;
	err = weft_netdev_test(fifo->net.netdev, &transfer->request, NULL);
	if (weft_unlikely(err))
		weft_fifo_fail_conn(fifo, err);
	if (err || transfer->request)
		return false;
	fifo->ring.finished++;
	return true;
}

void weft_fifo_net_progress(struct weft_fifo *fifo)
{
	post_prepared(fifo);
	while (fifo->is_writer && test_oldest(fifo))
		;
}

/* Fill in the next transfer with the lowest free slot. Few slots are then used, and stay cached. */
static struct weft_fifo_transfer *prepare_in_slot(struct weft_fifo *fifo, size_t len)
{
	struct weft_fifo_transfer *transfer = transfer_at(fifo, fifo->net.prepared);
	uint32_t oldest = fifo->is_writer ? fifo->ring.finished : fifo->ring.used, free_slot;
	unsigned occupied = 0;

	for (uint32_t i = oldest; i != fifo->net.prepared; i++)
		occupied |= transfer_at(fifo, i)->slot_bit;
	free_slot = (uint32_t)__builtin_ctz(~occupied);
	*transfer = (struct weft_fifo_transfer){ .data = weft_ring_slot(&fifo->ring, free_slot),
						 .mr = fifo->net.ring_mr,
						 .len = len,
						 .slot_bit = WEFT_BIT(free_slot) };
	return transfer;
}

static bool is_bare(const struct weft_fifo *fifo, const struct weft_fifo_msg *msg)
{
	return msg->len >= WEFT_ZCOPY_MIN_NET || fifo->is_collnet;
}

/* Whether a bare message starts a series, and so needs a header before it. */
static bool starts_series(const struct weft_fifo *fifo, const struct weft_fifo_msg *msg)
{
	return fifo->net.bare_run != msg->run && !fifo->is_collnet;
}

/* Fill in the next transfer for a bare message. Returns where its data goes. */
static char *prepare_bare(struct weft_fifo *fifo, const struct weft_fifo_msg *msg, char *zcopy_addr)
{
	struct weft_fifo_transfer *transfer = transfer_at(fifo, fifo->net.prepared);

	*transfer = (struct weft_fifo_transfer){ .data = zcopy_addr, .len = msg->len };
	if (!zcopy_addr || !weft_fifo_get_user_mr(fifo, zcopy_addr, msg->len, &transfer->mr))
		transfer->data = weft_slot_data(prepare_in_slot(fifo, msg->len)->data, msg->len);
	transfer->tag = fifo->is_collnet ? msg->collnet_op : 0;
	return transfer->data;
}

static bool can_write(struct weft_fifo *fifo)
{
	if (fifo->ring.used - fifo->ring.finished == WEFT_FIFO_SLOTS)
		weft_fifo_net_progress(fifo);
	return fifo->ring.used - fifo->ring.finished < WEFT_FIFO_SLOTS;
}

static char *write_with_header(struct weft_fifo *fifo, uint64_t call_hash, size_t len)
{
	struct weft_fifo_transfer *transfer = prepare_in_slot(fifo, len);
	struct weft_slot_hdr *slot = transfer->data;
	char *data = weft_slot_data(slot, len);

	slot->len = (uint32_t)len;
	slot->call_hash = call_hash;
	transfer->len += (size_t)(data - (char *)slot);
	fifo->net.bare_run = 0;
	return data;
}

char *weft_fifo_net_write(struct weft_fifo *fifo, const struct weft_fifo_msg *msg, char *zcopy_addr)
{
	if (!can_write(fifo))
		return NULL;
	if (!is_bare(fifo, msg))
		return write_with_header(fifo, msg->call_hash, msg->len);
	if (starts_series(fifo, msg)) {
		write_with_header(fifo, msg->call_hash, 0);
		weft_fifo_net_signal(fifo);
		fifo->net.bare_run = msg->run;
	}
	return can_write(fifo) ? prepare_bare(fifo, msg, zcopy_addr) : NULL;
}

/*
 * Prepare a receive for a message with a header, unless one is prepared already. It gets a whole
 * slot, since the message may be of a different call and of any short length.
 */
static void prepare_for_header(struct weft_fifo *fifo)
{
	if (fifo->net.prepared != fifo->net.expected)
		return;
	prepare_in_slot(fifo, fifo->ring.stride);
	fifo->net.prepared++;
}

/* A reader tests only the message that it needs next, since the writer may have closed after it. */
static char *read_next(struct weft_fifo *fifo, const struct weft_fifo_msg *msg)
{
	void *data = transfer_at(fifo, fifo->ring.used)->data;
	struct weft_slot_hdr *slot;

	post_prepared(fifo);
	if (fifo->ring.finished == fifo->ring.used && !test_oldest(fifo))
		return NULL;
	if (is_bare(fifo, msg))
		return data;
	slot = data;
	if (weft_unlikely(!weft_slot_matches(slot, msg))) {
		weft_fifo_fail_mismatch(fifo, slot, msg);
		return NULL;
	}
	return weft_slot_data(slot, msg->len);
}

/* Returns whether the header before a series has come. All earlier messages must be read first. */
static bool read_series_header(struct weft_fifo *fifo, uint64_t call_hash)
{
	const struct weft_fifo_msg empty = { .call_hash = call_hash };

	prepare_for_header(fifo);
	if (fifo->net.expected != fifo->ring.used || !read_next(fifo, &empty))
		return false;
	fifo->ring.used++;
	fifo->net.expected++;
	return true;
}

bool weft_fifo_net_expect(struct weft_fifo *fifo, const struct weft_fifo_msg *msg, char *zcopy_addr)
{
	struct weft_fifo_net *net = &fifo->net;

	if (!fifo->connected || net->expected - fifo->ring.used == WEFT_FIFO_SLOTS)
		return false;
	if (is_bare(fifo, msg)) {
		if (starts_series(fifo, msg) && !read_series_header(fifo, msg->call_hash))
			return false;
		prepare_bare(fifo, msg, zcopy_addr);
		net->prepared++;
		net->bare_run = msg->run;
	} else {
		prepare_for_header(fifo);
		net->bare_run = 0;
	}
	net->expected++;
	post_prepared(fifo);
	return true;
}

char *weft_fifo_net_read(struct weft_fifo *fifo, const struct weft_fifo_msg *msg)
{
	return fifo->ring.used == fifo->net.expected ? NULL : read_next(fifo, msg);
}

/*
 * Whatever follows a short message has a header. So a reader posts the next receive at once, and
 * the writer need not wait for the reader's next call.
 */
void weft_fifo_net_signal(struct weft_fifo *fifo)
{
	struct weft_fifo_ring *ring = &fifo->ring;

	ring->used++;
	if (fifo->is_writer) {
		fifo->net.prepared++;
		ring->owed = fifo->net.prepared;
	} else if (ring->used == fifo->net.expected && !fifo->net.bare_run) {
		prepare_for_header(fifo);
	}
	weft_fifo_net_progress(fifo);
	if (fifo->is_writer && ring->finished != ring->owed)
		weft_fifo_mark_busy(fifo);
}

static int make_offer(struct weft_fifo *fifo, union weft_fifo_offer *offer)
{
	fifo->net.netdev = weft_fifo_netdev(fifo, 0);
	return weft_netdev_listen(fifo->net.netdev, offer->handles[0], &fifo->net.listener);
}

static int accept_offer(struct weft_fifo *fifo, const union weft_fifo_offer *offer)
{
	(void)offer;
	fifo->net.netdev = weft_fifo_netdev(fifo, 0);
	return 0;
}

static int connect_fifo(struct weft_fifo *fifo)
{
	struct weft_fifo_net *net = &fifo->net;
	int err = weft_fifo_connect_ring(fifo, 0, &net->listener, &net->conn, NULL);
	void *memory;

	if (err)
		return err;
	weft_fifo_size_ring(fifo);
	memory = mmap(NULL, fifo->ring.memory_bytes, PROT_READ | PROT_WRITE,
		      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (memory == MAP_FAILED)
		return -ENOMEM;
	fifo->ring.memory = memory;
	return weft_netdev_reg_mr(net->netdev, net->conn, memory, fifo->ring.memory_bytes,
				  &net->ring_mr);
}

/* Afterwards the plugin touches none of the FIFO's buffers. It is safe to call this again. */
static void disconnect(struct weft_fifo *fifo)
{
	struct weft_fifo_net *net = &fifo->net;

	weft_fifo_dereg_user_mrs(fifo);
	if (net->ring_mr)
		weft_netdev_dereg_mr(net->netdev, net->conn, net->ring_mr);
	weft_netdev_close(net->netdev, net->listener, net->conn, fifo->is_writer);
	net->listener = net->conn = net->ring_mr = NULL;
}

/* A connection that uses only its ring stays open, so that its peer does not see it fail. */
static void revoke_zcopy(struct weft_fifo *fifo)
{
	const struct weft_fifo_ring *ring = &fifo->ring;

	for (uint32_t i = ring->finished; i != fifo->net.posted; i++) {
		if (!weft_covers(ring->memory, ring->memory_bytes, transfer_at(fifo, i)->data, 0)) {
			disconnect(fifo);
			return;
		}
	}
}

static void close_fifo(struct weft_fifo *fifo)
{
	disconnect(fifo);
	if (fifo->ring.memory)
		munmap(fifo->ring.memory, fifo->ring.memory_bytes);
}

static const char *transport_name(const struct weft_fifo *fifo)
{
	return weft_netdev_plugin_name(fifo->net.netdev);
}

const struct weft_fifo_ops weft_fifo_net_ops = {
	.kind = WEFT_FIFO_NET,
	.uses_network = true,
	.transport_name = transport_name,
	.make_offer = make_offer,
	.accept_offer = accept_offer,
	.connect = connect_fifo,
	.revoke_zcopy = revoke_zcopy,
	.close = close_fifo,
};
