/*
 * Stopping a communicator, and the text that says why. Any thread may call these functions.
 *
 * A failure spreads. Rank r, which finds it, sends an error message to the ranks r-1, r-2, r-4 and
 * so on, modulo the number of ranks. Each rank that so learns of it fails, and passes it on by the
 * same rule. Revoking and aborting do not spread, since a rank that leaves may have done its part
 * and then harms nobody. A rank that does wait for it finds out by a probe (comm/liveness.h).
 */
#ifndef WEFT_COLLECTIVES_COMM_ERROR_H
#define WEFT_COLLECTIVES_COMM_ERROR_H

#include "collectives/comm/comm.h"
#include "collectives/comm/last_error.h"

/*
 * Unless the communicator has an error already, give it this one: warn, keep the warning as its
 * error text, and tell the other ranks. Returns the communicator's first error.
 */
WEFT_COLD WEFT_PRINTF(3, 4) int weft_comm_fail(struct weft_comm *comm, int err, const char *fmt,
					       ...);
/*
 * Fail it with -ENOTCONN, since the rank cannot be talked to. The rank is told like any other, but
 * nobody waits for that before it returns the error.
 */
WEFT_COLD WEFT_PRINTF(3, 4) void weft_comm_fail_rank_lost(struct weft_comm *comm, int rank,
							  const char *fmt, ...);
/* Fail it so, since the rank has exited or closed. `why` may be empty. */
WEFT_COLD void weft_comm_fail_rank_gone(struct weft_comm *comm, int rank, enum weft_oob_fate fate,
					const char *why);
/* End the communicator's calls with -ECANCELED. It can still be split or shrunk. */
void weft_comm_revoke(struct weft_comm *comm);
/* End the communicator's calls with -ECANCELED, and also its set-up or a split of it. */
void weft_comm_abort(struct weft_comm *comm);

/* The warning with which the communicator failed; empty if it has not, or was only revoked. */
const char *weft_comm_error_text(const struct weft_comm *comm);
/* Get the failure as other ranks are told it. Returns false if there is none, or only a revoke. */
bool weft_comm_get_failure(const struct weft_comm *comm, struct weft_error_msg *msg);

struct weft_rank_name {
	char text[64];
};

/* Name a rank, with its host if that is known yet; or WEFT_OOB_ROOT. */
struct weft_rank_name weft_comm_rank_name(const struct weft_comm *comm, int rank);

/* Fail with the error that another rank reports. The service thread calls this. */
void weft_comm_on_error_msg(struct weft_comm *comm, const struct weft_oob_msg *msg);
/* Answer a rank, which still waits for this rank, with why this rank's communicator has stopped. */
void weft_comm_reply_stopped(struct weft_comm *comm, const struct weft_oob_msg *probe);

#endif
