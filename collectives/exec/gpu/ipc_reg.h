/*
 * IPC registrations: registered GPU buffers that the other ranks of a host read without a copy.
 * Only memory from ncclMemAlloc is shared, since that stays valid for a rank that maps it, however
 * soon its owner frees it.
 *
 * Registering asks each of those ranks to map the buffer, and writes the addresses at which they
 * see it into a table in GPU memory, where kernels look them up. A rank that cannot map the buffer,
 * or does not reply in time, gets the data through its slots instead.
 */
#ifndef WEFT_COLLECTIVES_EXEC_GPU_IPC_REG_H
#define WEFT_COLLECTIVES_EXEC_GPU_IPC_REG_H

#include <pthread.h>

#include "collectives/exec/gpu/share.h"

#define WEFT_IPC_MAP_TIMEOUT_NS (2 * WEFT_SEC)

/*
 * The host's side of one entry of the kernels' table. It is free while its serial is 0. One with a
 * serial and no memory has been deregistered, and the other ranks have yet to be told to unmap it.
 */
struct weft_ipc_entry {
	const char *memory;
	size_t bytes;
	uint64_t serial;
	uint64_t last_launch; /* the serial of the last launch that may have used it */
	unsigned asked;       /* a bit for each local rank that was asked to map it */
};

/* Only ipc_reg.c and ipc_map.c write this part. */
struct weft_ipc_regs {
	bool enabled; /* Some rank can use this rank's registrations. It is set during set-up. */

	/* This rank's buffers change only under change_lock, which is held while peers reply. */
	pthread_mutex_t change_lock;
	/*
	 * A launch must not wait for peers, so it takes only lookup_lock. A change of `highest`, or
	 * of an entry's memory or bytes, needs both locks.
	 */
	struct weft_lock lookup_lock;
	unsigned highest; /* index that has ever been used */
	uint64_t serial;
	_Atomic uint64_t awaited_tag;                 /* of the replies that are worth queueing */
	struct weft_ipc_entry entries[WEFT_IPC_REGS]; /* The first is never used. */

	/* Other ranks' buffers, which weft-map threads map and unmap. */
	pthread_mutex_t mappings_lock;
	struct weft_ipc_mapping *mappings;
	_Atomic int map_threads;
	_Atomic bool closing; /* No more weft-map threads may start. */
};

/* The body of a WEFT_OOB_IPC_REQUEST. A request to map is answered with the uint64_t address, or 0.
 */
struct weft_ipc_request {
	uint64_t serial; /* of the registration */
	uint64_t maps;   /* 1 to map, and 0 to unmap */
	struct weft_gpu_share share;
};

static inline uint64_t weft_ipc_reply_tag(const struct weft_ipc_request *request)
{
	return weft_oob_tag(WEFT_OOB_IPC_REPLY, request->serial);
}

void weft_ipc_regs_init(struct weft_ipc_regs *ipc);
/* Find out whether any rank can use this rank's registrations, once the proposals are known. */
void weft_ipc_regs_configure(struct weft_comm *comm);
/* The index of the registration that holds the address, or 0. */
uint16_t weft_ipc_reg_find(struct weft_ipc_regs *ipc, const void *memory);
void weft_ipc_deregister(struct weft_comm *comm, const void *memory, size_t bytes);
/* Have the other ranks unmap what was deregistered under running kernels, if those have ended. */
void weft_ipc_regs_retire(struct weft_comm *comm);

/* The executor's on_msg(), for a request or a reply. */
bool weft_ipc_on_msg(struct weft_comm *comm, const struct weft_oob_msg *msg);
/* Wait for the weft-map threads, and start no more. */
void weft_ipc_stop_mapping(struct weft_ipc_regs *ipc);
/* Hand the mappings that remain to the communicator's memory, with which they are closed. */
void weft_ipc_close_mappings(struct weft_comm *comm);

#endif
