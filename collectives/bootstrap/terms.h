/* What a rank tells the others once it knows where they are, as the files of bootstrap/ share it.
 */
#ifndef WEFT_COLLECTIVES_TERMS_H
#define WEFT_COLLECTIVES_TERMS_H

#include "collectives/comm.h"
#include "collectives/topo/topo.h"

struct weft_terms {
	struct weft_rank_topo rank_topo;
	uint64_t clique; /* of its GPU's NVLinks, or 0 */
	uint64_t digest; /* of its tuning */
	int32_t min_routes, max_routes;
	uint8_t cross_nic, pxn, wire_speed, collnet;
	/* On a GPU. */
	uint8_t peer_access;
	uint16_t blocks;
};

/* agree.c. Once this is through every mailbox is open, and one that is missing has been closed. */
int weft_comm_agree(struct weft_comm *comm);

/* survey.c */
/* Find the rank's site and clique. *out is for the caller to free; NULL if nothing depends on it.
 */
int weft_survey_host(struct weft_comm *comm, struct weft_terms *own, struct weft_topo **out);
/* Once the shape is laid out: fuse the clique's topologies, and report. */
int weft_survey_finish(struct weft_comm *comm, const struct weft_terms *all,
		       struct weft_topo *topo);

#endif
