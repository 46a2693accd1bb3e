/* The program's own definitions of DPDK's functions are found before those of its libraries. */
#include "tests/dpdk/driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <rte_ethdev.h>

#include "base/util.h"

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))
#define MOST_RING 8192
#define MOST_MTU 9702

struct driver drivers[2];

/* As a NIC's do, both rings hold on to buffers of the pool. */
static struct nic {
	struct driver *driver;
	struct nic *other;
	void *queues[1]; /* what its burst functions are given */
	struct rte_mempool *pool;
	uint16_t rx_size, tx_size;
	unsigned filled, taken, sent, polls;
	struct rte_mbuf *rx_ring[MOST_RING], *tx_ring[MOST_RING];
} nics[2] = {
	{ .driver = &drivers[0], .other = &nics[1], .queues = { &nics[0] } },
	{ .driver = &drivers[1], .other = &nics[0], .queues = { &nics[1] } },
};

static pthread_mutex_t cable = PTHREAD_MUTEX_INITIALIZER;

/* A frame is handed over only if there is a buffer to take its place. */
static uint16_t receive(void *queue, struct rte_mbuf **frames, uint16_t room)
{
	struct nic *nic = queue;
	struct rte_mbuf *fresh;
	uint16_t count = 0;

	if (nic->polls++ % (nic->driver->sloth + 1))
		return 0;
	pthread_mutex_lock(&cable);
	while (count < room && nic->taken != nic->filled &&
	       (fresh = rte_pktmbuf_alloc(nic->pool))) {
		struct rte_mbuf **slot = &nic->rx_ring[nic->taken++ % nic->rx_size];

		frames[count++] = *slot;
		*slot = fresh;
	}
	pthread_mutex_unlock(&cable);
	return count;
}

static void arrive(struct nic *nic, const struct rte_mbuf *frame)
{
	struct rte_mbuf *slot;

	if (nic->filled - nic->taken == nic->rx_size) {
		nic->driver->missed++;
		return;
	}
	slot = nic->rx_ring[nic->filled++ % nic->rx_size];
	slot->pkt_len = slot->data_len = frame->data_len;
	memcpy(rte_pktmbuf_mtod(slot, void *), rte_pktmbuf_mtod(frame, void *), slot->data_len);
}

/* A buffer is freed only when its descriptor is used again. */
static uint16_t transmit(void *queue, struct rte_mbuf **frames, uint16_t count)
{
	struct nic *nic = queue;

	pthread_mutex_lock(&cable);
	for (uint16_t i = 0; i < count; i++) {
		struct rte_mbuf **slot = &nic->tx_ring[nic->sent++ % nic->tx_size];

		arrive(nic->other, frames[i]);
		rte_pktmbuf_free(*slot);
		*slot = frames[i];
	}
	pthread_mutex_unlock(&cable);
	return count;
}

WEFT_EXPORT int rte_eth_dev_info_get(uint16_t port_id, struct rte_eth_dev_info *dev_info)
{
	int err = REAL(rte_eth_dev_info_get)(port_id, dev_info);

	dev_info->max_mtu = MOST_MTU;
	dev_info->max_rx_pktlen = MOST_MTU + 26;
	return err;
}

static uint16_t within_limits(const struct driver *driver, uint16_t size)
{
	size = WEFT_MAX(size, driver->least_ring);
	return driver->most_ring ? WEFT_MIN(size, driver->most_ring) : size;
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
	(void)eth_conf;
	return REAL(rte_eth_dev_configure)(port_id, nb_rx_queue, nb_tx_queue,
					   &(struct rte_eth_conf){ 0 });
}

WEFT_EXPORT int rte_eth_rx_queue_setup(uint16_t port_id, uint16_t rx_queue_id, uint16_t nb_rx_desc,
				       unsigned socket_id, const struct rte_eth_rxconf *rx_conf,
				       struct rte_mempool *mb_pool)
{
	struct nic *nic = &nics[port_id];
	const struct driver *driver = nic->driver;

	if (nb_rx_desc != within_limits(driver, nb_rx_desc))
		return -EINVAL;
	nic->pool = mb_pool;
	nic->rx_size = driver->hidden_ring ? WEFT_MIN(nb_rx_desc, driver->hidden_ring) : nb_rx_desc;
	if (rte_pktmbuf_alloc_bulk(mb_pool, nic->rx_ring, nic->rx_size))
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

/* The burst functions are inline, and call through this table, which starting a port fills. */
WEFT_EXPORT int rte_eth_dev_start(uint16_t port_id)
{
	struct rte_eth_fp_ops *ops = &rte_eth_fp_ops[port_id];
	int err = REAL(rte_eth_dev_start)(port_id);

	ops->rxq.data = ops->txq.data = nics[port_id].queues;
	ops->rx_pkt_burst = receive;
	ops->tx_pkt_burst = transmit;
	return err;
}
