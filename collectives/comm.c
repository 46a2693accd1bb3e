/* A communicator's life in memory, and what follows from where its ranks are. */
#include "collectives/comm.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/cpu.h"
#include "collectives/fifo/registry.h"
#include "collectives/gpu/executor.h"
#include "collectives/tuning/tuning.h"
#include "net/net.h"

/* A slot in shared memory stays in the second cache; one on the network is worth its overhead. */
#define MEMORY_SLOT (128 * WEFT_KIB)
#define NETWORK_SLOT (512 * WEFT_KIB)
/* Where a rank has a FIFO from every other, their slots together are at most this many of those. */
#define ALL_PAIRS_SLOTS 8
#define COPY_THREADS 3 /* more are no faster */
#define SMALLEST_SLOT (2 * WEFT_KIB)
/* Most ranks send to only a few others, and then want the whole of a link. */
#define SMALLEST_P2P_SLOT (64 * WEFT_KIB)

int weft_comm_create(struct weft_comm **out)
{
	struct weft_comm *comm = calloc(1, sizeof(*comm));
	union weft_trace_page *page = comm ? weft_trace_add(WEFT_TRACE_COMM) : NULL;

	if (!page) {
		free(comm);
		return weft_fail(ENOMEM, "cannot allocate a communicator");
	}
	comm->trace = &page->comm;
	weft_config_read(&comm->config, environ);
	TAILQ_INIT(&comm->busy);
	pthread_mutex_init(&comm->lock, NULL);
	comm->memory_fd = comm->traffic_class = -1;
	comm->missing = comm->trace->blamed = -1;
	weft_comm_end_wait(comm);
	comm->last_query.collective = WEFT_SEND;
	comm->blocking = true;
	*out = comm;
	return 0;
}

int weft_comm_size(struct weft_comm *comm, int ranks, int rank)
{
	size_t count = (size_t)ranks;

	comm->rank = rank;
	comm->graph.ranks = ranks;
	comm->peers = calloc(count, sizeof(*comm->peers));
	comm->with = calloc(count, sizeof(*comm->with));
	comm->places = calloc(3 * (2 * count + 4), sizeof(void *));
	if (!comm->peers || !comm->with || !comm->places)
		return weft_fail(ENOMEM, "cannot allocate a communicator of %d ranks", ranks);
	return 0;
}

int weft_comm_arrange(struct weft_comm *comm)
{
	size_t wide, narrow;
	int neighbours = 1, threads;

	if (!weft_peers_group(comm->peers, &comm->graph))
		return weft_fail(ENOMEM, "cannot put %d ranks in order", comm->graph.ranks);
	for (int rank = 0; rank < comm->graph.ranks; rank++)
		neighbours += rank != comm->rank &&
			      comm->peers[rank].cores == comm->peers[comm->rank].cores;
	comm->crowded = neighbours > weft_cpu_count();
	threads = weft_cpu_count() / neighbours - (comm->gpu ? 2 : 1); /* the caller, and a proxy */
	weft_net_configure_tcp(comm->gpu ? threads : WEFT_MIN(threads, COPY_THREADS), !comm->gpu);
	if (comm->gpu) /* it has sizes of its own */
		return 0;
	wide = narrow = comm->graph.hosts > 1 ? NETWORK_SLOT : MEMORY_SLOT;
	while (narrow > SMALLEST_SLOT &&
	       narrow * (size_t)(comm->graph.ranks - 1) > ALL_PAIRS_SLOTS * wide)
		narrow /= 2;
	for (int band = 0; band < WEFT_P2P_BAND; band++)
		comm->slot_bytes[band] = band % WEFT_TRAFFICS == WEFT_TRAFFIC_ALL_PAIRS ? narrow
					 : band % WEFT_TRAFFICS == WEFT_TRAFFIC_MSCCL
						 ? WEFT_PLAN_SLOT
						 : wide;
	comm->slot_bytes[WEFT_P2P_BAND] = WEFT_MAX(narrow, SMALLEST_P2P_SLOT);
	weft_info(WEFT_LOG_INIT, "rank %d of %d, in %d groups that share memory; slots of %zu KiB",
		  comm->rank, comm->graph.ranks, comm->graph.hosts, wide / WEFT_KIB);
	return 0;
}

void weft_comm_destroy(struct weft_comm *comm)
{
	if (comm->gpu)
		weft_gpu_stop(comm);
	if (comm->box_open)
		weft_mailbox_close(&comm->box);
	if (comm->runs)
		weft_info(WEFT_LOG_NET, "rank %d moved %llu bytes through slots, and %llu in place",
			  comm->rank, (unsigned long long)comm->bytes_moved[0],
			  (unsigned long long)comm->bytes_moved[1]);
	weft_fifos_close(comm);
	weft_registry_close(comm);
	if (comm->gpu)
		weft_gpu_close(comm);
	for (size_t i = 0; i < WEFT_PLAN_CACHE; i++)
		weft_plan_free(comm->plans[i].plan);
	pthread_mutex_destroy(&comm->lock);
	for (int turn = 0; turn < WEFT_TURNS; turn++)
		free(comm->scratch[turn]);
	free(comm->places);
	weft_tuning_close(comm);
	weft_graph_free(&comm->graph);
	free(comm->with);
	free(comm->peers);
	weft_trace_close(&comm->trace->entry);
	free(comm);
}
