/*
 * The second phase of set-up. Each rank makes a proposal from its settings and its host, all gather
 * the proposals, and each computes the same graph from them. Where settings differ between ranks,
 * the strictest holds.
 */
#include <limits.h>
#include <stdlib.h>

#include "base/cpu.h"
#include "collectives/collnet/collnet.h"
#include "collectives/comm/error.h"
#include "collectives/exec/cpu/executor.h"
#include "collectives/exec/exec.h"
#include "collectives/init/setup.h"
#include "collectives/tuning/tuning.h"
#include "collectives/window/windows.h"
#include "net/net.h"

#define MAX_CPU_COPY_THREADS 3 /* More are no faster. */

/* TCP's copy threads get what is left of this rank's share of the cores. */
static void share_cores(struct weft_comm *comm)
{
	int sharers = 1, share;

	for (int rank = 0; rank < comm->graph.ranks; rank++)
		if (rank != comm->rank && comm->peers[rank].cores == comm->peers[comm->rank].cores)
			sharers++;
	comm->options.oversubscribed = sharers > weft_cpu_count();
	share = weft_cpu_count() / sharers;
	if (comm->gpu) /* The application's thread and the proxy thread take a core each. */
		weft_net_configure_tcp(share - 2, false);
	else
		weft_net_configure_tcp(WEFT_MIN(share - 1, MAX_CPU_COPY_THREADS), true);
}

int weft_comm_place_ranks(struct weft_comm *comm)
{
	if (!weft_peers_group(comm->peers, &comm->graph))
		return weft_fail(ENOMEM, "cannot put %d ranks in order", comm->graph.ranks);
	weft_comm_transition(&comm->lifecycle, WEFT_COMM_PEERS_KNOWN, NULL);
	share_cores(comm);
	return comm->cpu ? weft_cpu_configure(comm) : 0;
}

static bool is_on_gpu(const struct weft_peer *peer)
{
	return peer->gpu[0] != '\0';
}

static int propose(struct weft_comm *comm, struct weft_proposal *own, struct weft_topo **topo)
{
	const struct weft_config *config = &comm->options.config;
	int err;

	for (int rank = 0; rank < comm->graph.ranks; rank++)
		if (is_on_gpu(&comm->peers[rank]) != is_on_gpu(&comm->peers[0]))
			return weft_comm_fail(
				comm, -EPERM,
				"of ranks 0 and %d, one is on a GPU and one on host memory; "
				"give all the same WEFT_DEVICE",
				rank);
	own->min_routes = config->min_channels;
	own->max_routes = config->max_channels;
	own->cross_nic = (uint8_t)config->cross_nic;
	own->pxn = !config->pxn_disable;
	own->collnet = comm->options.wants_collnet &&
		       comm->graph.hosts >= WEFT_MAX(config->collnet_hosts, 2);
	err = weft_selector_open(comm, &own->tuning_digest);
	if (err)
		return weft_comm_fail(comm, err == -ENOMEM ? err : -EPERM, "%s",
				      weft_thread_cause(err));
	err = weft_discover_host(comm, own, topo);
	if (err)
		return weft_comm_fail(comm, err == -EINVAL ? -EPERM : err, "%s",
				      weft_thread_cause(err));
	return comm->gpu ? weft_gpu_propose(comm, &own->gpu) : 0;
}

static struct weft_graph_rules strictest_rules(const struct weft_proposal *all, int ranks,
					       bool can_relay)
{
	struct weft_graph_rules rules = { .cross_nic = WEFT_CROSS_NIC_FREELY,
					  .max_routes = WEFT_MAX_ROUTES,
					  .blocks = INT_MAX,
					  .pxn = true,
					  .wire_speed = true };

	for (const struct weft_proposal *one = all; one < all + ranks; one++) {
		if (one->cross_nic == WEFT_CROSS_NIC_NEVER)
			rules.cross_nic = WEFT_CROSS_NIC_NEVER;
		else if (one->cross_nic != WEFT_CROSS_NIC_FREELY &&
			 rules.cross_nic != WEFT_CROSS_NIC_NEVER)
			rules.cross_nic = WEFT_CROSS_NIC_IF_NEEDED;
		rules.min_routes = WEFT_MAX(rules.min_routes, one->min_routes);
		if (one->max_routes > 0)
			rules.max_routes = WEFT_MIN(rules.max_routes, one->max_routes);
		if (one->gpu.blocks)
			rules.max_routes = WEFT_MIN(rules.max_routes, one->gpu.blocks);
		rules.blocks = can_relay ? WEFT_MIN(rules.blocks, one->gpu.blocks) : 0;
		if (!one->pxn)
			rules.pxn = false;
		if (!one->wire_speed)
			rules.wire_speed = false;
	}
	return rules;
}

