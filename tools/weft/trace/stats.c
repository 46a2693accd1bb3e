/* `weft stats`: the counters, for programs. */
#include <unistd.h>

#include "tools/weft/trace/trace.h"

#define RATE_US 200000

static const char help[] = "Usage: weft stats [FILE | FOLDER]... [--prometheus]\n\n"
			   "Prints the counters of every connection and lane as JSON: of this "
			   "user's living processes on\n"
			   "this host, or of dumps. Rates are over 0.2 s.\n\n"
			   "  --prometheus   in Prometheus's text format, with no rates\n"
			   "  --json         (the default)\n\n"
			   "Example: weft stats --prometheus > /var/lib/node_exporter/weft.prom\n";

static void add_counts(json_object *item, struct trace_totals now, uint64_t before, double seconds)
{
	cli_json_int(item, "bytes", (int64_t)now.bytes);
	cli_json_real(item, "bytes_per_s", trace_rate(before, now.bytes, seconds));
	cli_json_int(item, "retries", (int64_t)now.retries);
	cli_json_int(item, "failovers", (int64_t)now.failovers);
}

static void add_oldest(json_object *item, const struct weft_trace_open *oldest)
{
	if (!oldest) {
		cli_json_text(item, "oldest", NULL);
		return;
	}
	item = cli_json_object(item, "oldest");
	cli_json_text(item, "awaits", trace_awaited[oldest->awaits]);
	cli_json_real(item, "seconds", oldest->waited_ms / 1e3);
	cli_json_int(item, "bytes", (int64_t)oldest->request.bytes);
	cli_json_int(item, "tag", oldest->request.tag);
}

static void add_conn(json_object *item, const struct weft_trace_conn *conn,
		     const struct weft_trace_conn *before, double seconds)
{
	json_object *lanes;

	cli_json_int(item, "id", (int64_t)conn->serial);
	cli_json_text(item, "direction", conn->sender ? "send" : "receive");
	json_object_object_add(item, "one_sided", json_object_new_boolean(conn->one_sided));
	cli_json_text(item, "device", conn->device);
	cli_json_text(item, "peer_host", conn->peer_host);
	cli_json_int(item, "peer_pid", conn->peer_pid);
	cli_json_text(item, "peer_device", conn->peer_device);
	cli_json_text(item, "state", trace_state_of(conn));
	cli_json_text(item, "why", *conn->entry.why ? conn->entry.why : NULL);
	cli_json_int(item, "requests", conn->finished);
	add_counts(item, trace_totals_of(conn), trace_totals_of(before).bytes, seconds);
	add_oldest(item, trace_oldest(conn));
	lanes = cli_json_array(item, "lanes");
	for (int i = 0; i < WEFT_TRACE_LANES; i++) {
		const struct weft_trace_lane *lane = &conn->lanes[i];

		if (!trace_is_used(lane))
			continue;
		item = cli_json_append(lanes);
		cli_json_int(item, "lane", i);
		cli_json_text(item, "transport", lane->transport);
		cli_json_text(item, "rail", lane->rail);
		json_object_object_add(item, "up", json_object_new_boolean(lane->up));
		add_counts(item,
			   (struct trace_totals){ lane->bytes, lane->retries, lane->failovers },
			   before->lanes[i].bytes, seconds);
	}
}

static void add_process(json_object *item, const struct trace *trace, const struct traces *earlier)
{
	const struct weft_trace_header *header = &trace->pages->header;
	const union weft_trace_page *page;
	int rank = trace_rank_of(trace);
	json_object *list;

	cli_json_text(item, "host", header->host);
	cli_json_int(item, "pid", header->pid);
	cli_json_text(item, "program", header->program);
	json_object_object_add(item, "rank", rank < 0 ? NULL : json_object_new_int(rank));
	cli_json_text(item, "condition", trace_conditions[trace->condition]);
	list = cli_json_object(item, "strangers");
	for (int i = 0; i < WEFT_STRANGERS; i++)
		cli_json_int(list, trace_strangers[i], (int64_t)header->strangers[i]);
	list = cli_json_object(item, "frames");
	for (int i = 0; i < WEFT_FRAME_COUNTS; i++)
		cli_json_int(list, trace_frames[i], (int64_t)header->frames[i]);
	list = cli_json_object(item, "corruptions");
	for (int i = 0; i < WEFT_TRACE_RAILS && header->corruptions[i].count; i++)
		cli_json_int(list, header->corruptions[i].rail,
			     (int64_t)header->corruptions[i].count);
	list = cli_json_array(item, "connections");
	TRACE_EACH_PAGE(page, trace, WEFT_TRACE_CONN) {
		double seconds;
		const struct weft_trace_conn *before =
			traces_find(earlier, trace, &page->conn, &seconds);

		if (trace_is_open(trace, &page->conn))
			add_conn(cli_json_append(list), &page->conn, before, seconds);
	}
}

static int print_json(const struct traces *earlier, char *const *paths, int count)
{
	json_object *document, *list;
	const struct trace *trace;
	struct traces traces;
	int status;

	usleep(earlier->count ? RATE_US : 0);
	status = traces_load(&traces, paths, count, NULL);
	if (!status) {
		document = cli_json_document("weft-stats", 1);
		list = cli_json_array(document, "processes");
		TRACE_EACH(trace, &traces)
			if (trace->condition != WEFT_DEAD)
				add_process(cli_json_append(list), trace, earlier);
		cli_json_print(document);
	}
	traces_free(&traces);
	return status;
}

int cli_stats(int argc, char **argv)
{
	static const struct option known[] = { { "prometheus", 0, NULL, 'p' },
					       { "json", 0, NULL, 'j' },
					       { "help", 0, NULL, 'h' },
					       { 0 } };
	bool metrics = false;
	struct traces traces;
	int letter, status;

	while ((letter = getopt_long(argc, argv, "h", known, NULL)) >= 0) {
		if (letter == '?')
			return cli_bad_usage("stats", NULL);
		if (letter == 'h')
			return fputs(help, stdout) < 0 ? CLI_FAILED : CLI_OK;
		metrics = letter == 'p';
	}
	status = traces_load(&traces, argv + optind, argc - optind, NULL);
	if (!status && metrics)
		trace_print_metrics(&traces);
	else if (!status)
		status = print_json(&traces, argv + optind, argc - optind);
	traces_free(&traces);
	return status;
}
