/*
 * This file overrides some of DPDK's functions: a program's own definitions are found before those
 * of its libraries.
 */
#include "tests/dpdk/driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <rte_ethdev.h>
#include <rte_net.h>

#include "base/util.h"
#include "net-dpdk/frame.h"

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))
#define MAX_RING 8192
#define MAX_MTU 9702
#define TAGGED_FRAMING 26
#define CSUM_FLAGS (RTE_MBUF_F_TX_IP_CKSUM | RTE_MBUF_F_TX_L4_MASK)

struct driver drivers[2];

/* Like a real NIC's rings, both rings hold on to buffers of the pool. */
struct queue {
	struct nic *nic;
	uint16_t index;
	struct rte_mempool *pool;
	unsigned filled, taken, sent, polls;
	struct rte_mbuf *rx_ring[MAX_RING], *tx_ring[MAX_RING];
};

static struct nic {
	struct driver *driver;
	struct nic *other;
	void *arguments[DRIVER_QUEUES]; /* For its burst functions. */
	bool rss;
	uint16_t mtu, capacity, rx_size, tx_size;
	unsigned arrivals;
	struct rte_mbuf *_Atomic watched; /* A refused frame, to which the NIC holds a reference. */
} nics[2] = {
	{ .driver = &drivers[0], .other = &nics[1] },
	{ .driver = &drivers[1], .other = &nics[0] },
};

static struct queue queues[2][DRIVER_QUEUES];
static pthread_mutex_t cable = PTHREAD_MUTEX_INITIALIZER;

/* A frame is handed over only if there is a buffer to take its place. */
static uint16_t rx_burst(void *argument, struct rte_mbuf **frames, uint16_t capacity)
{
	struct queue *queue = argument;
	const struct nic *nic = queue->nic;
	struct rte_mbuf *fresh;
	uint16_t count = 0;

	if (queue->polls++ % (nic->driver->empty_polls + 1))
		return 0;
	pthread_mutex_lock(&cable);
	while (count < capacity && queue->taken != queue->filled &&
	       (fresh = rte_pktmbuf_alloc(queue->pool))) {
		struct rte_mbuf **slot = &queue->rx_ring[queue->taken++ % nic->rx_size];

		frames[count++] = *slot;
		*slot = fresh;
	}
	pthread_mutex_unlock(&cable);
	return count;
}

static struct queue *choose_queue(struct nic *nic, const struct weft_frame *frame)
{
	uint64_t choice = nic->driver->spreading == SPREAD_IN_TURN ? nic->arrivals++ : 0;
	uint16_t port = frame->src_port;

	/* Like Toeplitz's, this hash is linear in the port's bits. */
	if (nic->rss && frame->ethertype == RTE_BE16(RTE_ETHER_TYPE_IPV4))
		choice = (port ^ port >> 3 ^ port >> 8 ^ port >> 11) & 0xff;
	return nic->arguments[choice % nic->driver->queues];
}

static void arrive(struct nic *nic, const struct rte_mbuf *frame)
{
	const struct weft_frame *header = rte_pktmbuf_mtod(frame, const void *);
	unsigned flow = frame->data_len < sizeof(*header) ? 0 : weft_frame_flow_of_key(header->key);
	struct queue *queue = choose_queue(nic, header);
	struct driver *driver = nic->driver;
	struct rte_mbuf *slot;

	if (frame->data_len > nic->mtu + TAGGED_FRAMING ||
	    (flow && flow == (unsigned)driver->deaf_to_flow))
		return;
	if (queue->filled - queue->taken == nic->rx_size) {
		driver->missed++;
		return;
	}
	slot = queue->rx_ring[queue->filled++ % nic->rx_size];
	slot->pkt_len = frame->data_len;
	/* A real driver would chain more buffers to it for the remainder. */
	slot->data_len = WEFT_MIN(frame->data_len, nic->capacity);
	driver->received += slot->data_len;
	driver->received_on[queue->index] += slot->data_len;
	driver->strayed += flow == queue->index ? 0 : slot->data_len;
	memcpy(rte_pktmbuf_mtod(slot, void *), header, slot->data_len);
}

static void record_refusal(struct nic *nic, struct rte_mbuf *frame)
{
	nic->driver->refused++;
	if (!frame->ol_flags && !nic->watched) {
		rte_mbuf_refcnt_update(frame, 1);
		nic->watched = frame;
	}
}

bool driver_refusal_was_freed(void)
{
	return nics[0].watched && rte_mbuf_refcnt_read(nics[0].watched) == 1;
}

/*
 * A frame that is too long for the port is refused, as iavf_prep_pkts() does in iavf/iavf_rxtx.c of
 * DPDK 22.11. A frame's preparations are counted in packet_type, which ena also uses as a mark.
 */
