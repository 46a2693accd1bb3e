/* Handing a connection to its owner. api/holder.c also takes it back, in weft_conn_close(). */
#ifndef WEFT_NET_API_HOLDER_H
#define WEFT_NET_API_HOLDER_H

#include "net/net.h"

/*
 * For connect and accept: give the connection to its owner and return 0 if it is ready. Otherwise
 * return -EAGAIN, or the error that has ended it. Call it without the connection's lock.
 */
int weft_conn_hand_over(struct weft_conn *conn);

#endif
