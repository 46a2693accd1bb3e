/*
 * From a call to a work, which is what a kernel runs. A program is a plan whose FIFOs have been
 * resolved to links, in GPU memory. A work is one call of a program, cut into slices.
 */
#ifndef WEFT_COLLECTIVES_EXEC_GPU_PROGRAM_H
#define WEFT_COLLECTIVES_EXEC_GPU_PROGRAM_H

#include "collectives/comm/comm.h"
#include "device/work.h"

#define WEFT_PROGRAM_BUCKETS 64

/* A program lasts as long as its communicator, since a CUDA graph may hold its address. */
struct weft_program {
	struct weft_plan *plan;
	int protocol, first_channel;
	int max_workers;                      /* that the plan was made for */
	const struct weft_device_step *steps; /* in GPU memory; NULL until it is first used */
	const struct weft_device_operand *operands;
	uint32_t worker_steps, worker_operands; /* as in a work */
	bool may_be_short;                      /* The short kernel can run this rank's plan. */
	unsigned phase_steps; /* the most that a worker there runs before it receives, or after */
	char *image;          /* what belongs there, in pinned memory */
	size_t image_bytes;
	bool is_loaded;     /* The image has been copied, or will be before the next launch. */
	uint64_t capture;   /* the last in which its copying was captured, or 0 */
	uint64_t *progress; /* of an MSCCL schedule's workers, in GPU memory */
	/* The links on which it could send detached messages. NULL until a call could. */
	struct weft_link **net_links;
	size_t net_link_count;
	struct weft_program *next; /* in its bucket */
};

/*
 * Only the running thread uses this part, under the run lock. Sends' programs are in their links.
 */
struct weft_programs {
	struct weft_program *buckets[WEFT_PROGRAM_BUCKETS];
	struct weft_program local; /* for calls that need no other rank */
	char *scratch;             /* in GPU memory */
	size_t scratch_bytes;
};

/* Put a collective's algorithm and protocol in its signature. */
void weft_program_choose(struct weft_call *call, bool asks_tuner);
/*
 * Choose the call's algorithm, protocol and program, log the call, and start to connect its links.
 */
int weft_program_select(struct weft_call *call);
/* Once the call's links are connected, slice it, and start to connect the data links that it needs.
 */
int weft_program_prepare(struct weft_call *call);
/*
 * Describe the call's work, once its data links are connected and with the GPU current. The caller
 * has yet to give the work its first block and its first ring.
 */
int weft_program_make_work(struct weft_call *call, struct weft_work *work);
/* Free what a program has on the host, but not its struct. */
void weft_program_free(struct weft_program *program);
void weft_programs_free(struct weft_programs *programs);

/* These need the program's links to be connected, and the GPU to be current. */

/* Copy a program's steps to the GPU on the running group's stream, unless they will be there. */
int weft_program_load(struct weft_comm *comm, struct weft_program *program);
/* Its links have new rings, so rewrite its steps now, if it has any. No kernel may be running. */
int weft_program_reload(struct weft_comm *comm, struct weft_program *program);

#endif
