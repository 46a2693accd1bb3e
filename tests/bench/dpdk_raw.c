/*
 * What a DPDK driver carries with no protocol:  dpdk-raw EAL-ARGUMENTS -- send|receive MTU SECONDS
 *
 * The sender numbers full frames and touches no other byte, until it is killed. The receiver checks
 * that the numbers rise, and prints GB/s of whole frames.
 */
#include <rte_ethdev.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"

#define BURST 32
#define WARM_NS (100 * WEFT_MSEC)

struct __attribute__((packed, may_alias)) frame_header {
	uint8_t to[6], from[6];
	uint16_t ethertype;
	uint64_t number;
};

static const uint16_t experimental = RTE_BE16(0x88b5);

_Noreturn static void send_frames(struct rte_mempool *pool, uint16_t len)
{
	struct rte_mbuf *burst[BURST];

	for (uint64_t number = 1;;) {
		if (rte_pktmbuf_alloc_bulk(pool, burst, BURST))
			continue;
		for (int i = 0; i < BURST; i++)
			*(struct frame_header *)rte_pktmbuf_append(burst[i], len) =
				(struct frame_header){ .to = { 2 },
						       .ethertype = experimental,
						       .number = number++ };
		for (uint16_t sent = 0; sent < BURST;)
			sent += rte_eth_tx_burst(0, 0, burst + sent, BURST - sent);
	}
}

static int receive_frames(uint16_t len, double seconds)
{
	uint64_t last = 0, start = UINT64_MAX, bytes = 0, now;
	struct rte_mbuf *burst[BURST];

	while ((now = weft_now()) < start || (double)(now - start) < seconds * 1e9) {
		uint16_t count = rte_eth_rx_burst(0, 0, burst, BURST);

		for (int i = 0; i < count; i++) {
			const struct frame_header *frame_header =
				rte_pktmbuf_mtod(burst[i], const void *);

			if (frame_header->ethertype != experimental)
				continue;
			if (frame_header->number <= last || burst[i]->pkt_len != len)
				return 1;
			start = last ? start : now + WARM_NS;
			last = frame_header->number;
			bytes += now >= start ? len : 0;
		}
		rte_pktmbuf_free_bulk(burst, count);
	}
	dprintf(STDOUT_FILENO, "%g\n", (double)bytes / (double)(now - start));
	return 0;
}

int main(int argc, char **argv)
{
	int used = rte_eal_init(argc, argv);
	struct rte_mempool *pool;
	struct rte_eth_link link;
	uint16_t len;

	if (used < 0 || argc - used != 4)
		return 2;
	len = (uint16_t)(strtol(argv[used + 2], NULL, 10) + RTE_ETHER_HDR_LEN);
	pool = rte_pktmbuf_pool_create("pool", 4095, 256, 0,
				       len > 2048 ? 9216 + RTE_PKTMBUF_HEADROOM
						  : RTE_MBUF_DEFAULT_BUF_SIZE,
				       SOCKET_ID_ANY);
	if (!pool || rte_eth_dev_configure(0, 1, 1, &(struct rte_eth_conf){ 0 }) ||
	    rte_eth_rx_queue_setup(0, 0, 2048, 0, NULL, pool) ||
	    rte_eth_tx_queue_setup(0, 0, 1024, 0, NULL))
		return 1;
	alarm(30);
	if (!strcmp(argv[used + 1], "send") && !rte_eth_dev_start(0))
		send_frames(pool, len);
	while (rte_eth_dev_start(0) || usleep(100000) || rte_eth_link_get_nowait(0, &link) ||
	       !link.link_status)
		/* A memif client that starts before its server has to start again. */
		rte_eth_dev_stop(0);
	_exit(receive_frames(len, strtod(argv[used + 3], NULL)));
}
