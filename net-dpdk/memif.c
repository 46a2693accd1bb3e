/*
 * Two workarounds that only the memif driver needs.
 *
 * When a memif's peer goes, the driver unmaps its rings on the EAL's interrupt thread, which
 * crashes any burst that is running. So that thread is parked in an alarm callback. It is released
 * for a moment now and then, and during that moment it holds the lock of every port that has rings.
 *
 * A memif client connects only when it is started, so a client with no link is restarted. The
 * driver does not say whether a handshake has failed or is still going on. A restart cuts it off,
 * and DPDK's server aborts if that happens before it has accepted the connection. So a client that
 * has reached its server waits longer than one that found none.
 */
#include <rte_alarm.h>
#include <rte_devargs.h>
#include <rte_ethdev.h>
#include <unistd.h>

#include "net-dpdk/dpdk.h"

#define RELEASED_US 20  /* How long the interrupt thread is free for its other work. */
#define PARKED_US 50000 /* How long it is parked while every port has a link. */
#define DIALLING_US 500 /* How long it is parked while a port has no link. */
#define MIN_BACKOFF_NS (50 * WEFT_MSEC)
#define MAX_BACKOFF_NS WEFT_SEC
#define HANDSHAKE_NS (400 * WEFT_MSEC) /* A lane's default test of its path outlasts two. */

static struct memif_port {
	struct weft_dpdk_port *port;
	bool client;
	uint64_t redial_at, backoff_ns;
} memifs[WEFT_DPDK_MAX_PORTS + 1];

static void back_off(struct memif_port *memif)
{
	uint64_t least = memif->port->started ? HANDSHAKE_NS : MIN_BACKOFF_NS;

	memif->backoff_ns = WEFT_MIN(WEFT_MAX(memif->backoff_ns * 5 / 4, least), MAX_BACKOFF_NS);
	memif->redial_at = weft_now() + memif->backoff_ns;
}

static void redial(struct memif_port *memif)
{
	if (memif->port->link_up) {
		memif->backoff_ns = 0;
		return;
	}
	if (!memif->client || weft_now() < memif->redial_at)
		return;
	rte_eth_dev_stop(memif->port->id);
	memif->port->started = !rte_eth_dev_start(memif->port->id);
	back_off(memif);
}

/*
 * The alarm callback. It returns holding the locks of the ports that have a link, and its next run
 * releases them.
 */
static void park(void *unused)
{
	bool all_up = true;

	for (struct memif_port *memif = memifs; memif->port; memif++) {
		bool locked = memif->port->link_up;

		weft_dpdk_check_link(memif->port);
		if (locked)
			weft_lock_release(&memif->port->lock);
		redial(memif);
		if (!memif->port->link_up)
			all_up = false;
	}
	usleep(all_up ? PARKED_US : DIALLING_US);
	for (struct memif_port *memif = memifs; memif->port; memif++)
		if (memif->port->link_up)
			weft_lock_acquire(&memif->port->lock);
	while (rte_eal_alarm_set(RELEASED_US, park, unused)) /* It fails only for want of memory. */
		usleep(DIALLING_US);
}

void weft_dpdk_memif_manage(struct weft_dpdk_port *const *ports, int count)
{
	struct memif_port *memif = memifs;

	for (int i = 0; i < count; i++) {
		struct rte_eth_dev_info info;
		const struct rte_devargs *devargs;

		if (!ports[i]->is_memif || rte_eth_dev_info_get(ports[i]->id, &info))
			continue;
		devargs = rte_dev_devargs(info.device);
		memif->port = ports[i];
		memif->client = !devargs || !devargs->args || !strstr(devargs->args, "role=server");
		back_off(memif);
		memif++;
	}
	if (memif != memifs)
		rte_eal_alarm_set(RELEASED_US, park, NULL);
}
