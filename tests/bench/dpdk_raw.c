/*
 * What a DPDK driver carries with no protocol:
 *
 *   dpdk-raw EAL-ARGUMENTS -- send|receive MTU SECONDS BUFFER-BYTES
 *
 * Each lcore drives a queue. The sender numbers full frames until it is killed. The receiver checks
 * that the numbers of each sending queue rise, and prints GB/s of whole frames.
 *
 * With no buffer, neither end touches any other byte. With one, each end also does what Weft cannot
 * avoid: it copies the payloads from or to that buffer, and makes or verifies their checksums.
 */
#include <rte_ethdev.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/checksum/checksum.h"
#include "base/clock.h"

#define BURST 32
#define WARM_NS (100 * WEFT_MSEC)
#define HEADER_BYTES 64

struct __attribute__((packed, may_alias)) frame_header {
	uint8_t to[6], from[6];
	uint16_t ethertype;
	uint64_t number;
	uint8_t queue;
	uint32_t checksum;
};

struct queue {
	_Alignas(128) struct rte_mempool *pool;
	char *buffer;
	size_t at;   /* The next payload's place in the buffer. */
	double rate; /* In GB/s. */
};

static const uint16_t experimental = RTE_BE16(0x88b5);
static struct queue queues[RTE_MAX_LCORE];
static uint16_t len;
static double seconds;
static size_t share; /* Each queue's bytes of the buffer. */

static void copy_payload(struct queue *queue, struct rte_mbuf *frame, bool sending)
{
	struct frame_header *header = rte_pktmbuf_mtod(frame, void *);
	char *payload = rte_pktmbuf_mtod_offset(frame, char *, HEADER_BYTES), *user;
	size_t bytes = RTE_ALIGN_FLOOR(len - HEADER_BYTES, 64);

	if (share < bytes)
		return;
	if (queue->at + bytes > share)
		queue->at = 0;
	user = queue->buffer + queue->at;
	if (sending) {
		memcpy(payload, user, bytes);
		header->checksum = weft_checksum(payload, bytes);
	} else if (header->checksum == weft_checksum(payload, bytes)) {
		memcpy(user, payload, bytes);
	} else {
		_exit(1);
	}
	queue->at += bytes;
}

_Noreturn static int send_frames(void *unused)
{
	uint8_t index = (uint8_t)rte_lcore_index(-1);
	struct rte_mbuf *burst[BURST];

	(void)unused;
	for (uint64_t number = 1;;) {
		if (rte_pktmbuf_alloc_bulk(queues[index].pool, burst, BURST))
			continue;
		for (int i = 0; i < BURST; i++) {
			*(struct frame_header *)rte_pktmbuf_append(burst[i], len) =
				(struct frame_header){ .to = { 2 },
						       .ethertype = experimental,
						       .number = number++,
						       .queue = index };
			copy_payload(&queues[index], burst[i], true);
		}
		for (uint16_t sent = 0; sent < BURST;)
			sent += rte_eth_tx_burst(0, index, burst + sent, BURST - sent);
	}
}

static int receive_frames(void *unused)
{
	uint64_t last[UINT8_MAX + 1] = { 0 }, start = UINT64_MAX, bytes = 0, now;
	uint16_t index = (uint16_t)rte_lcore_index(-1);
	struct rte_mbuf *burst[BURST];

	(void)unused;
	while ((now = weft_now()) < start || (double)(now - start) < seconds * 1e9) {
		uint16_t count = rte_eth_rx_burst(0, index, burst, BURST);

		for (int i = 0; i < count; i++) {
			const struct frame_header *header =
				rte_pktmbuf_mtod(burst[i], const void *);

			if (header->ethertype != experimental)
				continue;
			if (header->number <= last[header->queue] || burst[i]->pkt_len != len)
				_exit(1);
			last[header->queue] = header->number;
			copy_payload(&queues[index], burst[i], false);
			start = RTE_MIN(start, now + WARM_NS);
			bytes += now >= start ? len : 0;
		}
		rte_pktmbuf_free_bulk(burst, count);
	}
	queues[index].rate = (double)bytes / (double)(now - start);
	return 0;
}

static bool set_up_queue(uint16_t index)
{
	struct queue *queue = &queues[index];
	char name[16];

	snprintf(name, sizeof(name), "pool%d", index);
	queue->pool = rte_pktmbuf_pool_create(name, 4095, 256, 0,
					      len > 2048 ? 9216 + RTE_PKTMBUF_HEADROOM
							 : RTE_MBUF_DEFAULT_BUF_SIZE,
					      SOCKET_ID_ANY);
	queue->buffer = aligned_alloc(4096, RTE_ALIGN_CEIL(share + 1, 4096));
	if (!queue->pool || !queue->buffer)
		return false;
	memset(queue->buffer, 1, share);
	return !rte_eth_rx_queue_setup(0, index, 2048, 0, NULL, queue->pool) &&
	       !rte_eth_tx_queue_setup(0, index, 1024, 0, NULL);
}

int main(int argc, char **argv)
{
	int used = rte_eal_init(argc, argv);
	uint16_t count = (uint16_t)rte_lcore_count();
	struct rte_eth_link link;
	double rate = 0;

	if (used < 0 || argc - used != 5)
		return 2;
	len = (uint16_t)(strtol(argv[used + 2], NULL, 10) + RTE_ETHER_HDR_LEN);
	seconds = strtod(argv[used + 3], NULL);
	share = strtoul(argv[used + 4], NULL, 10) / count;
	if (rte_eth_dev_configure(0, count, count, &(struct rte_eth_conf){ 0 }))
		return 1;
	for (uint16_t i = 0; i < count; i++)
		if (!set_up_queue(i))
			return 1;
	alarm(30);
	if (!strcmp(argv[used + 1], "send"))
		return rte_eth_dev_start(0) ||
		       rte_eal_mp_remote_launch(send_frames, NULL, CALL_MAIN);
	while (rte_eth_dev_start(0) || usleep(100000) || rte_eth_link_get_nowait(0, &link) ||
	       !link.link_status)
		/* A memif client that starts before its server has to start again. */
		rte_eth_dev_stop(0);
	rte_eal_mp_remote_launch(receive_frames, NULL, CALL_MAIN);
	rte_eal_mp_wait_lcore();
	for (uint16_t i = 0; i < count; i++)
		rate += queues[i].rate;
	dprintf(STDOUT_FILENO, "%g\n", rate);
	_exit(0);
}
