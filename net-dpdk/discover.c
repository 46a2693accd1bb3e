/* Starting the EAL and configuring this process's ports, which happens once. */
#include <pthread.h>
#include <rte_ethdev.h>
#include <rte_malloc.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/cpu.h"
#include "base/text.h"
#include "net-dpdk/dpdk.h"

#define EXTRA_MBUFS 1023             /* For each queue, beside the mbufs in its rings. */
#define UNPACK_BYTES (32 * WEFT_MIB) /* More mbufs, which connections keep for unpacking. */
#define TX_CSUM_OFFLOADS (RTE_ETH_TX_OFFLOAD_IPV4_CKSUM | RTE_ETH_TX_OFFLOAD_UDP_CKSUM)
#define MAX_FRAMING 64 /* What a driver may want in a buffer beyond the MTU. */
#define UNKNOWN_MBPS 10000
#define CACHED_MBUFS 128
#define DRIVER_BYTES (4 * WEFT_MIB) /* For each port: what further queues leave to its driver. */

/* The plugin and the library may both be in a process, and they then share this state. */
static struct {
	pthread_mutex_t lock;
	const struct weft_config *config;
	void (*count_frames)(const uint64_t counts[WEFT_FRAME_COUNTS]);
	struct weft_dpdk_args args;
	struct weft_dpdk_port *ports[WEFT_DPDK_MAX_PORTS];
	int count;
	struct weft_packet_pool packet_pool;
	char why[WEFT_WHY_BYTES]; /* Why there are no ports. */
} host = { .lock = PTHREAD_MUTEX_INITIALIZER };

/* Record why there are no ports, and return false. */
WEFT_PRINTF(1, 2) static bool refuse(const char *fmt, ...)
{
	va_list list;

	va_start(list, fmt);
	vsnprintf(host.why, sizeof(host.why), fmt, list);
	va_end(list);
	return false;
}

static void release_packets(void *const *packets, unsigned count)
{
	rte_pktmbuf_free_bulk((struct rte_mbuf **)packets, count);
}

/* Extend the packet pool's range of pages over one more chunk of the mempool. */
static void cover_chunk(struct rte_mempool *pool, void *arg, struct rte_mempool_memhdr *chunk,
			unsigned index)
{
	struct weft_packet_pool *all = arg;
	size_t page = (size_t)getpagesize();
	char *start = RTE_PTR_ALIGN_FLOOR((char *)chunk->addr, page);
	char *end = RTE_PTR_ALIGN_CEIL((char *)chunk->addr + chunk->len, page);

	(void)pool;
	if (index) {
		end = WEFT_MAX(end, all->base + all->bytes);
		start = WEFT_MIN(start, all->base);
	}
	*all = (struct weft_packet_pool){ start, (size_t)(end - start), release_packets };
}

/*
 * A frame must fit one mbuf, by the driver's own calculation. Beside Ethernet's 18 bytes, most
 * drivers allow for two VLAN tags, and some for a header of their own, which they do not report.
 * Some drivers use only whole KiB of a buffer, and others only 2 or 4 KiB.
 */
static size_t mbuf_data_room(void)
{
	size_t frame = (size_t)host.config->dpdk_mtu + MAX_FRAMING;

	return WEFT_ROUND_UP(frame, frame <= 4 * WEFT_KIB ? 2 * WEFT_KIB : WEFT_KIB);
}

/* A mempool is a stack, which keeps few buffers in use. */
static bool create_mempool(struct weft_dpdk_queue *queue, unsigned count, unsigned cached)
{
	char name[WEFT_NAME_BYTES + 8];

	snprintf(name, sizeof(name), "%s.%u", queue->port->rail.name, queue->index);
	queue->pool = rte_pktmbuf_pool_create_by_ops(
		name, count, cached, 0, (uint16_t)(mbuf_data_room() + RTE_PKTMBUF_HEADROOM),
		rte_eth_dev_socket_id(queue->port->id), "stack");
	return queue->pool;
}

static unsigned mbufs_of_queue(const struct weft_dpdk_port *port)
{
	return port->rx_ring + port->tx_ring + EXTRA_MBUFS;
}

static bool create_own_mempool(struct weft_dpdk_queue *queue)
{
	return create_mempool(queue, mbufs_of_queue(queue->port), CACHED_MBUFS);
}

