/*
 * The structures that the host and the GPU's kernels share.
 *
 * - A link is the GPU's form of a FIFO. It joins two ranks in one direction, and has several rings.
 * - A ring is a circular buffer of slots, which one block writes and one block reads.
 * - A program is a plan (collectives/plans/plan.h) whose FIFOs have been resolved to links. It is
 *   an array of weft_device_step and one of weft_device_operand, in GPU memory.
 * - A work is one call of a program. Its slices go round-robin over some of each link's rings, and
 *   there is a block for each worker and ring.
 * - A launch is the arguments of one kernel: one work or several, or a group's sends and receives.
 */
#ifndef WEFT_DEVICE_WORK_H
#define WEFT_DEVICE_WORK_H

#include <stdalign.h>

#include "base/reduction.h"
#include "base/unpack.h"

#define WEFT_RING_SLOTS 4
/* Imported plans have deeper rings. They use only Simple, and no zero-copy. */
#define WEFT_MSCCL_RING_SLOTS 8
#define WEFT_RING_HDR_BYTES 256 /* before a ring's first slot */
/* The bytes before each slot's data. Over a network they carry the message's flag. */
#define WEFT_SLOT_PREFIX 128
#define WEFT_RING_BYTES(slots, slot_bytes)                                                         \
	(WEFT_RING_HDR_BYTES + (slots) * (WEFT_SLOT_PREFIX + (uint64_t)(slot_bytes)))
#define WEFT_BLOCK_THREADS 512
#define WEFT_CUDA_WARP 32
#define WEFT_DEVICE_OPERANDS 1024  /* the most in one step */
#define WEFT_LAUNCH_WORKS 24       /* as many as fit a kernel's 4 KiB of arguments */
#define WEFT_LAUNCH_MESSAGES 96    /* as many sends and receives as fit there */
#define WEFT_FEW_MESSAGES 16       /* that the kernels with short arguments take */
#define WEFT_ZCOPY_MIN_GPU 16384   /* a message of fewer bytes is always copied */
#define WEFT_DETACHED_MIN 131072   /* the same over a network */
#define WEFT_SHORT_SLICE_MAX 65536 /* the longest message of Simple in a short kernel */
#define WEFT_BATCH_STEPS 8         /* the most that a block runs at once */
#define WEFT_SHORT_OPERANDS 128    /* the most that a worker may have in the short kernel */

#define WEFT_IPC_REGS 512
#define WEFT_IPC_LOCAL_RANKS 16
#define WEFT_CREDIT_LOCAL_RANKS 32
#define WEFT_CREDITS 2048

/* The values are NCCL's. Each ring is only ever used with one protocol. */
enum weft_protocol {
	WEFT_LL,     /* 4 bytes of data, then 4 of flag */
	WEFT_LL128,  /* 120 bytes of data, then 8 of flag */
	WEFT_SIMPLE, /* the data, then a memory fence, then the flag in the ring's header */
	WEFT_PROTOCOLS
};

/*
 * A ring is in its reader's memory. Messages are numbered from 0, so that zeroed memory is an empty
 * ring, and their numbers wrap. The arrays are indexed by slot.
 */
struct weft_ring_hdr {
	uint64_t flags[WEFT_MSCCL_RING_SLOTS]; /* the WEFT_FLAG() of the slot's message */
	/*
	 * Where the reader finds a zero-copy message, or 0 if the message is in its slot. For a
	 * detached message that has yet to be received, the proxy clears this and the placement,
	 * and the kernel then names the target here.
	 */
	uint64_t zcopy_addrs[WEFT_RING_SLOTS];
	uint32_t lens[WEFT_MSCCL_RING_SLOTS]; /* the bytes that the proxy must move */
	/* How many messages the reader has finished with, unless the link has `credits`. */
	uint32_t taken;
	uint32_t placements[WEFT_RING_SLOTS]; /* an enum weft_placement */
	uint32_t wanted; /* how many messages the reader has asked for, which the proxy watches */
	/* The writer has stopped, so the buffers that zcopy_addrs point to may be changing. */
	uint32_t zcopy_revoked;
	uint32_t collnet_ops[WEFT_RING_SLOTS]; /* the WEFT_COLLNET_OP() of the slot's message */
	uint64_t unpack; /* the address of the connection's weft_unpack_state, or 0 */
};

/* A flag says that message `number` has arrived, and carries the low 47 bits of its call's hash. */
#define WEFT_FLAG(call_hash, number) ((uint64_t)(call_hash) << 17 >> 1 | (uint16_t)((number) + 1))
/*
 * A detached message crosses the network from the caller's buffer, apart from its prefix. This bit
 * marks its flag. See collectives/exec/gpu/detached.h.
 */
