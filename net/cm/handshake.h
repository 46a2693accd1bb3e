/* The handshakes that an end sends, what the two ends agree from them, and incoming sockets. */
#ifndef WEFT_NET_CM_HANDSHAKE_H
#define WEFT_NET_CM_HANDSHAKE_H

#include "net/conn/conn.h"
#include "net/sock/listener.h"

/* Fill the handshake with which this end dials. The first CONNECT also describes this end. */
void weft_cm_make_request(const struct weft_conn *conn, enum weft_handshake_kind kind,
			  struct weft_handshake *request);

/*
 * HANDSHAKING to CONNECTING: record the peer's first handshake, and work out what the ends agree.
 * If they have no transport in common, this fails the connection and returns its error.
 */
int weft_cm_negotiate(struct weft_conn *conn, const struct weft_sock *sock);

/* The accept() of a connection's struct weft_acceptor. It takes the connection's lock itself. */
bool weft_cm_accept(struct weft_acceptor *acceptor, const struct weft_sock *sock);

#endif
