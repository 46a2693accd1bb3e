/*
 * Giving a communicator the GPU executor, agreeing with the other ranks on its sizes, and closing
 * it.
 */
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "collectives/comm/error.h"
#include "collectives/exec/gpu/link.h"

/*
 * This many blocks fill the links between GPUs, or on a large GPU a quarter of its units does. The
 * other units are left to the application.
 */
#define DEFAULT_BLOCKS 32

static void stop_kernels(struct weft_comm *comm)
{
	struct weft_kernel_status *status = atomic_load(&comm->gpu->status);

	if (status)
		__atomic_store_n(&status->stop, 1, __ATOMIC_RELEASE);
}

static bool on_msg(struct weft_comm *comm, const struct weft_oob_msg *msg)
{
	if (weft_oob_tag_type(msg->tag) != WEFT_OOB_LINK_REQUEST)
		return weft_ipc_on_msg(comm, msg);
	weft_connector_on_request(comm, msg);
	return false;
}

int weft_gpu_open(struct weft_comm *comm, const struct weft_gpu_runtime *runtime)
{
	static const struct weft_executor_ops ops = { .choose_fifo_ops = weft_link_choose_ops,
						      .on_msg = on_msg,
						      .stop_kernels = stop_kernels };
	struct weft_gpu_executor *gpu = calloc(1, sizeof(*gpu));
	struct weft_gpu_guard guard;
	int err;

	if (!gpu)
		return weft_fail(ENOMEM, "cannot allocate a communicator");
	comm->gpu = gpu;
	comm->executor_ops = &ops;
	comm->graph.on_gpu = true;
	gpu->runtime = runtime;
	weft_ipc_regs_init(&gpu->ipc);
	pthread_mutex_init(&gpu->connector.lock, NULL);
	pthread_mutex_init(&gpu->detached_mrs.lock, NULL);
	weft_gpu_reclaim_open(gpu);
	err = runtime->enter(comm->options.device, &guard);
	if (err)
		return err;
	err = runtime->describe(&gpu->info);
	if (!err)
		err = weft_order_open(comm);
	runtime->leave(&guard);
	return err;
}

const struct weft_gpu_runtime *weft_gpu_runtime(const struct weft_comm *comm)
{
	return comm->gpu ? comm->gpu->runtime : NULL;
}

void weft_gpu_describe(const struct weft_comm *comm, struct weft_peer *self)
{
	memcpy(self->gpu, comm->gpu->info.bus, sizeof(self->gpu));
}

/* Allocate what every launch refers to. The GPU must be current. */
static int alloc_state(struct weft_comm *comm)
{
	struct weft_gpu_executor *gpu = comm->gpu;
	struct weft_launch_hdr *hdr = &gpu->launch_hdr;
	size_t bytes =
		sizeof(struct weft_kernel_status) + (size_t)comm->graph.ranks * sizeof(uint64_t);
	void *status;
	int err = weft_gpu_alloc_host(comm, WEFT_ROUND_UP(bytes, (size_t)getpagesize()), &status,
				      (void **)&hdr->status);

	if (!err)
		err = weft_gpu_alloc_small(comm, WEFT_POOL_POLLED, sizeof(*hdr->state),
					   (void **)&hdr->state);
	if (!err) /* Filling this pool later would wait for the GPU. */
		err = weft_gpu_alloc_small(comm, WEFT_POOL_CACHED, 0, &(void *){ NULL });
	if (err)
		return err;
	hdr->jitter = (comm->options.config.inject_faults & 1) != 0;
	atomic_store(&gpu->status, status);
	return 0;
}

static int count_ranks_on_gpu(const struct weft_comm *comm)
{
	int ranks = 1;

	for (int rank = 0; rank < comm->graph.ranks; rank++)
		if (rank != comm->rank &&
		    weft_peers_share_gpu(&comm->peers[rank], &comm->peers[comm->rank]))
			ranks++;
	return ranks;
}

static bool reads_all_in_place(const struct weft_comm *comm)
{
	for (int rank = 0; rank < comm->graph.ranks; rank++)
		if (weft_comm_shares_host(comm, rank) &&
		    (!weft_comm_shares_process(comm, rank) ||
		     !weft_peers_share_gpu(&comm->peers[rank], &comm->peers[comm->rank])))
			return false;
	return !comm->options.config.p2p_disable;
}

