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
/*
 * Have the service thread take over at once from owners that have stopped calling. A peer may be
 * closing too, and waiting for this process as this process waits for it. It never blocks.
 */
void weft_conn_list_hand_to_service(void);

/*
 * Visit each connection of a scope, or with 0 of the process, under its lock. Unless may_block is
 * set, it passes over those whose locks are held. Returns whether it has visited all.
 */
bool weft_conn_list_visit(uint64_t scope, bool may_block,
			  void (*visit)(struct weft_conn *conn, void *arg), void *arg);
/* Get the connections' settings, or NULL if this process has never had a connection. */
const struct weft_config *weft_conn_list_config(void);

/* Abort every connection that has a request open on mr. */
void weft_conn_list_abort_users(const struct weft_mr *mr);

#endif
