/* Following the events of ports, such as a link that goes down, on the service thread. */
#ifndef WEFT_NET_CM_EVENTS_H
#define WEFT_NET_CM_EVENTS_H

#include "net/net.h"

/* From now on, kick every connection when a rail that the device may use changes. Thread-safe. */
void weft_events_follow(struct weft_loop *loop, const struct weft_device *device);

#endif