/*
 * A GPU gathers from one range of memory, so for unpacking all ports share a pool. No one lock
 * guards it, so it has no cache.
 */
static bool share_mempool(struct weft_dpdk_port *port)
{
	unsigned count = (unsigned)(UNPACK_BYTES / mbuf_data_room());

	for (int i = 0; i < host.count; i++) {
		count += mbufs_of_queue(host.ports[i]);
		port->reserve += host.ports[i]->tx_ring + 8 * WEFT_DPDK_BURST;
	}
	port->queues->pool = host.ports[0]->queues->pool;
	if (!port->queues->pool && !create_mempool(port->queues, count, 0))
		return false;
	rte_mempool_mem_iter(port->queues->pool, cover_chunk, &host.packet_pool);
	port->rail.packet_pool = &host.packet_pool;
	return true;
}

/*
 * The ports take further queues in turn, for as long as DPDK has memory for their pools. Some is
 * held back meanwhile for the drivers' rings. memif keeps its rings elsewhere.
 */
static void add_queues(void)
{
	unsigned wanted = weft_dpdk_args_queues(host.config, &host.args, weft_cpu_count(),
						(int)sysconf(_SC_NPROCESSORS_ONLN));
	size_t spare_bytes = 0;
	void *spare;

	for (int i = 0; wanted > 1 && i < host.count; i++)
		spare_bytes += host.ports[i]->is_memif ? 0 : DRIVER_BYTES;
	spare = spare_bytes ? rte_malloc(NULL, spare_bytes, 0) : NULL;
	if (spare_bytes && !spare)
		return;
	for (unsigned index = 1; index < wanted; index++) {
		for (int i = 0; i < host.count; i++) {
			struct weft_dpdk_port *port = host.ports[i];

			if (port->queue_count == index && index < port->max_queues &&
			    create_own_mempool(&port->queues[index]))
				port->queue_count++;
		}
	}
	rte_free(spare);
}

/* A driver that states no largest MTU is bound by its largest frame, with DPDK's overhead. */
static bool supports_mtu(const struct rte_eth_dev_info *info, uint32_t mtu)
{
	bool stated = info->max_mtu != UINT16_MAX && info->max_mtu < info->max_rx_pktlen;

	return mtu <= info->max_mtu &&
	       (stated || mtu + RTE_ETHER_HDR_LEN + RTE_ETHER_CRC_LEN <= info->max_rx_pktlen);
}

/*
 * Some drivers carry larger frames than they report, so an MTU that the driver does not support is
 * no error. Each lane's MTU probes decide. A NIC spreads frames over its queues only if it is asked
 * to hash UDP's ports (RSS), and ethdev refuses to ask one that cannot.
 */
static bool configure(struct weft_dpdk_port *port, const struct rte_eth_dev_info *info)
{
	uint64_t hash = info->flow_type_rss_offloads & RTE_ETH_RSS_NONFRAG_IPV4_UDP;
	uint32_t mtu = (uint32_t)host.config->dpdk_mtu;
	uint16_t count = (uint16_t)port->queue_count;
	struct rte_eth_conf conf = { 0 };

	conf.txmode.offloads = port->csum_offload ? TX_CSUM_OFFLOADS : 0;
	if (mtu > RTE_ETHER_MTU && supports_mtu(info, mtu))
		conf.rxmode.mtu = mtu;
	if (count > 1 && hash) {
		conf.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
		conf.rx_adv_conf.rss_conf.rss_hf = hash;
	}
	if (!rte_eth_dev_configure(port->id, count, count, &conf))
		return true;
	if (count == 1)
		return false;
	/* A virtual function offers queues that its physical function may then not grant. */
	while (port->queue_count > 1)
		rte_mempool_free(port->queues[--port->queue_count].pool);
	conf.rxmode.mq_mode = RTE_ETH_MQ_RX_NONE;
	conf.rx_adv_conf.rss_conf.rss_hf = 0;
	return !rte_eth_dev_configure(port->id, 1, 1, &conf);
}

/*
 * Senders are granted half of the receive ring. The other half is for acknowledgements,
 * retransmissions and the descriptors that the driver has yet to refill. Some drivers, such as
 * virtio, make a smaller ring than they agreed to, and say so only in the queue's information.
 */
