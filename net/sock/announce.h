/*
 * Keeping this process findable. When its addresses change, it dials every peer that it knows with
 * ANNOUNCE, since the old addresses may be gone by the time that a peer needs one.
 */
#ifndef WEFT_NET_SOCK_ANNOUNCE_H
#define WEFT_NET_SOCK_ANNOUNCE_H

#include "base/loop.h"
#include "net/sock/socket.h"

/* Start to follow the addresses. The listener calls this once, when it has a port. */
void weft_announce_start(struct weft_loop *service);

#endif
