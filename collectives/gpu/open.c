/* Finding a GPU, agreeing with the other ranks on how to use it, and leaving it. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/module.h"
#include "base/text.h"
#include "collectives/bootstrap/terms.h"
#include "collectives/gpu/executor.h"
#include "collectives/gpu/gpu.h"

/* These fill the links between GPUs, or on a large one a quarter does. The rest are the
 * application's. */
#define BLOCKS 32
#define HOST_RINGS 8 /* these fill PCIe */
#define NETWORK_RINGS 4
/* Where a rank has a link from every other, their slots together are at most this many wide ones.
 */
#define ALL_PAIRS_SLOTS 4

static const struct weft_gpu_runtime *found;
static char why_none[600];

/* HIP's runtime is large, and so is not loaded on the off chance. */
static void load(void)
{
	const char *hip = access("/dev/kfd", F_OK) ? NULL : "gpu-hip";

	for (const char *const *name = (const char *const[]){ "gpu-cuda", hip, NULL };
	     *name && !found; name++) {
		char why[280];
		const struct weft_gpu_runtime *runtime = weft_module_open(*name, why, sizeof(why));

		found = runtime && runtime->current(why, sizeof(why)) >= 0 ? runtime : NULL;
		weft_text_append(why_none, sizeof(why_none), "%s: %s. ", *name, why);
	}
}

static bool has_gpu(void)
{
	const char *visible = getenv("CUDA_VISIBLE_DEVICES");

	return (!access("/dev/nvidiactl", F_OK) || !access("/dev/kfd", F_OK)) &&
	       (!visible || (*visible && *visible != '-'));
}

/* To take a GPU's pointers for the host's would crash. */
int weft_gpu_find(const struct weft_config *config, const struct weft_gpu_runtime **runtime,
		  int *device)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	char why[280];

	*runtime = NULL;
	*device = 0;
	if (config->cpu_only)
		return 0;
	pthread_once(&once, load);
	if (!found && has_gpu())
		return weft_refuse(
			ENOEXEC,
			"this host has a GPU that Weft cannot use. %sWEFT_DEVICE=cpu says "
			"that all buffers are in host memory",
			why_none);
	*runtime = found;
	if (found && (*device = found->current(why, sizeof(why))) < 0)
		return weft_refuse(ENOEXEC, "cannot tell the current GPU: %s", why);
	return 0;
}

