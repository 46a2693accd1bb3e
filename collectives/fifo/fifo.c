/* A communicator's table of FIFOs: finding a FIFO, and connecting new ones a round at a time. */
#include "collectives/fifo/fifo.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "collectives/comm/error.h"
#include "collectives/fifo/net_conn.h"

/* The number in an offer's tag has the channel, then this bit, and then the table's generation. */
#define CONFIRMATION WEFT_BIT(15)
static_assert(WEFT_CHANNELS <= CONFIRMATION, "the channel fits below it");

struct weft_fifo_table *weft_fifo_table_create(void)
{
	struct weft_fifo_table *table = calloc(1, sizeof(*table));

	if (table)
		TAILQ_INIT(&table->busy);
	return table;
}

void weft_fifo_table_destroy(struct weft_comm *comm)
{
	struct weft_fifo_table *table = comm->fifos;

	if (!table)
		return;
	for (struct weft_fifo *fifo = LIST_FIRST(&table->all), *next; fifo; fifo = next) {
		next = LIST_NEXT(fifo, all_link);
		fifo->ops->close(fifo);
		free(fifo->offer);
		weft_plan_free(fifo->p2p.plan);
		free(fifo);
	}
	for (int channel = 0; channel < WEFT_CHANNELS; channel++)
		free((void *)table->by_channel[channel]);
	weft_shm_table_close(&table->shm, comm->graph.ranks);
	free(table);
}

void weft_fifo_mark_busy(struct weft_fifo *fifo)
{
	if (!fifo->busy)
		TAILQ_INSERT_TAIL(&fifo->comm->fifos->busy, fifo, busy_link);
	fifo->busy = true;
}

void weft_fifo_size_ring(struct weft_fifo *fifo)
{
	/* In shared memory, the swap buffer follows the slots. */
	size_t slots = WEFT_FIFO_SLOTS + (fifo->kind == WEFT_FIFO_SHM ? 1 : 0);
	struct weft_fifo_ring *ring = &fifo->ring;

	ring->stride =
		weft_channel_slot_bytes(fifo->comm, fifo->channel) + 2 * (size_t)WEFT_CACHE_LINE;
	ring->memory_bytes =
		WEFT_ROUND_UP(sizeof(*ring->memory) + slots * ring->stride, (size_t)getpagesize());
}

/* Nearer ranks connect first. Both ends are the same distance apart, and so get the same round. */
static int connect_round_of(const struct weft_comm *comm, int peer)
{
	int distance = abs(peer - comm->rank);

	distance = WEFT_MIN(distance, comm->graph.ranks - distance);
	return (distance - 1) / comm->options.config.connect_round_peers;
}

static void start_connecting(struct weft_fifo *fifo)
{
	struct weft_fifo_table *table = fifo->comm->fifos;

	if (!table->connecting.remaining) {
		table->connecting.since = table->connecting.reported_at = weft_now();
		table->connecting.total = 0;
	}
	table->connecting.remaining++;
	table->connecting.total++;
	weft_fifo_mark_busy(fifo);
}

WEFT_COLD static struct weft_fifo *create_fifo(struct weft_comm *comm, int channel, int peer,
					       bool is_writer)
{
	struct weft_fifo_table *table = comm->fifos;
	struct weft_fifo *fifo = NULL;

	if (!table->by_channel[channel])
		table->by_channel[channel] =
			calloc(2 * (size_t)comm->graph.ranks, sizeof(struct weft_fifo *));
	if (table->by_channel[channel])
		fifo = calloc(1, sizeof(*fifo));
	if (!fifo) {
		weft_comm_fail(comm, -ENOMEM, "there is no memory for a connection to rank %d",
			       peer);
		return NULL;
	}
	fifo->comm = comm;
	fifo->peer = peer;
	fifo->channel = channel;
	fifo->is_writer = is_writer;
	fifo->is_collnet = weft_channel_is_collnet(weft_channel_traffic(channel),
						   weft_channel_in_group(channel));
	fifo->connect_round = connect_round_of(comm, peer);
	fifo->ops = comm->executor_ops->choose_fifo_ops(fifo);
	fifo->kind = fifo->ops->kind;
	table->by_channel[channel][2 * peer + is_writer] = fifo;
	LIST_INSERT_HEAD(&table->all, fifo, all_link);
	start_connecting(fifo);
	if (fifo->ops->uses_network && weft_comm_shares_host(comm, peer) &&
	    comm->options.config.net_disable_intra)
		weft_comm_fail(comm, -ENETUNREACH,
			       "ranks %d and %d are on one host and cannot share memory (see "
			       "NCCL_SHM_DISABLE), and NCCL_NET_DISABLE_INTRA forbids the network",
			       comm->rank, peer);
	return fifo;
}

