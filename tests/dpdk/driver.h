/*
 * A stand-in for the driver of two NICs that are joined by a cable. It takes over two of DPDK's
 * null ports, and holds them to the rules of real drivers, which the tests choose. The files named
 * are under drivers/net in DPDK 26.07, unless another release is given.
 */
#ifndef WEFT_TESTS_DRIVER_H
#define WEFT_TESTS_DRIVER_H

#include <stdbool.h>
#include <stdint.h>

#define DRIVER_EAL "--no-huge -m 256 --no-pci --vdev=net_null0 --vdev=net_null1"

struct driver {
	/* Set these before the plugin starts. Zero is no limit. */
	uint16_t least_ring, most_ring; /* as it reports them, like ena/ena_ethdev.c */
	uint16_t hidden_ring; /* it cuts a ring to this unasked, like virtio/virtio_rxtx.c */
	unsigned sloth;       /* so many polls find nothing for each that is served */
	uint16_t most_mtu;
	/* What it reports that a frame adds to its MTU, if not 26 bytes. gve/gve_ethdev.c has 14.
	 */
	uint16_t framing;
	/* It wants this much in a buffer beside the MTU, like virtio_rx_check_scatter(). */
	uint16_t buffer_framing;
	/* It uses 2 or 4 KiB of a buffer, like hns3_rx_buf_len_calc() in hns3/hns3_rxtx.c. */
	bool few_buffer_sizes;
	bool offers_sums;
	/* It refuses what it offered, like ena/ena_ethdev.c on a NIC that sums only IPv6. */
	bool refuses_sums;
	unsigned burst; /* the most frames that it takes at once */

	/* What the driver has seen. */
	_Atomic uint64_t received; /* bytes */
	_Atomic unsigned missed;   /* frames that found the receive ring full */
	_Atomic unsigned summed, refused;
	_Atomic unsigned ill_prepared; /* sent without having been prepared just once */
};

extern struct driver drivers[2];

/* Whether the first port refused a frame that asked for no offload, and that has been freed. */
bool driver_refusal_was_freed(void);

#endif
