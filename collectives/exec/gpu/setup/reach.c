/*
 * The topology and NCCL_P2P_LEVEL say whether a pair of GPUs may use each other's memory, even if
 * one is hidden from the other's process. Whether they can depends also on the driver, on cgroups
 * and on namespaces, so a rank tries that on each other's state. It keeps those mappings, through
 * which it returns credits.
 */
#include <stdlib.h>

#include "collectives/comm/error.h"
#include "collectives/exec/gpu/gpu.h"

#define TRIAL_TIMEOUT_NS (30 * WEFT_SEC)

void weft_reach_propose(struct weft_comm *comm, struct weft_gpu_proposal *own)
{
	const struct weft_kernel_state *state = comm->gpu->launch_hdr.state;
	unsigned triers = 0;
	int err = 0;

	for (int rank = 0; rank < comm->graph.ranks; rank++) {
		if (weft_comm_shares_host(comm, rank)) {
			own->local_ranks++;
			triers += rank != comm->rank;
		}
	}
	if (triers && !comm->options.config.p2p_disable)
		err = weft_gpu_share(comm, state, sizeof(*state), triers, &own->trial);
	comm->gpu->reach.trial = own->trial.ticket;
	if (err) /* The peers' trials then fail. */
		own->trial = (struct weft_gpu_share){ 0 };
}

/* NCCL sends over two NVLinks through the GPU between them. Weft would have to use PCIe. */
static enum weft_peer_access allowed_access(const struct weft_comm *comm,
					    const struct weft_topo *topo, int rank)
{
	const struct weft_config *config = &comm->options.config;
	const struct weft_peer *self = &comm->peers[comm->rank], *peer = &comm->peers[rank];
	enum weft_peer_access access;
	int level = config->p2p_level, type;

	if (config->p2p_disable)
		return WEFT_PEER_ACCESS_NONE;
	if (weft_peers_share_gpu(self, peer))
		return WEFT_PEER_ACCESS_BASIC;
	if (level == WEFT_AUTO)
		level = (int)weft_topo_default_p2p_level(topo);
	type = weft_topo_gpu_path(topo, self->gpu, self->host, peer->gpu).type;
	access = comm->gpu->runtime->peer_access(peer->gpu, weft_comm_shares_process(comm, rank));
	if (access == WEFT_PEER_ACCESS_UNKNOWN)
		access = type == WEFT_PATH_NVL ? comm->gpu->info.link_access
					       : WEFT_PEER_ACCESS_BASIC;
	if (access >= WEFT_PEER_ACCESS_FAST_READS)
		type = WEFT_PATH_NVL;
	else if (type == WEFT_PATH_NVB)
		type = WEFT_PATH_SYS;
	return type <= level ? access : WEFT_PEER_ACCESS_NONE;
}

static bool passes_trial(struct weft_comm *comm, int rank, const struct weft_gpu_share *trial)
{
	int local_rank = weft_comm_local_rank(comm, comm->rank);
	struct weft_gpu_import import;

	if (!trial->handle.bytes) /* It has P2P turned off, or has said why it cannot share. */
		return false;
	if (weft_gpu_import(comm, rank, trial, TRIAL_TIMEOUT_NS, &import)) {
		if (!weft_comm_error(comm))
			weft_warn("rank %d cannot map the GPU memory of rank %d, so their data "
				  "will pass "
				  "through the host. Put both in one network namespace, with "
				  "access to "
				  "both GPUs",
				  comm->rank, rank);
		return false;
	}
	if (local_rank < WEFT_CREDIT_LOCAL_RANKS)
		comm->gpu->reach.credits[rank].words =
			((struct weft_kernel_state *)import.memory)->credits[local_rank];
	return !weft_gpu_adopt_import(comm, import.mapping);
}

/* A row has the rank's access to each rank of its host, and then the highest level. */
static void fill_row(struct weft_comm *comm, const struct weft_gpu_proposal *all,
		     const struct weft_topo *topo, uint8_t *row)
{
	for (int rank = 0; rank < comm->graph.ranks; rank++) {
		if (!weft_comm_shares_host(comm, rank))
			continue;
		if (rank != comm->rank)
			*row = (uint8_t)allowed_access(comm, topo, rank);
		if (*row != WEFT_PEER_ACCESS_NONE && rank != comm->rank &&
		    !passes_trial(comm, rank, &all[rank].trial))
			*row = WEFT_PEER_ACCESS_NONE;
		row++;
	}
}

static void take_rows(struct weft_comm *comm, const uint8_t *rows, size_t width)
{
	struct weft_gpu_reach *reach = &comm->gpu->reach;
	const uint8_t *own = rows + (size_t)comm->rank * width;
	size_t own_column = (size_t)weft_comm_local_rank(comm, comm->rank);

	reach->worst = WEFT_PEER_ACCESS_WHOLE_LINES;
	for (size_t i = 0; i < (size_t)comm->graph.ranks * width; i++)
		reach->worst = WEFT_MIN(reach->worst, rows[i]);
	for (int rank = 0; rank < comm->graph.ranks; rank++) {
		if (weft_comm_shares_host(comm, rank)) {
			reach->with_rank[rank] =
				WEFT_MIN(*own, rows[(size_t)rank * width + own_column]);
			own++;
		}
	}
}

int weft_reach_decide(struct weft_comm *comm, const struct weft_gpu_proposal *all,
		      const struct weft_topo *topo)
{
	struct weft_gpu_reach *reach = &comm->gpu->reach;
	size_t ranks = (size_t)comm->graph.ranks, width = 1;
	uint8_t *rows;
	int err = 0;

	for (size_t rank = 0; rank < ranks; rank++)
		width = WEFT_MAX(width, WEFT_MIN(all[rank].local_ranks, ranks));
	rows = malloc(ranks * width);
	reach->with_rank = calloc(ranks, sizeof(*reach->with_rank));
	reach->credits = calloc(ranks, sizeof(*reach->credits));
	if (!rows || !reach->with_rank || !reach->credits) {
		free(rows);
		return weft_comm_fail(comm, -ENOMEM, "there is no memory for the list of ranks");
	}
	memset(rows, WEFT_PEER_ACCESS_WHOLE_LINES, ranks * width);
	fill_row(comm, all, topo, rows + (size_t)comm->rank * width);
	if (width > 1)
		err = weft_comm_allgather(comm, rows, width);
	take_rows(comm, rows, width);
	weft_fd_withdraw(&reach->trial);
	free(rows);
	return err;
}

void weft_reach_close(struct weft_gpu_reach *reach)
{
	weft_fd_withdraw(&reach->trial);
	free(reach->with_rank);
	free(reach->credits);
}
