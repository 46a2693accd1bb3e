/* Where a rank is, as every rank knows it of each. */
#ifndef WEFT_COLLECTIVES_PEER_H
#define WEFT_COLLECTIVES_PEER_H

#include <string.h>

#include "collectives/oob/post.h"
#include "collectives/plans/graph.h"

struct weft_peer {
	struct weft_address address;
	int32_t member; /* its rank in the first communicator that this one descends from */
	int32_t pid;
	uint64_t host;
	uint64_t memory;           /* equal for ranks that can share memory; 0 for none */
	uint64_t cores;            /* equal for ranks that compete for the same ones */
	uint64_t machine, process; /* whatever NCCL_HOSTID says */
	char gpu[16];              /* its bus id, or empty for host memory */
	char name[32];             /* of its host */
};

static inline bool weft_peers_share_gpu(const struct weft_peer *a, const struct weft_peer *b)
{
	return a->machine == b->machine && !strcmp(a->gpu, b->gpu);
}

/* Fill in all but its address, its member and its GPU. */
void weft_peer_locate(const struct weft_config *config, struct weft_peer *self);
/* Give a shape, which has only its ranks, its hosts and their order. False without memory. */
bool weft_peers_group(struct weft_peer *peers, struct weft_graph *graph);

#endif