/* All the blocks of all the ranks on a GPU wait for each other, so they must fit on it together. */
int weft_gpu_propose(struct weft_comm *comm, struct weft_gpu_proposal *own)
{
	const struct weft_config *config = &comm->options.config;
	struct weft_gpu_executor *gpu = comm->gpu;
	int ranks_on_gpu = count_ranks_on_gpu(comm), blocks = gpu->info.units / ranks_on_gpu;
	struct weft_gpu_guard guard;
	int err = gpu->runtime->enter(comm->options.device, &guard);

	if (err)
		return err;
	err = alloc_state(comm);
	if (!err)
		err = weft_order_configure(comm);
	if (!err)
		weft_reach_propose(comm, own);
	gpu->runtime->leave(&guard);
	if (err)
		return err;
	if (!blocks)
		return weft_comm_fail(comm, -EPERM,
				      "%d ranks share the GPU at %s, which has room for %d",
				      ranks_on_gpu, comm->peers[comm->rank].gpu, gpu->info.units);
	if (ranks_on_gpu < comm->graph.ranks) {
		int quarter = gpu->info.units / 32 * 8; /* rounded down to a multiple of 8 */
		int enough = WEFT_MAX(WEFT_MAX(DEFAULT_BLOCKS, quarter),
				      WEFT_MAX(config->min_channels, comm->options.min_blocks));

		blocks = WEFT_MIN(blocks, enough);
	}
	if (config->max_channels)
		blocks = WEFT_MIN(blocks, config->max_channels);
	if (comm->options.max_blocks)
		blocks = WEFT_MIN(blocks, comm->options.max_blocks);
	own->blocks = (uint16_t)blocks;
	own->ranks_on_gpu = (uint16_t)ranks_on_gpu;
	own->memory_gb_per_s = (uint16_t)gpu->info.memory_gb_per_s;
	own->reads_in_place = reads_all_in_place(comm);
	own->preconnects = !config->runtime_connect;
	return 0;
}

int weft_gpu_find_reach(struct weft_comm *comm, const struct weft_gpu_proposal *all,
			const struct weft_topo *topo, bool *all_reach)
{
	struct weft_gpu_executor *gpu = comm->gpu;
	struct weft_gpu_guard guard;
	int err = gpu->runtime->enter(comm->options.device, &guard);

	if (err)
		return err;
	gpu->has_c2c = topo && weft_topo_gpu_has_c2c(topo, gpu->info.bus);
	err = weft_reach_decide(comm, all, topo);
	*all_reach = gpu->reach.worst != WEFT_PEER_ACCESS_NONE;
	gpu->runtime->leave(&guard);
	return err;
}

/* Choose the number of rings and the size of slots for each channel group. */
static void size_chan_groups(struct weft_comm *comm)
{
	size_t *slot_bytes = comm->fifos->slot_bytes;

	for (int group = 0; group < WEFT_P2P_CHAN_GROUP; group++) {
		enum weft_protocol protocol = WEFT_MIN(group / WEFT_TRAFFICS, WEFT_SIMPLE);
		struct weft_link_size size =
			weft_link_size(&comm->graph, protocol, group % WEFT_TRAFFICS);

		comm->gpu->rings[group] = size.rings;
		slot_bytes[group] = size.slot_bytes;
	}
	slot_bytes[WEFT_P2P_CHAN_GROUP] = weft_p2p_link_size(&comm->graph, false).slot_bytes;
}

/* Take the least that any rank can do. */
static void apply_proposals(struct weft_comm *comm, const struct weft_gpu_proposal *all)
{
	struct weft_gpu_executor *gpu = comm->gpu;
	struct weft_gpu_facts *facts = &comm->graph.gpu;
	int min_capability = INT_MAX, max_capability = 0;

	*facts = (struct weft_gpu_facts){ .blocks = all[comm->rank].blocks,
					  .memory_rate = 1e3 * all[comm->rank].memory_gb_per_s,
					  .through_host = gpu->reach.worst == WEFT_PEER_ACCESS_NONE,
					  .reads_in_place = true };
	/* The graph's hosts are groups that share memory, of which one host may have several. */
	facts->uses_network =
		comm->graph.collnet_heads > 0 || (facts->through_host && comm->graph.hosts > 1);
	for (int rank = 0; rank < comm->graph.ranks; rank++) {
		int capability = comm->graph.rank_topos[rank].capability;

		min_capability = WEFT_MIN(min_capability, capability);
		max_capability = WEFT_MAX(max_capability, capability);
		facts->blocks = WEFT_MAX(WEFT_MIN(all[rank].blocks, facts->blocks), 1);
		facts->ranks_per_gpu = WEFT_MAX(facts->ranks_per_gpu, all[rank].ranks_on_gpu);
		facts->memory_rate = WEFT_MIN(facts->memory_rate, 1e3 * all[rank].memory_gb_per_s);
		facts->reads_in_place &= all[rank].reads_in_place != 0;
		if (comm->peers[rank].host != comm->peers[0].host)
			facts->uses_network = true;
	}
	/* No vendor promises that a line crosses whole between GPUs of different kinds. */
	if (min_capability != max_capability)
		gpu->reach.worst = WEFT_MIN(gpu->reach.worst, WEFT_PEER_ACCESS_FAST_READS);
	weft_info(WEFT_LOG_INIT,
		  "rank %d of %d, on the %s at %s, with %d blocks; capabilities %d to %d",
		  comm->rank, comm->graph.ranks, gpu->info.name, gpu->info.bus, facts->blocks,
		  min_capability, max_capability);
}