static struct weft_fifo *find_fifo(const struct weft_comm *comm, int channel, int peer,
				   bool is_writer)
{
	WEFT_ASSERT(weft_lock_is_mine(&comm->run.lock));
	return comm->fifos->by_channel[channel]
		       ? weft_fifo_at(comm->fifos, channel, peer, is_writer)
		       : NULL;
}

struct weft_fifo *weft_fifo_get(struct weft_comm *comm, int channel, int peer, bool is_writer)
{
	struct weft_fifo *fifo = find_fifo(comm, channel, peer, is_writer);

	if (!fifo)
		fifo = create_fifo(comm, channel, peer, is_writer);
	if (fifo)
		fifo->is_needed = true;
	return fifo;
}

void weft_fifo_make_for_peer(struct weft_comm *comm, int channel, int peer, bool is_writer)
{
	struct weft_fifo *fifo = find_fifo(comm, channel, peer, is_writer);

	if (!fifo)
		fifo = create_fifo(comm, channel, peer, is_writer);
	if (fifo)
		fifo->peer_has_begun = true;
}

static void get_for_step(struct weft_comm *comm, const struct weft_step *step, int first_channel)
{
	for (int i = 0; i < step->sources + step->destinations; i++) {
		const struct weft_operand *operand = &step->operands[i];

		if (operand->kind == WEFT_PEER)
			weft_fifo_get(comm, first_channel + operand->channel, operand->index,
				      i >= step->sources);
	}
}

void weft_fifos_get_for_plan(struct weft_comm *comm, const struct weft_plan *plan,
			     int first_channel)
{
	for (int worker = 0; worker < plan->worker_count; worker++)
		for (int step = 0; step < plan->workers[worker].count; step++)
			get_for_step(comm, &plan->workers[worker].steps[step], first_channel);
}

void weft_fifo_disconnect(struct weft_fifo *fifo)
{
	WEFT_ASSERT(!fifo->busy);
	if (!fifo->ops->disconnect || fifo->is_collnet)
		return;
	fifo->ops->disconnect(fifo);
	fifo->connected = fifo->has_confirmed = false;
}

void weft_fifos_reconnect(struct weft_comm *comm)
{
	struct weft_fifo *fifo;

	LIST_FOREACH(fifo, &comm->fifos->all, all_link)
		if (!fifo->connected && !fifo->busy)
			start_connecting(fifo);
}

static uint64_t offer_tag(const struct weft_fifo *fifo)
{
	return weft_oob_tag(WEFT_OOB_FIFO_OFFER, (uint64_t)fifo->comm->fifos->generation << 16 |
							 (uint64_t)fifo->channel);
}

int weft_fifo_confirm(struct weft_fifo *fifo)
{
	struct weft_comm *comm = fifo->comm;
	uint64_t tag = offer_tag(fifo) | CONFIRMATION;
	int err = 0;

	if (!fifo->is_writer) {
		struct weft_oob_msg *msg = weft_mailbox_take(&comm->oob.mailbox, fifo->peer, tag);

		err = msg ? 0 : -EAGAIN;
		free(msg);
		return err;
	}
	if (!fifo->has_confirmed)
		err = weft_comm_oob_send(comm, fifo->peer, tag, NULL, 0);
	fifo->has_confirmed = true;
	/* The process may exit as soon as its call is done. */
	return !err && atomic_load(&comm->oob.mailbox.sending_setup) ? -EAGAIN : err;
}

