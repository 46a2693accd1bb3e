#include <stdlib.h>
#include <unistd.h>

#include "base/loop.h"
#include "collectives/comm/error.h"
#include "collectives/exec/gpu/gpu.h"

/* Ranks that are in step connect sooner than this. */
#define ASK_AFTER_NS (50 * WEFT_MSEC)

/* The body of a WEFT_OOB_LINK_REQUEST. */
struct link_end {
	int32_t channel;
	int32_t is_writer; /* the receiver of the request is */
};

struct weft_link_request {
	struct weft_link_request *next;
	struct link_end end;
	int rank;
};

static bool has_net_link_from(const struct weft_comm *comm, int channel, int rank)
{
	const struct weft_fifo *fifo = comm->fifos->by_channel[channel]
					       ? weft_fifo_at(comm->fifos, channel, rank, false)
					       : NULL;

	return fifo && fifo->ops->uses_network && !fifo->is_collnet;
}

static bool is_valid(const struct weft_comm *comm, const struct weft_link_request *request)
{
	int channel = request->end.channel;
	enum weft_traffic traffic;

	if (request->rank == comm->rank || channel < 0 || channel >= WEFT_CHANNELS)
		return false;
	if (weft_channel_has_data_links(channel))
		return !request->end.is_writer &&
		       has_net_link_from(comm, weft_ring_channel_of(channel), request->rank);
	if (channel >= WEFT_P2P_CHANNEL)
		return channel == WEFT_P2P_CHANNEL;
	traffic = weft_channel_traffic(channel);
	return !weft_channel_is_collnet(traffic, weft_channel_in_group(channel)) &&
	       (traffic != WEFT_TRAFFIC_ROUTES || comm->graph.routes);
}

static struct weft_link_request *take_requests(struct weft_connector *connector)
{
	struct weft_link_request *requests;

	pthread_mutex_lock(&connector->lock);
	requests = connector->requests;
	connector->requests = NULL;
	atomic_store(&connector->has_requests, false);
	pthread_mutex_unlock(&connector->lock);
	return requests;
}

static void begin_requested_links(struct weft_comm *comm)
{
	for (struct weft_link_request *request = take_requests(&comm->gpu->connector), *next;
	     request; request = next) {
		if (is_valid(comm, request))
			weft_fifo_make_for_peer(comm, request->end.channel, request->rank,
						request->end.is_writer != 0);
		next = request->next;
		free(request);
	}
}

static void ask_peers(struct weft_comm *comm)
{
	const struct weft_fifo *first = weft_fifos_first_busy(comm);
	struct weft_fifo *fifo;

	TAILQ_FOREACH(fifo, &comm->fifos->busy, busy_link) {
		const struct link_end theirs = { fifo->channel, !fifo->is_writer };

		if (fifo->peer_has_begun || fifo->is_collnet ||
		    fifo->connect_round != first->connect_round)
			continue;
		fifo->peer_has_begun = true;
		weft_comm_oob_send(comm, fifo->peer, weft_oob_tag(WEFT_OOB_LINK_REQUEST, 0),
				   &theirs, sizeof(theirs));
	}
}

static bool progress_links(struct weft_comm *comm)
{
	struct weft_gpu_guard guard;
	bool progressed;

	if (weft_unlikely(
		    atomic_load_explicit(&comm->gpu->connector.has_requests, memory_order_relaxed)))
		begin_requested_links(comm);
	if (!weft_fifos_are_busy(comm))
		return false;
	if (comm->gpu->runtime->enter(comm->options.device, &guard)) {
		weft_comm_fail(comm, -ENOEXEC, "its GPU has failed");
		return false;
	}
	progressed = weft_fifos_progress(comm);
	comm->gpu->runtime->leave(&guard);
	return progressed;
}

/* The wait is for the peers' threads and not for their calls, so it is no sign of a deadlock. */
static void follow_peers(struct weft_comm *comm, const struct weft_wait *wait, bool probes)
{
	if (!weft_fifos_are_busy(comm) || !wait->since || weft_now() - wait->since < ASK_AFTER_NS)
		return;
	ask_peers(comm);
	if (probes)
		weft_comm_probe(comm, weft_fifos_first_busy(comm)->peer, WEFT_WAITS_IN_KERNEL,
				wait);
}

