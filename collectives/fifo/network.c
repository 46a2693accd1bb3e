/*
 * Rings over a network. A short message travels with its slot's head. A long one travels bare, so
 * that either end can use the caller's buffer without the other's knowing, and one head with no
 * message goes before a run's unbroken series of them. Nothing lands in a caller's buffer until
 * that head has shown that both ends are in the same call.
 */
#include <sys/mman.h>
#include <unistd.h>

#include "collectives/fifo/registry.h"
#include "collectives/fifo/switch.h"
#include "collectives/fifo/table.h"

/* A rank that fails closes its connections, and its word of why may come a moment later. */
#define NEWS_MS 200

const struct weft_rank_nic *weft_network_nic(const struct weft_fifo *fifo, int ring)
{
	const struct weft_comm *comm = fifo->comm;
	struct weft_hop hop = weft_plan_hop(&comm->graph, weft_traffic_of(fifo->channel),
					    fifo->channel % WEFT_PLAN_CHANNELS, ring,
					    fifo->outward ? comm->rank : fifo->peer,
					    fifo->outward ? fifo->peer : comm->rank);

	return &comm->graph.rank_topos[comm->rank].nics[fifo->outward ? hop.out : hop.in];
}

struct weft_network *weft_network_of(const struct weft_fifo *fifo, int ring)
{
	return fifo->switched ? fifo->comm->head->network
			      : weft_table_device(fifo->comm->networks,
						  weft_network_nic(fifo, ring)->device);
}

static int offer_handle(struct weft_fifo *fifo, union weft_offer *offer)
{
	return weft_table_listen(fifo->network, offer->handles[0], &fifo->listening);
}

int weft_network_join(struct weft_fifo *fifo, int ring, void **listening, void **connection,
		      uint64_t *unpack)
{
	struct weft_network *network = weft_network_of(fifo, ring);
	int err = fifo->outward
			  ? weft_table_connect(network, fifo->offer->handles[ring], connection)
			  : weft_table_accept(network, *listening, connection, unpack);

	if (err || !*connection)
		return err ? err : -EAGAIN;
	weft_table_release(network, *listening, NULL, false);
	*listening = NULL;
	return 0;
}

static int connect_ring(struct weft_fifo *fifo)
{
	int err = weft_network_join(fifo, 0, &fifo->listening, &fifo->connection, NULL);
	void *memory;

	if (err)
		return err;
	memory = mmap(NULL, fifo->memory_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
		      -1, 0);
	if (memory == MAP_FAILED)
		return -ENOMEM;
	fifo->memory = memory;
	return weft_table_register(fifo->network, fifo->connection, memory, fifo->memory_bytes,
				   &fifo->registration);
}

bool weft_network_went_well(struct weft_fifo *fifo, int err)
{
	if (!weft_unlikely(err))
		return true;
	for (int i = 0; i < NEWS_MS && !atomic_load(&fifo->comm->err); i++)
		usleep(1000);
	weft_comm_blame(fifo->comm, fifo->peer);
	weft_comm_fail(fifo->comm, err,
		       "the connection with rank %d on %s has failed; look at its log, and "
		       "at the warning before this",
		       fifo->peer, fifo->comm->peers[fifo->peer].name);
	return false;
}

static struct weft_transfer *transfer_of(struct weft_fifo *fifo, uint32_t number)
{
	return &fifo->transfers[number % WEFT_FIFO_SLOTS];
}

static void post(struct weft_fifo *fifo)
{
	for (; fifo->posted != fifo->prepared; fifo->posted++) {
		struct weft_transfer *transfer = transfer_of(fifo, fifo->posted);

		if (!weft_network_went_well(
			    fifo, weft_table_post(fifo->network, fifo->connection, fifo->outward,
						  transfer->data, transfer->len, transfer->tag,
						  transfer->registration, &transfer->request)) ||
		    !transfer->request)
			return;
	}
}

static bool finish_one(struct weft_fifo *fifo)
{
	struct weft_transfer *transfer = transfer_of(fifo, fifo->finished);

	if (fifo->finished == fifo->posted ||
	    !weft_network_went_well(fifo, weft_table_test(fifo->network, &transfer->request)) ||
	    transfer->request)
		return false;
	fifo->finished++;
	return true;
}

void weft_network_progress(struct weft_fifo *fifo)
{
	post(fifo);
	while (fifo->outward && finish_one(fifo))
		;
}

/* The next transfer, in the first slot that is free. Few are then ever used, and stay cached. */
static struct weft_transfer *prepare_slot(struct weft_fifo *fifo, size_t len)
{
	struct weft_transfer *transfer = transfer_of(fifo, fifo->prepared);
	unsigned held = 0;
	uint32_t first;

	for (uint32_t i = fifo->outward ? fifo->finished : fifo->used; i != fifo->prepared; i++)
		held |= transfer_of(fifo, i)->slot_bit;
	first = (uint32_t)__builtin_ctz(~held);
	*transfer = (struct weft_transfer){ .data = weft_fifo_slot(fifo, first),
					    .registration = fifo->registration,
					    .len = len,
					    .slot_bit = 1u << first };
	return transfer;
}

