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

/*
 * Unless the communicator has an error already, give it this one: warn, keep the warning as its
 * error text, and tell the other ranks. Returns the communicator's first error.
 */
WEFT_COLD WEFT_PRINTF(3, 4) int weft_comm_fail(struct weft_comm *comm, int err, const char *fmt,
					       ...);
/* End the communicator's calls with -ECANCELED. It can still be split or shrunk. */
void weft_comm_revoke(struct weft_comm *comm);
/* End the communicator's calls with -ECANCELED, and also its set-up or a split of it. */
void weft_comm_abort(struct weft_comm *comm);

/* The warning with which the communicator failed; empty if it has not, or was only revoked. */
const char *weft_comm_error_text(const struct weft_comm *comm);

/*
 * Code that knows no communicator, such as the topology reader or a GPU runtime, tells why it
 * failed only by a warning. The library's logger keeps the last warning of each thread, so that the
 * caller of such code can fail its own communicator with the right text.
 */
void weft_thread_warning_keep(const char *text);
const char *weft_thread_warning(void);

/* Fail with the error that another rank reports. The oob thread calls this. */
void weft_comm_on_error_msg(struct weft_comm *comm, const struct weft_oob_msg *msg);
/* Tell one rank, which still waits for this rank, why this rank's communicator has stopped. */
void weft_comm_send_stopped(struct weft_comm *comm, int rank);

#endif
