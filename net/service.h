/*
 * The service thread. It answers the door, dials, and tends connections whose owners have stopped
 * calling: NCCL gives a plugin no CPU once its last request is done.
 */
#ifndef WEFT_NET_SERVICE_H
#define WEFT_NET_SERVICE_H

#include "base/loop.h"

/* Its loop, started on first use; NULL, with a warning, if that fails. Thread-safe. */
struct weft_loop *weft_service(void);

#endif
