/*
 * A queue's progress: receiving a burst, finding the flow of each frame, and running the timers.
 *
 * A frame may come on any queue. One that has strayed is put in the inbox of its flow's queue, with
 * its payload untouched. That queue returns the mbuf the same way, so only the holder of a queue's
 * lock ever uses the queue's mempool.
 */
#include <rte_ethdev.h>

#include "net-dpdk/dpdk.h"

/* A list of mbufs on their way to an inbox, newest first. */
struct mbuf_list {
	struct rte_mbuf *newest, *oldest;
};

/* What one call of weft_dpdk_queue_progress() receives. */
struct burst {
	uint64_t now;
	bool may_keep;   /* Connections may keep its mbufs. */
	unsigned listed; /* A bit for each queue that has a list below. */
	struct mbuf_list lists[WEFT_DPDK_MAX_QUEUES];
};

/*
 * Without a mempool cache, a driver that copies takes the pool's spinlock for every frame. DPDK
 * finds the cache by the thread's lcore, and Weft's threads have none. So whoever holds a queue's
 * lock borrows one for a burst.
 */
static void borrow_lcore(const struct weft_dpdk_queue *queue)
{
	WEFT_ASSERT(weft_lock_is_mine(&queue->lock));
	RTE_PER_LCORE(_lcore_id) = queue->index;
}

static void return_lcore(void)
{
	RTE_PER_LCORE(_lcore_id) = LCORE_ID_ANY;
}

/* Flows tell bursts apart by their time, so it rises even if the clock is coarse. */
static uint64_t next_burst_time(struct weft_dpdk_queue *queue)
{
	uint64_t now = weft_now();

	queue->now = WEFT_MAX(now, queue->now + 1);
	return queue->now;
}

static void run_timers(struct weft_dpdk_queue *queue, uint64_t now)
{
	queue->due = WEFT_FLOW_NEVER;
	for (struct weft_dpdk_flow *flow = LIST_FIRST(&queue->armed); flow;
	     flow = LIST_NEXT(flow, armed_link)) {
		uint64_t due = weft_flow_due(&flow->flow);

		if (due <= now) {
			weft_flow_expire(&flow->flow, now);
			weft_dpdk_queue_mark_ready(flow);
		} else if (due == WEFT_FLOW_NEVER) {
			flow->armed = false;
			LIST_REMOVE(flow, armed_link);
		} else {
			queue->due = WEFT_MIN(queue->due, due);
		}
	}
}

static void handle_frame(struct weft_dpdk_flow *flow, const struct weft_frame *frame, uint64_t now)
{
	struct weft_dpdk_ep *ep = flow->ep;
	int err;

	if (frame->kind >= WEFT_FRAME_MTU_PROBE) {
		if (flow == ep->flows)
			weft_dpdk_port_handle_mtu_frame(ep, frame);
	} else if (!ep->err) {
		if (frame->kind == WEFT_FRAME_FRAG &&
		    flow->flow.rx.echo_at != now) /* Once in a burst. */
			weft_dpdk_port_share_rwnd(flow, now);
		err = weft_flow_receive(&flow->flow, frame, now);
		if (err)
			ep->err = err;
		weft_dpdk_queue_mark_ready(flow);
	}
}

/* Returns NULL unless the key is that of a flow on this queue which knows its peer. */
static struct weft_dpdk_flow *find_flow(const struct weft_dpdk_queue *queue, uint64_t key)
{
	struct weft_dpdk_ep *ep = queue->port->eps[key % WEFT_DPDK_MAX_EPS];

	if (!ep || ep->key + ((uint64_t)queue->index << WEFT_FRAME_FLOW_SHIFT) != key ||
	    ep->flows[queue->index].state == WEFT_DPDK_FLOW_INIT)
		return NULL;
	return &ep->flows[queue->index];
}

/*
 * Handle one mbuf, and return the counter to add it to. If a connection keeps the mbuf, *taken is
 * set to NULL.
 */
static enum weft_frame_count receive_mbuf(struct weft_dpdk_queue *queue, const struct burst *burst,
					  struct rte_mbuf **taken)
{
	const struct rte_mbuf *mbuf = *taken;
	const struct weft_frame *frame = rte_pktmbuf_mtod(mbuf, const void *);
	enum weft_frame_count verdict =
		weft_frame_check(frame, mbuf->data_len, queue->port->own.ip);
	struct weft_dpdk_flow *flow;

	if (verdict == WEFT_FRAME_FOREIGN) {
		const struct weft_arp *arp = weft_arp_parse(frame, mbuf->data_len);

		if (!arp || queue->index)
			return WEFT_FRAME_FOREIGN;
		weft_dpdk_port_handle_arp(queue->port, arp);
		return WEFT_FRAME_RECEIVED;
	}
	if (verdict == WEFT_FRAME_RUNT)
		return verdict;
	flow = find_flow(queue, frame->key);
	if (!flow)
		return verdict == WEFT_FRAME_CORRUPT ? verdict : WEFT_FRAME_STALE;
	if (verdict == WEFT_FRAME_CORRUPT) {
		flow->ep->base.corrupt_packets++;
		return verdict;
	}
	weft_flow_note_queue(&flow->flow, frame, mbuf->pool != queue->pool);
	flow->flow.packet = burst->may_keep ? *taken : NULL;
	handle_frame(flow, frame, burst->now);
	if (burst->may_keep && !flow->flow.packet)
		*taken = NULL;
	return WEFT_FRAME_RECEIVED;
}

/* Once an mbuf has been received its hash is of no use, so that field links it into a list. */
static struct rte_mbuf *get_link(const struct rte_mbuf *mbuf)
{
	struct rte_mbuf *next;

