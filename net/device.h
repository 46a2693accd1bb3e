/* Building the lists of devices, while the process is being opened. */
#ifndef WEFT_NET_DEVICE_H
#define WEFT_NET_DEVICE_H

#include "net/net.h"

/* Name the host's rails, TCP first, from which every device takes its stand-ins. Call this first.
 */
void weft_devices_draw_on(struct weft_rail *const *rails, int count);

/* Add a device of one rail; at most WEFT_MAX_DEVICES times. */
void weft_devices_add(struct weft_rail *rail);

/* trial.c: whether any of the rails can write to the current AMD GPU through a dma-buf. */
bool weft_amd_dmabufs_work(struct weft_rail *const *rails, int count);

/* Apply WEFT_FUSE to those added, and make both views of the result. */
void weft_devices_arrange(const struct weft_config *config);

#endif