static uint16_t port_rwnd(const struct weft_dpdk_port *port)
{
	struct rte_eth_rxq_info queue;
	unsigned ring = port->rx_ring;

	if (!rte_eth_rx_queue_info_get(port->id, 0, &queue) && queue.nb_desc)
		ring = WEFT_MIN(ring, queue.nb_desc);
	return (uint16_t)WEFT_MIN(ring / 2, WEFT_FLOW_MAX_WINDOW);
}

/* Returns NULL, or what the port cannot do. */
static const char *start_queues(struct weft_dpdk_port *port, const struct rte_eth_dev_info *info)
{
	bool started;

	if (!weft_dpdk_port_set_up_queues(port, port->queue_count))
		return "have its queues";
	started = port->is_memif ? weft_dpdk_memif_start(port, rte_dev_devargs(info->device))
				 : !rte_eth_dev_start(port->id);
	if (!started || rte_eth_macaddr_get(port->id, (struct rte_ether_addr *)&port->own.mac))
		return "start";
	port->rwnd = port_rwnd(port);
	port->rwnd_share = port->rwnd;
	return NULL;
}

static void describe_rail(struct weft_dpdk_port *port, const struct rte_eth_dev_info *info)
{
	struct weft_rail *rail = &port->rail;
	const char *device = rte_dev_name(info->device);
	struct rte_eth_link link = { 0 };
	char path[128];

	/* This waits for a NIC's link, which takes seconds to come up. */
	if (!port->is_memif && !rte_eth_link_get(port->id, &link))
		port->link_up = link.link_status;
	rail->mbps_is_guess = !link.link_speed || link.link_speed == RTE_ETH_SPEED_NUM_UNKNOWN;
	rail->mbps = rail->mbps_is_guess ? UNKNOWN_MBPS : (int)link.link_speed;
	snprintf(path, sizeof(path), "/sys/bus/pci/devices/%s", device);
	rail->pci_path = realpath(path, NULL);
	memcpy(&rail->guid, &port->route.ip, sizeof(port->route.ip));
	snprintf(rail->detail, sizeof(rail->detail), "%s (%s), %s/%d", device, info->driver_name,
		 weft_ip_text(port->route.ip).text, __builtin_popcount(port->route.mask));
	if (port->route.gateway)
		weft_text_append(rail->detail, sizeof(rail->detail), " via %s",
				 weft_ip_text(port->route.gateway).text);
	weft_text_append(rail->detail, sizeof(rail->detail), ", MTU %d, %u queue%s, checksums %s",
			 host.config->dpdk_mtu, port->queue_count,
			 port->queue_count == 1 ? "" : "s",
			 port->csum_offload ? "offloaded" : "by the CPU");
}

static bool refuse_port(const struct weft_dpdk_port *port, const char *cannot)
{
	return refuse("the port for %s cannot %s (%s)", weft_ip_text(port->route.ip).text, cannot,
		      weft_dpdk_eal_errors());
}

static bool examine(struct weft_dpdk_port *port)
{
	struct rte_eth_dev_info info;

	if (rte_eth_dev_info_get(port->id, &info))
		return false;
	port->is_memif = !strcmp(info.driver_name, "net_memif");
	port->csum_offload = (info.tx_offload_capa & TX_CSUM_OFFLOADS) == TX_CSUM_OFFLOADS;
	port->max_queues = WEFT_MIN(info.max_rx_queues, info.max_tx_queues);
	port->rx_ring = 2 * WEFT_FLOW_MAX_WINDOW;
	port->tx_ring = WEFT_FLOW_MAX_WINDOW;
	return !rte_eth_dev_adjust_nb_rx_tx_desc(port->id, &port->rx_ring, &port->tx_ring);
}

static bool open_port(uint16_t id, const struct weft_dpdk_route *route)
{
	struct weft_dpdk_port *port = aligned_alloc(_Alignof(struct weft_dpdk_port), sizeof(*port));

	if (!port)
		return refuse("out of memory");
	*port = (struct weft_dpdk_port){ .id = id,
					 .own.ip = route->ip,
					 .route = *route,
					 .queue_count = 1,
					 .count_frames = host.count_frames };
	port->rail = (struct weft_rail){ .transport = &weft_dpdk_transport,
					 .config = host.config,
					 .medium = "DPDK",
					 .port = 1,
					 .lanes = 1 };
	snprintf(port->rail.name, sizeof(port->rail.name), "dpdk%d", host.count);
	for (uint16_t i = 0; i < WEFT_DPDK_MAX_QUEUES; i++) {
		port->queues[i] = (struct weft_dpdk_queue){ port, i, .due = WEFT_FLOW_NEVER };
		TAILQ_INIT(&port->queues[i].ready);
	}
	port->eps = calloc(WEFT_DPDK_MAX_EPS, sizeof(*port->eps));
	host.ports[host.count++] = port;
	weft_dpdk_eal_errors(); /* Discard the earlier errors. */
	if (!port->eps || getrandom(&port->identity, sizeof(port->identity), 0) <= 0 ||
	    !examine(port))
		return refuse_port(port, "be examined");
	return true;
}

