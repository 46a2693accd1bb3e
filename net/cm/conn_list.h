/*
 * The list of all the process's connections, and what is done to all of them. Its lock is taken
 * before a connection's, so call these functions without any connection's lock.
 */
#ifndef WEFT_NET_CM_CONN_LIST_H
#define WEFT_NET_CM_CONN_LIST_H

#include "net/net.h"

void weft_conn_list_add(struct weft_conn *conn);
void weft_conn_list_remove(struct weft_conn *conn);
void weft_conn_list_kick_all(void);

/* Abort every connection that has a request open on mr. */
void weft_conn_list_abort_users(const struct weft_mr *mr);

#endif
