/* A server: the connection from one origin, and acting on the records that it brings. */
#ifndef WEFT_NET_RMA_SERVER_H
#define WEFT_NET_RMA_SERVER_H

#include "net/data/target.h"
#include "net/rma/signal.h"

struct weft_server {
	struct weft_server *next;
	struct weft_rma_group *group;
	int rank;
	struct weft_conn *conn;
	bool connected;
	bool finished; /* Its connection has ended, and nothing is left to act on. */
	uint64_t
		active_at; /* When it was last found to have had an arrival, by the coarse clock. */
	uint32_t moved_frags;
	struct weft_signal signal;
	/*
	 * For each slot: the region that its last BIND named, and that region if it is registered.
	 */
	struct weft_server_slot {
		uint32_t id;
		int32_t tag;
		struct weft_rma_region *region;
	} slots[WEFT_SLOTS];
	struct weft_mr *ring_mr;
	struct weft_target target;
};

/* Whether it has to be polled. A quiet socket is left to the service thread, which sleeps on it. */
static inline bool weft_server_is_active(const struct weft_server *server)
{
	return !server->finished &&
	       atomic_load_explicit(&server->target.active, memory_order_relaxed);
}

/* Poll the connection, and act on its records. The group must have been joined. */
void weft_server_step(struct weft_server *server);
/* Answer any BIND that has waited for a region which is now registered. */
void weft_server_add_region(struct weft_server *server, struct weft_rma_region *region);
/* Stop touching a region that is being deregistered, and tell the origin. */
void weft_server_remove_region(struct weft_server *server, const struct weft_rma_region *region);
/* Close the connection and free the server. This needs no lock. */
void weft_server_destroy(struct weft_server *server);

#endif
