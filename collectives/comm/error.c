/* Failing, revoking and aborting a communicator, and spreading a failure to the other ranks. */
#include "collectives/comm/error.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"

/* The body of a WEFT_OOB_ERROR message. */
struct comm_error_msg {
	int32_t err;
	int32_t rank; /* that found the failure, which need not be the sender */
	char text[WEFT_ERROR_REPORT_BYTES];
};

static _Thread_local char thread_warning[WEFT_LINE_BYTES];

void weft_thread_warning_keep(const char *text)
{
	weft_text_copy(thread_warning, sizeof(thread_warning), text);
}

const char *weft_thread_warning(void)
{
	return thread_warning;
}

const char *weft_comm_error_text(const struct weft_comm *comm)
{
	return weft_comm_error(comm) ? comm->lifecycle.cause.warning : "";
}

/* Returns whether this is the communicator's first error. */
static bool set_error(struct weft_comm *comm, enum weft_comm_event event,
		      const struct weft_comm_cause *cause)
{
	return !weft_comm_state_has_error(weft_comm_transition(&comm->lifecycle, event, cause));
}

static void stop_kernels(struct weft_comm *comm)
{
	if (comm->executor_ops->stop_kernels)
		comm->executor_ops->stop_kernels(comm);
}

static void send_error_msg(struct weft_comm *comm, int rank, const struct comm_error_msg *msg)
{
	weft_comm_oob_send(comm, rank, weft_oob_tag(WEFT_OOB_ERROR, 0), msg, sizeof(*msg));
}

/* The calling thread has just warned of the failure, unless the communicator had an error. */
static void fail_and_spread(struct weft_comm *comm, int err, const struct comm_error_msg *msg)
{
	struct weft_comm_cause cause = { .err = err, .found_by = msg->rank };
	int ranks = atomic_load(&comm->oob.known_ranks);

	memcpy(cause.report, msg->text, sizeof(cause.report));
	weft_text_copy(cause.warning, sizeof(cause.warning), weft_thread_warning());
	/*
	 * The running thread may see the error, flush the mailbox and exit the process before this
	 * thread has sent anything. Counting one message in advance makes that flush wait.
	 */
	comm->oob.mailbox.sending++;
	if (set_error(comm, WEFT_COMM_STOP, &cause)) {
		for (int distance = 1; distance < ranks; distance *= 2)
			send_error_msg(comm, (comm->rank + ranks - distance) % ranks, msg);
		weft_comm_trace_failed(comm, msg->text);
	}
	comm->oob.mailbox.sending--;
	stop_kernels(comm);
}

int weft_comm_fail(struct weft_comm *comm, int err, const char *fmt, ...)
{
	struct comm_error_msg msg = { .err = err, .rank = comm->rank };
	va_list args;

	va_start(args, fmt);
	vsnprintf(msg.text, sizeof(msg.text), fmt, args);
	va_end(args);
	if (!weft_comm_error(comm))
		weft_warn("rank %d: %s", comm->rank, msg.text);
	fail_and_spread(comm, err, &msg);
	return weft_comm_error(comm);
}

/* A disagreement is every rank's misuse. Any other error becomes a remote error here. */
void weft_comm_on_error_msg(struct weft_comm *comm, const struct weft_oob_msg *msg)
{
	struct comm_error_msg body;

	if (msg->len != sizeof(body))
		return;
	memcpy(&body, msg->bytes, sizeof(body));
	weft_text_sanitize(body.text, sizeof(body.text));
	if (!weft_comm_error(comm))
		weft_warn("rank %d: rank %d reports: %s", comm->rank, body.rank, body.text);
	weft_comm_trace_blame(comm, body.rank);
	fail_and_spread(comm, body.err == -EPERM ? -EPERM : -ENOTCONN, &body);
}

/* This message may overtake the ones that spread a failure, so it must say as much as they do. */
void weft_comm_send_stopped(struct weft_comm *comm, int rank)
{
	const struct weft_comm_cause *cause = &comm->lifecycle.cause;
	struct comm_error_msg msg = {
		.err = weft_comm_error(comm),
		.rank = comm->rank,
		.text = "its communicator has failed, or been revoked or aborted",
	};

	WEFT_ASSERT(msg.err);
	if (*cause->report) {
		msg.rank = cause->found_by;
		memcpy(msg.text, cause->report, sizeof(msg.text));
	}
	send_error_msg(comm, rank, &msg);
}

static void cancel(struct weft_comm *comm, enum weft_comm_event event)
{
	const struct weft_comm_cause cause = { .err = -ECANCELED, .found_by = comm->rank };
	bool first = set_error(comm, event, &cause);

	stop_kernels(comm);
	if (first)
		weft_comm_trace_revoked(comm);
}

void weft_comm_revoke(struct weft_comm *comm)
{
	cancel(comm, WEFT_COMM_STOP);
}

void weft_comm_abort(struct weft_comm *comm)
{
	cancel(comm, WEFT_COMM_ABORT);
}
