/*
 * Workarounds that only the memif driver needs.
 *
 * When a memif's peer goes, the driver unmaps its rings on the EAL's interrupt thread, which
 * crashes any burst that is running. So that thread is parked in an alarm callback. It is released
 * for a moment now and then, and during that moment it holds the locks of every port that has
 * rings.
 *
 * A memif client connects only when it is started, so a client with no link is restarted. The
 * driver does not say whether a handshake has failed or is still going on. A restart cuts it off,
 * and DPDK's server aborts if that happens before it has accepted the connection. So a client that
 * has reached its server waits longer than one that found none.
 *
 * The client makes a pair of rings for each of its queues. A server with fewer queues refuses it.
 * A server with more is not told, and a burst on a queue that has no rings damages the first ring.
 * So each end of Weft's tells the other its count, by holding the name of an abstract socket. An
 * end that hears nothing uses one queue. A client may dial just before its server tells, so it
 * tells 0 until it has heard. Neither end then takes up the link, and the client dials again.
 */
#include <rte_alarm.h>
#include <rte_devargs.h>
#include <rte_ethdev.h>
#include <rte_kvargs.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "net-dpdk/dpdk.h"

#define RELEASED_US 20  /* How long the interrupt thread is free for its other work. */
#define PARKED_US 50000 /* How long it is parked while every port has a link. */
#define DIALLING_US 500 /* How long it is parked while a port has no link. */
#define MIN_BACKOFF_NS (50 * WEFT_MSEC)
#define MAX_BACKOFF_NS WEFT_SEC
#define HANDSHAKE_NS (400 * WEFT_MSEC) /* A lane's default test of its path outlasts two. */
#define UNTOLD (-1)

static struct memif_port {
	struct weft_dpdk_port *port;
	bool client;
	char link[80]; /* Its id and socket, which are the same at both ends. */
	int count_fd;  /* The socket whose name tells this end's count of queues, or -1. */
	int told;      /* That count, or UNTOLD. */
	uint64_t redial_at, backoff_ns;
} memifs[WEFT_DPDK_MAX_PORTS + 1];

static struct sockaddr_un count_name(const struct memif_port *memif, bool of_client, unsigned count)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };

	snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, "weft-memif/%s/%c/%s",
		 of_client ? "client" : "server", (char)('0' + count), memif->link);
	return name;
}

static void tell_count(struct memif_port *memif, unsigned count)
{
	const struct sockaddr_un name = count_name(memif, memif->client, count);

	if (memif->count_fd >= 0)
		close(memif->count_fd);
	memif->count_fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	memif->told = bind(memif->count_fd, (const struct sockaddr *)&name, sizeof(name))
			      ? UNTOLD
			      : (int)count;
}

/* Returns the count that the other end tells, or UNTOLD. */
static int hear_count(const struct memif_port *memif)
{
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), heard = UNTOLD;

	if (fd < 0)
		return UNTOLD;
	for (unsigned count = 0; heard == UNTOLD && count <= WEFT_DPDK_MAX_QUEUES; count++) {
		const struct sockaddr_un name = count_name(memif, !memif->client, count);

		if (!connect(fd, (const struct sockaddr *)&name, sizeof(name)))
			heard = (int)count;
	}
	close(fd);
	return heard;
}

static unsigned common_count(const struct memif_port *memif, int heard)
{
	return heard > 0 ? WEFT_MIN((unsigned)heard, memif->port->queue_count) : 1;
}

static void back_off(struct memif_port *memif, bool reached_server)
{
	uint64_t least = reached_server ? HANDSHAKE_NS : MIN_BACKOFF_NS;

	memif->backoff_ns = WEFT_MIN(WEFT_MAX(memif->backoff_ns * 5 / 4, least), MAX_BACKOFF_NS);
	memif->redial_at = weft_now() + memif->backoff_ns;
}

/* The port is stopped. A client that cannot tell its count makes only the rings that all expect. */
static void dial(struct memif_port *memif)
{
	struct weft_dpdk_port *port = memif->port;
	int heard = hear_count(memif);
	unsigned count = common_count(memif, heard);
	bool started;

	tell_count(memif, heard == UNTOLD && port->queue_count > 1 ? 0 : count);
	if (memif->told == UNTOLD)
		count = 1;
	started = (count == port->usable_queues ||
		   (!rte_eth_dev_configure(port->id, (uint16_t)count, (uint16_t)count,
					   &(struct rte_eth_conf){ 0 }) &&
		    weft_dpdk_port_set_up_queues(port, count))) &&
		  !rte_eth_dev_start(port->id);
	back_off(memif, started);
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
	dial(memif);
}

/* The driver has just made a link. Returns whether to take it up. */
static bool agree_on_count(struct memif_port *memif)
{
	int heard = hear_count(memif);

	if (!memif->client) {
		memif->port->usable_queues = common_count(memif, heard);
		return heard != 0 || memif->told == UNTOLD;
	}
	if (memif->told != 0 || heard == UNTOLD)
		return true;
	memif->redial_at = 0;
	return false;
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

		if (locked || (weft_dpdk_driver_has_link(memif->port) && agree_on_count(memif)))
			weft_dpdk_check_link(memif->port);
		for (unsigned i = 0; locked && i < memif->port->queue_count; i++)
			weft_lock_release(&memif->port->queues[i].lock);
		redial(memif);
		if (!memif->port->link_up)
			all_up = false;
	}
	usleep(all_up ? PARKED_US : DIALLING_US);
	for (struct memif_port *memif = memifs; memif->port; memif++)
		for (unsigned i = 0; memif->port->link_up && i < memif->port->queue_count; i++)
			weft_lock_acquire(&memif->port->queues[i].lock);
	while (rte_eal_alarm_set(RELEASED_US, park, unused)) /* It fails only for want of memory. */
		usleep(DIALLING_US);
}

static const char *argument(const struct rte_kvargs *args, const char *key)
{
	const char *value = rte_kvargs_get(args, key);

	return value ? value : "";
}

bool weft_dpdk_memif_start(struct weft_dpdk_port *port, const struct rte_devargs *devargs)
{
	struct rte_kvargs *args =
		rte_kvargs_parse(devargs && devargs->args ? devargs->args : "", NULL);
	struct memif_port *memif = memifs;

	while (memif->port)
		memif++;
	*memif = (struct memif_port){
		.port = port,
		.client = !strstr(argument(args, "role"), "server"),
		.count_fd = -1,
	};
	snprintf(memif->link, sizeof(memif->link), "%s/%s", argument(args, "id"),
		 argument(args, "socket"));
	rte_kvargs_free(args);
	if (memif->client)
		return true; /* The interrupt thread dials, until the server is there. */
	tell_count(memif, port->queue_count);
	return !rte_eth_dev_start(port->id);
}

void weft_dpdk_memif_manage(void)
{
	if (memifs->port)
		rte_eal_alarm_set(RELEASED_US, park, NULL);
}
