/*
 * Extra lanes are those that multipath adds (cm/multipath.h). WEFT_MULTIPATH_LANES limits their
 * number in a process, whether it sends or receives on them.
 */
#ifndef WEFT_NET_CONN_EXTRA_H
#define WEFT_NET_CONN_EXTRA_H

#include "net/conn/conn.h"

/* Add the lane to conn->extra. Returns false if the process is at its limit. */
bool weft_lane_make_extra(struct weft_lane *lane);

/* Take those of the lanes that are in conn->extra out of it. */
void weft_conn_forget_extra(struct weft_conn *conn, uint64_t lanes);

/* Sender: give up lanes that are no longer wanted, each once it has delivered what it holds. */
void weft_conn_dismiss(struct weft_conn *conn, uint64_t lanes);

/* On the service thread: abandon the dismissed lanes that hold nothing. */
void weft_conn_finish_dismissals(struct weft_conn *conn, uint64_t now);

#endif
