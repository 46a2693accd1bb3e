/* Building the lists of devices, while the process is being opened. */
#ifndef WEFT_NET_DEV_DEVICE_H
#define WEFT_NET_DEV_DEVICE_H

#include "base/clock.h"
#include "net/net.h"

/* Give all the host's rails, TCP first, from which devices take their fallbacks. Call it first. */
void weft_devices_set_rails(struct weft_rail *const *rails, int count);

/* Add a device of one rail. Call it at most WEFT_MAX_DEVICES times. */
void weft_devices_add(struct weft_rail *rail);

/* Apply WEFT_FUSE to the devices that were added, and make both views of the result. */
void weft_devices_arrange(const struct weft_config *config);

/* Get a device of the host's best interface, which is in no view. NULL without memory. */
const struct weft_device *weft_device_for_tcp(void);

/* discover.c: the process's settings, and the address in NCCL_COMM_ID or one of AF_UNSPEC. */
const struct weft_config *weft_net_config(void);
const union weft_addr *weft_net_root(void);

static inline uint64_t weft_net_stall_ns(void)
{
	return (uint64_t)weft_net_config()->stall_ms * WEFT_MSEC;
}

/* dmabuf_trial.c: whether any of the rails can write to the current AMD GPU through a dma-buf. */
bool weft_amd_dmabufs_work(struct weft_rail *const *rails, int count);

#endif
