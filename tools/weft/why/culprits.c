/* The ranks that hold a job up, in words. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "tools/weft/why/why.h"

#define CHAIN_LINES 8
#define LISTED_HOSTS 8
#define LONG_ON_BAD_LINKS_MS 5000

static const struct {
	const char *name, *verdict, *cure;
} causes[] = {
	{ "stopped", "is stopped", "Continue it with `kill -CONT`, or detach its debugger" },
	{ "dead", "is dead", "Look at its log, and at `dmesg` for the out-of-memory killer" },
	{ "cut_off", "is cut off",
	  "Check its cables, its ports and its firewall; `weft doctor` helps" },
	{ "disagrees", "skipped a call or made another",
	  "All ranks must make the same collectives in the same order" },
	{ "failed", "has failed", "Look at its log" },
	{ "aborted", "has aborted its communicator", "Look at its log" },
	{ "unregistered", "has not registered a region",
	  "All ranks must register their windows in the same order. Look at its stack" },
	{ "missing", "has not joined its communicator",
	  "Check that it was started, with the same unique id, and look at its log" },
	{ "absent", "never made the call",
	  "Look at its stack: it has skipped the call, or is busy or stuck elsewhere" },
	{ "late", "has made the call, but is not at work on it",
	  "Look at what is ahead of it on its stream" },
	{ "unseen", "has left no trace here", "Read its host too, with --gather or --hosts" },
	{ "undelivered", "has sent data that is not delivered",
	  "The network holds it up. Check the links on the way; `weft top --lanes` shows them" },
	{ "deadlock", "is in a deadlock", "The ranks make their calls in different orders" },
};

static struct trace_text name_of(const struct trace_party *party, bool in_full)
{
	int job_rank = party->trace ? party->trace->pages->header.rank : -1;
	struct trace_text name = { "" };

	if (party->rank >= 0)
		weft_text_append(name.text, sizeof(name.text), "rank %d", party->rank);
	if (party->id && job_rank >= 0 && job_rank != party->rank)
		weft_text_append(name.text, sizeof(name.text), " of %08x, the job's rank %d",
				 party->id, job_rank);
	if (party->rank < 0 || (in_full && party->pid))
		weft_text_append(name.text, sizeof(name.text),
				 party->rank < 0 ? "pid %d on %s" : " (pid %d on %s)", party->pid,
				 party->host);
	return name;
}

static void write_evidence(const struct trace_party *party, char *text, size_t size)
{
	const struct weft_trace_comm *comm = party->lagging ? party->lagging->comm : party->comm;
	const struct weft_trace_call *last = comm ? trace_find_call(comm, 0) : NULL;

	if (party->cause == TRACE_CUT_OFF)
		weft_text_append(text, size,
				 "A connection between %s and %s of pid %d on %s has no path: %s",
				 party->cut->device, party->cut->peer_device, party->cut->peer_pid,
				 party->cut->peer_host, party->cut->entry.why);
	else if (party->cause == TRACE_UNDELIVERED)
		weft_text_append(text, size, "It goes from %s to %s of pid %d on %s",
				 party->cut->device, party->cut->peer_device, party->cut->peer_pid,
				 party->cut->peer_host);
	else if (party->cause == TRACE_DISAGREES)
		weft_text_append(text, size, "Its collective %llu is %s, and the others' is %s",
				 (unsigned long long)party->lagging->own_call->number,
				 trace_describe_call(party->lagging->own_call).text,
				 trace_describe_call(party->lagging->usual_call).text);
	else if (party->cause == TRACE_FAILED)
		weft_text_append(text, size, "It says: %s", trace_failure_of(party));
	else if (party->cause == TRACE_UNREGISTERED)
		weft_text_append(text, size,
				 "A one-sided operation needs its region %u, counting from 1",
				 party->region);
	else if (comm)
		weft_text_append(text, size, "It has begun %llu collectives%s%s%s",
				 (unsigned long long)comm->collectives,
				 last ? ", and its last call is " : "",
				 last ? trace_describe_call(last).text : "",
				 comm->entry.closed ? ". It has destroyed the communicator" : "");
	else if (party->cause == TRACE_ABSENT)
		weft_text_append(text, size,
				 "It waits for nothing on the network, but might for a rank of its "
				 "own host");
}

static void print_conn_wait(const struct trace_party *party)
{
	const struct weft_trace_conn *conn = party->conn;

	if (conn->entry.failed)
		printf("has failed, after %s: %s\n", name_of(party->next, false).text,
		       conn->entry.why);
	else
		printf("has waited %.1f s for %s: %s\n", conn->open->waited_ms / 1e3,
		       name_of(party->next, false).text,
		       trace_describe_request(conn, conn->open).text);
}

static void print_comm_wait(const struct trace_party *party)
{
	const struct weft_trace_comm *comm = party->comm;
	const struct weft_trace_call *call = trace_find_call(comm, comm->waits_in);

	if (comm->entry.failed)
		printf("has failed, after %s: %s\n", name_of(party->next, false).text,
		       comm->entry.why);
	else if (party->id != party->next->id)
		printf("is held up in communicator %08x, where it is rank %d\n", party->next->id,
		       party->next->rank);
	else if (comm->in_setup)
		printf("has waited %.1f s for %s in an init, a split or a shrink\n",
		       comm->waited_ms / 1e3, name_of(party->next, false).text);
	else if (comm->waits_in)
		printf("has waited %.1f s for %s in collective %llu, %s\n", comm->waited_ms / 1e3,
		       name_of(party->next, false).text, (unsigned long long)comm->waits_in,
		       call ? trace_describe_call(call).text : "no longer on record");
	else
		printf("has waited %.1f s for %s in a send, a receive or a one-sided call\n",
		       comm->waited_ms / 1e3, name_of(party->next, false).text);
}

static void print_nccl_wait(const struct trace_party *party)
{
	const struct weft_trace_comm *comm = party->ahead->comm;
	const struct weft_trace_call *last = trace_find_call(comm, 0);

	printf("needs %s in communicator %08x, where it has called collective %llu, %s\n",
	       name_of(party->next, false).text, comm->id, (unsigned long long)comm->collectives,
	       last ? trace_describe_call(last).text : "no longer on record");
}

/* Print the longest chain of waits that ends at the culprit, or a deadlock's cycle. */
static void print_chain(const struct trace_party *culprit, const struct trace_party *parties,
			size_t count)
{
	const struct trace_party *first = culprit;

	for (const struct trace_party *party = parties; !culprit->next && party < parties + count;
	     party++)
		if (party->culprit == culprit && party->distance > first->distance &&
		    party->distance <= CHAIN_LINES)
			first = party;
	for (int lines = 0; first->next && lines < CHAIN_LINES && (!lines || first != culprit);
	     lines++) {
		printf("    %s ", name_of(first, false).text);
		if (first->conn)
			print_conn_wait(first);
		else if (first->comm)
			print_comm_wait(first);
		else if (first->ahead)
			print_nccl_wait(first);
		first = first->next;
	}
}