	memcpy((void *)&next, &mbuf->hash, sizeof(void *));
	return next;
}

static void set_link(struct rte_mbuf *mbuf, struct rte_mbuf *next)
{
	static_assert(sizeof(mbuf->hash) >= sizeof(void *), "a pointer must fit");
	memcpy(&mbuf->hash, (void *)&next, sizeof(void *));
}

static void list_for_queue(struct burst *burst, unsigned index, struct rte_mbuf *mbuf)
{
	struct mbuf_list *list = &burst->lists[index];

	if (burst->listed & WEFT_BIT(index))
		set_link(mbuf, list->newest);
	else
		list->oldest = mbuf;
	list->newest = mbuf;
	burst->listed |= WEFT_BIT(index);
}

static void send_lists(struct weft_dpdk_port *port, const struct burst *burst)
{
	for (unsigned rest = burst->listed; rest; rest &= rest - 1) {
		struct weft_dpdk_queue *to = &port->queues[__builtin_ctz(rest)];
		const struct mbuf_list *list = &burst->lists[to->index];
		struct rte_mbuf *head = to->inbox;

		do
			set_link(list->oldest, head);
		while (!atomic_compare_exchange_weak(&to->inbox, &head, list->newest));
	}
}

/* Return the queue that should handle the mbuf. The first has ARP, and any may drop rubbish. */
static unsigned home_of(const struct weft_dpdk_queue *queue, const struct rte_mbuf *mbuf)
{
	const void *bytes = rte_pktmbuf_mtod(mbuf, const void *);
	int flow = weft_frame_peek_flow(bytes, mbuf->data_len);

	if (flow >= 0 && (unsigned)flow < queue->port->queue_count)
		return (unsigned)flow;
	return weft_arp_parse(bytes, mbuf->data_len) ? 0 : queue->index;
}

static void receive_mbufs(struct weft_dpdk_queue *queue, struct burst *burst,
			  struct weft_dpdk_mbufs *received)
{
	for (unsigned i = 0; i < received->count; i++) {
		struct rte_mbuf **mbuf = &received->mbufs[i];
		unsigned home = home_of(queue, *mbuf);

		if (home == queue->index) {
			queue->counts[receive_mbuf(queue, burst, mbuf)]++;
		} else {
			list_for_queue(burst, home, *mbuf);
			*mbuf = NULL;
		}
	}
}

static void empty_inbox(struct weft_dpdk_queue *queue, struct burst *burst)
{
	struct rte_mbuf *mbuf = atomic_exchange(&queue->inbox, NULL), *oldest = NULL, *next;

	for (; mbuf; mbuf = next) {
		next = get_link(mbuf);
		set_link(mbuf, oldest);
		oldest = mbuf;
	}
	for (mbuf = oldest; mbuf; mbuf = next) {
		const struct weft_dpdk_queue *owner = queue->port->queues;

		next = get_link(mbuf);
		while (owner->pool != mbuf->pool)
			owner++;
		if (owner == queue) {
			rte_pktmbuf_free(mbuf);
		} else {
			queue->counts[receive_mbuf(queue, burst, &mbuf)]++;
			list_for_queue(burst, owner->index, mbuf);
		}
	}
}

static void poll_driver(struct weft_dpdk_queue *queue, struct weft_dpdk_mbufs *received)
{
	unsigned looped = queue->loopback.count;

	memcpy((void *)received->mbufs, (void *)queue->loopback.mbufs, looped * sizeof(void *));
	queue->loopback.count = 0;
	received->count = looped;
	if (weft_dpdk_reaches_wire(queue) && looped <= WEFT_DPDK_BURST)
		received->count += rte_eth_rx_burst(queue->port->id, queue->index,
						    received->mbufs + looped, WEFT_DPDK_BURST);
}

static bool progress(struct weft_dpdk_queue *queue)
{
	const struct weft_dpdk_port *port = queue->port;
	struct weft_dpdk_mbufs received;
	bool has_mail = queue->inbox;
	struct burst burst;

	poll_driver(queue, &received);
	weft_dpdk_queue_take_staged(queue);
	if (!received.count && !has_mail && !queue->tx.count && TAILQ_EMPTY(&queue->ready) &&
	    queue->due == WEFT_FLOW_NEVER)
		return false;
	burst.now = next_burst_time(queue);
	burst.may_keep = received.count && port->rail.packet_pool &&
			 rte_mempool_avail_count(queue->pool) > port->reserve;
	burst.listed = 0;
	if (has_mail)
		empty_inbox(queue, &burst);
	receive_mbufs(queue, &burst, &received);
	send_lists(queue->port, &burst);
	/*
	 * After a full burst, what a timer waits for may be in the next burst, so timers are put
	 * off. They are put off by a millisecond at most, so that a flood cannot stop them.
	 */
	if (burst.now >= queue->due &&
	    (received.count < WEFT_DPDK_BURST || burst.now - queue->due > WEFT_MSEC))
		run_timers(queue, burst.now);
	weft_dpdk_queue_send_burst(queue, burst.now);
	if (received.count)
		rte_pktmbuf_free_bulk(received.mbufs, received.count);
	return received.count || has_mail || queue->loopback.count ||
	       (!queue->tx.count && !TAILQ_EMPTY(&queue->ready));
}

bool weft_dpdk_queue_progress(struct weft_dpdk_queue *queue)
{
	bool worked;

	borrow_lcore(queue);
	worked = progress(queue);
	return_lcore();
	return worked;
}

void weft_dpdk_queue_transmit(struct weft_dpdk_flow *flow)
{
	borrow_lcore(flow->queue);
	weft_dpdk_queue_mark_ready(flow);
	weft_dpdk_queue_send_burst(flow->queue, next_burst_time(flow->queue));
	return_lcore();
}
