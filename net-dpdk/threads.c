/*
 * The threads that drive a port's queues.
 *
 * A caller that polls an endpoint drives the first queue, and each further queue whose own thread,
 * weft-queue, is asleep. It wakes that thread when the queue's flows have traffic. So a large
 * message never waits for a thread to wake, and small ones wake none.
 *
 * The port thread, weft-dpdk, takes the caller's place while nobody polls, as happens after NCCL's
 * last request. It also follows the ports' links and publishes their counters. Few drivers have
 * interrupts, so it sleeps for short times instead.
 */
#include <rte_ethdev.h>
#include <stdio.h>
#include <sys/eventfd.h>

#include "net-dpdk/dpdk.h"

#define SPIN_NS (200 * WEFT_USEC)
#define MAX_SLEEP_NS (10 * WEFT_MSEC)
#define CHECK_NS (100 * WEFT_MSEC)
/* While the first queue is busy, a caller visits the others once in this many polls. */
#define BUSY_POLLS 4
/* A queue's thread may have lost its core, so a caller stands in for it once in this many polls. */
#define STAND_IN_POLLS 256

/* What driving some queues has found. */
struct outcome {
	bool worked;
	uint64_t due; /* When their next timer expires. */
};

static uint64_t frames_of_flows(const struct weft_dpdk_queue *queue)
{
	return queue->counts[WEFT_FRAME_SENT] + queue->counts[WEFT_FRAME_RECEIVED];
}

/* Make progress unless another thread does. Returns whether the queue's own flows had traffic. */
static bool try_queue(struct weft_dpdk_queue *queue, struct outcome *outcome)
{
	uint64_t frames;

	if (!weft_lock_try_acquire(&queue->lock))
		return false;
	frames = frames_of_flows(queue);
	if (weft_dpdk_queue_progress(queue))
		outcome->worked = true;
	outcome->due = WEFT_MIN(outcome->due, queue->due);
	frames = frames_of_flows(queue) - frames;
	weft_lock_release(&queue->lock);
	return frames;
}

void weft_dpdk_wake(struct weft_dpdk_queue *queue)
{
	if (!queue->woken && !atomic_exchange(&queue->woken, true))
		weft_task_kick(&queue->task);
}

static void run_queue_task(struct weft_task *task)
{
	struct weft_dpdk_queue *queue = WEFT_CONTAINER_OF(task, struct weft_dpdk_queue, task);
	uint64_t idle_since = 0;

	queue->driven = true;
	do {
		struct outcome outcome = { 0 };

		if (try_queue(queue, &outcome))
			idle_since = 0;
		else if (!idle_since)
			idle_since = weft_now();
		weft_lock_offer(&queue->lock);
		if (!outcome.worked)
			sched_yield();
	} while (!idle_since || weft_now() - idle_since < SPIN_NS);
	queue->driven = false;
	queue->woken = false;
	if (queue->staged)
		weft_dpdk_wake(queue);
}

static void drive_further_queues(struct weft_dpdk_port *port, bool stand_in,
				 struct outcome *outcome)
{
	for (unsigned i = 1; i < port->queue_count; i++) {
		struct weft_dpdk_queue *queue = &port->queues[i];

		if ((stand_in || !queue->driven) && try_queue(queue, outcome))
			weft_dpdk_wake(queue);
	}
}

/* If the first queue's lock is taken, its holder is doing this caller's work too. */
void weft_dpdk_poll_port(struct weft_dpdk_port *port)
{
	struct outcome outcome = { 0 };
	unsigned polls;

	atomic_store_explicit(&port->polled, true, memory_order_relaxed);
	if (!weft_lock_try_acquire(&port->queues->lock))
		return;
	outcome.worked = weft_dpdk_queue_progress(port->queues);
	polls = ++port->polls;
	weft_lock_release(&port->queues->lock);
	if (!outcome.worked || polls % BUSY_POLLS == 0)
		drive_further_queues(port, polls % STAND_IN_POLLS == 0, &outcome);
}

bool weft_dpdk_driver_has_link(const struct weft_dpdk_port *port)
{
	struct rte_eth_link link;

	return !rte_eth_link_get_nowait(port->id, &link) && link.link_status;
}

