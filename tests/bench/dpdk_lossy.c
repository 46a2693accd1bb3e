/* When preloaded, this library drops one in a hundred of the frames that any DPDK port receives. */
#include <dlfcn.h>
#include <rte_ethdev.h>

#include "base/util.h"
#include "tests/support/pattern.h"

/* Only one thread at a time polls a queue. */
static struct {
	_Alignas(128) uint64_t seed;
} queues[RTE_MAX_QUEUES_PER_PORT];
static _Atomic uint64_t lost;

static uint16_t lose(uint16_t port, uint16_t queue, struct rte_mbuf **frames, uint16_t count,
		     uint16_t capacity, void *unused)
{
	uint16_t kept = 0;

	(void)port, (void)capacity, (void)unused;
	for (uint16_t i = 0; i < count; i++) {
		if (random_below(&queues[queue].seed, 100)) {
			frames[kept++] = frames[i];
		} else {
			rte_pktmbuf_free(frames[i]);
			if (++lost == 100)
				fputs("frames are being lost\n", stderr);
		}
	}
	return kept;
}

WEFT_EXPORT int rte_eth_tx_queue_setup(uint16_t port_id, uint16_t tx_queue_id, uint16_t nb_tx_desc,
				       unsigned socket_id, const struct rte_eth_txconf *tx_conf)
{
	__typeof__(rte_eth_tx_queue_setup) *real = dlsym(RTLD_NEXT, __func__);

	rte_eth_add_rx_callback(port_id, tx_queue_id, lose, NULL);
	return real(port_id, tx_queue_id, nb_tx_desc, socket_id, tx_conf);
}
