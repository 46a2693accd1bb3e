/*
 * Collectives in software, over a ring of connections. All ranks post the same operations in the
 * same order, and operations advance only inside post and test. After a failure the ring is broken
 * for good, and its neighbours find out. struct weft_collnet_ops has the contracts of post, test
 * and close.
 */
#ifndef WEFT_PLUGIN_API_COLLNET_RING_H
#define WEFT_PLUGIN_API_COLLNET_RING_H

#include "plugin-api/collnet/ops.h"

/* The ring takes ownership of both connections, even if this call fails. */
int weft_collnet_ring_open(const struct weft_collnet_host_ops *host, struct weft_conn *from_prev,
			   struct weft_conn *to_next, int ranks, int rank,
			   struct weft_collnet_ring **out);
void weft_collnet_ring_close(struct weft_collnet_ring *ring);
int weft_collnet_ring_post(struct weft_collnet_ring *ring, const struct weft_collnet_args *args,
			   struct weft_collnet_req **out);
int weft_collnet_req_test(struct weft_collnet_req *req, size_t *bytes);

#endif
