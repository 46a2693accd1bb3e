/* What may matter in a job, though no rank can be blamed for it. */
#include "tools/weft/why/why.h"

#define LISTED_ORIGINS 8

/* A running target has no call to make, and one that has never answered cannot be named. */
static void mention_unblamed_targets(const struct traces *traces)
{
	const union weft_trace_page *page;
	size_t slow = 0, unknown = 0;
	const struct trace *trace;

	TRACE_EACH(trace, traces) {
		TRACE_EACH_PAGE(page, trace, WEFT_TRACE_CONN) {
			if (!page->conn.one_sided || !trace_is_open(trace, &page->conn))
				continue;
			if (!page->conn.peer_pid)
				unknown++;
			else if (trace_long_wait(&page->conn))
				slow++;
		}
	}
	if (slow)
		printf("But %zu one-sided connections wait on targets that are running. `weft top` "
		       "shows whether their bytes move.\n",
		       slow);
	if (unknown)
		printf("But %zu one-sided connections have had no answer from their targets. If "
		       "that lasts, look for a process that is missing.\n",
		       unknown);
}

/* The target may be waiting for a signal, or may have had them all. Its trace cannot tell. */
static void mention_exited_origins(const struct traces *traces)
{
	const union weft_trace_page *page;
	const struct trace *trace;
	int lines = 0;

	TRACE_EACH(trace, traces) {
		TRACE_EACH_PAGE(page, trace, WEFT_TRACE_CONN) {
			const struct weft_trace_conn *conn = &page->conn;

			if (trace->condition != WEFT_DEAD && conn->one_sided && !conn->sender &&
			    conn->closed_by_owner && !conn->entry.closed && *conn->entry.why &&
			    lines++ < LISTED_ORIGINS)
				printf("But pid %d on %s will get no more signals from pid %d on "
				       "%s, which has exited.\n",
				       trace->pages->header.pid, trace->pages->header.host,
				       conn->peer_pid, conn->peer_host);
		}
	}
}

static void mention_untimed_kernels(const struct trace_job *job)
{
	for (size_t i = 0; job->living && i < job->member_count; i++) {
		if (job->members[i].comm->of_nccl && !job->members[i].comm->is_timed) {
			puts("A slow GPU may show only if the job runs with WEFT_PROFILE=kernels.");
			return;
		}
	}
}

void trace_print_notes(const struct trace_job *job)
{
	mention_unblamed_targets(&job->traces);
	mention_exited_origins(&job->traces);
	mention_untimed_kernels(job);
}
