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
	const struct weft_device_step *steps; /* in GPU memory; NULL until it is uploaded */
	uint32_t stride;                      /* from one worker's steps to the next worker's */
	uint64_t *progress;                   /* of an MSCCL schedule's workers, in GPU memory */
	struct weft_program *next;            /* in its bucket */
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

/*
 * Choose the call's algorithm, protocol and program, log the call, and start to connect its links.
 */
int weft_program_select(struct weft_call *call);
/*
 * Describe the call's work, once its links are connected and with the GPU current. The caller has
 * yet to give the work its first block and its first ring.
 */
int weft_program_make_work(struct weft_call *call, struct weft_work *work);
void weft_programs_free(struct weft_programs *programs);

/* Copy a program's steps to the GPU, once its links are connected and with the GPU current. */
int weft_program_upload(struct weft_comm *comm, struct weft_program *program);

#endif
