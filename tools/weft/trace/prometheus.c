/* The counters in Prometheus's text format, which has each metric's samples together. */
#include "tools/weft/trace/trace.h"

/* The order matters: a lane's metrics end at LANE_UP, and a process's start at STRANGERS. */
enum prometheus_metric {
	LANE_BYTES,
	LANE_RETRIES,
	LANE_FAILOVERS,
	LANE_UP,
	BYTES,
	REQUESTS,
	STATE,
	WAIT,
	STRANGERS,
	FRAMES,
	CORRUPTIONS,
	METRICS
};

static const struct {
	const char *name, *type, *help;
} metrics[METRICS] = {
	{ "weft_lane_bytes_total", "counter", "Payload put on the lane, or landed from it." },
	{ "weft_lane_retries_total", "counter", "Tries to make the lane that have failed." },
	{ "weft_lane_failovers_total", "counter", "Times that the lane was lost." },
	{ "weft_lane_up", "gauge", "Whether the lane is up." },
	{ "weft_connection_bytes_total", "counter", "Payload of all its lanes." },
	{ "weft_connection_requests_total", "counter", "Requests done, modulo 2^32." },
	{ "weft_connection_state", "gauge", "1, with the state as a label." },
	{ "weft_connection_wait_seconds", "gauge",
	  "Age of the oldest request, while its owner waits." },
	{ "weft_strangers_total", "counter", "Callers that were turned away." },
	{ "weft_frames_total", "counter", "Frames of DPDK's ports, by what became of them." },
	{ "weft_corruptions_total", "counter", "Wrong checksums, by the rail that carried them." },
};

static void print_label(const char *name, const char *value)
{
	printf(",%s=\"", name);
	for (; *value; value++)
		printf(*value == '"' || *value == '\\' ? "\\%c" : "%c", *value);
	putchar('"');
}

/*
 * The `trace` label tells apart the traces of one process, which has one for each copy of Weft in
 * it.
 */
static void begin_sample(enum prometheus_metric metric, const struct trace *trace,
			 const struct weft_trace_conn *conn)
{
	const struct weft_trace_header *header = &trace->pages->header;

	printf("%s{pid=\"%d\",trace=\"%08x\"", metrics[metric].name, header->pid,
	       (uint32_t)header->started_at);
	print_label("host", header->host);
	print_label("program", header->program);
	if (!conn)
		return;
	printf(",connection=\"%llu\",peer_pid=\"%d\"", (unsigned long long)conn->serial,
	       conn->peer_pid);
	print_label("peer_host", conn->peer_host);
	print_label("direction", conn->sender ? "send" : "receive");
	if (conn->one_sided)
		print_label("one_sided", "true");
}

static void print_lanes(enum prometheus_metric metric, const struct trace *trace,
			const struct weft_trace_conn *conn)
{
	for (int i = 0; i < WEFT_TRACE_LANES; i++) {
		const struct weft_trace_lane *lane = &conn->lanes[i];
		const uint64_t values[] = { lane->bytes, lane->retries, lane->failovers,
					    lane->up ? 1 : 0 };

		if (!trace_is_used(lane))
			continue;
		begin_sample(metric, trace, conn);
		print_label("transport", lane->transport);
		print_label("rail", lane->rail);
		printf(",lane=\"%d\"} %llu\n", i, (unsigned long long)values[metric]);
	}
}

static void print_conn(enum prometheus_metric metric, const struct trace *trace,
		       const struct weft_trace_conn *conn)
{
	const struct weft_trace_open *oldest = trace_oldest(conn);

	if (metric == WAIT && !oldest)
		return;
	begin_sample(metric, trace, conn);
	if (metric == STATE)
		printf(",state=\"%s\"} 1\n", trace_state_of(conn));
	else if (metric == WAIT)
		printf(",awaits=\"%s\"} %.3f\n", trace_awaited[oldest->awaits],
		       oldest->waited_ms / 1e3);
	else
		printf("} %llu\n", metric == BYTES ? (unsigned long long)trace_totals_of(conn).bytes
						   : conn->finished);
}

static void print_kind(enum prometheus_metric metric, const struct trace *trace, const char *kind,
		       uint64_t count)
{
	begin_sample(metric, trace, NULL);
	printf(",kind=\"%s\"} %llu\n", kind, (unsigned long long)count);
}

static void print_samples(enum prometheus_metric metric, const struct trace *trace)
{
	const struct weft_trace_header *header = &trace->pages->header;
	const union weft_trace_page *page;

	for (int i = 0; metric == STRANGERS && i < WEFT_STRANGERS; i++)
		print_kind(metric, trace, trace_strangers[i], header->strangers[i]);
	for (int i = 0;
	     metric == FRAMES && header->frames[WEFT_FRAME_SENT] && i < WEFT_FRAME_COUNTS; i++)
		print_kind(metric, trace, trace_frames[i], header->frames[i]);
	for (int i = 0;
	     metric == CORRUPTIONS && i < WEFT_TRACE_RAILS && header->corruptions[i].count; i++) {
		begin_sample(metric, trace, NULL);
		print_label("rail", header->corruptions[i].rail);
		printf("} %llu\n", (unsigned long long)header->corruptions[i].count);
	}
	TRACE_EACH_PAGE(page, trace, WEFT_TRACE_CONN) {
		if (metric >= STRANGERS || !trace_is_open(trace, &page->conn))
			continue;
		if (metric <= LANE_UP)
			print_lanes(metric, trace, &page->conn);
		else
			print_conn(metric, trace, &page->conn);
	}
}

void trace_print_metrics(const struct traces *traces)
{
	const struct trace *trace;

	for (enum prometheus_metric metric = 0; metric < METRICS; metric++) {
		printf("# HELP %s %s\n# TYPE %s %s\n", metrics[metric].name, metrics[metric].help,
		       metrics[metric].name, metrics[metric].type);
		TRACE_EACH(trace, traces)
			if (trace->condition != WEFT_DEAD)
				print_samples(metric, trace);
	}
}
