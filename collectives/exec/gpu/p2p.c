/*
 * Launching a group's sends and receives. However many they are, one kernel runs them all
 * (device/p2p.h), since any of them may be the one that a peer needs first.
 */
#include <stdlib.h>

#include "collectives/exec/gpu/link.h"

static_assert(WEFT_IPC_REGS <= 1 << 14, "a message has the index of its registration");

/* The heads of the queues fill the messages from the front, and the others from the back. */
struct queues {
	struct weft_p2p_group *group;
	struct weft_p2p_message *messages;
	uint32_t first_follower;
};

static int add_message(struct queues *queues, struct weft_call *call)
{
	struct weft_gpu_executor *gpu = call->comm->gpu;
	struct weft_p2p_group *group = queues->group;
	bool is_send = weft_call_is_send(call);
	struct weft_link *link =
		weft_fifo_at(call->comm->fifos, WEFT_P2P_CHANNEL, call->peer, is_send)->link;
	struct weft_work work;
	uint32_t index;
	int err = weft_program_make_work(call, &work);

	if (err)
		return err;
	if (link->p2p_group == gpu->p2p.groups) {
		index = --queues->first_follower;
		queues->messages[link->p2p_tail].next = index;
	} else {
		index = link->p2p_head = group->queues++;
	}
	link->p2p_group = gpu->p2p.groups;
	link->p2p_tail = index;
	queues->messages[index] = (struct weft_p2p_message){
		.link = work.operands + is_send,
		.buffer = work.buffers[is_send ? WEFT_BUFFER_INPUT : WEFT_BUFFER_OUTPUT],
		.bytes = work.bytes,
		.ipc_reg = work.ipc_regs[WEFT_BUFFER_INPUT],
		.zcopy = is_send && work.zcopy_buffers & WEFT_BIT(WEFT_BUFFER_INPUT),
		.for_nic =
			work.nic_buffers >> (is_send ? WEFT_BUFFER_INPUT : WEFT_BUFFER_OUTPUT) & 1,
		.chunk_bytes = work.chunk_bytes,
		.next = WEFT_NO_MESSAGE,
	};
	queues->messages[link->p2p_head].tasks =
		WEFT_MAX(queues->messages[link->p2p_head].tasks, work.rings);
	return 0;
}

static int fill_queues(struct queues *queues, struct weft_comm *comm, struct weft_call *calls)
{
	int err = 0;

	comm->gpu->p2p.groups++;
	for (struct weft_call *call = calls; !err && queues->group->queues < queues->first_follower;
	     call++)
		if (call->comm == comm && weft_call_is_p2p(call))
			err = add_message(queues, call);
	for (uint32_t i = 0; i < queues->group->queues; i++) {
		queues->messages[i].first_task = queues->group->tasks;
		queues->group->tasks += queues->messages[i].tasks;
	}
	return err;
}

/* A CUDA graph may still use the old table, so that is never freed. */
static int reserve_table(struct weft_comm *comm, size_t messages)
{
	struct weft_p2p_state *p2p = &comm->gpu->p2p;
	size_t larger = WEFT_MAX(messages, 2 * p2p->table_capacity);
	int err;

	if (messages <= p2p->table_capacity)
		return 0;
	err = weft_gpu_alloc_small(comm, WEFT_POOL_CACHED, larger * sizeof(*p2p->table),
				   (void **)&p2p->table);
	if (!err)
		p2p->table_capacity = larger;
	return err;
}

/*
 * Too many messages for one kernel's arguments go to a table, in the arguments of kernels that
 * store them there. A CUDA graph then has its own copy, and can share the table with all other
 * launches.
 */
static int fill_table(struct weft_p2p_launch *launch, struct weft_comm *comm,
		      struct weft_call *calls, size_t count)
{
	struct weft_gpu_executor *gpu = comm->gpu;
	size_t padded = WEFT_DIV_UP(count, WEFT_LAUNCH_MESSAGES) * WEFT_LAUNCH_MESSAGES;
	struct queues queues = { &launch->group, calloc(padded, sizeof(*queues.messages)),
				 (uint32_t)count };
	const struct weft_kernel_call store = { .kernel = WEFT_KERNEL_STORE,
						.arguments = launch,
						.blocks = 1,
						.stream = gpu->order.stream };
	int err;

	if (!queues.messages)
		return weft_fail(ENOMEM, "cannot run a group of %zu calls", count);
	err = fill_queues(&queues, comm, calls);
	if (!err)
		err = reserve_table(comm, padded);
	for (size_t first = 0; !err && first < count; first += WEFT_LAUNCH_MESSAGES) {
		launch->group.table = gpu->p2p.table + first;
		memcpy(launch->messages, queues.messages + first, sizeof(launch->messages));
		err = gpu->runtime->launch(&store);
	}
	launch->group.table = gpu->p2p.table;
	free(queues.messages);
	return err;
}

/* Whether each slice can have a block of the short kernel. */
static bool are_short(const struct weft_comm *comm, const struct weft_p2p_launch *launch,
		      size_t count)
{
	if (count > WEFT_FEW_MESSAGES || launch->group.queues < count ||
	    launch->group.tasks > (uint32_t)comm->graph.gpu.blocks ||
	    comm->gpu->has_unpacking_links)
		return false;
	for (const struct weft_p2p_message *m = launch->messages; m < launch->messages + count; m++)
		if (m->zcopy || m->chunk_bytes > WEFT_SHORT_SLICE_MAX ||
		    m->bytes > (uint64_t)m->tasks * m->chunk_bytes)
			return false;
	return true;
}

/* The launch has 4 KiB, of which only the start needs clearing. */
int weft_p2p_launch(struct weft_comm *comm, struct weft_call *calls, size_t p2p_calls)
{
	struct weft_p2p_launch launch;
	struct weft_kernel_call call = { .kernel = WEFT_KERNEL_P2P_FEW, .arguments = &launch };
	struct weft_p2p_group *group = &launch.group;
	int err;

	*group = (struct weft_p2p_group){ .hdr = comm->gpu->launch_hdr,
					  .slot_bytes = (uint32_t)weft_channel_slot_bytes(
						  comm, WEFT_P2P_CHANNEL) };
	if (p2p_calls > WEFT_LAUNCH_MESSAGES)
		err = fill_table(&launch, comm, calls, p2p_calls);
	else
		err = fill_queues(&(struct queues){ group, launch.messages, (uint32_t)p2p_calls },
				  comm, calls);
	if (err)
		return err;
	if (!group->table && p2p_calls > WEFT_FEW_MESSAGES)
		call.kernel = WEFT_KERNEL_P2P_MANY;
	else if (are_short(comm, &launch, p2p_calls))
		call.kernel = WEFT_KERNEL_P2P_SHORT;
	for (size_t i = 0; call.kernel == WEFT_KERNEL_P2P_SHORT && i < p2p_calls; i++)
		call.threads = WEFT_MAX(call.threads, launch.messages[i].chunk_bytes / 16);
	call.blocks = WEFT_MIN(group->tasks, (unsigned)comm->graph.gpu.blocks);
	return weft_order_launch(comm, &group->hdr, &call);
}
