/*
 * What the memif driver needs and no other does.
 *
 * When its peer goes, it unmaps its rings on the EAL's interrupt thread, under any burst that is
 * running: a crash. So that thread is kept waiting in an alarm of ours, and is let go for a moment
 * now and then, while it holds the locks of the ports that have rings.
 *
 * A client dials only when it is started, so one with no link is started again.
 */
#include <rte_alarm.h>
#include <rte_devargs.h>
#include <rte_ethdev.h>
#include <unistd.h>

#include "net-dpdk/dpdk.h"

#define TURN_US 20
#define PARKED_US 50000
#define DIALLING_US 500
#define FIRST_REDIAL_NS (50 * WEFT_MSEC)
#define LAST_REDIAL_NS WEFT_SEC

static struct memif {
	struct weft_dpdk_port *port;
	bool client;
	uint64_t redial_at, pause;
} memifs[WEFT_DPDK_PORTS + 1];

static void redial(struct memif *memif, uint64_t now)
{
	if (memif->port->live) {
		memif->pause = 0;
		return;
	}
	if (!memif->client || now < memif->redial_at)
		return;
	if (memif->pause) {
		rte_eth_dev_stop(memif->port->id);
		rte_eth_dev_start(memif->port->id);
	}
	memif->pause = WEFT_MIN(WEFT_MAX(memif->pause * 5 / 4, FIRST_REDIAL_NS), LAST_REDIAL_NS);
	memif->redial_at = now + memif->pause;
}

static void park(void *unused)
{
	bool all_live = true;

	for (struct memif *memif = memifs; memif->port; memif++) {
		bool locked = memif->port->live;

		weft_link_check(memif->port);
		if (locked)
			weft_lock_release(&memif->port->lock);
		redial(memif, weft_now());
		all_live &= memif->port->live;
	}
	usleep(all_live ? PARKED_US : DIALLING_US);
	for (struct memif *memif = memifs; memif->port; memif++)
		if (memif->port->live)
			weft_lock_acquire(&memif->port->lock);
	while (rte_eal_alarm_set(TURN_US, park, unused)) /* for want of memory */
		usleep(DIALLING_US);
}

void weft_memif_keep(struct weft_dpdk_port *const *ports, int count)
{
	struct memif *memif = memifs;

	for (int i = 0; i < count; i++) {
		struct rte_eth_dev_info info;
		const struct rte_devargs *given;

		if (!ports[i]->is_memif || rte_eth_dev_info_get(ports[i]->id, &info))
			continue;
		given = rte_dev_devargs(info.device);
		*memif++ =
			(struct memif){ ports[i], .client = !given || !given->args ||
							    !strstr(given->args, "role=server") };
	}
	if (memif != memifs)
		rte_eal_alarm_set(TURN_US, park, NULL);
}
