/* The steps of set-up that a join, a split and a shrink have in common. */
#ifndef WEFT_COLLECTIVES_INIT_SETUP_H
#define WEFT_COLLECTIVES_INIT_SETUP_H

#include "collectives/exec/gpu/executor.h"
#include "collectives/init/init.h"
#include "collectives/topo/topo.h"

/* What each rank tells all others in the negotiation. It goes on the wire as it is. */
struct weft_proposal {
	struct weft_rank_topo topo;
	uint64_t clique;        /* of its GPU's NVLinks, or 0 */
	uint64_t tuning_digest; /* which must be the same on all ranks */
	int32_t min_routes, max_routes;
	uint8_t cross_nic, pxn, wire_speed, collnet;
	struct weft_gpu_proposal gpu; /* all zeros on host memory */
};

/* One rank's part in finding out which ranks can share memory (init/sharing.c). */
struct weft_sharing {
	int fd;        /* the file that its neighbours try to open, or -1 */
	char why[200]; /* why it cannot share, if it has found a reason itself */
};

/* Make the file, and describe it in this rank's peer. */
void weft_sharing_offer(struct weft_comm *comm, struct weft_sharing *sharing);
/*
 * Once all peers are known: leave two of them the same `memory` only if they can really share it.
 */
int weft_sharing_try(struct weft_comm *comm, struct weft_sharing *sharing);
void weft_sharing_close(struct weft_sharing *sharing);

/* Once all peers are known: group the ranks into hosts, and share out the host's cores. */
int weft_comm_place_ranks(struct weft_comm *comm);
/*
 * Agree with all ranks on the graph, and make the communicator ready. On return every rank has
 * opened its mailbox, so a mailbox that is missing later has been closed.
 */
int weft_comm_negotiate(struct weft_comm *comm);

/*
 * Open the net plugin if there are several hosts, and describe this rank's place in its host. The
 * caller frees *topo, which stays NULL if nothing depends on the topology. Failures are only
 * logged.
 */
int weft_discover_host(struct weft_comm *comm, struct weft_proposal *own, struct weft_topo **topo);
/* Once the graph is computed: merge the topologies of the NVLink clique, and log the outcome. */
int weft_discover_clique(struct weft_comm *comm, const struct weft_proposal *all,
			 struct weft_topo *topo);

#endif
