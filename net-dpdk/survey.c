/* Setting this process's ports up, once. */
#include <pthread.h>
#include <rte_ethdev.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/cpu.h"
#include "base/text.h"
#include "net-dpdk/dpdk.h"

#define LOOSE_MBUFS 1023           /* for each port, beside those in its rings */
#define KEPT_BYTES (32 * WEFT_MIB) /* of more, for unpacking */
#define SUMS_IN (RTE_ETH_RX_OFFLOAD_IPV4_CKSUM | RTE_ETH_RX_OFFLOAD_UDP_CKSUM)
#define SUMS_OUT (RTE_ETH_TX_OFFLOAD_IPV4_CKSUM | RTE_ETH_TX_OFFLOAD_UDP_CKSUM)
#define MOST_FRAMING 64
#define PRESUMED_MBPS 10000

/* The plugin and the library may both be in a process, and then share all of this. */
static struct {
	pthread_mutex_t lock;
	const struct weft_config *config;
	void (*publish)(const uint64_t counts[WEFT_FRAME_COUNTS]);
	struct weft_share share;
	struct weft_dpdk_port *ports[WEFT_DPDK_PORTS];
	int count;
	struct weft_packet_pool packets;
	char why[WEFT_WHY_BYTES]; /* there are none */
} host = { .lock = PTHREAD_MUTEX_INITIALIZER };

#define refuse(...) (snprintf(host.why, sizeof(host.why), __VA_ARGS__), false)

static void release(void *const *packets, unsigned count)
{
	rte_pktmbuf_free_bulk((struct rte_mbuf **)packets, count);
}

static void widen(struct rte_mempool *pool, void *arg, struct rte_mempool_memhdr *chunk,
		  unsigned index)
{
	struct weft_packet_pool *all = arg;
	size_t page = (size_t)getpagesize();
	char *start = RTE_PTR_ALIGN_FLOOR((char *)chunk->addr, page);
	char *end = RTE_PTR_ALIGN_CEIL((char *)chunk->addr + chunk->len, page);

	(void)pool;
	end = index ? WEFT_MAX(end, all->base + all->bytes) : end;
	start = index ? WEFT_MIN(start, all->base) : start;
	*all = (struct weft_packet_pool){ start, (size_t)(end - start), release };
}

/*
 * A frame must fit one buffer, by the driver's reckoning. Beside Ethernet's 18 bytes most allow for
 * two VLAN tags, and some for a header of their own, which they do not report. Some use only whole
 * KiB of a buffer, and others only 2 or 4 KiB.
 */
static size_t buffer_room(void)
{
	size_t frame = (size_t)host.config->dpdk_mtu + MOST_FRAMING;

	return WEFT_ROUND_UP(frame, frame <= 4 * WEFT_KIB ? 2 * WEFT_KIB : WEFT_KIB);
}

/*
 * The pool is a stack, which keeps few buffers in use, since its callers' threads have no lcore and
 * so no cache. A GPU gathers from one range, so for unpacking all ports share a pool.
 */
static const char *make_pool(struct weft_dpdk_port *port)
{
	size_t room = buffer_room();
	bool shared = host.config->unpack;
	unsigned count, reserve = 0;

	count = shared ? (unsigned)(KEPT_BYTES / room) : 0;
	for (int i = 0; i < host.count; i++) {
		const struct weft_dpdk_port *user = host.ports[i];

		if (shared || user == port) {
			count += user->rx_ring + user->tx_ring + LOOSE_MBUFS;
			reserve += user->tx_ring + 8 * WEFT_DPDK_BURST;
		}
	}
	port->pool =
		shared && port != host.ports[0]
			? host.ports[0]->pool
			: rte_pktmbuf_pool_create_by_ops(port->rail.name, count, 0, 0,
							 (uint16_t)(room + RTE_PKTMBUF_HEADROOM),
							 rte_eth_dev_socket_id(port->id), "stack");
	if (!port->pool)
		return "be given buffers; it needs librte_mempool_stack, and a larger -m";
	if (shared) {
		rte_mempool_mem_iter(port->pool, widen, &host.packets);
		port->rail.packet_pool = &host.packets;
		port->reserve = reserve;
	}
	return NULL;
}

