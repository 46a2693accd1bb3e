/*
 * Connecting links. A link is made on first use, by both of its ranks, so a call waits on the host
 * for its peers. It must not wait for their calls too: a peer may first make a call on another
 * communicator, which waits for this rank. So a rank that has waited a little asks the peer to make
 * its end. If the peer has no call running, a thread of its own (weft-link) does that.
 */
#ifndef WEFT_COLLECTIVES_EXEC_GPU_CONNECT_H
#define WEFT_COLLECTIVES_EXEC_GPU_CONNECT_H

#include <pthread.h>

#include "collectives/comm/comm.h"

/* Only connect.c writes this part, under its lock. */
struct weft_connector {
	pthread_mutex_t lock;
	struct weft_link_request
		*requests; /* that peers have made, and that have yet to be begun */
	_Atomic bool has_requests;
	bool has_thread;
	bool closing;
};

/* Connect the links that calls need, on a list of communicators, whose run locks the caller holds.
 */
int weft_links_connect(struct weft_comm *comms);
/* On the service thread: a WEFT_OOB_LINK_REQUEST has come. */
void weft_connector_on_request(struct weft_comm *comm, const struct weft_oob_msg *msg);
/* Wait for the weft-link thread, and take no more requests. */
void weft_connector_stop(struct weft_connector *connector);

#endif
