/* What every rank knows of where each rank of its communicator runs. */
#ifndef WEFT_COLLECTIVES_OOB_PEER_H
#define WEFT_COLLECTIVES_OOB_PEER_H

#include <string.h>

#include "collectives/oob/root.h"
#include "collectives/plans/graph.h"

/* Ranks exchange this struct as it is. Its 64-bit fields are hashes, only ever compared. */
struct weft_peer {
	/*
	 * Its member is a random number, which it keeps in all communicators that descend from one.
	 */
	struct weft_rank_addr addr;
	int32_t pid;
	/* During init: a file of its shared memory, for the others to try. See init/sharing.c. */
	int32_t trial_fd;
	uint64_t trial_inode;
	uint64_t host;    /* equal for ranks of one host, as NCCL_HOSTID defines hosts */
	uint64_t memory;  /* equal for ranks that can share memory; 0 if the rank can share none */
	uint64_t cores;   /* equal for ranks that compete for the same cores */
	uint64_t machine; /* equal for ranks under one kernel, whatever NCCL_HOSTID says */
	uint64_t process; /* equal for ranks of one process */
	char gpu[16];     /* the bus id of its GPU; empty on host memory */
	char name[32];    /* of its host */
};

static inline bool weft_peers_share_gpu(const struct weft_peer *a, const struct weft_peer *b)
{
	return a->machine == b->machine && !strcmp(a->gpu, b->gpu);
}

/* Describe the calling process. This leaves addr, the trial file and gpu to the caller. */
void weft_peer_locate(const struct weft_config *config, struct weft_peer *self);
/*
 * Group the ranks into hosts, by which of them can share memory. The graph has only its number of
 * ranks, and gets its hosts and its order. Returns false if there is no memory.
 */
bool weft_peers_group(struct weft_peer *peers, struct weft_graph *graph);

#endif
