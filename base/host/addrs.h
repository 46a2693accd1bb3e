/* This host's IP addresses at one moment, in the order in which they are worth trying. */
#ifndef WEFT_BASE_HOST_ADDRS_H
#define WEFT_BASE_HOST_ADDRS_H

#include <net/if.h>

#include "base/addr.h"
#include "base/settings.h"

/* Classes of interface, best first. NCCL's rules give most of them. */
enum weft_iface_class {
	WEFT_IFACE_INFINIBAND,
	WEFT_IFACE_ROOT_SUBNET, /* It is on the subnet of NCCL_COMM_ID. */
	WEFT_IFACE_ORDINARY,    /* An interface that NCCL_SOCKET_IFNAME names is always this. */
	WEFT_IFACE_ROUTED_LO,   /* lo, with an address that other hosts may reach */
	WEFT_IFACE_VETH,        /* It has no hardware, and only link-local addresses. */
	WEFT_IFACE_DOCKER,
	WEFT_IFACE_LOOPBACK,
	WEFT_IFACE_VIRTUAL_BRIDGE,
	WEFT_IFACE_CLASSES
};

struct weft_host_addr {
	struct weft_subnet subnet;
	char name[IF_NAMESIZE]; /* of its interface, or its label, such as eth0:1 */
	unsigned ifindex;
	enum weft_iface_class class;
	int position;   /* among the kernel's addresses */
	int place;      /* among its interface's addresses, with 0 for the best */
	bool permitted; /* NCCL_SOCKET_IFNAME and NCCL_SOCKET_FAMILY admit it. */
	bool down;      /* Its interface is down, or has no carrier. */
	bool routed;    /* A route through a gateway starts from it. */
};

/* Every interface's best address comes before any second one of its class. */
struct weft_host_addrs {
	int count;
	struct weft_host_addr at[];
};

#define WEFT_FOR_EACH_HOST_ADDR(addr, addrs)                                                       \
	for (const struct weft_host_addr *addr = (addrs)->at; addr < (addrs)->at + (addrs)->count; \
	     addr++)

/*
 * Read the addresses, which the caller then frees. root is the address of NCCL_COMM_ID, or of the
 * family AF_UNSPEC. Returns NULL and sets errno if they cannot be read.
 */
struct weft_host_addrs *weft_host_addrs_read(const struct weft_config *config,
					     const union weft_addr *root);

/* Find the entry of an address, whatever its port. Returns NULL if this host does not have it. */
const struct weft_host_addr *weft_host_addrs_find(const struct weft_host_addrs *addrs,
						  const union weft_addr *addr);

#endif
