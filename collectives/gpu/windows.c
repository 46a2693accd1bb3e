/*
 * Registered buffers that the other ranks of a host read in place. Registering asks each to map the
 * buffer, and writes where they see it in a window, which kernels look up. A rank that cannot, or
 * does not answer in time, gets the data through its slots as before.
 *
 * Mapping and unmapping may wait for the GPU, so each request has a thread of its own.
 */
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/loop.h"
#include "collectives/gpu/executor.h"
#include "collectives/gpu/gpu.h"

#define MAP_NS (2 * WEFT_SEC)
/* The other's unmapping may wait for a kernel that waits for this rank's next call. */
#define UNMAP_NS (20 * WEFT_MSEC)

struct request {
	uint64_t serial; /* of the window's use, which tags the answer */
	uint64_t offset; /* of the buffer in its allocation */
	uint64_t maps;   /* or unmaps */
	char handle[WEFT_IPC_BYTES];
};

struct weft_mapping {
	struct weft_mapping *next;
	struct weft_comm *comm;
	struct request request;
	int rank;
	void *base;
};

static uint64_t answer_tag(const struct request *request)
{
	return WEFT_TAG(WEFT_WINDOW_ANSWER, request->serial * 2 + !request->maps);
}

/* The n-th rank of this host, or -1. */
static int rank_in_seat(const struct weft_comm *comm, int seat)
{
	for (int rank = 0; rank < comm->graph.ranks; rank++)
		if (comm->peers[rank].host == comm->peers[comm->rank].host && !seat--)
			return rank;
	return -1;
}

static void map(struct weft_mapping *mapping, uint64_t *seen)
{
	struct weft_windows *windows = &mapping->comm->gpu->windows;

	if (mapping->comm->gpu->runtime->import_memory(mapping->request.handle, &mapping->base)) {
		free(mapping);
		return;
	}
	*seen = (uintptr_t)mapping->base + mapping->request.offset;
	pthread_mutex_lock(&windows->mapping);
	mapping->next = windows->mapped;
	windows->mapped = mapping;
	pthread_mutex_unlock(&windows->mapping);
}

static void unmap(struct weft_mapping *asked)
{
	struct weft_gpu *gpu = asked->comm->gpu;
	struct weft_mapping **at = &gpu->windows.mapped, *mapping;

	pthread_mutex_lock(&gpu->windows.mapping);
	while ((mapping = *at) &&
	       (mapping->rank != asked->rank || mapping->request.serial != asked->request.serial))
		at = &mapping->next;
	if (mapping)
		*at = mapping->next;
	pthread_mutex_unlock(&gpu->windows.mapping);
	if (mapping)
		gpu->runtime->close_import(mapping->base);
	free(mapping);
	free(asked);
}

static void *answer(void *arg)
{
	struct weft_mapping *mapping = arg;
	struct weft_comm *comm = mapping->comm;
	uint64_t tag = answer_tag(&mapping->request);
	uint64_t seen = 0;
	int rank = mapping->rank;
	struct weft_gpu_guard guard;

	if (comm->gpu->runtime->enter(comm->device, &guard)) {
		free(mapping);
	} else {
		mapping->request.maps ? map(mapping, &seen) : unmap(mapping);
		comm->gpu->runtime->leave(&guard);
	}
	weft_comm_send(comm, rank, tag, &seen, sizeof(seen));
	atomic_fetch_sub(&comm->gpu->windows.answering, 1);
	return NULL;
}

static void hear_request(struct weft_comm *comm, const struct weft_letter *letter)
{
	struct weft_mapping *mapping =
		letter->len == sizeof(mapping->request) ? calloc(1, sizeof(*mapping)) : NULL;

	if (!mapping)
		return;
	*mapping = (struct weft_mapping){ .comm = comm, .rank = letter->from };
	memcpy(&mapping->request, letter->bytes, letter->len);
	atomic_fetch_add(&comm->gpu->windows.answering, 1);
	if (atomic_load(&comm->gpu->closing) || weft_thread_start("weft-map", answer, mapping)) {
		atomic_fetch_sub(&comm->gpu->windows.answering, 1);
		free(mapping);
	}
}

bool weft_gpu_hear(struct weft_comm *comm, const struct weft_letter *letter)
{
	if (letter->tag == WEFT_TAG(WEFT_WINDOW_REQUEST, 0))
		hear_request(comm, letter);
	return letter->tag == atomic_load(&comm->gpu->windows.awaited);
}

/* Wait so long for the answers, which go in the window. */
static void ask(struct weft_comm *comm, unsigned seats, const struct request *request, uint64_t ns,
		struct weft_ipc_reg *window)
{
	uint64_t tag = answer_tag(request), end = weft_now() + ns;

	atomic_store(&comm->gpu->windows.awaited, tag);
	for (unsigned rest = seats; rest; rest &= rest - 1)
		weft_comm_send(comm, rank_in_seat(comm, __builtin_ctz(rest)),
			       WEFT_TAG(WEFT_WINDOW_REQUEST, 0), request, sizeof(*request));
	for (bool late = false; seats && !late; usleep(ns ? 100 : 0)) {
		late = weft_now() >= end || atomic_load(&comm->err);
		if (late)
			atomic_store(&comm->gpu->windows.awaited, 0);
		for (unsigned rest = seats; rest; rest &= rest - 1) {
			int seat = __builtin_ctz(rest);
			struct weft_letter *letter =
				weft_mailbox_take(&comm->box, rank_in_seat(comm, seat), tag);

			if (letter && letter->len == sizeof(window->mapped_at[seat]))
				memcpy(&window->mapped_at[seat], letter->bytes, letter->len);
			seats &= ~((unsigned)!!letter << seat);
			free(letter);
		}
	}
}