void weft_dpdk_check_link(struct weft_dpdk_port *port)
{
	bool live = weft_dpdk_driver_has_link(port);

	if (live == port->link_up)
		return;
	if (!live)
		port->outages++;
	port->link_up = live;
	eventfd_write(port->async_events.fd, 1);
}

/* A link that has never been up is not reported as down: an endpoint's connect() waits for it. */
static bool handle_link_event(struct weft_async_events *events)
{
	struct weft_dpdk_port *port =
		WEFT_CONTAINER_OF(events, struct weft_dpdk_port, async_events);
	eventfd_t unused;

	if (eventfd_read(events->fd, &unused))
		return false;
	port->rail.outages = port->outages;
	port->rail.down = !port->link_up && port->rail.outages;
	return true;
}

static void publish_counts(struct weft_dpdk_port *port)
{
	uint64_t fresh[WEFT_FRAME_COUNTS] = { 0 }, any = 0;

	for (unsigned index = 0; index < port->queue_count; index++) {
		struct weft_dpdk_queue *queue = &port->queues[index];

		weft_lock_acquire(&queue->lock);
		for (int i = 0; i < WEFT_FRAME_COUNTS; i++)
			fresh[i] += queue->counts[i];
		weft_lock_release(&queue->lock);
	}
	for (int i = 0; i < WEFT_FRAME_COUNTS; i++) {
		fresh[i] -= port->published[i];
		any |= fresh[i];
		port->published[i] += fresh[i];
	}
	if (any)
		port->count_frames(fresh);
}

/* Make progress on the port unless a caller is polling it. Returns how long to sleep. */
static uint64_t progress_unpolled(struct weft_dpdk_port *port, uint64_t now)
{
	struct weft_dpdk_queue *first = port->queues;
	struct outcome outcome;
	uint64_t idle, sleep_ns;
	bool has_eps;

	if (atomic_exchange(&port->polled, false) || !weft_lock_try_acquire(&first->lock)) {
		port->worked_at = now - SPIN_NS;
		return WEFT_MSEC;
	}
	outcome.worked = weft_dpdk_queue_progress(first);
	outcome.due = first->due;
	has_eps = port->ep_count;
	weft_lock_release(&first->lock);
	drive_further_queues(port, true, &outcome);
	if (outcome.worked)
		port->worked_at = now;
	idle = now - port->worked_at;
	sleep_ns = idle < SPIN_NS ? 0 : WEFT_MIN(idle / 8, MAX_SLEEP_NS);
	if (outcome.due != WEFT_FLOW_NEVER)
		return WEFT_MIN(sleep_ns, outcome.due - WEFT_MIN(outcome.due, now));
	return !has_eps && sleep_ns == MAX_SLEEP_NS ? CHECK_NS : sleep_ns;
}

static void run_port_task(struct weft_task *task)
{
	struct weft_dpdk_port *port = WEFT_CONTAINER_OF(task, struct weft_dpdk_port, task);
	uint64_t now = weft_now(), sleep_ns = progress_unpolled(port, now);

	if (now - port->checked_at >= CHECK_NS) {
		port->checked_at = now;
		if (!port->is_memif)
			weft_dpdk_check_link(port);
		publish_counts(port);
	}
	if (!sleep_ns)
		sched_yield();
	weft_task_wake_at(task, now + sleep_ns);
}

static bool start_queue_thread(struct weft_dpdk_queue *queue)
{
	struct weft_loop *loop;
	char name[24];

	snprintf(name, sizeof(name), "weft-queue%u", queue->index);
	if (weft_loop_start(name, 0, &loop))
		return false;
	weft_task_init(&queue->task, loop, run_queue_task);
	return true;
}

bool weft_dpdk_threads_start(struct weft_dpdk_port *port)
{
	static struct weft_loop *loop;

	for (unsigned i = 1; i < port->queue_count; i++)
		if (!start_queue_thread(&port->queues[i]))
			return false;
	port->async_events =
		(struct weft_async_events){ .fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
					    .handle = handle_link_event };
	if (port->async_events.fd < 0 || (!loop && weft_loop_start("weft-dpdk", 0, &loop)))
		return false;
	port->rail.async_events = &port->async_events;
	weft_task_init(&port->task, loop, run_port_task);
	weft_task_kick(&port->task);
	return true;
}
