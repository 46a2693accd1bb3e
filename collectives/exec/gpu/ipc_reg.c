/* Registering this rank's GPU buffers with the other ranks of its host. */
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "collectives/comm/mutex.h"
#include "collectives/exec/gpu/link.h"

void weft_ipc_regs_init(struct weft_ipc_regs *ipc)
{
	pthread_mutex_init(&ipc->change_lock, NULL);
	pthread_mutex_init(&ipc->mappings_lock, NULL);
}

void weft_ipc_regs_configure(struct weft_comm *comm)
{
	for (int rank = 0; rank < comm->graph.ranks; rank++)
		if (weft_link_needs_ipc_reg(comm, rank))
			comm->gpu->ipc.enabled = true;
}

/* The rank of this host with the given local rank, or -1. */
static int rank_of_local(const struct weft_comm *comm, int local_rank)
{
	int seen = 0;

	for (int rank = 0; rank < comm->graph.ranks; rank++) {
		if (!weft_comm_shares_host(comm, rank))
			continue;
		if (seen == local_rank)
			return rank;
		seen++;
	}
	return -1;
}

/* Put the replies that have come into reg. Returns the local ranks that have yet to reply. */
static unsigned take_replies(struct weft_comm *comm, unsigned local_ranks, uint64_t tag,
			     struct weft_ipc_reg *reg)
{
	for (int local = 0; local < WEFT_IPC_LOCAL_RANKS; local++) {
		struct weft_oob_msg *msg;

		if (!(local_ranks & WEFT_BIT(local)))
			continue;
		msg = weft_mailbox_take(&comm->oob.mailbox, rank_of_local(comm, local), tag);
		if (!msg)
			continue;
		if (msg->len == sizeof(reg->mapped_at[local]))
			memcpy(&reg->mapped_at[local], msg->bytes, msg->len);
		local_ranks &= ~WEFT_BIT(local);
		free(msg);
	}
	return local_ranks;
}

static void send_to_local_ranks(struct weft_comm *comm, unsigned local_ranks,
				const struct weft_ipc_request *request)
{
	for (int local = 0; local < WEFT_IPC_LOCAL_RANKS; local++)
		if (local_ranks & WEFT_BIT(local))
			weft_comm_oob_send(comm, rank_of_local(comm, local),
					   weft_oob_tag(WEFT_OOB_IPC_REQUEST, 0), request,
					   sizeof(*request));
}

/* Have each local rank of the mask map a buffer, and wait a while for the replies. */
static void ask_local_ranks(struct weft_comm *comm, unsigned local_ranks,
			    const struct weft_ipc_request *request, struct weft_ipc_reg *reg)
{
	struct weft_ipc_regs *ipc = &comm->gpu->ipc;
	uint64_t tag = weft_ipc_reply_tag(request), deadline = weft_now() + WEFT_IPC_MAP_TIMEOUT_NS;

	WEFT_ASSERT(weft_mutex_is_held(&ipc->change_lock));
	atomic_store(&ipc->awaited_tag, tag);
	send_to_local_ranks(comm, local_ranks, request);
	while (local_ranks) {
		bool giving_up = weft_now() >= deadline || weft_comm_error(comm);

		/* Later replies are dropped from here on, so the last look leaves none queued. */
		if (giving_up)
			atomic_store(&ipc->awaited_tag, 0);
		local_ranks = take_replies(comm, local_ranks, tag, reg);
		if (giving_up)
			break;
		usleep(100);
	}
}

static struct weft_ipc_reg *gpu_entry(const struct weft_gpu_executor *gpu,
				      const struct weft_ipc_entry *entry)
{
	return &gpu->launch_hdr.state->ipc_regs[entry - gpu->ipc.entries];
}

/* Have the other ranks map the entry's buffer, and tell the kernels where they have it. */
static void share_buffer(struct weft_comm *comm, struct weft_ipc_entry *entry,
			 const struct weft_ipc_request *request)
{
	struct weft_ipc_reg reg = { .start = (uintptr_t)entry->memory, .bytes = entry->bytes };
	int readers = 0;

	for (int local = 0; local < WEFT_IPC_LOCAL_RANKS; local++) {
		int rank = rank_of_local(comm, local);

		if (rank >= 0 && weft_link_needs_ipc_reg(comm, rank))
			entry->asked |= WEFT_BIT(local);
	}
	ask_local_ranks(comm, entry->asked, request, &reg);
	weft_fd_withdraw(&request->share.ticket);
	for (int local = 0; local < WEFT_IPC_LOCAL_RANKS; local++)
		if (reg.mapped_at[local])
			readers++;
	comm->gpu->runtime->upload(gpu_entry(comm->gpu, entry), &reg, sizeof(reg));
	weft_info(WEFT_LOG_REG, "rank %d: %d ranks read the %zu bytes at %p in place", comm->rank,
		  readers, entry->bytes, (const void *)entry->memory);
}