static uint16_t tx_prepare(void *queue, struct rte_mbuf **frames, uint16_t count)
{
	struct nic *nic = ((struct queue *)queue)->nic;

	for (uint16_t i = 0; i < count; i++) {
		int err;

		if (frames[i]->data_len > nic->mtu + TAGGED_FRAMING)
			err = -EINVAL;
		else if (frames[i]->ol_flags & CSUM_FLAGS && nic->driver->refuses_csums)
			err = -ENOTSUP;
		else
			err = rte_net_intel_cksum_prepare(frames[i]);
		if (err) {
			record_refusal(nic, frames[i]);
			rte_errno = -err;
			return i;
		}
		frames[i]->packet_type++;
	}
	return count;
}

/* Like Intel's NICs, this adds the datagram to whatever its checksum field holds. */
static void offload_csums(struct rte_mbuf *frame)
{
	struct rte_ipv4_hdr *ip = rte_pktmbuf_mtod_offset(frame, void *, frame->l2_len);
	struct rte_udp_hdr *udp = (void *)((char *)ip + frame->l3_len);
	uint16_t sum = (uint16_t)~rte_raw_cksum(udp, rte_be_to_cpu_16(udp->dgram_len));

	udp->dgram_cksum = sum ? sum : UINT16_MAX;
	ip->hdr_checksum = rte_ipv4_cksum(ip);
}

static bool has_bad_csum(const struct rte_mbuf *frame)
{
	const struct rte_ether_hdr *ether = rte_pktmbuf_mtod(frame, const void *);
	const struct rte_ipv4_hdr *ip = (const void *)(ether + 1);
	const struct rte_udp_hdr *udp = (const void *)(ip + 1);

	return ether->ether_type == RTE_BE16(RTE_ETHER_TYPE_IPV4) &&
	       (rte_raw_cksum(ip, sizeof(*ip)) != UINT16_MAX ||
		(udp->dgram_cksum && rte_ipv4_udptcp_cksum(ip, udp) != UINT16_MAX));
}

/* A buffer is freed only when its descriptor is used again. */
static uint16_t tx_burst(void *argument, struct rte_mbuf **frames, uint16_t count)
{
	struct queue *queue = argument;
	struct nic *nic = queue->nic;
	struct driver *driver = nic->driver;

	if (driver->burst)
		count = (uint16_t)WEFT_MIN(count, driver->burst);
	pthread_mutex_lock(&cable);
	for (uint16_t i = 0; i < count; i++) {
		struct rte_mbuf **slot = &queue->tx_ring[queue->sent++ % nic->tx_size];

		if (frames[i]->packet_type != 1)
			driver->badly_prepared++;
		if (frames[i]->ol_flags & CSUM_FLAGS && !driver->refuses_csums) {
			offload_csums(frames[i]);
			driver->csums_made++;
		}
		driver->bad_csums += has_bad_csum(frames[i]);
		driver->sent_on[queue->index] += frames[i]->data_len;
		arrive(nic->other, frames[i]);
		rte_pktmbuf_free(*slot);
		*slot = frames[i];
	}
	pthread_mutex_unlock(&cable);
	return count;
}

WEFT_EXPORT int rte_eth_dev_info_get(uint16_t port_id, struct rte_eth_dev_info *dev_info)
{
	const struct driver *driver = &drivers[port_id];
	int err = REAL(rte_eth_dev_info_get)(port_id, dev_info);

	dev_info->max_mtu = driver->max_mtu ? driver->max_mtu : MAX_MTU;
	dev_info->max_rx_pktlen =
		dev_info->max_mtu + (driver->framing ? driver->framing : TAGGED_FRAMING);
	dev_info->max_rx_queues = dev_info->max_tx_queues =
		driver->max_queues ? driver->max_queues : DRIVER_QUEUES;
	dev_info->flow_type_rss_offloads = driver->spreading == SPREAD_BY_RSS ? RTE_ETH_RSS_UDP : 0;
	if (driver->offers_csums)
		dev_info->tx_offload_capa |=
			RTE_ETH_TX_OFFLOAD_IPV4_CKSUM | RTE_ETH_TX_OFFLOAD_UDP_CKSUM;
	return err;
}

static uint16_t within_limits(const struct driver *driver, uint16_t size)
{
	size = WEFT_MAX(size, driver->min_ring);
	return driver->max_ring ? WEFT_MIN(size, driver->max_ring) : size;
}

