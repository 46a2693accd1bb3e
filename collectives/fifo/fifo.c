/* Finding a FIFO, and connecting new ones a round at a time. */
#include "collectives/fifo/fifo.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "collectives/fifo/table.h"
#include "collectives/gpu/executor.h"

void weft_fifo_list(struct weft_fifo *fifo)
{
	if (!fifo->listed)
		TAILQ_INSERT_TAIL(&fifo->comm->busy, fifo, link);
	fifo->listed = true;
}

/* Both ends are the same distance apart, and so in the same round. */
WEFT_COLD static struct weft_fifo *create(struct weft_comm *comm, int channel, int peer,
					  bool outward)
{
	const struct weft_peer *own = &comm->peers[comm->rank], *other = &comm->peers[peer];
	int distance = abs(peer - comm->rank);
	struct weft_fifo *fifo;

	if (!comm->fifos[channel])
		comm->fifos[channel] =
			calloc(2 * (size_t)comm->graph.ranks, sizeof(struct weft_fifo *));
	fifo = comm->fifos[channel] ? calloc(1, sizeof(*fifo)) : NULL;
	if (!fifo) {
		weft_comm_fail(comm, -ENOMEM, "there is no memory for a connection to rank %d",
			       peer);
		return NULL;
	}
	*fifo = (struct weft_fifo){
		.outward = outward, .peer = peer, .channel = channel, .comm = comm
	};
	fifo->shared = own->memory && own->memory == other->memory;
	fifo->switched =
		weft_channel_is_collnet(weft_traffic_of(channel), channel % WEFT_PLAN_CHANNELS);
	/* A writer that is ahead polls the count, so it changes in fours, unless all slots are
	 * needed. */
	fifo->batch = weft_traffic_of(channel) == WEFT_TRAFFIC_MSCCL
			      ? 0
			      : WEFT_FIFO_SLOTS - WEFT_FIFO_DEPTH - 1;
	fifo->carrier = comm->gpu      ? weft_gpu_carrier(fifo)
			: fifo->shared ? &weft_shared_carrier
				       : &weft_network_carrier;
	fifo->stride = comm->slot_bytes[weft_band_of(channel)] + 2 * (size_t)WEFT_LINE;
	fifo->memory_bytes =
		WEFT_ROUND_UP(sizeof(struct weft_shm_ring) + WEFT_FIFO_SLOTS * fifo->stride,
			      (size_t)getpagesize());
	fifo->round = (WEFT_MIN(distance, comm->graph.ranks - distance) - 1) /
		      comm->config.connect_round_peers;
	comm->fifos[channel][2 * peer + outward] = fifo;
	fifo->network = fifo->carrier->name ? NULL : weft_network_of(fifo, 0);
	LIST_INSERT_HEAD(&comm->all_fifos, fifo, all_link);
	if (!comm->unconnected++) {
		comm->connecting_since = comm->reported_at = weft_now();
		comm->wanted = 0;
	}
	comm->wanted++;
	weft_fifo_list(fifo);
	if (!fifo->carrier->name && own->host == other->host && comm->config.net_disable_intra)
		weft_comm_fail(comm, -ENETUNREACH,
			       "ranks %d and %d are on one host and cannot share memory (see "
			       "NCCL_SHM_DISABLE), and NCCL_NET_DISABLE_INTRA forbids the network",
			       comm->rank, peer);
	return fifo;
}

struct weft_fifo *weft_fifo_get(struct weft_comm *comm, int channel, int peer, bool outward)
{
	struct weft_fifo *fifo =
		comm->fifos[channel] ? comm->fifos[channel][2 * peer + outward] : NULL;

	return fifo ? fifo : create(comm, channel, peer, outward);
}

char *weft_fifo_mismatch(struct weft_fifo *fifo, const struct weft_slot *slot,
			 const struct weft_message *message)
{
	if (fifo->channel != WEFT_P2P_CHANNEL)
		weft_comm_disagree(fifo->comm, fifo->peer, 0);
	else
		weft_comm_mispaired(fifo->comm, fifo->peer, slot->stamp, message->stamp);
	return NULL;
}

void weft_fifos_get(struct weft_comm *comm, const struct weft_plan *plan, int channel)
{
	for (const struct weft_worker *worker = plan->workers;
	     worker < plan->workers + plan->worker_count; worker++)
		for (const struct weft_step *step = worker->steps;
		     step < worker->steps + worker->count; step++)
			for (int i = 0; i < step->sources + step->destinations; i++)
				if (step->operands[i].kind == WEFT_PEER)
					weft_fifo_get(comm, channel + step->operands[i].channel,
						      step->operands[i].index, i >= step->sources);
}

void weft_fifo_ask_after(const struct weft_fifo *fifo, const struct weft_wait *wait)
{
	struct weft_comm *comm = fifo ? fifo->comm : NULL;

	if (comm && fifo->channel == WEFT_P2P_CHANNEL)
		weft_comm_ask(comm, fifo->peer, fifo->outward ? WEFT_SEND : WEFT_RECEIVE, wait);
	else if (comm)
		weft_comm_ask(
			comm, fifo->peer,
			comm->history[(comm->begun.collectives - 1) % WEFT_HISTORY].collective,
			wait);
}

