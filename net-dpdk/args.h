/*
 * The settings WEFT_DPDK_ARGS and WEFT_DPDK_ADDR. All the processes of a host have the same values,
 * which hold one entry for each process, separated by semicolons.
 */
#ifndef WEFT_NET_DPDK_ARGS_H
#define WEFT_NET_DPDK_ARGS_H

#include "net/transport.h"

#define WEFT_DPDK_MAX_PORTS WEFT_MAX_TCP_RAILS
#define WEFT_DPDK_MAX_PROCESSES 64
#define WEFT_DPDK_MAX_ARGS 64

/* A port's IPv4 configuration, in network byte order. The gateway is 0 if there is none. */
struct weft_dpdk_route {
	uint32_t ip, mask, gateway;
};

/* One process's entry: its arguments for the EAL, and an address for each of its ports. */
struct weft_dpdk_args {
	int argc, port_count;
	int processes; /* How many entries there are. weft_dpdk_args_claim() sets it. */
	char *argv[WEFT_DPDK_MAX_ARGS]; /* These point into `text`. */
	struct weft_dpdk_route routes[WEFT_DPDK_MAX_PORTS];
	char text[WEFT_VALUE_BYTES];
};

/*
 * Parse the entry at `index`, which counts from 0 and wraps round. Returns how many entries there
 * are, or 0 with the reason in `why`.
 */
int weft_dpdk_args_parse(const struct weft_config *config, int index, struct weft_dpdk_args *args,
			 char why[WEFT_WHY_BYTES]);
/*
 * Take an entry that no other process of this host has, and hold it for the life of this process.
 * On failure, this returns false with the reason in `why`.
 */
bool weft_dpdk_args_claim(const struct weft_config *config, struct weft_dpdk_args *args,
			  char why[WEFT_WHY_BYTES]);
/* Return how many queues each port should have, given the process's cores and the host's. */
unsigned weft_dpdk_args_queues(const struct weft_config *config, const struct weft_dpdk_args *args,
			       int cores, int host_cores);

struct weft_addr_text weft_ip_text(uint32_t ip);

#endif