int weft_gpu_open(struct weft_comm *comm, const struct weft_gpu_runtime *runtime)
{
	struct weft_gpu *gpu = comm->gpu = calloc(1, sizeof(*gpu));
	struct weft_gpu_guard guard;
	int err;

	if (!gpu)
		return weft_fail(ENOMEM, "cannot allocate a communicator");
	gpu->runtime = runtime;
	pthread_mutex_init(&gpu->windows.changing, NULL);
	pthread_mutex_init(&gpu->windows.mapping, NULL);
	comm->graph.on_gpu = true;
	weft_gpu_memory_open();
	err = runtime->enter(comm->device, &guard);
	if (err)
		return err;
	if (!(err = runtime->describe(&gpu->info)) &&
	    !(err = runtime->event_create(&gpu->joining)) &&
	    !(err = runtime->event_create(&gpu->in_graph)))
		err = runtime->event_create(&gpu->between_graphs);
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

/* All the blocks of the ranks on a GPU wait for each other, and so must fit on it together. */
int weft_gpu_propose(struct weft_comm *comm, struct weft_terms *own)
{
	const struct weft_peer *self = &comm->peers[comm->rank];
	struct weft_gpu *gpu = comm->gpu;
	enum weft_peer_access reach =
		comm->config.p2p_disable ? WEFT_PEER_ACCESS_NONE : WEFT_PEER_ACCESS_WHOLE_LINES;
	struct weft_gpu_guard guard;
	int sharers = 1, blocks, err = gpu->runtime->enter(comm->device, &guard);

	if (err)
		return err;
	for (const struct weft_peer *peer = comm->peers; peer < comm->peers + comm->graph.ranks;
	     peer++) {
		sharers += peer != self && weft_peers_share_gpu(peer, self);
		if (peer != self && reach && peer->host == self->host)
			reach = WEFT_MIN(reach, gpu->runtime->peer_access(
							peer->gpu, peer->process == self->process));
	}
	gpu->runtime->leave(&guard);
	blocks = gpu->info.units / sharers;
	if (!blocks)
		return weft_comm_fail(comm, -EPERM,
				      "%d ranks share the GPU at %s, which has room for %d",
				      sharers, self->gpu, gpu->info.units);
	if (sharers < comm->graph.ranks)
		blocks = WEFT_MIN(blocks, WEFT_MAX(WEFT_MAX(BLOCKS, gpu->info.units / 32 * 8),
						   own->min_routes));
	if (own->max_routes)
		blocks = WEFT_MIN(blocks, own->max_routes);
	if (comm->most_blocks)
		blocks = WEFT_MIN(blocks, comm->most_blocks);
	own->peer_access = (uint8_t)reach;
	own->blocks = (uint16_t)blocks;
	return 0;
}

static int clamp(int value, int least, int most)
{
	return WEFT_MAX(least, WEFT_MIN(value, most));
}

static int count_rings(const struct weft_comm *comm, enum weft_protocol protocol,
		       enum weft_traffic traffic)
{
	const struct weft_gpu *gpu = comm->gpu;
	const int most[] = { 8, 16, gpu->peer_access ? gpu->blocks : HOST_RINGS };
	int rings = WEFT_MIN(gpu->blocks, most[protocol]);

	if (traffic == WEFT_TRAFFIC_MSCCL || traffic == WEFT_TRAFFIC_COLLNET)
		return 1;
	if (gpu->networked)
		rings = clamp(traffic == WEFT_TRAFFIC_ALL_PAIRS
				      ? 3 * NETWORK_RINGS / WEFT_MAX(comm->graph.ranks - 1, 1)
				      : NETWORK_RINGS,
			      1, WEFT_MIN(rings, NETWORK_RINGS));
	if (traffic ==
	    WEFT_TRAFFIC_ROUTES) /* each NIC gets its own, but the routes of one host share */
		rings = clamp((gpu->networked ? gpu->blocks : rings) /
				      WEFT_MAX(comm->graph.routes, 1),
			      1, rings);
	return rings;
}

static void size_bands(struct weft_comm *comm)
{
	struct weft_gpu *gpu = comm->gpu;
	const size_t slots[] = { WEFT_PLAN_SLOT, 128 * WEFT_KIB,
				 gpu->networked ? WEFT_MIB : 512 * WEFT_KIB };
	int others = WEFT_MAX(comm->graph.ranks - 1, 1);

	for (int band = 0; band < WEFT_PROTOCOLS * WEFT_TRAFFICS; band++) {
		enum weft_protocol protocol = band / WEFT_TRAFFICS;
		enum weft_traffic traffic = band % WEFT_TRAFFICS;
		size_t slot = traffic == WEFT_TRAFFIC_MSCCL ? WEFT_PLAN_SLOT : slots[protocol];

		while (traffic == WEFT_TRAFFIC_ALL_PAIRS && slot > 4 * WEFT_KIB &&
		       slot * (size_t)others > ALL_PAIRS_SLOTS * slots[protocol])
			slot /= 2;
		gpu->rings[band] = count_rings(comm, protocol, traffic);
		comm->slot_bytes[band] = slot;
	}
	comm->slot_bytes[WEFT_P2P_BAND] = others > 16 ? 128 * WEFT_KIB : slots[WEFT_SIMPLE] / 2;
	gpu->rings[WEFT_P2P_BAND] = clamp(gpu->networked ? WEFT_MIN(8 / others, NETWORK_RINGS)
							 : WEFT_MAX(16 / others, 4),
					  1, gpu->blocks / 2);
}

static int furnish(struct weft_comm *comm)
{
	struct weft_gpu *gpu = comm->gpu;
	size_t bytes = sizeof(*gpu->status) + (size_t)comm->graph.ranks * sizeof(uint64_t);
	int err =
		weft_gpu_pin(comm, (void **)&gpu->status, bytes, (void **)&gpu->launch_hdr.status);

	if (!err)
		err = weft_gpu_carve(comm, sizeof(*gpu->launch_hdr.state),
				     (void **)&gpu->launch_hdr.state);

	if (err)
		return err;
	gpu->launch_hdr.jitter = comm->config.inject_faults & 1;
	atomic_store(&comm->stop, &gpu->status->stop);
	return weft_tend_start(comm);
}

int weft_gpu_agree(struct weft_comm *comm, const struct weft_terms *all)
{
	struct weft_gpu *gpu = comm->gpu;
	struct weft_gpu_guard guard;
	int lowest = INT_MAX, highest = 0, err;

	gpu->reaches = malloc((size_t)comm->graph.ranks);
	if (!gpu->reaches)
		return weft_fail(ENOMEM, "cannot allocate a communicator");
	gpu->blocks = all[comm->rank].blocks;
	gpu->peer_access = WEFT_PEER_ACCESS_WHOLE_LINES;
	for (int rank = 0; rank < comm->graph.ranks; rank++) {
		gpu->reaches[rank] = all[rank].peer_access;
		lowest = WEFT_MIN(lowest, all[rank].rank_topo.capability);
		highest = WEFT_MAX(highest, all[rank].rank_topo.capability);
		gpu->blocks = clamp(all[rank].blocks, 1, gpu->blocks);
		gpu->peer_access =
			WEFT_MIN(gpu->peer_access, (enum weft_peer_access)all[rank].peer_access);
		gpu->networked |= comm->peers[rank].host != comm->peers[0].host ||
				  (!all[rank].peer_access && comm->graph.hosts > 1);
	}
	for (int rank = 0; rank < comm->graph.ranks; rank++)
		gpu->windows.wanted |= weft_link_is_windowed(comm, rank);
	if (lowest != highest) /* nobody has said that a line crosses whole between unlike GPUs */
		gpu->peer_access = WEFT_MIN(gpu->peer_access, WEFT_PEER_ACCESS_FAST_READS);
	gpu->networked |= comm->graph.collnet_heads > 0;
	size_bands(comm);
	weft_info(WEFT_LOG_INIT,
		  "rank %d of %d, on the %s at %s, with %d blocks; capabilities %d to %d",
		  comm->rank, comm->graph.ranks, gpu->info.name, gpu->info.bus, gpu->blocks, lowest,
		  highest);
	err = gpu->runtime->enter(comm->device, &guard);
	if (!err) {
		err = furnish(comm);
		gpu->runtime->leave(&guard);
	}
	return err;
}

void weft_gpu_drain(struct weft_comm *comm)
{
	struct weft_gpu *gpu = comm->gpu;
	struct weft_wait wait = { 0 };
	struct weft_gpu_guard guard;

	if (!gpu->has_proxy || (!weft_gpu_is_busy(gpu) && !gpu->captured) ||
	    gpu->runtime->enter(comm->device, &guard))
		return;
	while (!atomic_load(&comm->err) &&
	       (weft_gpu_is_busy(gpu) ||
		(gpu->captured && gpu->runtime->event_is_pending(gpu->between_graphs))))
		if (weft_wait_pause(&wait, true) && gpu->runtime->check())
			weft_comm_fail(comm, -ENOEXEC, "its GPU has failed");
	gpu->runtime->leave(&guard);
}

void weft_gpu_stop(struct weft_comm *comm)
{
	if (comm->gpu->has_proxy)
		weft_tend_stop(comm->gpu);
	atomic_store(&comm->gpu->closing, true);
	while (atomic_load(&comm->gpu->windows.answering))
		usleep(100);
}

void weft_gpu_close(struct weft_comm *comm)
{
	struct weft_gpu *gpu = comm->gpu;
	bool alone = true;

	for (int rank = 0; comm->peers && rank < comm->graph.ranks; rank++)
		alone &= rank == comm->rank || !weft_comm_shares_process(comm, rank);
	for (void **event = (void *[]){ gpu->joining, gpu->in_graph, gpu->between_graphs, NULL };
	     *event; event++)
		gpu->runtime->event_destroy(*event);
	weft_programs_free(gpu);
	weft_windows_close(comm);
	weft_gpu_memory_close(comm, alone && !atomic_load(&comm->err));
	free(gpu->reaches);
	free(gpu);
}
