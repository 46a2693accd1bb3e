/* Sockets that have been accepted, and whose handshakes have yet to find them an acceptor. */
#ifndef WEFT_NET_SOCK_INCOMING_H
#define WEFT_NET_SOCK_INCOMING_H

#include "base/loop.h"

/*
 * On the service thread: accept one socket of a listener. Returns 0 or accept()'s negative errno.
 */
int weft_incoming_accept(struct weft_loop *service, int listener);

#endif