static bool is_bare(const struct weft_fifo *fifo, const struct weft_message *message)
{
	return message->len >= WEFT_ZCOPY_MIN_NET || fifo->switched;
}

static char *prepare_long(struct weft_fifo *fifo, const struct weft_message *message, char *home)
{
	struct weft_transfer *transfer = transfer_of(fifo, fifo->prepared);
	size_t len = message->len;

	*transfer = (struct weft_transfer){ .data = home, .len = len };
	if (!home || !weft_registry_pin(fifo, home, len, &transfer->registration))
		transfer->data = weft_slot_bytes(prepare_slot(fifo, len)->data, len);
	transfer->tag = fifo->switched ? message->order : 0;
	return transfer->data;
}

static bool has_room(struct weft_fifo *fifo)
{
	if (fifo->used - fifo->finished == WEFT_FIFO_SLOTS)
		weft_network_progress(fifo);
	return fifo->used - fifo->finished < WEFT_FIFO_SLOTS;
}

static char *write_short(struct weft_fifo *fifo, uint64_t stamp, size_t len)
{
	struct weft_transfer *transfer = prepare_slot(fifo, len);
	struct weft_slot *slot = transfer->data;

	slot->len = (uint32_t)len;
	slot->stamp = stamp;
	transfer->len += (size_t)(weft_slot_bytes(slot, len) - (char *)slot);
	fifo->streaming = 0;
	return weft_slot_bytes(slot, len);
}

char *weft_network_write(struct weft_fifo *fifo, const struct weft_message *message, char *home)
{
	if (!has_room(fifo))
		return NULL;
	if (!is_bare(fifo, message))
		return write_short(fifo, message->stamp, message->len);
	if (fifo->streaming != message->run && !fifo->switched) {
		write_short(fifo, message->stamp, 0);
		weft_network_signal(fifo);
		fifo->streaming = message->run;
	}
	return has_room(fifo) ? prepare_long(fifo, message, home) : NULL;
}

/* It may be a head of some other call, and so gets room for any. */
static void expect_head(struct weft_fifo *fifo)
{
	if (fifo->prepared != fifo->expected)
		return;
	prepare_slot(fifo, fifo->stride);
	fifo->prepared++;
}

/* A reader looks only for the message that it needs next, since the writer may have closed since.
 */
static char *take(struct weft_fifo *fifo, const struct weft_message *message)
{
	void *data = transfer_of(fifo, fifo->used)->data;
	struct weft_slot *slot;

	post(fifo);
	if (fifo->finished == fifo->used && !finish_one(fifo))
		return NULL;
	if (is_bare(fifo, message))
		return data;
	slot = data;
	if (weft_unlikely(slot->stamp != message->stamp || slot->len != message->len))
		return weft_fifo_mismatch(fifo, slot, message);
	return weft_slot_bytes(slot, message->len);
}

bool weft_network_expect(struct weft_fifo *fifo, const struct weft_message *message, char *home)
{
	bool bare = is_bare(fifo, message);

	if (!fifo->ring || fifo->expected - fifo->used == WEFT_FIFO_SLOTS)
		return false;
	if (bare && fifo->streaming != message->run && !fifo->switched) {
		expect_head(fifo);
		if (fifo->expected != fifo->used ||
		    !take(fifo, &(struct weft_message){ .stamp = message->stamp }))
			return false;
		fifo->expected = ++fifo->used;
	}
	if (bare) {
		prepare_long(fifo, message, home);
		fifo->prepared++;
	} else {
		expect_head(fifo);
	}
	fifo->streaming = bare ? message->run : 0;
	fifo->expected++;
	post(fifo);
	return true;
}

char *weft_network_read(struct weft_fifo *fifo, const struct weft_message *message)
{
	return fifo->used == fifo->expected ? NULL : take(fifo, message);
}

/* What follows a short message has a head, and its sender need not wait for this rank to call. */
void weft_network_signal(struct weft_fifo *fifo)
{
	fifo->used++;
	if (fifo->outward)
		fifo->owed = ++fifo->prepared;
	else if (fifo->used == fifo->expected && !fifo->streaming)
		expect_head(fifo);
	weft_network_progress(fifo);
	if (fifo->outward && fifo->finished != fifo->owed)
		weft_fifo_list(fifo);
}

static void disconnect(struct weft_fifo *fifo)
{
	weft_registry_unpin(fifo, true);
	if (fifo->registration)
		weft_table_deregister(fifo->network, fifo->connection, fifo->registration);
	weft_table_release(fifo->network, fifo->listening, fifo->connection, fifo->outward);
	fifo->listening = fifo->connection = fifo->registration = NULL;
}

const struct weft_carrier weft_network_carrier = { NULL, offer_handle, NULL, connect_ring,
						   disconnect };