static int check_tuning(struct weft_comm *comm, const struct weft_proposal *all)
{
	for (int rank = 0; rank < comm->graph.ranks; rank++)
		if (all[rank].tuning_digest != all[0].tuning_digest)
			return weft_comm_fail(
				comm, -EPERM,
				"ranks 0 and %d would choose differently; give all the same "
				"NCCL_ALGO, WEFT_TUNING_TABLE, MSCCL_ALGO_DIR and "
				"NCCL_TUNER_PLUGIN, with the "
				"same files",
				rank);
	return 0;
}

static int compute_graph(struct weft_comm *comm, const struct weft_proposal *all, bool can_relay)
{
	int ranks = comm->graph.ranks;
	struct weft_rank_topo *rank_topos = calloc((unsigned)ranks, sizeof(*rank_topos));

	for (int rank = 0; rank_topos && rank < ranks; rank++)
		rank_topos[rank] = all[rank].topo;
	if (!weft_graph_compute(&comm->graph, rank_topos, strictest_rules(all, ranks, can_relay)))
		return weft_comm_fail(comm, -ENOMEM, "there is no memory to lay out the ranks");
	return 0;
}

static bool all_want_collnet(const struct weft_proposal *all, int ranks)
{
	for (int rank = 0; rank < ranks; rank++)
		if (!all[rank].collnet)
			return false;
	return true;
}

/* *gpus gets the GPUs' part of all proposals, for free(). */
static int find_reach(struct weft_comm *comm, const struct weft_proposal *all,
		      const struct weft_topo *topo, struct weft_gpu_proposal **gpus,
		      bool *all_reach)
{
	*gpus = calloc((unsigned)comm->graph.ranks, sizeof(**gpus));
	if (!*gpus)
		return weft_fail(ENOMEM, "cannot allocate a communicator");
	for (int rank = 0; rank < comm->graph.ranks; rank++)
		(*gpus)[rank] = all[rank].gpu;
	return weft_gpu_find_reach(comm, *gpus, topo, all_reach);
}

static int configure_gpu(struct weft_comm *comm, const struct weft_gpu_proposal *gpus)
{
	int err = weft_gpu_configure(comm, gpus);

	for (int rank = 0; !err && rank < comm->graph.ranks; rank++)
		if (gpus[rank].preconnects && comm->graph.ranks > 1)
			return weft_exec_preconnect(comm);
	return err;
}

int weft_comm_negotiate(struct weft_comm *comm)
{
	struct weft_proposal *all = calloc((size_t)comm->graph.ranks, sizeof(*all));
	struct weft_gpu_proposal *gpus = NULL;
	struct weft_topo *topo = NULL;
	bool all_reach = false;
	int err;

	if (!all)
		return weft_comm_fail(comm, -ENOMEM, "there is no memory for the list of ranks");
	err = propose(comm, &all[comm->rank], &topo);
	if (!err)
		err = weft_comm_allgather(comm, all, sizeof(*all));
	if (!err)
		err = check_tuning(comm, all);
	if (!err && comm->gpu)
		err = find_reach(comm, all, topo, &gpus, &all_reach);
	if (!err)
		err = compute_graph(comm, all, all_reach);
	if (!err && all_want_collnet(all, comm->graph.ranks))
		err = weft_collnet_open(comm);
	if (!err && topo)
		err = weft_discover_clique(comm, all, topo);
	if (!err && gpus)
		err = configure_gpu(comm, gpus);
	if (!err)
		err = weft_comm_oob_wait_sent(comm);
	if (!err) {
		atomic_store(&comm->liveness.set_up_at, weft_now());
		weft_comm_transition(&comm->lifecycle, WEFT_COMM_NEGOTIATED, NULL);
		weft_windows_configure(comm);
	}
	weft_topo_free(topo);
	free(gpus);
	free(all);
	return err;
}
