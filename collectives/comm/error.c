/* Failing, revoking and aborting a communicator, and spreading a failure to the other ranks. */
#include "collectives/comm/error.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"

const char *weft_comm_error_text(const struct weft_comm *comm)
{
	return weft_comm_error(comm) ? comm->lifecycle.cause.warning : "";
}

bool weft_comm_get_failure(const struct weft_comm *comm, struct weft_error_msg *msg)
{
	const struct weft_comm_cause *cause = &comm->lifecycle.cause;

	if (!weft_comm_error(comm) || !*cause->report)
		return false;
	*msg = (struct weft_error_msg){ .err = cause->err, .rank = cause->found_by };
	memcpy(msg->text, cause->report, sizeof(msg->text));
	return true;
}

/* The set-up thread writes the names of hosts until it knows all peers. */
struct weft_rank_name weft_comm_rank_name(const struct weft_comm *comm, int rank)
{
	bool has_host = weft_comm_state_can_be_parent(weft_comm_get_state(comm)) &&
			weft_comm_has_rank(comm, rank) && *comm->peers[rank].name;
	struct weft_rank_name name = { "the process that made the unique id" };

	if (rank != WEFT_OOB_ROOT)
		snprintf(name.text, sizeof(name.text), "rank %d%s%s", rank, has_host ? " on " : "",
			 has_host ? comm->peers[rank].name : "");
	return name;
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

/* The calling thread has just warned of the failure, unless the communicator had an error. */
static void fail_and_spread(struct weft_comm *comm, int err, const struct weft_error_msg *msg)
{
	struct weft_comm_cause cause = { .err = err, .found_by = msg->rank };

	memcpy(cause.report, msg->text, sizeof(cause.report));
	weft_text_copy(cause.warning, sizeof(cause.warning), weft_thread_warning());
	if (!weft_comm_error(comm))
		weft_last_error_set();
	/* The running thread may see the error, and flush, before this thread has sent anything. */
	weft_mailboxes_hold_flush(true);
	if (set_error(comm, WEFT_COMM_STOP, &cause)) {
		weft_comm_oob_spread(comm, WEFT_OOB_ERROR, msg, sizeof(*msg), (int)(msg->lost - 1));
		for (int root = 0; root < atomic_load(&comm->oob.root_count); root++)
			weft_comm_oob_send_to_root(comm, root, WEFT_OOB_ERROR, msg, sizeof(*msg));
		weft_comm_trace_failed(comm, msg->text);
	}
	weft_mailboxes_hold_flush(false);
	stop_kernels(comm);
}

static void warn_and_fail(struct weft_comm *comm, const struct weft_error_msg *msg)
{
	if (!weft_comm_error(comm))
		weft_warn("rank %d: %s", comm->rank, msg->text);
	fail_and_spread(comm, msg->err, msg);
}

int weft_comm_fail(struct weft_comm *comm, int err, const char *fmt, ...)
{
	struct weft_error_msg msg = { .err = err, .rank = comm->rank };
	va_list args;

	va_start(args, fmt);
	vsnprintf(msg.text, sizeof(msg.text), fmt, args);
	va_end(args);
	warn_and_fail(comm, &msg);
	return weft_comm_error(comm);
}

void weft_comm_fail_rank_lost(struct weft_comm *comm, int rank, const char *fmt, ...)
{
	struct weft_error_msg msg = { .err = -ENOTCONN,
				      .rank = comm->rank,
				      .lost = (uint32_t)(rank + 1) };
	va_list args;

	va_start(args, fmt);
	vsnprintf(msg.text, sizeof(msg.text), fmt, args);
	va_end(args);
	weft_comm_trace_blame(comm, rank);
	warn_and_fail(comm, &msg);
}

void weft_comm_fail_rank_gone(struct weft_comm *comm, int rank, enum weft_oob_fate fate,
			      const char *why)
{
	weft_comm_fail_rank_lost(comm, rank, "%s %s; look at its log first%s%s",
				 weft_comm_rank_name(comm, rank).text,
				 fate == WEFT_OOB_EXITED
					 ? "has exited"
					 : "has destroyed or aborted its communicator",
				 *why ? ". " : "", why);
}

/* A disagreement is every rank's misuse. Any other error becomes a remote error here. */
void weft_comm_on_error_msg(struct weft_comm *comm, const struct weft_oob_msg *msg)
{
	struct weft_error_msg body;

	if (msg->len != sizeof(body))
		return;
	memcpy(&body, msg->bytes, sizeof(body));
	weft_text_sanitize(body.text, sizeof(body.text));
	if (!weft_comm_error(comm) && body.rank == WEFT_OOB_ROOT)
		weft_warn("rank %d: %s", comm->rank, body.text);
	else if (!weft_comm_error(comm))
		weft_warn("rank %d: rank %d reports: %s", comm->rank, body.rank, body.text);
	weft_comm_trace_blame(comm, body.rank);
	fail_and_spread(comm, body.err == -EPERM ? -EPERM : -ENOTCONN, &body);
}

/* This message may overtake the ones that spread a failure, so it must say as much as they do. */
void weft_comm_reply_stopped(struct weft_comm *comm, const struct weft_oob_msg *probe)
{
	struct weft_error_msg msg = {
		.err = weft_comm_error(comm),
		.rank = comm->rank,
		.text = "its communicator has failed, or been revoked or aborted",
	};

	WEFT_ASSERT(msg.err);
	weft_comm_get_failure(comm, &msg);
	weft_comm_oob_reply(comm, probe, weft_oob_tag(WEFT_OOB_ERROR, 0), &msg, sizeof(msg));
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
