/*
 * What a freed connection leaves behind, much like TCP's TIME_WAIT. A sender whose last
 * acknowledgement and CLOSE were both lost dials again, and needs the final counts to finish its
 * sends. Call these functions only on the service thread.
 */
#ifndef WEFT_NET_CM_TIMEWAIT_H
#define WEFT_NET_CM_TIMEWAIT_H

#include "net/conn/conn.h"
#include "net/sock/socket.h"

/* Keep the close_info of a connection that is about to be freed, for its peer's late dials. */
void weft_timewait_enter(const struct weft_conn *conn);

/* Answer a dial with REJECT_CLOSED and the close_info, and close the socket. */
void weft_timewait_reject(const struct weft_close_info *info, const struct weft_sock *sock);

#endif