static bool lacks_needed_link(const struct weft_comm *comm)
{
	const struct weft_fifo *fifo = TAILQ_FIRST(&comm->fifos->busy);

	while (fifo && !fifo->is_needed)
		fifo = TAILQ_NEXT(fifo, busy_link);
	return fifo != NULL;
}

int weft_links_connect(struct weft_comm *comms)
{
	struct weft_wait wait = { 0 };

	for (;;) {
		bool progressed = false, lacks = false, probes;

		for (struct weft_comm *comm = comms; comm; comm = comm->run.next_in_group) {
			progressed |= progress_links(comm);
			lacks |= lacks_needed_link(comm);
			if (weft_comm_error(comm))
				return weft_comm_error(comm);
			if (progressed && wait.since)
				weft_comm_wait_over(comm);
		}
		if (!lacks)
			return 0;
		if (progressed) {
			wait = (struct weft_wait){ 0 };
			continue;
		}
		probes = weft_wait_pause(&wait, true);
		for (struct weft_comm *comm = comms; comm; comm = comm->run.next_in_group)
			follow_peers(comm, &wait, probes);
	}
}

/*
 * Advance the links once, unless set-up has yet to end here or a call is running. Returns whether
 * there may be more to do.
 */
static bool try_to_progress(struct weft_comm *comm, struct weft_wait *wait, bool probes)
{
	enum weft_comm_state state = weft_comm_get_state(comm);
	bool is_busy;

	if ((state != WEFT_COMM_READY && state != WEFT_COMM_FINALIZED) ||
	    !weft_lock_try_acquire(&comm->run.lock))
		return true;
	if (progress_links(comm)) {
		weft_comm_wait_over(comm);
		*wait = (struct weft_wait){ 0 };
	}
	follow_peers(comm, wait, probes);
	is_busy = weft_fifos_are_busy(comm);
	weft_lock_release(&comm->run.lock);
	return is_busy;
}

/* The thread must not touch the communicator once has_thread is clear and the lock is free. */
static bool goes_on(struct weft_comm *comm, bool is_busy)
{
	struct weft_connector *connector = &comm->gpu->connector;
	bool result;

	pthread_mutex_lock(&connector->lock);
	result = (is_busy || connector->requests) && !connector->closing && !weft_comm_error(comm);
	connector->has_thread = result;
	pthread_mutex_unlock(&connector->lock);
	return result;
}

/* It holds the run lock only for moments, since the application's calls must not wait for it. */
static void *connect_in_background(void *arg)
{
	struct weft_comm *comm = arg;
	struct weft_wait wait = { 0 };

	for (bool probes = false; goes_on(comm, try_to_progress(comm, &wait, probes));) {
		weft_lock_hand_over(&comm->run.lock);
		probes = weft_wait_pause(&wait, true);
	}
	return NULL;
}

/* Without memory or a thread, the peer waits for this rank's call, as it would under NCCL. */
void weft_connector_on_request(struct weft_comm *comm, const struct weft_oob_msg *msg)
{
	struct weft_connector *connector = &comm->gpu->connector;
	struct weft_link_request *request =
		msg->len == sizeof(request->end) ? malloc(sizeof(*request)) : NULL;

	if (!request)
		return;
	memcpy(&request->end, msg->bytes, msg->len);
	request->rank = msg->from;
	pthread_mutex_lock(&connector->lock);
	if (!connector->closing) {
		request->next = connector->requests;
		connector->requests = request;
		request = NULL;
		atomic_store(&connector->has_requests, true);
		if (!connector->has_thread)
			connector->has_thread =
				!weft_thread_start("weft-link", connect_in_background, comm);
	}
	pthread_mutex_unlock(&connector->lock);
	free(request);
}

void weft_connector_stop(struct weft_connector *connector)
{
	pthread_mutex_lock(&connector->lock);
	connector->closing = true;
	while (connector->has_thread) {
		pthread_mutex_unlock(&connector->lock);
		usleep(100);
		pthread_mutex_lock(&connector->lock);
	}
	pthread_mutex_unlock(&connector->lock);
	for (struct weft_link_request *request = take_requests(connector), *next; request;
	     request = next) {
		next = request->next;
		free(request);
	}
}
