/* A process's share of WEFT_DPDK_ARGS and WEFT_DPDK_ADDR, which are the same for all on a host. */
#ifndef WEFT_NET_DPDK_SHARE_H
#define WEFT_NET_DPDK_SHARE_H

#include "net/transport.h"

#define WEFT_DPDK_PORTS WEFT_MAX_TCP_RAILS
#define WEFT_DPDK_SHARES 64
#define WEFT_DPDK_WORDS 64

/* Big-endian. The gateway is 0 if there is none. */
struct weft_route {
	uint32_t ip, mask, gateway;
};

struct weft_share {
	int word_count, port_count;
	char *words[WEFT_DPDK_WORDS]; /* in text */
	struct weft_route routes[WEFT_DPDK_PORTS];
	char text[WEFT_VALUE_BYTES];
};

/* Read the share of that number, from 0. Returns how many there are, or 0 and why. */
int weft_share_read(const struct weft_config *config, int number, struct weft_share *share,
		    char why[WEFT_WHY_BYTES]);
/* Take one that no other process of this host has, for as long as this one lives; or say why not.
 */
bool weft_share_claim(const struct weft_config *config, struct weft_share *share,
		      char why[WEFT_WHY_BYTES]);

struct weft_addr_text weft_ip_text(uint32_t ip);

#endif
