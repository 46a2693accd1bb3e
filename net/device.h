/* Building the lists of devices, while the process is being opened. */
#ifndef WEFT_NET_DEVICE_H
#define WEFT_NET_DEVICE_H

#include "net/net.h"

/* Add a device of one rail; at most WEFT_MAX_DEVICES times. */
void weft_devices_add(struct weft_rail *rail, struct weft_rail *home);

/* Apply WEFT_FUSE to those added, and make both views of the result. */
void weft_devices_arrange(const struct weft_config *config);

#endif