/* The offer stays where it is until the end, as a plugin may keep its state in a handle. */
static int exchange_offer(struct weft_fifo *fifo)
{
	uint64_t tag = WEFT_TAG(WEFT_FIFO_OFFER, fifo->channel);
	bool awaits = fifo->outward && !fifo->switched;
	struct weft_letter *letter =
		awaits ? weft_mailbox_take(&fifo->comm->box, fifo->peer, tag) : NULL;
	int err;

	if (awaits && !letter)
		return -EAGAIN;
	fifo->offer = calloc(1, sizeof(*fifo->offer));
	if (fifo->offer && letter)
		memcpy(fifo->offer, letter->bytes, WEFT_MIN(letter->len, sizeof(*fifo->offer)));
	if (!fifo->offer || (letter && letter->len != sizeof(*fifo->offer)))
		err = fifo->offer ? -EPROTO : -ENOMEM;
	else if (fifo->outward)
		err = fifo->carrier->take ? fifo->carrier->take(fifo, fifo->offer) : 0;
	else if (!(err = fifo->carrier->offer(fifo, fifo->offer)) && !fifo->switched)
		err = weft_comm_send(fifo->comm, fifo->peer, tag, fifo->offer,
				     sizeof(*fifo->offer));
	free(letter);
	return err;
}

static void report(struct weft_comm *comm)
{
	uint64_t now = weft_now();
	double done = 1 - (double)comm->unconnected / comm->wanted;
	double seconds = (double)(now - comm->connecting_since) / 1e9;

	if (comm->rank || !comm->config.report_connect_progress ||
	    (comm->unconnected ? now - comm->reported_at < WEFT_SEC
			       : comm->reported_at == comm->connecting_since))
		return;
	comm->reported_at = now;
	printf("Weft: connecting, %.0f%% done after %.0f s, about %.0f s to go\n", 100 * done,
	       seconds, seconds / done - seconds);
	fflush(stdout);
}

static bool advance_connection(struct weft_fifo *fifo)
{
	struct weft_comm *comm = fifo->comm;
	int err = fifo->offer ? 0 : exchange_offer(fifo);

	if (!err && fifo->carrier->connect)
		err = fifo->carrier->connect(fifo);
	if (err && err != -EAGAIN)
		weft_comm_fail(comm, err, "cannot connect to rank %d: %s", fifo->peer,
			       strerror(-err));
	if (err)
		return false;
	fifo->ring = fifo->memory;
	fifo->connected = true;
	free(fifo->offer);
	fifo->offer = NULL;
	comm->unconnected--;
	weft_info(WEFT_LOG_NET, "rank %d %s rank %d on channel %d via %s", comm->rank,
		  fifo->outward ? "sends to" : "receives from", fifo->peer, fifo->channel,
		  fifo->carrier->name ? fifo->carrier->name : weft_table_name(fifo->network));
	report(comm);
	return true;
}

struct weft_fifo *weft_fifos_first(const struct weft_comm *comm)
{
	struct weft_fifo *first = TAILQ_FIRST(&comm->busy);

	for (struct weft_fifo *fifo = first; comm->unconnected && fifo;
	     fifo = TAILQ_NEXT(fifo, link))
		if (!fifo->connected && (first->connected || fifo->round < first->round))
			first = fifo;
	return first;
}

bool weft_fifos_progress(struct weft_comm *comm)
{
	int round = weft_fifos_first(comm)->round;
	struct weft_fifo *fifo, *next;
	bool moved = false;

	for (fifo = TAILQ_FIRST(&comm->busy); fifo && !atomic_load(&comm->err); fifo = next) {
		uint32_t finished = fifo->finished;

		next = TAILQ_NEXT(fifo, link);
		if (fifo->ring && fifo->shared)
			fifo->finished =
				atomic_load_explicit(&fifo->ring->taken, memory_order_acquire);
		else if (fifo->ring)
			weft_network_progress(fifo);
		else if (fifo->round == round || fifo->offer)
			moved |= advance_connection(fifo);
		moved |= fifo->finished != finished;
		if (fifo->connected && (int32_t)(fifo->finished - fifo->owed) >= 0) {
			TAILQ_REMOVE(&comm->busy, fifo, link);
			fifo->listed = false;
		}
	}
	return moved;
}

/* A connection with nothing in a caller's buffer stays, so that its peer is not alarmed. */
void weft_fifos_withdraw(struct weft_comm *comm)
{
	struct weft_fifo *fifo;

	LIST_FOREACH(fifo, &comm->all_fifos, all_link) {
		if (fifo->shared && fifo->outward && fifo->ring)
			weft_shared_withdraw(fifo);
		for (uint32_t i = fifo->finished; !fifo->shared && i != fifo->posted; i++)
			if (!weft_covers(fifo->memory, fifo->memory_bytes,
					 fifo->transfers[i % WEFT_FIFO_SLOTS].data, 0))
				fifo->carrier->close(fifo);
	}
}

void weft_fifos_close(struct weft_comm *comm)
{
	for (struct weft_fifo *fifo = LIST_FIRST(&comm->all_fifos), *next; fifo; fifo = next) {
		next = LIST_NEXT(fifo, all_link);
		if (fifo->carrier->close)
			fifo->carrier->close(fifo);
		free(fifo->offer);
		if (fifo->memory)
			munmap(fifo->memory, fifo->memory_bytes);
		weft_plan_free(fifo->plan);
		free(fifo);
	}
	for (int channel = 0; channel < WEFT_CHANNELS; channel++)
		free(comm->fifos[channel]);
	weft_shared_close(comm);
	weft_switch_close(comm->head);
	weft_table_close(comm->networks);
}
