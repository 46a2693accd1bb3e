/* One round of the connection manager. Read cm/round.c first: it calls each step in order. */
#ifndef WEFT_NET_CM_ROUND_H
#define WEFT_NET_CM_ROUND_H

#include "net/conn/conn.h"

/* Run it on the service thread, for a connection that is not ending. It may unlock for a while. */
void weft_cm_run_round(struct weft_conn *conn, uint64_t now);

#endif