static bool has_trace_on(const struct traces *traces, const char *host)
{
	const struct trace *trace;

	TRACE_EACH(trace, traces)
		if (!strcmp(trace->pages->header.host, host))
			return true;
	return false;
}

/* Nobody knows where a missing rank should be, but it may be on a host that has none of the job. */
static void list_idle_hosts(const struct trace_report *report, struct trace_finding *finding)
{
	const char *last = NULL;
	size_t count = 0;

	for (size_t i = 0; i < report->all->host_count; i++) {
		const struct trace_host *host = &report->all->hosts[i];

		if (has_trace_on(&report->job->traces, host->name))
			continue;
		last = host->name;
		if (count++ < LISTED_HOSTS)
			weft_text_append(finding->evidence, sizeof(finding->evidence), "%s %s",
					 count > 1 ? "," : "No process of the job was found on",
					 last);
	}
	if (count > LISTED_HOSTS)
		weft_text_append(finding->evidence, sizeof(finding->evidence), " and %zu more",
				 count - LISTED_HOSTS);
	if (count == 1)
		finding->host = last;
}

static void report_culprit(struct trace_report *report, const struct trace_party *culprit,
			   const struct trace_party *parties, size_t count)
{
	struct trace_finding finding = { causes[culprit->cause].name,
					 causes[culprit->cause].cure,
					 .host = culprit->host,
					 .rank = culprit->rank,
					 .pid = culprit->pid,
					 .holds_up = culprit->victims,
					 .id = culprit->lagging ? culprit->lagging->comm->id
								: culprit->id };
	char *verdict = finding.verdict;

	weft_text_append(verdict, sizeof(finding.verdict), "%s %s", name_of(culprit, true).text,
			 causes[culprit->cause].verdict);
	if (culprit->cause > TRACE_DEAD && culprit->trace && culprit->trace->condition == WEFT_DEAD)
		weft_text_append(verdict, sizeof(finding.verdict), ", and has ended since");
	if (culprit->victims)
		weft_text_append(verdict, sizeof(finding.verdict), ". That holds up %zu more",
				 culprit->victims);
	write_evidence(culprit, finding.evidence, sizeof(finding.evidence));
	if (culprit->cause == TRACE_MISSING)
		list_idle_hosts(report, &finding);
	if (trace_report_add(report, &finding))
		print_chain(culprit, parties, count);
}

bool trace_report_culprits(struct trace_report *report, bool has_bad_links)
{
	uint32_t least_ms = has_bad_links ? LONG_ON_BAD_LINKS_MS : TRACE_LONG_MS;
	size_t count;
	struct trace_party *parties = trace_blame(report->job, &count);

	for (enum trace_cause cause = 0; parties && cause < TRACE_NO_CAUSE; cause++)
		for (const struct trace_party *party = parties; party < parties + count; party++)
			if (party->cause == cause &&
			    (cause < TRACE_ABSENT || party->longest_ms >= least_ms))
				report_culprit(report, party, parties, count);
	free(parties);
	return parties;
}
