/*
 * The ports' own thread. It follows their links, publishes their counts, and drives a port while
 * nobody polls it, as after NCCL's last request. Few drivers have interrupts, so it naps instead.
 */
#include <rte_ethdev.h>
#include <sys/eventfd.h>

#include "net-dpdk/dpdk.h"

#define SPIN_NS (200 * WEFT_USEC)
#define LONGEST_NAP_NS (10 * WEFT_MSEC)
#define CHECK_NS (100 * WEFT_MSEC)

void weft_link_check(struct weft_dpdk_port *port)
{
	struct rte_eth_link link;
	bool live = !rte_eth_link_get_nowait(port->id, &link) && link.link_status;

	if (live == port->live)
		return;
	port->outages += !live;
	port->live = live;
	eventfd_write(port->alerts.fd, 1);
}

/* A link that has yet to come up is not down: a lane's first try waits for it. */
static bool hear_alert(struct weft_async_events *alerts)
{
	struct weft_dpdk_port *port = WEFT_CONTAINER_OF(alerts, struct weft_dpdk_port, alerts);
	eventfd_t rings;

	if (eventfd_read(alerts->fd, &rings))
		return false;
	port->rail.outages = port->outages;
	port->rail.down = !port->live && port->rail.outages;
	return true;
}

static void publish(struct weft_dpdk_port *port)
{
	uint64_t fresh[WEFT_FRAME_COUNTS], any = 0;

	weft_lock_acquire(&port->lock);
	for (int i = 0; i < WEFT_FRAME_COUNTS; i++) {
		any |= fresh[i] = port->counts[i] - port->published[i];
		port->published[i] = port->counts[i];
	}
	weft_lock_release(&port->lock);
	if (any)
		port->publish(fresh);
}

/* Returns for how long the port may be left alone. */
static uint64_t drive(struct weft_dpdk_port *port, uint64_t now)
{
	uint64_t nap;

	if (atomic_exchange(&port->attended, false) || !weft_lock_try_acquire(&port->lock)) {
		port->worked_at = now - SPIN_NS;
		return WEFT_MSEC;
	}
	port->worked_at = weft_port_step(port) ? now : port->worked_at;
	nap = now - port->worked_at < SPIN_NS
		      ? 0
		      : WEFT_MIN((now - port->worked_at) / 8, LONGEST_NAP_NS);
	if (port->due != WEFT_FLOW_NEVER)
		nap = WEFT_MIN(nap, port->due - WEFT_MIN(port->due, now));
	else if (!port->lane_count && nap == LONGEST_NAP_NS)
		nap = CHECK_NS;
	weft_lock_release(&port->lock);
	return nap;
}

static void tend(struct weft_task *task)
{
	struct weft_dpdk_port *port = WEFT_CONTAINER_OF(task, struct weft_dpdk_port, task);
	uint64_t now = weft_now(), nap = drive(port, now);

	if (now - port->checked_at >= CHECK_NS) {
		port->checked_at = now;
		if (!port->is_memif)
			weft_link_check(port);
		publish(port);
	}
	if (!nap)
		sched_yield();
	weft_task_wake_at(task, now + nap);
}

bool weft_link_start(struct weft_dpdk_port *port)
{
	static struct weft_loop *loop;

	port->alerts = (struct weft_async_events){ .fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
						   .handle = hear_alert };
	if (port->alerts.fd < 0 || (!loop && weft_loop_start("weft-dpdk", 0, &loop)))
		return false;
	port->rail.async_events = &port->alerts;
	weft_task_init(&port->task, loop, tend);
	weft_task_kick(&port->task);
	return true;
}