#define WEFT_FLAG_DETACHED (UINT64_C(1) << 63)
#define WEFT_NO_TARGET 1 /* which no registered buffer has */

/* Where the proxy has received a detached message. */
enum weft_placement {
	WEFT_UNPLACED,
	WEFT_AT_TARGET,
	WEFT_IN_SLOT
};

/*
 * What a CollNet switch is to do with a message. Bits 0-3 are the collective, 4-7 the type and 8-11
 * the operator. The kernel adds the host that owns the message's share, from bit 12.
 */
#define WEFT_COLLNET_OP(collective, type, op)                                                      \
	((int)(collective) | (int)(type) << 4 | (int)(op) << 8)
#define WEFT_COLLNET_OP_HOST(host) ((host) << 12)

/*
 * One end's private counters for a ring. They are in GPU memory, because replaying a CUDA graph
 * runs no host code.
 */
struct weft_ring_count {
	alignas(8) uint32_t used; /* how many messages this end has begun to write or read */
	uint32_t taken;           /* the reader's count, as the writer last saw it */
	/* These say how far the current launch has got with the ring's sends or receives. */
	uint32_t message; /* the index of the next, or WEFT_NO_MESSAGE */
	uint32_t lent;    /* one of them may have been zero-copy */
	uint64_t slice;   /* the next of that message */
};

enum weft_link_flag {
	WEFT_LINK_REMOTE = 1,       /* the other end is not on this GPU */
	WEFT_LINK_MEMORY_FENCE = 2, /* even LL and LL128 need a memory fence */
	WEFT_LINK_PROXIED = 4,      /* the other end is the proxy thread */
	WEFT_LINK_ZCOPY = 8,        /* the reader can address the writer's buffers */
	WEFT_LINK_IPC_REG = 16,     /* zero-copy works only for buffers with a weft_ipc_reg */
	WEFT_LINK_SPLIT = 32,       /* the headers are on the host, and the slots on the GPU */
	WEFT_LINK_UNCACHED = 64,    /* the slots are uncached, so a cheaper fence is enough */
	WEFT_LINK_COLLNET = 128,    /* the other end is a switch, which passes on no call hashes */
	WEFT_LINK_UNPACKS = 256,    /* a message may have to be unpacked into its slot */
	WEFT_LINK_DETACHES = 512,   /* the NIC can use the caller's registered buffers */
};

enum weft_buffer {
	WEFT_BUFFER_INPUT,
	WEFT_BUFFER_OUTPUT,
	WEFT_BUFFER_SCRATCH,
	WEFT_BUFFERS
};

enum weft_operand_role {
	WEFT_NO_OPERAND, /* it pads a worker's operands */
	WEFT_SOURCE,
	WEFT_DESTINATION
};

/* A link, or a chunk of one of the work's buffers. */
struct weft_device_operand {
	alignas(16) char *rings;        /* the link's first ring, or NULL for a buffer */
	char *slots;                    /* equal to `rings`, except under WEFT_LINK_SPLIT */
	struct weft_ring_count *counts; /* one for each ring */
	/* NULL, or each ring's count of taken messages, in the writer's GPU memory. */
	uint32_t *credits;
	int32_t index; /* the chunk, or the peer's rank */
	uint16_t link_flags;
	uint8_t buffer;     /* an enum weft_buffer */
	uint8_t local_rank; /* the peer's, under WEFT_LINK_IPC_REG */
	uint8_t role;       /* an enum weft_operand_role */
};

/*
 * The GPU's form of a struct weft_step. A batch is one step, or else several that all only send or
 * all only receive, each on a link of its own. A block runs the steps of a batch at once.
 */
struct weft_device_step {
	alignas(16) uint32_t first_operand; /* among its worker's */
	uint8_t batch_steps;                /* of the batch that it begins, or 0 */
	/* A worker's first step counts its steps, and those that come before it receives any. */
	uint8_t short_steps, short_sends; /* 0 unless the short kernel can run the worker */
	int32_t chunk, chunk_count;
	int16_t sources, destinations;
	int16_t input;         /* the source that is the caller's unscaled input, or -1 */
	int16_t zcopy_operand; /* the local operand that holds what the step sends, or -1 */
	bool ends_reduction : 1;
	bool ends_worker : 1; /* its batch is its worker's last */
	bool awaited : 1;     /* another worker waits for it */
	uint8_t stripe;       /* its worker's */
	int16_t after_worker; /* the worker that it waits for, or -1 */
	uint32_t after_step;
};

