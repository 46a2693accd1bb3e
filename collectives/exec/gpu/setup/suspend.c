/*
 * Freeing the rings of a communicator's links, and making them again. What a CUDA graph refers to
 * stays where it is: the programs, which are rewritten with the new rings' addresses.
 */
#include "collectives/exec/gpu/link.h"

static void disconnect_links(struct weft_comm *comm, bool writers)
{
	struct weft_fifo *fifo;

	LIST_FOREACH(fifo, &comm->fifos->all, all_link)
		if (fifo->is_writer == writers)
			weft_fifo_disconnect(fifo);
}

/* A link that a peer has asked for may still be connecting. */
static int connect_all(struct weft_comm *comm)
{
	struct weft_fifo *fifo;

	LIST_FOREACH(fifo, &comm->fifos->all, all_link)
		fifo->is_needed = true;
	return weft_links_connect(comm);
}

/*
 * Past the first barrier no kernel of any rank uses a link. Past the second no writer maps this
 * rank's rings, so freeing them really returns their memory.
 */
static int suspend(struct weft_comm *comm)
{
	struct weft_gpu_executor *gpu = comm->gpu;
	int err;

	weft_gpu_await_kernels(comm);
	err = weft_comm_error(comm) ? weft_comm_error(comm) : connect_all(comm);
	if (!err)
		err = weft_comm_barrier(comm);
	if (err)
		return err;
	gpu->memory.suspended_bytes = atomic_load(&gpu->memory.link_bytes);
	weft_proxy_drop_links(comm);
	comm->fifos->generation++;
	disconnect_links(comm, true);
	err = weft_comm_barrier(comm);
	disconnect_links(comm, false);
	return err;
}

static int resume(struct weft_comm *comm)
{
	struct weft_fifo *fifo;
	int err;

	weft_fifos_reconnect(comm);
	err = weft_links_connect(comm);
	comm->gpu->memory.suspended_bytes = 0;
	LIST_FOREACH(fifo, &comm->fifos->all, all_link)
		if (!err)
			err = weft_program_reload(comm, &fifo->link->p2p_program);
	for (size_t i = 0; i < WEFT_PROGRAM_BUCKETS; i++)
		for (struct weft_program *program = comm->gpu->programs.buckets[i]; !err && program;
		     program = program->next)
			err = weft_program_reload(comm, program);
	/* A rank that left at once could take with it what a peer has yet to map. */
	return err ? err : weft_comm_barrier(comm);
}

int weft_gpu_set_suspended(struct weft_comm *comm, bool suspended)
{
	struct weft_gpu_guard guard;
	int err = comm->gpu->runtime->enter(comm->options.device, &guard);

	if (err)
		return err;
	err = suspended ? suspend(comm) : resume(comm);
	comm->gpu->runtime->leave(&guard);
	return err;
}

void weft_gpu_count_memory(const struct weft_comm *comm, uint64_t *in_links, uint64_t *other)
{
	const struct weft_gpu_memory *memory = &comm->gpu->memory;
	uint64_t suspended = atomic_load(&memory->suspended_bytes);

	*in_links = suspended ? suspended : atomic_load(&memory->link_bytes);
	*other = atomic_load(&memory->pool_bytes);
}
