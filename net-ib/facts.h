/* What the survey learnt of an RDMA port, for callers that are built without verbs. */
#ifndef WEFT_NET_IB_FACTS_H
#define WEFT_NET_IB_FACTS_H

#include "net/transport.h"

struct weft_ib_facts {
	char root[256];          /* of the tree that holds its sysfs; "" for / */
	int mtu, max_mtu;        /* in bytes */
	int roce_version;        /* of its best GID; 0 on InfiniBand */
	union weft_addr gid;     /* that GID */
	const char *gid_setting; /* the setting that narrowed the choice, or NULL */
};

/* Only for a rail of the transport "ib", in which they come next. */
static inline const struct weft_ib_facts *weft_ib_facts_of(const struct weft_rail *rail)
{
	return (const void *)(rail + 1);
}

#endif