struct weft_work {
	/* Each worker has so many steps and operands, some of which may be padding. */
	const struct weft_device_step *steps;
	const struct weft_device_operand *operands;
	uint32_t worker_steps, worker_operands;
	/*
	 * This is NULL unless workers wait for each other. For each worker, the high 32 bits count
	 * the slices that it has done in all calls, and the low 32 bits its steps in the current
	 * slice.
	 */
	uint64_t *progress;
	uint16_t chunk_stride; /* between the chunks of one step in the input or the output */
	uint16_t collnet_op;
	uint8_t stripes;
	uint8_t slots; /* of each ring; a power of two */
	char *buffers[WEFT_BUFFERS];
	const char *bias;
	const void *scalar; /* if not NULL, the kernel reads the reduction's scalar from here */
	struct weft_reduction reduction;
	uint64_t bytes; /* of all the data; or if `chunks` is 0, of one whole chunk */
	uint64_t slices;
	uint64_t call_hash;
	uint64_t number;      /* of the collective, from 1; 0 for a send or a receive */
	uint32_t chunk_bytes; /* of a chunk within one slice */
	uint32_t slot_bytes;  /* without the prefix */
	uint32_t chunks;      /* in a slice; 0 if a chunk is a fixed part of its buffer */
	/* The work has rings * workers blocks, and uses `rings` rings of each link. */
	uint16_t first_block, first_ring, rings;
	uint8_t workers, protocol;
	uint8_t turn;          /* how many collectives precede it in its launch */
	uint8_t zcopy_buffers; /* a bit for each buffer that peers may read in place */
	uint8_t nic_buffers;   /* a bit for each buffer that NICs may use in place */
	bool has_wide_steps;   /* some step has over a quarter of WEFT_DEVICE_OPERANDS */
	/* The chunks of scratch that each ring has, or 0 if scratch is laid out like the output. */
	uint16_t ring_scratch_chunks;
	uint16_t ipc_regs[WEFT_BUFFER_SCRATCH]; /* each buffer's index in the state's ipc_regs, or 0
						 */
};

/*
 * How the host and a communicator's kernels signal each other. It is in pinned host memory, and is
 * followed by a uint64_t for each rank. A work that has waited long for a rank stores its own
 * `number` plus 1 there.
 */
struct weft_kernel_status {
	uint32_t stop;          /* the host sets this to make the kernels give up waiting */
	uint32_t nics_are_done; /* after a stop: no NIC will touch a caller's buffer again */
	/* A weft_kernel_fault, or 0. It is written after `peer`, the two flags and `number`. */
	uint32_t fault;
	int32_t peer;                          /* that caused the fault */
	uint64_t expected_flag, received_flag; /* of a mismatch */
	uint64_t number;                       /* of the work that had the fault */
	/*
	 * The collective in which a kernel has last waited long or had a fault. The high half is
	 * how many the GPU had run before it, and the low half is that of its call's hash.
	 */
	uint64_t stuck_in;
	uint64_t finished; /* the serial of the last launch that has ended outside a CUDA graph */
};

enum weft_kernel_fault {
	WEFT_FAULT_MISMATCH = 1, /* a message came from another call than the one that is running */
	WEFT_FAULT_ZCOPY_REVOKED, /* a peer stopped while its buffer was being read */
	WEFT_FAULT_WINDOW_GONE,   /* a peer has deregistered the window of a put */
};

/* A registered buffer that other processes of the host have mapped. */
struct weft_ipc_reg {
	uint64_t start, bytes;
	uint64_t mapped_at[WEFT_IPC_LOCAL_RANKS]; /* its address in each local rank, or 0 */
};

/* A communicator's state between kernels, in GPU memory. */
struct weft_kernel_state {
	/* Nonzero once a work was left unfinished, after which the rings' counts are wrong. */
	uint32_t stopped;
	uint32_t ended;       /* blocks of the current launch */
	uint32_t may_copy;    /* The current launch has found the windows of its puts registered. */
	uint32_t copied;      /* blocks of the current launch that have done their share of puts */
	uint32_t collectives; /* that have been run, in replays of CUDA graphs too */
	struct weft_ipc_reg ipc_regs[WEFT_IPC_REGS]; /* element 0 is always empty */
	/* By local rank: the counts that it writes here as the reader of this rank's links. */
	uint32_t credits[WEFT_CREDIT_LOCAL_RANKS][WEFT_CREDITS];
};

struct weft_launch_hdr {
	struct weft_kernel_state *state; /* if this is NULL, the kernel does nothing */
	struct weft_kernel_status *status;
	uint64_t serial;     /* numbers the communicator's launches; 0 in a CUDA graph */
	uint8_t count;       /* of works */
	uint8_t collectives; /* of those, the ones that involve other ranks */
	bool jitter;         /* delay warps after barriers, in a build with WEFT_FAULT_INJECTION */
};

