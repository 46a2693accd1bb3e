/*
 * The port thread, weft-dpdk. It follows the ports' links, publishes their counters, and drives a
 * port while nobody polls it, as happens after NCCL's last request. Few drivers have interrupts, so
 * it sleeps for short times instead.
 */
#include <rte_ethdev.h>
#include <sys/eventfd.h>

#include "net-dpdk/dpdk.h"

#define SPIN_NS (200 * WEFT_USEC)
#define MAX_SLEEP_NS (10 * WEFT_MSEC)
#define CHECK_NS (100 * WEFT_MSEC)

void weft_dpdk_check_link(struct weft_dpdk_port *port)
{
	struct rte_eth_link link;
	bool live = !rte_eth_link_get_nowait(port->id, &link) && link.link_status;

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
	uint64_t fresh[WEFT_FRAME_COUNTS], any = 0;

	weft_lock_acquire(&port->lock);
	for (int i = 0; i < WEFT_FRAME_COUNTS; i++) {
		fresh[i] = port->counts[i] - port->published[i];
		any |= fresh[i];
		port->published[i] = port->counts[i];
	}
	weft_lock_release(&port->lock);
	if (any)
		port->count_frames(fresh);
}

/* Make progress on the port unless a caller is polling it. Returns how long to sleep. */
static uint64_t progress_unpolled(struct weft_dpdk_port *port, uint64_t now)
{
	uint64_t idle, sleep_ns;

	if (atomic_exchange(&port->polled, false) || !weft_lock_try_acquire(&port->lock)) {
		port->worked_at = now - SPIN_NS;
		return WEFT_MSEC;
	}
	if (weft_dpdk_port_progress(port))
		port->worked_at = now;
	idle = now - port->worked_at;
	sleep_ns = idle < SPIN_NS ? 0 : WEFT_MIN(idle / 8, MAX_SLEEP_NS);
	if (port->due != WEFT_FLOW_NEVER)
		sleep_ns = WEFT_MIN(sleep_ns, port->due - WEFT_MIN(port->due, now));
	else if (!port->ep_count && sleep_ns == MAX_SLEEP_NS)
		sleep_ns = CHECK_NS;
	weft_lock_release(&port->lock);
	return sleep_ns;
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

bool weft_dpdk_port_thread_add(struct weft_dpdk_port *port)
{
	static struct weft_loop *loop;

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
