/* What a connection knows of its other end. cm/handshake.c fills both structs, once. */
#ifndef WEFT_NET_CONN_PEER_H
#define WEFT_NET_CONN_PEER_H

#include "net/wire/handshake.h"

struct weft_conn_peer {
	struct weft_secret secret; /* A sender has it from the handle, before any handshake. */
	/* The peer's first handshake. Until it arrives, a sender has the handle's addrs here. */
	struct weft_handshake handshake;
	char name[224]; /* Its host, process, address and device, for messages. */
};

/* What follows from the two handshakes. The ends agree on every field but stripes_early. */
struct weft_agreed {
	/*
	 * The ends share a one-sided transport, RDMA or DPDK, so every message waits for a credit.
	 * This stays true while the data has dropped to TCP; cache.now_one_sided tells where it is.
	 */
	bool has_one_sided;
	bool tcp_allowed;      /* WEFT_TRANSPORTS lets TCP carry data at both ends. */
	bool fused_tcp;        /* Either device is made of several TCP interfaces. */
	bool stripes_early;    /* Many messages are in flight, so copy threads pay off sooner. */
	bool multipath;        /* Both ends take extra lanes. */
	unsigned worker_lanes; /* How many worker lanes there are, not counting extra ones. */
};

#endif
