/*
 * Mapping and unmapping the GPU buffers that other ranks register. Both may wait for the GPU, so
 * each request gets a weft-map thread of its own.
 */
#include <stdlib.h>
#include <unistd.h>

#include "base/loop.h"
#include "collectives/exec/gpu/gpu.h"

/* A request while its thread runs. A request to map then stays as the record of its mapping. */
struct weft_ipc_mapping {
	struct weft_ipc_mapping *next;
	struct weft_comm *comm;
	struct weft_ipc_request request;
	int rank; /* that owns the buffer */
	struct weft_gpu_import import;
};

/* This takes over the request. Returns where the buffer is mapped, or 0. */
static uint64_t map_buffer(struct weft_ipc_mapping *mapping)
{
	struct weft_gpu_executor *gpu = mapping->comm->gpu;
	uint64_t address;

	if (weft_gpu_import(mapping->comm, mapping->rank, &mapping->request.share,
			    WEFT_IPC_MAP_TIMEOUT_NS, &mapping->import)) {
		free(mapping);
		return 0;
	}
	address = (uintptr_t)mapping->import.memory;
	pthread_mutex_lock(&gpu->ipc.mappings_lock);
	mapping->next = gpu->ipc.mappings;
	gpu->ipc.mappings = mapping;
	pthread_mutex_unlock(&gpu->ipc.mappings_lock);
	return address;
}

static void unmap_buffer(struct weft_gpu_executor *gpu, int rank, uint64_t serial)
{
	struct weft_ipc_mapping **link = &gpu->ipc.mappings, *mapping;

	pthread_mutex_lock(&gpu->ipc.mappings_lock);
	while (*link && ((*link)->rank != rank || (*link)->request.serial != serial))
		link = &(*link)->next;
	mapping = *link;
	if (mapping)
		*link = mapping->next;
	pthread_mutex_unlock(&gpu->ipc.mappings_lock);
	if (mapping && mapping->import.mapping)
		gpu->runtime->release(mapping->import.mapping);
	free(mapping);
}

static void *serve_request(void *arg)
{
	struct weft_ipc_mapping *asked = arg;
	struct weft_comm *comm = asked->comm;
	struct weft_gpu_executor *gpu = comm->gpu;
	uint64_t tag = weft_ipc_reply_tag(&asked->request);
	int rank = asked->rank;
	struct weft_gpu_guard guard;

	if (!asked->request.maps) {
		unmap_buffer(gpu, rank, asked->request.serial);
		free(asked);
	} else if (gpu->runtime->enter(comm->options.device, &guard)) {
		free(asked);
	} else {
		uint64_t address = map_buffer(asked);

		gpu->runtime->leave(&guard);
		weft_comm_oob_send(comm, rank, tag, &address, sizeof(address));
	}
	atomic_fetch_sub(&gpu->ipc.map_threads, 1);
	return NULL;
}

/* The thread is counted before `closing` is read, so weft_ipc_stop_mapping() cannot miss it. */
static void start_request(struct weft_comm *comm, const struct weft_oob_msg *msg)
{
	struct weft_ipc_regs *ipc = &comm->gpu->ipc;
	struct weft_ipc_mapping *asked;

	if (msg->len != sizeof(asked->request))
		return;
	asked = calloc(1, sizeof(*asked));
	if (!asked)
		return;
	asked->comm = comm;
	asked->rank = msg->from;
	memcpy(&asked->request, msg->bytes, msg->len);
	atomic_fetch_add(&ipc->map_threads, 1);
	if (atomic_load(&ipc->closing) || weft_thread_start("weft-map", serve_request, asked)) {
		atomic_fetch_sub(&ipc->map_threads, 1);
		free(asked);
	}
}

bool weft_ipc_on_msg(struct weft_comm *comm, const struct weft_oob_msg *msg)
{
	if (msg->tag == weft_oob_tag(WEFT_OOB_IPC_REQUEST, 0))
		start_request(comm, msg);
	return msg->tag == atomic_load(&comm->gpu->ipc.awaited_tag);
}

void weft_ipc_stop_mapping(struct weft_ipc_regs *ipc)
{
	atomic_store(&ipc->closing, true);
	while (atomic_load(&ipc->map_threads))
		usleep(100);
}

void weft_ipc_close_mappings(struct weft_comm *comm)
{
	for (struct weft_ipc_mapping *mapping = comm->gpu->ipc.mappings, *next; mapping;
	     mapping = next) {
		next = mapping->next;
		weft_gpu_adopt_import(comm, mapping->import.mapping);
		free(mapping);
	}
}