int weft_gpu_configure(struct weft_comm *comm, const struct weft_gpu_proposal *all)
{
	apply_proposals(comm, all);
	weft_ipc_regs_configure(comm);
	size_chan_groups(comm);
	return weft_proxy_start(comm);
}

void weft_gpu_deregister(struct weft_comm *comm, const void *memory, size_t bytes)
{
	weft_ipc_deregister(comm, memory, bytes);
	weft_detached_drop_stale_mrs(comm);
}

/* Without the event that follows replays, only waiting for the whole GPU tells that they have
 * ended. */
static bool has_unseen_replays(const struct weft_gpu_executor *gpu)
{
	return atomic_load(&gpu->order.ever_captured) && !gpu->order.replay_event;
}

static void wait_for_kernels(struct weft_comm *comm)
{
	struct weft_gpu_executor *gpu = comm->gpu;
	struct weft_wait wait = { 0 };
	struct weft_gpu_guard guard;

	if (!weft_gpu_is_busy(gpu) && !atomic_load(&gpu->order.ever_captured))
		return;
	if (gpu->runtime->enter(comm->options.device, &guard))
		return;
	if (has_unseen_replays(gpu) && gpu->runtime->synchronize())
		weft_comm_fail(comm, -ENOEXEC, "its GPU has failed");
	while (!weft_comm_error(comm) &&
	       (weft_gpu_is_busy(gpu) || weft_order_has_pending_replay(comm)))
		if (weft_wait_pause(&wait, true) && gpu->runtime->check())
			weft_comm_fail(comm, -ENOEXEC, "its GPU has failed");
	gpu->runtime->leave(&guard);
}

bool weft_gpu_await_kernels(struct weft_comm *comm)
{
	if (!comm->gpu->proxy.started || weft_comm_error(comm))
		return false;
	wait_for_kernels(comm);
	return weft_comm_error(comm) != 0;
}

void weft_gpu_stop_threads(struct weft_comm *comm)
{
	weft_connector_stop(&comm->gpu->connector);
	weft_proxy_stop(&comm->gpu->proxy);
	weft_ipc_stop_mapping(&comm->gpu->ipc);
}

static bool is_only_rank_in_process(const struct weft_comm *comm)
{
	for (int rank = 0; comm->peers && rank < comm->graph.ranks; rank++)
		if (rank != comm->rank && weft_comm_shares_process(comm, rank))
			return false;
	return true;
}

void weft_gpu_close(struct weft_comm *comm)
{
	struct weft_gpu_executor *gpu = comm->gpu;
	struct weft_gpu_remains remains = { .device = comm->options.device,
					    .status = atomic_load(&gpu->status),
					    .serial = atomic_load(&gpu->order.serial),
					    .replay_event = gpu->order.replay_event,
					    .has_unseen_replays = has_unseen_replays(gpu) };
	bool is_alone = is_only_rank_in_process(comm);
	struct weft_gpu_guard guard;

	if (!gpu->runtime->enter(comm->options.device, &guard)) {
		weft_order_close(comm);
		gpu->runtime->leave(&guard);
	}
	weft_programs_free(&gpu->programs);
	weft_ipc_close_mappings(comm);
	weft_reach_close(&gpu->reach);
	remains.allocs = gpu->memory.allocs;
	for (struct weft_gpu_alloc *alloc = remains.allocs; alloc; alloc = alloc->next)
		alloc->is_lent = !is_alone && alloc->is_shared && !alloc->is_on_host;
	weft_gpu_reclaim(gpu, remains, is_alone && !weft_comm_error(comm));
	free(gpu);
}
