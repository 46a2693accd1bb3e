/* What the files that define NCCL's functions share. */
#ifndef WEFT_COLLECTIVES_API_API_H
#define WEFT_COLLECTIVES_API_API_H

#include <pthread.h>

#include "collectives/comm/comm.h"
#include "collectives/nccl.h"
#include "collectives/oob/unique_id.h"

/* Each function is defined under its pnccl name, and gets its nccl name as a weak alias. */
#define WEFT_ALIAS(name) extern __typeof__(p##name) name __attribute__((weak, alias("p" #name)))

#define WEFT_MAX_COUNT ((size_t)1 << 44) /* of a call's elements */

/* The part of a communicator that api/ owns. It exists as long as the handle's slot is taken. */
struct weft_comm_api {
	unsigned handle_slot; /* constant */
	pid_t pid;            /* of the process that made it; constant */
	/*
	 * How many jobs for it are queued or running, and how many of its calls a weft-group thread
	 * has. A finalize in the background counts too. While it is not 0, the communicator is
	 * busy.
	 */
	_Atomic int pending;
	_Atomic bool suspended;              /* It changes only while the communicator is busy. */
	_Atomic bool wants_symmetric_memory; /* A symmetric window has been asked for. */
	/* Any thread may use the rest, under the lock. */
	pthread_mutex_t lock;
	struct weft_operator *operators;
	struct weft_unique_id grow_id; /* the one that it has made for its next grow, or zeros */
};

static inline bool weft_comm_is_busy(const struct weft_comm *comm)
{
	return atomic_load(&comm->api->pending) != 0;
}

/* Start the log and the network, unless that has been done. Any function that logs needs this. */
void weft_api_open(void);
/* Log that another library has one of NCCL's file names in this process, if that is so. */
void weft_api_log_lost_name(void);
WEFT_COLD ncclResult_t weft_api_error_result(int err);

static inline ncclResult_t weft_api_result(int err)
{
	return err ? weft_api_error_result(err) : ncclSuccess;
}

/*
 * Run the calls that need no other rank. The other calls move to the front in their order, and
 * *count becomes their number. All calls stay in the array, since each has a reference.
 */
int weft_calls_run_local(struct weft_call *calls, size_t *count);

/* Fill in the call's reduction and the op of its signature. */
int weft_operator_resolve(struct weft_call *call, ncclRedOp_t op);
/* Free the operators that the application has not destroyed. */
void weft_operators_free(struct weft_comm_api *api);

#endif