/* Returns 0 if no entry is free. */
static unsigned find_free_entry(struct weft_ipc_regs *ipc)
{
	WEFT_ASSERT(weft_mutex_is_held(&ipc->change_lock));
	for (unsigned index = 1; index < WEFT_IPC_REGS; index++)
		if (!ipc->entries[index].serial)
			return index;
	return 0;
}

void weft_gpu_ipc_register(struct weft_comm *comm, const void *memory, size_t bytes)
{
	const struct weft_gpu_runtime *runtime = comm->gpu->runtime;
	struct weft_ipc_regs *ipc = &comm->gpu->ipc;
	struct weft_ipc_request request = { .maps = 1 };
	struct weft_gpu_guard guard;
	unsigned index;

	if (!ipc->enabled || bytes < WEFT_ZCOPY_MIN_GPU ||
	    runtime->enter(comm->options.device, &guard))
		return;
	pthread_mutex_lock(&ipc->change_lock);
	index = find_free_entry(ipc);
	if (index && !weft_gpu_share(comm, memory, bytes, WEFT_IPC_LOCAL_RANKS, &request.share)) {
		request.serial = ++ipc->serial;
		weft_lock_acquire(&ipc->lookup_lock);
		ipc->entries[index] = (struct weft_ipc_entry){ .memory = memory,
							       .bytes = bytes,
							       .serial = request.serial };
		ipc->highest = WEFT_MAX(ipc->highest, index);
		weft_lock_release(&ipc->lookup_lock);
		share_buffer(comm, &ipc->entries[index], &request);
	} else {
		weft_info(WEFT_LOG_REG,
			  "rank %d: the %zu bytes at %p will be copied, since they are not "
			  "from ncclMemAlloc, or %d buffers are shared already",
			  comm->rank, bytes, memory, WEFT_IPC_REGS - 1);
	}
	pthread_mutex_unlock(&ipc->change_lock);
	runtime->leave(&guard);
}

/*
 * Have the other ranks unmap a deregistered buffer, if none can still be reading it. A kernel ends
 * only when its zcopy messages have been read, unless the communicator has stopped.
 */
static void retire_if_unused(struct weft_comm *comm, struct weft_ipc_entry *entry)
{
	const struct weft_ipc_request request = { .serial = entry->serial, .maps = 0 };

	if (weft_gpu_finished(comm->gpu) < entry->last_launch || weft_comm_error(comm))
		return;
	send_to_local_ranks(comm, entry->asked, &request);
	entry->serial = 0;
}

void weft_ipc_deregister(struct weft_comm *comm, const void *memory, size_t bytes)
{
	struct weft_gpu_executor *gpu = comm->gpu;
	struct weft_ipc_regs *ipc = &gpu->ipc;
	struct weft_gpu_guard guard;

	if (!ipc->enabled || gpu->runtime->enter(comm->options.device, &guard))
		return;
	pthread_mutex_lock(&ipc->change_lock);
	for (unsigned index = 1; index <= ipc->highest; index++) {
		struct weft_ipc_entry *entry = &ipc->entries[index];

		if (entry->memory != memory || entry->bytes != bytes)
			continue;
		weft_lock_acquire(&ipc->lookup_lock);
		entry->memory = NULL;
		entry->bytes = 0;
		weft_lock_release(&ipc->lookup_lock);
		gpu->runtime->upload(gpu_entry(gpu, entry), NULL, sizeof(struct weft_ipc_reg));
		entry->last_launch = atomic_load(&gpu->order.serial);
		retire_if_unused(comm, entry);
	}
	pthread_mutex_unlock(&ipc->change_lock);
	gpu->runtime->leave(&guard);
}

/* The proxy thread calls this, and so it does not wait for the lock. */
void weft_ipc_regs_retire(struct weft_comm *comm)
{
	struct weft_ipc_regs *ipc = &comm->gpu->ipc;

	if (pthread_mutex_trylock(&ipc->change_lock))
		return;
	for (unsigned index = 1; index <= ipc->highest; index++)
		if (ipc->entries[index].serial && !ipc->entries[index].memory)
			retire_if_unused(comm, &ipc->entries[index]);
	pthread_mutex_unlock(&ipc->change_lock);
}

uint16_t weft_ipc_reg_find(struct weft_ipc_regs *ipc, const void *memory)
{
	unsigned index;

	weft_lock_acquire(&ipc->lookup_lock);
	for (index = ipc->highest; index; index--)
		if (weft_covers(ipc->entries[index].memory, ipc->entries[index].bytes, memory, 1))
			break;
	weft_lock_release(&ipc->lookup_lock);
	return (uint16_t)index;
}
