/*
 * Non-blocking TCP sockets that stay with this process. A forked child, such as a data loader,
 * would otherwise hold them open and hide this process's exit from its peers.
 */
#ifndef WEFT_BASE_SOCKET_H
#define WEFT_BASE_SOCKET_H

#include "base/addr.h"
#include "base/settings.h"

/* Each returns a descriptor or a negative errno, and logs nothing. */
int weft_socket_open(int family, const struct weft_config *config);
int weft_socket_accept(int listener, union weft_addr *from);

/* Does nothing if fd is negative. */
void weft_socket_close(int fd);

/* A hint, starting with a space, for an errno that means a limit was hit; else "". */
const char *weft_socket_hint(int err);

#endif
