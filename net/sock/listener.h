/*
 * The process's listening sockets: one for each local address, however many peers there are. The
 * service thread reads the handshake of each incoming socket, and gives the socket to the acceptor
 * whose secret the handshake names. Any other socket is a stranger, which is counted and dropped.
 * The functions are thread-safe.
 */
#ifndef WEFT_NET_SOCK_LISTENER_H
#define WEFT_NET_SOCK_LISTENER_H

#include "net/sock/socket.h"

/* Whoever wants incoming sockets embeds one of these. It is the listener's only call upward. */
struct weft_acceptor {
	struct weft_secret secret;
	/*
	 * Returns whether it has taken the socket. It runs on the service thread, under the
	 * listener's lock, so it must not call the functions of this header.
	 */
	bool (*accept)(struct weft_acceptor *acceptor, const struct weft_sock *sock);
};

/* List the addresses of all permitted interfaces, the device's own first. Listens on first use. */
int weft_listener_get_addrs(const struct weft_device *device, struct weft_listen_addrs *addrs);

int weft_listener_add(struct weft_acceptor *acceptor);

/* Once this returns, accept() is not running and will not run. Hold no lock that accept() takes. */
void weft_listener_remove(struct weft_acceptor *acceptor);

#endif
