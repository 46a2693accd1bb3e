/* `weft why`: the culprits, in words. */
#include <stdlib.h>

#include "base/text.h"
#include "tools/weft/trace/trace.h"

#define CHAIN_LINES 8

static const char help[] =
	"Usage: weft why [FILE | FOLDER]... [OPTIONS]\n\n"
	"Follows who waits for whom, and names the rank that holds a job up or made it fail. It "
	"reads\n"
	"dumps, or with none the traces of this user's processes on this host, living or dead. It\n"
	"exits 1 if it finds a culprit.\n\n"
	"  --save FOLDER   only dump this host's traces there, to be read with those of other "
	"hosts\n"
	"  --trace         also list each process's open and recent operations\n"
	"  --json          the culprits, for programs\n\n"
	"Example: srun --overlap --ntasks-per-node=1 weft why --save ~/hang; weft why ~/hang\n";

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
	{ "absent", "never made the call",
	  "Look at its stack: it has skipped the call, or is busy or stuck elsewhere" },
	{ "late", "has made the call, but is not at work on it",
	  "Look at what is ahead of it on its stream" },
	{ "unseen", "has left no trace here",
	  "Run `weft why --save` on its host, and add that dump" },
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

static const char *failure_of(const struct trace_party *party)
{
	const union weft_trace_page *page;

	if (party->comm)
		return party->comm->entry.why;
	TRACE_EACH_PAGE(page, party->trace, WEFT_TRACE_CONN)
		if (page->entry.failed)
			return page->entry.why;
	return "";
}

static void write_evidence(const struct trace_party *party, char *text, size_t size)
{
	const struct weft_trace_call *last = party->comm ? trace_find_call(party->comm, 0) : NULL;

	*text = '\0';
	if (party->cause == TRACE_CUT_OFF)
		weft_text_append(text, size,
				 "A connection between %s and %s of pid %d on %s has no path: %s",
				 party->cut->device, party->cut->peer_device, party->cut->peer_pid,
				 party->cut->peer_host, party->cut->entry.why);
	else if (party->cause == TRACE_DISAGREES)
		weft_text_append(text, size, "Its collective %llu is %s, and most ranks' is %s",
				 (unsigned long long)party->own_call->number,
				 trace_describe_call(party->own_call).text,
				 trace_describe_call(party->usual_call).text);
	else if (party->cause == TRACE_FAILED)
		weft_text_append(text, size, "It says: %s", failure_of(party));
	else if (party->cause == TRACE_UNREGISTERED)
		weft_text_append(text, size,
				 "A one-sided operation needs its region %u, counting from 1",
				 party->region);
	else if (party->comm)
		weft_text_append(text, size, "It has begun %llu collectives%s%s%s",
				 (unsigned long long)party->comm->collectives,
				 last ? ", and its last call is " : "",
				 last ? trace_describe_call(last).text : "",
				 party->comm->entry.closed ? ". It has destroyed the communicator"
							   : "");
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
	else if (comm->waits_in)
		printf("has waited %.1f s for %s in collective %llu, %s\n", comm->waited_ms / 1e3,
		       name_of(party->next, false).text, (unsigned long long)comm->waits_in,
		       call ? trace_describe_call(call).text : "no longer on record");
	else
		printf("has waited %.1f s for %s in a send, a receive or a one-sided call\n",
		       comm->waited_ms / 1e3, name_of(party->next, false).text);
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
		first = first->next;
	}
}

static void print_culprit(const struct trace_party *culprit, const struct trace_party *parties,
			  size_t count)
{
	char evidence[1024];

	printf("%s %s", name_of(culprit, true).text, causes[culprit->cause].verdict);
	if (culprit->cause > TRACE_DEAD && culprit->trace && culprit->trace->condition == WEFT_DEAD)
		printf(", and has ended since");
	printf(culprit->victims ? ". That holds up %zu more.\n" : ".\n", culprit->victims);
	write_evidence(culprit, evidence, sizeof(evidence));
	if (*evidence)
		printf("  %s.\n", evidence);
	printf("  %s.\n", causes[culprit->cause].cure);
	print_chain(culprit, parties, count);
}

