/* CLOSE, by which an end learns that its peer has ended. weft_conn_shut_down() sends it. */
#ifndef WEFT_NET_PROTO_CLOSE_H
#define WEFT_NET_PROTO_CLOSE_H

#include "net/conn/conn.h"

/* CLOSE has come on the control lane, after its payload. */
int weft_close_on_msg(struct weft_conn *conn, const struct weft_ctrl_msg *msg);

/* The peer has ended, as a CLOSE or a REJECT_CLOSED handshake says. Returns 0 or -EPROTO. */
int weft_close_on_info(struct weft_conn *conn, const struct weft_close_info *info);
/* Act on the peer's exit with no CLOSE. The caller then fails the connection. */
void weft_close_on_peer_exit(struct weft_conn *conn);

#endif
