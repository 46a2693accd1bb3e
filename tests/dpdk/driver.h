/*
 * A stand-in for the driver of two NICs that are joined by a cable. It takes over two of DPDK's
 * null ports, and imposes on them the rules of real drivers that a test chooses. The files that the
 * comments name are under drivers/net in DPDK 26.07, unless another release is given.
 */
#ifndef WEFT_TESTS_DRIVER_H
#define WEFT_TESTS_DRIVER_H

#include <stdbool.h>
#include <stdint.h>

#define DRIVER_EAL "--no-huge -m 256 --no-pci --vdev=net_null0 --vdev=net_null1"
#define DRIVER_QUEUES 8

/* How a NIC chooses the queue of a frame. */
enum spreading {
	SPREAD_BY_RSS,  /* By a hash of the UDP ports if it is asked to, like i40e_pf_config_rss().
			 */
	SPREAD_NOT,     /* It offers no RSS, and every frame comes on the first queue. */
	SPREAD_IN_TURN, /* It offers no RSS, and each frame comes on the next queue. */
};

struct driver {
	/* A test sets the rules before the plugin starts. Zero means no limit. */
	/* The limits on a ring that it reports, like ena/ena_ethdev.c. */
	uint16_t min_ring, max_ring;
	uint16_t hidden_ring; /* It silently cuts a ring to this, like virtio/virtio_rxtx.c. */
	unsigned empty_polls; /* How many polls find nothing for each poll that is served. */
	uint16_t max_mtu;
	/* The overhead of a frame that it reports, if not 26 bytes. gve/gve_ethdev.c has 14. */
	uint16_t framing;
	/* It wants this much in a buffer beside the MTU, like virtio_rx_check_scatter(). */
	uint16_t buffer_framing;
	/* It uses 2 or 4 KiB of a buffer, like hns3_rx_buf_len_calc() in hns3/hns3_rxtx.c. */
	bool few_buffer_sizes;
	bool offers_csums;
	/*
	 * It refuses the offloads that it offered, like ena/ena_ethdev.c on a NIC that makes
	 * checksums only for IPv6.
	 */
	bool refuses_csums;
	unsigned burst;      /* The most frames that it takes in one burst. */
	uint16_t max_queues; /* The queues that it offers. */
	/* It cannot be configured with more than these, like iavf_queues_req_reset(). */
	uint16_t granted_queues;
	enum spreading spreading;
	bool hides_speed;
	_Atomic int deaf_to_flow; /* If this is not 0, it loses every frame of that flow. */

	/* What the driver has seen. */
	uint16_t queues;
	_Atomic uint64_t sent_on[DRIVER_QUEUES], received_on[DRIVER_QUEUES]; /* In bytes. */
	_Atomic uint64_t strayed;  /* The bytes that came on another queue than their flow's. */
	_Atomic uint64_t received; /* In bytes. */
	_Atomic unsigned missed;   /* Frames that found the receive ring full. */
	_Atomic unsigned csums_made, refused;
	_Atomic unsigned bad_csums; /* Frames that it sent with a wrong Internet checksum. */
	/* Frames that were sent without being prepared exactly once. */
	_Atomic unsigned badly_prepared;
};

extern struct driver drivers[2];

/* Whether the first port refused a frame that asked for no offload, and Weft then freed it. */
bool driver_refusal_was_freed(void);

#endif
