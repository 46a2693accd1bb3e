/* The GPU executor's part of a communicator, as the files of exec/gpu/ share it. */
#ifndef WEFT_COLLECTIVES_EXEC_GPU_GPU_H
#define WEFT_COLLECTIVES_EXEC_GPU_GPU_H

#include "collectives/exec/gpu/connect.h"
#include "collectives/exec/gpu/detached.h"
#include "collectives/exec/gpu/executor.h"
#include "collectives/exec/gpu/ipc_reg.h"
#include "collectives/exec/gpu/launch.h"
#include "collectives/exec/gpu/memory.h"
#include "collectives/exec/gpu/one_sided.h"
#include "collectives/exec/gpu/order.h"
#include "collectives/exec/gpu/program.h"
#include "collectives/exec/gpu/proxy.h"
#include "collectives/exec/gpu/reach.h"
#include "collectives/fifo/fifo.h"
#include "collectives/plans/blocks.h"

struct weft_gpu_executor {
	/* setup/ writes these fields before the communicator is ready. They are then constant. */
	const struct weft_gpu_runtime *runtime;
	struct weft_gpu_info info;
	struct weft_gpu_reach reach;
	bool has_c2c;                /* to its CPU, as on Grace */
	int rings[WEFT_CHAN_GROUPS]; /* of a collective's links, by channel group */
	/*
	 * What kernels and the host tell each other. It is NULL until the rank has proposed.
	 */
	struct weft_kernel_status *_Atomic status;
	struct weft_launch_hdr launch_hdr; /* with which every launch starts */

	/* The running thread writes these fields as it makes links, under the run lock. */
	bool has_zcopy_links, has_unpacking_links, has_detaching_links;
	bool gdr_failed; /* The network could not register GPU memory, so it is not asked again. */

	struct weft_gpu_memory memory;
	struct weft_programs programs;
	struct weft_launch_order order;
	struct weft_launch_builder builder;
	struct weft_p2p_state p2p;
	struct weft_gpu_one_sided one_sided;
	struct weft_connector connector;
	struct weft_ipc_regs ipc;
	struct weft_detached_mrs detached_mrs;
	struct weft_proxy proxy;
	LIST_ENTRY(weft_gpu_executor) process_link; /* reclaim.c's */
};

#define WEFT_DATA_CHAN_SET WEFT_PROTOCOLS
#define WEFT_DATA_CHANNEL_OFFSET                                                                   \
	((WEFT_DATA_CHAN_SET - WEFT_SIMPLE) * WEFT_TRAFFICS * WEFT_PLAN_CHANNELS)

static inline bool weft_channel_has_data_links(int channel)
{
	return channel == WEFT_P2P_DATA_CHANNEL || weft_channel_set(channel) == WEFT_DATA_CHAN_SET;
}

/* From the channel of a link of Simple to that of its data link, and back. */
static inline int weft_data_channel_of(int channel)
{
	return channel == WEFT_P2P_CHANNEL ? WEFT_P2P_DATA_CHANNEL
					   : channel + WEFT_DATA_CHANNEL_OFFSET;
}

static inline int weft_ring_channel_of(int channel)
{
	return channel == WEFT_P2P_DATA_CHANNEL ? WEFT_P2P_CHANNEL
						: channel - WEFT_DATA_CHANNEL_OFFSET;
}

/* How many rings a link on a collective's channel has. */
static inline int weft_channel_rings(const struct weft_comm *comm, int channel)
{
	return comm->gpu->rings[weft_channel_group(channel)];
}

/* How many slots each ring on the channel has. */
static inline unsigned weft_channel_ring_slots(int channel)
{
	return weft_channel_traffic(channel) == WEFT_TRAFFIC_MSCCL ? WEFT_MSCCL_RING_SLOTS
								   : WEFT_RING_SLOTS;
}

static inline size_t weft_channel_ring_bytes(const struct weft_comm *comm, int channel)
{
	return WEFT_RING_BYTES(weft_channel_ring_slots(channel),
			       weft_channel_slot_bytes(comm, channel));
}

/* The part of its call's hash that a ring's flag has; see WEFT_FLAG. */
static inline uint64_t weft_flag_call_hash(uint64_t flag)
{
	return flag >> 16;
}

/* The serial of the last launch that has ended. */
static inline uint64_t weft_gpu_finished(const struct weft_gpu_executor *gpu)
{
	return __atomic_load_n(&gpu->status->finished, __ATOMIC_ACQUIRE);
}

/* Whether a launch has yet to end. The replays of CUDA graphs do not count. */
static inline bool weft_gpu_is_busy(const struct weft_gpu_executor *gpu)
{
	return weft_gpu_finished(gpu) != atomic_load(&gpu->order.serial);
}

#endif