static void add_culprit(json_object *item, const struct trace_party *culprit)
{
	char text[1024];

	cli_json_text(item, "cause", causes[culprit->cause].name);
	json_object_object_add(item, "rank",
			       culprit->rank < 0 ? NULL : json_object_new_int(culprit->rank));
	snprintf(text, sizeof(text), "%08x", culprit->id);
	cli_json_text(item, "communicator", culprit->id ? text : NULL);
	cli_json_text(item, "host", culprit->host);
	cli_json_int(item, "pid", culprit->pid);
	cli_json_int(item, "holds_up", (int64_t)culprit->victims);
	write_evidence(culprit, text, sizeof(text));
	cli_json_text(item, "evidence", text);
	cli_json_text(item, "cure", causes[culprit->cause].cure);
}

/*
 * Report the culprits, and return their number. With only_current, culprits that involve only dead
 * processes are left out, since they belong to an earlier job.
 */
static size_t report(const struct trace_party *parties, size_t count, bool only_current,
		     json_object *list)
{
	size_t found = 0, earlier = 0;

	for (enum trace_cause cause = 0; cause < TRACE_NO_CAUSE; cause++) {
		for (const struct trace_party *party = parties; party < parties + count; party++) {
			if (party->cause != cause)
				continue;
			if (only_current && !party->current) {
				earlier++;
				continue;
			}
			found++;
			if (list)
				add_culprit(cli_json_append(list), party);
			else
				print_culprit(party, parties, count);
		}
	}
	if (!list && earlier)
		printf("Jobs that have ended had %zu culprits. To see those, name the folder of "
		       "traces.\n",
		       earlier);
	return found;
}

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
		       "that lasts, look in `weft stats` for a process that is stopped or "
		       "missing.\n",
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
			    lines++ < CHAIN_LINES)
				printf("But pid %d on %s will get no more signals from pid %d on "
				       "%s, which has exited.\n",
				       trace->pages->header.pid, trace->pages->header.host,
				       conn->peer_pid, conn->peer_host);
		}
	}
}

static int explain(const struct traces *traces, bool named, bool json)
{
	json_object *document = json ? cli_json_document("weft-why", 1) : NULL;
	size_t count, found, living = 0;
	struct trace_party *parties = trace_blame(traces, &count);

	if (!parties) {
		json_object_put(document);
		return cli_error(CLI_FAILED, "there is no memory for so many traces");
	}
	for (size_t i = 0; i < traces->count; i++)
		if (traces->items[i].condition != WEFT_DEAD)
			living++;
	if (document)
		cli_json_int(document, "traces", (int64_t)traces->count);
	found = report(parties, count, living && !named,
		       document ? cli_json_array(document, "culprits") : NULL);
	if (document)
		cli_json_print(document);
	else if (!found)
		printf("Nothing is held up or has failed, in the traces of %zu living processes "
		       "and %zu ended.\n",
		       living, traces->count - living);
	if (!document && !found) {
		mention_unblamed_targets(traces);
		mention_exited_origins(traces);
	}
	free(parties);
	return found ? CLI_FAILED : CLI_OK;
}

int cli_why(int argc, char **argv)
{
	static const struct option known[] = { { "save", 1, NULL, 's' },
					       { "trace", 0, NULL, 't' },
					       { "json", 0, NULL, 'j' },
					       { "help", 0, NULL, 'h' },
					       { 0 } };
	bool json = false, lists = false;
	const char *save = NULL;
	struct traces traces;
	int letter, status;

	while ((letter = getopt_long(argc, argv, "h", known, NULL)) >= 0) {
		if (letter == '?')
			return cli_bad_usage("why", NULL);
		if (letter == 'h')
			return fputs(help, stdout) < 0 ? CLI_FAILED : CLI_OK;
		if (letter == 's')
			save = optarg;
		json |= letter == 'j';
		lists |= letter == 't';
	}
	if ((json && lists) || (save && (json || lists)))
		return cli_error(CLI_USAGE, "give only one of --save, --trace and --json");
	status = traces_load(&traces, argv + optind, argc - optind, save);
	if (!status && save)
		printf("Saved %zu traces to %s\n", traces.count, save);
	else if (!status && !traces.count)
		status = cli_error(CLI_FAILED,
				   "there is no trace. Run this as the job's user on its host, "
				   "with its WEFT_TRACE_DIR, or name its dumps");
	for (size_t i = 0; !status && lists && i < traces.count; i++)
		trace_print_operations(&traces.items[i]);
	if (!status && !save)
		status = explain(&traces, optind < argc, json);
	traces_free(&traces);
	return status;
}
