/* What discovery learnt about an RDMA port, for callers that are built without verbs. */
#ifndef WEFT_NET_IB_PORT_INFO_H
#define WEFT_NET_IB_PORT_INFO_H

#include "net/transport.h"

struct weft_ib_port_info {
	char root[256];          /* The tree that holds the port's sysfs; "" for /. */
	int mtu, max_mtu;        /* The active and the largest MTU, in bytes. */
	int roce_version;        /* The RoCE version of `gid`, or 0 on InfiniBand. */
	union weft_addr gid;     /* The port's best GID. */
	const char *gid_setting; /* The setting that narrowed the choice of GID, or NULL. */
};

/* The rail must belong to the transport "ib", which stores its facts right after the rail. */
static inline const struct weft_ib_port_info *weft_ib_port_info_of(const struct weft_rail *rail)
{
	return (const void *)(rail + 1);
}

#endif