WEFT_EXPORT int rte_eth_dev_adjust_nb_rx_tx_desc(uint16_t port_id, uint16_t *nb_rx_desc,
						 uint16_t *nb_tx_desc)
{
	*nb_rx_desc = within_limits(&drivers[port_id], *nb_rx_desc);
	*nb_tx_desc = within_limits(&drivers[port_id], *nb_tx_desc);
	return 0;
}

WEFT_EXPORT int rte_eth_dev_configure(uint16_t port_id, uint16_t nb_rx_queue, uint16_t nb_tx_queue,
				      const struct rte_eth_conf *eth_conf)
{
	struct driver *driver = &drivers[port_id];
	uint64_t hash = eth_conf->rx_adv_conf.rss_conf.rss_hf;

	if ((hash && driver->spreading != SPREAD_BY_RSS) ||
	    (driver->granted_queues && nb_rx_queue > driver->granted_queues))
		return -EINVAL;
	driver->queues = nb_rx_queue;
	nics[port_id].rss = eth_conf->rxmode.mq_mode == RTE_ETH_MQ_RX_RSS &&
			    hash & RTE_ETH_RSS_NONFRAG_IPV4_UDP;
	nics[port_id].mtu = eth_conf->rxmode.mtu ? (uint16_t)eth_conf->rxmode.mtu : RTE_ETHER_MTU;
	return REAL(rte_eth_dev_configure)(port_id, nb_rx_queue, nb_tx_queue,
					   &(struct rte_eth_conf){ 0 });
}

WEFT_EXPORT int rte_eth_rx_queue_setup(uint16_t port_id, uint16_t rx_queue_id, uint16_t nb_rx_desc,
				       unsigned socket_id, const struct rte_eth_rxconf *rx_conf,
				       struct rte_mempool *mb_pool)
{
	struct nic *nic = &nics[port_id];
	struct queue *queue = &queues[port_id][rx_queue_id];
	const struct driver *driver = nic->driver;

	nic->capacity = rte_pktmbuf_data_room_size(mb_pool) - RTE_PKTMBUF_HEADROOM;
	if (driver->few_buffer_sizes)
		nic->capacity = nic->capacity < 4096 ? 2048 : 4096;
	if (nb_rx_desc != within_limits(driver, nb_rx_desc) ||
	    nic->mtu + driver->buffer_framing > nic->capacity)
		return -EINVAL;
	nic->arguments[rx_queue_id] = queue;
	queue->nic = nic;
	queue->index = rx_queue_id;
	queue->pool = mb_pool;
	nic->rx_size = driver->hidden_ring ? WEFT_MIN(nb_rx_desc, driver->hidden_ring) : nb_rx_desc;
	if (rte_pktmbuf_alloc_bulk(mb_pool, queue->rx_ring, nic->rx_size))
		return -ENOMEM;
	return REAL(rte_eth_rx_queue_setup)(port_id, rx_queue_id, nb_rx_desc, socket_id, rx_conf,
					    mb_pool);
}

/* Not every driver answers this. */
WEFT_EXPORT int rte_eth_rx_queue_info_get(uint16_t port_id, uint16_t queue_id,
					  struct rte_eth_rxq_info *qinfo)
{
	if (queue_id || !drivers[port_id].hidden_ring)
		return -ENOTSUP;
	*qinfo = (struct rte_eth_rxq_info){ .nb_desc = nics[port_id].rx_size };
	return 0;
}

WEFT_EXPORT int rte_eth_tx_queue_setup(uint16_t port_id, uint16_t tx_queue_id, uint16_t nb_tx_desc,
				       unsigned socket_id, const struct rte_eth_txconf *tx_conf)
{
	if (nb_tx_desc != within_limits(&drivers[port_id], nb_tx_desc))
		return -EINVAL;
	nics[port_id].tx_size = nb_tx_desc;
	return REAL(rte_eth_tx_queue_setup)(port_id, tx_queue_id, nb_tx_desc, socket_id, tx_conf);
}

WEFT_EXPORT int rte_eth_link_get(uint16_t port_id, struct rte_eth_link *link)
{
	int err = REAL(rte_eth_link_get)(port_id, link);

	if (drivers[port_id].hides_speed)
		link->link_speed = RTE_ETH_SPEED_NUM_UNKNOWN;
	return err;
}

/* The burst functions are inline, and call through this table, which starting a port fills. */
WEFT_EXPORT int rte_eth_dev_start(uint16_t port_id)
{
	struct rte_eth_fp_ops *ops = &rte_eth_fp_ops[port_id];
	int err = REAL(rte_eth_dev_start)(port_id);

	ops->rxq.data = ops->txq.data = nics[port_id].arguments;
	ops->rx_pkt_burst = rx_burst;
	ops->tx_pkt_prepare = tx_prepare;
	ops->tx_pkt_burst = tx_burst;
	return err;
}
