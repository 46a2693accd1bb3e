/*
 * Copying between GPU memory and the host by an RDMA write or read from a port to itself. That
 * works whenever the port is up, even if its network is dead.
 */
#ifndef WEFT_NET_MEM_ADAPTER_COPY_H
#define WEFT_NET_MEM_ADAPTER_COPY_H

#include "net/mem/region.h"

/* Whether any RDMA port that the device may use is up. */
bool weft_adapter_is_live(const struct weft_device *device);

/*
 * Returns whether a port has made the copy. If none has, a part may have been written. Only one
 * thread may call it.
 */
bool weft_adapter_copy(struct weft_region *region, char *gpu, char *host, size_t len, bool to_gpu);

#endif