/* A FIFO from CollNet has no writer to send its offer to. */
static int make_reader(struct weft_fifo *fifo)
{
	size_t len = sizeof(*fifo->offer);
	int err;

	fifo->offer = calloc(1, sizeof(*fifo->offer));
	if (!fifo->offer)
		return -ENOMEM;
	err = fifo->ops->make_offer(fifo, fifo->offer);
	if (err == -EAGAIN) {
		free(fifo->offer);
		fifo->offer = NULL;
	}
	if (err || fifo->is_collnet)
		return err;
	while (len && !((const char *)fifo->offer)[len - 1])
		len--;
	return weft_comm_oob_send(fifo->comm, fifo->peer, offer_tag(fifo), fifo->offer, len);
}

/* Returns -EAGAIN until the reader's offer has come. A FIFO to CollNet uses an empty offer. */
static int make_writer(struct weft_fifo *fifo)
{
	struct weft_oob_msg *msg = NULL;
	int err = 0;

	if (!fifo->is_collnet) {
		msg = weft_mailbox_take(&fifo->comm->oob.mailbox, fifo->peer, offer_tag(fifo));
		if (!msg)
			return -EAGAIN;
	}
	fifo->offer = calloc(1, sizeof(*fifo->offer));
	if (!fifo->offer)
		err = -ENOMEM;
	else if (msg && msg->len > sizeof(*fifo->offer))
		err = -EPROTO;
	else if (msg)
		memcpy(fifo->offer, msg->bytes, msg->len);
	free(msg);
	return err ? err : fifo->ops->accept_offer(fifo, fifo->offer);
}

/* Rank 0 prints a line each second, and a last one at the end if it has printed any. */
static void report_connect_progress(struct weft_comm *comm)
{
	struct weft_fifo_table *table = comm->fifos;
	uint64_t now = weft_now();
	double done = 1 - (double)table->connecting.remaining / table->connecting.total;
	double seconds = (double)(now - table->connecting.since) / 1e9;
	bool due = table->connecting.remaining
			   ? now - table->connecting.reported_at >= WEFT_SEC
			   : table->connecting.reported_at != table->connecting.since;

	if (comm->rank != 0 || !comm->options.config.report_connect_progress || !due)
		return;
	table->connecting.reported_at = now;
	printf("Weft: connecting, %.0f%% done after %.0f s, about %.0f s to go\n", 100 * done,
	       seconds, seconds / done - seconds);
	fflush(stdout);
}

/*
 * Returns whether the FIFO is now connected. The offer stays at one address until then, since a
 * plugin may keep its state in the handle.
 */
static bool try_to_connect(struct weft_fifo *fifo)
{
	struct weft_comm *comm = fifo->comm;
	int err = 0;

	if (!fifo->offer)
		err = fifo->is_writer ? make_writer(fifo) : make_reader(fifo);
	if (!err && fifo->ops->connect)
		err = fifo->ops->connect(fifo);
	if (err && err != -EAGAIN)
		weft_fifo_fail_conn(fifo, err);
	if (err)
		return false;
	fifo->connected = true;
	free(fifo->offer);
	fifo->offer = NULL;
	comm->fifos->connecting.remaining--;
	weft_info(WEFT_LOG_NET, "rank %d %s rank %d on channel %d via %s", comm->rank,
		  fifo->is_writer ? "sends to" : "receives from", fifo->peer, fifo->channel,
		  fifo->ops->transport_name(fifo));
	report_connect_progress(comm);
	return true;
}