/* A driver that states no largest MTU is bound by its largest frame, as DPDK reckons that. */
static bool admits(const struct rte_eth_dev_info *info, uint32_t mtu)
{
	bool stated = info->max_mtu != UINT16_MAX && info->max_mtu < info->max_rx_pktlen;

	return mtu <= info->max_mtu &&
	       (stated || mtu + RTE_ETHER_HDR_LEN + RTE_ETHER_CRC_LEN <= info->max_rx_pktlen);
}

/* Some drivers carry larger frames than they admit to, so the lanes' tries have the last word. */
static const char *configure(struct weft_dpdk_port *port, const struct rte_eth_dev_info *info)
{
	uint32_t mtu = (uint32_t)host.config->dpdk_mtu;
	struct rte_eth_conf conf = { 0 };

	port->is_memif = !strcmp(info->driver_name, "net_memif");
	port->offloaded = (info->tx_offload_capa & SUMS_OUT) == SUMS_OUT;
	conf.txmode.offloads = port->offloaded ? SUMS_OUT : 0;
	conf.rxmode.offloads = info->rx_offload_capa & SUMS_IN;
	if (mtu > RTE_ETHER_MTU && admits(info, mtu))
		conf.rxmode.mtu = mtu;
	port->rx_ring = 2 * WEFT_FLOW_MOST_WINDOW;
	port->tx_ring = WEFT_FLOW_MOST_WINDOW;
	if (rte_eth_dev_configure(port->id, 1, 1, &conf) ||
	    rte_eth_dev_adjust_nb_rx_tx_desc(port->id, &port->rx_ring, &port->tx_ring))
		return "be configured";
	return NULL;
}

/*
 * Half of the receive ring is granted. The rest is for acknowledgements, repeated packets and the
 * descriptors that the driver has yet to refill. Some drivers, such as virtio, make a smaller ring
 * than they agreed to, and say so only when they are asked about the queue.
 */
static uint16_t window_of(const struct weft_dpdk_port *port)
{
	struct rte_eth_rxq_info queue;
	unsigned ring = port->rx_ring;

	if (!rte_eth_rx_queue_info_get(port->id, 0, &queue) && queue.nb_desc)
		ring = WEFT_MIN(ring, queue.nb_desc);
	return (uint16_t)WEFT_MIN(ring / 2, WEFT_FLOW_MOST_WINDOW);
}

static const char *start_queues(struct weft_dpdk_port *port)
{
	unsigned socket = (unsigned)rte_eth_dev_socket_id(port->id);

	if (rte_eth_rx_queue_setup(port->id, 0, port->rx_ring, socket, NULL, port->pool) ||
	    rte_eth_tx_queue_setup(port->id, 0, port->tx_ring, socket, NULL))
		return "have its queues";
	/* A memif client fails while its server is not there, and is started again later. */
	if ((rte_eth_dev_start(port->id) && !port->is_memif) ||
	    rte_eth_macaddr_get(port->id, (struct rte_ether_addr *)&port->own.mac))
		return "start";
	port->window = window_of(port);
	return NULL;
}

static void describe(struct weft_dpdk_port *port, const struct rte_eth_dev_info *info)
{
	struct weft_rail *rail = &port->rail;
	const char *device = rte_dev_name(info->device);
	struct rte_eth_link link = { 0 };
	char path[128];

	/* This waits for a NIC's link, which takes seconds to come up. */
	if (!port->is_memif && !rte_eth_link_get(port->id, &link))
		port->live = link.link_status;
	rail->mbps = link.link_speed && link.link_speed != RTE_ETH_SPEED_NUM_UNKNOWN
			     ? (int)link.link_speed
			     : PRESUMED_MBPS;
	snprintf(path, sizeof(path), "/sys/bus/pci/devices/%s", device);
	rail->pci_path = realpath(path, NULL);
	memcpy(&rail->guid, &port->route.ip, sizeof(port->route.ip));
	snprintf(rail->detail, sizeof(rail->detail), "%s (%s), %s/%d", device, info->driver_name,
		 weft_ip_text(port->route.ip).text, __builtin_popcount(port->route.mask));
	if (port->route.gateway)
		weft_text_append(rail->detail, sizeof(rail->detail), " via %s",
				 weft_ip_text(port->route.gateway).text);
	weft_text_append(rail->detail, sizeof(rail->detail), ", MTU %d, checksums %s",
			 host.config->dpdk_mtu, port->offloaded ? "offloaded" : "by the CPU");
}