struct weft_launch {
	struct weft_launch_hdr hdr;
	struct weft_work works[WEFT_LAUNCH_WORKS];
};

#define WEFT_NO_MESSAGE UINT32_MAX

/* A send or a receive. Those of one link form a queue, in the order of their calls. */
struct weft_p2p_message {
	const struct weft_device_operand *link;
	char *buffer;
	uint64_t bytes : 48;
	uint64_t ipc_reg : 14; /* the buffer's index in the state's ipc_regs, or 0 */
	uint64_t zcopy : 1;    /* the peer may read the buffer in place */
	uint64_t for_nic : 1;  /* a NIC may use the buffer in place */
	uint32_t chunk_bytes;  /* of a slice */
	uint32_t next;         /* the index of the next in its queue, or WEFT_NO_MESSAGE */
	/* A queue has a task for each ring that it uses. Its head has their numbers. */
	uint32_t first_task, tasks;
};

struct weft_p2p_group {
	struct weft_launch_hdr hdr;
	/* Where the messages are in GPU memory; NULL if they are among the kernel's arguments. */
	struct weft_p2p_message *table;
	uint32_t queues; /* The first messages are the heads of so many queues. */
	uint32_t tasks;
	uint32_t slot_bytes; /* of every link */
};

struct weft_p2p_launch {
	struct weft_p2p_group group;
	struct weft_p2p_message messages[WEFT_LAUNCH_MESSAGES];
};

#define WEFT_WINDOW_OPS 32 /* in a batch */
#define WEFT_NO_SIGNAL UINT32_MAX

/* It is in shared host memory, and tells those who have mapped a window that it is still one. */
struct weft_window_guard {
	uint32_t window;  /* its number */
	uint32_t writers; /* how many CPUs are copying to it */
};

enum weft_window_op_kind {
	/* Copy to a mapped window, raise the count by 1, and store it in the word. */
	WEFT_WINDOW_COPY,
	/*
	 * Put through the RMA table. If the target's word is mapped, raise the count by 1 and wait
	 * to see it there, so that a later copy cannot overtake this put.
	 */
	WEFT_WINDOW_POST,
	/* Raise the count by the amount, and wait until the word has reached it. */
	WEFT_WINDOW_WAIT,
};

/* A batch has either waits, each for another word, or puts that do not depend on each other. */
struct weft_window_op {
	union {
		struct {
			const char *from;
			char *to;
			struct weft_window_guard *guard;
		} copy;
		struct {
			uint64_t from_offset, to_offset;
			uint32_t from_window;
			uint32_t word; /* its index at the target, or WEFT_NO_SIGNAL */
		} post;
	};
	uint64_t amount; /* of bytes or of signals */
	uint64_t *word;  /* of signals, in shared host memory */
	uint64_t *count; /* on a GPU in its memory, so that a replay finds it */
	uint32_t to_window;
	uint16_t peer;
	uint8_t kind;
};

/* How a kernel hands its batch to the proxy thread. It is in pinned host memory. */
struct weft_window_queue {
	uint32_t queued, done; /* batches, as the kernels and the proxy count them */
	int32_t awaited_peer;  /* of the oldest put that is not done, or -1 */
	uint32_t count;
	struct weft_window_op ops[WEFT_WINDOW_OPS];
};

struct weft_window_launch {
	struct weft_launch_hdr hdr;
	struct weft_window_queue *queue; /* NULL unless the batch has a WEFT_WINDOW_POST */
	struct weft_window_op ops[WEFT_WINDOW_OPS];
};

enum weft_kernel {
	/* These two take a weft_launch with one work that device/short.h can run. */
	WEFT_KERNEL_SHORT_LL,
	WEFT_KERNEL_SHORT_SIMPLE,
	WEFT_KERNEL_ONE,       /* takes a weft_launch with one work */
	WEFT_KERNEL_MANY,      /* takes a weft_launch */
	WEFT_KERNEL_P2P_SHORT, /* as P2P_FEW, with a block for each slice */
	WEFT_KERNEL_P2P_FEW,   /* takes a weft_p2p_launch with at most WEFT_FEW_MESSAGES */
	WEFT_KERNEL_P2P_MANY,  /* takes a weft_p2p_launch */
	WEFT_KERNEL_STORE,  /* takes a weft_p2p_launch, and only copies its messages to its table */
	WEFT_KERNEL_WINDOW, /* takes a weft_window_launch */
	WEFT_KERNELS
};

#endif
