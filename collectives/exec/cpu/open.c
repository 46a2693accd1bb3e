/* Giving a communicator the CPU executor, and choosing the sizes of its slots. */
#include <stdlib.h>

#include "collectives/exec/cpu/executor.h"
#include "collectives/exec/cpu/run.h"

/* A slot in shared memory stays in the L2 cache. One on the network outweighs a message's cost. */
#define SHM_SLOT_BYTES (128 * WEFT_KIB)
#define NET_SLOT_BYTES (512 * WEFT_KIB)
/*
 * Where a rank has a FIFO from every other, one slot of each adds up to at most this many full
 * ones.
 */
#define ALL_PAIRS_FULL_SLOTS 8
#define MIN_SLOT_BYTES (2 * WEFT_KIB)
/* Most ranks send to only a few others, and then want the network's whole bandwidth. */
#define MIN_P2P_SLOT_BYTES (64 * WEFT_KIB)

static const struct weft_fifo_ops *choose_fifo_ops(const struct weft_fifo *fifo)
{
	return weft_comm_shares_memory(fifo->comm, fifo->peer) ? &weft_fifo_shm_ops
							       : &weft_fifo_net_ops;
}

int weft_cpu_open(struct weft_comm *comm)
{
	static const struct weft_executor_ops ops = { .choose_fifo_ops = choose_fifo_ops };

	comm->cpu = calloc(1, sizeof(*comm->cpu));
	if (!comm->cpu)
		return weft_fail(ENOMEM, "cannot allocate a communicator");
	comm->executor_ops = &ops;
	return 0;
}

static void size_slots(struct weft_comm *comm)
{
	size_t *slot_bytes = comm->fifos->slot_bytes;
	size_t full = comm->graph.hosts > 1 ? NET_SLOT_BYTES : SHM_SLOT_BYTES, all_pairs = full;

	while (all_pairs > MIN_SLOT_BYTES &&
	       all_pairs * (size_t)(comm->graph.ranks - 1) > ALL_PAIRS_FULL_SLOTS * full)
		all_pairs /= 2;
	for (int group = 0; group < WEFT_P2P_CHAN_GROUP; group++) {
		enum weft_traffic traffic = group % WEFT_TRAFFICS;

		if (traffic == WEFT_TRAFFIC_ALL_PAIRS)
			slot_bytes[group] = all_pairs;
		else if (traffic == WEFT_TRAFFIC_MSCCL)
			slot_bytes[group] = WEFT_PLAN_SLOT;
		else
			slot_bytes[group] = full;
	}
	slot_bytes[WEFT_P2P_CHAN_GROUP] = WEFT_MAX(all_pairs, MIN_P2P_SLOT_BYTES);
	weft_info(WEFT_LOG_INIT, "rank %d of %d, in %d groups that share memory; slots of %zu KiB",
		  comm->rank, comm->graph.ranks, comm->graph.hosts, full / WEFT_KIB);
}

int weft_cpu_configure(struct weft_comm *comm)
{
	/* A step may read from and write to every rank, and has a few operands of its own. */
	size_t max_operands = 2 * (size_t)comm->graph.ranks + 4;

	comm->cpu->step_pointers = calloc(3 * max_operands, sizeof(void *));
	if (!comm->cpu->step_pointers)
		return weft_fail(ENOMEM, "cannot allocate a communicator of %d ranks",
				 comm->graph.ranks);
	size_slots(comm);
	return 0;
}

void weft_cpu_close(struct weft_comm *comm)
{
	struct weft_cpu_executor *cpu = comm->cpu;

	if (cpu->runs)
		weft_info(WEFT_LOG_NET, "rank %d moved %llu bytes through slots, and %llu in place",
			  comm->rank, (unsigned long long)cpu->copied_bytes,
			  (unsigned long long)cpu->zcopy_bytes);
	for (size_t i = 0; i < WEFT_PLAN_CACHE_ENTRIES; i++)
		weft_plan_free(cpu->plans[i].plan);
	for (int i = 0; i < WEFT_CHAN_SETS; i++)
		free(cpu->chan_sets[i].scratch);
	free((void *)cpu->step_pointers);
	free(cpu);
	comm->cpu = NULL;
}
