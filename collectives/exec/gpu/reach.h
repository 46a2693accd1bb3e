/* Which GPUs of a host use each other's memory. That is decided for each pair of ranks, in set-up.
 */
#ifndef WEFT_COLLECTIVES_EXEC_GPU_REACH_H
#define WEFT_COLLECTIVES_EXEC_GPU_REACH_H

#include "collectives/exec/gpu/executor.h"

/* This rank's row of credits in another rank's state. */
struct weft_peer_credits {
	uint32_t *words; /* NULL if it has none */
	int used;        /* The running thread writes this field. */
};

/* The set-up thread writes this part. It is then constant. */
struct weft_gpu_reach {
	uint8_t *with_rank;          /* by rank: the enum weft_peer_access, the same at both ends */
	enum weft_peer_access worst; /* of any two ranks of one host, on any host */
	struct weft_peer_credits *credits; /* by rank */
	struct weft_fd_ticket trial;       /* of the memory that peers try */
};

/* Describe this rank's part in the proposal. The GPU must be current. */
void weft_reach_propose(struct weft_comm *comm, struct weft_gpu_proposal *own);
/* Decide with all ranks. The GPU must be current, and topo may be NULL only for a single rank. */
int weft_reach_decide(struct weft_comm *comm, const struct weft_gpu_proposal *all,
		      const struct weft_topo *topo);
void weft_reach_close(struct weft_gpu_reach *reach);

#endif
