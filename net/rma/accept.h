/*
 * Making a group's connections on demand. A group has one handle. An origin dials it with its own
 * rank in the end of the secret, and the target listens for that secret when the dial arrives.
 */
#ifndef WEFT_NET_RMA_ACCEPT_H
#define WEFT_NET_RMA_ACCEPT_H

#include "net/rma/group.h"
#include "net/wire/record.h"

/* These two need no lock. Once the second has returned, the group gets no new server. */
int weft_rma_listen(struct weft_rma_group *group, void *handle);
void weft_rma_stop_listening(struct weft_rma_group *group);

/* Start a connection to a rank. weft_conn_hand_over() tells when it is ready. */
int weft_rma_connect(struct weft_rma_group *group, int rank, struct weft_conn **out);

/* Make and register either end's ring of records. */
int weft_rma_ring_create(const struct weft_rma_group *group, struct weft_record_ring **ring,
			 struct weft_mr **mr);
/* Does nothing if ring is NULL. */
void weft_rma_ring_destroy(struct weft_record_ring *ring, struct weft_mr *mr);

#endif
