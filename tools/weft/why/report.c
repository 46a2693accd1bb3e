/* A finding, as text or as JSON. */
#include "base/text.h"
#include "tools/weft/why/why.h"

#define PRINTED_FINDINGS 16

struct trace_text trace_name_process(const struct trace *trace)
{
	const struct weft_trace_header *header = &trace->pages->header;
	int rank = trace_rank_of(trace);
	struct trace_text name = { "" };

	if (rank >= 0)
		weft_text_append(name.text, sizeof(name.text), "rank %d (", rank);
	weft_text_append(name.text, sizeof(name.text), "pid %d on %s%s", header->pid, header->host,
			 rank >= 0 ? ")" : "");
	return name;
}

static void add_json(json_object *item, const struct trace_job *job,
		     const struct trace_finding *finding)
{
	char id[16];

	cli_json_text(item, "cause", finding->cause);
	cli_json_text(item, "job", job->name);
	json_object_object_add(item, "rank",
			       finding->rank < 0 ? NULL : json_object_new_int(finding->rank));
	snprintf(id, sizeof(id), "%08x", finding->id);
	cli_json_text(item, "communicator", finding->id ? id : NULL);
	cli_json_text(item, "host", finding->host ? finding->host : "");
	cli_json_int(item, "pid", finding->pid);
	cli_json_text(item, "rail", finding->rail);
	cli_json_text(item, "peer_host", finding->peer_host);
	cli_json_text(item, "peer_rail", finding->peer_rail);
	cli_json_int(item, "holds_up", (int64_t)finding->holds_up);
	if (finding->slowdown)
		cli_json_real(item, "slowdown", finding->slowdown);
	else
		cli_json_text(item, "slowdown", NULL);
	cli_json_text(item, "verdict", finding->verdict);
	cli_json_text(item, "evidence", finding->evidence);
	cli_json_text(item, "cure", finding->cure);
}

bool trace_report_add(struct trace_report *report, const struct trace_finding *finding)
{
	report->found++;
	if (report->list)
		add_json(cli_json_append(report->list), report->job, finding);
	if (report->list || report->found > PRINTED_FINDINGS)
		return false;
	printf("%s.\n", finding->verdict);
	if (*finding->evidence)
		printf("  %s.\n", finding->evidence);
	printf("  %s.\n", finding->cure);
	return true;
}

void trace_report_end(const struct trace_report *report)
{
	const struct trace_job *job = report->job;

	if (report->list)
		return;
	if (report->found > PRINTED_FINDINGS)
		printf("There are %zu more findings, which --json lists.\n",
		       report->found - PRINTED_FINDINGS);
	if (report->found)
		return;
	printf("Nothing is held up, slow or faulty, in the traces of %zu living processes and %zu "
	       "ended.\n",
	       job->living, job->traces.count - job->living);
	trace_print_notes(job);
}
