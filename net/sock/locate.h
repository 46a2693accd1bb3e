/*
 * Finding a peer whose addresses do not all fit in its handle. The dialler broadcasts a question on
 * each of its links, and the process with that id answers from the address that it has there. A
 * peer beyond a gateway needs none of this, since addresses with such a route always go in the
 * handle. Only the service thread calls these functions.
 */
#ifndef WEFT_NET_SOCK_LOCATE_H
#define WEFT_NET_SOCK_LOCATE_H

#include "net/wire/handle.h"

/* From now on, answer on the UDP port that has the number of the process's TCP port. */
void weft_locate_serve(void);
/*
 * Ask, unless that has been done lately. Returns whether an answer may come. It would go to
 * `located` in the peer's weft_remote.
 */
bool weft_locate_ask(const struct weft_listen_addrs *peer);

#endif
