/*
 * What the host and the kernel share: rings, programs and launches.
 *
 * A link joins two ranks one way with several rings, each of which one block writes and one reads.
 * A program is a plan whose FIFOs have been resolved to links. A work is one call of a program,
 * whose slices are dealt round so many rings.
 */
#ifndef WEFT_DEVICE_WORK_H
#define WEFT_DEVICE_WORK_H

#include "base/reduction.h"
#include "base/unpack.h"

#define WEFT_RING_SLOTS 4
#define WEFT_MSCCL_RING_SLOTS 8 /* for imported plans, which use Simple and lend nothing */
#define WEFT_RING_HDR_BYTES 256 /* bytes before a ring's first slot */
#define WEFT_SLOT_PREFIX 128    /* bytes before a slot's data; over a network they have its flag */
#define WEFT_RING_BYTES(slots, slot)                                                               \
	(WEFT_RING_HDR_BYTES + (slots) * (WEFT_SLOT_PREFIX + (uint64_t)(slot)))
#define WEFT_BLOCK_THREADS 512
#define WEFT_DEVICE_OPERANDS 1024 /* of one step */
#define WEFT_LAUNCH_WORKS 24      /* what fits a kernel's 4 KiB of arguments */
#define WEFT_ZCOPY_MIN_GPU 16384  /* bytes */
#define WEFT_TINY_RANKS 8

#define WEFT_IPC_REGS 512
#define WEFT_IPC_LOCAL_RANKS 16

/* Numbered as in NCCL. A ring is only ever used with one. */
enum weft_protocol {
	WEFT_LL,     /* 4 bytes of data, then 4 of flag */
	WEFT_LL128,  /* 120 bytes of data, then 8 of flag */
	WEFT_SIMPLE, /* the data, then a fence, then the flag in the ring's head */
	WEFT_PROTOCOLS
};

/*
 * All of a ring is in its reader's memory, so that once the reader is done nobody writes there.
 * Counts of messages start at 0, as fresh memory does, and wrap.
 */
struct weft_ring_hdr {
	uint64_t flags[WEFT_MSCCL_RING_SLOTS]; /* see WEFT_FLAG */
	uint64_t
		zcopy_addrs[WEFT_RING_SLOTS]; /* where a long message is if not in its slot, or 0 */
	uint32_t lens[WEFT_MSCCL_RING_SLOTS]; /* as it lies in the slot, for the proxy */
	uint32_t taken;
	uint32_t wanted;        /* tells the proxy what the kernel is waiting for */
	uint32_t zcopy_revoked; /* the writer has stopped, and taken back what it lent */
	uint32_t collnet_ops[WEFT_RING_SLOTS]; /* for a switch */
	uint64_t unpack; /* the address of its connection's weft_unpack_state, or 0 */
};

/* That message `number` is there, and the low 48 bits of the stamp of its call. */
#define WEFT_FLAG(stamp, number) ((uint64_t)(stamp) << 16 | (uint16_t)((number) + 1))

/* What a switch is to do with a message. The host is the one whose share it is. */
#define WEFT_COLLNET_OP(collective, type, op)                                                      \
	((int)(collective) | (int)(type) << 4 | (int)(op) << 8)
#define WEFT_COLLNET_OP_HOST(host) ((host) << 12)

/* One end's own count for a ring. It is in GPU memory, since a graph's replay runs no host code. */
struct weft_ring_count {
	uint32_t used, taken; /* the latter as it was last seen */
};

enum weft_link_flag {
	WEFT_LINK_REMOTE = 1,       /* the other end is not on this GPU */
	WEFT_LINK_MEMORY_FENCE = 2, /* the flags in lines are not enough */
	WEFT_LINK_PROXIED = 4,      /* the other end is the proxy */
	WEFT_LINK_ZCOPY = 8,        /* the reader can reach the writer's buffers */
	WEFT_LINK_IPC_REG = 16,     /* but only the registered ones */
	WEFT_LINK_SPLIT = 32,    /* the heads are together on the host, and the slots on the GPU */
	WEFT_LINK_UNCACHED = 64, /* a cheaper fence will do for the slots */
	WEFT_LINK_COLLNET = 128, /* the other end is a switch, which knows no stamps */
	WEFT_LINK_UNPACKS = 256, /* a message may have to be gathered into its slot */
};