static bool refuse_port(const struct weft_dpdk_port *port, const char *cannot)
{
	return refuse("the port for %s cannot %s (%s)", weft_ip_text(port->route.ip).text, cannot,
		      weft_eal_errors());
}

static bool open_port(uint16_t id, const struct weft_route *route)
{
	struct weft_dpdk_port *port = aligned_alloc(_Alignof(struct weft_dpdk_port), sizeof(*port));
	const char *cannot = "be examined";
	struct rte_eth_dev_info info;

	if (!port)
		return refuse("out of memory");
	*port = (struct weft_dpdk_port){ .id = id,
					 .own.ip = route->ip,
					 .route = *route,
					 .due = WEFT_FLOW_NEVER,
					 .publish = host.publish };
	port->rail = (struct weft_rail){ .transport = &weft_dpdk_transport,
					 .config = host.config,
					 .medium = "DPDK",
					 .port = 1,
					 .lanes = 1 };
	snprintf(port->rail.name, sizeof(port->rail.name), "dpdk%d", host.count);
	TAILQ_INIT(&port->ready);
	port->lanes = (struct weft_dpdk_lane **)calloc(WEFT_DPDK_LANES, sizeof(void *));
	host.ports[host.count++] = port;
	weft_eal_errors();
	if (port->lanes && getrandom(&port->identity, sizeof(port->identity), 0) > 0 &&
	    !rte_eth_dev_info_get(id, &info))
		cannot = configure(port, &info);
	return !cannot || refuse_port(port, cannot);
}

/* A shared pool is sized by every port's rings, so all are opened before any is started. */
static bool start_port(struct weft_dpdk_port *port)
{
	struct rte_eth_dev_info info;
	const char *cannot;

	weft_eal_errors();
	cannot = rte_eth_dev_info_get(port->id, &info) ? "be examined" : make_pool(port);
	cannot = cannot ? cannot : start_queues(port);
	if (cannot)
		return refuse_port(port, cannot);
	describe(port, &info);
	return true;
}

static bool open_ports(void)
{
	const struct weft_share *share = &host.share;
	int found = rte_eth_dev_count_avail();
	uint16_t id;

	if (!found)
		return refuse("the EAL found no port (%s). Name one in WEFT_DPDK_ARGS with -a "
			      "or --vdev; most NICs must first be bound to vfio-pci",
			      weft_eal_errors());
	if (found != share->port_count)
		return refuse("the EAL found %d port%s, and WEFT_DPDK_ADDR gives this process %d "
			      "address%s. Give one for each, and name the ports in WEFT_DPDK_ARGS",
			      found, found == 1 ? "" : "s", share->port_count,
			      share->port_count == 1 ? "" : "es");
	RTE_ETH_FOREACH_DEV(id)
		if (!open_port(id, &share->routes[host.count]))
			return false;
	for (int i = 0; i < host.count; i++)
		if (!start_port(host.ports[i]))
			return false;
	for (int i = 0; i < host.count; i++)
		if (!weft_link_start(host.ports[i]))
			return refuse("its thread cannot start; see `ulimit -n` and `ulimit -u`");
	weft_memif_keep(host.ports, host.count);
	return true;
}

static void *start(void *unused)
{
	if (!weft_eal_start(&host.share, host.why) || !open_ports())
		host.count = 0;
	return unused;
}

/* The EAL pins the thread that starts it, and its own threads inherit that one's signals. */
static void start_apart(void)
{
	sigset_t all, before;
	pthread_t thread;
	int err;

	weft_cpu_mask();
	sigfillset(&all);
	sigdelset(&all, SIGBUS); /* which is how it learns that a huge page is not to be had */
	pthread_sigmask(SIG_SETMASK, &all, &before);
	err = pthread_create(&thread, NULL, start, NULL);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (err)
		snprintf(host.why, sizeof(host.why), "a thread cannot start: %s", strerror(err));
	else
		pthread_join(thread, NULL);
}

void weft_dpdk_survey(const struct weft_config *config, const struct weft_discovery *survey)
{
	pthread_mutex_lock(&host.lock);
	if (!host.config) {
		host.config = config;
		host.publish = survey->count_frames;
		if (weft_share_claim(config, &host.share, host.why))
			start_apart();
	}
	pthread_mutex_unlock(&host.lock);
	for (int i = 0; i < host.count; i++)
		survey->found(&host.ports[i]->rail);
	if (!host.count)
		survey->skipped(weft_dpdk_transport.name, "*", host.why);
}