/* A shared pool is sized by every port's rings, so all are opened before any gets its buffers. */
static bool give_buffers(struct weft_dpdk_port *port)
{
	weft_dpdk_eal_errors(); /* Discard the earlier errors. */
	if (host.config->unpack ? share_mempool(port) : create_own_mempool(port->queues))
		return true;
	return refuse_port(port,
			   "be given buffers; it needs librte_mempool_stack, and a larger -m");
}

static bool start_port(struct weft_dpdk_port *port)
{
	const char *cannot = "be configured";
	struct rte_eth_dev_info info;

	weft_dpdk_eal_errors(); /* Discard the earlier errors. */
	if (!rte_eth_dev_info_get(port->id, &info) && configure(port, &info))
		cannot = start_queues(port, &info);
	if (cannot)
		return refuse_port(port, cannot);
	describe_rail(port, &info);
	return true;
}

static bool open_ports(void)
{
	const struct weft_dpdk_args *args = &host.args;
	int found = rte_eth_dev_count_avail();
	uint16_t id;

	if (!found)
		return refuse("the EAL found no port (%s). Name one in WEFT_DPDK_ARGS with -a "
			      "or --vdev; most NICs must first be bound to vfio-pci",
			      weft_dpdk_eal_errors());
	if (found != args->port_count)
		return refuse("the EAL found %d port%s, and WEFT_DPDK_ADDR gives this process %d "
			      "address%s. Give one for each, and name the ports in WEFT_DPDK_ARGS",
			      found, found == 1 ? "" : "s", args->port_count,
			      args->port_count == 1 ? "" : "es");
	RTE_ETH_FOREACH_DEV(id)
		if (!open_port(id, &args->routes[host.count]))
			return false;
	for (int i = 0; i < host.count; i++)
		if (!give_buffers(host.ports[i]))
			return false;
	add_queues();
	for (int i = 0; i < host.count; i++)
		if (!start_port(host.ports[i]))
			return false;
	for (int i = 0; i < host.count; i++)
		if (!weft_dpdk_threads_start(host.ports[i]))
			return refuse("its threads cannot start; see `ulimit -n` and `ulimit -u`");
	weft_dpdk_memif_manage();
	return true;
}

static void *start_dpdk(void *unused)
{
	if (!weft_dpdk_eal_start(&host.args, host.why) || !open_ports())
		host.count = 0;
	return unused;
}

/*
 * The EAL is started on a thread of its own, with signals blocked. It sets the CPU affinity of the
 * thread that starts it, and its own threads inherit that thread's signal mask.
 */
static void start_on_own_thread(void)
{
	sigset_t all, before;
	pthread_t thread;
	int err;

	weft_cpu_mask();
	sigfillset(&all);
	sigdelset(&all, SIGBUS); /* SIGBUS tells the EAL that a huge page is not available. */
	pthread_sigmask(SIG_SETMASK, &all, &before);
	err = pthread_create(&thread, NULL, start_dpdk, NULL);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (err)
		snprintf(host.why, sizeof(host.why), "a thread cannot start: %s", strerror(err));
	else
		pthread_join(thread, NULL);
}

void weft_dpdk_discover(const struct weft_config *config, const struct weft_discovery *discovery)
{
	pthread_mutex_lock(&host.lock);
	if (!host.config) {
		host.config = config;
		host.count_frames = discovery->count_frames;
		if (weft_dpdk_args_claim(config, &host.args, host.why))
			start_on_own_thread();
	}
	pthread_mutex_unlock(&host.lock);
	for (int i = 0; i < host.count; i++)
		discovery->found(&host.ports[i]->rail);
	if (!host.count)
		discovery->skipped(weft_dpdk_transport.name, "*", host.why);
}