struct weft_fifo *weft_fifos_first_busy(const struct weft_comm *comm)
{
	struct weft_fifo *first = TAILQ_FIRST(&comm->fifos->busy);

	WEFT_ASSERT(weft_lock_is_mine(&comm->run.lock));
	if (!comm->fifos->connecting.remaining)
		return first;
	for (struct weft_fifo *fifo = first; fifo; fifo = TAILQ_NEXT(fifo, busy_link))
		if (!fifo->connected &&
		    (first->connected || fifo->connect_round < first->connect_round))
			first = fifo;
	return first;
}

/* A GPU's FIFO never owes a message, so it is busy only until it is connected. */
static bool progress_fifo(struct weft_fifo *fifo, int connect_round)
{
	uint32_t finished = fifo->ring.finished;

	if (!fifo->connected) {
		bool may_connect = fifo->connect_round == connect_round || fifo->offer;

		return may_connect && try_to_connect(fifo);
	}
	WEFT_ASSERT(fifo->kind != WEFT_FIFO_GPU);
	if (fifo->kind == WEFT_FIFO_SHM)
		fifo->ring.finished =
			atomic_load_explicit(&fifo->ring.memory->taken, memory_order_acquire);
	else
		weft_fifo_net_progress(fifo);
	return fifo->ring.finished != finished;
}

bool weft_fifos_progress(struct weft_comm *comm)
{
	struct weft_fifo_table *table = comm->fifos;
	int connect_round = weft_fifos_first_busy(comm)->connect_round;
	struct weft_fifo *fifo, *next;
	bool progressed = false;

	for (fifo = TAILQ_FIRST(&table->busy); fifo && !weft_comm_error(comm); fifo = next) {
		next = TAILQ_NEXT(fifo, busy_link);
		progressed |= progress_fifo(fifo, connect_round);
		if (fifo->connected && (int32_t)(fifo->ring.finished - fifo->ring.owed) >= 0) {
			TAILQ_REMOVE(&table->busy, fifo, busy_link);
			fifo->busy = false;
		}
	}
	return progressed;
}

void weft_fifos_note_awaited_readers(struct weft_comm *comm)
{
	const struct weft_fifo *fifo;

	WEFT_ASSERT(weft_lock_is_mine(&comm->run.lock));
	TAILQ_FOREACH(fifo, &comm->fifos->busy, busy_link)
		if (fifo->connected && fifo->is_writer)
			weft_comm_note_awaited(comm, fifo->peer);
}

void weft_fifo_probe_peer(const struct weft_fifo *fifo, const struct weft_wait *wait)
{
	enum weft_collective waits_in;

	WEFT_ASSERT(weft_lock_is_mine(&fifo->comm->run.lock));
	if (fifo->channel >= WEFT_P2P_CHANNEL)
		waits_in = fifo->is_writer ? WEFT_SEND : WEFT_RECEIVE;
	else
		waits_in = weft_call_log_latest(&fifo->comm->call_log);
	weft_comm_probe(fifo->comm, fifo->peer, (int)waits_in, wait);
}

void weft_fifo_fail_mismatch(struct weft_fifo *fifo, const struct weft_slot_hdr *slot,
			     const struct weft_fifo_msg *expected)
{
	if (fifo->channel == WEFT_P2P_CHANNEL)
		weft_comm_fail_p2p_mismatch(fifo->comm, fifo->peer, slot->call_hash,
					    expected->call_hash);
	else
		weft_comm_fail_collective_mismatch(fifo->comm, fifo->peer, 0);
}

void weft_fifos_revoke_zcopy(struct weft_comm *comm)
{
	struct weft_fifo *fifo;

	WEFT_ASSERT(weft_lock_is_mine(&comm->run.lock));
	LIST_FOREACH(fifo, &comm->fifos->all, all_link)
		if (fifo->connected && fifo->ops->revoke_zcopy)
			fifo->ops->revoke_zcopy(fifo);
}
