/*
 * Non-blocking TCP sockets that are closed in a forked child. A child such as a data loader would
 * otherwise hold them open, and hide this process's exit from its peers.
 */
#ifndef WEFT_BASE_SOCKET_H
#define WEFT_BASE_SOCKET_H

#include "base/addr.h"
#include "base/settings.h"

/* Open, accept and listen return a descriptor or a negative errno, and log nothing. */
int weft_socket_open(int family, const struct weft_config *config);
int weft_socket_accept(int listener, union weft_addr *from);
/* If addr has no port, take one from WEFT_PORT_RANGE or from the kernel, and store it in addr. */
int weft_socket_listen(union weft_addr *addr, const struct weft_config *config);

/* Warn that weft_socket_listen() failed with err, naming the limit that was hit. Returns err. */
int weft_socket_cannot_listen(const char *interface, const struct weft_config *config, int err);

/* Does nothing if fd is negative. */
void weft_socket_close(int fd);

/* Make an idle socket fail about 23 s after its route has failed, or about 3 s after if quick. */
void weft_socket_keep_alive(int fd, bool quick);

struct weft_acks {
	bool owed;         /* the peer's kernel owes an acknowledgement */
	uint32_t segments; /* segments of any kind received from the peer */
};

struct weft_acks weft_socket_acks(int fd);

/*
 * If the positive errno means that a limit was hit, returns a hint that starts with a space.
 * Otherwise returns "".
 */
const char *weft_socket_hint(int err);

#endif
