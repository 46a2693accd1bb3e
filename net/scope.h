/* A scope's lists, and the steps that accepting and connecting share. */
#ifndef WEFT_NET_SCOPE_H
#define WEFT_NET_SCOPE_H

#include "net/conn.h"

struct weft_scope {
	LIST_ENTRY(weft_scope) link;
	enum weft_view view;
	int traffic_class;
	pthread_mutex_t lock; /* guards the lists; nothing is locked inside it */
	LIST_HEAD(, weft_listen) listens;
	TAILQ_HEAD(, weft_pending) pendings;
};

/* Free the half-made connections of a scope that no other thread uses. */
void weft_pending_drop_all(struct weft_scope *scope);

/* Record who and where the peer is. */
void weft_conn_meet(struct weft_conn *conn, const struct weft_caller *peer);

/* Aim the lanes from 1 on at the peer's offers; they then carry the data. May say -EAGAIN. */
int weft_conn_aim(struct weft_conn *conn, const struct weft_greeting *peer);

/* Agree to carry the data over TCP, if WEFT_TRANSPORTS allows that at both ends. */
int weft_conn_use_tcp(struct weft_conn *conn, const struct weft_greeting *peer,
		      unsigned bulk_lanes);

#endif