enum weft_buffer {
	WEFT_BUFFER_INPUT,
	WEFT_BUFFER_OUTPUT,
	WEFT_BUFFER_SCRATCH,
	WEFT_BUFFERS
};

struct weft_device_operand {
	char *rings; /* NULL for one of the work's buffers */
	char *slots; /* the same, unless they are apart */
	struct weft_ring_count *counts;
	int32_t index; /* a chunk, or the peer */
	uint16_t link_flags;
	uint8_t buffer;
	uint8_t local_rank; /* the peer's place among the ranks of its host */
};

struct weft_device_step {
	const struct weft_device_operand *operands;
	int32_t chunk, chunk_count;
	int16_t sources, destinations;
	int16_t input;         /* the source that is to be scaled, or -1 */
	int16_t zcopy_operand; /* the operand that could be lent, or -1 */
	bool ends_reduction : 1;
	bool ends_worker : 1; /* of its worker */
	bool awaited : 1;     /* by another worker */
	bool unpacks : 1;     /* one of its sources does */
	uint8_t stripe;       /* its worker's */
	int16_t after_worker; /* that it waits for, or -1 */
	uint32_t after_step;
};

struct weft_work {
	const struct weft_device_step *steps;
	/* Unless NULL, for each worker: how many slices it has ever done, and below them how many
	 * steps. */
	uint64_t *progress;
	uint32_t stride; /* from one worker's steps to the next's */
	uint16_t collnet_op;
	uint8_t stripes, slots;
	char *buffers[WEFT_BUFFERS];
	const char *bias;
	const void *scalar; /* unless NULL, read in place of the reduction's */
	struct weft_reduction reduction;
	uint64_t bytes, slices; /* the count's bytes, or a part's */
	uint64_t call_hash;
	uint64_t number;      /* of the collective, from 1; 0 for a send or a receive */
	uint32_t chunk_bytes; /* bytes of a chunk in one slice */
	uint32_t slot_bytes;  /* without the prefix */
	uint32_t chunks;      /* in a slice; 0 if a chunk is a fixed part of its buffer */
	uint16_t first_block, first_ring, rings;
	uint8_t workers, protocol;
	uint8_t zcopy_buffers;           /* a bit for each buffer that may be */
	uint16_t ipc_regs[WEFT_BUFFERS]; /* of each, or 0 */
};

/* In pinned host memory. */
struct weft_kernel_status {
	uint32_t stop;  /* the host's: give up waiting */
	uint32_t fault; /* a weft_kernel_fault, written after the next three */
	int32_t peer;   /* of the fault */
	uint64_t expected_flag, received_flag; /* the flags that differed */
	uint64_t number;                       /* of the work */
	uint64_t finished; /* the serial of the last launch that has ended, graphs aside */
	/* Then a uint64_t for each peer: while a work waits long for it, its number plus 1. */
};

enum weft_kernel_fault {
	WEFT_FAULT_MISMATCH = 1,
	WEFT_FAULT_ZCOPY_REVOKED,
};

/* A registered buffer, and its address for each rank of the host, or 0 where it has none. */
struct weft_ipc_reg {
	uint64_t start, bytes;
	uint64_t mapped_at[WEFT_IPC_LOCAL_RANKS];
};

/* In GPU memory. */
struct weft_kernel_state {
	uint32_t stopped; /* a work was left unfinished, so the counts are no longer true */
	uint32_t ended;   /* blocks of this launch */
	struct weft_ipc_reg ipc_regs[WEFT_IPC_REGS]; /* the first is always empty */
};

struct weft_launch_hdr {
	struct weft_kernel_state *state; /* with NULL, the kernel does nothing */
	struct weft_kernel_status *status;
	uint64_t serial; /* 0 in a graph */
	uint64_t after;  /* a serial to wait for first, or 0 */
	uint32_t count;
	uint8_t tiny;  /* the number of ranks, if its one work is for the tiny kernel */
	bool overlaps; /* which may start before the stream's last kernel has ended */
	bool jitter;   /* delay warps after barriers, if that was built in */
};

struct weft_launch {
	struct weft_launch_hdr hdr;
	struct weft_work works[WEFT_LAUNCH_WORKS];
};

#endif
