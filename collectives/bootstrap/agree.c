/* The terms on which all ranks lay out the same shape. Where settings differ, the strictest holds.
 */
#include <stdlib.h>

#include "collectives/bootstrap/terms.h"
#include "collectives/gpu/executor.h"
#include "collectives/nccl.h"
#include "collectives/tuning/tuning.h"

static int propose(struct weft_comm *comm, struct weft_terms *own, struct weft_topo **topo)
{
	const struct weft_config *config = &comm->config;
	int err;

	for (int rank = 0; rank < comm->graph.ranks; rank++)
		if (!*comm->peers[rank].gpu != !*comm->peers[0].gpu)
			return weft_comm_fail(
				comm, -EPERM,
				"of ranks 0 and %d, one is on a GPU and one on host memory; "
				"give all the same WEFT_DEVICE",
				rank);
	own->min_routes = config->least_channels;
	own->max_routes = config->most_channels;
	own->cross_nic = (uint8_t)config->cross_nic;
	own->pxn = !config->pxn_disable;
	own->collnet =
		comm->wants_collnet && comm->graph.hosts >= WEFT_MAX(config->collnet_hosts, 2);
	if ((err = weft_tuning_open(comm, &own->digest)))
		return weft_comm_fail(comm, err == -ENOMEM ? err : -EPERM, "%s",
				      pncclGetLastError(NULL));
	if ((err = weft_survey_host(comm, own, topo)))
		return weft_comm_fail(comm, err == -EINVAL ? -EPERM : err, "%s",
				      pncclGetLastError(NULL));
	return comm->gpu ? weft_gpu_propose(comm, own) : 0;
}

static struct weft_graph_rules rules_of(const struct weft_terms *all, int ranks)
{
	struct weft_graph_rules rules = { WEFT_CROSS_NIC_FREELY, .max_routes = WEFT_MAX_ROUTES,
					  .blocks = INT_MAX, .pxn = true, .wire_speed = true };

	for (const struct weft_terms *terms = all; terms < all + ranks; terms++) {
		if (terms->cross_nic != WEFT_CROSS_NIC_FREELY &&
		    rules.cross_nic != WEFT_CROSS_NIC_NEVER)
			rules.cross_nic =
				terms->cross_nic ? WEFT_CROSS_NIC_IF_NEEDED : WEFT_CROSS_NIC_NEVER;
		rules.min_routes = WEFT_MAX(rules.min_routes, terms->min_routes);
		if (terms->max_routes > 0)
			rules.max_routes = WEFT_MIN(rules.max_routes, terms->max_routes);
		if (terms->blocks)
			rules.max_routes = WEFT_MIN(rules.max_routes, terms->blocks);
		rules.blocks = WEFT_MIN(rules.blocks, terms->peer_access ? terms->blocks : 0);
		rules.pxn &= terms->pxn != 0;
		rules.wire_speed &= terms->wire_speed != 0;
	}
	return rules;
}

static int settle(struct weft_comm *comm, const struct weft_terms *all)
{
	struct weft_rank_topo *rank_topos;
	bool collnet = true;

	for (int rank = 0; rank < comm->graph.ranks; rank++) {
		collnet &= all[rank].collnet != 0;
		if (all[rank].digest != all[0].digest)
			return weft_comm_fail(
				comm, -EPERM,
				"ranks 0 and %d would choose differently; give all the same "
				"WEFT_TUNING_TABLE, MSCCL_ALGO_DIR and NCCL_TUNER_PLUGIN, with the "
				"same files",
				rank);
	}
	rank_topos = calloc((unsigned int)comm->graph.ranks, sizeof(*rank_topos));
	for (int rank = 0; rank_topos && rank < comm->graph.ranks; rank++)
		rank_topos[rank] = all[rank].rank_topo;
	if (!weft_graph_compute(&comm->graph, rank_topos, rules_of(all, comm->graph.ranks)))
		return weft_comm_fail(comm, -ENOMEM, "there is no memory to lay out the ranks");
	return collnet ? weft_switch_open(comm) : 0;
}

int weft_comm_agree(struct weft_comm *comm)
{
	struct weft_terms *all = calloc((size_t)comm->graph.ranks, sizeof(*all));
	struct weft_topo *topo = NULL;
	int err;

	if (!all)
		return weft_comm_fail(comm, -ENOMEM, "there is no memory for the list of ranks");
	if (!(err = propose(comm, &all[comm->rank], &topo)) &&
	    !(err = weft_comm_gather(comm, all, sizeof(*all))) && !(err = settle(comm, all)) &&
	    !(err = topo ? weft_survey_finish(comm, all, topo) : 0) && comm->gpu)
		err = weft_gpu_agree(comm, all);
	weft_topo_free(topo);
	free(all);
	return err;
}
