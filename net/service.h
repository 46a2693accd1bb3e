/*
 * The service thread. It answers the door, dials, and tends connections whose owners have stopped
 * calling: NCCL gives a plugin no CPU once its last request is done.
 */
#ifndef WEFT_NET_SERVICE_H
#define WEFT_NET_SERVICE_H

#include "net/lane.h"

/* Its loop, started on first use; NULL, with a warning, if that fails. Thread-safe. */
struct weft_loop *weft_service(void);

/* Have it follow the rail's alerts, unless it does already or there are none. Thread-safe. */
void weft_service_follow(struct weft_rail *rail);

#endif
