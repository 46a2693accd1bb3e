/*
 * Finding out whether a path is slow or dead. A dial gives a connect only so long, so that it finds
 * a path soon after its return. One socket that has run out of time is left to go on connecting. If
 * it ever does, later dials know the path's round trip, and wait for it.
 */
#ifndef WEFT_NET_SOCK_SLOW_PATH_H
#define WEFT_NET_SOCK_SLOW_PATH_H

#include "base/loop.h"
#include "net/sock/socket.h"

/* On the service thread: take over a socket that has been connecting by the path since then. */
void weft_slow_path_watch(struct weft_loop *service, const struct weft_path *path, int fd,
			  uint64_t since);

#endif