/* With the lock. */
static void fill(struct weft_comm *comm, struct weft_window_use *use, struct request *request)
{
	struct weft_gpu *gpu = comm->gpu;
	struct weft_ipc_reg window = { (uintptr_t)use->memory, use->bytes, { 0 } };
	int readers = 0;

	for (int seat = 0, rank;
	     seat < WEFT_IPC_LOCAL_RANKS && (rank = rank_in_seat(comm, seat)) >= 0; seat++) {
		if (!weft_link_is_windowed(comm, rank))
			continue;
		if (weft_comm_shares_process(comm, rank))
			window.mapped_at[seat] = window.start;
		else
			use->seats |= 1u << seat;
	}
	ask(comm, use->seats, request, MAP_NS, &window);
	for (int seat = 0; seat < WEFT_IPC_LOCAL_RANKS; seat++)
		readers += !!window.mapped_at[seat];
	gpu->runtime->upload(&gpu->launch_hdr.state->ipc_regs[use - gpu->windows.uses], &window,
			     sizeof(window));
	weft_info(WEFT_LOG_REG, "rank %d: %d ranks read the %zu bytes at %p in place", comm->rank,
		  readers, use->bytes, (const void *)use->memory);
}

void weft_gpu_register(struct weft_comm *comm, const void *memory, size_t bytes)
{
	struct weft_gpu *gpu = comm->gpu;
	struct weft_windows *windows = &gpu->windows;
	struct weft_window_use *use = windows->uses + 1;
	struct request request = { .maps = true };
	struct weft_gpu_guard guard;

	if (!windows->wanted || bytes < WEFT_ZCOPY_MIN_GPU ||
	    gpu->runtime->enter(comm->device, &guard))
		return;
	pthread_mutex_lock(&windows->changing);
	while (use < windows->uses + WEFT_IPC_REGS && use->serial)
		use++;
	if (use < windows->uses + WEFT_IPC_REGS &&
	    gpu->runtime->export_buffer(memory, bytes, request.handle, &request.offset)) {
		request.serial = ++windows->serials;
		weft_lock_acquire(&windows->looking);
		*use = (struct weft_window_use){ memory, bytes, request.serial, 0, 0 };
		windows->top = WEFT_MAX(windows->top, (unsigned)(use - windows->uses));
		weft_lock_release(&windows->looking);
		fill(comm, use, &request);
	} else {
		weft_info(WEFT_LOG_REG,
			  "rank %d: the %zu bytes at %p will be copied, since they cannot be "
			  "shared or %d buffers are",
			  comm->rank, bytes, memory, WEFT_IPC_REGS - 1);
	}
	pthread_mutex_unlock(&windows->changing);
	gpu->runtime->leave(&guard);
}

/* A kernel ends only when what it lent has been read, unless the communicator has failed. */
static void retire(struct weft_comm *comm, struct weft_window_use *use, uint64_t ns)
{
	struct request request = { .serial = use->serial, .maps = false };

	if (__atomic_load_n(&comm->gpu->status->finished, __ATOMIC_ACQUIRE) < use->last_launch ||
	    atomic_load(&comm->err))
		return;
	ask(comm, use->seats, &request, ns, &(struct weft_ipc_reg){ 0 });
	use->serial = 0;
}

void weft_gpu_deregister(struct weft_comm *comm, const void *memory, size_t bytes)
{
	struct weft_gpu *gpu = comm->gpu;
	struct weft_windows *windows = &gpu->windows;
	struct weft_gpu_guard guard;

	if (!windows->wanted || gpu->runtime->enter(comm->device, &guard))
		return;
	pthread_mutex_lock(&windows->changing);
	for (struct weft_window_use *use = windows->uses; use <= windows->uses + windows->top;
	     use++) {
		if (use->memory != memory || use->bytes != bytes)
			continue;
		weft_lock_acquire(&windows->looking);
		use->memory = NULL;
		use->bytes = 0;
		weft_lock_release(&windows->looking);
		gpu->runtime->upload(&gpu->launch_hdr.state->ipc_regs[use - windows->uses], NULL,
				     sizeof(struct weft_ipc_reg));
		use->last_launch = atomic_load(&gpu->launched);
		retire(comm, use, UNMAP_NS);
	}
	pthread_mutex_unlock(&windows->changing);
	gpu->runtime->leave(&guard);
}

void weft_windows_retire(struct weft_comm *comm)
{
	struct weft_windows *windows = &comm->gpu->windows;

	if (pthread_mutex_trylock(&windows->changing))
		return;
	for (struct weft_window_use *use = windows->uses; use <= windows->uses + windows->top;
	     use++)
		if (use->serial && !use->memory)
			retire(comm, use, 0);
	pthread_mutex_unlock(&windows->changing);
}

uint16_t weft_window_of(struct weft_gpu *gpu, const void *memory)
{
	struct weft_windows *windows = &gpu->windows;
	unsigned number;

	weft_lock_acquire(&windows->looking);
	for (number = windows->top; number; number--)
		if (weft_covers(windows->uses[number].memory, windows->uses[number].bytes, memory,
				1))
			break;
	weft_lock_release(&windows->looking);
	return (uint16_t)number;
}

void weft_windows_close(struct weft_comm *comm)
{
	for (struct weft_mapping *mapping = comm->gpu->windows.mapped, *next; mapping;
	     mapping = next) {
		next = mapping->next;
		weft_gpu_keep_import(comm, mapping->base);
		free(mapping);
	}
}
